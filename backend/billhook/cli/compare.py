"""The `billhook compare` command."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from billhook.cli.comparison_options import (
    INPUT_FILE,
    add_tolerance_options,
    choose_engines,
    load_inputs_option,
)
from billhook.cli.options import ModelPath, json_option, runs_option, shape_option
from billhook.cli.output import (
    abbreviate_names,
    print_default_shapes,
    print_json,
    print_note,
    print_table,
)
from billhook.cli.output_paths import OUTPUT_FILE, stage_output_file
from billhook.cli.sample_options import SampleOptions, add_sample_options
from billhook.graph.inputs import Shapes, describe_default_shapes
from billhook.graph.loading import load_model
from billhook.schemas.comparison import CompareSettings, Comparison, Difference
from billhook.tools.compare import compare_models, compare_with_saved, run_outputs
from billhook.tools.feeds import choose_feeds
from billhook.tools.tensor_io import load_runs, save_runs

LAYERS_AROUND_DIVERGENCE = 4


@click.command("compare")
@click.argument("path_a", metavar="MODEL_A", type=ModelPath())
@click.argument("path_b", metavar="[MODEL_B]", type=ModelPath(), required=False)
@click.option(
    "--engine",
    "engines",
    multiple=True,
    help="Once for both sides, or twice for A and B.  "
    "[default: onnxruntime; for a single model, onnxruntime against billhook]",
)
@add_tolerance_options
@click.option(
    "--layers/--no-layers",
    default=None,
    help="List every layer, or compare none.  [default: list those around the first divergence]",
)
@click.option("--save-inputs", type=OUTPUT_FILE, help="Write the inputs to this .npz file.")
@load_inputs_option
@click.option("--save-outputs", type=OUTPUT_FILE, help="Write A's outputs to this .npz file.")
@click.option("--load-outputs", type=INPUT_FILE, help="Compare a single model with saved outputs.")
@shape_option
@json_option
@runs_option
@add_sample_options
def command(
    path_a: Path,
    path_b: Path | None,
    engines: tuple[str, ...],
    atol: dict[str, float],
    rtol: dict[str, float],
    layers: bool | None,
    save_inputs: Path | None,
    load_inputs: Path | None,
    save_outputs: Path | None,
    load_outputs: Path | None,
    shapes: Shapes,
    as_json: bool,
    runs: int,
    samples: SampleOptions,
) -> None:
    """Run two models, or one on two engines, on the same inputs. Exits with 1 if they differ."""
    if load_outputs and path_b:
        raise click.UsageError("--load-outputs replaces one of the models, so give only one.")
    if load_inputs and samples.data:
        raise click.UsageError("Give either --data or --load-inputs.")
    if save_inputs and save_outputs and save_inputs.resolve() == save_outputs.resolve():
        raise click.UsageError("--save-inputs and --save-outputs must be different files.")
    engine_a, engine_b = choose_engines(engines, is_two_sided=bool(path_b or load_outputs))
    settings = CompareSettings(engine_a, engine_b, atol, rtol, layers is not False)

    with ExitStack() as stack:
        staged_inputs, staged_outputs = (
            stack.enter_context(stage_output_file(path)) if path else None
            for path in (save_inputs, save_outputs)
        )
        model_a = load_model(path_a, convert=False)
        if load_inputs:
            feeds = load_runs(load_inputs)
        elif samples.data:
            feeds = choose_feeds(model_a, shapes, samples.open(model_a, path_a), runs)
        else:
            feeds = choose_feeds(model_a, shapes, None, runs)
            print_default_shapes(describe_default_shapes(model_a, shapes))
        if load_outputs:
            settings = replace(settings, engine_a=load_outputs.name)
            comparison = compare_with_saved(load_runs(load_outputs), model_a, feeds, settings)
        else:
            model_b = load_model(path_b, convert=False) if path_b else model_a
            comparison = compare_models(model_a, model_b, feeds, settings)
        if staged_inputs:
            save_runs(feeds, staged_inputs)
        if staged_outputs:
            save_runs(run_outputs(model_a, engine_a, feeds), staged_outputs)

    if as_json:
        print_json(comparison)
    else:
        _print_comparison(comparison, all_layers=bool(layers))
    if not comparison.matches:
        raise SystemExit(1)


def _print_comparison(comparison: Comparison, all_layers: bool) -> None:
    first = comparison.first_divergence
    if all_layers:
        _print_differences("Tensor", comparison.layers)
    elif first:
        index = comparison.layers.index(first)
        start = max(0, index - LAYERS_AROUND_DIVERGENCE)
        _print_differences("Tensor", comparison.layers[start : index + LAYERS_AROUND_DIVERGENCE])
    _print_differences("Output", comparison.outputs)
    for note in comparison.notes:
        print_note(note)
    result = "match" if comparison.matches else "differ"
    sides = f"A: {comparison.engine_a}, B: {comparison.engine_b}, runs: {comparison.runs}"
    click.echo(f"The outputs {result} ({sides}).")
    if changed := comparison.changed_weights:
        click.echo(f"Layers whose weights differ: {abbreviate_names(changed)}.")
    if first:
        weight = f", weight {first.layer}" if first.layer else ""
        click.echo(f"The first layer that diverges is {first.node} ({first.op_type}{weight}).")


def _print_differences(label: str, differences: Sequence[Difference]) -> None:
    rows = [
        (
            difference.tensor,
            difference.op_type or "",
            difference.problem or ("matches" if difference.matches else "DIFFERS"),
            f"{difference.max_absolute_error:.3g}",
            f"{difference.relative_error:.3g}",
            f"{difference.mismatched_share:.1%}",
        )
        for difference in differences
    ]
    headers = [label, "Operator", "Result", "Largest error", "Relative error", "Out of tolerance"]
    print_table(headers, rows, labels=3)
    click.echo()
