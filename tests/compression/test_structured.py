from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from billhook.compression.apply import apply_plan
from billhook.compression.structured.validation import find_structure
from billhook.errors import UserError
from billhook.graph.editing import with_weights
from billhook.graph.inputs import get_input_specs, get_output_specs
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.ort_session import open_session
from billhook.graph.sparsity import compute_zero_mask
from billhook.optimizing.optimize import optimize
from billhook.planning.goal import Goal, Override
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.target import OptimizationTarget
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


def add_linear(builder, x, name, *shape):
    return builder.add_node("MatMul", x, builder.add_weight(name, shape, 1, 0))


def build_attention(fused=None, opset=13, scale_from_shape=False):
    """Four heads of 16, with queries, keys and values made in one of three ways."""
    builder = ModelBuilder("attention")
    builder.opsets = {"": opset}
    x = builder.add_input("x", [2, 5, 32], ["batch", "tokens", 32])
    if fused == "reshape":
        packed = builder.add_node(
            "Reshape", add_linear(builder, x, "qkv", 32, 192), builder.add_ints(0, 0, 3, 4, 16)
        )
        packed = builder.add_node("Transpose", packed, perm=[2, 0, 3, 1, 4])
        q, k, v = (
            builder.add_node("Gather", packed, builder.add_constant(i, np.int64), axis=0)
            for i in range(3)
        )
    else:
        tensors = ["q", "k", "v"]
        if fused == "split":
            packed = builder.add_node(
                "Add", add_linear(builder, x, "qkv", 32, 192), builder.add_parameter(192)
            )
            sizes = {"split": [64] * 3} if opset < 13 else {}
            inputs = [packed] if sizes else [packed, builder.add_ints(64, 64, 64)]
            builder.graph.node.append(
                onnx.helper.make_node("Split", inputs, tensors, axis=2, **sizes)
            )
        else:
            bias = builder.add_parameter(64)
            tensors = [
                builder.add_node("Add", add_linear(builder, x, name, 32, 64), bias)
                for name in tensors
            ]
        heads = builder.add_ints(0, 0, -1, 16)
        q, k, v = (
            builder.add_node("Transpose", builder.add_node("Reshape", p, heads), perm=[0, 2, 1, 3])
            for p in tensors
        )
    keys = builder.add_node("Transpose", k, perm=[0, 1, 3, 2])
    if fused == "folded":
        # PyTorch's exporters fold the heads into the batch for a step, and unfold them again.
        shape = builder.add_node("Shape", keys)
        last_two = builder.add_node("Slice", shape, builder.add_ints(2), builder.add_ints(4))
        folded = builder.add_node(
            "Reshape", keys, builder.add_node("Concat", builder.add_ints(-1), last_two, axis=0)
        )
        keys = builder.add_node("Reshape", folded, shape)
    scores = builder.add_node("MatMul", q, keys)
    if scale_from_shape:
        count = builder.add_node(
            "Gather", builder.add_node("Shape", q), builder.add_constant(1, np.int64)
        )
        scores = builder.add_node("Div", scores, builder.add_node("Cast", count, to=1))
    mixed = builder.add_node("MatMul", builder.add_node("Softmax", scores, axis=3), v)
    merged = builder.add_node(
        "Reshape",
        builder.add_node("Transpose", mixed, perm=[0, 2, 1, 3]),
        builder.add_ints(0, 0, 64),
    )
    builder.add_output(
        builder.add_node("Add", add_linear(builder, merged, "out", 64, 32), x),
        ["batch", "tokens", 32],
    )
    return builder


