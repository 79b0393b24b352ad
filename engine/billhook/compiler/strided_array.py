"""numpy's shape and stride arithmetic, without memory, for sizes that may be symbolic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any

import numpy as np

from billhook.arrays import ceil_divide
from billhook.compiler.symbolic import get_example, is_static, maximum, minimum, require_equal

type Shape = tuple[int, ...]
type Index = int | slice | EllipsisType | None

# Exporters write "to the end" as the largest int64, which would overflow size arithmetic.
_MAX_INDEX = 1 << 48


@dataclass(frozen=True, eq=False)
class StridedArray:
    """The position of each element in a buffer. `strides` and `offset` are in bytes."""

    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    offset: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def mT(self) -> StridedArray:
        """The last two axes swapped, under numpy's name."""
        return self.moveaxis(-1, -2)

    def transpose(self, order: Sequence[int]) -> StridedArray:
        """Return the array whose axis `i` is this one's axis `order[i]`."""
        shape, strides = (tuple(sizes[a] for a in order) for sizes in (self.shape, self.strides))
        return StridedArray(shape, strides, self.dtype, self.offset)

    def moveaxis(self, source: int, destination: int) -> StridedArray:
        """Return the array with axis `source` at `destination` and the others in their order."""
        order = list(range(self.ndim))
        axis = order.pop(source)
        order.insert(destination % self.ndim, axis)
        return self.transpose(order)

    def __getitem__(self, key: Index | tuple[Index, ...]) -> StridedArray:
        """Apply numpy's basic indexing."""
        indexes = list(key) if isinstance(key, tuple) else [key]
        position = next((i for i, index in enumerate(indexes) if index is ...), len(indexes))
        indexed_count = sum(index is not None and index is not ... for index in indexes)
        indexes[position : position + 1] = [slice(None)] * (self.ndim - indexed_count)
        axes, offset = zip(self.shape, self.strides, strict=True), self.offset
        shape, strides = [], []
        for index in indexes:
            size, stride = (1, 0) if index is None else next(axes)
            if index is None or isinstance(index, slice):
                start, count, step = resolve_slice(index or slice(None), size)
                shape.append(count)
                strides.append(stride * step)
            else:
                assert index is not ...
                start = index + size if index < 0 else index
            offset += start * stride
        return StridedArray(tuple(shape), tuple(strides), self.dtype, offset)

    def broadcast(self, shape: Shape) -> StridedArray:
        """Return the array repeated to `shape`, which it must broadcast to."""
        new_axis_count = len(shape) - self.ndim
        strides = (0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * new_axis_count + tuple(strides))

    def try_reshape(self, shape: Sequence[int]) -> StridedArray | None:
        """Return the same elements in `shape`, which may have one -1. None if that takes a copy."""
        shape = resolve_shape(shape, self.size)
        old_axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides, stride = [], self.itemsize
        # From the last axis: the sizes consumed so far from the old and the new shape.
        old_size = new_size = 1
        end_stride = 0
        for size in reversed(shape):
            if size != 1 and old_size == new_size and old_axes:
                axis_size, stride = old_axes.pop()
                old_size, end_stride = old_size * axis_size, stride * axis_size
            strides.append(stride)
            new_size, stride = new_size * size, stride * size
            while old_axes and not _is_multiple(old_size, new_size):
                axis_size, axis_stride = old_axes.pop()
                if axis_stride != end_stride:
                    return None
                old_size, end_stride = old_size * axis_size, axis_stride * axis_size
        return replace(self, shape=shape, strides=tuple(strides[::-1]))


def _is_multiple(size: int, factor: int) -> bool:
    remainder = size % factor
    return is_static(remainder) and remainder == 0


def resolve_shape(shape: Sequence[int], element_count: int) -> Shape:
    """Return `shape` with its -1 replaced, and check that it has `element_count` elements."""
    unknown_axes = [axis for axis, size in enumerate(shape) if size < 0]
    sizes = [int(size) if is_static(size) else size for size in shape]
    if len(unknown_axes) > 1:
        raise ValueError(f"A shape may have one -1, got {[get_example(x) for x in shape]}.")
    for axis in unknown_axes:
        sizes[axis] = element_count // math.prod(sizes[:axis] + sizes[axis + 1 :])
    require_equal(math.prod(sizes), element_count, "Reshape: the element counts differ")
    return tuple(sizes)


def resolve_slice(part: slice, size: int) -> tuple[int, int, int]:
    """Return the first index, the length and the step of `part` on an axis of `size`."""
    step = 1 if part.step is None else int(part.step)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clamp_bound(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        if is_static(bound):
            bound = max(-_MAX_INDEX, min(int(bound), _MAX_INDEX))
        return maximum(bound + size, lowest) if bound < 0 else minimum(bound, highest)

    start = clamp_bound(part.start, lowest if step > 0 else highest)
    stop = clamp_bound(part.stop, highest if step > 0 else lowest)
    length = maximum(0, ceil_divide(stop - start, step))
    return start, length, step if get_example(length) > 1 or not is_static(length) else 1


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """Return the shape that all `shapes` broadcast to, or raise `ShapeMismatchError`."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            known = result[axis]
            if known is size or _is_broadcast(size, known):
                continue
            is_first = _is_broadcast(known, size)
            result[axis] = size if is_first else require_equal(known, size, "Cannot broadcast")
    return tuple(result)


def _is_broadcast(size: int, other: int) -> bool:
    """Return whether `size` is repeated to match `other`. A symbolic 1 that is gets pinned."""
    if is_static(size):
        return size == 1
    return get_example(size) != get_example(other) and not size - 1
