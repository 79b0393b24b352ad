"""Helpers for the passes that replace some tensors of a graph and copy the others."""

from collections.abc import Callable, Mapping, Sequence

from billhook.compiler import ir as op
from billhook.compiler import ops
from billhook.compiler.ir import Tensor, sort_topologically

type Rewritten = Mapping[Tensor, Tensor]
"""The replacement of each tensor that has been visited."""


def rewrite_tensors(
    outputs: Mapping[str, Tensor], rewrite: Callable[[Tensor, Rewritten], Tensor | None]
) -> dict[str, Tensor]:
    """Visit the graph in order, and copy each tensor for which `rewrite` returns None.

    Copying keeps the topological order, which is the order of execution.
    """
    rewritten: dict[Tensor, Tensor] = {}
    for tensor in sort_topologically(outputs.values()):
        rewritten[tensor] = rewrite(tensor, rewritten) or copy_tensor(
            tensor, [rewritten[source] for source in tensor.inputs]
        )
    return {name: rewritten[tensor] for name, tensor in outputs.items()}


def copy_tensor(tensor: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Return `tensor` applied to `inputs`. Consecutive reshapes are merged."""
    if isinstance(tensor.op, op.Reshape):
        return ops.reshape(inputs[0], tensor.shape)
    return Tensor(tensor.op, tuple(inputs), tensor.shape, tensor.dtype, tensor.node)


def find_prologue(tensors: Sequence[Tensor]) -> set[Tensor]:
    """Return those of the sorted `tensors` that depend on no GEMM: masks, positions, embeddings."""
    prologue: set[Tensor] = set()
    for tensor in tensors:
        is_gemm = isinstance(tensor.op, op.GemmOp | op.Attention)
        if not is_gemm and prologue.issuperset(tensor.inputs):
            prologue.add(tensor)
    return prologue
