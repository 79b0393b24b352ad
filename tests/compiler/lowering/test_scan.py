"""CumSum and TopK on any axis, with ties."""

import numpy as np
import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_cumulative_sums(dtype, is_dynamic):
    net = ModelBuilder()
    x = net.add_input("x", [300, 70], ["rows", "columns"] if is_dynamic else None, dtype, (-9, 9))
    for axis, exclusive, reverse in [(0, 0, 0), (1, 1, 0), (0, 1, 1), (-1, 0, 1)]:
        axis_input = net.add_constant(axis, np.int64)
        sums = net.add_node("CumSum", x, axis_input, exclusive=exclusive, reverse=reverse)
        net.add_output(sums, dtype=dtype)
    assert_matches_reference(net.load(), net.generate_feed(), tolerance=0)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(("axis", "k", "largest"), [(1, 1, 1), (1, 37, 1), (0, 8, 0), (0, 50, 1)])
def test_top_k_orders_ties_by_index(dtype, axis, k, largest):
    net = ModelBuilder()
    x = net.add_input("x", [50, 400], dtype=dtype, bounds=(-40, 40))
    net.add_output(
        net.add_node("TopK", x, net.add_ints(k), axis=axis, largest=largest), dtype=dtype
    )
    net.graph.node[-1].output.append("indexes")
    net.add_output("indexes", dtype=np.int64)
    assert_matches_reference(net.load(), net.generate_feed(), tolerance=0)
