"""Fused attention with an online softmax (FlashAttention, Dao et al. 2022).

A tile of queries lies along the vector lanes, so the softmax needs no horizontal operation, and
keys and values are broadcast from wherever they are stored. For each block of keys the kernel
computes the scores, applies the model's own scaling and masking expression, rescales the running
sums, and accumulates the values. Scores never leave the L1 cache. Masked keys at either end of a
tile's range are skipped, which halves the work of a causal mask.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from billhook.kernels.expression import STORED_TYPES, Operand, Term, emit_operation
from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.loop_nest import store_partial_vector
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.transcendental import exp_nonpositive
from billhook.kernels.values import F32, I64, Number, Value, get_byte_size, make_vector_type

KEYS_PER_BLOCK = 144
ROWS_PER_GROUP = 6
# A key is masked if its bias is at most MASKED_BIAS while some key scores above VISIBLE_SCORE.
# Its probability then underflows to zero unless its own score is near 1e8, where float32 scores
# are 8 apart.
MASKED_BIAS = -1e8
VISIBLE_SCORE = -1e7

_FLOAT_BYTES = 4
LOWEST_FLOAT = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class HeadSignature:
    """The properties of an attention head that its machine code depends on."""

    key_size: int
    value_size: int
    query_scale: float
    score_terms: tuple[Term, ...]
    """Term 0 is the scaled dot product, and the last term is the input of the softmax."""
    score_operands: tuple[Operand, ...]
    has_contiguous_queries: bool
    has_mask: bool
    zeroes_nan_rows: bool


class StridedMatrix(NamedTuple):
    """The address and byte strides of a matrix."""

    address: Value
    row_stride: Value
    column_stride: Value

    def locate(self, row: Number, column: Number) -> Value:
        """Return the address of an element."""
        return self.address + self.row_stride * row + self.column_stride * column


@dataclass(frozen=True)
class HeadOperands:
    """The operands and the token ranges of one work unit."""

    queries: StridedMatrix
    keys: StridedMatrix
    values: StridedMatrix
    result: StridedMatrix
    score_operands: list[StridedMatrix]
    query_start: Value
    query_stop: Value
    key_start: Value
    key_stop: Value


class TileEmitter:
    """Computes the `vector_count` vectors of queries that start at `first_query`."""

    def __init__(
        self,
        signature: HeadSignature,
        f: Function,
        head: HeadOperands,
        first_query: Value,
        vector_count: int,
    ) -> None:
        self.signature, self.f, self.head, self.first_query = signature, f, head, first_query
        self.lane_count = f.target.lane_count
        self.vector_type = make_vector_type(F32, self.lane_count)
        self.vector_indexes = range(vector_count)
        self.query_counts = [
            head.query_stop - first_query - index * self.lane_count for index in self.vector_indexes
        ]
        self.lane_masks = [f.make_prefix_mask(n, self.lane_count) for n in self.query_counts]
        self.pitch = vector_count * self.lane_count * _FLOAT_BYTES
        self.query_panel = f.arguments[2]
        self.accumulators = self.query_panel + signature.key_size * self.pitch
        self.scores = self.accumulators + (signature.value_size + ROWS_PER_GROUP) * self.pitch
        self.maxima, self.sums = self._make_variables(0), self._make_variables(0)

    def emit(self) -> None:
        """Emit the computation of the tile."""
        f, head = self.f, self.head
        self._pack_queries()
        start, stop = Variable(head.key_start), Variable(head.key_stop)
        if self.signature.has_mask:
            self._trim_masked_keys(start, stop)
        is_pending = Variable(f.make_integer(1))
        with f.while_loop(lambda: is_pending.value > 0):
            self._attend(start.value, stop.value)
            # A query without a visible key has a softmax over the masked ones, so repeat with all.
            is_trimmed = stop.value - start.value < head.key_stop - head.key_start
            has_masked_row = self._test_any([m.value <= VISIBLE_SCORE for m in self.maxima])
            is_pending.value = (is_trimmed & has_masked_row).convert(I64, signed=False)
            start.value, stop.value = head.key_start, head.key_stop
        if self.signature.zeroes_nan_rows:
            self._zero_nan_rows()
        self._store_result()

    def _make_variables(self, initial: float) -> list[Variable]:
        constant = self.f.make_constant(self.vector_type, initial)
        return [Variable(constant) for _ in self.vector_indexes]

    def _load_row(self, address: Value) -> list[Value]:
        step = self.lane_count * _FLOAT_BYTES
        return [self.f.load(self.vector_type, address + i * step) for i in self.vector_indexes]

    def _store_row(self, vectors: Sequence[Value], address: Value) -> None:
        for index, vector in enumerate(vectors):
            self.f.store(vector, address + index * self.lane_count * _FLOAT_BYTES)

    def _test_any(self, conditions: Sequence[Value]) -> Value:
        """Return whether a condition holds in a lane that has a query."""
        first, *others = (c & mask for c, mask in zip(conditions, self.lane_masks, strict=True))
        for other in others:
            first |= other
        return first.reduce_lanes(Value.__or__)

    def _pack_queries(self) -> None:
        """Copy the scaled queries into the panel, with zeros in the unused lanes."""
        f, queries, lane_count = self.f, self.head.queries, self.lane_count
        offsets = f.make_lane_indexes(lane_count).convert(I64)
        offsets *= queries.row_stride.broadcast(lane_count)
        with f.loop(0, self.signature.key_size) as feature:
            vectors = []
            for index, mask in enumerate(self.lane_masks):
                address = queries.locate(self.first_query + index * lane_count, feature)
                if self.signature.has_contiguous_queries:
                    vector = mask.select(f.load(self.vector_type, address), 0)
                else:
                    vector = f.gather(F32, address, offsets, mask)
                vectors.append(vector * self.signature.query_scale)
            self._store_row(vectors, self.query_panel + feature * self.pitch)

    def _evaluate_scores(self, products: Sequence[Value], key: Value) -> list[Value]:
        """Apply the score expression to the dot products of the tile's queries with `key`."""
        terms, scores = self.signature.score_terms, []
        for vector_index, product in enumerate(products):
            values = [product]
            for index, term in enumerate(terms[1:], 1):
                if term.operation == "load":
                    values.append(self._load_score_operand(term.operand, vector_index, key))
                else:
                    values.append(emit_operation(terms, index, [values[i] for i in term.arguments]))
            scores.append(values[-1])
        return scores

    def _load_score_operand(self, operand_index: int, vector_index: int, key: Value) -> Value:
        operand = self.signature.score_operands[operand_index]
        element_type = STORED_TYPES[operand.dtype]
        address = self.head.score_operands[operand_index].locate(0, key)
        if operand.access == "contiguous":
            query = self.first_query + vector_index * self.lane_count
            address += query * get_byte_size(element_type)
            value = self.f.load(make_vector_type(element_type, self.lane_count), address)
        else:
            value = self.f.load(element_type, address).broadcast(self.lane_count)
        return ~value.equals(0) if operand.dtype == "bool" else value

    def _trim_masked_keys(self, start: Variable, stop: Variable) -> None:
        zeros = [self.f.make_constant(self.vector_type, 0) for _ in self.vector_indexes]

        def can_skip(key: Value) -> Value:
            is_visible = [~(bias <= MASKED_BIAS) for bias in self._evaluate_scores(zeros, key)]
            return (start.value + 1 < stop.value) & ~self._test_any(is_visible)

        with self.f.while_loop(lambda: can_skip(stop.value - 1)):
            stop.value -= 1
        with self.f.while_loop(lambda: can_skip(start.value)):
            start.value += 1

    def _attend(self, start: Value, stop: Value) -> None:
        """Compute the sums and the unnormalized result over the keys in `[start, stop)`."""
        f = self.f
        for maximum, total in zip(self.maxima, self.sums, strict=True):
            # A finite start keeps a block whose scores are all -inf from giving NaN.
            maximum.value = f.make_constant(self.vector_type, LOWEST_FLOAT)
            total.value = f.make_constant(self.vector_type, 0)
        with f.loop(0, self.signature.value_size + ROWS_PER_GROUP) as feature:
            self._store_row([s.value for s in self.sums], self.accumulators + feature * self.pitch)
        with f.loop(start, stop, KEYS_PER_BLOCK) as first_key:
            key_count = (stop - first_key).minimum(KEYS_PER_BLOCK)
            previous_maxima = [maximum.value for maximum in self.maxima]
            self._compute_scores(first_key, key_count)
            corrections = [
                exp_nonpositive(previous - maximum.value)
                for previous, maximum in zip(previous_maxima, self.maxima, strict=True)
            ]
            self._exponentiate_scores(key_count, corrections)
            self._accumulate_values(first_key, key_count, corrections)

    def _multiply_rows(
        self, rows: Sequence[Value], stride: Value, panel: Value, depth: Number
    ) -> list[list[Value]]:
        """Return the product of the `depth` scalars at each of `rows` with `panel`."""
        f, rows = self.f, [self.f.make_opaque(row) for row in rows]
        totals = [self._make_variables(0) for _ in rows]
        offset = Variable(f.make_integer(0))
        with f.loop(panel, panel + f.make_integer(depth) * self.pitch, self.pitch, True) as address:
            vectors = self._load_row(address)
            for row, row_totals in zip(rows, totals, strict=True):
                scalar = f.load(F32, row + offset.value).broadcast(self.lane_count)
                for total, vector in zip(row_totals, vectors, strict=True):
                    total.value = vector * scalar + total.value
            offset.value = f.make_opaque(offset.value + stride)
        return [[total.value for total in row_totals] for row_totals in totals]

    def _compute_scores(self, first_key: Value, key_count: Value) -> None:
        """Store the block's scores and update the maxima. The last group repeats its last key."""
        with self.f.loop(0, key_count, ROWS_PER_GROUP) as first_row:
            rows = [first_row + i for i in range(ROWS_PER_GROUP)]
            indexes = [first_key + row.minimum(key_count - 1) for row in rows]
            self._prefetch_score_operands(indexes)
            products = self._multiply_keys([self.head.keys.locate(index, 0) for index in indexes])
            for row, index, vectors in zip(rows, indexes, products, strict=True):
                scores = self._evaluate_scores(vectors, index)
                self._store_row(scores, self.scores + row * self.pitch)
                for maximum, score in zip(self.maxima, scores, strict=True):
                    maximum.value = maximum.value.maximum(score)

    def _multiply_keys(self, addresses: Sequence[Value]) -> list[list[Value]]:
        stride = self.head.keys.column_stride
        return self._multiply_rows(addresses, stride, self.query_panel, self.signature.key_size)

    def _prefetch_score_operands(self, keys: Sequence[Value]) -> None:
        """Each key has its own row in a full mask, a pattern that the CPU does not prefetch."""
        for operand, matrix in zip(
            self.signature.score_operands, self.head.score_operands, strict=True
        ):
            for key in keys if operand.access == "contiguous" else ():
                address = matrix.locate(self.first_query, key)
                for offset in range(0, self.pitch, CACHE_LINE_BYTES):
                    self.f.prefetch(address + offset)

    def _exponentiate_scores(self, key_count: Value, corrections: Sequence[Value]) -> None:
        """Take several rows as one wide vector, which hides the latency of the exponential."""
        f, vector_count = self.f, len(self.vector_indexes)
        row_count = f.target.register_count // 4 // vector_count
        wide_type = make_vector_type(F32, row_count * vector_count * self.lane_count)
        stop, step = self.scores + key_count * self.pitch, row_count * self.pitch
        for row in range(row_count):
            self._store_row([maximum.value for maximum in self.maxima], stop + row * self.pitch)
        maxima, sums = f.load(wide_type, stop), Variable(f.make_constant(wide_type, 0))
        f.store(f.make_constant(wide_type, -math.inf), stop)  # These rows add nothing to the sums.
        with f.loop(self.scores, stop, step) as address:
            weights = exp_nonpositive(f.load(wide_type, address) - maxima)
            f.store(weights, address)
            sums.value += weights
        f.store(sums.value, stop)
        rows = [self._load_row(stop + row * self.pitch) for row in range(row_count)]
        for total, correction, *parts in zip(self.sums, corrections, *rows, strict=True):
            total.value = sum(parts, total.value * correction)

    def _accumulate_values(
        self, first_key: Value, key_count: Value, corrections: Sequence[Value]
    ) -> None:
        values, last_feature = self.head.values, self.signature.value_size - 1
        for features in self._emit_feature_loops():
            addresses = [values.locate(first_key, i.minimum(last_feature)) for i in features]
            products = self._multiply_rows(addresses, values.row_stride, self.scores, key_count)
            for feature, vectors in zip(features, products, strict=True):
                address = self.accumulators + feature * self.pitch
                triples = zip(self._load_row(address), corrections, vectors, strict=True)
                self._store_row([old * scale + new for old, scale, new in triples], address)

    def _emit_feature_loops(self) -> Iterator[list[Value]]:
        """Cover the value features with groups of 6, then of 4, so that no lane is recomputed."""
        size = self.signature.value_size
        boundary = size - size % ROWS_PER_GROUP
        if boundary and size - boundary in (1, 2):
            boundary -= ROWS_PER_GROUP
        for start, stop, group_size in ((0, boundary, ROWS_PER_GROUP), (boundary, size, 4)):
            if start < stop:
                with self.f.loop(start, stop, group_size) as first:
                    yield [first + i for i in range(group_size)]

    def _zero_nan_rows(self) -> None:
        """Give a query whose softmax is NaN probabilities of zero. NaN values still propagate."""
        f, head = self.f, self.head
        is_nan = [~(total.value > 0) for total in self.sums]
        with f.if_then(self._test_any(is_nan)):
            for condition, total in zip(is_nan, self.sums, strict=True):
                total.value = (~condition).select(total.value, 1)
            with f.loop(0, self.signature.value_size) as feature:
                product = Variable(f.make_constant(F32, 0))
                with f.loop(head.key_start, head.key_stop) as key:
                    product.value += f.load(F32, head.values.locate(key, feature)) * 0
                address = self.accumulators + feature * self.pitch
                pairs = zip(is_nan, self._load_row(address), strict=True)
                replacement = product.value.broadcast(self.lane_count)
                self._store_row([c.select(replacement, old) for c, old in pairs], address)

    def _store_result(self) -> None:
        f, result = self.f, self.head.result
        for index, (total, count) in enumerate(zip(self.sums, self.query_counts, strict=True)):
            scale = total.value.make_constant(1) / total.value
            first_address = result.locate(self.first_query + index * self.lane_count, 0)
            with f.if_then(count > 0), f.loop(0, self.signature.value_size) as feature:
                vector = self._load_row(self.accumulators + feature * self.pitch)[index] * scale
                address = first_address + feature * result.column_stride
                with f.if_else(count >= self.lane_count) as (full, partial):
                    with full:
                        f.store(vector, address)
                    with partial:
                        store_partial_vector(f, vector, address, count)
