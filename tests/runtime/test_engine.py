"""The Python API."""

import gc
import pickle

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.kernels.thread_pool import ThreadPool
from billhook.runtime import benchmark_model, compile_model
from tests.models.builder import ModelBuilder
from tests.runtime.small_models import build_two_layers, draw_features


@pytest.fixture
def path(tmp_path):
    return build_two_layers().save(tmp_path)


def test_each_run_method_gives_the_same_outputs(path):
    engine = compile_model(str(path), 2, 1)
    [expected] = engine.run([draw_features()], val_inp=False)
    outputs, seconds = engine.timed_run({"x": np.asfortranarray(draw_features())})
    assert seconds > 0
    np.testing.assert_array_equal(outputs[0], expected)
    np.testing.assert_array_equal(engine.mapped_run([draw_features()])["y"], expected)
    assert (engine.batch_size, engine.num_cores, engine.num_streams) == (2, 1, 1)


def test_the_caller_owns_the_outputs(path):
    engine = compile_model(path)
    [first] = engine([draw_features()])
    expected = first.copy()
    engine([-draw_features()])
    del engine
    gc.collect()
    np.testing.assert_array_equal(first, expected)
    assert first.flags.writeable and first.flags.c_contiguous


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            {"y": draw_features()},
            r"no input named y. The model expects x \(float32, \[2, tokens, 40\]\)",
        ),
        ({}, "x is missing"),
        ([draw_features(), draw_features()], "Got 2 arrays"),
        (draw_features(), "a list or a dict"),
        ([draw_features().tolist()], "must be a numpy array, not list"),
        ([np.float64(draw_features())], "must be float32, not float64"),
        ([draw_features(3)], r"shape \[2, tokens, 40\], not \[3, 9, 40\]"),
        ([draw_features()[0]], "must have the shape"),
    ],
)
def test_an_invalid_input_names_what_was_expected(path, inputs, message):
    with pytest.raises(UserError, match=message):
        compile_model(path, batch_size=2).run(inputs, val_inp=False)


@pytest.mark.parametrize(
    "settings",
    [{"batch_size": 0}, {"num_cores": 1.5}, {"scheduler": "fast"}, {"input_shapes": [[1]]}],
)
def test_invalid_settings_are_rejected(path, settings):
    with pytest.raises(UserError):
        compile_model(path, **settings)


def test_an_index_out_of_range_names_its_node_and_the_engine_recovers():
    net = ModelBuilder()
    ids = net.add_input("ids", [3], dtype=np.int64)
    net.add_output(net.add_node("Gather", net.add_parameter(10, 20), ids, name="lookup"))
    engine = compile_model(net.load())
    for index in (10, -11, 2**40):
        with pytest.raises(UserError, match=r"out of range in node lookup \(data shape \[10,20"):
            engine.run([np.array([1, index, 2])])
    assert engine.run([np.array([9, -10, 0])])[0].shape == (3, 20)


def test_a_pickled_engine_needs_no_file(path):
    engine = compile_model(path, batch_size=2, num_streams=2)
    content = pickle.dumps(engine)
    path.unlink()
    copy = pickle.loads(content)
    np.testing.assert_array_equal(copy([draw_features()])[0], engine([draw_features()])[0])
    assert (repr(copy), copy.input_shapes) == (repr(engine), engine.input_shapes)


def test_an_all_zero_profile_is_an_error(path, monkeypatch):
    engine = compile_model(path)
    engine.run([draw_features()])
    monkeypatch.setattr(ThreadPool, "run", lambda self, job_address: None)  # No tick is counted.
    with pytest.raises(UserError, match="step times are 0"):
        engine.profile([draw_features()])


def test_benchmark_results(path):
    results = benchmark_model(path, [draw_features(4)], num_iterations=3, include_outputs=True)
    assert (len(results.batch_times), results.num_items, len(results.outputs)) == (3, 12, 3)
    assert results.ms_per_batch == pytest.approx(4 * results.ms_per_item)
    assert results.items_per_second == pytest.approx(4 / results.batch_times_mean)
    loader = iter([[draw_features(1)], [draw_features(3)]])
    assert compile_model(path).benchmark_loader(loader, 3, 0).batch_sizes == [1, 3, 1]
