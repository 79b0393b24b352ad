"""In-place edits that keep a graph sorted, its names unique and its nodes live."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from billhook.graph.canonicalize import make_unique_name


class GraphRewriter:
    """Edits the canonical `model` in place."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self._nodes = {str(node.name): node for node in model.graph.all_nodes()}
        self._used_names = {*self._nodes, *ir.convenience.create_value_mapping(model.graph)}

    def get_node(self, name: str) -> ir.Node:
        """Return the node called `name`, in any subgraph."""
        return self._nodes[name]

    def add_constant(self, name: str, array: np.ndarray) -> ir.Value:
        """Add `array` as an initializer, under `name` or a unique variant of it."""
        name = self._reserve_name(name)
        tensor = ir.Tensor(np.asarray(array, order="C"), name=name)
        value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
        self.model.graph.register_initializer(value)
        return value

    def insert_node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        name: str,
        before: ir.Node | None = None,
        **attributes: Any,
    ) -> ir.Value:
        """Add a node and return its output. By default it follows its first input's producer."""
        name, graph = self._reserve_name(name), (before and before.graph) or self.model.graph
        node = self._nodes[name] = ir.node(op_type, inputs, attributes, name=name)
        node.outputs[0].name = name
        if before is None and inputs[0] is not None and (producer := inputs[0].producer()):
            graph.insert_after(producer, node)
        else:
            graph.insert_before(before or graph[0], node)
        return node.outputs[0]

    def replace_input(self, node: ir.Node, operand: int, value: ir.Value | None) -> None:
        """Set input `operand` of `node`, and remove the nodes and initializers left unused."""
        pending = [node.inputs[operand]]
        node.replace_input_with(operand, value)
        while pending:
            orphan = pending.pop()
            if orphan is None or orphan.uses() or orphan.is_graph_output():
                continue
            producer = orphan.producer()
            if orphan.is_initializer():
                del self.model.graph.initializers[str(orphan.name)]
                self._used_names.discard(str(orphan.name))
            elif producer and producer.graph is self.model.graph and len(producer.outputs) == 1:
                pending += producer.inputs
                self.model.graph.remove(producer, safe=True)

    def replace_node(self, node: ir.Node, outputs: Sequence[ir.Value | None]) -> None:
        """Remove `node`. The new values `outputs` take over its outputs' names and consumers."""
        assert node.graph is not None
        for old, new in zip(node.outputs, outputs, strict=False):
            if new is not None and old.name:
                new.type, new.shape = old.type or new.type, old.shape or new.shape
                old.replace_all_uses_with(new, replace_graph_outputs=True)
                new.name = old.name
        node.graph.remove(node, safe=True)

    def release_name(self, name: str, new_name: str) -> None:
        """Make `name` available, by renaming its initializer to `new_name` if it still exists."""
        if value := self.model.graph.initializers.pop(name, None):
            assert value.const_value is not None
            # The tensor object is shared with other copies of the model, so it keeps its name.
            renamed = self.add_constant(new_name, value.const_value.numpy())
            value.replace_all_uses_with(renamed)
        self._used_names.discard(name)

    def _reserve_name(self, stem: str) -> str:
        name = make_unique_name(stem, self._used_names)
        self._used_names.add(name)
        return name


class NodeExpander:
    """Builds the subgraph that replaces `node`, directly before it."""

    def __init__(self, rewriter: GraphRewriter, node: ir.Node) -> None:
        self.rewriter, self.node = rewriter, node
        self.opset = rewriter.model.opset_imports.get("", 0)

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a node. An input that is not a value or None is passed to `make_constant`."""
        values = [
            value if value is None or isinstance(value, ir.Value) else self.make_constant(value)
            for value in inputs
        ]
        name = f"{self.node.name}/{op_type}"
        return self.rewriter.insert_node(op_type, values, name, self.node, **attributes)

    def make_constant(self, values: Any) -> ir.Value:
        """Add an initializer. Python floats become float32, and Python integers int64."""
        array = np.asarray(values)
        if array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32)
        return self.rewriter.add_constant(f"{self.node.name}/constant", array)

    def emit_size(self, value: ir.Value, axis: int) -> ir.Value:
        """Return the size of `axis` of `value`, as an int64 scalar."""
        return self.emit("Gather", self.emit("Shape", value), axis)

    def emit_unsqueeze(self, value: ir.Value, *axes: int) -> ir.Value:
        """Insert `axes` of size 1, in the form that the model's opset requires."""
        if self.opset < 13:
            return self.emit("Unsqueeze", value, axes=list(axes))
        return self.emit("Unsqueeze", value, axes)
