"""Partitions a graph into segments that run natively and segments that ONNX Runtime runs."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from billhook.compiler.binding_time import BindingTime
from billhook.graph.editing import get_node_inputs
from billhook.graph.layers import GEMM_OPERANDS
from billhook.graph.operators import RECURRENT_OPERATORS

NO_GEMM_REASON = "It is next to operators that fall back, with too little work to switch engines."
_GEMM_OPERATORS = {*GEMM_OPERANDS, *RECURRENT_OPERATORS, "Attention", "Einsum"}

type _BindingTimes = Mapping[ir.Value, BindingTime]


@dataclass(frozen=True)
class Segment:
    """Nodes that one engine runs. Constant subgraphs belong to none: each takes what it needs."""

    native: bool
    nodes: tuple[ir.Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def partition_graph(
    graph: ir.Graph, binding_times: _BindingTimes, unsupported_nodes: Collection[str]
) -> tuple[Segment, ...]:
    """Return as few segments as possible, in execution order. `unsupported_nodes` are names."""
    nodes = _find_live_nodes(graph, binding_times)
    stages = _assign_stages(nodes, unsupported_nodes)
    if len(stages) > 1:
        light_nodes = {
            str(node.name)
            for stage in stages.values()
            if not any(node.op_type in _GEMM_OPERATORS for node in stage)
            for node in stage
        }
        stages = _assign_stages(nodes, {*unsupported_nodes, *light_nodes})
    stages = stages or {int(bool(unsupported_nodes)): []}
    segments = []
    required = dict.fromkeys(graph.outputs)
    constants = [value for value in required if binding_times[value] == BindingTime.CONSTANT]
    for index, stage in sorted(stages.items(), reverse=True):
        produced = dict.fromkeys(value for node in stage for value in node.outputs)
        outputs, constants = [*(value for value in produced if value in required), *constants], []
        inputs = [
            value
            for value in dict.fromkeys(value for node in stage for value in get_node_inputs(node))
            if value not in produced and binding_times[value] != BindingTime.CONSTANT
        ]
        required |= dict.fromkeys(inputs)
        names = (tuple(str(value.name) for value in values) for values in (inputs, outputs))
        segments.append(Segment(index % 2 == 0, tuple(stage), *names))
    return tuple(reversed(segments))


def _find_live_nodes(graph: ir.Graph, binding_times: _BindingTimes) -> list[ir.Node]:
    """Return the non-constant nodes that the outputs depend on."""
    live_values, nodes = set(graph.outputs), []
    for node in reversed(graph):
        if any(x in live_values and binding_times[x] != BindingTime.CONSTANT for x in node.outputs):
            nodes.append(node)
            live_values.update(get_node_inputs(node))
    return nodes[::-1]


def _assign_stages(
    nodes: list[ir.Node], unsupported_nodes: Collection[str]
) -> dict[int, list[ir.Node]]:
    """Put each node in the earliest stage of its kind: even ones are native, odd ones fall back."""
    producer_stages: dict[ir.Value, int] = {}
    stages = defaultdict(list)
    for node in nodes:
        stage = max((producer_stages.get(value, 0) for value in get_node_inputs(node)), default=0)
        stage += (stage + (node.name in unsupported_nodes)) % 2
        stages[stage].append(node)
        producer_stages |= dict.fromkeys(node.outputs, stage)
    return dict(stages)
