"""The loop nest of all fused kernels: elementwise operations, copies, gathers and reductions.

Each axis is divided into partitions, and a work unit is one partition of each axis. Reduced axes
are innermost and are not partitioned. Each reduction makes one pass over them and a final pass
stores the result, so LayerNorm and softmax need no dedicated kernels. A GEMM uses this nest as its
epilogue: the nest calls a tile function that writes the accumulators to scratch memory, and then
loads them as operand 0.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from billhook.kernels.expression import (
    REDUCTIONS,
    STORED_TYPES,
    Operand,
    Term,
    emit_operation,
    get_compute_type,
    get_identity_element,
)
from billhook.kernels.ir_builder import ArgumentReader, Function, Variable
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.tiling import PANEL_BYTES
from billhook.kernels.values import I8, I32, I64, Value, get_byte_size, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES

INT8_PER_WORD = 4

type _TermValues = dict[int, Value]
"""The values of the terms evaluated so far, by term index."""


class LoopAxis[T](NamedTuple):
    """The extent of one loop and its division among work units."""

    extent: T
    alignment: T
    """Partitions start at multiples of this."""
    partition_count: T
    period: T
    """A work unit runs partition `unit_index // period % partition_count`."""


class OperandDescriptor[T](NamedTuple):
    """The address and strides of an operand, in bytes. One stride per loop axis follows it."""

    address: T
    int8x4_stride: T
    """Between the four elements that are packed into one word of the result."""
    take_stride: T
    """Along the axis that a gather indexes or a GEMM contracts."""
    take_size: T
    partition_stride: T
    """If nonzero, the partitions of the vector axis are stored separately, this far apart."""


class TileArguments[T](NamedTuple):
    """The arguments of a GEMM's tile function."""

    arguments: T
    inputs: T
    channel_stride: T
    weights: T
    row_count: T
    first_column: T
    column_count: T
    scratch: T
    parameters: T
    """The operands of the prologue, if there is one."""


@dataclass(frozen=True)
class LoopNest:
    """A fused kernel that evaluates `terms` for each element.

    Its argument record holds the address of the fault flag, a `LoopAxis` per axis, and an
    `OperandDescriptor` for each operand and for the result. With `has_gemm`, descriptors for the
    GEMM's inputs and weights follow, then the address of a table of tile functions, the step by
    which it is indexed with a tile's width, and the address of their argument record.
    """

    terms: tuple[Term, ...]
    operands: tuple[Operand, ...]
    result: Operand
    axis_count: int
    vector_axis: int
    width: int
    """Lanes per iteration. LLVM splits a vector that is wider than a register."""
    reduced_axis_count: int = 0
    has_reduced_result: bool = False
    """Whether the result has size 1 along the reduced axes."""
    packs_int8x4: bool = False
    """Whether each result is a word of four bytes, computed at the operands' `int8x4_stride`."""
    phase_count: int = 1
    """The consecutive results for each lane, whose operands are also `int8x4_stride` apart."""
    has_gemm: bool = False
    has_prologue: bool = False
    """Whether a descriptor for the tile's `parameters` follows that of the GEMM's weights."""
    prefetch_rows: int = 16
    prefetch_columns: int = 0
    """The result is prefetched this many rows and columns ahead."""
    limited_axis: int | None = None
    """This loop ends at an int32 that an earlier step computes. Its address follows the axes."""

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        """Emit the body of `f(argument_record, unit_index, scratch)`."""
        _LoopNestEmitter(self, f).emit()


@dataclass(frozen=True)
class _Cursor:
    """The operands' addresses at one iteration, and the remaining extent of the vector axis."""

    addresses: Sequence[Value]
    remaining_lanes: Value | None


