"""Times models on engines in interleaved rounds, on the same inputs, and scores them on samples."""

import gc
import itertools
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from billhook.errors import FieldError, UserError
from billhook.evaluation.metric_inference import choose_metrics
from billhook.evaluation.provenance import exclude_seen_samples
from billhook.evaluation.quality import Baseline
from billhook.evaluation.runners import Runner, find_engine, open_runner, open_stream_runners
from billhook.evaluation.timing import LoadMonitor, run_for
from billhook.graph.editing import replace_batch_size
from billhook.graph.inputs import (
    Feed,
    Shapes,
    describe_default_shapes,
    generate_random_inputs,
    get_batch_size,
    resolve_shapes,
)
from billhook.graph.loading import load_stored_form
from billhook.graph.ort_session import make_reference_runner
from billhook.graph.random_noise import fix_random_noise
from billhook.hardware import cpu_architecture
from billhook.progress import SILENT, Progress
from billhook.samples.dataset import Dataset
from billhook.schemas.benchmark import (
    Benchmark,
    BenchmarkSettings,
    EngineInfo,
    Latencies,
    ModelScore,
    Timing,
)

# Long enough for the caches to fill, and for the previous engine's threads to stop spinning.
WARM_UP_SECONDS = 0.1
_ROUNDS = 4
_MAX_ROUNDS = 8
_MAX_ROUND_SPREAD = 0.25


@dataclass
class _LoadedCase:
    timing: Timing
    runners: list[Runner]  # One for each stream.
    feed: Feed
    turns: list[_Turn] = field(default_factory=list)


@dataclass(frozen=True)
class _Turn:
    durations: list[list[float]]  # In seconds, by stream.
    is_contended: bool


def run_benchmark(
    models: Mapping[str, ir.Model],
    settings: BenchmarkSettings,
    progress: Progress = SILENT,
    dataset: Dataset | None = None,
) -> Benchmark:
    """Time `models`, which are keyed by their names in the result.

    With a `dataset`, also score each against the first, on the samples that none was made from.
    """
    cpu = cpu_architecture()
    engines = tuple(dict.fromkeys(find_engine(name) for name in settings.engines))
    core_counts = settings.cores or (cpu.num_cores,)
    if max(core_counts) > cpu.num_cores:
        raise FieldError(
            "cores", f"Cannot time on {max(core_counts)} cores: only {cpu.num_cores} are available."
        )
    if (settings.streams or 1) > min(core_counts):
        raise FieldError(
            "streams", f"streams={settings.streams} exceeds the core count, {min(core_counts)}."
        )
    provided = _split_shapes_by_model(models, settings.shapes)
    shapes = {name: resolve_shapes(model, provided[name]) for name, model in models.items()}
    notes = [
        note for name in models for note in describe_default_shapes(models[name], provided[name])
    ]
    scores: tuple[ModelScore, ...] = ()
    if dataset is not None:
        scores = _score_models(models, engines, dataset, progress.subrange(0, 0.5))
        progress = progress.subrange(0.5, 1)
    timings: list[Timing] = []
    configurations = list(itertools.product(settings.batch_sizes or [0], core_counts))
    for index, (batch_size, cores) in enumerate(configurations):
        streams = (settings.streams or cores) if settings.scenario == "async" else 1
        cases = [
            Timing(
                name,
                engine.name,
                batch_size or get_batch_size(models[name], shapes[name]),
                cores,
                shapes[name],
                streams=streams,
            )
            for name, engine in itertools.product(models, engines)
        ]
        part = progress.subrange(index / len(configurations), (index + 1) / len(configurations))
        timings += _time_cases(models, cases, settings.seconds, part)
        gc.collect()  # The engines' threads and weights must be released before the next ones load.
    if not any(timing.latency for timing in timings):
        raise UserError(timings[0].problem)
    timings.sort(key=lambda timing: list(models).index(timing.model))
    return Benchmark(str(cpu), engines, tuple(timings), tuple(dict.fromkeys(notes)), scores)


def _summarize_durations(durations: Sequence[float]) -> Latencies:
    ms = 1000 * np.array(durations)
    median, p90, p95, p99 = np.percentile(ms, [50, 90, 95, 99]).tolist()
    return Latencies(
        len(ms), median, float(ms.mean()), float(ms.std()), float(ms.min()), p90, p95, p99
    )


