"""Shrink a failing model to a minimal subgraph, by delta debugging (ddmin, Zeller 2002).

One run in ONNX Runtime records every intermediate tensor. Any subset of the nodes is then a model
of its own, whose inputs are the recorded values of the tensors that the other nodes produced.
"""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from billhook.arrays import ceil_divide
from billhook.errors import UserError
from billhook.graph.editing import (
    extract_model,
    find_ancestor_nodes,
    find_intermediate_tensors,
    get_node_inputs,
    index_values,
)
from billhook.graph.inputs import Feed
from billhook.progress import SILENT, Progress
from billhook.tools.rewrites import run_unoptimized


@dataclass(frozen=True)
class Failure:
    """How a model fails. A subgraph reproduces it only if it fails with the same `kind`."""

    kind: str
    detail: str = ""


FailureTest = Callable[[ir.Model, Feed], Failure | None]


@dataclass(frozen=True)
class Reduction:
    """A subgraph that still fails on `feed`, and passes without any one of its nodes."""

    model: ir.Model
    feed: Feed
    failure: Failure
    test_count: int


def reduce_model(
    model: ir.Model, feeds: Sequence[Feed], find_failure: FailureTest, progress: Progress = SILENT
) -> Reduction:
    """Reduce `model` on the first of `feeds` on which `find_failure` reports a failure."""
    progress("Reproducing the failure")
    attempts = ((feed, find_failure(model, feed)) for feed in feeds)
    feed, failure = next(((feed, failure) for feed, failure in attempts if failure), ({}, None))
    if failure is None:
        raise UserError(
            f"The model does not fail on any of {len(feeds)} inputs, so there is nothing to reduce."
        )
    if (baseline := find_failure(*_build_identity_model())) and baseline.kind == failure.kind:
        raise UserError(
            "A model of one Identity node fails in the same way, so the cause is not in the model: "
            f"{baseline.kind}. {baseline.detail}"
        )
    progress("Recording the intermediate tensors", 0.1)
    nodes = _find_live_nodes(model)
    builder = _SubgraphBuilder(model, feed, nodes)
    best = Reduction(model, feed, failure, 0)
    test_counter = itertools.count(1)

    def reproduces_failure(subset: Sequence[ir.Node]) -> bool:
        nonlocal best
        if (candidate := builder.build_subgraph(subset)) is None:
            return False
        next(test_counter)
        result = find_failure(*candidate)
        if result is None or result.kind != failure.kind:
            return False
        best = Reduction(*candidate, result, 0)
        progress(f"It still fails with {len(subset)} nodes", 1 - 0.8 * len(subset) / len(nodes))
        return True

    _minimize_nodes(nodes, reproduces_failure)
    return Reduction(best.model, best.feed, best.failure, next(test_counter) - 1)


def _minimize_nodes(
    nodes: Sequence[ir.Node], reproduces_failure: Callable[[Sequence[ir.Node]], bool]
) -> None:
    """Remove chunks of `nodes` while the failure persists, halving the chunk size down to 1.

    Later chunks go first, so that of several faults the earliest remains.
    """
    chunk_size = len(nodes)
    while len(nodes) > 1:
        chunk_size, previous_count = ceil_divide(min(chunk_size, len(nodes)), 2), len(nodes)
        for start in reversed(range(0, len(nodes), chunk_size)):
            subset = [*nodes[:start], *nodes[start + chunk_size :]]
            if subset and reproduces_failure(subset):
                nodes = subset
        if chunk_size == 1 and len(nodes) == previous_count:
            return


def _find_live_nodes(model: ir.Model) -> list[ir.Node]:
    """Return the nodes between the inputs and outputs, which excludes constant nodes."""
    live_nodes = set(find_ancestor_nodes(model.graph.outputs, set()))
    producers = dict.fromkeys(find_intermediate_tensors(model).values())
    return [node for node in producers if node in live_nodes]


def _build_identity_model() -> tuple[ir.Model, Feed]:
    x, y = (ir.val(name, ir.DataType.FLOAT, [1]) for name in "xy")
    nodes = [ir.node("Identity", [x], outputs=[y], name="Identity")]
    graph = ir.Graph([x], [y], nodes=nodes, opset_imports={"": 17}, name="identity")
    return ir.Model(graph, ir_version=8), {"x": np.ones(1, np.float32)}


class _SubgraphBuilder:
    """Builds the model and the feed for any subset of `nodes`."""

    def __init__(self, model: ir.Model, feed: Feed, nodes: Sequence[ir.Node]) -> None:
        self._model, self._feed, self._nodes = model, feed, nodes
        self._values = index_values(model)
        self._computed_names = find_intermediate_tensors(model).keys()
        self._tensors = self._record_prefix(len(nodes))
        if self._tensors is None:
            # ONNX Runtime fails too. The nodes before its failure still provide inputs.
            count = bisect.bisect(
                range(1, len(nodes)), False, key=lambda count: self._record_prefix(count) is None
            )
            self._tensors = self._record_prefix(count)

    def _record_prefix(self, node_count: int) -> Feed | None:
        """Return the inputs and what the first `node_count` nodes compute, or None on failure."""
        outputs = (str(value.name) for node in self._nodes[:node_count] for value in node.outputs)
        if not (names := [name for name in outputs if name in self._computed_names]):
            return self._feed
        try:
            prefix = extract_model(self._model, [], names, values=self._values)
            [tensors] = run_unoptimized(prefix, [self._feed])
        except UserError:
            return None
        return self._feed | {
            name: array for name, array in tensors.items() if isinstance(array, np.ndarray)
        }

    def build_subgraph(self, nodes: Sequence[ir.Node]) -> tuple[ir.Model, Feed] | None:
        """Return None if an input of the subgraph was not recorded."""
        tensors = self._tensors or self._feed
        consumed = dict.fromkeys(str(v.name) for node in nodes for v in get_node_inputs(node))
        produced = {str(value.name): value for node in nodes for value in node.outputs}
        inputs = [
            name for name in consumed if name in self._computed_names and name not in produced
        ]
        if not all(name in tensors for name in inputs):
            return None
        outputs = [
            name
            for name, value in produced.items()
            if name in self._computed_names and (name not in consumed or value.is_graph_output())
        ]
        subgraph = extract_model(self._model, inputs, outputs, values=self._values)
        for value in (*subgraph.graph.inputs, *subgraph.graph.outputs):
            array = tensors.get(str(value.name))
            if array is not None and value.name not in self._feed:
                value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
                value.shape = ir.Shape(array.shape)
        return subgraph, {
            str(value.name): tensors[str(value.name)] for value in subgraph.graph.inputs
        }
