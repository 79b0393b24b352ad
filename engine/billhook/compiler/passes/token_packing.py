"""Skips the padded tokens of a batch where no output depends on them (sequence packing).

Between attention layers each token is processed alone, so the order of the `batch * tokens`
columns is arbitrary. This pass gathers the live tokens into the first columns. Shapes stay the
same, and steps stop at the run-time count of live tokens. A token is live if:

- the mask lets some query attend to it, judged at run time from the bias that the model computes;
- a slice reads it, as a classifier reads the first token;
- a pooling mask multiplies it by a nonzero value, or selects it.

A tensor that is used in any other way, such as an output for each token, is not packed, and
neither is what it is computed from.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from billhook.compiler import ir as op
from billhook.compiler import ops
from billhook.compiler.ir import Shape, Tensor, sort_topologically
from billhook.compiler.passes.rewriting import Rewritten, find_prologue, rewrite_tensors
from billhook.compiler.passes.token_spans import TokenTables, build_token_tables, find_visible_keys
from billhook.compiler.strided_array import resolve_slice
from billhook.compiler.symbolic import estimate

# A single vector of tokens costs the same with or without padding.
MIN_PACKED_COLUMNS = 17

type _TokenAxes = tuple[int, ...]
"""Negative indexes of the batch and token axes, or of one axis that merges them."""


class _Request(NamedTuple):
    """A consumer's use of only the live tokens of one of its inputs."""

    input_index: int
    axes: _TokenAxes


