from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from billhook.compression.apply import apply_plan
from billhook.compression.capabilities import find_capabilities
from billhook.errors import UserError
from billhook.graph.inputs import get_input_specs, get_output_specs
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.masks import prune_by_magnitude
from billhook.graph.ort_session import open_session
from billhook.planning.plan import LayerPlan, Plan
from billhook.profiling.magnitude_proxy import MagnitudePruner
from tests.compression.calibration_data import (
    build_mlp,
    compute_output_error,
    generate_correlated_features,
    make_dataset,
    make_random_dataset,
    make_uniform_plan,
)
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model

UNSEEN = {"x": generate_correlated_features(500, 32, seed=1)}


@pytest.fixture
def model():
    return build_mlp(32, 64, 64, 8).load()


@pytest.fixture
def samples(model, tmp_path):
    return make_dataset(model, tmp_path, {"x": generate_correlated_features(1000, 32)})


@pytest.mark.parametrize("name", [name for name in EDGE_CASE_MODELS if "quantized" not in name])
def test_every_edge_case_model_is_pruned_valid_and_accurate(name, tmp_path):
    builder = build_edge_case_model(name)
    model = builder.load()
    before = {layer.id: read_weight(model, layer.id).copy() for layer in find_layers(model)}
    plan = make_uniform_plan(model, 0.7)

    pruned = apply_plan(model, plan, make_random_dataset(builder, model, tmp_path))

    onnx.checker.check_model(ir.serde.serialize_model(pruned))
    assert (get_input_specs(pruned), get_output_specs(pruned)) == (
        get_input_specs(model),
        get_output_specs(model),
    )
    for layer, original in before.items():
        weight = read_weight(pruned, layer)
        np.testing.assert_array_equal(read_weight(model, layer), original)
        assert not weight[original == 0].any()
        assert (weight == 0).sum() == max(round(0.7 * weight.size), (original == 0).sum())
    # On inputs as independent as these, pruning by magnitude is nearly optimal.
    by_magnitude = MagnitudePruner(find_capabilities(model, "unstructured", False, {})).prune(
        plan.layers
    )
    errors = [
        [
            compute_output_error(model, changed, builder.generate_feed(seed=seed))
            for seed in range(8)
        ]
        for changed in (pruned, by_magnitude)
    ]
    assert np.mean(errors[0]) <= 1.25 * np.mean(errors[1]) + 1e-6


def test_a_quantized_model_is_rejected_with_the_reason(tmp_path):
    builder = build_edge_case_model("quantized_qdq")
    model = builder.load()
    with pytest.raises(UserError, match="quantized already"):
        apply_plan(
            model, make_uniform_plan(model, 0.8), make_random_dataset(builder, model, tmp_path)
        )


def test_fitting_is_far_better_than_magnitude_on_unseen_samples(model, samples):
    plan = make_uniform_plan(model, 0.6)
    error = compute_output_error(model, apply_plan(model, plan, samples), UNSEEN)
    assert (
        error
        < compute_output_error(
            model,
            MagnitudePruner(find_capabilities(model, "unstructured", False, {})).prune(plan.layers),
            UNSEEN,
        )
        / 4
    )


def test_dense_layers_compensate_for_a_pruned_one_unless_they_are_excluded(model, samples):
    first, *later = LayerPlan("fc0", 0.85), LayerPlan("fc1", 0), LayerPlan("fc2", 0)
    refitted = apply_plan(model, Plan((first, *later)), samples)
    not_refitted = apply_plan(
        model, Plan((first, *(replace(x, excluded=True) for x in later))), samples
    )
    np.testing.assert_array_equal(read_weight(not_refitted, "fc1"), read_weight(model, "fc1"))
    assert compute_output_error(model, refitted, UNSEEN) < 0.9 * compute_output_error(
        model, not_refitted, UNSEEN
    )


def test_a_branch_compensates_for_the_error_in_the_residual_that_it_is_added_to(tmp_path):
    builder = ModelBuilder()
    x = builder.add_input("x", [1, 32], ["batch", 32])
    skip = builder.add_node("MatMul", x, builder.add_weight("skip", [32, 16], 1, 0))
    builder.add_output(
        builder.add_node(
            "Add", builder.add_node("MatMul", x, builder.add_weight("branch", [32, 16], 1, 0)), skip
        )
    )
    model = builder.load()
    samples = make_dataset(model, tmp_path, {"x": generate_correlated_features(1000, 32)})
    pruned = apply_plan(model, Plan((LayerPlan("skip", 0.95), LayerPlan("branch", 0))), samples)
    assert compute_output_error(model, pruned, UNSEEN) < 0.002


