"""Rounds a weight to int8, with one scale for each output, so that the errors cancel.

Inputs are correlated, so one weight's rounding can compensate for another's. The method is
coordinate descent on the layer's squared error, one input at a time, as in QuantEase (Behdin et
al. 2023). Unlike GPTQ's update through the inverse Hessian, it stays exact with pruned weights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from billhook.arrays import FloatArray

# Without VNNI, x86 runtimes add two uint8 by int8 products in 16 bits. 2 * 255 * 63 fits,
# so the file gives the same outputs on every CPU. Depthwise kernels widen first.
MAX_WEIGHT = 63
MAX_DEPTHWISE_WEIGHT = 127

_SWEEPS = 2
_BLOCK_SIZE = 64
_DAMPING = 0.02


@dataclass(frozen=True)
class RoundedWeight:
    """A symmetrically quantized weight."""

    values: NDArray[np.int8]  # [groups, outputs, inputs]
    scales: FloatArray  # [groups, outputs, 1]

    def dequantize(self) -> FloatArray:
        """Return the float weight that the integers represent."""
        return np.asarray(self.values * self.scales, np.float32)


def round_weight(weight: FloatArray, covariance: FloatArray | None = None) -> RoundedWeight:
    """Quantize `weight`, keeping its zeros. Without the input `covariance`, round to nearest."""
    max_value = get_max_quantized_weight(weight)
    scales: FloatArray = np.divide(
        np.abs(weight).max(axis=-1, keepdims=True), np.float32(max_value)
    )
    # Runtimes divide the bias by this scale into an int32, which must not overflow in a zero row.
    scales = np.maximum(scales, np.float32(1e-3 * scales.max() or 1.0))
    exact: FloatArray = np.divide(weight, scales)
    steps = (
        np.rint(exact)
        if covariance is None
        else _round_by_coordinate_descent(exact, covariance, max_value)
    )
    return RoundedWeight(np.ascontiguousarray(steps, np.int8), scales)


def get_max_quantized_weight(weight: FloatArray) -> int:
    """Return the max_value integer magnitude for a `weight` of shape [groups, outputs, inputs]."""
    group_count, output_count, _ = weight.shape
    return MAX_DEPTHWISE_WEIGHT if group_count > 1 and output_count == 1 else MAX_WEIGHT


def _round_by_coordinate_descent(
    exact: FloatArray, covariance: FloatArray, max_value: int
) -> FloatArray:
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    # The inputs that vary most go first, while many others can still compensate.
    order = np.argsort(-variance.mean(axis=0))
    damping = (_DAMPING * variance + 1e-6 * variance.mean() + 1e-30).astype(np.float32)
    target = np.ascontiguousarray(exact.mT)
    bounds = np.where(target != 0, np.float32(max_value), np.float32(0))
    error = np.zeros_like(target)
    for _ in range(_SWEEPS):
        for start in range(0, len(order), _BLOCK_SIZE):
            block = order[start : start + _BLOCK_SIZE]
            # The regression coefficient of each input in the block on each other input.
            coefficients = covariance[:, block] / (variance + damping)[:, block, None]
            coefficients[:, np.arange(len(block)), block] = 0
            block_coefficients, errors = coefficients[:, :, block], error[:, block]
            optima = target[:, block] - coefficients @ error + block_coefficients @ errors
            for offset, index in enumerate(block):
                optimum = optima[:, offset] - (block_coefficients[:, offset, None] @ errors)[:, 0]
                step = np.maximum(np.minimum(np.rint(optimum), bounds[:, index]), -bounds[:, index])
                errors[:, offset] = step - target[:, index]
            error[:, block] = errors
    return np.asarray(np.rint(target + error).mT)
