"""List files, directories and archives as one flat sequence of entries.

Archive members are never extracted under their own names: all go into one anonymous temporary
file. So no member can escape a directory, and a killed process leaves nothing behind.
"""

import gzip
import io
import json
import lzma
import re
import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from billhook.errors import LimitError, UserError
from billhook.samples.file_roles import ARCHIVE_SUFFIXES

MAX_FILES = 1_000_000
MAX_UNPACKED_BYTES = 64 << 30
MAX_IN_MEMORY_BYTES = 512 << 20  # For a file that is read whole: an image, a tokenizer, a config.

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    NotImplementedError,
    UnicodeDecodeError,
)
_ZIP_ENCRYPTED_FLAG = 1


class EntryStore:
    """An anonymous, append-only temporary file that holds the content of many entries."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - It lives as long as its entries.
        self.lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self.file.close)

    def append(self, name: str, content: IO[bytes]) -> FileEntry:
        """Copy `content` to the end of the store, and return it as the entry `name`."""
        # `content` may be a view of this store, so the lock is not held while it is read.
        offset = self.size
        while chunk := content.read(1 << 20):
            with self.lock:
                self.file.seek(self.size)
                self.size += self.file.write(chunk)
            _check_unpacked_size(name, self.size)
        self.file.flush()
        return FileEntry(name, self, offset, self.size - offset)


@dataclass(frozen=True)
class FileEntry:
    """A named range of `size` bytes at `offset` in a file or an `EntryStore`."""

    name: str
    container: Path | EntryStore
    offset: int
    size: int

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @contextmanager
    def open_container(self) -> Iterator[IO[bytes]]:
        """Yield the underlying file, for exclusive use."""
        if isinstance(self.container, EntryStore):
            with self.container.lock:
                yield self.container.file
        else:
            with self.container.open("rb") as file:
                yield file

    def open(self) -> IO[bytes]:
        """Return a seekable binary stream of the entry."""
        return io.BufferedReader(_EntryStream(self), 1 << 16)

    def read(self) -> bytes:
        """Return the whole content, which may have at most `MAX_IN_MEMORY_BYTES`."""
        if self.size > MAX_IN_MEMORY_BYTES:
            raise LimitError(
                f"{self.name} has {self.size >> 20} MB; "
                f"the limit is {MAX_IN_MEMORY_BYTES >> 20} MB."
            )
        return self.open().read()

    def read_text(self) -> str:
        """Return the content, decoded as UTF-8."""
        with translate_decoding_errors(self.name):
            return self.read().decode("utf-8-sig")

    def read_json_value(self) -> Any:
        """Return the content, parsed as JSON."""
        content = self.read()
        try:
            return json.loads(content)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.name} is not valid JSON: {error}") from error

    def read_json(self) -> dict[str, Any]:
        """Return the content, which must be one JSON object."""
        content = self.read_json_value()
        if not isinstance(content, dict):
            raise UserError(f"{self.name} must hold a JSON object, got {type(content).__name__}.")
        return content


class _EntryStream(io.RawIOBase):
    """A view of an entry. It holds no file descriptor, so any number can be open."""

    def __init__(self, entry: FileEntry) -> None:
        self._entry = entry
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._entry.size)[whence] + offset)
        return self._position

    def readall(self) -> bytes:
        return self._read_bytes(self._entry.size)

    def readinto(self, buffer: Any) -> int:
        content = self._read_bytes(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _read_bytes(self, max_count: int) -> bytes:
        if self._position >= self._entry.size:
            return b""
        with self._entry.open_container() as file:
            file.seek(self._entry.offset + self._position)
            content = file.read(min(max_count, self._entry.size - self._position))
        self._position += len(content)
        return content


@contextmanager
def translate_decoding_errors(name: str) -> Iterator[None]:
    """Report a UnicodeDecodeError in the file `name` as a UserError."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise UserError(
            f"{name} is not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
        ) from error


def make_file_entry(name: str, path: Path) -> FileEntry:
    """Return the whole file at `path` as the entry `name`."""
    return FileEntry(name, path, 0, path.stat().st_size)


def collect_entries(paths: Sequence[Path], store: EntryStore) -> list[FileEntry]:
    """Return every file under `paths` in natural order, with archives unpacked one level deep."""
    entries: list[FileEntry] = []
    for path in paths:
        for entry in _list_files(path):
            is_archive = entry.name.lower().endswith(ARCHIVE_SUFFIXES)
            entries += unpack_archive(entry, store) if is_archive else [entry]
            _check_file_count(path.name, len(entries))
    return sorted(entries, key=lambda entry: get_natural_sort_key(entry.name))


