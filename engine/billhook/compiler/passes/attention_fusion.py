"""Replaces `softmax(f(Q K^T)) V` by the Attention primitive, for any elementwise chain `f`.

The match is on primitives, so it covers ONNX's Attention and each exporter's decomposition:
scales on Q, K or the scores; additive, selecting and multiple masks; soft caps; heads merged into
the batch; repeated key-value heads; PyTorch's replacement of NaN probabilities. It declines if:

- the scores or probabilities have another consumer, or are an output;
- anything but that replacement lies between the softmax and the second multiplication;
- a head has more than `MAX_HEAD_SIZE` features, or a number that depends on the input shapes.

It runs after autodiff, slice pushdown and batch splitting, which all work on the decomposed form.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from billhook.compiler import ir as op
from billhook.compiler import ops
from billhook.compiler.ir import Shape, Tensor, sort_topologically
from billhook.compiler.passes.rewriting import Rewritten, rewrite_tensors
from billhook.compiler.symbolic import is_static
from billhook.kernels.attention import MAX_HEAD_SIZE
from billhook.kernels.expression import Term

MAX_SCORE_OPERATIONS = 12
# A larger factor stays in the score expression, where it cannot overflow the queries.
MAX_FOLDED_SCALE = 16

_MONOTONIC_OPERATIONS = ("add", "where", "max", "min", "tanh")


@dataclass(frozen=True)
class _AttentionMatch:
    score_chain: list[Tensor]
    """From the product of queries and keys to the input of the softmax."""
    values: Tensor
    zeroes_nan_rows: bool


def fuse_attention(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `outputs` with each attention pattern replaced by one primitive."""
    tensors = sort_topologically(outputs.values())
    consumers: dict[Tensor, set[Tensor | None]] = defaultdict(set)
    for tensor in tensors:
        for source in tensor.inputs:
            consumers[source].add(tensor)
    for tensor in outputs.values():
        consumers[tensor].add(None)
    matches = {x: match for x in tensors if (match := _match_attention(x, consumers))}
    if not matches:
        return dict(outputs)

    def replace_match(tensor: Tensor, rewritten: Rewritten) -> Tensor | None:
        return _build_attention(tensor, matches[tensor], rewritten) if tensor in matches else None

    return rewrite_tensors(outputs, replace_match)


def _match_attention(
    result: Tensor, consumers: Mapping[Tensor, set[Tensor | None]]
) -> _AttentionMatch | None:
    if not isinstance(result.op, op.BatchMatMul):
        return None
    visited: set[Tensor | None] = {result}

    def match(tensor: Tensor | None, *operations: str) -> Sequence[Tensor | None]:
        """Return the inputs of `tensor` if it applies one of `operations`, else Nones."""
        while tensor and _is_batch_reshape(tensor):
            visited.add(tensor)
            tensor = tensor.inputs[0]
        if not tensor or getattr(tensor.op, "operation", None) not in operations:
            return [None] * 3
        if isinstance(tensor.op, op.Reduce) and tensor.op.axes != (tensor.rank - 1,):
            return [None] * 3
        visited.add(tensor)
        return [*tensor.inputs, None, None][:3]

    probabilities: Tensor | None = result.inputs[0]
    is_nan, replacement, selected = match(probabilities, "where")
    if selected:
        left, right, _ = match(match(is_nan, "not")[0], "equal")
        if not (left is right is selected and _get_scalar(replacement) == 0):
            return None
        probabilities = selected
    exponentials, total, _ = match(probabilities, "div")
    if not exponentials:
        exponentials, reciprocal, _ = match(probabilities, "mul")
        one, total, _ = match(reciprocal, "div")
        total = total if _get_scalar(one) == 1 else None
    scores, maximum, _ = match(match(exponentials, "exp")[0], "sub")
    if not scores or match(maximum, "reduce_max")[0] is not scores:
        return None
    if match(total, "reduce_sum")[0] is not exponentials:
        return None
    chain = _find_score_chain(scores, MAX_SCORE_OPERATIONS)
    if not chain:
        return None
    visited.update(chain)
    head_sizes = (chain[0].inputs[0].shape[-1], result.shape[-1])
    if not is_static(*head_sizes) or max(head_sizes) > MAX_HEAD_SIZE or result.inputs[1] in visited:
        return None
    if any(not consumers[x] <= visited for x in visited if x and x is not result):
        return None
    operands = [x for link in chain[1:] for x in link.inputs if x in chain]
    has_one_batch_shape = len(_get_operand_batch_shapes(chain)) <= 1
    if len(operands) != len(chain) - 1 or not has_one_batch_shape:
        return None
    return _AttentionMatch(chain, result.inputs[1], zeroes_nan_rows=selected is not None)


def _is_batch_reshape(tensor: Tensor) -> bool:
    """Return whether `tensor` only regroups the axes before the last two."""
    is_reshape = isinstance(tensor.op, op.Reshape) and tensor.rank >= 2
    return is_reshape and tensor.shape[-2:] == tensor.inputs[0].shape[-2:]


def _get_scalar(tensor: Tensor | None) -> float | None:
    if tensor is None or tensor.value is None or tensor.size != 1:
        return None
    return float(tensor.value.item())


def _find_score_chain(tensor: Tensor, max_length: int) -> list[Tensor] | None:
    """Return the elementwise operations from a BatchMatMul to `tensor`, with both ends."""
    if isinstance(tensor.op, op.BatchMatMul):
        return [tensor]
    is_link = isinstance(tensor.op, op.Elementwise) or _is_batch_reshape(tensor)
    for source in tensor.inputs if is_link and max_length else ():
        if source.size == tensor.size and (chain := _find_score_chain(source, max_length - 1)):
            return [*chain, tensor]
    return None


