"""Parse each table format with its library, into grids of cells or into records."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from billhook.errors import LimitError, UserError
from billhook.samples.archives import FileEntry, translate_decoding_errors

DELIMITERS = "\t,;|"
HEAD_ROW_COUNT = 30
MAX_LINE_LENGTH = 4 << 20
_MAX_SNIFFED_LENGTH = 20_000

Grid = Iterator[tuple[str, list[str]]]
"""The location and the cells of each row, header included."""
Records = Iterator[tuple[str, dict[str, Any]]]
"""The location and the named values of each row."""

csv.field_size_limit(MAX_LINE_LENGTH)


class QuotingError(UserError):
    """A quoted cell of a delimited file is malformed."""


def read_first_lines(file: FileEntry) -> list[str]:
    """Return the first non-blank lines of `file`, without line ends."""
    lines = (line.rstrip("\r\n") for line in _read_lines(file) if line.strip())
    return list(itertools.islice(lines, HEAD_ROW_COUNT))


def detect_delimiter(file: FileEntry, first_lines: Sequence[str]) -> str:
    """Return the delimiter that gives `first_lines` the most consistent rows and cell types."""
    from clevercsv import Detector

    sample = "\n".join(first_lines)[:_MAX_SNIFFED_LENGTH]
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    if len(candidates) < 2 or (file.suffix == ".tsv" and "\t" in candidates):
        return next(iter(candidates), ",")
    dialect = Detector().detect(sample, delimiters=candidates, method="consistency")
    return str(dialect.delimiter) if dialect and dialect.delimiter else candidates[0]


def open_delimited(file: FileEntry, delimiter: str) -> Callable[[], Grid]:
    """Return a function that reads `file` as CSV with `delimiter`."""
    is_quoted = delimiter != "\t" or _has_valid_quoting(file)
    return lambda: _read_delimited(file, delimiter, is_quoted)


def open_spreadsheet(file: FileEntry) -> Callable[[], Grid]:
    """Return a function that reads the only non-empty sheet of an Excel workbook."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in workbook.sheet_names
        ]
    except CalamineError as error:
        raise UserError(f"{file.name} is not a valid Excel workbook: {error}") from error
    sheets = [sheet for sheet in sheets if sheet.height]
    if len(sheets) > 1:
        names = ", ".join(repr(sheet.name) for sheet in sheets)
        raise UserError(f"{file.name} has the sheets {names}. Save the samples' sheet by itself.")
    rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
    return lambda: (
        (f"{file.name}, row {number}", list(map(_format_spreadsheet_cell, row)))
        for number, row in enumerate(rows, 1)
    )


def _format_spreadsheet_cell(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _has_valid_quoting(file: FileEntry) -> bool:
    """Spreadsheets quote tab-separated cells, but in corpora a quote is part of the text."""
    try:
        cells = (cell for _, row in _read_delimited(file, "\t", True) for cell in row)
        return not any("\t" in cell and "\n" in cell for cell in cells)
    except QuotingError:
        return False


def _read_delimited(file: FileEntry, delimiter: str, is_quoted: bool) -> Grid:
    reader = csv.reader(
        _read_lines(file),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line_number = 1
    try:
        for cells in reader:
            yield f"{file.name}, line {line_number}", [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise QuotingError(
            f"{file.name}, line {line_number}: a quoted cell is not closed correctly ({error}). "
            "Double the quotes inside a quoted cell."
        ) from error


def _read_json_lines(file: FileEntry) -> Records:
    for location, line in _read_numbered_lines(file):
        try:
            record = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{location} is not one JSON object: {error}") from error
        if not isinstance(record, dict):
            raise UserError(f"{location} is not one JSON object, but a {type(record).__name__}.")
        yield location, record


def _read_json(file: FileEntry) -> Records:
    """Read an array of objects or of texts. The datasets library writes JSON Lines to .json."""
    if not file.open().read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
        yield from _read_json_lines(file)
        return
    for number, item in enumerate(file.read_json_value(), 1):
        yield f"{file.name}, item {number}", item if isinstance(item, dict) else {"text": item}


def _read_plain_text(file: FileEntry) -> Records:
    return ((location, {"text": line}) for location, line in _read_numbered_lines(file))


def _read_parquet(file: FileEntry) -> Records:
    from arro3.io import read_parquet

    number = 0
    try:
        for batch in read_parquet(io.BytesIO(file.read())):
            columns = {name: batch[name].to_pylist() for name in batch.column_names}
            for values in zip(*columns.values(), strict=True):
                number += 1
                yield f"{file.name}, row {number}", dict(zip(columns, values, strict=True))
    except UserError:
        raise
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{file.name} is not a valid Parquet file: {error}") from error


def _read_numbered_lines(file: FileEntry) -> Iterator[tuple[str, str]]:
    lines = enumerate(_read_lines(file), 1)
    return ((f"{file.name}, line {number}", line) for number, line in lines if line.strip())


def _read_lines(file: FileEntry) -> Iterator[str]:
    with translate_decoding_errors(file.name), io.TextIOWrapper(file.open(), "utf-8-sig") as text:
        while line := text.readline(MAX_LINE_LENGTH):
            if len(line) == MAX_LINE_LENGTH:
                raise LimitError(
                    f"{file.name} has a line over the limit of {MAX_LINE_LENGTH >> 20} MB."
                )
            yield line


RECORD_READERS: dict[str, Callable[[FileEntry], Records]] = {
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json,
    ".parquet": _read_parquet,
    ".txt": _read_plain_text,
}
