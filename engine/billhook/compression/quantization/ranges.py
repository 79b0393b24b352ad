"""Chooses the per-tensor scale and zero point of a uint8 activation."""

from dataclasses import dataclass

import numpy as np

from billhook.arrays import FloatArray

STEPS = 255
_CANDIDATE_FRACTIONS = np.geomspace(0.05, 1, 48)


@dataclass(frozen=True, eq=False)
class InputRange:
    """Quantization parameters. Compared by identity, so that layers can share an instance."""

    scale: float
    zero_point: int
    channel_scales: FloatArray | None = None  # [groups, channels], applied before quantizing.


PLACEHOLDER_RANGE = InputRange(1 / 16, 128)
"""For a model that is only timed."""


def choose_range(values: FloatArray, channel_scales: FloatArray | None = None) -> InputRange:
    """Return the range with the minimum squared error of rounding and clipping on `values`."""
    values = values[np.isfinite(values) & (values != 0)].astype(np.float64)  # Zero is always exact.
    if not values.size:
        return PLACEHOLDER_RANGE
    below, below_error = _compute_clipping_errors(-values[values < 0])
    above, above_error = _compute_clipping_errors(values[values > 0])
    steps = (below[:, None] + above) / STEPS
    errors = values.size * steps**2 / 12 + below_error[:, None] + above_error
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    scale = max(float(steps[low, high]), float(np.finfo(np.float32).tiny))
    return InputRange(scale, round(float(below[low]) / scale), channel_scales)


def _compute_clipping_errors(magnitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate bounds for one side of zero, and the squared error of clipping at each."""
    bounds = magnitudes.max(initial=0) * _CANDIDATE_FRACTIONS
    tail = magnitudes[magnitudes > bounds[0]]
    return bounds, np.array([np.square(tail[tail > bound] - bound).sum() for bound in bounds])
