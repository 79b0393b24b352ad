"""Producers write into the result of a Concat."""

import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference


def add_convolution(builder, x, name, input_count, output_count):
    weight = builder.add_weight(name, [output_count, input_count, 3, 3])
    return builder.add_node("Relu", builder.add_node("Conv", x, weight, pads=[1] * 4))


def slice_axis(builder, x, axis, start, stop):
    bounds = (builder.add_ints(value) for value in (start, stop, axis))
    return builder.add_node("Slice", x, *bounds)


def count_copies(builder):
    feed = builder.generate_feed()
    engine = assert_matches_reference(builder.load(), feed)
    return sum(step.kernel == "copy" for step in engine.profile(feed, 1))


@pytest.mark.parametrize("batch_size", [1, 3])
def test_split_halves_and_nested_concats_are_not_copied(batch_size):
    builder = ModelBuilder()
    x = add_convolution(builder, builder.add_input("x", [batch_size, 3, 9, 11]), "a", 3, 8)
    first, second = slice_axis(builder, x, 1, 0, 4), slice_axis(builder, x, 1, 4, 8)
    residual = builder.add_node("Add", second, add_convolution(builder, second, "b", 4, 4))
    inner = builder.add_node("Concat", first, second, residual, axis=1)
    outer = builder.add_node("Concat", add_convolution(builder, inner, "c", 12, 5), inner, axis=1)
    builder.add_output(add_convolution(builder, outer, "d", 17, 2))
    assert count_copies(builder) == 1  # That of the output.


def test_repeated_and_partial_tensors_are_copied():
    builder = ModelBuilder()
    x = add_convolution(builder, builder.add_input("x", [1, 3, 9, 11]), "a", 3, 8)
    y = add_convolution(builder, x, "b", 8, 8)
    joined = builder.add_node("Concat", slice_axis(builder, y, 1, 0, 4), x, x, axis=1)
    builder.add_output(builder.add_node("Add", y, add_convolution(builder, joined, "c", 20, 8)))
    assert count_copies(builder) == 3


def test_concats_of_a_growing_list_share_one_buffer():
    builder = ModelBuilder()
    features = [add_convolution(builder, builder.add_input("x", [2, 3, 9, 11]), "w", 3, 4)]
    for index in range(4):
        joined = builder.add_node("Concat", *features, axis=1)
        features.append(add_convolution(builder, joined, f"w{index}", 4 * len(features), 4))
    builder.add_output(features[-1])
    assert count_copies(builder) == 1
