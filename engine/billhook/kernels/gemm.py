"""The tile kernel of a convolution or matrix multiplication, with dense or sparse weights."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from billhook.kernels.gemm_dense import DenseMicrokernel, DenseStrides
from billhook.kernels.gemm_sparse import SparseMicrokernel
from billhook.kernels.indirection import PanelPacker, WindowArguments
from billhook.kernels.int16_accumulation import transpose_panel
from billhook.kernels.ir_builder import ArgumentReader, Function
from billhook.kernels.loop_nest import TileArguments
from billhook.kernels.packing import BLOCK_OFFSET_BYTES
from billhook.kernels.tiling import PANEL_BYTES, Tiling
from billhook.kernels.values import I8, I64, Value, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES, WeightFormat

# In flight in a tile that has only dot-product columns.
DOT_PRODUCT_COUNT = 6


class GemmArguments[T](NamedTuple):
    """They follow the `WindowArguments`, and precede the `DenseStrides` or `SparseArguments`."""

    total_depth: T
    """The size of the reduction dimension, in lanes: channel blocks times taps."""
    block_depth: T


class SparseArguments[T](NamedTuple):
    """The location of sparse weights. The tile's `weights` point into their `block_offsets`."""

    stream: T
    chunk_rows: T
    chunk_stride: T
    """The bytes between the block offsets of consecutive chunks."""


def count_dot_columns(column_count: int, lane_count: int) -> int:
    """Return the columns of the last vector if dot products are faster for them, else 0."""
    remainder = column_count % lane_count
    return remainder if remainder <= lane_count // 4 else 0


@dataclass(frozen=True)
class GemmTile:
    """Computes the accumulators of one work unit into scratch memory."""

    tiling: Tiling
    vector_count: int
    input_stride: int
    """The distance between the inputs of adjacent columns, in lanes."""
    is_sparse: bool
    weight_format: WeightFormat
    dot_column_count: int = 0
    """The columns of the last vector, if they are so few that dot products are faster."""
    prologue: tuple[str, ...] = ()

    argument_count: ClassVar[int] = len(TileArguments._fields)

    def emit(self, f: Function) -> None:
        """Emit the loop over the blocks of the reduction dimension."""
        tile = TileArguments(*f.arguments)
        reader = ArgumentReader(f, tile.arguments)
        window, sizes = reader.read_fields(WindowArguments), reader.read_fields(GemmArguments)
        layout = reader.read_fields(SparseArguments if self.is_sparse else DenseStrides)
        block_count = (sizes.total_depth - 1) // sizes.block_depth + 1
        with self._loop_over_tiles(f, tile) as column, f.loop(0, block_count) as block:
            start = block * sizes.block_depth
            stop = (start + sizes.block_depth).minimum(sizes.total_depth)
            shifted = tile._replace(first_column=tile.first_column + column)
            packer = PanelPacker(
                f,
                shifted,
                window,
                self.tiling,
                self.vector_count,
                self.input_stride,
                self.prologue,
                sizes.total_depth,
            )
            packer.pack_rows(self.weight_format.element, start, stop)
            if offset := self.weight_format.get_input_offset(f.target):
                self._subtract_from_panel(f, tile.scratch, stop - start, offset)
            if self.tiling.is_unstructured:
                transpose_panel(f, tile.scratch, stop - start, self.tiling)
            accumulators = tile.scratch + PANEL_BYTES + column * LANE_BYTES
            if self.is_sparse:
                self._multiply_sparse(f, tile, layout, block, accumulators)
            else:
                self._multiply_dense(f, tile, layout, block, stop - start, accumulators)

    def _loop_over_tiles(
        self, f: Function, tile: TileArguments[Value]
    ) -> AbstractContextManager[Value]:
        if self.tiling.tiles_per_unit == 1:
            return nullcontext(f.make_integer(0))
        return f.loop(0, tile.column_count, self.tiling.column_count)

    def _subtract_from_panel(self, f: Function, panel: Value, depth: Value, offset: int) -> None:
        size = self.tiling.row_stride
        with f.loop(panel, panel + depth * size, size) as row:
            f.store(f.load(make_vector_type(I8, size), row) + -offset, row)

    def _multiply_sparse(
        self,
        f: Function,
        tile: TileArguments[Value],
        layout: SparseArguments[Value],
        block: Value,
        accumulators: Value,
    ) -> None:
        microkernel = SparseMicrokernel(
            f, self.tiling, self.weight_format, self.vector_count, tile.scratch
        )
        with f.loop(0, (tile.row_count - 1) // layout.chunk_rows + 1) as chunk:
            offsets = tile.weights + chunk * layout.chunk_stride
            stream = layout.stream + f.load(I64, offsets + block * BLOCK_OFFSET_BYTES)
            offset = chunk * layout.chunk_rows * self.tiling.accumulator_stride
            microkernel.multiply_block(stream, accumulators + offset, block > 0)

    def _multiply_dense(
        self,
        f: Function,
        tile: TileArguments[Value],
        strides: DenseStrides[Value],
        block: Value,
        depth: Value,
        accumulators: Value,
    ) -> None:
        vector_count = self.vector_count - bool(self.dot_column_count)
        first_dot_column = vector_count * self.tiling.lane_count
        columns = self._transpose_columns(f, tile.scratch, depth, first_dot_column)
        microkernel = DenseMicrokernel(f, self.tiling, self.weight_format, strides)
        weights = tile.weights + block * strides.block
        height = (
            self.tiling.count_dense_rows(vector_count)
            if vector_count
            else max(DOT_PRODUCT_COUNT // len(columns), 3)
        )
        for group in microkernel.loop_over_row_groups(
            weights, accumulators, tile.row_count, height, is_interleaved=not vector_count
        ):
            if vector_count:
                microkernel.multiply_panel(group, tile.scratch, depth, vector_count, block > 0)
            if columns:
                microkernel.multiply_columns(group, columns, depth, first_dot_column, block > 0)

    def _transpose_columns(
        self, f: Function, panel: Value, depth: Value, first_column: int
    ) -> list[Value]:
        """Copy the dot-product columns to the unused end of the panel; return their addresses."""
        element, size = self.weight_format.element, 2 * self.tiling.depth * LANE_BYTES
        zeros = f.make_constant(make_vector_type(element, self.tiling.lane_count), 0)
        copies = [
            panel + PANEL_BYTES - (index + 1) * size for index in range(self.dot_column_count)
        ]
        for column, copy in enumerate(copies, first_column):
            with f.loop(0, depth) as row:
                source = panel + row * self.tiling.row_stride + column * LANE_BYTES
                f.store(f.load(element, source), copy + row * LANE_BYTES)
            f.store(zeros, copy + depth * LANE_BYTES)
        return copies
