"""Convolutional models of every kind."""

from tests.models.builder import ModelBuilder


def build_plain_cnn(net: ModelBuilder) -> None:
    """Control: a static classifier with one dense and two pruned layers."""
    x = net.add_input("image", [1, 3, 16, 16])
    w1 = net.add_weight("conv1.weight", [16, 3, 3, 3], 16 * 16, 0.0)
    x = net.add_node(
        "Relu",
        net.add_node("Conv", x, w1, net.add_parameter(16), kernel_shape=[3, 3], pads=[1] * 4),
    )
    x = net.add_node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4)
    w2 = net.add_weight("conv2.weight", [32, 16, 3, 3], 8 * 8, 0.9)
    x = net.add_node(
        "Relu",
        net.add_node("Conv", x, w2, net.add_parameter(32), kernel_shape=[3, 3], pads=[1] * 4),
    )
    x = net.add_node("Flatten", net.add_node("GlobalAveragePool", x))
    net.add_output(
        net.add_node(
            "Gemm", x, net.add_weight("fc.weight", [10, 32], 1), net.add_parameter(10), transB=1
        ),
        [1, 10],
    )


def build_dynamic_image(net: ModelBuilder) -> None:
    """Symbolic batch, height and width, fed with an odd, non-square image."""
    x = net.add_input("image", [2, 3, 15, 22], ["batch", 3, "height", "width"])
    w1 = net.add_weight("down", [16, 3, 3, 3], 2 * 8 * 11)
    x = net.add_node(
        "Relu", net.add_node("Conv", x, w1, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    )
    x = net.add_node(
        "Conv", x, net.add_weight("head", [4, 16, 1, 1], 2 * 8 * 11), kernel_shape=[1, 1]
    )
    net.add_output(x, ["batch", 4, "out_height", "out_width"])


def build_hardcoded_batch(net: ModelBuilder) -> None:
    """The batch is declared symbolic, but a constant Reshape only works for a batch of 1."""
    x = net.add_input("image", [1, 1, 10, 10], ["batch", 1, 10, 10])
    x = net.add_node(
        "Relu",
        net.add_node("Conv", x, net.add_weight("conv", [4, 1, 3, 3], 8 * 8), kernel_shape=[3, 3]),
    )
    x = net.add_node("Reshape", x, net.add_ints(1, 256))
    net.add_output(
        net.add_node(
            "Gemm", x, net.add_weight("fc", [10, 256], 1), net.add_parameter(10), transB=1
        ),
        [1, 10],
    )


def build_shared_weight(net: ModelBuilder) -> None:
    """One kernel serves two Conv nodes at different resolutions."""
    w = net.add_weight("shared", [8, 8, 3, 3], 12 * 12 + 6 * 6)
    x = net.add_node(
        "Conv", net.add_input("x", [1, 8, 12, 12]), w, kernel_shape=[3, 3], pads=[1] * 4
    )
    x = net.add_node(
        "Conv", net.add_node("Relu", x), w, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]
    )
    net.add_output(x, [1, 8, 6, 6])


def build_conv_groups(net: ModelBuilder) -> None:
    """Grouped, depthwise, depthwise with a multiplier, and a single output channel."""
    x = net.add_input("x", [1, 16, 9, 9])
    for name, shape, group in [
        ("grouped", [24, 4, 3, 3], 4),
        ("depthwise", [24, 1, 3, 3], 24),
        ("multiplier", [48, 1, 3, 3], 24),
        ("single", [1, 48, 3, 3], 1),
    ]:
        w = net.add_weight(name, shape, 9 * 9)
        x = net.add_node("Conv", x, w, kernel_shape=[3, 3], pads=[1] * 4, group=group)
    net.add_output(x, [1, 1, 9, 9])


def build_conv_padding(net: ModelBuilder) -> None:
    """Dilation, asymmetric pads, all auto_pad modes, and no kernel_shape attribute."""
    x = net.add_input("x", [1, 8, 18, 17])
    x = net.add_node(
        "Conv", x, net.add_weight("dilated", [8, 8, 3, 3], 18 * 17), dilations=[2, 2], pads=[2] * 4
    )
    x = net.add_node(
        "Conv", x, net.add_weight("asymmetric", [8, 8, 3, 3], 17 * 18), pads=[0, 1, 1, 2]
    )
    upper = net.add_weight("upper", [8, 8, 3, 3], 9 * 9)
    x = net.add_node("Conv", x, upper, auto_pad="SAME_UPPER", strides=[2, 2])
    x = net.add_node("Conv", x, net.add_weight("lower", [8, 8, 2, 2], 9 * 9), auto_pad="SAME_LOWER")
    x = net.add_node("Conv", x, net.add_weight("valid", [8, 8, 1, 5], 9 * 5), auto_pad="VALID")
    net.add_output(x, [1, 8, 9, 5])


