"""Measure how much of the original's quality a changed model keeps, with confidence intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation.changes import describe_changes
from billhook.evaluation.comparison import TaskComparison, TaskReference
from billhook.evaluation.custom_metric import CustomMetric
from billhook.evaluation.tasks.base import Predictions
from billhook.evaluation.tasks.registry import build_tasks
from billhook.graph.ort_session import Run
from billhook.progress import SILENT, Progress
from billhook.samples.archives import check_free_disk_space
from billhook.samples.batching import Batch
from billhook.samples.dataset import Dataset
from billhook.samples.spill_cache import SpillCache
from billhook.schemas.changes import Changes
from billhook.schemas.quality import Interval, Measure, OutputMetric, Quality

BATCH_SIZE = 8
_MEMORY_BYTES = 128 << 20
_SUSPECTS = {"images": "The preprocessing", "text": "The tokenizer", "table": "The column order"}


class Baseline:
    """The original model's answers on `dataset`, against which changed models are scored."""

    def __init__(
        self,
        run: Run,
        dataset: Dataset,
        metrics: Sequence[OutputMetric],
        progress: Progress = SILENT,
    ) -> None:
        if not len(dataset):
            raise UserError("There are too few samples: none is left to measure quality on.")
        self.dataset, self.metrics = dataset, tuple(metrics)
        cache = SpillCache(_MEMORY_BYTES)
        self._references = [
            TaskReference(task, cache, uses_labels=index == 0 and dataset.settings.use_labels)
            for index, task in enumerate(build_tasks(metrics, dataset))
        ]
        self._custom = dataset.metric_function and CustomMetric(
            dataset.metric_function, metrics, cache
        )
        self._indexes: list[int] = []
        for batch, outputs in self._run_batches(run, progress, "Running the original model"):
            size_bytes = sum(reference.add_batch(outputs, batch) for reference in self._references)
            if self._custom:
                size_bytes += self._custom.add_batch(outputs, batch)
            if not self._indexes:
                check_free_disk_space(
                    f"The model's output on {len(dataset):,} samples",
                    size_bytes * len(dataset) // batch.count - _MEMORY_BYTES,
                )
            self._indexes += [context.index for context in batch.contexts]

    @property
    def measure(self) -> Measure | None:
        """The measure of `score`."""
        score = self._references[0].label_score
        return score.measure if score else None

    @property
    def score(self) -> Interval | None:
        """The original's score, if there are labels that fit its task."""
        return self._references[0].label_interval

    @property
    def chance(self) -> float | None:
        """The `score` of random answers, in points."""
        score = self._references[0].label_score
        return None if score is None or score.chance is None else 100 * score.chance

    @property
    def ignores_labels(self) -> bool:
        """Whether the labels are left unused, because the original does not predict them."""
        main = self._references[0]
        return main.is_at_chance and not main.task.requires_valid_labels

    @cached_property
    def problem(self) -> str | None:
        """Why the labels or the preprocessing must be wrong, if the original's answers show it."""
        main, names = self._references[0], self.dataset.source.assumed_class_names
        if names and (moved := main.task.find_class_order(main.records)):
            listing = ", ".join(
                f"'{names[label]}' as class {predicted}"
                for label, predicted in list(moved.items())[:10]
                if label < len(names)
            )
            return (
                f"The classes were numbered alphabetically, but the model predicts {listing}. "
                "Give the class names in the model's order, or add its config.json."
            )
        if not main.is_at_chance or self.ignores_labels or self._custom or not self.score:
            return None
        suspect = _SUSPECTS.get(self.dataset.source.kind, "The preprocessing")
        return (
            f"The original model scores {self.score.value:.1f} on {len(self.dataset)} samples, "
            f"which is no better than chance level ({self.chance:.1f}). {suspect} or the order "
            "of the labels is wrong."
        )

    def require_better_than_chance(self) -> None:
        """Raise `problem` as a UserError, with the notes on how the samples were read."""
        if self.problem:
            raise UserError(" ".join((self.problem, *self.dataset.notes)))

    def compare(self, run: Run, progress: Progress = SILENT) -> Quality:
        """Run the changed model `run` on the samples, and return its worst task's quality."""
        return self._compare(run, progress)[0]

    def compare_with_changes(
        self, run: Run, progress: Progress = SILENT
    ) -> tuple[Quality, Changes]:
        """Return what `compare` does, and the samples and classes that changed most."""
        quality, comparison = self._compare(run, progress)
        return quality, describe_changes(comparison, self.dataset, self._indexes)

    def _compare(self, run: Run, progress: Progress) -> tuple[Quality, TaskComparison[Any]]:
        results: list[tuple[list[Any], list[Array]]] = [([], []) for _ in self._references]
        custom_scores: list[float] = []
        start = 0
        for batch, outputs in self._run_batches(run, progress, "Measuring quality"):
            for reference, (records, losses) in zip(self._references, results, strict=True):
                for record, loss in reference.compare_batch(outputs, batch, start):
                    records.append(record)
                    losses.append(loss)
            if self._custom:
                custom_scores += self._custom.score_batch(outputs, batch, start)
            start += batch.count
        comparisons = [
            reference.compare(Predictions(*result))
            for reference, result in zip(self._references, results, strict=True)
        ]
        worst = max(comparisons, key=lambda comparison: comparison.quality.deciding_drop.value)
        quality = replace(worst.quality, loss=max(result.quality.loss for result in comparisons))
        if self._custom:
            quality = self._custom.replace_measure(quality, np.array(custom_scores))
        return quality, worst

    def _run_batches(
        self, run: Run, progress: Progress, step: str
    ) -> Iterator[tuple[Batch, dict[str, Array]]]:
        names, done_count = [metric.output for metric in self.metrics], 0
        for batch in self.dataset.batches(BATCH_SIZE):
            progress(step, done_count / len(self.dataset))
            yield batch, dict(zip(names, run(batch.inputs), strict=True))
            done_count += batch.count
