"""Renders a plan as a recipe with a preview, as JSON, or as a CSV layer table."""

import csv
import io
import math
from collections import Counter
from dataclasses import dataclass

from billhook import documents
from billhook.errors import UserError
from billhook.graph.parameter_names import ParameterNames
from billhook.planning.plan import Plan
from billhook.recipes import code_samples
from billhook.recipes.builder import (
    build_pruning_modifier,
    build_recipe,
    get_pruned_layers,
    get_pruning_target,
)
from billhook.recipes.modifiers import StepConverter
from billhook.recipes.recipe import Recipe
from billhook.recipes.schedule import Schedule, Training, propose_schedule
from billhook.recipes.serializer import write_recipe

CURVE_POINT_COUNT = 200


@dataclass(frozen=True)
class SchedulePoint:
    """The sparsity and the learning rate at one epoch."""

    epoch: float
    sparsity: float  # The fraction of all prunable weights.
    learning_rate: float | None


@dataclass(frozen=True)
class RecipePreview:
    """A recipe's YAML, with its curves and code samples."""

    yaml: str | None
    problem: str | None  # Why there is no YAML.
    notes: tuple[str, ...]
    curve: tuple[SchedulePoint, ...]
    training_loop: str
    trainer: str


def make_default_schedule(plan: Plan) -> Schedule:
    """Return the proposed schedule, with a quantization phase if `plan` has int8 layers."""
    return propose_schedule(Training(quantize=uses_int8(plan)))


def uses_int8(plan: Plan) -> bool:
    """Return whether any layer of `plan` is quantized."""
    return any(layer.precision == "int8" for layer in plan.layers)


def render_recipe_yaml(plan: Plan, names: ParameterNames, schedule: Schedule | None = None) -> str:
    """Return the recipe file for `plan`, by default with the proposed schedule."""
    return write_recipe(build_recipe(plan, names, schedule or make_default_schedule(plan)))


def preview_recipe(plan: Plan, names: ParameterNames, schedule: Schedule) -> RecipePreview:
    """Return the preview. If the recipe cannot be built, `problem` has the error message."""
    try:
        text, problem = render_recipe_yaml(plan, names, schedule), None
    except UserError as error:
        text, problem = None, str(error)
    return RecipePreview(
        yaml=text,
        problem=problem,
        notes=collect_recipe_notes(plan, names, schedule),
        curve=_compute_curve(plan, names, schedule),
        training_loop=code_samples.render_training_loop(schedule),
        trainer=code_samples.render_trainer_code(schedule),
    )


def collect_recipe_notes(plan: Plan, names: ParameterNames, schedule: Schedule) -> tuple[str, ...]:
    """Return the caveats of training with this recipe."""
    pruned = {layer.id: layer for layer in get_pruned_layers(plan, schedule)}
    parameters = [parameter for parameter in names.parameters if parameter.layer in pruned]
    notes = []
    if likely := sum(parameter.certainty == "likely" for parameter in parameters):
        notes.append(
            f"{likely} of the {len(parameters)} names are likely but not certain. A checkpoint "
            "confirms them, and Billhook's hook checks them all before the first step."
        )
    if schedule.learning_rate is None:
        notes.append("The recipe leaves the learning rate to your training code.")
    if any(
        pruned[parameter.layer].pattern == "2:4" and len(parameter.shape) > 2
        for parameter in parameters
    ):
        notes.append("SparseML cannot prune convolutions to 2:4. Billhook's hook can.")
    return tuple(notes)


def _compute_curve(
    plan: Plan, names: ParameterNames, schedule: Schedule
) -> tuple[SchedulePoint, ...]:
    sizes = {parameter.layer: math.prod(parameter.shape) for parameter in names.parameters}
    weights_by_target: Counter[tuple[float, str]] = Counter()
    for layer in get_pruned_layers(plan, schedule):
        weights_by_target[get_pruning_target(layer)] += sizes.get(layer.id, 0)
    prunings = [
        (build_pruning_modifier(schedule, *target, ()), weight_count)
        for target, weight_count in weights_by_target.items()
    ]
    recipe = Recipe(tuple(schedule.build_training_modifiers()))
    converter = StepConverter(steps_per_epoch=10_000)

    def compute_point(epoch: float) -> SchedulePoint:
        zeros = 0.0
        if epoch >= schedule.pruning_start:
            since_update = (epoch - schedule.pruning_start) % schedule.update_frequency
            updated = epoch if epoch >= schedule.pruning_end else epoch - since_update
            zeros = sum(
                pruning.compute_sparsity(updated) * weights for pruning, weights in prunings
            )
        rate = recipe.compute_learning_rate(converter.get_first_step(epoch), converter)
        return SchedulePoint(epoch, zeros / max(1, sum(sizes.values())), rate)

    return tuple(
        compute_point(schedule.epochs * index / CURVE_POINT_COUNT)
        for index in range(CURVE_POINT_COUNT + 1)
    )


def render_plan_json(plan: Plan) -> str:
    """Return the content of a plan.json."""
    return documents.serialize(plan)


def render_layer_csv(plan: Plan, names: ParameterNames) -> str:
    """Return a CSV table with a row for each layer of `plan`."""
    parameters = {parameter.layer: parameter for parameter in names.parameters}
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(
        ["layer", "parameter", "certainty", "shape", "weights", "sparsity", "pattern", "precision"]
        + [f"predicted_{metric}" for metric in ("dense_ms", "ms", "loss")]
    )
    for layer in plan.layers:
        parameter = parameters[layer.id]
        writer.writerow(
            [
                *(
                    _escape_formula(layer.id),
                    _escape_formula(parameter.name or ""),
                    parameter.certainty,
                ),
                *("x".join(map(str, parameter.shape)), math.prod(parameter.shape)),
                *(layer.sparsity, layer.pattern, layer.precision),
                *(layer.dense_ms, layer.ms, layer.loss),
            ]
        )
    return table.getvalue()


def _escape_formula(cell: str) -> str:
    """Prefix a cell that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
