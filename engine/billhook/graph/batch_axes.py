"""Select the batch axis of each input and output from the evidence of `axis_analysis`."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from billhook.graph.axis_analysis import AxisEvidence, analyze_axis

Dims = tuple[int | str | None, ...]

AXIS_CACHE_KEY = "billhook.input_axes"
"""In `graph.meta`: the input shapes that were analyzed, and the result."""


@dataclass(frozen=True)
class InputAxes:
    """The analysis of all dynamic input axes of a graph, by input name."""

    dims: dict[str, Dims]
    evidence: dict[str, dict[int, AxisEvidence]]
    batch_axes: dict[str, int]


def infer_batch_axis(graph: ir.Graph, value: ir.Value) -> int | None:
    """Return the dynamic axis that indexes samples in `value`, an input or output of `graph`."""
    axes = analyze_input_axes(graph)
    if value.is_graph_input():
        return axes.batch_axes.get(str(value.name))
    dims = get_dims(value) or ()
    symbols = {axes.dims[name][axis] for name, axis in axes.batch_axes.items()}
    evidence = {
        axis: AxisEvidence(is_batch=dim is not None and dim in symbols)
        for axis, dim in enumerate(dims)
        if not isinstance(dim, int)
    }
    return _select_batch_axis(dims, evidence)


def get_dims(value: ir.Value) -> Dims | None:
    """Return the size, symbol or None of each axis of `value`, or None if its rank is unknown."""
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) else size.value for size in value.shape)


def analyze_input_axes(graph: ir.Graph) -> InputAxes:
    """Analyze the dynamic input axes, or return the cached analysis of the same input shapes."""
    shapes = [value.shape for value in graph.inputs]
    cached: tuple[list[ir.Shape | None], InputAxes] | None = graph.meta.get(AXIS_CACHE_KEY)
    if cached and list(map(id, cached[0])) == list(map(id, shapes)):
        return cached[1]
    dims = {str(value.name): get_dims(value) or () for value in graph.inputs}
    evidence = {
        name: {
            axis: analyze_axis(value, axis)
            for axis, dim in enumerate(dims[name])
            if not isinstance(dim, int)
        }
        for name, value in zip(dims, graph.inputs, strict=True)
    }
    _share_evidence_by_symbol(dims, evidence)
    batch_axes = {
        name: axis
        for name in dims
        if (axis := _select_batch_axis(dims[name], evidence[name])) is not None
    }
    # An input such as a recurrent state has the batch on another axis, under the same symbol.
    symbols = [dims[name][axis] for name, axis in batch_axes.items()]
    if symbol := max(filter(None, symbols), key=symbols.count, default=None):
        batch_axes |= {name: dims[name].index(symbol) for name in dims if symbol in dims[name]}
    axes = InputAxes(dims, evidence, batch_axes)
    graph.meta[AXIS_CACHE_KEY] = shapes, axes
    return axes


def _share_evidence_by_symbol(
    dims: Mapping[str, Dims], evidence: Mapping[str, Mapping[int, AxisEvidence]]
) -> None:
    groups: dict[str, list[AxisEvidence]] = {}
    for name, axes in evidence.items():
        for axis, item in axes.items():
            if isinstance(symbol := dims[name][axis], str):
                groups.setdefault(symbol, []).append(item)
    for group in groups.values():
        is_batch = any(item.is_batch for item in group)
        is_mixed = any(item.is_mixed for item in group)
        size = next((item.required_size for item in group if item.required_size), None)
        for item in group:
            item.is_batch, item.is_mixed = is_batch, is_mixed
            item.required_size = item.required_size or size


def _select_batch_axis(dims: Dims, evidence: Mapping[int, AxisEvidence]) -> int | None:
    """The operators decide. Only where they leave several axes do names and order matter."""
    for axis, item in evidence.items():
        if item.is_batch:
            return axis
    named = [axis for axis in evidence if "batch" in str(dims[axis]).lower()]
    candidates = [
        axis for axis, item in evidence.items() if not (item.is_mixed or item.required_size)
    ]
    if axes := [axis for axis in named if axis in candidates]:
        return axes[0]
    if 0 in candidates and not any(word in str(dims[0]).lower() for word in ("seq", "time")):
        return 0
    if 0 in evidence and 0 not in candidates and candidates:
        return candidates[0]
    return named[0] if named else None
