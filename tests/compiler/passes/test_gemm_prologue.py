"""Per-channel arithmetic before a 1x1 convolution runs while its panel is packed."""

import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference, get_kernel_names


def count_elementwise_steps(builder):
    feed = builder.generate_feed()
    return get_kernel_names(assert_matches_reference(builder.load(), feed), feed).count(
        "elementwise"
    )


@pytest.mark.parametrize(
    ("batch_size", "sparsity", "expected"), [(1, 0, 0), (1, 0.8, 0), (2, 0, 1)]
)
def test_squeeze_and_excitation_scale(batch_size, sparsity, expected):
    builder = ModelBuilder()
    x = builder.add_input("x", [batch_size, 210, 7, 7])
    pooled = builder.add_node("GlobalAveragePool", x)
    logits = builder.add_node("Conv", pooled, builder.add_weight("a", [210, 210, 1, 1]))
    scaled = builder.add_node("Mul", builder.add_node("Sigmoid", logits), x)
    weight = builder.add_weight("b", [9, 210, 1, 1], sparsity=sparsity)
    builder.add_output(builder.add_node("Conv", scaled, weight))
    assert count_elementwise_steps(builder) == expected


def test_normalization_and_relu_do_not_apply_to_the_padding():
    builder = ModelBuilder()
    x = builder.add_input("x", [2, 5, 9, 11])
    joined = builder.add_node("Concat", x, x, axis=1)
    statistics = [*(builder.add_parameter(10) for _ in range(3)), builder.add_constant([2.0] * 10)]
    activated = builder.add_node(
        "Relu", builder.add_node("BatchNormalization", joined, *statistics)
    )
    weight = builder.add_weight("w", [4, 10, 1, 1])
    builder.add_output(builder.add_node("Conv", activated, weight, pads=[1] * 4, strides=[2, 2]))
    assert count_elementwise_steps(builder) == 0
