"""Classification: one class of several, binary or multi-label. The metric is accuracy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation import divergences
from billhook.evaluation.divergences import CLASS_METRICS, EXCLUSIVE_METRICS
from billhook.evaluation.drop_estimation import estimate_accuracy_drop
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.output_kinds import assume_class_scores
from billhook.evaluation.scores import ClassScore, MetricScore
from billhook.evaluation.tasks.base import Answer, Predictions, Task
from billhook.samples.source import SampleContext
from billhook.schemas.changes import ScoredLabel
from billhook.schemas.quality import Interval, Measure, OutputMetric
from billhook.schemas.sample_settings import Metric

_NO_CLASS = -1
_MIN_MISORDERED_SAMPLES = 4


@dataclass(frozen=True)
class ClassPrediction:
    """Flat arrays with an item for each position or, if binary, for each class.

    `logits` are kept only for a sample with one position.
    """

    classes: Array
    labels: Array | None
    logits: Array | None
    class_count: int


class Classification(Task[ClassPrediction]):
    """It also serves class scores for each position, as in question answering."""

    name = "classification"

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        if output.metric.metric in CLASS_METRICS or (is_forced and not output.is_chosen):
            return assume_class_scores(output)
        return None

    @override
    def predict(self, values: Array, context: SampleContext) -> ClassPrediction:
        kind = self.metric.metric
        classes = predict_classes(kind, values)
        has_logits = kind != "classes" and len(values) == 1 and not np.isnan(values).any()
        logits = divergences.convert_to_logits(kind, values)[0] if has_logits else None
        class_count = 2 if kind.startswith("binary") else values.shape[1]
        labels = self._read_labels(values, context)
        if labels is not None:
            check_labels(self.metric, labels, classes.shape, class_count)
        return ClassPrediction(classes, labels, logits, class_count)

    @override
    def score_agreement(
        self, original: Sequence[ClassPrediction], changed: Predictions[ClassPrediction]
    ) -> list[MetricScore]:
        pairs = [
            (after.classes, before.classes)
            for after, before in zip(changed.records, original, strict=True)
        ]
        return [self._score_pairs("agreement", pairs, original[0].class_count)]

    @override
    def score_labels(
        self, original: Sequence[ClassPrediction], changed: Sequence[ClassPrediction]
    ) -> MetricScore | None:
        # Training code marks positions that do not count with a negative label.
        pairs = [
            (record.classes[record.labels >= 0], record.labels[record.labels >= 0])
            for record in changed
            if record.labels is not None and (record.labels >= 0).any()
        ]
        return self._score_pairs("accuracy", pairs, original[0].class_count) if pairs else None

    @override
    def estimate_drop(
        self,
        original: Sequence[ClassPrediction],
        changed: Sequence[ClassPrediction],
        is_labelled: bool,
    ) -> Interval | None:
        records = (*original, *changed)
        logits = [
            record.logits
            for record in records
            if record.logits is not None and len(record.classes) == 1
        ]
        if not is_labelled or len(logits) < len(records) or len({len(row) for row in logits}) > 1:
            return None
        before, after = np.split(np.stack(logits), 2)
        if before.shape[1] == 1:
            before, after = (np.hstack([0 * scores, scores]) for scores in (before, after))
        labels = np.array(
            [_NO_CLASS if record.labels is None else record.labels[0] for record in original]
        )
        return estimate_accuracy_drop(before[labels >= 0], after[labels >= 0], labels[labels >= 0])

    @override
    def decode(self, record: ClassPrediction, context: SampleContext) -> Answer:
        get_name = self.metadata.get_class_name
        if record.logits is None:
            single_class = record.classes.tolist() if len(record.classes) == 1 else []
            labels = tuple(ScoredLabel(get_name(index), 1.0) for index in single_class)
            return Answer(labels=labels, values=record.classes)
        probabilities = divergences.compute_probabilities(self.metric.metric, record.logits)
        if len(probabilities) == 1 and len(self.metadata.class_names) != 1:
            probabilities = np.r_[1 - probabilities, probabilities]
        order = np.argsort(-probabilities, kind="stable").tolist()
        labels = tuple(ScoredLabel(get_name(index), float(probabilities[index])) for index in order)
        return Answer(labels=labels, values=probabilities)

    @override
    def find_class_order(self, records: Sequence[ClassPrediction]) -> dict[int, int]:
        """Match labels to predicted classes with the Hungarian method.

        A reassignment counts if it is the majority in each class of its cycle, and if the cycle
        gains a significant number of samples.
        """
        from scipy.optimize import linear_sum_assignment

        pairs = [
            (record.labels[0], record.classes[0]) for record in records if record.labels is not None
        ]
        if any(len(record.classes) > 1 for record in records) or not pairs or np.min(pairs) < 0:
            return {}
        present, indexes = np.unique(pairs, return_inverse=True)
        confusion = np.zeros((len(present), len(present)))
        np.add.at(confusion, tuple(indexes.reshape(-1, 2).T), 1)
        _, assigned = linear_sum_assignment(confusion + 0.5 * np.eye(len(present)), maximize=True)
        moved: dict[int, int] = {}
        for start in range(len(present)):
            cycle = [start]
            while assigned[cycle[-1]] != start:
                cycle.append(assigned[cycle[-1]])
            gained, lost = confusion[cycle, assigned[cycle]], confusion[cycle, cycle].sum()
            threshold = max(
                _MIN_MISORDERED_SAMPLES, 2 * np.sqrt(gained.sum() + lost), len(pairs) / 100
            )
            if (2 * gained >= confusion[cycle].sum(1)).all() and gained.sum() - lost >= threshold:
                moved[int(present[start])] = int(present[assigned[start]])
        return moved

    def _read_labels(self, values: Array, context: SampleContext) -> Array | None:
        labels, kind = read_class_labels(context), self.metric.metric
        if labels is None:
            return None
        if kind in EXCLUSIVE_METRICS and len(values) == 1 and labels.shape == values.shape[1:]:
            is_one_hot = np.isin(labels, (0, 1)).all()
            return np.array([labels.argmax()]) if is_one_hot else labels
        if kind.startswith("binary") and values.shape[1] > len(values) == 1 and labels.ndim == 0:
            return np.asarray(np.arange(values.size) == labels, np.int64)
        if self.metric.per_token:
            labels = remove_padded_labels(labels, context)
        return labels.ravel()

    def _score_pairs(
        self, measure: Measure, pairs: Sequence[tuple[Array, Array]], class_count: int
    ) -> MetricScore:
        """Score each sample's predicted classes against its targets."""
        kind = self.metric.metric
        hits = np.array([compute_match_fraction(kind, *pair) for pair in pairs])
        predicted, targets = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
        is_multi_label = kind.startswith("binary") and len(targets) > len(pairs)
        classes = {}
        if is_multi_label and len({len(pair[1]) for pair in pairs}) == 1:
            columns = zip(
                *(arrays.reshape(len(pairs), -1).T for arrays in (predicted, targets)), strict=True
            )
            for index, column in enumerate(columns):
                classes[index] = ClassScore(
                    int(column[1].sum()), compute_match_fraction(kind, *column)
                )
        elif not is_multi_label:
            correct = Counter(targets[predicted == targets].tolist())
            counts = Counter(targets.tolist())
            classes = {
                index: ClassScore(count, correct[index] / count) for index, count in counts.items()
            }
        return MetricScore(
            measure,
            hits,
            chance=_compute_chance(predicted, targets, class_count, is_multi_label),
            classes={
                self.metadata.get_class_name(index): score for index, score in classes.items()
            },
        )


