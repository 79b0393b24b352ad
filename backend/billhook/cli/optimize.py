"""`billhook optimize`"""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import click
import onnx_ir as ir

from billhook import documents
from billhook.cli.goal_options import (
    GoalOptions,
    add_goal_options,
    add_target_options,
    memory_option,
)
from billhook.cli.options import model_argument
from billhook.cli.output import open_progress_bar, print_note, print_table
from billhook.cli.output_paths import output_directory_option, stage_output_directory
from billhook.cli.plan import PLAN_FILES, describe_estimate, print_plan, write_plan
from billhook.cli.recipe import EXISTING_FILE, checkpoint_option
from billhook.cli.sample_options import SampleOptions, add_sample_options
from billhook.errors import UserError
from billhook.evaluation.metric_inference import choose_metrics
from billhook.graph.layers import find_layers
from billhook.graph.loading import load_model
from billhook.graph.ort_session import make_reference_runner
from billhook.graph.parameter_names import ParameterNames, restore_names
from billhook.graph.saving import save_model
from billhook.optimizing.control import SearchControl
from billhook.optimizing.optimize import OptimizationResult, optimize
from billhook.optimizing.requests import find_tolerance_outputs, get_default_goal
from billhook.optimizing.verdict import is_failure
from billhook.output_files import RECORD_DIRECTORY
from billhook.planning.goal import Goal, Override
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.target import OptimizationTarget
from billhook.recipes.importer import import_recipe
from billhook.recipes.parser import read_recipe_bytes
from billhook.recipes.schedule import Schedule
from billhook.reporting.html import render_report
from billhook.samples.file_roles import COMPANION_FILES
from billhook.samples.splits import DatasetSplits, select_benchmark_shapes, split_samples
from billhook.schemas.report import IntermediateResult, Report

_GOAL_FAILED_STATUS = 3
_OUTPUT_FILES = (
    "model.onnx",
    "model.onnx.data",
    *PLAN_FILES,
    "report.html",
    "report.json",
    "changes.json",
    "speed.json",
    "loss.json",
)


