"""Traced size arithmetic, evaluated by the native loader, against Python's."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from billhook.compiler import ops, symbolic
from billhook.compiler.pipeline import compile_tensors
from billhook.compiler.symbolic import ShapeMismatchError, Trace
from billhook.compiler.symbolic_inputs import declare_input_shapes
from billhook.kernels.target import get_host_target
from billhook.kernels.thread_pool import ThreadPool
from billhook.runtime.program import BoundInputs, Program

TARGET = get_host_target()


def make_placeholder(*shape):
    return np.zeros(shape, np.uint8)


def trace_function(function, example):
    """Return a function of two sizes that runs natively, and returns None if a guard fails."""
    with Trace({"x": make_placeholder(*example)}).activate():
        sizes = function(*declare_input_shapes({"x": (0, 1)})["x"])
        program = Program(compile_tensors({"y": ops.make_sizes(sizes)}, TARGET, 1), TARGET)
    thread_pool = ThreadPool(1, TARGET)

    def evaluate(*shape):
        outputs = program.try_run(BoundInputs([make_placeholder(*shape)]), thread_pool, None)
        return outputs and outputs["y"].tolist()

    return evaluate


def compute_sizes(a, b):
    return [
        (a - b) // 7,
        (a * b) // -5,
        (3 - a) % b,
        abs(a - 2 * b),
        symbolic.maximum(a, b, 40),
        symbolic.gcd(a, 6 * b),
        symbolic.select(a <= b, a, -b),
        symbolic.compare_equal(a, b),
    ]


@pytest.fixture(scope="module")
def traced_sizes():
    return trace_function(compute_sizes, (9, 20))


@given(st.integers(2, 300), st.integers(2, 300))
def test_arithmetic_holds_for_all_sizes(traced_sizes, a, b):
    assert traced_sizes(a, b) == compute_sizes(a, b)
    assert compute_sizes(a, b)[5] == math.gcd(a, 6 * b)


def test_a_branch_becomes_a_guard():
    evaluate = trace_function(lambda a, b: [a + 1 if a < b else 0], (3, 9))
    assert [evaluate(5, 6), evaluate(6, 6), evaluate(1, 6)] == [[6], None, None]


def test_using_a_size_as_an_index_pins_only_that_size():
    evaluate = trace_function(lambda a, b: [len(range(a)) * b], (3, 9))
    assert [evaluate(3, 100), evaluate(4, 100)] == [[300], None]


def test_an_identity_that_fails_beyond_the_samples_is_guarded():
    evaluate = trace_function(lambda a, b: [symbolic.minimum(a, 10**5)], (3, 9))
    assert [evaluate(10**5, 2), evaluate(10**5 + 1, 2)] == [[10**5], None]


def test_equality_ignores_a_coincidence_until_it_is_required():
    with Trace({"x": make_placeholder(8, 8)}).activate():
        a, b = declare_input_shapes({"x": (0, 1)})["x"]
        assert (a == b, a == 8, a * b // b == a) == (False, False, True)
        symbolic.require_equal(a, b)
        assert a == b
        assert not symbolic.is_static(a + b)
        with pytest.raises(ShapeMismatchError, match="8 and 9"):
            symbolic.require_equal(a, b + 1)
