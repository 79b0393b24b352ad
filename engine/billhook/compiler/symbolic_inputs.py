"""Declares the sizes of a program's inputs as the symbols of the active trace."""

from collections.abc import Collection, Mapping

import numpy as np

from billhook.compiler.symbolic import SAMPLE_COUNT, get_active_trace, record_guard, require_equal
from billhook.kernels.size_evaluator import Opcode

MIN_ESTIMATE = 64
"""Heuristics tune for at least this size, so that a short first input does not slow long ones."""


def declare_input_shapes(dynamic_axes: Mapping[str, Collection[int]]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each example input, with symbolic sizes on its `dynamic_axes`.

    Sizes 0 and 1 stay plain, as they change how tensors broadcast. Inputs that have the same size
    on the same axis share a symbol.
    """
    trace = get_active_trace()
    symbols: dict[tuple[int, int], int] = {}
    for index, (name, array) in enumerate(trace.example_inputs.items()):
        shape = list(array.shape)
        for axis, example in enumerate(array.shape):
            is_dynamic = example > 1 and axis in dynamic_axes.get(name, ())
            is_new = is_dynamic and (axis, example) not in symbols
            min_size = trace.min_size if axis else 2
            samples = np.full(SAMPLE_COUNT, example)
            if is_new:
                samples = trace.draw_sizes(example)
                samples[-1] = min_size
            elif is_dynamic:
                samples = trace.samples[trace.get_register(symbols[axis, example])]
            size = trace.add_symbol((Opcode.DIMENSION, index, axis), example, samples)
            if is_new:
                size.estimate = max(example, MIN_ESTIMATE) if axis else example
                symbols[axis, example] = size
                record_guard(size >= min_size)
            if is_dynamic:
                shape[axis] = symbols[axis, example]
            record_guard(size - shape[axis])
        trace.input_shapes[name] = tuple(shape)
    return trace.input_shapes


def read_input_elements(name: str, dynamic_positions: Collection[int]) -> list[int]:
    """Return the elements of the int64 input `name`, which holds sizes from an earlier segment."""
    trace = get_active_trace()
    index, sizes = list(trace.example_inputs).index(name), []
    for position, example in enumerate(trace.example_inputs[name].ravel().tolist()):
        source = (Opcode.ELEMENT, index, position)
        size = trace.add_symbol(source, example, trace.draw_sizes(max(example, 2)))
        if position in dynamic_positions and example > 1:
            record_guard(size > 1)
            sizes.append(size)
        else:
            sizes.append(require_equal(size, example))
    return sizes
