import numpy as np
import onnx

from billhook.graph.inspection import inspect_model
from billhook.graph.layers import find_layers
from billhook.graph.loading import get_conversions, load_model, load_stored_form
from billhook.runtime import fallback_reasons
from tests.graph.conversions.equivalence import assert_conversion_is_exact
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import build_edge_case_model


def test_weights_become_float32_and_the_interface_stays_float16():
    model = assert_conversion_is_exact(build_edge_case_model("half_precision"), tolerance=1e-2)
    assert {layer.id: layer.dtype for layer in find_layers(model)} == {
        "conv": "float32",
        "fc": "float32",
    }
    assert all(model.graph.node(name).op_type == "Cast" for name in fallback_reasons(model))


def test_casts_and_constants_inside_the_graph_are_converted():
    net = ModelBuilder()
    x = net.add_node("Cast", net.add_input("x", [2, 8]), to=onnx.TensorProto.FLOAT16)
    x = net.add_node("MatMul", x, net.add_weight("w", [8, 4], dtype=np.float16), out="hidden")
    one = onnx.numpy_helper.from_array(np.ones(1, np.float16))
    total = net.add_node("Add", x, net.add_node("ConstantOfShape", net.add_ints(4), value=one))
    net.add_output(net.add_node("Cast", total, to=onnx.TensorProto.FLOAT))
    net.add_output("hidden", dtype=np.float16)
    assert_conversion_is_exact(net, tolerance=1e-2)


def test_half_precision_storage_behind_a_cast_is_kept():
    assert get_conversions(build_edge_case_model("indirect_weights").load()) == ()


def test_summary_and_stored_form_describe_the_file(tmp_path):
    net = build_edge_case_model("half_precision")
    model = load_model(net.save(tmp_path))
    summary = inspect_model(model)
    assert summary.totals.weight_bytes == 2 * net.get_totals()["prunable_elements"]
    assert {layer.dtype for layer in summary.layers} == {"float16"}
    assert {layer.dtype for layer in find_layers(load_stored_form(model))} == {"float16"}
