"""`StridedArray` against numpy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_strategies

from billhook.compiler.strided_array import StridedArray


def list_offsets(array):
    indexes = np.indices(array.shape).reshape(array.ndim, array.size)
    return (array.offset + np.array(array.strides, int) @ indexes).tolist()


@given(st.data(), np_strategies.array_shapes(max_dims=4, max_side=6))
def test_views_address_the_same_elements_as_numpys(data, shape):
    expected = np.arange(np.prod(shape), dtype=np.int64).reshape(shape) * 8
    actual = StridedArray(expected.shape, expected.strides, expected.dtype)
    order = data.draw(st.permutations(range(len(shape))))
    expected, actual = expected.transpose(order), actual.transpose(order)
    key = data.draw(np_strategies.basic_indices(expected.shape, min_dims=1, allow_newaxis=True))
    expected, actual = expected[key], actual[key]
    assert (actual.shape, list_offsets(actual)) == (expected.shape, expected.ravel().tolist())
    if not expected.size:
        return
    divisors = [size for size in range(1, expected.size + 1) if expected.size % size == 0]
    new_shape = data.draw(st.permutations([data.draw(st.sampled_from(divisors)), -1, 1]))
    reshaped = actual.try_reshape(new_shape)
    assert (reshaped is not None) == np.shares_memory(expected, expected.reshape(new_shape))
    assert reshaped is None or list_offsets(reshaped) == expected.ravel().tolist()
