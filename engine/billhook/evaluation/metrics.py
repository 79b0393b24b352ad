"""The smooth loss of a changed model's outputs against the original's, for each sample."""

from collections.abc import Sequence

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.tasks.registry import build_tasks
from billhook.samples.batching import Batch
from billhook.schemas.quality import OutputMetric


def compute_output_losses(
    metrics: Sequence[OutputMetric],
    reference: Sequence[Array],
    changed: Sequence[Array],
    batch: Batch,
) -> Array:
    """Return [outputs, samples] losses. A task of several outputs has its loss at one of them."""
    names = [metric.output for metric in metrics]
    losses = np.zeros((len(metrics), batch.count))
    for task in build_tasks(metrics):
        before, after = (
            task.extract(dict(zip(names, outputs, strict=True)), batch)
            for outputs in (reference, changed)
        )
        losses[names.index(task.metric.output)] = [
            task.compare(task.compress(first), first.shape, second).mean()
            for first, second in zip(before, after, strict=True)
        ]
    return losses


def compute_worst_loss(losses: Sequence[Array]) -> float:
    """Return the worst output's mean loss, from `compute_output_losses` of some batches."""
    return float(np.concatenate(losses, axis=1).mean(axis=1).max())
