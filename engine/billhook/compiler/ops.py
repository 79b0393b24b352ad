"""Constructors of IR tensors with numpy's semantics. Operations on constants are folded.

No constructor changes how a result is rounded, because a discontinuous operator (Floor, Cast, a
comparison) may consume it, here or in another segment. `_multiply_by_reciprocal` is the exception.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from billhook.arrays import Array
from billhook.compiler import ir as primitives
from billhook.compiler import strided_array
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.ir import Elementwise, Primitive, Reshape, Shape, Tensor, Transpose
from billhook.compiler.symbolic import (
    get_example,
    is_static,
    maximum,
    minimum,
    record_guard,
    require_equal,
)
from billhook.kernels.expression import STORED_TYPES

type TensorLike = Tensor | float

# A range of symbolic length is a slice of a constant one.
_MIN_RANGE_CAPACITY = 16384
_COMPARISONS = ("less", "less_equal", "equal")
_SIGNED_INTEGER_TYPES = ("int64", "int32", "int8")
_INTEGER_OPERATIONS = ("add", "sub", "mul", "div", "neg", "abs", "max", "min", *_COMPARISONS)
_GENERIC_OPERATIONS = ("cast", "where", "equal", "and", "or", "xor", "not")
_CONSTANT_FOLDERS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
    "sqrt": np.sqrt,
    "round": np.rint,
    "floor": np.floor,
    "ceil": np.ceil,
    "cast": np.asarray,
}


def make_constant(values: ArrayLike, dtype: str | None = None) -> Tensor:
    """Return a constant tensor. An array of the requested `dtype` is not copied."""
    array = np.asarray(values, dtype)
    return Tensor(primitives.Constant(array), (), array.shape, array.dtype.name)


def make_range(size: int) -> Tensor:
    """Return the int64 vector `[0, 1, ..., size - 1]`."""
    if is_static(size):
        return make_constant(np.arange(size), "int64")
    capacity = max(_MIN_RANGE_CAPACITY, 2 << get_example(size).bit_length())
    record_guard(size <= capacity)
    return slice_axis(_make_static_range(capacity), 0, slice(0, size))


@lru_cache(maxsize=8)
def _make_static_range(size: int) -> Tensor:
    return make_range(size)


def make_sizes(sizes: Sequence[int]) -> Tensor:
    """Return `sizes` as an int64 vector."""
    if is_static(*sizes):
        return make_constant(sizes, "int64")
    return Tensor(primitives.Sizes(np.array(sizes, object)), (), (len(sizes),), "int64")


def make_size_scalar(size: int, dtype: str = "int64") -> Tensor:
    """Return `size` as a tensor of rank 0."""
    return cast(reshape(make_sizes([size]), ()), dtype)


def make_tensor(
    op: Primitive, inputs: Sequence[Tensor], shape: Sequence[int], dtype: str
) -> Tensor:
    """Return the result of `op`, or raise `UnsupportedNodeError` if a type has no kernels."""
    for type_name in (dtype, *(source.dtype for source in inputs)):
        if type_name not in STORED_TYPES:
            raise UnsupportedNodeError(describe_unsupported_type(type_name))
    return Tensor(op, tuple(inputs), tuple(int(n) if is_static(n) else n for n in shape), dtype)


def describe_unsupported_type(dtype: str) -> str:
    """Return the fallback reason for a tensor of `dtype`."""
    return f"The type {dtype} is unsupported, expected one of {', '.join(STORED_TYPES)}."


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """Return the shape that `shapes` broadcast to, or raise ValueError."""
    return strided_array.broadcast_shapes(*shapes)


def _get_constant_values(tensors: Sequence[Tensor]) -> list[Array] | None:
    values = [tensor.value for tensor in tensors if tensor.value is not None]
    return values if len(values) == len(tensors) else None


def apply_elementwise(operation: str, *operands: TensorLike, dtype: str | None = None) -> Tensor:
    """Apply an operation of `kernels.expression`. Python numbers take the tensors' type."""
    typed = operands[1:] if operation == "where" else operands
    types = list(dict.fromkeys(x.dtype for x in typed if isinstance(x, Tensor)))
    if len(types) > 1:
        raise UnsupportedNodeError(f"{operation}: the operand types {types} differ.")
    input_type = types[0] if types else "float32"
    inputs = [x if isinstance(x, Tensor) else make_constant(x, input_type) for x in operands]
    dtype = dtype or ("bool" if operation in _COMPARISONS else input_type)
    if (values := _get_constant_values(inputs)) is not None:
        if operation not in _CONSTANT_FOLDERS:
            raise UnsupportedNodeError(f"{operation}: constant operands are unsupported.")
        with np.errstate(all="ignore"):
            return make_constant(_CONSTANT_FOLDERS[operation](*values).astype(dtype))
    if input_type == "uint8" and operation in _INTEGER_OPERATIONS and operation != "equal":
        return cast(apply_elementwise(operation, *(cast(x, "int32") for x in inputs)), dtype)
    is_integer = input_type in _SIGNED_INTEGER_TYPES and operation in _INTEGER_OPERATIONS
    if not (input_type == "float32" or is_integer or operation in _GENERIC_OPERATIONS):
        raise UnsupportedNodeError(f"{operation}: the operand type {input_type} is unsupported.")
    shape = broadcast_shapes(*(source.shape for source in inputs))
    return _hoist_above_view(operation, inputs, shape, dtype) or _make_elementwise(
        operation, inputs, shape, dtype
    )


