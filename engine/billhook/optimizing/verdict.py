"""States whether a measured result meets its goal, and what the reader must know first."""

from collections.abc import Sequence

from billhook.compression.capabilities import LayerCapabilities
from billhook.graph.skipped_weights import find_skipped_weights
from billhook.planning.goal import Goal
from billhook.planning.plan import Plan
from billhook.planning.planner import SPARSITY_TOLERANCE
from billhook.schemas.report import Alternative, Measurement, ModelRole, Report, Trial, Verdict

_RUNTIME_NAMES = {"billhook": "Billhook's engine", "onnxruntime": "ONNX Runtime"}
_LARGE_DROP = 5
_LOW_AGREEMENT = 90
_MIN_SPEEDUP = 0.97
_MAX_LISTED_LAYERS = 3


def evaluate_goal(
    goal: Goal, measured: Measurement, delivered: ModelRole = "optimized"
) -> tuple[Verdict, str]:
    """Return the verdict and its summary, without the warnings."""
    quality, drop = measured.quality, measured.quality.deciding_drop
    speed = "No speed-up is stated"
    if measured.speedup is not None:
        speed = (
            f"Measured: {measured.latency_ms:.3g} ms in {_RUNTIME_NAMES[measured.runtime]}, "
            f"{measured.speedup:.2f} times the original's speed in ONNX Runtime"
        )
    facts = (
        f"{speed}. At {measured.sparsity:.1%} sparsity, the drop in {quality.measure_name} is "
        f"{drop} points, on {quality.samples:,} samples."
    )
    is_slower = measured.speedup is not None and measured.speedup < _MIN_SPEEDUP
    if goal.kind in ("speedup", "latency") and measured.timing_problem:
        return "undecided", f"The timings cannot show whether {goal} is met. {facts}"
    if goal.kind == "max_drop" and delivered == "original":
        return "no_gain", f"No compressed model was better within {goal}. {facts}"
    if goal.kind == "max_drop" and drop.low <= goal.value < drop.high:
        count = quality.count_additional_samples(goal.value)
        remedy = "The drop is too near the limit for more samples to decide it."
        if count is not None:
            remedy = f"About {count:,} more test samples would decide it."
        return (
            "undecided",
            f"There are too few samples to tell whether {goal} is met. {remedy} {facts}",
        )
    is_met = {
        "speedup": (measured.speedup or 0) >= goal.value,
        "latency": measured.latency_ms <= goal.value,
        "sparsity": measured.sparsity >= goal.value - SPARSITY_TOLERANCE,
        "max_drop": drop.high <= goal.value,
    }[goal.kind]
    is_unchanged = goal.kind == "sparsity" and delivered == "original"
    if is_met and (is_unchanged or (goal.kind == "max_drop" and is_slower)):
        return "no_gain", f"The goal, {goal}, holds, but nothing was gained. {facts}"
    verdict: Verdict = "met" if is_met else "missed"
    return verdict, f"The goal, {goal}, is {verdict}. {facts}"


def is_failure(report: Report) -> bool:
    """Whether the goal is missed, or undecided with the measurement on the wrong side of it."""
    goal, measured = report.plan.goal, report.measured
    if report.verdict != "undecided" or goal is None or measured is None:
        return report.verdict == "missed"
    if goal.kind == "max_drop":
        return measured.quality.deciding_drop.value > goal.value
    original_ms = measured.latencies[0].ms
    return measured.latency_ms > (
        goal.value if goal.kind == "latency" else original_ms / goal.value
    )


def collect_warnings(
    measured: Measurement, delivered: ModelRole, alternatives: Sequence[Alternative]
) -> list[str]:
    """Return the sentences that must precede the verdict."""
    warnings, quality = [], measured.quality
    if measured.speedup is not None and measured.speedup < _MIN_SPEEDUP:
        warnings.append(
            f"The result is slower than the original: {measured.speedup:.2f} times its speed."
        )
    is_classifier = quality.measure in ("accuracy", "agreement")
    if is_classifier and quality.agreement is not None and quality.agreement < _LOW_AGREEMENT:
        warnings.append(
            f"The result is far from the original: their agreement is {quality.agreement:.0f}%."
        )
    elif quality.deciding_drop.value > _LARGE_DROP:
        warnings.append(
            f"The result is far from the original: its {quality.measure_name} is "
            f"{quality.deciding_drop.value:.1f} points lower."
        )
    if delivered == "original":
        warnings.append("Nothing was gained by compression: the result is the original, unchanged.")
    elif delivered == "plain_int8":
        warnings.append(
            "Plain int8 from ONNX Runtime's quantizer is the better choice, so it is the result."
        )
    for other in alternatives:
        is_better = (
            other.latency_ms < _MIN_SPEEDUP * measured.latency_ms
            and other.quality.deciding_drop.value <= quality.deciding_drop.value
        )
        if other.model == "plain_int8" and is_better and not measured.timing_problem:
            warnings.append(
                "Plain int8 in ONNX Runtime is faster than the result, at no larger a drop."
            )
    if measured.timing_problem:
        warnings.append(
            f"The timings are not reliable: {measured.timing_problem}. "
            "Benchmark the result on an idle machine."
        )
    return warnings


def collect_notes(
    plan: Plan,
    capabilities: LayerCapabilities,
    measured: Measurement | None,
    trials: Sequence[Trial] = (),
) -> list[str]:
    """Return the remarks on a plan, including the layers that a method had to skip."""
    notes = []
    speedup = measured and measured.speedup
    if speedup and any((trial.speedup or 0) > 1.05 * speedup for trial in trials):
        notes.append(
            "A faster trial was rejected: its loss on the validation samples left too little "
            "margin to the limit."
        )
    if any(layer.weight_sparsity for layer in plan.layers):
        notes.append(
            "Zeros are faster only in Billhook's engine. "
            "ONNX Runtime runs the model too, but gains nothing from them."
        )
    if any(layer.removed for layer in plan.layers):
        notes.append(
            "The result has fewer units than the original. Its recipe has the zeros and int8, "
            "but removes no units."
        )
    if plan.predicted and plan.predicted.loss is None:
        notes.append("No drop is predicted, as a layer is pinned beyond its profiled sparsities.")
    if measured and measured.quality.deciding_drop.low > _LARGE_DROP:
        notes.append(
            "This plan loses much quality without training. Choose a less aggressive goal, "
            "or fine-tune with the recipe."
        )
    by_reason: dict[str, list[str]] = {}
    feeders = {feeder.id for group in capabilities.groups.values() for feeder in group.feeders}
    for name, reason in capabilities.unprunable.items():
        if name not in feeders:
            by_reason.setdefault(f"Not pruned, as {reason}", []).append(name)
    for name, reason in capabilities.float_only.items():
        by_reason.setdefault(f"Not in int8, as {reason}", []).append(name)
    for weight in find_skipped_weights(capabilities.model, capabilities.layers):
        by_reason.setdefault(f"Not counted as a layer, as {weight.reason}", []).append(weight.id)
    for reason, names in by_reason.items():
        hidden_count = len(names) - _MAX_LISTED_LAYERS
        suffix = f" and {hidden_count} more" if hidden_count > 0 else ""
        notes.append(f"{reason}: {', '.join(names[:_MAX_LISTED_LAYERS])}{suffix}.")
    return notes
