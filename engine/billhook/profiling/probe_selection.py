"""Run the original model over the samples once, to select the most informative ones as probes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.compression.calibration.dataset import estimate_sample_elements
from billhook.evaluation.metric_inference import choose_metrics
from billhook.evaluation.tasks.registry import build_tasks
from billhook.graph.ort_session import Run, make_session_runner, open_session
from billhook.planning.profiles import DropPoint
from billhook.profiling.drop_curve import compute_drop_curve
from billhook.samples.dataset import Dataset
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric

_MIN_LARGE_SAMPLE_ELEMENTS = 100_000
_MAX_KEPT_ELEMENTS = 5_000_000
_BATCH_SIZE = 8


@dataclass(frozen=True)
class _SurveySize:
    surveyed: int
    probe: int


_LARGE_SAMPLE_SURVEY, _SMALL_SAMPLE_SURVEY = (
    _SurveySize(256, 24),
    _SurveySize(768, 48),
)


@dataclass(frozen=True)
class ProbeSelection:
    """Importance sampling of the probe samples.

    A classifier barely reacts to pruning on a sample that it is confident of, so a few random ones
    would give a noisy loss. `probe` holds the most sensitive samples, and `probe_weight` scales
    their mean loss to that of all samples.
    """

    metrics: tuple[OutputMetric, ...]
    drops: tuple[DropPoint, ...]
    probe: Dataset
    probe_weight: float


def select_probe_samples(
    model: ir.Model,
    samples: Dataset,
    run: Run | None = None,
    metrics: Sequence[OutputMetric] | None = None,
) -> ProbeSelection:
    """Survey `samples` with `run`, or else ONNX Runtime. `metrics` are chosen if not given."""
    run = run or make_session_runner(open_session(model))
    metrics = tuple(metrics or choose_metrics(model, samples, run))
    tasks, names = build_tasks(metrics, samples), [metric.output for metric in metrics]
    is_large = estimate_sample_elements(samples) > _MIN_LARGE_SAMPLE_ELEMENTS
    counts = _LARGE_SAMPLE_SURVEY if is_large else _SMALL_SAMPLE_SURVEY
    surveyed = samples.subset(counts.surveyed)
    sensitivity_by_index: dict[int, float] = {}
    kept: list[tuple[SampleContext, Sequence[Array]]] = []
    generator = np.random.default_rng(0)
    for batch in surveyed.batches(_BATCH_SIZE):
        outputs = dict(zip(names, run(batch.inputs), strict=True))
        for context, *values in zip(
            batch.contexts, *(task.extract(outputs, batch) for task in tasks), strict=True
        ):
            sensitivities = (
                task.estimate_sensitivity(array) for task, array in zip(tasks, values, strict=True)
            )
            sensitivity_by_index[context.index] = 1e-9 + sum(sensitivities)
            # Batches come sorted by length, so the kept outputs are drawn from all of them.
            keep_probability = _MAX_KEPT_ELEMENTS / (
                len(surveyed) * sum(array.size for array in values) + 1
            )
            if not kept or generator.random() < keep_probability:
                kept.append((context, [array.copy() for array in values]))

    shuffled = generator.permutation(surveyed.positions)  # Ties are broken at random.
    sensitivities_in_order = np.array([sensitivity_by_index[index] for index in shuffled.tolist()])
    order = np.argsort(-sensitivities_in_order, kind="stable")
    probes = order[: min(counts.probe, max(1, len(order) // 4))]
    contexts = [context for context, _ in kept]
    unlabelled = [replace(context, label=None) for context in contexts]
    task_samples = [
        (task, [values[index] for _, values in kept], unlabelled if index else contexts)
        for index, task in enumerate(tasks)
    ]
    return ProbeSelection(
        metrics=metrics,
        drops=compute_drop_curve(task_samples, uses_labels=samples.settings.use_labels),
        probe=samples.select(shuffled[probes]),
        probe_weight=float(sensitivities_in_order.mean() / sensitivities_in_order[probes].mean()),
    )
