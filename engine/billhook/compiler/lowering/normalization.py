"""Lowerings of softmax and the normalization operators."""

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.ops import add, apply_elementwise, div, mul, reduce, reduce_mean, sub


def apply_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return the softmax of `x` over `axes`."""
    exponentials = apply_elementwise("exp", sub(x, reduce("max", x, axes)))
    return mul(exponentials, div(1, reduce("sum", exponentials, axes)))


def _apply_log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Sum the maximal terms separately, which avoids cancellation for a probability near 1."""
    shifted = sub(x, reduce("max", x, axes))
    is_maximum = ops.is_equal(shifted, 0)
    maximum_count = reduce("sum", ops.cast(is_maximum, x.dtype), axes)
    remainder = reduce("sum", ops.select(is_maximum, 0, apply_elementwise("exp", shifted)), axes)
    return sub(shifted, apply_elementwise("log1p", add(sub(maximum_count, 1), remainder)))


@register_lowering("Softmax", "LogSoftmax", max_version=13)
def lower_softmax(context: NodeContext) -> Tensor:
    """Normalize over `axis`, and before opset 13 over all later axes too."""
    x, flattens = context[0], context.lowerer.opset < 13
    axis = normalize_axis_index(context.get_attribute("axis", 1 if flattens else -1), x.rank)
    axes = range(axis, x.rank) if flattens else [axis]
    if context.node.op_type == "Softmax":
        return apply_softmax(x, axes)
    return _apply_log_softmax(x, axes)


def _compute_inverse_rms(x: Tensor, axes: Sequence[int], context: NodeContext) -> Tensor:
    mean_square = add(reduce_mean(mul(x, x), axes), context.get_attribute("epsilon", 1e-5))
    return div(1, apply_elementwise("sqrt", mean_square))


def _standardize(x: Tensor, axes: Sequence[int], context: NodeContext) -> Tensor:
    centered = sub(x, reduce_mean(x, axes))
    return mul(centered, _compute_inverse_rms(centered, axes, context))


def _get_normalized_axes(context: NodeContext) -> Sequence[int]:
    rank = context[0].rank
    return range(normalize_axis_index(context.get_attribute("axis", -1), rank), rank)


@register_lowering("LayerNormalization", max_version=17)
def lower_layer_normalization(context: NodeContext) -> list[Tensor]:
    """Return the outputs Y, Mean and InvStdDev."""
    axes = _get_normalized_axes(context)
    mean = reduce_mean(context[0], axes)
    centered = sub(context[0], mean)
    inverse_deviation = _compute_inverse_rms(centered, axes, context)
    scaled = mul(mul(centered, inverse_deviation), context[1])
    return [add(scaled, context[2]) if context.has_input(2) else scaled, mean, inverse_deviation]


@register_lowering("SimplifiedLayerNormalization", max_version=1)
@register_lowering("RMSNormalization", max_version=23)
def lower_rms_normalization(context: NodeContext) -> Tensor:
    """Divide by the root mean square, and multiply by the scale."""
    inverse_rms = _compute_inverse_rms(context[0], _get_normalized_axes(context), context)
    return mul(mul(context[0], inverse_rms), context[1])


def _apply_channel_affine(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = (ops.reshape_for_broadcast(vector, 1, x.rank) for vector in (scale, bias))
    return add(mul(x, scale), bias)


@register_lowering("InstanceNormalization", max_version=22)
def lower_instance_normalization(context: NodeContext) -> Tensor:
    """Standardize each channel of each sample over the spatial axes."""
    x, scale, bias = context.get_inputs()
    return _apply_channel_affine(_standardize(x, range(2, x.rank), context), scale, bias)


@register_lowering("GroupNormalization", max_version=21)
def lower_group_normalization(context: NodeContext) -> Tensor:
    """Standardize each group of channels. Before opset 21, scale and bias are per group."""
    x, scale, bias = context.get_inputs()
    grouped = ops.reshape(x, (x.shape[0], context.get_attribute("num_groups"), -1, *x.shape[2:]))
    standardized = _standardize(grouped, range(2, grouped.rank), context)
    if context.lowerer.opset < 21:
        return ops.reshape(_apply_channel_affine(standardized, scale, bias), x.shape)
    return _apply_channel_affine(ops.reshape(standardized, x.shape), scale, bias)


@register_lowering("BatchNormalization", max_version=15)
def lower_batch_normalization(context: NodeContext) -> Tensor:
    """Fold the running statistics into one scale and bias per channel, as ONNX Runtime does."""
    context.require_attribute("training_mode", 0)
    context.require_attribute("spatial", 1)
    x, gamma, beta, mean, variance = context.get_inputs()
    deviation = apply_elementwise("sqrt", add(variance, context.get_attribute("epsilon", 1e-5)))
    scale = mul(div(1, deviation), gamma)
    return _apply_channel_affine(x, scale, sub(beta, mul(mean, scale)))
