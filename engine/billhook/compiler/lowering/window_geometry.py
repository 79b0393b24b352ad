"""Sliding-window geometry from the attributes of ONNX convolution and pooling nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir

from billhook.arrays import ceil_divide
from billhook.compiler.ir import Concat, Shape, Tensor, Transpose
from billhook.compiler.lowering.registry import NodeContext
from billhook.compiler.ops import transpose
from billhook.kernels.window import WindowAxis

type Window = tuple[WindowAxis, ...]


def read_window_axes(node: ir.Node, image_shape: Shape, kernel_shape: Sequence[int]) -> Window:
    """Return the spatial axes of a Conv or pooling `node` whose input has `image_shape`."""
    axes = []
    for axis, pad_end in _read_attributes(node, image_shape, kernel_shape):
        size, stride = axis.input_size, axis.stride
        if _has_same_padding(node):
            padding = max(
                0, replace(axis, output_size=ceil_divide(size, stride)).padded_size - size
            )
            axis = replace(axis, pad_begin=_split_padding(node, padding))
            pad_end = padding - axis.pad_begin
        last_start = axis.pad_begin + size + pad_end - axis.receptive_field
        if last_start < 0:
            raise ValueError(
                f"{node.op_type}: the dilated kernel size {axis.receptive_field} exceeds the "
                f"padded input size {axis.pad_begin + size + pad_end}."
            )
        output_size = last_start // stride + 1
        rounds_up = node.attributes.get_int("ceil_mode") and last_start % stride
        if rounds_up and output_size * stride < axis.pad_begin + size:
            output_size += 1
        axes.append(replace(axis, output_size=output_size))
    return tuple(axes)


def read_transposed_window_axes(
    node: ir.Node, image_shape: Shape, kernel_shape: Sequence[int]
) -> Window:
    """Return the spatial axes of the convolution that the ConvTranspose `node` is the adjoint of.

    Their `output_size` is `image_shape`, and their `input_size` is the output shape of `node`.
    """
    rank, axes = len(kernel_shape), []
    output_padding = node.attributes.get_ints("output_padding") or [0] * rank
    output_shape = node.attributes.get_ints("output_shape") or [0] * rank
    for index, (axis, pad_end) in enumerate(_read_attributes(node, image_shape, kernel_shape)):
        full_size, size = axis.padded_size + output_padding[index], output_shape[index - rank]
        if size or _has_same_padding(node):
            padding = max(0, full_size - (size or axis.output_size * axis.stride))
            axis = replace(axis, pad_begin=_split_padding(node, padding))
            pad_end = padding - axis.pad_begin
        axes.append(replace(axis, input_size=size or full_size - axis.pad_begin - pad_end))
    return tuple(axes)


def _read_attributes(
    node: ir.Node, image_shape: Shape, kernel_shape: Sequence[int]
) -> Iterator[tuple[WindowAxis, int]]:
    """Yield each axis, with the image's size as both of its sizes, and its explicit end padding."""
    rank = len(kernel_shape)
    strides = node.attributes.get_ints("strides") or [1] * rank
    dilations = node.attributes.get_ints("dilations") or [1] * rank
    pads = node.attributes.get_ints("pads") or [0] * 2 * rank
    if min(*kernel_shape, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError(
            f"{node.op_type}: expected positive kernel_shape={kernel_shape}, strides={strides} "
            f"and dilations={dilations}, and non-negative pads={pads}."
        )
    for size, kernel_size, stride, dilation, pad_begin, pad_end in zip(
        image_shape, kernel_shape, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        yield WindowAxis(size, size, kernel_size, stride, dilation, pad_begin), pad_end


def _has_same_padding(node: ir.Node) -> bool:
    return node.attributes.get_string("auto_pad", "NOTSET").startswith("SAME")


def _split_padding(node: ir.Node, padding: int) -> int:
    """Return the part of the total `padding` that precedes the image."""
    is_upper = node.attributes.get_string("auto_pad") == "SAME_UPPER"
    return padding // 2 if is_upper else padding - padding // 2


def build_window(context: NodeContext, x: Tensor, kernel_shape: Sequence[int]) -> Window:
    """Return the window of the node over the batch axis and the spatial axes of `x`."""
    auto_pad = context.require_attribute("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    axes = read_window_axes(context.node, x.shape[2:], kernel_shape)
    is_pooling = context.node.op_type.endswith("Pool")
    for axis in axes if _has_same_padding(context.node) else ():
        if axis.dilation > 1 or (is_pooling and axis.padded_size < axis.input_size):
            raise context.make_error(
                f"runtimes disagree on auto_pad={auto_pad} with kernel size {axis.kernel_size}, "
                f"stride {axis.stride} and dilation {axis.dilation}"
            )
    return (WindowAxis(x.shape[0], x.shape[0]), *axes)


def fold_padding_into_window(x: Tensor, window: Window) -> tuple[Tensor, Window]:
    """Return the source of `x` without its zero padding, and a window that pads it instead.

    Keras exports padding as a separate Pad node, which is lowered to a Concat with zeros.
    """
    order = x.op.order if isinstance(x.op, Transpose) else tuple(range(x.rank))
    source, axes = x.inputs[0] if isinstance(x.op, Transpose) else x, list(window)
    while isinstance(source.op, Concat) and (axis := order.index(source.op.axis)) > 1:
        is_zero = [part.value is not None and not part.value.any() for part in source.inputs]
        if is_zero.count(False) != 1:
            break
        image_index = is_zero.index(False)
        padding = sum(part.shape[source.op.axis] for part in source.inputs[:image_index])
        source = source.inputs[image_index]
        axes[axis - 1] = replace(
            axes[axis - 1],
            input_size=source.shape[order[axis]],
            pad_begin=axes[axis - 1].pad_begin + padding,
        )
    return (x, window) if axes == list(window) else (transpose(source, order), tuple(axes))


def compute_output_shape(
    window: Sequence[WindowAxis], channel_count: int, channel_axis: int = 1
) -> Shape:
    """Return the output sizes of `window`, with `channel_count` inserted at `channel_axis`."""
    sizes = [axis.output_size for axis in window]
    return (*sizes[:channel_axis], channel_count, *sizes[channel_axis:])
