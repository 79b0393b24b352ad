"""The sparse GEMM microkernel: a block of a sparse stream times a panel. See `packing`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from billhook.kernels.accumulators import AccumulatorTile
from billhook.kernels.int16_accumulation import RunMultiplier
from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.row_pairing import PAIRED_ROW_COUNT, ROUND_COUNT_OFFSET
from billhook.kernels.tiling import Tiling
from billhook.kernels.values import I8, I16, I32, Value, make_integer_type, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES, WeightFormat

PREFETCH_DISTANCE_BYTES = 2048


class _SparseGroup(NamedTuple):
    header: Value
    rows: list[Value]
    """The addresses of its accumulators."""
    cursor: Variable
    end: Value


@dataclass(frozen=True)
class SparseMicrokernel:
    """Emits the loops that broadcast each non-zero weight and multiply it into a panel row."""

    f: Function
    tiling: Tiling
    weight_format: WeightFormat
    vector_count: int
    panel: Value

    def multiply_block(self, block: Value, accumulators: Value, resume: Value) -> None:
        """Accumulate the row groups of the stream at `block` into the rows at `accumulators`."""
        f, tiling = self.f, self.tiling
        run_multiplier = RunMultiplier(f, tiling, self.panel, self.vector_count)
        with self._loop_over_groups(block, accumulators) as group:
            tile = AccumulatorTile(f, self.weight_format, group.rows, self.vector_count, resume)
            # A narrower tile is bound by decoding its entries, not by its loads.
            if tiling.row_count == PAIRED_ROW_COUNT and self.vector_count > 2:
                address = group.header + tiling.weight_bytes + ROUND_COUNT_OFFSET
                self._multiply_rounds(tile, group.cursor, f.load_unsigned(I8, address))
            with self._loop_over_entries(group) as entry:
                if tiling.run_length > 1:
                    tile.add_row(0, run_multiplier.multiply_run(entry))
                else:
                    for row_index, (panel_row, weight) in enumerate(self._load_slots(entry)):
                        tile.add_scaled_row(row_index, tile.load_row(panel_row), weight)
            tile.store_rows()

    @contextmanager
    def _loop_over_groups(self, block: Value, accumulators: Value) -> Iterator[_SparseGroup]:
        f, tiling, entry_bytes = self.f, self.tiling, self.tiling.entry_bytes
        cursor = Variable(block + entry_bytes)
        with f.loop(0, f.load_unsigned(I32, block)):
            header = cursor.value
            rows = [f.load_unsigned(I32, header + LANE_BYTES * i) for i in range(tiling.row_count)]
            entry_count = f.load_unsigned(I16, header + tiling.weight_bytes)
            cursor.value += entry_bytes
            addresses = [accumulators + row * tiling.accumulator_stride for row in rows]
            yield _SparseGroup(header, addresses, cursor, cursor.value + entry_count * entry_bytes)

    @contextmanager
    def _loop_over_entries(self, group: _SparseGroup) -> Iterator[Value]:
        f, cursor = self.f, group.cursor
        with f.while_loop(lambda: cursor.value < group.end, hot=True):
            entry, cursor.value = (
                cursor.value,
                f.make_opaque(cursor.value + self.tiling.entry_bytes),
            )
            # In wide tiles of narrower vectors, the hardware prefetcher is faster.
            if self.tiling.lane_count == 16 or self.vector_count <= 2:
                f.prefetch(entry + PREFETCH_DISTANCE_BYTES, level=2)
            yield entry

    def _multiply_rounds(self, tile: AccumulatorTile, cursor: Variable, round_count: Value) -> None:
        """Multiply the entries in which two rows share a panel row. See `row_pairing`."""
        f, entry_bytes = self.f, self.tiling.entry_bytes
        round_bytes = PAIRED_ROW_COUNT * entry_bytes
        end = cursor.value + round_count * round_bytes
        with f.while_loop(lambda: cursor.value < end, hot=True):
            for single_row in range(PAIRED_ROW_COUNT):
                entry = cursor.value + single_row * entry_bytes
                panel_rows, weights = zip(*self._load_slots(entry), strict=True)
                tile.add_scaled_row(
                    single_row, tile.load_row(panel_rows[single_row]), weights[single_row]
                )
                pair = {row: weight for row, weight in enumerate(weights) if row != single_row}
                tile.add_scaled_rows(tile.load_row(panel_rows[min(pair)]), pair)
            cursor.value = f.make_opaque(cursor.value + round_bytes)

    def _load_slots(self, entry: Value) -> Iterator[tuple[Value, Value]]:
        """Yield the panel row and the broadcast weight of each slot.

        The loop is bound by the load ports, so an entry takes two loads: weights and indexes.
        """
        f, slot_count, lanes = self.f, self.tiling.slot_count, range(self.tiling.lane_count)
        width = 1 << (slot_count - 1).bit_length()
        indexes = f.load_unsigned(make_integer_type(8 * width), entry + slot_count * LANE_BYTES)
        indexes = f.make_opaque(indexes)
        weights = f.load(make_vector_type(self.weight_format.element, width), entry)
        weights = f.make_opaque(weights.shuffle([lane % width for lane in lanes]))
        for slot in range(slot_count):
            panel_row = self._locate_panel_row(indexes >> 8 * slot & 0xFF)
            yield panel_row, weights.shuffle([lane - lane % width + slot for lane in lanes])

    def _locate_panel_row(self, index: Value) -> Value:
        if self.f.target.has_free_indexed_addressing:
            return self.panel + self.f.make_opaque(index * self.tiling.row_stride)
        return self.f.make_opaque(self.panel + index * self.tiling.row_stride)
