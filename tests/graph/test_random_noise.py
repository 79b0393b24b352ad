import numpy as np
import pytest

from billhook.graph.editing import extract_model
from billhook.graph.ort_session import open_session
from billhook.graph.random_noise import fix_random_noise
from billhook.runtime import compile_model
from tests.models.builder import ModelBuilder


def build_noisy_model(op_type, **attributes):
    net = ModelBuilder()
    net.opsets[""] = 17
    x = net.add_node("Sigmoid", net.add_input("x", [100, 50], ["batch", 50]), out="hidden")
    inputs = [] if "shape" in attributes else [x]
    for name in ("first", "second"):
        net.add_output(
            net.add_node("Add", x, net.add_node(op_type, *inputs, **attributes), out=name)
        )
    return net


@pytest.mark.parametrize(
    ("op_type", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomNormal", {"shape": [100, 50], "seed": 1.0}, 0, 1),
        ("RandomUniformLike", {"low": -1.0}, 0, 3**-0.5),
        ("RandomUniform", {"shape": [100, 50]}, 0.5, 12**-0.5),
        ("Bernoulli", {}, 0.5, 0.5),
    ],
)
def test_fixed_noise_has_the_operators_distribution(op_type, attributes, mean, deviation):
    model = fix_random_noise(build_noisy_model(op_type, **attributes).load())
    noise = open_session(model).run({"x": np.zeros((100, 50), np.float32)})["first"] - 0.5
    assert noise.mean() == pytest.approx(mean, abs=0.05 * deviation)
    assert noise.std() == pytest.approx(deviation, rel=0.05)


def test_noise_is_the_same_in_every_run_session_and_subgraph():
    net = build_noisy_model("RandomNormalLike")
    model, feed = net.load(), net.generate_feed()
    session = open_session(model, extra_outputs=["hidden"])
    expected = session.run(feed)
    subgraph = extract_model(model, ["hidden"], ["second"], {"hidden": np.float32})
    assert not np.allclose(expected["first"], expected["second"])
    assert np.array_equal(session.run(feed)["second"], expected["second"])
    assert np.array_equal(open_session(subgraph).run(expected)["second"], expected["second"])


def test_engine_draws_new_noise_in_each_run(tmp_path):
    net = build_noisy_model("RandomNormalLike")
    engine, inputs = compile_model(net.save(tmp_path), batch_size=100), [net.generate_feed()["x"]]
    assert not np.allclose(engine.run(inputs)[0].copy(), engine.run(inputs)[0])


def test_noise_has_the_type_and_shape_of_an_empty_float16_tensor():
    net = ModelBuilder()
    net.opsets[""] = 14
    x = net.add_node("Neg", net.add_input("x", [2, 0], dtype=np.float16))
    net.add_output(net.add_node("RandomNormalLike", x, out="noise"), dtype=np.float16)
    noise = open_session(net.load()).run(net.generate_feed())["noise"]
    assert (noise.shape, noise.dtype) == ((2, 0), np.float16)
