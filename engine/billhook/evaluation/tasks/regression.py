"""Regression. The metric is the coefficient of determination, R², of the worst column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.scores import MetricScore, divide_or_default
from billhook.evaluation.tasks.base import Answer, Outputs, Predictions, Task
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric

_REGRESSOR_NAME = re.compile(r"^variable|regress", re.I)  # skl2onnx names its output "variable".
_MIN_R_SQUARED = -1.0


class SquaredErrorTask[P](Task[P]):
    """A task whose loss is each channel's squared error over that channel's variance."""

    requires_valid_labels = False

    @override
    def compute_losses(self, reference: Array, changed: Array) -> Array:
        errors = np.where(reference == changed, 0, changed - reference)
        return np.asarray(np.square(errors / self._get_scales(reference, changed)).mean(axis=0))

    @override
    def scale_noise(self, outputs: Outputs, noise: Outputs, mask: Array | None) -> dict[str, Array]:
        name, axis = self.metric.output, self.metric.axis
        scaled = np.moveaxis(np.atleast_1d(noise[name]), axis, -1) / (self.metric.scales or 1)
        return {name: np.moveaxis(scaled, -1, axis).reshape(noise[name].shape)}

    @override
    def add_noise(
        self, samples: Sequence[Array], strength: float, generator: np.random.Generator
    ) -> list[Array]:
        return [
            rows + strength * self._get_scales(rows, rows) * generator.standard_normal(rows.shape)
            for rows in samples
        ]

    def _get_scales(self, reference: Array, changed: Array) -> Array:
        """Return the stored scales or, without any, the sample's root mean square."""
        if len(self.metric.scales) in (1, reference.shape[1]):
            return np.array(self.metric.scales)
        norm = np.linalg.norm(reference) or np.linalg.norm(changed) or 1.0
        return np.array([norm / np.sqrt(max(reference.size, 1))])


@dataclass(frozen=True)
class PredictedValues:
    """The predicted `values` of one sample and its `targets`, each with an item for a column."""

    values: Array
    targets: Array | None


class Regression(SquaredErrorTask[PredictedValues]):
    """One or more predicted numbers for each sample."""

    name = "regression"

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        kind = output.metric.metric
        if not output.is_float or output.rank > 2 or not output.has_static_axis(-1):
            return None
        if output.is_chosen:
            is_match = kind == "score" and (output.width > 1 or is_forced)
            reason = output.metric.reason if is_match else None
        else:
            reason = _explain_regression(output) or ("it holds numbers" if is_forced else None)
        if reason is None:
            return None
        return replace(
            output.metric, metric="score", reason=reason, scales=output.compute_scales(-1)
        )

    @override
    def predict(self, values: Array, context: SampleContext) -> PredictedValues:
        label = context.label
        is_usable = label is not None and label.size == values.size and label.dtype.kind in "biuf"
        targets = label.astype(float).ravel() if label is not None and is_usable else None
        return PredictedValues(np.nan_to_num(values.ravel(), posinf=0, neginf=0), targets)

    @override
    def score_agreement(
        self, original: Sequence[PredictedValues], changed: Predictions[PredictedValues]
    ) -> list[MetricScore]:
        before, after = (
            np.stack([record.values for record in side]) for side in (original, changed.records)
        )
        return [score_r_squared(after, before)]

    @override
    def score_labels(
        self, original: Sequence[PredictedValues], changed: Sequence[PredictedValues]
    ) -> MetricScore | None:
        targets = [record.targets for record in changed if record.targets is not None]
        if len(targets) < len(changed):
            return None
        # On labels the columns are averaged: the worst column would hide damage to the others.
        values = np.stack([record.values for record in changed])
        return score_r_squared(values, np.stack(targets), averages_columns=True)

    @override
    def decode(self, record: PredictedValues, context: SampleContext) -> Answer:
        return Answer(values=record.values)


def score_r_squared(
    values: Array, targets: Array, *, averages_columns: bool = False
) -> MetricScore:
    """Return R² of [samples, columns] `values`, at least -1: the lowest column's, or the mean."""
    errors, centred = np.square(values - targets), targets - targets.mean(axis=0)

    def evaluate(weights: Array) -> Array:
        residuals = weights @ errors
        totals = weights @ np.square(centred) - np.square(weights @ centred) / len(targets)
        unexplained = np.where(
            totals > 1e-20, divide_or_default(residuals, totals, 1), residuals > 1e-10
        )
        columns = np.maximum(1 - unexplained, _MIN_R_SQUARED)
        return np.asarray(columns.mean(axis=1) if averages_columns else columns.min(axis=1))

    sample_errors = divide_or_default(errors, centred.var(axis=0), 0).max(axis=1)
    return MetricScore("r_squared", np.maximum(1 - sample_errors, 0), evaluate, chance=0.0)


def _explain_regression(output: OutputEvidence) -> str | None:
    model, labels = output.model, output.model.numeric_labels
    if model.takes_tokens and output.width == 1:
        return None  # A similarity or a relevance is judged by its rank.
    has_targets = labels is not None and labels[0].size == output.width
    is_binary = labels is not None and bool(np.isin(labels, (0, 1)).all())
    if has_targets and not is_binary and output.metric.metric != "probabilities":
        return "the labels are numbers, one for each of its values"
    if output.metric.metric != "relative_error" or model.has_class_labels:
        return None
    if _REGRESSOR_NAME.search(output.name):
        return "of its name"
    is_tabular = model.dataset.source.kind == "table" and output.width == 1
    return "it is one number for a table row" if is_tabular else None
