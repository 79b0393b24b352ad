"""Decompose ONNX Runtime's Attention, MultiHeadAttention and RotaryEmbedding.

Shapes in this file: B batch, N heads, S queries, T keys including the cache, H head size.
"""

import itertools
import math

import numpy as np
import onnx_ir as ir

from billhook.graph.conversions.decomposition import Decomposer, Outputs, UnsupportedFusionError

MAX_INDEX = np.iinfo(np.int64).max
MIN_FLOAT32 = np.finfo(np.float32).min


def decompose_attention(decomposer: Decomposer) -> Outputs:
    """Decompose Attention: one projection to queries, keys and values, then attention."""
    emit, attributes = decomposer.emit, decomposer.node.attributes
    x, weight = decomposer.get_required_inputs(2)
    bias, mask, past, attention_bias, past_length = map(decomposer.get_input, range(2, 7))
    if past_length or attributes.get_int("do_rotary"):
        raise UnsupportedFusionError
    sizes = attributes.get_ints("qkv_hidden_sizes") or [decomposer.infer_last_size(weight) // 3] * 3
    projected = decomposer.emit_sum(decomposer.emit_main("MatMul", x, weight), bias)
    query, key, value = (
        _split_heads(decomposer, emit("Slice", projected, [start], [end], [-1]), end - start)
        for start, end in itertools.pairwise([0, *itertools.accumulate(sizes)])
    )
    if past:  # [2, B, N, cached keys, H]
        key = emit("Concat", emit("Gather", past, 0), key, axis=2)
        value = emit("Concat", emit("Gather", past, 1), value, axis=2)
    output = _emit_attention(
        decomposer, query, key, value, mask, attention_bias, sizes[0], sizes[2]
    )
    present = (decomposer.emit_unsqueeze(tensor, 0) for tensor in (key, value))
    return [output, emit("Concat", *present, axis=0)]


def decompose_multi_head_attention(decomposer: Decomposer) -> Outputs:
    """Decompose MultiHeadAttention with separate queries, keys and values."""
    emit = decomposer.emit
    inputs = decomposer.get_required_inputs(3)
    bias, mask, attention_bias, past_key, past_value, past_length = map(
        decomposer.get_input, range(3, 9)
    )
    head_count = decomposer.node.attributes.get_int("num_heads", 1)
    ranks = [decomposer.infer_rank(value) for value in inputs]
    if past_length or ranks not in ([3, 3, 3], [3, 4, 4]) or (ranks[1] == 4 and past_key):
        raise UnsupportedFusionError
    heads: list[ir.Value] = []
    sizes: list[int] = []
    for value, rank in zip(inputs, ranks, strict=True):
        # Keys and values of rank 4 are a cross-attention cache: already split, with their bias.
        size, start = (
            decomposer.infer_last_size(value) * (head_count if rank == 4 else 1),
            sum(sizes),
        )
        if rank == 3 and bias:
            value = emit("Add", value, emit("Slice", bias, [start], [start + size]))
        heads.append(_split_heads(decomposer, value, size) if rank == 3 else value)
        sizes.append(size)
    query, key, value = heads
    if past_key and past_value:
        key, value = (
            emit("Concat", past_key, key, axis=2),
            emit("Concat", past_value, value, axis=2),
        )
    output = _emit_attention(
        decomposer, query, key, value, mask, attention_bias, sizes[0], sizes[2]
    )
    return [output, key, value] if ranks[1] == 3 else [output]


def _split_heads(decomposer: Decomposer, x: ir.Value, hidden_size: int) -> ir.Value:
    """Return `x` [B, S, hidden_size] as [B, N, S, H]."""
    head_count = decomposer.node.attributes.get_int("num_heads", 0)
    if head_count < 1 or hidden_size < 1 or hidden_size % head_count:
        raise UnsupportedFusionError
    heads = decomposer.emit("Reshape", x, [0, 0, head_count, hidden_size // head_count])
    return decomposer.emit("Transpose", heads, perm=[0, 2, 1, 3])


def _emit_attention(
    decomposer: Decomposer,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    mask: ir.Value | None,
    attention_bias: ir.Value | None,
    query_size: int,
    value_size: int,
) -> ir.Value:
    """Return softmax(scale * query key^T + biases) value, as [B, S, value_size]."""
    emit, attributes = decomposer.emit, decomposer.node.attributes
    head_size = query_size // attributes.get_int("num_heads", 1)
    scale = attributes.get_float("scale") or 1 / math.sqrt(head_size)
    scores = emit("Mul", emit("MatMul", query, emit("Transpose", key, perm=[0, 1, 3, 2])), scale)
    key_count = decomposer.emit_size(key, 2)
    key_positions = emit("Range", 0, key_count, 1)
    mask_bias = None
    if mask:
        is_visible = _emit_padding_mask(decomposer, mask, key_positions)
        mask_bias = emit("Where", is_visible, 0.0, attributes.get_float("mask_filter_value", -1e4))
    if attributes.get_int("unidirectional"):
        first_query = emit("Sub", key_count, decomposer.emit_size(query, 2))
        query_positions = decomposer.emit_unsqueeze(emit("Range", first_query, key_count, 1), 1)
        is_future = emit("Greater", key_positions, query_positions)
        mask_bias = emit("Where", is_future, MIN_FLOAT32, mask_bias or 0.0)
    probabilities = emit("Softmax", decomposer.emit_sum(scores, attention_bias, mask_bias), axis=3)
    heads = emit("Transpose", emit("MatMul", probabilities, value), perm=[0, 2, 1, 3])
    return emit("Reshape", heads, [0, 0, value_size])


def _emit_padding_mask(decomposer: Decomposer, mask: ir.Value, key_positions: ir.Value) -> ir.Value:
    """Return True where a key is visible, in a shape that broadcasts to [B, N, S, T].

    `mask` is [B, T], [B, S, T], the end of each sample [B], or the ends and then the starts [2B].
    """
    emit, unsqueeze = decomposer.emit, decomposer.emit_unsqueeze
    producer = mask.producer()
    is_token_count = producer is not None and producer.op_type == "ReduceSum"
    rank = decomposer.infer_rank(mask)
    mask = emit("Cast", mask, to=ir.DataType.INT64)
    if rank in (2, 3):
        return unsqueeze(emit("Greater", mask, 0), *range(1, 5 - rank))
    if rank != 1:
        raise UnsupportedFusionError
    if is_token_count:
        return emit("Less", key_positions, unsqueeze(mask, 1, 2, 3))
    batch_size = unsqueeze(decomposer.emit_size(decomposer.get_required_inputs(1)[0], 0), 0)
    bounds = emit("Concat", mask, emit("Sub", mask, mask), axis=0)  # Missing starts are 0.
    ends = emit("Slice", bounds, [0], batch_size)
    starts = emit("Slice", bounds, batch_size, emit("Mul", batch_size, 2))
    is_before_start = emit("Less", key_positions, unsqueeze(starts, 1, 2, 3))
    is_before_end = emit("Less", key_positions, unsqueeze(ends, 1, 2, 3))
    return emit("And", is_before_end, emit("Not", is_before_start))


def decompose_rotary_embedding(decomposer: Decomposer) -> Outputs:
    """Decompose RotaryEmbedding (RoPE) of [B, S, N * H] or [B, N, S, H] at positions [B, S]."""
    emit, attributes = decomposer.emit, decomposer.node.attributes
    x, positions, cosine_table, sine_table = decomposer.get_required_inputs(4)
    half_size, rank = decomposer.infer_last_size(cosine_table), decomposer.infer_rank(x)
    last_size = decomposer.infer_last_size(x)
    if (
        decomposer.infer_rank(positions) != 2
        or attributes.get_int("interleaved")
        or attributes.get_int("is_packed_batching")
        or attributes.get_int("rotary_embedding_dim")
        or last_size % (2 * half_size or 1)
    ):
        raise UnsupportedFusionError
    if rank == 3:
        x = emit("Reshape", x, [0, 0, last_size // (2 * half_size), 2 * half_size])
    cosine, sine = (
        decomposer.emit_unsqueeze(emit("Gather", table, positions), 2 if rank == 3 else 1)
        for table in (cosine_table, sine_table)
    )
    first = emit("Slice", x, [0], [half_size], [3])
    second = emit("Slice", x, [half_size], [MAX_INDEX], [3])
    rotated = emit(
        "Concat",
        emit("Sub", emit("Mul", first, cosine), emit("Mul", second, sine)),
        emit("Add", emit("Mul", second, cosine), emit("Mul", first, sine)),
        axis=3,
    )
    return [emit("Reshape", rotated, [0, 0, last_size]) if rank == 3 else rotated]
