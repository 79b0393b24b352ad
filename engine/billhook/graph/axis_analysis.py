"""Infer what each dynamic input axis is, from the operators that it reaches.

An axis is followed forward through the operators that preserve it. A Conv or a recurrent node
identifies it as the batch or as spatial, a weight or a broadcast constant fixes its size, and an
operator that combines its elements shows that it is not the batch.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from billhook.graph.operators import (
    ELEMENTWISE_OPERATORS,
    RECURRENT_OPERATORS,
    get_constant,
    get_constant_shape,
)

MAX_VISITED_TENSORS = 48
"""For each axis. The operators that identify it are among the first that it reaches."""

CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose")
POOLING_OPERATORS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


@dataclass
class AxisEvidence:
    """What the graph shows about one input axis."""

    is_batch: bool = False
    """It is the batch axis of a convolution, a pooling node or a recurrent node."""
    is_mixed: bool = False
    """An operator combines or selects its elements, so they are not independent samples."""
    is_cache: bool = False
    """The graph appends to it and outputs the result, as with a decoder's key-value cache."""
    is_waveform: bool = False
    """It is the only spatial axis of a convolution with one input channel."""
    required_size: int | None = None


@dataclass(frozen=True)
class _TrackedAxis:
    value: ir.Value
    axis: int
    rank: int
    stride: int = 1
    """The input axis is this many times as long."""

    def is_at(self, axis: int) -> bool:
        return axis in (self.axis, self.axis - self.rank)


def analyze_axis(graph_input: ir.Value, axis: int) -> AxisEvidence:
    """Return the evidence about `axis` of `graph_input`, whose rank must be declared."""
    assert graph_input.shape is not None
    evidence = AxisEvidence()
    queue = deque([_TrackedAxis(graph_input, axis, len(graph_input.shape))])
    visited = {graph_input}
    while queue and len(visited) < MAX_VISITED_TENSORS:
        tracked = queue.popleft()
        for node, operand in tracked.value.uses():
            if node.domain or not node.outputs:
                continue
            try:
                output = replace(tracked, value=node.outputs[0])
                successors = list(_propagate_axis(node, operand, output, evidence))
            except ValueError, TypeError, IndexError:
                continue  # A malformed node, which running the model will report.
            queue += (successor for successor in successors if successor.value not in visited)
            visited.update(successor.value for successor in successors)
    return evidence


def _propagate_axis(
    node: ir.Node, operand: int, tracked: _TrackedAxis, evidence: AxisEvidence
) -> Iterator[_TrackedAxis]:
    """Record what `node` shows in `evidence`, and yield the axis in its output if it survives.

    `tracked` has the node's output as its value, and the axis and rank of input `operand`.
    """
    op_type = node.op_type
    if op_type in ELEMENTWISE_OPERATORS:
        yield from _propagate_elementwise(node, tracked, evidence)
    elif op_type == "Gather" and operand == 1:
        if (table := get_constant_shape(node, 0)) and node.attributes.get_int("axis", 0) == 0:
            yield replace(tracked, rank=tracked.rank + len(table) - 1)
    elif op_type == "Concat":
        if not tracked.is_at(node.attributes.get_int("axis", 0)):
            yield tracked
        elif len(node.inputs) > 1:
            evidence.is_mixed = True
            evidence.is_cache |= operand == 0 and tracked.rank > 2 and _is_output(tracked.value)
    elif op_type in RECURRENT_OPERATORS:
        _analyze_recurrent(node, operand, tracked, evidence)
    elif operand != 0:
        return
    elif op_type in CONVOLUTIONS or op_type in POOLING_OPERATORS:
        yield from _propagate_convolution(node, tracked, evidence)
    elif op_type in ("MatMul", "Gemm"):
        yield from _propagate_matmul(node, tracked, evidence)
    elif op_type in ("Softmax", "LogSoftmax", "LayerNormalization"):
        if tracked.is_at(node.attributes.get_int("axis", -1)):
            evidence.is_mixed = True
        yield tracked
    elif op_type.startswith("Reduce") or op_type in ("Gather", "Squeeze"):
        yield from _propagate_reduction(node, tracked, evidence)
    else:
        yield from _propagate_layout_change(node, tracked)


def _is_output(value: ir.Value) -> bool:
    aliases = (node.outputs[0] for node in value.consumers() if node.op_type == "Identity")
    return value.is_graph_output() or any(map(_is_output, aliases))


def _require_size(evidence: AxisEvidence, tracked: _TrackedAxis, size: int) -> None:
    evidence.required_size = evidence.required_size or size * tracked.stride


def _propagate_elementwise(
    node: ir.Node, tracked: _TrackedAxis, evidence: AxisEvidence
) -> Iterator[_TrackedAxis]:
    # The other operands of these are per-channel parameters, which do not broadcast.
    is_broadcasting = "Normalization" not in node.op_type and "Linear" not in node.op_type
    offset, rank = tracked.axis - tracked.rank, tracked.rank
    for operand in range(len(node.inputs) * is_broadcasting):
        shape = get_constant_shape(node, operand) or ()
        rank = max(rank, len(shape))
        if len(shape) >= -offset and shape[offset] > 1:
            _require_size(evidence, tracked, shape[offset])
    yield replace(tracked, axis=rank + offset, rank=rank)


