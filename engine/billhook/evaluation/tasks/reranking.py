"""Rerankers, and any model with one score. The metrics are rank correlation and nDCG@10."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.scores import MetricScore, score_rank_correlation
from billhook.evaluation.tasks.base import Answer, Predictions
from billhook.evaluation.tasks.regression import SquaredErrorTask
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric

NDCG_CUTOFF = 10
_MIN_QUERY_COUNT = 2


@dataclass(frozen=True)
class ScoredSample:
    """The model's `score`, the sample's `query` group and its `relevance` label."""

    score: float
    query: int | None
    relevance: float | None


class Reranking(SquaredErrorTask[ScoredSample]):
    """One logit is a binary classifier only if the labels say so: its sign may mean nothing."""

    name = "reranking"

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        model, kind = output.model, output.metric.metric
        if not output.is_float or output.rank > 2 or output.width > 1 or output.metric.per_token:
            return None
        if output.is_chosen and kind != "score":
            return None
        groups = model.dataset.source.groups
        has_queries = groups is not None and 2 * len(np.unique(groups)) <= len(groups)
        is_binary = model.numeric_labels is not None and np.isin(model.numeric_labels, (0, 1)).all()
        if is_binary and not (has_queries or is_forced or output.is_chosen):
            return None
        reason = "it scores the documents of each query" if has_queries else "it is a single score"
        return replace(
            output.metric, metric="score", reason=reason, scales=output.compute_scales(-1)
        )

    @override
    def predict(self, values: Array, context: SampleContext) -> ScoredSample:
        label = context.label
        is_numeric = label is not None and label.size == 1 and label.dtype.kind in "biuf"
        relevance = float(label.item()) if label is not None and is_numeric else None
        return ScoredSample(float(np.nan_to_num(values.ravel()[0])), context.group, relevance)

    @override
    def score_agreement(
        self, original: Sequence[ScoredSample], changed: Predictions[ScoredSample]
    ) -> list[MetricScore]:
        before, after = _get_scores(original), _get_scores(changed.records)
        scores = [score_rank_correlation(after, before)]
        # Differences between queries inflate the correlation, so each ranking is scored too.
        if queries := _group_by_query(original):
            ndcgs = [compute_ndcg(after[query], _grade_by_rank(before[query])) for query in queries]
            scores.append(MetricScore("ndcg", np.array(ndcgs)))
        return scores

    @override
    def score_labels(
        self, original: Sequence[ScoredSample], changed: Sequence[ScoredSample]
    ) -> MetricScore | None:
        if any(record.relevance is None for record in changed):
            return None
        scores, relevances = (
            _get_scores(changed),
            np.array([record.relevance for record in changed]),
        )
        gains = np.maximum(relevances, 0)
        queries = [query for query in _group_by_query(changed) if np.ptp(gains[query]) > 0]
        if len(queries) < _MIN_QUERY_COUNT:
            return score_rank_correlation(scores, relevances) if np.ptp(relevances) else None
        chance = np.mean([compute_ndcg(0 * scores[query], gains[query]) for query in queries])
        ndcgs = [compute_ndcg(scores[query], gains[query]) for query in queries]
        return MetricScore("ndcg", np.array(ndcgs), chance=float(chance))

    @override
    def decode(self, record: ScoredSample, context: SampleContext) -> Answer:
        return Answer(values=np.array([record.score]))

    @override
    def rank_related(self, index: int, records: Sequence[ScoredSample]) -> list[tuple[int, float]]:
        query = records[index].query
        documents = [
            (other, record.score)
            for other, record in enumerate(records)
            if query is not None and record.query == query
        ]
        return sorted(documents, key=lambda document: -document[1])[:NDCG_CUTOFF]


def compute_ndcg(scores: Array, gains: Array) -> float:
    """Return nDCG@10 with linear `gains`. Documents with equal `scores` share their mean gain."""
    ranks = np.arange(len(scores))
    discounts = (ranks < NDCG_CUTOFF) / np.log2(ranks + 2)
    _, ties, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    ranked_gains = np.repeat(np.bincount(ties, gains) / counts, counts)
    ideal = np.sort(gains)[::-1] @ discounts
    return float(ranked_gains @ discounts / ideal) if ideal else 1.0


def _grade_by_rank(scores: Array) -> Array:
    """Return gains that fall linearly from the best document to 0 at the last or the eleventh."""
    better_counts = len(scores) - np.searchsorted(np.sort(scores), scores, "right")
    return np.asarray(np.maximum(min(NDCG_CUTOFF, len(scores) - 1) - better_counts, 0) * 1.0)


def _group_by_query(records: Sequence[ScoredSample]) -> list[list[int]]:
    """Return the indexes of each query's documents, if enough queries have several."""
    groups = defaultdict(list)
    for index, record in enumerate(records):
        if record.query is not None:
            groups[record.query].append(index)
    queries = [indexes for indexes in groups.values() if len(indexes) > 1]
    is_ranked = len(queries) >= _MIN_QUERY_COUNT and 2 * sum(map(len, queries)) >= len(records)
    return queries if is_ranked else []


def _get_scores(records: Sequence[ScoredSample]) -> Array:
    return np.array([record.score for record in records])
