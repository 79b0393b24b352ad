"""Causal language models. The metric is perplexity on the text itself, or top-1 agreement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from billhook.arrays import Array
from billhook.evaluation import divergences
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.output_kinds import assume_class_scores
from billhook.evaluation.scores import MetricScore
from billhook.evaluation.tasks.base import Answer, Predictions, Task
from billhook.evaluation.tasks.classification import predict_classes
from billhook.samples.model_metadata import EMBEDDING_NAME
from billhook.samples.source import SampleContext
from billhook.schemas.changes import ScoredLabel
from billhook.schemas.quality import OutputMetric, SecondaryScore

_KEPT_TOKEN_COUNT = 64
_SHOWN_TOKEN_COUNT = 10
_MIN_UNKNOWN_VOCABULARY = 1000
_MIN_REMAINDER = 1e-6
_MAX_LOG_RATIO = 50


@dataclass(frozen=True)
class PredictedTokens:
    """The most likely token at each position, and the likeliest after the last position.

    `surprisal` is the negative log likelihood, in nats, of the text's `target_count` next tokens.
    """

    tokens: Array
    surprisal: float
    target_count: int
    vocabulary_size: int
    next_tokens: tuple[tuple[int, float], ...]


class LanguageModel(Task[PredictedTokens]):
    """A sample's values are [tokens, vocabulary]. Its labels are its own next tokens."""

    name = "language_model"
    requires_valid_labels = False

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        if not output.follows_tokens or not output.is_float or not predicts_vocabulary(output):
            return None
        if output.is_chosen and output.metric.metric not in divergences.EXCLUSIVE_METRICS:
            return None
        if EMBEDDING_NAME.search(output.name) and not is_forced:
            return None
        if any(spec.is_cache for spec in output.model.dataset.batching.stacked):
            reason = "it scores the vocabulary, and the model has a key-value cache"
        elif is_forced or _is_causal(output):
            reason = "it scores the vocabulary from earlier tokens only"
        else:
            return None
        return replace(assume_class_scores(output), reason=reason)

    @override
    def compress(self, values: Array) -> Array:
        """Return [2, tokens, kept]: the likeliest tokens' indexes and their log probabilities."""
        count = min(_KEPT_TOKEN_COUNT, values.shape[1])
        indexes = np.argpartition(values, -count, axis=1)[:, -count:]
        return np.stack([indexes, self._gather_log_probabilities(values, indexes)])

    @override
    def compute_losses(self, reference: Array, changed: Array) -> Array:
        """Return the KL divergence with all other tokens merged into one outcome."""
        kept = reference[1], self._gather_log_probabilities(changed, reference[0].astype(int))
        remainders = (
            1 - np.exp(log_probabilities).sum(axis=1, keepdims=True) for log_probabilities in kept
        )
        log_remainders = (np.log(np.maximum(remainder, _MIN_REMAINDER)) for remainder in remainders)
        return np.array(
            [
                divergences.compute_divergence(
                    *map(np.hstack, zip(kept, log_remainders, strict=True))
                )
            ]
        )

    @override
    def predict(self, values: Array, context: SampleContext) -> PredictedTokens:
        tokens, ids = predict_classes(self.metric.metric, values), context.token_ids
        values = np.nan_to_num(values) if (tokens < 0).any() else values
        surprisal, target_count = 0.0, 0
        if ids is not None and len(ids) == len(values) > 1 and ids.max() < values.shape[1]:
            surprisal = -float(self._gather_log_probabilities(values[:-1], ids[1:, None]).sum())
            target_count = len(ids) - 1
        count = min(_SHOWN_TOKEN_COUNT, values.shape[1])
        best = np.argpartition(values[-1], -count)[-count:]
        probabilities = np.exp(self._gather_log_probabilities(values[-1:], best[None]))[0]
        next_tokens = sorted(
            zip(best.tolist(), probabilities.tolist(), strict=True), key=lambda x: -x[1]
        )
        return PredictedTokens(tokens, surprisal, target_count, values.shape[1], tuple(next_tokens))

    @override
    def score_agreement(
        self, original: Sequence[PredictedTokens], changed: Predictions[PredictedTokens]
    ) -> list[MetricScore]:
        pairs = zip(original, changed.records, strict=True)
        return [
            MetricScore(
                "agreement",
                np.array([(before.tokens == after.tokens).mean() for before, after in pairs]),
            )
        ]

    @override
    def score_labels(
        self, original: Sequence[PredictedTokens], changed: Sequence[PredictedTokens]
    ) -> MetricScore | None:
        """Return the original's perplexity over the changed model's."""
        counts = np.array([record.target_count for record in original], float)
        # On tokens that the original cannot predict, flatter outputs would look like a gain.
        if not counts.any() or _compute_perplexity(original) > original[0].vocabulary_size / 2:
            return None
        increases = np.array(
            [
                after.surprisal - before.surprisal
                for before, after in zip(original, changed, strict=True)
            ]
        )

        def compute_ratio(increase: Array, count: Array) -> Array:
            return np.asarray(np.exp(np.minimum(-increase / np.maximum(count, 1), _MAX_LOG_RATIO)))

        return MetricScore(
            "perplexity",
            compute_ratio(increases, counts),
            lambda weights: compute_ratio(weights @ increases, weights @ counts),
        )

    @override
    def list_secondary_scores(
        self, original: Sequence[PredictedTokens], changed: Sequence[PredictedTokens]
    ) -> list[SecondaryScore]:
        if not any(record.target_count for record in original):
            return []
        return [SecondaryScore("perplexity", *map(_compute_perplexity, (original, changed)))]

    @override
    def decode(self, record: PredictedTokens, context: SampleContext) -> Answer:
        decode_token = self.decode_token or (lambda token: f" {token}")
        return Answer(
            labels=tuple(
                ScoredLabel(decode_token(token), probability)
                for token, probability in record.next_tokens
            ),
            text="".join(decode_token(token) for token in record.tokens.tolist() if token >= 0),
            values=record.tokens,
        )

    def _gather_log_probabilities(self, values: Array, indexes: Array) -> Array:
        logits = divergences.convert_to_logits(self.metric.metric, values)
        logits -= logits.max(axis=1, keepdims=True)
        kept = np.take_along_axis(logits, indexes, axis=1).astype(np.float64)
        return np.asarray(
            kept - np.log(np.exp(logits, out=logits).sum(1, np.float64, keepdims=True))
        )


