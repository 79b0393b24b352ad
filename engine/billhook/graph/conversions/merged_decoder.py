"""Merge the branches of an If that multiply by the same weights, as in Optimum's merged decoders.

Such a file holds a decoder twice, with and without a cache, under `use_cache_branch`. Layers
inside a branch can be neither quantized nor compiled. This is branch fusion by anti-unification:

    If(c, op(a1, b1), op(a2, b2))  =  op(If(c, a1, a2), If(c, b1, b2))

is applied backward from each shared layer and each output. What both branches compute moves to
the main graph, and only the parts that differ remain in small If nodes. The result is exact.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from billhook.graph.editing import find_ancestor_nodes
from billhook.graph.layers import find_layers
from billhook.graph.random_noise import RANDOM_OPERATORS
from billhook.graph.rewriter import GraphRewriter
from billhook.graph.subgraphs import get_nested_nodes, get_subgraphs

BRANCH_ATTRIBUTES = ("then_branch", "else_branch")

ValuePair = tuple[ir.Value, ir.Value]
"""A value of the then-branch, and the corresponding value of the else-branch."""


def merge_if_branches(model: ir.Model) -> str | None:
    """Merge, in place, each If of the main graph whose branches share a layer."""
    layer_count = 0
    for node in [node for node in model.graph if _is_mergeable(node)]:
        if shared_outputs := _find_shared_layer_outputs(model, node):
            ShapeInferencePass(check_type=False, strict_mode=False)(model)
            _BranchMerger(GraphRewriter(model), node).merge_branches(shared_outputs)
            layer_count += len(shared_outputs)
    if not layer_count:
        return None
    return f"{layer_count} layers that both branches of an If share are moved out of it."


def _is_mergeable(node: ir.Node) -> bool:
    return (
        (node.domain, node.op_type) == ("", "If")
        and sorted(node.attributes) == sorted(BRANCH_ATTRIBUTES)
        and [len(graph.outputs) for graph in get_subgraphs(node)] == [len(node.outputs)] * 2
        # A node may be copied into several new branches, which would draw different noise.
        and not any(nested.op_type in RANDOM_OPERATORS for nested in get_nested_nodes(node))
    )


def _find_shared_layer_outputs(model: ir.Model, node: ir.Node) -> list[ValuePair]:
    """Pair the outputs of the nodes that use one layer, in the then-branch's order."""
    then_nodes, else_nodes = (
        {str(nested.name): nested for nested in node.attributes[name].as_graph()}
        for name in BRANCH_ATTRIBUTES
    )
    partners: dict[str, str] = {}
    for layer in find_layers(model):
        then_names = [use.node for use in layer.uses if use.node in then_nodes]
        else_names = [use.node for use in layer.uses if use.node in else_nodes]
        partners |= dict(zip(then_names, else_names, strict=False))
    return [
        (then_node.outputs[0], else_nodes[partners[name]].outputs[0])
        for name, then_node in then_nodes.items()
        if name in partners
    ]


class _BranchMerger:
    def __init__(self, rewriter: GraphRewriter, node: ir.Node) -> None:
        self._rewriter, self._node = rewriter, node
        self._branches = [node.attributes[name].as_graph() for name in BRANCH_ATTRIBUTES]
        self._merged: dict[ValuePair, ir.Value] = {}
        self._hoistable: dict[ValuePair, bool] = {}
        # For each branch, the main-graph value that equals a value of it while it is taken.
        self._replacements: tuple[dict[ir.Value, ir.Value], ...] = ({}, {})

    def merge_branches(self, shared_outputs: Sequence[ValuePair]) -> None:
        # Merging layer by layer bounds the recursion depth, and ends each new branch at a layer.
        for pair in shared_outputs:
            self._merge_values(pair)
        pairs = zip(self._branches[0].outputs, self._branches[1].outputs, strict=True)
        name = f"{self._node.name}/Identity"
        outputs = [
            self._rewriter.insert_node("Identity", [self._merge_values(pair)], name, self._node)
            for pair in pairs
        ]
        for nested_node in list(get_nested_nodes(self._node)):
            nested_node.resize_inputs(0)  # Releases the main-graph values that it captured.
        self._rewriter.replace_node(self._node, outputs)

    def _merge_values(self, pair: ValuePair) -> ir.Value:
        """Return a main-graph value that equals whichever value of `pair` the condition selects."""
        if _are_identical(*pair):
            return pair[0]
        if pair not in self._merged:
            if self._is_hoistable(pair):
                self._hoist_node(pair)
            else:
                self._record_merge(pair, self._insert_selection(pair))
        return self._merged[pair]

    def _record_merge(self, pair: ValuePair, merged: ir.Value) -> None:
        self._merged[pair] = merged
        for branch, replacements, value in zip(
            self._branches, self._replacements, pair, strict=True
        ):
            if value.graph is branch:
                replacements.setdefault(value, merged)

    def _get_producers(self, pair: ValuePair) -> list[ir.Node]:
        """Return the producers of `pair` that are inside the branches."""
        return [
            node
            for branch, value in zip(self._branches, pair, strict=True)
            if (node := value.producer()) and node.graph is branch
        ]

    def _is_hoistable(self, pair: ValuePair) -> bool:
        """Return whether one node can compute `pair`, with If nodes only on float inputs.

        An integer from an If is usually a shape, and would make all later shapes data-dependent.
        """
        if pair not in self._hoistable:
            nodes = self._get_producers(pair)
            self._hoistable[pair] = (
                len(nodes) == 2
                and pair[0].index() == pair[1].index()
                and _have_same_signature(*nodes)
                and all(
                    _are_identical(*inputs) or _are_floats(*inputs) or self._is_hoistable(inputs)
                    for inputs in zip(*(filter(None, node.inputs) for node in nodes), strict=True)
                )
            )
        return self._hoistable[pair]

    def _hoist_node(self, pair: ValuePair) -> None:
        then_node, else_node = self._get_producers(pair)
        inputs = [
            first and second and self._merge_values((first, second))
            for first, second in zip(then_node.inputs, else_node.inputs, strict=True)
        ]
        node = _copy_node(then_node, inputs, {})
        self._rewriter.model.graph.insert_before(self._node, node)
        for first, second, merged in zip(
            then_node.outputs, else_node.outputs, node.outputs, strict=True
        ):
            self._record_merge((first, second), merged)

    def _insert_selection(self, pair: ValuePair) -> ir.Value:
        branches = {
            name: _extract_branch(branch, value, replacements)
            for name, branch, value, replacements in zip(
                BRANCH_ATTRIBUTES, self._branches, pair, self._replacements, strict=True
            )
        }
        name = f"{self._node.name}/If"
        return self._rewriter.insert_node("If", self._node.inputs, name, self._node, **branches)


