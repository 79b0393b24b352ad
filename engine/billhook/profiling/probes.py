"""Measures the loss at the model's outputs that a change to a few layers causes."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.activation_cache import ActivationCache, SubgraphRunner
from billhook.compression.calibration.dataset import choose_batch_size
from billhook.compression.calibration.resources import ComputeResources
from billhook.compression.editor import WeightEditor
from billhook.evaluation.metrics import compute_output_losses, compute_worst_loss
from billhook.graph.layers import Layer
from billhook.profiling.probe_selection import ProbeSelection

# The unchanged end of the model starts at one of this many cuts, so that probes share its session.
_TAIL_COUNT = 8


class Prober:
    """Caches the activations of the probe samples, so that only the rest of the model runs."""

    def __init__(
        self, model: ir.Model, selection: ProbeSelection, resources: ComputeResources
    ) -> None:
        self._selection, self._executor = selection, resources.executor
        samples = selection.probe
        size = min(choose_batch_size(samples), max(1, len(samples) // (2 * resources.core_count)))
        self._batches = list(samples.batches(size))
        self._activations = ActivationCache(
            model, lambda index: self._batches[index].inputs, resources.spill_cache
        )
        self._tail, self._tail_cut = SubgraphRunner(model), 0
        self._reference = self._run_batches(None, [])

    def measure_loss(self, layers: Sequence[Layer], variant: WeightEditor) -> float:
        """Return the loss of `variant`, in which only `layers` differ from the model.

        The first of `layers` must not precede that of an earlier call.
        """
        self._activations.advance_to(layers[0])
        liveness = self._activations.liveness
        stride = math.ceil(liveness.node_count / _TAIL_COUNT)
        end = max(map(liveness.find_cut_after, layers))
        cut = min(stride * math.ceil(end / stride), liveness.node_count)
        if cut != self._tail_cut:
            self._tail_cut = cut
            self._tail.clear_sessions()
        runner = SubgraphRunner(variant.model, variant.values)
        outputs = self._run_batches(runner, liveness.list_live_tensors(cut))
        results = zip(self._reference, outputs, self._batches, strict=True)
        losses = [compute_output_losses(self._selection.metrics, *result) for result in results]
        return self._selection.probe_weight * compute_worst_loss(losses)

    def _run_batches(
        self, variant: SubgraphRunner | None, live_names: list[str]
    ) -> list[list[np.ndarray]]:
        names = [metric.output for metric in self._selection.metrics]

        def run_batch(index: int) -> list[np.ndarray]:
            live = self._activations.read(index, live_names, variant)
            if all(isinstance(value, np.ndarray) for value in live.values()):
                outputs = self._tail.compute(names, live, lambda: self._batches[index].inputs)
            else:  # A sequence or a map cannot be fed to the tail.
                outputs = self._activations.read(index, names, variant)
            return [outputs[name] for name in names]

        return list(self._executor.map(run_batch, range(len(self._batches))))
