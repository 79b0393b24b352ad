import numpy as np
import pytest

from billhook import documents, limits
from billhook.errors import LimitError, UserError
from billhook.graph.inspection import inspect_model
from billhook.graph.layer_detail import describe_layer, describe_layers
from billhook.graph.loading import load_model
from billhook.schemas.model_summary import LayerDetail, ModelSummary
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_counts_match_the_builder(name, tmp_path):
    net = build_edge_case_model(name)
    model = load_model(net.save(tmp_path))
    summary = inspect_model(model, net.input_shapes)

    assert summary.problem is None
    assert {key: getattr(summary.totals, key) for key in net.get_totals()} == net.get_totals()
    assert {
        layer.id: {"elements": layer.elements, "zeros": layer.zeros, "macs": layer.macs}
        for layer in summary.layers
    } == net.weights
    assert all(port.shape is not None for port in summary.outputs)
    assert documents.load(ModelSummary, documents.dump(summary)) == summary
    for detail in describe_layers(model):
        assert sum(detail.histogram_counts) + detail.zeros == net.weights[detail.id]["elements"]
        assert documents.load(LayerDetail, documents.dump(detail)) == detail


def test_attention_macs_are_counted_separately():
    net = build_edge_case_model("dynamic_attention")
    assert inspect_model(net.load(), net.input_shapes).totals.activation_macs == 2 * (
        2 * 4 * 7 * 7 * 8
    )


def test_edges_include_values_captured_by_subgraphs():
    nodes = {
        node.name: node for node in inspect_model(build_edge_case_model("if_branches").load()).nodes
    }
    assert nodes["If_2"].predecessors == ("MatMul_1",)
    assert (nodes["taken"].parent, nodes["taken"].layers) == ("If_2", ("branch",))
    assert nodes["taken"].outputs[0].shape == (2, 24)


def test_default_shapes_are_reported():
    model = build_edge_case_model("dynamic_image").load()
    assert "we chose [1, 3, 224, 224]" in inspect_model(model).notes[0]
    assert inspect_model(model, {"image": (1, 3, 8, 8)}).notes == ()


def test_shapes_are_traced_through_an_operator_that_onnx_runtime_expands():
    net = ModelBuilder()
    net.opsets = {"": 18}
    x = net.add_node(
        "Mish", net.add_node("CastLike", net.add_input("x", [3, 8]), net.add_constant(0.0))
    )
    net.add_output(net.add_node("MatMul", x, net.add_weight("w", [8, 4])))
    summary = inspect_model(net.load())
    assert [node.outputs[0].shape for node in summary.nodes] == [(3, 8), (3, 8), (3, 4)]


def test_unsupported_shape_error_names_the_node():
    with pytest.raises(UserError, match="Reshape_4"):
        inspect_model(build_edge_case_model("hardcoded_batch").load(), {"image": (2, 1, 10, 10)})


def test_model_with_an_unknown_operator_is_still_described():
    net = ModelBuilder()
    net.opsets["acme"] = 1
    x = net.add_node("MatMul", net.add_input("x", [2, 8]), net.add_weight("w", [8, 4]))
    net.add_output(net.add_node("Secret", x, domain="acme"))
    summary = inspect_model(net.load())
    assert "Secret" in summary.problem
    assert summary.totals.macs == 2 * 8 * 4


def test_oversized_activation_is_rejected_before_allocation():
    net = ModelBuilder()
    huge = net.add_node(
        "Expand", net.add_input("x", [1]), net.add_ints(1 << 25, 1 << 25), out="huge"
    )
    net.add_output(net.add_node("ReduceSum", huge))
    with pytest.raises(LimitError, match="The tensor huge"):
        inspect_model(net.load())


def test_infinite_loop_times_out(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRIAL_SECONDS", 0.05)
    net = build_edge_case_model("loop_body")
    net.graph.node[-1].input[0] = ""
    with pytest.raises(LimitError, match="One run"):
        inspect_model(net.load())


@pytest.mark.parametrize(
    ("pattern", "keep"),
    [
        ("dense", np.ones((8, 16))),
        ("2:4", np.tile([[1, 0, 0, 1], [0, 1, 1, 0]], (4, 4))),
        ("block4", np.tile([[1, 0], [0, 1]], (4, 2)).repeat(4, axis=1)),
        ("unstructured", np.random.default_rng(0).random((8, 16)) > 0.5),
    ],
)
def test_sparsity_pattern_is_detected_along_input_channels(pattern, keep):
    net = ModelBuilder()
    kernel = net.add_constant(np.broadcast_to(keep[:, :, None], (8, 16, 3)), name="kernel")
    x = net.add_node(
        "Transpose", net.add_node("Conv", net.add_input("x", [1, 16, 18]), kernel), perm=[0, 1, 2]
    )
    net.add_output(net.add_node("MatMul", x, net.add_constant(keep.T, name="matrix")))
    model = net.load()
    assert describe_layer(model, "kernel").pattern == pattern
    detail = describe_layer(model, "matrix")
    assert detail.pattern == pattern
    assert np.array_equal(detail.density, keep)
    assert detail.corner[0] == "".join(str(int(bit)) for bit in keep[0])
