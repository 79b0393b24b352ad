"""Plans pooling and depthwise convolutions."""

import math

from billhook.arrays import ceil_divide, round_up
from billhook.compiler.ir import ChannelwiseWindow
from billhook.compiler.schedule.gemm_plan import (
    UNITS_PER_THREAD,
    ColumnTiling,
    GemmPlan,
    balance_chunk_count,
    partition_columns,
)
from billhook.compiler.schedule.indirection import build_window_arguments
from billhook.compiler.schedule.layout import View
from billhook.compiler.schedule.steps import KernelOperand, Word
from billhook.compiler.symbolic import estimate, gcd, maximum, minimum
from billhook.kernels.depthwise import DepthwiseTile
from billhook.kernels.depthwise_image import ImageWindowArguments, ImageWindowTile
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import ACCUMULATOR_BYTES, PLANE_BYTES, choose_dense_tiling
from billhook.kernels.weight_format import INT8X4, LANE_BYTES

INDIRECT_CHUNK_ROWS = 64
MAX_IMAGE_STRIDE = 4
# The outputs of one channel in a strip, and of all channels in a work unit.
STRIP_SIZE, UNIT_SIZE = 1024, 12288
_REGISTER_ROW_COUNTS = range(4, 9)


def plan_channelwise(
    op: ChannelwiseWindow, x: View, weights: View | None, target: CpuTarget, thread_count: int
) -> GemmPlan:
    """Plan pooling or, with `weights` of shape [channels, taps], a depthwise convolution."""
    channel_count, lane_count = x.array.shape[op.axis], target.lane_count
    column_count = math.prod(axis.output_size for axis in op.window)
    tiling = choose_dense_tiling(target)
    kernel = _choose_image_kernel(op, x, target)
    if strips := kernel and _plan_strips(kernel, op, x, thread_count):
        columns, chunk_count, arguments = strips
    else:
        kernel, columns = None, partition_columns(column_count, tiling)
        chunk_count = ceil_divide(channel_count, INDIRECT_CHUNK_ROWS)
        input_stride, arguments = build_window_arguments(op.window, x, op.axis, lane_count)
    return GemmPlan(
        "depthwise" if weights else "pooling",
        (1, channel_count, column_count),
        columns,
        INT8X4.block_size,
        chunk_count,
        lambda width: (
            kernel or DepthwiseTile(tiling, ceil_divide(width, lane_count), input_stride, op.kind)
        ),
        arguments,
        (KernelOperand(x, x.strides[op.axis]), (0, x.strides[op.axis], 0)),
        (KernelOperand(weights or x), (0, weights.strides[0] if weights else 0, 0)),
    )


def _choose_image_kernel(
    op: ChannelwiseWindow, x: View, target: CpuTarget
) -> ImageWindowTile | None:
    """Return the kernel for a 2-D window over contiguous rows, if `op` is one."""
    if len(op.window) != 3 or op.axis != 1 or x.strides[-1] != LANE_BYTES:
        return None
    _, vertical, horizontal = op.window
    height, width = estimate(vertical.output_size), estimate(horizontal.output_size)
    max_row_count = target.register_count - vertical.kernel_size - 1
    row_counts = [count for count in _REGISTER_ROW_COUNTS if count <= max_row_count]
    if not row_counts or height < row_counts[0] or horizontal.stride > MAX_IMAGE_STRIDE:
        return None
    return ImageWindowTile(
        op.kind,
        vertical.kernel_size,
        vertical.stride,
        vertical.dilation,
        horizontal.stride,
        min(row_counts, key=lambda count: ceil_divide(height, count) * (count + 2)),
        min(target.lane_count, max(4, 1 << (width - 1).bit_length())),
    )


def _plan_strips(
    kernel: ImageWindowTile, op: ChannelwiseWindow, x: View, thread_count: int
) -> tuple[ColumnTiling, int, list[Word]] | None:
    """Return the strips, the chunk count and the arguments, unless the image is too wide."""
    batch, vertical, horizontal = op.window
    height, width, block_rows = vertical.output_size, horizontal.output_size, kernel.row_count
    # With a strip or more for each thread, it reads the pixels that it wrote in the last step.
    strip_count = ceil_divide(height, maximum(block_rows, STRIP_SIZE // width))
    strip_count = round_up(strip_count, thread_count // gcd(batch.input_size, thread_count))
    strip_rows = round_up(ceil_divide(height, strip_count), block_rows)
    pad_right = horizontal.padded_size - horizontal.pad_begin - horizontal.input_size
    margin = ceil_divide(maximum(horizontal.pad_begin, pad_right, 0), horizontal.stride)
    margin = round_up(margin, kernel.lane_count)
    phase_size = round_up(ceil_divide(horizontal.input_size, horizontal.stride), kernel.lane_count)
    phase_stride = (margin + phase_size) * LANE_BYTES
    buffer_bytes = (kernel.count_input_rows(strip_rows) + 1) * horizontal.stride * phase_stride
    # The last block of rows of an image, and the last vector of a row, may overrun the strip.
    row_size = (strip_rows + block_rows) * width + kernel.lane_count
    row_stride = round_up(row_size * LANE_BYTES, CACHE_LINE_BYTES)
    if 2 * buffer_bytes > PLANE_BYTES or INT8X4.block_size * row_stride > ACCUMULATOR_BYTES:
        return None
    tile_count = ceil_divide(batch.input_size * height, strip_rows)
    max_channels = minimum(UNIT_SIZE // (strip_rows * width), ACCUMULATOR_BYTES // row_stride)
    block_count = ceil_divide(x.array.shape[1], INT8X4.block_size)
    chunk_count = ceil_divide(block_count, maximum(max_channels // INT8X4.block_size, 1))
    if thread_count > 1:
        chunk_count = maximum(chunk_count, ceil_divide(UNITS_PER_THREAD * thread_count, tile_count))
    arguments = ImageWindowArguments(
        image_stride=x.strides[0],
        image_row_stride=x.strides[2],
        height=vertical.input_size,
        width=horizontal.input_size,
        output_height=height,
        output_width=width,
        pad_top=vertical.pad_begin,
        pad_left=horizontal.pad_begin,
        kernel_width=horizontal.kernel_size,
        horizontal_dilation=horizontal.dilation,
        margin=margin,
        phase_stride=phase_stride,
        accumulator_stride=row_stride,
    )
    columns = ColumnTiling(tile_count, strip_rows * width, row_stride, strip_rows * width)
    return columns, balance_chunk_count(chunk_count, tile_count, thread_count), [*arguments]
