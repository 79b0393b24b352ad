"""`billhook plan`"""

from functools import partial
from pathlib import Path

import click

from billhook import documents
from billhook.cli.goal_options import (
    GoalOptions,
    add_goal_options,
)
from billhook.cli.options import model_argument
from billhook.cli.output import print_note, print_table
from billhook.cli.output_paths import output_directory_option, stage_output_directory
from billhook.cli.recipe import EXISTING_FILE, checkpoint_option
from billhook.errors import UserError
from billhook.graph.layers import find_layers
from billhook.graph.loading import load_model
from billhook.graph.parameter_names import ParameterNames, restore_names
from billhook.optimizing.requests import get_default_goal
from billhook.planning.plan import Plan, Prediction
from billhook.planning.planner import make_plan
from billhook.planning.profiles import LossProfile, SpeedProfile
from billhook.recipes.export import render_plan_json, render_recipe_yaml
from billhook.recipes.schedule import Schedule
from billhook.schemas.report import IntermediateResult

PLAN_FILES = ("plan.json", "recipe.yaml")


@click.command()
@model_argument
@output_directory_option
@click.option("--speed-profile", type=EXISTING_FILE, help="From `billhook profile speed --json`.")
@click.option(
    "--loss-profile", type=EXISTING_FILE, required=True, help="From `billhook profile loss --json`."
)
@add_goal_options
@checkpoint_option
def command(
    model_path: Path,
    output_directory: Path,
    speed_profile: Path | None,
    loss_profile: Path,
    goal_options: GoalOptions,
    checkpoint: Path | None,
) -> None:
    """Make plan.json and recipe.yaml from saved profiles."""
    speed = documents.read(SpeedProfile, speed_profile) if speed_profile else None
    loss = documents.read(LossProfile, loss_profile)
    model = load_model(model_path)
    sizes = {layer.id: layer.elements for layer in find_layers(model)}
    if sizes != {layer.id: layer.weights for layer in loss.layers}:
        raise UserError(
            f"{loss_profile.name} is a profile of another model than {model_path.name}."
        )
    get_default = partial(get_default_goal, loss.basis == "samples", loss.tolerance_outputs)
    plan = make_plan(goal_options.build_goal(list(sizes), get_default), speed, loss)
    names = restore_names(model, checkpoint)
    with stage_output_directory(output_directory, PLAN_FILES) as staging_directory:
        files = write_plan(plan, names, staging_directory)
    print_plan(plan)
    for warning in speed.warnings if speed else ():
        print_note(warning)
    if loss.basis == "weights":
        print_note("The loss is an estimate from the weights alone, made without samples.")
    print_note(f"Wrote {', '.join(files)} in {output_directory}.")


def write_plan(
    plan: Plan, names: ParameterNames, directory: Path, schedule: Schedule | None = None
) -> list[str]:
    """Write plan.json and, if every parameter name is known, recipe.yaml. Return their names."""
    (directory / "plan.json").write_text(render_plan_json(plan), encoding="utf-8")
    try:
        recipe = render_recipe_yaml(plan, names, schedule)
    except UserError as error:
        print_note(f"No recipe was written. {error}")
        return ["plan.json"]
    (directory / "recipe.yaml").write_text(recipe, encoding="utf-8")
    return list(PLAN_FILES)


def print_plan(plan: Plan) -> None:
    """Print the table of layers, and the prediction if the plan has one."""
    rows = (
        [
            *(
                layer.id,
                layer.precision,
                layer.pattern if layer.sparsity else "",
                f"{layer.sparsity:.1%}",
            ),
            f"{layer.removed:.0%}" if layer.removed else "",
            *(
                "" if value is None else f"{value:.3g}"
                for value in (layer.dense_ms, layer.ms, layer.loss)
            ),
        ]
        for layer in plan.layers
    )
    headers = ["Layer", "Precision", "Pattern", "Sparsity", "Units removed"]
    print_table([*headers, "Dense ms", "Predicted ms", "Loss"], rows, 3)
    if plan.predicted:
        click.echo(f"\nPredicted: {describe_estimate(plan.predicted)}.")


def describe_estimate(estimate: Prediction | IntermediateResult) -> str:
    """Join the sparsity, latency and drop of `estimate`, as far as they are known."""
    parts = [f"{estimate.sparsity:.1%} sparsity"]
    if estimate.latency_ms is not None:
        parts.append(f"{estimate.latency_ms:.3g} ms, a speed-up of {estimate.speedup:.2f}")
    if estimate.drop is not None:
        parts.append(f"a quality drop of {estimate.drop:.1f} points")
    return ", ".join(parts)
