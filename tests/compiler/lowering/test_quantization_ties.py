"""Requantization rounds ties as ONNX Runtime does."""

import numpy as np
import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference


def add_quantization(builder, scale, zero_point, dtype=np.uint8):
    return builder.add_constant(scale), builder.add_constant(zero_point, dtype)


@pytest.mark.parametrize(
    ("op_type", "weight_shape", "attributes"),
    [
        ("QLinearConv", (4, 4, 1, 1), {}),
        ("QLinearConv", (4, 1, 3, 3), {"group": 4}),
        ("QLinearMatMul", (12, 5), {}),
    ],
)
def test_decimal_scales_that_make_every_odd_sum_a_tie(op_type, weight_shape, attributes):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x = rng.integers(0, 20, (1, 4, 12, 12), np.uint8)
    inputs = [
        builder.add_input("x", x.shape, dtype=np.uint8),
        *add_quantization(builder, 0.3, 7),
        builder.add_constant(rng.integers(-3, 4, weight_shape), np.int8),
        *add_quantization(builder, 0.1, 0, np.int8),
        *add_quantization(builder, 2 * np.float32(0.3) * np.float32(0.1), 128),
    ]
    if op_type == "QLinearConv":
        inputs.append(builder.add_constant([3, -5, 11, 0], np.int32))
    builder.add_output(builder.add_node(op_type, *inputs, **attributes), dtype=np.uint8)
    assert_matches_reference(builder.load(), {"x": x})


@pytest.mark.parametrize(
    ("dtype", "zero_points"), [(np.uint8, (9, 9)), (np.int8, (0, 0)), (np.int8, (3, -7))]
)
def test_quantization_followed_by_dequantization(dtype, zero_points):
    builder = ModelBuilder()
    x = np.float32([*np.arange(-700, 700) * np.float32(0.15), np.inf, -np.inf])
    first, second = (
        add_quantization(builder, 0.3, zero_point, dtype) for zero_point in zero_points
    )
    integers = builder.add_node("QuantizeLinear", builder.add_input("x", x.shape), *first)
    builder.add_output(builder.add_node("DequantizeLinear", integers, *second))
    assert_matches_reference(builder.load(), {"x": x}, tolerance=0)
