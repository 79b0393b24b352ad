"""The run-time tables with which `token_packing` moves the live tokens of a batch to the front."""

from collections.abc import Sequence
from dataclasses import dataclass

from billhook.compiler import ir as op
from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.kernels.attention import TokenSpan
from billhook.kernels.attention_tile import MASKED_BIAS, VISIBLE_SCORE


@dataclass(frozen=True)
class TokenTables:
    """Each sample's span runs from its first live token to its last."""

    spans: Tensor
    """int32 [batch, 4]: a `TokenSpan` for each sample."""
    source_indexes: Tensor
    """[batch * tokens]: for each packed column, its token's index in the flattened batch."""
    packed_indexes: Tensor
    """[batch, tokens]: each token's packed column, or 0 outside the span."""
    is_in_span: Tensor
    """[batch, tokens]"""


def find_visible_keys(attention: Tensor) -> Tensor:
    """Return bool [batch or 1, keys]: whether some query may give the key a nonzero probability.

    This is the criterion by which the kernel skips keys, applied to the bias alone.
    """
    assert isinstance(attention.op, op.Attention)
    operands, values = attention.inputs[3:], [ops.make_constant(0, "float32")]
    for term in attention.op.score_terms[1:]:
        if term.operation == "load":
            values.append(operands[term.operand])
        elif term.operation == "tanh" and values[term.arguments[0]].value is not None:
            values.append(values[0])  # A soft cap is bounded, so it masks nothing.
        else:
            arguments = (values[index] for index in term.arguments)
            values.append(ops.apply_elementwise(term.operation, *arguments, dtype=term.dtype))
    bias = values[-1]
    has_visible_key = ops.is_less(VISIBLE_SCORE, ops.reduce("max", bias, [-1]))
    is_masked = ops.apply_elementwise("less_equal", bias, MASKED_BIAS)
    is_visible = ops.select(ops.apply_elementwise("and", is_masked, has_visible_key), 0, 1)
    visibility = ops.reduce("max", is_visible, range(1, bias.rank - 1))
    return ops.is_less(0, ops.reshape(visibility, (bias.shape[0], bias.shape[-1])))


def build_token_tables(
    live_masks: Sequence[Tensor], batch_size: int, token_count: int
) -> TokenTables:
    """Return the tables for the union of `live_masks`, which broadcast to [batch, tokens]."""
    is_live = live_masks[0]
    for mask in live_masks[1:]:
        is_live = ops.apply_elementwise("or", is_live, mask)
    is_live = ops.expand(is_live, (batch_size, token_count))
    positions, samples, columns = (
        ops.cast(ops.make_range(size), "int32")
        for size in (token_count, batch_size, batch_size * token_count)
    )
    row_size = ops.make_size_scalar(token_count, "int32")
    start = ops.reduce("min", ops.select(is_live, positions, row_size), [1])
    stop = ops.reduce("max", ops.select(is_live, ops.add(positions, 1), 0), [1])
    start, stop = (ops.reshape(bound, (batch_size,)) for bound in (start, stop))
    packed_stop = ops.accumulate_sum(ops.sub(stop, start))
    total_count = ops.expand(ops.slice_axis(packed_stop, 0, slice(-1, None)), (batch_size,))
    packed_offset = ops.sub(packed_stop, stop)
    span = TokenSpan(
        *(ops.reshape(x, (batch_size, 1)) for x in (total_count, start, stop, packed_offset))
    )
    is_in_span = ops.apply_elementwise(
        "and",
        ops.apply_elementwise("less_equal", span.start, positions),
        ops.is_less(positions, span.stop),
    )
    packed_indexes = ops.select(is_in_span, ops.add(positions, span.packed_offset), 0)
    # A column belongs to the one sample whose packed range contains it.
    shifted = ops.sub(columns, span.packed_offset)
    is_in_sample = ops.apply_elementwise(
        "and",
        ops.apply_elementwise("less_equal", span.start, shifted),
        ops.is_less(shifted, span.stop),
    )
    sample_offsets = ops.reshape(ops.mul(samples, row_size), (batch_size, 1))
    sources = ops.reduce("max", ops.select(is_in_sample, ops.add(shifted, sample_offsets), 0), [0])
    source_indexes = ops.reshape(sources, (batch_size * token_count,))
    return TokenTables(ops.concat(span, 1), source_indexes, packed_indexes, is_in_span)
