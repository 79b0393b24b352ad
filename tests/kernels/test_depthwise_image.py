"""Pooling and depthwise convolutions of images, against ONNX Runtime."""

import numpy as np
import pytest

from billhook.graph.ort_session import open_session
from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference, parametrize_targets


@parametrize_targets
@pytest.mark.parametrize(
    ("shape", "kernel_shape", "attributes"),
    [
        ([1, 37, 7, 7], [5, 5], {"pads": [2] * 4}),
        ([3, 6, 13, 30], [3, 3], {"pads": [1] * 4, "strides": [2, 2]}),
        ([2, 5, 61, 75], [7, 7], {"pads": [3, 0, 1, 9]}),
        ([1, 3, 40, 50], [3, 2], {"pads": [9, 9, 0, 0], "strides": [1, 3], "dilations": [4, 5]}),
        ([5, 2, 5, 3], [1, 3], {"pads": [0, 1, 0, 1]}),
    ],
)
def test_depthwise_convolution(target, shape, kernel_shape, attributes):
    builder = ModelBuilder()
    weight, bias = (
        builder.add_parameter(shape[1], 1, *kernel_shape),
        builder.add_parameter(shape[1]),
    )
    x = builder.add_input("x", shape)
    builder.add_output(builder.add_node("Conv", x, weight, bias, group=shape[1], **attributes))
    assert_matches_reference(builder.load(), builder.generate_feed(), target)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("MaxPool", {"pads": [1] * 4, "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", {"pads": [1, 2, 2, 0]}),
        (
            "AveragePool",
            {"pads": [1] * 4, "strides": [2, 3], "ceil_mode": 1, "count_include_pad": 1},
        ),
    ],
)
def test_pooling_of_any_image_size(op_type, attributes):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x = builder.add_input("x", [1, 5, 20, 20], ["batch", 5, "height", "width"])
    builder.add_output(builder.add_node(op_type, x, kernel_shape=[3, 3], **attributes))
    model = builder.load()
    engine = assert_matches_reference(model, builder.generate_feed())
    for shape in [(2, 5, 18, 33), (3, 5, 4, 3), (2, 5, 70, 41)]:
        feed = {"x": rng.standard_normal(shape, np.float32) - 3}
        [expected] = open_session(model).run(feed).values()
        np.testing.assert_allclose(engine.run(feed)[0], expected, atol=1e-5)
