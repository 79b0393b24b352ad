import numpy as np
from onnx import helper

from billhook.graph.inspection import inspect_model
from tests.models.builder import ModelBuilder


def test_every_weight_is_a_layer_or_is_listed_and_all_macs_are_counted():
    net = ModelBuilder()
    net.opsets |= {"com.microsoft": 1, "ai.onnx.ml": 1}
    table = net.add_constant(np.ones((50, 32)), name="table")
    x = net.add_node("Gather", table, net.add_input("ids", [1, 7], dtype=np.int64))
    packed = net.add_constant(np.ones((16, 1, 16)), np.uint8, "packed")
    attributes = {"K": 32, "N": 16, "block_size": 32, "domain": "com.microsoft"}
    x = net.add_node("MatMulNBits", x, packed, net.add_parameter(16), **attributes)
    x = net.add_node(
        "Einsum", x, net.add_constant(np.ones((16, 8)), name="einsum"), equation="...i,ij->...j"
    )
    x = net.add_node(
        "Add", net.add_node("MatMul", x, net.add_weight("layer", [8, 4], 7)), net.add_parameter(4)
    )
    x = net.add_node("Flatten", x, axis=2)
    net.graph.node.append(
        helper.make_node(
            "LinearRegressor", [x], ["y"], "head", domain="ai.onnx.ml", coefficients=[1.0] * 4
        )
    )
    net.add_output("y")
    summary = inspect_model(net.load())
    assert {weight.id: (weight.elements, weight.macs) for weight in summary.skipped_weights} == {
        "table": (50 * 32, 0),
        "packed": (32 * 16, 7 * 32 * 16),
        "einsum": (16 * 8, 7 * 16 * 8),
        "head.coefficients": (4, 0),
    }
    totals = summary.totals
    assert (totals.macs, totals.activation_macs) == (7 * (32 * 16 + 16 * 8 + 8 * 4), 0)
    assert totals.skipped_elements == 50 * 32 + 32 * 16 + 16 * 8 + 4
