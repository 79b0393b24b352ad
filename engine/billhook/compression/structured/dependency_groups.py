"""Finds the units that can be removed: feed-forward units, attention heads and inner channels.

A group is named after the one layer that consumes its units. The units are traced from that
layer's input in both directions, to the layers that produce them. Units with a second consumer,
such as those of a residual stream, form no group.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from billhook.compression.calibration.im2col import count_kernel_elements
from billhook.compression.structured.axes import (
    RESHAPES,
    UnitAxis,
    UnsupportedDependencyError,
    find_linked_axes,
    is_depthwise,
)
from billhook.graph.inputs import Shapes
from billhook.graph.layers import Layer, WeightUse
from billhook.graph.masks import Mask

# Runtimes lay out channels, and tile GEMMs, in vectors of up to 16 floats.
_VECTOR_WIDTH = 16
_MAX_WIDTHS = 16


@dataclass(frozen=True)
class WeightSlice:
    """An initializer, as the input `operand` of `node`, that loses a slice with each unit."""

    tensor: str
    node: str
    operand: int
    unit_axis: UnitAxis


@dataclass(frozen=True)
class ShapeOperand:
    """A node that states the size of the units' axis: a Reshape, a Split, a depthwise Conv."""

    node: str
    unit_axis: UnitAxis
    rank: int
    size: int


@dataclass(frozen=True)
class DependencyGroup:
    """The layers, initializers and shape operands that shrink together."""

    consumer: Layer
    feeders: tuple[Layer, ...]  # Every other layer that shrinks with it.
    gates: tuple[Layer, ...]  # The feeders that consume the pooled units: squeeze and excitation.
    unit_count: int
    unit_width: int  # In the feeders' outputs: 1 for a channel, more for a head.
    repeats: int  # Of the units along the consumer's input axis.
    input_shape: tuple[int, ...]  # The consumer's, in the traced run.
    weight_slices: tuple[WeightSlice, ...]
    shape_operands: tuple[ShapeOperand, ...]

    @property
    def widths(self) -> tuple[int, ...]:
        """The vector-aligned counts of units that a plan may keep, decreasing from all."""
        step = _VECTOR_WIDTH // math.gcd(_VECTOR_WIDTH, self.unit_width)
        while step > 1 and self.unit_count < 2 * step:
            step //= 2
        stride = step * math.ceil(self.unit_count / step / _MAX_WIDTHS)
        widths = {self.unit_count, *range(stride, self.unit_count, stride)}
        return tuple(sorted({*widths, step, min(4 * step, stride)}, reverse=True))

    @property
    def sparsities(self) -> tuple[float, ...]:
        """The fraction of units removed at each of `widths`."""
        return tuple(1 - width / self.unit_count for width in self.widths)

    @property
    def columns(self) -> NDArray[np.intp]:
        """[units, columns of each unit] in the consumer's matrix."""
        return self._list_columns(self.consumer, self.repeats)

    def find_nearest_width(self, removed: float) -> int:
        """Return the one of `widths` that is nearest to removing the fraction `removed`."""
        return min(self.widths, key=lambda width: abs(1 - width / self.unit_count - removed))

    def compute_input_mask(self, layer: Layer, keep: Mask) -> Mask:
        """Return which columns of the consumer's matrix, or of a gate's, the kept units have."""
        columns = self.columns if layer == self.consumer else self._list_columns(layer, 1)
        return np.isin(np.arange(columns.size), columns[keep])

    def _list_columns(self, layer: Layer, repeats: int) -> NDArray[np.intp]:
        use = layer.uses[0]
        shape = (count_kernel_elements(use) * repeats, self.unit_count, -1)
        columns = np.arange(use.matrix_shape[1]).reshape(shape)
        return columns.swapaxes(0, 1).reshape(self.unit_count, -1)


def find_dependency_groups(
    model: ir.Model, layers: tuple[Layer, ...], shapes: Shapes
) -> tuple[dict[str, DependencyGroup], dict[str, str]]:
    """Return the groups by consumer id, and why each other layer has none.

    `shapes` are those of all tensors in one run.
    """
    uses_by_node = {use.node: (layer, use) for layer in layers for use in layer.uses}
    nodes = {str(node.name): node for node in model.graph}
    shapes = shapes | {
        name: value.shape.numpy()
        for name, value in model.graph.initializers.items()
        if value.shape is not None
    }
    groups: dict[str, DependencyGroup] = {}
    reasons: dict[str, str] = {}
    for index, layer in enumerate(layers):
        for repeats in _list_repeat_counts(nodes, layer.uses[0], shapes):
            try:
                tracer = _GroupTracer(layer, layers[:index], uses_by_node, shapes)
                groups[layer.id] = tracer.trace(nodes, repeats)
                break
            except UnsupportedDependencyError as error:
                reasons.setdefault(layer.id, str(error))
    return groups, {name: reason for name, reason in reasons.items() if name not in groups}


def _list_repeat_counts(nodes: dict[str, ir.Node], use: WeightUse, shapes: Shapes) -> list[int]:
    """Units are outermost on the input axis, unless it is a flattened channels-last image."""
    activation = nodes[use.node].inputs[0] if use.node in nodes else None
    flatten = activation.producer() if activation else None
    image = flatten.inputs[0] if flatten and flatten.op_type in RESHAPES else None
    shape = shapes.get(str(image.name), ()) if image else ()
    is_flattened = len(shape) > 2 and math.prod(shape[1:]) == use.matrix_shape[1]
    return [1, math.prod(shape[1:-1])] if is_flattened else [1]


