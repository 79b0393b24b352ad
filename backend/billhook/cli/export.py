"""The `billhook export` command."""

from pathlib import Path

import click

from billhook.cli.options import json_option
from billhook.cli.output import open_progress_bar, print_json, print_note
from billhook.cli.output_paths import output_directory_option, stage_output_directory
from billhook.export.definition import MODEL_FILE
from billhook.export.exporter import export_model


@click.command("export")
@click.argument("source", metavar="hf://OWNER/REPO|DIRECTORY")
@output_directory_option
@json_option
def command(source: str, output_directory: Path, as_json: bool) -> None:
    """Export a transformers, sentence-transformers or timm checkpoint to ONNX.

    The model is compared with PyTorch, and written with its tokenizer or preprocessor, class
    names and parameter names. Only safetensors weights are read, and no remote code is run.
    """
    with (
        stage_output_directory(output_directory, [MODEL_FILE, "config.json"]) as staging_directory,
        open_progress_bar() as progress,
    ):
        summary = export_model(source, staging_directory, progress)
    if as_json:
        print_json(summary)
        return
    click.echo(f"Exported {summary.architecture} ({summary.library}) from {summary.source}.")
    click.echo(f"Wrote {', '.join(summary.files)} to {output_directory}.")
    for label, shapes in [("Input ", summary.inputs), ("Output", summary.outputs)]:
        for name, shape in shapes.items():
            click.echo(f"{label} {name} {shape}")
    click.echo(f"It matches PyTorch (largest relative error {summary.max_relative_error:.2g}).")
    for note in summary.notes:
        print_note(note)
