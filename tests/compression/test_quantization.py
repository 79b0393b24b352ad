from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from billhook.compression.apply import apply_plan
from billhook.compression.capabilities import find_capabilities
from billhook.compression.quantization.ranges import choose_range
from billhook.compression.quantization.rounding import round_weight
from billhook.errors import UserError
from billhook.evaluation.runners import list_available_engines, open_runner
from billhook.graph.inputs import get_input_specs, get_output_specs
from billhook.graph.layers import find_layers
from billhook.graph.ort_session import open_session
from billhook.graph.sparsity import compute_zero_mask
from billhook.optimizing.optimize import optimize
from billhook.ort import make_session_options
from billhook.planning.goal import Goal
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.planner import make_plan
from billhook.planning.profiles import LayerSpeed, SpeedProfile
from billhook.planning.target import OptimizationTarget
from billhook.profiling.loss import profile_loss
from billhook.samples.splits import split_samples
from tests.compression.calibration_data import (
    build_mlp,
    compute_output_error,
    generate_correlated_features,
    make_dataset,
    make_random_dataset,
)
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model

RNG = np.random.default_rng(0)


def quantize_model(builder, model, directory, sparsity=0.0, runtime="billhook"):
    capabilities = find_capabilities(model, "block4", True, builder.input_shapes)
    plan = Plan(
        tuple(
            LayerPlan(x.id, 0 if x.id in capabilities.unprunable else sparsity, "block4", "int8")
            for x in capabilities.quantizable
        )
    )
    return capabilities, apply_plan(
        model, plan, make_random_dataset(builder, model, directory, 48), runtime=runtime
    )


def test_a_range_keeps_zero_exact_and_clips_only_to_reduce_the_error():
    positive = choose_range(np.float32([0, 1, 2, 5.1]))
    assert (positive.zero_point, positive.scale) == (0, pytest.approx(0.02))
    assert choose_range(np.float32([-1, 0.5, 3])).zero_point == 64
    values = RNG.laplace(size=200_000).astype(np.float32)
    assert 0.5 < choose_range(values).scale * 255 / np.ptp(values) < 0.95
    assert choose_range(np.zeros(5, np.float32)).scale > 0


@pytest.mark.parametrize("sparsity", [0, 0.7])
def test_rounding_errors_cancel_and_zeros_stay(sparsity):
    x = generate_correlated_features(2000, 200)
    covariance = np.cov(x.T).astype(np.float32)[None]
    weight = (RNG.standard_normal((1, 30, 200)) * (RNG.random((1, 30, 200)) >= sparsity)).astype(
        "f"
    )
    weight[0, 0] = 0
    plain, compensated = round_weight(weight), round_weight(weight, covariance)
    errors = [
        np.var(x @ (y.dequantize() - weight)[0].T, axis=0).sum() for y in (plain, compensated)
    ]
    assert errors[1] < (0.8 if sparsity else 0.55) * errors[0]
    assert not compensated.values[weight == 0].any()
    assert 2 * 255 * int(np.abs(compensated.values).max()) < 2**15
    assert compensated.scales.min() > 0


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_every_edge_case_model_is_quantized_valid_and_accurate(name, tmp_path):
    builder = build_edge_case_model(name)
    model = builder.load()
    capabilities, quantized = quantize_model(builder, model, tmp_path, runtime="onnxruntime")

    onnx.checker.check_model(ir.to_proto(quantized), full_check=True)
    assert get_input_specs(quantized) == get_input_specs(model)
    assert get_output_specs(quantized) == get_output_specs(model)
    for before, after in zip(find_layers(model), find_layers(quantized), strict=True):
        assert after.id == before.id
        assert after.dtype == (before.dtype if before.id in capabilities.float_only else "int8")
        assert compute_zero_mask(quantized, after).sum() >= compute_zero_mask(model, before).sum()
    errors = [
        compute_output_error(model, quantized, builder.generate_feed(seed=seed))
        for seed in range(100, 108)
    ]
    assert np.median(errors) < 0.02


