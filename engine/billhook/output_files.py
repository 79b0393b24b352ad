"""Write a command's output files without overwriting inputs or the user's own files.

Each output gets a provenance record in `RECORD_DIRECTORY` beside it: the command that wrote it
and its SHA-256. A later run may replace a file only while it still matches its record.
"""

import contextlib
import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from billhook.errors import UserError

RECORD_DIRECTORY = ".billhook-outputs"


class OutputConflictError(UserError):
    """Writing an output would lose a file, or mix the results of two runs."""


@dataclass(frozen=True)
class _OutputRecord:
    name: str
    """The POSIX path relative to the output directory."""
    sha256: str
    command: str
    exclusive: bool


@contextlib.contextmanager
def stage_outputs(
    directory: Path,
    names: Collection[str],
    *,
    command: str,
    list_inputs: Callable[[], Iterable[Path]],
    exclusive: bool = True,
    supersedes: Collection[str] = (),
) -> Iterator[Path]:
    """Yield an empty staging directory, whose files move into `directory` on success.

    `names` are the files that `command` may write. Conflicts on them raise `OutputConflictError`
    before the block runs. Any other staged file is checked after it. An existing file is replaced
    only if it is not an input, and is empty or an unmodified output of `command` or of a command
    in `supersedes`. `list_inputs` is called only if a file would be replaced.

    Outputs of the previous run that this run does not write are deleted: those in `names` and, if
    `exclusive`, all others. An `exclusive` run also rejects a directory that holds the results of
    another exclusive command.
    """
    guard = _OutputGuard(directory, {command, *supersedes}, exclusive, list_inputs)
    guard.find_replaced_files(names)
    record_directory = directory / RECORD_DIRECTORY
    created = [path for path in (record_directory, *record_directory.parents) if not path.exists()]
    try:
        record_directory.mkdir(parents=True, exist_ok=True)
        staging_directory = Path(tempfile.mkdtemp(prefix="staging-", dir=record_directory))
    except OSError as error:
        raise UserError(f"Cannot write to {directory}: {error.strerror}.") from error
    try:
        yield staging_directory
    except BaseException:
        shutil.rmtree(staging_directory)
        with contextlib.suppress(OSError):  # Not empty: a concurrent run is using it.
            for path in created:
                path.rmdir()
        raise
    staged = list_relative_files(staging_directory)
    try:
        replaced = guard.find_replaced_files({*names, *staged})
    except OutputConflictError as error:
        raise OutputConflictError(f"{error} The new files are in {staging_directory}.") from error
    for name in replaced - set(staged):
        (directory / name).unlink()
        _get_record_path(directory, name).unlink(missing_ok=True)
    for name in staged:
        record = _OutputRecord(name, _hash_file(staging_directory / name), command, exclusive)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / name).replace(directory / name)
        _get_record_path(directory, name).write_text(json.dumps(asdict(record)), encoding="utf-8")
    shutil.rmtree(staging_directory)


def list_relative_files(directory: Path) -> list[str]:
    """Return the sorted POSIX paths of all files below `directory`, relative to it."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in files)


@dataclass
class _OutputGuard:
    directory: Path
    replaceable_commands: set[str]
    exclusive: bool
    list_inputs: Callable[[], Iterable[Path]]

    @functools.cached_property
    def inputs(self) -> list[Path]:
        return [path for path in self.list_inputs() if path.exists()]

    def is_input(self, path: Path) -> bool:
        return any(path.samefile(other) or path.parent.samefile(other) for other in self.inputs)

    def find_replaced_files(self, names: Collection[str]) -> set[str]:
        """Return the existing files that a run writing `names` replaces or deletes."""
        records = _read_records(self.directory)
        replaced = {name for name in names if (self.directory / name).exists()}
        for name in sorted(replaced):
            if self.is_input(self.directory / name):
                raise OutputConflictError(
                    f"Writing {self.directory / name} would overwrite an input. "
                    "Choose another output path."
                )
        if self.exclusive:
            previous = (record.name for record in records.values() if record.exclusive)
            replaced |= {name for name in previous if not self.is_input(self.directory / name)}
        for name in sorted(replaced):
            if reason := self.explain_conflict(self.directory / name, records.get(name)):
                raise OutputConflictError(
                    f"{self.directory / name} {reason}, and this run would overwrite it or make "
                    "it stale. Move or delete it, or choose another output path."
                )
        return replaced

    def explain_conflict(self, path: Path, record: _OutputRecord | None) -> str | None:
        if not path.is_file():
            return "is not a regular file"
        if path.stat().st_size == 0:  # A placeholder, as from mktemp.
            return None
        if record is None:
            return "is not a recorded output of Billhook"
        if record.command not in self.replaceable_commands:
            return f"is an output of `{record.command}`"
        if record.sha256 != _hash_file(path):
            return f"was modified after `{record.command}` wrote it"
        return None


def _read_records(directory: Path) -> dict[str, _OutputRecord]:
    """Return the records of files that exist. A file with an invalid record is the user's."""
    records = {}
    for record_path in (directory / RECORD_DIRECTORY).glob("*.json"):
        with contextlib.suppress(ValueError, TypeError):
            record = _OutputRecord(**json.loads(record_path.read_bytes()))
            path = directory / record.name
            if path.exists() and path.resolve().is_relative_to(directory.resolve()):
                records[record.name] = record
    return records


def _get_record_path(directory: Path, name: str) -> Path:
    # One file for each output, so that concurrent commands in one directory need no lock.
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()
    return directory / RECORD_DIRECTORY / f"{digest[:32]}.json"


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
