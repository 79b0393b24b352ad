"""Magnitude masks with SparseML's mask types. Weights have the shape [outputs, inputs, *kernel]."""

from collections.abc import Iterable

import numpy as np

from billhook.arrays import Array


def get_unsupported_mask_reason(shape: tuple[int, ...], mask_type: str) -> str | None:
    """Return why a weight of this `shape` cannot take `mask_type`, or None if it can."""
    if mask_type == "unstructured":
        return None
    if len(shape) < 2:
        return f"mask_type {mask_type} requires a rank of at least 2, got {len(shape)}"
    block_outputs, block_inputs = _get_block_shape(mask_type)
    if mask_type != "block4" and (shape[0] % block_outputs or shape[1] % block_inputs):
        return f"its {shape[0]} outputs and {shape[1]} inputs do not divide into {mask_type}"
    return None


def compute_masks(
    weights: Iterable[Array], sparsity: float, mask_type: str, is_global: bool
) -> list[Array]:
    """Return a mask for each weight, True where it is kept. `is_global` uses one threshold."""
    if ":" in mask_type:
        kept_count, group_size = map(int, mask_type.split(":"))
        return [_compute_n_of_m_mask(weight, kept_count, group_size) for weight in weights]
    scored = ((weight.shape, _score_blocks(weight, mask_type)) for weight in weights)
    if not is_global:
        return [
            _expand_blocks(_select_largest(scores, sparsity), shape, mask_type)
            for shape, scores in scored
        ]
    shapes, all_scores = zip(*scored, strict=True)
    pooled = _select_largest(np.concatenate([scores.ravel() for scores in all_scores]), sparsity)
    parts = np.split(pooled, np.cumsum([scores.size for scores in all_scores[:-1]], dtype=int))
    return [
        _expand_blocks(part.reshape(scores.shape), shape, mask_type)
        for part, scores, shape in zip(parts, all_scores, shapes, strict=True)
    ]


def _get_block_shape(mask_type: str) -> tuple[int, int]:
    if "x" in mask_type:
        block_outputs, block_inputs = map(int, mask_type.split("x"))
        return block_outputs, block_inputs
    return 1, 4 if mask_type == "block4" else int(mask_type.partition(":")[2])


def _score_blocks(weight: Array, mask_type: str) -> Array:
    """Return each block's mean magnitude. A partial last block is averaged over its own size."""
    scores = np.abs(weight)
    if mask_type == "unstructured":
        return scores
    for axis, block_size in enumerate(_get_block_shape(mask_type)):
        starts = np.arange(0, scores.shape[axis], block_size)
        sizes = np.diff(starts, append=scores.shape[axis]).astype(scores.dtype)
        sums = np.add.reduceat(scores, starts, axis)
        scores = sums / sizes.reshape(-1, *[1] * (scores.ndim - axis - 1))
    return scores


def _expand_blocks(blocks: Array, shape: tuple[int, ...], mask_type: str) -> Array:
    if mask_type == "unstructured":
        return blocks
    block_outputs, block_inputs = _get_block_shape(mask_type)
    return blocks.repeat(block_outputs, axis=0).repeat(block_inputs, axis=1)[:, : shape[1]]


def _select_largest(scores: Array, sparsity: float) -> Array:
    pruned_count = round(sparsity * scores.size)
    if not pruned_count:
        return np.ones(scores.shape, bool)
    flat = scores.ravel()
    threshold = np.partition(flat, pruned_count - 1)[pruned_count - 1]
    keep = flat > threshold
    # Break ties by index, so that the count is exact and all data-parallel ranks agree.
    if missing_count := flat.size - pruned_count - np.count_nonzero(keep):
        keep[np.flatnonzero(flat == threshold)[-missing_count:]] = True
    return np.reshape(keep, scores.shape)


def _compute_n_of_m_mask(weight: Array, kept_count: int, group_size: int) -> Array:
    magnitudes = np.abs(weight).reshape(len(weight), -1, group_size, *weight.shape[2:])
    largest = np.argsort(-magnitudes, axis=2, stable=True)[:, :, :kept_count]
    keep = np.zeros(magnitudes.shape, bool)
    np.put_along_axis(keep, largest, True, axis=2)
    return keep.reshape(weight.shape)