def pack_tokens(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `outputs` with the layers around masked attention running on packed tokens."""
    tensors = sort_topologically(outputs.values())
    prologue = find_prologue(tensors)
    masked = [x for x in tensors if _has_padding_mask(x, prologue)]
    if not masked:
        return dict(outputs)
    keys = masked[0].inputs[1]
    batch_size, token_count = keys.shape[0], keys.shape[-2]
    if estimate(batch_size * token_count) < MIN_PACKED_COLUMNS:
        return dict(outputs)
    layers = [x for x in masked if (x.shape[0], x.inputs[1].shape[-2]) == (batch_size, token_count)]
    analysis = _PackingAnalysis(batch_size, token_count, set(layers), prologue)
    analysis.run(tensors, set(outputs.values()))
    if not any(layer in analysis.packed for layer in layers):
        return dict(outputs)
    return rewrite_tensors(outputs, _PackingRewriter(analysis, tensors).rewrite)


def _has_padding_mask(tensor: Tensor, prologue: set[Tensor]) -> bool:
    if not isinstance(tensor.op, op.Attention) or not tensor.op.has_mask or tensor.rank < 4:
        return False
    operands = tensor.inputs[3:]
    return prologue.issuperset(operands) and any(
        isinstance(x.op, op.Input) for x in sort_topologically(operands)
    )


class _PackingAnalysis:
    """Finds the tensors of which every consumer needs only the live tokens."""

    def __init__(
        self, batch_size: int, token_count: int, layers: set[Tensor], prologue: set[Tensor]
    ) -> None:
        self.batch_size, self.token_count = batch_size, token_count
        self.layers, self.prologue = layers, prologue
        self.packed: dict[Tensor, _TokenAxes] = {}
        self.requests: dict[Tensor, list[_Request]] = {}

    def run(self, tensors: Sequence[Tensor], outputs: set[Tensor]) -> None:
        uses: dict[Tensor, set[_TokenAxes | None]] = defaultdict(set)
        for tensor in reversed(tensors):
            if tensor in self.prologue:
                continue
            axes = uses[tensor].pop() if len(uses[tensor]) == 1 and tensor not in outputs else None
            requests = None
            if axes and self.get_sizes(axes) == _get_extents(tensor.shape, axes):
                requests = self._propagate_axes(tensor, axes)
            if axes and requests is not None:
                self.packed[tensor] = axes
            else:
                requests = self._find_boundary_requests(tensor)
            self.requests[tensor] = requests
            requested_axes = dict(requests)
            for index, source in enumerate(tensor.inputs):
                uses[source].add(requested_axes.get(index))

    def make_axes(self, batch_axis: int, token_axis: int) -> _TokenAxes:
        return (token_axis,) if self.batch_size == 1 else (batch_axis, token_axis)

    def get_sizes(self, axes: _TokenAxes) -> Shape:
        if len(axes) == 1:
            return (self.batch_size * self.token_count,)
        return self.batch_size, self.token_count

    def _propagate_axes(self, tensor: Tensor, axes: _TokenAxes) -> list[_Request] | None:
        """Return the inputs that vary by token, or None if the primitive mixes tokens."""
        primitive, positive_axes = tensor.op, {axis + tensor.rank for axis in axes}
        match primitive:
            case op.Attention() if tensor in self.layers:
                is_aligned = axes == self.make_axes(-tensor.rank, -2)
                is_aligned &= tensor.shape[-2] == self.token_count
                return [_Request(index, axes) for index in range(3)] if is_aligned else None
            case op.Transpose(order):
                return [_Request(0, tuple(order[axis] - tensor.rank for axis in axes))]
            case op.Reshape():
                source_axes = self._find_axes_before_reshape(tensor, axes)
                return [_Request(0, source_axes)] if source_axes else None
            case op.WeightGemm():
                is_tokenwise = all(op.is_columnwise(primitive, axis) for axis in positive_axes)
            case op.Reduce():
                is_tokenwise = positive_axes.isdisjoint(primitive.axes)
            case op.Slice() | op.Concat() | op.PackInt8x4():
                is_tokenwise = primitive.axis not in positive_axes
            case _:
                is_tokenwise = isinstance(primitive, op.Elementwise | op.Expand)
        requests = [
            _Request(index, axes)
            for index, source in enumerate(tensor.inputs)
            if any(size != 1 for size in _get_extents(source.shape, axes))
        ]
        return requests if is_tokenwise else None

    def _find_axes_before_reshape(self, tensor: Tensor, axes: _TokenAxes) -> _TokenAxes | None:
        """Identify each axis by its size and the element count of the axes after it."""
        source = tensor.inputs[0]
        keys = [(size, math.prod(source.shape[a + 1 :])) for a, size in enumerate(source.shape)]
        strides = [math.prod(tensor.shape[axis + tensor.rank + 1 :]) for axis in axes]
        token_stride = strides[-1]
        batch_stride = strides[0] if len(axes) == 2 else token_stride * self.token_count
        candidates = [[(self.batch_size, batch_stride), (self.token_count, token_stride)]]
        if self.batch_size == 1 or batch_stride == token_stride * self.token_count:
            candidates.insert(0, [(self.batch_size * self.token_count, token_stride)])
        for candidate in candidates:
            if all(key in keys for key in candidate):
                return tuple(keys.index(key) - source.rank for key in candidate)
        return None

    def _find_boundary_requests(self, tensor: Tensor) -> list[_Request]:
        """Return the inputs of an unpacked tensor of which it reads only some tokens."""
        if tensor in self.layers:
            return [_Request(index, self.make_axes(-tensor.rank, -2)) for index in (1, 2)]
        index = self._find_pooled_input(tensor)
        axis = tensor.op.axis if isinstance(tensor.op, op.Slice) else 1
        shape = () if index is None else tensor.inputs[index].shape
        if index is None or (shape[0], shape[axis]) != (self.batch_size, self.token_count):
            return []
        return [_Request(index, self.make_axes(-tensor.rank, axis - tensor.rank))]

    def _find_pooled_input(self, tensor: Tensor) -> int | None:
        """Return the index of the input whose tokens `tensor` slices or masks."""
        if isinstance(tensor.op, op.Slice) and tensor.op.axis > 0:
            is_short = 2 * estimate(tensor.shape[tensor.op.axis]) <= estimate(self.token_count)
            return 0 if is_short else None
        if tensor.op not in (op.Elementwise("mul"), op.Elementwise("where")):
            return None
        computed = [i for i, source in enumerate(tensor.inputs) if source not in self.prologue]
        index = computed[0]
        mask = tensor.inputs[0 if index else 1]
        is_condition = len(tensor.inputs) == 3 and index == 0
        if len(computed) > 1 or is_condition or tensor.inputs[index].shape != tensor.shape:
            return None
        varies_by_token = tensor.rank > 1 and _get_extents(mask.shape, (1 - tensor.rank,)) != (1,)
        return index if varies_by_token and mask.value is None else None


class _PackingRewriter:
    def __init__(self, analysis: _PackingAnalysis, tensors: Sequence[Tensor]) -> None:
        self._analysis = analysis
        masks = {(x.op, x.inputs[3:]): x for x in tensors if x in analysis.layers}
        live_masks = [find_visible_keys(layer) for layer in masks.values()]
        live_masks += [self._find_read_tokens(x) for x in tensors if self._is_exit(x)]
        self._tables: TokenTables = build_token_tables(
            live_masks, analysis.batch_size, analysis.token_count
        )
        self._gathered: dict[tuple[Tensor, _TokenAxes], Tensor] = {}

    def _is_exit(self, tensor: Tensor) -> bool:
        analysis = self._analysis
        if tensor in analysis.packed or tensor in analysis.layers:
            return False
        requests = analysis.requests.get(tensor, ())
        return any(tensor.inputs[index] in analysis.packed for index, _ in requests)

    def _find_read_tokens(self, tensor: Tensor) -> Tensor:
        """Return the tokens that an exit reads, as a bool that broadcasts to [batch, tokens]."""
        if isinstance(tensor.op, op.Slice):
            start, count, step = resolve_slice(tensor.op.part, self._analysis.token_count)
            bounds = (start, start + (count - 1) * step)[:: 1 if step > 0 else -1]
            low, high = map(ops.make_size_scalar, bounds)
            positions = ops.make_range(self._analysis.token_count)
            return ops.is_equal(ops.clip(positions, low, high), positions)
        [(index, _)] = self._analysis.requests[tensor]
        mask = ops.expand_to_rank(ops.cast(tensor.inputs[0 if index else 1], "bool"), tensor.rank)
        mask = ops.apply_elementwise("not", mask) if index == 2 else mask
        return ops.reshape(ops.reduce("max", mask, range(2, mask.rank)), mask.shape[:2])

    def rewrite(self, tensor: Tensor, rewritten: Rewritten) -> Tensor | None:
        analysis = self._analysis
        if tensor in analysis.prologue:
            return tensor  # The tables are computed from these, so they keep their early position.
        inputs = [rewritten[source] for source in tensor.inputs]
        if self._is_exit(tensor):
            [(index, _)] = analysis.requests[tensor]
            if isinstance(tensor.op, op.Slice):
                indexes = ops.slice_axis(self._tables.packed_indexes, 1, tensor.op.part)
                return _unpack_tokens(inputs[0], indexes, tensor.op.axis)
            tokens = _unpack_tokens(inputs[index], self._tables.packed_indexes, 1)
            shape = (*tensor.shape[:2], *[1] * (tensor.rank - 2))
            inputs[index] = ops.select(ops.reshape(self._tables.is_in_span, shape), tokens, 0)
            return Tensor(tensor.op, tuple(inputs), tensor.shape, tensor.dtype, tensor.node)
        if tensor not in analysis.packed and tensor not in analysis.layers:
            return None
        for index, axes in analysis.requests[tensor]:
            if tensor.inputs[index] not in analysis.packed:
                inputs[index] = self._gather_live_tokens(inputs[index], axes)
        primitive = tensor.op
        if isinstance(primitive, op.Attention):
            is_packed = tensor in analysis.packed
            primitive = replace(primitive, has_packed_queries=is_packed, has_packed_keys=True)
            inputs.append(self._tables.spans)
        result = Tensor(primitive, tuple(inputs), tensor.shape, tensor.dtype, tensor.node)
        if tensor in analysis.packed:
            result.token_limit = self._make_token_limit(analysis.packed[tensor][-1])
        return result

    def _make_token_limit(self, axis: int) -> op.TokenLimit:
        column_count = self._analysis.batch_size * self._analysis.token_count
        return op.TokenLimit(self._tables.spans, axis, column_count)

    def _gather_live_tokens(self, x: Tensor, axes: _TokenAxes) -> Tensor:
        """Return `x` packed. Gathering along the last axis makes the result feature-major."""
        if (x, axes) not in self._gathered:
            rank = max(x.rank, -min(axes))
            sizes = dict(zip(axes, self._analysis.get_sizes(axes), strict=True))
            full = ops.expand(
                ops.expand_to_rank(x, rank), [sizes.get(a, 1) for a in range(-rank, 0)]
            )
            order = [*(axis for axis in range(-rank, 0) if axis not in axes), *axes]
            moved = ops.transpose(full, order)
            table = ops.reshape(moved, (*moved.shape[: -len(axes)], math.prod(sizes.values())))
            packed = ops.take(table, self._tables.source_indexes, -1)
            packed.token_limit = self._make_token_limit(-1)
            inverse = [order.index(axis) for axis in range(-rank, 0)]
            self._gathered[x, axes] = ops.transpose(ops.reshape(packed, moved.shape), inverse)
        return self._gathered[x, axes]


def _unpack_tokens(packed: Tensor, indexes: Tensor, token_axis: int) -> Tensor:
    """Gather the columns `indexes`, of shape [batch, count], into axes 0 and `token_axis`."""
    order = [*(axis for axis in range(1, packed.rank) if axis != token_axis), 0, token_axis]
    moved = ops.transpose(packed, order)
    table = ops.reshape(moved, (*moved.shape[:-2], math.prod(moved.shape[-2:])))
    inverse = [order.index(axis) for axis in range(packed.rank)]
    return ops.transpose(ops.take(table, indexes, -1), inverse)


def _get_extents(shape: Shape, axes: _TokenAxes) -> Shape:
    return tuple(shape[axis] if -axis <= len(shape) else 1 for axis in axes)
