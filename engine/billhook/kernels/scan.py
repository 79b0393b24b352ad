"""Kernels that traverse each row of a matrix in order: cumulative sum and top-k selection."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from billhook.kernels.expression import STORED_TYPES
from billhook.kernels.ir_builder import ArgumentReader, Function, Variable
from billhook.kernels.values import F32, I64, Value, get_byte_size


class RowArguments[T](NamedTuple):
    """The argument record. Both matrices are row-major, without padding."""

    source: T
    result: T
    row_count: T
    rows_per_unit: T
    source_length: T
    result_length: T


@contextmanager
def _emit_row_loop(
    f: Function, source_item_size: int, result_item_size: int
) -> Iterator[RowArguments[Value]]:
    """Loop over this work unit's rows, and yield the record with the addresses of each."""
    record, unit_index, _ = f.arguments
    arguments: RowArguments[Value] = ArgumentReader(f, record).read_fields(RowArguments)
    start = unit_index * arguments.rows_per_unit
    with f.loop(start, (start + arguments.rows_per_unit).minimum(arguments.row_count)) as row:
        yield arguments._replace(
            source=arguments.source + row * arguments.source_length * source_item_size,
            result=arguments.result + row * arguments.result_length * result_item_size,
        )


@dataclass(frozen=True)
class CumulativeSumKernel:
    """The inclusive prefix sums of each row, added from left to right."""

    dtype: str

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        """Emit the body of `f(argument_record, unit_index, scratch)`."""
        element_type = STORED_TYPES[self.dtype]
        item_size = get_byte_size(element_type)
        with _emit_row_loop(f, item_size, item_size) as row:
            total = Variable(f.make_constant(element_type, 0))
            with f.loop(0, row.source_length * item_size, item_size) as offset:
                total.value += f.load(element_type, row.source + offset)
                f.store(total.value, row.result + offset)


@dataclass(frozen=True)
class TopKKernel:
    """The int64 indexes of each row's largest or smallest elements, in order, by heapsort.

    Among equal elements the lower index comes first. NaN is larger than any number.
    """

    dtype: str
    selects_largest: bool

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        """Emit the body of `f(argument_record, unit_index, scratch)`."""
        with _emit_row_loop(f, get_byte_size(STORED_TYPES[self.dtype]), 8) as row:
            heap, k = _IndexHeap(self, f, row), row.result_length
            with f.loop(0, k) as index:
                heap.store(index, index)
            with f.loop(0, k // 2) as count:
                heap.sift_down(k // 2 - 1 - count, k)
            threshold = Variable(heap.compute_rank(heap.load(f.make_integer(0))))
            with (
                f.loop(k, row.source_length) as index,
                f.if_then(heap.compute_rank(index) > threshold.value),
            ):
                heap.store(f.make_integer(0), index)
                heap.sift_down(f.make_integer(0), k)
                threshold.value = heap.compute_rank(heap.load(f.make_integer(0)))
            with f.loop(1, k) as count:
                heap.swap(f.make_integer(0), k - count)
                heap.sift_down(f.make_integer(0), k - count)


@dataclass(frozen=True)
class _IndexHeap:
    """A binary heap in the result row. Its root is the index that would be output last."""

    kernel: TopKKernel
    f: Function
    row: RowArguments[Value]

    def load(self, position: Value) -> Value:
        return self.f.load(I64, self.row.result + position * 8)

    def store(self, position: Value, index: Value) -> None:
        self.f.store(index, self.row.result + position * 8)

    def swap(self, first: Value, second: Value) -> None:
        first_index, second_index = self.load(first), self.load(second)
        self.store(first, second_index)
        self.store(second, first_index)

    def compute_rank(self, index: Value) -> Value:
        """Return an int64 that is greater for an element that is output earlier."""
        element_type = STORED_TYPES[self.kernel.dtype]
        value = self.f.load(element_type, self.row.source + index * get_byte_size(element_type))
        if element_type == F32:
            magnitude = value.call("fabs").reinterpret(STORED_TYPES["int32"]).convert(I64)
            rank = (value < 0).select(-magnitude, magnitude)
        else:
            rank = value.convert(I64, signed=self.kernel.dtype != "uint8")
        return rank if self.kernel.selects_largest else ~rank

    def is_later(self, first: Value, second: Value) -> Value:
        first_index, second_index = self.load(first), self.load(second)
        first_rank, second_rank = self.compute_rank(first_index), self.compute_rank(second_index)
        return first_rank.equals(second_rank).select(
            first_index > second_index, first_rank < second_rank
        )

    def sift_down(self, start: Value, size: Value) -> None:
        position = Variable(start)
        with self.f.while_loop(lambda: position.value * 2 + 1 < size):
            parent, left = position.value, position.value * 2 + 1
            right = (left + 1).minimum(size - 1)
            child = self.is_later(right, left).select(right, left)
            position.value = size
            with self.f.if_then(self.is_later(child, parent)):
                self.swap(parent, child)
                position.value = child
