"""Lowerings of the shape and data-movement operators."""

import itertools
import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from billhook.arrays import ceil_divide
from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.symbolic import maximum


@register_lowering("Shape", max_version=25)
def lower_shape(context: NodeContext) -> Tensor:
    """Return the sizes of axes `start` to `end`."""
    start, end = context.get_attribute("start"), context.get_attribute("end")
    return ops.make_sizes(context[0].shape[start:end])


@register_lowering("Size", max_version=25)
def lower_size(context: NodeContext) -> Tensor:
    """Return the element count."""
    return ops.make_size_scalar(context[0].size)


@register_lowering("ConstantOfShape", max_version=25, constant_inputs=[0])
def lower_constant_of_shape(context: NodeContext) -> Tensor:
    """Broadcast the scalar `value`."""
    value = context.get_attribute("value")
    fill = np.float32(0) if value is None else value.numpy().reshape(())
    return ops.expand(ops.make_constant(fill), context.get_sizes(0))


@register_lowering("Range", max_version=27, constant_inputs=[0, 1, 2])
def lower_range(context: NodeContext) -> Tensor:
    """Lower an integer range. ONNX Runtime folds a float one, whose rounding is its own."""
    if not context[0].dtype.startswith("int"):
        raise context.make_error(f"{context[0].dtype} is unsupported, expected a signed integer")
    start, limit, delta = (np.ravel(context.get_sizes(index)).item() for index in range(3))
    indexes = ops.make_range(maximum(ceil_divide(limit - start, delta), 0))
    indexes = indexes if delta == 1 else ops.mul(indexes, ops.make_size_scalar(delta))
    indexes = ops.add(indexes, ops.make_size_scalar(start)) if start else indexes
    return ops.cast(indexes, context[0].dtype)


@register_lowering("Reshape", max_version=25, constant_inputs=[1])
def lower_reshape(context: NodeContext) -> Tensor:
    """Lower to a view. Unless `allowzero` is set, a size of 0 copies the input's size."""
    x, sizes = context[0], context.get_sizes(1)
    if not context.get_attribute("allowzero"):
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    return ops.reshape(x, sizes)


@register_lowering("Flatten", max_version=25)
def lower_flatten(context: NodeContext) -> Tensor:
    """Reshape to a matrix whose rows are the axes before `axis`."""
    x, axis = context[0], context.get_attribute("axis", 1)
    return ops.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@register_lowering("Squeeze", max_version=25, constant_inputs=[1])
def lower_squeeze(context: NodeContext) -> Tensor:
    """Remove `axes`, by default all axes of size 1."""
    x, axes = context[0], context.get_input_or_attribute("axes", 1)
    axes = axes or [axis for axis, size in enumerate(x.shape) if 1 <= size <= 1]
    axes = normalize_axis_tuple(axes, x.rank)
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@register_lowering("Unsqueeze", max_version=25, constant_inputs=[1])
def lower_unsqueeze(context: NodeContext) -> Tensor:
    """Insert axes of size 1 at the output positions `axes`."""
    sizes = list(context[0].shape)
    axes = np.ravel(context.get_input_or_attribute("axes", 1)).tolist()
    for axis in sorted(normalize_axis_tuple(axes, len(sizes) + len(axes))):
        sizes.insert(axis, 1)
    return ops.reshape(context[0], sizes)


@register_lowering("Transpose", max_version=25)
def lower_transpose(context: NodeContext) -> Tensor:
    """Lower to a view. By default the axes are reversed."""
    return ops.transpose(context[0], context.get_attribute("perm", range(context[0].rank)[::-1]))


@register_lowering("Expand", max_version=13, constant_inputs=[1])
def lower_expand(context: NodeContext) -> Tensor:
    """Lower to a view with zero strides."""
    return ops.expand(context[0], context.get_sizes(1))


@register_lowering("Tile", max_version=13, constant_inputs=[1])
def lower_tile(context: NodeContext) -> Tensor:
    """Broadcast along a new axis before each axis, and merge each pair."""
    x, repeats = context[0], context.get_sizes(1)
    pairs = list(zip(repeats, x.shape, strict=True))
    interleaved = ops.reshape(x, [n for size in x.shape for n in (1, size)])
    repeated = ops.expand(interleaved, [n for pair in pairs for n in pair])
    return ops.reshape(repeated, [count * size for count, size in pairs])


