"""Accumulate the difference between two tensors over several runs."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

# Above the float32 rounding error of a deep network, and far below the error of a fault.
ATOL, RTOL = 1e-4, 1e-3
HALF_PRECISION_TOLERANCE = 1e-2

CHUNK_SIZE = 1 << 16
"""Elements per chunk, so that its temporary arrays stay in the cache."""

MIN_FLOAT32_SUM = 1e-25
"""A smaller sum of squares may have lost terms to underflow in float32."""


@dataclass
class ErrorAccumulator:
    """Error statistics of one tensor. A tolerance of None gets the default for the tensor's type.

    If `is_intermediate`, `rtol` applies to at least the tensor's root mean square, because sums
    that cancel have a large relative error.
    """

    atol: float | None
    rtol: float | None
    is_intermediate: bool
    element_count: int = 0
    mismatch_count: int = 0
    max_error: float = 0.0
    squared_error: float = 0.0
    squared_norm: float = 0.0
    problem: str | None = None

    def add(self, a: Any, b: Any) -> None:
        """Add one run. `a` and `b` are arrays, or ONNX sequences or maps."""
        if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            self.add(np.array(list(a.values())), np.array([b[key] for key in a]))
        elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
            for pair in zip(a, b, strict=True):
                self.add(*pair)
        elif not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
            if a is not None or b is not None:
                self.problem = "The values differ in type or in length."
        elif a.shape != b.shape:
            self.problem = f"The shapes differ: {list(a.shape)} and {list(b.shape)}."
        else:
            self.element_count += a.size
            if a.dtype.kind in "OSU" or b.dtype.kind in "OSU":
                self.mismatch_count += int(np.count_nonzero(a.astype(str) != b.astype(str)))
            elif a.size:
                self._add_numbers(a.reshape(-1), b.reshape(-1))

    @property
    def matches(self) -> bool:
        return not self.mismatch_count and self.problem is None

    @property
    def relative_error(self) -> float:
        if not self.squared_norm:
            return float(self.squared_error > 0)
        ratio = math.sqrt(self.squared_error / self.squared_norm)
        return ratio if math.isfinite(ratio) else sys.float_info.max

    def describe_mismatch(self) -> str:
        """Return one sentence on why the tensors do not match."""
        return self.problem or f"The largest error is {self.max_error:.3g}."

    def _add_numbers(self, a: np.ndarray, b: np.ndarray) -> None:
        if a.dtype.kind in "biu":
            defaults = 0.0, 0.0  # Classes and indices must be exact.
        elif min(a.itemsize, b.itemsize) <= 2:
            defaults = HALF_PRECISION_TOLERANCE, HALF_PRECISION_TOLERANCE
        else:
            defaults = ATOL, RTOL
        self.atol = defaults[0] if self.atol is None else self.atol
        self.rtol = defaults[1] if self.rtol is None else self.rtol

        chunks = [slice(start, start + CHUNK_SIZE) for start in range(0, a.size, CHUNK_SIZE)]
        with np.errstate(over="ignore", invalid="ignore"):
            squared_norm = sum(_sum_squares(a[chunk]) for chunk in chunks)
            self.squared_norm += squared_norm
            rms = math.sqrt(squared_norm / a.size) if self.is_intermediate else 0.0
            for chunk in chunks:
                if not np.array_equal(a[chunk], b[chunk]):
                    self._add_errors(a[chunk], b[chunk], self.atol, self.rtol, rms)

    def _add_errors(
        self, a: np.ndarray, b: np.ndarray, atol: float, rtol: float, rms: float
    ) -> None:
        if a.dtype == b.dtype == np.float32:
            # The common case needs neither float64 nor a tolerance for each element.
            difference = a - b
            max_error = max(float(difference.max()), -float(difference.min()))
            if max_error <= atol + rtol * rms:  # False for NaN.
                self.squared_error += _sum_squares(difference)
                self.max_error = max(self.max_error, max_error)
                return
        a, b = a.astype(np.float64), b.astype(np.float64)
        finite = np.isfinite(a) & np.isfinite(b)
        if not finite.all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                self.problem = "One side has NaN or infinity where the other does not."
            a, b = np.where(finite, a, 0), np.where(finite, b, 0)
        error = np.abs(a - b)
        max_error = float(error.max())
        if max_error > atol + rtol * rms:
            allowed = atol + rtol * np.maximum(np.abs(a), rms)
            self.mismatch_count += int(np.count_nonzero(error > allowed))
        self.squared_error += _sum_squares(error)
        self.max_error = min(max(self.max_error, max_error), sys.float_info.max)


def _sum_squares(values: np.ndarray) -> float:
    """Return the sum of the squares of the finite `values`."""
    if (
        values.dtype == np.float32
        and MIN_FLOAT32_SUM < (total := float(values @ values)) < math.inf
    ):
        return total
    values = values.astype(np.float64, copy=False)
    total = float(np.einsum("i,i", values, values))
    if math.isfinite(total):
        return total
    return float(np.square(values[np.isfinite(values)]).sum())
