"""Find a layer's zeros: 0.0, -0.0 or, in a quantized tensor, the zero point."""

import math
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.layers import (
    Layer,
    invert_layout_changes,
    is_quantizer,
    read_weight,
    trace_layout_changes,
)
from billhook.graph.operators import get_constant

ZERO_POINT_OFFSET = 2
"""From an integer operand's input index to its zero point's, in all quantized operators."""

MIN_SPARSITY = 0.05
"""Quantization alone rounds a few percent of a dense layer's weights to zero."""


def compute_zero_mask(model: ir.Model, layer: Layer) -> np.ndarray:
    """Return True at each zero weight of `layer`, in the initializer's shape."""
    weight = read_weight(model, layer.id)
    try:
        mask: np.ndarray = weight == (_get_zero_points(model, layer) if layer.quantized else 0)
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise UserError(
            f"The zero points of the weight {layer.id} do not match its shape {list(layer.shape)}."
        ) from error
    return mask


def detect_sparsity_pattern(layer: Layer, zeros: np.ndarray) -> str:
    """Classify the mask `zeros` along the input channels: dense, 2:4, block4 or unstructured."""
    if zeros.mean() < MIN_SPARSITY:
        return "dense"
    use = layer.uses[0]
    matrix = use.to_matrix(zeros)
    kernel_size = math.prod(use.shape[2:]) if "Conv" in use.op_type else 1
    if matrix.shape[1] // kernel_size % 4:
        return "unstructured"
    counts = matrix.reshape(len(matrix), -1, 4, kernel_size).sum(axis=2, dtype=np.uint8)
    # Some zeros outside the pattern occur by chance, especially in quantized weights.
    block_fraction = 4 * np.count_nonzero(counts == 4) / np.count_nonzero(zeros)
    chance_fraction = zeros.mean() ** 3
    if block_fraction > 0.9 + 0.1 * chance_fraction:
        return "block4"
    return "2:4" if counts.min() >= 2 and np.mean(counts == 2) > 0.5 else "unstructured"


def _get_zero_points(model: ir.Model, layer: Layer) -> np.ndarray | int:
    use = layer.uses[0]
    nodes = _find_descendants(model.graph.initializers[layer.id], {*use.path, use.node})
    path = [nodes[name] for name in use.path]
    for index, node in enumerate(path):
        if is_quantizer(node):
            axis = node.attributes.get_int("axis", 1)
            return _broadcast_zero_points(layer, path[:index], node, ZERO_POINT_OFFSET, axis)
    if "Integer" not in use.op_type and "QLinear" not in use.op_type:
        return 0
    axis = 0 if "Conv" in use.op_type else -1 if use.operand else -2
    operand = use.operand + ZERO_POINT_OFFSET
    return _broadcast_zero_points(layer, path, nodes[use.node], operand, axis)


def _find_descendants(value: ir.Value, names: set[str]) -> Mapping[str, ir.Node]:
    """Return the nodes called `names` that form paths from `value`."""
    nodes: dict[str, ir.Node] = {}
    for node in value.consumers():
        if node.name in names:
            nodes |= {str(node.name): node, **_find_descendants(node.outputs[0], names)}
    return nodes


def _broadcast_zero_points(
    layer: Layer, path: list[ir.Node], node: ir.Node, operand: int, axis: int
) -> np.ndarray | int:
    """Broadcast the zero points in input `operand` of `node` to the initializer's shape."""
    zero_points = get_constant(node, operand)
    if zero_points is None:
        return 0
    if zero_points.size == 1:
        return zero_points.reshape(())
    changes = trace_layout_changes(path, layer.shape)
    shape = changes[-1].output_shape if changes else layer.shape
    if block_size := node.attributes.get_int("block_size", 0):
        zero_points = zero_points.take(np.arange(shape[axis]) // block_size, axis)
    elif zero_points.ndim == 1:
        zero_points = zero_points.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    return invert_layout_changes(changes, np.broadcast_to(zero_points, shape))
