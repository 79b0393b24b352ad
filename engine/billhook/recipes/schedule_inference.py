"""Approximates a recipe's modifiers by a Schedule, which has one pruning phase and one decay."""

from dataclasses import replace
from typing import Any

from billhook.errors import UserError
from billhook.recipes.learning_rates import LearningRateFunction, RateModifier, SetLearningRate
from billhook.recipes.modifiers import (
    ALL_PRUNABLE,
    ConstantPruning,
    Distillation,
    Modifier,
    OptimizerSetting,
    Pruning,
    Quantization,
    SetWeightDecay,
    TrainableParams,
)
from billhook.recipes.recipe import TAGS, Recipe
from billhook.recipes.schedule import (
    MASK_UPDATE_COUNT,
    LearningRate,
    Schedule,
    Training,
    propose_schedule,
)


def infer_schedule(recipe: Recipe) -> tuple[Schedule, list[str]]:
    """Return the schedule, and a message for each modifier that it does not reproduce."""
    schedule = propose_schedule(Training(recipe_epochs=max(1.0, recipe.epochs)))
    notes: list[str] = []
    if prunings := recipe.get_modifiers(Pruning):
        schedule = _infer_pruning_phase(schedule, prunings, notes)
    constant_prunings, decays = (
        recipe.get_modifiers(ConstantPruning),
        recipe.get_modifiers(SetWeightDecay),
    )
    quantizations = recipe.get_modifiers(Quantization)
    freezes = [
        item
        for item in recipe.get_modifiers(TrainableParams)
        if not item.trainable and _spans_training(item, schedule)
    ]
    changes: dict[str, Any] = {
        "transfer": bool(constant_prunings and not prunings),
        "learning_rate": _infer_learning_rate(recipe.rate_modifiers),
        "weight_decay": decays[0].weight_decay if decays else None,
        "frozen": tuple(pattern for item in freezes for pattern in item.params),
        "quantization_start": quantizations[0].start if quantizations else None,
    }
    for distillation in recipe.get_modifiers(Distillation)[:1]:
        changes["distillation_hardness"] = distillation.hardness
        changes["distillation_temperature"] = distillation.temperature
    for name, value in changes.items():
        try:
            schedule = replace(schedule, **{name: value})
        except UserError as error:
            notes.append(f"The schedule's {name} is omitted. {error}")

    kept = [_normalize_epochs(item) for item in schedule.build_training_modifiers()]
    for modifier in recipe.modifiers:
        match modifier:
            case OptimizerSetting() if _normalize_epochs(modifier) not in kept:
                difference = (
                    "is approximated: a schedule has one weight decay, and one learning rate "
                    "that is constant and then decays, for all parameter groups"
                )
            case ConstantPruning() if prunings:
                difference = "is omitted: a schedule either prunes or keeps existing zeros"
            case ConstantPruning() if modifier.params != (ALL_PRUNABLE,) or not _spans_training(
                modifier, schedule
            ):
                difference = "now keeps the zeros of all layers for the whole training"
            case TrainableParams() if modifier.trainable or not _spans_training(modifier, schedule):
                difference = "is omitted: a schedule freezes parameters only for the whole training"
            case Quantization() if modifier is not quantizations[0]:
                difference = "is omitted: a schedule quantizes once"
            case Distillation() if _normalize_epochs(modifier) not in kept:
                difference = "is approximated: a schedule distills all logits, in all epochs"
            case _:
                continue
        notes.append(f"The !{TAGS[type(modifier)]} at epoch {modifier.start:g} {difference}.")
    return schedule, notes


def _spans_training(modifier: Modifier, schedule: Schedule) -> bool:
    return modifier.start == 0 and modifier.end >= schedule.epochs


def _normalize_epochs(modifier: Modifier) -> Modifier:
    instant = isinstance(modifier, SetLearningRate | SetWeightDecay)
    return replace(
        modifier, start_epoch=modifier.start, end_epoch=-1.0 if instant else modifier.end_epoch
    )


def _infer_pruning_phase(schedule: Schedule, prunings: list[Pruning], notes: list[str]) -> Schedule:
    # 2:4 is not gradual, and a layer with a low target starts at its target.
    gradual = [item for item in prunings if item.init_sparsity < item.final_sparsity]
    first = (gradual or prunings)[0]
    start, end = min(item.start for item in prunings), max(item.end for item in prunings)
    if len({(item.start, item.end, item.update_frequency) for item in prunings}) > 1 or (
        len({(item.init_sparsity, item.inter_func) for item in gradual}) > 1
    ):
        notes.append(f"The pruning schedules differ. All now run from {start:g} to {end:g}.")
    if start == end:
        notes.append("One-shot pruning is replaced by gradual pruning.")
        return schedule
    frequency = first.update_frequency
    if frequency <= 0:
        frequency = (end - start) / MASK_UPDATE_COUNT or end
        notes.append(f"Masks are updated each {frequency:.3g} epochs, not at each step.")
    return replace(
        schedule,
        pruning_start=start,
        pruning_end=end,
        update_frequency=frequency,
        initial_sparsity=first.init_sparsity if gradual else schedule.initial_sparsity,
        interpolation=first.inter_func,
    )


def _infer_learning_rate(modifiers: list[RateModifier]) -> LearningRate | None:
    """Derive it from the last decay, or else from the first constant rate."""
    ordered = sorted(modifiers, key=lambda item: (item.end, item.start))
    decays = [item for item in ordered if not isinstance(item, SetLearningRate)]
    if not decays:
        rates = [item.learning_rate for item in ordered if isinstance(item, SetLearningRate)]
        return LearningRate("constant", rates[0]) if rates else None
    modifier = decays[-1]
    rate = LearningRate("cosine", modifier.init_lr, decay_start=modifier.start)
    if isinstance(modifier, LearningRateFunction):
        linear = modifier.lr_func != "cosine"
        return replace(rate, kind="linear" if linear else "cosine", final=modifier.final_lr)
    arguments = modifier.lr_kwargs
    rate = replace(rate, factor=arguments.gamma or 0.0)
    match modifier.lr_class:
        case "StepLR":
            return replace(rate, kind="step", step_epochs=arguments.step_size or 1.0)
        case "MultiStepLR":
            return replace(rate, kind="multi_step", milestones=arguments.milestones or ())
        case "ExponentialLR":
            return replace(rate, kind="exponential")
    return replace(rate, final=arguments.lr_min or 0.0)
