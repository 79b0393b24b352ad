"""The sparse kernel is exact when rows share their panel loads."""

import numpy as np
import pytest

from tests.models.builder import ModelBuilder
from tests.runtime.reference import compile_for_target, get_kernel_names, parametrize_targets


@parametrize_targets
@pytest.mark.parametrize("pattern", ["independent", "identical", "uneven"])
def test_integer_valued_weights_give_exact_sums(target, pattern):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    draws = rng.random((400, 1 if pattern == "identical" else 29))
    density = np.linspace(0, 0.9, 29) if pattern == "uneven" else 0.45
    weight = rng.integers(1, 99, (400, 29)) * (draws < density)
    x = rng.integers(-99, 99, (75, 400)).astype(np.float32)
    source = builder.add_input("x", x.shape)
    builder.add_output(builder.add_node("MatMul", source, builder.add_constant(weight)))
    engine = compile_for_target(builder.load(), target)
    np.testing.assert_array_equal(engine.run([x])[0], x @ weight)
    assert get_kernel_names(engine, [x]) == ["sparse"]
