"""Split a batched output into the values of each sample."""

import numpy as np

from billhook.arrays import Array
from billhook.samples.batching import Batch
from billhook.schemas.quality import OutputMetric

_MAX_DOUBLE_PRECISION_SIZE = 1 << 17


def split_output(output: Array, batch: Batch, *, per_token: bool) -> list[Array]:
    """Return each real sample's part of `output`, without the batch axis and without padding."""
    if output.shape[:1] != (batch.rows,):
        # Detections, or time first: the samples cannot be separated, so each gets everything.
        return [output] * batch.count
    parts = [output[row, ...] for row in range(batch.count)]
    if per_token and batch.mask is not None and output.shape[:2] == batch.mask.shape:
        return [part[is_real] for part, is_real in zip(parts, batch.mask, strict=False)]
    return parts


def split_into_rows(metric: OutputMetric, output: Array, batch: Batch) -> list[Array]:
    """Return each real sample's part of `output` as floats of [positions, channels]."""
    has_batch_axis = output.shape[:1] == (batch.rows,)
    axis = metric.axis - (metric.axis > 0 and has_batch_axis)
    parts = split_output(output, batch, per_token=metric.per_token)
    return [_flatten_positions(np.moveaxis(np.atleast_1d(part), axis, -1)) for part in parts]


def _flatten_positions(values: Array) -> Array:
    dtype = np.float64 if values.size <= _MAX_DOUBLE_PRECISION_SIZE else np.float32
    return values.reshape(-1, values.shape[-1] or 1).astype(dtype, copy=False)
