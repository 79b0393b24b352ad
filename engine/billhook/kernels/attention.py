"""The attention kernel: its argument record, and the division of a head into work units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from billhook.kernels.attention_decoding import SingleQueryEmitter
from billhook.kernels.attention_tile import HeadOperands, HeadSignature, StridedMatrix, TileEmitter
from billhook.kernels.ir_builder import ArgumentReader, Function, Variable
from billhook.kernels.values import I32, I64, Value

MAX_HEAD_SIZE = 512
VECTORS_PER_UNIT = 4


class AttentionSizes[T](NamedTuple):
    """The start of the argument record."""

    query_count: T
    key_count: T
    units_per_head: T
    group_size: T
    """The query heads that share one head of keys and values."""
    token_spans: T
    """The address of a `TokenSpan` per sample, if the keys are packed."""


class TokenSpan[T](NamedTuple):
    """The tokens of one sample that are computed, as int32. See `passes.token_packing`."""

    total_count: T
    """Of all samples."""
    start: T
    stop: T
    packed_offset: T
    """Token `i` is in column `packed_offset + i` of the merged batch and sequence axes."""


@dataclass(frozen=True)
class AttentionKernel:
    """One work unit computes `VECTORS_PER_UNIT` vectors of queries of one head.

    The argument record holds `AttentionSizes` and the extent of each batch axis. Then follow the
    queries, keys, values, result and score operands, each as an address and a byte stride for each
    batch axis, for the rows and for the columns. The first four are [tokens, head size] and the
    score operands are [queries, keys]. The result is contiguous along the queries.
    """

    batch_rank: int
    signature: HeadSignature
    has_packed_queries: bool
    has_packed_keys: bool
    is_single_query: bool = False
    """Selects `SingleQueryEmitter`."""

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        """Emit the body of `f(argument_record, unit_index, scratch)`."""
        head = _read_head(self, f)
        if self.is_single_query:
            SingleQueryEmitter(self.signature, f, head, head.query_start, 1).emit()
            return
        lane_count = f.target.lane_count
        first_query = Variable(head.query_start)
        for vector_count in (4, 2, 1) if f.target.register_count == 32 else (2, 1):
            # A narrower tile takes the queries that would leave this one half empty.
            stop = head.query_stop - vector_count // 2 * lane_count
            with f.loop(first_query.value, stop, vector_count * lane_count) as start:
                TileEmitter(self.signature, f, head, start, vector_count).emit()
                first_query.value = start + vector_count * lane_count


def _read_head(kernel: AttentionKernel, f: Function) -> HeadOperands:
    arguments, unit_index, _ = f.arguments
    record = ArgumentReader(f, arguments)
    sizes: AttentionSizes[Value] = record.read_fields(AttentionSizes)
    indexes: list[Value] = []
    quotient = unit_index // sizes.units_per_head
    for extent in reversed(record.read_words(kernel.batch_rank)):
        indexes.insert(0, quotient % extent)
        quotient //= extent
    zero = f.make_integer(0)
    span = TokenSpan(zero, zero, sizes.key_count, zero)
    if kernel.has_packed_keys:
        address = sizes.token_spans + indexes[0] * (4 * len(span))
        span = TokenSpan(*(f.load(I32, address + 4 * i).convert(I64) for i in range(len(span))))

    def read_matrix(batch_indexes: Sequence[Value], is_packed: bool = False) -> StridedMatrix:
        address, *strides, row_stride, column_stride = record.read_words(kernel.batch_rank + 3)
        offsets = [index * stride for index, stride in zip(batch_indexes, strides, strict=True)]
        if is_packed:
            offsets[0] = span.packed_offset * row_stride
        return StridedMatrix(sum(offsets, address), row_stride, column_stride)

    group_indexes = [*indexes[:-1], *(index // sizes.group_size for index in indexes[-1:])]
    unit_size = VECTORS_PER_UNIT * f.target.lane_count
    start, stop = (span.start, span.stop) if kernel.has_packed_queries else (0, sizes.query_count)
    query_start = unit_index % sizes.units_per_head * unit_size + start
    return HeadOperands(
        read_matrix(indexes, kernel.has_packed_queries),
        read_matrix(group_indexes, kernel.has_packed_keys),
        read_matrix(group_indexes, kernel.has_packed_keys),
        read_matrix(indexes, kernel.has_packed_queries),
        [read_matrix(indexes) for _ in kernel.signature.score_operands],
        query_start,
        (query_start + unit_size).minimum(stop),
        span.start,
        span.stop,
    )
