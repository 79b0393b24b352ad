"""Download models from Hugging Face, by URIs of the form hf://OWNER/REPO[@REVISION]/PATH.onnx."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import platformdirs

from billhook.errors import UserError

SCHEME = "hf://"
LISTING_TIMEOUT_SECONDS = 15

COMPANION_FILES = (
    "config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
)
"""The files that describe a model's classes, preprocessing, tokenizer and pooling."""


@dataclass(frozen=True)
class HubFile:
    """A file of a repository."""

    path: str
    size_bytes: int


@dataclass(frozen=True)
class HubRepository:
    """A model repository at one commit, so that no download mixes two revisions."""

    id: str
    commit: str

    def download_file(self, path: PurePosixPath, directory: Path) -> Path:
        """Download the file at `path` in the repository to the same path under `directory`."""
        if path.is_absolute() or ".." in path.parts:
            raise UserError(f"The file {path} is outside the repository {self.id}.")
        with translate_hub_errors(f"{self.id}/{path}"):
            from huggingface_hub import hf_hub_download

            return Path(
                hf_hub_download(self.id, str(path), revision=self.commit, local_dir=directory)
            )

    def download_matching_files(self, patterns: Sequence[str]) -> Path:
        """Download the files that match glob `patterns` into huggingface_hub's cache.

        Return the directory of the commit in that cache.
        """
        with translate_hub_errors(self.id):
            from huggingface_hub import snapshot_download

            return Path(
                snapshot_download(self.id, revision=self.commit, allow_patterns=list(patterns))
            )


def is_hub_uri(source: str | Path) -> bool:
    """Return whether `source` is a string with the hf:// scheme."""
    return isinstance(source, str) and source.startswith(SCHEME)


def resolve_hub_uri(uri: str) -> tuple[HubRepository, str]:
    """Return the repository of `uri` at its revision's commit, and the path in it ("" if none).

    Offline, the revision resolves to the commit that it had at the last download.
    """
    repository, revision, path = _parse_hub_uri(uri)
    with translate_hub_errors(repository + (f"@{revision}" if revision else "")):
        from huggingface_hub import resolve_revision

        commit = resolve_revision(repository, revision=revision).resolved
    return HubRepository(repository, commit), path


def locate_model(source: str | Path) -> Path:
    """Return the local path of the ONNX file `source`, after a download if it is an hf:// URI."""
    if not is_hub_uri(source):
        return Path(source)
    repository, path = resolve_hub_uri(str(source))
    if not path:
        files = list_onnx_files(f"{repository.id}@{repository.commit}")
        choices = ", ".join(file.path for file in files) or "it has none, so export it first"
        raise UserError(f"Add the path of one of the ONNX files in {repository.id}: {choices}.")
    directory = platformdirs.user_cache_path("billhook") / "hub" / repository.id / repository.commit
    return _download_model_files(repository, PurePosixPath(path), directory)[0]


def list_repository_files(repository: str) -> tuple[HubFile, ...]:
    """Return all files of `repository`, given as OWNER/REPO[@REVISION]."""
    repository_id, revision, _ = _parse_hub_uri(SCHEME + repository)
    with translate_hub_errors(repository):
        from huggingface_hub import HfApi

        info = HfApi().model_info(
            repository_id, revision=revision, files_metadata=True, timeout=LISTING_TIMEOUT_SECONDS
        )
    return tuple(HubFile(file.rfilename, file.size or 0) for file in info.siblings or [])


def list_onnx_files(repository: str) -> tuple[HubFile, ...]:
    """Return the ONNX files of `repository`, given as OWNER/REPO[@REVISION]."""
    files = list_repository_files(repository)
    return tuple(file for file in files if file.path.lower().endswith(".onnx"))


def download_model(repository: str, path: str, directory: Path) -> list[Path]:
    """Download the ONNX file at `path` in `repository` (OWNER/REPO[@REVISION]) under `directory`.

    Return the model's file, its external data, and the `COMPANION_FILES` that the repository has.
    Those are written to the model's directory, wherever the repository keeps them.
    """
    resolved, _ = resolve_hub_uri(SCHEME + repository)
    return _download_model_files(resolved, PurePosixPath(path), directory)


def _parse_hub_uri(uri: str) -> tuple[str, str | None, str]:
    """Return the repository id, the revision and the path."""
    with translate_hub_errors(uri):
        from huggingface_hub import parse_hf_uri
    try:
        parsed = parse_hf_uri(uri)
    except ValueError as error:
        raise UserError(f"{uri} is not of the form hf://OWNER/REPO[@REVISION][/PATH].") from error
    if parsed.type != "model":
        raise UserError(f"{uri} names a {parsed.type}; expected a model repository.")
    return parsed.id, parsed.revision, parsed.path_in_repo


def _download_model_files(
    repository: HubRepository, path: PurePosixPath, directory: Path
) -> list[Path]:
    from billhook.graph.proto import get_external_locations, read_proto

    model_path = repository.download_file(path, directory)
    data_paths = [
        repository.download_file(path.parent / location, directory)
        for location in get_external_locations(read_proto(model_path))
    ]
    companion_paths = _download_companions(repository, path, model_path.parent)
    uri_paths = _record_float_original(repository, path, model_path)
    return [model_path, *data_paths, *companion_paths, *uri_paths]


def _record_float_original(
    repository: HubRepository, path: PurePosixPath, model_path: Path
) -> list[Path]:
    """If `path` is named like a quantized file, store the URI of its float original beside it."""
    from billhook.graph import dynamic_quantization

    uri_path = dynamic_quantization.get_original_uri_path(model_path)
    if dynamic_quantization.QUANTIZED_SUFFIX.search(path.stem) and not uri_path.exists():
        files = list_onnx_files(f"{repository.id}@{repository.commit}")
        original = dynamic_quantization.select_float_original(str(path), (f.path for f in files))
        uri_path.write_text(f"{SCHEME}{repository.id}/{original}" if original else "", "utf-8")
    return [uri_path] if uri_path.exists() else []


def _download_companions(
    repository: HubRepository, model_path: PurePosixPath, directory: Path
) -> list[Path]:
    """Copy each companion file from the nearest parent of `model_path` that has it."""
    names = (*COMPANION_FILES, "README.md")  # huggingface_hub warns if no pattern matches.
    snapshot = repository.download_matching_files(
        [glob.escape(str(parent / name)) for parent in model_path.parents for name in names]
    )
    paths = []
    for name in COMPANION_FILES:
        candidates = (snapshot / parent / name for parent in model_path.parents)
        if source := next(filter(Path.is_file, candidates), None):
            paths.append(directory / name)
            if not paths[-1].exists():
                paths[-1].parent.mkdir(exist_ok=True)
                shutil.copyfile(source, paths[-1])
    return paths


@contextmanager
def translate_hub_errors(subject: str) -> Iterator[None]:
    """Raise a UserError that names `subject` for any failure of huggingface_hub in the block."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        yield
    except Exception as error:  # The client propagates the exceptions of its HTTP library.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            reason = "it does not exist, or it is private and needs HF_TOKEN."
        else:
            reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot get {subject} from Hugging Face: {reason}") from error
