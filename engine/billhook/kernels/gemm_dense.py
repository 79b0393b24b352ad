"""The dense GEMM microkernels: a block of weights times a panel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from billhook.kernels.accumulators import AccumulatorTile
from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.tiling import Tiling
from billhook.kernels.values import Number, Value, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES, WeightFormat

# Weights stream from main memory.
PREFETCH_DISTANCE_BYTES = 6144
STREAM_PREFETCH_BYTES = 512


class DenseStrides[T](NamedTuple):
    """The bytes between dense weights along each axis."""

    row: T
    depth: T
    block: T


class RowGroup(NamedTuple):
    """The addresses of the weights and the accumulators of each row of a register tile."""

    weights: list[Value]
    accumulators: list[Value]


@dataclass(frozen=True)
class DenseMicrokernel:
    """Emits the loops that multiply one block of dense weights."""

    f: Function
    tiling: Tiling
    weight_format: WeightFormat
    strides: DenseStrides[Value]
    prefetch_distance: Number = PREFETCH_DISTANCE_BYTES

    def loop_over_row_groups(
        self,
        weights: Value,
        accumulators: Value,
        row_count: Value,
        group_size: int,
        is_interleaved: bool = False,
    ) -> Iterator[RowGroup]:
        """Emit a loop over groups of `group_size` rows, then one over the remaining rows in pairs.

        An odd last row is paired with itself, into accumulators that are never read. With
        `is_interleaved`, each row of a group comes from its own part of the block. Those streams
        double the memory bandwidth, which is what limits a matrix-vector product.
        """
        f, remainder_start = self.f, row_count - row_count % group_size
        group_count, one = row_count // group_size, f.make_integer(1)
        groups = (
            (group_count, 1, group_count) if is_interleaved else (remainder_start, group_size, one)
        )
        loops = (0, *groups, group_size), (remainder_start, row_count, 2, one, 2)
        for start, stop, step, row_distance, height in loops:
            with f.loop(start, stop, step) as first_row:
                rows = [first_row + row_distance * index for index in range(height)]
                offsets = (row.minimum(row_count - 1) * self.strides.row for row in rows)
                yield RowGroup(
                    [f.make_opaque(weights + offset) for offset in offsets],
                    [accumulators + row * self.tiling.accumulator_stride for row in rows],
                )

    def multiply_panel(
        self, group: RowGroup, panel: Value, depth: Value, vector_count: int, resume: Value
    ) -> None:
        """Accumulate the outer products of `depth` weight columns and panel rows."""
        f, row_stride, weight_format = self.f, self.tiling.row_stride, self.weight_format
        tile = AccumulatorTile(f, weight_format, group.accumulators, vector_count, resume)
        offset = Variable(f.make_integer(0))
        prefetch_address = Variable(group.weights[0] + self.prefetch_distance)
        with f.loop(panel, panel + depth * row_stride, row_stride, hot=True) as panel_row:
            f.prefetch(prefetch_address.value, level=2)
            weights = (weight_format.load_broadcast(f, row + offset.value) for row in group.weights)
            tile.add_outer_product(tile.load_row(panel_row), weights)
            offset.value = f.make_opaque(offset.value + self.strides.depth)
            prefetch_address.value += len(group.weights) * LANE_BYTES
        tile.store_rows()

    def multiply_columns(
        self, group: RowGroup, columns: list[Value], depth: Value, first_column: int, resume: Value
    ) -> None:
        """Accumulate the dot products of the weight rows and the contiguous vectors at `columns`.

        Both must be followed by zeros up to a multiple of the vector length.
        """
        f, element = self.f, self.weight_format.element
        vector_type = make_vector_type(element, self.tiling.lane_count)
        zero = f.make_constant(vector_type, 0)
        rows = [[Variable(zero) for _ in columns] for _ in group.weights]
        with f.loop(0, depth * LANE_BYTES, self.tiling.lane_count * LANE_BYTES) as offset:
            inputs = [f.load(vector_type, column + offset) for column in columns]
            for row, address in zip(rows, group.weights, strict=True):
                if not first_column:
                    f.prefetch(address + offset + STREAM_PREFETCH_BYTES)
                weights = f.load(vector_type, address + offset)
                for total, x in zip(row, inputs, strict=True):
                    total.value = self.weight_format.multiply_add(f, total.value, x, weights)
        for row, row_address in zip(rows, group.accumulators, strict=True):
            for column, total in enumerate(row, first_column):
                address = row_address + column * LANE_BYTES
                previous = resume.select(f.load(element, address), 0)
                f.store(previous + total.value.reduce_lanes(Value.__add__), address)
