"""Scheduling of GEMM steps: a tile kernel, followed by a loop nest as its epilogue."""

from dataclasses import dataclass, replace

from billhook.arrays import ceil_divide
from billhook.compiler.ir import ChannelwiseWindow, WeightGemm
from billhook.compiler.schedule.channelwise import plan_channelwise
from billhook.compiler.schedule.gemm_plan import GemmPlan, count_chunks, partition_columns
from billhook.compiler.schedule.indirection import build_window_arguments
from billhook.compiler.schedule.layout import View
from billhook.compiler.schedule.steps import (
    FusedExpression,
    KernelOperand,
    Step,
    build_kernel_table,
    partition_axes,
)
from billhook.compiler.schedule.weight_gemm import plan_weight_gemm
from billhook.compiler.step_metadata import StepMetadata
from billhook.compiler.symbolic import estimate, minimum
from billhook.kernels.gemm import GemmArguments, GemmTile
from billhook.kernels.gemm_dense import DenseStrides
from billhook.kernels.loop_nest import LoopNest
from billhook.kernels.packing import choose_block_depth
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import (
    MAX_TILE_BYTES,
    choose_dense_tiling,
)
from billhook.kernels.weight_format import FLOAT32, INT8X4, LANE_BYTES
from billhook.kernels.window import WindowAxis

NARROW_COLUMNS = 4
MIN_TILES_FOR_COLUMN_PREFETCH = 16


@dataclass(frozen=True)
class GemmScheduler:
    """Plans GEMM steps for `thread_count` threads of `target`."""

    target: CpuTarget
    thread_count: int

    def plan_weight_gemm(self, op: WeightGemm, x: View) -> GemmPlan:
        """Plan `op` on `x` with the fastest of the dense, sparse and Winograd kernels."""
        return plan_weight_gemm(op, x, self.target, self.thread_count)

    def plan_batch_matmul(self, left: View, right: View) -> GemmPlan:
        """Plan [..., rows, depth] times [..., depth, columns]. Only `right` is packed."""
        tiling, (depth, column_count) = choose_dense_tiling(self.target), right.array.shape[-2:]
        matrix = right.transform(lambda array: array[(0,) * (array.ndim - 2)])
        columns = (WindowAxis(column_count, column_count),)
        input_stride, window = build_window_arguments(columns, matrix, 0, tiling.lane_count)
        shape = (*left.array.shape[:-1], column_count)
        block_depth = choose_block_depth(depth, tiling)
        row_stride, depth_stride = left.strides[-2:]
        strides = DenseStrides(row_stride, depth_stride, block_depth * depth_stride)
        return GemmPlan(
            "attention",
            shape,
            partition_columns(column_count, tiling),
            tiling.row_count,
            count_chunks(shape, tiling, self.thread_count),
            lambda width: GemmTile(
                tiling, ceil_divide(width, tiling.lane_count), input_stride, False, FLOAT32
            ),
            [*window, *GemmArguments(depth, block_depth), *strides],
            (KernelOperand(right, right.strides[-2]), (*right.strides[:-2], 0, right.strides[-1])),
            (KernelOperand(left), (*left.strides[:-1], 0)),
        )

    def plan_channelwise(self, op: ChannelwiseWindow, x: View, weights: View | None) -> GemmPlan:
        """Plan pooling or, with `weights` of shape [channels, taps], a depthwise convolution."""
        return plan_channelwise(op, x, weights, self.target, self.thread_count)

    def build_step(
        self, plan: GemmPlan, epilogue: FusedExpression, result: View, metadata: StepMetadata
    ) -> Step:
        """Return the step that runs `plan` and stores `epilogue` into `result`.

        The first operand of `epilogue` stands for the accumulators. All operands have the axes of
        `plan.shape`; `result` has a quarter of the rows if it is packed as int8x4.
        """
        lane_count, row_stride = self.target.lane_count, plan.columns.row_stride
        extents, column_axis = result.array.shape, len(plan.shape) - 1
        rows_per_lane = plan.shape[-2] // extents[-2]
        packs_int8x4 = rows_per_lane == INT8X4.block_size
        operands = [
            operand.group_int8x4(column_axis - 1) if packs_int8x4 else operand
            for operand in epilogue.operands
        ]
        operands[0] = replace(operands[0], int8x4_stride=row_stride)
        operands.append(KernelOperand(result))
        strides = [operand.view.strides for operand in operands]
        strides[0] = (0,) * (column_axis - 1) + (row_stride * rows_per_lane, LANE_BYTES)
        chunk_count = minimum(plan.chunk_count, ceil_divide(plan.shape[-2], plan.row_alignment))
        axes = partition_axes(
            extents,
            [*[1] * (column_axis - 1), plan.row_alignment // rows_per_lane, plan.columns.alignment],
            [*extents[:-2], chunk_count, plan.columns.tile_count],
            column_axis,
        )
        kernels = build_kernel_table(axes[-1], plan.columns.width_step, plan.make_kernel)
        accesses = list(zip(operands, strides, strict=True))
        descriptions = [operand.describe(steps, column_axis) for operand, steps in accesses]
        for operand, steps in (plan.inputs, plan.weights):
            accesses.append((operand, (*steps[:-2], steps[-2] * rows_per_lane, steps[-1])))
        if plan.parameters:
            accesses.append((KernelOperand(plan.parameters), (0,) * len(axes)))
        nest = LoopNest(
            epilogue.terms,
            tuple(descriptions[:-1]),
            descriptions[-1],
            len(axes),
            column_axis,
            4 * lane_count,
            packs_int8x4=packs_int8x4,
            has_gemm=True,
            has_prologue=bool(plan.parameters),
        )
        nest = _choose_prefetch_distance(nest, plan)
        patterns = tuple(operand.build_access_pattern(steps) for operand, steps in accesses)
        metadata = replace(metadata, kernel=plan.kernel_name)
        arguments = (kernels, plan.columns.width_step, plan.arguments)
        return Step(nest, axes, patterns, metadata, arguments, 2 * lane_count + 1, lane_count)


def _choose_prefetch_distance(nest: LoopNest, plan: GemmPlan) -> LoopNest:
    """Return `nest` with a distance that reaches results that the same thread writes soon."""
    row_bytes = estimate(plan.columns.row_stride)
    if row_bytes > MAX_TILE_BYTES:
        return replace(nest, prefetch_rows=1)
    if estimate(plan.columns.tile_count) >= MIN_TILES_FOR_COLUMN_PREFETCH:
        return replace(nest, prefetch_rows=0, prefetch_columns=row_bytes // LANE_BYTES)
    return nest