def predicts_vocabulary(output: OutputEvidence) -> bool:
    """Return whether `output` has a channel for each token of the model's vocabulary."""
    sizes = [spec.vocabulary for spec in output.model.dataset.batching.stacked if spec.vocabulary]
    return output.width >= max(sizes, default=_MIN_UNKNOWN_VOCABULARY)


def _is_causal(output: OutputEvidence) -> bool:
    """Return whether replacing the last token leaves the outputs at earlier positions unchanged."""
    batch, values = output.model.batches[-1], output.values[-1]
    specs = [
        spec
        for spec in output.model.dataset.batching.stacked
        if spec.name != output.model.dataset.batching.mask_input
    ]
    spec = max(specs, key=lambda spec: spec.vocabulary or 0)
    ids = batch.inputs[spec.name].copy()
    last = ids.shape[1] - 1 if batch.mask is None else int(np.flatnonzero(batch.mask[0])[-1])
    ids[0, last] = ids[0, last] - 1 if ids[0, last] else 1
    changed = output.model.run(batch.inputs | {spec.name: ids})[output.index]
    is_earlier = (np.arange(ids.shape[1]) < last) & (True if batch.mask is None else batch.mask[0])
    return np.allclose(changed[0, is_earlier], values[0, is_earlier], rtol=1e-4, atol=1e-4)


def _compute_perplexity(records: Sequence[PredictedTokens]) -> float:
    mean = sum(record.surprisal for record in records) / sum(
        record.target_count for record in records
    )
    return math.exp(min(mean, _MAX_LOG_RATIO))
