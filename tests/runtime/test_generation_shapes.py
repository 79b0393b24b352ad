"""A decoder is compiled when it is loaded, for every step of generation."""

import numpy as np

from billhook.graph.ort_session import open_session
from tests.compiler.step_recording import record_gemm_steps
from tests.models.builder import ModelBuilder
from tests.runtime.reference import compile_for_target


def build_decoder():
    net = ModelBuilder()
    net.opsets[""] = 23
    input_ids = net.add_input("input_ids", [1, 3], ["batch", "tokens"], np.int64)
    past = [net.add_input(f"past_{x}", [1, 2, 0, 8], ["batch", 2, "past", 8]) for x in "kv"]
    x = net.add_node("Gather", net.add_weight("embedding", [50, 16], sparsity=0), input_ids)
    projections = [net.add_node("MatMul", x, net.add_weight(name, [16, 16])) for name in "qkv"]
    attributes = {"is_causal": 1, "q_num_heads": 2, "kv_num_heads": 2}
    net.add_output(net.add_node("Attention", *projections, "", *past, **attributes))
    for name in ("present_k", "present_v"):
        net.graph.node[-1].output.append(name)
        net.add_output(name)
    return net.load()


def test_generation_compiles_nothing_after_loading(monkeypatch):
    engine, session = compile_for_target(build_decoder()), open_session(build_decoder())
    steps, cache = record_gemm_steps(monkeypatch), [np.zeros((1, 2, 0, 8), np.float32)] * 2
    for input_ids in ([3, 1, 4, 1, 5], *([index] for index in range(40))):
        feed = {"input_ids": np.array([input_ids]), "past_k": cache[0], "past_v": cache[1]}
        outputs = engine.run(feed)
        for actual, expected in zip(outputs, session.run(feed).values(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
        cache = outputs[1:]
    assert not steps


def test_the_cache_is_concatenated_directly_into_the_outputs():
    past = np.ones((1, 2, 30, 8), np.float32)
    feed = {"input_ids": np.array([[7]]), "past_k": past, "past_v": past}
    steps = compile_for_target(build_decoder()).profile(feed, 1)
    kernels = [step.kernel for step in steps]
    assert len(kernels[kernels.index("attention") + 1 :]) <= 1  # The copy of attention's result.
