"""Compiled models inside stock ONNX Runtime."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from billhook.deployment.snippets import get_usage_snippets
from billhook.ort import onnxruntime
from tests.deployment.compiled_models import assert_outputs_match, compile_net, open_compiled
from tests.models.builder import ModelBuilder
from tests.runtime.small_models import (
    VOCABULARY_SIZE,
    build_convolutions,
    build_encoder,
    build_two_layers,
    draw_features,
    draw_images,
    draw_tokens,
)

InvalidArgument = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument


@pytest.fixture(scope="module")
def partly_native_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("partly_native")
    compiled = compile_net(build_two_layers("Atan"), directory)
    assert (compiled.is_fully_native, list(compiled.fallback_reasons)) == (False, ["between"])
    return directory


@pytest.mark.parametrize("thread_count", [1, 2, 8])
def test_every_shape_in_the_ranges_gives_the_originals_outputs(encoder_directory, thread_count):
    session = open_compiled(encoder_directory, thread_count)
    assert [x.shape for x in session.get_inputs()] == [["batch", "tokens"]] * 2
    for shape in [(8, 64), (1, 1), (8, 1), (1, 64), (2, 2), (4, 4), (3, 32), (1, 9), (7, 33)]:
        feed = draw_tokens(*shape)
        assert_outputs_match(session.run(None, feed), build_encoder(), feed)


def test_image_sizes_are_dynamic(tmp_path):
    ranges = {"image": [(1, 3), 3, (24, 128), (24, 128)]}
    compile_net(build_convolutions(), tmp_path, shape_ranges=ranges)
    session = open_compiled(tmp_path)
    for shape in [(1, 24, 24), (3, 128, 128), (2, 25, 127), (1, 99, 40), (1, 24, 24)]:
        feed = draw_images(*shape)
        assert_outputs_match(session.run(None, feed), build_convolutions(), feed)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (draw_tokens(9, 4), r"ids must be int64 .* of shape \[1:8, 1:64\], got .* \[9, 4\]"),
        (draw_tokens(1, 65), r"got element type 7 of shape \[1, 65\]"),
        (draw_tokens(0, 4), r"of shape \[0, 4\]"),
        (draw_tokens(2, 5) | {"mask": np.ones((2, 6), int)}, r"shapes: ids\[2, 5\] mask\[2, 6\]"),
        (draw_tokens(2, 5) | {"ids": np.full((2, 5), VOCABULARY_SIZE)}, "range in node lookup"),
        (draw_tokens(2, 5) | {"ids": np.full((2, 5), -(2**62))}, "range in node lookup"),
        (draw_tokens(2, 5) | {"ids": np.ones((2, 5), np.int32)}, "Unexpected input data type"),
    ],
)
def test_an_invalid_input_gives_an_error_and_the_session_recovers(encoder_directory, feed, message):
    session = open_compiled(encoder_directory)
    with pytest.raises(InvalidArgument, match=message):
        session.run(None, feed)
    assert_outputs_match(session.run(None, draw_tokens(2, 5)), build_encoder(), draw_tokens(2, 5))


def test_fallback_nodes_stay_in_the_graph(partly_native_directory):
    session = open_compiled(partly_native_directory)
    for shape in [(1, 1), (1, 300), (5, 1), (6, 77)]:
        feed = {"x": draw_features(*shape)}
        assert_outputs_match(session.run(None, feed), build_two_layers("Atan"), feed)


def test_two_models_run_concurrently_in_one_process(encoder_directory, partly_native_directory):
    directories = [encoder_directory, partly_native_directory]
    sessions = [open_compiled(directory, 2, directories) for directory in directories]
    calls = [(sessions[0], draw_tokens(size % 8 + 1, size)) for size in range(20, 30)]
    calls += [(sessions[1], {"x": draw_features(2, size)}) for size in range(20, 30)]
    expected = [session.run(None, feed)[0] for session, feed in calls]
    with ThreadPoolExecutor(6) as pool:
        outputs = pool.map(lambda call: call[0].run(None, call[1])[0], calls * 20)
    for actual, reference in zip(outputs, expected * 20, strict=True):
        np.testing.assert_array_equal(actual, reference)


def test_a_library_of_another_build_is_rejected(encoder_directory, partly_native_directory):
    with pytest.raises(Exception, match="register_the_library_of_build_"):
        open_compiled(encoder_directory, library_directories=[partly_native_directory])


@pytest.mark.skipif(sys.platform != "linux", reason="Threads are counted in /proc.")
def test_the_python_snippet_needs_no_billhook_and_starts_no_thread(encoder_directory):
    script = (
        "import os, sys, numpy\n"
        "inputs = dict.fromkeys(['ids', 'mask'], numpy.ones((8, 64), 'int64'))\n"
        + get_usage_snippets()["Python"].replace(
            "outputs =", "before = os.listdir(TASKS); outputs ="
        )
        + "assert os.listdir(TASKS) == before and 'billhook' not in sys.modules\n"
        "print(outputs[1].shape)"
    ).replace("TASKS", "'/proc/self/task'")
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=encoder_directory, env=environment) == b"(8, 32)\n"


def test_a_cache_with_unrelated_symbols_serves_generation(tmp_path):
    net = ModelBuilder()
    x = net.add_input("x", [1, 3, 16], ["b0", "tokens", 16])
    past = net.add_input("past_key", [1, 2, 0, 8], ["b1", 2, "past_sequence_length", 8])
    mask = net.add_input("attention_mask", [1, 3], ["b2", "total"])
    keys = net.add_node("MatMul", x, net.add_weight("w", [16, 16], sparsity=0))
    keys = net.add_node("Reshape", keys, net.add_ints(0, 0, 2, 8))
    keys = net.add_node("Transpose", keys, perm=[0, 2, 1, 3])
    present = net.add_node("Concat", past, keys, axis=2)
    net.add_output(
        net.add_node("Mul", present, net.add_node("Unsqueeze", mask, net.add_ints(1, 3)))
    )
    ranges = {"x": [(1, 4), (1, 20), 16]}
    assert compile_net(net, tmp_path, shape_ranges=ranges).verified_shape_count > 1
    session, rng = open_compiled(tmp_path), np.random.default_rng(0)
    for batch_size, past_count, token_count in [(1, 0, 7), (1, 7, 1), (3, 0, 1), (4, 300, 20)]:
        shapes = {
            "x": (batch_size, token_count, 16),
            "past_key": (batch_size, 2, past_count, 8),
            "attention_mask": (batch_size, past_count + token_count),
        }
        feed = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        assert_outputs_match(session.run(None, feed), net, feed)
