import numpy as np
import pytest

from billhook import documents
from billhook.compression.apply import apply_plan
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.target import OptimizationTarget
from billhook.profiling.loss import profile_loss
from tests.compression.calibration_data import (
    build_mlp,
    compute_output_error,
    generate_correlated_features,
    make_dataset,
    make_random_dataset,
)
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_every_edge_case_model_gets_increasing_losses_or_a_reason(name, tmp_path):
    builder = build_edge_case_model(name)
    model = builder.load()
    profile = profile_loss(
        model, make_random_dataset(builder, model, tmp_path, 8), OptimizationTarget()
    )
    documents.write(profile, tmp_path / "loss.json")
    assert {x.id: (x.weights, x.zeros) for x in profile.layers} == {
        layer: (counts["elements"], counts["zeros"]) for layer, counts in builder.weights.items()
    }
    for layer in profile.layers:
        assert bool(layer.reason) == ("quantized" in name)
        assert list(layer.losses) == sorted(layer.losses)


def test_losses_follow_each_layers_real_effect_on_the_output(tmp_path):
    builder = ModelBuilder()
    x = builder.add_input("x", [1, 32], ["batch", 32])
    branches = [
        builder.add_node(
            "Mul",
            builder.add_node("MatMul", x, builder.add_weight(name, [32, 32], 1, 0)),
            builder.add_constant(gain),
        )
        for name, gain in [("large", 1.0), ("small", 0.1)]
    ]
    builder.add_output(builder.add_node("Sum", *branches, out="boxes"), ["batch", 32])
    model = builder.load()
    samples = make_dataset(model, tmp_path, {"x": generate_correlated_features(400, 32)})

    for layer in profile_loss(model, samples, OptimizationTarget()).layers:
        pruned = apply_plan(model, Plan((LayerPlan(layer.id, 0.9),)), samples)
        measured = compute_output_error(
            model, pruned, {"x": generate_correlated_features(400, 32, seed=1)}
        )
        assert measured / 2 < layer.losses[layer.sparsities.index(0.9)] < measured * 2


def test_an_outlier_output_does_not_hide_the_loss_of_removing_units(tmp_path):
    builder = ModelBuilder()
    x = builder.add_input("x", [1, 32], ["batch", 32])
    hidden = builder.add_node(
        "Tanh", builder.add_node("MatMul", x, builder.add_weight("up", [32, 64], 1, 0))
    )
    # Output 0 copies unit 0 with a large factor. It is easy to keep, and the model ignores it.
    down = builder.draw_weight("down", [64, 128], 1, 0)
    down[:, 0] = 1e4 * np.eye(64)[0]
    y = builder.add_node("MatMul", hidden, builder.add_constant(down, name="down"))
    y = builder.add_node("Mul", y, builder.add_constant(np.r_[0, np.ones(127)]), out="boxes")
    builder.add_output(y, ["batch", 128])
    model = builder.load()
    samples = make_dataset(model, tmp_path, {"x": generate_correlated_features(600, 32)})

    profile = profile_loss(model, samples, OptimizationTarget(pattern="auto", int8=False))

    [group], consumer = profile.groups, profile.layers[1]
    assert group.removed[-1] == 0.75
    assert group.losses[-1] > consumer.losses[consumer.sparsities.index(0.7)]


def test_a_profile_without_samples_is_marked_as_an_estimate():
    profile = profile_loss(build_mlp(32, 16).load(), None, OptimizationTarget())
    assert (profile.basis, profile.drops) == ("weights", ())
    assert 0 < profile.layers[0].losses[1] < profile.layers[0].losses[-1] <= 1


def test_a_layer_that_does_not_fit_the_pattern_has_a_reason():
    first, second = profile_loss(
        build_mlp(30, 16, 4).load(), None, OptimizationTarget(pattern="2:4")
    ).layers
    assert "multiple of 4" in first.reason
    assert second.sparsities == (0, 0.5)


def test_wrong_answers_make_a_change_cheaper_in_accuracy_than_in_agreement(tmp_path):
    model, x = build_mlp(32, 4).load(), generate_correlated_features(300, 32)
    scores = x @ model.graph.initializers["fc0"].const_value.numpy()
    labels = (scores + np.random.default_rng(0).normal(0, scores.std(), scores.shape)).argmax(1)
    agreement, accuracy = (
        profile_loss(
            model, make_dataset(model, tmp_path, arrays), OptimizationTarget()
        ).predict_drop(0.05)
        for arrays in ({"x": x}, {"x": x, "labels": labels})
    )
    assert 0 < accuracy < agreement
