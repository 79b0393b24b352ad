"""The graph builder that the decompositions of fused operators share."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from billhook.graph.operators import get_input
from billhook.graph.rewriter import GraphRewriter, NodeExpander

Outputs = Sequence[ir.Value | None]
"""The replacement of each output of a fused node, or None if there is none."""


class UnsupportedFusionError(Exception):
    """The node uses a feature that its decomposition lacks, so it stays fused."""


class Decomposer(NodeExpander):
    """Builds the standard nodes that replace one fused node."""

    def __init__(self, rewriter: GraphRewriter, node: ir.Node) -> None:
        super().__init__(rewriter, node)
        self._nodes: list[ir.Node] = []

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a node, and record it for `discard`."""
        output = super().emit(op_type, *inputs, **attributes)
        self._nodes += filter(None, [output.producer()])
        return output

    def emit_main(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add the node that multiplies by the weight. It inherits the fused node's name."""
        output = self.emit(op_type, *inputs, **attributes)
        self._nodes[-1].name = self.node.name
        self._nodes[-1].metadata_props.update(self.node.metadata_props)
        return output

    def emit_sum(self, first: ir.Value, *others: ir.Value | None) -> ir.Value:
        """Add the values that are not None to `first`."""
        for other in filter(None, others):
            first = self.emit("Add", first, other)
        return first

    def get_input(self, operand: int) -> ir.Value | None:
        """Return the fused node's input `operand`, or None if it is omitted."""
        return get_input(self.node, operand)

    def get_required_inputs(self, count: int) -> list[ir.Value]:
        """Return the first `count` inputs, none of which may be omitted."""
        inputs = list(filter(None, self.node.inputs[:count]))
        if len(inputs) < count:
            raise UnsupportedFusionError
        return inputs

    def infer_shape(self, value: ir.Value) -> ir.Shape:
        """Return the shape of `value`. Inference can pass the nodes decomposed so far."""
        if value.shape is None:
            ShapeInferencePass(check_type=False, strict_mode=False)(self.rewriter.model)
        if value.shape is None:
            raise UnsupportedFusionError
        return value.shape

    def infer_rank(self, value: ir.Value) -> int:
        """Return the rank of `value`."""
        return len(self.infer_shape(value))

    def infer_last_size(self, value: ir.Value) -> int:
        """Return the static size of the last axis of `value`."""
        shape = self.infer_shape(value)
        if not len(shape) or not isinstance(size := shape[-1], int):
            raise UnsupportedFusionError
        return size

    def require_float32(self) -> None:
        """Reject other floating-point types, since the emitted constants are float32."""
        values = [*filter(None, self.node.inputs), *self.node.outputs]
        if all(value.dtype is None for value in values):
            values = list(self.rewriter.model.graph.inputs)
        for value in values:
            if value.dtype and value.dtype.is_floating_point() and value.dtype != ir.DataType.FLOAT:
                raise UnsupportedFusionError

    def require_outputs(self, outputs: Outputs) -> None:
        """Reject the node if an output that is in use has no replacement in `outputs`."""
        for index, value in enumerate(self.node.outputs):
            is_replaced = index < len(outputs) and outputs[index] is not None
            if not is_replaced and (value.uses() or value.is_graph_output()):
                raise UnsupportedFusionError

    def discard(self) -> None:
        """Remove the emitted nodes, and the constants that only they read."""
        assert self.node.graph is not None
        constants = [value for node in self._nodes for value in node.inputs if value]
        self.node.graph.remove(self._nodes, safe=True)
        for value in constants:
            if value.is_initializer() and not value.uses():
                del self.rewriter.model.graph.initializers[str(value.name)]
