import numpy as np
import onnx
import pytest

from billhook.graph.editing import with_weights
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.loading import load_model
from billhook.graph.ort_session import open_session
from billhook.graph.sparsity import compute_zero_mask
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_matrix_layout_is_invertible(name):
    model = build_edge_case_model(name).load()
    for layer in find_layers(model):
        weight = read_weight(model, layer.id)
        for use in layer.uses:
            assert use.to_matrix(weight).shape == use.matrix_shape
            assert np.array_equal(use.from_matrix(use.to_matrix(weight)), weight)


@pytest.mark.parametrize(
    ("op_type", "input_shape", "weight_shape", "left", "attributes", "channel_axis"),
    [
        ("MatMul", [2, 6], [6, 4], False, {}, 1),
        ("MatMul", [6, 2], [4, 6], True, {}, 0),
        ("Gemm", [2, 6], [4, 6], False, {"transB": 1}, 1),
        ("Gemm", [6, 2], [6, 4], True, {"transA": 1}, 0),
        ("Conv", [1, 6, 5], [4, 3, 3], False, {"group": 2}, 1),
        ("ConvTranspose", [1, 6, 5], [6, 2, 3], False, {"group": 2}, 1),
    ],
)
def test_row_of_the_matrix_is_an_output_channel(
    op_type, input_shape, weight_shape, left, attributes, channel_axis
):
    net = ModelBuilder()
    operands = [net.add_input("x", input_shape), net.add_weight("w", weight_shape, sparsity=0)]
    net.add_output(net.add_node(op_type, *operands[:: -1 if left else 1], out="y", **attributes))
    model = net.load()
    [use] = find_layers(model)[0].uses
    matrix = use.to_matrix(read_weight(model, "w")).copy()
    matrix[2] = 0
    y = open_session(with_weights(model, {"w": use.from_matrix(matrix)})).run(net.generate_feed())[
        "y"
    ]
    assert [bool(row.any()) for row in np.moveaxis(y, channel_axis, 0)] == [True, True, False, True]
    assert read_weight(model, "w").all()


def test_tied_weight_lists_its_other_consumer():
    layers = {
        layer.id: layer for layer in find_layers(build_edge_case_model("tied_embedding").load())
    }
    assert layers["embedding"].other_consumers == ("Gather_1",)
    assert layers["mix"].other_consumers == ()


def test_zero_points_follow_a_reshape_and_a_transpose():
    net = ModelBuilder()
    points = np.array([1, 2, 3])
    stored = net.add_constant(np.tile([1, 2, 9], 4), np.int8, "w")
    x = net.add_node("Transpose", net.add_node("Reshape", stored, net.add_ints(-1, 3)))
    x = net.add_node(
        "DequantizeLinear",
        x,
        net.add_constant([0.1] * 3),
        net.add_constant(points, np.int8),
        axis=0,
    )
    net.add_output(net.add_node("MatMul", net.add_input("x", [1, 3]), x))
    model = net.load()
    assert compute_zero_mask(model, find_layers(model)[0]).tolist() == [True, True, False] * 4


def test_four_bit_weights_with_zero_points_by_block(tmp_path):
    net = ModelBuilder()
    net.opsets, net.ir_version, net.external_file = {"": 21}, 10, "weights"
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    weight = net.add_constant(np.ones((128, 128)), int4, "w")
    points = net.add_constant(np.repeat([[1], [2]], 128, axis=1), int4)
    x = net.add_node(
        "DequantizeLinear", weight, net.add_parameter(2, 128), points, axis=0, block_size=64
    )
    net.add_output(net.add_node("MatMul", net.add_input("x", [1, 128]), x, out="y"))
    model = load_model(net.save(tmp_path))
    assert (
        compute_zero_mask(model, find_layers(model)[0]).all(axis=1).tolist()
        == [True] * 64 + [False] * 64
    )
    assert open_session(model).run(net.generate_feed())["y"].any()
