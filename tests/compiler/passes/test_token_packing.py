"""Padded tokens are skipped where no output depends on them, for any mask."""

import functools

import numpy as np
import onnx
import pytest

from billhook.compiler.passes import batch_split
from billhook.graph.ort_session import open_session
from tests.compiler.step_recording import record_gemm_steps
from tests.models.attention import (
    ATTENTION_FORMS,
    TransformerBuilder,
    add_bert_attention,
    generate_padded_feed,
)
from tests.runtime.reference import assert_matches_reference

# Padding on the right, on the left, none, one token, and no token.
SPANS = [(0, 9), (20, 37), (0, 37), (0, 1), (0, 0)]


@pytest.fixture
def gemm_steps(monkeypatch):
    return record_gemm_steps(monkeypatch)


def add_token_output(net, hidden, index):
    net.add_output(net.add_node("Gather", hidden, net.add_constant(index, np.int64), axis=1))


def add_pooled_output(net, hidden):
    mask = net.add_node("Unsqueeze", net.mask, net.add_ints(2))
    mask = net.add_node("Expand", mask, net.add_node("Shape", hidden))
    masked = net.add_node("Mul", hidden, net.add_node("Cast", mask, to=onnx.TensorProto.FLOAT))
    net.add_output(net.add_node("ReduceSum", masked, net.add_ints(1)))


def add_max_pooled_output(net, hidden):
    mask = net.add_node("Unsqueeze", net.mask, net.add_ints(2))
    is_padding = net.add_node("Equal", mask, net.add_constant(0, np.int64))
    masked = net.add_node("Where", is_padding, net.add_constant(-9), hidden)
    net.add_output(net.add_node("ReduceMax", masked, net.add_ints(1)))


HEADS = {
    "first": functools.partial(add_token_output, index=0),
    "last": functools.partial(add_token_output, index=-1),
    "sum": add_pooled_output,
    "max": add_max_pooled_output,
}


def build_encoder(add_attention, add_head, batch_size=None, is_dynamic=False):
    net = TransformerBuilder(batch_size or len(SPANS), 37, is_dynamic)
    add_head(net, net.add_layer(net.add_layer(net.x, add_attention), add_attention))
    return net


@pytest.mark.parametrize(
    ("form", "head"),
    [*((form, "first") for form in ATTENTION_FORMS), *(("bert", head) for head in list(HEADS)[1:])],
)
def test_layers_before_a_pooled_output_skip_padding(form, head, gemm_steps):
    net = build_encoder(ATTENTION_FORMS[form], HEADS[head])
    assert_matches_reference(net.load(), generate_padded_feed(net, 37, SPANS))
    full_width_steps = [x for x in gemm_steps if x.axes[-1].extent == len(SPANS) * 37]
    assert len(full_width_steps) >= 7
    assert all(step.limit for step in full_width_steps)


@pytest.mark.parametrize("head", ["first", "sum"])
def test_one_program_serves_any_length_and_mask(head, gemm_steps):
    net = build_encoder(add_bert_attention, HEADS[head], is_dynamic=True)
    engine = assert_matches_reference(net.load(), generate_padded_feed(net, 37, SPANS))
    step_count, session = len(gemm_steps), open_session(net.load())
    for batch_size, token_count in [(2, 5), (3, 70), (9, 16), (4, 33)]:
        spans = np.sort(net.rng.integers(0, token_count + 1, (batch_size, 2)))
        feed = generate_padded_feed(net, token_count, spans)
        feed["mask"][:, 3] = 0
        feed["mask"][1, 1] = 2  # Its bias is positive, so it masks all other keys.
        [expected] = session.run(feed).values()
        np.testing.assert_allclose(engine.run(feed)[0], expected, atol=2e-4)
    assert len(gemm_steps) == step_count
    assert any(step.limit for step in gemm_steps)


@pytest.mark.parametrize("span", [(0, 9), (30, 37)])
def test_a_single_padded_sample(span, gemm_steps):
    net = build_encoder(add_bert_attention, add_pooled_output, batch_size=1)
    assert_matches_reference(net.load(), generate_padded_feed(net, 37, [span]))
    assert all(step.limit for step in gemm_steps)


def test_each_slice_of_a_split_batch_is_packed(gemm_steps, monkeypatch):
    monkeypatch.setattr(batch_split, "MIN_MACS_PER_SLICE", 1)
    monkeypatch.setattr(batch_split, "MIN_WEIGHT_REUSE", 30)
    net = build_encoder(add_bert_attention, add_pooled_output, batch_size=4)
    assert_matches_reference(net.load(), generate_padded_feed(net, 37, SPANS[:4]))
    assert all(step.limit and step.axes[-1].extent < 4 * 37 for step in gemm_steps)


def test_a_soft_mask_hides_no_token():
    net = build_encoder(functools.partial(add_bert_attention, masked_value=-3), HEADS["first"])
    assert_matches_reference(net.load(), generate_padded_feed(net, 37, SPANS))


@pytest.mark.parametrize("op_type", ["Identity", "ReduceMean"])
def test_an_output_that_exposes_padding_is_computed_in_full(op_type, gemm_steps):
    net = build_encoder(add_bert_attention, lambda net, x: net.add_output(net.add_node(op_type, x)))
    assert_matches_reference(net.load(), generate_padded_feed(net, 37, SPANS))
    assert not any(step.limit for step in gemm_steps)