def _propagate_convolution(
    node: ir.Node, tracked: _TrackedAxis, evidence: AxisEvidence
) -> Iterator[_TrackedAxis]:
    weight = get_constant_shape(node, 3 if node.op_type == "QLinearConv" else 1)
    group_count = node.attributes.get_int("group", 1)
    if tracked.axis == 0:
        evidence.is_batch = True
    elif weight is None:
        evidence.is_mixed |= tracked.axis > 1
    elif tracked.axis == 1:
        is_transposed = node.op_type == "ConvTranspose"
        _require_size(evidence, tracked, weight[0] if is_transposed else weight[1] * group_count)
    else:
        evidence.is_mixed = True
        evidence.is_waveform |= tracked.rank == 3 and weight[1] * group_count == 1
        index, count = tracked.axis - 2, tracked.rank - 2
        pads = node.attributes.get_ints("pads", [0] * 2 * count)
        stride = node.attributes.get_ints("strides", [1] * count)[index]
        dilation = node.attributes.get_ints("dilations", [1] * count)[index]
        extent = (weight[tracked.axis] - 1) * dilation + 1
        # With this much padding, an input of stride * n elements gives n outputs.
        padding = pads[index] + pads[index + count]
        if node.op_type != "ConvTranspose" and extent - stride <= padding < extent:
            yield replace(tracked, stride=tracked.stride * stride)


def _propagate_matmul(
    node: ir.Node, tracked: _TrackedAxis, evidence: AxisEvidence
) -> Iterator[_TrackedAxis]:
    weight = get_constant_shape(node, 1)
    is_transposed = node.attributes.get_int("transA", 0)
    if tracked.is_at(0 if is_transposed else -1):
        evidence.is_mixed = True
        if weight and len(weight) > 1:
            _require_size(
                evidence, tracked, weight[-1 if node.attributes.get_int("transB") else -2]
            )
    elif weight and len(weight) == 2:
        yield replace(tracked, axis=0) if is_transposed else tracked


def _analyze_recurrent(
    node: ir.Node, operand: int, tracked: _TrackedAxis, evidence: AxisEvidence
) -> None:
    weight = get_constant_shape(node, 1 if operand == 0 else 2)
    batch_axis = 0 if operand == 4 or node.attributes.get_int("layout") == 1 else 1
    if tracked.axis == batch_axis:
        evidence.is_batch = True
    elif weight and (tracked.axis == 2 or operand != 0):
        _require_size(evidence, tracked, weight[2 if tracked.axis == 2 else 0])
    else:
        evidence.is_mixed = True


def _get_axes(node: ir.Node) -> list[int] | None:
    """Return the `axes` attribute or, from the opset that moved it, the constant second input."""
    if "axes" in node.attributes:
        return list(node.attributes.get_ints("axes", ()))
    axes = get_constant(node, 1)
    return None if axes is None else [int(axis) for axis in axes.reshape(-1)]


def _propagate_reduction(
    node: ir.Node, tracked: _TrackedAxis, evidence: AxisEvidence
) -> Iterator[_TrackedAxis]:
    if node.op_type == "Gather":
        indices = get_constant_shape(node, 1)
        axes = None if indices is None or len(indices) > 1 else [node.attributes.get_int("axis", 0)]
        keeps_axes = bool(indices)
    else:
        axes = _get_axes(node)
        keeps_axes = node.op_type != "Squeeze" and node.attributes.get_int("keepdims") != 0
    if not axes:
        return
    if any(map(tracked.is_at, axes)):
        evidence.is_mixed |= node.op_type != "Squeeze"
    elif keeps_axes:
        yield tracked
    else:
        removed_before = sum(axis % tracked.rank < tracked.axis for axis in axes)
        yield replace(tracked, axis=tracked.axis - removed_before, rank=tracked.rank - len(axes))


def _propagate_layout_change(node: ir.Node, tracked: _TrackedAxis) -> Iterator[_TrackedAxis]:
    if node.op_type == "Transpose":
        order = list(node.attributes.get_ints("perm", range(tracked.rank)[::-1]))
        yield replace(tracked, axis=order.index(tracked.axis))
    elif node.op_type == "Unsqueeze" and (axes := _get_axes(node)):
        rank = tracked.rank + len(axes)
        original_axes = sorted(set(range(rank)) - {axis % rank for axis in axes})
        yield replace(tracked, axis=original_axes[tracked.axis], rank=rank)
    elif node.op_type == "Reshape" and (target := get_constant(node, 1)) is not None:
        if tracked.axis < len(target) and not target[: tracked.axis + 1].any():
            yield replace(tracked, rank=len(target))
    elif (
        node.op_type == "Flatten" and tracked.axis == 0 and node.attributes.get_int("axis", 1) == 1
    ):
        yield replace(tracked, rank=2)


def find_max_sequence_length(graph: ir.Graph) -> int | None:
    """Return the row count of the smallest table that is indexed by position, if there is one.

    That is a constant that a Gather indexes with a Range, or that is sliced to a computed length.
    """
    lengths = []
    for node in graph:
        if node.op_type not in ("Gather", "Slice") or not (table := get_constant_shape(node, 0)):
            continue
        if node.op_type == "Gather" and _is_position_range(node.inputs[1]):
            lengths.append(table[0])
        elif node.op_type == "Slice" and get_constant(node, 2) is None:
            axes = get_constant(node, 3)
            if axes is not None and axes.size == 1 and -len(table) <= axes.item() < len(table):
                lengths.append(table[axes.item()])
    return min((length for length in lengths if length > 1), default=None)


def _is_position_range(value: ir.Value | None) -> bool:
    producer = value and value.producer()
    while producer and producer.op_type in ("Unsqueeze", "Expand", "Cast", "Reshape"):
        producer = producer.inputs[0] and producer.inputs[0].producer() if producer.inputs else None
    return bool(producer and producer.op_type == "Range")
