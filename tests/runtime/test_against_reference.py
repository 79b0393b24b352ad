"""Whole graphs produce the same outputs as in ONNX Runtime."""

import numpy as np
import onnx
import pytest
import scipy.special

from billhook.kernels.expression import STORED_TYPES
from tests.compiler.step_recording import record_gemm_steps
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model
from tests.runtime.random_graphs import RandomGraph, RandomQuantizedGraph, build_discrete_graph
from tests.runtime.reference import (
    TARGETS,
    assert_matches_reference,
    compile_for_target,
    get_kernel_names,
    parametrize_targets,
)

TARGETS_BY_LANE_COUNT = {target.lane_count: target for target in TARGETS.values()}


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_edge_case_models(name):
    net = build_edge_case_model(name)
    # 1% of that model's accumulators are ties between two quantization levels.
    tolerance = 0.01 if name == "quantized_qdq" else 1e-5
    assert_matches_reference(net.load(), net.generate_feed(), native=False, tolerance=tolerance)


@pytest.mark.parametrize("lane_count", TARGETS_BY_LANE_COUNT)
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed, lane_count):
    net = RandomGraph(1000 * lane_count + seed).net
    assert_matches_reference(
        net.load(), net.generate_feed(), TARGETS_BY_LANE_COUNT[lane_count], tolerance=1e-4
    )


@pytest.mark.parametrize("seed", range(30))
def test_random_quantized_graphs(seed):
    net = RandomQuantizedGraph(seed).net
    assert_matches_reference(net.load(), net.generate_feed())


@pytest.mark.parametrize("row_count", [2, 4])
def test_packing_row_major_int8_is_not_mistaken_for_interleaving(row_count):
    net = ModelBuilder()
    x = net.add_input("x", [row_count, 64], dtype=np.uint8, bounds=(0, 255))
    weight = net.add_constant(net.rng.integers(-64, 65, (64, 8)), np.int8)
    net.add_output(net.add_node("MatMulInteger", x, weight), dtype=np.int32)
    assert_matches_reference(net.load(), net.generate_feed())


@pytest.mark.parametrize("seed", range(6))
def test_discrete_results_of_random_arithmetic(seed):
    net = build_discrete_graph(seed)
    assert_matches_reference(net.load(), net.generate_feed(), tolerance=0)


def build_residual_block(batch_size, side):
    net = ModelBuilder()
    x = net.add_input("x", [batch_size, 40, side, side])
    x = residual = net.add_node("Conv", x, net.add_weight("a", [200, 40, 1, 1], sparsity=0.9))
    x = net.add_node(
        "Relu", net.add_node("Conv", x, net.add_weight("b", [36, 200, 1, 1], sparsity=0))
    )
    x = net.add_node("Conv", x, net.add_weight("c", [36, 36, 3, 3], sparsity=0.7), pads=[1] * 4)
    x = net.add_node(
        "Conv", x, net.add_weight("d", [200, 36, 1, 1], sparsity=0.8), net.add_parameter(200)
    )
    x = net.add_node("Relu", net.add_node("Add", x, residual))
    net.add_output(net.add_node("Conv", x, net.add_weight("e", [1700, 200, 1, 1], sparsity=0.95)))
    return net


def build_encoder_layer(batch_size, token_count, width=48):
    """LayerNorm and GELU are decomposed, as in older opsets."""
    net = ModelBuilder()
    x, mask = (
        net.add_input("x", [batch_size, token_count, width]),
        net.add_input("mask", [batch_size, 1, 1, token_count]),
    )

    def add_linear(source, inputs, outputs):
        weight = net.add_weight(f"w{len(net.weights)}", [inputs, outputs], sparsity=0.7)
        return net.add_node(
            "Add", net.add_node("MatMul", source, weight), net.add_parameter(outputs)
        )

    def add_head_projection(order):
        split = net.add_node("Reshape", add_linear(x, width, width), net.add_ints(0, 0, 3, -1))
        return net.add_node("Transpose", split, perm=order)

    scores = net.add_node(
        "MatMul", add_head_projection([0, 2, 1, 3]), add_head_projection([0, 2, 3, 1])
    )
    probabilities = net.add_node(
        "Softmax", net.add_node("Add", net.add_node("Div", scores, net.add_constant(4)), mask)
    )
    merged = net.add_node(
        "Transpose",
        net.add_node("MatMul", probabilities, add_head_projection([0, 2, 1, 3])),
        perm=[0, 2, 1, 3],
    )
    x = net.add_node(
        "Add", add_linear(net.add_node("Reshape", merged, net.add_ints(0, 0, -1)), width, width), x
    )
    centered = net.add_node("Sub", x, net.add_node("ReduceMean", x, axes=[-1]))
    variance = net.add_node(
        "ReduceMean", net.add_node("Pow", centered, net.add_constant(2)), axes=[-1]
    )
    x = net.add_node(
        "Div", centered, net.add_node("Sqrt", net.add_node("Add", variance, net.add_constant(1e-5)))
    )
    inner = add_linear(x, width, 4 * width)
    shifted_erf = net.add_node(
        "Add",
        net.add_node("Erf", net.add_node("Div", inner, net.add_constant(2**0.5))),
        net.add_constant(1),
    )
    gelu = net.add_node("Mul", net.add_node("Mul", inner, shifted_erf), net.add_constant(0.5))
    net.add_output(net.add_node("Add", add_linear(gelu, 4 * width, width), x))
    return net


