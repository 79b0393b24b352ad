"""Stores arrays in memory up to a budget, and in temporary files beyond it."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import numpy as np

DEFAULT_MEMORY_BYTES = 2 * 2**30


class CachedArray:
    """A handle to a stored array. Its memory or file is released with the last reference."""

    def __init__(self, load: Callable[[], np.ndarray], release: Callable[[], None]) -> None:
        self.load = load
        weakref.finalize(self, release)


class SpillCache:
    """Thread-safe. Its directory is deleted when the cache and all its handles are released."""

    def __init__(self, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        self._free_bytes = memory_bytes
        # Reentrant, as the garbage collector may release an array in the middle of `store`.
        self._lock = threading.RLock()

    def store(self, array: np.ndarray) -> CachedArray:
        """Keep `array` itself if it fits the budget or is not numeric, and else a file of it."""
        size = array.nbytes
        with self._lock:
            if size <= self._free_bytes or array.dtype.kind not in "biuf":
                self._free_bytes -= size
                return CachedArray(lambda: array, lambda: self._release_bytes(size))
            path = self.directory / f"{uuid4().hex}.npy"
        np.save(path, array)
        return CachedArray(lambda: np.load(path), lambda: self._delete_file(path))

    @cached_property
    def directory(self) -> Path:
        """The temporary directory, created on first use."""
        directory = tempfile.TemporaryDirectory(prefix="billhook-")
        weakref.finalize(self, directory.cleanup)
        return Path(directory.name)

    def _release_bytes(self, size: int) -> None:
        with self._lock:
            self._free_bytes += size

    def _delete_file(self, path: Path) -> None:
        # A method, so that each handle keeps the cache, and thus its directory, alive.
        path.unlink(missing_ok=True)
