"""The first two moments of a layer's inputs and targets, which are all that the solvers need."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from billhook.arrays import FloatArray
from billhook.graph.masks import Mask
from billhook.samples.spill_cache import SpillCache

# The solver holds several square matrices of this size. A wider layer gets only the diagonal.
MAX_INPUT_FEATURES = 16_384


@dataclass(frozen=True)
class MatrixSlice:
    """Masks of the groups, outputs and inputs of a weight matrix that unit removal keeps."""

    groups: Mask
    outputs: Mask
    inputs: Mask

    def select_outputs(self, array: FloatArray) -> FloatArray:
        """Slice an array of shape [groups, outputs, ...]."""
        return _compress(_compress(array, self.groups, 0), self.outputs, 1)

    def select_inputs(self, array: FloatArray) -> FloatArray:
        """Slice an array of shape [groups, ..., inputs]."""
        return _compress(_compress(array, self.groups, 0), self.inputs, -1)

    def select_matrix(self, array: FloatArray) -> FloatArray:
        """Slice an array of shape [groups, outputs, inputs]."""
        return _compress(self.select_outputs(array), self.inputs, 2)


@dataclass(frozen=True)
class ValueSample:
    """Random values of each input, and its extremes, for choosing an int8 range."""

    values: FloatArray  # [groups, draws, inputs]
    minimum: FloatArray  # [groups, inputs]
    maximum: FloatArray

    def merge(self, other: ValueSample) -> ValueSample:
        """Return the union of two samples of the same inputs."""
        return ValueSample(
            np.concatenate([self.values, other.values], axis=1),
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )


@dataclass(frozen=True)
class Moments:
    """Importance-weighted moments of a layer's inputs `x` and of its target outputs `y`."""

    row_count: int  # The effective count of positions. 0 if the inputs were not observed.
    mean: FloatArray  # [groups, inputs]
    covariance: FloatArray  # [groups, inputs, inputs], or the diagonal as [groups, 1, inputs].
    target_mean: FloatArray  # [groups, outputs]
    target_variance: FloatArray  # [groups, outputs]
    cross: FloatArray  # [groups, outputs, inputs]: the covariance of y and x.
    sample: ValueSample

    def select(self, kept: MatrixSlice) -> Moments:
        """Return the moments of the `kept` inputs and outputs."""
        covariance = kept.select_inputs(self.covariance)
        if self.covariance.shape[1] == self.covariance.shape[2]:
            covariance = _compress(covariance, kept.inputs, 1)
        sample = self.sample
        return Moments(
            self.row_count,
            kept.select_inputs(self.mean),
            covariance,
            kept.select_outputs(self.target_mean),
            kept.select_outputs(self.target_variance),
            kept.select_matrix(self.cross),
            ValueSample(*map(kept.select_inputs, (sample.values, sample.minimum, sample.maximum))),
        )


@dataclass(frozen=True)
class LayerStatistics:
    """The least-squares problem of one layer."""

    weight: FloatArray  # [groups, outputs, inputs], before compression.
    moments: Moments  # Pooled over the layer's uses.
    means: dict[str, tuple[FloatArray, FloatArray]]  # The input and target means, by node.
    importance: FloatArray  # [groups, outputs, 1]

    def select(self, kept: MatrixSlice) -> LayerStatistics:
        """Return the problem of the layer that remains after unit removal."""
        means = {
            node: (kept.select_inputs(mean), kept.select_outputs(target_mean))
            for node, (mean, target_mean) in self.means.items()
        }
        weight, importance = kept.select_matrix(self.weight), kept.select_outputs(self.importance)
        return LayerStatistics(weight, self.moments.select(kept), means, importance)

    def store(self, spill_cache: SpillCache) -> Callable[[], LayerStatistics]:
        """Move the large arrays to `spill_cache`, and return a function that loads them back."""
        arrays = (self.weight, self.moments.covariance, self.moments.cross)
        weight, covariance, cross = map(spill_cache.store, arrays)
        empty = np.empty(0, np.float32)
        moments = replace(self.moments, covariance=empty, cross=empty)
        means, importance = self.means, self.importance

        def load() -> LayerStatistics:
            loaded = replace(moments, covariance=covariance.load(), cross=cross.load())
            return LayerStatistics(weight.load(), loaded, means, importance)

        return load


def pool_moments(parts: Sequence[Moments]) -> Moments:
    """Pool the uses of a shared weight, each about its own means, as each has its own bias."""
    if len(parts) == 1:
        return parts[0]
    row_count = sum(part.row_count for part in parts)

    def average_field(name: str) -> FloatArray:
        return np.asarray(sum(getattr(part, name) * (part.row_count / row_count) for part in parts))

    names = ("mean", "covariance", "target_mean", "target_variance", "cross")
    sample = reduce(ValueSample.merge, (part.sample for part in parts))
    return Moments(row_count, **{name: average_field(name) for name in names}, sample=sample)


def make_identity_moments(weight: FloatArray) -> Moments:
    """Assume independent inputs of variance 1, under which the solver prunes by magnitude."""
    group_count, output_count, input_count = weight.shape
    unit = np.ones((1, input_count)) if input_count > MAX_INPUT_FEATURES else np.eye(input_count)
    identity = np.broadcast_to(unit.astype(np.float32), (group_count, *unit.shape))
    mean, target_mean = (
        np.zeros((group_count, n), np.float32) for n in (input_count, output_count)
    )
    sample = ValueSample(mean[:, None], mean, mean)
    return Moments(0, mean, identity, target_mean, np.square(weight).sum(axis=-1), weight, sample)


@dataclass
class MomentSums:
    """Weighted sums over positions, of inputs `x` and targets `y` minus an offset near the mean.

    The offset preserves precision in float32.
    """

    row_count: int
    weight_sum: float
    squared_weight_sum: float
    x: FloatArray
    y: FloatArray
    xx: FloatArray
    yy: FloatArray
    yx: FloatArray
    sample: ValueSample

    def add(self, other: MomentSums) -> MomentSums:
        """Add `other` in place, and return the result."""
        self.row_count += other.row_count
        self.weight_sum += other.weight_sum
        self.squared_weight_sum += other.squared_weight_sum
        for name in ("x", "y", "xx", "yy", "yx"):
            getattr(self, name).__iadd__(getattr(other, name))
        self.sample = self.sample.merge(other.sample)
        return self

    def to_moments(self, x_offset: FloatArray, y_offset: FloatArray) -> Moments:
        """Normalize in place. The offsets are [groups, 1, inputs] and [groups, 1, outputs]."""
        for total in (self.x, self.y, self.xx, self.yy, self.yx):
            total /= self.weight_sum
        x_row = self.x[:, None, :]
        self.xx -= x_row * (x_row if self.xx.shape == x_row.shape else x_row.mT)
        self.yx -= self.y[:, :, None] * x_row
        # Uneven weights lower the effective sample size.
        uniformity = self.weight_sum / math.sqrt(self.row_count * self.squared_weight_sum)
        return Moments(
            row_count=math.ceil(self.row_count * uniformity),
            mean=self.x + x_offset[:, 0],
            covariance=self.xx,
            target_mean=self.y + y_offset[:, 0],
            target_variance=np.maximum(self.yy - np.square(self.y), 0),
            cross=self.yx,
            sample=self.sample,
        )


def _compress(array: FloatArray, keep: Mask, axis: int) -> FloatArray:
    return array if keep.all() else array.compress(keep, axis)
