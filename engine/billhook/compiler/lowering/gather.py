"""Lowerings of Gather, GatherElements and GatherND."""

import math
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering


@register_lowering("Gather", max_version=13)
def lower_gather(context: NodeContext) -> Tensor:
    """Lower to the Take primitive."""
    return ops.take(context[0], context[1], context.get_attribute("axis", 0))


@register_lowering("GatherElements", max_version=13)
def lower_gather_elements(context: NodeContext) -> Tensor:
    """Lower to a Take from the flattened input."""
    return gather_elements(context[0], context[1], context.get_attribute("axis", 0))


@register_lowering("GatherND", max_version=29)
def lower_gather_nd(context: NodeContext) -> Tensor:
    """Lower to a Take from the input with its batch and indexed axes merged."""
    x, indexes = context.get_inputs()
    index_shape, batch_rank = indexes.shape[:-1], context.get_attribute("batch_dims", 0)
    coordinates = [make_coordinates(index_shape, axis) for axis in range(batch_rank)]
    coordinates += [
        ops.reshape(ops.slice_axis(indexes, -1, slice(i, i + 1)), index_shape)
        for i in range(indexes.shape[-1])
    ]
    return gather_coordinates(x, coordinates)


def gather_elements(x: Tensor, indexes: Tensor, axis: int) -> Tensor:
    """Return `numpy.take_along_axis(x, indexes, axis)`."""
    axis = normalize_axis_index(axis, x.rank)
    if indexes.rank != x.rank:
        raise ValueError(f"GatherElements: the ranks of {x} and {indexes} differ.")
    coordinates = [
        indexes if other == axis else make_coordinates(indexes.shape, other)
        for other in range(x.rank)
    ]
    return gather_coordinates(x, coordinates)


def validate_lengths(lengths: Tensor, max_length: int) -> Tensor:
    """Return `lengths` as int64, through a gather that fails unless each is in [0, max_length]."""
    invalid_index = ops.make_size_scalar(max_length + 1, lengths.dtype)
    indexes = ops.select(ops.is_less(lengths, 0), invalid_index, lengths)
    return ops.take(ops.make_range(max_length + 1), indexes, 0)


def make_coordinates(shape: Sequence[int], axis: int) -> Tensor:
    """Return each element's index along `axis`, shaped to broadcast against `shape`."""
    return ops.reshape_for_broadcast(ops.make_range(shape[axis]), axis, len(shape))


def gather_coordinates(x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    """Return `x[*coordinates]`. A coordinate out of range gives a flat index out of range."""
    sizes = x.shape[: len(coordinates)]
    flat_index, is_invalid = ops.make_constant(0, "int64"), ops.make_constant(False)
    for coordinate, size in zip(coordinates, map(ops.make_size_scalar, sizes), strict=True):
        index = ops.cast(coordinate, "int64")
        index = ops.select(ops.is_less(index, 0), ops.add(index, size), index)
        is_invalid = ops.apply_elementwise("or", is_invalid, ops.is_less(index, 0))
        is_invalid = ops.select(ops.is_less(index, size), is_invalid, True)
        flat_index = ops.add(ops.mul(flat_index, size), index)
    flat_index = ops.select(is_invalid, ops.make_size_scalar(math.prod(sizes)), flat_index)
    return ops.take(ops.reshape(x, (math.prod(sizes), *x.shape[len(sizes) :])), flat_index, 0)
