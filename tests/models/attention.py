"""Transformer layers in the forms that different exporters write."""

import numpy as np
import onnx

from tests.models.builder import ModelBuilder

LOWEST_FLOAT = np.finfo(np.float32).min
SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


class TransformerBuilder(ModelBuilder):
    """An encoder on `x` [batch, tokens, width] and an int64 `mask` [batch, tokens]."""

    def __init__(self, batch_size, token_count, is_dynamic=False, head_count=4, head_size=8):
        super().__init__("transformer")
        self.opsets[""] = 23
        self.head_count, self.head_size, self.width = head_count, head_size, head_count * head_size
        shape = [batch_size, token_count]
        dims = ["batch", "tokens"] if is_dynamic else shape
        self.x = self.add_input("x", [*shape, self.width], [*dims, self.width])
        self.mask = self.add_input("mask", shape, dims, np.int64, (1, 1))

    def add_linear(self, x, output_size=None, sparsity=0):
        shape = [self.width, output_size or self.width]
        weight = self.add_weight(f"w{len(self.weights)}", shape, sparsity=sparsity)
        return self.add_node(
            "Add", self.add_node("MatMul", x, weight), self.add_parameter(shape[1])
        )

    def add_heads(self, x, head_count=None):
        projected = self.add_linear(x, (head_count or self.head_count) * self.head_size)
        split = self.add_node("Reshape", projected, self.add_ints(0, 0, -1, self.head_size))
        return self.add_node("Transpose", split, perm=SWAP_HEADS_AND_TOKENS)

    def add_scalar_operation(self, op_type, x, scalar):
        return self.add_node(op_type, x, self.add_constant(scalar))

    def add_key_mask(self, to=onnx.TensorProto.BOOL):
        unsqueezed = self.add_node("Unsqueeze", self.mask, self.add_ints(1, 2))
        return self.add_node("Cast", unsqueezed, to=to)

    def add_key_bias(self, masked_value=LOWEST_FLOAT):
        mask = self.add_key_mask(onnx.TensorProto.FLOAT)
        inverted = self.add_node("Sub", self.add_constant(1), mask)
        return self.add_scalar_operation("Mul", inverted, masked_value)

    def add_positions(self):
        count = self.add_node("Squeeze", self.add_node("Shape", self.x, start=1, end=2))
        zero, one = (self.add_constant(value, np.int64) for value in (0, 1))
        return self.add_node("Range", zero, count, one)

    def add_causal_mask(self):
        positions = self.add_positions()
        rows = self.add_node("Unsqueeze", positions, self.add_ints(1))
        return self.add_node("LessOrEqual", positions, rows)

    def add_scores(self, queries, keys):
        return self.add_node("MatMul", queries, self.add_node("Transpose", keys, perm=[0, 1, 3, 2]))

    def add_weighted_sum(self, scores, values):
        return self.add_node("MatMul", self.add_node("Softmax", scores), values)

    def add_layer(self, x, add_attention):
        heads = self.add_node("Transpose", add_attention(self, x), perm=SWAP_HEADS_AND_TOKENS)
        merged = self.add_node("Reshape", heads, self.add_ints(0, 0, -1))
        x = self.add_node("Add", self.add_linear(merged), x)
        x = self.add_node("LayerNormalization", x, self.add_parameter(self.width))
        return self.add_node("Add", self.add_linear(self.add_node("Gelu", x), sparsity=0.8), x)


def add_bert_attention(net, x, masked_value=LOWEST_FLOAT):
    queries, keys, values = (net.add_heads(x) for _ in range(3))
    scores = net.add_scalar_operation("Div", net.add_scores(queries, keys), 3)
    return net.add_weighted_sum(net.add_node("Add", scores, net.add_key_bias(masked_value)), values)


def add_masked_fill_attention(net, x):
    queries, keys, values = (net.add_heads(x) for _ in range(3))
    scores = net.add_scores(net.add_scalar_operation("Div", queries, 3), keys)
    masked = net.add_node("Where", net.add_key_mask(), scores, net.add_constant(-1e9))
    return net.add_weighted_sum(masked, values)


