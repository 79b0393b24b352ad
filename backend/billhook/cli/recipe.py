"""`billhook recipe`: restore parameter names, and import and export training recipes."""

from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click

from billhook import documents
from billhook.cli.options import json_option, model_argument
from billhook.cli.output import print_json, print_note, print_table
from billhook.cli.output_paths import OutputPath, stage_output_file
from billhook.graph.loading import load_model
from billhook.graph.parameter_names import ParameterNames, correct_names, restore_names
from billhook.planning.plan import LayerPlan, Plan
from billhook.recipes import code_samples, export
from billhook.recipes.importer import ImportedRecipe, import_recipe
from billhook.recipes.parser import read_recipe_bytes
from billhook.recipes.schedule import RateKind, Schedule, Training, propose_schedule

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

checkpoint_option = click.option(
    "--parameter-names",
    "checkpoint",
    type=EXISTING_FILE,
    help="A safetensors checkpoint, or a list of PyTorch's parameter names and shapes.",
)
name_option = click.option(
    "--name",
    "corrections",
    multiple=True,
    metavar="LAYER=NAME",
    help="A layer's PyTorch parameter name. Repeat it for each layer.",
)
out_option = click.option(
    "--out",
    type=OutputPath(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    default="-",
    help="Write to this file.",
)


@click.group()
def command() -> None:
    """Work with training recipes."""


@command.command("names")
@model_argument
@checkpoint_option
@json_option
def show_names(model_path: Path, checkpoint: Path | None, as_json: bool) -> None:
    """Show each layer's PyTorch parameter name, and its certainty."""
    names = _load_parameter_names(model_path, checkpoint, ())
    if as_json:
        print_json(names)
        return
    rows = [
        (item.layer, item.name or "?", str(list(item.shape)), item.certainty, item.evidence)
        for item in names.parameters
    ]
    print_table(("Layer", "Parameter", "Shape", "Certainty", "Why"), rows, labels=5)


@command.command("import")
@model_argument
@click.argument("recipe", type=EXISTING_FILE)
@checkpoint_option
@name_option
@out_option
def import_plan(
    model_path: Path,
    recipe: Path,
    checkpoint: Path | None,
    corrections: tuple[str, ...],
    out: Path,
) -> None:
    """Turn a SparseML RECIPE into a plan for MODEL, as JSON."""
    imported = _import_file(recipe, _load_parameter_names(model_path, checkpoint, corrections))
    _write_text(export.render_plan_json(imported.plan) + "\n", out)


@command.command("export")
@model_argument
@click.argument("plan_path", metavar="[PLAN]", type=EXISTING_FILE, required=False)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["yaml", "csv", "schedule", "loop", "trainer"]),
    default="yaml",
    show_default=True,
    help="The recipe, the layer table, the schedule as JSON to edit, or a code sample.",
)
@click.option("--schedule", "schedule_path", type=EXISTING_FILE, help="An edited schedule.")
@click.option("--trained-epochs", "epochs", type=float, help="The original training's length.")
@click.option("--initial-lr", "initial_learning_rate", type=float, help="Its first learning rate.")
@click.option("--final-lr", "final_learning_rate", type=float, help="Its last learning rate.")
@click.option("--epochs", "recipe_epochs", type=float, help="The recipe's length.")
@click.option(
    "--lr-schedule",
    "learning_rate_kind",
    type=click.Choice(get_args(RateKind)),
    help="How the rate decays after pruning.  [default: cosine]",
)
@click.option("--transfer", is_flag=True, default=None, help="Only keep the existing zeros.")
@click.option("--quantize/--no-quantize", default=None, help="End with !QuantizationModifier.")
@click.option("--distill", is_flag=True, default=None, help="Add !DistillationModifier.")
@click.option("--weight-decay", type=float, help="Set the optimizer's weight decay.")
@click.option("--freeze", multiple=True, metavar="NAME", help="A parameter, or re:PATTERN.")
@checkpoint_option
@name_option
@out_option
def export_recipe(
    model_path: Path,
    plan_path: Path | None,
    output_format: str,
    schedule_path: Path | None,
    weight_decay: float | None,
    freeze: tuple[str, ...],
    checkpoint: Path | None,
    corrections: tuple[str, ...],
    out: Path,
    **training_options: Any,
) -> None:
    """Give PLAN (a plan.json, a report.json or a recipe) a schedule, and print its recipe."""
    training = {name: value for name, value in training_options.items() if value is not None}
    if schedule_path and training:
        raise click.UsageError("Give --schedule or the options that propose one, not both.")
    if "learning_rate_kind" in training and "initial_learning_rate" not in training:
        raise click.UsageError("--lr-schedule needs --initial-lr.")
    names = _load_parameter_names(model_path, checkpoint, corrections)
    plan, schedule = Plan(tuple(LayerPlan(item.layer, 0.0) for item in names.parameters)), None
    if plan_path:
        imported = _import_file(plan_path, names)
        plan, schedule = imported.plan, imported.schedule
    if schedule_path:
        schedule = documents.read(Schedule, schedule_path)
    elif training or not schedule:
        schedule = propose_schedule(replace(Training(quantize=export.uses_int8(plan)), **training))
    if not plan_path and not schedule.transfer:
        raise click.UsageError("Give a PLAN, or --transfer.")
    schedule = replace(
        schedule,
        frozen=schedule.frozen + freeze,
        weight_decay=schedule.weight_decay if weight_decay is None else weight_decay,
    )
    renderers = {
        "yaml": lambda: export.render_recipe_yaml(plan, names, schedule),
        "csv": lambda: export.render_layer_csv(plan, names),
        "schedule": lambda: documents.serialize(schedule) + "\n",
        "loop": lambda: code_samples.render_training_loop(schedule),
        "trainer": lambda: code_samples.render_trainer_code(schedule),
    }
    _write_text(renderers[output_format](), out)
    for note in (
        export.collect_recipe_notes(plan, names, schedule) if output_format == "yaml" else ()
    ):
        print_note(note)


def _write_text(text: str, path: Path) -> None:
    if path == Path("-"):
        click.echo(text, nl=False)
        return
    # A plan's default recipe may be replaced by one with a schedule.
    supersedes = ("billhook plan", "billhook optimize") if path.name == "recipe.yaml" else ()
    with stage_output_file(path, supersedes=supersedes) as staged_path:
        staged_path.write_text(text, encoding="utf-8")


def _load_parameter_names(
    model_path: Path, checkpoint: Path | None, corrections: tuple[str, ...]
) -> ParameterNames:
    names_by_layer = {}
    for correction in corrections:
        layer, separator, name = correction.rpartition("=")
        if not separator:
            raise click.BadParameter(f"Expected LAYER=NAME, got {correction}.", param_hint="--name")
        names_by_layer[layer] = name
    return correct_names(restore_names(load_model(model_path), checkpoint), names_by_layer)


def _import_file(path: Path, names: ParameterNames) -> ImportedRecipe:
    imported = import_recipe(read_recipe_bytes(path), names)
    for message in imported.not_honoured:
        print_note(f"Not honoured: {message}")
    return imported
