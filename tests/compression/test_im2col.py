import numpy as np
import pytest

from billhook.compression.calibration.im2col import (
    LayerMatrixView,
    read_matrix,
    restore_stored_layout,
)
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.ort_session import open_session
from tests.models.builder import ModelBuilder

IMAGE = [2, 4, 7, 6]
CASES = [
    ("Conv", IMAGE, [6, 4, 3, 3], {"pads": [0, 1, 2, 1], "strides": [2, 1]}),
    ("Conv", IMAGE, [6, 2, 3, 2], {"group": 2, "dilations": [2, 1]}),
    ("Conv", IMAGE, [8, 1, 3, 3], {"group": 4, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("Conv", IMAGE, [6, 4, 2, 4], {"auto_pad": "SAME_LOWER"}),
    ("Conv", [2, 4, 20], [6, 4, 5], {"strides": [3]}),
    ("Conv", [1, 2, 4, 5, 6], [3, 2, 2, 3, 3], {"pads": [1] * 6}),
    ("ConvTranspose", IMAGE, [4, 3, 4, 4], {"strides": [2, 2], "pads": [1, 0, 1, 2]}),
    ("ConvTranspose", IMAGE, [4, 3, 3, 3], {"strides": [3, 2], "output_padding": [2, 1]}),
    ("ConvTranspose", IMAGE, [4, 3, 3, 2], {"group": 2, "dilations": [2, 3]}),
    ("ConvTranspose", IMAGE, [4, 3, 3, 3], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("ConvTranspose", IMAGE, [4, 3, 3, 3], {"strides": [2, 2], "output_shape": [14, 12]}),
    ("Gemm", [5, 8], [3, 8], {"transB": 1, "alpha": 0.5}),
    ("Gemm", [8, 5], [8, 3], {"transA": 1}),
    ("Gemm", [5, 8], [8, 3], {"left": True, "transA": 1, "transB": 1}),
    ("MatMul", [2, 5, 8], [8, 3], {}),
    ("MatMul", [2, 3, 5, 8], [3, 8, 4], {}),
    ("MatMul", [2, 8, 5], [3, 8], {"left": True}),
]


@pytest.mark.parametrize(("op_type", "x_shape", "weight_shape", "attributes"), CASES)
def test_rows_times_the_matrix_are_the_nodes_output(op_type, x_shape, weight_shape, attributes):
    builder, attributes = ModelBuilder(), dict(attributes)
    operands = [builder.add_input("x", x_shape), builder.add_weight("w", weight_shape)]
    order = -1 if attributes.pop("left", False) else 1
    builder.add_output(builder.add_node(op_type, *operands[::order], out="y", **attributes))
    model, x = builder.load(), builder.generate_feed()["x"]
    [layer] = find_layers(model)
    view, weight = LayerMatrixView(layer.uses[0], model.graph[0]), read_matrix(model, layer)
    y = open_session(model, 1).run({"x": x})["y"]
    positions = view.find_positions(x, None)

    rows = view.gather_input_rows(x, positions) @ weight.mT

    assert rows.size == y.size
    np.testing.assert_allclose(rows, view.gather_output_rows(y, positions), atol=1e-5)
    np.testing.assert_array_equal(restore_stored_layout(layer, weight), read_weight(model, "w"))


@pytest.mark.parametrize("shape", [(2, 3, 8), (6, 8)])
def test_padding_tokens_are_excluded(shape):
    builder = ModelBuilder()
    builder.add_output(
        builder.add_node("MatMul", builder.add_input("x", shape), builder.add_weight("w", [8, 4]))
    )
    model = builder.load()
    view = LayerMatrixView(find_layers(model)[0].uses[0], model.graph[0])
    mask = np.array([[1, 1, 0], [1, 0, 0]], bool)
    assert view.find_positions(np.zeros(shape), mask).tolist() == [0, 1, 3]
