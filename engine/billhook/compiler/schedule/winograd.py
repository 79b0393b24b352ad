"""Scheduling of Winograd convolutions, with the cost model that decides when to use them."""

import math
from dataclasses import dataclass

from billhook.arrays import ceil_divide, round_up
from billhook.compiler.ir import WeightGemm
from billhook.compiler.schedule.gemm_plan import ColumnTiling, GemmPlan, balance_chunk_count
from billhook.compiler.schedule.layout import View, make_constant_view
from billhook.compiler.schedule.steps import KernelChoice, KernelOperand, choose_kernel
from billhook.compiler.symbolic import estimate, is_always, maximum, minimum
from billhook.kernels.gemm_cost import (
    INT16_MULTIPLY_ADD_CYCLES,
    MULTIPLY_ADD_CYCLES,
    add_load_cycles,
)
from billhook.kernels.gemm_dense import DenseStrides
from billhook.kernels.jit import Kernel
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import (
    ACCUMULATOR_BYTES,
    WINOGRAD_PLANE_ROWS,
    WINOGRAD_VECTOR_COUNTS,
    Tiling,
    choose_winograd_tiling,
)
from billhook.kernels.weight_format import FLOAT32, INT8X4, INT16X2, LANE_BYTES, WeightFormat
from billhook.kernels.winograd import WinogradArguments, WinogradTile
from billhook.kernels.winograd_transforms import KERNEL_SIZE, MAX_INTEGER_SUM

MAX_IMAGE_WIDTH = 2048
# For each plane: the cycles in which one vector of inputs or outputs is transformed.
TRANSFORM_CYCLES = 4


