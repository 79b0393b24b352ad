"""The `billhook sanitize` command."""

from pathlib import Path

import click

from billhook.cli.model_output import out_option, print_rewrite, stage_output_model
from billhook.cli.options import json_option, model_argument, shape_option
from billhook.graph.inputs import Shapes
from billhook.graph.loading import load_model
from billhook.graph.saving import save_model
from billhook.tools.rewrites import describe_rewrite
from billhook.tools.sanitize import SanitizeSettings, sanitize_model


def _parse_batch_size(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> int | str | None:
    if text is None or text.isidentifier():
        return text
    if not text.isdecimal() or not int(text):
        raise click.BadParameter(f"Expected a positive integer or a symbol, got {text!r}.")
    return int(text)


@click.command("sanitize")
@model_argument
@out_option
@shape_option
@click.option(
    "--batch-size",
    metavar="N|NAME",
    callback=_parse_batch_size,
    help="Fix the batch size or, with a name such as 'batch', make it dynamic.",
)
@click.option("--fold/--no-fold", default=True, help="Fold constants and batch norms.  [default]")
@click.option(
    "--sparse/--dense",
    help="Store weights as sparse initializers where that is smaller.  [default: dense]",
)
@click.option("--no-check", is_flag=True, help="For a model that ONNX Runtime cannot run.")
@json_option
def command(
    model_path: Path,
    out: Path,
    shapes: Shapes,
    batch_size: int | str | None,
    fold: bool,
    sparse: bool,
    no_check: bool,
    as_json: bool,
) -> None:
    """Write a simpler copy of a model, after verifying that its outputs are unchanged."""
    settings = SanitizeSettings(shapes, batch_size, fold, not no_check)
    with stage_output_model(out) as staged_path:
        model = load_model(model_path, convert=False)
        result, error = sanitize_model(model, settings)
        files = save_model(result, staged_path, sparse=sparse)
        rewrite = describe_rewrite(model, result, files, error)
    print_rewrite(rewrite, out, as_json)
