"""The transforms of Winograd's F(2, 3) and F(4, 3) along one axis, and the shuffles they need.

The Toom-Cook interpolation points are 0, pairs of opposite sign, and infinity. The two points of a
pair share the even and the odd part of each polynomial, which halves the arithmetic.

For int8, the points are integers and the weights are scaled to integers, so that the planes fit
int16. The int32 arithmetic wraps around, and yields the exact sums times a constant.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from billhook.arrays import Array
from billhook.kernels.ir_builder import Function
from billhook.kernels.values import F32, I32, Value, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES

KERNEL_SIZE = 3
QUAD_LANES = 4
"""Shuffles are fast only within each group of this many lanes."""

# By patch size. For floats, these have a quarter of the rounding error of the points 1 and 2.
_FLOAT_POINTS = {2: (1.0,), 4: (0.625, 1.5)}
_INTEGER_POINTS = {2: (1,), 4: (1, 2)}
# The least common multiple of the Lagrange denominators of the integer points.
_INTEGER_SCALES = {2: 2, 4: 24}
MAX_INTEGER_SUM = 2**25 - 1
"""The largest magnitude that survives the scaling by 24 along both axes."""


def transform_weights(matrix: Array, patch_size: int) -> Array:
    """Transform lanes of shape [1, rows, channels * 9] to [planes, rows, channels].

    An int8x4 lane becomes two int16x2 lanes: its even and its odd channels.
    """
    is_integer, tap_count = matrix.dtype != np.float32, KERNEL_SIZE * KERNEL_SIZE
    positive_points = (_INTEGER_POINTS if is_integer else _FLOAT_POINTS)[patch_size]
    points = np.array([0, *(sign * point for point in positive_points for sign in (1, -1))])
    denominators = np.prod(points[:, None] - points + np.eye(len(points)), axis=1)
    scales = (_INTEGER_SCALES[patch_size] if is_integer else 1) / denominators
    powers = np.vander(points, KERNEL_SIZE, increasing=True)
    transform = np.vstack([powers * scales[:, None], np.eye(KERNEL_SIZE)[-1]])
    if is_integer:
        blocks = matrix.view(np.int8).reshape(-1, tap_count, 2, 2)
        by_tap = blocks.transpose(1, 0, 3, 2).astype(np.int16, order="C").reshape(tap_count, -1)
    else:
        by_tap = np.ascontiguousarray(matrix.reshape(-1, tap_count).T)
    # einsum avoids BLAS, whose threads would keep spinning beside the engine's.
    planes = np.einsum("pt,tw->pw", np.kron(transform, transform).astype(by_tap.dtype), by_tap)
    return np.asarray(planes).view(matrix.dtype).reshape(len(planes), matrix.shape[1], -1)


def transform_inputs(values: Sequence[Value]) -> list[Value]:
    """Apply B^T to the `patch size + 2` inputs of a patch."""
    points = _get_points(values)

    def apply_polynomial(roots: Sequence[float], first: int) -> Value:
        """Combine every second input by the coefficients of the product of `x^2 - root^2`."""
        coefficients = np.atleast_1d(np.poly(np.square(roots)))
        return _combine(values[first::2][: len(coefficients)][::-1], coefficients)

    results = [apply_polynomial(points, 0)]
    for point in points:
        others = [other for other in points if other != point]
        odd, even = apply_polynomial(others, 1), apply_polynomial(others, 2)
        results += [_combine((even, odd), (1, sign * point)) for sign in (1, -1)]
    return [*results, apply_polynomial(points, 1)]


def transform_outputs(values: Sequence[Value]) -> list[Value]:
    """Apply A^T to the `patch size + 2` products of a patch."""
    size = len(values) - KERNEL_SIZE + 1
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
    # The integer weights of the point at infinity are not scaled, as they would overflow int16.
    last = values[-1] if values[-1].element == F32 else values[-1] * _INTEGER_SCALES[size]
    results = []
    for power in range(size):
        ends = {0: [values[0]], size - 1: [last]}.get(power, [])
        coefficients = [*[1] * len(ends), *np.power(_get_points(values), power)]
        results.append(_combine([*ends, *parts[power % 2]], coefficients))
    return results


def remove_integer_scale(value: Value, patch_size: int) -> Value:
    """Divide a twice transformed int32 output by its scale, exactly and modulo 2**32."""
    scale = _INTEGER_SCALES[patch_size] ** 2
    shift = (scale & -scale).bit_length() - 1
    return value * pow(scale >> shift, -1, 2**32) >> shift


def _get_points(values: Sequence[Value]) -> tuple[float, ...]:
    size = len(values) - KERNEL_SIZE + 1
    return _FLOAT_POINTS[size] if values[0].element == F32 else _INTEGER_POINTS[size]


def _combine(values: Sequence[Value], coefficients: Sequence[float] | Array) -> Value:
    """Return the linear combination. LLVM removes the multiplications by 1."""
    convert = float if values[0].element == F32 else round
    return reduce(
        Value.__add__, (x * convert(c) for x, c in zip(values, coefficients, strict=True))
    )


def load_quads(f: Function, address: Value, quad_stride: int, lane_count: int) -> Value:
    """Load a vector whose quads of lanes are `quad_stride` floats apart."""
    if lane_count == QUAD_LANES:
        return f.load(make_vector_type(F32, QUAD_LANES), address)
    half = lane_count // 2
    offsets = (0, half // QUAD_LANES * quad_stride * LANE_BYTES)
    low, high = (load_quads(f, address + offset, quad_stride, half) for offset in offsets)
    return f.make_opaque(
        low.interleave(high).shuffle([*range(0, lane_count, 2), *range(1, lane_count, 2)])
    )


def store_quads(f: Function, value: Value, address: Value, quad_stride: int) -> None:
    """The inverse of `load_quads`."""
    for index in range(value.lane_count // QUAD_LANES):
        quad = value.shuffle(range(index * QUAD_LANES, (index + 1) * QUAD_LANES))
        f.store(quad, address + index * quad_stride * LANE_BYTES)


def split_phases(f: Function, vectors: Sequence[Value]) -> list[Value]:
    """Return pixel 0 to `patch size + 1` of each patch, from `patch size + 1` consecutive quads."""
    phases, halo = _deinterleave(f, vectors[:-1]), vectors[-1]
    # On integers, the shift is a single instruction.
    integers = [x.reinterpret(make_vector_type(I32, x.lane_count)) for x in (*phases[:2], halo)]
    second = _shuffle_quads(f, integers[2], integers[2], (1, 1, 1, 1))
    pairs = (integers[0], integers[2]), (integers[1], second)
    return [
        *phases,
        *(_shuffle_quads(f, *pair, (1, 2, 3, 4)).reinterpret(halo.type) for pair in pairs),
    ]


def _deinterleave(f: Function, vectors: Sequence[Value]) -> list[Value]:
    if len(vectors) == 1:
        return [*vectors]
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    even, odd = (
        _deinterleave(f, [_shuffle_quads(f, *pair, range(first, 8, 2)) for pair in pairs])
        for first in (0, 1)
    )
    return [phase for pair in zip(even, odd, strict=True) for phase in pair]


def merge_phases(f: Function, phases: Sequence[Value]) -> list[Value]:
    """Return the quads of an output row, given pixel `i` of each patch in `phases[i]`."""
    if len(phases) == 1:
        return [*phases]
    pairs = zip(merge_phases(f, phases[::2]), merge_phases(f, phases[1::2]), strict=True)
    return [
        _shuffle_quads(f, *pair, order) for pair in pairs for order in ((0, 4, 1, 5), (2, 6, 3, 7))
    ]


def _shuffle_quads(f: Function, first: Value, second: Value, order: Sequence[int]) -> Value:
    """Fill each quad from that of `first` (0 to 3 in `order`) and of `second` (4 to 7)."""
    lanes = [
        2 * (quad + index % QUAD_LANES) + index // QUAD_LANES
        for quad in range(0, first.lane_count, QUAD_LANES)
        for index in order
    ]
    # LLVM would merge consecutive shuffles into slower ones across the quads.
    return f.make_opaque(first.interleave(second).shuffle(lanes))
