"""Pruning masks from a score for each weight, and magnitude pruning."""

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from billhook.arrays import Array, FloatArray
from billhook.errors import UserError
from billhook.graph.editing import with_weights
from billhook.graph.layers import Layer, find_layers, read_weight
from billhook.planning.profiles import Pattern

Mask = NDArray[np.bool_]

BLOCK_SIZE = 4
_THRESHOLD_SAMPLE_COUNT = 50_000


def compute_keep_mask(
    scores: FloatArray, sparsity: float, pattern: Pattern, *, exact: bool = True
) -> Mask:
    """Return False for the fraction `sparsity` of weights with the lowest `scores`.

    A score is a squared magnitude, and the last axis indexes a layer's inputs. Unless `exact`, the
    threshold is estimated from a sample, which is several times faster.
    """
    if pattern == "2:4":
        return _keep_two_of_four(scores) | _keep_highest(scores, 2 * sparsity, exact)
    if pattern == "block4":
        block_scores = (
            sum(scores[..., lane::BLOCK_SIZE] for lane in range(1, BLOCK_SIZE))
            + scores[..., ::BLOCK_SIZE]
        )
        return np.repeat(_keep_highest(block_scores, sparsity, exact), BLOCK_SIZE, axis=-1)
    return _keep_highest(scores, sparsity, exact)


def prune_weight(
    model: ir.Model,
    layer: Layer,
    sparsity: float,
    pattern: Pattern = "unstructured",
    *,
    exact: bool = True,
) -> Array:
    """Return the weight of `layer` with its smallest magnitudes zeroed, in its stored layout.

    The blocks of `pattern` run along the input channels. See `compute_keep_mask` for `exact`.
    """
    weight, use = read_weight(model, layer.id), layer.uses[0]
    scores = np.square(weight, dtype=np.float32)
    if pattern == "unstructured":
        keep = compute_keep_mask(scores, sparsity, pattern, exact=exact)
    else:
        kernel_size = math.prod(use.shape[2:]) if "Conv" in use.op_type else 1
        by_channel = use.to_matrix(scores).reshape(use.matrix_shape[0], -1, kernel_size).mT
        keep = compute_keep_mask(by_channel, sparsity, pattern, exact=exact)
        keep = use.from_matrix(keep.mT.reshape(use.matrix_shape))
    return np.asarray(weight * keep)


def prune_by_magnitude(model: ir.Model, sparsity: float) -> ir.Model:
    """Return a copy with each float layer pruned to `sparsity`, without refitting: for timing."""
    if not 0 <= sparsity < 1:
        raise UserError(f"sparsity must be in [0, 1), got {sparsity}.")
    layers = (layer for layer in find_layers(model) if not layer.quantized)
    return with_weights(model, {layer.id: prune_weight(model, layer, sparsity) for layer in layers})


def _keep_highest(scores: FloatArray, sparsity: float, exact: bool) -> Mask:
    flat = scores.reshape(-1)
    if not exact and flat.size > _THRESHOLD_SAMPLE_COUNT:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_THRESHOLD_SAMPLE_COUNT)]
    zero_count = round(sparsity * flat.size)
    if not 0 < zero_count < flat.size:
        return np.full(scores.shape, zero_count <= 0)
    threshold = np.partition(flat, zero_count)[zero_count]
    keep: Mask = np.ascontiguousarray(scores >= threshold)
    if exact and (tie_count := np.count_nonzero(keep) - (flat.size - zero_count)):
        keep.reshape(-1)[np.flatnonzero(flat == threshold)[:tie_count]] = False
    return keep


def _keep_two_of_four(scores: FloatArray) -> Mask:
    lanes = [scores[..., lane::BLOCK_SIZE] for lane in range(BLOCK_SIZE)]
    ranks = np.zeros((BLOCK_SIZE, *lanes[0].shape), np.int8)
    for first in range(BLOCK_SIZE):
        for second in range(first + 1, BLOCK_SIZE):
            is_higher = lanes[first] >= lanes[second]
            ranks[first] += is_higher
            ranks[second] += ~is_higher
    return np.stack(list(ranks >= 2), axis=-1).reshape(scores.shape)