@pytest.mark.parametrize("lane_count", TARGETS_BY_LANE_COUNT)
@pytest.mark.parametrize(("batch_size", "side"), [(1, 1), (1, 7), (1, 14), (3, 9), (8, 17)])
def test_a_residual_block_is_a_step_for_each_layer(batch_size, side, lane_count):
    net = build_residual_block(batch_size, side)
    engine = assert_matches_reference(
        net.load(), net.generate_feed(), TARGETS_BY_LANE_COUNT[lane_count]
    )
    assert len(get_kernel_names(engine, net.generate_feed())) == 5


@pytest.mark.parametrize("lane_count", TARGETS_BY_LANE_COUNT)
@pytest.mark.parametrize(("batch_size", "token_count"), [(1, 33), (1, 128), (1, 150), (3, 70)])
def test_an_encoder_layer_is_fused(batch_size, token_count, lane_count):
    net = build_encoder_layer(batch_size, token_count)
    engine = assert_matches_reference(
        net.load(), net.generate_feed(), TARGETS_BY_LANE_COUNT[lane_count]
    )
    expected = ["sparse"] * 6 + ["attention", "reduction"]
    assert sorted(get_kernel_names(engine, net.generate_feed())) == sorted(expected)


def test_a_residual_stream_that_starts_as_a_transposed_convolution_is_fused():
    net = ModelBuilder()
    net.opsets[""] = 17
    x = net.add_node(
        "Conv", net.add_input("x", [1, 6, 40]), net.add_weight("w", [24, 6, 1], sparsity=0)
    )
    x = net.add_node("Transpose", x, perm=[0, 2, 1])
    for index in range(2):
        normalized = net.add_node("LayerNormalization", x, net.add_parameter(24))
        weight = net.add_weight(f"w{index}", [24, 24], sparsity=0)
        x = net.add_node("Add", x, net.add_node("MatMul", normalized, weight))
    net.add_output(x)
    engine = assert_matches_reference(net.load(), net.generate_feed())
    assert get_kernel_names(engine, net.generate_feed()) == ["dense", *["reduction", "dense"] * 2]


def test_channels_last_costs_no_copies_between_layers():
    net = ModelBuilder()
    x = net.add_input("x", [2, 20, 20, 3])
    for index, channels in enumerate([3, 8, 8]):
        x = net.add_node("Transpose", x, perm=[0, 3, 1, 2])
        x = net.add_node("Conv", x, net.add_weight(f"w{index}", [8, channels, 3, 3], sparsity=0))
        x = net.add_node(
            "Relu",
            net.add_node(
                "Add", net.add_node("Transpose", x, perm=[0, 2, 3, 1]), net.add_parameter(8)
            ),
        )
    net.add_output(x)
    engine = assert_matches_reference(net.load(), net.generate_feed())
    steps = engine.profile(net.generate_feed(), 1)
    assert [step.op_type for step in steps] == ["Conv", "Conv", "Conv", "Copy"]


@parametrize_targets
@pytest.mark.parametrize(
    "operator", ["Exp", "Log", "Erf", "Tanh", "Sigmoid", "Softplus", "Round", "Sin", "Cos"]
)
def test_transcendental_functions_over_the_float32_range(operator, target):
    sizes = np.geomspace(1e-30, 1e30, 2001)
    x = np.float32([*sizes, *-sizes, *np.linspace(-90, 90, 2001), 0, 2.5, np.inf, -np.inf, np.nan])
    net = ModelBuilder()
    net.add_output(net.add_node(operator, net.add_input("x", x.shape)))
    exact = {
        "Sigmoid": scipy.special.expit,
        "Softplus": lambda x: np.logaddexp(x, 0),
        "Erf": scipy.special.erf,
    }.get(operator) or getattr(np, operator.lower())
    with np.errstate(all="ignore"):
        expected = np.float32(exact(np.float64(x)))
    actual = compile_for_target(net.load(), target).run([x])[0]
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize("source", STORED_TYPES)
def test_casts(source):
    net = ModelBuilder()
    x = net.add_input("x", [37], dtype=source, bounds=(0, 100))
    for dtype in STORED_TYPES:
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        net.add_output(net.add_node("Cast", x, to=code), dtype=dtype)
    assert_matches_reference(net.load(), {"x": np.arange(0, 111, 3.01).astype(source)})


