"""Terminal output: results on standard output, progress and notes on standard error."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
import rich.progress
from rich import box
from rich.console import Console
from rich.table import Column, Table

from billhook import documents
from billhook.progress import Progress

UNLIMITED_WIDTH = 1000
MAX_LISTED_NAMES = 5


def abbreviate_names(names: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` names, and count the rest."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix


def print_json(document: object) -> None:
    """Print a dataclass as a JSON file that `documents.read` accepts."""
    click.echo(documents.serialize(document))


def print_note(text: str) -> None:
    """Print a line on standard error."""
    click.echo(text, err=True)


def print_default_shapes(notes: Iterable[str]) -> None:
    """Print each note about a default input shape, with the option that overrides it."""
    for note in notes:
        print_note(f"{note} Change it with --shape.")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> None:
    """Print a table. The first `labels` columns are left-aligned, and the rest right-aligned."""
    columns = [
        Column(header, overflow="fold", justify="left" if index < labels else "right")
        for index, header in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Names come from the user's files, so they must not be parsed as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH
    console.print(table)


@contextmanager
def open_progress_bar() -> Iterator[Progress]:
    """Show a bar with the remaining time on a terminal, or else log one line for each step."""
    console = Console(stderr=True)
    if not console.is_terminal:
        logged_steps = set()

        def log_step(step: str, fraction: float) -> None:
            if step not in logged_steps:
                logged_steps.add(step)
                print_note(f"{fraction:4.0%} {step}")

        yield Progress(log_step)
        return
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,  # Rendering competes for the CPU with the code being timed.
    ) as bar:
        task = bar.add_task("Starting", total=1.0)
        yield Progress(
            lambda step, fraction: bar.update(task, description=step, completed=fraction)
        )
