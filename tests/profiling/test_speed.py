from dataclasses import replace

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.planning.target import OptimizationTarget
from billhook.profiling.speed import profile_speed, summarize_repetitions
from billhook.runtime import Engine
from tests.compression.calibration_data import build_mlp
from tests.models.edge_cases import build_edge_case_model


def test_each_layer_is_timed_at_ten_sparsities_at_the_chosen_shape():
    profile = profile_speed(
        build_mlp(64, 128, 32).load(), OptimizationTarget({"x": (48, 64)}, cores=1)
    )
    assert (profile.shapes, profile.cores, profile.runtime) == ({"x": (48, 64)}, 1, "billhook")
    assert [(x.id, len(x.ms), len(x.spread_ms)) for x in profile.layers] == [
        ("fc0", 10, 10),
        ("fc1", 10, 10),
    ]
    assert profile.dense_ms == pytest.approx(
        profile.fixed_ms + sum(x.ms[0] for x in profile.layers)
    )


@pytest.mark.parametrize("name", ["plain_cnn", "dynamic_attention", "awkward_names"])
def test_in_onnxruntime_fused_nodes_are_traced_to_their_layers(name):
    profile = profile_speed(
        build_edge_case_model(name).load(), OptimizationTarget(runtime="onnxruntime")
    )
    assert all(layer.sparsities == (0,) and layer.ms[0] > 0 for layer in profile.layers)


def test_more_cores_than_there_are_is_rejected():
    with pytest.raises(UserError, match="only"):
        profile_speed(build_mlp(8, 8).load(), OptimizationTarget(cores=10_000))


def test_noise_does_not_make_a_layer_slower_at_a_higher_sparsity():
    ms, spread = summarize_repetitions([np.full(3, value) for value in (10.0, 8.0, 9.0, 5.0)])
    assert ms == (10, 8.5, 8.5, 5)
    assert spread == (0, 0.5, 0.5, 0)


def test_a_timer_that_measures_nothing_is_an_error(monkeypatch):
    profile = Engine.profile

    def profile_with_zero_times(*arguments):
        return [replace(x, seconds=(0.0,) * len(x.seconds)) for x in profile(*arguments)]

    monkeypatch.setattr(Engine, "profile", profile_with_zero_times)
    with pytest.raises(UserError, match="0 ms"):
        profile_speed(build_mlp(8, 8).load(), OptimizationTarget(cores=1))


def test_the_auto_pattern_times_each_weight_format_and_each_group():
    target = OptimizationTarget({"x": (16, 64)}, cores=1, pattern="auto")
    profile = profile_speed(build_mlp(64, 128, 32).load(), target)
    for layer in profile.layers:
        for curve in layer.curves:
            assert len(curve) == len(layer.sparsities) == len(layer.int8_block4_spread_ms)
            assert list(curve) == sorted(curve, reverse=True)
    [group] = profile.groups
    assert (group.id, group.scales[0]) == ("fc1", 1)