def predict_classes(kind: Metric, rows: Array) -> Array:
    """Return the class indexes for [positions, classes] scores, flat, with -1 for NaN."""
    if kind in EXCLUSIVE_METRICS:
        return np.where(np.isnan(rows).any(axis=1), _NO_CLASS, rows.argmax(axis=1))
    classes = rows if kind == "classes" else rows > (0 if kind == "binary_logits" else 0.5)
    return np.where(np.isnan(rows), _NO_CLASS, classes).astype(np.int64).ravel()


def compute_match_fraction(kind: Metric, first: Array, second: Array) -> float:
    """Return the fraction of equal classes. Binary answers count only if either is positive."""
    if kind.startswith("binary"):
        is_positive = (first != 0) | (second != 0)
        first, second = first[is_positive], second[is_positive]
    return float((first == second).mean()) if first.size else 1.0


def read_class_labels(context: SampleContext) -> Array | None:
    """Return the sample's label as integers, or None if it has none or another kind."""
    label = context.label
    if label is None or label.dtype.kind not in "biuf" or np.any(label % 1):
        return None
    return label.astype(np.int64)


def remove_padded_labels(labels: Array, context: SampleContext) -> Array:
    """Return the labels of the real tokens, if `labels` covers the padding too."""
    mask = context.token_mask
    return labels[mask] if mask is not None and labels.shape == mask.shape else labels


def check_labels(
    metric: OutputMetric, labels: Array, expected_shape: tuple[int, ...], class_count: int
) -> None:
    """Raise a UserError unless `labels` has `expected_shape` and only valid class indexes."""
    if labels.shape != expected_shape:
        raise UserError(
            f"A sample's labels have the shape {list(labels.shape)}, but the output "
            f"'{metric.output}' needs {list(expected_shape)}."
        )
    if metric.metric != "classes" and labels.max(initial=0) >= class_count:
        raise UserError(
            f"A sample has the label {labels.max()}, but the classes of the output "
            f"'{metric.output}' are numbered from 0 to {class_count - 1}."
        )


def _compute_chance(
    predicted: Array, targets: Array, class_count: int, is_multi_label: bool
) -> float:
    """Return the score that the same predictions would get on shuffled targets."""
    if is_multi_label:
        first, second = float((predicted > 0).mean()), float((targets > 0).mean())
        return first * second / (first + second - first * second) if first or second else 0.0
    predicted_counts, target_counts = Counter(predicted.tolist()), Counter(targets.tolist())
    if len(target_counts) == 1:
        return 1 / max(class_count, 2)
    matches = sum(count * predicted_counts[label] for label, count in target_counts.items())
    return matches / len(targets) ** 2
