"""Read text samples from a table: single texts, pairs, or words with their tags."""

import io
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from billhook.arrays import Array
from billhook.errors import FieldError, LimitError, UserError
from billhook.samples.archives import MAX_FILES, FileEntry
from billhook.samples.labels import LABEL_NAMES, ParsedLabels, parse_labels
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import IGNORED_LABEL, Sample, SampleContext, SampleSource
from billhook.samples.tables import INDEX_COLUMNS, Row, Table, open_table
from billhook.samples.text_encoder import TextEncoder
from billhook.schemas.dataset_summary import Preview

MAX_ROWS = MAX_FILES
_MAX_PREVIEW_LENGTH = 2000

_QUERIES = ("query", "question", "anchor")
_DOCUMENTS = ("document", "doc", "passage", "sentence", "context", "text", "answer", "positive")
_PAIRS = (
    ("sentence1", "sentence2"),
    ("sentence_1", "sentence_2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    *itertools.product(_QUERIES, _DOCUMENTS),
)
_WORDS = ("tokens", "words")
_SINGLES = (
    *("text", "sentence", "review", "content", "comment", "message", "document", "question"),
    *("query", "passage", "utterance", "prompt", "tweet"),
)
_TAGS = ("ner_tags", "tags", "pos_tags", *LABEL_NAMES)
_SCORES = (*LABEL_NAMES, "relevance", "score", "similarity", "rel")
_KNOWN_COLUMNS = (*_SINGLES, *_WORDS, *itertools.chain(*_PAIRS), *_TAGS, *_SCORES)


def open_text(file: FileEntry, context: ReaderContext) -> SampleSource:
    """Return the texts in the table `file`, which are tokenized as they are read."""
    settings, encoder = context.settings, TextEncoder(context)
    chosen = (*settings.text_columns, *filter(None, [settings.label_column]))
    table = open_table(file, (*chosen, *_KNOWN_COLUMNS))
    columns = _choose_text_columns(table, context)
    has_words = len(columns) == 1 and columns[0] in _WORDS
    label_names = _TAGS if has_words else _SCORES if len(columns) == 2 else LABEL_NAMES
    label_column = table.find_column(settings.label_column, label_names)
    reader = _TextReader(encoder, context, columns, label_column if settings.use_labels else None)
    for row in table.read_rows():
        reader.add_row(row)
    if not reader.entries:
        raise UserError(f"{file.name} has no rows under its header.")
    labels = reader.parse_labels()
    notes = (
        f"Text from {' and '.join(map(repr, columns))}, tokenized with {encoder.origin} and "
        f"truncated at {encoder.max_length} tokens.",
        f"Labels from '{label_column}'."
        if reader.has_labels
        else f"No labels. {table.describe_columns()}",
        *labels.notes,
    )
    return SampleSource(
        "text",
        len(reader.entries),
        labels.values is not None,
        reader.read,
        reader.preview,
        notes,
        labels.problem,
        read_content=lambda index: json.dumps(reader.read_texts(index)).encode(),
        groups=np.array(reader.groups) if reader.groups else None,
        assumed_class_names=labels.assumed_class_names,
        generated_mask=encoder.mask_input,
        decode_token=encoder.decode_token,
    )


@dataclass
class _TextReader:
    """Keeps each sample's texts in the entry store, as a JSON list of lists of words."""

    encoder: TextEncoder
    context: ReaderContext
    columns: tuple[str, ...]
    label_column: str | None
    entries: list[FileEntry] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    _label_texts: list[list[str]] = field(default_factory=list)  # One label, or one for each word.
    _labels: list[Array] | None = None
    _has_tags: bool = False
    _query_indexes: dict[str, int] = field(default_factory=dict)
    _unlabelled_row: Row | None = None

    @property
    def has_labels(self) -> bool:
        return bool(self._label_texts)

    def add_row(self, row: Row) -> None:
        column = self.label_column
        has_words = self.columns[0] in _WORDS or isinstance(row.cells.get(self.columns[0]), list)
        texts = [[row.require_text(name)] for name in self.columns]
        labels = row.require_list(column) if column and row.get_text(column) else []
        if has_words and (len(labels) > 1 or isinstance(row.cells.get(str(column)), list)):
            self._has_tags = True
            texts[0] = row.require_list(self.columns[0])
            if len(labels) != len(texts[0]):
                raise UserError(f"{row.location} has {len(texts[0])} words but {len(labels)} tags.")
        elif column and isinstance(row.cells.get(column), list):
            raise UserError(
                f"{row.location}: the column '{column}' holds a list. Give one label for each "
                "text, or the words as a list with one tag each."
            )
        elif labels:
            labels = [row.get_text(str(column))]
        if not labels and self._unlabelled_row is None:
            self._unlabelled_row = row
        is_separate_pair = len(texts) == 2 and self.context.embeds_texts
        for sample in [[text] for text in texts] if is_separate_pair else [texts]:
            if is_separate_pair:
                self.groups.append(len(self.entries) // 2)
            elif len(texts) == 2 and self.columns[0] in _QUERIES:
                queries = self._query_indexes
                self.groups.append(queries.setdefault(texts[0][0], len(queries)))
            content = io.BytesIO(json.dumps(sample).encode())
            self.entries.append(self.context.store.append(row.location, content))
            self._label_texts += [labels] if labels else []
        if len(self.entries) > MAX_ROWS:
            raise LimitError(f"{row.location} is past the limit of {MAX_ROWS:,} rows.")

    def parse_labels(self) -> ParsedLabels:
        if self.label_column and self._label_texts and self._unlabelled_row:
            self._unlabelled_row.require_text(self.label_column)
        parsed = parse_labels(list(itertools.chain(*self._label_texts)), self.context)
        if parsed.values is not None:
            ends = np.cumsum([len(labels) for labels in self._label_texts])
            self._labels = np.split(parsed.values, ends[:-1])
        return parsed

    def read_texts(self, index: int) -> list[str]:
        return [" ".join(words) for words in json.loads(self.entries[index].read())]

    def read(self, indexes: Sequence[int]) -> list[Sample]:
        origins = [self.entries[index].name for index in indexes]
        samples = self.encoder.encode(list(map(self.read_texts, indexes)), origins)
        return list(map(self._attach_label, indexes, samples, strict=True))

    def preview(self, index: int) -> Preview:
        texts = self.read_texts(index)
        return Preview(
            self.entries[index].name,
            " ".join(self._label_texts[index]) if self._label_texts else None,
            text=" | ".join(texts)[:_MAX_PREVIEW_LENGTH],
            tokens=self.encoder.list_tokens(texts),
        )

    def _attach_label(self, index: int, sample: Sample) -> Sample:
        if self._labels is None:
            return sample
        labels = self._labels[index]
        if not self._has_tags:
            return replace(sample, label=np.asarray(labels[0]))
        words = json.loads(self.entries[index].read())[0]
        return replace(sample, label=_align_tags(words, labels, sample.context))


def _align_tags(words: Sequence[str], tags: Array, context: SampleContext) -> Array:
    """Return a label for each real token: its word's tag for a first subword, else ignored."""
    word_starts = np.cumsum([0, *(len(word) + 1 for word in words[:-1])])
    labels = np.full(len(context.offsets), IGNORED_LABEL)
    previous_word = None
    for token, (start, end) in enumerate(context.offsets):
        word = int(np.searchsorted(word_starts, end - 1, "right")) - 1
        if end > start and word != previous_word:
            labels[token], previous_word = tags[word], word
    return labels


def _choose_text_columns(table: Table, context: ReaderContext) -> tuple[str, ...]:
    settings = context.settings
    label_column = table.find_column(settings.label_column, LABEL_NAMES)
    available = [name for name in table.columns if name not in (*INDEX_COLUMNS, label_column)]
    pairs = (pair for pair in _PAIRS if set(pair) <= set(available))
    if chosen := settings.text_columns or next(pairs, ()):
        return tuple(filter(None, map(table.find_column, chosen)))
    if words := table.find_column(None, _WORDS):
        has_tags = table.find_column(None, _TAGS[:3])
        if has_tags or not set(_SINGLES) & set(available):
            return (words,)
    candidates = [name for name in _SINGLES if name in available]
    if len(candidates) > 1:
        raise FieldError(
            "text_columns",
            f"{table.name} has text in both '{candidates[0]}' and '{candidates[1]}'. Name the "
            "text column, or both columns for a pair.",
        )
    if candidates or (label_column and len(available) == 1):
        return (str(table.find_column((candidates or available)[0])),)
    raise FieldError(
        "text_columns",
        f"{table.name} has no column named 'text' or 'sentence'. {table.describe_columns()} "
        "Add a header, or name the text column.",
    )
