"""ONNX Runtime's GroupQueryAttention runs natively, as one attention step."""

import numpy as np
import onnx
import pytest

from billhook.errors import UserError
from billhook.graph.ort_session import open_session
from tests.models.builder import ModelBuilder
from tests.runtime.reference import compile_for_target, get_kernel_names

HEAD_SIZE = 16


def build_layer(is_packed, **attributes):
    net = ModelBuilder()
    net.opsets["com.microsoft"] = 1
    x = net.add_input("x", [1, 1, 8], ["batch", "tokens", 8])
    mask = net.add_input("attention_mask", [1, 1], ["batch", "total"], np.int64)
    dims = ["batch", 2, "past", HEAD_SIZE]
    past = [net.add_input(f"past_{name}", [1, 2, 0, HEAD_SIZE], dims) for name in "kv"]
    projections = [
        net.add_node("MatMul", x, net.add_weight(f"w{index}", [8, count * HEAD_SIZE], sparsity=0))
        for index, count in enumerate([8] if is_packed else [4, 2, 2])
    ]
    last_indexes = net.add_node(
        "Sub", net.add_node("ReduceSum", mask, net.add_ints(1)), net.add_ints(1)
    )
    total = net.add_node("Gather", net.add_node("Shape", mask), net.add_constant(1, np.int64))
    sizes = [net.add_node("Cast", y, to=onnx.TensorProto.INT32) for y in (last_indexes, total)]
    angles = np.outer(np.arange(64), np.geomspace(1, 0.01, HEAD_SIZE // 2))
    tables = [net.add_constant(f(angles)) for f in (np.cos, np.sin) if "do_rotary" in attributes]
    inputs = [*projections, *["", ""] * is_packed, *past, *sizes, *tables]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "domain": "com.microsoft"}
    net.add_output(net.add_node("GroupQueryAttention", *inputs, **attributes))
    for name in ("present_k", "present_v"):
        net.graph.node[-1].output.append(name)
        net.add_output(name)
    return net


def generate_feed(net, lengths, token_count, past_count, total):
    shapes = {
        "x": (token_count, 8),
        **dict.fromkeys(["past_k", "past_v"], (2, past_count, HEAD_SIZE)),
    }
    feed = {
        name: net.rng.standard_normal((len(lengths), *shapes[name]), np.float32) for name in shapes
    }
    return feed | {"attention_mask": np.int64(np.arange(total) < np.array(lengths)[:, None])}


@pytest.mark.parametrize(
    ("is_packed", "attributes"),
    [
        (False, {"do_rotary": 1, "local_window_size": 5}),
        (True, {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0, "scale": 0.5}),
    ],
)
def test_prompts_and_later_tokens(is_packed, attributes):
    net = build_layer(is_packed, **attributes)
    engine, session = compile_for_target(net.load()), open_session(net.load())
    cases = [([9, 3], 9, 0, 9), ([10, 4], 1, 9, 10), ([12], 3, 9, 12), ([6, 4], 1, 20, 6)]
    for case in cases:
        feed = generate_feed(net, *case)
        for actual, expected in zip(engine.run(feed), session.run(feed).values(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=str(case))
        assert get_kernel_names(engine, feed).count("attention") == 1


def test_a_length_beyond_the_cache_is_an_error():
    net = build_layer(is_packed=True)
    with pytest.raises(UserError, match="out of range"):
        compile_for_target(net.load()).run(generate_feed(net, [10], 1, 4, 10))