@register_lowering("Concat", max_version=13)
def lower_concat(context: NodeContext) -> Tensor:
    """Lower to the Concat primitive."""
    return ops.concat(context.get_inputs(), context.get_attribute("axis"))


@register_lowering("Split", max_version=18, constant_inputs=[1])
def lower_split(context: NodeContext) -> list[Tensor]:
    """Lower to one slice per output."""
    x, axis, output_count = context[0], context.get_attribute("axis", 0), len(context.node.outputs)
    sizes = context.get_input_or_attribute("split", 1)
    if sizes and sum(sizes) != x.shape[axis]:
        raise ValueError(
            f"Split: sum(split)={sum(sizes)} does not equal dimension {axis} "
            f"of size {x.shape[axis]}."
        )
    sizes = sizes or [ceil_divide(x.shape[axis], output_count)] * output_count
    bounds = itertools.accumulate(sizes, initial=0)
    return [ops.slice_axis(x, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]


@register_lowering("Slice", max_version=13, constant_inputs=[1, 2, 3, 4])
def lower_slice(context: NodeContext) -> Tensor:
    """Lower to one view per sliced axis."""
    x, starts = context[0], context.get_input_or_attribute("starts", 1)
    ends = context.get_input_or_attribute("ends", 2)
    axes = context.get_input_or_attribute("axes", 3, range(len(starts)))
    steps = context.get_input_or_attribute("steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0:  # ONNX clamps a start before the first element to it. Python does not.
            start = max(start, -x.shape[axis])
        x = ops.slice_axis(x, axis, slice(start, end, step))
    return x


@register_lowering("Pad", max_version=25, constant_inputs=[1, 3])
def lower_pad(context: NodeContext) -> Tensor:
    """Concatenate the input with its borders, which are constants or gathered from it."""
    x, pads = context[0], context.get_input_or_attribute("pads", 1)
    mode = context.require_attribute("mode", "constant", "reflect", "edge", "wrap")
    fill = context.get_optional_input(2)
    fill = fill or ops.make_constant(context.get_attribute("value", 0), x.dtype)
    axes = normalize_axis_tuple(context.get_input_or_attribute("axes", 3, range(x.rank)), x.rank)
    if mode != "constant" and min(pads) < 0:
        raise context.make_error(f"negative pads={pads} are unsupported with mode={mode}")
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if mode == "constant":
            x = ops.pad(x, axis, before, after, fill)
        elif before or after:
            indexes = np.pad(np.arange(x.shape[axis]), (before, after), mode)
            borders = np.split(indexes, [before, len(indexes) - after])[::2]
            prefix, suffix = (ops.take(x, ops.make_constant(border), axis) for border in borders)
            x = ops.concat([prefix, x, suffix], axis)
    return x


@register_lowering("Trilu", max_version=14)
def lower_trilu(context: NodeContext) -> Tensor:
    """Zero the elements below (`upper`) or above diagonal `k`."""
    x, k = context[0], ops.reshape(context[1], ()) if context.has_input(1) else 0
    row_indexes, column_indexes = (ops.make_range(size) for size in x.shape[-2:])
    diagonals = ops.sub(column_indexes, ops.reshape(row_indexes, (x.shape[-2], 1)))
    if context.get_attribute("upper", 1):
        return ops.select(ops.is_less(diagonals, k), 0, x)
    return ops.select(ops.is_less(k, diagonals), 0, x)


@register_lowering("DepthToSpace", max_version=28)
def lower_depth_to_space(context: NodeContext) -> Tensor:
    """Lower to a transpose between two reshapes."""
    (batch_size, _, height, width), side = context[0].shape, context.get_attribute("blocksize")
    if context.require_attribute("mode", "DCR", "CRD") == "DCR":
        block_shape, order = (side, side, -1), (0, 3, 4, 1, 5, 2)
    else:
        block_shape, order = (-1, side, side), (0, 1, 4, 2, 5, 3)
    blocks = ops.reshape(context[0], (batch_size, *block_shape, height, width))
    return ops.reshape(ops.transpose(blocks, order), (batch_size, -1, height * side, width * side))
