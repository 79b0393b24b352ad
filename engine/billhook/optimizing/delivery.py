"""Chooses among the optimized model, plain int8 and the original, and measures them for the report.

The choice uses only latencies and validation samples. The test samples are scored afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from billhook.evaluation.quality import Baseline
from billhook.evaluation.timing import InterleavedTimes
from billhook.hardware import cpu_architecture
from billhook.optimizing.measurement import LoadedModel, ModelEvaluator, count_weight_bytes
from billhook.optimizing.search import MAX_DROP_FRACTION
from billhook.planning.goal import Goal
from billhook.progress import Progress
from billhook.schemas.changes import Changes
from billhook.schemas.report import Alternative, Latency, Measurement, ModelRole

# A model must be this much faster to be preferred to one that is listed before it.
_MIN_SPEED_ADVANTAGE = 1.03


@dataclass(frozen=True)
class Contender:
    """A model on one runtime, with the `drop` expected on new samples."""

    role: ModelRole
    loaded: LoadedModel
    drop: float
    is_eligible: bool  # Whether the request allows delivering it.


@dataclass(frozen=True)
class Delivery:
    """The chosen model with its measurements, and those of the others."""

    chosen: Contender
    measured: Measurement
    alternatives: tuple[Alternative, ...]
    changes: Changes


def deliver_best(
    contenders: Sequence[Contender],
    goal: Goal,
    evaluator: ModelEvaluator,
    test: Baseline,
    progress: Progress,
) -> Delivery:
    """Time `contenders`, choose one, and score each role on `test`. The first is the default.

    The original in ONNX Runtime must be among them, as `evaluator.reference`.
    """
    progress("Timing the result")
    others = [contender for contender in contenders if contender.loaded is not evaluator.reference]
    times = evaluator.time_for_report([contender.loaded for contender in others])
    timed = [
        next(contender for contender in contenders if contender.loaded is evaluator.reference),
        *others,
    ]
    ms = [times.ms[timed.index(contender)] for contender in contenders]
    chosen = contenders[_choose_index(contenders, ms, goal, times)]

    def compute_speedup(contender: Contender) -> float | None:
        index = timed.index(contender)
        return None if times.find_problem(index) else times.ms[0] / times.ms[index]

    scored = evaluator.original if chosen.loaded is evaluator.reference else chosen.loaded
    quality, changes = test.compare_with_changes(scored.run, progress.subrange(0.1, 0.4))
    by_role = {
        contender.role: contender
        for contender in reversed(contenders)
        if contender.role not in ("original", chosen.role)
    }
    alternatives = tuple(
        Alternative(
            model=role,
            runtime=contender.loaded.runtime,
            latency_ms=times.ms[timed.index(contender)],
            speedup=compute_speedup(contender),
            weight_bytes=count_weight_bytes(contender.loaded.model),
            quality=test.compare(contender.loaded.run, progress.subrange(0.4, 0.7)),
        )
        for role, contender in by_role.items()
    )
    model, stock_quality = chosen.loaded.model, None
    is_int8 = any(node.op_type == "QuantizeLinear" for node in model.graph)
    if chosen.role == "optimized" and chosen.loaded.runtime == "billhook" and is_int8:
        stock = next(
            contender
            for contender in others
            if (contender.role, contender.loaded.runtime) == ("optimized", "onnxruntime")
        )
        stock_quality = test.compare(stock.loaded.run, progress.subrange(0.7, 1))
    latencies = (
        Latency(contender.role, contender.loaded.runtime, *values)
        for contender, *values in zip(timed, times.ms, times.spread_ms, strict=True)
    )
    measured = Measurement(
        cpu=str(cpu_architecture()),
        cores=evaluator.cores,
        shapes=evaluator.shapes,
        runtime=chosen.loaded.runtime,
        latency_ms=times.ms[timed.index(chosen)],
        speedup=compute_speedup(chosen),
        latencies=tuple(sorted(latencies, key=lambda latency: _get_display_order(latency, chosen))),
        sparsity=evaluator.measure_sparsity(scored.model) if chosen.role != "plain_int8" else 0.0,
        original_weight_bytes=count_weight_bytes(evaluator.reference.model),
        weight_bytes=count_weight_bytes(model),
        quality=quality,
        onnxruntime_quality=stock_quality,
        timing_problem=times.find_problem(timed.index(chosen)),
    )
    return Delivery(chosen, measured, alternatives, changes)


def _choose_index(
    contenders: Sequence[Contender], ms: Sequence[float], goal: Goal, times: InterleavedTimes
) -> int:
    """Unreliable latencies never displace the default. A failure on quality does."""
    eligible = [index for index, contender in enumerate(contenders) if contender.is_eligible]
    if goal.kind == "max_drop":
        limit = MAX_DROP_FRACTION * goal.value
        best, *others = [index for index in eligible if contenders[index].drop <= limit] or [0]
        for index in others if times.problem is None else ():
            if _MIN_SPEED_ADVANTAGE * ms[index] < ms[best]:
                best = index
        return best
    if goal.kind == "sparsity" or times.problem:
        return 0
    limit_ms = goal.value if goal.kind == "latency" else times.ms[0] / goal.value
    fast_enough = [index for index in eligible if ms[index] <= limit_ms]
    if ms[0] > limit_ms:
        # Another model is no remedy for a narrow miss if it loses more quality.
        fast_enough = [
            index for index in fast_enough if contenders[index].drop <= contenders[0].drop
        ]
    return min(fast_enough, key=lambda index: contenders[index].drop, default=0)


def _get_display_order(latency: Latency, chosen: Contender) -> tuple[bool, int]:
    """The original comes first, and the delivered model last."""
    is_chosen = (latency.model, latency.runtime) == (chosen.role, chosen.loaded.runtime)
    is_last = is_chosen and chosen.role != "original"
    return is_last, ("original", "plain_int8", "optimized").index(latency.model)
