"""Runs batches through a graph one subgraph at a time, and caches the live activations.

A cut is an index into the model's node order: the nodes before it have run.
"""

import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from billhook.graph.editing import (
    extract_model,
    find_intermediate_tensors,
    get_node_inputs,
    index_values,
)
from billhook.graph.inputs import Feed
from billhook.graph.layers import Layer
from billhook.graph.ort_session import Session, open_session
from billhook.graph.subgraphs import get_nested_nodes
from billhook.ort import make_session_options
from billhook.samples.spill_cache import CachedArray, SpillCache


class LivenessTable:
    """The live range of each computed tensor in a model's node order."""

    def __init__(self, model: ir.Model) -> None:
        self.node_count = len(model.graph)
        self._node_indexes: dict[str | None, int] = {}
        self._last_uses: dict[str | None, int] = {}
        for index, node in enumerate(model.graph):
            self._node_indexes[node.name] = index
            self._node_indexes |= {nested.name: index for nested in get_nested_nodes(node)}
            self._last_uses |= {value.name: index for value in get_node_inputs(node)}
        self._last_uses |= {value.name: self.node_count for value in model.graph.outputs}
        # Tensors computed from weights alone are omitted, so they are recomputed after an edit.
        producers = find_intermediate_tensors(model)
        self._names = list(producers)
        ranges = [
            (self._node_indexes[node.name], self._last_uses.get(name, 0))
            for name, node in producers.items()
        ]
        self._ranges = np.array(ranges).reshape(-1, 2)

    def find_cut_before(self, layer: Layer) -> int:
        """Return the cut just before the first use of `layer`."""
        return min(self._node_indexes[use.node] for use in layer.uses)

    def find_cut_after(self, layer: Layer) -> int:
        """Return the first cut after all uses of `layer` and the nodes that add their biases."""
        last = max(
            max(self._node_indexes[use.node], self._last_uses.get(use.output, 0))
            for use in layer.uses
        )
        return min(last + 1, self.node_count)

    def list_live_tensors(self, cut: int) -> list[str]:
        """Return the tensors that a node before `cut` produces and a node after it consumes."""
        is_live = (self._ranges[:, 0] < cut) & (self._ranges[:, 1] >= cut)
        return [self._names[index] for index in np.flatnonzero(is_live)]


class SubgraphRunner:
    """Computes tensors of a model from other tensors. Thread-safe; each call uses one core."""

    def __init__(self, model: ir.Model, values: Mapping[str, ir.Value] | None = None) -> None:
        self._model, self._values = model, values or index_values(model)
        self._sessions: dict[tuple[tuple[str, ...], tuple[str, ...]], Session] = {}
        self._lock = threading.Lock()

    def compute(self, names: Sequence[str], cached: Feed, load_inputs: Callable[[], Feed]) -> Feed:
        """Return the tensors `names`. `load_inputs` is called only if `cached` does not suffice."""
        missing = tuple(name for name in names if name not in cached)
        computed: Feed = {}
        if missing:
            session = self._get_session(cached, missing)
            needs_inputs = not cached.keys() >= set(session.input_names)
            computed = session.run(load_inputs() | cached if needs_inputs else cached)
        return {name: cached[name] if name in cached else computed[name] for name in names}

    def clear_sessions(self) -> None:
        """Release the sessions, which hold copies of the weights."""
        self._sessions.clear()

    def _get_session(self, inputs: Feed, outputs: tuple[str, ...]) -> Session:
        with self._lock:
            key = (tuple(inputs), outputs)
            if key not in self._sessions:
                dtypes = {name: array.dtype for name, array in inputs.items()}
                subgraph = extract_model(self._model, list(inputs), outputs, dtypes, self._values)
                options = make_session_options(1)
                # An arena would stay allocated for as long as any array that came from it.
                options.enable_cpu_mem_arena = False
                if any(node.op_type == "Conv" for node in subgraph.graph):
                    # With a float output, a QDQ convolution is fastest as a plain float one.
                    options.add_session_config_entry("session.disable_quant_qdq", "1")
                self._sessions[key] = open_session(subgraph, options=options)
            return self._sessions[key]


class ActivationCache:
    """The live activations of one model for each batch. A batch advances only when it is read."""

    def __init__(
        self,
        model: ir.Model,
        load_inputs: Callable[[int], Feed],
        spill_cache: SpillCache,
        values: Mapping[str, ir.Value] | None = None,
    ) -> None:
        self.liveness = LivenessTable(model)
        self.live_tensors = self.liveness.list_live_tensors(0)
        self._runner = SubgraphRunner(model, values)
        self._load_inputs, self._spill_cache = load_inputs, spill_cache
        self._batches: dict[int, dict[str, CachedArray]] = {}

    def advance_to(self, layer: Layer) -> None:
        """Move the cut to just before `layer`. The model may have changed after the last cut."""
        self.live_tensors = self.liveness.list_live_tensors(self.liveness.find_cut_before(layer))
        self._runner.clear_sessions()

    def read(self, batch: int, names: Sequence[str], variant: SubgraphRunner | None = None) -> Feed:
        """Return tensors at the cut or after it, the latter from `variant` if it is given."""

        def load_inputs() -> Feed:
            return self._load_inputs(batch)

        handles = self._batches.get(batch, {})
        cached = {name: handle.load() for name, handle in handles.items()}
        live = self._runner.compute(self.live_tensors, cached, load_inputs)
        # A sequence or a map cannot be fed back in, so its consumer recomputes it.
        live = {name: value for name, value in live.items() if isinstance(value, np.ndarray)}
        self._batches[batch] = {
            name: handles.get(name) or self._spill_cache.store(value)
            for name, value in live.items()
        }
        return (variant or self._runner).compute(names, live, load_inputs)
