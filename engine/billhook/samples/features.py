"""Read a table of numbers as the samples of a tabular model."""

import math
import re
from collections.abc import Sequence

import numpy as np

from billhook.arrays import Array
from billhook.errors import FieldError, LimitError, UserError
from billhook.samples.archives import MAX_FILES, FileEntry
from billhook.samples.inputs import SampleInputSpec, describe_inputs
from billhook.samples.labels import LABEL_NAMES, parse_labels
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import Sample, SampleSource
from billhook.samples.tables import INDEX_COLUMNS, Row, Table, normalize_column_name, open_table
from billhook.schemas.dataset_summary import Preview

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_BOOLEANS = {"true": 1.0, "false": 0.0}


def accepts_features(specs: Sequence[SampleInputSpec]) -> bool:
    """Return whether each of `specs` takes a fixed number of values for a sample."""
    return all(spec.shape and None not in spec.shape[1:] and len(spec.shape) < 3 for spec in specs)


def encode_features(values: Array, specs: Sequence[SampleInputSpec], origin: str) -> Sample:
    """Distribute the row `values` over the inputs `specs`, in order."""
    ends = np.cumsum([count_features([spec]) for spec in specs])
    if values.shape != (ends[-1],):
        raise UserError(f"{origin} has the shape {list(values.shape)}; expected [{ends[-1]}].")
    parts = zip(specs, np.split(values, ends[:-1]), strict=True)
    return Sample({spec.name: spec.convert_sample(part, origin) for spec, part in parts}, None)


def open_features(file: FileEntry, context: ReaderContext) -> SampleSource:
    """Return the rows of the table `file`. Its feature columns fill the model's inputs."""
    settings, specs = context.settings, context.specs
    chosen = (*settings.feature_columns, *filter(None, [settings.label_column]))
    table = open_table(file, (*chosen, *LABEL_NAMES), _name_numeric_columns)
    label_column = table.find_column(settings.label_column, LABEL_NAMES)
    columns = _choose_feature_columns(table, label_column, context)
    parser, rows, locations, label_texts = _NumberParser(), [], [], []
    for row in table.read_rows():
        rows.append(np.array([parser.parse(row, column) for column in columns]))
        locations.append(row.location)
        encode_features(rows[-1], specs, row.location)
        if label_column and settings.use_labels:
            label_texts.append(row.require_text(label_column))
        if len(rows) > MAX_FILES:
            raise LimitError(f"{row.location} is past the limit of {MAX_FILES:,} rows.")
    if not rows:
        raise UserError(f"{file.name} has no rows under its header.")
    parser.check_commas()
    labels = parse_labels(label_texts, context)

    def read_rows(indexes: Sequence[int]) -> list[Sample]:
        return [
            Sample(
                encode_features(rows[index], specs, locations[index]).inputs,
                labels.get_label(index),
            )
            for index in indexes
        ]

    def preview_row(index: int) -> Preview:
        cells = (f"{name} {value:.4g}" for name, value in zip(columns, rows[index], strict=True))
        label = label_texts[index] if label_texts else None
        return Preview(locations[index], label, text="; ".join(cells)[:2000])

    span = repr(columns[0]) + f" to {columns[-1]!r}" * (len(columns) > 1)
    notes = (
        f"Features from {len(columns)} columns: {span}.",
        f"Labels from '{label_column}'." if label_texts else "No labels.",
        *labels.notes,
    )
    return SampleSource(
        "table",
        len(rows),
        labels.values is not None,
        read_rows,
        preview_row,
        notes,
        labels.problem,
        assumed_class_names=labels.assumed_class_names,
    )


class _NumberParser:
    """Reads a comma as a decimal separator, if some cell shows that it does not group digits."""

    def __init__(self) -> None:
        self._has_decimal_comma = False
        self._has_decimal_point = False
        self._ambiguous_cell: str | None = None

    def parse(self, row: Row, column: str) -> float:
        text = row.require_text(column).replace("\N{MINUS SIGN}", "-")
        if text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if not _NUMBER.fullmatch(text):
            raise UserError(
                f"{row.location}: the column '{column}' holds '{text[:40]}'; expected a plain "
                "number, without units or digit grouping."
            )
        self._has_decimal_point |= "." in text
        if _AMBIGUOUS_COMMA.fullmatch(text):
            self._ambiguous_cell = self._ambiguous_cell or f"{row.location}: '{text}'"
        else:
            self._has_decimal_comma |= "," in text
        return float(text.replace(",", "."))

    def check_commas(self) -> None:
        if self._ambiguous_cell and (self._has_decimal_point or not self._has_decimal_comma):
            raise UserError(
                f"{self._ambiguous_cell} could have a decimal comma or digit grouping. Write "
                "numbers with a decimal point and without grouping."
            )
        if self._has_decimal_comma and self._has_decimal_point:
            raise UserError(
                "The table has numbers with both ',' and '.'. Write them with a decimal point "
                "and without digit grouping."
            )


def _name_numeric_columns(cells: Sequence[str]) -> tuple[str, ...] | None:
    """A first row of numbers is data, unless it is 0, 1, 2... as pandas names columns."""
    names = [cell for cell in cells if cell]
    is_range = len(names) > 2 and names == list(map(str, range(len(names))))
    if is_range or not all(map(_NUMBER.fullmatch, names[:-1] or names)):
        return None
    return tuple(f"column_{number}" for number in range(1, len(cells) + 1))


def _choose_feature_columns(
    table: Table, label_column: str | None, context: ReaderContext
) -> list[str]:
    specs = context.specs
    count = count_features(specs)
    if context.settings.feature_columns:
        columns = [str(table.find_column(name)) for name in context.settings.feature_columns]
    elif len(specs) == count > 1:  # One input for each column, as skl2onnx exports pipelines.
        columns = [str(table.find_column(normalize_column_name(spec.name))) for spec in specs]
    else:
        columns = [name for name in table.columns if name not in (*INDEX_COLUMNS, label_column)]
        for name in columns:
            table.find_column(name)  # Rejects a repeated name.
    if len(columns) != count:
        is_label_missing = len(columns) == count + 1 and label_column is None
        raise FieldError(
            "label_column" if is_label_missing else "feature_columns",
            f"{table.name} has {len(columns)} feature columns, but the model takes {count} values: "
            f"{describe_inputs(specs)}. {table.describe_columns()} Name "
            f"{'the label column' if is_label_missing else 'the feature columns, in order'}.",
        )
    return columns


def count_features(specs: Sequence[SampleInputSpec]) -> int:
    """Return the number of values in one sample of `specs`."""
    return sum(math.prod(size or 1 for size in (spec.shape or ())[1:]) for spec in specs)
