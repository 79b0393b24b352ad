"""Plans a GEMM with constant weights on the fastest of the dense, sparse and Winograd kernels."""

import math
from dataclasses import replace

from billhook.arrays import Array, ceil_divide, round_up
from billhook.compiler.ir import Shape, WeightGemm
from billhook.compiler.packed_weights import PackedWeights
from billhook.compiler.schedule.gemm_plan import GemmPlan, count_chunks, partition_columns
from billhook.compiler.schedule.indirection import build_window_arguments
from billhook.compiler.schedule.layout import View, make_constant_view
from billhook.compiler.schedule.steps import KernelOperand, Word
from billhook.compiler.schedule.winograd import plan_winograd
from billhook.compiler.symbolic import estimate, is_always, maximum
from billhook.kernels.gemm import GemmArguments, GemmTile, SparseArguments, count_dot_columns
from billhook.kernels.gemm_cost import (
    PACKING_CYCLES,
    estimate_dense_cycles,
    estimate_sparse_cycles,
)
from billhook.kernels.gemm_dense import DenseStrides
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import MAX_CHUNK_ROWS, MAX_TILE_BYTES, Tiling, choose_dense_tiling
from billhook.kernels.weight_format import INT8X4, LANE_BYTES

# A work unit costs a few hundred cycles, so tiles that take fewer than this share one.
MIN_UNIT_CYCLES = 8000
MIN_WIDE_TILES_PER_THREAD = 32
MAX_WIDE_UNIT_ROWS = 144


def plan_weight_gemm(op: WeightGemm, x: View, target: CpuTarget, thread_count: int) -> GemmPlan:
    """Plan `op` on the input `x`."""
    weights, (group_count, row_count, depth) = op.weights, op.weights.matrix.shape
    column_count, lane_count = math.prod(axis.output_size for axis in op.window), target.lane_count
    dense_cycles = estimate_dense_cycles(weights.format, estimate(column_count), target)
    sparse_cycles = estimate_sparse_cycles(weights.sparse_estimate, estimate(column_count))
    is_sparse = sparse_cycles < dense_cycles
    packing_cycles = PACKING_CYCLES * estimate(column_count) / lane_count
    direct_cycles = depth * (row_count * min(dense_cycles, sparse_cycles) + packing_cycles)
    if plan := plan_winograd(op, x, target, thread_count, direct_cycles):
        return plan
    input_stride, window = build_window_arguments(op.window, x, op.axis, lane_count, op.fill)
    tiling = weights.sparse_estimate.tiling if is_sparse else choose_dense_tiling(target)
    if _benefits_from_wide_units(column_count, direct_cycles, row_count, tiling, thread_count):
        tiling = replace(tiling, tiles_per_unit=MAX_TILE_BYTES // tiling.row_stride)
    row_alignment = math.lcm(INT8X4.block_size, tiling.row_count)
    if is_sparse:
        row_alignment = _choose_sparse_chunk_rows(row_count, row_alignment, thread_count)
        packed, row_stride, layout = _locate_sparse_weights(weights, row_alignment)
    else:
        packed, row_stride, layout = _locate_dense_weights(weights)

    def make_kernel(width: int) -> GemmTile:
        dot_count = 0 if is_sparse else count_dot_columns(width, lane_count)
        vector_count = min(ceil_divide(width, lane_count), tiling.vector_count)
        return GemmTile(
            tiling, vector_count, input_stride, is_sparse, weights.format, dot_count, op.prologue
        )

    shape = (group_count, row_count, column_count)
    chunk_count = count_chunks(shape, tiling, thread_count, min(1, sparse_cycles / dense_cycles))
    # A unit's rows, a multiple of `row_alignment`, must fit the accumulators.
    min_count = ceil_divide(ceil_divide(row_count, row_alignment), MAX_CHUNK_ROWS // row_alignment)
    return GemmPlan(
        ("sparse" if is_sparse else "dense") + " int8" * weights.format.is_integer,
        shape,
        partition_columns(column_count, tiling),
        row_alignment,
        maximum(chunk_count, min_count),
        make_kernel,
        [*window, *layout],
        _describe_inputs(op, x),
        (KernelOperand(make_constant_view(packed)), (packed.strides[0], row_stride, 0)),
    )


def _benefits_from_wide_units(
    column_count: int, cycles: float, row_count: int, tiling: Tiling, thread_count: int
) -> bool:
    """Return whether there are many full tiles, each too small to amortize a work unit."""
    tile_count = estimate(tiling.count_tiles(column_count))
    return (
        is_always(column_count % tiling.column_count < 1)
        and tile_count >= MIN_WIDE_TILES_PER_THREAD * thread_count
        and cycles / tile_count < MIN_UNIT_CYCLES
        and row_count <= MAX_WIDE_UNIT_ROWS
    )


def _choose_sparse_chunk_rows(row_count: int, alignment: int, thread_count: int) -> int:
    """Return a size that does not depend on the input shape, so that all shapes share it.

    It is the finest partition that any shape needs. A work unit takes one or more chunks.
    """
    chunk_count = round_up(ceil_divide(row_count, MAX_CHUNK_ROWS), thread_count)
    return round_up(ceil_divide(row_count, chunk_count), alignment)


def _locate_sparse_weights(
    weights: PackedWeights, chunk_rows: int
) -> tuple[Array, int, list[Word]]:
    """Return the array that a tile's `weights` point into, its row stride, and the arguments."""
    sparse = weights.get_sparse(chunk_rows)
    chunk_stride = sparse.block_offsets.strides[1]
    sizes = GemmArguments(weights.matrix.shape[2], sparse.block_depth)
    layout = SparseArguments[Word](sparse.stream, chunk_rows, chunk_stride)
    return sparse.block_offsets, chunk_stride // chunk_rows, [*sizes, *layout]


def _locate_dense_weights(weights: PackedWeights) -> tuple[Array, int, list[Word]]:
    _, block_stride, row_stride, _ = weights.dense.blocks.strides
    sizes = GemmArguments(weights.matrix.shape[2], weights.dense.block_depth)
    layout = DenseStrides(row_stride, LANE_BYTES, block_stride)
    return weights.dense.blocks, row_stride, [*sizes, *layout]


def _describe_inputs(op: WeightGemm, x: View) -> tuple[KernelOperand, Shape]:
    """Return the input operand, and its strides along the groups, the rows and the columns."""
    channel_count, channel_stride = x.array.shape[op.axis], x.strides[op.axis]
    matrix = x.transform(lambda array: array.moveaxis(op.axis, 0))
    flat = matrix.try_reshape((channel_count, -1))
    column_stride = flat.strides[1] if flat and all(axis.is_identity for axis in op.window) else 0
    group_stride = channel_stride * (channel_count // len(op.weights.matrix))
    return KernelOperand(x, channel_stride), (group_stride, 0, column_stride)
