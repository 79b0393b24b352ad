"""Reverse-mode automatic differentiation of the IR.

It differentiates the primitives that lowering creates, before any fusion, so every operator that
is lowered to them has a gradient. Gradients are ordinary tensors and are compiled as such.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from billhook.compiler import ir as op
from billhook.compiler import ops
from billhook.compiler.ir import Shape, Tensor, sort_topologically
from billhook.compiler.ops import TensorLike, add, apply_elementwise, div, is_less, mul, select, sub
from billhook.kernels.window import WindowAxis

# The derivative of each unary operation, from its argument x and its result y.
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], TensorLike]] = {
    "neg": lambda x, y: -1,
    "abs": lambda x, y: select(is_less(x, 0), -1, 1),
    "sqrt": lambda x, y: div(0.5, y),
    "exp": lambda x, y: y,
    "log": lambda x, y: div(1, x),
    "log1p": lambda x, y: div(1, add(x, 1)),
    "erf": lambda x, y: mul(apply_elementwise("exp", mul(mul(x, x), -1)), 2 / math.sqrt(math.pi)),
    "tanh": lambda x, y: sub(1, mul(y, y)),
    "sigmoid": lambda x, y: mul(y, sub(1, y)),
    "sin": lambda x, y: apply_elementwise("cos", x),
    "cos": lambda x, y: mul(apply_elementwise("sin", x), -1),
}


def build_gradients(
    seeds: Mapping[Tensor, Tensor], targets: Collection[Tensor]
) -> dict[Tensor, Tensor]:
    """Return the gradient of each of `targets` that an output depends on.

    `seeds` maps each output to its gradient.
    """
    tensors, requires_gradient = sort_topologically(seeds), set(targets)
    for tensor in tensors:
        if tensor.dtype == "float32" and requires_gradient.intersection(tensor.inputs):
            requires_gradient.add(tensor)
    gradients = dict(seeds)
    for tensor in reversed(tensors):
        for index, source in enumerate(tensor.inputs if tensor in gradients else ()):
            if source not in requires_gradient:
                continue
            if term := _backpropagate(tensor, index, gradients[tensor]):
                gradients[source] = add(gradients[source], term) if source in gradients else term
    return {tensor: gradients[tensor] for tensor in targets if tensor in gradients}


def _backpropagate(result: Tensor, index: int, gradient: Tensor) -> Tensor | None:
    """Return the vector-Jacobian product for input `index` of `result`, or None if it is zero."""
    x = result.inputs[index]
    match result.op:
        case op.Elementwise(operation):
            term = _backpropagate_elementwise(operation, result, index, gradient)
            return term and _sum_to_shape(term, x.shape)
        case op.Reduce("reduce_sum"):
            return ops.expand(gradient, x.shape)
        case op.Reduce():
            is_extremum = ops.cast(ops.is_equal(x, result), x.dtype)
            return mul(is_extremum, div(gradient, _sum_to_shape(is_extremum, result.shape)))
        case op.Expand():
            return _sum_to_shape(gradient, x.shape)
        case op.Reshape():
            return ops.reshape(gradient, x.shape)
        case op.Transpose(order):
            return ops.transpose(gradient, np.argsort(order).tolist())
        case op.Concat(axis):
            start = sum(part.shape[axis] for part in result.inputs[:index])
            return ops.slice_axis(gradient, axis, slice(start, start + x.shape[axis]))
        case op.Slice(axis, part):
            return _backpropagate_slice(gradient, axis, part, x.shape[axis])
        case op.Take(axis):
            return _backpropagate_take(gradient, axis, result.inputs[1], x.shape)
        case op.CumulativeSum(axis):
            reverse = slice(None, None, -1)
            sums = ops.accumulate_sum(ops.slice_axis(gradient, axis, reverse))
            return ops.slice_axis(sums, axis, reverse)
        case op.BatchMatMul():
            other = ops.transpose_last_axes(result.inputs[1 - index])
            return ops.multiply_matrices(*((other, gradient) if index else (gradient, other)))
        case op.WeightGemm(weights, axis, window):
            dilated, transposed_window = _transpose_window(gradient, axis, window)
            transposed = weights.get_transposed(math.prod(a.kernel_size for a in window))
            gemm = op.WeightGemm(transposed, axis, transposed_window)
            return ops.make_tensor(gemm, [dilated], x.shape, x.dtype)
        case op.ChannelwiseWindow("max"):
            return _backpropagate_max_pool(result, result.op, gradient)
        case op.ChannelwiseWindow():
            flipped = [ops.slice_axis(w, 1, slice(None, None, -1)) for w in result.inputs[1:]]
            return _backpropagate_window(result.op, gradient, x.shape, *flipped)
    return None


def _backpropagate_elementwise(
    operation: str, result: Tensor, index: int, gradient: Tensor
) -> Tensor | None:
    if operation in _DERIVATIVES:
        return mul(gradient, _DERIVATIVES[operation](result.inputs[0], result))
    if len(result.inputs) == 1:  # Rounding and casts are piecewise constant.
        return None
    (first, second), is_second = result.inputs[-2:], index == len(result.inputs) - 1
    match operation:
        case "add":
            return gradient
        case "sub":
            return apply_elementwise("neg", gradient) if is_second else gradient
        case "mul":
            return mul(gradient, first if is_second else second)
        case "div":
            numerator = apply_elementwise("neg", mul(gradient, result)) if is_second else gradient
            return div(numerator, second)
        case "max":
            selects_first = is_less(second, first)
        case "min":
            selects_first = is_less(first, second)
        case "where":
            selects_first = result.inputs[0]
        case _:
            return None
    return select(selects_first, *((0, gradient) if is_second else (gradient, 0)))


def _sum_to_shape(gradient: Tensor, shape: Shape) -> Tensor:
    sizes = (1,) * (gradient.rank - len(shape)) + shape
    broadcast_axes = [axis for axis, size in enumerate(sizes) if size == 1]
    return ops.reshape(ops.reduce("sum", gradient, broadcast_axes), shape)


def _dilate_axis(x: Tensor, axis: int, step: int) -> Tensor:
    """Insert `step - 1` zeros after each element along `axis`."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    unsqueezed = ops.reshape(x, (*before, 1, *after))
    padded = ops.pad(unsqueezed, axis + 1, 0, step - 1, ops.make_constant(0, x.dtype))
    return ops.reshape(padded, (*before[:-1], -1, *after))


