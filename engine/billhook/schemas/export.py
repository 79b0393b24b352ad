"""The result of exporting a checkpoint to ONNX."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExportSummary:
    """What `billhook export` wrote, and how closely it reproduces PyTorch."""

    source: str
    """The directory, or the hf:// URI with the exported commit."""
    library: str
    architecture: str
    files: tuple[str, ...]
    """File names in the output directory, starting with model.onnx."""
    inputs: dict[str, str]
    """The declared shape of each input of model.onnx."""
    outputs: dict[str, str]
    max_relative_error: float
    """The largest difference from PyTorch, as a fraction of the output's largest magnitude."""
    notes: tuple[str, ...]
