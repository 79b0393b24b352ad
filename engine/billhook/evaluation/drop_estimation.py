"""Estimate a classifier's drop in accuracy with lower variance than counting its errors.

The count adds +1 for each answer that changed from right to wrong, and -1 for the reverse. Answers
change mostly where both classes are plausible, so those signs are close to coin flips, and they
make up most of the count's variance. Rao-Blackwellization removes it: each sign is replaced by its
expectation given the two models' logits.

That expectation comes from a logistic model of which of two classes is the label, given a blend of
the two models' margins between them. It is fitted on all samples, by Bayesian inference on a grid.
The interval includes the uncertainty of the fit.
"""

import math

import numpy as np
from scipy.special import expit, softmax

from billhook.arrays import Array
from billhook.evaluation.confidence_intervals import Z_95, convert_to_points
from billhook.schemas.quality import Interval

MIN_SAMPLES = 50

# The prior of the changed model's weight in the blend. That model is the original plus an error,
# so it adds little information. Values near 0 give the larger drop.
_BLEND_WEIGHTS = 0.3 * np.linspace(0, 1, 8) ** 2
_SLOPES = np.geomspace(0.5, 50, 24)  # For margins with a root mean square of 1.
_LABEL_NOISE_RATES = np.array([0.001, 0.02, 0.05])
_MAX_FITTED_SAMPLES = 4000
_MAX_RESIDUAL_Z = 2.6
_MIN_UNSEEN_COST = 0.5


def estimate_accuracy_drop(original: Array, changed: Array, labels: Array) -> Interval | None:
    """Return the drop from [samples, classes] logits, in points.

    It is None, and the count stands, for few samples or if the count contradicts the model.
    """
    if len(labels) < MIN_SAMPLES:
        return None
    first, second = _select_class_pairs(original, changed)
    rows = np.arange(len(labels))
    margins = np.stack(
        [scores[rows, first] - scores[rows, second] for scores in (original, changed)]
    )
    margins /= np.sqrt(np.square(margins).mean(axis=1, keepdims=True)) + 1e-30
    signs = (labels == first) * 1.0 - (labels == second)
    is_flipped = (changed.argmax(axis=1) != first) & (signs != 0)

    fitted = np.flatnonzero(signs)
    fitted = fitted[:: 1 + len(fitted) // _MAX_FITTED_SAMPLES]
    likelihoods = (1 + signs[fitted] * _predict_signs(margins[:, fitted])) / 2
    posterior = softmax(np.log(likelihoods).sum(axis=1))
    costs = _predict_signs(margins[:, is_flipped])  # [parameters, flipped samples]
    drops, expected_costs = costs.sum(axis=1), posterior @ costs
    total = float(posterior @ drops)
    fit_variance = float(posterior @ np.square(drops - total))

    residual_variance = float((1 - np.square(expected_costs)).sum()) + fit_variance
    if abs(signs[is_flipped].sum() - total) > _MAX_RESIDUAL_Z * math.sqrt(residual_variance + 0.25):
        return None
    # As in Agresti and Min's interval, one unseen change keeps few changes from looking certain.
    least_certain = np.sort(margins[0])[: 1 + len(labels) // 20]
    unseen_cost = float((posterior @ _predict_signs(np.stack([least_certain] * 2))).mean())
    variance = (
        np.square(expected_costs).sum()
        - total**2 / len(labels)
        + fit_variance
        + max(unseen_cost, _MIN_UNSEEN_COST) ** 2
    )
    drop, half_width = total / len(labels), Z_95 * math.sqrt(variance) / len(labels)
    return convert_to_points(drop, drop - half_width, drop + half_width)


def _select_class_pairs(original: Array, changed: Array) -> tuple[Array, Array]:
    """Return the original's class, and the changed model's or, if that is the same, the next."""
    first, changed_first = original.argmax(axis=1), changed.argmax(axis=1)
    others = original + changed
    others[np.arange(len(first)), first] = -np.inf
    return first, np.where(changed_first == first, others.argmax(axis=1), changed_first)


def _predict_signs(margins: Array) -> Array:
    """Return the expected sign of [2, samples] `margins`, as [parameter settings, samples]."""
    blends = np.outer(1 - _BLEND_WEIGHTS, margins[0]) + np.outer(_BLEND_WEIGHTS, margins[1])
    signs = 2 * expit(_SLOPES[:, None, None] * blends) - 1
    noisy = (1 - 2 * _LABEL_NOISE_RATES)[:, None, None, None] * signs
    return np.asarray(noisy.reshape(math.prod(noisy.shape[:3]), margins.shape[1]))
