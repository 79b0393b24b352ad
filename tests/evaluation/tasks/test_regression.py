import numpy as np
import pytest
from sklearn.metrics import r2_score

from billhook.errors import UserError
from billhook.evaluation.codec import open_codec
from billhook.evaluation.tasks.regression import score_r_squared
from billhook.optimizing.requests import find_tolerance_outputs
from tests.evaluation.scoring import ScoredModel, score_arrays

MIXED_UNITS = np.float32([1000, 0.01, 1])


def build_mixed_units(case, name, shape=(3,), axis=-1):
    scales = MIXED_UNITS.reshape([3 if x == axis % len(shape) else 1 for x in range(len(shape))])
    value = case.add_node(
        "Mul", case.declare_input("x", ["batch", *shape]), case.add_constant(scales)
    )
    case.name_output(value, name, ["batch", *shape])
    return case.draw_floats(*shape)


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_column_in_small_units_counts(case, has_labels):
    x = build_mixed_units(case, "variable")
    scored = score_arrays(
        case, case.directory, {"x": x} | ({"y": x * MIXED_UNITS} if has_labels else {})
    )
    scored.assert_consistent()
    quality = scored.compare(lambda values: values * [1, 0, 1])
    assert (scored.task.name, quality.measure, quality.labelled) == (
        "regression",
        "r_squared",
        has_labels,
    )
    assert quality.drop.value > 30


def test_labels_that_the_original_does_not_predict_are_not_used(case):
    x = build_mixed_units(case, "variable")
    scored = score_arrays(case, case.directory, {"x": x, "y": case.draw_floats(3)})
    quality = scored.compare(lambda values: 0 * values)
    assert scored.baseline.problem is None and not quality.labelled
    assert quality.drop.value > 99


def test_r_squared_matches_scikit_learn():
    targets, noise = np.random.default_rng(0).standard_normal((2, 30, 3))
    values = targets + noise * [0.1, 0.5, 0.2]
    by_column = r2_score(targets, values, multioutput="raw_values")
    assert score_r_squared(values, targets).compute_value() == pytest.approx(by_column.min())
    mean = score_r_squared(values, targets, averages_columns=True)
    assert mean.compute_value() == pytest.approx(by_column.mean())


@pytest.mark.parametrize(("shape", "axis"), [((3,), 0), ((3, 20), 0), ((20, 3), 1), ((6, 3, 6), 1)])
def test_an_uncertain_task_is_scored_by_its_worst_channel(case, shape, axis):
    scored = score_arrays(case, case.directory, {"x": build_mixed_units(case, "y", shape, axis)})
    scored.assert_consistent()

    def erase_smallest_channel(values):
        np.moveaxis(values, axis + 1, 0)[1] = 0
        return values

    assert (scored.task.name, scored.task.uncertain) == ("generic", True)
    assert scored.compare(erase_smallest_channel).drop.value > 80
    assert scored.compare(lambda values: 1.01 * values).drop.value == pytest.approx(1, abs=0.3)
    assert find_tolerance_outputs(scored.metrics) == ("y",)


def test_a_named_task_replaces_the_recognized_one(case):
    x = build_mixed_units(case, "y")
    scored = score_arrays(case, case.directory, {"x": x}, task="regression")
    assert (scored.task.name, scored.task.reason) == ("regression", "you chose it")
    assert not find_tolerance_outputs(scored.metrics)
    with pytest.raises(UserError, match=r"No output fits the task detection.*'y' \[4, 3\]"):
        score_arrays(case, case.directory, {"x": x}, task="detection")


def test_a_tabular_classifier_is_scored_by_accuracy(case):
    case.name_output(
        case.add_node("Softmax", case.declare_input("X", [None, 2])), "probabilities", [None, 2]
    )
    rows = (
        f"{i},{a},{b},{'no' if a > b else 'yes'}\n" for i, (a, b) in enumerate(case.draw_floats(2))
    )
    (case.directory / "rows.csv").write_text("id,a,b,label\n" + "".join(rows))
    scored = ScoredModel(case, case.directory / "rows.csv")
    quality = scored.compare(lambda probabilities: 1 - probabilities)
    assert (quality.measure, quality.original.value, quality.changed.value) == ("accuracy", 100, 0)
    [answer] = open_codec(scored.model).predict(scored.run, [[0, 2]])
    assert (answer.labels[0].label, answer.labels[0].score) == ("1", pytest.approx(0.88, abs=0.01))
