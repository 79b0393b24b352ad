"""The options of each layer, with the latency and loss that the profiles predict for them."""

import bisect
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from billhook.errors import FieldError, UserError
from billhook.planning.goal import Goal, Override
from billhook.planning.knapsack import OptionTable
from billhook.planning.profiles import LayerLoss, LayerSpeed, LossProfile, SpeedProfile

# Above 95%, half a percent of the weights is a large fraction of the non-zeros.
SPARSITY_GRID = np.round(np.r_[0:0.95:0.01, 0.95:0.996:0.005], 3)
# Indexes into `LayerLoss.curves` and `LayerSpeed.curves`.
FLOAT, INT8, INT8_BLOCK4 = range(3)
_TIMING_NOISE = 0.03


@dataclass(frozen=True)
class Options:
    """Tables of [layer, option]. A row holds the same sparsities once for each weight format."""

    sparsity: OptionTable
    formats: NDArray[np.intp]  # [option]: FLOAT, INT8 or INT8_BLOCK4.
    ms: OptionTable
    loss: OptionTable
    allowed: NDArray[np.bool_]
    overrides: dict[str, Override]
    fixed_ms: float
    removed: NDArray[np.float64]  # [layer]: the fraction of input units removed.
    kept: NDArray[np.float64]  # [layer]: the fraction of weights that unit removal leaves.


def list_options(goal: Goal, speed: SpeedProfile | None, loss: LossProfile) -> Options:
    """Tabulate the options that `goal` allows, with no units removed from `loss.groups`."""
    speeds = _match_layers(speed, loss)
    overrides = _match_overrides(goal, loss)
    sparsity = _tabulate_sparsities(loss, overrides)
    format_count = 1 + max(
        i for layer in loss.layers for i, curve in enumerate(layer.curves) if curve
    )
    shape = (len(loss.layers), format_count, sparsity.shape[1])
    ms, losses, allowed = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
    for row, layer in enumerate(loss.layers):
        layer_speed = speeds.get(layer.id)
        initial = 0.0 if loss.pattern == "structured" else get_initial_sparsity(layer)
        for index, curve in enumerate(layer.curves):
            if not curve or (layer_speed and not layer_speed.curves[index]):
                continue
            allowed[row, index] = True
            points = trim_curve(initial, layer.sparsities, curve)
            losses[row, index] = interpolate_loss(sparsity[row], *points)
            if layer_speed:
                points = trim_curve(initial, layer_speed.sparsities, layer_speed.curves[index])
                ms[row, index] = interpolate_latency(sparsity[row], *points)

    pruned = sparsity > sparsity[:, :1]
    in_range = ~pruned | ((sparsity >= goal.min_sparsity) & (sparsity <= goal.max_sparsity))
    allowed &= in_range[:, None]
    if speed is not None and goal.kind != "sparsity":
        allowed &= ~pruned[:, None] | (ms < ms[:, :, :1] * (1 - _TIMING_NOISE))
    # Without zeros, the two int8 formats are the same layer.
    allowed[:, INT8_BLOCK4:] &= (sparsity > 0)[:, None]
    for row, layer in enumerate(loss.layers):
        if layer.id in overrides:
            _pin_precision(overrides[layer.id], allowed[row])
    return Options(
        sparsity=np.tile(sparsity, format_count),
        formats=np.repeat(np.arange(format_count), shape[2]),
        ms=ms.reshape(shape[0], -1),
        loss=losses.reshape(shape[0], -1),
        allowed=allowed.reshape(shape[0], -1),
        overrides=overrides,
        fixed_ms=speed.fixed_ms if speed else 0.0,
        removed=np.zeros(shape[0]),
        kept=np.ones(shape[0]),
    )


def is_profiled(layer: LayerLoss, sparsity: float) -> bool:
    """Whether `sparsity` lies in the range for which `layer` has a loss."""
    return sparsity <= max(layer.sparsities[-1], get_initial_sparsity(layer)) + 1e-9


def _match_layers(speed: SpeedProfile | None, loss: LossProfile) -> dict[str, LayerSpeed]:
    if not loss.layers:
        raise UserError("This model has no weights to prune.")
    if speed is None:
        return {}
    if speed.pattern != loss.pattern:
        raise UserError(
            f"The speed profile is for the pattern {speed.pattern}, "
            f"and the loss profile for {loss.pattern}. They must be for the same pattern."
        )
    if not any(layer.ms[0] for layer in speed.layers) and not any(speed.fixed_by_operator.values()):
        raise UserError("Every time in the speed profile is 0 ms. Measure the profile again.")
    speeds = {layer.id: layer for layer in speed.layers}
    if unmatched := speeds.keys() ^ {layer.id for layer in loss.layers}:
        raise UserError(
            f"The profiles are of different models: only one has the layer {min(unmatched)}."
        )
    return speeds


