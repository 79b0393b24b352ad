"""95% confidence intervals of scores and of their drops, in points (fractions times 100)."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from billhook.arrays import Array
from billhook.schemas.quality import Interval

Z_95 = 1.959964
_RESAMPLE_COUNT = 400
_RESAMPLES_PER_CHUNK = 50


def compute_mean_interval(values: Array) -> Interval:
    """Return the mean of `values`: with Wilson's interval if all are 0 or 1, else Student's."""
    if not np.isin(values, (0, 1)).all():
        return compute_student_interval(values)
    count, mean = len(values), float(values.mean())
    shrinkage = 1 + Z_95**2 / count
    centre = (mean + Z_95**2 / (2 * count)) / shrinkage
    half_width = Z_95 * math.hypot(math.sqrt(mean * (1 - mean) / count), Z_95 / (2 * count))
    half_width /= shrinkage
    return convert_to_points(mean, max(0.0, centre - half_width), min(1.0, centre + half_width))


def compute_student_interval(values: Array) -> Interval:
    """Return the mean of `values` with Student's t interval."""
    count, mean = len(values), float(values.mean())
    if count < 2:
        return convert_to_points(mean, mean - 1, mean + 1)
    half_width = stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count)
    return convert_to_points(mean, mean - half_width, mean + half_width)


def compute_drop_interval(before: Array, after: Array) -> Interval:
    """Return the mean of `before - after`, which score the same samples.

    For hits and misses this is Agresti and Min's interval (2005). It adds half a sample to each
    cell, so that no change on a few samples is not taken for certainty.
    """
    differences = before - after
    if not np.isin(differences, (-1, 0, 1)).all():
        return compute_student_interval(differences)
    count = len(differences) + 2
    lost, gained = (differences > 0).sum() + 0.5, (differences < 0).sum() + 0.5
    centre = (lost - gained) / count
    half_width = Z_95 * math.sqrt(lost + gained - (lost - gained) ** 2 / count) / count
    low, high = max(-1.0, centre - half_width), min(1.0, centre + half_width)
    return convert_to_points(float(differences.mean()), low, high)


def compute_bootstrap_interval(
    evaluate: Callable[[Array], Array], sample_count: int, resolution: float = 0.0
) -> Interval:
    """Return the statistic `evaluate` with a percentile bootstrap interval, centred on its value.

    `evaluate` maps [resamples, samples] multiplicities to [resamples] values. `resolution` is the
    effect of one discrete error. It is added as variance, because resampling cannot produce an
    error that no sample has.
    """
    value = float(evaluate(np.ones((1, sample_count)))[0])
    generator, probabilities = np.random.default_rng(0), np.full(sample_count, 1 / sample_count)
    resampled = np.concatenate(
        [
            evaluate(generator.multinomial(sample_count, probabilities, _RESAMPLES_PER_CHUNK) * 1.0)
            for _ in range(_RESAMPLE_COUNT // _RESAMPLES_PER_CHUNK)
        ]
    )
    tails = np.percentile(resampled, [2.5, 97.5]) - np.median(resampled)
    below, above = np.hypot(tails, Z_95 * resolution)
    return convert_to_points(value, value - below, value + above)


def convert_to_points(value: float, low: float, high: float) -> Interval:
    """Return fractions as an interval in points that contains `value`."""
    return Interval(100 * value, 100 * float(min(low, value)), 100 * float(max(high, value)))
