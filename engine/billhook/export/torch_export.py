"""Convert a graph definition to ONNX with torch.onnx, and test it against PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from billhook.errors import UserError
from billhook.export.definition import GraphDefinition
from billhook.graph.canonicalize import canonicalize_model
from billhook.graph.ort_session import open_session
from billhook.graph.parameter_names import adopt_parameter_names

OPSET = 20
"""The first with Gelu. ONNX Runtime reads it from release 1.18."""

MAX_RELATIVE_ERROR = 1e-3
"""Of an output's largest magnitude. float32 rounding stays about 100 times lower."""


class _PositionalModule(torch.nn.Module):  # type: ignore[misc]
    """Gives a definition's function the flat tuple signature of an ONNX graph."""

    def __init__(self, definition: GraphDefinition) -> None:
        super().__init__()
        self.exported = definition.module
        self._definition = definition

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        tensors = dict(zip(self._definition.trace_inputs, inputs, strict=True))
        return tuple(self._definition.forward(tensors).values())


def convert_graph(definition: GraphDefinition) -> ir.Model:
    """Return the canonical ONNX model, whose weights have the names of PyTorch's parameters."""
    inputs = definition.trace_inputs
    with torch.no_grad():
        output_names = list(definition.forward(inputs))
        program = torch.onnx.export(
            _PositionalModule(definition).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=(tuple(dict(definition.dynamic_axes[name]) for name in inputs),),
            opset_version=OPSET,
            verbose=False,
        )
    model: ir.Model = program.model
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        value.const_value = ir.Tensor(value.const_value.numpy(), name=value.name)
    _name_dynamic_axes(model, definition)
    canonicalize_model(model)
    adopt_parameter_names(model, _make_name_mapper(definition))
    _remove_debug_metadata(model)
    return model


def measure_export_error(model: ir.Model, definition: GraphDefinition) -> float:
    """Return the largest error of `model` relative to PyTorch, over the definition's test inputs.

    Raise a UserError if it exceeds `MAX_RELATIVE_ERROR`.
    """
    session = open_session(model)
    max_error = 0.0
    for inputs in definition.test_inputs:
        with torch.no_grad():
            expected_outputs = definition.forward(inputs)
        outputs = session.run({name: tensor.numpy() for name, tensor in inputs.items()})
        for name, expected in expected_outputs.items():
            error = _compute_relative_error(expected.numpy(), outputs[name])
            if not error <= MAX_RELATIVE_ERROR:
                shapes = {key: list(tensor.shape) for key, tensor in list(inputs.items())[:3]}
                raise UserError(
                    f"The export is wrong, so nothing is written: at the input shapes {shapes}, "
                    f"the output {name} differs from PyTorch's by {error:.3g} of its magnitude; "
                    f"expected at most {MAX_RELATIVE_ERROR}."
                )
            max_error = max(max_error, error)
    return max_error


def _compute_relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    if expected.shape != actual.shape:
        return float("inf")
    magnitude = max(float(np.abs(expected).max()), float(np.finfo(np.float32).tiny))
    return float(np.abs(expected - actual).max()) / magnitude


def _make_name_mapper(definition: GraphDefinition) -> Callable[[str], str]:
    """Return a function that removes the wrappers' prefixes, and names a tied weight once."""
    first_names = {value: name for name, value in definition.module.named_parameters()}
    aliases = definition.module.named_parameters(remove_duplicate=False)
    names = {alias: first_names[value] for alias, value in aliases}

    def get_final_name(exported_name: str) -> str:
        name = exported_name.removeprefix("exported.")
        return str(names.get(name, name)).removeprefix(definition.parameter_prefix)

    return get_final_name


def _name_dynamic_axes(model: ir.Model, definition: GraphDefinition) -> None:
    """Give each dynamic input axis its defined symbol, where torch.export derived an expression."""
    symbols: dict[Any, str] = {}
    for value in model.graph.inputs:
        assert value.shape is not None
        dims = list(value.shape)
        for axis, symbol in definition.dynamic_axes[str(value.name)].items():
            if not isinstance(dims[axis], int):
                symbols[dims[axis]], dims[axis] = symbol, ir.SymbolicDim(symbol)
        value.shape = ir.Shape(dims)
    for value in model.graph.outputs:
        if value.shape is not None:
            value.shape = ir.Shape([symbols.get(size, size) for size in value.shape])


def _remove_debug_metadata(model: ir.Model) -> None:
    """Remove the exporter's stack traces, which contain the user's local paths."""
    model.graph.metadata_props.clear()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
        for value in node.outputs:
            value.metadata_props.clear()
