"""The speed profile: the whole model is pruned to each level, and timed layer by layer."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir
from scipy.optimize import isotonic_regression

from billhook.compression.capabilities import LayerCapabilities, find_capabilities
from billhook.compression.structured.dependency_groups import DependencyGroup
from billhook.errors import FieldError
from billhook.evaluation.runners import open_runner
from billhook.evaluation.timing import TimedCase, time_interleaved
from billhook.graph.inputs import Feed, generate_random_inputs, resolve_shapes
from billhook.graph.layers import Layer
from billhook.graph.loading import load_stored_form
from billhook.hardware import cpu_architecture
from billhook.planning.plan import LayerPlan
from billhook.planning.profiles import (
    GroupSpeed,
    LayerSpeed,
    Pattern,
    Precision,
    Runtime,
    SpeedProfile,
)
from billhook.planning.target import OptimizationTarget
from billhook.profiling.group_latency import (
    attribute_to_groups,
    interpolate_widths,
    summarize_group_speeds,
)
from billhook.profiling.layer_latency import LayerTimer, LayerTimes
from billhook.profiling.magnitude_proxy import MagnitudePruner
from billhook.progress import SILENT, Progress

_LEVELS = (0.0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_LEVELS_BY_PATTERN = {
    "2:4": (0.0, 0.5),
    "structured": (0.0, 0.25, 0.5, 0.75, 0.9),
}
# For "auto" with int8, which has three weight formats. Latency is nearly linear between these.
_COARSE_LEVELS = (0.0, 0.3, 0.55, 0.8, 0.98)
# With "auto", groups are timed at these fractions removed, in layers of a typical sparsity.
_GROUP_LEVELS = (0.0, 0.5, 0.9)
_GROUP_SPARSITY = 0.7
_BASELINE_RETRY_SECONDS = 0.6

_Times = Mapping[float, LayerTimes]
_Curve = tuple[tuple[float, ...], tuple[float, ...]]  # Latencies, and their spreads.


def profile_speed(
    model: ir.Model,
    target: OptimizationTarget,
    progress: Progress = SILENT,
    capabilities: LayerCapabilities | None = None,
) -> SpeedProfile:
    """Time each layer of `model` for `target`. `capabilities` saves analysing the model again."""
    cpu = cpu_architecture()
    cores = target.cores or cpu.num_cores
    if cores > cpu.num_cores:
        raise FieldError(
            "cores", f"Cannot time on {cores} cores: only {cpu.num_cores} are available."
        )
    pattern, runtime = target.chosen_pattern, target.chosen_runtime
    shapes = resolve_shapes(model, target.shapes)
    feed = generate_random_inputs(model, shapes)
    progress("Timing the original")
    capabilities = capabilities or find_capabilities(model, pattern, target.allows_int8, shapes)
    timer = LayerTimer(capabilities.model, capabilities.layers, runtime, feed, cores)
    pruner = MagnitudePruner(capabilities, runtime)
    # ONNX Runtime multiplies by zeros as by any other weight.
    skips_zeros = runtime == "billhook"
    can_gain = capabilities.prunable and (skips_zeros or pattern == "structured")
    formats = _list_formats(capabilities)[: 3 if skips_zeros else 2]
    default_levels = _COARSE_LEVELS if len(formats) == 3 else _LEVELS
    levels = _LEVELS_BY_PATTERN.get(pattern, default_levels) if can_gain else (0.0,)

    # Level 0 is the original in the first format, and the same model in both int8 formats.
    cases = [(i, level) for level in levels for i in range(len(formats)) if level or i == 1]
    models = (
        pruner.prune([LayerPlan(layer.id, level, *formats[index]) for layer in capabilities.layers])
        for index, level in progress.subrange(0.05, 0.8).track("Timing each layer", cases)
    )
    measured = dict(zip(cases, timer.time_models(models), strict=True))
    measured |= {
        (0, 0.0): timer.original_times,
        (2, 0.0): measured.get((1, 0.0), timer.original_times),
    }
    times = [{level: measured[index, level] for level in levels} for index in range(len(formats))]
    groups: list[GroupSpeed] = []
    if pattern == "structured" and capabilities.groups:
        times = [attribute_to_groups(capabilities.groups, level_times) for level_times in times]
    elif pattern == "auto":
        typical = LayerPlan("", _GROUP_SPARSITY * skips_zeros, *formats[min(1, len(formats) - 1)])
        groups = _time_groups(capabilities, pruner, timer, typical, progress.subrange(0.8, 0.95))

    fixed_ms = _estimate_fixed_ms(times[0])
    # Quantizing an input may be a step of its own. Each layer is charged an equal part.
    quantizable_count = max(len(capabilities.quantizable), 1)
    extra_ms = (_estimate_fixed_ms(times[-1]) - fixed_ms) / quantizable_count
    layers = tuple(
        _build_layer_speed(capabilities, layer, times, extra_ms) for layer in capabilities.layers
    )
    dense_ms = fixed_ms + sum(layer.ms[0] for layer in layers)
    progress("Timing the original", 0.95)
    baseline_ratio, baseline_problem = _measure_baseline_ratio(model, runtime, feed, cores)
    return SpeedProfile(
        runtime=runtime,
        pattern=pattern,
        cpu=str(cpu),
        cores=cores,
        shapes=shapes,
        baseline_ms=dense_ms * baseline_ratio,
        dense_ms=dense_ms,
        fixed_ms=fixed_ms,
        layers=layers,
        fixed_by_operator=timer.original_times.other_ms,
        groups=tuple(groups),
        timing_problem=timer.problem or baseline_problem,
    )


def _list_formats(capabilities: LayerCapabilities) -> list[tuple[Pattern, Precision]]:
    """Return the weight formats to time, in the order of `LayerSpeed.curves`."""
    pattern = "unstructured" if capabilities.pattern == "auto" else capabilities.pattern
    formats: list[tuple[Pattern, Precision]] = [(pattern, "float")]
    if capabilities.quantizable:
        formats.append((pattern, "int8"))
    if any(map(capabilities.supports_block4_option, capabilities.layers)):
        formats.append(("block4", "int8"))
    return formats


def _measure_baseline_ratio(
    model: ir.Model, runtime: Runtime, feed: Feed, cores: int
) -> tuple[float, str | None]:
    """Return the latency of the model's file in ONNX Runtime over that of `model` in `runtime`.

    The second value says why that ratio is not reliable.
    """
    stored = load_stored_form(model)
    if stored is model and runtime == "onnxruntime":
        return 1.0, None
    shapes = {name: array.shape for name, array in feed.items()}
    cases = [
        TimedCase(partial(open_runner(variant, name, shapes, cores), feed), name == "onnxruntime")
        for variant, name in ((stored, "onnxruntime"), (model, runtime))
    ]
    times = time_interleaved(cases, cores, _BASELINE_RETRY_SECONDS)
    return times.ms[0] / times.ms[1], times.problem


def _time_groups(
    capabilities: LayerCapabilities,
    pruner: MagnitudePruner,
    timer: LayerTimer,
    typical: LayerPlan,
    progress: Progress,
) -> list[GroupSpeed]:
    """Heads and channels are sliced in separate models, as only heads shrink the attention."""
    by_kind: dict[bool, dict[str, DependencyGroup]] = {}
    for name, group in capabilities.groups.items():
        by_kind.setdefault(group.unit_width > 1, {})[name] = group
    if not by_kind:
        return []
    cases: list[tuple[dict[str, DependencyGroup], float]] = [
        ({}, 0.0),
        *itertools.product(by_kind.values(), _GROUP_LEVELS[1:]),
    ]
    settings = typical.sparsity, typical.pattern, typical.precision
    models = (
        pruner.prune(
            [
                LayerPlan(layer.id, *settings, removed=level * (layer.id in groups))
                for layer in capabilities.layers
            ]
        )
        for groups, level in progress.track("Timing narrower layers", cases)
    )
    full_width, *narrower = timer.time_models(models)
    batches = itertools.batched(narrower, len(_GROUP_LEVELS) - 1, strict=True)
    return [
        speed
        for groups, times in zip(by_kind.values(), batches, strict=True)
        for speed in summarize_group_speeds(
            groups, dict(zip(_GROUP_LEVELS, (full_width, *times), strict=True))
        )
    ]


def _build_layer_speed(
    capabilities: LayerCapabilities, layer: Layer, times: Sequence[_Times], extra_ms: float
) -> LayerSpeed:
    levels = list(times[0])
    if layer.id in capabilities.unprunable or layer.id not in times[0][0].native:
        levels = levels[:1]
    group = capabilities.groups.get(layer.id) if capabilities.pattern == "structured" else None
    supported = [
        True,
        layer.id not in capabilities.float_only,
        capabilities.supports_block4_option(layer),
    ]
    curves: list[_Curve] = [((), ())] * 3
    for index, by_level in enumerate(times):
        if supported[index]:
            repetitions = [by_level[level].ms.get(layer.id, np.zeros(1)) for level in levels]
            ms, spread = summarize_repetitions(repetitions)
            if group:
                ms, spread = (
                    interpolate_widths(group, levels, list(values)) for values in (ms, spread)
                )
            curves[index] = (
                tuple(max(latency_ms + extra_ms, latency_ms / 2) for latency_ms in ms)
                if index
                else ms,
                spread,
            )
    (ms, spread), (int8_ms, int8_spread), (block4_ms, block4_spread) = curves
    sparsities = group.sparsities if group else tuple(levels)
    return LayerSpeed(
        layer.id, sparsities, ms, spread, int8_ms, block4_ms, int8_spread, block4_spread
    )


def summarize_repetitions(repetitions: Sequence[np.ndarray]) -> _Curve:
    """Return non-increasing latencies and their spreads, from repetitions at increasing sparsity.

    More zeros never need more time, so isotonic regression removes only noise. A spread is half
    the interquartile range, or the size of that correction if it is larger.
    """
    low, median, high = np.transpose([np.percentile(ms, [25, 50, 75]) for ms in repetitions])
    monotone = isotonic_regression(median, increasing=False).x
    spread = np.maximum((high - low) / 2, np.abs(median - monotone))
    return tuple(monotone.tolist()), tuple(spread.tolist())


def _estimate_fixed_ms(times: _Times) -> float:
    # Noise can make the difference negative, but no call returns at once.
    floor = 0.01 * min(level_times.step_ms for level_times in times.values())
    return max(float(np.median([level_times.fixed_ms for level_times in times.values()])), floor)
