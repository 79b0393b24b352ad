"""Kullback-Leibler divergence between class scores, and its Fisher information."""

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from billhook.arrays import Array
from billhook.schemas.sample_settings import Metric

CLASS_METRICS = ("logits", "probabilities", "binary_logits", "binary_probabilities", "classes")
EXCLUSIVE_METRICS = ("logits", "probabilities")

# The error of real pruning is not infinitesimal, so fairly confident samples must count too.
TEMPERATURE = 1.25
_MIN_PROBABILITY = 1e-9
_MIN_VARIANCE = 1e-4
_MAX_LOGIT_RANGE = 100


def convert_to_logits(metric: Metric, rows: Array) -> Array:
    """Return finite logits for [positions, classes] scores of the kind `metric`."""
    if metric == "probabilities":
        logits = np.log(np.maximum(rows, _MIN_PROBABILITY))
        return np.asarray(logits - logits.mean(axis=1, keepdims=True))
    if metric == "binary_probabilities":
        odds = np.maximum(rows, _MIN_PROBABILITY) / np.maximum(1 - rows, _MIN_PROBABILITY)
        return np.asarray(np.log(odds))
    if metric == "binary_logits":
        return np.asarray(np.clip(rows, -_MAX_LOGIT_RANGE, _MAX_LOGIT_RANGE))
    # A masked class has the logit -inf.
    return np.asarray(np.maximum(rows, rows.max(axis=1, keepdims=True) - _MAX_LOGIT_RANGE))


def convert_from_logits(metric: Metric, logits: Array) -> Array:
    """Return `logits` as scores of the kind `metric`."""
    return compute_probabilities(metric, logits) if metric.endswith("probabilities") else logits


def compute_probabilities(metric: Metric, logits: Array) -> Array:
    """Apply the sigmoid to `logits` if `metric` is binary, and else the softmax."""
    return np.asarray(expit(logits) if metric.startswith("binary") else softmax(logits, axis=-1))


def compute_class_loss(metric: Metric, reference: Array, changed: Array) -> float:
    """Return the mean KL divergence over positions, or the fraction of changed class indexes."""
    if metric == "classes":
        return float((reference != changed).mean())
    first, second = convert_to_logits(metric, reference), convert_to_logits(metric, changed)
    if metric.startswith("binary"):
        return compute_divergence(
            *(log_expit(np.stack([logits, -logits], -1)) for logits in (first, second))
        )
    return compute_divergence(log_softmax(first, axis=-1), log_softmax(second, axis=-1))


def compute_divergence(log_reference: Array, log_changed: Array) -> float:
    """Return the KL divergence over the last axis, averaged over the other axes."""
    terms = np.exp(log_reference) * (log_reference - log_changed)
    return max(0.0, float(terms.sum(axis=-1).mean()))


def scale_noise_by_fisher(metric: Metric, output: Array, axis: int, noise: Array) -> Array:
    """Return white `noise` with the covariance of the divergence's Hessian at `output`."""
    if metric == "logits":
        probabilities = softmax(output / TEMPERATURE, axis)
        noise = noise * np.sqrt(probabilities)
        return np.asarray(noise - probabilities * noise.sum(axis, keepdims=True))
    if metric == "binary_logits":
        return np.asarray(
            noise * np.sqrt(expit(output / TEMPERATURE) * expit(-output / TEMPERATURE))
        )
    if metric.endswith("probabilities"):
        return np.asarray(noise / np.sqrt(np.maximum(output * (1 - output), _MIN_VARIANCE)))
    return noise