@pytest.mark.parametrize("channels_last", [False, True])
def test_zero_padding_is_folded_into_the_convolution(channels_last):
    net = ModelBuilder()
    x = net.add_input("x", [2, 9, 10, 11])
    if channels_last:
        x = net.add_node(
            "Transpose",
            net.add_node("Pad", x, net.add_ints(0, 0, 2, 0, 0, 1, 1, 0)),
            perm=[0, 3, 1, 2],
        )
    else:
        x = net.add_node("Pad", x, net.add_ints(0, 0, 0, 2, 0, 0, 1, 1))
    weight = net.add_weight("w", [5, 11 if channels_last else 9, 3, 3], sparsity=0)
    net.add_output(net.add_node("Conv", x, weight, strides=[2, 1], pads=[1, 0, 0, 1]))
    engine = assert_matches_reference(net.load(), net.generate_feed())
    assert not any(step.op_type == "Pad" for step in engine.profile(net.generate_feed(), 1))


@pytest.mark.parametrize("outputs_all_tokens", [False, True])
def test_the_last_layers_run_only_on_the_tokens_that_are_read(outputs_all_tokens, monkeypatch):
    steps = record_gemm_steps(monkeypatch)
    net = build_encoder_layer(2, 70)
    hidden = net.graph.output[0].name if outputs_all_tokens else net.graph.output.pop().name
    net.add_output(net.add_node("Gather", hidden, net.add_constant(-1, np.int64), axis=1))
    assert_matches_reference(net.load(), net.generate_feed())
    column_counts = [step.axes[-1].extent for step in steps]
    assert column_counts.count(2) == (0 if outputs_all_tokens else 4)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("part", [(0, 1, 1), (1, 6, 2), (5, 0, -2)])
def test_slice_pushdown_through_views_and_a_matmul_of_a_tensor_with_itself(axis, part):
    net = ModelBuilder()
    x = net.add_node("Tanh", net.add_input("x", [2, 3, 6, 6]))
    x = net.add_node("Transpose", net.add_node("MatMul", x, x), perm=[2, 0, 1, 3])
    x = net.add_node("Reshape", x, net.add_constant([6, 6, 6], np.int64))
    start, stop, step = (net.add_constant([bound], np.int64) for bound in part)
    net.add_output(net.add_node("Slice", x, start, stop, net.add_constant([axis], np.int64), step))
    assert_matches_reference(net.load(), net.generate_feed())


def test_a_gemm_plus_the_transpose_of_another_runs_natively():
    net = ModelBuilder()
    x = net.add_input("x", [5, 5])
    first, second = (net.add_node("MatMul", x, net.add_weight(name, [5, 5])) for name in "ab")
    net.add_output(net.add_node("Add", first, net.add_node("Transpose", second)))
    assert_matches_reference(net.load(), net.generate_feed())


@parametrize_targets
@pytest.mark.parametrize(
    ("batch_size", "channels", "outputs", "height", "width", "pads"),
    [
        (1, 70, 77, 27, 30, [1, 1, 1, 1]),
        (3, 66, 70, 14, 14, [1, 1, 1, 1]),
        (2, 32, 25, 10, 23, [0, 2, 0, 1]),
        (1, 24, 24, 7, 301, [2, 0, 1, 0]),
        (1, 40, 48, 200, 15, [1, 1, 1, 1]),
    ],
)
def test_winograd_convolutions(target, batch_size, channels, outputs, height, width, pads):
    net = ModelBuilder()
    x = net.add_node("Relu", net.add_input("x", [batch_size, channels, height, width]))
    weight = net.add_weight("w", [outputs, channels, 3, 3], sparsity=0)
    net.add_output(
        net.add_node("Relu", net.add_node("Conv", x, weight, net.add_parameter(outputs), pads=pads))
    )
    engine = assert_matches_reference(net.load(), net.generate_feed(), target)
    assert "winograd" in get_kernel_names(engine, net.generate_feed())
