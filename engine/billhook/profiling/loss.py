"""The loss profile: measured on samples, or estimated from the weights alone."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.im2col import convert_to_matrix
from billhook.compression.calibration.resources import ComputeResources, open_compute_resources
from billhook.compression.capabilities import LayerCapabilities, find_capabilities
from billhook.compression.compressor import Compressor
from billhook.compression.quantization.rounding import round_weight
from billhook.errors import UserError
from billhook.graph.inputs import resolve_shapes
from billhook.graph.layers import Layer, read_weight
from billhook.graph.masks import compute_keep_mask
from billhook.graph.ort_session import Run
from billhook.graph.sparsity import compute_zero_mask
from billhook.planning.profiles import GroupLoss, LayerLoss, LossProfile, Runtime
from billhook.planning.target import OptimizationTarget
from billhook.profiling.fisher import measure_importance
from billhook.profiling.layer_loss import LayerLosses, get_sparsity_levels, measure_layer_losses
from billhook.profiling.probe_selection import ProbeSelection, select_probe_samples
from billhook.progress import SILENT, Progress
from billhook.samples.dataset import Dataset
from billhook.samples.spill_cache import DEFAULT_MEMORY_BYTES
from billhook.schemas.sample_settings import METRIC_HELP

_SAMPLED_WEIGHTS = 200_000


def profile_loss(
    model: ir.Model,
    samples: Dataset | None,
    target: OptimizationTarget,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    progress: Progress = SILENT,
) -> LossProfile:
    """Profile the methods of `target`. Without `samples`, estimate the loss from the weights."""
    shapes = samples.input_shapes() if samples else resolve_shapes(model, target.shapes)
    capabilities = find_capabilities(model, target.chosen_pattern, target.allows_int8, shapes)
    if samples is None:
        return estimate_loss_profile(capabilities, progress)
    if len(samples) < 2:
        raise UserError(f"A loss profile needs at least 2 calibration samples, got {len(samples)}.")
    progress("Running the original model")
    selection = select_probe_samples(model, samples)
    runtime = target.chosen_runtime
    with open_compute_resources(memory_bytes) as resources:
        compressor = create_compressor(
            capabilities, samples, selection, resources, runtime, progress.subrange(0.1, 0.25)
        )
        return measure_loss_profile(
            compressor, selection, len(samples), runtime, progress.subrange(0.25, 1)
        )


def create_compressor(
    capabilities: LayerCapabilities,
    samples: Dataset,
    selection: ProbeSelection,
    resources: ComputeResources,
    runtime: Runtime,
    progress: Progress = SILENT,
    run: Run | None = None,
) -> Compressor:
    """Measure the importance, and return a compressor that holds out the probe samples.

    `run` runs the original model. The default is ONNX Runtime.
    """
    primary = replace(samples, positions=np.setdiff1d(samples.positions, selection.probe.positions))
    importance = measure_importance(
        capabilities.model, primary, selection.metrics, resources.memory_bytes, progress, run=run
    )
    return Compressor(capabilities, primary, resources, importance, runtime, selection.probe)


def measure_loss_profile(
    compressor: Compressor,
    selection: ProbeSelection,
    sample_count: int,
    runtime: Runtime,
    progress: Progress = SILENT,
) -> LossProfile:
    """Probe the layers with a compressor from `create_compressor`, which keeps the statistics."""
    pattern = compressor.capabilities.pattern
    uses_zeros = pattern != "structured" and (pattern, runtime) != ("auto", "onnxruntime")
    losses = measure_layer_losses(compressor, selection, uses_zeros, progress)
    metrics = dict.fromkeys(
        metric.metric for metric in selection.metrics if metric.metric != "ignore"
    )
    return replace(
        _build_profile(compressor.capabilities, losses),
        basis="samples",
        metric="; ".join(METRIC_HELP[metric] for metric in metrics),
        samples=sample_count,
        drops=selection.drops,
        tolerance_outputs=tuple(
            metric.output for metric in selection.metrics if metric.metric == "relative_error"
        ),
    )


def estimate_loss_profile(
    capabilities: LayerCapabilities, progress: Progress = SILENT
) -> LossProfile:
    """Estimate each loss as the fraction of a layer's squared weights that a method removes."""
    losses, levels = LayerLosses(), get_sparsity_levels(capabilities)
    pattern = "unstructured" if capabilities.pattern == "auto" else capabilities.pattern
    prunable, quantizable = set(capabilities.prunable), set(capabilities.quantizable)
    layers = [layer for layer in capabilities.layers if layer in prunable | quantizable]
    for layer in progress.track("Estimating the loss from the weights", layers):
        matrix = convert_to_matrix(layer.uses[0], read_weight(capabilities.model, layer.id))
        rows = matrix[:, :: math.ceil(layer.elements / _SAMPLED_WEIGHTS)].astype(np.float32)
        energy = np.square(rows)
        total = float(energy.sum()) or 1.0
        if group := capabilities.groups.get(layer.id):
            cumulative = np.cumsum(np.sort(energy[0].sum(axis=0)[group.columns].sum(axis=1)))
            counts = group.unit_count - np.array(group.widths[1:], np.intp)
            losses.units[layer.id] = (cumulative[counts - 1] / total).tolist()
        for curves, curve_pattern, is_supported in (
            (losses.zeros, pattern, layer in prunable and pattern != "structured"),
            (losses.block4, "block4", capabilities.supports_block4_option(layer)),
        ):
            if is_supported:
                masks = (
                    compute_keep_mask(energy, level, curve_pattern, exact=False) for level in levels
                )
                curves[layer.id] = [float((energy * ~keep).sum()) / total for keep in masks]
        if layer in quantizable:
            error = np.square(round_weight(rows).dequantize() - rows)
            losses.int8[layer.id] = float(error.sum()) / total
    return _build_profile(capabilities, losses)


