from dataclasses import replace

import pytest

from billhook import documents
from billhook.errors import UserError
from billhook.planning.goal import Goal, Override, UnreachableGoalError
from billhook.planning.planner import make_plan, trade_off_curve
from tests.planning.profiles import make_synthetic_profiles

SPEED, LOSS = make_synthetic_profiles()


def replace_first_layer(profile, **changes):
    return replace(profile, layers=(replace(profile.layers[0], **changes), *profile.layers[1:]))


@pytest.mark.parametrize("count", [1, 8, 300])
@pytest.mark.parametrize("sparsity", [0, 0.1, 0.5, 0.807, 0.99])
def test_a_sparsity_goal_is_met_within_half_a_point(count, sparsity):
    plan = make_plan(Goal("sparsity", sparsity), *make_synthetic_profiles(count))
    zeros = sum(layer.sparsity * layer.weights for layer in plan.layers)
    assert zeros / sum(layer.weights for layer in plan.layers) == pytest.approx(sparsity, abs=0.005)


def test_goals_of_speed_are_met_with_little_slack():
    assert 2 <= make_plan(Goal("speedup", 2), SPEED, LOSS).predicted.speedup < 2.02
    assert 4.95 < make_plan(Goal("latency", 5), SPEED, LOSS).predicted.latency_ms <= 5


def test_the_default_goal_uses_up_one_point():
    assert 0.95 < make_plan(Goal(), SPEED, LOSS).predicted.drop <= 1


def test_a_plan_loses_less_than_uniform_sparsity_at_the_same_speed():
    pins = tuple(Override(layer.id, 0.7) for layer in LOSS.layers)
    uniform = make_plan(Goal("sparsity", 0, pins), SPEED, LOSS).predicted
    planned = make_plan(Goal("latency", uniform.latency_ms), SPEED, LOSS).predicted
    assert planned.loss < 0.7 * uniform.loss


def test_other_layers_compensate_for_overrides():
    overrides = (Override("layer0", exclude=True), Override("layer1", 0.333))
    plan = make_plan(Goal("sparsity", 0.5, overrides), SPEED, LOSS)
    assert [(x.sparsity, x.excluded, x.pinned) for x in plan.layers[:2]] == [
        (0, True, False),
        (0.333, False, True),
    ]
    assert plan.predicted.sparsity == pytest.approx(0.5, abs=0.005)


def test_pruned_layers_stay_within_the_bounds():
    plan = make_plan(Goal("sparsity", 0.6, min_sparsity=0.55, max_sparsity=0.7), SPEED, LOSS)
    assert all(x.sparsity == 0 or 0.55 <= x.sparsity <= 0.7 for x in plan.layers)


def test_a_layer_that_gains_no_time_stays_dense():
    speed = replace_first_layer(SPEED, ms=(0.1, *[0.099] * 9))
    loss = replace_first_layer(LOSS, losses=(0.0,) * 10)
    assert make_plan(Goal("speedup", 2), speed, loss).layers[0].sparsity == 0


def test_existing_zeros_count_toward_the_goal():
    loss = replace_first_layer(LOSS, weights=1000, zeros=850)
    first = make_plan(Goal("sparsity", 0), SPEED, loss).layers[0]
    assert (first.sparsity, first.loss, first.ms) == (0.85, 0, first.dense_ms)


def test_pruning_with_zero_loss_does_not_overshoot_the_goal():
    loss = replace_first_layer(LOSS, weights=10**6, losses=(0.0,) * 10)
    plan = make_plan(Goal("sparsity", 0.3), SPEED, loss)
    assert plan.predicted.sparsity == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize(
    "goal", [Goal("speedup", 50), Goal("latency", 0.5), Goal("sparsity", 0.9, max_sparsity=0.6)]
)
def test_an_unreachable_goal_is_rejected_with_the_best_reachable_goal(goal):
    with pytest.raises(UnreachableGoalError, match="best reachable goal") as error:
        make_plan(goal, SPEED, LOSS)
    assert make_plan(error.value.best, SPEED, LOSS).goal.kind == goal.kind


