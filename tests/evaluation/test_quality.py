import numpy as np
import pytest

from billhook import documents
from billhook.errors import UserError
from billhook.evaluation.confidence_intervals import compute_drop_interval, compute_mean_interval
from billhook.evaluation.dataset_validation import validate_samples
from billhook.evaluation.quality import Baseline
from billhook.samples.loading import open_dataset
from billhook.schemas.dataset_summary import DatasetSummary
from billhook.schemas.quality import OutputMetric
from tests.samples.models import (
    build_sentiment_model,
    build_vector_model,
    generate_vectors,
    write_tokenizer,
)

DATA = generate_vectors(200)
X, LABELS = DATA["x"], DATA["labels"]


def create_baseline(directory, metrics=("logits",), x=X, **labels):
    np.savez(directory / "a.npz", x=x, **labels)
    dataset = open_dataset(directory / "a.npz", build_vector_model().load())
    outputs = [OutputMetric(f"y{index}", metric, "") for index, metric in enumerate(metrics)]
    return Baseline(lambda inputs: [inputs["x"]] * len(metrics), dataset, outputs)


def suppress_first_class(inputs):
    return [inputs["x"] - np.array([99, 0, 0, 0])]


@pytest.mark.parametrize(
    ("labels", "measure"),
    [
        ({"labels": LABELS}, "accuracy"),
        ({"labels": np.eye(4)[LABELS]}, "accuracy"),
        ({}, "agreement"),
    ],
)
def test_a_classifiers_drop(labels, measure, tmp_path):
    quality = create_baseline(tmp_path, **labels).compare(suppress_first_class)
    lost = 100 * np.mean(LABELS == 0)
    assert (quality.measure, quality.samples, quality.original.value) == (measure, 200, 100)
    assert [quality.drop.value, quality.agreement] == pytest.approx([lost, 100 - lost])
    assert lost - 8 < quality.drop.low < lost < quality.drop.high < lost + 8


def test_multi_label_accuracy_counts_only_positives(tmp_path):
    baseline = create_baseline(tmp_path, ["binary_logits"], labels=X > 0)
    assert baseline.score.value == 100
    assert baseline.compare(lambda inputs: [-np.abs(inputs["x"])]).changed.value < 15


def test_the_worst_output_is_reported(tmp_path):
    baseline = create_baseline(tmp_path, ["logits", "cosine", "relative_error", "ignore"])
    quality = baseline.compare(lambda inputs: [1.05 * inputs["x"]] * 3 + [None])
    assert (quality.output, quality.measure) == ("y2", "closeness")
    assert quality.drop.value == pytest.approx(5, abs=1e-3)


def test_chance_level_stops_but_a_weak_model_or_a_few_samples_do_not(tmp_path):
    shuffled = np.random.default_rng(1).permutation(LABELS)
    for wrong in (shuffled, (LABELS + 1) % 4):
        with pytest.raises(UserError, match=r"chance level.*order of the labels"):
            create_baseline(tmp_path, labels=wrong).require_better_than_chance()
    assert (
        create_baseline(tmp_path, labels=np.where(np.arange(200) < 50, LABELS, shuffled)).problem
        is None
    )
    assert (
        create_baseline(tmp_path, x=X[:2], labels=(LABELS[:2] + np.arange(2)) % 4).problem is None
    )


def test_labels_that_count_from_one_are_named(tmp_path):
    with pytest.raises(UserError, match=r"label 4.*from 0 to 3"):
        create_baseline(tmp_path, labels=LABELS + 1)


def test_intervals_have_95_percent_coverage():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        before = rng.random(200) < 0.9
        after = np.where(rng.random(200) < np.where(before, 0.03, 0.1), ~before, before)
        score, drop = (
            compute_mean_interval(1.0 * before),
            compute_drop_interval(1.0 * before, 1.0 * after),
        )
        covered.append([score.low <= 90 <= score.high, drop.low <= 2.7 - 1 <= drop.high])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.025)
    assert compute_drop_interval(np.ones(20), np.ones(20)).high > 5


def test_the_summary_shows_how_samples_were_read(tmp_path):
    (write_tokenizer(tmp_path) / "a.csv").write_text("text,label\n" + "good film,1\nbad,0\n" * 10)
    model = build_sentiment_model().load()
    summary = validate_samples(model, open_dataset(tmp_path, model))
    assert (summary.samples, summary.score.value, summary.chance, summary.problem) == (
        20,
        100,
        50,
        None,
    )
    assert ("[CLS]", "bad", "[SEP]") in [preview.tokens for preview in summary.previews]
    assert documents.load(DatasetSummary, documents.dump(summary)) == summary