def build_inverted_residual(gated=False):
    builder = ModelBuilder("mobile")

    def add_conv(x, name, *shape, **attributes):
        bias = [builder.add_node("Identity", builder.add_parameter(shape[0]))] if gated else []
        return builder.add_node(
            "Conv", x, builder.add_weight(name, shape, 1, 0), *bias, **attributes
        )

    stream = add_conv(builder.add_input("x", [2, 3, 6, 6], ["batch", 3, 6, 6]), "stem", 8, 3, 1, 1)
    x = add_conv(stream, "expand", 32, 8, 1, 1)
    x = builder.add_node(
        "Relu",
        builder.add_node("BatchNormalization", x, *(builder.add_parameter(32) for _ in range(4))),
    )
    x = add_conv(x, "depthwise", 32, 1, 3, 3, group=32, pads=[1] * 4)
    x = builder.add_node("PRelu", x, builder.add_parameter(32, 1, 1))
    if gated:
        squeezed = builder.add_node(
            "Relu", add_conv(builder.add_node("GlobalAveragePool", x), "squeeze", 8, 32, 1, 1)
        )
        x = builder.add_node(
            "Mul", x, builder.add_node("Sigmoid", add_conv(squeezed, "excite", 32, 8, 1, 1))
        )
    stream = builder.add_node("Add", stream, add_conv(x, "out", 8, 32, 1, 1))
    builder.add_output(add_conv(stream, "head", 4, 8, 1, 1), ["batch", 4, 6, 6])
    return builder


def prune_units(builder, directory, sparsity=0.5, precision="float"):
    model = builder.load()
    groups = find_structure(model, builder.input_shapes).groups
    layers = (
        LayerPlan(x.id, sparsity * (x.id in groups), "structured", precision)
        for x in find_layers(model)
    )
    result = apply_plan(model, Plan(tuple(layers)), make_random_dataset(builder, model, directory))
    onnx.checker.check_model(ir.to_proto(result), full_check=True)
    assert (get_input_specs(result), get_output_specs(result)) == (
        get_input_specs(model),
        get_output_specs(model),
    )
    return result


def get_layer_shapes(model):
    return {layer.id: layer.shape for layer in find_layers(model)}


@pytest.mark.parametrize(
    ("fused", "opset"), [(None, 13), ("reshape", 13), ("folded", 13), ("split", 13), ("split", 11)]
)
def test_whole_heads_are_removed(fused, opset, tmp_path):
    builder = build_attention(fused, opset)
    result = prune_units(builder, tmp_path)
    feeders = {"qkv": (32, 96)} if fused in ("reshape", "split") else dict.fromkeys("qkv", (32, 32))
    assert get_layer_shapes(result) == feeders | {"out": (32, 32)}
    [output] = open_session(result).run({"x": np.ones((3, 9, 32), np.float32)}).values()
    assert output.shape == (3, 9, 32)


@pytest.mark.parametrize("gated", [False, True])
def test_inner_channels_are_removed_and_the_residual_stream_stays(gated, tmp_path):
    builder = build_inverted_residual(gated)
    assert (
        "residual stream" in find_structure(builder.load(), builder.input_shapes).ungrouped["head"]
    )
    result = prune_units(builder, tmp_path)
    gate = {"squeeze": (4, 16, 1, 1), "excite": (16, 4, 1, 1)} if gated else {}
    assert get_layer_shapes(result) == get_layer_shapes(builder.load()) | gate | {
        "expand": (16, 8, 1, 1),
        "depthwise": (16, 1, 3, 3),
        "out": (8, 16, 1, 1),
    }
    assert compute_output_error(builder.load(), result, builder.generate_feed(seed=99)) < 0.3


def test_a_graph_that_computes_with_its_width_keeps_its_units(tmp_path):
    builder = build_attention(scale_from_shape=True)
    assert "cannot edit" in find_structure(builder.load(), builder.input_shapes).ungrouped["out"]
    samples = make_random_dataset(builder, builder.load(), tmp_path, 4)
    with pytest.raises(UserError, match=r"out cannot be pruned.*cannot edit"):
        apply_plan(builder.load(), Plan((LayerPlan("out", 0.5, "structured"),)), samples)


def test_redundant_units_are_removed_first(tmp_path):
    model = build_mlp(32, 64, 8).load()
    duplicated = np.repeat(read_weight(model, "fc0")[:, :32], 2, axis=1)
    model = with_weights(model, {"fc0": duplicated})
    samples = make_dataset(
        model, tmp_path, {"x": np.random.default_rng(0).standard_normal((2000, 32))}
    )
    result = apply_plan(model, Plan((LayerPlan("fc1", 0.5, "structured"),)), samples)
    assert np.unique(read_weight(result, "fc0"), axis=1).shape == (32, 32)
    assert compute_output_error(model, result, {"x": generate_correlated_features(100, 32)}) < 1e-3


