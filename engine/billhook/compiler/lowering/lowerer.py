"""Lowers the nodes of a segment to IR tensors. Constant subgraphs are lowered once per model."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.compiler import ops
from billhook.compiler.binding_time import BindingTime
from billhook.compiler.errors import UnsupportedNodeError, UnsupportedShapeError
from billhook.compiler.ir import Constant, Input, Sizes, Tensor
from billhook.compiler.lowering.registry import NodeContext
from billhook.compiler.lowering.support import find_lowering
from billhook.compiler.packed_weights import PackedWeights
from billhook.compiler.partition import Segment
from billhook.compiler.size_folding import evaluate_sizes
from billhook.compiler.symbolic import is_static
from billhook.errors import UserError
from billhook.graph.editing import index_values
from billhook.kernels.target import CpuTarget


class Lowerer:
    """The `LoweringContext` of one model. It caches constants and packed weights across shapes.

    Callers hold the compilation lock.
    """

    def __init__(
        self, model: ir.Model, binding_times: Mapping[ir.Value, BindingTime], target: CpuTarget
    ) -> None:
        self.opset = model.opset_imports.get("", 0)
        self._model, self._binding_times, self._target = model, binding_times, target
        self._values = index_values(model)
        self._constants: dict[ir.Value, Tensor] = {}
        self._packed_weights: dict[tuple[ir.Value, Hashable], PackedWeights] = {}
        self._tensors: dict[ir.Value, Tensor] = {}
        self._segment_inputs: set[ir.Value] = set()

    def select_shape_dependent(self, names: Iterable[str]) -> set[str]:
        """Return those of `names` whose values depend on input shapes but not on input data."""
        return {
            name
            for name in names
            if self._binding_times[self._values[name]] == BindingTime.SHAPE_DEPENDENT
        }

    def lower(self, segment: Segment, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the tensors of `segment.outputs`, given those of its inputs by name."""
        self._tensors = {self._values[name]: tensor for name, tensor in inputs.items()}
        self._segment_inputs = set(self._tensors)
        try:
            for node in segment.nodes:
                self._tensors |= self._lower_node(node)
            return {name: self.get_tensor(self._values[name]) for name in segment.outputs}
        except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
            raise UnsupportedShapeError(f"The input shapes are invalid: {error}") from error

    def get_constant(self, value: ir.Value) -> Array | None:
        """Return the elements of `value`, pinning the symbolic sizes that they follow from.

        None if they depend on data, or on a tensor from another segment.
        """
        tensor, node = self.get_tensor(value), value.producer()
        if tensor.value is None and self._binding_times[value] == BindingTime.SHAPE_DEPENDENT:
            if (sizes := evaluate_sizes(tensor)) is not None:
                self._tensors[value] = ops.make_constant(sizes.astype(np.int64), tensor.dtype)
            elif node and value not in self._segment_inputs and self._pin_inputs(node):
                self._tensors |= self._lower_node(node)
        return self.get_tensor(value).value

    def _pin_inputs(self, node: ir.Node) -> bool:
        """Make each input of `node` a constant. Return whether that was possible."""
        return all(self.get_constant(value) is not None for value in node.inputs if value)

    def can_lower(self, value: ir.Value) -> bool:
        """Return False if `value` is internal to another segment."""
        return value in self._tensors or self._binding_times[value] == BindingTime.CONSTANT

    def get_tensor(self, value: ir.Value) -> Tensor:
        """Return the tensor that `value` was lowered to. A constant is lowered on first use."""
        if self._binding_times[value] != BindingTime.CONSTANT:
            return self._tensors[value]
        if value not in self._constants:
            if (node := value.producer()) is not None:
                self._constants |= self._lower_node(node)
            else:
                assert value.const_value is not None
                self._constants[value] = ops.make_constant(value.const_value.numpy())
        return self._constants[value]

    def get_packed_weights(
        self, value: ir.Value, layout_key: Hashable, make_words: Callable[[], Array]
    ) -> PackedWeights:
        """Return the packed form of `make_words()`, cached by `value` and `layout_key`."""
        if self._binding_times[value] != BindingTime.CONSTANT:
            return PackedWeights(make_words(), self._target)
        if (value, layout_key) not in self._packed_weights:
            self._packed_weights[value, layout_key] = PackedWeights(make_words(), self._target)
        return self._packed_weights[value, layout_key]

    def _lower_node(self, node: ir.Node) -> dict[ir.Value, Tensor]:
        context = NodeContext(node, self)
        is_data_dependent = self._binding_times[node.outputs[0]] == BindingTime.DATA_DEPENDENT
        try:
            results = find_lowering(node, self._model.opset_imports).lower(context)
            results = [results] if isinstance(results, Tensor) else results
            for index in range(len(results), len(node.outputs)):
                if context.uses_output(index):
                    raise context.make_error(f"output {index} is unsupported")
            if not is_data_dependent and results[0].value is None:
                if all(x is None or self.get_tensor(x).value is not None for x in node.inputs):
                    raise context.make_error("constant inputs are unsupported")
                results = [_fold_sizes(result) for result in results]
        except UnsupportedNodeError as error:
            if is_data_dependent or not self._pin_inputs(node):
                error.node = str(node.name)
                raise
            results = self._fold_constants(context)
        _set_source_node(results, node)
        return dict(zip(node.outputs, results, strict=False))

    def _fold_constants(self, context: NodeContext) -> list[Tensor]:
        """Evaluate a node whose inputs are all constant in ONNX Runtime."""
        from billhook.graph.ort_session import make_unoptimized_options, open_session

        node = context.node
        initializers = {
            value: ir.val(
                str(value.name), const_value=ir.tensor(context.get_constant(index), name=value.name)
            )
            for index, value in enumerate(node.inputs)
            if value is not None
        }
        node_copy = ir.Node(
            node.domain,
            node.op_type,
            [None if value is None else initializers[value] for value in node.inputs],
            node.attributes.values(),
            num_outputs=len(node.outputs),
        )
        graph = ir.Graph(
            [],
            node_copy.outputs,
            nodes=[node_copy],
            initializers=list(initializers.values()),
            opset_imports=self._model.opset_imports,
            name="constant",
        )
        try:
            model = ir.Model(graph, ir_version=self._model.ir_version)
            results = open_session(model, options=make_unoptimized_options(1)).run({})
        except UserError as error:
            raise UnsupportedShapeError(str(error)) from error
        return [ops.make_constant(array) for array in results.values()]


def _fold_sizes(tensor: Tensor) -> Tensor:
    """Replace a small function of the input shapes by its elements, so that it costs no step."""
    if (sizes := evaluate_sizes(tensor)) is None:
        return tensor
    if is_static(*sizes.flat):
        return ops.make_constant(sizes.astype(np.int64), tensor.dtype)
    return ops.cast(Tensor(Sizes(sizes), (), tensor.shape, "int64"), tensor.dtype)


def _set_source_node(results: Sequence[Tensor], node: ir.Node) -> None:
    """Record `node` as the origin of the tensors that its lowering created."""
    pending = list(results)
    while pending:
        tensor = pending.pop()
        if tensor.node is None and not isinstance(tensor.op, Constant | Input):
            tensor.node = node
            pending += tensor.inputs
