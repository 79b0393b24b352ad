"""Aligned allocation with padding, for kernels that read past the ends of a buffer."""

import math

import numpy as np
from numpy.typing import DTypeLike

from billhook.arrays import Array

CACHE_LINE_BYTES = 64
# Tensors that reuse one another's memory then have their columns, and so their threads, in the same
# cache lines.
ALIGNMENT = 1024
# Kernels load whole vectors and drop the lanes that they do not need, which is much cheaper than a
# masked load on most CPUs. So every buffer that they read has this many spare bytes on both sides.
GUARD_BYTES = 4096


def allocate_padded(shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> Array:
    """Return a zeroed array with ALIGNMENT, and GUARD_BYTES of padding on each side."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * GUARD_BYTES + ALIGNMENT, np.uint8)
    start = GUARD_BYTES + -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def copy_padded(array: Array) -> Array:
    """Return a copy of `array` in `allocate_padded` memory."""
    copy = allocate_padded(array.shape, array.dtype)
    copy[...] = array
    return copy
