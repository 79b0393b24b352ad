"""Lowerings of Attention and RotaryEmbedding.

Attention is lowered to matrix multiplications and a softmax, as exporters decompose it, so that it
can be differentiated. `passes.attention_fusion` fuses either form.
"""

import functools
import math

from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.normalization import apply_softmax
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.kernels.attention_tile import LOWEST_FLOAT

_SWAP_HEADS_AND_TOKENS = (0, 2, 1, 3)
_MASK, _PAST_KEY, _PAST_VALUE, _KEY_COUNTS = range(3, 7)


@register_lowering("Attention", max_version=25)
def lower_attention(context: NodeContext) -> list[Tensor]:
    """Return the outputs Y, present_key, present_value and qk_matmul_output."""
    queries = split_heads(context[0], context.get_attribute("q_num_heads"))
    keys, values = (split_heads(context[i], context.get_attribute("kv_num_heads")) for i in (1, 2))
    if context.has_input(_PAST_KEY):
        keys = ops.concat([context[_PAST_KEY], keys], 2)
        values = ops.concat([context[_PAST_VALUE], values], 2)
    _, head_count, query_count, _ = queries.shape
    scaled, capped = compute_scores(context, queries, keys, context.get_attribute("scale"))
    bias = _build_bias(context, query_count, keys.shape[2])
    scores = softmax_input = capped if bias is None else ops.add(capped, bias)
    is_masked_row = bias and _find_masked_rows(context, bias)
    if bias and is_masked_row:  # A finite bias keeps NaN out of the gradient of those rows.
        softmax_input = ops.add(capped, ops.select(is_masked_row, 0, bias))
    probabilities = apply_softmax(softmax_input, [-1])
    result = ops.multiply_matrices(probabilities, repeat_heads(values, head_count))
    if is_masked_row:
        result, probabilities = (ops.select(is_masked_row, 0, x) for x in (result, probabilities))
    stages = (scaled, capped, scores, probabilities)
    stage = stages[context.require_attribute("qk_matmul_output_mode", *range(len(stages)))]
    return [merge_heads(result, context[0].rank), keys, values, stage]


def compute_scores(
    context: NodeContext, queries: Tensor, keys: Tensor, scale: float | None
) -> tuple[Tensor, Tensor]:
    """Return the scaled products of `queries` and `keys`, before and after the node's `softcap`."""
    keys = ops.transpose_last_axes(repeat_heads(keys, queries.shape[1]))
    scale = queries.shape[-1] ** -0.5 if scale is None else scale
    scaled = ops.mul(ops.multiply_matrices(queries, keys), scale)
    if cap := context.get_attribute("softcap"):
        return scaled, ops.mul(ops.apply_elementwise("tanh", ops.div(scaled, cap)), cap)
    return scaled, scaled


