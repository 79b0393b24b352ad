"""billhook compile"""

import re
from pathlib import Path
from typing import get_args

import click

from billhook.cli.options import json_option, model_argument
from billhook.cli.output import abbreviate_names, open_progress_bar, print_json, print_table
from billhook.cli.output_paths import output_directory_option, stage_output_directory
from billhook.cli.sample_options import SampleOptions, add_sample_options
from billhook.deployment.compiler import MAX_SAMPLE_BATCHES, compile_to_directory
from billhook.deployment.description import (
    HEADER_NAME,
    LIBRARY_NAMES,
    MODEL_NAME,
    CompiledModel,
    OperatingSystem,
    TargetName,
)
from billhook.deployment.shape_ranges import ShapeRanges
from billhook.deployment.snippets import get_usage_snippets
from billhook.graph.loading import load_model


def _parse_shape_ranges(
    ctx: click.Context, param: click.Parameter, entries: tuple[str, ...]
) -> ShapeRanges:
    shape_ranges = {}
    for entry in entries:
        name, _, text = entry.rpartition("=")
        fields = [field for field in re.split(r"[,xX\s]+", text.strip("[]() ")) if field]
        if not name or not all(re.fullmatch(r"[0-9]+(:[0-9]+)?", field) for field in fields):
            raise click.BadParameter(f"{entry} is not of the form NAME=1:32,3,224,224.")
        bounds = (field.split(":") for field in fields)
        shape_ranges[name] = [(int(ends[0]), int(ends[-1])) for ends in bounds]
    return shape_ranges


@click.command("compile")
@model_argument
@output_directory_option
@click.option(
    "--shape",
    "shape_ranges",
    multiple=True,
    metavar="NAME=1:32,1:512",
    callback=_parse_shape_ranges,
    help="An input's sizes; A:B is a range.  [default: from --data, or from the model]",
)
@click.option(
    "--target",
    "targets",
    multiple=True,
    type=click.Choice(get_args(TargetName)),
    help="An instruction set to generate code for.  [default: avx2 and avx512; neon on Arm]",
)
@click.option(
    "--os",
    "operating_system",
    type=click.Choice(get_args(OperatingSystem)),
    default="linux",
    show_default=True,
    help="The operating system that will load the library.",
)
@click.option(
    "--cores",
    "core_count",
    type=click.IntRange(min=1),
    help="The number of cores to divide the work for.  [default: this machine's]",
)
@add_sample_options
@json_option
def command(
    model_path: Path,
    output_directory: Path,
    shape_ranges: ShapeRanges,
    targets: tuple[str, ...],
    operating_system: OperatingSystem,
    core_count: int | None,
    samples: SampleOptions,
    as_json: bool,
) -> None:
    """Compile a model to a library that stock ONNX Runtime, or a C program, runs."""
    names = (MODEL_NAME, LIBRARY_NAMES[operating_system], HEADER_NAME)
    with stage_output_directory(output_directory, names) as staging_directory:
        model = load_model(model_path)
        dataset = samples.open(model, model_path) if samples.data else None
        batches = dataset.subset(MAX_SAMPLE_BATCHES).batches(1) if dataset else ()
        with open_progress_bar() as progress:
            compiled = compile_to_directory(
                model,
                staging_directory,
                shape_ranges=shape_ranges,
                samples=(batch.inputs for batch in batches),
                targets=targets,
                operating_system=operating_system,
                core_count=core_count,
                progress=progress,
            )
    if as_json:
        print_json(compiled)
    else:
        _print_summary(compiled, output_directory)


def _print_summary(compiled: CompiledModel, output_directory: Path) -> None:
    rows = [(tensor.name, tensor.dtype, tensor.format_shape()) for tensor in compiled.inputs]
    print_table(("Input", "Type", "Sizes"), rows, labels=3)
    platform = f"{compiled.operating_system}, {' and '.join(compiled.targets)}"
    click.echo(f"\nWrote {', '.join(compiled.file_names)} to {output_directory} ({platform}).")
    if compiled.verified_shape_count:
        click.echo(f"Its outputs match the original's on {compiled.verified_shape_count} inputs.")
    else:
        click.echo("This machine cannot run it, so it was not compared with the original.")
    if compiled.fallback_reasons:
        nodes = abbreviate_names(list(compiled.fallback_reasons))
        click.echo(f"These nodes stay in ONNX Runtime, so the C ABI cannot run it: {nodes}.")
    click.echo(f"\nFrom that directory:\n\n{get_usage_snippets(compiled.library_name)['Python']}")
