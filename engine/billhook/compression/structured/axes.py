"""Finds the axes of one node's inputs and outputs that index the same units.

Each axis gets a label, as in an einsum. Axes with the same label shrink together. An axis along
which the node mixes or moves values has none, and so cannot shrink.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from billhook.graph.inputs import Shapes

Labels = Sequence[Hashable | None]

ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "Neg", "Abs", "Sqrt", "Reciprocal"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Clip", "Softplus", "Softsign", "Mish"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Tanh", "Erf", "Exp", "Log", "Gelu"),
    *("BiasGelu", "FastGelu", "QuickGelu", "Where", "Equal", "Less", "Greater", "Not", "And", "Or"),
    *("IsNaN", "Cast", "Identity", "Dropout"),
}
RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_BY_CHANNEL = {"BatchNormalization", "InstanceNormalization"}
_REDUCTIONS = {"ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"}
# These preserve the order along an axis whose size they preserve.
_REARRANGING = {"Pad", "Slice", "Resize", "Upsample", "Concat", "Split", "Tile"}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}


@dataclass(frozen=True)
class UnitAxis:
    """The position of the units in a tensor: `axis` factors as (`repeats`, units, unit width)."""

    axis: int
    repeats: int = 1


class UnsupportedDependencyError(Exception):
    """The message completes "Not pruned, as ..."."""


def find_linked_axes(
    node: ir.Node, port: int, unit_axis: UnitAxis, shapes: Shapes
) -> list[tuple[int, UnitAxis]]:
    """Return the (port, axis) pairs that shrink with this one. Inputs precede outputs."""
    port_shapes = [
        None if value is None else shapes.get(str(value.name))
        for value in (*node.inputs, *node.outputs)
    ]
    output_port = len(node.inputs)
    port_shape, input_shape, output_shape = (
        port_shapes[port],
        port_shapes[0],
        port_shapes[output_port],
    )
    error = UnsupportedDependencyError(f"its inputs cannot be traced through {node.op_type}")
    if port_shape is None or input_shape is None or output_shape is None:
        raise error
    if node.op_type in RESHAPES and port in (0, output_port):
        moved = _map_through_reshape(unit_axis, port_shape, input_shape if port else output_shape)
        if moved is None:
            raise error
        return [(output_port - port, moved)]
    if node.op_type == "Split" and unit_axis.axis == node.attributes.get_int("axis", 0) % len(
        input_shape
    ):
        # A fused query, key and value projection repeats the same units three times.
        output_count = len(node.outputs)
        repeats = unit_axis.repeats if port else unit_axis.repeats // output_count
        if not repeats or any(size != output_shape for size in port_shapes[output_port:]):
            raise error
        outputs = [
            (output_port + index, UnitAxis(unit_axis.axis, repeats))
            for index in range(output_count)
        ]
        return [(0, UnitAxis(unit_axis.axis, repeats * output_count)), *outputs]
    labels = _label_axes(node, [size or () for size in port_shapes], output_port)
    label = labels[port][unit_axis.axis] if port in labels else None
    if label is None:
        raise error
    return [
        (other, UnitAxis(axis, unit_axis.repeats))
        for other, port_labels in labels.items()
        for axis, axis_label in enumerate(port_labels)
        if axis_label == label and (port_shapes[other] or ())[axis] > 1  # A size of 1 is broadcast.
    ]


def is_depthwise(node: ir.Node, channel_count: int) -> bool:
    """Whether `node` is a Conv with one group for each of its `channel_count` input channels."""
    return node.op_type == "Conv" and node.attributes.get_int("group", 1) == channel_count > 1


def _map_through_reshape(
    unit_axis: UnitAxis, before: Sequence[int], after: Sequence[int]
) -> UnitAxis | None:
    blocks = math.prod(before[: unit_axis.axis]) * unit_axis.repeats
    for axis, size in enumerate(after):
        repeats, remainder = divmod(blocks, math.prod(after[:axis]))
        if not remainder and repeats < size and size % repeats == 0:
            return UnitAxis(axis, repeats)
    return None


def _label_axes(
    node: ir.Node, port_shapes: Sequence[tuple[int, ...]], output_port: int
) -> dict[int, Labels]:
    op_type, input_shape, output_shape = node.op_type, port_shapes[0], port_shapes[output_port]
    rank = len(input_shape)
    if op_type in ELEMENTWISE or op_type == "Expand":
        ports = [0, output_port] if op_type == "Expand" else list(range(len(port_shapes)))
        return {port: range(-len(port_shapes[port]), 0) for port in ports}
    if op_type in ("MatMul", "Gemm"):
        return _label_gemm_axes(node, port_shapes, output_port)
    if op_type in ("Conv", "ConvTranspose"):
        return _label_convolution_axes(node, port_shapes, output_port)
    if op_type == "Transpose":
        return {0: range(rank), output_port: node.attributes.get_ints("perm", range(rank)[::-1])}
    if op_type in _BY_CHANNEL or op_type in _POOLS:
        channel_labels: Labels = [None, "channel"]
        return dict.fromkeys(range(1, output_port), ("channel",)) | {
            port: [*channel_labels, *[None] * (rank - 2)] for port in (0, output_port)
        }
    if op_type in ("Softmax", "LogSoftmax"):
        assert node.graph is not None
        flattens = node.graph.opset_imports[""] < 13
        mixed = node.attributes.get_int("axis", 1 if flattens else -1) % rank
        kept = [None if a == mixed or (flattens and a > mixed) else a for a in range(rank)]
        return {0: kept, output_port: kept}
    if (
        op_type in _REDUCTIONS
        and len(output_shape) < rank
        and input_shape[: len(output_shape)] == output_shape
    ):
        return {
            0: [*range(len(output_shape)), *[None] * (rank - len(output_shape))],
            output_port: range(len(output_shape)),
        }
    if op_type in _REARRANGING or (op_type in _REDUCTIONS and len(output_shape) == rank):
        ports = [
            *range(output_port if op_type == "Concat" else 1),
            *range(output_port, len(port_shapes)),
        ]
        unchanged = [
            axis if len({port_shapes[p][axis] for p in ports}) == 1 else None
            for axis in range(rank)
        ]
        return dict.fromkeys(ports, unchanged)
    if op_type == "Gather" and not port_shapes[1]:
        dropped = node.attributes.get_int("axis", 0) % rank
        others = [axis for axis in range(rank) if axis != dropped]
        return {0: [None if axis == dropped else axis for axis in range(rank)], output_port: others}
    return {}


def _label_gemm_axes(
    node: ir.Node, port_shapes: Sequence[tuple[int, ...]], output_port: int
) -> dict[int, Labels]:
    if min(len(port_shapes[0]), len(port_shapes[1])) < 2:
        return {}

    def label_matrix(port: int, rows: str, columns: str, transposed: str = "") -> Labels:
        pair = (columns, rows) if node.attributes.get_int(transposed, 0) else (rows, columns)
        labels = (*range(-len(port_shapes[port]), -2), *pair)
        return labels[len(labels) - len(port_shapes[port]) :]

    # The ports after the operands are Gemm's bias and the output.
    return {0: label_matrix(0, "m", "k", "transA"), 1: label_matrix(1, "k", "n", "transB")} | {
        port: label_matrix(port, "m", "n") for port in range(2, output_port + 1)
    }


def _label_convolution_axes(
    node: ir.Node, port_shapes: Sequence[tuple[int, ...]], output_port: int
) -> dict[int, Labels]:
    spatial = [None] * (len(port_shapes[0]) - 2)
    kernel: Labels
    if is_depthwise(node, port_shapes[0][1]):
        source, kernel = "out", ("out", None)
    elif node.attributes.get_int("group", 1) == 1:
        source, kernel = "in", ("out", "in") if node.op_type == "Conv" else ("in", "out")
    else:
        return {}
    bias: dict[int, Labels] = {2: ["out"]} if output_port > 2 and port_shapes[2] else {}
    return bias | {
        0: [None, source, *spatial],
        1: [*kernel, *spatial],
        output_port: [None, "out", *spatial],
    }
