"""Makes a kernel's read of uninitialized memory, or write outside its memory, fail the test."""

import math

import numpy as np
import pytest

from billhook.kernels import thread_pool
from billhook.kernels.memory import GUARD_BYTES, allocate_padded
from billhook.runtime import program

POISON = 0xFF  # Four of these are a NaN.
MAX_TRACKED_ALLOCATIONS = 256


def assert_guards_intact(allocations):
    for memory in allocations:
        for guard in (memory[:GUARD_BYTES], memory[-GUARD_BYTES:]):
            assert (guard == POISON).all(), "A kernel wrote outside its memory."


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """Fill workspaces, scratch memory and outputs with NaN, and check their guard bytes."""
    allocations = []

    def allocate_poisoned(byte_count):
        memory = allocate_padded((byte_count + 2 * GUARD_BYTES,))
        memory.fill(POISON)
        allocations.append(memory)
        if len(allocations) > MAX_TRACKED_ALLOCATIONS:
            assert_guards_intact([allocations.pop(0)])
        return memory[GUARD_BYTES:-GUARD_BYTES]

    def allocate_output(shape, dtype):
        memory = allocate_poisoned(math.prod(shape) * np.dtype(dtype).itemsize)
        return memory.view(dtype).reshape(shape)

    monkeypatch.setattr(thread_pool, "allocate_workspace", allocate_poisoned)
    monkeypatch.setattr(program, "allocate_output", allocate_output)
    yield
    assert_guards_intact(allocations)
