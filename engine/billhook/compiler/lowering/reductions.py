"""Lowerings of the reductions, global pooling, ArgMax and ArgMin."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.ops import apply_elementwise, mul, reduce

_REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceSum": lambda x, axes: reduce("sum", x, axes),
    "ReduceMax": lambda x, axes: reduce("max", x, axes),
    "ReduceMin": lambda x, axes: reduce("min", x, axes),
    "ReduceMean": ops.reduce_mean,
    "ReduceSumSquare": lambda x, axes: reduce("sum", mul(x, x), axes),
    "ReduceL1": lambda x, axes: reduce("sum", apply_elementwise("abs", x), axes),
    "ReduceL2": lambda x, axes: apply_elementwise("sqrt", reduce("sum", mul(x, x), axes)),
}


@register_lowering(*_REDUCTIONS, max_version=20, constant_inputs=[1])
def lower_reduction(context: NodeContext) -> Tensor:
    """Reduce `axes`: by default all, or none with `noop_with_empty_axes`."""
    x = context[0]
    default_axes = () if context.get_attribute("noop_with_empty_axes") else range(x.rank)
    axes = normalize_axis_tuple(context.get_input_or_attribute("axes", 1) or default_axes, x.rank)
    return _apply_keepdims(context, _REDUCTIONS[context.node.op_type](x, axes), axes)


@register_lowering("GlobalAveragePool", "GlobalMaxPool", max_version=22)
def lower_global_pool(context: NodeContext) -> Tensor:
    """Reduce the spatial axes."""
    x, axes = context[0], range(2, context[0].rank)
    return reduce("max", x, axes) if "Max" in context.node.op_type else ops.reduce_mean(x, axes)


@register_lowering("ArgMax", "ArgMin", max_version=13)
def lower_arg_min_max(context: NodeContext) -> Tensor:
    """Find the extremum, then the first or last index at which it occurs.

    As in ONNX Runtime, a NaN is selected only at index 0.
    """
    x = context[0]
    axis = normalize_axis_index(context.get_attribute("axis", 0), x.rank)
    indexes = ops.cast(ops.make_range(x.shape[axis]), "int32")
    indexes = ops.reshape_for_broadcast(indexes, axis, x.rank)
    is_extremum = ops.is_equal(x, reduce(context.node.op_type[3:].lower(), x, [axis]))
    is_leading_nan = apply_elementwise("and", ops.is_nan(x), ops.is_equal(indexes, 0))
    max_index = np.iinfo(np.int32).max
    if context.get_attribute("select_last_index"):
        candidates = ops.select(is_leading_nan, max_index, ops.select(is_extremum, indexes, 0))
        index = reduce("max", candidates, [axis])
        index = ops.select(ops.is_equal(index, max_index), 0, index)
    else:
        is_candidate = apply_elementwise("or", is_extremum, is_leading_nan)
        index = reduce("min", ops.select(is_candidate, indexes, max_index), [axis])
    return _apply_keepdims(context, ops.cast(index, "int64"), [axis])


def _apply_keepdims(context: NodeContext, x: Tensor, axes: Sequence[int]) -> Tensor:
    if context.get_attribute("keepdims", 1):
        return x
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])
