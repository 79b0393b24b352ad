"""Converts a fusion group to the terms that its kernel evaluates, and to its step's metadata."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from billhook.compiler.ir import Elementwise, PackInt8x4, Reduce, Take, Tensor
from billhook.compiler.passes.fusion import FusionGroup
from billhook.compiler.schedule.layout import View
from billhook.compiler.schedule.steps import FusedExpression, KernelOperand
from billhook.compiler.step_metadata import StepMetadata
from billhook.graph.layers import GEMM_OPERANDS
from billhook.kernels.expression import Term


def build_expression(
    group: FusionGroup, views: Mapping[Tensor, View], get_operand_view: Callable[[Tensor], View]
) -> FusedExpression:
    """Return the expression of `group`. Its GEMM, if it has one, is the first operand.

    `get_operand_view` gives the view through which a tensor is loaded, and `views` the stored
    view of a gather's table.
    """
    terms: list[Term] = []
    operands: list[KernelOperand] = []
    term_indexes: dict[Tensor, int] = {}

    def add_term(tensor: Tensor) -> int:
        if tensor not in term_indexes:
            is_fused = tensor in group.members
            if is_fused and isinstance(tensor.op, Elementwise | Reduce):
                arguments = tuple(add_term(source) for source in tensor.inputs)
                terms.append(Term(tensor.op.operation, tensor.dtype, arguments))
            elif is_fused and isinstance(tensor.op, Take):
                index_term = add_term(tensor.inputs[1])
                terms.append(Term("take", tensor.dtype, (index_term,), len(operands)))
                table = views[tensor.inputs[0]]
                operands.append(_make_table_operand(tensor, tensor.op.axis, table, group))
            else:
                terms.append(Term("load", tensor.dtype, operand=len(operands)))
                operands.append(KernelOperand(get_operand_view(tensor)))
            term_indexes[tensor] = len(terms) - 1
        return term_indexes[tensor]

    if group.gemm is not None:
        add_term(group.gemm)
    add_term(group.root.inputs[0] if isinstance(group.root.op, PackInt8x4) else group.root)
    return FusedExpression(tuple(terms), tuple(operands))


def _make_table_operand(take: Tensor, axis: int, table: View, group: FusionGroup) -> KernelOperand:
    """Return the table at index 0 of `axis`, with the axes of the indexes in place of that one."""
    index_rank = take.rank - table.array.ndim + 1
    key = (*[slice(None)] * axis, 0, *[np.newaxis] * index_rank)
    first_entry = table.transform(lambda array: array[key]).broadcast(group.shape)
    return KernelOperand(first_entry, table.strides[axis], table.array.shape[axis])


def build_step_metadata(
    members: Iterable[Tensor], kernel_name: str, gemm: Tensor | None = None
) -> StepMetadata:
    """List the ONNX nodes of `members`. A GEMM's node counts only in the step that multiplies."""
    nodes = (tensor.node for tensor in sorted(members, key=lambda tensor: tensor.serial))
    other_nodes = [node for node in nodes if node is not None and node.op_type not in GEMM_OPERANDS]
    gemm_nodes = [gemm.node] if gemm is not None and gemm.node is not None else []
    return StepMetadata(tuple(dict.fromkeys(gemm_nodes + other_nodes)), kernel_name)