def _make_elementwise(operation: str, inputs: list[Tensor], shape: Shape, dtype: str) -> Tensor:
    if operation == "erf":
        inputs = [_multiply_by_reciprocal(inputs[0])]
    return make_tensor(Elementwise(operation), inputs, shape, dtype)


def _multiply_by_reciprocal(x: Tensor) -> Tensor:
    """Replace GELU's division by a scalar. Only erf, itself an approximation, reads the result."""
    if x.op != Elementwise("div") or (divisor := x.inputs[1]).value is None or divisor.size > 1:
        return x
    if not 1 <= abs(divisor.value.item()) <= 2:
        return x
    factors = (x.inputs[0], div(1, divisor))
    return Tensor(Elementwise("mul"), factors, x.shape, x.dtype, x.node)


def _hoist_above_view(
    operation: str, inputs: list[Tensor], shape: Shape, dtype: str
) -> Tensor | None:
    """Apply `operation` before a transpose or reshape, so that it fuses into a GEMM's epilogue.

    Channels-last graphs transpose after each convolution, and GPT-2 reshapes after each Gemm.
    """
    if any(source.reduction for source in inputs):
        return None  # It belongs in the loop nest of a normalization.
    origins = {x: x.inputs[0] if isinstance(x.op, Transpose | Reshape) else x for x in inputs}
    candidates = [x for x in inputs if x.shape == shape and origins[x].follows_gemm]
    # Only the latest GEMM can take the other operands into its epilogue.
    view = max(candidates, key=lambda x: origins[x].serial, default=None)
    if view is None or origins[view] is view:
        return None
    source_shape = view.inputs[0].shape
    if isinstance(view.op, Transpose):
        inverse = np.argsort(view.op.order).tolist()
        hoisted = [transpose(expand_to_rank(source, len(shape)), inverse) for source in inputs]
        return transpose(_make_elementwise(operation, hoisted, source_shape, dtype), view.op.order)
    if view.size in (0, 1) or any(x.size != 1 and x.shape != shape for x in inputs):
        return None
    hoisted = [reshape(x, () if x.size == 1 else source_shape) for x in inputs]
    return reshape(_make_elementwise(operation, hoisted, source_shape, dtype), shape)