def get_natural_sort_key(name: str) -> list[str]:
    """Return a sort key that orders 2.npy before 10.npy."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def find_entry(entries: Sequence[FileEntry], *names: str) -> FileEntry | None:
    """Return the least nested entry whose path ends with one of `names`, in any letter case."""
    endings = tuple(f"/{name.lower()}" for name in names)
    matches = [entry for entry in entries if f"/{entry.name.lower()}".endswith(endings)]
    return min(matches, key=lambda entry: len(entry.path.parts), default=None)


def unpack_archive(archive: FileEntry, store: EntryStore) -> list[FileEntry]:
    """Copy the files of a zip, .npz or tarball into `store`. Zip checksums are verified."""
    unpack = _unpack_zip if archive.suffix in (".zip", ".npz") else _unpack_tar
    try:
        return list(unpack(archive, store))
    except _CORRUPTION_ERRORS as error:
        cause = str(error).partition("\n")[0] or "no data"
        raise UserError(
            f"{archive.name} cannot be unpacked. It is corrupt, truncated or not a "
            f"{archive.suffix} file ({cause})."
        ) from error


def check_free_disk_space(subject: str, size_bytes: int) -> None:
    """Raise a LimitError if the temporary directory cannot hold `size_bytes` more."""
    free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    if size_bytes > free_bytes:
        raise LimitError(
            f"{subject} needs {size_bytes / 1e9:.1f} GB, but the temporary directory has "
            f"{free_bytes / 1e9:.1f} GB free. Free some space, or set TMPDIR to another directory."
        )


def _list_files(path: Path) -> Iterator[FileEntry]:
    if not path.exists():
        raise UserError(f"There is no file or directory at {path}.")
    is_directory = path.is_dir()
    for file in path.rglob("*") if is_directory else [path]:
        name = file.relative_to(path).as_posix() if is_directory else file.name
        if file.is_file() and not (is_directory and _is_hidden(name)):
            yield make_file_entry(name, file)


def _unpack_zip(archive: FileEntry, store: EntryStore) -> Iterator[FileEntry]:
    holds_arrays = archive.suffix == ".npz"  # Its member names are array names, not paths.
    with zipfile.ZipFile(archive.open()) as zip_file:
        members = zip_file.infolist()
        size_bytes = sum(member.file_size for member in members)
        _check_file_count(archive.name, len(members))
        _check_unpacked_size(archive.name, size_bytes)
        check_free_disk_space(archive.name, size_bytes)
        for member in members:
            name = member.filename if holds_arrays else _validate_path(archive, member.filename)
            if member.filename.endswith(("/", "\\")) or (_is_hidden(name) and not holds_arrays):
                continue
            if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise UserError(f"{archive.name} is protected by a password. Pack it without one.")
            with zip_file.open(member) as content:
                yield store.append(name, content)


def _unpack_tar(archive: FileEntry, store: EntryStore) -> Iterator[FileEntry]:
    with tarfile.open(fileobj=archive.open()) as tar_file:
        for count, member in enumerate(tar_file, 1):
            _check_file_count(archive.name, count)
            _check_unpacked_size(archive.name, store.size + member.size)
            check_free_disk_space(archive.name, member.size)
            name = _validate_path(archive, member.name)
            if member.issym() or member.islnk():
                raise UserError(
                    f"{archive.name} holds a link, {name}. Pack the files themselves "
                    "(tar --dereference --hard-dereference)."
                )
            content = tar_file.extractfile(member) if member.isfile() else None
            if content and not _is_hidden(name):
                yield store.append(name, content)


def _validate_path(archive: FileEntry, name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise UserError(f"{archive.name} holds {name}, which is outside the archive's root.")
    return str(path)


def _is_hidden(name: str) -> bool:
    """Return whether `name` is metadata of an operating system or an editor."""
    return any(part.startswith((".", "__MACOSX", "~$")) for part in PurePosixPath(name).parts)


def _check_file_count(name: str, count: int) -> None:
    if count > MAX_FILES:
        raise LimitError(f"{name} holds more than the limit of {MAX_FILES:,} files.")


def _check_unpacked_size(name: str, size_bytes: int) -> None:
    if size_bytes > MAX_UNPACKED_BYTES:
        raise LimitError(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB.")
