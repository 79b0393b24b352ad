"""Determine which value of a mask input marks padding, by running the model."""

from collections.abc import Sequence

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.graph.ort_session import Run


def detect_padding_value(inputs: dict[str, Array], mask_input: str, run: Run) -> int | None:
    """Return the mask value, 0 or 1, under which the model ignores tokens, or None if neither.

    The middle tokens of the batch `inputs` get each mask value in turn, and are then replaced.
    Only under the padding value do the outputs stay the same. The middle is used because a causal
    model's earlier outputs ignore trailing tokens under either value.
    """
    length = inputs[mask_input].shape[1]
    is_middle = np.zeros(length, bool)
    is_middle[length // 3 : length // 3 + max(1, length // 3)] = True
    zero, one = (_measure_invariance(inputs, mask_input, is_middle, value, run) for value in (0, 1))
    return None if zero == one else int(one > zero)


def infer_padding_value(masks: Sequence[Array]) -> int:
    """Return the padding value that the [1, tokens] `masks` themselves suggest.

    Every sample has a real token, and padding is more often on the right than on the left.
    """
    for token_value in (1, 0):
        if any((mask == token_value).all() for mask in masks):
            return 1 - token_value
    return int(np.mean([mask[0, 0] for mask in masks]) < 0.5)


def _measure_invariance(
    inputs: dict[str, Array], mask_input: str, is_middle: Array, value: int, run: Run
) -> int:
    """Return 2 if no output depends on the middle tokens, 1 if only their own outputs do."""
    mask = inputs[mask_input]
    probe_mask = np.broadcast_to(np.where(is_middle, value, 1 - value), mask.shape)
    original = inputs | {mask_input: probe_mask.astype(mask.dtype)}
    perturbed = dict(original)
    for name, array in inputs.items():
        if name != mask_input and array.shape[:2] == mask.shape and array.size:
            # The replacements occur in the array, so they are valid token ids.
            middle = array[:, is_middle]
            perturbed[name] = array.copy()
            perturbed[name][:, is_middle] = np.where(
                middle == array.max(), array.min(), array.max()
            )
    try:
        # Only the first output counts: a key-value cache stores masked tokens too.
        first, second = np.asarray(run(original)[0]), np.asarray(run(perturbed)[0])
    except UserError:
        return 0
    if _are_equal(first, second):
        return 2
    is_per_token = first.shape[:2] == mask.shape and first.shape == second.shape
    return int(is_per_token and _are_equal(first[:, ~is_middle], second[:, ~is_middle]))


def _are_equal(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype.kind not in "biuf" or not first.size:
        return False
    tolerance = 1e-5 * float(np.abs(np.nan_to_num(first.astype(np.float64))).max())
    return np.allclose(first, second, rtol=0, atol=tolerance)
