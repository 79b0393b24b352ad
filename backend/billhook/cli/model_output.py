"""The output option and summary of the commands that write a rewritten model."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import click

from billhook.cli.output import print_json
from billhook.cli.output_paths import OUTPUT_FILE, stage_output_file
from billhook.tools.rewrites import Rewrite

out_option = click.option(
    "--out", "-o", required=True, type=OUTPUT_FILE, help="The .onnx file to write."
)


def stage_output_model(path: Path) -> AbstractContextManager[Path]:
    """Guard the model at `path` and its external data file. Save to the yielded path."""
    return stage_output_file(path, [f"{path.name}.data"])


def print_rewrite(rewrite: Rewrite, path: Path, as_json: bool) -> None:
    """Print the files written at `path`, the new shapes and the error against the original."""
    files = tuple(str(path.with_name(Path(staged).name)) for staged in rewrite.files)
    rewrite = replace(rewrite, files=files)
    if as_json:
        print_json(rewrite)
        return
    click.echo(
        f"Wrote {' and '.join(rewrite.files)}: {rewrite.size_bytes:,} bytes, "
        f"{rewrite.nodes:,} nodes (from {rewrite.nodes_before:,})."
    )
    for kind, shapes in [("Input ", rewrite.inputs), ("Output", rewrite.outputs)]:
        for name, shape in shapes.items():
            click.echo(f"{kind} {name} {shape}")
    if rewrite.max_absolute_error is not None:
        click.echo(f"It matches the original (largest error {rewrite.max_absolute_error:.3g}).")
