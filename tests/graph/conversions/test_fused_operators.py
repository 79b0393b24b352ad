import numpy as np
import pytest
from onnx import helper

from billhook.graph.layers import find_layers
from billhook.graph.loading import get_conversions
from billhook.runtime import fallback_reasons
from tests.graph.conversions.equivalence import assert_conversion_is_exact
from tests.models.builder import ModelBuilder

BATCH, TOKENS, HEADS, HIDDEN, PAST = 2, 5, 2, 8, 3


@pytest.fixture(params=[12, 20])
def net(request):
    builder = ModelBuilder()
    builder.opsets, builder.ir_version = {"": request.param, "com.microsoft": 1}, 9
    return builder


def add_fused_node(net, op_type, inputs, outputs=("y",), domain="com.microsoft", **attributes):
    net.graph.node.append(
        helper.make_node(op_type, inputs, outputs, "fused", domain=domain, **attributes)
    )
    for name in filter(None, outputs):
        net.add_output(name, dtype=np.int32 if name == "lengths" else np.float32)


def add_tokens(net, name="x", size=HIDDEN):
    return net.add_input(name, [BATCH, TOKENS, size], ["batch", "tokens", size])


def assert_decomposed(net, feed=None):
    model = assert_conversion_is_exact(net, [net.generate_feed() | (feed or {})])
    assert {node.domain for node in model.graph} == {""}
    assert "decomposed: 1 " in get_conversions(model)[0]
    return model


def generate_mask(kind, key_count):
    ends = np.array([key_count, key_count - 2])
    return {
        "ends": ends,
        "ends_and_starts": np.array([*ends, 0, 1]),
        "keys": np.arange(key_count) < ends[:, None],
        "queries_and_keys": np.random.default_rng(0).random((BATCH, TOKENS, key_count)) < 0.8,
    }[kind].astype(np.int32)


