"""Register and L1 cache blocking of GEMMs, and the layout of a thread's scratch memory.

Activations are feature-major: a row for each channel, a column for each pixel or token. A work
unit is a tile of columns by a chunk of output rows. For each block of the reduction dimension (the
depth), it packs the input rows into a panel that fits L1 and updates its accumulators.
"""

from dataclasses import dataclass, replace

from billhook.arrays import ceil_divide
from billhook.kernels.target import CpuTarget
from billhook.kernels.weight_format import LANE_BYTES

MAX_CHUNK_ROWS = 1536
MAX_TILE_BYTES = 512
_MAX_DENSE_ROWS = 8  # Each takes an address register.
WINOGRAD_PLANE_ROWS = 264
_WINOGRAD_DEPTH = 64
WINOGRAD_VECTOR_COUNTS = (4, 5)
_MAX_ROW_BYTES = 64 * max(WINOGRAD_VECTOR_COUNTS)

# Scratch memory holds the panel, then the accumulators, then Winograd's planes or padded images.
PANEL_BYTES = 64 * 1024
ACCUMULATOR_BYTES = (MAX_CHUNK_ROWS + 64) * MAX_TILE_BYTES
PLANE_BYTES = 36 * (_WINOGRAD_DEPTH + WINOGRAD_PLANE_ROWS + 2) * _MAX_ROW_BYTES
SCRATCH_BYTES = PANEL_BYTES + ACCUMULATOR_BYTES + PLANE_BYTES


@dataclass(frozen=True)
class Tiling:
    """The block sizes of a GEMM kernel."""

    vector_count: int
    """The width of a full tile, in vectors."""
    row_count: int
    """The output rows whose accumulators are in registers together."""
    depth: int
    """The maximum number of input rows in a panel."""
    lane_count: int
    run_length: int = 1
    """The sparse weights of one row that are summed in int16. See `int16_accumulation`."""
    is_unstructured: bool = False
    """Whether those are single int8 weights, as opposed to int8x4 blocks."""
    tiles_per_unit: int = 1
    """If above 1, a work unit is a row of full tiles, whose accumulators lie side by side."""

    @property
    def slot_count(self) -> int:
        """The number of weights in an entry of a sparse stream."""
        return self.row_count * self.run_length

    @property
    def weight_bytes(self) -> int:
        """The size of the weights of an entry. Its panel row indexes follow them."""
        return self.slot_count * LANE_BYTES // (2 if self.is_unstructured else 1)

    @property
    def entry_bytes(self) -> int:
        """The size of an entry. An index is a byte or, in a run, an offset of two bytes."""
        return self.weight_bytes + self.slot_count * (2 if self.run_length > 1 else 1)

    @property
    def column_count(self) -> int:
        """The width of a full tile, in lanes."""
        return self.vector_count * self.lane_count

    @property
    def row_stride(self) -> int:
        """The bytes between the rows of the panel."""
        return self.column_count * LANE_BYTES

    @property
    def accumulator_stride(self) -> int:
        """The bytes between the rows of the accumulators."""
        return self.tiles_per_unit * self.row_stride

    def count_dense_rows(self, vector_count: int) -> int:
        """Return the height at which a tile of `vector_count` vectors fills the registers."""
        return min(_MAX_DENSE_ROWS, self.row_count * self.vector_count // vector_count)

    def resize_tile(self, vector_count: int) -> Tiling:
        """Return the dense blocking whose full tile has `vector_count` vectors."""
        return replace(
            self, vector_count=vector_count, row_count=self.count_dense_rows(vector_count)
        )

    def count_tiles(self, column_count: int) -> int:
        """Return the number of tiles that cover `column_count` columns."""
        return ceil_divide(column_count, self.column_count)


def choose_dense_tiling(target: CpuTarget) -> Tiling:
    """Return the dense blocking. All tilings share its width, so threads keep their columns."""
    depth = 128 if target.lane_count == 16 else 192
    return Tiling(4, 6 if target.register_count == 32 else 3, depth, target.lane_count)


def choose_winograd_tiling(target: CpuTarget, is_integer: bool = False) -> Tiling:
    """Return the blocking of the GEMM of one Winograd plane."""
    tiling = replace(choose_dense_tiling(target), depth=_WINOGRAD_DEPTH)
    # An integer product needs a register of its own before it is added.
    return tiling.resize_tile(5) if is_integer else tiling


def choose_sparse_tiling(target: CpuTarget) -> Tiling:
    """Return the sparse blocking, in which as many rows as fit share an entry and a branch."""
    tiling = choose_dense_tiling(target)
    return replace(tiling, row_count=min(tiling.row_count, 4))
