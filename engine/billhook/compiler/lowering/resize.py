"""Lowering of nearest and linear Resize, as one gather or interpolation per axis.

Source coordinates are computed in float32 as ONNX Runtime computes them, so the same elements are
selected. They are constants for fixed sizes, and run-time tensors for symbolic ones.
"""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from billhook.compiler import ops
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.symbolic import is_static

# ONNX Runtime treats a coordinate within this distance of a half-integer as a tie.
TIE_TOLERANCE = 1e-6
# With a scale whose numerator is at most this, `size * scale` is exact in float32.
MAX_EXACT_NUMERATOR = 64

_NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_COORDINATE_MODES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")


@register_lowering("Upsample", max_version=10, constant_inputs=[1])
@register_lowering("Resize", max_version=19, constant_inputs=[1, 2, 3])
def lower_resize(context: NodeContext) -> Tensor:
    """Resize to `sizes` or by `scales`."""
    x = context[0]
    is_linear = context.require_attribute("mode", "nearest", "linear") == "linear"
    context.require_attribute("antialias", 0)
    context.require_attribute("keep_aspect_ratio_policy", "stretch")
    if is_linear and x.dtype != "float32":
        raise context.make_error(f"mode=linear is unsupported for {x.dtype}, expected float32")
    targets = _read_targets(context)
    if all(size <= x.shape[axis] <= size for axis, (size, _) in targets.items()):
        return x  # ONNX Runtime copies the input, whatever the scales.
    if not is_linear and all(_repeats_elements(context, axis, *targets[axis]) for axis in targets):
        return _repeat_elements(x, {axis: size for axis, (size, _) in targets.items()})
    # The last axis gathers lane by lane, so it is resized first, while the tensor is smallest.
    for axis in sorted(targets, reverse=True):
        size, scale = targets[axis]
        coordinates = _compute_source_coordinates(context, x.shape[axis], size, scale)
        if is_linear:
            x = _interpolate_linearly(x, axis, coordinates)
        else:
            x = _gather_clamped(x, axis, _round_coordinates(context, coordinates, scale))
    return x


def _repeats_elements(context: NodeContext, axis: int, size: int, scale: Tensor) -> bool:
    """Return whether nearest-neighbour resizing repeats every element of `axis` equally often."""
    input_size = context[0].shape[axis]
    if not is_static(input_size, size) or not size or size % input_size:
        return False
    coordinates = _compute_source_coordinates(context, input_size, size, scale)
    indexes = _round_coordinates(context, coordinates, scale).value
    expected = np.arange(size) // (size // input_size)
    return indexes is not None and np.array_equal(np.clip(indexes, 0, input_size - 1), expected)


def _repeat_elements(x: Tensor, sizes: dict[int, int]) -> Tensor:
    """Enlarge each axis in `sizes` to a multiple of its size, with one copy and no gather."""
    counts = [sizes[axis] // size if axis in sizes else 1 for axis, size in enumerate(x.shape)]
    column = ops.reshape(x, [n for size in x.shape for n in (size, 1)])
    repeated = ops.expand(column, [n for pair in zip(x.shape, counts, strict=True) for n in pair])
    return ops.reshape(
        repeated, [size * count for size, count in zip(x.shape, counts, strict=True)]
    )


def _read_targets(context: NodeContext) -> dict[int, tuple[int, Tensor]]:
    """Return the output size and the scale of each axis whose scale is not 1."""
    shape = context[0].shape
    axes = normalize_axis_tuple(context.get_attribute("axes", range(len(shape))), len(shape))
    if context.has_input(3) and context[3].size:
        return {
            axis: (size, ops.div(_make_float(size), _make_float(shape[axis])))
            for axis, size in zip(axes, context.get_sizes(3), strict=True)
            if size != shape[axis]
        }
    scales = context.get_input_or_attribute("scales", 1 if context.lowerer.opset < 11 else 2)
    return {
        axis: (_scale_size(shape[axis], scale), ops.make_constant(scale, "float32"))
        for axis, scale in zip(axes, scales, strict=True)
        if scale != 1
    }


def _scale_size(size: int, scale: float) -> int:
    numerator, denominator = scale.as_integer_ratio()
    if numerator <= MAX_EXACT_NUMERATOR:
        return size * numerator // denominator
    return int(np.float32(int(size)) * np.float32(scale))


def _make_float(size: int) -> Tensor:
    return ops.make_size_scalar(size, "float32")


def _compute_source_coordinates(
    context: NodeContext, input_size: int, output_size: int, scale: Tensor
) -> Tensor:
    """Return each output index's coordinate in the input."""
    mode = "asymmetric"
    if context.lowerer.opset >= 11:
        mode = context.require_attribute("coordinate_transformation_mode", *_COORDINATE_MODES)
    indexes = ops.cast(ops.make_range(output_size), "float32")
    if mode == "align_corners":
        divisor = ops.apply_elementwise("max", _make_float(output_size - 1), 1)
        return ops.div(ops.mul(indexes, _make_float(input_size - 1)), divisor)
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and output_size <= 1):
        return ops.div(indexes, scale)
    return ops.sub(ops.div(ops.add(indexes, 0.5), scale), 0.5)


def _round_coordinates(context: NodeContext, coordinates: Tensor, scale: Tensor) -> Tensor:
    floor, ceil = (ops.apply_elementwise(name, coordinates) for name in ("floor", "ceil"))
    if context.lowerer.opset < 11:
        return ops.select(ops.is_less(scale, 1), ceil, floor)
    excess = ops.sub(ops.sub(coordinates, floor), 0.5)
    match context.require_attribute("nearest_mode", *_NEAREST_MODES):
        case "round_prefer_floor":
            return ops.select(ops.is_less(TIE_TOLERANCE, excess), ceil, floor)
        case "round_prefer_ceil":
            return ops.select(ops.is_less(excess, -TIE_TOLERANCE), floor, ceil)
        case "floor":
            return floor
    return ceil


def _gather_clamped(x: Tensor, axis: int, indexes: Tensor) -> Tensor:
    clamped = ops.clip(indexes, 0, _make_float(x.shape[axis] - 1))
    return ops.take(x, ops.cast(clamped, "int32"), axis)


def _interpolate_linearly(x: Tensor, axis: int, coordinates: Tensor) -> Tensor:
    coordinates = ops.clip(coordinates, 0, _make_float(x.shape[axis] - 1))
    floor = ops.apply_elementwise("floor", coordinates)
    fractions = ops.sub(coordinates, floor)
    lower, upper = (
        ops.mul(_gather_clamped(x, axis, indexes), ops.reshape_for_broadcast(weights, axis, x.rank))
        for indexes, weights in ((floor, ops.sub(1, fractions)), (ops.add(floor, 1), fractions))
    )
    return ops.add(lower, upper)
