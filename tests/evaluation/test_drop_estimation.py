import numpy as np
import pytest

from billhook.evaluation.confidence_intervals import compute_drop_interval
from billhook.evaluation.drop_estimation import estimate_accuracy_drop
from billhook.schemas.quality import Interval, Quality


def simulate_models(class_count, noise, sample_count=30_000):
    """Both models see the true logits through noise, and the changed one is less confident."""
    rng = np.random.default_rng(0)
    truth, own_error, damage = rng.standard_normal((3, sample_count, class_count))
    labels = (4 * truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    original = 6 * truth + own_error
    return original, 0.6 * (original + noise * damage), labels


def count_drop(original, changed, labels):
    return compute_drop_interval(*(1.0 * (x.argmax(1) == labels) for x in (original, changed)))


@pytest.mark.parametrize(("class_count", "noise"), [(2, 0.3), (2, 1.5), (10, 1), (10, 4)])
def test_the_interval_is_narrower_and_covers_the_true_drop(class_count, noise):
    population = simulate_models(class_count, noise)
    true_drop, covered, ratios = count_drop(*population).value, [], []
    for draw in zip(*(np.split(x, 100) for x in population), strict=True):
        counted = count_drop(*draw)
        estimated = estimate_accuracy_drop(*draw) or counted
        covered.append(estimated.low <= true_drop <= estimated.high)
        ratios.append((estimated.high - estimated.low) / (counted.high - counted.low))
    assert np.mean(covered) >= 0.9
    assert np.mean(ratios) < (0.6 if noise <= 1.5 else 0.85)


def test_a_better_model_contradicts_the_estimate_so_the_count_stands():
    original, changed, labels = simulate_models(2, 8, 1000)
    assert estimate_accuracy_drop(changed, original, labels) is None


def test_no_change_is_not_certainty():
    original, _, labels = simulate_models(2, 0, 100)
    drop = estimate_accuracy_drop(original, original, labels)
    assert drop.value == 0 and drop.high > 0.9


@pytest.mark.parametrize(
    ("drop", "expected"),
    [
        ((0.5, -0.5, 1.5), 900),
        ((2, 0.5, 4), 375),
        ((0.2, 0, 0.9), 0),
        ((3, 2, 4), 0),
        ((0.95, 0, 2), None),
    ],
)
def test_the_samples_that_would_settle_a_verdict(drop, expected):
    wide = Interval(0, -9, 9)
    quality = Quality(
        "accuracy", "y", 300, wide, wide, wide, None, 0, estimated_drop=Interval(*drop)
    )
    assert quality.count_additional_samples(1) == expected