class _GroupTracer:
    """A worklist traversal over (node, port) pairs. Ports number the inputs, then the outputs."""

    def __init__(
        self,
        consumer: Layer,
        earlier_layers: Sequence[Layer],
        uses_by_node: dict[str, tuple[Layer, WeightUse]],
        shapes: Shapes,
    ) -> None:
        self._consumer, self._uses_by_node, self._shapes = consumer, uses_by_node, shapes
        self._earlier_layers = earlier_layers
        self._gates: dict[Layer, None] = {}
        self._visited: dict[ir.Value, UnitAxis] = {}
        self._worklist: list[tuple[ir.Node, int, UnitAxis]] = []
        self._axis_sizes: list[int] = []
        self._feeder_widths: dict[Layer, int] = {}
        self._weight_slices: dict[WeightSlice, None] = {}
        self._shape_operands: dict[ShapeOperand, None] = {}

    def trace(self, nodes: dict[str, ir.Node], repeats: int) -> DependencyGroup:
        use = self._consumer.uses[0]
        _require_sliceable(self._consumer)
        if use.groups > 1 or len(use.shape) < 2 or use.activation not in self._shapes:
            raise UnsupportedDependencyError(
                "it is grouped, so its channels are removed only with the next layer's"
            )
        node = nodes[use.node]
        axis = _find_input_axis(node, use, len(self._shapes[use.activation]))
        self._visit_value(node, 1 - use.operand, UnitAxis(axis, repeats))
        while self._worklist:
            node, port, unit_axis = self._worklist.pop()
            self._visit_node(node, port, unit_axis)
            for linked in find_linked_axes(node, port, unit_axis, self._shapes):
                self._visit_value(node, *linked)
        unit_count = math.gcd(*self._axis_sizes)
        if unit_count < 2 or not self._feeder_widths:
            raise UnsupportedDependencyError(
                "its inputs do not divide into units that a layer produces"
            )
        return DependencyGroup(
            consumer=self._consumer,
            feeders=(*self._feeder_widths, *self._gates),
            gates=tuple(self._gates),
            unit_count=unit_count,
            unit_width=min(self._feeder_widths.values()) // unit_count,
            repeats=repeats,
            input_shape=self._shapes[use.activation],
            weight_slices=tuple(self._weight_slices),
            shape_operands=tuple(self._shape_operands),
        )

    def _visit_value(self, node: ir.Node, port: int, unit_axis: UnitAxis) -> None:
        value = (*node.inputs, *node.outputs)[port]
        assert value is not None
        if value.is_graph_input() or value.is_graph_output():
            raise UnsupportedDependencyError(
                "its inputs have the width of an input or an output of the model"
            )
        self._axis_sizes.append(self._shapes[str(value.name)][unit_axis.axis] // unit_axis.repeats)
        if value.is_initializer():
            self._weight_slices[WeightSlice(str(value.name), str(node.name), port, unit_axis)] = (
                None
            )
        elif value not in self._visited:
            self._visited[value] = unit_axis
            producer = value.producer()
            assert producer is not None
            self._worklist.append(
                (producer, len(producer.inputs) + (value.index() or 0), unit_axis)
            )
            for consumer, operand in value.uses():
                if consumer.graph is not producer.graph:
                    raise UnsupportedDependencyError("a branch or a loop consumes its inputs too")
                if consumer.op_type != "Shape":
                    self._worklist.append((consumer, operand, unit_axis))
        elif self._visited[value] != unit_axis:
            raise UnsupportedDependencyError(f"its inputs lie on two axes of {value.name}")

    def _visit_node(self, node: ir.Node, port: int, unit_axis: UnitAxis) -> None:
        is_output = port >= len(node.inputs)
        value = (*node.inputs, *node.outputs)[port]
        assert value is not None
        shape = self._shapes[str(value.name)]
        depthwise = node.op_type == "Conv" and self._is_depthwise(node)
        if is_output and (node.op_type in ("Reshape", "Expand", "Split") or depthwise):
            operand = ShapeOperand(str(node.name), unit_axis, len(shape), shape[unit_axis.axis])
            self._shape_operands[operand] = None
        if node.name not in self._uses_by_node:
            return
        layer, use = self._uses_by_node[str(node.name)]
        _require_sliceable(layer)
        if is_output:
            self._feeder_widths[layer] = shape[unit_axis.axis] // unit_axis.repeats
        elif port == 1 - use.operand and layer != self._consumer and not depthwise:
            consumed_count = math.prod(self._shapes[self._consumer.uses[0].activation][1:])
            is_pooled = math.prod(shape[1:]) == shape[unit_axis.axis] < consumed_count
            if not is_pooled or layer not in self._earlier_layers:
                raise UnsupportedDependencyError(
                    "other layers consume its inputs too, as in a residual stream"
                )
            self._gates[layer] = None

    def _is_depthwise(self, node: ir.Node) -> bool:
        image = node.inputs[0]
        return image is not None and is_depthwise(node, self._shapes[str(image.name)][1])


def _require_sliceable(layer: Layer) -> None:
    if len(layer.uses) > 1 or layer.other_consumers:
        raise UnsupportedDependencyError(f"the weight {layer.id} is shared")
    if layer.uses[0].nested:
        raise UnsupportedDependencyError("it runs inside a branch or a loop")
    if layer.quantized:
        raise UnsupportedDependencyError(f"the weight {layer.id} is quantized")


def _find_input_axis(node: ir.Node, use: WeightUse, rank: int) -> int:
    if "Conv" in use.op_type:
        return 1
    transposed = node.attributes.get_int("transA" if use.operand else "transB", 0)
    return max(0, rank - (2 if bool(transposed) == bool(use.operand) else 1))