@pytest.mark.parametrize(
    ("name", "layer", "reason"),
    [
        ("loop_body", "step", "loop"),
        ("quantized_qdq", "fc", "quantized already"),
        ("conv_transpose", "up", "ConvTranspose"),
    ],
)
def test_a_layer_that_cannot_be_int8_is_rejected_with_the_reason(name, layer, reason, tmp_path):
    builder = build_edge_case_model(name)
    samples = make_random_dataset(builder, builder.load(), tmp_path, 4)
    with pytest.raises(UserError, match=f"{layer} cannot run in int8.*{reason}"):
        apply_plan(builder.load(), Plan((LayerPlan(layer, 0, precision="int8"),)), samples)


def test_layers_that_read_one_tensor_quantize_it_once(tmp_path):
    builder = build_edge_case_model("dynamic_attention")
    _, quantized = quantize_model(builder, builder.load(), tmp_path)
    assert Counter(node.op_type for node in quantized.graph)["QuantizeLinear"] == 2


@pytest.mark.parametrize("name", ["plain_cnn", "dynamic_attention", "legacy_ir3"])
def test_every_engine_runs_a_sparse_int8_export_with_equal_outputs(name, tmp_path):
    builder = build_edge_case_model(name)
    _, quantized = quantize_model(builder, builder.load(), tmp_path, sparsity=0.6)
    [expected] = open_session(quantized).run(builder.generate_feed()).values()
    for engine in list_available_engines():
        [actual] = open_runner(quantized, engine.name, cores=1)(builder.generate_feed())
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected), engine.name


def build_model_with_outliers(spread):
    """Build two layers. The second has one input that is `spread` times wider than the rest."""
    builder = ModelBuilder()
    x = builder.add_input("x", [1, 32], ["batch", 32])
    x = builder.add_node(
        "Mul",
        builder.add_node("MatMul", x, builder.add_weight("robust", [32, 32], 1, 0)),
        spread(builder, x),
    )
    weight = builder.draw_weight("sensitive", [32, 8], 1, 0) * np.r_[0.01, np.ones(31)][:, None]
    builder.add_output(
        builder.add_node(
            "MatMul", x, builder.add_constant(weight, name="sensitive"), out="embedding"
        )
    )
    return builder


def test_an_outlier_channel_is_scaled_down_first(tmp_path):
    model = build_model_with_outliers(
        lambda builder, x: builder.add_constant(np.r_[100, np.ones(31)])
    ).load()
    samples = make_dataset(model, tmp_path, {"x": generate_correlated_features(400, 32)})
    plan = Plan(tuple(LayerPlan(name, 0, precision="int8") for name in ("robust", "sensitive")))
    result = apply_plan(model, plan, samples)
    assert Counter(node.op_type for node in result.graph)["Mul"] == 2
    assert (
        compute_output_error(model, result, {"x": generate_correlated_features(200, 32, seed=1)})
        < 2e-3
    )


def test_the_planner_leaves_a_sensitive_layer_in_float(tmp_path):
    # A few samples are in a range of their own, which no scaling of channels can help.
    builder = build_model_with_outliers(
        lambda builder, x: builder.add_node("Exp", builder.add_node("ReduceMax", x, axes=[1]))
    )
    model = builder.load()
    samples = make_dataset(model, tmp_path, {"x": generate_correlated_features(400, 32)})
    loss = profile_loss(model, samples, OptimizationTarget(int8=True))
    robust, sensitive = (layer.int8_losses[0] for layer in loss.layers)
    assert sensitive > 30 * robust > 0

    halved = LayerSpeed("robust", (0.0,), (1.0,), (0.0,), (0.5,))
    layers = (halved, replace(halved, id="sensitive"))
    speed = SpeedProfile("billhook", "block4", "", 1, {}, 2.0, 2.0, 0.0, layers)
    plan = make_plan(Goal("max_drop", loss.predict_drop(5 * robust)), speed, loss)
    assert [layer.precision for layer in plan.layers] == ["int8", "float"]


