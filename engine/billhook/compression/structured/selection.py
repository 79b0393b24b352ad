"""Ranks the units of a dependency group by the error that their removal leaves after refitting.

This is Optimal Brain Surgeon for whole units, as in ZipLM (Kurtic et al. 2023): remove the units
whose contribution the others predict best, update the remaining weights, and repeat.
"""

from dataclasses import dataclass

import numpy as np

from billhook.arrays import FloatArray
from billhook.compression.admm import compute_damping, invert_in_place
from billhook.compression.calibration.moments import LayerStatistics
from billhook.compression.structured.dependency_groups import DependencyGroup
from billhook.graph.masks import Mask

# Each round updates all remaining units, which dominates the cost.
_MIN_ROUNDS = 16


@dataclass(frozen=True)
class UnitSelection:
    """The units to keep at one width."""

    keep: Mask  # [units]
    error: float  # The importance-weighted squared error, summed over the consumer's outputs.


def select_units(group: DependencyGroup, statistics: LayerStatistics) -> dict[int, UnitSelection]:
    """Return nested selections for each of `group.widths`, from the consumer's `statistics`."""
    moments = statistics.moments
    unit_size = group.columns.shape[1]
    columns = group.columns.reshape(-1)
    hessian = moments.covariance[0].take(columns, axis=0).take(columns, axis=1)
    variance = np.diagonal(hessian)
    deviation = np.sqrt(np.maximum(variance, 1e-6 * variance.mean() + 1e-30))
    hessian /= deviation
    hessian /= deviation[:, None]
    np.fill_diagonal(hessian, 1 + compute_damping(len(columns), moments.row_count))
    # [inputs, outputs], so that a unit is a contiguous block of rows.
    weight = (statistics.weight[0] * np.sqrt(statistics.importance[0])).T[columns]
    weight *= deviation[:, None]
    inverse = hessian
    invert_in_place(inverse)
    units, error, selections = np.arange(group.unit_count), 0.0, {}
    for width in group.widths:
        while len(units) > width:
            max_count = max(1, min(group.unit_count // _MIN_ROUNDS, len(units) // 3))
            is_removed = np.zeros(len(units), bool)
            count = min(len(units) - width, max_count)
            is_removed[_select_least_salient(weight, inverse, unit_size, count)] = True
            removed = np.flatnonzero(is_removed.repeat(unit_size))
            kept = np.flatnonzero(~is_removed.repeat(unit_size))
            removed_rows, removed_weight = inverse[removed], weight[removed]
            schur = np.linalg.inv(removed_rows[:, removed])
            coupling = removed_rows[:, kept]
            update = schur @ coupling
            error += float(np.vdot(schur @ removed_weight, removed_weight))
            weight = weight[kept] - update.T @ removed_weight
            inverse = inverse[kept].take(kept, axis=1)
            inverse -= coupling.T @ update
            units = units[~is_removed]
        keep = np.isin(np.arange(group.unit_count), units)
        selections[width] = UnitSelection(keep, error)
    return selections


def _select_least_salient(
    weight: FloatArray, inverse: FloatArray, unit_size: int, count: int
) -> np.ndarray:
    """Select greedily: removing one of two correlated units raises the other's saliency.

    Each step is a block of a pivoted Cholesky factorization of the candidates' inverse Hessian.
    """
    blocks = weight.reshape(-1, unit_size, weight.shape[1])
    saliencies = _compute_saliencies(blocks @ blocks.mT, _get_diagonal_blocks(inverse, unit_size))
    candidates = np.argsort(saliencies)[: 2 * count]
    if count == 1:
        return candidates[:1]
    rows = (candidates[:, None] * unit_size + np.arange(unit_size)).reshape(-1)
    inverse = inverse[rows].take(rows, axis=1).astype(np.float64)
    gram = (weight[rows] @ weight[rows].T).astype(np.float64)
    inverse_blocks = _get_diagonal_blocks(inverse, unit_size).copy()
    gram_blocks = _get_diagonal_blocks(gram, unit_size).copy()
    # The updates so far, as low-rank factors, so that a step reads only one block of rows.
    updates, inverse_factors, gram_factors = np.zeros((3, count * unit_size, len(rows)))
    is_kept = np.ones(len(candidates), bool)
    for end in range(0, count * unit_size, unit_size):
        saliencies = _compute_saliencies(gram_blocks[is_kept], inverse_blocks[is_kept])
        unit = np.flatnonzero(is_kept)[saliencies.argmin()]
        is_kept[unit], block = False, slice(unit * unit_size, (unit + 1) * unit_size)
        past_updates, past_gram = updates[:end], gram_factors[:end]
        inverse_rows = inverse[block] - inverse_factors[:end, block].T @ past_updates
        gram_rows = gram[block] - past_gram[:, block].T @ past_updates
        gram_rows -= past_updates[:, block].T @ past_gram
        update = np.linalg.solve(inverse_rows[:, block], inverse_rows)
        gram_factor = gram_rows - gram_rows[:, block] @ update / 2
        step = slice(end, end + unit_size)
        updates[step], inverse_factors[step], gram_factors[step] = update, inverse_rows, gram_factor
        inverse_blocks -= _multiply_blocks(inverse_rows, update)
        change = _multiply_blocks(gram_factor, update)
        gram_blocks -= change + change.mT
    return np.asarray(candidates[~is_kept])


def _multiply_blocks(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the diagonal blocks of `left.T @ right`, both of shape [unit_size, rows]."""
    shape = (len(left), -1, len(left))
    return np.asarray(left.reshape(shape).transpose(1, 2, 0) @ right.reshape(shape).swapaxes(0, 1))


def _get_diagonal_blocks(matrix: np.ndarray, size: int) -> np.ndarray:
    count = len(matrix) // size
    return np.asarray(np.einsum("uaub->uab", matrix.reshape(count, size, count, size)))


def _compute_saliencies(gram_blocks: np.ndarray, inverse_blocks: np.ndarray) -> np.ndarray:
    """Return the squared error that the removal of each unit alone would leave."""
    if gram_blocks.shape[1] == 1:
        return np.asarray(gram_blocks[:, 0, 0] / inverse_blocks[:, 0, 0])
    return np.asarray(np.einsum("uab,uab->u", np.linalg.inv(inverse_blocks), gram_blocks))
