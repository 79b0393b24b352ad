"""Selects the weights to keep and refits them, so that a layer's output stays near its target.

The method is over-relaxed ADMM on the layer's least-squares problem (Boža 2024), with conjugate
gradients on the final mask (Meng et al. 2024). Inputs are scaled to unit variance and outputs by
their importance, so that a weight's magnitude measures its effect on the loss.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from billhook.arrays import FloatArray
from billhook.compression.calibration.moments import LayerStatistics
from billhook.graph.masks import Mask, compute_keep_mask
from billhook.planning.profiles import Pattern

MIN_DAMPING = 0.01
_PENALTY = 0.6
_RELAXATION = 1.5
_ITERATIONS = 12
_APPROXIMATE_ITERATIONS = 3
_MAX_GRADIENT_STEPS = 30
_MIN_RELATIVE_GAIN = 0.03
_CURVE_ROWS = 32
_MAX_NARROW_INPUTS = 256
_MIN_RELATIVE_VARIANCE = 1e-4
_TINY = np.float32(1e-30)

Multiply = Callable[[FloatArray, FloatArray], FloatArray]
_Rows = slice | np.ndarray


def compute_damping(input_count: int, row_count: int) -> float:
    """Return the ridge penalty toward the original weights. It grows as rows per input fall."""
    return MIN_DAMPING + min(0.3 * input_count / max(row_count, 1), 1.0)


def estimate_solver_bytes(weight_shape: Sequence[int]) -> int:
    """Estimate the peak memory of an `AdmmSolver` for a weight [groups, outputs, inputs]."""
    group_count, output_count, input_count = weight_shape
    return 4 * group_count * input_count * (3 * input_count + 10 * output_count)


class AdmmSolver:
    """Solves one layer. Weights are [groups, outputs, inputs], and existing zeros stay zero."""

    def __init__(self, statistics: LayerStatistics, multiply: Multiply = np.matmul) -> None:
        weight, moments = statistics.weight, statistics.moments
        input_count, covariance = weight.shape[-1], moments.covariance
        # With only the diagonal, nothing can be refitted, and the method reduces to pruning by
        # each weight's magnitude times its input's standard deviation.
        self._is_diagonal = covariance.shape[1] < input_count
        self._moments = moments
        self._multiply: Multiply = np.multiply if self._is_diagonal else multiply
        variance = _get_diagonal(covariance)[:, None]
        deviation = np.sqrt(np.maximum(variance, _MIN_RELATIVE_VARIANCE * variance.mean() + _TINY))
        self._scale = deviation * np.sqrt(statistics.importance)
        self._initial = weight * self._scale
        self._nonzero: Mask = weight != 0
        stride = max(1, weight.shape[1] // _CURVE_ROWS)
        by_energy = np.argsort(_dot_rows(self._initial, self._initial).sum(axis=(0, 2)))
        self._sampled_rows: _Rows = by_energy[stride // 2 :: stride]
        if self._is_diagonal:
            self._hessian, self._target = np.ones_like(variance), self._initial
            return
        damping = compute_damping(input_count, moments.row_count)
        self._hessian = np.divide(covariance, deviation)
        self._hessian /= deviation.mT
        diagonal = _get_diagonal(self._hessian)
        # Constant inputs, whose variance was raised, are tied to their weights in the same way.
        ridge = (1 + damping - diagonal)[:, None]
        diagonal[:] = 1 + damping
        cross = moments.cross * (np.sqrt(statistics.importance) / deviation)
        self._target = cross + ridge * self._initial

    def prune(self, sparsity: float, pattern: Pattern, approximate: bool = False) -> FloatArray:
        """Return the refitted weight with the fraction `sparsity` of zeros."""
        estimate = self._initial.copy()
        keep = self._iterate(estimate, slice(None), sparsity, pattern, approximate)
        return self._unscale(self._refine(estimate, keep, self._target), keep)

    def refit(self, keep: Mask | bool = True) -> FloatArray:
        """Return the refitted weight that is zero outside `keep`."""
        kept = self._nonzero & keep
        if kept.all() and len(kept) == 1 and not self._is_diagonal:
            _, solution, status = lapack.sposv(self._hessian[0].T, self._target[0].T)
            if not status:
                return self._unscale(solution.T[None], kept)
        return self._unscale(self._refine(self._initial, kept, self._target), kept)

    def estimate_errors(self, sparsities: Sequence[float], pattern: Pattern) -> list[float]:
        """Return the relative squared error at each increasing sparsity, on a sample of rows."""
        rows = self._sampled_rows
        estimate, problems = self._initial[:, rows], []
        for sparsity in sparsities:
            estimate = estimate.copy()
            keep = self._iterate(estimate, rows, sparsity, pattern, approximate=True)
            problems.append((estimate, keep, self._target[:, rows]))
        # One tall GEMM is much faster than ten thin ones.
        stacked = (np.concatenate(parts, axis=1) for parts in zip(*problems, strict=True))
        errors = self._compute_errors(self._refine(*stacked))
        return [float(error) for error in np.maximum.accumulate(errors)]

    def compute_error(self, weight: FloatArray) -> float:
        """Return the relative squared error of `weight`, on the rows of `estimate_errors`."""
        return float(self._compute_errors((weight * self._scale)[:, self._sampled_rows])[0])

    def compute_total_error(self, weight: FloatArray) -> float:
        """Return the importance-weighted squared error of `weight`, summed over all outputs."""
        change = weight * self._scale - self._initial
        return float(np.vdot(self._multiply(change, self._hessian), change))

    def _compute_errors(self, stacked: FloatArray) -> FloatArray:
        initial = self._initial[:, self._sampled_rows]
        count = stacked.shape[1] // initial.shape[1]
        changes = np.concatenate([initial, stacked - np.tile(initial, (1, count, 1))], axis=1)
        # The rest of the damping estimates the generalization error.
        energy = _dot_rows(self._multiply(changes, self._hessian) - MIN_DAMPING * changes, changes)
        totals: FloatArray = energy.reshape(len(energy), 1 + count, -1).sum(axis=(0, 2)).clip(min=0)
        return np.asarray(totals[1:] / (totals[0] + _TINY))

    def _iterate(
        self,
        estimate: FloatArray,
        rows: _Rows,
        sparsity: float,
        pattern: Pattern,
        approximate: bool,
    ) -> Mask:
        """Run ADMM in place on `estimate`, the dense weights plus the dual, and return the mask."""
        target, nonzero = self._target[:, rows], self._nonzero[:, rows]
        has_zeros = not nonzero.all()

        def compute_mask(exact: bool) -> Mask:
            scores = np.square(estimate)
            if has_zeros:
                return compute_keep_mask(scores * nonzero, sparsity, pattern, exact=exact) & nonzero
            return compute_keep_mask(scores, sparsity, pattern, exact=exact)

        # The iterations of a narrow layer are cheap, and a first layer needs them: its inputs,
        # neighbouring pixels, are so correlated that it converges slowly.
        is_wide = estimate.shape[-1] > _MAX_NARROW_INPUTS
        for _ in range(_APPROXIMATE_ITERATIONS if approximate and is_wide else _ITERATIONS):
            sparse = estimate * compute_mask(exact=False)
            right_side = sparse * np.float32(2)
            right_side -= estimate
            right_side *= np.float32(_PENALTY)
            right_side += target
            step = self._multiply(right_side, self._inverse)
            step -= sparse
            step *= np.float32(_RELAXATION)
            estimate += step
        return compute_mask(exact=True)

    def _refine(self, estimate: FloatArray, keep: Mask, target: FloatArray) -> FloatArray:
        """Run conjugate gradients for all rows at once, each on its own kept weights."""
        weight = estimate * keep
        residual = (target - self._multiply(weight, self._hessian)) * keep
        direction, norm = residual.copy(), _dot_rows(residual, residual)
        total_gain = 0.0
        for _ in range(_MAX_GRADIENT_STEPS):
            curvature = self._multiply(direction, self._hessian)
            curvature *= keep
            step = norm / np.maximum(_dot_rows(direction, curvature), _TINY)
            weight += step * direction
            gain = float((step * norm).sum())
            total_gain += gain
            if gain <= _MIN_RELATIVE_GAIN * total_gain:
                break
            residual -= step * curvature
            norm, previous_norm = _dot_rows(residual, residual), norm
            direction *= norm / (previous_norm + _TINY)
            direction += residual
        return weight

    def _unscale(self, scaled: FloatArray, keep: Mask) -> FloatArray:
        """Also restores each output's variance: least squares shrinks it, layer after layer."""
        weight = np.where(keep, scaled / self._scale, np.float32(0))
        if self._moments.row_count and not self._is_diagonal:
            variance = _dot_rows(self._multiply(weight, self._moments.covariance), weight)
            variance = np.maximum(variance, _TINY)
            target = np.clip(self._moments.target_variance[..., None], variance / 4, variance * 4)
            weight *= np.sqrt(target / variance)
        return weight

    @cached_property
    def _inverse(self) -> FloatArray:
        matrices: FloatArray = self._hessian.copy()
        _get_diagonal(matrices)[:] += _PENALTY
        if self._is_diagonal:
            return np.reciprocal(matrices)
        if len(matrices) > matrices.shape[-1]:
            return np.linalg.inv(matrices)
        for matrix in matrices:
            invert_in_place(matrix)
        return matrices


def invert_in_place(matrix: FloatArray) -> None:
    """Invert a C-contiguous, symmetric positive definite `matrix` by Cholesky factorization."""
    # The transpose is in LAPACK's column order, so both calls work in place, on one triangle.
    lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
    lapack.spotri(matrix.T, lower=True, overwrite_c=True)
    matrix += np.triu(matrix, 1).T


def _get_diagonal(matrices: FloatArray) -> FloatArray:
    """Return a writable view."""
    return matrices[:, 0] if matrices.shape[1] == 1 else np.einsum("gii->gi", matrices)


def _dot_rows(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("goi,goi->go", left, right))[..., None]
