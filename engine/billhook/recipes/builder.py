"""Builds a recipe from a plan, its layers' parameter names and a schedule."""

from collections.abc import Sequence

from billhook.errors import UserError
from billhook.graph.parameter_names import ParameterName, ParameterNames
from billhook.planning.plan import LayerPlan, Plan
from billhook.recipes.modifiers import (
    ALL_PRUNABLE,
    ConstantPruning,
    Modifier,
    Pruning,
    Quantization,
)
from billhook.recipes.recipe import Recipe
from billhook.recipes.schedule import Schedule


class UnknownNamesError(UserError):
    """A recipe must name layers whose PyTorch parameter names are unknown."""

    def __init__(self, layers: Sequence[str]) -> None:
        super().__init__(
            "A recipe requires PyTorch's parameter names, which are unknown for "
            f"{abbreviate_names(layers)}. Give the parameter names as a safetensors checkpoint or "
            "a list of names and shapes, correct them individually, or exclude these layers."
        )


def abbreviate_names(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` names, and count the others."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def get_pruned_layers(plan: Plan, schedule: Schedule) -> list[LayerPlan]:
    """Return the layers that a recipe with this `schedule` prunes."""
    return [
        layer
        for layer in plan.layers
        if layer.sparsity > 0 and not layer.excluded and not schedule.transfer
    ]


def build_recipe(plan: Plan, names: ParameterNames, schedule: Schedule) -> Recipe:
    """Return the recipe that trains a model to the sparsities and precisions of `plan`."""
    pruned = get_pruned_layers(plan, schedule)
    if any(layer.pattern == "structured" for layer in pruned):
        raise UserError(
            "A recipe masks weights and cannot shrink tensors, "
            "so a structured plan has none. Apply the plan instead."
        )
    # If the plan has no int8 layer, a quantization phase applies to every layer.
    float_layers = [layer for layer in plan.layers if layer.precision == "float"]
    if schedule.quantization_start is None or len(float_layers) == len(plan.layers):
        float_layers = []
    named: dict[str, ParameterName] = {
        parameter.layer: parameter for parameter in names.parameters if parameter.name
    }
    if unknown := [layer.id for layer in pruned + float_layers if layer.id not in named]:
        raise UnknownNamesError(list(dict.fromkeys(unknown)))

    modifiers = schedule.build_training_modifiers()
    if schedule.transfer:
        modifiers.append(ConstantPruning(start_epoch=0.0, params=(ALL_PRUNABLE,)))
    groups: dict[tuple[float, str], list[str]] = {}
    for layer in pruned:
        groups.setdefault(get_pruning_target(layer), []).append(str(named[layer.id].name))
    modifiers += [
        build_pruning_modifier(schedule, *target, groups[target]) for target in sorted(groups)
    ]
    if schedule.quantization_start is not None:
        modules = [str(named[layer.id].name).rpartition(".")[0] for layer in float_layers]
        modifiers.append(
            _build_quantization_modifier(schedule.quantization_start, schedule.epochs, modules)
        )
    shapes = {str(named[layer.id].name): named[layer.id].shape for layer in pruned}
    return Recipe(tuple(modifiers), shapes)


def get_pruning_target(layer: LayerPlan) -> tuple[float, str]:
    """Return the layer's final sparsity and mask type."""
    return 0.5 if layer.pattern == "2:4" else round(layer.sparsity, 4), layer.pattern


def build_pruning_modifier(
    schedule: Schedule, sparsity: float, pattern: str, names: Sequence[str]
) -> Pruning:
    """Return the modifier that prunes the parameters `names` to `sparsity`."""
    return Pruning(
        start_epoch=schedule.pruning_start,
        end_epoch=schedule.pruning_end,
        params=tuple(names),
        init_sparsity=sparsity if pattern == "2:4" else min(schedule.initial_sparsity, sparsity),
        final_sparsity=sparsity,
        update_frequency=schedule.update_frequency,
        inter_func=schedule.interpolation,
        mask_type=pattern,
    )


def _build_quantization_modifier(start: float, end: float, float_modules: list[str]) -> Modifier:
    # Observers and batch norms update in the first half of the phase, and are then frozen.
    freeze_epoch = round((start + end) / 2, 6)
    return Quantization(
        start_epoch=start,
        ignore=tuple(dict.fromkeys(module for module in float_modules if module)),
        disable_quantization_observer_epoch=freeze_epoch,
        freeze_bn_stats_epoch=freeze_epoch,
    )