def test_a_sensitive_layer_stays_in_float():
    speed, loss = make_synthetic_profiles(int8=True)
    loss = replace_first_layer(loss, int8_losses=(5.0,) * 10)
    plan = make_plan(Goal("speedup", 3), speed, loss)
    assert [layer.precision for layer in plan.layers] == ["float"] + ["int8"] * 7


def test_a_structured_sparsity_goal_counts_the_rows_that_feeders_lose():
    levels = tuple(step / 50 for step in range(48))
    layers = [
        replace(x, weights=1000, sparsities=levels, losses=tuple(s**2 for s in levels))
        for x in LOSS.layers[:3]
    ]
    layers[0] = replace(layers[0], sparsities=(0.0,), losses=(0.0,), reason="it reads an input")
    layers[1] = replace(layers[1], feeders=("layer0",))
    layers[2] = replace(layers[2], feeders=("layer1",))
    loss = replace(LOSS, pattern="structured", layers=tuple(layers))
    _, first, second = (1 - x.sparsity for x in make_plan(Goal("sparsity", 0.6), None, loss).layers)
    assert 1 - (first + first * second + second) / 3 == pytest.approx(0.6, abs=0.015)


def test_the_curve_trades_loss_for_speed():
    points = trade_off_curve(Goal(), SPEED, LOSS).points
    assert (points[0].sparsity, points[0].speedup) == (0, pytest.approx(1))
    assert len(points) > 30
    assert [p.speedup for p in points] == sorted(p.speedup for p in points)
    assert [p.loss for p in points] == sorted(p.loss for p in points)


@pytest.mark.parametrize(
    ("goal", "speed", "loss", "cause"),
    [
        (Goal(overrides=(Override("nowhere", 0.5),)), SPEED, LOSS, "no layer nowhere"),
        (Goal("speedup", 2), None, LOSS, "needs a speed profile"),
        (Goal(), SPEED, replace(LOSS, basis="weights", drops=()), "without samples"),
        (Goal(), make_synthetic_profiles(3)[0], LOSS, "different models"),
        (Goal(), replace(SPEED, pattern="block4"), LOSS, "pattern block4"),
        (Goal(overrides=(Override("layer0", precision="int8"),)), SPEED, LOSS, "no int8"),
    ],
)
def test_errors_name_the_cause(goal, speed, loss, cause):
    with pytest.raises(UserError, match=cause):
        make_plan(goal, speed, loss)


def test_a_corrupt_profile_is_rejected():
    data = documents.dump(LOSS)
    data["layers"][2]["losses"] = [0.0]
    with pytest.raises(UserError, match="layer2: expected a finite"):
        documents.load(type(LOSS), data)


def test_a_percentage_is_not_read_as_a_fraction():
    with pytest.raises(UserError, match=r"0\.8 for 80%"):
        Goal("sparsity", 80)


def test_documents_round_trip_through_json(tmp_path):
    plan = make_plan(Goal("speedup", 2, (Override("layer0", 0.5),)), SPEED, LOSS)
    for document in (SPEED, LOSS, plan, trade_off_curve(Goal(), SPEED, LOSS)):
        documents.write(document, tmp_path / "document.json")
        assert documents.read(type(document), tmp_path / "document.json") == document


def test_nothing_is_predicted_beyond_the_profiled_sparsities():
    pins = (Override("layer0", 1.0),)
    plan = make_plan(Goal("sparsity", 0, pins), SPEED, LOSS)
    assert (plan.predicted.drop, plan.predicted.loss, plan.layers[0].loss) == (None, None, None)
    with pytest.raises(UserError, match="beyond the profiled range"):
        make_plan(Goal("max_drop", 50, pins), SPEED, LOSS)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_non_finite_loss_cannot_enter_a_profile(value):
    with pytest.raises(UserError, match="finite"):
        replace_first_layer(LOSS, losses=(0.0, *[value] * 9))
