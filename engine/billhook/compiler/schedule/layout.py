"""Buffers, memory layouts, and strided views.

Transposes, slices and most reshapes only change a view's strides, so they cost no step.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from billhook.arrays import Array, round_up
from billhook.compiler.strided_array import Shape, StridedArray
from billhook.compiler.symbolic import estimate, is_static, select
from billhook.kernels.memory import allocate_padded

ALIGNED_ELEMENTS = 16
# Rows that are a multiple of this apart map to the same few cache sets.
CONFLICTING_ELEMENTS = 256


@dataclass(frozen=True, eq=False)
class Buffer:
    """A range of the arena, an output, or a constant."""

    byte_count: int
    itemsize: int = 1
    memory: Array | None = None
    """The contents of a constant."""
    sizes: tuple[int, ...] = ()
    """The contents of an int64 constant that is computed from the input sizes at run time."""

    @property
    def constant(self) -> bool:
        return self.memory is not None or bool(self.sizes)


@dataclass(frozen=True)
class Layout:
    order: Shape
    """The axes, from the largest stride to the smallest."""
    row_axis_count: int = 0
    """This many leading axes index rows, each of which starts on a cache line."""


@dataclass(frozen=True, eq=False)
class View:
    """A tensor's elements within a buffer."""

    buffer: Buffer
    array: StridedArray

    @property
    def offset(self) -> int:
        return self.array.offset

    @property
    def strides(self) -> Shape:
        """In bytes, and zero for an axis of size 1."""
        axes = zip(self.array.strides, self.array.shape, strict=True)
        return tuple(0 if size == 1 else stride for stride, size in axes)

    @property
    def distinct_element_count(self) -> int:
        """The size without the broadcast axes."""
        axes = zip(self.array.shape, self.strides, strict=True)
        return math.prod(size for size, stride in axes if estimate(stride))

    def transform(self, change: Callable[[StridedArray], StridedArray]) -> View:
        """Return the view of the same buffer that `change` derives from this one."""
        return View(self.buffer, change(self.array))

    def broadcast(self, shape: Shape) -> View:
        """Return the view repeated to `shape`."""
        return self if shape == self.array.shape else View(self.buffer, self.array.broadcast(shape))

    def try_reshape(self, shape: Shape) -> View | None:
        """Return the same elements in `shape`, or None if that takes a copy."""
        array = self.array.try_reshape(shape)
        return None if array is None else View(self.buffer, array)

    def infer_layout(self) -> Layout:
        """Return the layout in which another tensor of this shape has this view's strides."""
        strides, shape, itemsize = self.strides, self.array.shape, self.array.itemsize
        order = sorted(range(len(shape)), key=lambda a: -abs(estimate(strides[a])) or -math.inf)
        for row_axis_count in range(len(order) - 1, 0, -1):
            length = math.prod(shape[axis] for axis in order[row_axis_count:])
            row_stride = _compute_row_stride(length)
            if row_stride != length and strides[order[row_axis_count - 1]] == row_stride * itemsize:
                return Layout(tuple(order), row_axis_count)
        return Layout(tuple(order))


def make_row_major_layout(rank: int) -> Layout:
    """Return C order, without padding."""
    return Layout(tuple(range(rank)))


def make_feature_major_layout(rank: int, axis: int) -> Layout:
    """Return the layout with a padded row for each index of `axis`."""
    return Layout((axis, *(other for other in range(rank) if other != axis)), 1)


def make_constant_view(array: Array) -> View:
    """Return a view of `array` in place. Kernels that over-read need `allocate_padded` memory."""
    buffer = Buffer(array.nbytes, array.itemsize, array)
    return View(buffer, StridedArray(array.shape, array.strides, array.dtype))


def make_sizes_view(values: Array) -> View:
    """Return an int64 view of `values`, an object array of symbolic sizes."""
    view = allocate_view(values.shape, "int64", make_row_major_layout(values.ndim))
    return View(replace(view.buffer, sizes=tuple(values.flat)), view.array)


def allocate_view(shape: Sequence[int], dtype: str, layout: Layout) -> View:
    """Return the view of a new buffer, which the memory planner will place in the arena."""
    element_type = np.dtype(dtype)
    strides, stride = [0] * len(shape), 1
    for position, axis in reversed(list(enumerate(layout.order))):
        if position + 1 == layout.row_axis_count:
            stride = _compute_row_stride(stride)
        strides[axis], stride = stride * element_type.itemsize, stride * shape[axis]
    buffer = Buffer(stride * element_type.itemsize, element_type.itemsize)
    return View(buffer, StridedArray(tuple(shape), tuple(strides), element_type))


def copy_constant_view(values: Array, shape: Shape, layout: Layout) -> View:
    """Return a constant in `layout` with `values` broadcast to `shape`, which is static."""
    view = allocate_view(shape, values.dtype.name, layout)
    memory = allocate_padded((view.buffer.byte_count,))
    np.ndarray(shape, values.dtype, memory, strides=view.array.strides)[...] = values
    return View(Buffer(len(memory), values.itemsize, memory), view.array)


def _compute_row_stride(length: int) -> int:
    """Return the elements from one padded row of `length` to the next."""
    if is_static(length) and length < ALIGNED_ELEMENTS:
        return length
    stride = round_up(length, ALIGNED_ELEMENTS)
    return select(stride % CONFLICTING_ELEMENTS < 1, stride + ALIGNED_ELEMENTS, stride)
