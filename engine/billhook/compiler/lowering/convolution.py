"""Lowering of Conv, ConvInteger, QLinearConv and ConvTranspose."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from billhook.arrays import Array, ceil_divide
from billhook.compiler import ops
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.ir import ChannelwiseWindow, Shape, Tensor
from billhook.compiler.lowering.linear import LinearOperator
from billhook.compiler.lowering.quantization import (
    QuantizedTensor,
    find_quantized_source,
    make_quantized_operand,
    requantize,
)
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.lowering.window_geometry import (
    Window,
    build_window,
    compute_output_shape,
    fold_padding_into_window,
    read_transposed_window_axes,
)
from billhook.kernels.window import WindowAxis

# The number of products of two 8-bit differences that float32 sums exactly.
_MAX_EXACT_TAP_COUNT = 2**24 // 255**2


@register_lowering("Conv", max_version=22, constant_inputs=[1])
def lower_conv(context: NodeContext) -> Tensor:
    """Lower to a GEMM over a window, or to a channelwise window if it is depthwise."""
    source = find_quantized_source(context, context.get_value(1))
    weight_shape = (source.integers if source else context[1]).shape
    operator = _build_operator(context, 1, weight_shape)
    x, window = fold_padding_into_window(context[0], operator.window)
    operator = replace(operator, window=window)
    if _is_depthwise(operator, x, weight_shape):
        result = _apply_depthwise(operator, x, context[1])
    elif x is context[0]:
        result = operator.apply_to_input(context, 0)
    else:
        result = operator.apply_float(context.lowerer, x)
    return _add_bias(result, context.get_optional_input(2))


@register_lowering("ConvInteger", max_version=10, constant_inputs=[1, 3])
def lower_conv_integer(context: NodeContext) -> Tensor:
    """Lower to an exact int32 convolution."""
    x, weight = (
        make_quantized_operand(context[index], None, context.get_optional_input(index + 2))
        for index in (0, 1)
    )
    return _convolve_integers(context, _build_operator(context, 1, context[1].shape), x, weight)


@register_lowering("QLinearConv", max_version=10, constant_inputs=[3, 4, 5])
def lower_qlinear_conv(context: NodeContext) -> Tensor:
    """Lower to an exact int32 convolution with its bias, and a requantization."""
    x, weight = (
        make_quantized_operand(context[index], context[index + 1], context[index + 2])
        for index in (0, 3)
    )
    operator = _build_operator(context, 3, context[3].shape)
    accumulators = _convolve_integers(context, operator, x, weight)
    accumulators = _add_bias(accumulators, context.get_optional_input(8))
    scale = operator.compute_accumulator_scale(x, weight)
    return requantize(accumulators, scale, context[6], context[7])


@register_lowering("ConvTranspose", max_version=22, constant_inputs=[1])
def lower_conv_transpose(context: NodeContext) -> Tensor:
    """Lower to a sub-pixel convolution: one filter for each phase of the strides, interleaved."""
    context.require_attribute("auto_pad", "NOTSET", "VALID")
    context.require_attribute("output_shape", None)
    x, group_count = context[0], context.get_attribute("group", 1)
    axes = read_transposed_window_axes(context.node, x.shape[2:], context[1].shape[2:])
    window = (WindowAxis(x.shape[0], x.shape[0]), *map(_build_phase_axis, axes))
    strides, dilations = zip(*((axis.stride, axis.dilation) for axis in axes), strict=True)
    operator = LinearOperator(
        context.get_value(1),
        partial(_split_filters_by_phase, axes, group_count),
        ("transposed", group_count, strides, dilations),
        1,
        window,
        group_count,
    )
    phases = operator.apply_float(context.lowerer, x)
    if context.has_input(2):
        biases = ops.expand(ops.reshape(context[2], (-1, 1)), (1, math.prod(strides)))
        phases = _add_bias(phases, biases)
    result = _interleave_phases(phases, strides)
    for index, axis in enumerate(axes, 2):
        crop = slice(axis.pad_begin, axis.pad_begin + axis.input_size)
        result = ops.slice_axis(result, index, crop)
    return result


def _build_operator(context: NodeContext, weight_index: int, weight_shape: Shape) -> LinearOperator:
    group_count = context.get_attribute("group", 1)
    window = build_window(context, context[0], weight_shape[2:])
    weight = context.get_value(weight_index)
    return LinearOperator(weight, np.asarray, ("conv", group_count), 1, window, group_count)


def _is_depthwise(operator: LinearOperator, x: Tensor, weight_shape: Shape) -> bool:
    return 1 < operator.group_count == x.shape[1] == weight_shape[0] and weight_shape[1] == 1


def _apply_depthwise(operator: LinearOperator, x: Tensor, weight: Tensor) -> Tensor:
    if x.dtype != "float32":
        raise UnsupportedNodeError(f"Conv: input type {x.dtype} is unsupported, expected float32.")
    inputs = [x, ops.reshape(weight, (operator.group_count, -1))]
    shape = compute_output_shape(operator.window, operator.group_count)
    return ops.make_tensor(ChannelwiseWindow("weighted", operator.window), inputs, shape, x.dtype)


def _convolve_integers(
    context: NodeContext, operator: LinearOperator, x: QuantizedTensor, weight: QuantizedTensor
) -> Tensor:
    shape = weight.integers.shape
    if _is_depthwise(operator, x.integers, shape) and math.prod(shape[2:]) <= _MAX_EXACT_TAP_COUNT:
        factors = x.subtract_zero_point(), weight.subtract_zero_point()
        return ops.cast(_apply_depthwise(operator, *factors), "int32")
    return operator.apply_integer(context.lowerer, x, weight)


def _add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return ops.add(x, ops.reshape_for_broadcast(bias, 1, x.rank)) if bias else x


def _build_phase_axis(axis: WindowAxis) -> WindowAxis:
    """Return the stride-1 window that computes one phase of the transpose of `axis`."""
    kernel_size = ceil_divide(axis.receptive_field, axis.stride)
    output_size = ceil_divide(axis.pad_begin + axis.input_size, axis.stride)
    return WindowAxis(axis.output_size, output_size, kernel_size, pad_begin=kernel_size - 1)


def _split_filters_by_phase(axes: Window, group_count: int, weight: Array) -> Array:
    """Map a ConvTranspose `weight` to [outputs * phases, channels per group, *phase kernel]."""
    sizes = [(_build_phase_axis(axis).kernel_size, axis.stride) for axis in axes]
    dilated = np.zeros((*weight.shape[:2], *map(math.prod, sizes)), weight.dtype)
    dilated[:, :, *(slice(0, axis.receptive_field, axis.dilation) for axis in axes)] = weight
    split = dilated.reshape(group_count, -1, weight.shape[1], *np.ravel(sizes))
    tap_axes, phase_axes = tuple(range(3, split.ndim, 2)), range(4, split.ndim, 2)
    filters = np.flip(split, tap_axes).transpose(0, 2, *phase_axes, 1, *tap_axes)
    return filters.reshape(-1, *filters.shape[-len(axes) - 1 :])


def _interleave_phases(phases: Tensor, strides: Shape) -> Tensor:
    """Move the phases from the channel axis into the spatial axes, as DepthToSpace does."""
    batch_size, sizes, rank = phases.shape[0], phases.shape[2:], len(strides)
    split = ops.reshape(phases, (batch_size, -1, *strides, *sizes))
    order = [0, 1, *(axis for index in range(2, 2 + rank) for axis in (rank + index, index))]
    image_shape = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    return ops.reshape(ops.transpose(split, order), (batch_size, -1, *image_shape))
