"""Find the prunable weights.

A layer is an initializer that reaches a multiplied operand of Conv, ConvTranspose, Gemm, MatMul,
their integer forms, LSTM, GRU or RNN, directly or through Identity, Transpose, Reshape, Cast or
(De)QuantizeLinear. `skipped_weights` lists the other weights.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from billhook.graph.operators import RECURRENT_OPERATORS, get_constant, get_input

GEMM_OPERANDS = {
    "Conv": (0, 1),
    "ConvTranspose": (0, 1),
    "Gemm": (0, 1),
    "MatMul": (0, 1),
    "ConvInteger": (0, 1),
    "MatMulInteger": (0, 1),
    "QLinearConv": (0, 3),
    "QLinearMatMul": (0, 3),
}
"""The input indexes of the two multiplied operands."""

RECURRENT_WEIGHT_OPERANDS = (1, 2)
"""The input weight W and the recurrence weight R, each [directions, gates * hidden, inputs]."""

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
PASS_THROUGH_OPERATORS = ("Identity", "Transpose", "Reshape", "Cast", *QUANTIZERS)


@dataclass(frozen=True)
class LayoutChange:
    """A reshape to `argument`, or a transpose by it, of an array of `input_shape`."""

    kind: Literal["reshape", "transpose"]
    input_shape: tuple[int, ...]
    argument: tuple[int, ...]

    @property
    def output_shape(self) -> tuple[int, ...]:
        if self.kind == "reshape":
            return self.argument
        return tuple(self.input_shape[axis] for axis in self.argument)

    def apply(self, array: np.ndarray) -> np.ndarray:
        """Return `array`, of `input_shape`, in the new layout."""
        if self.kind == "reshape":
            return array.reshape(self.argument)
        return array.transpose(self.argument)

    def undo(self, array: np.ndarray) -> np.ndarray:
        """Return `array`, of `output_shape`, in the original layout."""
        if self.kind == "reshape":
            return array.reshape(self.input_shape)
        return array.transpose(np.argsort(self.argument))


@dataclass(frozen=True)
class WeightUse:
    """One node that multiplies by a layer's weight."""

    node: str
    op_type: str
    operand: int
    """The weight's index among the node's inputs: 0 if it is the left operand."""
    activation: str
    """The name of the other operand. For both weights of a recurrent node, its input X."""
    output: str
    shape: tuple[int, ...]
    """The weight's shape at the node's input."""
    groups: int
    """The matrix's rows form this many equal groups, each with its own inputs."""
    nested: bool
    """Whether it runs in the body of an If, Loop or Scan, or in a recurrent node's time loop."""
    path: tuple[str, ...]
    """The nodes between the initializer and this node."""
    layout_changes: tuple[LayoutChange, ...]
    """From the initializer to the matrix [outputs, inputs]."""

    @property
    def is_recurrent(self) -> bool:
        return self.op_type in RECURRENT_OPERATORS

    @property
    def matrix_shape(self) -> tuple[int, int]:
        output_count, input_count = self.layout_changes[-1].output_shape
        return output_count, input_count

    def to_matrix(self, stored: np.ndarray) -> np.ndarray:
        """Return `stored` as [outputs, inputs]. A convolution's inputs are (channel, *kernel)."""
        for change in self.layout_changes:
            stored = change.apply(stored)
        return stored

    def from_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Return `matrix` [outputs, inputs] in the initializer's layout."""
        return np.ascontiguousarray(invert_layout_changes(self.layout_changes, matrix))


