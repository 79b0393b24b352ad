"""Disk space set aside so that a delete can commit when the disk is full."""

import contextlib
import os
import shutil
from pathlib import Path

RESERVE_BYTES = 8 << 20


class DiskReserve:
    """A placeholder file. SQLite must append to its write-ahead log even to delete rows."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def allocate(self) -> None:
        """Create the file if it is missing and twice its size is free."""
        if self._path.exists() or shutil.disk_usage(self._path.parent).free < 2 * RESERVE_BYTES:
            return
        try:
            # Random bytes, because a compressing file system would not allocate zeros.
            self._path.write_bytes(os.urandom(1 << 20) * (RESERVE_BYTES >> 20))
        except OSError:
            self.release()

    def release(self) -> None:
        """Delete the file, which frees its space."""
        with contextlib.suppress(OSError):
            self._path.unlink()