def build_conv_1d(net: ModelBuilder) -> None:
    """An audio stack: a strided and a causal dilated 1-D Conv."""
    x = net.add_input("audio", [1, 2, 100])
    x = net.add_node(
        "Conv", x, net.add_weight("frame", [16, 2, 10], 19), kernel_shape=[10], strides=[5]
    )
    causal = net.add_weight("causal", [16, 16, 3], 19, 0.9)
    x = net.add_node(
        "Conv", net.add_node("Relu", x), causal, kernel_shape=[3], dilations=[4], pads=[8, 0]
    )
    net.add_output(x, [1, 16, 19])


def build_conv_3d(net: ModelBuilder) -> None:
    """A video Conv with different strides in time and space."""
    x = net.add_input("clip", [1, 3, 4, 8, 8])
    w = net.add_weight("conv", [8, 3, 3, 3, 3], 4 * 4 * 4)
    x = net.add_node(
        "Conv", x, w, net.add_parameter(8), kernel_shape=[3] * 3, pads=[1] * 6, strides=[1, 2, 2]
    )
    net.add_output(x, [1, 8, 4, 4, 4])


def build_conv_transpose(net: ModelBuilder) -> None:
    """A decoder whose ConvTranspose weight is laid out as [in, out, height, width]."""
    x = net.add_input("x", [1, 12, 5, 5])
    up = net.add_weight("up", [12, 6, 4, 4], 5 * 5)
    x = net.add_node("ConvTranspose", x, up, kernel_shape=[4, 4], strides=[2, 2], pads=[1] * 4)
    x = net.add_node(
        "Conv",
        net.add_node("Relu", x),
        net.add_weight("head", [2, 6, 1, 1], 10 * 10),
        kernel_shape=[1, 1],
    )
    net.add_output(x, [1, 2, 10, 10])


def build_conv_batchnorm(net: ModelBuilder) -> None:
    """A residual block with unfolded BatchNormalization, whose tensors are not prunable."""
    x = skip = net.add_input("x", [2, 16, 8, 8])
    for name in ("conv1", "conv2"):
        w = net.add_weight(name, [16, 16, 3, 3], 2 * 8 * 8, 0.85)
        x = net.add_node("Conv", net.add_node("Relu", x), w, kernel_shape=[3, 3], pads=[1] * 4)
        x = net.add_node(
            "BatchNormalization", x, *(net.add_parameter(16) for _ in range(4)), epsilon=1e-3
        )
    net.add_output(net.add_node("Add", x, skip), [2, 16, 8, 8])


def build_keras_nhwc(net: ModelBuilder) -> None:
    """Channels last with Transposes around the Conv, MatMul plus Add, and a batch of -1."""
    x = net.add_input("input_1:0", [2, 12, 10, 3], [-1, 12, 10, 3])
    x = net.add_node("Transpose", x, perm=[0, 3, 1, 2])
    kernel = net.add_weight("model/conv2d/Conv2D/ReadVariableOp:0", [8, 3, 3, 3], 2 * 10 * 8)
    x = net.add_node(
        "Relu", net.add_node("Conv", x, kernel, net.add_parameter(8), kernel_shape=[3, 3])
    )
    x = net.add_node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.add_node(
        "Reshape", net.add_node("Transpose", x, perm=[0, 2, 3, 1]), net.add_ints(-1, 160)
    )
    x = net.add_node(
        "MatMul", x, net.add_weight("model/dense/MatMul/ReadVariableOp:0", [160, 10], 2)
    )
    net.add_output(
        net.add_node("Softmax", net.add_node("Add", x, net.add_parameter(10)), axis=-1), [None, 10]
    )


MODELS = (
    build_plain_cnn,
    build_dynamic_image,
    build_hardcoded_batch,
    build_shared_weight,
    build_conv_groups,
    build_conv_padding,
    build_conv_1d,
    build_conv_3d,
    build_conv_transpose,
    build_conv_batchnorm,
    build_keras_nhwc,
)
