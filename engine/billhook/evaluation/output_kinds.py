"""Infer what an output holds from its values, its name, the labels and its producer node."""

import re
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation.evidence import OutputEvidence, is_within_unit_interval
from billhook.samples.model_metadata import EMBEDDING_NAME
from billhook.schemas.quality import OutputMetric
from billhook.schemas.sample_settings import Metric

_MIN_EMBEDDING_WIDTH = 16
_REGRESSION_NAME = re.compile(r"box|regress|coord|keypoint|landmark|depth|offset|wav|audio", re.I)
_POOLING_OPERATORS = ("GlobalAveragePool", "ReduceMean")

_Inference = tuple[Metric, str] | None
"""A kind and the reason for it."""


def infer_output_kind(output: OutputEvidence) -> OutputMetric:
    """Return the output's layout with its kind: relative error, and ambiguous, if none is clear."""
    if not output.is_float:
        return replace(output.metric, metric="classes", reason="it holds integers")
    with np.errstate(all="ignore"):
        inferred = (
            _infer_from_values(output) or _infer_from_name(output) or _infer_from_graph(output)
        )
    if inferred:
        return replace(output.metric, metric=inferred[0], reason=inferred[1])
    reason = "it could be logits, an embedding or a regression"
    return replace(output.metric, metric="relative_error", reason=reason, ambiguous=True)


def validate_chosen_kind(output: OutputEvidence, metric: Metric) -> OutputMetric:
    """Return the output's layout with the kind `metric`, or raise if its values cannot be that."""
    if metric.endswith("probabilities") and not is_within_unit_interval(output.rows):
        raise UserError(
            f"The output '{output.name}' has values from {output.rows.min():.3g} to "
            f"{output.rows.max():.3g}, not between 0 and 1, so it is not probabilities."
        )
    if metric in ("logits", "probabilities") and output.width == 1:
        raise UserError(f"The output '{output.name}' is one score. Its metric is binary_{metric}.")
    return replace(output.metric, metric=metric, reason="you chose it")


def assume_class_scores(output: OutputEvidence) -> OutputMetric:
    """Return the kind of an output that is known to hold class scores."""
    if output.metric.metric.endswith(("logits", "probabilities", "classes")):
        return output.metric
    is_unit = is_within_unit_interval(output.rows)
    kind: Metric = "binary_probabilities" if is_unit else _choose_logits_kind(output)
    return replace(output.metric, metric=kind, ambiguous=False)


def _infer_from_values(output: OutputEvidence) -> _Inference:
    rows = output.rows
    if not rows.size:
        return "relative_error", "it is empty on the inspected samples"
    if (
        output.width > 1
        and is_within_unit_interval(rows)
        and np.allclose(rows.sum(1), 1, atol=5e-3)
    ):
        return "probabilities", "its values sum to 1"
    if output.width > 1 and np.allclose(logsumexp(rows, axis=1), 0, atol=5e-3):
        return "logits", "it holds log probabilities"
    if _REGRESSION_NAME.search(output.name):
        return "relative_error", "of its name"
    if output.producer == "Sigmoid":
        return "binary_probabilities", "it comes from a sigmoid"
    if output.width > 2 and np.allclose(np.linalg.norm(rows, axis=1), 1, atol=5e-3):
        return "cosine", "its vectors have length 1"
    return None


def _infer_from_name(output: OutputEvidence) -> _Inference:
    if EMBEDDING_NAME.search(output.name):
        return "cosine", "of its name"
    if "logit" in output.name.lower():
        return _infer_from_labels(output) or (_choose_logits_kind(output), "of its name")
    return None


def _infer_from_labels(output: OutputEvidence) -> _Inference:
    width, labels = output.width, output.model.numeric_labels
    if (
        labels is None
        or not output.model.has_class_labels
        or (output.rank > 2 and labels.ndim == 1)
    ):
        return None
    is_binary = np.isin(labels, (0, 1)).all()
    if output.rank == 2 and width > 1 and labels.shape[1:] == (width,):
        if not is_binary:
            return None
        if (labels.sum(axis=1) != 1).any():
            return "binary_logits", "each sample has a binary label for every class"
    elif width == 1 and not is_binary:
        return None
    elif width >= _MIN_EMBEDDING_WIDTH and 8 * int(labels.max(initial=0)) < width:
        return None  # Labelled samples are used for embedding models too.
    return _choose_logits_kind(output), "the samples have class labels"


def _infer_from_graph(output: OutputEvidence) -> _Inference:
    if output.width >= _MIN_EMBEDDING_WIDTH and output.producer == "LayerNormalization":
        return "cosine", "it comes from a normalization layer"
    if output.width >= _MIN_EMBEDDING_WIDTH and output.producer in _POOLING_OPERATORS:
        return "cosine", "it is a pooled feature vector"
    if labelled := _infer_from_labels(output):
        return labelled
    if output.rank > 3:
        return "relative_error", "it is a map of numbers"
    is_linear = output.producer in ("Gemm", "MatMul", "Add")
    if output.width > 1 and is_linear and _is_trained_with_softmax(output.rows):
        return "logits", "its values behave like a classifier's"
    return None


def _choose_logits_kind(output: OutputEvidence) -> Metric:
    is_binary = output.width == 1 or output.model.dataset.metadata.is_multi_label
    return "binary_logits" if is_binary else "logits"


def _is_trained_with_softmax(rows: Array) -> bool:
    """Such a head is mostly confident of one class.

    With few classes that is weak evidence. But softmax gradients sum to zero, so the sum of the
    logits is also nearly constant across samples.
    """
    if len(rows) < 4 or np.abs(rows).max() > 200 or softmax(rows, axis=1).max(axis=1).mean() < 0.5:
        return False
    if rows.shape[1] > 100:
        return len(set(rows.argmax(axis=1))) > 2
    return bool(rows.sum(axis=1).var() < 0.03 * rows.var(axis=0).sum())