def _build_bias(context: NodeContext, query_count: int, key_count: int) -> Tensor | None:
    """Combine the mask, the causal and window bounds and the key counts into an additive bias."""
    conditions, bias = [], None
    if mask := context.get_optional_input(_MASK):
        fill = ops.make_constant(False if mask.dtype == "bool" else -math.inf, mask.dtype)
        if mask.shape[-1] < key_count:
            mask = ops.pad(mask, mask.rank - 1, 0, key_count - mask.shape[-1], fill)
        conditions, bias = ([mask], None) if mask.dtype == "bool" else ([], mask)
    key_positions = ops.make_range(key_count)
    offset = ops.make_size_scalar(
        context[_PAST_KEY].shape[2] if context.has_input(_PAST_KEY) else 0
    )
    if context.has_input(_KEY_COUNTS):
        key_counts = ops.reshape(context[_KEY_COUNTS], (-1, 1, 1, 1))
        offset = ops.sub(key_counts, ops.make_size_scalar(query_count))
        conditions.append(ops.is_less(key_positions, key_counts))
    query_positions = ops.add(ops.reshape(ops.make_range(query_count), (query_count, 1)), offset)
    left, right = (context.get_attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if context.get_attribute("is_causal") else right
    if left >= 0:
        conditions.append(ops.is_less(ops.sub(query_positions, left + 1), key_positions))
    if right >= 0:
        conditions.append(ops.is_less(key_positions, ops.add(query_positions, right + 1)))
    if not conditions:
        return bias
    is_visible = functools.reduce(functools.partial(ops.apply_elementwise, "and"), conditions)
    return ops.select(is_visible, bias or 0, -math.inf)


def _find_masked_rows(context: NodeContext, bias: Tensor) -> Tensor | None:
    """Return where a query has no visible key, or None if that cannot occur.

    As in ONNX Runtime, the lowest finite float masks a key like -inf.
    """
    has_window = context.get_attribute("left_window_size", -1) >= 0
    if not (has_window or context.has_input(_MASK) or context.has_input(_KEY_COUNTS)):
        return None
    is_visible = ops.select(ops.apply_elementwise("less_equal", bias, LOWEST_FLOAT), 0, 1)
    is_masked = ops.is_equal(ops.reduce("max", is_visible, [-1]), 0)
    return is_masked if is_masked.value is None or is_masked.value.any() else None


@register_lowering("RotaryEmbedding", max_version=23)
def lower_rotary_embedding(context: NodeContext) -> Tensor:
    """Rotate pairs of each head's features by the angles of their position (RoPE)."""
    x = split_heads(context[0], context.get_attribute("num_heads"))
    rotary_size = context.get_attribute("rotary_embedding_dim") or x.shape[-1]
    cos, sin = context[1], context[2]
    if context.has_input(3):
        cos, sin = (ops.take(table, context[3], 0) for table in (cos, sin))
    rotated = rotate_heads(x, cos, sin, rotary_size, bool(context.get_attribute("interleaved")))
    return merge_heads(rotated, context[0].rank)


def rotate_heads(
    x: Tensor, cos: Tensor, sin: Tensor, rotary_size: int, is_interleaved: bool
) -> Tensor:
    """Rotate the first `rotary_size` features. `cos` and `sin` are [batch, tokens, pairs]."""
    cos, sin = (ops.reshape(t, (t.shape[0], 1, *t.shape[1:])) for t in (cos, sin))
    half = rotary_size // 2
    parts = (slice(0, half), slice(half, rotary_size))
    if is_interleaved:
        parts = (slice(0, rotary_size, 2), slice(1, rotary_size, 2))
    first, second = (ops.slice_axis(x, -1, part) for part in parts)
    rotated = [
        ops.sub(ops.mul(first, cos), ops.mul(second, sin)),
        ops.add(ops.mul(first, sin), ops.mul(second, cos)),
    ]
    if is_interleaved:
        pairs = ops.concat([ops.reshape(part, (*part.shape, 1)) for part in rotated], -1)
        rotated = [ops.reshape(pairs, (*x.shape[:-1], rotary_size))]
    return ops.concat([*rotated, ops.slice_axis(x, -1, slice(rotary_size, None))], -1)


def split_heads(x: Tensor, head_count: int | None) -> Tensor:
    """Return [batch, heads, tokens, head_size] from that or from [batch, tokens, features]."""
    if x.rank == 4:
        return x
    split = ops.reshape(x, (*x.shape[:2], head_count or 0, -1))
    return ops.transpose(split, _SWAP_HEADS_AND_TOKENS)


def merge_heads(x: Tensor, rank: int) -> Tensor:
    """Invert `split_heads` for an input of `rank`."""
    if rank == 4:
        return x
    return ops.reshape(ops.transpose(x, _SWAP_HEADS_AND_TOKENS), (x.shape[0], x.shape[2], -1))


def repeat_heads(x: Tensor, head_count: int) -> Tensor:
    """Repeat each key or value head for its group of query heads."""
    batch_size, group_count, *matrix_shape = x.shape
    grouped = ops.reshape(x, (batch_size, group_count, 1, *matrix_shape))
    repeated = ops.expand(grouped, (1, 1, head_count // group_count, 1, 1))
    return ops.reshape(repeated, (batch_size, head_count, *matrix_shape))
