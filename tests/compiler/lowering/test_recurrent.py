"""RNN, GRU and LSTM run natively, with ONNX Runtime's results."""

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.graph.ort_session import open_session
from billhook.kernels.recurrent_weights import supports_sparse_weights
from tests.models.builder import ModelBuilder
from tests.runtime.reference import (
    HOST,
    TARGETS,
    assert_matches_reference,
    compile_for_target,
    get_kernel_names,
)

GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}
INPUT_SIZE = 12


def build_layer(op_type, direction, hidden_size, sparsity=0.5, **attributes):
    net, direction_count = ModelBuilder(op_type), 1 + (direction == "bidirectional")
    gate_shape = [direction_count, GATE_COUNTS[op_type] * hidden_size]
    state_names = ["h", "c"] if op_type == "LSTM" else ["h"]
    state_dims = [direction_count, "batch", hidden_size]
    inputs = [
        net.add_input("x", [6, 7, INPUT_SIZE], ["time", "batch", INPUT_SIZE]),
        net.add_weight("w", [*gate_shape, INPUT_SIZE], sparsity=sparsity),
        net.add_weight("r", [*gate_shape, hidden_size], sparsity=sparsity),
        net.add_parameter(direction_count, 2 * gate_shape[1]),
        net.add_input("lengths", [7], ["batch"], np.int32, (0, 6)),
        *(
            net.add_input(name, [direction_count, 7, hidden_size], state_dims)
            for name in state_names
        ),
    ]
    attributes |= {"direction": direction, "hidden_size": hidden_size}
    net.add_output(net.add_node(op_type, *inputs, **attributes))
    for name in state_names:
        net.graph.node[-1].output.append(f"final_{name}")
        net.add_output(f"final_{name}")
    return net


@pytest.mark.parametrize(
    ("op_type", "direction", "hidden_size", "attributes"),
    [
        ("LSTM", "bidirectional", 19, {}),
        ("LSTM", "forward", 32, {}),
        ("GRU", "reverse", 10, {}),
        ("GRU", "bidirectional", 37, {"linear_before_reset": 1}),
        ("RNN", "forward", 3, {}),
    ],
)
def test_cells_with_sequence_lengths_and_initial_states(
    op_type, direction, hidden_size, attributes
):
    net = build_layer(op_type, direction, hidden_size, **attributes)
    feed = net.generate_feed()
    feed["lengths"][:2] = 0, 6
    engine = assert_matches_reference(net.load(), feed)
    assert get_kernel_names(engine, feed).count("recurrent") == 1


@pytest.mark.parametrize("target", [HOST, next(iter(TARGETS.values()))])
@pytest.mark.parametrize("sparsity", [0, 0.95])
def test_any_sequence_length_and_batch_size(target, sparsity):
    net = build_layer("LSTM", "forward", 44, sparsity)
    engine = assert_matches_reference(net.load(), net.generate_feed(), target)
    session = open_session(net.load())
    for time_count, batch_size in [(2, 29), (50, 2), (9, 1)]:
        feed = {name: net.rng.standard_normal((1, batch_size, 44), np.float32) for name in "hc"}
        feed["x"] = net.rng.standard_normal((time_count, batch_size, INPUT_SIZE), np.float32)
        feed["lengths"] = np.full(batch_size, time_count, np.int32)
        for actual, expected in zip(engine.run(feed), session.run(feed).values(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "hidden_size", "sparsity"), [("GRU", 5, 0.9), ("GRU", 37, 0.9), ("RNN", 16, 1)]
)
def test_sparse_recurrent_weights(op_type, hidden_size, sparsity):
    net = build_layer(op_type, "bidirectional", hidden_size, sparsity)
    feed = net.generate_feed()
    feed = {name: x[:1] if x.ndim == 1 else x[:, :1] for name, x in feed.items()}
    engine = assert_matches_reference(net.load(), feed)
    assert ("sparse recurrent" in get_kernel_names(engine, feed)) == supports_sparse_weights(HOST)


def test_each_weight_is_timed_in_its_own_step():
    net = build_layer("GRU", "forward", 16)
    steps = compile_for_target(net.load()).profile(net.generate_feed(), 1)
    assert [step.kernel for step in steps if "r" in step.layers] == ["recurrent"]
    assert {step.layers for step in steps if step.kernel in ("dense", "sparse")} == {("w",)}


@pytest.mark.parametrize("length", [-1, 7])
def test_a_sequence_length_out_of_range_is_an_error(length):
    net = build_layer("RNN", "forward", 3)
    engine = assert_matches_reference(net.load(), net.generate_feed())
    with pytest.raises(UserError, match="out of range"):
        engine.run(net.generate_feed() | {"lengths": np.full(7, length, np.int32)})
