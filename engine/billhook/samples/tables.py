"""Read the rows of CSV, TSV, Excel, Parquet, JSON and plain text files."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from billhook.errors import UserError
from billhook.samples import table_formats
from billhook.samples.archives import FileEntry
from billhook.samples.table_formats import HEAD_ROW_COUNT, Grid, Records

INDEX_COLUMNS = ("", "id", "idx", "index", "unnamed:_0", "_index_level_0_")


@dataclass(frozen=True)
class Row:
    """The cells of one row by column key. `location` names the row in error messages."""

    location: str
    cells: dict[str, object]

    def get_text(self, column: str) -> str:
        """Return the cell in `column`, which may be empty. A list is joined by spaces."""
        cell = self.cells.get(column)
        if isinstance(cell, list):
            return " ".join(self.require_list(column))
        return self._format_scalar(cell, column)

    def require_text(self, column: str) -> str:
        """Return the cell in `column`, which must not be empty."""
        if text := self.get_text(column):
            return text
        raise UserError(f"{self.location} has nothing in the column '{column}'.")

    def require_list(self, column: str) -> list[str]:
        """Return the items of the list in `column`, or the words of its text."""
        cell = self.cells.get(column)
        if isinstance(cell, list):
            return [self._format_scalar(item, column) for item in cell]
        return self.require_text(column).split()

    def _format_scalar(self, value: object, column: str) -> str:
        if isinstance(value, dict | list | bytes):
            raise UserError(
                f"{self.location}: the column '{column}' holds {repr(value)[:60]}; expected a "
                "text, a number or a list of words."
            )
        # JSON can encode half of a surrogate pair, which no tokenizer accepts.
        return "" if value is None else str(value).strip().encode(errors="replace").decode()


@dataclass(frozen=True)
class Table:
    """A file with named columns. `columns` are keys from `normalize_column_name`."""

    name: str
    columns: tuple[str, ...]
    read_rows: Callable[[], Iterator[Row]]

    def find_column(self, chosen: str | None, defaults: Sequence[str] = ()) -> str | None:
        """Return the key of the column `chosen`, or else the first of `defaults` that exists."""
        key = next((name for name in defaults if name in self.columns), None)
        if chosen and (key := normalize_column_name(chosen)) not in self.columns:
            raise UserError(f"{self.name} has no column '{chosen}'. {self.describe_columns()}")
        if key and self.columns.count(key) > 1:
            raise UserError(f"{self.name} has two columns named '{key}'.")
        return key

    def describe_columns(self) -> str:
        """Return a sentence that lists the first columns."""
        return f"Its columns are: {', '.join(repr(name[:40]) for name in self.columns[:20])}."


def open_table(
    file: FileEntry,
    known_names: Collection[str],
    name_columns: Callable[[Sequence[str]], tuple[str, ...] | None] = lambda cells: None,
) -> Table:
    """Open `file` by its suffix.

    The header is the first row of full width. If it has none of `known_names`, it is passed to
    `name_columns`, which returns column names if the row is data and the table has no header.
    """
    if read_records := table_formats.RECORD_READERS.get(file.suffix):
        return _open_records(file.name, lambda: read_records(file))
    known = set(map(normalize_column_name, known_names))
    if file.suffix == ".xlsx":
        return _open_grid(file.name, table_formats.open_spreadsheet(file), known, name_columns)
    # The only column of a file may hold unquoted commas.
    first_lines = table_formats.read_first_lines(file)
    first, second, *_ = *first_lines, "", ""
    is_single_column = normalize_column_name(first.strip('"')) in known and not known.intersection(
        map(normalize_column_name, re.split(f"[{table_formats.DELIMITERS}]", second))
    )
    delimiter = "\t" if is_single_column else table_formats.detect_delimiter(file, first_lines)
    return _open_grid(file.name, table_formats.open_delimited(file, delimiter), known, name_columns)


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, with one underscore for each run of separators."""
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("\ufeff").casefold())


def _open_records(name: str, read_records: Callable[[], Records]) -> Table:
    def read_rows() -> Iterator[Row]:
        for location, record in read_records():
            yield Row(
                location, {normalize_column_name(key): value for key, value in record.items()}
            )

    head = itertools.islice(read_rows(), HEAD_ROW_COUNT)
    if columns := tuple(dict.fromkeys(key for row in head for key in row.cells)):
        return Table(name, columns, read_rows)
    raise UserError(f"{name} is empty.")


def _open_grid(
    name: str,
    read_grid: Callable[[], Grid],
    known: set[str],
    name_columns: Callable[[Sequence[str]], tuple[str, ...] | None],
) -> Table:
    def read_filled_rows() -> Grid:
        return ((location, _strip_trailing(cells)) for location, cells in read_grid() if any(cells))

    head: list[list[str]] = []
    with suppress(table_formats.QuotingError):  # It is reported when that row is read.
        head.extend(cells for _, cells in itertools.islice(read_filled_rows(), HEAD_ROW_COUNT))
    if not head:
        next(read_filled_rows(), None)
        raise UserError(f"{name} is empty.")
    header_index = _find_header(head, known)
    header = _normalize_names(head[header_index])
    assumed = None if known.intersection(header) else name_columns(head[header_index])
    columns = assumed or header

    def read_rows() -> Iterator[Row]:
        first_row = header_index + (assumed is None)
        for location, cells in itertools.islice(read_filled_rows(), first_row, None):
            if len(cells) > len(columns):
                raise UserError(
                    f"{location} has {len(cells)} cells, but the header has {len(columns)}. "
                    "Put quotes around text that holds the delimiter."
                )
            # Concatenated files repeat their header.
            if (
                normalize_column_name(cells[-1]) != columns[-1]
                or _normalize_names(cells) != columns
            ):
                yield Row(location, dict(zip(columns, cells, strict=False)))

    return Table(name, columns, read_rows)


def _find_header(head: Sequence[Sequence[str]], known: set[str]) -> int:
    """Return the index of the first row of full width. Narrower rows above it are titles."""
    widths = Counter(len(cells) for cells in head if len(cells) > 1)
    if not widths:
        names = (normalize_column_name(cells[0]) for cells in head[:4])
        return next((index for index, name in enumerate(names) if name in known), 0)
    full_width = max(widths, key=lambda width: (widths[width], width))
    # A header that is narrower than most rows is still the header: those rows lack quotes.
    return next(
        index
        for index, cells in enumerate(head)
        if len(cells) >= full_width or (len(cells) > 1 and known & {*_normalize_names(cells)})
    )


def _normalize_names(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(normalize_column_name, cells))


def _strip_trailing(cells: list[str]) -> list[str]:
    while not cells[-1]:
        cells = cells[:-1]
    return cells