def add(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a + b`."""
    return apply_elementwise("add", a, b)


def sub(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a - b`."""
    return apply_elementwise("sub", a, b)


def mul(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a * b`."""
    return apply_elementwise("mul", a, b)


def div(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a / b`: correctly rounded for floats, truncated toward zero for integers."""
    return apply_elementwise("div", a, b)


def select(condition: Tensor, if_true: TensorLike, if_false: TensorLike) -> Tensor:
    """Return `if_true` where `condition` holds and `if_false` elsewhere."""
    return apply_elementwise("where", condition, if_true, if_false)


def is_less(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a < b`."""
    return apply_elementwise("less", a, b)


def is_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """Return `a == b`."""
    return apply_elementwise("equal", a, b)


def is_nan(x: Tensor) -> Tensor:
    """Return a bool tensor that is true where `x` is NaN."""
    return apply_elementwise("not", is_equal(x, x))


def clip(x: Tensor, low: TensorLike, high: TensorLike) -> Tensor:
    """Return `x` limited to `[low, high]`."""
    return apply_elementwise("min", apply_elementwise("max", x, low), high)


def cast(x: Tensor, dtype: str) -> Tensor:
    """Return `x` converted to `dtype`."""
    return x if x.dtype == dtype else apply_elementwise("cast", x, dtype=dtype)


def reduce(operation: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Reduce `axes` of `x` to size 1. `operation` is "sum", "max" or "min"."""
    axes = tuple(sorted(a for a in normalize_axis_tuple(axes, x.rank) if x.shape[a] != 1))
    if not axes:
        return x
    if x.dtype in ("bool", "int8", "uint8"):
        return cast(reduce(operation, cast(x, "int32"), axes), x.dtype)
    if x.dtype not in STORED_TYPES or x.size == 0:
        raise UnsupportedNodeError(f"reduce_{operation}: the input {x} is unsupported.")
    if x.value is not None:
        return make_constant(getattr(x.value, operation)(axes, keepdims=True), x.dtype)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return make_tensor(primitives.Reduce(f"reduce_{operation}", axes), [x], shape, x.dtype)


def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return the mean over `axes`, which keep size 1."""
    total = reduce("sum", x, axes)
    return div(total, make_size_scalar(x.size // total.size, x.dtype))


def accumulate_sum(x: Tensor) -> Tensor:
    """Return the inclusive prefix sums along the last axis."""
    if x.value is not None:
        return make_constant(np.cumsum(x.value, -1), x.dtype)
    if x.shape[-1] == 1:
        return x
    return make_tensor(primitives.CumulativeSum(x.rank - 1), [x], x.shape, x.dtype)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Return `x` in `shape`, of which one size may be -1."""
    if x.value is not None:
        return make_constant(x.value.reshape([int(size) for size in shape]))
    shape = strided_array.resolve_shape(shape, x.size)
    while shape != x.shape and isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x if shape == x.shape else make_tensor(Reshape(), [x], shape, x.dtype)


def expand_to_rank(x: Tensor, rank: int) -> Tensor:
    """Prepend axes of size 1 until `x` has `rank` axes."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def reshape_for_broadcast(x: Tensor, axis: int, rank: int) -> Tensor:
    """Reshape a vector or a scalar to broadcast along `axis` of a tensor of `rank`."""
    return reshape(x, () if x.size == 1 else (x.size,) + (1,) * (rank - 1 - axis % rank))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """Permute the axes: axis `i` of the result is axis `order[i]` of `x`."""
    order = normalize_axis_tuple(order, x.rank)
    if x.value is not None:
        return make_constant(x.value.transpose(order))
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"Transpose: perm={order} is not a permutation of {x.rank} axes.")
    if isinstance(x.op, Transpose):
        order, x = tuple(x.op.order[axis] for axis in order), x.inputs[0]
    if order == tuple(range(x.rank)):
        return x
    return make_tensor(Transpose(order), [x], [x.shape[axis] for axis in order], x.dtype)


def transpose_last_axes(x: Tensor) -> Tensor:
    """Swap the last two axes."""
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def slice_axis(x: Tensor, axis: int, part: slice) -> Tensor:
    """Return `x` indexed by `part` along `axis`."""
    axis = normalize_axis_index(axis, x.rank)
    start, length, step = strided_array.resolve_slice(part, x.shape[axis])
    if length == x.shape[axis] and step == 1:
        return x
    if x.value is not None and is_static(start, length):
        return make_constant(primitives.Slice(axis, part).apply(x.value))
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return make_tensor(primitives.Slice(axis, part), [x], shape, x.dtype)


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcast `x` against `shape`, as ONNX's Expand does."""
    shape = broadcast_shapes(x.shape, tuple(shape))
    if x.value is not None and is_static(*shape):
        return make_constant(np.broadcast_to(x.value, shape))
    return x if shape == x.shape else make_tensor(primitives.Expand(), [x], shape, x.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate `parts` along `axis`."""
    if (values := _get_constant_values(parts)) is not None:
        return make_constant(np.concatenate(values, axis))
    axis = normalize_axis_index(axis, parts[0].rank)
    if len({(part.rank, part.dtype) for part in parts}) > 1:
        raise ValueError(f"Concat: the inputs {list(parts)} differ in rank or type.")
    shape = list(parts[0].shape)
    for part, other in itertools.product(parts[1:], set(range(len(shape))) - {axis}):
        message = f"Concat: the sizes of axis {other} differ"
        shape[other] = require_equal(shape[other], part.shape[other], message)
    shape[axis] = sum(part.shape[axis] for part in parts)
    parts = [part for part in parts if part.size != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    return make_tensor(primitives.Concat(axis), parts, shape, parts[0].dtype)


def pad(x: Tensor, axis: int, before: int, after: int, fill: Tensor) -> Tensor:
    """Pad `axis` with the scalar `fill`. A negative `before` or `after` removes elements."""
    shapes = ((*x.shape[:axis], maximum(n, 0), *x.shape[axis + 1 :]) for n in (before, after))
    prefix, suffix = (expand(reshape(fill, ()), shape) for shape in shapes)
    x = concat([prefix, x, suffix], axis)
    return slice_axis(
        x, axis, slice(maximum(-before, 0), maximum(x.shape[axis] + minimum(after, 0), 0))
    )


def take(x: Tensor, indexes: Tensor, axis: int) -> Tensor:
    """Gather the entries of `x` at `indexes` along `axis`, as `numpy.take` does."""
    axis = normalize_axis_index(axis, x.rank)
    if x.value is not None and indexes.value is not None:
        return make_constant(np.take(x.value, indexes.value, axis))
    shape = (*x.shape[:axis], *indexes.shape, *x.shape[axis + 1 :])
    if indexes.value is not None and indexes.size == 1:
        index, size = indexes.value.item(), x.shape[axis]
        if not -size <= index < size:
            raise IndexError(f"Gather: index {index} is out of range for size {get_example(size)}.")
        index += size * (index < 0)
        return reshape(slice_axis(x, axis, slice(index, index + 1)), shape)
    indexes = reshape(indexes, indexes.shape + (1,) * (x.rank - axis - 1))
    return make_tensor(primitives.Take(axis), [x, indexes], shape, x.dtype)


def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Return `numpy.matmul(a, b)`, without packing either operand as a weight."""
    if a.dtype != "float32" or b.dtype != "float32":
        raise UnsupportedNodeError(f"MatMul: {a} and {b} are unsupported, expected float32.")
    left = expand_to_rank(a, max(a.rank, 2))
    right = reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    require_equal(left.shape[-1], right.shape[-2], "MatMul: inner dimensions differ")
    batch_shape = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    operands = [expand(x, (*batch_shape, *x.shape[-2:])) for x in (left, right)]
    shape = (*batch_shape, left.shape[-2], right.shape[-1])
    result = make_tensor(primitives.BatchMatMul(), operands, shape, a.dtype)
    return reshape(result, (*batch_shape, *a.shape[-2:-1], *b.shape[-1:] * (b.rank > 1)))
