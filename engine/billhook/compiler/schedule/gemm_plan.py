"""The plan for the accumulators of a GEMM step: its tile kernels, work units and arguments."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from billhook.arrays import ceil_divide, round_up
from billhook.compiler.ir import Shape
from billhook.compiler.schedule.layout import View
from billhook.compiler.schedule.steps import KernelChoice, KernelOperand, Word
from billhook.compiler.symbolic import gcd, maximum, minimum, select
from billhook.kernels.jit import Kernel
from billhook.kernels.tiling import MAX_CHUNK_ROWS, Tiling

UNITS_PER_THREAD = 4
# Each chunk packs the panels again, which pays only if each input then meets this many weights.
MIN_INPUT_REUSE = 256


@dataclass(frozen=True)
class ColumnTiling:
    """The partition of the columns into tiles."""

    tile_count: int
    alignment: int
    """Tiles start at multiples of this many columns."""
    row_stride: int
    """The bytes between the rows of a tile's accumulators."""
    width_step: int = 1
    """Tiles whose widths round up to the same multiple of this have the same kernel."""


def partition_columns(column_count: int, tiling: Tiling) -> ColumnTiling:
    """Return the partition of `column_count` columns into register tiles of `tiling`."""
    unit_count = ceil_divide(tiling.count_tiles(column_count), tiling.tiles_per_unit)
    if tiling.tiles_per_unit == 1:
        return ColumnTiling(unit_count, tiling.lane_count, tiling.accumulator_stride)
    width = tiling.column_count
    return ColumnTiling(unit_count, width, tiling.accumulator_stride, width * tiling.tiles_per_unit)


def count_chunks(shape: Shape, tiling: Tiling, thread_count: int, density: float = 1) -> int:
    """Return the number of row chunks of a GEMM whose result has `shape`."""
    row_count, tile_count = shape[-2], math.prod(shape[:-2]) * tiling.count_tiles(shape[-1])
    target_count = ceil_divide(UNITS_PER_THREAD * thread_count, tile_count)
    max_count = row_count * round(100 * density) // 100 // MIN_INPUT_REUSE
    chunk_count = minimum(target_count, max_count) if thread_count > 1 else 1
    chunk_count = maximum(chunk_count, ceil_divide(row_count, MAX_CHUNK_ROWS))
    return balance_chunk_count(chunk_count, tile_count, thread_count)


def balance_chunk_count(chunk_count: int, tile_count: int, thread_count: int) -> int:
    """Raise `chunk_count` until the threads get equally many work units, if they get few."""
    balanced_count = round_up(chunk_count, thread_count // gcd(tile_count, thread_count))
    has_few_units = tile_count * chunk_count < 2 * UNITS_PER_THREAD * thread_count
    return select(has_few_units, balanced_count, chunk_count)


@dataclass(frozen=True)
class GemmPlan:
    """All that `GemmScheduler.build_step` needs besides the epilogue."""

    kernel_name: str
    shape: Shape
    """The leading axes, the rows and the columns."""
    columns: ColumnTiling
    row_alignment: int
    """Chunks start at multiples of this many rows."""
    chunk_count: int
    make_kernel: Callable[[int], Kernel | KernelChoice]
    """Returns the kernel for a tile with the given number of columns."""
    arguments: list[Word]
    inputs: tuple[KernelOperand, Shape]
    """The operand and its strides along `shape`. The last is zero unless it is elementwise."""
    weights: tuple[KernelOperand, Shape]
    parameters: View | None = None
    """The operands of the prologue, as a row-major matrix."""