@pytest.mark.parametrize("mask_kind", [None, "ends", "ends_and_starts", "keys", "queries_and_keys"])
@pytest.mark.parametrize("is_decoder", [False, True])
def test_attention(mask_kind, is_decoder, net):
    key_count = TOKENS + PAST * is_decoder
    feed = {"mask": generate_mask(mask_kind, key_count)} if mask_kind else {}
    inputs = [
        add_tokens(net),
        net.add_weight("qkv", [HIDDEN, 3 * HIDDEN]),
        net.add_parameter(3 * HIDDEN),
        net.add_input("mask", feed["mask"].shape, dtype=np.int32) if mask_kind else "",
        net.add_input("past", [2, BATCH, HEADS, PAST, HIDDEN // HEADS]) if is_decoder else "",
    ]
    outputs = ["y", "present"][: 1 + is_decoder]
    add_fused_node(net, "Attention", inputs, outputs, num_heads=HEADS, unidirectional=is_decoder)
    [layer] = find_layers(assert_decomposed(net, feed))
    assert (layer.id, layer.uses[0].node) == ("qkv", "fused")


def test_attention_with_unequal_sizes_a_scale_and_a_bias(net):
    attention_bias = net.add_input("attention_bias", [1, HEADS, TOKENS, TOKENS])
    inputs = [add_tokens(net), net.add_weight("qkv", [HIDDEN, 20]), net.add_parameter(20)]
    attributes = {"num_heads": HEADS, "qkv_hidden_sizes": [4, 4, 12], "scale": 0.3}
    add_fused_node(net, "Attention", [*inputs, "", "", attention_bias], **attributes)
    assert_decomposed(net)


@pytest.mark.parametrize("form", ["encoder", "decoder", "cross"])
def test_multi_head_attention(form, net):
    cache_shape = [BATCH, HEADS, PAST, HIDDEN // HEADS]
    key_count = {"encoder": TOKENS, "decoder": TOKENS + PAST, "cross": PAST}[form]
    inputs = [add_tokens(net, "query")]
    if form == "cross":
        inputs += [net.add_input(name, cache_shape) for name in ("key", "value")]
    else:
        inputs += [add_tokens(net, name) for name in ("key", "value")]
    inputs += [
        net.add_parameter(3 * HIDDEN),
        net.add_input("mask", [BATCH, key_count], dtype=np.int32),
    ]
    outputs = ["y"]
    if form == "decoder":
        inputs += ["", *(net.add_input(name, cache_shape) for name in ("past_key", "past_value"))]
        outputs += ["present_key", "present_value"]
    attributes = {"num_heads": HEADS, "unidirectional": form == "decoder"}
    add_fused_node(net, "MultiHeadAttention", inputs, outputs, **attributes)
    assert_decomposed(net, {"mask": generate_mask("keys", key_count)})


@pytest.mark.parametrize("shape", [[BATCH, TOKENS, HIDDEN], [BATCH, HEADS, TOKENS, 4]])
def test_rotary_embedding(shape, net):
    positions = net.add_input("positions", [BATCH, TOKENS], dtype=np.int64, bounds=(0, 15))
    tables = [net.add_parameter(16, 2), net.add_parameter(16, 2)]
    add_fused_node(net, "RotaryEmbedding", [net.add_input("x", shape), positions, *tables])
    assert_decomposed(net)


@pytest.mark.parametrize(
    ("op_type", "parameter_count"),
    [
        ("SkipLayerNormalization", 1),
        ("SkipLayerNormalization", 3),
        ("SkipSimplifiedLayerNormalization", 2),
    ],
)
def test_skip_normalization(op_type, parameter_count, net):
    parameters = [net.add_parameter(HIDDEN) for _ in range(parameter_count)]
    inputs = [add_tokens(net), add_tokens(net, "skip"), *parameters]
    add_fused_node(net, op_type, inputs, ["y", "", "", "sum"], epsilon=0.1)
    assert_decomposed(net)


def test_simplified_normalization(net):
    inputs = [add_tokens(net), net.add_parameter(HIDDEN)]
    add_fused_node(net, "SimplifiedLayerNormalization", inputs, domain="", axis=2)
    assert_decomposed(net)


def test_embedding_normalization(net):
    ids, segments, mask = (
        net.add_input(name, [BATCH, TOKENS], dtype=np.int32, bounds=(0, 1))
        for name in ("ids", "segments", "mask")
    )
    tables = [net.add_parameter(rows, HIDDEN) for rows in (9, 16, 2)]
    inputs = [ids, segments, *tables, net.add_parameter(HIDDEN), net.add_parameter(HIDDEN), mask]
    add_fused_node(net, "EmbedLayerNormalization", inputs, ["y", "lengths", "sum"])
    assert_decomposed(net)


@pytest.mark.parametrize(
    ("op_type", "has_bias"),
    [("Gelu", False), ("BiasGelu", True), ("FastGelu", True), ("QuickGelu", False)],
)
def test_gelu(op_type, has_bias, net):
    add_fused_node(net, op_type, [add_tokens(net), *[net.add_parameter(HIDDEN)] * has_bias])
    assert_decomposed(net)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("LeakyRelu", [0.2]), ("Clip", [0.1, 0.6]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_convolution(activation, parameters, net):
    inputs = [net.add_input("x", [1, 4, 6, 6]), net.add_weight("w", [8, 4, 3, 3])]
    inputs += [net.add_parameter(8), net.add_input("residual", [1, 8, 6, 6])]
    attributes = {"activation": activation, "activation_params": parameters, "pads": [1] * 4}
    add_fused_node(net, "FusedConv", inputs, **attributes)
    model = assert_decomposed(net)
    assert [layer.id for layer in find_layers(model)] == ["w"]
    assert not fallback_reasons(model, net.input_shapes)


def test_fused_gemm(net):
    inputs = [net.add_input("x", [3, 8]), net.add_weight("w", [4, 8]), net.add_parameter(4)]
    attributes = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1, "alpha": 2.0}
    add_fused_node(net, "FusedGemm", inputs, **attributes)
    assert_decomposed(net)


@pytest.mark.parametrize("flags", [["transB"], ["transA", "transBatchA"], ["transBatchB"]])
def test_fused_matmul(flags, net):
    inputs = [net.add_input(name, [3, 3, 3, 3]) for name in "ab"]
    add_fused_node(net, "FusedMatMul", inputs, alpha=0.5, **dict.fromkeys(flags, 1))
    assert_decomposed(net)


def test_node_with_an_unsupported_feature_stays_fused_and_unchanged(net):
    inputs = [add_tokens(net), add_tokens(net, "skip"), net.add_parameter(HIDDEN)]
    add_fused_node(net, "SkipLayerNormalization", inputs, ["y", "mean"])
    model = net.load()
    assert [node.op_type for node in model.graph] == ["SkipLayerNormalization"]
    assert (len(model.graph.initializers), get_conversions(model)) == (1, ())
