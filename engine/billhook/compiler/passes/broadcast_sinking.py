"""Computes masks before they are broadcast.

Exporters expand a padding mask to [batch, 1, queries, keys] and then convert it to a bias. This
pass moves the expansion after those operations, where attention absorbs it as a zero stride.
"""

from collections.abc import Mapping

import numpy as np

from billhook.compiler import ir as op
from billhook.compiler import ops
from billhook.compiler.ir import Tensor, sort_topologically
from billhook.compiler.passes.rewriting import Rewritten, find_prologue, rewrite_tensors
from billhook.compiler.symbolic import is_always


def sink_broadcasts(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `outputs` with each elementwise operation before all GEMMs at its smallest shape."""
    prologue = find_prologue(sort_topologically(outputs.values()))

    def shrink_tensor(tensor: Tensor, rewritten: Rewritten) -> Tensor | None:
        if tensor not in prologue or not isinstance(tensor.op, op.Elementwise):
            return None
        inputs = [_strip_broadcast(rewritten[source]) for source in tensor.inputs]
        if tensor.op.operation == "less_equal" and _is_zero(inputs[0]) and _is_index(inputs[1]):
            return ops.expand(ops.make_constant(True), tensor.shape)  # Hugging Face's `query >= 0`.
        shape = ops.broadcast_shapes(*(source.shape for source in inputs))
        if shape == tensor.shape:
            return None
        result = Tensor(tensor.op, tuple(inputs), shape, tensor.dtype, tensor.node)
        return ops.expand(result, tensor.shape)

    return rewrite_tensors(outputs, shrink_tensor)


def _strip_broadcast(x: Tensor) -> Tensor:
    while isinstance(x.op, op.Expand):
        x = x.inputs[0]
    if (
        x.dtype == "bool"
        and x.value is not None
        and x.size > 1
        and np.all(x.value == x.value.flat[0])
    ):
        return ops.make_constant(x.value.flat[0])
    return x


def _is_zero(x: Tensor) -> bool:
    return x.value is not None and not x.value.any()


def _is_index(x: Tensor) -> bool:
    """Return whether `x` is a non-negative integer, computed from ranges and sizes."""
    match x.op:
        case op.Constant(array):
            return x.dtype == "int64" and 0 <= array.min() <= array.max() < 2**31
        case op.Sizes(values):
            return all(is_always(size >= 0) for size in values.flat)
        case op.Reshape() | op.Slice() | op.Expand() | op.Elementwise("add"):
            return all(map(_is_index, x.inputs))
    return False
