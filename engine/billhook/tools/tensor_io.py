"""Store the tensors of several runs in one .npz file, as `name`, `name@1`, `name@2`..."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from billhook import limits
from billhook.errors import UserError
from billhook.graph.inputs import Feed


def save_runs(runs: Sequence[Feed], path: Path) -> None:
    """Write the inputs or outputs of `runs` to `path`."""
    for name, array in runs[0].items():
        if not isinstance(array, np.ndarray):
            raise UserError(f"{name} is not a tensor, so it cannot be saved.")
    with zipfile.ZipFile(path, "w") as archive:
        for index, run in enumerate(runs):
            for name, array in run.items():
                key = f"{name}@{index}" if index else name
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(str) if array.dtype.kind == "O" else array)


def load_runs(path: Path) -> list[Feed]:
    """Read a file that `save_runs` wrote, or any .npz file as one run."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.require_within(size, limits.MAX_TENSOR_BYTES, path.name, "bytes")
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path.name} as an .npz file of arrays: {error}") from error
    names = [key for key in arrays if key.rpartition("@")[0] not in arrays]
    if not names:
        raise UserError(f"{path.name} holds no arrays.")
    runs = [{name: arrays[name] for name in names}]
    while all(f"{name}@{len(runs)}" in arrays for name in names):
        runs.append({name: arrays[f"{name}@{len(runs)}"] for name in names})
    return runs
