"""Corrects the loss profile by measuring whole models, in which the layers' errors compound.

As in SPDY (Frantar and Alistarh 2022), candidates are stitched from cached layer solutions, and
the planner gets a weight for each part of the model. Here the weights are measured rather than
searched for: each is a block's Shapley value in the whole model's loss, over its predicted loss.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.profiles import LossProfile
from billhook.progress import Progress

_BLOCK_COUNT = 4
# The measurements are noisy, so a weight is limited to this factor and shrunk toward 1.
_MAX_WEIGHT = 4.0
_SHRINKAGE_EXPONENT = 0.75


def scale_losses(loss: LossProfile, factors: Mapping[str, float]) -> LossProfile:
    """Multiply the losses of each layer, and of the group that it consumes, by its factor."""

    def scale_curve(layer_id: str, curve: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(factors.get(layer_id, 1.0) * value for value in curve)

    layers = (
        replace(
            layer,
            losses=scale_curve(layer.id, layer.losses),
            int8_losses=scale_curve(layer.id, layer.int8_losses),
            int8_block4_losses=scale_curve(layer.id, layer.int8_block4_losses),
        )
        for layer in loss.layers
    )
    groups = (replace(group, losses=scale_curve(group.id, group.losses)) for group in loss.groups)
    return replace(loss, layers=tuple(layers), groups=tuple(groups))


def measure_block_weights(
    plan: Plan, measure_loss: Callable[[Plan], float], progress: Progress
) -> dict[str, float]:
    """Return a factor for the loss of each layer of `plan`, which keeps the plan's total.

    `measure_loss` stitches a plan and measures it. Blocks are compressed cumulatively from the
    first and from the last. The mean of a block's two increments is its Shapley value if errors
    interact in pairs.
    """
    predicted = np.array([layer.loss or 0.0 for layer in plan.layers])
    cumulative = np.cumsum(predicted)
    quantiles = cumulative[-1] * np.arange(1, _BLOCK_COUNT) / _BLOCK_COUNT
    bounds = sorted({0, *np.searchsorted(cumulative - predicted / 2, quantiles), len(predicted)})
    if len(bounds) < 3 or cumulative[-1] <= 0:
        return {}
    ranges = [(0, end) for end in bounds[1:]] + [(start, bounds[-1]) for start in bounds[1:-1]]
    losses = {
        (start, end): measure_loss(_restrict_plan(plan, start, end))
        for start, end in progress.track("Measuring whole candidate models", ranges)
    }
    total = losses[0, bounds[-1]]
    if not 0 < total < np.inf or not np.isfinite([*losses.values()]).all():
        return {}
    from_first = np.diff([losses.get((0, end), 0.0) for end in bounds])
    from_last = -np.diff([losses.get((start, bounds[-1]), 0.0) for start in bounds])
    measured_fractions = (from_first + from_last) / 2 / total
    predicted_fractions = np.add.reduceat(predicted, bounds[:-1]) / cumulative[-1]
    ratios = measured_fractions / np.maximum(predicted_fractions, 1e-9)
    weights = ratios.clip(1 / _MAX_WEIGHT, _MAX_WEIGHT) ** _SHRINKAGE_EXPONENT
    weights /= weights @ predicted_fractions
    return {
        layer.id: float(weight)
        for weight, (start, end) in zip(weights, itertools.pairwise(bounds), strict=True)
        for layer in plan.layers[start:end]
    }


def _restrict_plan(plan: Plan, start: int, end: int) -> Plan:
    """Leave all layers outside the index range from `start` to `end` uncompressed."""
    layers = (
        layer if start <= i < end else LayerPlan(layer.id, 0) for i, layer in enumerate(plan.layers)
    )
    return Plan(tuple(layers))
