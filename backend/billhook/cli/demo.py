"""`billhook demo`: copy the demo's model and samples."""

import filecmp
import shutil
from contextlib import ExitStack
from pathlib import Path

import click

from billhook import demo
from billhook.cli.output_paths import OUTPUT_DIRECTORY, stage_output_file


@click.command()
@click.argument("output_directory", metavar="[DIRECTORY]", default="demo", type=OUTPUT_DIRECTORY)
def command(output_directory: Path) -> None:
    """Write the demo's model and samples into DIRECTORY (./demo by default)."""
    with ExitStack() as stack:
        for source in demo.FILES:
            target = output_directory / source.name
            if not (target.is_file() and filecmp.cmp(target, source, shallow=False)):
                shutil.copyfile(source, stack.enter_context(stage_output_file(target)))
    for source in demo.FILES:
        click.echo(output_directory / source.name)
