"""Lowering of MaxPool and AveragePool."""

import math
from dataclasses import replace

from billhook.compiler import ops
from billhook.compiler.ir import ChannelwiseWindow, Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.lowering.window_geometry import Window, build_window, compute_output_shape
from billhook.kernels.depthwise import WindowKind
from billhook.kernels.window import WindowAxis


@register_lowering("MaxPool", "AveragePool", max_version=22)
def lower_pool(context: NodeContext) -> Tensor:
    """Lower to a channelwise maximum, or to a channelwise sum and a division."""
    x = context[0]
    if x.dtype != "float32":
        raise context.make_error(f"input type {x.dtype} is unsupported, expected float32")
    window = build_window(context, x, context.get_attribute("kernel_shape"))
    kind: WindowKind = "max" if context.node.op_type == "MaxPool" else "sum"
    shape = compute_output_shape(window, x.shape[1])
    pooled = ops.make_tensor(ChannelwiseWindow(kind, window), [x], shape, x.dtype)
    if kind == "max":
        return pooled
    return ops.div(pooled, _count_window_elements(context, window[1:]))


def _count_window_elements(context: NodeContext, axes: Window) -> Tensor:
    """Return the divisor of AveragePool, shaped to broadcast against the output pixels."""
    includes_padding = context.get_attribute("count_include_pad")
    rounds_up = context.get_attribute("ceil_mode")
    if includes_padding and rounds_up and any(axis.dilation > 1 for axis in axes):
        raise context.make_error(
            "runtimes disagree on the divisor with dilations, ceil_mode=1 and count_include_pad=1"
        )
    pads = context.get_attribute("pads") or [0] * 2 * len(axes)
    is_same = context.get_attribute("auto_pad", "").startswith("SAME")
    is_padded = is_same or any(pads)
    if (includes_padding and is_same) or not (rounds_up or (is_padded and not includes_padding)):
        return ops.make_constant(math.prod(axis.kernel_size for axis in axes), "float32")
    counts = ops.make_constant(1, "float32")
    for axis, pad_end in zip(axes, pads[len(axes) :], strict=True):
        if includes_padding:
            # The elements that ceil_mode adds beyond the padding are not counted.
            axis = replace(axis, input_size=axis.pad_begin + axis.input_size + pad_end, pad_begin=0)
        counts = ops.mul(ops.reshape(counts, (*counts.shape, 1)), _count_inside_taps(axis))
    return counts


def _count_inside_taps(axis: WindowAxis) -> Tensor:
    """Return, for each output of `axis`, the number of its taps that are not padding."""
    starts = ops.mul(ops.make_range(axis.output_size), axis.stride)

    def count_taps_before(bound: int) -> Tensor:
        distance = ops.sub(ops.make_size_scalar(bound + axis.dilation - 1), starts)
        return ops.clip(ops.div(distance, axis.dilation), 0, axis.kernel_size)

    stop = axis.pad_begin + axis.input_size
    return ops.cast(ops.sub(count_taps_before(stop), count_taps_before(axis.pad_begin)), "float32")
