"""Content-addressed file storage.

A bundle is a set of files that belong together, such as a model and its external data. It is one
directory that keeps the files' own names, so the engine reads it in place. The directory's name is
the digest of those names and contents. Bundles are written in the scratch directory and published
by an atomic rename.
"""

import contextlib
import errno
import hashlib
import json
import ntpath
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from billhook.errors import UserError

BUNDLE_DIRECTORY = "files"
SCRATCH_DIRECTORY = "scratch"
CHECKPOINT_DIRECTORY = "checkpoints"
QUARANTINE_DIRECTORY = "quarantine"
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

MAX_PATH_DEPTH = 32
MAX_PATH_BYTES = 1000
MAX_NAME_BYTES = 255
_IS_WINDOWS = os.name == "nt"


class DiskFullError(UserError):
    """The disk has less free space than a request needs."""


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int


@dataclass(frozen=True)
class Bundle:
    digest: str
    files: tuple[StoredFile, ...]


def validate_file_name(name: str) -> str:
    """Return a client's file name as a relative POSIX path that cannot leave its directory.

    The name is never sanitized, because a model refers to its external data by name.
    """
    parts = [part for part in name.replace("\\", "/").split("/") if part != "."]
    if (
        not 0 < len(parts) <= MAX_PATH_DEPTH
        or len(name.encode(errors="replace")) > MAX_PATH_BYTES
        or any(part in ("", "..") for part in parts)
        or any(len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in parts)
        or any(ord(character) < 32 or 0xD800 <= ord(character) < 0xE000 for character in name)
        or (_IS_WINDOWS and (":" in name or ntpath.isreserved(name)))
    ):
        raise UserError(
            f"The file name {name[:200]!r} cannot be used. Give a relative path without '..', "
            f"reserved names or control characters, of at most {MAX_NAME_BYTES} bytes in each part."
        )
    return "/".join(parts)


def create_file(directory: Path, name: str) -> Path:
    """Create an empty file with a client's `name` below `directory`. It must not exist yet."""
    path = directory / validate_file_name(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    except FileExistsError, NotADirectoryError:
        raise UserError(f"Two of the files have the name {name!r}.") from None
    return path


def move_file(source: Path, directory: Path, name: str) -> None:
    """Move `source` to the new relative path `name` below `directory`."""
    source.replace(create_file(directory, name))


def list_files(directory: Path) -> tuple[StoredFile, ...]:
    """List all files below `directory`, sorted by their path components."""
    relative_paths = (path.relative_to(directory) for path in directory.rglob("*"))
    return tuple(
        StoredFile(path.as_posix(), (directory / path).stat().st_size)
        # Windows paths compare case-insensitively, which would change the digest.
        for path in sorted(relative_paths, key=lambda path: path.parts)
        if (directory / path).is_file()
    )


def hash_and_sync_directory(directory: Path) -> Bundle:
    """Compute the bundle digest of a finished directory, and flush its files to disk."""
    files = list_files(directory)
    hashes = {}
    for file in files:
        with (directory / file.name).open("r+b") as stream:  # Windows flushes only for writers.
            hashes[file.name] = hashlib.file_digest(stream, "sha256").hexdigest()
            os.fsync(stream.fileno())
    for parent in {(directory / file.name).parent for file in files}:
        _sync_directory(parent)
    return Bundle(hashlib.sha256(json.dumps(hashes).encode()).hexdigest(), files)


def _sync_directory(directory: Path) -> None:
    if _IS_WINDOWS:  # It cannot open a directory, and NTFS journals directory entries.
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class FileStore:
    """The bundles, scratch files and job checkpoints below one root directory."""

    def __init__(self, root: Path) -> None:
        self._bundles = root / BUNDLE_DIRECTORY
        self._quarantine = root / QUARANTINE_DIRECTORY
        self.scratch = root / SCRATCH_DIRECTORY
        self.checkpoints = root / CHECKPOINT_DIRECTORY
        for directory in (self._bundles, self.scratch, self.checkpoints):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def get_directory(self, digest: str) -> Path:
        """Return the directory of a bundle."""
        return self._bundles / digest

    def list_digests(self) -> set[str]:
        """Return the digests of all published bundles."""
        return {directory.name for directory in self._bundles.iterdir()}

    def list_checkpoints(self) -> set[str]:
        """Return the ids of the items whose jobs have a checkpoint."""
        return {directory.name for directory in self.checkpoints.iterdir()}

    def check_free_space(self, byte_count: int) -> None:
        """Raise `DiskFullError` unless `byte_count` more bytes fit on the disk."""
        free_bytes = shutil.disk_usage(self.scratch).free
        if byte_count > free_bytes:
            raise DiskFullError(
                f"The request needs {byte_count:,} bytes, and the server's disk has "
                f"{free_bytes:,} free. Delete projects or results to free space."
            )

    @contextlib.contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        """Yield a new scratch directory, and delete it afterwards unless it was published."""
        directory = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def publish(self, directory: Path, digest: str) -> None:
        """Make a hashed scratch `directory` the bundle `digest`, unless that exists."""
        if not self.get_directory(digest).exists():
            directory.rename(self.get_directory(digest))
            _sync_directory(self._bundles)

    def unpublish(self, digests: Iterable[str], checkpoints: Iterable[str] = ()) -> list[Path]:
        """Move bundles and checkpoints to scratch, and return the paths to remove.

        A rename is fast, works on a full disk and never leaves a partial bundle.
        """
        directories = [
            *map(self.get_directory, digests),
            *(self.checkpoints / item_id for item_id in checkpoints),
        ]
        moved = []
        for directory in directories:
            # Windows cannot rename a directory with open files. The next collection retries.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                moved.append(directory.rename(self.scratch / secrets.token_hex()))
        return moved

    def quarantine_bundle(self, digest: str) -> Path:
        """Move a bundle to the quarantine directory, from which nothing is ever deleted."""
        self._quarantine.mkdir(mode=0o700, exist_ok=True)
        target = self._quarantine / digest
        if target.exists():
            target = self._quarantine / f"{digest}-{secrets.token_hex(4)}"
        return self.get_directory(digest).rename(target)

    def restore_bundle(self, digest: str) -> None:
        """Publish a quarantined bundle again, if there is one with `digest`."""
        if (self._quarantine / digest).is_dir():
            self.publish(self._quarantine / digest, digest)

    def clear_scratch(self) -> None:
        """Delete the remains of unfinished uploads and jobs."""
        remove_directories(self.scratch.iterdir())


def remove_directories(directories: Iterable[Path]) -> None:
    """Delete each directory tree, ignoring errors."""
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