class _LoopNestEmitter:
    def __init__(self, nest: LoopNest, f: Function) -> None:
        self.nest, self.f = nest, f
        arguments, unit_index, scratch = f.arguments
        self.scratch: Value = scratch
        self.record = ArgumentReader(f, arguments)
        self.fault_address = self.record.read_word()
        self.partition_indexes: list[Value] = []
        self.ranges: list[tuple[Value, Value]] = []
        for _ in range(nest.axis_count):
            axis = self.record.read_fields(LoopAxis)
            partition = unit_index // axis.period % axis.partition_count
            block_count = (axis.extent + axis.alignment - 1) // axis.alignment
            start, stop = (
                (partition + i) * block_count // axis.partition_count * axis.alignment
                for i in (0, 1)
            )
            self.partition_indexes.append(partition)
            self.ranges.append((start, stop.minimum(axis.extent)))
        self.full_ranges = list(self.ranges)
        if nest.limited_axis is not None:
            start, stop = self.ranges[nest.limited_axis]
            limit = f.load(I32, self.record.read_word()).convert(I64)
            self.ranges[nest.limited_axis] = start, stop.minimum(limit)
            with f.if_then(start >= limit):
                f.builder.ret_void()
        self.operands = (*nest.operands, nest.result)
        layouts = [self._read_descriptor() for _ in self.operands]
        self.descriptors = [descriptor for descriptor, _ in layouts]
        self.strides = [strides for _, strides in layouts]
        for operand, strides in zip(self.operands, self.strides, strict=True):
            if operand.access != "strided":
                item_size = get_byte_size(STORED_TYPES[operand.dtype])
                lane_stride = item_size if operand.access == "contiguous" else 0
                strides[nest.vector_axis] = f.make_integer(lane_stride)
        self.strides[-1][nest.vector_axis] *= nest.phase_count

    def _read_descriptor(self) -> tuple[OperandDescriptor[Value], list[Value]]:
        descriptor = self.record.read_fields(OperandDescriptor)
        strides, axis = self.record.read_words(self.nest.axis_count), self.nest.vector_axis
        offset = (
            self.partition_indexes[axis] * descriptor.partition_stride
            - self.ranges[axis][0] * strides[axis]
        )
        address = descriptor.address + (descriptor.partition_stride > 0).select(offset, 0)
        return descriptor._replace(address=address), strides

    def emit(self) -> None:
        nest = self.nest
        origin = _Cursor([descriptor.address for descriptor in self.descriptors], None)
        if nest.has_gemm:
            origin = _Cursor([self._call_tile_function(), *origin.addresses[1:]], None)
        invariants = {
            index: self._evaluate_term(index, origin, {})
            for index, term in enumerate(nest.terms)
            if term.operation == "load" and nest.operands[term.operand].access == "uniform"
        }
        outer_count = nest.axis_count - nest.reduced_axis_count
        inner_axes, cached_term = range(outer_count, nest.axis_count), None
        with self._emit_loops(range(outer_count), origin) as row:
            for index, term in enumerate(nest.terms):
                if term.operation in REDUCTIONS:
                    invariants[index], cached_term = self._emit_reduction(
                        index, inner_axes, row, invariants, cached_term
                    )
                elif term.operand < 0 and invariants.keys() >= set(term.arguments):
                    self._evaluate_term(index, row, invariants)  # Hoisted out of the inner loops.
            if nest.has_reduced_result:
                lane_count = row.remaining_lanes or self.f.make_integer(1)
                result = self._evaluate_result(row, invariants)
                self._store_result(result, replace(row, remaining_lanes=lane_count))
            else:
                with self._emit_loops(inner_axes, row) as cursor:
                    values = invariants | self._load_cached_term(cached_term, cursor)
                    self._store_result(self._evaluate_result(cursor, values), cursor)

    def _call_tile_function(self) -> Value:
        """Compute the accumulators, and return the address that element (0, 0) would have."""
        f, (inputs, weights) = self.f, (self._read_gemm_operand(), self._read_gemm_operand())
        parameters = self._read_gemm_operand()[0] if self.nest.has_prologue else f.make_integer(0)
        functions, width_step, arguments = self.record.read_words(3)
        (first_row, row_stop), (first_column, column_stop) = self.ranges[-2:]
        row_count = (row_stop - first_row) * (INT8_PER_WORD if self.nest.packs_int8x4 else 1)
        column_count = column_stop - first_column
        if self.nest.limited_axis is not None:  # The table has 0 for a width that no tile has.
            has_function = f.load_word(functions, (column_count - 1) // width_step) > 0
            column_count = has_function.select(column_count, self.full_ranges[-1][1] - first_column)
        tile = TileArguments(
            arguments,
            *inputs,
            weights[0],
            row_count,
            first_column,
            column_count,
            self.scratch,
            parameters,
        )
        f.call(f.load_word(functions, (tile.column_count - 1) // width_step), *tile)
        return (
            self.scratch + PANEL_BYTES - first_row * self.strides[0][-2] - first_column * LANE_BYTES
        )

    def _read_gemm_operand(self) -> tuple[Value, Value]:
        """Return the address of this unit's first row in the next operand, and its take stride."""
        descriptor, strides = self._read_descriptor()
        pairs = zip(self.ranges[:-1], strides, strict=False)
        address = sum((start * stride for (start, _), stride in pairs), descriptor.address)
        return address, descriptor.take_stride

    @contextmanager
    def _emit_loops(self, axes: range, cursor: _Cursor) -> Iterator[_Cursor]:
        with ExitStack() as stack:
            for axis in axes:
                (start, stop), is_vectorized = self.ranges[axis], axis == self.nest.vector_axis
                step = self.nest.width if is_vectorized else 1
                index = stack.enter_context(self.f.loop(start, stop, step))
                pairs = zip(cursor.addresses, self.strides, strict=True)
                cursor = _Cursor(
                    [address + index * strides[axis] for address, strides in pairs],
                    stop - index if is_vectorized else cursor.remaining_lanes,
                )
            yield cursor

    def _emit_reduction(
        self,
        index: int,
        inner_axes: range,
        row: _Cursor,
        invariants: _TermValues,
        cached_term: int | None,
    ) -> tuple[Value, int | None]:
        """Emit one pass over `inner_axes`, caching a reused subexpression in the output buffer.

        Return the reduced value and the index of the term that the output buffer now holds.
        """
        nest, term = self.nest, self.nest.terms[index]
        combine, identity = REDUCTIONS[term.operation], get_identity_element(term)
        reduces_lanes, argument = nest.vector_axis in inner_axes, term.arguments[0]
        caches_argument = (
            nest.result == Operand("float32", "contiguous")
            and not nest.has_reduced_result
            and nest.terms[argument].operation != "load"
            and any(argument in later.arguments for later in nest.terms[index + 1 :])
        )
        vector_type = make_vector_type(get_compute_type(term.dtype), nest.width)
        accumulator = Variable(self.f.make_constant(vector_type, identity))
        with self._emit_loops(inner_axes, row) as cursor:
            values = invariants | self._load_cached_term(cached_term, cursor)
            value = self._evaluate_term(argument, cursor, values)
            if caches_argument:
                self._store_result(value, cursor)
            if reduces_lanes:
                value = self._make_lane_mask(cursor).select(value, identity)
            accumulator.value = combine(accumulator.value, value)
        result = accumulator.value
        if reduces_lanes:
            result = result.reduce_lanes(combine).broadcast(nest.width)
        return result, argument if caches_argument else cached_term

    def _load_cached_term(self, cached_term: int | None, cursor: _Cursor) -> _TermValues:
        return {} if cached_term is None else {cached_term: self._load_operand(-1, cursor)}

    def _evaluate_result(self, cursor: _Cursor, values: _TermValues) -> Value:
        root = len(self.nest.terms) - 1

        def evaluate_at(index: int) -> Value:
            pairs = zip(cursor.addresses, self.descriptors, strict=True)
            addresses = [address + operand.int8x4_stride * index for address, operand in pairs]
            return self._evaluate_term(root, replace(cursor, addresses=addresses), dict(values))

        if not self.nest.packs_int8x4:
            return _interleave_phases([evaluate_at(i) for i in range(self.nest.phase_count)])
        word = self.f.make_constant(make_vector_type(I32, self.nest.width), 0)
        for byte_index in range(INT8_PER_WORD):
            word |= evaluate_at(byte_index).convert(I32, signed=False) << 8 * byte_index
        return word

    def _evaluate_term(self, index: int, cursor: _Cursor, values: _TermValues) -> Value:
        if index not in values:
            term = self.nest.terms[index]
            arguments = [self._evaluate_term(other, cursor, values) for other in term.arguments]
            if term.operation == "load":
                values[index] = self._load_operand(term.operand, cursor)
            elif term.operation == "take":
                values[index] = self._emit_gather(term, arguments[0], cursor)
            else:
                values[index] = emit_operation(self.nest.terms, index, arguments)
        return values[index]

    def _make_lane_mask(self, cursor: _Cursor) -> Value:
        assert cursor.remaining_lanes is not None
        return self.f.make_prefix_mask(cursor.remaining_lanes, self.nest.width)

    def _compute_lane_offsets(self, operand_index: int) -> Value:
        stride = self.strides[operand_index][self.nest.vector_axis].convert(I32)
        return self.f.make_lane_indexes(self.nest.width) * stride.broadcast(self.nest.width)

    def _load_operand(
        self, operand_index: int, cursor: _Cursor, offset: Value | None = None
    ) -> Value:
        """Load one vector. `offset`, a scalar or one value per lane, is added to the address."""
        operand, address = self.operands[operand_index], cursor.addresses[operand_index]
        element_type, width = STORED_TYPES[operand.dtype], self.nest.width
        if offset is not None and offset.type == I64:
            address, offset = address + offset, None
        if offset is not None or operand.access == "strided":
            offsets = self._compute_lane_offsets(operand_index)
            offsets = offsets if offset is None else offsets.convert(I64) + offset
            value = self.f.gather(element_type, address, offsets, self._make_lane_mask(cursor))
        elif operand.access == "contiguous":
            value = self.f.load(make_vector_type(element_type, width), address)
        else:
            value = self.f.load(element_type, address).broadcast(width)
        return ~value.equals(0) if operand.dtype == "bool" else value

    def _emit_gather(self, term: Term, index: Value, cursor: _Cursor) -> Value:
        """Load the table at `index`. An index out of range sets the fault flag and loads row 0."""
        descriptor, width = self.descriptors[term.operand], self.nest.width
        index, size, stride = index.convert(I64), descriptor.take_size, descriptor.take_stride
        is_varying = self._is_lane_varying(term.arguments[0])
        if is_varying:
            size, stride = size.broadcast(width), stride.broadcast(width)
        else:
            index = index.extract_first()
        index = (index < 0).select(index + size, index)
        has_fault = out_of_range = (index < 0) | (index >= size)
        if is_varying:
            has_fault = (out_of_range & self._make_lane_mask(cursor)).reduce_lanes(Value.__or__)
        with self.f.if_then(has_fault):
            self.f.store(self.f.make_constant(I8, 1), self.fault_address)
        return self._load_operand(term.operand, cursor, (~out_of_range).select(index, 0) * stride)

    def _is_lane_varying(self, index: int) -> bool:
        term = self.nest.terms[index]
        if term.operand >= 0 and self.operands[term.operand].access in ("contiguous", "strided"):
            return True
        return any(self._is_lane_varying(argument) for argument in term.arguments)

    def _store_result(self, value: Value, cursor: _Cursor) -> None:
        f, address = self.f, cursor.addresses[-1]
        if self.nest.result.dtype == "bool":
            value = value.convert(I8, signed=False)
        assert cursor.remaining_lanes is not None
        if self.nest.result.access == "strided":
            f.scatter(value, address, self._compute_lane_offsets(-1), self._make_lane_mask(cursor))
        elif self.nest.result.access != "contiguous":
            f.store(value.extract_first(), address)
        else:
            self._prefetch_result(address, get_byte_size(value.element))
            with f.if_else(cursor.remaining_lanes >= self.nest.width) as (full, partial):
                with full:
                    f.store(value, address)
                with partial:
                    store_partial_vector(
                        f, value, address, cursor.remaining_lanes * self.nest.phase_count
                    )

    def _prefetch_result(self, address: Value, item_size: int) -> None:
        """Prefetch a later row: stores retire in order, so a cache miss stalls all later ones."""
        nest = self.nest
        if row_axes := [axis for axis in range(nest.axis_count) if axis != nest.vector_axis]:
            row_address = address + self.strides[-1][row_axes[-1]] * nest.prefetch_rows
            row_address += nest.prefetch_columns * item_size
            for offset in range(0, nest.width * item_size, CACHE_LINE_BYTES):
                self.f.prefetch(row_address + offset, write=True)


def _interleave_phases(phases: Sequence[Value]) -> Value:
    if len(phases) == 1:
        return phases[0]
    return _interleave_phases(phases[::2]).interleave(_interleave_phases(phases[1::2]))


def store_partial_vector(f: Function, value: Value, address: Value, lane_count: Value) -> None:
    """Store the first `lane_count` lanes of `value`, whose width is a power of two.

    A masked store is slow without mask registers, so only the last register uses one.
    """
    if f.target.has_masks or value.lane_count == f.target.lane_count:
        f.store_masked(value, address, f.make_prefix_mask(lane_count, value.lane_count))
        return
    half = value.lane_count // 2
    low, high = value.shuffle(range(half)), value.shuffle(range(half, value.lane_count))
    with f.if_else(lane_count >= half) as (low_is_full, low_is_partial):
        with low_is_full:
            f.store(low, address)
            with f.if_then(lane_count > half):
                high_address = address + half * get_byte_size(value.element)
                store_partial_vector(f, high, high_address, lane_count - half)
        with low_is_partial:
            store_partial_vector(f, low, address, lane_count)
