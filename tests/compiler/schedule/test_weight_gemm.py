"""The choice of kernel and of work units for GEMMs with constant weights."""

import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference, get_kernel_names, parametrize_targets


def run_convolution(input_shape, weight_shape, sparsity, *arguments, **attributes):
    builder = ModelBuilder()
    weight = builder.add_weight("w", weight_shape, sparsity=sparsity)
    x = builder.add_input("x", input_shape)
    builder.add_output(builder.add_node("Conv", x, weight, **attributes))
    feed = builder.generate_feed()
    return get_kernel_names(assert_matches_reference(builder.load(), feed, *arguments), feed)


@parametrize_targets
@pytest.mark.parametrize(("sparsity", "expected"), [(0, "dense"), (0.8, "sparse")])
def test_large_images_with_few_channels(target, sparsity, expected):
    shapes = [1, 3, 134, 256], [10, 3, 3, 3]
    assert run_convolution(*shapes, sparsity, target, strides=[2, 2], pads=[1] * 4) == [expected]


@pytest.mark.parametrize(
    ("sparsity", "expected"), [(0, "winograd"), (0.5, "winograd"), (0.9, "sparse")]
)
def test_winograd_is_kept_until_zeros_save_more(sparsity, expected):
    assert run_convolution([1, 64, 20, 80], [64, 64, 3, 3], sparsity, pads=[1] * 4) == [expected]


@pytest.mark.parametrize(("sparsity", "expected"), [(0.5, "dense"), (0.8, "sparse")])
def test_a_single_column_takes_the_kernel_that_reads_less(sparsity, expected):
    assert run_convolution([1, 256, 1, 1], [100, 256, 1, 1], sparsity) == [expected]