def _time_cases(
    models: Mapping[str, ir.Model], timings: Sequence[Timing], seconds: float, progress: Progress
) -> list[Timing]:
    """Give each case a turn in each round, and repeat turns that other processes disturbed."""
    progress("Loading the models")
    cases = [_load_case(models[timing.model], timing) for timing in timings]
    for round_index in range(_MAX_ROUNDS):
        for index, case in enumerate(cases):
            if case.runners and sum(not turn.is_contended for turn in case.turns) < _ROUNDS:
                fraction = min((round_index + index / len(cases)) / _ROUNDS, 1)
                progress(f"Timing {case.timing.model} on {case.timing.engine}", fraction)
                case.turns.append(_time_turn(case, seconds / _ROUNDS))
    return [_summarize_case(case) if case.runners else case.timing for case in cases]


def _load_case(model: ir.Model, timing: Timing) -> _LoadedCase:
    # Another engine gets the file as its users have it, without our conversions.
    model = model if timing.engine == "billhook" else load_stored_form(model)
    try:
        if timing.batch_size != get_batch_size(model, timing.shapes):
            model = replace_batch_size(model, timing.shapes, timing.batch_size)
            timing = replace(timing, shapes=resolve_shapes(model))
        feed = generate_random_inputs(model, timing.shapes)
        start = time.perf_counter()
        runners = open_stream_runners(
            model, timing.engine, timing.shapes, timing.cores, timing.streams
        )
        runners[0](feed)
    except UserError as error:
        return _LoadedCase(replace(timing, problem=str(error)), [], {})
    return _LoadedCase(replace(timing, load_seconds=time.perf_counter() - start), runners, feed)


def _time_turn(case: _LoadedCase, seconds: float) -> _Turn:
    def time_stream(run: Runner) -> list[float]:
        run_for(partial(run, case.feed), min(seconds, WARM_UP_SECONDS), 1)
        return run_for(partial(run, case.feed), seconds, 2)

    monitor = LoadMonitor(case.timing.cores)
    with ThreadPoolExecutor(len(case.runners)) as executor:
        others = executor.map(time_stream, case.runners[1:])
        durations = [time_stream(case.runners[0]), *others]
    return _Turn(durations, monitor.is_contended())


def _summarize_case(case: _LoadedCase) -> Timing:
    clean_turns = [turn for turn in case.turns if not turn.is_contended]
    turns, warning = clean_turns or case.turns, None
    medians = [np.median(np.concatenate(turn.durations)) for turn in turns]
    if len(clean_turns) < _ROUNDS / 2:
        warning = "Other processes used the CPU in most rounds, so these times are not reliable."
    elif np.ptp(medians) > _MAX_ROUND_SPREAD * np.median(medians):
        warning = (
            f"The rounds differ by over {_MAX_ROUND_SPREAD:.0%}, so these times are not reliable."
        )
    streams = [
        np.concatenate(parts) for parts in zip(*(turn.durations for turn in turns), strict=True)
    ]
    return replace(
        case.timing,
        latency=_summarize_durations(np.concatenate(streams).tolist()),
        items_per_second=float(sum(case.timing.batch_size / stream.mean() for stream in streams)),
        warning=warning,
    )


def _score_models(
    models: Mapping[str, ir.Model],
    engines: Sequence[EngineInfo],
    dataset: Dataset,
    progress: Progress,
) -> tuple[ModelScore, ...]:
    first_name, first = next(iter(models.items()))
    for name, model in models.items():
        if _list_port_names(model) != _list_port_names(first):
            raise UserError(
                f"{name} has other inputs or outputs than {first_name}, "
                "so the same samples cannot score both."
            )
    dataset = exclude_seen_samples(dataset, models.values())
    reference = make_reference_runner(fix_random_noise(first))
    baseline = Baseline(reference, dataset, choose_metrics(first, dataset, reference))
    baseline.require_better_than_chance()
    cases = list(itertools.product(models, (engine.name for engine in engines)))
    return tuple(
        ModelScore(
            name, engine, baseline.compare(open_runner(fix_random_noise(models[name]), engine))
        )
        for name, engine in progress.track("Measuring quality", cases)
    )


def _list_port_names(model: ir.Model) -> list[str | None]:
    return [value.name for value in (*model.graph.inputs, *model.graph.outputs)]


def _split_shapes_by_model(models: Mapping[str, ir.Model], shapes: Shapes) -> dict[str, Shapes]:
    """A shape that matches no model goes to all of them, so that it is rejected."""
    inputs = {name: {value.name for value in model.graph.inputs} for name, model in models.items()}
    all_inputs = set().union(*inputs.values())
    return {
        name: {
            key: shape
            for key, shape in shapes.items()
            if key in input_names or key not in all_inputs
        }
        for name, input_names in inputs.items()
    }
