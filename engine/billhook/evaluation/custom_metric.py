"""Score models with a function that the user wrote."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation.scores import MetricScore
from billhook.evaluation.tasks.base import Outputs
from billhook.evaluation.unbatching import split_output
from billhook.samples.batching import Batch
from billhook.samples.dataset import MetricFunction
from billhook.samples.source import SampleContext
from billhook.samples.spill_cache import CachedArray, SpillCache
from billhook.schemas.quality import OutputMetric, Quality, SecondaryScore


class CustomMetric:
    """Keeps the original's outputs for each sample, to pass them to `function`."""

    def __init__(
        self, function: MetricFunction, metrics: Sequence[OutputMetric], cache: SpillCache
    ) -> None:
        self._function, self._cache = function, cache
        self._metrics = [metric for metric in metrics if metric.metric != "ignore"]
        self._references: list[dict[str, CachedArray]] = []
        self._original_scores: list[float] = []

    def add_batch(self, outputs: Outputs, batch: Batch) -> int:
        """Record and score the original's `outputs`, and return the number of bytes stored."""
        samples = self._split_samples(outputs, batch)
        for sample, context in zip(samples, batch.contexts, strict=True):
            self._references.append(
                {name: self._cache.store(array.copy()) for name, array in sample.items()}
            )
            self._original_scores.append(
                self._call_function(sample, len(self._references) - 1, context)
            )
        return sum(array.nbytes for sample in samples for array in sample.values())

    def score_batch(self, outputs: Outputs, batch: Batch, start: int) -> list[float]:
        """Return the score of each sample in `batch`, whose first is `start`."""
        pairs = enumerate(
            zip(self._split_samples(outputs, batch), batch.contexts, strict=True), start
        )
        return [self._call_function(sample, index, context) for index, (sample, context) in pairs]

    def replace_measure(self, quality: Quality, scores: Array) -> Quality:
        """Return `quality` with the function's `scores` as its deciding measure."""
        original, changed = (
            MetricScore("custom", np.array(self._original_scores)),
            MetricScore("custom", scores),
        )
        task_score = SecondaryScore(
            quality.measure_name, quality.original.value, quality.changed.value
        )
        return replace(
            quality,
            measure="custom",
            original=original.compute_interval(),
            changed=changed.compute_interval(),
            drop=original.compute_drop(changed),
            estimated_drop=None,
            secondary=(task_score, *quality.secondary),
        )

    def _split_samples(self, outputs: Outputs, batch: Batch) -> list[dict[str, Array]]:
        parts = {
            metric.output: split_output(outputs[metric.output], batch, per_token=metric.per_token)
            for metric in self._metrics
        }
        return [{name: arrays[row] for name, arrays in parts.items()} for row in range(batch.count)]

    def _call_function(self, sample: dict[str, Array], index: int, context: SampleContext) -> float:
        name = getattr(self._function, "__name__", repr(self._function))
        reference = {key: stored.load().copy() for key, stored in self._references[index].items()}
        try:
            score: object = self._function(sample, reference, context.label)
        except Exception as error:  # The user's code may raise anything.
            raise UserError(
                f"The metric function {name} failed on sample {context.index}: {error!r}"
            ) from error
        if not isinstance(score, Real | np.bool_) or not math.isfinite(score):
            raise UserError(
                f"The metric function {name} returned {score!r} for sample {context.index}; "
                "expected one finite number, where 1 is perfect."
            )
        return float(score)
