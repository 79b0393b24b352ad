"""`billhook profile speed|loss`"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from billhook.cli.goal_options import add_target_options, memory_option
from billhook.cli.options import json_option, model_argument
from billhook.cli.output import open_progress_bar, print_json, print_note, print_table
from billhook.cli.sample_options import SampleOptions, add_sample_options
from billhook.graph.inputs import describe_default_shapes
from billhook.graph.loading import load_model
from billhook.planning.target import OptimizationTarget
from billhook.profiling.loss import profile_loss
from billhook.profiling.speed import profile_speed
from billhook.samples.splits import select_benchmark_shapes, split_samples


@click.group()
def command() -> None:
    """Measure each layer's speed or loss at each sparsity.

    Save the output of --json for `billhook plan`.
    """


@command.command("speed")
@model_argument
@add_target_options
@add_sample_options
@json_option
def run_speed_profile(
    model_path: Path, target: OptimizationTarget, samples: SampleOptions, as_json: bool
) -> None:
    """Measure each layer's latency at each sparsity. Samples only determine the shapes."""
    model = load_model(model_path)
    if samples.data:
        dataset = samples.open(model, model_path)
        target = replace(target, shapes=select_benchmark_shapes(model, dataset, target.shapes))
    for note in describe_default_shapes(model, target.shapes):
        print_note(note)
    with open_progress_bar() as progress:
        profile = profile_speed(model, target, progress)
    for warning in profile.warnings:
        print_note(warning)
    if as_json:
        print_json(profile)
        return
    click.echo("Measured milliseconds at each sparsity:")
    _print_curves([(layer.id, layer.sparsities, layer.curves) for layer in profile.layers])
    click.echo(
        f"\nThe model takes {profile.dense_ms:.3g} ms in {profile.runtime}, of which "
        f"{profile.fixed_ms:.3g} ms is outside its layers. The original takes "
        f"{profile.baseline_ms:.3g} ms in ONNX Runtime. Cores: {profile.cores}, {profile.cpu}."
    )


@command.command("loss")
@model_argument
@add_target_options
@add_sample_options
@memory_option
@json_option
def run_loss_profile(
    model_path: Path,
    target: OptimizationTarget,
    samples: SampleOptions,
    memory_bytes: int,
    as_json: bool,
) -> None:
    """Measure the loss at the outputs when each layer alone is pruned."""
    model = load_model(model_path)
    calibration = None
    if samples.data:
        calibration = split_samples(
            samples.resolve_metrics(model, samples.open(model, model_path))
        ).calibration
    else:
        print_note("Without --data, this is only an estimate from the weights.")
    with open_progress_bar() as progress:
        profile = profile_loss(model, calibration, target, memory_bytes, progress)
    if as_json:
        print_json(profile)
        return
    click.echo(f"Loss at each sparsity. {profile.metric}")
    _print_curves([(layer.id, layer.sparsities, layer.curves) for layer in profile.layers])
    if profile.groups:
        click.echo("\nLoss at each fraction of units removed:")
        _print_curves([(group.id, group.removed, [group.losses]) for group in profile.groups])
    for layer in profile.layers:
        if layer.reason:
            click.echo(f"{layer.id} cannot be pruned: {layer.reason}.")


def _print_curves(
    curves: Sequence[tuple[str, Sequence[float], Sequence[Sequence[float]]]],
) -> None:
    columns = sorted({round(level, 3) for _, levels, _ in curves for level in levels})
    rows = []
    for name, levels, by_format in curves:
        for label, values in zip((name, "  int8", "  int8, block4"), by_format, strict=False):
            cells = {
                round(level, 3): f"{value:.3g}"
                for level, value in zip(levels, values, strict=False)
            }
            if cells:
                rows.append([label, *(cells.get(level, "") for level in columns)])
    print_table(["Layer", *(f"{100 * level:g}%" for level in columns)], rows)
