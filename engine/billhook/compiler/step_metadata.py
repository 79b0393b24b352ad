"""The link from a compiled step back to its ONNX nodes."""

from dataclasses import dataclass

import onnx_ir as ir


@dataclass(frozen=True)
class StepMetadata:
    """The nodes that a step computes, of which the first names it, and the name of its kernel."""

    nodes: tuple[ir.Node, ...]
    kernel: str
    reason: str | None = None
    """Why it falls back to ONNX Runtime."""

    def describe_index_error(self) -> str:
        """Return the error message for a gather in this step whose index is out of range."""
        gathers = [node for node in self.nodes if node.op_type.startswith("Gather")] or self.nodes
        descriptions = []
        for node in gathers:
            table = node.inputs[0] if node.inputs else None
            shape = f" (data shape {table.shape})" if table and table.shape is not None else ""
            descriptions.append(f"{node.name}{shape}")
        return f"Gather index out of range in node {' or '.join(descriptions)}."