@click.command()
@model_argument
@output_directory_option
@add_goal_options
@click.option("--plan", "plan_path", type=EXISTING_FILE, help="Apply this plan.json or recipe.")
@add_target_options
@click.option(
    "--time-budget",
    "time_budget_minutes",
    type=float,
    metavar="MINUTES",
    help="End the search after this time, and measure the best result so far.",
)
@click.option(
    "--eval-data",
    type=click.Path(exists=True, path_type=Path),
    help="The test samples.  [default: a part of --data]",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Seeds the split of --data.")
@click.option(
    "--include-samples",
    is_flag=True,
    help="Put the test samples whose answers changed most in report.html and changes.json.",
)
@add_sample_options
@checkpoint_option
@memory_option
def command(
    model_path: Path,
    output_directory: Path,
    goal_options: GoalOptions,
    plan_path: Path | None,
    target: OptimizationTarget,
    time_budget_minutes: float | None,
    eval_data: Path | None,
    seed: int,
    include_samples: bool,
    samples: SampleOptions,
    checkpoint: Path | None,
    memory_bytes: int,
) -> None:
    """Make a faster model for a goal, and measure it.

    Ctrl-C ends the search with the best result so far, and the same command resumes it.
    The exit status is 3 if the measurement misses the goal.
    """
    if plan_path and goal_options.stated:
        raise click.UsageError("Give either a goal or --plan.")
    # A --plan file that is already in the output directory stays there unchanged.
    kept = {
        name
        for name in PLAN_FILES
        if plan_path and plan_path.resolve() == (output_directory / name).resolve()
    }
    model = load_model(model_path)
    names = restore_names(model, checkpoint)
    layer_ids = [layer.id for layer in find_layers(model)]
    plan = schedule = None
    if plan_path:
        plan, schedule = _read_plan(plan_path, names, goal_options.resolve_overrides(layer_ids))
    splits = _open_samples(model, model_path, samples, eval_data, seed)
    goal = goal_options.build_goal(
        layer_ids, lambda: (plan and plan.goal) or _get_default_goal(model, splits)
    )
    if splits:
        shapes = select_benchmark_shapes(model, splits.calibration, target.shapes)
        target = replace(target, shapes=shapes)
    print_note(f"The goal is {goal}.")
    control = SearchControl(time_budget_minutes, output_directory / RECORD_DIRECTORY, _print_result)
    companions = _find_companion_files(model_path, output_directory)
    output_names = {*_OUTPUT_FILES, *companions} - kept
    with stage_output_directory(output_directory, output_names, ["billhook plan"]) as staging:
        with open_progress_bar() as progress:
            arguments = (model, goal, splits, target, None, None, memory_bytes, progress)
            result = optimize(*arguments, plan=plan, control=control)
        _print_report(result.report)
        result = result if include_samples else replace(result, changes=None)
        _write_result(result, names, schedule, model_path.name, staging)
        if plan_path and schedule and not (goal_options.pins or goal_options.exclusions):
            # The given recipe has parameter names and modifiers that rendering cannot restore.
            shutil.copyfile(plan_path, staging / "recipe.yaml")
        for name in companions if result.model else ():
            (staging / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(model_path.parent / name, staging / name)
        for name in kept:
            (staging / name).unlink(missing_ok=True)
        files = [name for name in (*_OUTPUT_FILES, *companions) if (staging / name).exists()]
    print_note(f"Wrote {', '.join(files)} in {output_directory}.")
    if is_failure(result.report):
        raise click.exceptions.Exit(_GOAL_FAILED_STATUS)


def _find_companion_files(model_path: Path, output_directory: Path) -> list[str]:
    """Return the tokenizer and configuration files beside the model, which deployment needs."""
    if model_path.parent.resolve() == output_directory.resolve():
        return []
    return [name for name in COMPANION_FILES if (model_path.parent / name).is_file()]


def _get_default_goal(model: ir.Model, splits: DatasetSplits | None) -> Goal:
    if splits is None:
        return get_default_goal(has_samples=False)
    metrics = choose_metrics(model, splits.calibration, make_reference_runner(model))
    return get_default_goal(has_samples=True, tolerance_outputs=find_tolerance_outputs(metrics))


def _read_plan(
    path: Path, names: ParameterNames, overrides: Mapping[str, Override]
) -> tuple[Plan, Schedule | None]:
    imported = import_recipe(read_recipe_bytes(path), names)
    for sentence in imported.not_honoured:
        print_note(sentence)
    patterns = {layer.pattern for layer in imported.plan.layers if layer.sparsity}
    layers = []
    for layer in imported.plan.layers:
        if (override := overrides.get(layer.id)) is None:
            layers.append(layer)
        elif override.exclude:
            layers.append(LayerPlan(layer.id, 0, excluded=True, weights=layer.weights))
        else:
            pattern = next(iter(patterns)) if len(patterns) == 1 else layer.pattern
            sparsity = override.sparsity or 0.0
            layers.append(replace(layer, sparsity=sparsity, pattern=pattern, ms=None, loss=None))
    return replace(imported.plan, layers=tuple(layers)), imported.schedule


def _open_samples(
    model: ir.Model, model_path: Path, samples: SampleOptions, eval_data: Path | None, seed: int
) -> DatasetSplits | None:
    if samples.data is None:
        if eval_data:
            raise UserError(
                "--eval-data only scores the result. Give calibration samples with --data."
            )
        return None
    dataset = samples.resolve_metrics(model, samples.open(model, model_path))
    if eval_data is None:
        return split_samples(dataset, seed=seed)
    if eval_data.samefile(samples.data):
        raise UserError(
            "--eval-data must be other samples than --data. Omit it, and a part of --data "
            "becomes the test samples."
        )
    return split_samples(dataset, samples.open(model, model_path, eval_data), seed)


def _write_result(
    result: OptimizationResult,
    names: ParameterNames,
    schedule: Schedule | None,
    title: str,
    directory: Path,
) -> None:
    if result.model is not None:
        save_model(result.model, directory / "model.onnx")
    write_plan(result.report.plan, names, directory, schedule)
    html = render_report(result.report, title, result.changes)
    (directory / "report.html").write_text(html, encoding="utf-8")
    for name in ("report", "changes", "speed", "loss"):
        if (document := getattr(result, name)) is not None:
            documents.write(document, directory / f"{name}.json")


def _print_result(result: IntermediateResult, _: ir.Model | None) -> None:
    label = "Predicted" if result.basis == "predicted" else "Best so far"
    print_note(f"{label}: {describe_estimate(result)}.")


def _print_report(report: Report) -> None:
    print_plan(report.plan)
    if measured := report.measured:
        if not measured.timing_problem:
            click.echo()
            rows = (
                [latency.model, latency.runtime, f"{latency.ms:.3g}"]
                for latency in measured.latencies
            )
            print_table(["Model", "Runtime", "Measured ms"], rows, 2)
        quality = measured.quality
        click.echo(f"\nThe {quality.measure_name} is {quality.changed}, from {quality.original}.")
        if quality.measure == "accuracy" and quality.agreement is not None:
            click.echo(f"Agreement with the original: {quality.agreement:.1f}%.")
    for other in report.alternatives:
        name = "Plain int8 in ONNX Runtime" if other.model == "plain_int8" else "Our own best plan"
        speed = "" if other.speedup is None else f"a speed-up of {other.speedup:.2f} and "
        click.echo(f"{name} has {speed}a drop of {other.quality.deciding_drop} points.")
    for note in report.notes:
        click.echo(note)
    click.echo(f"\n{report.summary}")
