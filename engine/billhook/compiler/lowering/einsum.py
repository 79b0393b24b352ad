"""Lowering of Einsum to transposes, reductions and batched matrix multiplications."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from billhook.compiler import ops
from billhook.compiler.ir import Tensor, WeightGemm
from billhook.compiler.lowering.matmul import make_pointwise_window
from billhook.compiler.lowering.registry import NodeContext, register_lowering

ELLIPSIS = "..."


@dataclass(frozen=True)
class _LabeledTensor:
    """A tensor with one label per axis. An ellipsis's axes are labeled "-1", "-2", and so on."""

    tensor: Tensor
    labels: list[str]

    def get_sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def permute(self, labels: Sequence[str]) -> Tensor:
        return ops.transpose(self.tensor, [self.labels.index(label) for label in labels])

    def sum_unused(self, used_labels: set[str]) -> _LabeledTensor:
        labels = [label for label in self.labels if label in used_labels]
        axes = [axis for axis, label in enumerate(self.labels) if label not in used_labels]
        total = ops.reduce("sum", self.tensor, axes)
        return _LabeledTensor(ops.reshape(total, self.get_sizes(labels)), labels)


@register_lowering("Einsum", max_version=28)
def lower_einsum(context: NodeContext) -> Tensor:
    """Contract the operands from left to right. A label repeated in one operand falls back."""
    equation = context.get_attribute("equation").replace(" ", "")
    left_side, arrow, output_term = equation.partition("->")
    operands = [
        _LabeledTensor(x, _parse_labels(term, x.rank - len(term.replace(ELLIPSIS, ""))))
        for x, term in zip(context.get_inputs(), left_side.split(","), strict=True)
    ]
    if any(not len(set(x.labels)) == len(x.labels) == x.tensor.rank for x in operands):
        raise context.make_error(f"equation={equation} must have one distinct label per axis")
    if not arrow:
        unique_letters = sorted(c for c in left_side if c.isalpha() and left_side.count(c) == 1)
        output_term = ELLIPSIS + "".join(unique_letters)
    ellipsis_rank = len({label for x in operands for label in x.labels if not label.isalpha()})
    output_labels = _parse_labels(output_term, ellipsis_rank)
    result = operands[0]
    for index, operand in enumerate(operands[1:], 1):
        later_labels = (label for x in operands[index + 1 :] for label in x.labels)
        result = _contract(context, index, result, operand, {*output_labels, *later_labels})
    return result.sum_unused(set(output_labels)).permute(output_labels)


def _parse_labels(term: str, ellipsis_rank: int) -> list[str]:
    before, ellipsis, after = term.partition(ELLIPSIS)
    return [*before, *map(str, range(-ellipsis_rank, 0) if ellipsis else ()), *after]


def _contract(
    context: NodeContext, index: int, a: _LabeledTensor, b: _LabeledTensor, kept_labels: set[str]
) -> _LabeledTensor:
    """Multiply `a` by `b`, which is input `index`, and sum over the labels that are not kept."""
    a, b = a.sum_unused(kept_labels | set(b.labels)), b.sum_unused(kept_labels | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept_labels]
    inner = [label for label in a.labels if label not in kept_labels]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    inner_shape = ops.broadcast_shapes(a.get_sizes(inner), b.get_sizes(inner))
    row_shape, column_shape = a.get_sizes(rows), b.get_sizes(columns)
    depth, column_count = math.prod(inner_shape), math.prod(column_shape)
    left = ops.expand(a.permute(batch + rows + inner), inner_shape)
    right = ops.expand(b.permute(batch + inner + columns), (*inner_shape, *column_shape))
    right = ops.reshape(right, (*b.get_sizes(batch), depth, column_count))
    if not batch and (matrix := right.value) is not None and left.dtype == "float32":
        left = ops.reshape(left, (*row_shape, depth))
        layout_key = (context.get_attribute("equation"), index, depth)
        weights = context.lowerer.get_packed_weights(
            context.get_value(index), layout_key, lambda: matrix.T[None]
        )
        gemm = WeightGemm(weights, len(rows), make_pointwise_window(left.shape, len(rows)))
        result = ops.make_tensor(gemm, [left], (*row_shape, column_count), left.dtype)
    else:
        left = ops.reshape(left, (*a.get_sizes(batch), math.prod(row_shape), depth))
        result = ops.multiply_matrices(left, right)
    shape = (*result.shape[: len(batch)], *row_shape, *column_shape)
    return _LabeledTensor(ops.reshape(result, shape), batch + rows + columns)
