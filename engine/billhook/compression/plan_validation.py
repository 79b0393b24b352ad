"""Checks a plan against what the layers of a model support."""

import numpy as np
import onnx_ir as ir

from billhook.compression.capabilities import LayerCapabilities
from billhook.compression.eligibility import get_unsupported_pattern_reason
from billhook.errors import UserError
from billhook.graph.layers import Layer
from billhook.graph.sparsity import compute_zero_mask
from billhook.planning.plan import LayerPlan, Plan


def adds_zeros(model: ir.Model, layer: Layer, planned: LayerPlan) -> bool:
    """Whether `planned` asks for more zeros than `layer` has in `model`."""
    zero_count = round(planned.weight_sparsity * layer.elements)
    return zero_count > 0 and zero_count > int(np.count_nonzero(compute_zero_mask(model, layer)))


def validate_plan(capabilities: LayerCapabilities, plan: Plan) -> None:
    """Raise a `UserError` that names the first layer to which `plan` cannot be applied."""
    layers = {layer.id: layer for layer in capabilities.layers}
    if unknown := {layer.id for layer in plan.layers} - layers.keys():
        raise UserError(f"The plan is for another model: this one has no layer {min(unknown)}.")
    for planned in plan.layers:
        if planned.excluded:
            continue
        layer = layers[planned.id]
        reason = capabilities.immutable.get(layer.id)
        reason = reason or get_unsupported_pattern_reason(layer, planned.pattern)
        if reason and adds_zeros(capabilities.model, layer, planned):
            raise UserError(f"The layer {layer.id} cannot be pruned: {reason}.")
        if planned.unit_sparsity and (reason := capabilities.ungrouped.get(layer.id)):
            raise UserError(f"The layer {layer.id} cannot be pruned: {reason}.")
        if planned.precision == "int8" and (reason := capabilities.float_only.get(layer.id)):
            raise UserError(f"The layer {layer.id} cannot run in int8: {reason}.")