def add_pytorch_causal_attention(net, x):
    """Grouped heads, scales on both operands, and zeros for the queries that see no key."""

    def add_grouped_heads():
        heads = net.add_node("Unsqueeze", net.add_heads(x, net.head_count // 2), net.add_ints(2))
        repeated = net.add_node("Expand", heads, net.add_ints(1, 1, 2, 1, 1))
        return net.add_node("Reshape", repeated, net.add_ints(0, net.head_count, -1, net.head_size))

    queries, keys, values = net.add_heads(x), add_grouped_heads(), add_grouped_heads()
    scores = net.add_scores(*(net.add_scalar_operation("Mul", y, 0.6) for y in (queries, keys)))
    is_visible = net.add_node("And", net.add_causal_mask(), net.add_key_mask())
    bias = net.add_node("Where", is_visible, net.add_constant(0), net.add_constant(-np.inf))
    probabilities = net.add_node("Softmax", net.add_node("Add", scores, bias))
    is_nan = net.add_node("IsNaN", probabilities)
    safe = net.add_node("Where", is_nan, net.add_constant(0), probabilities)
    return net.add_node("MatMul", safe, values)


def add_merged_batch_attention(net, x):
    """BART's form: heads are merged into the batch, and split again to add the mask."""

    def reshape(tensor, leading, last_two_of):
        last_two = net.add_node("Shape", last_two_of, start=-2)
        shape = net.add_node("Concat", net.add_ints(*leading), last_two, axis=0)
        return net.add_node("Reshape", tensor, shape)

    queries, keys, values = (reshape(y := net.add_heads(x), [-1], y) for _ in range(3))
    scores = net.add_node("MatMul", queries, net.add_node("Transpose", keys, perm=[0, 2, 1]))
    masked = net.add_node("Add", reshape(scores, [-1, net.head_count], scores), net.add_key_bias())
    result = net.add_weighted_sum(reshape(masked, [-1], scores), values)
    return reshape(result, [-1, net.head_count], result)


def add_biased_einsum_attention(net, x):
    """A soft cap, then a bias for each head and distance, then the mask."""
    queries, keys, values = (net.add_heads(x) for _ in range(3))
    scores = net.add_node("Einsum", queries, keys, equation="bhqd,bhkd->bhqk")
    scores = net.add_scalar_operation("Mul", net.add_node("Tanh", scores), 5)
    positions = net.add_node("Cast", net.add_positions(), to=onnx.TensorProto.FLOAT)
    distances = net.add_node(
        "Sub", positions, net.add_node("Unsqueeze", positions, net.add_ints(1))
    )
    bias = net.add_node("Mul", distances, net.add_parameter(net.head_count, 1, 1))
    scores = net.add_node("Add", net.add_node("Add", scores, bias), net.add_key_bias())
    probabilities = net.add_node("Softmax", scores)
    return net.add_node("Einsum", probabilities, values, equation="bhqk,bhkd->bhqd")


def add_rotary_attention(net, x):
    """The RotaryEmbedding and Attention operators."""
    batch_shape = net.add_node("Shape", net.mask)
    positions = net.add_node("Expand", net.add_positions(), batch_shape)
    angles = np.outer(np.arange(256), np.geomspace(1, 0.01, net.head_size // 2))
    tables = [net.add_constant(function(angles)) for function in (np.cos, np.sin)]
    queries, keys = (
        net.add_node("RotaryEmbedding", net.add_heads(x), *tables, positions) for _ in range(2)
    )
    mask_shape = net.add_node("Shape", net.add_causal_mask())
    mask = net.add_node("Expand", net.add_key_bias(), mask_shape)
    return net.add_node("Attention", queries, keys, net.add_heads(x), mask)


ATTENTION_FORMS = {
    "bert": add_bert_attention,
    "masked_fill": add_masked_fill_attention,
    "pytorch_causal": add_pytorch_causal_attention,
    "merged_batch": add_merged_batch_attention,
    "biased_einsum": add_biased_einsum_attention,
    "rotary": add_rotary_attention,
}


def generate_padded_feed(net, token_count, spans):
    """Return inputs whose mask is 1 in each sample's `(start, stop)`."""
    starts, stops = np.array(spans).T[:, :, None]
    mask = (starts <= np.arange(token_count)) & (np.arange(token_count) < stops)
    x = net.rng.standard_normal((*mask.shape, net.width), np.float32)
    return {"x": x, "mask": mask.astype(np.int64)}
