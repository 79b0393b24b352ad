"""Reorders the entries of a sparse stream so that two rows of a group share their panel loads.

The sparse microkernel is bound by the load ports, as it loads a vector for each multiply-add. At
moderate sparsity, two of a group's three rows often have a non-zero in the same column. Such pairs
move to the front of the group, in rounds of three entries: in entry `i` of a round, all rows but
row `i` have the same index. The third byte of the group's header is the number of rounds.
"""

from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.tiling import Tiling
from billhook.kernels.values import I8, I16, I32, I64, Value, make_integer_type, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES

PAIRED_ROW_COUNT = 3
ROUND_COUNT_OFFSET = 2
"""Within the index bytes of a group's header."""
# Fewer rounds save less than the mispredicted branch of their loop costs.
MIN_ROUND_COUNT = 2

# Scratch memory has a column of four lanes for each index, then four lists of indexes.
_INDEX_COUNT, _COLUMN_BYTES = 256, 4 * LANE_BYTES
PAIRING_SCRATCH_BYTES = _INDEX_COUNT * (_COLUMN_BYTES + 4)


@dataclass(frozen=True)
class RowPairingKernel:
    """(stream, stream end, block depth, scratch): reorder each row group of a stream in place."""

    tiling: Tiling

    argument_count: ClassVar[int] = 4

    def emit(self, f: Function) -> None:
        """Emit the loops over the blocks and their row groups."""
        stream, end, depth, scratch = f.arguments
        cursor, entry_bytes = Variable(stream), self.tiling.entry_bytes
        with f.while_loop(lambda: cursor.value < end):
            group_count = f.load_unsigned(I32, cursor.value)
            cursor.value += entry_bytes
            with f.loop(0, group_count):
                header = cursor.value
                length = f.load_unsigned(I16, header + self.tiling.weight_bytes)
                # Independent rows of this length have about length^2 / depth pairs of each kind.
                with f.if_then(length * length > depth * (2 * MIN_ROUND_COUNT)):
                    _GroupReorderer(
                        f, self.tiling, header, length, depth, scratch
                    ).reorder_entries()
                cursor.value += (length + 1) * entry_bytes


@dataclass(frozen=True)
class _GroupReorderer:
    f: Function
    tiling: Tiling
    header: Value
    length: Value
    depth: Value
    scratch: Value

    def reorder_entries(self) -> None:
        f = self.f
        self._move_entries_to_scratch()
        round_count = reduce(Value.minimum, self._list_pairs(), self.length // PAIRED_ROW_COUNT)
        round_count = (round_count >= MIN_ROUND_COUNT).select(round_count, 0)
        f.store(
            round_count.convert(I8), self.header + self.tiling.weight_bytes + ROUND_COUNT_OFFSET
        )
        with f.loop(0, round_count) as round_index, f.loop(0, PAIRED_ROW_COUNT) as single_row:
            index = f.load_unsigned(I8, self._locate_list(single_row) + round_index)
            for distance in (1, 2):
                row = (single_row + distance) % PAIRED_ROW_COUNT
                self._move_weight(round_index * PAIRED_ROW_COUNT + single_row, row, index)
        with f.loop(0, PAIRED_ROW_COUNT) as row:
            self._move_single_weights(row, round_count)

    def _move_entries_to_scratch(self) -> None:
        f = self.f
        with f.loop(0, self.depth) as index:
            f.store(
                f.make_constant(make_vector_type(I32, 4), 0), self.scratch + index * _COLUMN_BYTES
            )
        with f.loop(0, self.length) as position:
            for row in map(f.make_integer, range(PAIRED_ROW_COUNT)):
                weight_address, index_address = self._locate_slot(position, row)
                cell = self._locate_cell(f.load_unsigned(I8, index_address), row)
                # Padding has the weight 0 and the index 0, which a non-zero may have too.
                f.store(f.load(I32, cell) | f.load(I32, weight_address), cell)
                f.store(f.make_constant(I32, 0), weight_address)

    def _list_pairs(self) -> list[Value]:
        """List each shared index under the row that it leaves out. Return the lists' lengths."""
        f = self.f
        counts = [Variable(f.make_integer(0)) for _ in range(PAIRED_ROW_COUNT)]
        with f.loop(0, self.depth) as index:
            column = f.load(make_vector_type(I32, 4), self.scratch + index * _COLUMN_BYTES)
            mask = (~column.equals(0)).reinterpret(make_integer_type(4)).convert(I64, signed=False)
            shortest = (counts[1].value < counts[0].value).convert(I64, signed=False)
            is_last_shortest = counts[2].value < counts[0].value.minimum(counts[1].value)
            shortest = is_last_shortest.select(f.make_integer(2), shortest)
            mask = mask.equals(0b111).select(mask ^ f.make_integer(1) << shortest, mask)
            for row, count in enumerate(counts):
                f.store(index.convert(I8), self._locate_list(f.make_integer(row)) + count.value)
                count.value += mask.equals(0b111 ^ 1 << row).convert(I64, signed=False)
        return [count.value for count in counts]

    def _move_single_weights(self, row: Value, round_count: Value) -> None:
        """Fill the slot of `row` in its unshared entry of each round, and then in the rest."""
        f, indexes = self.f, self._locate_list(self.f.make_integer(PAIRED_ROW_COUNT))
        count = Variable(f.make_integer(0))
        with f.loop(0, self.depth) as index:
            f.store(index.convert(I8), indexes + count.value)
            is_zero = f.load(I32, self._locate_cell(index, row)).equals(0)
            count.value += (~is_zero).convert(I64, signed=False)
        with f.loop(0, count.value) as rank:
            position = (rank < round_count).select(
                rank * PAIRED_ROW_COUNT + row, rank + round_count * 2
            )
            self._move_weight(position, row, f.load_unsigned(I8, indexes + rank))

    def _move_weight(self, position: Value, row: Value, index: Value) -> None:
        f, cell = self.f, self._locate_cell(index, row)
        weight_address, index_address = self._locate_slot(position, row)
        f.store(f.load(I32, cell), weight_address)
        f.store(index.convert(I8), index_address)
        f.store(f.make_constant(I32, 0), cell)

    def _locate_slot(self, position: Value, row: Value) -> tuple[Value, Value]:
        entry = self.header + (position + 1) * self.tiling.entry_bytes
        return entry + row * LANE_BYTES, entry + self.tiling.weight_bytes + row

    def _locate_cell(self, index: Value, row: Value) -> Value:
        return self.scratch + index * _COLUMN_BYTES + row * LANE_BYTES

    def _locate_list(self, list_index: Value) -> Value:
        return self.scratch + (list_index + _COLUMN_BYTES) * _INDEX_COUNT
