"""Accumulates the moments of one use of a weight over the calibration batches."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from billhook.arrays import FloatArray
from billhook.compression.calibration.activation_cache import ActivationCache
from billhook.compression.calibration.dataset import CalibrationSet
from billhook.compression.calibration.im2col import LayerMatrixView, Positions
from billhook.compression.calibration.importance import Importance
from billhook.compression.calibration.moments import (
    MAX_INPUT_FEATURES,
    MatrixSlice,
    Moments,
    MomentSums,
    ValueSample,
)
from billhook.compression.calibration.resources import ComputeResources
from billhook.errors import UserError

_MIN_INPUT_FEATURES = 600  # Narrower layers get as many rows as this width would.
_MIN_GROUPED_INPUT_FEATURES = 64  # A row of a depthwise layer holds a patch of every channel.
_MIN_SAMPLES = 96
_CHUNK_ELEMENTS = 24_000_000
_SAMPLED_VALUES = 200_000
_OFFSET_ROWS = 500


@dataclass(frozen=True)
class LayerSite:
    """One use of a weight in one model."""

    view: LayerMatrixView
    activations: ActivationCache


@dataclass(frozen=True)
class MomentCollector:
    """The inputs come from `student`, and the targets are the outputs of `teacher`.

    Without a `student`, the teacher supplies both.
    """

    calibration: CalibrationSet
    resources: ComputeResources
    importance: Importance
    teacher: LayerSite
    weight: FloatArray  # The teacher's, with only the outputs that the student keeps.
    student: LayerSite | None = None
    kept: MatrixSlice | None = None
    residual: str | None = None  # A tensor added to the output. The targets cancel its error too.

    def collect(self, rows_per_input: int) -> Moments | None:
        """Return the moments, or None if no sample reaches the layer."""
        name = str(self.teacher.view.input_name)
        activation = self.teacher.activations.read(0, [name])[name]
        positions = self.teacher.view.find_positions(activation, self.calibration.get_mask(0))
        if not len(positions):
            return None
        x, y, _ = self._gather_rows(0, min(1.0, _OFFSET_ROWS / len(positions)))
        offsets = x.mean(axis=1, keepdims=True), y.mean(axis=1, keepdims=True)
        min_features = _MIN_INPUT_FEATURES if len(x) == 1 else _MIN_GROUPED_INPUT_FEATURES
        row_count = rows_per_input * max(min_features, x.shape[2])
        chunks, fraction = self._choose_chunks(len(positions), row_count)
        sums = self.resources.executor.map(
            lambda chunk: self._sum_rows(chunk, fraction, *offsets), chunks
        )
        moments = reduce(MomentSums.add, sums).to_moments(*offsets)
        if self.student is None:
            moments = self._derive_targets(moments)
        if not np.isfinite(moments.cross).all():
            raise UserError(
                f"The inputs of node {self.teacher.view.use.node} are NaN, infinite or too large "
                "on the calibration samples. Check the samples and their preprocessing."
            )
        return moments

    def _choose_chunks(self, position_count: int, row_count: int) -> tuple[list[range], float]:
        """Return batch indexes in chunks that suit BLAS, and the fraction of positions to use."""
        calibration = self.calibration
        needed = max(row_count / position_count, _MIN_SAMPLES / calibration.get_sample_count(0))
        available = len(calibration) if self.student else calibration.primary_batch_count
        batch_count = min(math.ceil(needed), available)
        fraction = min(1.0, row_count / (position_count * batch_count))
        group_count, output_count, input_count = self.weight.shape
        row_elements = group_count * (input_count + output_count)
        elements = position_count * fraction * batch_count * row_elements
        core_count = self.resources.core_count
        count = core_count * math.ceil(elements / _CHUNK_ELEMENTS / core_count)
        return [range(i, batch_count, count) for i in range(min(count, batch_count))], fraction

    def _derive_targets(self, moments: Moments) -> Moments:
        """With y = W x, the moments of y follow from those of x at a fraction of the cost."""
        is_diagonal = moments.covariance.shape[1] < self.weight.shape[2]
        cross = (np.multiply if is_diagonal else self.resources.multiply)(
            self.weight, moments.covariance
        )
        return replace(
            moments,
            target_mean=np.einsum("goi,gi->go", self.weight, moments.mean),
            target_variance=np.einsum("goi,goi->go", self.weight, cross).clip(min=0),
            cross=cross,
        )

    def _gather_rows(
        self, batch: int, fraction: float
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return inputs [groups, rows, inputs], targets [groups, rows, outputs], weights [rows]."""
        view, name = self.teacher.view, str(self.teacher.view.input_name)
        names = [name, self.residual] if self.residual else [name]
        original = self.teacher.activations.read(batch, names)
        positions = view.find_positions(original[name], self.calibration.get_mask(batch))
        if (count := math.ceil(fraction * len(positions))) < len(positions):
            generator = np.random.default_rng(batch)
            positions = np.sort(generator.choice(positions, count, replace=False))
        position_count = view.count_positions(original[name])
        weights = self.importance.get_position_weights(view.use, batch, position_count)[positions]
        x = view.gather_input_rows(original[name], positions)
        if self.student is None:
            return x, x[..., :0], weights
        y = (x[self.kept.groups] if self.kept and len(x) > 1 else x) @ self.weight.mT
        changed = self.student.activations.read(batch, names)
        if self.student.view.count_positions(changed[name]) != position_count:
            # The shape depends on the data, so the positions of the two models do not correspond.
            return self.kept.select_inputs(x) if self.kept else x, y, weights
        if self.residual:
            shape = self.student.view.compute_output_shape(changed[name])
            if original[self.residual].shape == changed[self.residual].shape == shape:
                y += self._gather_outputs(original[self.residual], positions)
                y -= self._gather_outputs(changed[self.residual], positions)
        return self.student.view.gather_input_rows(changed[name], positions), y, weights

    def _gather_outputs(self, tensor: np.ndarray, positions: Positions) -> FloatArray:
        return (self.student or self.teacher).view.gather_output_rows(tensor, positions)

    def _sum_rows(
        self, batches: range, fraction: float, x_offset: FloatArray, y_offset: FloatArray
    ) -> MomentSums:
        xs, ys, ws = zip(*(self._gather_rows(batch, fraction) for batch in batches), strict=True)
        x, y, weights = np.concatenate(xs, axis=1), np.concatenate(ys, axis=1), np.concatenate(ws)
        del xs, ys
        draw_count = math.ceil(_SAMPLED_VALUES / batches.step / x[:, 0].size)
        generator = np.random.default_rng(batches.start)
        draws = generator.integers(x.shape[1], size=(1, draw_count, x.shape[2]))
        sample = ValueSample(np.take_along_axis(x, draws, axis=1), x.min(axis=1), x.max(axis=1))
        roots = np.sqrt(weights)
        for rows, offset in ((x, x_offset), (y, y_offset)):
            rows -= offset
            rows *= roots[:, None]
        is_oversized = x.shape[2] > MAX_INPUT_FEATURES
        xx = np.square(x).sum(axis=1, keepdims=True) if is_oversized else x.mT @ x
        yy = np.einsum("gpo,gpo->go", y, y)
        totals = len(weights), float(weights.sum()), float(weights @ weights)
        return MomentSums(*totals, roots @ x, roots @ y, xx, yy, y.mT @ x, sample)