@dataclass(frozen=True)
class Layer:
    """A prunable weight. It holds only names, so it is valid for every copy of the model."""

    id: str
    """The initializer's name."""
    shape: tuple[int, ...]
    dtype: str
    uses: tuple[WeightUse, ...]
    other_consumers: tuple[str, ...]
    """Nodes that read the tensor without multiplying by it, like a tied embedding's Gather."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def quantized(self) -> bool:
        return "int" in self.dtype


def find_layers(model: ir.Model) -> tuple[Layer, ...]:
    """Return the layers of a canonical model, in the order of their first use."""
    uses: dict[ir.Value, list[WeightUse]] = {}
    for node in model.graph.all_nodes():
        for operand, other_operand in _get_weight_operands(node):
            if match := _trace_weight(node, operand, other_operand, node.graph is not model.graph):
                uses.setdefault(match[0], []).append(match[1])
    return tuple(_make_layer(weight, tuple(weight_uses)) for weight, weight_uses in uses.items())


def read_weight(model: ir.Model, name: str) -> np.ndarray:
    """Return the initializer `name`, read-only and without a copy."""
    tensor = model.graph.initializers[name].const_value
    assert tensor is not None
    return tensor.numpy()


def invert_layout_changes(changes: tuple[LayoutChange, ...], array: np.ndarray) -> np.ndarray:
    """Return `array` in the layout that it had before `changes`."""
    for change in reversed(changes):
        array = change.undo(array)
    return array


def is_quantizer(node: ir.Node) -> bool:
    """Return whether `node` is a QuantizeLinear or a DequantizeLinear."""
    # ONNX Runtime's quantizer writes its own domain for 4-bit and 16-bit types.
    return node.op_type in QUANTIZERS and node.domain in ("", "com.microsoft")


def find_consumers(weight: ir.Value) -> list[tuple[ir.Node, int]]:
    """Return each node that reads `weight` and its operand index, past pass-through operators."""
    consumers, pending = [], [weight]
    while pending:
        for node, operand in pending.pop().uses():
            if operand == 0 and _is_pass_through(node):
                pending += node.outputs[:1]
            else:
                consumers.append((node, operand))
    return consumers


def _is_pass_through(node: ir.Node) -> bool:
    return (node.op_type in PASS_THROUGH_OPERATORS and node.domain == "") or is_quantizer(node)


def _get_weight_operands(node: ir.Node) -> list[tuple[int, int]]:
    """Return the index of each input that may be a weight, with that of its activation."""
    if node.domain == "" and node.op_type in GEMM_OPERANDS:
        left, right = GEMM_OPERANDS[node.op_type]
        return [(right, left), (left, right)]
    if node.domain == "" and node.op_type in RECURRENT_OPERATORS:
        return [(operand, 0) for operand in RECURRENT_WEIGHT_OPERANDS]
    return []


def _make_layer(weight: ir.Value, uses: tuple[WeightUse, ...]) -> Layer:
    tensor = weight.const_value
    assert tensor is not None
    operands = {(use.node, use.operand) for use in uses}
    other_consumers = tuple(
        str(node.name)
        for node, operand in find_consumers(weight)
        if (node.name, operand) not in operands
    )
    shape = tuple(tensor.shape.numpy())
    return Layer(str(weight.name), shape, tensor.dtype.numpy().name, uses, other_consumers)


def _trace_weight(
    node: ir.Node, operand: int, other_operand: int, nested: bool
) -> tuple[ir.Value, WeightUse] | None:
    """Return the initializer behind input `operand` of `node` and its use, if there is one."""
    weight, activation = get_input(node, operand), get_input(node, other_operand)
    path: list[ir.Node] = []
    while weight is not None and (producer := weight.producer()) and _is_pass_through(producer):
        path.insert(0, producer)
        weight = get_input(producer, 0)
    if activation is None or weight is None or not weight.is_initializer() or not node.outputs:
        return None
    if weight.const_value is None or not weight.const_value.size:
        return None
    try:
        shape = tuple(weight.const_value.shape.numpy())
        changes = trace_layout_changes(path, shape)
        shape = changes[-1].output_shape if changes else shape
        group_count, matrix_changes = _trace_matrix_layout(node, operand, shape)
    except ValueError, TypeError, IndexError:
        # The node is malformed, or its layout is computed at run time.
        return None
    return weight, WeightUse(
        node=str(node.name),
        op_type=node.op_type,
        operand=operand,
        activation=str(activation.name),
        # A recurrent node may omit its first output.
        output=next((value.name for value in node.outputs if value.name), ""),
        shape=shape,
        groups=group_count,
        nested=nested or node.op_type in RECURRENT_OPERATORS,
        path=tuple(str(step.name) for step in path),
        layout_changes=changes + matrix_changes,
    )


class _LayoutRecorder:
    """Applies layout changes to an array without data, so that numpy validates them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.array = np.empty(shape, np.dtype([]))
        self.changes: tuple[LayoutChange, ...] = ()

    def reshape(self, *shape: int) -> _LayoutRecorder:
        input_shape, self.array = self.array.shape, self.array.reshape(shape)
        self.changes += (LayoutChange("reshape", input_shape, self.array.shape),)
        return self

    def transpose(self, *axes: int) -> _LayoutRecorder:
        input_shape, self.array = self.array.shape, self.array.transpose(axes)
        order = tuple(axis % len(axes) for axis in axes)
        self.changes += (LayoutChange("transpose", input_shape, order),)
        return self


def trace_layout_changes(path: list[ir.Node], shape: tuple[int, ...]) -> tuple[LayoutChange, ...]:
    """Return what the pass-through nodes in `path` do to the layout of a tensor of `shape`."""
    recorder = _LayoutRecorder(shape)
    for node in path:
        current = recorder.array.shape
        if node.op_type == "Transpose":
            recorder.transpose(*node.attributes.get_ints("perm", range(len(current))[::-1]))
        elif node.op_type == "Reshape":
            if (target := get_constant(node, 1)) is None:
                raise ValueError(f"The shape of the Reshape node {node.name} is not a constant.")
            recorder.reshape(*(size or current[axis] for axis, size in enumerate(target.tolist())))
    return recorder.changes


def _trace_matrix_layout(
    node: ir.Node, operand: int, shape: tuple[int, ...]
) -> tuple[int, tuple[LayoutChange, ...]]:
    """Return the group count, and the changes from the operand's `shape` to [outputs, inputs]."""
    recorder = _LayoutRecorder(shape)
    if node.op_type in RECURRENT_OPERATORS:
        direction_count, _, input_count = shape
        return direction_count, recorder.reshape(-1, input_count).changes
    if "Conv" in node.op_type:
        group_count = node.attributes.get_int("group", 1)
        if operand == 0 or len(shape) < 3 or group_count < 1 or shape[0] % group_count:
            raise ValueError(f"Input {operand} of shape {shape} is not a convolution kernel.")
        if node.op_type == "ConvTranspose":
            recorder.reshape(group_count, shape[0] // group_count, shape[1], -1)
            recorder.transpose(0, 2, 1, 3)
            return group_count, recorder.reshape(group_count * shape[1], -1).changes
        return group_count, recorder.reshape(shape[0], -1).changes
    if len(shape) == 1:
        return 1, recorder.reshape(1, -1).changes
    is_transposed = node.attributes.get_int("transB" if operand else "transA", 0)
    if bool(operand) != bool(is_transposed):
        recorder.transpose(*range(len(shape) - 2), -1, -2)
    return math.prod(shape[:-2]), recorder.reshape(-1, recorder.array.shape[-1]).changes