def _get_operand_batch_shapes(chain: list[Tensor]) -> set[Shape]:
    """Return the shapes of the scores' batch axes wherever an operand varies along them."""
    return {
        link.shape[:-2]
        for link in chain[1:]
        for x in link.inputs
        if x not in chain and any(size != 1 for size in x.shape[:-2])
    }


def _get_scale(tensor: Tensor) -> tuple[Tensor, float] | None:
    """Return `x` and `factor` if `tensor` is `x` times, or divided by, a positive constant."""
    if tensor.op not in (op.Elementwise("mul"), op.Elementwise("div")):
        return None
    x, other = tensor.inputs
    if tensor.op == op.Elementwise("mul") and _get_scalar(x) is not None:
        x, other = other, x
    factor = _get_scalar(other)
    if factor is None or not factor > 0 or x.rank != tensor.rank:
        return None
    return x, factor if tensor.op == op.Elementwise("mul") else 1 / factor


def _strip_operand(x: Tensor, is_transposed: bool, strips_scale: bool) -> tuple[Tensor, float]:
    """Skip the views and scales that would be copies. Return [..., tokens, size] and the scale."""
    scale = 1.0
    while True:
        last_axes_swapped = op.Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2))
        scaled = _get_scale(x) if strips_scale and not x.follows_gemm else None
        if scaled and scale * scaled[1] <= MAX_FOLDED_SCALE:
            x, scale = scaled[0], scale * scaled[1]
        elif _is_batch_reshape(x):
            x = x.inputs[0]
        elif x.op == last_axes_swapped:
            x, is_transposed = x.inputs[0], not is_transposed
        else:
            return ops.transpose_last_axes(x) if is_transposed else x, scale


def _ungroup_heads(x: Tensor, batch_shape: Shape) -> Tensor | None:
    """Return the distinct heads of `x`, if it repeats each for a group of the last batch axis."""
    expanded = x.inputs[0] if isinstance(x.op, op.Transpose) else x
    if not isinstance(expanded.op, op.Expand) or x.rank != len(batch_shape) + 3 or not batch_shape:
        return None
    source = expanded.inputs[0]
    if source.shape != (*batch_shape[:-1], expanded.shape[-4], 1, *expanded.shape[-2:]):
        return None
    if isinstance(x.op, op.Transpose):
        if x.op.order[:-2] != tuple(range(x.rank - 2)):
            return None
        source = ops.transpose_last_axes(source)
    return ops.reshape(source, (*source.shape[:-3], *source.shape[-2:]))


def _build_attention(result: Tensor, match: _AttentionMatch, rewritten: Rewritten) -> Tensor:
    product, *links = match.score_chain
    queries, query_scale = _strip_operand(rewritten[product.inputs[0]], False, True)
    keys, key_scale = _strip_operand(rewritten[product.inputs[1]], True, True)
    values, _ = _strip_operand(rewritten[match.values], False, False)
    [batch_shape] = _get_operand_batch_shapes(match.score_chain) or [queries.shape[:-2]]
    scale, terms, has_mask = query_scale * key_scale, [Term("load", "float32")], True
    operands: list[Tensor] = []
    for link in links:
        if not isinstance(link.op, op.Elementwise):
            continue
        scaled = _get_scale(link)
        if scaled and len(terms) == 1 and scale * scaled[1] <= MAX_FOLDED_SCALE:
            scale *= scaled[1]
            continue
        score_index, arguments = len(terms) - 1, []
        for source in link.inputs:
            if source not in match.score_chain:
                terms.append(Term("load", source.dtype, operand=len(operands)))
                operands.append(_strip_broadcast(rewritten[source], len(batch_shape) + 2))
            arguments.append(score_index if source in match.score_chain else len(terms) - 1)
        terms.append(Term(link.op.operation, link.dtype, tuple(arguments)))
        has_mask &= link.dtype == "float32" and (
            link.op.operation in _MONOTONIC_OPERATIONS
            or (link.op.operation == "sub" and arguments[0] == score_index)
            or (scaled is not None and all(x.size == 1 for x in operands))
        )
    has_mask &= any(x.shape[-1] != 1 for x in operands)
    distinct = [_ungroup_heads(x, batch_shape) for x in (keys, values)]
    if distinct[0] and distinct[1] and distinct[0].shape[:-2] == distinct[1].shape[:-2]:
        keys, values = distinct[0], distinct[1]
    else:
        keys, values = (ops.reshape(x, (*batch_shape, *x.shape[-2:])) for x in (keys, values))
    queries = ops.reshape(queries, (*batch_shape, *queries.shape[-2:]))
    primitive = op.Attention(scale, tuple(terms), has_mask, match.zeroes_nan_rows)
    shape = (*queries.shape[:-1], values.shape[-1])
    attention = Tensor(primitive, (queries, keys, values, *operands), shape, "float32", result.node)
    return ops.reshape(attention, result.shape)


def _strip_broadcast(x: Tensor, rank: int) -> Tensor:
    """Return a score operand with `rank` axes, and without the Expand that the kernel implies."""
    while isinstance(x.op, op.Expand):
        x = x.inputs[0]
    return ops.reshape(x, ((1,) * rank + x.shape)[-rank:])
