"""Slice pushdown: computes only the part of a tensor that its consumers read.

A classifier on a transformer reads only the first token, so its last layers run on that alone.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from billhook.compiler import ir as op
from billhook.compiler.ir import Slice, Tensor, sort_topologically
from billhook.compiler.ops import slice_axis
from billhook.compiler.strided_array import resolve_slice


def push_down_slices(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `outputs` with each slice moved as far toward the inputs as it can go."""
    tensors = sort_topologically(outputs.values())
    slices = _find_read_slices(tensors, set(outputs.values()))
    if not slices:
        return dict(outputs)
    rewritten: dict[Tensor, Tensor] = {}
    for tensor in tensors:
        if isinstance(tensor.op, Slice) and tensor.inputs[0] in slices:
            rewritten[tensor] = rewritten[tensor.inputs[0]]
            continue
        primitive, shape, inputs = tensor.op, list(tensor.shape), []
        for index, source in enumerate(tensor.inputs):
            needed = (
                None if source in slices else _get_input_slice(tensor, index, slices.get(tensor))
            )
            source = rewritten[source]
            inputs.append(slice_axis(source, needed.axis, needed.part) if needed else source)
        if read := slices.get(tensor):
            _, shape[read.axis], _ = resolve_slice(read.part, shape[read.axis])
            if isinstance(primitive, op.WeightGemm):
                primitive = op.resize_axis(primitive, read.axis, shape[read.axis])
        rewritten[tensor] = Tensor(
            primitive, tuple(inputs), tuple(shape), tensor.dtype, tensor.node
        )
    return {name: rewritten[tensor] for name, tensor in outputs.items()}


def _find_read_slices(tensors: list[Tensor], outputs: set[Tensor]) -> dict[Tensor, Slice]:
    """Return the separable tensors whose consumers all read the same slice, with that slice."""
    requests: dict[Tensor, list[Slice | None]] = defaultdict(list)
    slices = {}
    for tensor in reversed(tensors):
        first, *others = requests[tensor] if tensor not in outputs else [None]
        if first and all(other == first for other in others) and _is_separable(tensor, first.axis):
            slices[tensor] = first
        for index, source in enumerate(tensor.inputs):
            if isinstance(tensor.op, Slice):
                requests[source].append(tensor.op)
            else:
                requests[source].append(_get_input_slice(tensor, index, slices.get(tensor)))
    return slices


def _get_input_slice(tensor: Tensor, input_index: int, read: Slice | None) -> Slice | None:
    """None stands for the whole input, as when it is broadcast along the axis."""
    axis = None if read is None else _find_input_axis(tensor, input_index, read.axis)
    return None if read is None or axis is None else Slice(axis, read.part)


def _find_input_axis(tensor: Tensor, input_index: int, axis: int) -> int | None:
    source = tensor.inputs[input_index]
    match tensor.op:
        case op.Transpose(order):
            return order[axis]
        case op.Reshape():
            key = math.prod(tensor.shape[:axis]), tensor.shape[axis]
            keys = [(math.prod(source.shape[:a]), size) for a, size in enumerate(source.shape)]
            return keys.index(key) if key in keys else None
        case op.BatchMatMul() if axis == tensor.rank - 1 - input_index:
            return None  # Rows come from the left operand alone, and columns from the right.
    source_axis = axis - tensor.rank + source.rank
    is_broadcast = source_axis < 0 or (source.shape[source_axis] == 1 != tensor.shape[axis])
    return None if is_broadcast else source_axis


def _is_separable(tensor: Tensor, axis: int) -> bool:
    match tensor.op:
        case op.Elementwise() | op.Transpose() | op.Expand() | op.BatchMatMul():
            return True
        case op.Reshape():
            return _find_input_axis(tensor, 0, axis) is not None
        case op.Reduce(axes=axes):
            return axis not in axes
        case op.PackInt8x4():
            return axis != tensor.op.axis
        case op.WeightGemm():
            return op.is_columnwise(tensor.op, axis)
    return False
