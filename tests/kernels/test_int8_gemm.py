"""Integer GEMMs are exact: the reference is numpy's 64-bit arithmetic."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from billhook.kernels.gemm_cost import estimate_sparse_kernel
from billhook.kernels.weight_format import INT8X4
from tests.models.builder import ModelBuilder
from tests.runtime.reference import (
    assert_matches_reference,
    compile_for_target,
    get_kernel_names,
    parametrize_targets,
)


def draw_extremes(rng, shape, dtype):
    """Draw mostly the limits of `dtype`, at which int16 sums would saturate."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return rng.choice([low, high, high, (low + high) // 3], shape).astype(dtype)


@parametrize_targets
@pytest.mark.parametrize("column_count", [1, 49, 70])
@pytest.mark.parametrize(
    ("input_type", "weight_type", "weight_zero_point", "sparsity"),
    [(np.uint8, np.int8, 0, 0), (np.int8, np.int8, 0, 0.9), (np.uint8, np.uint8, 77, 0.5)],
)
def test_matmul_integer_is_exact(
    target, column_count, input_type, weight_type, weight_zero_point, sparsity
):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x, weight = (
        draw_extremes(rng, (column_count, 1102), input_type),
        draw_extremes(rng, (1102, 23), weight_type),
    )
    weight[np.repeat(rng.random((276, 23)) < sparsity, 4, 0)[:1102]] = weight_zero_point
    zero_points = (
        builder.add_constant(5, input_type),
        builder.add_constant(weight_zero_point, weight_type),
    )
    source = builder.add_input("x", x.shape, dtype=input_type)
    builder.add_output(
        builder.add_node(
            "MatMulInteger", source, builder.add_constant(weight, weight_type), *zero_points
        ),
        dtype=np.int32,
    )
    engine = compile_for_target(builder.load(), target)
    expected = (np.int64(x) - 5) @ (np.int64(weight) - weight_zero_point)
    np.testing.assert_array_equal(engine.run([x])[0], expected)
    assert get_kernel_names(engine, [x])[-1].endswith(" int8")


@parametrize_targets
@pytest.mark.parametrize(
    ("column_count", "max_weight", "density"),
    [(1, 128, 0.05), (13, 20, 0.2), (49, 60, 0.15), (70, 128, 0.1)],
)
def test_unstructured_zeros_are_skipped_exactly(target, column_count, max_weight, density):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x = draw_extremes(rng, (column_count, 1102), np.uint8)
    x[0] = 255
    weight = rng.integers(-max_weight, max_weight, (1102, 23)) * (rng.random((1102, 23)) < density)
    weight[:, 0], weight[:, 1], weight[:, 2] = -abs(weight[:, 0]), abs(weight[:, 1]) // 2, 0
    source = builder.add_input("x", x.shape, dtype=np.uint8)
    product = builder.add_node("MatMulInteger", source, builder.add_constant(weight, np.int8))
    builder.add_output(product, dtype=np.int32)
    engine = compile_for_target(builder.load(), target)
    np.testing.assert_array_equal(engine.run([x])[0], np.int64(x) @ weight)
    assert "sparse int8" in get_kernel_names(engine, [x])
    matrix = INT8X4.pack_filters(weight.T.astype(np.int8), 1)
    assert target.has_vnni or estimate_sparse_kernel(matrix, target).tiling.is_unstructured


@parametrize_targets
@pytest.mark.parametrize("max_weight", [16, 17, 33, 64, 65, 127])
def test_same_sign_weights_do_not_overflow_int16(target, max_weight):
    rng, builder = np.random.default_rng(max_weight), ModelBuilder()
    x = np.full((40, 800), 255, np.uint8)
    weight = rng.integers(max_weight - 1, max_weight + 1, (800, 12)) * np.tile([1, -1], 6)
    weight[:, 8:] *= rng.integers(-1, 2, (800, 4))
    source = builder.add_input("x", x.shape, dtype=np.uint8)
    builder.add_output(
        builder.add_node("MatMulInteger", source, builder.add_constant(weight, np.int8)),
        dtype=np.int32,
    )
    np.testing.assert_array_equal(
        compile_for_target(builder.load(), target).run([x])[0], np.int64(x) @ weight
    )


@parametrize_targets
@pytest.mark.parametrize(
    ("group_count", "channel_count", "row_count"), [(1, 3, 9), (1, 68, 8), (3, 6, 4), (8, 1, 1)]
)
def test_convolutions_pad_with_the_zero_point(target, group_count, channel_count, row_count):
    rng, builder = np.random.default_rng(1), ModelBuilder()
    x = draw_extremes(rng, (2, group_count * channel_count, 9, 11), np.uint8)
    weight = draw_extremes(rng, (group_count * row_count, channel_count, 3, 3), np.int8)
    inputs = (
        builder.add_input("x", x.shape, dtype=np.uint8),
        builder.add_constant(weight, np.int8),
        builder.add_constant(90, np.uint8),
    )
    result = builder.add_node(
        "ConvInteger", *inputs, group=group_count, pads=[1] * 4, strides=[1, 2]
    )
    builder.add_output(result, dtype=np.int32)
    padded = np.pad(np.int64(x) - 90, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, :, ::2]
    windows = windows.reshape(2, group_count, channel_count, 9, 6, 3, 3)
    expected = np.einsum(
        "bgchwyx,gmcyx->bgmhw", windows, weight.reshape(group_count, row_count, channel_count, 3, 3)
    )
    engine = compile_for_target(builder.load(), target)
    np.testing.assert_array_equal(engine.run([x])[0], expected.reshape(2, -1, 9, 6))
    assert engine.fallback_reasons == {}


@parametrize_targets
def test_the_next_quantization_is_fused_into_the_gemm(target):
    builder = ModelBuilder()
    x = builder.add_input("x", [2, 8, 13, 13])
    for index in range(3):
        # With powers of two as scales the floats are exact too, so ties round alike.
        scale, zero_point = (
            builder.add_constant(2.0 ** (index - 4)),
            builder.add_constant(100, np.uint8),
        )
        x = builder.add_node(
            "DequantizeLinear",
            builder.add_node("QuantizeLinear", x, scale, zero_point),
            scale,
            zero_point,
        )
        integers = builder.add_quantized_weight(f"w{index}", [8, 8, 3, 3], 1, 0, np.int8)
        scales = builder.add_constant(2.0 ** -builder.rng.integers(5, 8, 8))
        weight = builder.add_node(
            "DequantizeLinear", integers, scales, builder.add_constant([0] * 8, np.int8), axis=0
        )
        x = builder.add_node(
            "Relu",
            builder.add_node(
                "Conv", x, weight, builder.add_constant(np.arange(8) / 4), pads=[1] * 4
            ),
        )
    builder.add_output(x)
    engine = assert_matches_reference(builder.load(), builder.generate_feed(), target, tolerance=0)
    kernel = "sparse int8" if target.accumulates_in_int16 else "dense int8"
    assert get_kernel_names(engine, builder.generate_feed()) == ["elementwise"] + [kernel] * 3
