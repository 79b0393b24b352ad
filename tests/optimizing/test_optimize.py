"""Latencies are computed from the weights, so that no test depends on a real timing."""

from dataclasses import replace

import numpy as np
import pytest

from billhook.compression.compressor import Compressor
from billhook.evaluation.timing import InterleavedTimes
from billhook.graph.layers import find_layers, read_weight
from billhook.optimizing import optimize as optimize_module
from billhook.optimizing import search
from billhook.optimizing.control import SearchControl
from billhook.optimizing.measurement import ModelEvaluator
from billhook.optimizing.optimize import optimize
from billhook.planning.goal import Goal
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.profiles import GroupSpeed, LayerSpeed, SpeedProfile
from billhook.planning.target import OptimizationTarget
from billhook.profiling.loss import profile_loss
from billhook.samples.splits import split_samples
from billhook.schemas.sample_settings import SampleSettings
from tests.compression.calibration_data import build_mlp, generate_correlated_features, make_dataset

MODEL = build_mlp(64, 64, 64).load()
# The profile predicts 1 ms less than the simulated clock measures.
LAYERS = tuple(LayerSpeed(f"fc{n}", (0, 0.2, 1), (5, 4, 0), (0, 0, 0)) for n in range(2))
SPEED = SpeedProfile("billhook", "unstructured", "a CPU", 1, {"x": (1, 64)}, 13, 12, 2, LAYERS)


class SimulatedClock:
    """A model takes 13 ms in ONNX Runtime, and in our engine 3 ms plus 10 ms times its density."""

    def __init__(self):
        self.plain_int8_ms, self.engine_slowdowns, self.problem = 12.0, iter(()), None

    def time_models(self, evaluator, models):
        slowdown = next(self.engine_slowdowns, 1)
        ms = [13.0]
        for loaded in models:
            if any(node.op_type == "MatMulInteger" for node in loaded.model.graph):
                ms.append(self.plain_int8_ms)
            elif loaded.runtime == "billhook":
                ms.append(slowdown * (13 - 10 * evaluator.measure_sparsity(loaded.model)))
            else:
                ms.append(13.0)
        return InterleavedTimes(tuple(ms), (0.0,) * len(ms), self.problem)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    simulated = SimulatedClock()
    monkeypatch.setattr(
        ModelEvaluator,
        "_time_models",
        lambda self, models, **_: simulated.time_models(self, models),
    )
    return simulated


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    arrays = {"x": generate_correlated_features(600, 64)}
    dataset = make_dataset(MODEL, tmp_path_factory.mktemp("samples"), arrays)
    return split_samples(replace(dataset, settings=SampleSettings(metrics={"*": "cosine"})))


def run_optimize(goal, splits, loss=None, speed=SPEED, **options):
    return optimize(MODEL, goal, splits, OptimizationTarget(cores=1), speed, loss, **options)


def test_measurement_corrects_an_optimistic_speed_profile(splits):
    assert 2 <= run_optimize(Goal("speedup", 2), splits).report.measured.speedup < 2.15


def test_outliers_among_the_timings_do_not_ruin_the_model(splits, clock):
    clock.engine_slowdowns = iter([5, 5, 5])
    assert 1.3 <= run_optimize(Goal("speedup", 1.3), splits).report.measured.speedup < 1.3 * 1.25


@pytest.mark.parametrize("factor", [0.2, 5])
def test_whole_models_correct_a_wrong_loss_profile_before_the_fit(factor, splits):
    loss = profile_loss(MODEL, splits.calibration, OptimizationTarget())
    layers = (replace(x, losses=tuple(factor * y for y in x.losses)) for x in loss.layers)
    results = []
    control = SearchControl(on_result=lambda result, model: results.append((result, model)))

    result = run_optimize(
        Goal("max_drop", 15), splits, replace(loss, layers=tuple(layers)), control=control
    )

    drop = result.report.measured.quality.drop.value
    assert 6 < drop <= 15
    assert drop / 1.5 < result.report.plan.predicted.drop < drop * 1.5
    assert [x.basis for x, _ in results].count("predicted") == 2
    assert all((model is None) == (x.basis == "predicted") for x, model in results)


