"""A metric over a set of samples, in a form that can be resampled."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.confidence_intervals import (
    compute_bootstrap_interval,
    compute_drop_interval,
    compute_mean_interval,
)
from billhook.schemas.quality import Interval, Measure


@dataclass(frozen=True)
class ClassScore:
    """The metric on the `count` samples, entities, boxes or images of one class."""

    count: int
    value: float


@dataclass(frozen=True)
class MetricScore:
    """A metric as a fraction, where 1 is perfect.

    `sample_values` scores each sample, or each query, by itself. `evaluate` maps their
    [resamples, count] multiplicities to the metric; without it the metric is their mean.
    `resolution` is the effect of one discrete error, and `chance` the score of random answers.
    """

    measure: Measure
    sample_values: Array
    evaluate: Callable[[Array], Array] | None = None
    resolution: float = 0.0
    chance: float | None = None
    classes: dict[str, ClassScore] = field(default_factory=dict)

    def compute_value(self) -> float:
        """Return the metric on all samples."""
        return float(self._evaluate_weights(np.ones((1, len(self.sample_values))))[0])

    def compute_interval(self) -> Interval:
        """Return the metric in points, with its confidence interval."""
        if self.evaluate is None:
            interval = compute_mean_interval(self.sample_values)
        else:
            count = len(self.sample_values)
            interval = compute_bootstrap_interval(self.evaluate, count, self.resolution)
        if self.measure == "custom":  # A user's function may exceed 1.
            return interval
        return Interval(interval.value, interval.low, max(interval.value, min(interval.high, 100)))

    def compute_drop(self, changed: MetricScore) -> Interval:
        """Return this metric minus `changed`, which scores the same samples, in points."""
        if self.evaluate is None:
            return compute_drop_interval(self.sample_values, changed.sample_values)
        return compute_bootstrap_interval(
            lambda weights: self._evaluate_weights(weights) - changed._evaluate_weights(weights),
            len(self.sample_values),
            self.resolution,
        )

    def _evaluate_weights(self, weights: Array) -> Array:
        if self.evaluate is None:
            return np.asarray(weights @ self.sample_values / len(self.sample_values))
        return self.evaluate(weights)


def divide_or_default(numerator: Array, denominator: Array, default: float) -> Array:
    """Return `numerator / denominator`, with `default` where the denominator is 0."""
    return np.where(
        denominator == 0, default, numerator / np.where(denominator == 0, 1, denominator)
    )


def score_rank_correlation(values: Array, targets: Array) -> MetricScore:
    """Return Spearman's correlation of `values` with `targets`, with average ranks for ties."""
    from scipy.stats import rankdata  # It takes half a second to import.

    def correlate(weights: Array) -> Array:
        indexes = np.stack([np.repeat(np.arange(len(values)), row.astype(int)) for row in weights])
        first, second = (
            rankdata(array[indexes], axis=1) - (len(array) + 1) / 2 for array in (values, targets)
        )
        norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        is_equal = (first == second).all(axis=1)
        return np.where(is_equal, 1.0, divide_or_default((first * second).sum(axis=1), norms, 0))

    displacements = np.abs(rankdata(values) - rankdata(targets)) / len(values)
    return MetricScore("rank_correlation", 1 - displacements, correlate, chance=0.0)
