"""Gradients from `compiler.autodiff` match central finite differences."""

import numpy as np
import pytest

from billhook.graph.inputs import generate_random_inputs, resolve_shapes
from billhook.graph.layers import find_layers
from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.runtime.backward import BackwardPass
from tests.models.attention import ATTENTION_FORMS, TransformerBuilder
from tests.models.builder import ModelBuilder
from tests.runtime.random_graphs import RandomGraph

STEP_SIZE = 2e-3


def assert_matches_finite_differences(model):
    """The model's first layer is an identity, so its gradient is that of the input."""
    rng = np.random.default_rng(0)
    session = open_session(model, options=make_unoptimized_options(1))
    [x] = generate_random_inputs(model, resolve_shapes(model)).values()
    seeds = {k: rng.standard_normal(y.shape, np.float32) for k, y in session.run({"x": x}).items()}
    gradient = BackwardPass(model).run({"x": x}, seeds)[find_layers(model)[0].uses[0].node]
    direction = rng.standard_normal(x.shape, np.float32)
    up, down = (session.run({"x": x + sign * STEP_SIZE * direction}) for sign in (1, -1))
    derivative = sum(np.vdot(seeds[name], up[name] - down[name]) for name in seeds) / (
        2 * STEP_SIZE
    )
    assert abs(np.vdot(gradient, direction) - derivative) <= 0.08 * np.linalg.norm(gradient) + 0.01


@pytest.mark.parametrize("seed", range(40))
def test_gradients_of_random_graphs(seed):
    assert_matches_finite_differences(RandomGraph(seed, identity_first=True).net.load())


def build_model_after_identity(add_nodes):
    net = ModelBuilder("smooth")
    net.add_output(
        add_nodes(
            net, net.add_node("MatMul", net.add_input("x", [3, 8]), net.add_constant(np.eye(8)))
        )
    )
    return net.load()


@pytest.mark.parametrize(
    "op_type", ["Log", "Sqrt", "Reciprocal", "Tanh", "LogSoftmax", "Elu", "Sin", "Cos"]
)
def test_gradients_of_elementwise_operators(op_type):
    assert_matches_finite_differences(
        build_model_after_identity(lambda net, x: net.add_node(op_type, net.add_node("Exp", x)))
    )


def test_gradients_of_a_cumulative_sum():
    def add_nodes(net, x):
        return net.add_node("CumSum", x, net.add_constant(1, np.int64))

    assert_matches_finite_differences(build_model_after_identity(add_nodes))


@pytest.mark.parametrize("form", ["bert", "pytorch_causal", "rotary"])
def test_gradients_of_attention(form):
    net = TransformerBuilder(2, 9)
    net.graph.input.pop()
    net.add_constant(np.arange(9) < np.array([[9], [4]]), np.int64, name=net.mask)
    x = net.add_node("MatMul", net.x, net.add_constant(np.eye(net.width)))
    net.add_output(ATTENTION_FORMS[form](net, x))
    assert_matches_finite_differences(net.load())


def test_a_model_that_falls_back_has_no_gradients():
    model = build_model_after_identity(lambda net, x: net.add_node("Atan", x))
    ones = np.ones((3, 8), np.float32)
    assert BackwardPass(model).run({"x": ones}, {model.graph.outputs[0].name: ones}) == {}
