"""Output options, and `stage_outputs` with the inputs of the running command.

Every parameter of the command that names an existing path is an input, unless its type is
`OutputPath`. So are the external data and companion files of every `ModelPath`.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import click

from billhook.cli.options import ModelPath
from billhook.graph.proto import get_external_locations, read_proto
from billhook.output_files import stage_outputs
from billhook.samples.file_roles import COMPANION_FILES


class OutputPath(click.Path):
    """A file or a directory that the command writes."""


OUTPUT_FILE = OutputPath(dir_okay=False, readable=False, path_type=Path)
OUTPUT_DIRECTORY = OutputPath(file_okay=False, path_type=Path)

output_directory_option = click.option(
    "--out",
    "output_directory",
    required=True,
    type=OUTPUT_DIRECTORY,
    help="The output directory.",
)


def stage_output_directory(
    directory: Path, names: Collection[str], supersedes: Collection[str] = ()
) -> AbstractContextManager[Path]:
    """Guard a run that owns `directory`. Write into the yielded staging directory."""
    return stage_outputs(
        directory,
        names,
        command=_get_command_name(),
        list_inputs=_list_inputs,
        supersedes=supersedes,
    )


@contextmanager
def stage_output_file(
    path: Path, companions: Collection[str] = (), supersedes: Collection[str] = ()
) -> Iterator[Path]:
    """Guard one output file. Write to the yielded path.

    `companions` are the names of files that may be written beside it, such as external data.
    """
    if path.is_char_device() or path.is_fifo():
        yield path
        return
    with stage_outputs(
        path.parent,
        [path.name, *companions],
        command=_get_command_name(),
        list_inputs=_list_inputs,
        exclusive=False,
        supersedes=supersedes,
    ) as staging_directory:
        yield staging_directory / path.name


def _get_command_name() -> str:
    """Return a name such as `billhook recipe export`, however the program was started."""
    context = click.get_current_context()
    return "billhook" + context.command_path.removeprefix(context.find_root().command_path)


def _list_inputs() -> Iterator[Path]:
    context = click.get_current_context()
    for parameter in context.command.params:
        if isinstance(parameter.type, OutputPath):
            continue
        value = context.params.get(parameter.name or "")
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, str | Path) and (path := Path(item)).exists():
                yield path
                if isinstance(parameter.type, ModelPath) and path.is_file():
                    locations = get_external_locations(read_proto(path))
                    yield from (path.parent / name for name in (*locations, *COMPANION_FILES))
