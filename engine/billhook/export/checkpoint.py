"""Locate a checkpoint, identify its library, and reject pickles and remote code."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from billhook.errors import UserError
from billhook.graph.checkpoints import PICKLE_SUFFIXES
from billhook.graph.hub import HubRepository, is_hub_uri, resolve_hub_uri

Library = Literal["transformers", "sentence-transformers", "timm"]

WEIGHT_PATTERNS = ("model.safetensors", "model-*-of-*.safetensors")
CONFIGURATION_PATTERNS = (
    "*config*.json",
    "modules.json",
    "model.safetensors.index.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "normalizer.json",
    "vocab.*",
    "merges.txt",
    "*.model",
)


@dataclass(frozen=True)
class PretrainedCheckpoint:
    """A local directory with a model's configuration and safetensors weights."""

    name: str
    """The directory or the hf:// URI with its commit, for messages."""
    directory: Path
    library: Library
    config: dict[str, Any]
    """The contents of config.json."""


def open_checkpoint(source: str | Path) -> PretrainedCheckpoint:
    """Validate the directory `source`, after a download if it is hf://OWNER/REPO[@REVISION]."""
    if is_hub_uri(source):
        repository, path = resolve_hub_uri(str(source))
        name = f"hf://{repository.id}@{repository.commit}/{path}".rstrip("/")
        directory = _download_checkpoint(repository, PurePosixPath(path))
    else:
        name, directory = str(source), Path(source)
        if not directory.is_dir():
            raise UserError(
                f"{source} is not a directory. Expected hf://OWNER/REPO, or a directory with "
                "config.json and model.safetensors."
            )
    if not any(any(directory.glob(pattern)) for pattern in WEIGHT_PATTERNS):
        raise UserError(
            f"{name} has no model.safetensors. Pickles ({', '.join(PICKLE_SUFFIXES)}) are never "
            "loaded, because they can run code: save the model with save_pretrained() first."
        )
    config = read_json(directory / "config.json", dict)
    if quantization := config.get("quantization_config"):
        raise UserError(
            f"{name} is quantized (quantization_config={str(quantization)[:80]}). "
            "Export the float original."
        )
    library = _identify_library(directory, config)
    _validate_weight_files(directory, config, library)
    return PretrainedCheckpoint(name, directory, library, config)


def read_json[T](path: Path, expected_type: type[T]) -> T:
    """Parse the JSON file at `path`, whose top-level value must be of `expected_type`."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise UserError(f"The checkpoint has no {path.name}.") from error
    except ValueError as error:
        raise UserError(f"{path.name} is not valid JSON: {error}") from error
    if not isinstance(document, expected_type):
        raise UserError(
            f"{path.name} holds a {type(document).__name__}; expected a {expected_type.__name__}."
        )
    return document


def _download_checkpoint(repository: HubRepository, path: PurePosixPath) -> Path:
    if ".." in path.parts:
        raise UserError(f"The directory {path} is outside the repository {repository.id}.")
    patterns = [str(path / pattern) for pattern in (*CONFIGURATION_PATTERNS, *WEIGHT_PATTERNS)]
    directory = repository.download_matching_files(patterns) / path
    if module_paths := [module for module in _read_module_paths(directory) if module]:
        repository.download_matching_files(
            [str(path / module / "model.safetensors") for module in module_paths] + patterns
        )
    return directory


def _read_module_paths(directory: Path) -> list[str]:
    """Return the subdirectory of each sentence-transformers module, "" for the root."""
    if not (directory / "modules.json").is_file():
        return []
    paths = []
    for module in read_json(directory / "modules.json", list):
        match module:
            case {"type": str(class_path), "path": str(path)}:
                if not class_path.startswith("sentence_transformers."):
                    raise UserError(
                        f"modules.json names the class {class_path}, which is not part of "
                        "sentence-transformers. Remote code is never run."
                    )
                if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
                    raise UserError(f"modules.json names {path}, which is outside the checkpoint.")
                paths.append(path)
            case _:
                raise UserError(f"modules.json has the entry {module!r}; expected type and path.")
    return paths


def _identify_library(directory: Path, config: dict[str, Any]) -> Library:
    if "pretrained_cfg" in config and "architecture" in config:
        return "timm"
    module_paths = _read_module_paths(directory)
    # A lone Transformer module, as in a cross-encoder, is a plain transformers model.
    if len(module_paths) < 2:
        return "transformers"
    for path in filter(None, module_paths):
        _validate_module(directory / path)
    return "sentence-transformers"


def _validate_weight_files(directory: Path, config: dict[str, Any], library: Library) -> None:
    """Reject the configurations under which a library would read another file as the weights."""
    if library == "timm" and not (directory / "model.safetensors").is_file():
        raise UserError("A timm checkpoint must have its weights in one model.safetensors.")
    names = [config.get("transformers_weights", "model.safetensors")]
    if (index_path := directory / "model.safetensors.index.json").is_file():
        weight_map = read_json(index_path, dict).get("weight_map")
        names += weight_map.values() if isinstance(weight_map, dict) else [weight_map]
    for name in map(str, names):
        if Path(name).name != name or not name.endswith(
            (".safetensors", ".safetensors.index.json")
        ):
            raise UserError(
                f"The checkpoint names the weight file {name}; expected a .safetensors file in its "
                "own directory."
            )


def _validate_module(directory: Path) -> None:
    pickles = [file for file in directory.rglob("*") if file.suffix in PICKLE_SUFFIXES]
    for file in pickles:
        if not file.with_name("model.safetensors").is_file():
            raise UserError(
                f"The module {directory.name} has only the pickle {file.name}, which is never "
                "loaded. Save the model again with SentenceTransformer.save()."
            )
    if (directory / "config.json").is_file():
        activation = read_json(directory / "config.json", dict).get("activation_function")
        if activation and not str(activation).startswith("torch.nn."):
            raise UserError(
                f"The module {directory.name} names the activation {activation}; expected a class "
                "of torch.nn. Remote code is never run."
            )
