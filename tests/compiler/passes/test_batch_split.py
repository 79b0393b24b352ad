import numpy as np
import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference
from tests.runtime.small_models import get_programs


def build_wide_layer(mixing=None, declared=None):
    net = ModelBuilder()
    x = net.add_input("x", [8, 300, 512], declared)
    x = net.add_node("MatMul", x, net.add_weight("w", [512, 700], sparsity=0.95))
    if mixing == "Softmax":
        x = net.add_node("Softmax", x, axis=0)
    elif mixing == "constant":
        x = net.add_node("Add", x, net.add_parameter(8, 1, 1))
    net.add_output(x)
    return net


@pytest.mark.parametrize("mixing", [None, "Softmax", "constant"])
def test_a_large_batch_is_split_only_without_cross_batch_dependencies(mixing):
    net = build_wide_layer(mixing)
    engine = assert_matches_reference(net.load(), net.generate_feed())
    [program] = get_programs(engine)
    assert program.image.is_batch_parallel == (not mixing)
    assert all(step.seconds[0] > 0 for step in engine.profile(net.generate_feed(), 1))


def test_a_dynamic_batch_is_split_by_one_program():
    net = build_wide_layer(declared=["batch", 300, 512])
    feed = net.generate_feed(9)
    engine = assert_matches_reference(net.load(), feed)
    [expected] = engine.run(feed)
    for batch_size in (8, 7, 6):
        [actual] = engine.run([feed["x"][:batch_size]])
        np.testing.assert_allclose(actual, expected[:batch_size], atol=1e-5)
    if engine.num_cores <= 2:
        assert [program.image.is_batch_parallel for program in get_programs(engine)] == [True] * 2
