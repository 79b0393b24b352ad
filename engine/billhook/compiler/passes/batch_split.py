"""Splits a batch into slices, each of which one thread runs from start to end.

A slice's tensors stay in its core's caches, and no thread waits for another between steps. The
pass follows the batch axis through each primitive to check that none mixes samples. A reshape may
merge it with the axes after it, so a batch axis is one whose equal parts belong to each sample.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from billhook.compiler import ir as op
from billhook.compiler.ir import Primitive, Tensor, sort_topologically
from billhook.compiler.ops import make_constant
from billhook.compiler.symbolic import estimate, is_always, is_static

# Each slice reads all weights again.
MIN_WEIGHT_REUSE = 96
MIN_MACS_PER_SLICE = 100_000_000
UNEVEN_SLICES_PER_THREAD = 3

# Any other primitive is assumed to mix samples.
_SAMPLEWISE_OPS = (op.Elementwise, op.Expand, op.Reduce, op.BatchMatMul)
_AXIS_OPS = op.Slice | op.Concat | op.PackInt8x4 | op.CumulativeSum | op.TopK


class _BatchDependencyError(Exception):
    """A primitive may mix the samples of a batch."""


def split_batch(outputs: Mapping[str, Tensor], thread_count: int) -> tuple[dict[str, Tensor], int]:
    """Return the outputs for one slice and the slice count, or `outputs` and 0 for no split.

    Inputs whose first axis has the size of the first input's are taken to be batched.
    """
    tensors = sort_topologically(outputs.values())
    batch_size = next((x.shape[0] for x in tensors if isinstance(x.op, op.Input) and x.shape), 1)
    if slice_size := _choose_slice_size(tensors, batch_size, thread_count):
        slicer = _BatchSlicer(batch_size, slice_size)
        with suppress(_BatchDependencyError):
            for tensor in tensors:
                slicer.add_tensor(tensor)
            _require_independent(all(slicer.batch_axes.get(x) == 0 for x in outputs.values()))
            slice_count = batch_size // slice_size
            is_even = slice_count % thread_count < 1
            # A symbolic batch gets a guard here: one program for each outcome.
            if is_even + (slice_count >= UNEVEN_SLICES_PER_THREAD * thread_count):
                return {name: slicer.slices[x] for name, x in outputs.items()}, slice_count
    return dict(outputs), 0


def _choose_slice_size(tensors: list[Tensor], batch_size: int, thread_count: int) -> int | None:
    weight_count = macs = 0
    for tensor in tensors:
        if isinstance(tensor.op, op.WeightGemm):
            weight_count += tensor.op.weights.matrix.size
            macs += estimate(tensor.size) * tensor.op.weights.matrix.shape[-1]
    max_slice_count = macs // max(MIN_MACS_PER_SLICE, MIN_WEIGHT_REUSE * weight_count)
    if not is_static(batch_size):
        return 1 if max_slice_count >= estimate(batch_size) else None
    for slice_count in range(min(batch_size, max_slice_count), 1, -1):
        is_even = slice_count % thread_count == 0
        is_balanced = is_even or slice_count >= UNEVEN_SLICES_PER_THREAD * thread_count
        if batch_size % slice_count == 0 and is_balanced:
            return batch_size // slice_count
    return None


def _require_independent(condition: object) -> None:
    if not condition:
        raise _BatchDependencyError


class _BatchSlicer:
    def __init__(self, batch_size: int, slice_size: int) -> None:
        self._batch_size, self._slice_size = batch_size, slice_size
        self.batch_axes: dict[Tensor, int] = {}
        self.slices: dict[Tensor, Tensor] = {}

    def add_tensor(self, tensor: Tensor) -> None:
        inputs = [self.slices[source] for source in tensor.inputs]
        primitive, shape, axis = tensor.op, list(tensor.shape), None
        if isinstance(tensor.op, op.Input) and tensor.shape[:1] == (self._batch_size,):
            axis = 0
        elif any(source in self.batch_axes for source in tensor.inputs):
            axis, primitive = self._propagate_batch_axis(tensor, inputs)
        if axis is not None:
            self.batch_axes[tensor], shape[axis] = axis, self._shrink_size(shape[axis])
        # Unbatched tensors are copied too, to keep their position in the topological order.
        self.slices[tensor] = Tensor(
            primitive, tuple(inputs), tuple(shape), tensor.dtype, tensor.node
        )

    def _shrink_size(self, size: int) -> int:
        return size // self._batch_size * self._slice_size

    def _propagate_batch_axis(self, tensor: Tensor, inputs: list[Tensor]) -> tuple[int, Primitive]:
        """Return the result's batch axis and primitive. Constants in `inputs` are sliced to fit."""
        primitive, first = tensor.op, tensor.inputs[0]
        if isinstance(primitive, op.Take):
            return self._propagate_through_take(tensor, primitive.axis, inputs), primitive
        if isinstance(primitive, op.Reshape):
            outer_size = math.prod(first.shape[: self.batch_axes[first]])
            for axis, size in enumerate(tensor.shape):
                is_multiple = is_always(size % self._batch_size < 1)
                if math.prod(tensor.shape[:axis]) == outer_size and is_multiple:
                    return axis, primitive
            raise _BatchDependencyError
        if isinstance(primitive, op.Transpose):
            return primitive.order.index(self.batch_axes[first]), primitive
        if isinstance(primitive, op.WeightGemm | op.ChannelwiseWindow):
            _require_independent(self.batch_axes.keys() & set(tensor.inputs) == {first})
            _require_independent(op.is_columnwise(primitive, axis := self.batch_axes[first]))
            return axis, op.resize_axis(primitive, axis, self._shrink_size(first.shape[axis]))
        axis = self._find_common_axis(tensor, inputs)
        if isinstance(primitive, _AXIS_OPS):
            _require_independent(axis != primitive.axis)
        else:
            _require_independent(isinstance(primitive, _SAMPLEWISE_OPS))
        _require_independent(not isinstance(primitive, op.Reduce) or axis not in primitive.axes)
        _require_independent(not isinstance(primitive, op.BatchMatMul) or axis < tensor.rank - 2)
        return axis, primitive

    def _find_common_axis(self, tensor: Tensor, inputs: list[Tensor]) -> int:
        axes = {self.batch_axes[x] - x.rank for x in tensor.inputs if x in self.batch_axes}
        axis = axes.pop()  # Negative: broadcasting aligns the last axes.
        _require_independent(not axes)
        for index, source in enumerate(tensor.inputs):
            if source not in self.batch_axes and source.rank >= -axis and source.shape[axis] != 1:
                inputs[index] = self._slice_constant(source, source.rank + axis)
        return axis + tensor.rank

    def _slice_constant(self, tensor: Tensor, axis: int, increment: int = 0) -> Tensor:
        """Return the first slice of a constant that grows by `increment` from sample to sample."""
        if tensor.value is None or not tensor.rank or tensor.shape[axis] % self._batch_size:
            raise _BatchDependencyError
        parts = np.split(tensor.value, self._batch_size, axis)
        for index, part in enumerate(parts):
            _require_independent(np.array_equal(part, parts[0] + index * increment))
        return make_constant(np.concatenate(parts[: self._slice_size], axis))

    def _propagate_through_take(self, tensor: Tensor, axis: int, inputs: list[Tensor]) -> int:
        table, indexes = tensor.inputs
        if table not in self.batch_axes:
            return self.batch_axes[indexes] + tensor.rank - indexes.rank
        _require_independent(indexes not in self.batch_axes)
        table_axis = self.batch_axes[table]
        if table_axis != axis:
            return table_axis if table_axis < axis else table_axis + tensor.rank - table.rank
        # Hugging Face's attention masks gather each sample's row from the flattened batch.
        row_size = table.shape[axis] // self._batch_size
        inputs[1] = self._slice_constant(indexes, 0, row_size)
        assert inputs[1].value is not None
        first_row = np.split(inputs[1].value, self._slice_size)[0]
        _require_independent(first_row.min() >= 0 and first_row.max() < row_size)
        return tensor.rank - indexes.rank
