"""Lowering preserves discrete results, NaN, and the meaning of each operator version."""

import itertools

import numpy as np
import onnx
import pytest

from billhook.compiler.binding_time import analyze_binding_times
from billhook.compiler.lowering.support import find_unsupported_nodes
from billhook.errors import UserError
from billhook.graph.ort_session import open_session
from tests.compiler.step_recording import record_gemm_steps
from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference, compile_for_target

INT64 = onnx.TensorProto.INT64


def assert_matches_exactly(net, feed):
    assert_matches_reference(net.load(), feed, tolerance=0)


@pytest.mark.parametrize(
    ("operator", "divisor"), [("Floor", 41), ("Ceil", 7), ("Round", 14), ("Cast", 47)]
)
def test_division_by_a_constant_is_correctly_rounded(operator, divisor):
    net = ModelBuilder()
    quotient = net.add_node("Div", net.add_input("x", [4000]), net.add_constant(divisor))
    if operator == "Cast":
        net.add_output(net.add_node("Cast", quotient, to=INT64), dtype=np.int64)
    else:
        net.add_output(net.add_node(operator, quotient))
    assert_matches_exactly(net, {"x": np.arange(4000, dtype=np.float32)})


def test_division_by_a_square_root_is_correctly_rounded():
    net = ModelBuilder()
    root = net.add_node("Sqrt", net.add_input("square", [1]))
    net.add_output(net.add_node("Floor", net.add_node("Div", net.add_input("x", [99]), root)))
    feed = {"x": np.arange(99, dtype=np.float32) * 41, "square": np.float32([41 * 41])}
    assert_matches_exactly(net, feed)


@pytest.mark.parametrize("operator", ["ReduceMean", "GlobalAveragePool", "AveragePool"])
def test_the_mean_of_ones_is_one(operator):
    net = ModelBuilder()
    attributes = {"ReduceMean": {"axes": [2]}, "AveragePool": {"kernel_shape": [41]}}
    mean = net.add_node(operator, net.add_input("x", [2, 3, 41]), **attributes.get(operator, {}))
    net.add_output(net.add_node("GreaterOrEqual", mean, net.add_constant(1)), dtype=bool)
    assert compile_for_target(net.load()).run([np.ones((2, 3, 41), np.float32)])[0].all()


def test_a_product_is_rounded_before_it_is_added():
    net = ModelBuilder()
    x, seven = net.add_input("x", [500]), net.add_constant(7)
    restored = net.add_node("Mul", net.add_node("Div", x, seven), seven)
    net.add_output(net.add_node("Floor", net.add_node("Sub", restored, x)))
    assert_matches_exactly(net, {"x": np.arange(500, dtype=np.float32)})


def test_integer_division_never_traps():
    net = ModelBuilder()
    a, b = (net.add_input(name, [4], dtype=np.int32) for name in "ab")
    net.add_output(net.add_node("Div", a, b), dtype=np.int32)
    feed = {"a": np.int32([-(2**31), -7, 7, 5]), "b": np.int32([-1, 2, -2, 0])}
    assert compile_for_target(net.load()).run(feed)[0].tolist() == [-(2**31), -3, -3, 0]


@pytest.mark.parametrize("transpose_a", [0, 1])
def test_gemm_29_contracts_the_last_axes_of_a_batch(transpose_a):
    net = ModelBuilder()
    net.opsets[""], weight = 29, net.draw_weight("w", [4, 4], 1)
    x = net.add_input("x", [2, 4, 4])
    net.add_output(net.add_node("Gemm", x, net.add_constant(weight), transA=transpose_a))
    x = net.generate_feed()["x"]
    [actual] = compile_for_target(net.load()).run([x])
    np.testing.assert_allclose(actual, (x.mT if transpose_a else x) @ weight, atol=1e-6)


@pytest.mark.parametrize(
    ("operator", "opsets", "attributes", "reason"),
    [
        ("Relu", {"": 40}, {}, "opset 40 is unsupported"),
        ("Relu", {"": 14}, {"threshold": 1.0}, "no attributes ['threshold']"),
        ("Gelu", {"": 13}, {}, "not defined in opset 13"),
        (
            "QLinearAdd",
            {"com.microsoft": 2},
            {"domain": "com.microsoft"},
            "version 2 is unsupported",
        ),
    ],
)
def test_an_unknown_operator_version_is_not_compiled(operator, opsets, attributes, reason):
    net = ModelBuilder()
    net.add_output(net.add_node(operator, net.add_input("x", [4]), **attributes))
    model = net.load()
    model.opset_imports.update(opsets)
    [actual] = find_unsupported_nodes(model, analyze_binding_times(model.graph)).values()
    assert reason in actual


@pytest.mark.parametrize("mask_type", [bool, np.float32])
def test_attention_propagates_nan_and_zeroes_only_fully_masked_rows(mask_type):
    net = ModelBuilder()
    net.opsets[""] = 23
    inputs = [net.add_input(name, [1, 2, 5, 8]) for name in "qkv"]
    net.add_output(net.add_node("Attention", *inputs, net.add_input("m", [5, 5], dtype=mask_type)))
    feed, is_visible = net.generate_feed(), np.tri(5, k=-1, dtype=bool)
    feed["m"] = is_visible if mask_type is bool else np.float32(np.where(is_visible, 0, -np.inf))
    feed["q"][0, 1, 3, 0] = np.nan
    [actual] = compile_for_target(net.load()).run(feed)
    assert not actual[:, :, 0].any()
    assert np.isnan(actual[0, 1, 3]).all()
    assert np.isnan(actual).sum() == 8