def _extract_branch(
    branch: ir.Graph, result: ir.Value, replacements: Mapping[ir.Value, ir.Value]
) -> ir.Graph:
    """Copy the nodes of `branch` that compute `result` from main-graph values."""
    captured = {
        value
        for node in branch.all_nodes()
        for value in node.inputs
        if value is not None and value.graph is not branch
    }
    copies, nodes = dict(replacements), []
    for node in find_ancestor_nodes([result], captured | replacements.keys()):
        inputs = [value and copies.get(value, value) for value in node.inputs]
        nodes.append(_copy_node(node, inputs, copies))
        copies |= dict(zip(node.outputs, nodes[-1].outputs, strict=True))
    # A subgraph cannot return a captured value directly.
    nodes.append(ir.node("Identity", [copies.get(result, result)]))
    output = nodes[-1].outputs[0]
    output.name, output.type = f"{result.name}/selected", result.type
    return ir.Graph([], [output], nodes=nodes, name=branch.name)


def _copy_node(
    node: ir.Node, inputs: Sequence[ir.Value | None], copies: Mapping[ir.Value, ir.Value]
) -> ir.Node:
    """Copy `node` with new `inputs`. Its subgraphs capture the `copies` of what they captured."""
    attributes = [
        ir.AttrGraph(name, attribute.as_graph().clone(allow_outer_scope_values=True))
        if attribute.type == ir.AttributeType.GRAPH
        else attribute
        for name, attribute in node.attributes.items()
    ]
    outputs = [ir.Value(name=value.name, type=value.type) for value in node.outputs]
    copy = ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, name=node.name)
    copy.metadata_props.update(node.metadata_props)
    for nested_node in get_nested_nodes(copy):
        for operand, value in enumerate(nested_node.inputs):
            if value is not None and value in copies:
                nested_node.replace_input_with(operand, copies[value])
    return copy


def _are_identical(first: ir.Value, second: ir.Value) -> bool:
    if first.const_value is None or second.const_value is None or first is second:
        return first is second
    return _are_equal_tensors(first.const_value, second.const_value)


def _are_equal_tensors(first: ir.TensorProtocol, second: ir.TensorProtocol) -> bool:
    return first.dtype == second.dtype and np.array_equal(first.numpy(), second.numpy())


def _are_floats(first: ir.Value, second: ir.Value) -> bool:
    return first.dtype == second.dtype and bool(first.dtype and first.dtype.is_floating_point())


def _have_same_signature(first: ir.Node, second: ir.Node) -> bool:
    def get_signature(node: ir.Node) -> object:
        inputs = [value and (value.dtype,) for value in node.inputs]
        outputs = [bool(value.name) for value in node.outputs]
        return node.domain, node.op_type, inputs, outputs, sorted(node.attributes)

    def are_equal_attributes(name: str) -> bool:
        left, right = first.attributes[name], second.attributes[name]
        if left.type == right.type == ir.AttributeType.TENSOR:
            return _are_equal_tensors(left.value, right.value)
        return bool(left.value == right.value)

    return (
        get_signature(first) == get_signature(second)
        and not get_subgraphs(first)
        and all(map(are_equal_attributes, first.attributes))
    )
