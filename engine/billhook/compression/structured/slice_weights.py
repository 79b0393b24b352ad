"""Removes units from a model by slicing its weights and editing its shape operands."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.im2col import convert_to_matrix
from billhook.compression.calibration.moments import MatrixSlice
from billhook.compression.structured.dependency_groups import (
    DependencyGroup,
    ShapeOperand,
    WeightSlice,
)
from billhook.graph.masks import Mask
from billhook.graph.rewriter import GraphRewriter

KeptUnits = tuple[DependencyGroup, Mask]


def remove_units(model: ir.Model, kept: Iterable[KeptUnits]) -> ir.Model:
    """Return a copy of `model` in which each group has only the units that its mask keeps."""
    rewriter = GraphRewriter(model.clone())
    for group, keep in kept:
        if keep.all():
            continue
        for weight_slice in group.weight_slices:
            node = rewriter.get_node(weight_slice.node)
            array = _get_constant(node.inputs[weight_slice.operand])
            assert array is not None
            mask = _expand_mask(weight_slice, array.shape, keep)
            sliced = array.compress(mask, weight_slice.unit_axis.axis)
            _replace_constant(rewriter, node, weight_slice.operand, sliced)
        for operand in group.shape_operands:
            _resize_node(rewriter, operand, int(keep.sum()), group.unit_count)
    return rewriter.model


def find_matrix_slices(kept: Sequence[KeptUnits]) -> dict[str, MatrixSlice]:
    """Return what `remove_units` keeps of the matrix of each layer that it slices, by layer id."""
    layers = {layer.id: layer for group, _ in kept for layer in (group.consumer, *group.feeders)}
    masks = {name: np.ones(layer.shape, bool) for name, layer in layers.items()}
    for group, keep in kept:
        for weight_slice in group.weight_slices:
            if (mask := masks.get(weight_slice.tensor)) is not None:
                by_unit = np.moveaxis(mask, weight_slice.unit_axis.axis, 0)
                by_unit[~_expand_mask(weight_slice, mask.shape, keep)] = False
    matrices = {name: convert_to_matrix(layers[name].uses[0], mask) for name, mask in masks.items()}
    return {
        name: MatrixSlice(matrix.any(axis=(1, 2)), matrix.any(axis=(0, 2)), matrix.any(axis=(0, 1)))
        for name, matrix in matrices.items()
    }


def select_leading_units(group: DependencyGroup, removed: float) -> KeptUnits:
    """Keep the first units, for a model in which only their count matters."""
    return group, np.arange(group.unit_count) < group.find_nearest_width(removed)


def _expand_mask(weight_slice: WeightSlice, shape: Sequence[int], keep: Mask) -> Mask:
    """Convert a mask of units to one along the sliced axis of a tensor of `shape`."""
    axis = weight_slice.unit_axis
    return np.tile(np.repeat(keep, shape[axis.axis] // axis.repeats // len(keep)), axis.repeats)


def _resize_node(
    rewriter: GraphRewriter, operand: ShapeOperand, kept_count: int, unit_count: int
) -> None:
    node = rewriter.get_node(operand.node)
    if node.op_type == "Conv":
        group_count = node.attributes["group"].as_int() * kept_count // unit_count
        node.attributes["group"] = ir.AttrInt64("group", group_count)
    elif node.op_type != "Split":
        _resize_target_shape(rewriter, node, operand, kept_count / unit_count)
    elif node.attributes.get_int("axis", 0) % operand.rank == operand.unit_axis.axis:
        sizes = [operand.size * kept_count // unit_count] * len(node.outputs)
        if "split" in node.attributes:
            node.attributes["split"] = ir.AttrInt64s("split", sizes)
        elif len(node.inputs) > 1 and node.inputs[1] is not None:
            _replace_constant(rewriter, node, 1, np.array(sizes, np.int64))


def _resize_target_shape(
    rewriter: GraphRewriter, node: ir.Node, operand: ShapeOperand, fraction: float
) -> None:
    """Edit the shape input of a Reshape or an Expand, in the form that runtimes recognize."""
    target, rank = node.inputs[1], operand.rank
    assert target is not None
    axis, name = operand.unit_axis.axis - rank, f"{node.name}.target"
    if (sizes := _get_constant(target)) is not None:
        _replace_constant(rewriter, node, 1, _scale_dimension(sizes, axis, fraction))
        return
    # An axis that holds more than the units, such as batch times heads, can vary with the input.
    is_inferred = operand.unit_axis.repeats > 1 and node.op_type == "Reshape"
    size = -1 if is_inferred else round(operand.size * fraction)
    concat = target.producer()
    if concat is not None and concat.op_type == "Concat" and len(concat.inputs) == rank:
        dimensions = list(concat.inputs)
        old = _get_constant(dimensions[axis])
        new = np.array([size], np.int64) if old is None else _scale_dimension(old, -1, fraction)
        dimensions[axis] = rewriter.add_constant(f"{name}.size", new)
        shape = rewriter.insert_node("Concat", dimensions, name, before=node, axis=0)
    else:
        one_hot = (np.arange(-rank, 0) == axis).astype(np.int64)
        factors = [target, rewriter.add_constant(name, 1 - one_hot)]
        others = rewriter.insert_node("Mul", factors, name, before=node)
        addends = [others, rewriter.add_constant(name, size * one_hot)]
        shape = rewriter.insert_node("Add", addends, name)
    rewriter.replace_input(node, 1, shape)


def _scale_dimension(sizes: np.ndarray, axis: int, fraction: float) -> np.ndarray:
    """A 0 or a -1 follows the input, and stays."""
    is_scaled = (np.arange(-len(sizes), 0) == axis) & (sizes > 0)
    return np.where(is_scaled, np.rint(sizes * fraction), sizes).astype(np.int64)


def _get_constant(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _replace_constant(
    rewriter: GraphRewriter, node: ir.Node, operand: int, array: np.ndarray
) -> None:
    """Exporters merge equal constants, so any other consumer keeps the old one, and its name."""
    old = node.inputs[operand]
    assert old is not None
    rewriter.replace_input(node, operand, None)
    node.replace_input_with(operand, rewriter.add_constant(str(old.name), array))
