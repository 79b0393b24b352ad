"""The choice of Winograd's method."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.models.builder import ModelBuilder
from tests.runtime.reference import (
    HOST,
    assert_matches_reference,
    compile_for_target,
    get_kernel_names,
    parametrize_targets,
)


@pytest.mark.parametrize("weight_step", [1, 1 / 16])
def test_convolution_of_integers_stays_exact_under_floor(weight_step):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x = rng.integers(0, 9, (1, 48, 32, 32)).astype(np.float32)
    weight = builder.add_constant(rng.choice([-2, -1, 1, 2], (48, 48, 3, 3)) * weight_step)
    convolution = builder.add_node("Conv", builder.add_input("x", x.shape), weight, pads=[1] * 4)
    builder.add_output(builder.add_node("Floor", convolution))
    assert_matches_reference(builder.load(), {"x": x}, tolerance=0)


@parametrize_targets
@pytest.mark.parametrize(
    ("shape", "pads"),
    [((1, 70, 27, 30), [1] * 4), ((3, 96, 6, 14), [0, 2, 2, 1]), ((1, 128, 7, 7), [1] * 4)],
)
def test_int8_convolution_is_exact_at_the_limits_of_its_types(target, shape, pads):
    rng = np.random.default_rng(0)
    x = rng.choice([0, 255], shape).astype(np.uint8)
    weight = rng.choice([-128, 127], (50, shape[1], 3, 3))
    weight[0, : shape[1] // 2], weight[1, : shape[1] // 2] = -128, 127
    kernel_name = run_conv_integer(x, weight, pads, target)
    # With 16 lanes, the smallest image fills too few vectors for the planes' larger weights to pay.
    if target.lane_count < 16 or shape[-1] > 7:
        assert (kernel_name == "winograd int8") == target.accumulates_in_int16


def test_int8_sums_that_would_overflow_when_scaled_are_computed_directly():
    x = np.full((1, 128, 16, 16), 255, np.uint8)
    assert run_conv_integer(x, np.full((48, 128, 3, 3), 127), [1] * 4, HOST) != "winograd int8"


def run_conv_integer(x, weight, pads, target):
    """Check the convolution against int64 arithmetic, and return the name of its kernel."""
    builder, zero_point = ModelBuilder(), 90
    inputs = (
        builder.add_input("x", x.shape, dtype=np.uint8),
        builder.add_constant(weight, np.int8),
        builder.add_constant(zero_point, np.uint8),
    )
    builder.add_output(builder.add_node("ConvInteger", *inputs, pads=pads), dtype=np.int32)
    padded = np.pad(np.int64(x) - zero_point, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    engine = compile_for_target(builder.load(), target)
    np.testing.assert_array_equal(
        engine.run([x])[0], np.einsum("bchwyx,mcyx->bmhw", windows, weight)
    )
    return get_kernel_names(engine, [x])[-1]
