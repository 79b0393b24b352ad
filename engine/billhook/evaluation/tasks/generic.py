"""Any output of uncertain meaning. The metric is the relative error of its worst channel.

One norm over all values would let large units, such as pixel coordinates, hide the loss of small
ones, such as probabilities. So each channel is measured against its own standard deviation.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.scores import MetricScore
from billhook.evaluation.tasks.base import Answer, Predictions
from billhook.evaluation.tasks.regression import SquaredErrorTask
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric

_MAX_KEPT_VALUES = 4096


class Generic(SquaredErrorTask[Array]):
    """The record of a sample is the beginning of its values, for display."""

    name = "generic"

    @classmethod
    @override
    def recognize(cls, outputs: Sequence[OutputEvidence], is_forced: bool) -> list[OutputMetric]:
        return [
            _describe_channels(output, is_forced)
            for output in outputs
            if not (is_forced and output.is_chosen)
        ]

    @override
    def predict(self, values: Array, context: SampleContext) -> Array:
        return values.ravel()[:_MAX_KEPT_VALUES].astype(np.float32)

    @override
    def score_agreement(
        self, original: Sequence[Array], changed: Predictions[Array]
    ) -> list[MetricScore]:
        width = max(1, len(self.metric.scales))
        errors = np.stack(
            [
                losses if len(losses) == width else np.full(width, losses.mean())
                for losses in changed.losses
            ]
        )

        def evaluate(weights: Array) -> Array:
            worst = (weights @ errors).max(axis=1) / len(errors)
            return np.asarray(1 - np.minimum(np.sqrt(worst), 1))

        return [MetricScore("closeness", 1 - np.minimum(np.sqrt(errors.max(axis=1)), 1), evaluate)]

    @override
    def decode(self, record: Array, context: SampleContext) -> Answer:
        return Answer(values=record)


def _describe_channels(output: OutputEvidence, is_forced: bool) -> OutputMetric:
    """Choose the static axis whose channels differ most in scale as the axis of mixed units."""
    first_axis = 2 if output.metric.per_token and output.rank > 2 else 1
    axes = [axis for axis in range(first_axis, output.rank) if output.has_static_axis(axis)] or [-1]
    scales = {axis: output.compute_scales(axis) for axis in axes}
    axis = max(axes, key=lambda axis: (np.ptp(np.log(scales[axis] or (1,))), -len(scales[axis])))
    return replace(
        output.metric,
        metric="relative_error",
        task="generic",
        ambiguous=output.metric.ambiguous and not is_forced,
        axis=axis,
        scales=scales[axis],
    )
