"""Chooses per-channel scales that equalize the ranges of a layer's input channels.

In a transformer, one channel can have fifty times the range of the others, which leaves them a few
quantization steps. Scaling it down before quantizing, and its weights up, changes nothing in float
and moves rounding error to the weights (SmoothQuant, Xiao et al. 2023). In a depthwise layer the
per-output weight scales absorb the factors, so it gets per-channel activation scales at no loss.
"""

import numpy as np

from billhook.arrays import FloatArray
from billhook.compression.calibration.moments import LayerStatistics
from billhook.compression.quantization.ranges import STEPS
from billhook.compression.quantization.rounding import get_max_quantized_weight

# Candidate limits on a channel's range, as fractions of the widest.
_RANGE_LIMITS = np.geomspace(1, 1 / 256, 17)
_SAMPLED_ROWS = 128
# The fraction of the round-to-nearest error that coordinate descent leaves.
_COMPENSATED_ERROR_FRACTION = 0.4
# The scaling costs one more operator, so it must remove much of an error that matters.
_MAX_ERROR_RATIO = 0.6
_NEGLIGIBLE_ERROR = 3e-4


def compute_channel_scales(statistics: LayerStatistics, kernel_size: int) -> FloatArray | None:
    """Return a factor for each input channel as [groups, channels], or None if it gains little.

    `kernel_size` is the count of inputs for each channel.
    """
    weight, moments = statistics.weight, statistics.moments
    shape = (len(weight), kernel_size, -1)
    minimum = moments.sample.minimum.reshape(shape).min(axis=1, initial=0)
    maximum = moments.sample.maximum.reshape(shape).max(axis=1, initial=0)
    magnitude = np.maximum(np.maximum(maximum, -minimum), 1e-30)
    rows = slice(None, None, max(1, weight.shape[1] // _SAMPLED_ROWS))
    energy = np.square(weight[:, rows]) * statistics.importance[:, rows]
    variance = np.diagonal(moments.covariance, axis1=1, axis2=2)
    max_weight = get_max_quantized_weight(weight)

    def estimate_error(scales: FloatArray) -> float:
        step = ((maximum * scales).max() - (minimum * scales).min()) / STEPS
        squared_scales = np.square(np.tile(scales, kernel_size)[:, None])
        scaled_energy = energy / squared_scales
        squared_weight_steps = scaled_energy.max(axis=-1) / max_weight**2
        input_variance = ((energy != 0) * (variance[:, None] * squared_scales)).sum(axis=-1)
        weight_error = _COMPENSATED_ERROR_FRACTION * (squared_weight_steps * input_variance).sum()
        return float(step**2 * scaled_energy.sum() + weight_error) / 12

    candidates: list[FloatArray] = [
        np.minimum(1, limit * magnitude.max() / magnitude).astype(np.float32)
        for limit in _RANGE_LIMITS
    ]
    errors = [estimate_error(scales) for scales in candidates]
    signal = float((moments.target_variance[:, rows] * statistics.importance[:, rows, 0]).sum())
    if min(errors) >= _MAX_ERROR_RATIO * errors[0] or errors[0] < _NEGLIGIBLE_ERROR * signal:
        return None
    return candidates[int(np.argmin(errors))]
