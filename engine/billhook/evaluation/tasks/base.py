"""The interface of a task.

A task processes each sample in three steps. `extract` takes its values from the batched outputs.
`compute_losses` compares them with the original's: this smooth loss steers profiling and
calibration. `predict` reduces them to a small record, and the metric that decides a goal is
computed from the records of all samples.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from billhook.arrays import Array
from billhook.evaluation import divergences
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.scores import MetricScore
from billhook.evaluation.unbatching import split_into_rows
from billhook.samples.batching import Batch
from billhook.samples.model_metadata import OutputConfig
from billhook.samples.source import SampleContext
from billhook.schemas.changes import Box, Entity, ScoredLabel
from billhook.schemas.quality import Interval, OutputMetric, SecondaryScore
from billhook.schemas.sample_settings import TaskName

BROKEN_LOSS = 100.0
"""The loss of a sample whose output has NaN or another shape: more than any real loss."""

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Answer:
    """A decoded result for one input. Each task sets only some fields.

    `labels` are classes or next tokens with their probabilities, best first. `boxes` and `mask`
    are in the coordinates of the image before preprocessing. `values` is an embedding, a score or
    the predicted numbers.
    """

    labels: tuple[ScoredLabel, ...] = ()
    entities: tuple[Entity, ...] = ()
    boxes: tuple[Box, ...] = ()
    mask: Array | None = None
    text: str | None = None
    values: Array | None = None
    token_count: int = 0  # Of a text input, without padding.


@dataclass(frozen=True)
class Predictions[P]:
    """One model's record of each sample, with its loss components against the original."""

    records: Sequence[P]
    losses: Sequence[Array]


@dataclass(frozen=True)
class Task[P](ABC):
    """The interpretation of the outputs `metrics`. `P` is the record of one sample."""

    name: ClassVar[TaskName]
    has_fixed_shape: ClassVar[bool] = True
    """Whether a changed model's values must have the shape of the original's."""
    requires_valid_labels: ClassVar[bool] = True
    """Whether a score at chance level is an error. If not, the labels are then left unused."""

    metrics: tuple[OutputMetric, ...]
    metadata: OutputConfig = field(default_factory=OutputConfig)
    decode_token: Callable[[int], str] | None = None

    @property
    def metric(self) -> OutputMetric:
        return self.metrics[0]

    @classmethod
    def recognize(cls, outputs: Sequence[OutputEvidence], is_forced: bool) -> list[OutputMetric]:
        """Return the metrics of those `outputs` that belong to this task, each with its reason.

        With `is_forced`, the user named the task, so any output of a usable shape qualifies.
        """
        matches = (cls.recognize_output(output, is_forced) for output in outputs)
        return [replace(metric, task=cls.name, ambiguous=False) for metric in matches if metric]

    @classmethod
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        """Return the metric of `output` if it belongs to this task by itself."""
        return None

    def extract(self, outputs: Outputs, batch: Batch) -> list[Array]:
        """Return the values of each real sample in `batch`, by default as [positions, channels]."""
        return split_into_rows(self.metric, outputs[self.metric.output], batch)

    def compress(self, values: Array) -> Array:
        """Return what `compute_losses` needs of the original's `values`."""
        return values

    def compute_losses(self, reference: Array, changed: Array) -> Array:
        """Return components whose mean is the loss of `changed` against the compressed `reference`.

        The loss grows with the square of a small error, so the losses of layers roughly add up.
        """
        return np.array([divergences.compute_class_loss(self.metric.metric, reference, changed)])

    def compare(self, reference: Array, shape: tuple[int, ...], changed: Array) -> Array:
        """Return `compute_losses`, or `BROKEN_LOSS`. The original's values had `shape`."""
        if (self.has_fixed_shape and changed.shape != shape) or np.isnan(changed).any():
            return np.array([BROKEN_LOSS])
        if not changed.size and not reference.size:
            return np.zeros(1)
        with np.errstate(all="ignore"):
            losses = self.compute_losses(reference, changed)
        return np.asarray(np.nan_to_num(losses, nan=BROKEN_LOSS, posinf=BROKEN_LOSS))

    @abstractmethod
    def predict(self, values: Array, context: SampleContext) -> P:
        """Return the record of one sample, with what the metric needs of its label."""

    @abstractmethod
    def score_agreement(self, original: Sequence[P], changed: Predictions[P]) -> list[MetricScore]:
        """Score `changed` with the `original` answers as the labels. The lowest score decides.

        The first score has a value for each sample.
        """

    def score_labels(self, original: Sequence[P], changed: Sequence[P]) -> MetricScore | None:
        """Score `changed` on the samples' labels, or return None if they have no usable ones."""
        return None

    @abstractmethod
    def decode(self, record: P, context: SampleContext) -> Answer:
        """Return `record` in the terms of the user's input."""

    def decode_values(self, values: Array, context: SampleContext) -> Answer:
        """Return the answer for one sample's `values`."""
        return self.decode(self.predict(values, context), context)

    def estimate_drop(
        self, original: Sequence[P], changed: Sequence[P], is_labelled: bool
    ) -> Interval | None:
        """Return an estimate of the drop with lower variance than the count, if there is one."""
        return None

    def list_secondary_scores(
        self, original: Sequence[P], changed: Sequence[P]
    ) -> list[SecondaryScore]:
        """Return the values to report beside the deciding measure."""
        return []

    def find_class_order(self, records: Sequence[P]) -> dict[int, int]:
        """Return the label indexes that the predictions contradict, with the predicted ones."""
        return {}

    def rank_related(self, index: int, records: Sequence[P]) -> list[tuple[int, float]]:
        """Return the neighbours of record `index`, or its query's documents, with their scores."""
        return []

    def scale_noise(self, outputs: Outputs, noise: Outputs, mask: Array | None) -> dict[str, Array]:
        """Return white `noise` on `outputs`, scaled to the covariance of the loss's Hessian."""
        return {
            metric.output: divergences.scale_noise_by_fisher(
                metric.metric, outputs[metric.output], metric.axis, noise[metric.output]
            )
            for metric in self.metrics
            if metric.output in noise
        }

    def estimate_sensitivity(self, values: Array) -> float:
        """Return how fast this sample's loss grows with noise on its outputs, in any unit."""
        kind = self.metric.metric
        if not kind.endswith(("logits", "probabilities")) or not values.size:
            return 1.0
        logits = divergences.convert_to_logits(kind, values.reshape(-1, values.shape[-1]))
        probabilities = divergences.compute_probabilities(kind, logits / divergences.TEMPERATURE)
        return float((probabilities * (1 - probabilities)).sum()) / len(logits)

    def add_noise(
        self, samples: Sequence[Array], strength: float, generator: np.random.Generator
    ) -> list[Array]:
        """Return the values `samples` with a simulated error, where `strength` 1 is ruinous."""
        kind, noisy = self.metric.metric, []
        for values in samples:
            logits = divergences.convert_to_logits(kind, values.reshape(-1, values.shape[-1]))
            logits = logits + strength * (logits.std() or 1) * generator.standard_normal(
                logits.shape
            )
            noisy.append(divergences.convert_from_logits(kind, logits).reshape(values.shape))
        return noisy
