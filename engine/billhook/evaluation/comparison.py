"""Compare a changed model with the original on one task."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.scores import MetricScore
from billhook.evaluation.tasks.base import Outputs, Predictions, Task
from billhook.samples.batching import Batch
from billhook.samples.source import SampleContext
from billhook.samples.spill_cache import CachedArray, SpillCache
from billhook.schemas.quality import MEASURE_NAMES, Interval, Quality, SecondaryScore

_PERFECT = Interval(100.0, 100.0, 100.0)


@dataclass(frozen=True)
class TaskComparison[P]:
    """`original_score` is None if the `original` records are the reference of `changed_score`."""

    task: Task[P]
    quality: Quality
    original: list[P]
    changed: Predictions[P]
    original_score: MetricScore | None
    changed_score: MetricScore
    sample_agreements: Array


class TaskReference[P]:
    """The original's values and records for one task, in the order of the batches."""

    def __init__(self, task: Task[P], cache: SpillCache, *, uses_labels: bool) -> None:
        self.task, self._cache, self._uses_labels = task, cache, uses_labels
        self.records: list[P] = []
        self._values: list[tuple[CachedArray, tuple[int, ...]]] = []

    @cached_property
    def label_score(self) -> MetricScore | None:
        return self.task.score_labels(self.records, self.records) if self._uses_labels else None

    @cached_property
    def label_interval(self) -> Interval | None:
        return self.label_score.compute_interval() if self.label_score else None

    @property
    def is_at_chance(self) -> bool:
        """Whether the original's score could be chance, and the samples rule out a good one."""
        score, interval = self.label_score, self.label_interval
        if score is None or interval is None or score.chance is None:
            return False
        chance = 100 * score.chance
        # With a thousand classes, a lucky hit or two is already well above chance.
        could_be_chance = interval.low <= chance + (100 - chance) / 50
        # Unused labels cost little, so they are kept only if they are clearly predicted.
        is_poor = interval.high < (100 + chance) / 2 or not self.task.requires_valid_labels
        return could_be_chance and is_poor

    def add_batch(self, outputs: Outputs, batch: Batch) -> int:
        """Record the original's `outputs` for `batch`, and return the number of bytes stored."""
        size_bytes = 0
        for values, context in zip(self.task.extract(outputs, batch), batch.contexts, strict=True):
            compressed = np.array(self.task.compress(values))
            size_bytes += compressed.nbytes
            self._values.append((self._cache.store(compressed), values.shape))
            self.records.append(self._predict(values, context))
        return size_bytes

    def compare_batch(
        self, outputs: Outputs, batch: Batch, start: int
    ) -> Iterator[tuple[P, Array]]:
        """Yield the record and the losses of each sample in `batch`, whose first is `start`."""
        samples = zip(self.task.extract(outputs, batch), batch.contexts, strict=True)
        for index, (values, context) in enumerate(samples, start):
            stored, shape = self._values[index]
            if self.task.has_fixed_shape and values.shape != shape:
                values = np.full(shape, np.nan)
            yield self._predict(values, context), self.task.compare(stored.load(), shape, values)

    def compare(self, changed: Predictions[P]) -> TaskComparison[P]:
        """Score `changed` on the labels or, without usable ones, on the original's answers."""
        task, records = self.task, self.records
        agreements = task.score_agreement(records, changed)
        agreement = min(agreements, key=MetricScore.compute_value)
        is_usable = task.requires_valid_labels or not self.is_at_chance
        original_score = self.label_score if is_usable else None
        score = original_score and task.score_labels(records, changed.records)
        if original_score and score and self.label_interval:
            original, after = self.label_interval, score.compute_interval()
            drop = original_score.compute_drop(score)
        else:
            score, original, after = agreement, _PERFECT, agreement.compute_interval()
            drop = Interval(100 - after.value, 100 - after.high, 100 - after.low)
        secondary = [
            SecondaryScore(
                f"{MEASURE_NAMES[candidate.measure]} against the original",
                100,
                100 * candidate.compute_value(),
            )
            for candidate in agreements
            if candidate is not agreement and candidate.measure != "cosine"
        ]
        quality = Quality(
            score.measure,
            task.metric.output,
            len(records),
            original,
            after,
            drop,
            100 * agreement.compute_value(),
            float(np.mean([losses.mean() for losses in changed.losses])),
            task=task.name,
            labelled=original_score is not None,
            estimated_drop=task.estimate_drop(records, changed.records, original_score is not None),
            secondary=(*task.list_secondary_scores(records, changed.records), *secondary),
        )
        return TaskComparison(
            task, quality, records, changed, original_score, score, agreements[0].sample_values
        )

    def _predict(self, values: Array, context: SampleContext) -> P:
        return self.task.predict(
            values, context if self._uses_labels else replace(context, label=None)
        )
