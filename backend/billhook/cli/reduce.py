"""The `billhook reduce` command."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import click

from billhook.cli.comparison_options import (
    add_tolerance_options,
    choose_engines,
    load_inputs_option,
)
from billhook.cli.model_output import out_option
from billhook.cli.options import json_option, model_argument, runs_option, shape_option
from billhook.cli.output import (
    abbreviate_names,
    open_progress_bar,
    print_default_shapes,
    print_json,
)
from billhook.cli.output_paths import stage_output_file
from billhook.cli.sample_options import SampleOptions, add_sample_options
from billhook.graph.inputs import Shapes, describe_default_shapes
from billhook.graph.loading import load_model
from billhook.graph.saving import save_model
from billhook.schemas.comparison import CompareSettings
from billhook.tools.failure_tests import make_command_test, make_engine_test
from billhook.tools.feeds import choose_feeds
from billhook.tools.reduce import reduce_model
from billhook.tools.tensor_io import load_runs, save_runs


@dataclass(frozen=True)
class ReductionSummary:
    """The JSON output of the command."""

    files: tuple[str, ...]
    inputs_file: str
    nodes_before: int
    nodes: int
    node_names: tuple[str, ...]
    failure: str
    detail: str
    tests: int


def _split_command(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[str] | None:
    try:
        arguments = None if text is None else shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(f"Cannot split {text!r} into arguments: {error}.") from error
    if arguments == []:
        raise click.BadParameter("Expected a command, got an empty string.")
    return arguments


@click.command("reduce")
@model_argument
@out_option
@click.option(
    "--command",
    "arguments",
    metavar="COMMAND",
    callback=_split_command,
    help="Keep this command failing. {model} and {inputs} in it become an .onnx and an .npz file. "
    " [default: keep two engines disagreeing]",
)
@click.option(
    "--timeout",
    "timeout_seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=300,
    show_default=True,
    help="The seconds after which the command counts as hanging.",
)
@click.option(
    "--engine",
    "engines",
    multiple=True,
    help="Once for the engine to compare with onnxruntime, or twice.  [default: billhook]",
)
@add_tolerance_options
@load_inputs_option
@shape_option
@json_option
@runs_option
@add_sample_options
def command(
    model_path: Path,
    out: Path,
    arguments: list[str] | None,
    timeout_seconds: float,
    engines: tuple[str, ...],
    atol: dict[str, float],
    rtol: dict[str, float],
    load_inputs: Path | None,
    shapes: Shapes,
    as_json: bool,
    runs: int,
    samples: SampleOptions,
) -> None:
    """Shrink a model on which two engines disagree, or a command fails, to a minimal subgraph.

    The inputs on which it fails are written beside it, as NAME.inputs.npz.
    """
    if arguments and (engines or atol or rtol):
        raise click.UsageError("--command excludes --engine, --atol and --rtol.")
    if load_inputs and samples.data:
        raise click.UsageError("Give either --data or --load-inputs.")
    inputs_path = out.with_name(f"{out.stem}.inputs.npz")
    with stage_output_file(out, [f"{out.name}.data", inputs_path.name]) as staged_path:
        model = load_model(model_path, convert=False)
        if load_inputs:
            feeds = load_runs(load_inputs)
        elif samples.data:
            feeds = choose_feeds(model, shapes, samples.open(model, model_path), runs)
        else:
            feeds = choose_feeds(model, shapes, None, runs)
            print_default_shapes(describe_default_shapes(model, shapes))
        if arguments:
            find_failure = make_command_test(arguments, timeout_seconds)
        else:
            settings = CompareSettings(*choose_engines(engines, is_two_sided=False), atol, rtol)
            find_failure = make_engine_test(settings, [str(v.name) for v in model.graph.outputs])
        with open_progress_bar() as progress:
            reduction = reduce_model(model, feeds, find_failure, progress)
        files = save_model(reduction.model, staged_path)
        save_runs([reduction.feed], staged_path.with_name(inputs_path.name))
    summary = ReductionSummary(
        files=tuple(str(out.with_name(file.name)) for file in files),
        inputs_file=str(inputs_path),
        nodes_before=len(model.graph),
        nodes=len(reduction.model.graph),
        node_names=tuple(str(node.name) for node in reduction.model.graph),
        failure=reduction.failure.kind,
        detail=reduction.failure.detail,
        tests=reduction.test_count,
    )
    if as_json:
        print_json(summary)
        return
    nodes = [f"{node.name} ({node.op_type})" for node in reduction.model.graph]
    click.echo(
        f"Reduced {summary.nodes_before:,} nodes to {summary.nodes:,} in {summary.tests:,} tests: "
        f"{abbreviate_names(nodes)}.\nOn it, {summary.failure}. {summary.detail}\n"
        f"Wrote {', '.join(summary.files)} and {summary.inputs_file}."
    )