def test_widths_are_multiples_of_the_vector_width():
    group = find_structure(build_mlp(8, 1000, 8).load(), {"x": (1, 8)}).groups["fc1"]
    assert group.widths[0] == 1000
    assert all(width % 16 == 0 for width in group.widths[1:])


def test_structure_and_int8_together(tmp_path):
    result = prune_units(build_inverted_residual(), tmp_path, precision="int8")
    assert {layer.dtype for layer in find_layers(result)} == {"int8"}
    assert get_layer_shapes(result)["out"] == (8, 16, 1, 1)


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_every_edge_case_model_shrinks_or_each_layer_has_a_reason(name, tmp_path):
    builder = build_edge_case_model(name)
    structure = find_structure(builder.load(), builder.input_shapes)
    before = get_layer_shapes(builder.load())
    assert structure.groups.keys() ^ structure.ungrouped.keys() == before.keys()
    result = prune_units(builder, tmp_path)
    open_session(result).run(builder.generate_feed())
    assert all(get_layer_shapes(result)[name] != before[name] for name in structure.groups)
    assert bool(structure.groups) or name not in ("plain_cnn", "keras_nhwc", "contrib_operators")


def test_a_goal_is_met_around_an_excluded_feeder(tmp_path):
    model = build_mlp(32, 128, 128, 8).load()
    splits = split_samples(
        make_dataset(model, tmp_path, {"x": generate_correlated_features(200, 32)})
    )
    goal = Goal("sparsity", 0.3, (Override("fc0", exclude=True),))
    result = optimize(model, goal, splits, OptimizationTarget(pattern="structured", cores=1))
    assert (result.report.verdict, result.speed.runtime) == ("met", "onnxruntime")
    np.testing.assert_array_equal(read_weight(result.model, "fc0"), read_weight(model, "fc0"))
    assert get_layer_shapes(result.model)["fc1"] == (128, 80)


@pytest.mark.parametrize("build_model", [build_attention, partial(build_inverted_residual, True)])
def test_units_zeros_and_int8_are_applied_in_one_pass(build_model, tmp_path):
    builder = build_model()
    model = builder.load()
    layers = (
        LayerPlan(x.id, 0.25, "unstructured", "int8", removed=0.5 * (x.id == "out"))
        for x in find_layers(model)
    )
    samples = make_random_dataset(builder, model, tmp_path)
    result = apply_plan(model, Plan(tuple(layers)), samples)
    units_only = apply_plan(model, Plan((LayerPlan("out", 0.5, "structured"),)), samples)
    assert 2 * np.prod(get_layer_shapes(result)["out"]) == np.prod(get_layer_shapes(model)["out"])
    for layer in find_layers(result):
        assert layer.dtype == "int8"
        assert compute_zero_mask(result, layer).mean() >= 0.245
    errors = [
        compute_output_error(model, x, builder.generate_feed(seed=99)) for x in (result, units_only)
    ]
    assert errors[0] < errors[1] + 0.1


@pytest.mark.parametrize(
    ("build_model", "runtime"),
    [
        (build_attention, "billhook"),
        (build_attention, "onnxruntime"),
        (build_inverted_residual, "onnxruntime"),
    ],
)
def test_a_quality_goal_profiles_the_methods_that_suit_the_runtime(build_model, runtime, tmp_path):
    builder = build_model()
    model = builder.load()
    splits = split_samples(make_random_dataset(builder, model, tmp_path))
    result = optimize(
        model, Goal("max_drop", 30), splits, OptimizationTarget(cores=1, runtime=runtime)
    )
    assert "out" in {group.id for group in result.speed.groups} & {
        group.id for group in result.loss.groups
    }
    assert all(layer.int8_losses for layer in result.loss.layers)
    assert any(len(layer.sparsities) > 1 for layer in result.loss.layers) == (runtime == "billhook")
    assert result.report.measured.runtime in (runtime, "onnxruntime")
    open_session(result.model).run(builder.generate_feed())
