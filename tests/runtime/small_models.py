"""Small models with dynamic axes, shared by the tests of the engine and of compiled libraries."""

import numpy as np

from tests.models.builder import ModelBuilder

VOCABULARY_SIZE, POSITION_COUNT, HIDDEN_SIZE = 50, 96, 32


def build_two_layers(activation="Relu"):
    net = ModelBuilder()
    x = net.add_input("x", [2, 9, 40], ["batch", "tokens", 40])
    x = net.add_node("MatMul", x, net.add_weight("first", [40, 50], sparsity=0.9))
    x = net.add_node(activation, x, name="between")
    weight = net.add_weight("second", [50, 6], sparsity=0)
    net.add_output(net.add_node("MatMul", x, weight, out="y"))
    return net


def draw_features(batch_size=2, token_count=9):
    shape = (batch_size, token_count, 40)
    return np.random.default_rng(token_count).standard_normal(shape, np.float32)


def build_encoder():
    """Return a transformer block whose shapes are computed in the graph, as exporters write it."""
    net, dims = ModelBuilder("encoder"), ["batch", "tokens"]
    net.opsets[""] = 17
    ids = net.add_input("ids", [2, 9], dims, np.int64, (0, VOCABULARY_SIZE - 1))
    mask = net.add_input("mask", [2, 9], dims, np.int64, (1, 1))
    shape = net.add_node("Shape", ids)
    length = net.add_node("Slice", shape, net.add_ints(1), net.add_ints(2))
    positions = net.add_node(
        "Slice", net.add_parameter(POSITION_COUNT, HIDDEN_SIZE), net.add_ints(0), length
    )
    x = net.add_node("Gather", net.add_parameter(VOCABULARY_SIZE, HIDDEN_SIZE), ids, name="lookup")
    x = net.add_node("Add", x, positions)
    head_shape = net.add_node("Concat", shape, net.add_ints(4, -1), axis=0)

    def project_heads(name, order):
        projection = net.add_node(
            "MatMul", x, net.add_weight(name, [HIDDEN_SIZE] * 2, sparsity=0.8)
        )
        return net.add_node(
            "Transpose", net.add_node("Reshape", projection, head_shape), perm=order
        )

    queries, values = (project_heads(name, [0, 2, 1, 3]) for name in "qv")
    scores = net.add_node("MatMul", queries, project_heads("k", [0, 2, 3, 1]))
    is_token = net.add_node("Cast", net.add_node("Unsqueeze", mask, net.add_ints(1, 2)), to=9)
    scores = net.add_node("Where", is_token, scores, net.add_constant(-1e9))
    heads = net.add_node("MatMul", net.add_node("Softmax", scores), values)
    merged_shape = net.add_node("Concat", shape, net.add_ints(HIDDEN_SIZE), axis=0)
    merged = net.add_node(
        "Reshape", net.add_node("Transpose", heads, perm=[0, 2, 1, 3]), merged_shape
    )
    x = net.add_node("MatMul", merged, net.add_weight("o", [HIDDEN_SIZE] * 2, sparsity=0))
    x = net.add_node("LayerNormalization", x, net.add_parameter(HIDDEN_SIZE), out="hidden")
    net.add_output(x)
    net.add_output(net.add_node("ReduceMean", x, axes=[1], keepdims=0, out="pooled"))
    return net


def draw_tokens(batch_size, token_count):
    rng = np.random.default_rng(token_count)
    lengths = rng.integers(1, token_count + 1, (batch_size, 1))
    ids = rng.integers(0, VOCABULARY_SIZE, (batch_size, token_count))
    return {"ids": ids, "mask": (np.arange(token_count) < lengths).astype(np.int64)}


def build_convolutions():
    """Return strided, Winograd-sized and depthwise convolutions, with a dynamic image size."""
    net = ModelBuilder("convolutions")
    x = net.add_input("image", [1, 3, 40, 40], ["batch", 3, "height", "width"])
    for name, shape, attributes in (
        ("stem", [16, 3, 3, 3], {"strides": [2, 2]}),
        ("dense", [16, 16, 3, 3], {}),
        ("depthwise", [16, 1, 3, 3], {"group": 16}),
    ):
        weight = net.add_weight(name, shape, sparsity=0)
        x = net.add_node("Relu", net.add_node("Conv", x, weight, pads=[1] * 4, **attributes))
    x = net.add_node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.add_node("Conv", x, net.add_weight("sparse", [24, 16, 1, 1], sparsity=0.8), out="map")
    net.add_output(x)
    net.add_output(net.add_node("GlobalAveragePool", x, out="pooled"))
    return net


def draw_images(batch_size, height, width):
    shape = (batch_size, 3, height, width)
    return {"image": np.random.default_rng(height).standard_normal(shape, np.float32)}


def get_programs(engine):
    runners = engine._executor.runners.values()
    return [program for runner in runners for program in getattr(runner, "programs", ())]