@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("nearest_mode", ["round_prefer_floor", "round_prefer_ceil"])
def test_nearest_resize_breaks_ties_as_onnx_runtime_does(mode, nearest_mode):
    net = ModelBuilder()
    attributes = {"coordinate_transformation_mode": mode, "nearest_mode": nearest_mode}
    for input_size in (7, 14, 18):
        x = net.add_input(f"x{input_size}", [input_size])
        for size in (1, 2, 4, 19, 21, 31, 38, 39, 57):
            net.add_output(net.add_node("Resize", x, "", "", net.add_ints(size), **attributes))
    assert_matches_exactly(net, net.generate_feed())


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("height_scale", [1, 2])
def test_resize_by_a_scale_that_keeps_the_size(mode, height_scale):
    net = ModelBuilder()
    scales = net.add_constant([1, 1, height_scale, 1.1])
    net.add_output(net.add_node("Resize", net.add_input("x", [1, 1, 8, 8]), "", scales, mode=mode))
    assert_matches_reference(net.load(), net.generate_feed())


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_arg_min_max_with_ties_and_nan(dtype):
    net = ModelBuilder()
    x = net.add_input("x", [37, 70], dtype=dtype, bounds=(-3, 3))
    for operator, axis, last in itertools.product(["ArgMax", "ArgMin"], [0, 1], [0, 1]):
        index = net.add_node(operator, x, axis=axis, select_last_index=last, keepdims=last)
        net.add_output(index, dtype=np.int64)
    feed = net.generate_feed()
    if dtype == np.float32:
        feed["x"][5], feed["x"][0, 9], feed["x"][7, 7] = np.nan, np.nan, np.nan
    assert_matches_exactly(net, feed)


@pytest.mark.parametrize(
    ("operator", "indexes"), [("GatherND", [[0, 4]]), ("GatherElements", [[-4, 0, 0, 0]])]
)
def test_a_gather_index_outside_its_own_axis_is_an_error(operator, indexes):
    net = ModelBuilder()
    inputs = net.add_input("x", [3, 4]), net.add_input("i", np.shape(indexes), dtype=np.int64)
    net.add_output(net.add_node(operator, *inputs))
    with pytest.raises(UserError, match="index"):
        compile_for_target(net.load()).run([np.ones((3, 4), np.float32), np.int64(indexes)])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 7), (2, 3, 9, 7)]),
        ("bsnh,nhd->bsd", [(2, 5, 3, 4), (3, 4, 6)]),
        ("...ij,...jk", [(2, 1, 4, 5), (3, 5, 6)]),
        ("i,j->ji", [(5,), (6,)]),
        ("ab,bc,cd->d", [(2, 3), (3, 4), (4, 5)]),
        ("ba", [(2, 3)]),
    ],
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_einsum(equation, shapes, is_constant):
    net = ModelBuilder()
    arrays = [net.rng.standard_normal(shape, np.float32) for shape in shapes]
    feed = {f"x{i}": array for i, array in enumerate(arrays) if i == 0 or not is_constant}
    inputs = [net.add_input(name, array.shape) for name, array in feed.items()]
    inputs += map(net.add_constant, arrays[len(feed) :])
    net.add_output(net.add_node("Einsum", *inputs, equation=equation))
    engine = compile_for_target(net.load())
    np.testing.assert_allclose(engine.run(feed)[0], np.einsum(equation, *arrays), atol=1e-5)
    assert not engine.fallback_reasons


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_one_program_resizes_any_image_size(mode, monkeypatch):
    net = ModelBuilder()
    x = net.add_input("x", [1, 2, 8, 8], [1, 2, "height", "width"])
    y = net.add_node("Conv", x, net.add_weight("w", [2, 2, 1, 1], sparsity=0))
    scaled = net.add_node("Resize", y, "", net.add_constant([1, 1, 2, 1.5]), mode=mode)
    net.add_output(scaled)
    net.add_output(net.add_node("Resize", scaled, "", "", net.add_node("Shape", x), mode=mode))
    engine, session = compile_for_target(net.load()), open_session(net.load())
    steps = record_gemm_steps(monkeypatch)
    for size in [(8, 8), (9, 14), (18, 7), (21, 19), (12, 31)]:
        feed = {"x": net.rng.standard_normal((1, 2, *size), np.float32)}
        for actual, expected in zip(engine.run(feed), session.run(feed).values(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert len(steps) == 2  # For the first size, and for all others.


def test_relative_position_buckets_for_a_symbolic_length():
    """T5 and MPNet truncate a ratio of logarithms, which is an integer at some distances."""
    net = ModelBuilder()
    input_ids = net.add_input("input_ids", [1, 600], [1, "tokens"], np.int64, (0, 1))
    count = net.add_node("Gather", net.add_node("Shape", input_ids), net.add_constant(1, np.int64))
    one = net.add_constant(1, np.int64)
    distances = net.add_node("Cast", net.add_node("Range", one, count, one), to=1)
    for exact_count, max_distance in [(8, 128), (16, 128), (16, 256), (32, 512), (80, 800)]:
        ratios = net.add_node("Log", net.add_node("Div", distances, net.add_constant(exact_count)))
        ratios = net.add_node("Div", ratios, net.add_constant(np.log(max_distance / exact_count)))
        buckets = net.add_node("Mul", ratios, net.add_constant(exact_count))
        net.add_output(net.add_node("Cast", buckets, to=INT64), dtype=np.int64)
    assert_matches_exactly(net, net.generate_feed())
