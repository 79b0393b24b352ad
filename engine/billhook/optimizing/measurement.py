"""Measures the latency, quality and size of models against their original."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from billhook.evaluation.runners import Runner, open_runner
from billhook.evaluation.timing import InterleavedTimes, TimedCase, time_interleaved
from billhook.graph.inputs import Shapes, generate_random_inputs
from billhook.graph.layers import find_layers
from billhook.graph.loading import load_stored_form
from billhook.graph.ort_session import open_session
from billhook.graph.random_noise import fix_random_noise
from billhook.graph.sparsity import compute_zero_mask
from billhook.planning.profiles import Runtime

# Timing may be repeated for this fraction of the time that the optimization has taken so far.
_RETRY_FRACTION = 0.15
_MAX_RETRY_SECONDS = 30
_IDLE_RETRY_SECONDS = 10
_TRIAL_RETRY_SECONDS = 0.2


@dataclass(frozen=True)
class LoadedModel:
    """A model on one runtime. Each runner is loaded when it is first read."""

    model: ir.Model
    runtime: Runtime
    cores: int

    @cached_property
    def timed_run(self) -> Runner:
        """With the runtime's default settings."""
        return open_runner(fix_random_noise(self.model), self.runtime, cores=self.cores)

    @cached_property
    def run(self) -> Runner:
        """For samples. ONNX Runtime's threads do not spin, which would stall a busy machine."""
        if self.runtime == "billhook":
            return self.timed_run
        session = open_session(self.model, self.cores, fixed_noise=True)
        return lambda feed: list(session.run(feed).values())


@dataclass(frozen=True)
class LatencyComparison:
    """A model's latency beside the original's in ONNX Runtime."""

    original_ms: float
    ms: float
    is_reliable: bool

    @property
    def speedup(self) -> float | None:
        return self.original_ms / self.ms if self.is_reliable else None


class ModelEvaluator:
    """Times models on `runtime` with `cores` threads, on random inputs of `shapes`."""

    def __init__(self, original: ir.Model, runtime: Runtime, shapes: Shapes, cores: int) -> None:
        self.runtime, self.shapes, self.cores = runtime, shapes, cores
        self.original = LoadedModel(original, "onnxruntime", cores)
        """The baseline of quality."""
        self.original_in_engine = LoadedModel(original, "billhook", cores)
        stored = load_stored_form(original)
        self.reference = self.original if stored is original else self.load(stored, "onnxruntime")
        """The baseline of speed: the original as its file has it, with any fused operators."""
        self._weight_count = sum(layer.elements for layer in find_layers(original))
        self._feed = generate_random_inputs(original, shapes)
        self._start = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start

    def load(self, model: ir.Model, runtime: Runtime | None = None) -> LoadedModel:
        """Wrap `model` for `runtime`, by default the target's."""
        return LoadedModel(model, runtime or self.runtime, self.cores)

    def compare_latency(self, loaded: LoadedModel) -> LatencyComparison:
        """Time `loaded` against the original, and repeat disturbed rounds only briefly."""
        times = self._time_models([loaded], retry_seconds=_TRIAL_RETRY_SECONDS)
        return LatencyComparison(times.ms[0], times.ms[1], is_reliable=times.problem is None)

    def time_for_report(self, models: Sequence[LoadedModel]) -> InterleavedTimes:
        """Time the original in ONNX Runtime, then `models`, and repeat disturbed rounds."""
        retry_seconds = min(_RETRY_FRACTION * self.elapsed_seconds, _MAX_RETRY_SECONDS)
        return self._time_models(
            models, retry_seconds=retry_seconds, idle_retry_seconds=_IDLE_RETRY_SECONDS
        )

    def measure_sparsity(self, model: ir.Model) -> float:
        """Return the fraction of the original's prunable weights that is zero or removed."""
        nonzero_count = sum(
            layer.elements - int(np.count_nonzero(compute_zero_mask(model, layer)))
            for layer in find_layers(model)
        )
        return max(0.0, 1 - nonzero_count / self._weight_count)

    def _time_models(
        self, models: Sequence[LoadedModel], retry_seconds: float, idle_retry_seconds: float = 0.0
    ) -> InterleavedTimes:
        cases = [
            TimedCase(partial(loaded.timed_run, self._feed), spins=loaded.runtime == "onnxruntime")
            for loaded in (self.reference, *models)
        ]
        return time_interleaved(
            cases, self.cores, retry_seconds, idle_retry_seconds=idle_retry_seconds
        )


def count_weight_bytes(model: ir.Model) -> int:
    """Return the size of the initializers of `model`, zeros included."""
    tensors = (value.const_value for value in model.graph.initializers.values())
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)