def test_spilling_to_disk_changes_nothing(model, samples):
    plan = make_uniform_plan(model, 0.6)
    spilled = apply_plan(model, plan, samples, memory_bytes=0)
    assert compute_output_error(apply_plan(model, plan, samples), spilled, UNSEEN) == 0


def test_a_tied_lookup_keeps_the_original_table(tmp_path):
    builder = build_edge_case_model("tied_embedding")
    model = builder.load()
    pruned = apply_plan(
        model, make_uniform_plan(model, 0.7), make_random_dataset(builder, model, tmp_path)
    )
    lookup = model.graph[0].outputs[0].name
    before, after = (
        open_session(m, 1, [lookup]).run(builder.generate_feed())[lookup] for m in (model, pruned)
    )
    np.testing.assert_array_equal(after, before)


def test_a_shared_bias_is_unchanged_for_its_other_consumer(tmp_path):
    builder = ModelBuilder()
    x, bias = builder.add_input("x", [1, 32], ["batch", 32]), builder.add_parameter(8)
    for name in ("unchanged", "pruned"):
        builder.add_output(
            builder.add_node("Gemm", x, builder.add_weight(name, [32, 8], 1, 0), bias)
        )
    model = builder.load()
    samples = make_dataset(model, tmp_path, {"x": generate_correlated_features(200, 32)})
    pruned = apply_plan(model, Plan((LayerPlan("pruned", 0.9),)), samples)
    assert compute_output_error(model, pruned, UNSEEN) == 0


def test_blocks_run_along_a_convolutions_input_channels(tmp_path):
    builder = ModelBuilder()
    builder.add_output(
        builder.add_node(
            "Conv",
            builder.add_input("x", [1, 8, 6, 6]),
            builder.add_weight("w", [5, 8, 3, 3], 1, 0),
        )
    )
    model = builder.load()
    plan = make_uniform_plan(model, 0.5, "block4")
    kept = (
        read_weight(apply_plan(model, plan, make_random_dataset(builder, model, tmp_path)), "w")
        != 0
    )
    assert set(kept.reshape(5, 2, 4, 9).sum(axis=2).ravel()) == {0, 4}


def test_a_layer_too_wide_to_refit_loses_the_weights_of_its_low_variance_inputs(tmp_path):
    model = build_mlp(20_000, 4).load()
    x = np.random.default_rng(0).standard_normal((120, 20_000), np.float32)
    x[:, ::2] = 5 + 0.01 * x[:, ::2]
    pruned = apply_plan(
        model, make_uniform_plan(model, 0.5), make_dataset(model, tmp_path, {"x": x[:60]})
    )
    assert not read_weight(pruned, "fc0")[::2].any()
    assert compute_output_error(model, pruned, {"x": x[60:]}) < 0.001


@pytest.mark.parametrize(("op_type", "gate_count"), [("LSTM", 4), ("GRU", 3)])
def test_recurrent_weights_are_fitted_far_better_than_by_magnitude(op_type, gate_count, tmp_path):
    builder = ModelBuilder()
    x = builder.add_node(
        "Transpose", builder.add_input("x", [1, 5, 32], ["batch", 5, 32]), perm=[1, 0, 2]
    )
    weights = [
        builder.add_constant(builder.rng.normal(0, 0.07, (2, 16 * gate_count, width)), name=name)
        for name, width in [("W", 32), ("R", 16)]
    ]
    y = builder.add_node(op_type, x, *weights, hidden_size=16, direction="bidirectional")
    builder.add_output(builder.add_node("Transpose", y, perm=[2, 0, 1, 3]), ["batch", 5, 2, 16])
    model = builder.load()
    sequences = generate_correlated_features(1500, 32).reshape(-1, 5, 32)
    plan = make_uniform_plan(model, 0.6)

    fitted = apply_plan(model, plan, make_dataset(model, tmp_path, {"x": sequences[:200]}))

    assert [(read_weight(fitted, x) == 0).mean() for x in "WR"] == pytest.approx(
        [0.6] * 2, abs=0.001
    )
    fitted_error, magnitude_error = (
        compute_output_error(model, pruned, {"x": sequences[200:]})
        for pruned in (fitted, prune_by_magnitude(model, 0.6))
    )
    assert fitted_error < magnitude_error / 4


def test_a_plan_for_another_model_is_rejected(model, samples):
    with pytest.raises(UserError, match="no layer conv9"):
        apply_plan(model, Plan((LayerPlan("conv9", 0.5),)), samples)