def _build_profile(capabilities: LayerCapabilities, losses: LayerLosses) -> LossProfile:
    for feeder, consumer in capabilities.precision_sources.items():
        if feeder in losses.int8:
            losses.int8[consumer] += losses.int8.pop(feeder)
    groups = (
        GroupLoss(
            name, tuple(feeder.id for feeder in group.feeders), group.sparsities, (0.0, *curve)
        )
        for name, group in capabilities.groups.items()
        if capabilities.pattern == "auto" and (curve := losses.units.get(name))
    )
    return LossProfile(
        pattern=capabilities.pattern,
        basis="weights",
        metric="The fraction of the squared weights that is removed",
        samples=0,
        layers=tuple(
            _build_layer_loss(capabilities, layer, losses) for layer in capabilities.layers
        ),
        groups=tuple(groups),
    )


def _build_layer_loss(
    capabilities: LayerCapabilities, layer: Layer, losses: LayerLosses
) -> LayerLoss:
    group = capabilities.groups.get(layer.id) if capabilities.pattern == "structured" else None
    curve = (0.0, *(losses.units if group else losses.zeros).get(layer.id, ()))
    sparsities = group.sparsities if group else (0.0, *get_sparsity_levels(capabilities))
    block4 = (0.0, *losses.block4[layer.id]) if layer.id in losses.block4 else ()
    int8 = losses.int8.get(layer.id)
    return LayerLoss(
        id=layer.id,
        weights=layer.elements,
        zeros=int(np.count_nonzero(compute_zero_mask(capabilities.model, layer))),
        sparsities=sparsities[: len(curve)],
        losses=curve,
        int8_losses=() if int8 is None else tuple(loss + int8 for loss in curve),
        feeders=tuple(feeder.id for feeder in group.feeders) if group else (),
        reason=capabilities.unprunable.get(layer.id),
        float_reason=capabilities.float_only.get(layer.id),
        int8_block4_losses=() if int8 is None else tuple(loss + int8 for loss in block4),
    )