def test_later_layers_keep_their_float_weights_unless_planned(tmp_path):
    model = build_mlp(32, 64, 8).load()
    samples = make_dataset(model, tmp_path, {"x": generate_correlated_features(500, 32)})
    plan = Plan((LayerPlan("fc0", 0.5, "block4", "int8"), LayerPlan("fc1", 0)))
    result = apply_plan(model, plan, samples)
    first, second = find_layers(result)
    assert (first.dtype, second.dtype) == ("int8", "float32")
    assert compute_zero_mask(result, first).T.reshape(-1, 4).all(axis=1).mean() >= 0.5
    assert (
        compute_output_error(model, result, {"x": generate_correlated_features(200, 32, seed=1)})
        < 0.1
    )


def test_onnxruntime_runs_a_residual_network_entirely_in_integers(tmp_path):
    builder = ModelBuilder()

    def add_conv(x, name):
        return builder.add_node(
            "Conv",
            x,
            builder.add_weight(name, [8, 8, 3, 3], 1, 0),
            builder.add_parameter(8),
            pads=[1] * 4,
        )

    x = builder.add_node("Relu", add_conv(builder.add_input("x", [1, 8, 6, 6]), "stem"))
    x = builder.add_node(
        "Relu",
        builder.add_node(
            "Add", x, add_conv(builder.add_node("Relu", add_conv(x, "first")), "second")
        ),
    )
    builder.add_output(builder.add_node("GlobalAveragePool", add_conv(x, "head")))
    _, quantized = quantize_model(builder, builder.load(), tmp_path, runtime="onnxruntime")
    options = make_session_options(1)
    options.optimized_model_filepath = str(tmp_path / "as_run.onnx")
    open_session(quantized, options=options)
    operators = Counter(node.op_type for node in onnx.load(tmp_path / "as_run.onnx").graph.node)
    assert (operators["QLinearConv"], operators["QLinearAdd"]) == (4, 1)
    assert compute_output_error(builder.load(), quantized, builder.generate_feed(seed=99)) < 0.01


def test_optimize_says_which_layers_stay_in_float_and_fails_if_all_do(tmp_path):
    target = OptimizationTarget(int8=True, cores=1, runtime="onnxruntime")
    left_weight = ModelBuilder()
    operands = left_weight.add_weight("w", [4, 8]), left_weight.add_input("x", [8, 2])
    left_weight.add_output(left_weight.add_node("MatMul", *operands))
    with pytest.raises(UserError, match=r"No layer can be int8.*left operand"):
        optimize(left_weight.load(), Goal("sparsity", 0), None, target)
    builder = build_edge_case_model("conv_transpose")
    model = builder.load()
    splits = split_samples(make_random_dataset(builder, model, tmp_path))
    result = optimize(model, Goal("sparsity", 0), splits, target)
    assert [layer.dtype for layer in find_layers(result.model)] == ["float32", "int8"]
    assert (
        "Not in int8, as runtimes have no int8 kernel for ConvTranspose: up." in result.report.notes
    )


@pytest.mark.parametrize("runtime", ["billhook", "onnxruntime"])
@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu"])
def test_a_depthwise_layer_gets_a_scale_for_each_channel(activation, runtime, tmp_path):
    # The channel ranges differ by a factor of 100, which the depthwise weights undo.
    builder, gains = ModelBuilder(), np.geomspace(1, 100, 16).reshape(-1, 1, 1, 1)
    expand = builder.add_constant(
        builder.draw_weight("expand", [16, 8, 1, 1], 1, 0) * gains, name="expand"
    )
    depthwise = builder.draw_weight("depthwise", [16, 1, 3, 3], 1, 0) / gains
    x = builder.add_node(
        activation, builder.add_node("Conv", builder.add_input("x", [1, 8, 8, 8]), expand)
    )
    builder.add_output(
        builder.add_node("Conv", x, builder.add_constant(depthwise, name="depthwise"), group=16)
    )
    _, quantized = quantize_model(builder, builder.load(), tmp_path, runtime=runtime)
    # The error is about 0.002 with the scales, varying with the thread count, and 0.02 without.
    assert compute_output_error(builder.load(), quantized, builder.generate_feed(seed=99)) < 4e-3
    is_folded = (activation, runtime) == ("Relu", "onnxruntime")
    assert any(node.op_type == "Mul" for node in quantized.graph) != is_folded
