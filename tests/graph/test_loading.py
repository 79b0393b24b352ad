import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from billhook import limits
from billhook.errors import LimitError, UserError
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.loading import choose_model_file, load_model
from billhook.graph.ort_session import open_session
from billhook.ort import onnxruntime
from tests.models.builder import ModelBuilder, make_value_info, move_weights_out
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model
from tests.models.invalid_files import INVALID_FILES, write_invalid_file


@pytest.mark.parametrize(
    "name", [name for name in EDGE_CASE_MODELS if name != "duplicate_node_names"]
)
def test_canonical_model_matches_the_file(name, tmp_path):
    net = build_edge_case_model(name)
    path = net.save(tmp_path)
    expected = onnxruntime.InferenceSession(path).run(None, net.generate_feed())
    actual = open_session(load_model(path)).run(net.generate_feed())
    tolerance = 1e-2 if name == "half_precision" else 1e-5  # It is computed in float32.
    for before, after in zip(expected, actual.values(), strict=True):
        np.testing.assert_allclose(after, before, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize(("name", "cause"), INVALID_FILES.items())
def test_invalid_file_error_names_the_cause(name, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        load_model(write_invalid_file(name, tmp_path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<!DOCTYPE html>", "web page"),
        (b"\x20\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b'\x02\0\0\0\0\0\0\0{"a"', "safetensors"),
        (b"name,label\n", "not an ONNX model"),
    ],
)
def test_other_formats_are_named(content, cause, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load_model(tmp_path / "model.onnx")


def test_missing_file_and_directory_are_rejected(tmp_path):
    for path in (tmp_path / "missing.onnx", tmp_path):
        with pytest.raises(UserError, match="Cannot read"):
            load_model(path)


@pytest.mark.parametrize("link_type", ["absolute", "link", "linked_directory"])
def test_external_data_outside_the_directory_is_rejected(link_type, tmp_path):
    directory = tmp_path / "upload"
    directory.mkdir()
    secret = tmp_path / "secret"
    (directory / "link").symlink_to(secret)
    (directory / "up").symlink_to(tmp_path)
    location = {"absolute": str(secret), "link": "link", "linked_directory": "up/secret"}[link_type]
    model = build_edge_case_model("external_data").build_proto()
    secret.write_bytes(move_weights_out(model, location))
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match="outside the model's directory"):
        load_model(directory / "model.onnx")


def test_external_constant_outside_the_directory_is_rejected(tmp_path):
    net = ModelBuilder()
    tensor = onnx.TensorProto(name="t", data_type=1, dims=[2], data_location=1)
    tensor.external_data.add(key="location", value="../secret")
    net.add_output(net.add_node("Constant", value=tensor))
    with pytest.raises(UserError, match="outside the model's directory"):
        load_model(net.save(tmp_path))


def test_external_data_is_found_through_links_to_one_blob_directory(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    path = build_edge_case_model("external_data").save(blobs)
    for index, file in enumerate(list(blobs.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(index)))
    assert len(find_layers(load_model(snapshot / path.name))) == 2


@pytest.mark.parametrize("is_blob", [True, False])
def test_hub_cache_links_may_only_lead_to_its_blobs(is_blob, tmp_path):
    repository = tmp_path / "hub/models--acme--nets"
    snapshot = repository / "snapshots/0123/onnx"
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    path = build_edge_case_model("external_data").save(snapshot)
    for index, file in enumerate(sorted(snapshot.iterdir())):
        directory = tmp_path / "hub" / ("blobs" if is_blob else "private") / f"{index:02x}"
        directory.mkdir(parents=True)
        (repository / f"blobs/{index}").symlink_to(file.rename(directory / "hash"))
        file.symlink_to(repository / f"blobs/{index}")
    if is_blob:
        assert len(find_layers(load_model(path))) == 2
    else:
        with pytest.raises(UserError, match="outside the model's directory"):
            load_model(path)


def test_truncated_external_data_is_rejected(tmp_path):
    path = build_edge_case_model("external_data").save(tmp_path)
    (tmp_path / "external_data.onnx.data").write_bytes(bytes(100))
    with pytest.raises(UserError, match="truncated"):
        load_model(path)


@pytest.mark.parametrize(
    ("corrupt_graph", "cause"),
    [
        (lambda graph: graph.node[0].input.__setitem__(0, "undefined"), "reads undefined"),
        (lambda graph: graph.node[0].input.__setitem__(0, graph.node[2].output[0]), "cycle"),
        (lambda graph: graph.node.pop(), "Nothing produces the output"),
        (lambda graph: graph.initializer[0].ClearField("raw_data"), "fc1 has no data"),
        (lambda graph: graph.initializer[0].dims.append(2), "fc1 does not match"),
    ],
)
def test_malformed_graph_error_names_the_cause(corrupt_graph, cause):
    net = build_edge_case_model("unnamed_nodes")
    corrupt_graph(net.graph)
    with pytest.raises(UserError, match=cause):
        net.load()


def test_equally_named_weights_in_two_branches_stay_distinct():
    def build_branch(value):
        weight = numpy_helper.from_array(np.full((2, 2), value, np.float32), "w")
        node = helper.make_node("MatMul", ["x", "w"], ["y"], "matmul")
        return helper.make_graph([node], "branch", [], [make_value_info("y", [1, 2])], [weight])

    net = ModelBuilder()
    net.add_input("x", [1, 2])
    flag = net.add_input("flag", [], dtype=np.bool_)
    net.add_output(
        net.add_node("If", flag, then_branch=build_branch(1), else_branch=build_branch(2))
    )
    model = net.load()
    assert {read_weight(model, layer.id)[0, 0] for layer in find_layers(model)} == {1, 2}
    feed = {"x": np.ones((1, 2), np.float32), "flag": np.array(False)}
    assert next(iter(open_session(model).run(feed).values())).tolist() == [[4, 4]]


def build_nested_functions(levels, calls, last_calls=None):
    net = ModelBuilder()
    net.opsets["local"] = 1
    opsets = [helper.make_opsetid(*opset) for opset in net.opsets.items()]
    for level in range(levels):
        callee = f"F{level + 1}" if level + 1 < levels else last_calls
        op_type, domain = (callee, "local") if callee else ("Relu", "")
        nodes = [
            helper.make_node(op_type, [f"v{n}"], [f"v{n + 1}"], domain=domain) for n in range(calls)
        ]
        function = helper.make_function("local", f"F{level}", ["v0"], [f"v{calls}"], nodes, opsets)
        net.functions.append(function)
    net.add_output(net.add_node("F0", net.add_input("x", [1]), domain="local"))
    return net


def test_functions_count_as_inlined(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1000)
    assert len(load_model(build_nested_functions(2, 10).save(tmp_path)).graph) == 100
    with pytest.raises(LimitError, match="more nodes than the limit"):
        load_model(build_nested_functions(12, 10).save(tmp_path))


def test_recursive_function_is_rejected(tmp_path):
    with pytest.raises(LimitError, match="nests"):
        load_model(build_nested_functions(1, 1, last_calls="F0").save(tmp_path))


def test_oversized_tensors_are_rejected_before_allocation():
    net = build_edge_case_model("sparse_initializer")
    net.graph.sparse_initializer[0].dims[0] = 1 << 40
    with pytest.raises(LimitError, match="sparse tensors"):
        net.load()
    net = build_edge_case_model("plain_cnn")
    net.graph.initializer[0].dims[0] = 1 << 40
    with pytest.raises(LimitError, match=r"conv1\.weight"):
        net.load()


def test_model_is_chosen_among_its_data_files(tmp_path):
    model, data = tmp_path / "Model.ONNX", tmp_path / "weights.bin"
    assert choose_model_file([data, model]) == model
    with pytest.raises(UserError, match="exactly one"):
        choose_model_file([model, tmp_path / "other.onnx"])


def test_loading_imports_no_runtime():
    script = "import sys, billhook.graph.loading; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"onnxruntime", "onnxscript", "llvmlite", "huggingface_hub"} & set(modules)


def test_zipmap_output_becomes_a_tensor_of_probabilities():
    net = ModelBuilder()
    net.opsets["ai.onnx.ml"] = 1
    scores = net.add_node("Softmax", net.add_input("x", [2, 3]))
    name = net.add_node("ZipMap", scores, classlabels_strings=list("abc"), domain="ai.onnx.ml")
    map_type = helper.make_map_type_proto(
        onnx.TensorProto.STRING, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    )
    net.graph.output.append(helper.make_value_info(name, helper.make_sequence_type_proto(map_type)))
    feed = net.generate_feed()
    [maps] = onnxruntime.InferenceSession(net.build_proto().SerializeToString()).run(None, feed)
    model = net.load()
    assert open_session(model).run(feed)[name].tolist() == [list(row.values()) for row in maps]
    assert model.metadata_props["billhook.class_labels"] == f'{{"{name}": ["a", "b", "c"]}}'
