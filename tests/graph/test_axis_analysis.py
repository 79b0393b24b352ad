"""The symbols here are meaningless or misleading, so only the operators can decide."""

import numpy as np
import pytest

from billhook.graph.inputs import find_sample_axes, generate_random_inputs, resolve_shapes
from billhook.graph.ort_session import open_session
from tests.models.builder import ModelBuilder


def resolve_and_run(net):
    """Return the batch axes and the default shapes, at which the model must run."""
    model = net.load()
    shapes = resolve_shapes(model)
    open_session(model).run(generate_random_inputs(model, shapes))
    return find_sample_axes(model), shapes


@pytest.mark.parametrize("symbols", [["a", "b", "c"], ["batch", "time", None]])
def test_recurrent_input_has_the_batch_on_axis_1(symbols):
    net = ModelBuilder()
    inputs = [
        net.add_input("x", [], symbols),
        net.add_parameter(1, 12, 5),
        net.add_parameter(1, 12, 4),
    ]
    state = net.add_input("state", [], [None, None, None])
    net.add_output(net.add_node("GRU", *inputs, "", "", state, hidden_size=4))
    assert resolve_and_run(net) == ({"x": 1, "state": 1}, {"x": (128, 1, 5), "state": (1, 1, 4)})


def test_state_shares_the_batch_symbol_on_another_axis():
    net = ModelBuilder()
    state = net.add_node(
        "ReduceMean", net.add_input("state", [], [2, "N", 8]), axes=[0], keepdims=0
    )
    net.add_output(net.add_node("Concat", net.add_input("x", [], ["N", 8]), state, axis=1))
    assert resolve_and_run(net) == ({"state": 1, "x": 0}, {"state": (2, 1, 8), "x": (1, 8)})


def test_reduced_leading_axis_is_not_the_batch():
    net = ModelBuilder()
    x = net.add_node("MatMul", net.add_input("x", [], ["a", "b", "c"]), net.add_weight("w", [6, 4]))
    net.add_output(net.add_node("ReduceMax", x, axes=[0], keepdims=0))
    assert resolve_and_run(net) == ({"x": 1}, {"x": (128, 1, 6)})


def test_weights_and_position_embedding_fix_the_sizes_of_a_speech_encoder():
    net = ModelBuilder()
    x = net.add_input("features", [], ["a", "b", "c"])
    x = net.add_node("Conv", x, net.add_weight("w", [4, 80, 3]), pads=[1, 1], strides=[2])
    x = net.add_node("Transpose", net.add_node("Relu", x), perm=[0, 2, 1])
    net.add_output(net.add_node("Add", x, net.add_parameter(15, 4)))
    assert resolve_and_run(net) == ({"features": 0}, {"features": (1, 80, 30)})


def test_channels_last_image_with_one_placeholder_for_all_axes():
    net = ModelBuilder()
    x = net.add_node("Transpose", net.add_input("x", [], ["?"] * 4), perm=[0, 3, 1, 2])
    net.add_output(net.add_node("Conv", x, net.add_weight("w", [4, 2, 1, 1])))
    assert resolve_and_run(net) == ({"x": 0}, {"x": (1, 224, 224, 2)})


def test_input_of_a_single_channel_1d_convolution_is_a_waveform():
    net = ModelBuilder()
    x = net.add_node("Unsqueeze", net.add_input("x", [], ["a", "b"]), net.add_ints(1))
    net.add_output(net.add_node("Conv", x, net.add_weight("w", [2, 1, 400]), strides=[160]))
    assert resolve_and_run(net)[1] == {"x": (1, 16_000)}


def test_axis_that_the_graph_appends_to_is_an_empty_cache():
    net = ModelBuilder()
    inputs = net.add_input("old", [], ["a", 2, "b", 4]), net.add_input("new", [], ["a", 2, 1, 4])
    net.add_output(net.add_node("Concat", *inputs, axis=2))
    assert resolve_and_run(net)[1]["old"] == (1, 2, 0, 4)


def test_default_sequence_fits_the_position_table():
    net = ModelBuilder()
    ids = net.add_input("ids", [], ["a", "b"], np.int64)
    zero, one = (net.add_constant(value, np.int64) for value in (0, 1))
    length = net.add_node("Gather", net.add_node("Shape", ids), one)
    positions = net.add_node(
        "Gather", net.add_parameter(77, 4), net.add_node("Range", zero, length, one)
    )
    net.add_output(
        net.add_node("Add", net.add_node("Gather", net.add_parameter(9, 4), ids), positions)
    )
    assert resolve_and_run(net)[1] == {"ids": (1, 77)}
