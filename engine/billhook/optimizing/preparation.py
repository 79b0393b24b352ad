"""Resolves a request against a model, and rejects it before the long stages if it cannot work."""

from dataclasses import replace

import onnx_ir as ir

from billhook.compression.apply import find_plan_capabilities
from billhook.compression.capabilities import LayerCapabilities, find_capabilities
from billhook.compression.plan_validation import validate_plan
from billhook.errors import UserError
from billhook.graph.dynamic_quantization import require_float_original
from billhook.graph.inputs import resolve_shapes
from billhook.hardware import cpu_architecture
from billhook.optimizing.requests import resolve_target, validate_request
from billhook.planning.goal import Goal
from billhook.planning.plan import Plan
from billhook.planning.profiles import LossProfile, SpeedProfile
from billhook.planning.target import OptimizationTarget


def prepare_target(
    model: ir.Model,
    goal: Goal,
    target: OptimizationTarget,
    speed: SpeedProfile | None,
    loss: LossProfile | None,
    plan: Plan | None,
    has_samples: bool,
) -> tuple[OptimizationTarget, LayerCapabilities]:
    """Return `target` with every field set, and the analysis of `model` for its methods.

    The profiles and the plan, where given, override the fields that they determine.
    """
    require_float_original(model)
    available_cores = cpu_architecture().num_cores
    if speed is not None:
        cores = min(speed.cores, available_cores)
        target = replace(target, shapes=speed.shapes, cores=cores, runtime=speed.runtime)
    if plan is not None:
        if any(layer.pattern == "structured" for layer in plan.layers):
            target = replace(target, pattern="structured")
        goal = Goal("sparsity", 0)
    elif profile := loss or speed:
        has_int8 = any(layer.curves[1] for layer in profile.layers)
        target = replace(target, pattern=profile.pattern, int8=has_int8 and (target.int8 or None))
    validate_request(goal, target, has_samples=has_samples, available_cores=available_cores)
    requires_int8 = target.int8 is True
    resolved = resolve_target(goal, target)
    if plan is None and (loss or speed):
        resolved = replace(resolved, pattern=target.pattern, int8=target.int8 is not False)
    shapes = resolve_shapes(model, target.shapes)
    resolved = replace(resolved, shapes=shapes, cores=target.cores or available_cores)
    if plan is not None:
        capabilities = find_plan_capabilities(model, plan, shapes)
        validate_plan(capabilities, plan)
    else:
        try:
            capabilities = find_capabilities(
                model, resolved.chosen_pattern, resolved.allows_int8, shapes
            )
        except UserError:
            if requires_int8 or not resolved.int8:
                raise
            # Int8 was only a default, and the model's opset cannot be converted.
            capabilities = find_capabilities(model, resolved.chosen_pattern, False, shapes)
    _require_compressible(capabilities, requires_int8 and plan is None)
    return replace(resolved, int8=capabilities.int8), capabilities


def _require_compressible(capabilities: LayerCapabilities, requires_int8: bool) -> None:
    if not capabilities.layers:
        raise UserError("This model has no weights to prune.")
    first = capabilities.layers[0].id
    if requires_int8 and not capabilities.quantizable:
        raise UserError(f"No layer can be int8. For {first}: {capabilities.float_only[first]}.")
    if not capabilities.prunable and not capabilities.quantizable:
        raise UserError(f"No layer can be pruned. For {first}: {capabilities.unprunable[first]}.")