def _match_overrides(goal: Goal, loss: LossProfile) -> dict[str, Override]:
    layers = {layer.id: layer for layer in loss.layers}
    for override in goal.overrides:
        if override.layer not in layers:
            raise FieldError("goal.overrides", f"The model has no layer {override.layer}.")
        layer = layers[override.layer]
        adds_zeros = (override.sparsity or 0) > get_initial_sparsity(layer)
        if layer.reason and adds_zeros and not override.exclude:
            raise FieldError(
                "goal.overrides", f"The layer {layer.id} cannot be pruned: {layer.reason}."
            )
    overrides = {override.layer: override for override in goal.overrides}
    excluded = {override.layer for override in goal.overrides if override.exclude}
    # Removing a group's units would slice the weights of its excluded feeder.
    consumers = (layer.id for layer in loss.layers if excluded.intersection(layer.feeders))
    return overrides | {
        name: Override(name, 0.0, "float") for name in consumers if name not in excluded
    }


def get_initial_sparsity(layer: LayerLoss) -> float:
    """Return the fraction of zeros in the original layer."""
    return layer.zeros / max(layer.weights, 1)


def _tabulate_sparsities(loss: LossProfile, overrides: dict[str, Override]) -> OptionTable:
    """All rows have one length: a layer with fewer options repeats its last."""
    continuous = loss.pattern in ("auto", "unstructured", "block4")
    count = (
        SPARSITY_GRID.size if continuous else max(len(layer.sparsities) for layer in loss.layers)
    )
    table = np.empty((len(loss.layers), count))
    for index, layer in enumerate(loss.layers):
        row, override = table[index], overrides.get(layer.id)
        if continuous:
            np.minimum(SPARSITY_GRID, layer.sparsities[-1], out=row)
        else:
            row[:] = layer.sparsities[-1]
            row[: len(layer.sparsities)] = layer.sparsities
        if override and override.exclude:
            row[:] = 0
        elif override and override.sparsity is not None:
            nearest = row[np.abs(row - override.sparsity).argmin()]
            row[:] = override.sparsity if continuous else nearest
        if loss.pattern != "structured":
            np.maximum(row, get_initial_sparsity(layer), out=row)
    return table


def _pin_precision(override: Override, allowed: NDArray[np.bool_]) -> None:
    """Restrict `allowed`, of shape [format, sparsity], in place."""
    if override.exclude or override.precision == "float":
        allowed[INT8:] = False
    elif override.precision == "int8":
        if not allowed[INT8:].any():
            raise FieldError(
                "goal.overrides",
                f"The layer {override.layer} is pinned to int8, but the profiles have no int8 "
                "measurements for it.",
            )
        allowed[FLOAT] = False


def trim_curve(
    initial: float, sparsities: tuple[float, ...], values: tuple[float, ...]
) -> tuple[list[float], list[float]]:
    """Start the curve at the layer's `initial` sparsity: lower levels do not change the layer."""
    first = bisect.bisect_right(sparsities, initial)
    return [initial, *sparsities[first:]], [values[0], *values[first:]]


def interpolate_loss(
    queries: OptionTable, sparsities: list[float], losses: list[float]
) -> OptionTable:
    """Return the loss at each sparsity in `queries`."""
    # Loss grows like a high power of sparsity, so its fourth root is nearly linear.
    roots = np.interp(queries, sparsities, np.sqrt(np.sqrt(losses)))
    # The slope breaks ties, so that pruning with zero loss stops at the goal.
    return np.square(np.square(roots)) + 1e-12 * (queries - sparsities[0])


def interpolate_latency(
    queries: OptionTable, sparsities: list[float], ms: list[float]
) -> OptionTable:
    """Return the latency at each sparsity in `queries`."""
    latencies = np.interp(queries, sparsities, ms)
    if len(ms) > 1 and not sparsities[0]:
        # The kernel changes from dense to sparse somewhere in this interval. Assume no gain.
        latencies[queries < sparsities[1]] = ms[0]
    return latencies
