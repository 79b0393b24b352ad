"""Copies that interleave the phases of an upsampled image."""

import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference, get_kernel_names, parametrize_targets


@parametrize_targets
@pytest.mark.parametrize(("factor", "width"), [(2, 21), (3, 9), (4, 5)])
def test_transposed_convolution_and_nearest_resize(target, factor, width):
    builder = ModelBuilder()
    x = builder.add_input("x", [2, 3, 4, width])
    weight = builder.add_weight("w", [3, 3, factor, factor])
    transposed = builder.add_node("ConvTranspose", x, weight, strides=[factor] * 2)
    resized = builder.add_node("Resize", x, "", builder.add_constant([1, 1, factor, factor]))
    builder.add_output(builder.add_node("Concat", transposed, resized, axis=1))
    feed = builder.generate_feed()
    engine = assert_matches_reference(builder.load(), feed, target)
    assert "elementwise" not in get_kernel_names(engine, feed)
