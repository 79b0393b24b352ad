import numpy as np
import pytest
from scipy.special import expit, rel_entr, softmax

from billhook.errors import UserError
from billhook.evaluation.metric_inference import choose_metrics
from billhook.evaluation.metrics import (
    compute_output_losses,
    compute_worst_loss,
)
from billhook.graph.ort_session import make_reference_runner
from billhook.samples.batching import Batch
from billhook.samples.loading import open_dataset
from billhook.schemas.quality import OutputMetric
from billhook.schemas.sample_settings import METRIC_HELP, SampleSettings
from tests.models.builder import ModelBuilder

A, B = np.random.default_rng(0).standard_normal((2, 3, 5))
BATCH = Batch({}, None, 3, 3)
KL = rel_entr(softmax(A, 1), softmax(B, 1)).sum(1)
BINARY_KL = (rel_entr(expit(A), expit(B)) + rel_entr(expit(-A), expit(-B))).mean(1)


def compute_losses(metric, reference, changed, batch=BATCH, **layout):
    return compute_output_losses(
        [OutputMetric("y", metric, "", **layout)], [reference], [changed], batch
    )[0]


@pytest.mark.parametrize(
    ("metric", "reference", "changed", "expected"),
    [
        ("logits", A, B + 7, KL),
        ("probabilities", softmax(A, 1), softmax(B, 1), KL),
        ("binary_logits", A, B, BINARY_KL),
        ("binary_probabilities", expit(A), expit(B), BINARY_KL),
        ("cosine", A, -3 * A, [2, 2, 2]),
        ("relative_error", A, 1.1 * A, [0.01] * 3),
        ("classes", np.array([1, 2, 3]), np.array([1, 0, 3]), [0, 1, 0]),
    ],
)
def test_each_metric_has_its_formula(metric, reference, changed, expected):
    np.testing.assert_allclose(compute_losses(metric, reference, changed), expected, atol=1e-9)


@pytest.mark.parametrize("metric", sorted(METRIC_HELP.keys() - {"ignore", "detections"}))
def test_no_change_costs_nothing_and_nan_costs_most(metric):
    assert compute_losses(metric, np.zeros((3, 5)), np.zeros((3, 5))).max() == 0
    assert (
        compute_losses(metric, expit(A), A * np.nan).min()
        > compute_losses(metric, expit(A), expit(B)).max()
    )


def test_padding_and_filler_do_not_count():
    batch = Batch({}, np.arange(5) < np.array([[2], [5], [5]]), count=2, rows=3)
    changed = A.copy()
    changed[0, 2:] = changed[2] = 50
    assert compute_losses("logits", A, changed, batch, per_token=True).tolist() == [0, 0]
    tokens = [np.stack([values, -values], -1) for values in (A, changed)]
    assert compute_losses("logits", *tokens, batch, per_token=True).tolist() == [0, 0]


def test_the_worst_output_decides():
    assert compute_worst_loss([np.array([[0.0], [4.0]]), np.array([[3.0, 3.0], [1.0, 1.0]])]) == 2
    assert compute_worst_loss([np.array([[0.0, 0.0], [4.0, 1.0]])]) == 2.5


def choose_first_metric(
    directory, name="y", last=None, width=6, centred=False, labels=None, **overrides
):
    builder = ModelBuilder()
    weight = builder.rng.standard_normal((8, width))
    weight -= centred * weight.mean(axis=1, keepdims=True)
    scores = builder.add_node(
        "MatMul", builder.add_input("x", [1, 8], ["batch", 8]), builder.add_constant(weight)
    )
    builder.add_output(builder.add_node(last or "Identity", scores, out=name), ["batch", width])
    np.savez(
        directory / "a.npz",
        **builder.generate_feed(20),
        **({} if labels is None else {"labels": labels}),
    )
    model = builder.load()
    dataset = open_dataset(directory / "a.npz", model, SampleSettings(metrics=overrides))
    return choose_metrics(model, dataset, make_reference_runner(model))[0]


@pytest.mark.parametrize(
    ("output", "metric"),
    [
        ({"last": "Softmax"}, "probabilities"),
        ({"last": "LogSoftmax"}, "logits"),
        ({"last": "Sigmoid"}, "binary_probabilities"),
        ({"last": "LpNormalization"}, "cosine"),
        ({"name": "logits"}, "logits"),
        ({"name": "logits", "width": 1}, "score"),
        ({"name": "logits", "width": 1, "labels": np.arange(20) % 2}, "binary_logits"),
        ({"name": "sentence_embedding", "labels": np.zeros(20)}, "cosine"),
        ({"name": "pred_boxes", "last": "Sigmoid"}, "relative_error"),
        ({"labels": np.arange(20) % 6}, "logits"),
        ({"labels": np.ones((20, 6))}, "binary_logits"),
        ({"centred": True}, "logits"),
        ({"y": "cosine"}, "cosine"),
    ],
)
def test_the_metric_fits_the_output(output, metric, tmp_path):
    choice = choose_first_metric(tmp_path, **output)
    assert (choice.metric, choice.ambiguous) == (metric, False)


@pytest.mark.parametrize("output", [{}, {"width": 64, "labels": np.arange(20) % 2}])
def test_an_ambiguous_output_is_asked_about(output, tmp_path):
    choice = choose_first_metric(tmp_path, **output)
    assert choice.ambiguous
    assert choice.task == "generic"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"z": "logits"}, "no output 'z'"),
        ({"*": "probabilities"}, "not between 0 and 1"),
        ({"y": "ignore"}, "Every output is ignored"),
    ],
)
def test_a_choice_that_cannot_work_is_rejected(overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        choose_first_metric(tmp_path, **overrides)
