"""Find the label of each image or audio file: in a table, a text file or its directory's name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from billhook.errors import UserError
from billhook.samples.archives import FileEntry
from billhook.samples.labels import LABEL_NAMES, ParsedLabels, fold_case, parse_labels
from billhook.samples.reader_context import ReaderContext
from billhook.samples.tables import open_table

_FILE_COLUMNS = (
    *("file", "file_name", "filename", "path", "file_path", "filepath", "image", "image_path"),
    *("image_name", "image_id", "img", "audio", "audio_filepath", "name", "id"),
)
_TRANSCRIPT_COLUMNS = ("text", "transcript", "transcription", "sentence", *LABEL_NAMES)


@dataclass(frozen=True)
class LabelledFiles:
    """The files that are samples. `texts` are their labels as written, or empty."""

    files: Sequence[FileEntry]
    texts: Sequence[str]
    labels: ParsedLabels
    notes: tuple[str, ...]

    def get_text(self, index: int) -> str | None:
        """Return the label of sample `index`, as it was written."""
        return self.texts[index] if self.texts else None


class FileIndex:
    """Resolves a path as written in a label file, with or without its directory and suffix."""

    def __init__(self, files: Sequence[FileEntry]) -> None:
        self._files_by_name: dict[str, list[FileEntry]] = {}
        for file in files:
            for name in {fold_case(file.path.name), fold_case(file.path.stem)}:
                self._files_by_name.setdefault(name, []).append(file)

    def find_matches(self, written_path: str) -> list[FileEntry]:
        """Return the files of that name whose directories match most of `written_path`."""
        path = PurePosixPath(written_path.replace("\\", "/"))
        candidates = self._files_by_name.get(fold_case(path.name), [])

        def count_shared_directories(file: FileEntry) -> int:
            pairs = zip(path.parts[-2::-1], file.path.parts[-2::-1], strict=False)
            return sum(fold_case(written) == fold_case(actual) for written, actual in pairs)

        best = max(map(count_shared_directories, candidates), default=0)
        return [file for file in candidates if count_shared_directories(file) == best]

    def require_file(self, written_path: str, location: str) -> FileEntry:
        """Return the only match of `written_path`, or raise an error that names `location`."""
        matches = self.find_matches(written_path)
        if len(matches) == 1:
            return matches[0]
        problem = f"could be {matches[0].name} or {matches[1].name}" if matches else "is missing"
        raise UserError(f"{location}: the file '{written_path}' {problem}.")


def label_files(
    files: Sequence[FileEntry], table: FileEntry | None, context: ReaderContext
) -> LabelledFiles:
    """Label `files` from `table`, else from text files beside them, else by their directories."""
    if table:
        texts_by_file, origin = _read_label_table(table, files, context), table.name
    elif context.expects_transcripts:
        texts_by_file, origin = _read_transcript_files(files, context), "the text files"
    else:
        texts_by_file, origin = _get_directory_labels(files), "the directory names"
    if not texts_by_file:
        return LabelledFiles(files, (), ParsedLabels(None), ("No labels.",))
    notes = [f"Labels from {origin}."]
    if len(texts_by_file) < len(files):
        notes.append(f"{len(files) - len(texts_by_file)} files have no label, and are left out.")
    files = [file for file in files if file in texts_by_file]
    texts = [texts_by_file[file] for file in files]
    if context.expects_transcripts:
        labels = ParsedLabels(np.array(texts))
    else:
        labels = parse_labels(texts, context, are_directories=not table)
    return LabelledFiles(files, texts, labels, (*notes, *labels.notes))


def _get_directory_labels(files: Sequence[FileEntry]) -> dict[FileEntry, str]:
    labels = {file: file.path.parent.name for file in files}
    if len(set(labels.values())) == 1:
        return {}
    if outside := next((file for file in files if not labels[file]), None):
        raise UserError(f"{outside.name} is not in a class directory, as the other files are.")
    return labels


def _read_transcript_files(
    files: Sequence[FileEntry], context: ReaderContext
) -> dict[FileEntry, str]:
    """Read NAME.txt beside each file, or lists with a file name and its text on each line.

    LibriSpeech and PaddleOCR use such lists.
    """
    index, transcripts = FileIndex(files), {}
    for entry in context.entries:
        if entry.suffix != ".txt":
            continue
        if len(matches := index.find_matches(str(entry.path.with_suffix("")))) == 1:
            transcripts[matches[0]] = entry.read_text().strip()
            continue
        for line in entry.read().decode("utf-8-sig", "replace").splitlines():
            name, _, text = line.partition("\t" if "\t" in line else " ")
            if text and len(matches := index.find_matches(name)) == 1:
                transcripts[matches[0]] = text.strip()
    return transcripts


def _read_label_table(
    entry: FileEntry, files: Sequence[FileEntry], context: ReaderContext
) -> dict[FileEntry, str]:
    chosen, index = context.settings.label_column, FileIndex(files)
    label_names = _TRANSCRIPT_COLUMNS if context.expects_transcripts else LABEL_NAMES

    def name_columns(cells: Sequence[str]) -> tuple[str, ...] | None:
        return ("file", "label") if len(cells) == 2 and index.find_matches(cells[0]) else None

    table = open_table(entry, (*_FILE_COLUMNS, *label_names, *filter(None, [chosen])), name_columns)
    file_column = table.find_column(None, _FILE_COLUMNS)
    label_column = table.find_column(chosen, label_names)
    if len(named := list(dict.fromkeys(filter(None, table.columns)))) == 2:
        file_column = file_column or next(name for name in named if name != label_column)
        label_column = label_column or next(name for name in named if name != file_column)
    if not file_column or not label_column:
        raise UserError(
            f"{entry.name} needs the columns 'file' and 'label'. {table.describe_columns()}"
        )
    labels: dict[FileEntry, str] = {}
    for row in table.read_rows():
        written_path, label = row.require_text(file_column), row.require_text(label_column)
        if labels.setdefault(index.require_file(written_path, row.location), label) != label:
            raise UserError(f"{row.location} gives '{written_path}' a second, different label.")
    if not labels:
        raise UserError(f"{entry.name} has no rows under its header.")
    return labels
