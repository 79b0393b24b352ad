"""Dynamic shapes: few programs serve all of them, with ONNX Runtime's results."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from billhook.compiler import packed_weights
from billhook.compiler.segment_compiler import SegmentCompiler
from billhook.errors import UserError
from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.runtime import compile_model, native
from tests.models.builder import ModelBuilder
from tests.runtime.small_models import (
    POSITION_COUNT,
    build_convolutions,
    build_encoder,
    build_two_layers,
    draw_features,
    draw_images,
    draw_tokens,
    get_programs,
)


def assert_all_match(model, feeds):
    """Run one engine on all `feeds`, and return its program count after each."""
    engine, reference = (
        compile_model(model),
        open_session(model, options=make_unoptimized_options(1)),
    )
    program_counts = []
    for feed in feeds:
        actual = engine.mapped_run(feed)
        for name, expected in reference.run(feed).items():
            np.testing.assert_allclose(actual[name], expected, atol=1e-4, rtol=1e-4, strict=True)
        program_counts.append(len(get_programs(engine)))
    assert not engine.fallback_reasons
    return program_counts


@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_first_program_of_a_sequence_model_serves_every_length(batch_size):
    # The first length equals the hidden size, and later ones the head count and head size.
    feeds = [draw_tokens(batch_size, length) for length in (32, *range(2, POSITION_COUNT + 1))]
    assert set(assert_all_match(build_encoder().load(), feeds)) == {1}


def test_batch_sizes_share_a_program_and_size_one_gets_its_own():
    shapes = [(4, 4), (2, 9), (33, 5), (8, 64), (1, 7), (3, 1), (1, 1)]
    program_counts = assert_all_match(build_encoder().load(), [draw_tokens(*x) for x in shapes])
    assert program_counts == [1, 1, 1, 1, 2, 3, 4]


def test_a_length_beyond_the_position_table_is_an_error():
    engine = compile_model(build_encoder().load())
    engine.run(draw_tokens(1, 9))
    with pytest.raises(UserError, match="Add"):
        engine.run(draw_tokens(1, POSITION_COUNT + 1))


def test_image_sizes_share_a_program_from_the_second_on():
    rng = np.random.default_rng(0)
    feeds = [draw_images(1, *rng.integers(8, 150, 2).tolist()) for _ in range(20)]
    assert assert_all_match(build_convolutions().load(), feeds)[-1] <= 3


def test_a_comparison_of_sizes_is_evaluated_for_each_shape():
    net = ModelBuilder()
    x = net.add_input("x", [5, 3], ["rows", "columns"])
    shape = net.add_node("Shape", x)
    rows, columns = (net.add_node("Gather", shape, net.add_ints(axis)) for axis in (0, 1))
    is_square = net.add_node("Equal", rows, columns)
    net.add_output(net.add_node("Where", is_square, x, net.add_node("Neg", x)))
    net.add_output(net.add_node("Squeeze", net.add_node("Slice", x, net.add_ints(2), rows)))
    shapes = [(5, 3), (6, 4), (7, 7), (3, 3), (3, 9), (8, 2)]
    assert_all_match(net.load(), [{"x": np.ones(shape, np.float32)} for shape in shapes])


def test_new_shapes_repack_nothing_and_programs_stay_within_their_limit(monkeypatch):
    calls, pack_sparse = [], packed_weights.pack_sparse
    monkeypatch.setattr(
        packed_weights, "pack_sparse", lambda *x: calls.append(1) or pack_sparse(*x)
    )
    monkeypatch.setattr(native, "MAX_PROGRAMS", 2)
    engine = compile_model(build_two_layers().load())
    [expected] = engine.run([draw_features(2, 90)])
    for length in (1, 17, 40, 64, 90, 17):
        [actual] = engine.run([draw_features(2, 90)[:, :length]])
        np.testing.assert_allclose(actual, expected[:, :length], atol=1e-6)
    assert (len(calls), len(get_programs(engine))) == (1, 2)


def test_a_known_shape_runs_while_another_is_being_compiled(monkeypatch):
    engine = compile_model(build_two_layers().load())
    [expected] = engine.run([draw_features()])
    is_compiling, may_finish, compile_segment = (
        threading.Event(),
        threading.Event(),
        SegmentCompiler.compile,
    )

    def compile_slowly(*arguments):
        is_compiling.set()
        may_finish.wait(60)
        return compile_segment(*arguments)

    monkeypatch.setattr(SegmentCompiler, "compile", compile_slowly)
    with ThreadPoolExecutor(2) as pool:
        miss = pool.submit(engine.run, [draw_features(1, 1)])
        assert is_compiling.wait(30)
        try:
            [actual] = pool.submit(engine.run, [draw_features()]).result(20)
        finally:
            may_finish.set()
    np.testing.assert_array_equal(actual, expected)
    assert miss.result()[0].shape == (1, 1, 6)
