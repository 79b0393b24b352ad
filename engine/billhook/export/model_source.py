"""Resolve any model argument to a local ONNX file, with a cached export where one is needed."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from pathlib import Path

import platformdirs

from billhook.errors import UserError
from billhook.graph.hub import is_hub_uri, list_repository_files, locate_model, resolve_hub_uri
from billhook.progress import SILENT, Progress


def resolve_model(
    source: str | Path,
    open_progress: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(SILENT),
) -> Path:
    """Return the ONNX file of `source`: a file, a directory, or an hf:// URI of either.

    A directory's own ONNX file is used if it has one. A checkpoint is exported into the user's
    cache on first use; `open_progress` is called only then.
    """
    if is_hub_uri(source):
        if Path(source).suffix.lower() == ".onnx":
            return locate_model(source)
        return _resolve_repository(str(source), open_progress)
    if not Path(source).is_dir():
        return Path(source)
    return _find_onnx_file(Path(source)) or _export_to_cache(source, open_progress)


def _find_onnx_file(directory: Path) -> Path | None:
    from billhook.export.definition import MODEL_FILE

    files = sorted(directory.glob("*.onnx"))
    if directory / MODEL_FILE in files:
        return directory / MODEL_FILE
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise UserError(f"{directory} has several ONNX files. Name one of them: {names}.")
    return files[0] if files else None


def _resolve_repository(
    uri: str, open_progress: Callable[[], AbstractContextManager[Progress]]
) -> Path:
    try:
        return _export_to_cache(uri, open_progress)
    except UserError as error:
        repository, path = resolve_hub_uri(uri)
        paths = [
            file.path for file in list_repository_files(f"{repository.id}@{repository.commit}")
        ]
        if path in paths:
            return locate_model(uri)  # An ONNX file may have any suffix.
        if not (onnx_paths := [name for name in paths if name.lower().endswith(".onnx")]):
            raise
        raise UserError(
            f"Add the path of one of the ONNX files in {repository.id}: "
            f"{', '.join(onnx_paths)}. It cannot be exported: {error}"
        ) from error


def _export_to_cache(
    source: str | Path, open_progress: Callable[[], AbstractContextManager[Progress]]
) -> Path:
    from filelock import FileLock

    from billhook.export.checkpoint import open_checkpoint
    from billhook.export.definition import MODEL_FILE
    from billhook.export.exporter import export_checkpoint, require_export_extra

    if is_hub_uri(source):
        require_export_extra()  # Before the download.
    checkpoint = open_checkpoint(source)
    cache = platformdirs.user_cache_path("billhook") / "exports"
    directory = cache / _compute_cache_key(checkpoint.directory)
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / MODEL_FILE).is_file():
            require_export_extra()
            shutil.rmtree(directory, ignore_errors=True)  # The remains of an interrupted export.
            with open_progress() as progress:
                export_checkpoint(checkpoint, directory, progress)
    return directory / MODEL_FILE


def _compute_cache_key(directory: Path) -> str:
    """Hash Billhook's version and each checkpoint file's path, size and modification time."""
    files = sorted(
        file
        for pattern in ("*", "*/*")
        for file in directory.glob(pattern)
        if file.suffix in (".json", ".safetensors", ".txt", ".model") and file.is_file()
    )
    identity = [
        (str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files
    ]
    return hashlib.sha256(repr((version("billhook"), identity)).encode()).hexdigest()[:32]