def _backpropagate_slice(gradient: Tensor, axis: int, part: slice, size: int) -> Tensor:
    indexes = range(size)[part]
    if indexes.step < 0:
        gradient, indexes = ops.slice_axis(gradient, axis, slice(None, None, -1)), indexes[::-1]
    dilated = _dilate_axis(gradient, axis, indexes.step)
    after = size - indexes.start - dilated.shape[axis]
    return ops.pad(dilated, axis, indexes.start, after, ops.make_constant(0, gradient.dtype))


def _backpropagate_take(gradient: Tensor, axis: int, indexes: Tensor, shape: Shape) -> Tensor:
    """Scatter-add, as a multiplication by the one-hot matrix of `indexes`."""
    row = ops.cast(ops.reshape(indexes, (1, indexes.size)), "int64")
    row = select(is_less(row, 0), add(row, shape[axis]), row)
    one_hot = ops.is_equal(ops.reshape(ops.make_range(shape[axis]), (-1, 1)), row)
    matrices = ops.reshape(gradient, (math.prod(shape[:axis]), indexes.size, -1))
    return ops.reshape(ops.multiply_matrices(ops.cast(one_hot, gradient.dtype), matrices), shape)


def _transpose_window(
    gradient: Tensor, channel_axis: int, window: tuple[WindowAxis, ...]
) -> tuple[Tensor, tuple[WindowAxis, ...]]:
    """Return `gradient` dilated by the strides, and the window of the transposed convolution."""
    transposed = []
    for index, axis in enumerate(window):
        gradient = _dilate_axis(gradient, index + (index >= channel_axis), axis.stride)
        pad_begin = (axis.kernel_size - 1) * axis.dilation - axis.pad_begin
        sizes = (axis.output_size * axis.stride, axis.input_size, axis.kernel_size)
        transposed.append(WindowAxis(*sizes, 1, axis.dilation, pad_begin))
    return gradient, tuple(transposed)


def _backpropagate_window(
    primitive: op.ChannelwiseWindow, gradient: Tensor, shape: Shape, *weights: Tensor
) -> Tensor:
    dilated, window = _transpose_window(gradient, primitive.axis, primitive.window)
    transposed = replace(primitive, window=window)
    return ops.make_tensor(transposed, [dilated, *weights], shape, gradient.dtype)


def _backpropagate_max_pool(result: Tensor, pool: op.ChannelwiseWindow, gradient: Tensor) -> Tensor:
    """Divide the gradient equally among the kernel offsets that hold the maximum."""
    x, maximum_masks = result.inputs[0], {}
    for offsets in itertools.product(*(range(axis.kernel_size) for axis in pool.window)):
        window = tuple(
            replace(axis, kernel_size=1, pad_begin=axis.pad_begin - offset * axis.dilation)
            for axis, offset in zip(pool.window, offsets, strict=True)
        )
        shift = op.ChannelwiseWindow("sum", window, pool.axis)
        shifted = ops.make_tensor(shift, [x], result.shape, x.dtype)
        maximum_masks[shift] = ops.cast(ops.is_equal(shifted, result), x.dtype)
    scaled = div(gradient, functools.reduce(add, maximum_masks.values()))
    terms = (
        _backpropagate_window(shift, mul(mask, scaled), x.shape)
        for shift, mask in maximum_masks.items()
    )
    return functools.reduce(add, terms)
