"""The arguments and options that several commands share."""

import re
from pathlib import Path

import click

from billhook.cli.output import open_progress_bar
from billhook.export.model_source import resolve_model


class ModelPath(click.ParamType[Path]):
    """An ONNX file, a checkpoint directory or an hf:// URI, converted to a local ONNX file."""

    name = "model"

    def convert(
        self, value: str | Path, param: click.Parameter | None, ctx: click.Context | None
    ) -> Path:
        return resolve_model(value, open_progress_bar)


class IntegerList(click.ParamType[tuple[int, ...]]):
    """Comma-separated integers."""

    name = "n[,n...]"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        try:
            return tuple(int(part) for part in value.split(","))
        except ValueError:
            self.fail(f"{value} is not a comma-separated list of integers.", param, ctx)


def _parse_shapes(
    ctx: click.Context, param: click.Parameter, entries: tuple[str, ...]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for entry in entries:
        name, _, text = entry.rpartition("=")
        sizes = [size for size in re.split(r"[,xX\s]+", text.strip("[]() ")) if size]
        if not name or not all(size.isdecimal() for size in sizes):
            raise click.BadParameter(f"{entry} is not of the form NAME=1,3,224,224.")
        shapes[name] = tuple(int(size) for size in sizes)
    return shapes


model_argument = click.argument("model_path", metavar="MODEL", type=ModelPath())

shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,224,224",
    callback=_parse_shapes,
    help="An input's shape; NAME= is a scalar. Repeat it for each input.",
)

cores_option = click.option(
    "--cores", type=click.IntRange(min=1), help="The number of cores to use.  [default: all]"
)

runs_option = click.option(
    "--runs",
    type=click.IntRange(min=1),
    default=4,
    show_default=True,
    help="The number of samples, or random inputs, to run.",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
