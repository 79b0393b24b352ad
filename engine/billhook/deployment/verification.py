"""Compares a compiled model with its original, both in ONNX Runtime."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.inputs import Feed
from billhook.graph.ort_session import RunError, make_unoptimized_options, open_session
from billhook.ort import make_session_options

FLOAT_TOLERANCE = 1e-3
# A value near a rounding boundary may quantize either way, and the difference propagates.
QUANTIZED_TOLERANCE = 0.05
NOISE_FACTOR = 4


def verify_compiled_model(
    original: ir.Model, compiled: ir.Model, library_path: Path, feeds: Iterable[Feed]
) -> int:
    """Return how many of `feeds` were compared, or raise `UserError` if an output differs.

    An output may differ by more than the tolerance only if ONNX Runtime's own graph optimizations
    change it by a similar amount.
    """
    options = make_session_options()
    options.register_custom_ops_library(str(library_path.resolve()))
    candidate = open_session(compiled, options=options)
    reference = open_session(original, options=make_unoptimized_options())
    open_optimized = cache(lambda: open_session(original))
    is_quantized = any("Quantize" in x.op_type or "QLinear" in x.op_type for x in original.graph)
    tolerance, count = QUANTIZED_TOLERANCE if is_quantized else FLOAT_TOLERANCE, 0
    for feed in feeds:
        try:
            expected = reference.run_with_timeout(feed)
        except RunError:
            continue  # Not all points in the ranges are valid for the model.
        for name, actual in candidate.run(feed).items():
            error = _compute_relative_error(actual, expected[name])
            if error <= tolerance:
                continue
            noise = _compute_relative_error(open_optimized().run(feed)[name], expected[name])
            if error > NOISE_FACTOR * noise:
                shapes = {name: list(np.shape(array)) for name, array in feed.items()}
                raise UserError(
                    f"The compiled model's output {name} differs from the original's by "
                    f"{error:.2g} of its norm at the shapes {shapes}, expected at most "
                    f"{tolerance}. Nothing was written."
                )
        count += 1
    if not count:
        raise UserError(
            "The original model fails on all inputs that were tried, so the compiled one cannot be "
            "checked. Give samples, or shapes that the model accepts."
        )
    return count


def _compute_relative_error(actual: object, expected: object) -> float:
    """Return the relative L2 error of floats, or the fraction of other elements that differ."""
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return 0.0  # Sequences and maps come from nodes that ONNX Runtime runs in both models.
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    if expected.dtype.kind != "f":
        return np.count_nonzero(actual != expected) / max(expected.size, 1)
    is_finite = np.isfinite(expected)
    actual, expected = actual[is_finite].astype(np.float64), expected[is_finite].astype(np.float64)
    error = np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-3)
    return float(np.nan_to_num(error, nan=np.inf))
