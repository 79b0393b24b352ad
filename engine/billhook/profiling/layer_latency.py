"""Measures the latency of each layer as it runs inside the whole model, in either runtime."""

import itertools
import json
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.evaluation.timing import SPIN_SECONDS, LoadMonitor, run_for
from billhook.graph.inputs import Feed
from billhook.graph.layers import GEMM_OPERANDS, Layer
from billhook.graph.ort_session import open_session
from billhook.ort import make_session_options
from billhook.planning.profiles import Runtime
from billhook.runtime import Engine, compile_model

_CLEAN_ROUNDS = 3
_MAX_REPEATED_ROUNDS = 2
_TURN_SECONDS = 0.004
_TURN_REPETITIONS = (2, 15)
# In a slower model, the overhead of calling the engine is below the noise.
_MAX_MS_WITH_OVERHEAD = 3.0
_MAX_LOADED_WEIGHTS = 400_000_000
_ONNXRUNTIME_REPETITIONS = 7
_MAX_FUSED_NODES = 4


@dataclass(frozen=True)
class LayerTimes:
    """The latencies of one model, in milliseconds."""

    ms: dict[str, np.ndarray]  # By layer, for each repetition. A layer that did not run is absent.
    native: frozenset[str]  # The layers that run in our kernels, which skip zeros.
    other_ms: dict[str, float]  # The steps that have no layer, by operator.
    overhead_ms: float  # The latency of a call minus the sum of its steps. Noise can make it < 0.

    @property
    def fixed_ms(self) -> float:
        """The latency that belongs to no layer."""
        return sum(self.other_ms.values()) + self.overhead_ms

    @property
    def step_ms(self) -> float:
        """The sum of all steps, without `overhead_ms`."""
        return sum(self.other_ms.values()) + sum(map(_compute_median, self.ms.values()))

    def scale(self, factor: float) -> LayerTimes:
        """Return these times multiplied by `factor`."""
        ms = {name: factor * values for name, values in self.ms.items()}
        other_ms = {name: factor * value for name, value in self.other_ms.items()}
        return LayerTimes(ms, self.native, other_ms, factor * self.overhead_ms)


class LayerTimer:
    """Times variants of `original`, which have its `layers`, on the inputs `feed`.

    The original is timed in the same rounds as each batch of variants, and the results are scaled
    to its first time, so that a drift in the machine's speed does not favour a variant.
    """

    def __init__(
        self, original: ir.Model, layers: Sequence[Layer], runtime: Runtime, feed: Feed, cores: int
    ) -> None:
        self._layers, self._runtime, self._feed, self._cores = layers, runtime, feed, cores
        self.problem: str | None = None
        """Set if some models had no round without interference."""
        self._time_original = self._load_model(original)
        [self.original_times] = self._time_in_rounds([self._time_original])

    def time_models(self, models: Iterable[ir.Model]) -> list[LayerTimes]:
        """Return the times of each model. `models` is consumed in batches that fit in memory."""
        weight_count = max(1, sum(layer.elements for layer in self._layers))
        batch_size = max(1, _MAX_LOADED_WEIGHTS // weight_count)
        timers, times = map(self._load_model, models), []
        while batch := list(itertools.islice(timers, batch_size)):
            reference, *measured = self._time_in_rounds([self._time_original, *batch])
            times += [
                level_times.scale(
                    self.original_times.step_ms / reference.step_ms if reference.step_ms else 1
                )
                for level_times in measured
            ]
            batch.clear()
        return times

    def _load_model(self, model: ir.Model) -> Callable[[], LayerTimes]:
        if self._runtime == "onnxruntime":
            tagged = _tag_layers(model, self._layers)
            return partial(_time_in_onnxruntime, tagged, self._layers, self._feed, self._cores)
        shapes = {name: array.shape for name, array in self._feed.items()}
        engine = compile_model(model, num_cores=self._cores, input_shapes=shapes)
        seconds = run_for(partial(engine.run, self._feed), 0, 2)[1]
        repetitions = int(np.clip(_TURN_SECONDS / seconds, *_TURN_REPETITIONS))
        return partial(_time_in_engine, engine, self._layers, self._feed, repetitions)

    def _time_in_rounds(self, timers: Sequence[Callable[[], LayerTimes]]) -> list[LayerTimes]:
        """Interleave the models, so that transient load does not bias one sparsity level."""
        # A turn in ONNX Runtime is long, and opens a session.
        required = 2 if self._runtime == "onnxruntime" else _CLEAN_ROUNDS
        rounds: list[list[LayerTimes]] = []
        clean_count = 0
        while clean_count < required and len(rounds) < required + _MAX_REPEATED_ROUNDS:
            monitor = LoadMonitor(self._cores)
            rounds.append([timer() for timer in timers])
            clean_count += not monitor.is_contended()
        if not clean_count:
            self.problem = "other processes used the CPU in every timing round"
        return [_select_fastest_turns(turns) for turns in zip(*rounds, strict=True)]


def _select_fastest_turns(turns: Sequence[LayerTimes]) -> LayerTimes:
    ms = {name: min((turn.ms[name] for turn in turns), key=_compute_median) for name in turns[0].ms}
    other_ms = {name: min(turn.other_ms[name] for turn in turns) for name in turns[0].other_ms}
    return LayerTimes(
        ms, turns[0].native, other_ms, statistics.median(turn.overhead_ms for turn in turns)
    )


def _compute_median(values: np.ndarray) -> float:
    return float(statistics.median(values.tolist()))


def _time_in_engine(
    engine: Engine, layers: Sequence[Layer], feed: Feed, repetitions: int
) -> LayerTimes:
    steps = engine.profile(feed, repetitions)
    if steps and not any(any(step.seconds) for step in steps):
        raise UserError(
            "The engine's timer measured 0 ms for every step, so no speed profile can be made on "
            "this CPU. Profile on another machine, or for the runtime onnxruntime."
        )
    sizes = {layer.id: layer.elements for layer in layers}
    ms: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(repetitions))
    native = set()
    other_ms: dict[str, float] = defaultdict(float)
    for step in steps:
        members = [name for name in step.layers if name in sizes]
        for name in members:
            fraction = sizes[name] / sum(sizes[member] for member in members)
            ms[name] += 1000 * fraction * np.array(step.seconds)
        if not members:
            other_ms[step.op_type] += 1000 * statistics.median(step.seconds)
        if step.native:
            native.update(members)
    times = LayerTimes(dict(ms), frozenset(native), dict(other_ms), 0.0)
    if times.step_ms > _MAX_MS_WITH_OVERHEAD:
        return times
    call_ms = 1000 * statistics.median(run_for(partial(engine.run, feed), 0, repetitions))
    return replace(times, overhead_ms=call_ms - times.step_ms)


