import onnx
import pytest

from billhook.graph.layers import find_layers
from billhook.graph.loading import load_model
from billhook.ort import onnxruntime
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def sanitize(tmp_path, out):
    return lambda net, *options: run_cli_json("sanitize", net.save(tmp_path), "-o", out, *options)


def read_op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_result_is_valid_and_keeps_its_layers_and_ports(name, sanitize, out):
    net = build_edge_case_model(name)
    result = sanitize(net)
    onnx.checker.check_model(out)
    assert len(find_layers(load_model(out))) == len(net.weights)
    assert list(result["inputs"]) == list(net.input_shapes)
    assert list(result["outputs"]) == [output.name for output in net.graph.output]
    assert onnxruntime.InferenceSession(out).run(None, net.generate_feed())


def test_batch_norms_constants_and_dead_nodes_are_removed(sanitize, out):
    net = build_edge_case_model("conv_batchnorm")
    net.add_node("Neg", "x")
    sanitize(net)
    assert read_op_types(out) == ["Relu", "Conv", "Relu", "Conv", "Add"]
    assert onnx.load(out).graph.node[1].name == "Conv_2"
    sanitize(build_edge_case_model("indirect_weights"))
    assert set(read_op_types(out)) == {"MatMul", "Relu"}
    sanitize(net, "--no-fold")
    assert "BatchNormalization" in read_op_types(out)
    assert "Neg" not in read_op_types(out)


def test_quantized_weights_stay_quantized(sanitize, out):
    sanitize(build_edge_case_model("quantized_qdq"))
    assert all(layer.quantized for layer in find_layers(load_model(out)))


@pytest.mark.parametrize("opset", [10, 13])
def test_fixed_shapes_let_shape_arithmetic_fold(opset, sanitize, out):
    net = build_edge_case_model("dynamic_attention")
    net.opsets[""] = opset
    assert sanitize(net, "--shape", "hidden=2,7,32")["outputs"].popitem()[1] == "[2, 7, 32]"
    assert "Shape" not in read_op_types(out)


@pytest.mark.parametrize(("size", "declared"), [(3, "[3, 1, 10, 10]"), ("n", "[n, 1, 10, 10]")])
def test_batch_size_is_removed_from_reshapes(size, declared, sanitize, out):
    net = build_edge_case_model("hardcoded_batch")
    assert sanitize(net, "--batch-size", size)["inputs"] == {"image": declared}
    assert onnxruntime.InferenceSession(out).run(None, net.generate_feed(samples=3))[0].shape == (
        3,
        10,
    )


def test_batch_size_is_found_in_folded_and_flattened_sizes(sanitize, out):
    net = ModelBuilder()
    rows = net.add_node(
        "Reshape",
        net.add_input("x", [1, 5, 4]),
        net.add_node("Concat", net.add_ints(5), net.add_ints(4), axis=0),
    )
    net.add_output(
        net.add_node(
            "Reshape",
            net.add_node("MatMul", rows, net.add_weight("w", [4, 2])),
            net.add_ints(1, 5, 2),
        ),
        [1, 5, 2],
    )
    assert sanitize(net, "--batch-size", 3)["outputs"].popitem()[1] == "[3, 5, 2]"


def test_random_model_can_be_checked(sanitize):
    net = ModelBuilder()
    x = net.add_node("Add", net.add_input("x", [8]), net.add_node("Neg", net.add_constant(1.0)))
    net.add_output(net.add_node("Add", x, net.add_node("RandomNormalLike", x)))
    assert sanitize(net)["max_absolute_error"] == 0


def test_batch_that_would_mix_samples_is_rejected(tmp_path, out):
    net = ModelBuilder()
    x = net.add_input("x", [1, 4])
    net.add_output(net.add_node("Sub", x, net.add_node("ReduceMean", x), out="centred"))
    result = run_cli("sanitize", net.save(tmp_path), "-o", out, "--batch-size", 2, status=1)
    assert "centred would change" in result.output
    assert not out.exists()


def test_sparse_storage_round_trips(sanitize, out, tmp_path):
    small = sanitize(build_edge_case_model("plain_cnn"), "--sparse")
    large = run_cli_json("sanitize", out, "-o", tmp_path / "dense.onnx", "--dense")
    assert small["size_bytes"] == out.stat().st_size < large["size_bytes"] / 2


def test_unrunnable_model_requires_no_check_flag(sanitize, tmp_path, out):
    net = ModelBuilder()
    net.opsets["acme"] = 1
    net.add_output(net.add_node("Secret", net.add_input("x", [2]), domain="acme"))
    assert "Secret" in run_cli("sanitize", net.save(tmp_path), "-o", out, status=1).output
    assert sanitize(net, "--no-check")["max_absolute_error"] is None


@pytest.mark.parametrize("command", [["sanitize"], ["extract", "--output", "Relu_2_out"]])
def test_no_file_of_the_input_is_overwritten(command, tmp_path):
    path = build_edge_case_model("external_data").save(tmp_path)
    (tmp_path / "link.onnx").symlink_to(path)
    for target in (path.name, "link.onnx", f"{path.name}.data"):
        assert "overwrite" in run_cli(*command, path, "-o", tmp_path / target, status=1).output


def test_shape_fixes_the_inputs_that_share_its_symbols(sanitize):
    net = ModelBuilder()
    net.add_output(
        net.add_node("Add", *(net.add_input(name, [], ["batch", "tokens"]) for name in "ab"))
    )
    assert sanitize(net, "--shape", "a=2,5")["inputs"] == {"a": "[2, 5]", "b": "[2, 5]"}
