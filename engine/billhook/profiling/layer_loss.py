"""Measures the loss of each layer and dependency group on samples.

The solver gives a layer's own error at each sparsity, pattern and width without inference. One
probe per layer converts that error to loss at the outputs: the layer alone is pruned, and the rest
of the model runs on samples that the solver has not seen. Int8 has separate probes.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from billhook.compression.admm import AdmmSolver
from billhook.compression.capabilities import LayerCapabilities
from billhook.compression.compressor import Compressor
from billhook.compression.editor import WeightEditor
from billhook.errors import UserError
from billhook.graph.layers import Layer
from billhook.planning.goal import MAX_SPARSITY
from billhook.planning.plan import LayerPlan, Plan
from billhook.profiling.probe_selection import ProbeSelection
from billhook.profiling.probes import Prober
from billhook.progress import Progress
from billhook.samples.spill_cache import CachedArray

_LEVELS = (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, MAX_SPARSITY)
# Small enough for losses to be additive, and near the error of a typical plan.
_PROBE_ERROR = 0.06
# Each probe runs half the model, so in a deeper model adjacent layers share a probe.
_MAX_PROBES = 96
_MIN_SENSITIVITY = 1e-6
# A run of layers is probed in halves while it has more than this fraction of the int8 loss,
# and a drop of more than this many points.
_INT8_LOSS_RESOLUTION = 0.12
_NEGLIGIBLE_DROP = 0.05
# The loss of a probe whose outputs are not finite: far beyond any goal, but finite.
_MAX_LOSS = 1e6


@dataclass(frozen=True)
class LayerLosses:
    """Losses by layer id. A curve has one value for each level above 0."""

    zeros: dict[str, list[float]] = field(default_factory=dict)
    block4: dict[str, list[float]] = field(default_factory=dict)  # Pattern "auto" only.
    units: dict[str, list[float]] = field(default_factory=dict)
    int8: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class _ErrorCurves:
    zeros: list[float]
    block4: list[float]
    units: list[float]
    probe_weight: CachedArray
    probe_error: float


def get_sparsity_levels(capabilities: LayerCapabilities) -> tuple[float, ...]:
    """Return the fractions of zeros, above 0, at which the loss is profiled."""
    return (0.5,) if capabilities.pattern == "2:4" else _LEVELS


def measure_layer_losses(
    compressor: Compressor, selection: ProbeSelection, uses_zeros: bool, progress: Progress
) -> LayerLosses:
    """Probe every method of `compressor.capabilities`, but zeros only with `uses_zeros`."""
    capabilities = compressor.capabilities
    layers = [
        layer for layer in capabilities.prunable if uses_zeros or layer.id in capabilities.groups
    ]
    layer_ids = [layer.id for layer in (*layers, *capabilities.quantizable)]
    compressor.collect_statistics(layer_ids, progress.subrange(0, 0.2))
    probe_count = min(len(layers), _MAX_PROBES)
    target_error = _PROBE_ERROR * probe_count / max(len(layers), 1)
    errors = compressor.map_layers(
        lambda layer: _compute_error_curves(compressor, layer, uses_zeros, target_error),
        layers,
        "Solving each layer at each sparsity",
        progress.subrange(0.2, 0.45),
    )
    losses = LayerLosses()
    prober = Prober(capabilities.model, selection, compressor.resources)
    bounds = np.linspace(0, len(layers), probe_count + 1).round().astype(int)
    runs = [layers[start:end] for start, end in itertools.pairwise(bounds)]
    for run in progress.subrange(0.45, 0.8).track("Probing each layer's loss", runs):
        editor = WeightEditor(capabilities.model.clone())
        for layer in run:
            means = compressor.load_statistics(layer.id).means
            editor.replace_weight(layer, errors[layer.id].probe_weight.load(), means)
        error = max(sum(errors[layer.id].probe_error for layer in run), 1e-9)
        # A probe that shows no loss does not justify pruning the layer completely.
        sensitivity = max(_limit_loss(prober.measure_loss(run, editor)) / error, _MIN_SENSITIVITY)
        for layer in run:
            for name in ("zeros", "block4", "units"):
                if curve := getattr(errors[layer.id], name):
                    getattr(losses, name)[layer.id] = [sensitivity * value for value in curve]
    if capabilities.quantizable:
        losses.int8.update(_probe_int8(compressor, selection, progress.subrange(0.8, 1)))
    return losses


def _compute_error_curves(
    compressor: Compressor, layer: Layer, uses_zeros: bool, target_error: float
) -> _ErrorCurves:
    """Also prunes the layer for its probe, to the first level with `target_error`."""
    capabilities = compressor.capabilities
    solver = AdmmSolver(compressor.load_statistics(layer.id))
    zeros, block4, units = [], [], []
    if layer.id in capabilities.groups:
        selections = list(compressor.rank_units(layer.id).values())[1:]
        units = [selection.error for selection in selections]
    if uses_zeros:
        levels = get_sparsity_levels(capabilities)
        pattern = "unstructured" if capabilities.pattern == "auto" else capabilities.pattern
        zeros = solver.estimate_errors(levels, pattern)
        if capabilities.supports_block4_option(layer):
            block4 = np.maximum(solver.estimate_errors(levels, "block4"), zeros).tolist()
        weight = solver.prune(levels[_find_level(zeros, target_error)], pattern, approximate=True)
    else:
        # The error of a probe is that of the typical output, which a few outliers must not set.
        statistics = compressor.load_statistics(layer.id)
        variances = statistics.moments.target_variance * statistics.importance[..., 0]
        typical_total = float(np.median(variances)) * variances.size
        keep = selections[_find_level(units, target_error * typical_total)].keep
        weight = solver.refit(capabilities.groups[layer.id].compute_input_mask(layer, keep))
    probe_error = solver.compute_error(weight)
    if units:
        # Convert to the unit of `probe_error`, which is relative and omits outlier outputs.
        factor = max(probe_error, 1e-9) / max(solver.compute_total_error(weight), 1e-30)
        units = [factor * error for error in units]
    if not np.isfinite([*zeros, *block4, *units]).all():
        raise UserError(
            f"The error of pruning layer {layer.id} is not finite on the calibration samples. "
            "Check the samples and their preprocessing."
        )
    stored = compressor.resources.spill_cache.store(weight)
    return _ErrorCurves(zeros, block4, units, stored, probe_error)


def _probe_int8(
    compressor: Compressor, selection: ProbeSelection, progress: Progress
) -> dict[str, float]:
    """Bisect the layers, as most of the int8 loss usually comes from a few of them."""
    capabilities = compressor.capabilities
    layers = capabilities.quantizable
    prober = Prober(capabilities.model, selection, compressor.resources)
    losses: dict[str, float] = {}

    def measure_loss(run: Sequence[Layer]) -> float:
        progress("Probing the loss of int8", len(losses) / len(layers))
        plan = Plan(tuple(LayerPlan(layer.id, 0, precision="int8") for layer in run))
        model = compressor.stitch(plan, quantize_outputs=False)
        return _limit_loss(prober.measure_loss(run, WeightEditor(model)))

    def attribute_loss(run: Sequence[Layer], loss: float) -> None:
        if len(run) == 1 or loss <= resolution:
            losses.update(dict.fromkeys((layer.id for layer in run), loss / len(run)))
            return
        for half in (run[: len(run) // 2], run[len(run) // 2 :]):
            attribute_loss(half, measure_loss(half))

    total = measure_loss(layers)
    drops, drop_losses = zip(*((point.drop, point.loss) for point in selection.drops), strict=True)
    negligible = float(np.interp(_NEGLIGIBLE_DROP, drops, drop_losses))
    resolution = max(_INT8_LOSS_RESOLUTION * total, negligible)
    attribute_loss(layers, total)
    return losses


def _find_level(errors: list[float], target_error: float) -> int:
    return min(int(np.searchsorted(errors, target_error)), len(errors) - 1)


def _limit_loss(loss: float) -> float:
    return min(max(loss, 0.0), _MAX_LOSS) if math.isfinite(loss) else _MAX_LOSS
