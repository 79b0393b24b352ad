"""Estimate the drop in the task's metric that goes with each loss, for one model and its samples.

A metric on a few hundred samples moves in coarse, noisy steps. Simulated noise on the original's
outputs gives a smooth curve from the same samples, without running the model again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.divergences import compute_class_loss, convert_to_logits
from billhook.evaluation.tasks.base import Predictions, Task
from billhook.evaluation.tasks.classification import compute_match_fraction, predict_classes
from billhook.planning.profiles import DropPoint
from billhook.samples.source import SampleContext
from billhook.schemas.sample_settings import Metric

_LOSSES = np.r_[0, np.geomspace(1e-8, 10, 55)]
_CLASS_NOISE_STRENGTHS = np.geomspace(0.01, 3, 16)
_NOISE_STRENGTHS = np.geomspace(0.01, 2, 8)
_SIMULATED_ELEMENTS = 400_000
_MIN_SIMULATED_ROWS, _MAX_SIMULATED_ROWS = 64, 20_000
_MAX_SIMULATED_SAMPLES = 256
# A changed answer was often wrong before, so on labels it costs less, but never nothing.
_MIN_COST_OF_CHANGE = 0.4

TaskSamples = tuple[Task[Any], Sequence[Array], Sequence[SampleContext]]
"""A task with the original's values for some samples, and the contexts of those samples."""


def compute_drop_curve(tasks: Sequence[TaskSamples], *, uses_labels: bool) -> tuple[DropPoint, ...]:
    """Return the largest drop of any of `tasks` at each loss, in points."""
    drops = np.zeros(len(_LOSSES))
    for task, samples, contexts in tasks:
        if task.metric.metric == "classes":
            task_drops = 100 * _LOSSES
        elif task.name == "language_model" and uses_labels:
            task_drops = -100 * np.expm1(-_LOSSES)  # Log perplexity rises by the divergence.
        elif task.name in ("classification", "language_model"):
            task_drops = _simulate_classifier(task, samples, contexts)
        else:
            count = _MAX_SIMULATED_SAMPLES
            task_drops = _simulate_task(task, samples[:count], contexts[:count])
        drops = np.maximum(drops, task_drops)
    # It must rise strictly, so that it can be inverted.
    drops = np.minimum(drops, 100) + 1e-6 * _LOSSES
    return tuple(map(DropPoint, _LOSSES.tolist(), drops.tolist(), strict=True))


def _simulate_task(
    task: Task[Any], samples: Sequence[Array], contexts: Sequence[SampleContext]
) -> Array:
    original = list(map(task.predict, samples, contexts, strict=True))
    references, label_score = (
        list(map(task.compress, samples)),
        task.score_labels(original, original),
    )
    is_labelled = label_score and label_score.compute_value() > (label_score.chance or 0) + 0.2
    losses, drops = [], []
    for strength in _NOISE_STRENGTHS:
        noisy = task.add_noise(samples, strength, np.random.default_rng(0))
        changed = Predictions(
            list(map(task.predict, noisy, contexts, strict=True)),
            list(
                map(
                    task.compare,
                    references,
                    (values.shape for values in samples),
                    noisy,
                    strict=True,
                )
            ),
        )
        drop = 1 - min(score.compute_value() for score in task.score_agreement(original, changed))
        if label_score and is_labelled and (score := task.score_labels(original, changed.records)):
            drop = max(
                label_score.compute_value() - score.compute_value(), _MIN_COST_OF_CHANGE * drop
            )
        losses.append(float(np.mean([components.mean() for components in changed.losses])))
        drops.append(100 * drop)
    return _interpolate_drops(losses, drops)


def _simulate_classifier(
    task: Task[Any], samples: Sequence[Array], contexts: Sequence[SampleContext]
) -> Array:
    """Repeat the rows of scores many times, so that rare changes of class are resolved."""
    generator = np.random.default_rng(0)
    rows = np.concatenate([values for values in samples if values.shape[1] == samples[0].shape[1]])
    count = np.clip(_SIMULATED_ELEMENTS // rows.shape[1], _MIN_SIMULATED_ROWS, _MAX_SIMULATED_ROWS)
    drawn = np.resize(generator.permutation(len(rows)), count)
    logits = convert_to_logits(task.metric.metric, rows[drawn])
    kind: Metric = "binary_logits" if task.metric.metric.startswith("binary") else "logits"
    noise = generator.standard_normal(logits.shape) * (logits.std() + 1e-6)
    before, labels = predict_classes(kind, logits), None
    if task.name == "classification" and len(rows) == len(samples) and before.shape == drawn.shape:
        sample_labels = [
            record.labels for record in map(task.predict, samples, contexts, strict=True)
        ]
        labels = None if sample_labels[0] is None else np.concatenate(sample_labels)[drawn]
    losses, drops = [], []
    for strength in _CLASS_NOISE_STRENGTHS:
        after = predict_classes(kind, noisy := logits + strength * noise)
        drop = 1 - compute_match_fraction(kind, before, after)
        if labels is not None:
            drop = max(
                np.mean(before == labels) - np.mean(after == labels), _MIN_COST_OF_CHANGE * drop
            )
        losses.append(compute_class_loss(kind, logits, noisy))
        drops.append(100 * drop)
    return _interpolate_drops(losses, drops)


def _interpolate_drops(losses: Sequence[float], drops: Sequence[float]) -> Array:
    """Interpolate in the square root of the loss, which is proportional to the noise."""
    roots = np.sqrt(np.maximum.accumulate([0, *losses]))
    return np.asarray(np.interp(np.sqrt(_LOSSES), roots, np.maximum.accumulate([0, *drops])))
