"""The arguments of the kernels that read their inputs through an indirection table."""

import math

import numpy as np

from billhook.arrays import ceil_divide
from billhook.compiler.ir import Shape
from billhook.compiler.schedule.layout import View
from billhook.compiler.schedule.steps import GeneratedTable, Word
from billhook.compiler.symbolic import is_static, minimum, select
from billhook.kernels.indirection import (
    MAX_INPUT_STRIDE,
    SEGMENT_BYTES,
    IndirectionTableBuilder,
    WindowArguments,
)
from billhook.kernels.memory import copy_padded
from billhook.kernels.weight_format import LANE_BYTES
from billhook.kernels.window import WindowAxis


def build_window_arguments(
    window: tuple[WindowAxis, ...], x: View, channel_axis: int, lane_count: int, padding: int = 0
) -> tuple[int, list[Word]]:
    """Return the input stride of adjacent lanes, and the `WindowArguments` of `window` on `x`."""
    strides = tuple(
        stride // LANE_BYTES for axis, stride in enumerate(x.strides) if axis != channel_axis
    )
    input_stride, segment_count = _count_segments(window, strides, lane_count)
    builder = IndirectionTableBuilder(len(window), input_stride)
    column_count = math.prod(axis.output_size for axis in window)
    tap_count = math.prod(axis.kernel_size for axis in window)
    arguments = [column_count, tap_count, segment_count]
    for axis, stride in zip(window, strides, strict=True):
        arguments += [*vars(axis).values(), stride]
    byte_count = ceil_divide(column_count, lane_count) * tap_count * segment_count * SEGMENT_BYTES
    table = GeneratedTable(builder, tuple(arguments), byte_count)
    padding_lane = copy_padded(np.array([padding], np.uint32))
    return input_stride, [*WindowArguments[Word](table, tap_count, segment_count, padding_lane)]


def _count_segments(
    window: tuple[WindowAxis, ...], strides: Shape, lane_count: int
) -> tuple[int, int]:
    """Return the input stride of adjacent lanes, and a bound on the segments of one vector."""
    axes = [
        (axis.output_size, axis.stride * stride)
        for axis, stride in zip(window, strides, strict=True)
        if axis.output_size != 1
    ]
    column_count = math.prod(size for size, _ in axes)
    input_stride = axes[-1][1] if axes else 1
    if not is_static(input_stride) or not 0 < input_stride <= MAX_INPUT_STRIDE:
        return 1, minimum(lane_count, column_count)
    run_length = 1  # The consecutive columns whose inputs are evenly spaced.
    while axes and axes[-1][1] == run_length * input_stride:
        run_length *= axes.pop()[0]
    if not axes:
        return input_stride, 1
    run_count = minimum((lane_count - 2) // run_length + 2, column_count // run_length)
    return input_stride, select(run_length % lane_count < 1, 1, run_count)
