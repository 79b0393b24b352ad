"""Binding-time analysis: the stage at which each value of a graph becomes known."""

from enum import IntEnum

import onnx_ir as ir

from billhook.graph.editing import get_node_inputs
from billhook.graph.subgraphs import get_subgraphs

_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli", "Dropout")
_CONTAINER_OPERATORS = ("Sequence", "SplitToSequence", "Optional")


class BindingTime(IntEnum):
    """Ordered from the earliest to the latest."""

    CONSTANT = 0
    """Weights, and what is computed from them alone."""
    SHAPE_DEPENDENT = 1
    """Computed from the sizes of tensors, but not from their elements."""
    DATA_DEPENDENT = 2


def analyze_binding_times(graph: ir.Graph) -> dict[ir.Value, BindingTime]:
    """Return the binding time of attribute value in `graph`."""
    binding_times = dict.fromkeys(graph.initializers.values(), BindingTime.CONSTANT)
    binding_times |= dict.fromkeys(graph.inputs, BindingTime.DATA_DEPENDENT)
    for node in graph:
        latest = max(
            (binding_times[value] for value in get_node_inputs(node)), default=BindingTime.CONSTANT
        )
        if node.op_type in ("Shape", "Size") and node.domain == "":
            latest = min(latest, BindingTime.SHAPE_DEPENDENT)
        if not _is_foldable(node):
            latest = BindingTime.DATA_DEPENDENT
        binding_times |= dict.fromkeys(node.outputs, latest)
    return binding_times


def _is_foldable(node: ir.Node) -> bool:
    return not get_subgraphs(node) and not node.op_type.startswith(
        _RANDOM_OPERATORS + _CONTAINER_OPERATORS
    )
