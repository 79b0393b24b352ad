"""Sort the files of a mixed upload into a model, its companion files and samples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from billhook.errors import UserError
from billhook.samples.file_roles import CLASS_LIST_FILES, COMPANION_FILES, FileRole, classify_files
from billhook.store.external_data import find_external_data
from billhook.store.files import list_files, move_file

# Files that repositories and operating systems add, in formats that could also hold samples.
_METADATA_STEMS = ("license", "licence", "notice", "readme", "requirements")


@dataclass(frozen=True)
class SortedUpload:
    """Three directories of which any may be empty, and the files that went into none."""

    model_directory: Path
    companion_directory: Path
    sample_directory: Path
    model_name: str | None
    title: str
    """A name for a new project: the model's, or its directory's if that one is generic."""
    ignored: tuple[str, ...]


@dataclass(frozen=True)
class _ModelFiles:
    name: str
    root: PurePosixPath
    files: dict[str, str]
    """Paths relative to `root`, by their paths in the upload."""


def find_checkpoint_directory(directory: Path) -> Path | None:
    """Return the directory of a safetensors checkpoint, if `directory` has one and no ONNX file."""
    names = [PurePosixPath(file.name) for file in list_files(directory)]
    if any(name.suffix.lower() == ".onnx" for name in names):
        return None
    roots = [name.parent for name in names if name.name in ("config.json", "modules.json")]
    weights = [name for name in names if name.suffix == ".safetensors"]
    roots = [root for root in roots if any(name.is_relative_to(root) for name in weights)]
    return directory / min(roots, key=lambda root: len(root.parts)) if roots else None


def sort_upload(source: Path, target: Path) -> SortedUpload:
    """Move the files below `source` into three new directories below `target`."""
    paths = {file.name: source / file.name for file in list_files(source)}
    roles = classify_files({name: path for name, path in paths.items() if not _is_metadata(name)})
    model = _find_onnx_model(source, roles) or _find_checkpoint(source, roles)
    roles = {name: role for name, role in roles.items() if not (model and name in model.files)}
    has_samples = "samples" in roles.values()
    companions = _find_companions(model.root, roles, has_samples) if model else {}
    # A dataset gets every other file, exactly as if the samples had been uploaded alone.
    samples = {
        name: name
        for name in roles
        if has_samples and name not in companions and not _is_weight_file(name)
    }
    result = SortedUpload(
        model_directory=target / "model",
        companion_directory=target / "companions",
        sample_directory=target / "samples",
        model_name=model.name if model else None,
        title=_make_title(model) if model else "",
        ignored=tuple(
            sorted(paths.keys() - {*(model.files if model else ()), *companions, *samples})
        ),
    )
    for directory, new_names in (
        (result.model_directory, model.files if model else {}),
        (result.companion_directory, companions),
        (result.sample_directory, samples),
    ):
        directory.mkdir(mode=0o700)
        for name, new_name in new_names.items():
            move_file(paths[name], directory, new_name)
    return result


def _make_title(model: _ModelFiles) -> str:
    stem = model.name.removesuffix(".onnx").removesuffix(".safetensors")
    names = (stem, *reversed(model.root.parts))
    return next((name for name in names if name.lower() not in ("model", "onnx", "")), "Model")


def _is_metadata(name: str) -> bool:
    path = PurePosixPath(name.lower())
    is_hidden = any(part.startswith(".") or part == "__macosx" for part in path.parts)
    return is_hidden or (path.stem in _METADATA_STEMS and path.suffix in ("", ".md", ".txt"))


def _is_weight_file(name: str) -> bool:
    suffixes = (".bin", ".ckpt", ".h5", ".msgpack", ".ot", ".pt", ".pth", ".safetensors")
    return name.lower().endswith(suffixes)


def _make_relative(names: Iterable[str], root: PurePosixPath) -> dict[str, str]:
    """Map each of `names` that is below `root` to its path relative to `root`."""
    paths = (path for path in map(PurePosixPath, names) if path.is_relative_to(root))
    return {str(path): str(path.relative_to(root)) for path in paths}


def _find_onnx_model(source: Path, roles: Mapping[str, FileRole]) -> _ModelFiles | None:
    names = sorted(name for name in roles if name.lower().endswith(".onnx"))
    if len(names) > 1:
        raise UserError(
            f"The upload has {len(names)} ONNX files: {', '.join(names[:10])}. "
            "Upload one of them, with its data files."
        )
    if not names and not find_checkpoint_directory(source):
        # A model in another format, or without its suffix: its job reads or identifies it.
        unknown = [name for name, role in roles.items() if role == "model"]
        names = unknown if len(roles) == 1 else list(filter(_is_weight_file, unknown))
    if len(names) != 1:
        return None
    path = PurePosixPath(names[0])
    data_paths = find_external_data(source / path)
    names += (name for name in roles if source / name in data_paths)
    return _ModelFiles(path.name, path.parent, _make_relative(names, path.parent))


def _find_checkpoint(source: Path, roles: Mapping[str, FileRole]) -> _ModelFiles | None:
    directory = find_checkpoint_directory(source)
    if directory is None:
        return None
    root = PurePosixPath(directory.relative_to(source).as_posix())
    names = (
        name
        for name, role in roles.items()
        if name.endswith((".safetensors", ".safetensors.index.json", ".model"))
        or (role == "companion" and not _is_class_list(name))
    )
    return _ModelFiles(root.name or "model.safetensors", root, _make_relative(names, root))


def _find_companions(
    model_root: PurePosixPath, roles: Mapping[str, FileRole], has_samples: bool
) -> dict[str, str]:
    """Find the companion files beside the model, or beside its onnx directory."""
    names = [name for name in roles if not (has_samples and _is_class_list(name))]
    roots = [model_root.parent, model_root] if model_root.name == "onnx" else [model_root]
    nearest = {
        new_name: name
        for root in roots
        for name, new_name in _make_relative(names, root).items()
        if new_name in COMPANION_FILES
    }
    return {name: new_name for new_name, name in nearest.items()}


def _is_class_list(name: str) -> bool:
    return PurePosixPath(name).name.lower() in CLASS_LIST_FILES
