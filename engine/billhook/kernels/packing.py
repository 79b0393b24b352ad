"""Weight packing: the memory order in which the GEMM microkernels read their weights.

Sparse weights are a stream of fixed-size entries. Each block (a chunk of rows by a panel's depth)
starts with an entry that holds its number of row groups. A row group has a header entry with its
row indexes and its length, then entries with a weight and a panel row index for each row. Within a
block, rows are sorted by their number of non-zeros, as in the SELL-C-sigma format (Kreutzer et al.
2014): the rows of a group need little padding, and consecutive loops have the same trip count,
which the CPU predicts. With int16 accumulation, a group is one row and an entry is one run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from billhook.arrays import Array, ceil_divide, round_up
from billhook.kernels.int16_accumulation import RunAllocator
from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.jit import get_kernel_callable
from billhook.kernels.memory import allocate_padded
from billhook.kernels.row_pairing import PAIRED_ROW_COUNT, PAIRING_SCRATCH_BYTES, RowPairingKernel
from billhook.kernels.target import get_host_target
from billhook.kernels.tiling import Tiling
from billhook.kernels.values import BIT, I8, I16, I32, I64, Value
from billhook.kernels.weight_format import LANE_BYTES, WeightFormat, get_weight_format

BLOCK_OFFSET_BYTES = 8


@dataclass(frozen=True)
class DenseWeights:
    """Dense weights, split along the reduction dimension."""

    blocks: Array
    """[groups, blocks, rows, block depth], with zeros after the last weight."""

    @property
    def block_depth(self) -> int:
        """The number of panel rows of a block."""
        return int(self.blocks.shape[-1])


@dataclass(frozen=True)
class SparseWeights:
    """A sparse stream and its index. Neither holds an address, so both are relocatable."""

    stream: Array
    block_offsets: Array
    """[groups, chunks, padded blocks]: the byte offset of each block in `stream`.

    A chunk takes a multiple of `chunk_rows` bytes, so that a stride per row locates it.
    """
    chunk_rows: int
    block_depth: int


def choose_block_depth(total_depth: int, tiling: Tiling, multiple: int = 1) -> int:
    """Return the depth that splits `total_depth` into the fewest, most even blocks."""
    return round_up(ceil_divide(total_depth, ceil_divide(total_depth, tiling.depth)), multiple)


def pack_dense(matrix: Array, tiling: Tiling) -> DenseWeights:
    """Pack `matrix`, which holds lanes as [groups, rows, depth]."""
    group_count, row_count, total_depth = matrix.shape
    depth = choose_block_depth(total_depth, tiling, tiling.lane_count)
    block_count = ceil_divide(total_depth, depth)
    blocks = allocate_padded((group_count, block_count, row_count, depth), matrix.dtype)
    for index in range(block_count):
        block = matrix[:, :, index * depth : (index + 1) * depth]
        blocks[:, index, :, : block.shape[-1]] = block
    return DenseWeights(blocks)


def pack_sparse(matrix: Array, chunk_rows: int, tiling: Tiling) -> SparseWeights:
    """Pack the non-zeros of `matrix`, which holds lanes as [groups, rows, depth].

    `chunk_rows` must be a multiple of `tiling.row_count`.
    """
    group_count, row_count, total_depth = matrix.shape
    depth, height = choose_block_depth(total_depth, tiling), tiling.row_count
    entry_type = np.dtype(
        [
            ("lanes", np.uint32, (tiling.weight_bytes // LANE_BYTES,)),
            ("bytes", np.uint8, (tiling.entry_bytes - tiling.weight_bytes,)),
        ]
    )
    block_count, chunk_count = ceil_divide(total_depth, depth), ceil_divide(row_count, chunk_rows)
    cells = np.zeros((group_count, block_count, chunk_count * chunk_rows), np.int64)

    def scan_rows(writes: bool) -> None:
        kernel = _RowScanKernel(get_weight_format(matrix), tiling, writes)
        scan = get_kernel_callable(kernel, get_host_target())
        for group, group_cells in zip(matrix, cells, strict=True):
            sizes = (row_count, total_depth, depth, group_cells.strides[0])
            scan(group.ctypes.data, *group.strides, *sizes, group_cells.ctypes.data)

    scan_rows(writes=False)
    by_chunk = cells.reshape(group_count, block_count, chunk_count, chunk_rows).swapaxes(1, 2)
    order = np.argsort(~by_chunk.astype(np.uint16), axis=-1, kind="stable")
    lengths = np.take_along_axis(by_chunk, order, -1)[..., ::height]
    is_stored = lengths > 0
    is_stored[:, :, 0] = True  # The first block also clears the accumulators.
    sizes = np.concatenate([np.ones_like(lengths[..., :1]), (lengths + 1) * is_stored], axis=-1)
    offsets = np.cumsum(sizes).reshape(sizes.shape) - sizes
    stream = allocate_padded((int(sizes.sum()),), entry_type)
    headers = offsets[..., 1:]
    stream["lanes"][offsets[..., 0], 0] = is_stored.sum(-1)
    stream["lanes"][headers[is_stored], :height] = order.reshape(*lengths.shape, height)[is_stored]
    stored_lengths = lengths[is_stored, None].astype(np.uint16)
    stream["bytes"][headers[is_stored], :2] = stored_lengths.view(np.uint8)
    first_entries = stream.ctypes.data + (headers[..., None] + 1) * entry_type.itemsize
    cursors = first_entries * height + np.arange(height)
    np.put_along_axis(by_chunk, order, cursors.reshape(order.shape), -1)
    scan_rows(writes=True)
    if height == PAIRED_ROW_COUNT:
        pair_rows = get_kernel_callable(RowPairingKernel(tiling), get_host_target())
        scratch = allocate_padded((PAIRING_SCRATCH_BYTES,))
        pair_rows(
            stream.ctypes.data, stream.ctypes.data + stream.nbytes, depth, scratch.ctypes.data
        )
    table_shape = (group_count, chunk_count, round_up(block_count, chunk_rows))
    block_offsets = allocate_padded(table_shape, np.int64)
    block_offsets[..., :block_count] = offsets[..., 0] * entry_type.itemsize
    return SparseWeights(stream.view(np.uint8), block_offsets, chunk_rows, depth)


@dataclass(frozen=True)
class _RowScanKernel:
    """Visits the non-zeros of each row of each block, which has one int64 cell.

    It counts the row's entries into the cell or, if `writes`, stores them where the cell says:
    the cell then holds the first entry's address times the group height, plus the row's slot.
    """

    weight_format: WeightFormat
    tiling: Tiling
    writes: bool

    argument_count: ClassVar[int] = 8

    def emit(self, f: Function) -> None:
        weights, row_stride, depth_stride, *sizes, cell_stride, cells = f.arguments
        row_count, total_depth, depth = sizes
        scan_row = self._scan_runs if self.tiling.run_length > 1 else self._scan_slots
        with f.loop(0, total_depth, depth) as start, f.loop(0, row_count) as row:
            cell = cells + start // depth * cell_stride + row * 8
            first = weights + row * row_stride + start * depth_stride
            length = (total_depth - start).minimum(depth)
            f.store(scan_row(f, first, depth_stride, length, cell), cell)

    def _scan_slots(
        self, f: Function, first: Value, stride: Value, length: Value, cell: Value
    ) -> Value:
        """Give each non-zero of a row its own entry. Return the number of entries."""
        tiling, cursor, count = self.tiling, f.load(I64, cell), Variable(f.make_integer(0))
        first_entry, slot = cursor // tiling.row_count, cursor % tiling.row_count
        with f.loop(0, length) as index:
            block = f.load(self.weight_format.element, first + index * stride)
            is_zero = block.equals(0)
            if self.writes:
                entry = first_entry + count.value * tiling.entry_bytes
                # Zeros overwrite the cell, which is dead: a branch would be mispredicted.
                f.store(block, is_zero.select(cell, entry + slot * LANE_BYTES))
                f.store(index.convert(I8), is_zero.select(cell, entry + tiling.weight_bytes + slot))
            count.value += (~is_zero).convert(I64, signed=False)
        return count.value

    def _scan_runs(
        self, f: Function, first: Value, stride: Value, length: Value, cell: Value
    ) -> Value:
        """Distribute the non-zeros of a row over runs. Return the number of runs."""
        tiling, first_entry = self.tiling, f.load(I64, cell)
        allocator = RunAllocator(f, tiling.run_length)
        with f.loop(0, length) as index:
            block, panel_offset = f.load(I32, first + index * stride), index * tiling.row_stride
            with self._loop_over_slots(f, allocator, block) as (weights, slot_offset):
                run, slot = allocator.allocate_slot(weights)
                entry = first_entry + run * tiling.entry_bytes
                if self.writes and tiling.is_unstructured:
                    for copy in (0, 2):
                        f.store(weights, entry + slot // 2 * LANE_BYTES + slot % 2 + copy)
                elif self.writes:
                    f.store(weights, entry + slot * LANE_BYTES)
                if self.writes:
                    offset = (panel_offset + slot_offset).convert(I16)
                    f.store(offset, entry + tiling.weight_bytes + slot * 2)
        return allocator.run_count.value

    @contextmanager
    def _loop_over_slots(
        self, f: Function, allocator: RunAllocator, block: Value
    ) -> Iterator[tuple[Value, Value]]:
        """Yield each non-zero part of `block` that takes a slot, and its offset in a panel row."""
        if self.tiling.is_unstructured:
            pending = Variable(block)
            with f.while_loop(lambda: ~pending.value.equals(0)):
                shift = pending.value.call("cttz", f.make_constant(BIT, 1)) & ~7
                pending.value &= ~(block.make_constant(0xFF) << shift)
                channel = shift.convert(I64) // 8
                yield (block >> shift).convert(I8), channel * self.tiling.lane_count * LANE_BYTES
        else:
            with f.if_then(~block.equals(0)), allocator.split_block(block) as part:
                yield part, f.make_integer(0)
