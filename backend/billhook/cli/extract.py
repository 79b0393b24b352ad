"""The `billhook extract` command."""

from pathlib import Path

import click

from billhook.cli.model_output import out_option, print_rewrite, stage_output_model
from billhook.cli.options import json_option, model_argument, shape_option
from billhook.graph.conversions.pipeline import convert_model
from billhook.graph.editing import index_values
from billhook.graph.inputs import Shapes
from billhook.graph.loading import load_model
from billhook.graph.saving import save_model
from billhook.tools.extract import extract_subgraph
from billhook.tools.rewrites import describe_rewrite


@click.command("extract")
@model_argument
@out_option
@click.option(
    "--input", "inputs", multiple=True, metavar="TENSOR", help="An input of the subgraph."
)
@click.option(
    "--output", "outputs", multiple=True, metavar="TENSOR", help="An output of the subgraph."
)
@shape_option
@json_option
def command(
    model_path: Path,
    out: Path,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    shapes: Shapes,
    as_json: bool,
) -> None:
    """Extract the subgraph between tensors. `inspect --nodes` lists their names."""
    if not inputs and not outputs:
        raise click.UsageError("Name at least one tensor, with --input or --output.")
    with stage_output_model(out) as staged_path:
        model = load_model(model_path, convert=False)
        if not index_values(model).keys() >= {*inputs, *outputs}:
            convert_model(model)  # `inspect` also lists the tensors that conversions introduce.
        subgraph, error = extract_subgraph(model, inputs, outputs, shapes)
        rewrite = describe_rewrite(model, subgraph, save_model(subgraph, staged_path), error)
    print_rewrite(rewrite, out, as_json)
