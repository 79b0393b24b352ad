"""Each form of attention becomes one step, with ONNX Runtime's results."""

from dataclasses import replace

import numpy as np
import pytest

from billhook.kernels.target import CpuTarget
from tests.models.attention import ATTENTION_FORMS, TransformerBuilder, generate_padded_feed
from tests.models.builder import ModelBuilder
from tests.runtime.reference import HOST, TARGETS, assert_matches_reference

# Unpadded, padded on the right and on the left, and fully masked.
SPANS = [(0, 155), (0, 9), (146, 155), (0, 0)]


def list_attention_steps(engine, feed):
    return [step for step in engine.profile(feed, 1) if step.kernel == "attention"]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("form", ATTENTION_FORMS)
def test_each_form_is_one_step(form, is_dynamic):
    net = TransformerBuilder(len(SPANS), 155, is_dynamic)
    net.add_output(ATTENTION_FORMS[form](net, net.x))
    feed = generate_padded_feed(net, 155, SPANS)
    engine = assert_matches_reference(net.load(), feed)
    assert len(list_attention_steps(engine, feed)) == 1


@pytest.mark.parametrize("target", {t.lane_count: t for t in TARGETS.values()}.values())
@pytest.mark.parametrize(("key_size", "value_size"), [(5, 1), (16, 13)])
def test_any_sizes_and_large_scores(target, key_size, value_size):
    net = ModelBuilder()
    queries = net.add_input("q", [3, 9, key_size], ["batch", "queries", key_size])
    keys = net.add_input("k", [3, key_size, 7], ["batch", key_size, "keys"])
    values = net.add_input("v", [3, 7, value_size], ["batch", "keys", value_size])
    probabilities = net.add_node("Softmax", net.add_node("MatMul", queries, keys))
    net.add_output(net.add_node("MatMul", probabilities, values))
    for query_count, key_count in [(2, 2), (17, 144), (33, 145), (70, 300)]:
        shapes = {
            "q": (query_count, key_size),
            "k": (key_size, key_count),
            "v": (key_count, value_size),
        }
        feed = {name: net.rng.standard_normal((3, *shapes[name]), np.float32) for name in shapes}
        feed["q"][0] *= 30
        engine = assert_matches_reference(net.load(), feed, target, tolerance=1e-4)
        assert len(list_attention_steps(engine, feed)) == 1


@pytest.mark.parametrize(("past_count", "token_count"), [(0, 5), (300, 1), (7, 3)])
def test_grouped_heads_with_a_key_value_cache(past_count, token_count):
    net = ModelBuilder()
    net.opsets[""] = 23
    heads = {"q": 6, "k": 2, "v": 2}
    inputs = [net.add_input(name, [2, count, token_count, 80]) for name, count in heads.items()]
    inputs += ["", *(net.add_input(f"past_{name}", [2, 2, past_count, 80]) for name in "kv")]
    net.add_output(net.add_node("Attention", *inputs, is_causal=1))
    for name in ("present_k", "present_v"):
        net.graph.node[-1].output.append(name)
        net.add_output(name)
    engine = assert_matches_reference(net.load(), net.generate_feed())
    assert len(list_attention_steps(engine, net.generate_feed())) == 1


@pytest.mark.parametrize("form", ["bert", "pytorch_causal"])
def test_nan_in_a_visible_token_propagates(form):
    net = TransformerBuilder(2, 20)
    net.add_output(ATTENTION_FORMS[form](net, net.x))
    feed = generate_padded_feed(net, 20, [(0, 12), (0, 20)])
    feed["x"][0, 0, 0] = np.nan
    actual = assert_matches_reference(net.load(), feed).run(feed)[0]
    assert np.isnan(actual[0]).all()
    assert np.isfinite(actual[1]).all()


def test_the_tiles_of_a_target_with_32_registers(monkeypatch):
    monkeypatch.setattr(CpuTarget, "register_count", 32)
    net = TransformerBuilder(len(SPANS), 155)
    net.add_output(ATTENTION_FORMS["pytorch_causal"](net, net.x))
    # The changed features keep these kernels apart from the host's in the caches.
    target = replace(HOST, features=HOST.features - {"adx", "crc"})
    assert_matches_reference(net.load(), generate_padded_feed(net, 155, SPANS), target)


def test_probabilities_that_are_an_output_are_not_fused():
    net = TransformerBuilder(2, 20)
    net.add_output(ATTENTION_FORMS["bert"](net, net.x))
    net.add_output(next(node.output[0] for node in net.graph.node if node.op_type == "Softmax"))
    engine = assert_matches_reference(net.load(), net.generate_feed())
    assert len(list_attention_steps(engine, net.generate_feed())) != 1
