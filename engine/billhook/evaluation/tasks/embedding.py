"""Embeddings. The metric is recall of the original's nearest neighbours, or Spearman on pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from billhook.arrays import Array, ceil_divide
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.scores import MetricScore, score_rank_correlation
from billhook.evaluation.tasks.base import Answer, Outputs, Predictions, Task
from billhook.samples.batching import Batch
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric, SecondaryScore

NEIGHBOUR_COUNT = 10
MAX_CORPUS_SIZE = 2000
"""Larger sets of samples are searched in parts, which bounds the similarity matrix."""

_POOLED_OUTPUT = "sentence_embedding"
_TIE_TOLERANCE = 1e-6
_MIN_PAIR_COUNT = 3
_TINY = 1e-30


@dataclass(frozen=True)
class EmbeddedSample:
    """The pooled `vector`. The two texts of a scored pair share `pair` and `similarity`."""

    vector: Array
    pair: int | None
    similarity: float | None


class Embedding(Task[EmbeddedSample]):
    """Token vectors are pooled as the model's configuration says.

    If it says nothing, neighbours come from their mean, and each token's cosine counts too.
    """

    name = "embedding"
    requires_valid_labels = False

    @classmethod
    @override
    def recognize(cls, outputs: Sequence[OutputEvidence], is_forced: bool) -> list[OutputMetric]:
        metrics = super().recognize(outputs, is_forced)
        pooled_metrics = [metric for metric in metrics if metric.output == _POOLED_OUTPUT] or [
            metric for metric in metrics if metric.pooling
        ]
        chosen = {output.name for output in outputs if output.is_chosen}
        reason = f"the embedding is '{pooled_metrics[0].output}'" if pooled_metrics else ""
        return [
            metric
            if not pooled_metrics or metric is pooled_metrics[0] or metric.output in chosen
            else OutputMetric(metric.output, "ignore", reason)
            for metric in metrics
        ]

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        is_usable = is_forced and output.is_float and output.width > 1 and not output.is_chosen
        if output.metric.metric != "cosine" and not is_usable:
            return None
        pooling = output.model.dataset.metadata.pooling if output.rank == 3 else None
        reason = output.metric.reason + (f", with {pooling} pooling" if pooling else "")
        return replace(output.metric, metric="cosine", reason=reason, pooling=pooling)

    @override
    def extract(self, outputs: Outputs, batch: Batch) -> list[Array]:
        samples = super().extract(outputs, batch)
        return [self._pool(rows)[None] for rows in samples] if self.metric.pooling else samples

    @override
    def compute_losses(self, reference: Array, changed: Array) -> Array:
        cosines = (_normalize(reference) * _normalize(changed)).sum(axis=1)
        cosines = np.where((reference == changed).all(axis=1), 1.0, cosines)
        return np.array([max(0.0, 1 - cosines.mean())])

    @override
    def predict(self, values: Array, context: SampleContext) -> EmbeddedSample:
        label = context.label
        has_score = context.group is not None and label is not None and label.dtype.kind in "iuf"
        similarity = float(label.item()) if label is not None and has_score else None
        vector = np.nan_to_num(values.mean(axis=0)).astype(np.float32)
        return EmbeddedSample(vector, context.group, similarity)

    @override
    def score_agreement(
        self, original: Sequence[EmbeddedSample], changed: Predictions[EmbeddedSample]
    ) -> list[MetricScore]:
        cosine = MetricScore("cosine", 1 - np.minimum(np.concatenate(changed.losses), 2))
        if len(original) < 3 or len({len(record.vector) for record in original}) > 1:
            return [cosine]
        before, after = _stack_vectors(original), _stack_vectors(changed.records)
        recalls, step = np.zeros(len(before)), ceil_divide(len(before), MAX_CORPUS_SIZE)
        for start in range(step):
            recalls[start::step] = compute_neighbour_recall(before[start::step], after[start::step])
        return [MetricScore("neighbour_recall", recalls), cosine]

    @override
    def score_labels(
        self, original: Sequence[EmbeddedSample], changed: Sequence[EmbeddedSample]
    ) -> MetricScore | None:
        groups = defaultdict(list)
        for record in changed:
            if record.similarity is not None:
                groups[record.pair].append(record)
        pairs = [pair for pair in groups.values() if len(pair) == 2]
        if len(pairs) < _MIN_PAIR_COUNT:
            return None
        first, second = (_stack_vectors(side) for side in zip(*pairs, strict=True))
        targets = np.array([pair[0].similarity for pair in pairs])
        return score_rank_correlation((first * second).sum(axis=1), targets)

    @override
    def list_secondary_scores(
        self, original: Sequence[EmbeddedSample], changed: Sequence[EmbeddedSample]
    ) -> list[SecondaryScore]:
        pairs = zip(original, changed, strict=True)
        cosine = np.mean(
            [_normalize(before.vector) @ _normalize(after.vector) for before, after in pairs]
        )
        return [SecondaryScore("cosine similarity to the original", 1.0, float(cosine))]

    @override
    def decode(self, record: EmbeddedSample, context: SampleContext) -> Answer:
        is_normalized = self.metric.pooling and self.metadata.normalizes_embeddings
        return Answer(values=_normalize(record.vector) if is_normalized else record.vector)

    @override
    def rank_related(
        self, index: int, records: Sequence[EmbeddedSample]
    ) -> list[tuple[int, float]]:
        if len({len(record.vector) for record in records}) > 1:
            return []
        vectors = _stack_vectors(records)
        similarities = vectors @ vectors[index]
        nearest = np.argsort(-similarities, kind="stable")[: NEIGHBOUR_COUNT + 1].tolist()
        return [(other, float(similarities[other])) for other in nearest if other != index][
            :NEIGHBOUR_COUNT
        ]

    @override
    def scale_noise(self, outputs: Outputs, noise: Outputs, mask: Array | None) -> dict[str, Array]:
        name, pooling = self.metric.output, self.metric.pooling
        if pooling in (None, "max"):
            return {name: noise[name]}
        weights = np.ones(noise[name].shape[:2], bool) if mask is None else mask
        if pooling != "mean":
            ordinals = np.cumsum(weights, axis=1)
            weights = weights & (ordinals == (1 if pooling == "cls" else ordinals[:, -1:]))
        return {name: noise[name][:, :1] * weights[:, :, None]}

    @override
    def add_noise(
        self, samples: Sequence[Array], strength: float, generator: np.random.Generator
    ) -> list[Array]:
        """Draw noise with the covariance of the embeddings: real errors lie in their subspace."""
        if len({rows.shape[1] for rows in samples}) > 1:
            return super().add_noise(samples, strength, generator)
        means = np.stack([rows.mean(axis=0) for rows in samples])
        mixing = generator.standard_normal((len(samples), len(samples))) / np.sqrt(len(samples))
        noise = strength * mixing @ (means - means.mean(axis=0))
        return [rows + offset for rows, offset in zip(samples, noise, strict=True)]

    def _pool(self, rows: Array) -> Array:
        if self.metric.pooling in ("cls", "last_token"):
            return np.asarray(rows[0 if self.metric.pooling == "cls" else -1])
        return np.asarray(rows.max(axis=0) if self.metric.pooling == "max" else rows.mean(axis=0))


def compute_neighbour_recall(original: Array, changed: Array) -> Array:
    """Return, for each row, the fraction of its nearest `changed` rows that are nearest originally.

    Rows have length 1. A row that ties with the original's last neighbour counts as a hit. Small
    sets use fewer neighbours, so that at most half of the rows qualify.
    """
    count = min(NEIGHBOUR_COUNT, (len(original) - 1) // 2)
    before, after = original @ original.T, changed @ changed.T
    np.fill_diagonal(before, -np.inf)
    np.fill_diagonal(after, -np.inf)
    thresholds = np.partition(before, -count, axis=1)[:, -count, None] - _TIE_TOLERANCE
    neighbours = np.argpartition(after, -count, axis=1)[:, -count:]
    return np.asarray((np.take_along_axis(before, neighbours, axis=1) >= thresholds).mean(axis=1))


def _stack_vectors(records: Sequence[EmbeddedSample]) -> Array:
    return _normalize(np.stack([record.vector for record in records]).astype(np.float64))


def _normalize(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _TINY))
