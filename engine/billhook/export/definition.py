"""What a library's adapter hands to the exporter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL_FILE = "model.onnx"

TorchTensors = dict[str, Any]
"""PyTorch tensors by name."""


@dataclass(frozen=True)
class GraphDefinition:
    """One function of a PyTorch module, to be exported as one ONNX file."""

    module: Any
    """The torch.nn.Module that owns the parameters."""
    forward: Callable[[TorchTensors], TorchTensors]
    """Computes the named outputs from the named inputs."""
    dynamic_axes: Mapping[str, Mapping[int, str]]
    """For each input, the symbol of each dynamic axis."""
    trace_inputs: TorchTensors
    """No dynamic axis may have size 0 or 1 here: torch.export would specialize it."""
    test_inputs: Sequence[TorchTensors]
    """Inputs of other shapes, on which ONNX Runtime must reproduce PyTorch's outputs."""
    file_name: str = MODEL_FILE
    parameter_prefix: str = ""
    """The prefix that `module` adds to the names in the checkpoint."""


@dataclass(frozen=True)
class ExportDefinition:
    """The graphs of a checkpoint, and how to write its companion files."""

    architecture: str
    graphs: Sequence[GraphDefinition]
    write_companions: Callable[[Path], None]
    """Writes config.json, and the tokenizer or preprocessor files, to a directory."""
    notes: Sequence[str] = ()
