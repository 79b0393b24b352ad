"""The cost model of the GEMM microkernels, in cycles of a core with two FMA units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from billhook.arrays import Array, ceil_divide, round_up
from billhook.kernels.gemm import count_dot_columns
from billhook.kernels.int16_accumulation import MAX_WEIGHT_SUM
from billhook.kernels.packing import choose_block_depth
from billhook.kernels.row_pairing import PAIRED_ROW_COUNT
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import Tiling, choose_sparse_tiling
from billhook.kernels.weight_format import LANE_BYTES, WeightFormat, get_weight_format

MULTIPLY_ADD_CYCLES = 0.53
"""For one vector in the dense kernel."""
INT16_MULTIPLY_ADD_CYCLES = 0.72
"""For one vector of the int16 Winograd planes."""
PACKING_CYCLES = 2
"""For one vector of a panel."""
# Streaming one byte of weights from main memory.
_BYTE_CYCLES = 0.2
# The part of the shorter of computing and loading that does not overlap with the other.
_EXPOSED_FRACTION = 0.25
# A multiply-add of int8x4 vectors without a dot-product instruction.
_WIDENING_MULTIPLY_ADD_CYCLES = 1.4
_RUN_LENGTHS = (2, 4, 6, 8)
# For a full tile, by `is_unstructured`: the cycles of a slot, and of widening a run.
_RUN_CYCLES = {False: (3.3, 1.0), True: (1.15, 1.6)}
# The fraction of a run's capacity that first-fit packing uses.
_PACKING_EFFICIENCY = 0.8
# The fraction of a sparse kernel's time that does not shrink with the width of the tile.
_INDEX_FRACTION = 0.3
# The fraction of its time that it saves if every entry has a shared load.
_PAIRING_GAIN = 0.13


@dataclass(frozen=True)
class SparseEstimate:
    """The cost of a sparse kernel, for each lane of the dense weight matrix."""

    tiling: Tiling
    density: float
    """The slots of the stream for each lane, padding included."""
    full_tile_cycles: float

    @property
    def byte_count(self) -> float:
        """The bytes of the stream for each lane."""
        return self.density * self.tiling.entry_bytes / self.tiling.slot_count


def estimate_dense_cycles(
    weight_format: WeightFormat, column_count: int, target: CpuTarget
) -> float:
    """Return the cycles in which the dense kernel applies one lane of weights to all columns."""
    dot_count = count_dot_columns(column_count, target.lane_count)
    vector_count = ceil_divide(column_count - dot_count, target.lane_count)
    vector_cycles = _get_multiply_add_cycles(weight_format, target)
    cycles = vector_cycles * (vector_count + 2 * dot_count / target.lane_count)
    # Dot products read several streams of weights, at twice the bandwidth of one.
    return add_load_cycles(cycles, LANE_BYTES if vector_count else LANE_BYTES / 2)


def estimate_sparse_cycles(estimate: SparseEstimate, column_count: int) -> float:
    """Return the cycles in which the sparse kernel applies one lane of weights to all columns."""
    tiling = estimate.tiling
    vector_count = ceil_divide(column_count, tiling.lane_count)
    width = round_up(vector_count, 2 if tiling.is_unstructured else 1) / tiling.vector_count
    tile_count = _INDEX_FRACTION * tiling.count_tiles(column_count) + (1 - _INDEX_FRACTION) * width
    cycles = estimate.full_tile_cycles * tile_count
    if tiling.row_count == PAIRED_ROW_COUNT and vector_count > 2:
        cycles *= 1 - _PAIRING_GAIN * min(1, 2 * estimate.density)
    return add_load_cycles(cycles, estimate.byte_count)


def add_load_cycles(compute_cycles: float, byte_count: float) -> float:
    """Return the cycles of a loop that also streams `byte_count` bytes of weights from memory."""
    shorter, longer = sorted((compute_cycles, byte_count * _BYTE_CYCLES))
    return longer + _EXPOSED_FRACTION * shorter


def _get_multiply_add_cycles(weight_format: WeightFormat, target: CpuTarget) -> float:
    if weight_format.is_integer and not (target.has_vnni or "dotprod" in target.features):
        return _WIDENING_MULTIPLY_ADD_CYCLES
    return MULTIPLY_ADD_CYCLES


def estimate_sparse_kernel(matrix: Array, target: CpuTarget) -> SparseEstimate:
    """Return the fastest sparse kernel for `matrix`, which holds lanes as [groups, rows, depth]."""
    weight_format, tiling = get_weight_format(matrix), choose_sparse_tiling(target)
    density = float(np.mean(matrix != 0))
    # It loads a vector for each multiply-add, so the load ports limit it.
    slowdown = 1.5 if target.lane_count == 16 else 1.28
    cycles = (
        density * tiling.vector_count * _get_multiply_add_cycles(weight_format, target) * slowdown
    )
    candidates = [SparseEstimate(tiling, density, cycles)]
    if weight_format.is_integer:
        weights = np.ascontiguousarray(matrix).view(np.int8).reshape(*matrix.shape, LANE_BYTES)
        magnitudes = np.abs(weights, dtype=np.int16).sum(-1)
        candidates += _estimate_runs(tiling, True, np.count_nonzero(weights, -1), magnitudes)
        if target.accumulates_in_int16:
            candidates += _estimate_runs(tiling, False, matrix != 0, magnitudes / 2)
    return min(candidates, key=lambda candidate: candidate.full_tile_cycles)


def _estimate_runs(
    tiling: Tiling, is_unstructured: bool, slot_counts: Array, magnitudes: Array
) -> Iterator[SparseEstimate]:
    """`slot_counts` and `magnitudes` are what each matrix lane adds to a run and its int16 sums."""
    slot_cycles, run_cycles = _RUN_CYCLES[is_unstructured]
    depth = slot_counts.shape[-1]
    starts = np.arange(0, depth, choose_block_depth(depth, tiling))
    block_slots, block_magnitudes = (
        np.add.reduceat(x, starts, axis=-1, dtype=np.float32) for x in (slot_counts, magnitudes)
    )
    min_run_counts = block_magnitudes / (2 * MAX_WEIGHT_SUM * _PACKING_EFFICIENCY)
    for length in _RUN_LENGTHS:
        run_counts = np.ceil(np.maximum(block_slots / length, min_run_counts))
        runs_per_lane = float(run_counts.sum()) / slot_counts.size
        yield SparseEstimate(
            replace(tiling, row_count=1, run_length=length, is_unstructured=is_unstructured),
            runs_per_lane * length,
            runs_per_lane * (length * slot_cycles + run_cycles),
        )
