"""Read arrays in .npy and .npz files a few rows at a time, without unpickling."""

import math
import tokenize
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib import format as npy_format

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.archives import EntryStore, FileEntry, unpack_archive


@dataclass(frozen=True)
class StoredArray:
    """An array on disk. `origin` names it in error messages."""

    origin: str
    entry: FileEntry
    header_bytes: int
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype[np.generic]

    def read(self, rows: Sequence[int] | None = None, *, allow_text: bool = False) -> Array:
        """Return the given `rows` of axis 0, or the whole array."""
        if self.dtype.hasobject:
            raise UserError(
                f"{self.origin} holds pickled Python objects, which are never loaded. Save plain "
                "arrays: pad samples to one length, or write one file for each."
            )
        if self.dtype.kind not in ("biufUS" if allow_text else "biuf"):
            raise UserError(f"{self.origin} holds {self.dtype}, not numbers.")
        if min(self.shape, default=1) < 0 or self.shape[:1] == (0,):
            raise UserError(f"{self.origin} is empty: its shape is {list(self.shape)}.")
        element_count = math.prod(self.shape)
        size_bytes = self.header_bytes + element_count * self.dtype.itemsize
        if size_bytes > self.entry.size:
            raise UserError(
                f"{self.origin} is truncated: it has {self.entry.size:,} of {size_bytes:,} bytes."
            )
        if size_bytes == self.header_bytes:
            flat = np.zeros(element_count, self.dtype)
        else:
            # The mapping is dropped after each read, so that its pages do not stay resident.
            with self.entry.open_container() as file:
                offset = self.entry.offset + self.header_bytes
                flat = np.memmap(file, self.dtype, "r", offset, element_count)
        array = flat.reshape(self.shape, order="F" if self.column_major else "C")
        return np.array(array if rows is None else array[list(rows)], order="C")


def open_stored_arrays(file: FileEntry, store: EntryStore) -> dict[str, StoredArray]:
    """Return the arrays of `file` by name. The array in a .npy file is named by the file's stem."""
    if file.suffix == ".npy":
        return {file.path.stem: _read_header(file, file.name)}
    entries = {entry.name.removesuffix(".npy"): entry for entry in unpack_archive(file, store)}
    if not entries:
        raise UserError(f"{file.name} holds no arrays.")
    return {
        name: _read_header(entry, f"'{name}' in {file.name}") for name, entry in entries.items()
    }


def _read_header(entry: FileEntry, origin: str) -> StoredArray:
    file = entry.open()
    try:
        with warnings.catch_warnings(action="ignore"):
            if npy_format.read_magic(file) == (1, 0):
                header = npy_format.read_array_header_1_0(file)
            else:
                header = npy_format.read_array_header_2_0(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise UserError(f"{origin} is not a NumPy array, or is corrupt.") from error
    return StoredArray(origin, entry, file.tell(), *header)
