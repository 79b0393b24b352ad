"""Exact sparse int8 dot products, accumulated in int16.

x86's `pmaddubsw` adds pairs of byte products in int16, and widening its result to int32 costs as
much again. So a run of several weights of one row is summed in int16 and widened once. The weights
are constant, so packing fills each run only as far as no input can make it overflow.

A run holds int8x4 blocks or, for unstructured zeros, single weights. Those read a panel that is
transposed to one row of bytes for each channel, and interleave two such rows for each pair.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

from billhook.arrays import ceil_divide
from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.tiling import Tiling
from billhook.kernels.values import BIT, I8, I16, I32, I64, Value, make_vector_type
from billhook.kernels.weight_format import INT8X4, LANE_BYTES, multiply_add_int16_pairs

# The bound on the sum of the weights of one sign in an int16 lane: 255 * 128 < 2**15.
MAX_WEIGHT_SUM = 128
_EVEN_BYTES = 0x00FF00FF
_OPEN_RUN_COUNT = 16
# x86 shuffles bytes only within parts of a vector of this size.
_SHUFFLE_BYTES = 16


class RunMultiplier:
    """Emits the product of runs and `vector_count` vectors of `panel`. Create it outside loops."""

    def __init__(self, f: Function, tiling: Tiling, panel: Value, vector_count: int) -> None:
        self._f, self._tiling, self._panel, self._vector_count = f, tiling, panel, vector_count
        self._vector_bytes = tiling.lane_count * LANE_BYTES
        self._zero = f.make_constant(make_vector_type(I16, 2 * tiling.lane_count), 0)
        self._int32_type = make_vector_type(I32, tiling.lane_count)
        # Through two base registers, two loads of one row both become memory operands.
        self._panel_alias = f.make_opaque(panel)
        self._even_selector = f.make_opaque(f.make_constant(self._int32_type, 1))

    def multiply_run(self, entry: Value) -> list[Value]:
        """Return the int32 sums of the run at address `entry`, one for each vector."""
        indexes = range(self._tiling.weight_bytes, self._tiling.entry_bytes, 2)
        offsets = (self._f.load_unsigned(I16, entry + index) for index in indexes)
        if self._tiling.is_unstructured:
            return self._multiply_pairs(entry, offsets)[: self._vector_count]
        return self._multiply_blocks(entry, offsets)

    def _multiply_blocks(self, weights: Value, offsets: Iterator[Value]) -> list[Value]:
        f, sums = self._f, [self._zero] * self._vector_count
        for slot, offset in enumerate(offsets):
            block = INT8X4.load_broadcast(f, weights + slot * LANE_BYTES)
            for index in range(self._vector_count):
                inputs = f.load(block.type, self._panel + offset + index * self._vector_bytes)
                sums[index] += _multiply_add_byte_pairs(f, inputs, block)
        return [multiply_add_int16_pairs(f, total, total.make_constant(1)) for total in sums]

    def _multiply_pairs(self, weights: Value, offsets: Iterator[Value]) -> list[Value]:
        """Each pair is stored twice, to fill a lane. A row of bytes covers four vectors."""
        f, row_type = self._f, make_vector_type(I8, self._vector_bytes)
        sums = [self._zero] * ceil_divide(self._vector_count, 2)
        for pair, (first_offset, second_offset) in enumerate(zip(offsets, offsets, strict=True)):
            first = f.load(row_type, self._panel + first_offset)
            for half, base in enumerate((self._panel, self._panel_alias)[: len(sums)]):
                second = f.load(row_type, base + second_offset)
                sums[half] += self._multiply_pair(first, second, half, weights + pair * LANE_BYTES)
        return [vector for total in sums for vector in self._widen_even_and_odd(total)]

    def _multiply_pair(self, first: Value, second: Value, half: int, weights: Value) -> Value:
        f = self._f
        if "ssse3" in f.target.features:
            inputs = _unpack(first, second, half, 1)
            return _multiply_add_byte_pairs(f, inputs, INT8X4.load_broadcast(f, weights))
        size = self._zero.lane_count
        low, high = (
            x.shuffle(range(half * size, (half + 1) * size)).convert(I16, not f.target.is_x86)
            * f.load(I8, weights + index).convert(I16).broadcast(size)
            for index, x in enumerate((first, second))
        )
        return low + high

    def _widen_even_and_odd(self, total: Value) -> tuple[Value, Value]:
        pairs = total.reinterpret(self._int32_type)
        if self._f.target.is_x86:
            selector = self._even_selector.reinterpret(total.type)
            return multiply_add_int16_pairs(self._f, total, selector), pairs >> 16
        return pairs << 16 >> 16, pairs >> 16


def transpose_panel(f: Function, panel: Value, depth: Value, tiling: Tiling) -> None:
    """Rewrite each of `depth` panel rows of int8x4 lanes as four rows of one channel each.

    The columns are permuted so that `RunMultiplier` returns them in order.
    """
    size, block_size = tiling.lane_count * LANE_BYTES, INT8X4.block_size
    vector_type = make_vector_type(I8, size)
    by_channel = np.arange(size).reshape(-1, block_size, block_size).mT.ravel().tolist()
    with f.loop(panel, panel + depth * tiling.row_stride, tiling.row_stride) as row:
        a, b, c, d = (
            f.make_opaque(f.load(vector_type, row + index * size).shuffle(by_channel))
            for index in range(tiling.vector_count)
        )
        for half in (0, 1):
            left, right = (f.make_opaque(_unpack(*pair, half, 1)) for pair in ((a, b), (c, d)))
            for quarter in (0, 1):
                channel = _unpack(left, right, quarter, _SHUFFLE_BYTES // 2)
                f.store(channel, row + (2 * half + quarter) * size)


def _unpack(first: Value, second: Value, half: int, element_bytes: int) -> Value:
    """Emit `punpckl` (`half` 0) or `punpckh` of two byte vectors; `zip1` or `zip2` on Arm."""
    shape = (-1, 2, _SHUFFLE_BYTES // 2 // element_bytes, 1, element_bytes)
    positions = 2 * np.arange(first.lane_count).reshape(shape)[:, half]
    order = np.concatenate([positions, positions + 1], axis=-2)
    return first.interleave(second).shuffle(order.ravel().tolist())


def _multiply_add_byte_pairs(f: Function, inputs: Value, weights: Value) -> Value:
    """Emit `pmaddubsw`: multiply uint8 by int8, and add adjacent products in int16."""
    lane_count = f.target.lane_count
    name = {16: "avx512.pmaddubs.w.512", 8: "avx2.pmadd.ub.sw", 4: "ssse3.pmadd.ub.sw.128"}
    factors = (
        x.reinterpret(make_vector_type(I8, LANE_BYTES * lane_count)) for x in (inputs, weights)
    )
    result_type = make_vector_type(I16, 2 * lane_count)
    return f.call_intrinsic(f"x86.{name[lane_count]}", result_type, *factors)


class RunAllocator:
    """Emits the first-fit assignment of one row's weights to runs of `run_length` slots.

    The last `_OPEN_RUN_COUNT` runs accept weights. Each has one lane of the state vectors.
    """

    def __init__(self, f: Function, run_length: int) -> None:
        self._f, self._run_length = f, run_length
        full = f.make_constant(make_vector_type(I16, _OPEN_RUN_COUNT), run_length)
        self._slot_counts = Variable(full)
        self._weight_sums = [Variable(full) for _ in range(4)]
        self.run_count = Variable(f.make_integer(0))

    @contextmanager
    def split_block(self, block: Value) -> Iterator[Value]:
        """Yield an int8x4 `block`, or its even and its odd weights if it can overflow alone."""
        f = self._f
        is_split = reduce(Value.maximum, _sum_weights_by_sign(block)) > MAX_WEIGHT_SUM
        with f.loop(0, is_split.select(f.make_integer(2), 1)) as half:
            mask = (half > 0).select(block.make_constant(~_EVEN_BYTES), _EVEN_BYTES)
            yield is_split.select(block & mask, block)

    def allocate_slot(self, weights: Value) -> tuple[Value, Value]:
        """Return the run and the slot for `weights`, which is an int8 or an int8x4 block."""
        f, count = self._f, self.run_count.value
        added = [total.broadcast(_OPEN_RUN_COUNT) for total in _sum_weights_by_sign(weights)]
        fits = self._slot_counts.value < self._run_length
        for total, addend in zip(self._weight_sums, added, strict=False):
            fits &= total.value + addend <= MAX_WEIGHT_SUM
        bits = fits.reinterpret(I16).convert(I64, signed=False)
        oldest_first = (bits | bits << _OPEN_RUN_COUNT) >> count % _OPEN_RUN_COUNT
        age = (oldest_first | 1 << _OPEN_RUN_COUNT).call("cttz", f.make_constant(BIT, 1))
        run = count - _OPEN_RUN_COUNT + age
        self.run_count.value = count.maximum(run + 1)
        lane = (run % _OPEN_RUN_COUNT).convert(I16).broadcast(_OPEN_RUN_COUNT)
        is_selected = f.make_lane_indexes(_OPEN_RUN_COUNT).convert(I16).equals(lane)
        slots = (is_selected & fits).select(self._slot_counts.value, 0)
        self._slot_counts.value = is_selected.select(slots + 1, self._slot_counts.value)
        for total, addend in zip(self._weight_sums, added, strict=False):
            total.value = is_selected.select(fits.select(total.value, 0) + addend, total.value)
        return run, slots.reduce_lanes(Value.__or__).convert(I64)


def _sum_weights_by_sign(weights: Value) -> list[Value]:
    """Return the magnitudes of the positive and of the negative weights of each int16 lane."""
    lanes = [[weights]]
    if weights.type == I32:
        lanes = [[weights >> 16 * lane + 8 * byte for byte in (0, 1)] for lane in (0, 1)]
    return [
        reduce(Value.__add__, ((x.convert(I8).convert(I16) * sign).maximum(0) for x in lane))
        for lane in lanes
        for sign in (1, -1)
    ]
