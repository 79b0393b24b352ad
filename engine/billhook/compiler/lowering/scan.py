"""Lowerings of CumSum and TopK. Their primitives work along the last axis."""

from numpy.lib.array_utils import normalize_axis_index

from billhook.compiler import ops
from billhook.compiler.ir import Tensor, TopK
from billhook.compiler.lowering.gather import gather_elements
from billhook.compiler.lowering.registry import NodeContext, register_lowering


@register_lowering("CumSum", max_version=14, constant_inputs=[1])
def lower_cumulative_sum(context: NodeContext) -> Tensor:
    """Lower to a prefix sum. `reverse` flips the axis, and `exclusive` shifts the result."""
    axis = context.get_constant(1).item()
    direction = slice(None, None, -1 if context.get_attribute("reverse") else 1)
    sums = ops.accumulate_sum(ops.slice_axis(_swap_with_last_axis(context[0], axis), -1, direction))
    if context.get_attribute("exclusive"):
        sums = ops.pad(sums, sums.rank - 1, 1, -1, ops.make_constant(0, sums.dtype))
    return _swap_with_last_axis(ops.slice_axis(sums, -1, direction), axis)


@register_lowering("TopK", max_version=24, constant_inputs=[1])
def lower_top_k(context: NodeContext) -> list[Tensor]:
    """Return the outputs Values and Indices, always sorted."""
    axis = context.get_attribute("axis", -1)
    x = _swap_with_last_axis(context[0], axis)
    k = context.get_sizes(1)[0] if context.has_input(1) else context.get_attribute("k")
    if not 0 <= k <= x.shape[-1]:
        raise ValueError(f"TopK: k={k} is outside [0, {x.shape[-1]}].")
    primitive = TopK(x.rank - 1, bool(context.get_attribute("largest", 1)))
    indexes = ops.make_tensor(primitive, [x], (*x.shape[:-1], k), "int64")
    return [_swap_with_last_axis(y, axis) for y in (gather_elements(x, indexes, -1), indexes)]


def _swap_with_last_axis(x: Tensor, axis: int) -> Tensor:
    order, axis = list(range(x.rank)), normalize_axis_index(axis, x.rank)
    order[axis], order[-1] = order[-1], order[axis]
    return ops.transpose(x, order)
