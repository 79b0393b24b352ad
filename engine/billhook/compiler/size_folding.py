"""Constant folding for the small integer tensors that models compute from their input shapes."""

import operator
from collections.abc import Callable

import numpy as np

from billhook.arrays import Array
from billhook.compiler import ir as op
from billhook.compiler.ir import Tensor
from billhook.compiler.symbolic import compare_equal, is_static, maximum, minimum, select

MAX_ELEMENTS = 64

_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: select(a * b < 0, -(-a // b), a // b),
    "neg": operator.neg,
    "abs": abs,
    "max": maximum,
    "min": minimum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": compare_equal,
    "and": operator.mul,
    "or": maximum,
    "not": lambda a: 1 - a,
    "where": select,
}


def evaluate_sizes(tensor: Tensor) -> Array | None:
    """Return the elements of `tensor` as an object array of ints that may be symbolic.

    None if it is large, is not int64, int32 or bool, or depends on more than the input shapes.
    """
    is_small = is_static(*tensor.shape) and tensor.size <= MAX_ELEMENTS
    if not is_small or tensor.dtype not in ("int64", "int32", "bool"):
        return None
    if isinstance(tensor.op, op.Input):
        return None
    inputs = [array for source in tensor.inputs if (array := evaluate_sizes(source)) is not None]
    if len(inputs) < len(tensor.inputs):
        return None
    result = _apply_primitive(tensor, inputs)
    return None if result is None else np.asarray(result, object).reshape(tensor.shape)


def _apply_primitive(tensor: Tensor, inputs: list[Array]) -> object:
    match tensor.op:
        case op.Constant(array):
            return array.astype(np.int64)
        case op.Sizes(values):
            return values
        case op.Elementwise("cast") if tensor.dtype == "bool":
            return np.frompyfunc(lambda a: 1 - compare_equal(a, 0), 1, 1)(inputs[0])
        case op.Reshape() | op.Elementwise("cast"):
            return inputs[0]
        case op.Elementwise(operation) if operation in _OPERATIONS:
            return np.frompyfunc(_OPERATIONS[operation], len(inputs), 1)(*inputs)
        case op.Transpose(order):
            return inputs[0].transpose(order)
        case op.Slice():
            return tensor.op.apply(inputs[0])
        case op.Expand():
            return np.broadcast_to(inputs[0], tensor.shape)
        case op.Concat(axis):
            return np.concatenate(inputs, axis)
        case op.Take(axis):
            return np.take(inputs[0], inputs[1].astype(np.int64).ravel(), axis)
    return None
