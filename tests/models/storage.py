"""Models that store their weights, or name and order their nodes, in unusual ways."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.models.builder import ModelBuilder, make_value_info


def build_two_layer_mlp(net: ModelBuilder) -> None:
    hidden = net.add_node("MatMul", net.add_input("x", [2, 32]), net.add_weight("fc1", [32, 48], 2))
    net.add_output(
        net.add_node(
            "MatMul", net.add_node("Relu", hidden), net.add_weight("fc2", [48, 10], 2, 0.8)
        ),
        [2, 10],
    )


def build_legacy_ir3(net: ModelBuilder) -> None:
    """IR 3 and opset 8: every initializer is also a graph input, ahead of the real one."""
    net.ir_version, net.opsets = 3, {"": 8}
    x = net.add_node(
        "Conv", "data", net.add_weight("conv_w", [8, 3, 3, 3], 6 * 6), kernel_shape=[3, 3]
    )
    x = net.add_node("Flatten", net.add_node("Clip", x, min=0.0, max=6.0))
    net.add_output(
        net.add_node(
            "Gemm", x, net.add_weight("fc_w", [5, 288], 1), net.add_parameter(5), transB=1
        ),
        [1, 5],
    )
    net.graph.input.extend(make_value_info(t.name, list(t.dims)) for t in net.graph.initializer)
    net.add_input("data", [1, 3, 8, 8])


def build_constant_nodes(net: ModelBuilder) -> None:
    """No initializers: weights are in Constant nodes, one as float_data, one as raw bytes."""
    conv = net.draw_weight("conv_w", [8, 3, 3, 3], 6 * 6)
    listed = helper.make_tensor("", onnx.TensorProto.FLOAT, conv.shape, conv.ravel().tolist())
    net.add_node("Constant", out="conv_w", value=listed)
    net.add_node(
        "Constant", out="fc_w", value=numpy_helper.from_array(net.draw_weight("fc_w", [288, 6], 1))
    )
    x = net.add_node("Conv", net.add_input("x", [1, 3, 8, 8]), "conv_w", kernel_shape=[3, 3])
    net.add_output(net.add_node("MatMul", net.add_node("Flatten", x), "fc_w"), [1, 6])


def build_indirect_weights(net: ModelBuilder) -> None:
    """Weights reach their MatMuls through Transpose, Identity and a Cast from float16."""
    x = net.add_input("x", [3, 16])
    x = net.add_node(
        "MatMul",
        x,
        net.add_node("Transpose", net.add_weight("transposed", [24, 16], 3), perm=[1, 0]),
    )
    x = net.add_node(
        "MatMul",
        net.add_node("Relu", x),
        net.add_node("Identity", net.add_weight("aliased", [24, 20], 3)),
    )
    half = net.add_weight("half", [20, 8], 3, dtype=np.float16)
    net.add_output(
        net.add_node(
            "MatMul", net.add_node("Relu", x), net.add_node("Cast", half, to=onnx.TensorProto.FLOAT)
        ),
        [3, 8],
    )


def build_tied_embedding(net: ModelBuilder) -> None:
    """One table feeds a Gather and the output MatMul, so pruning it changes the lookup too."""
    table = net.add_weight("embedding", [50, 16], 9, 0.25)
    x = net.add_node("Gather", table, net.add_input("ids", [1, 9], dtype=np.int64, bounds=(0, 49)))
    x = net.add_node("Tanh", net.add_node("MatMul", x, net.add_weight("mix", [16, 16], 9)))
    net.add_output(
        net.add_node("MatMul", x, net.add_node("Transpose", table, perm=[1, 0])), [1, 9, 50]
    )


def build_unnamed_nodes(net: ModelBuilder) -> None:
    """No node has a name."""
    build_two_layer_mlp(net)
    for node in net.graph.node:
        node.ClearField("name")


def build_duplicate_node_names(net: ModelBuilder) -> None:
    """All nodes share one name. ONNX Runtime loads the model only once they are renamed."""
    build_two_layer_mlp(net)
    for node in net.graph.node:
        node.name = "layer"


def build_awkward_names(net: ModelBuilder) -> None:
    """Names that mean something in paths, URLs, YAML, CSV, HTML and regular expressions."""
    names = [
        "/encoder/layer.0/attn/MatMul",
        "onnx::MatMul_12",
        'it\'s a "layer", #1: {a}',
        "=1+1",
        "<script>layer</script>",
        "卷积_größe",
        "re:block[0].(a|b)*",
        "1234",
        "null",
        "back\\slash %2F?",
    ]
    x = net.add_input("serving/input:0", [1, 12])
    for name in names:
        x = net.add_node(
            "MatMul", x, net.add_weight(name, [12, 12], 1, 0.25), name=name, out=f"{name}:0"
        )
    net.add_output(x, [1, 12])


def build_half_precision(net: ModelBuilder) -> None:
    """Inputs, weights and outputs are all float16."""
    x = net.add_input("x", [1, 3, 8, 8], dtype=np.float16)
    x = net.add_node(
        "Conv", x, net.add_weight("conv", [8, 3, 3, 3], 36, dtype=np.float16), kernel_shape=[3, 3]
    )
    x = net.add_node(
        "MatMul", net.add_node("Flatten", x), net.add_weight("fc", [288, 6], 1, dtype=np.float16)
    )
    net.add_output(x, [1, 6], np.float16)


def build_quantized_qdq(net: ModelBuilder) -> None:
    """QDQ format: a uint8 weight with zero point 120, and a per-channel int8 one."""
    scale, zero = net.add_constant(0.05), net.add_constant(128, np.uint8)

    def add_qdq_pair(value: str) -> str:
        return net.add_node(
            "DequantizeLinear", net.add_node("QuantizeLinear", value, scale, zero), scale, zero
        )

    conv = net.add_quantized_weight("conv", [8, 4, 3, 3], 6 * 6, 120, np.uint8)
    conv = net.add_node(
        "DequantizeLinear", conv, net.add_constant(0.01), net.add_constant(120, np.uint8)
    )
    x = net.add_node(
        "Conv", add_qdq_pair(net.add_input("x", [1, 4, 8, 8])), conv, kernel_shape=[3, 3]
    )
    points = np.arange(-3, 3)
    fc = net.add_quantized_weight("fc", [288, 6], 1, points, np.int8)
    fc = net.add_node(
        "DequantizeLinear",
        fc,
        net.add_constant([0.01] * 6),
        net.add_constant(points, np.int8),
        axis=1,
    )
    net.add_output(net.add_node("MatMul", net.add_node("Flatten", add_qdq_pair(x)), fc), [1, 6])


def build_quantized_operators(net: ModelBuilder) -> None:
    """QLinearConv and MatMulInteger, whose pruned weights equal zero points 121 and 30."""
    scale, zero = net.add_constant(0.05), net.add_constant(128, np.uint8)
    x = net.add_node("QuantizeLinear", net.add_input("x", [1, 4, 8, 8]), scale, zero)
    conv = net.add_quantized_weight("conv", [8, 4, 3, 3], 6 * 6, 121, np.uint8)
    conv_params = net.add_constant(0.01), net.add_constant(121, np.uint8)
    x = net.add_node(
        "QLinearConv", x, scale, zero, conv, *conv_params, scale, zero, kernel_shape=[3, 3]
    )
    fc = net.add_quantized_weight("fc", [288, 6], 1, 30, np.uint8)
    x = net.add_node(
        "MatMulInteger", net.add_node("Flatten", x), fc, zero, net.add_constant(30, np.uint8)
    )
    net.add_output(
        net.add_node(
            "Mul", net.add_node("Cast", x, to=onnx.TensorProto.FLOAT), net.add_constant(5e-4)
        ),
        [1, 6],
    )


def build_sparse_initializer(net: ModelBuilder) -> None:
    """The weight is stored as values and flat indices in graph.sparse_initializer."""
    w = net.draw_weight("fc", [64, 32], 2, 0.9)
    indices = np.flatnonzero(w).astype(np.int64)
    values = numpy_helper.from_array(w.ravel()[indices], "fc")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), w.shape)
    net.graph.sparse_initializer.append(sparse)
    net.add_output(net.add_node("MatMul", net.add_input("x", [2, 64]), "fc"), [2, 32])


def build_external_data(net: ModelBuilder) -> None:
    """The weights are in external_data.onnx.data, next to the model."""
    build_two_layer_mlp(net)
    net.external_file = "external_data.onnx.data"


def build_unsorted_nodes(net: ModelBuilder) -> None:
    """Nodes are listed consumer first. ONNX Runtime runs this; the ONNX checker rejects it."""
    build_two_layer_mlp(net)
    reversed_nodes = list(net.graph.node)[::-1]
    net.graph.ClearField("node")
    net.graph.node.extend(reversed_nodes)


MODELS = (
    build_legacy_ir3,
    build_constant_nodes,
    build_indirect_weights,
    build_tied_embedding,
    build_unnamed_nodes,
    build_duplicate_node_names,
    build_awkward_names,
    build_half_precision,
    build_quantized_qdq,
    build_quantized_operators,
    build_sparse_initializer,
    build_external_data,
    build_unsorted_nodes,
)