def test_a_trial_changes_the_widths_if_they_alone_exceed_the_drop(splits, monkeypatch):
    # Stitched models seem far better than they are, so the first fit removes too many units.
    monkeypatch.setattr(search, "_FIT_LOSS_RATIO", 0.02)
    layers = (replace(layer, ms=(5, 5, 5)) for layer in LAYERS)
    group = GroupSpeed("fc1", (0, 1), (1, 0), 0)
    speed = replace(SPEED, pattern="auto", layers=tuple(layers), groups=(group,))

    report = run_optimize(Goal("max_drop", 22), splits, speed=speed).report

    assert report.trials[0].drop > 22
    assert report.trials[-1].sparsity < report.trials[0].sparsity
    assert report.measured.quality.drop.value < 22


def test_unreliable_timings_give_no_speedup(splits, clock):
    clock.problem = "the rounds disagree"
    report = run_optimize(Goal("sparsity", 0.5), splits).report
    assert report.measured.speedup is report.alternatives[0].speedup is None
    assert report.warnings[-1].startswith("The timings are not reliable")


@pytest.mark.parametrize(("int8", "delivered"), [(True, "plain_int8"), (False, "optimized")])
def test_plain_int8_is_delivered_if_it_is_better_and_allowed(int8, delivered, splits, clock):
    clock.plain_int8_ms = 2.0
    speed = replace(SPEED, layers=tuple(replace(x, int8_ms=x.ms * int8) for x in LAYERS))
    result = run_optimize(Goal("max_drop", 10), splits, speed=speed)
    assert result.report.delivered == delivered
    assert any(node.op_type == "MatMulInteger" for node in result.model.graph) == int8
    assert {delivered, result.report.alternatives[0].model} == {"plain_int8", "optimized"}
    assert result.report.warnings[-1].startswith("Plain int8")


@pytest.mark.parametrize("goal", [Goal("sparsity", 0), Goal("max_drop", 1e-9)])
def test_a_plan_that_changes_nothing_is_reported_as_no_gain(goal, splits):
    result = run_optimize(goal, splits)
    assert (result.report.verdict, result.report.delivered) == ("no_gain", "original")
    assert result.report.summary.startswith("Nothing was gained")
    np.testing.assert_array_equal(read_weight(result.model, "fc0"), read_weight(MODEL, "fc0"))


def test_a_given_plan_is_built_exactly_whatever_its_goal(splits):
    plan = Plan((LayerPlan("fc0", 0.75), LayerPlan("fc1", 0.25, "block4")))
    result = run_optimize(Goal("speedup", 1.1), splits, plan=plan)
    assert result.report.plan.layers == plan.layers
    assert [(read_weight(result.model, x.id) == 0).mean() for x in find_layers(MODEL)] == [
        0.75,
        0.25,
    ]


def test_an_expired_time_budget_delivers_a_result(splits):
    report = run_optimize(Goal(), splits, control=SearchControl(time_budget_minutes=1e-9)).report
    assert (report.stopped, report.delivered) == ("time_budget", "original")


def test_an_interrupt_delivers_the_best_result_and_the_next_run_resumes(
    splits, monkeypatch, tmp_path
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    goal, control = Goal("sparsity", 0.6), SearchControl(checkpoint_directory=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Compressor, "fit", raise_interrupt)
        interrupted = run_optimize(goal, splits, control=control).report
    assert (interrupted.stopped, interrupted.verdict) == ("interrupt", "met")

    monkeypatch.delattr(optimize_module, "measure_loss_profile")
    monkeypatch.delattr(Compressor, "stitch")
    resumed = run_optimize(goal, splits, control=control).report
    assert (resumed.stopped, resumed.verdict) == (None, "met")
    assert resumed.measured.quality.loss < interrupted.measured.quality.loss
    assert not list(tmp_path.iterdir())
