"""The options that `compare` and `reduce` share."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from billhook.schemas.comparison import EVERY_OUTPUT

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

load_inputs_option = click.option("--load-inputs", type=INPUT_FILE, help="Run on saved inputs.")


def add_tolerance_options[F: Callable[..., object]](command: F) -> F:
    """Add --atol and --rtol, each parsed into a dictionary by output name."""
    for flag, adjective, default in [
        ("--rtol", "relative", "1e-3"),
        ("--atol", "absolute", "1e-4"),
    ]:
        command = click.option(
            flag,
            multiple=True,
            metavar="[OUTPUT=]X",
            callback=_parse_tolerances,
            help=f"The {adjective} tolerance.  [default: {default} for float32]",
        )(command)
    return command


def choose_engines(engines: Sequence[str], is_two_sided: bool) -> tuple[str, str]:
    """Return the engines of sides A and B. `is_two_sided` is false for a single model."""
    if len(engines) > 2:
        raise click.UsageError(f"Give --engine once or twice, not {len(engines)} times.")
    if len(engines) == 2 or (engines and is_two_sided):
        return engines[0], engines[-1]
    return "onnxruntime", engines[0] if engines else "onnxruntime" if is_two_sided else "billhook"


def _parse_tolerances(
    context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]
) -> dict[str, float]:
    parts = (entry.rpartition("=") for entry in entries)
    try:
        return {name or EVERY_OUTPUT: float(text) for name, _, text in parts}
    except ValueError as error:
        raise click.BadParameter(f"Expected NUMBER or OUTPUT=NUMBER, got {entries}.") from error
