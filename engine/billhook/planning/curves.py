"""Tabulates the profiles with the planner's own interpolation, for charts and tables."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from billhook.planning.candidates import (
    get_initial_sparsity,
    interpolate_latency,
    interpolate_loss,
    trim_curve,
)
from billhook.planning.knapsack import OptionTable
from billhook.planning.profiles import LayerLoss, LayerSpeed, LossProfile, SpeedProfile

_SPARSITIES: OptionTable = np.append(np.arange(20) / 20, 0.99)

_Values = tuple[float | None, ...]


@dataclass(frozen=True)
class LayerCurves:
    """One value for each of `CurveTable.sparsities`, or None beyond the profiled range.

    A curve that was not profiled is empty.
    """

    id: str
    ms: _Values
    int8_ms: _Values
    int8_block4_ms: _Values
    losses: _Values
    int8_losses: _Values
    int8_block4_losses: _Values


@dataclass(frozen=True)
class CurveTable:
    """The layers' curves at common sparsities."""

    sparsities: tuple[float, ...]
    layers: tuple[LayerCurves, ...]


def tabulate_curves(speed: SpeedProfile | None, loss: LossProfile | None) -> CurveTable:
    """Interpolate each layer of either profile at every 5% of sparsity, and at 99%."""
    speeds = {layer.id: layer for layer in speed.layers} if speed else {}
    losses = {layer.id: layer for layer in loss.layers} if loss else {}
    counts_zeros = loss is not None and loss.pattern != "structured"
    layers = []
    for name in speeds | losses:
        initial = get_initial_sparsity(losses[name]) if counts_zeros and name in losses else 0.0
        latency_curves = _tabulate_layer(speeds.get(name), initial, interpolate_latency)
        loss_curves = _tabulate_layer(losses.get(name), initial, interpolate_loss)
        layers.append(LayerCurves(name, *latency_curves, *loss_curves))
    return CurveTable(tuple(_SPARSITIES.tolist()), tuple(layers))


def _tabulate_layer(
    layer: LayerSpeed | LayerLoss | None,
    initial: float,
    interpolate: Callable[[OptionTable, list[float], list[float]], OptionTable],
) -> list[_Values]:
    if layer is None:
        return [(), (), ()]
    queries = np.maximum(_SPARSITIES, initial)
    queries = queries[queries <= max(layer.sparsities[-1], initial)]
    beyond = [None] * (len(_SPARSITIES) - len(queries))
    return [
        (*interpolate(queries, *trim_curve(initial, layer.sparsities, curve)).tolist(), *beyond)
        if curve
        else ()
        for curve in layer.curves
    ]
