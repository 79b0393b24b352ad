"""Bring a graph into the canonical form that the rest of Billhook relies on.

Nodes are topologically sorted, functions are inlined, every constant is an initializer of the
main graph and none is an input, and node and tensor names are unique across all subgraphs.
"""

import itertools
from collections.abc import Container, Sequence

import onnx_ir as ir
from onnx_ir.passes import common as passes

from billhook.errors import UserError

MIN_IR_VERSION = 4
"""Earlier versions require each initializer to be a graph input too."""

PLACEHOLDER_SYMBOLS = ("", "?", "-1", "None")
"""Exporters write these for any dynamic size, so they do not tie two axes together."""


def canonicalize_model(model: ir.Model) -> None:
    """Rewrite `model` in place. Raise a UserError if its graph is malformed."""
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        if "ai.onnx" in imports:
            imports[""] = imports.pop("ai.onnx")
    model.ir_version = max(model.ir_version, MIN_IR_VERSION)
    _sort_nodes(model)
    if model.functions:
        passes.InlinePass()(model)
    _validate_names_and_opsets(model)
    _validate_producers(model)
    passes.RemoveInitializersFromInputsPass()(model)
    _make_names_unique(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    _clear_unreliable_shapes(model)


def make_unique_name(stem: str, used_names: Container[str]) -> str:
    """Return `stem`, or else the first of `stem_1`, `stem_2`... that is not in `used_names`."""
    candidates = itertools.chain([stem], (f"{stem}_{index}" for index in itertools.count(1)))
    return next(name for name in candidates if name not in used_names)


def _sort_nodes(model: ir.Model) -> None:
    try:
        passes.TopologicalSortPass()(model)
    except ValueError as error:
        raise UserError("The graph has a cycle: a node depends on its own output.") from error


def _validate_names_and_opsets(model: ir.Model) -> None:
    """Protobuf returns a string field with invalid UTF-8 as bytes, without an error."""
    names: list[object] = [model.producer_name, model.producer_version, *model.opset_imports]
    for graph in model.graphs():
        names += graph.initializers
        for value in (*graph.inputs, *graph.outputs):
            names += [value.name, *(getattr(size, "value", None) for size in value.shape or ())]
        for node in graph:
            names += [node.name, node.op_type, node.domain, *node.attributes]
            names += [value.name for value in node.outputs]
    for name in names:
        if isinstance(name, bytes):
            raise UserError(f"The model is corrupt: the name {name!r} is not valid UTF-8.")
    for domain, version in model.opset_imports.items():
        if not 0 <= version < 1 << 31:
            raise UserError(f"The model is corrupt: {domain or 'ONNX'} has no opset {version}.")


def _validate_producers(model: ir.Model) -> None:
    def is_defined(value: ir.Value) -> bool:
        return value.producer() is not None or value.is_graph_input() or value.is_initializer()

    if not model.graph.outputs:
        raise UserError("The model has no outputs.")
    for graph in model.graphs():
        for node in graph:
            for value in node.inputs:
                if value is not None and not is_defined(value):
                    raise UserError(
                        f"The node {node.name or node.op_type} reads {value.name}, "
                        "which nothing produces."
                    )
        for value in graph.outputs:
            if not is_defined(value):
                raise UserError(f"Nothing produces the output {value.name}.")


def _make_names_unique(model: ir.Model) -> None:
    # The main graph comes first, so that its inputs, outputs and weights keep their names.
    graphs = list(model.graphs())
    values = dict.fromkeys(
        value
        for graph in graphs
        for value in itertools.chain(
            graph.inputs,
            graph.outputs,
            graph.initializers.values(),
            *(node.outputs for node in graph),
        )
        if value.name
    )
    nodes = [node for graph in graphs for node in graph]
    for index, node in enumerate(nodes):
        node.name = node.name or f"{node.op_type}_{index}"
    _rename_duplicates(list(values))
    _rename_duplicates(nodes)


def _rename_duplicates(items: Sequence[ir.Value | ir.Node]) -> None:
    used_names = {str(item.name) for item in items}
    visited_names = set()
    for index, item in enumerate(items):
        if item.name in visited_names:
            item.name = make_unique_name(f"{item.name}_{index}", used_names)
            used_names.add(item.name)
        visited_names.add(item.name)


def _clear_unreliable_shapes(model: ir.Model) -> None:
    """Intermediate shapes are stale after an edit of the inputs, and Keras writes -1 for any."""
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.shape is not None:
            value.shape = ir.Shape([None if _is_placeholder(dim) else dim for dim in value.shape])


def _is_placeholder(dim: int | ir.SymbolicDim) -> bool:
    return dim < 0 if isinstance(dim, int) else dim.value in PLACEHOLDER_SYMBOLS
