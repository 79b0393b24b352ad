from dataclasses import replace

import pytest

from billhook.optimizing.verdict import collect_warnings, evaluate_goal, is_failure
from billhook.planning.goal import Goal
from billhook.planning.plan import Plan
from billhook.schemas.quality import Interval, Quality
from billhook.schemas.report import Measurement, Report

SCORE = Interval(90, 88, 92)
QUALITY = Quality("accuracy", "logits", 500, SCORE, SCORE, Interval(1.0, 0.5, 1.5), 98, 0.01)
MEASURED = Measurement("a CPU", 2, {}, "billhook", 10, 2.1, (), 0.797, 100, 100, QUALITY, None)


@pytest.mark.parametrize(
    ("goal", "verdict"),
    [
        (Goal("max_drop", 2), "met"),
        (Goal("max_drop", 1.2), "undecided"),
        (Goal("max_drop", 0.4), "missed"),
        (Goal("speedup", 2), "met"),
        (Goal("speedup", 2.2), "missed"),
        (Goal("latency", 10), "met"),
        (Goal("latency", 9), "missed"),
        (Goal("sparsity", 0.8), "met"),
        (Goal("sparsity", 0.81), "missed"),
    ],
)
def test_the_verdict_follows_the_measurement(goal, verdict):
    assert evaluate_goal(goal, MEASURED)[0] == verdict


def test_a_slower_result_with_low_agreement_is_stated_first():
    quality = replace(QUALITY, drop=Interval(0, -11, 11), agreement=83)
    slower, far = collect_warnings(replace(MEASURED, speedup=0.7, quality=quality), "optimized", ())
    assert "slower than the original: 0.70" in slower
    assert "agreement is 83%" in far


@pytest.mark.parametrize(("limit", "fails"), [(0.8, True), (1.2, False)])
def test_an_undecided_drop_above_the_limit_is_a_failure(limit, fails):
    goal = Goal("max_drop", limit)
    verdict, summary = evaluate_goal(goal, MEASURED)
    assert "About 2,6" in summary
    assert is_failure(Report(verdict, summary, Plan((), goal), MEASURED, None, (), (), 1)) == fails


def test_unreliable_timings_decide_no_goal_of_speed():
    measured = replace(MEASURED, speedup=None, timing_problem="the rounds disagree")
    verdict, summary = evaluate_goal(Goal("speedup", 2), measured)
    assert verdict == "undecided"
    assert "No speed-up is stated" in summary
