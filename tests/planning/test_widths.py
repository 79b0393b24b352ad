"""Plans that combine unit removal, zeros, their pattern and int8."""

from dataclasses import replace

import pytest

from billhook.planning.goal import Goal, Override
from billhook.planning.planner import Planner, make_plan, trade_off_curve
from billhook.planning.profiles import GroupLoss, GroupSpeed
from tests.planning.profiles import make_synthetic_profiles

REMOVED = (0.0, 0.25, 0.5, 0.75)


def make_auto_profiles():
    """The group of layer1 is redundant, that of layer3 is not, and layer4 tolerates blocks."""
    speed, loss = make_synthetic_profiles(6, int8=True)
    speeds = [replace(x, int8_block4_ms=tuple(0.8 * y for y in x.int8_ms)) for x in speed.layers]
    losses = [
        replace(
            x, int8_block4_losses=tuple((1 if x.id == "layer4" else 99) * y for y in x.int8_losses)
        )
        for x in loss.layers
    ]
    scales = tuple(1 - fraction for fraction in REMOVED)
    group_speeds = tuple(GroupSpeed(name, REMOVED, scales, 0.3) for name in ("layer1", "layer3"))
    group_losses = (
        GroupLoss("layer1", ("layer0",), REMOVED, (0.0, 1e-6, 1e-5, 1.0)),
        GroupLoss("layer3", ("layer2",), REMOVED, (0.0, 1.0, 2.0, 3.0)),
    )
    return (
        replace(speed, pattern="auto", layers=tuple(speeds), groups=group_speeds),
        replace(loss, pattern="auto", layers=tuple(losses), groups=group_losses),
    )


SPEED, LOSS = make_auto_profiles()


@pytest.mark.parametrize("goal", [Goal(), Goal("speedup", 4.5)])
def test_each_layer_gets_the_methods_that_it_tolerates(goal):
    plan = make_plan(goal, SPEED, LOSS)
    assert [layer.removed for layer in plan.layers] == [0, 0.5, 0, 0, 0, 0]
    assert [layer.id for layer in plan.layers if layer.pattern == "block4"] == ["layer4"]
    assert {layer.precision for layer in plan.layers} == {"int8"}
    assert plan.layers[0].sparsity > 0


def test_unit_removal_makes_the_plan_faster_at_the_same_drop():
    combined = make_plan(Goal(), SPEED, LOSS).predicted
    full_width = Planner(Goal(), SPEED, LOSS, removed={}).plan_for_goal().predicted
    assert combined.drop <= 1
    assert combined.latency_ms < 0.95 * full_width.latency_ms


@pytest.mark.parametrize(
    "goal", [Goal("sparsity", 0.5), Goal(overrides=(Override("layer0", exclude=True),))]
)
def test_a_sparsity_goal_or_an_excluded_feeder_removes_no_units(goal):
    assert not any(layer.removed for layer in make_plan(goal, SPEED, LOSS).layers)


def test_the_curve_is_monotone_and_reaches_the_plan():
    points = trade_off_curve(Goal(), SPEED, LOSS).points
    assert [point.speedup for point in points] == sorted(point.speedup for point in points)
    assert [point.loss for point in points] == sorted(point.loss for point in points)
    fastest = max(point.speedup for point in points if point.drop <= 1)
    assert fastest == pytest.approx(make_plan(Goal(), SPEED, LOSS).predicted.speedup, rel=0.1)