@dataclass(frozen=True)
class _PatchPartition:
    """The partition of the output into patches, and of the patches into work units."""

    op: WeightGemm
    patch_size: int
    tiling: Tiling
    thread_count: int

    @property
    def plane_format(self) -> WeightFormat:
        return INT16X2 if self.op.weights.format.is_integer else FLOAT32

    @property
    def channel_count(self) -> int:
        """The depth of the planes, in lanes."""
        weights = self.op.weights
        lane_count = int(weights.matrix.shape[2]) // KERNEL_SIZE**2
        return lane_count * weights.format.block_size // self.plane_format.block_size

    @property
    def is_feasible(self) -> bool:
        batch, vertical, _ = self.op.window
        return batch.input_size == 1 or is_always(vertical.output_size % self.patch_size < 1)

    @property
    def patches_per_strip(self) -> int:
        return ceil_divide(self.op.window[2].output_size, self.patch_size)

    @property
    def strip_count(self) -> int:
        batch, vertical, _ = self.op.window
        return batch.input_size * ceil_divide(vertical.output_size, self.patch_size)

    @property
    def patches_per_pass(self) -> int:
        pass_count = ceil_divide(self.patches_per_strip, self.tiling.column_count)
        even_size = round_up(ceil_divide(self.patches_per_strip, pass_count), self.lane_count)
        return minimum(self.patches_per_strip, even_size)

    @property
    def lane_count(self) -> int:
        power_of_two = 1 << (estimate(self.patches_per_strip) - 1).bit_length()
        return min(self.tiling.lane_count, max(4, power_of_two))

    @property
    def overrun(self) -> int:
        """The lanes by which the transform of a narrow strip extends past it."""
        return maximum(self.lane_count - self.patches_per_pass, 0)

    @property
    def columns(self) -> ColumnTiling:
        strips_per_tile = (self.tiling.column_count - self.overrun) // self.patches_per_pass
        strip_size = self.patch_size * self.op.window[2].output_size
        row_size = strips_per_tile * strip_size + self.patch_size * self.lane_count
        row_stride = round_up(row_size * LANE_BYTES, CACHE_LINE_BYTES)
        tile_count = ceil_divide(self.strip_count, strips_per_tile)
        return ColumnTiling(tile_count, strip_size, row_stride, strip_size)

    @property
    def register_tile_rows(self) -> int:
        return math.lcm(INT8X4.block_size, self.tiling.row_count)

    @property
    def row_alignment(self) -> int:
        """Whole register tiles, unless a thread gets so few that they would divide unevenly."""
        total_rows = self.op.weights.matrix.shape[1] * estimate(self.columns.tile_count)
        is_coarse = total_rows < 3 * self.register_tile_rows * self.thread_count
        return INT8X4.block_size if is_coarse else self.register_tile_rows

    @property
    def chunk_count(self) -> int:
        max_rows = minimum(WINOGRAD_PLANE_ROWS, ACCUMULATOR_BYTES // self.columns.row_stride)
        max_rows -= max_rows % self.register_tile_rows
        count = ceil_divide(self.op.weights.matrix.shape[1], max_rows)
        return balance_chunk_count(count, self.columns.tile_count, self.thread_count)

    def count_vectors(self, strip_count: int) -> int:
        return ceil_divide(
            strip_count * self.patches_per_pass + self.overrun, self.tiling.lane_count
        )

    @property
    def cycles(self) -> float:
        """The estimated time of the whole convolution."""
        row_count, channel_count = self.op.weights.matrix.shape[1], self.channel_count
        tile_count = self.columns.tile_count
        vector_cycles = (
            INT16_MULTIPLY_ADD_CYCLES if self.plane_format.is_integer else MULTIPLY_ADD_CYCLES
        )
        min_strips, larger_tile_count = divmod(estimate(self.strip_count), estimate(tile_count))
        vector_count = estimate(
            ceil_divide(self.patches_per_strip, self.patches_per_pass)
            * (
                larger_tile_count * self.count_vectors(min_strips + 1)
                + (tile_count - larger_tile_count) * self.count_vectors(min_strips)
            )
        )
        weight_cycles = add_load_cycles(vector_count * vector_cycles, LANE_BYTES)
        transform_count = estimate(
            self.strip_count
            * ceil_divide(self.patches_per_strip, self.lane_count)
            * (row_count + channel_count * self.chunk_count)
        )
        plane_cycles = (
            row_count * channel_count * weight_cycles + transform_count * TRANSFORM_CYCLES
        )
        return float((self.patch_size + KERNEL_SIZE - 1) ** 2 * plane_cycles)


def plan_winograd(
    op: WeightGemm, x: View, target: CpuTarget, thread_count: int, direct_cycles: float
) -> GemmPlan | None:
    """Return a Winograd plan if `op` has one that takes fewer than `direct_cycles`."""
    if not _supports_winograd(op, target) or x.strides[-1] != LANE_BYTES:
        return None
    tiling = choose_winograd_tiling(target, op.weights.format.is_integer)
    candidates = [
        _PatchPartition(op, patch_size, tiling.resize_tile(vector_count), thread_count)
        for patch_size in (2, 4)
        for vector_count in WINOGRAD_VECTOR_COUNTS
    ]
    candidates = [
        candidate
        for candidate in candidates
        if candidate.is_feasible and candidate.cycles < direct_cycles
    ]
    if not candidates:
        return None
    best = min(candidates, key=lambda candidate: candidate.cycles)
    (_, vertical, horizontal), row_count = op.window, op.weights.matrix.shape[1]
    weights, columns = op.weights.get_winograd(best.patch_size), best.columns
    plane_stride, block_stride, row_stride, _ = weights.blocks.strides
    arguments = WinogradArguments(
        channel_count=best.channel_count,
        block_depth=weights.block_depth,
        weight_plane_stride=plane_stride,
        image_stride=x.strides[0],
        image_row_stride=x.strides[2],
        height=vertical.input_size,
        width=horizontal.input_size,
        pad_top=vertical.pad_begin,
        pad_left=horizontal.pad_begin,
        output_height=vertical.output_size,
        output_width=horizontal.output_size,
        patches_per_pass=best.patches_per_pass,
        accumulator_stride=columns.row_stride,
        padding=op.fill,
    )

    def make_kernel(width: int) -> Kernel | KernelChoice:
        vector_count = best.count_vectors(ceil_divide(width, columns.alignment))
        return choose_kernel(
            minimum(vector_count, best.tiling.vector_count) - 1,
            lambda index: WinogradTile(
                tiling.resize_tile(index + 1), best.patch_size, best.lane_count, best.plane_format
            ),
        )

    return GemmPlan(
        "winograd" + " int8" * op.weights.format.is_integer,
        (1, row_count, math.prod(axis.output_size for axis in op.window)),
        columns,
        best.row_alignment,
        best.chunk_count,
        make_kernel,
        [*arguments, *DenseStrides(row_stride, LANE_BYTES, block_stride)],
        (KernelOperand(x, x.strides[1]), (0, 0, 0)),
        (KernelOperand(make_constant_view(weights.blocks)), (0, row_stride, 0)),
    )


def _supports_winograd(op: WeightGemm, target: CpuTarget) -> bool:
    image, weights = op.window[1:], op.weights
    if not (
        (op.axis, len(weights.matrix)) == (1, 1)
        and [(axis.kernel_size, axis.stride, axis.dilation) for axis in image]
        == [(KERNEL_SIZE, 1, 1)] * 2
        and all(0 <= axis.pad_begin < KERNEL_SIZE for axis in image)
        and image[-1].output_size <= MAX_IMAGE_WIDTH
    ):
        return False
    if weights.format.is_integer:
        # With a dot-product instruction for int8, int16 planes would gain little.
        return target.accumulates_in_int16 and weights.max_sum <= MAX_INTEGER_SUM
    # The float transforms round where direct convolution of fixed-point weights is exact.
    return not weights.is_fixed_point
