"""The registry of operator lowerings, and the context in which one node is lowered."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import onnx_ir as ir

from billhook.arrays import Array
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.ir import Tensor
from billhook.compiler.packed_weights import PackedWeights
from billhook.compiler.size_folding import evaluate_sizes


class LoweringContext(Protocol):
    """The state that the nodes of one segment share while they are lowered."""

    opset: int

    def get_tensor(self, value: ir.Value) -> Tensor:
        """Return the tensor that `value` was lowered to."""

    def get_constant(self, value: ir.Value) -> Array | None:
        """Return the elements of `value`, pinning the sizes that they follow from."""

    def can_lower(self, value: ir.Value) -> bool:
        """Return False if `value` is internal to another segment."""

    def get_packed_weights(
        self, value: ir.Value, layout_key: Hashable, make_words: Callable[[], Array]
    ) -> PackedWeights:
        """Return the packed form of `make_words()`, cached by `value` and `layout_key`."""


@dataclass(frozen=True)
class NodeContext:
    """Access to the inputs and attributes of `node`. `context[i]` is the tensor of input `i`."""

    node: ir.Node
    lowerer: LoweringContext

    def __getitem__(self, index: int) -> Tensor:
        return self.lowerer.get_tensor(self.get_value(index))

    def get_value(self, index: int) -> ir.Value:
        """Return the ONNX value of the required input `index`."""
        if not self.has_input(index) or (value := self.node.inputs[index]) is None:
            raise self.make_error(f"required input {index} is missing")
        return value

    def has_input(self, index: int) -> bool:
        """Return whether the optional input `index` is connected."""
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def uses_output(self, index: int) -> bool:
        """Return whether output `index` has a consumer or is a graph output."""
        outputs = self.node.outputs[index : index + 1]
        return any(value.uses() or value.is_graph_output() for value in outputs)

    def get_optional_input(self, index: int) -> Tensor | None:
        """Return the tensor of input `index`, or None if it is not connected."""
        return self[index] if self.has_input(index) else None

    def get_inputs(self) -> list[Tensor]:
        """Return the tensors of all inputs."""
        return [self[index] for index in range(len(self.node.inputs))]

    def get_constant(self, index: int) -> Array:
        """Return the value of input `index`, which must be known at compile time."""
        if (array := self.lowerer.get_constant(self.get_value(index))) is None:
            raise UnsupportedNodeError(describe_non_constant(self.node, self.get_value(index)))
        return array

    def get_sizes(self, index: int) -> Any:
        """Return input `index` as `ndarray.tolist` would, but keep symbolic sizes symbolic."""
        sizes = None if self[index].value is not None else evaluate_sizes(self[index])
        return (self.get_constant(index) if sizes is None else sizes).tolist()

    def get_attribute(self, name: str, default: Any = None) -> Any:
        """Return the value of attribute `name`, or `default` if the node omits it."""
        attribute = self.node.attributes.get(name)
        return default if attribute is None else attribute.value

    def get_input_or_attribute(self, name: str, index: int, default: Any = None) -> Any:
        """Return a parameter that is attribute `name` in older opsets and input `index` later."""
        if self.has_input(index):
            return self.get_sizes(index)
        return self.get_attribute(name, default)

    def require_attribute(self, name: str, *supported: Any) -> Any:
        """Return attribute `name`, which must be one of `supported`. The first is its default."""
        if (value := self.get_attribute(name, supported[0])) not in supported:
            raise self.make_error(f"{name}={value} is unsupported, expected one of {supported}")
        return value

    def make_error(self, reason: str) -> UnsupportedNodeError:
        """Return the error that makes this node fall back, prefixed with its operator."""
        return UnsupportedNodeError(f"{self.node.op_type}: {reason}.")


type LoweringFunction = Callable[[NodeContext], Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class Lowering:
    """A lowering function and its preconditions."""

    lower: LoweringFunction
    max_version: int
    """The newest operator version (a schema's `since_version`) that it implements."""
    constant_inputs: tuple[int, ...]
    """The indexes of the inputs that must not be data-dependent."""


LOWERINGS: dict[str, Lowering] = {}


def register_lowering(
    *operator_names: str, max_version: int, constant_inputs: Sequence[int] = ()
) -> Callable[[LoweringFunction], LoweringFunction]:
    """Return a decorator that registers a function as the lowering of `operator_names`."""

    def register(lower: LoweringFunction) -> LoweringFunction:
        lowering = Lowering(lower, max_version, tuple(constant_inputs))
        LOWERINGS.update(dict.fromkeys(operator_names, lowering))
        return lower

    return register


def describe_non_constant(node: ir.Node, value: ir.Value) -> str:
    """Return the fallback reason for a data-dependent `value` that `node` needs as a constant."""
    return f"{node.op_type}: input {value.name} is data-dependent, expected a constant."
