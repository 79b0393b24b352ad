"""Lowering of GroupQueryAttention, which ONNX Runtime's exporters write for decoders.

Its batches are padded on the right, so each sample appends to its cache at its own length.
"""

import itertools
import math

from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.attention import (
    compute_scores,
    merge_heads,
    repeat_heads,
    rotate_heads,
    split_heads,
)
from billhook.compiler.lowering.gather import gather_coordinates, make_coordinates, validate_lengths
from billhook.compiler.lowering.normalization import apply_softmax
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.symbolic import maximum

_PAST_KEY, _PAST_VALUE, _LAST_INDEXES, _TOTAL_LENGTH, _COS, _SIN = range(3, 9)
_SUPPORTED_ATTRIBUTES = {
    "num_heads",
    "kv_num_heads",
    "scale",
    "softcap",
    "do_rotary",
    "rotary_interleaved",
    "local_window_size",
    "smooth_softmax",
}


@register_lowering(
    "com.microsoft.GroupQueryAttention", max_version=1, constant_inputs=[_TOTAL_LENGTH]
)
def lower_group_query_attention(context: NodeContext) -> list[Tensor]:
    """Return the outputs output, present_key and present_value."""
    _check_support(context)
    queries, keys, values = _read_heads(context)
    batch_size, head_count, token_count, _ = queries.shape
    pasts = [context.get_optional_input(index) for index in (_PAST_KEY, _PAST_VALUE)]
    past_capacity = pasts[0].shape[2] if pasts[0] else 0
    total_length = context.get_sizes(_TOTAL_LENGTH)
    [total_length] = total_length if isinstance(total_length, list) else [total_length]
    capacity = maximum(total_length, past_capacity)
    lengths = ops.add(ops.reshape(context[_LAST_INDEXES], (batch_size, 1, 1)), 1)
    lengths = validate_lengths(lengths, capacity)
    past_lengths = ops.make_constant([[[0]]], "int64")
    if total_length > token_count:
        past_lengths = ops.sub(lengths, ops.make_size_scalar(token_count))
        past_lengths = validate_lengths(past_lengths, past_capacity)
    elif total_length < token_count:
        raise ValueError(f"total_sequence_length={total_length} is less than {token_count} tokens.")
    positions = ops.add(past_lengths, ops.make_range(token_count))
    if context.get_attribute("do_rotary"):
        indexes = ops.reshape(positions, (-1, token_count))
        cos, sin = (ops.take(context[index], indexes, 0) for index in (_COS, _SIN))
        is_interleaved = bool(context.get_attribute("rotary_interleaved"))
        queries, keys = (
            rotate_heads(x, cos, sin, 2 * cos.shape[-1], is_interleaved) for x in (queries, keys)
        )
    keys, values = (
        _append_to_cache(past, new, past_lengths, capacity)
        for past, new in zip(pasts, (keys, values), strict=True)
    )
    _, scores = compute_scores(context, queries, keys, context.get_attribute("scale") or None)
    starts, stops = _find_visible_keys(context, positions, lengths)
    key_indexes = ops.make_range(capacity)
    is_visible = ops.apply_elementwise(
        "and",
        ops.apply_elementwise("less_equal", starts, key_indexes),
        ops.is_less(key_indexes, stops),
    )
    probabilities = apply_softmax(ops.add(scores, ops.select(is_visible, 0, -math.inf)), [-1])
    result = ops.multiply_matrices(probabilities, repeat_heads(values, head_count))
    if starts.value is None or starts.value.any():  # A padded query's window may hold no key.
        result = ops.select(ops.is_less(starts, stops), result, 0)
    return [merge_heads(result, 3), keys, values]


def _check_support(context: NodeContext) -> None:
    context.require_attribute("smooth_softmax", -1, 0)
    if unknown := sorted(context.node.attributes.keys() - _SUPPORTED_ATTRIBUTES):
        raise context.make_error(f"the attributes {unknown} are unsupported")
    if extra := list(filter(context.has_input, range(_SIN + 1, len(context.node.inputs)))):
        raise context.make_error(f"the inputs {extra} are unsupported")


def _read_heads(context: NodeContext) -> list[Tensor]:
    """Return the queries, keys and values, which the first input may hold side by side."""
    counts = [context.get_attribute(name) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if context.has_input(1):
        return [split_heads(context[index], count) for index, count in enumerate(counts)]
    heads = split_heads(context[0], sum(counts))
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [ops.slice_axis(heads, 1, slice(*pair)) for pair in bounds]


def _append_to_cache(
    past: Tensor | None, new: Tensor, past_lengths: Tensor, capacity: int
) -> Tensor:
    """Return [batch, heads, capacity, size]: each sample's past, then `new`, then zeros."""
    shape, token_count = (*new.shape[:2], capacity), new.shape[2]
    offsets = ops.sub(ops.make_range(capacity), past_lengths)
    indexes = ops.clip(offsets, 0, ops.make_size_scalar(token_count - 1))
    gathered = gather_coordinates(new, [*(make_coordinates(shape, a) for a in (0, 1)), indexes])
    is_new, is_past = (
        ops.reshape(condition, (*condition.shape, 1))
        for condition in (ops.is_equal(offsets, indexes), ops.is_less(offsets, 0))
    )
    cache = ops.select(is_new, gathered, 0)
    if past is None or past.shape[2] == 0:
        return cache
    last_index = ops.make_size_scalar(past.shape[2] - 1)
    past_indexes = ops.apply_elementwise("min", ops.make_range(capacity), last_index)
    return ops.select(is_past, ops.take(past, past_indexes, 2), cache)


def _find_visible_keys(
    context: NodeContext, positions: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the start and the stop of each query's keys, as [batch, 1, queries, 1]."""
    causal_stops = ops.add(ops.reshape(positions, (*positions.shape, 1)), 1)
    stops = ops.apply_elementwise("min", causal_stops, ops.reshape(lengths, (*lengths.shape, 1)))
    window_size = context.get_attribute("local_window_size", -1)
    starts = ops.sub(causal_stops, window_size) if window_size >= 0 else ops.make_size_scalar(0)
    return starts, stops