def _time_in_onnxruntime(
    tagged: ir.Model, layers: Sequence[Layer], feed: Feed, cores: int
) -> LayerTimes:
    with tempfile.TemporaryDirectory() as directory:
        options = make_session_options(cores)
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(directory, "times"))
        session = open_session(tagged, options=options)
        run = partial(session.run, feed)
        run_for(run, 0, _ONNXRUNTIME_REPETITIONS + 1)
        profile = Path(session.native.end_profiling())
        events = json.loads(profile.read_text(encoding="utf-8", errors="replace"))
    ms: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(_ONNXRUNTIME_REPETITIONS + 1))
    other_ms: dict[str, float] = defaultdict(float)
    run_index = 0
    for event in events:
        tag = re.search(r"layer#(\d+)#.*_kernel_time$", event["name"])
        if tag and re.search("Conv|Gemm|MatMul|LSTM|GRU|RNN", event["args"]["op_name"]):
            ms[layers[int(tag[1])].id][run_index] += event["dur"] / 1000
        elif run_index and event["name"].endswith("_kernel_time"):
            other_ms[event["args"]["op_name"]] += event["dur"] / 1000 / _ONNXRUNTIME_REPETITIONS
        run_index += event["name"] == "model_run"
    call_ms = 1000 * statistics.median(run_for(run, SPIN_SECONDS))
    warm_ms = {name: values[1:] for name, values in ms.items()}
    times = LayerTimes(warm_ms, frozenset(), dict(other_ms), 0.0)
    return replace(times, overhead_ms=call_ms - times.step_ms)


def _tag_layers(model: ir.Model, layers: Sequence[Layer]) -> ir.Model:
    """ONNX Runtime names a fused node after one of its parts or their outputs, so all get a tag."""
    copy = model.clone()
    nodes = {node.name: node for node in copy.graph.all_nodes()}
    tags = {}
    for index, layer in enumerate(layers):
        for use in layer.uses:
            node = nodes[use.node]
            for _ in range(_MAX_FUSED_NODES):
                tags[node] = f"layer#{index}#"
                consumers = node.outputs[0].consumers()
                if len(consumers) != 1 or consumers[0].op_type in GEMM_OPERANDS:
                    break
                node = consumers[0]
    for node_index, node in enumerate(nodes.values()):
        node.name = f"{tags.get(node, 'node')}{node_index}"
        for index, value in enumerate(node.outputs):
            value.name = value.name and f"{node.name}.{index}"
    return copy
