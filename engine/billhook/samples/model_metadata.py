"""Collect what a model's companion files and ONNX metadata say about its outputs."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from billhook.errors import FieldError, UserError
from billhook.graph.proto import CLASS_LABELS_KEY
from billhook.samples.archives import FileEntry, find_entry
from billhook.samples.file_roles import CLASS_LIST_FILES, POOLING_FILE
from billhook.schemas.sample_settings import Pooling, SampleSettings

EMBEDDING_NAME = re.compile(r"embed|hidden|pooler|feature|latent|encoding", re.I)
CTC_BLANK = "<blank>"

_POOLING_MODES: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",  # It differs only in length, which cosine disregards.
    "cls": "cls",
    "cls_token": "cls",
    "lasttoken": "last_token",
    "max": "max",
    "max_tokens": "max",
}


@dataclass(frozen=True)
class OutputConfig:
    """`class_names` are in the order of the model's output, and come from `class_origin`."""

    class_names: tuple[str, ...] = ()
    class_origin: str = ""
    pooling: Pooling | None = None
    is_multi_label: bool = False
    normalizes_embeddings: bool = False  # They are scaled to length 1 after `pooling`.

    def get_class_name(self, index: int) -> str:
        """Return the name of class `index`, or the index itself if it has no name."""
        return self.class_names[index] if 0 <= index < len(self.class_names) else str(index)


def read_output_config(
    model: ir.Model, entries: Sequence[FileEntry], settings: SampleSettings
) -> OutputConfig:
    """Return the metadata in `settings`, else in `entries`, else in the model itself."""
    config = read_optional_config(entries, "config.json")
    modules = find_entry(entries, "modules.json")
    names, origin = _find_class_names(model, entries, settings, config)
    return OutputConfig(
        names,
        origin,
        settings.pooling or _read_pooling(read_optional_config(entries, POOLING_FILE)),
        config.get("problem_type") == "multi_label_classification",
        modules is not None and b".Normalize" in modules.read(),
    )


def read_optional_config(entries: Sequence[FileEntry], name: str) -> dict[str, Any]:
    """Return the JSON object in the file `name`, or {}: any program may have left such a file."""
    with suppress(UserError):
        if entry := find_entry(entries, name):
            return entry.read_json()
    return {}


def _find_class_names(
    model: ir.Model, entries: Sequence[FileEntry], settings: SampleSettings, config: dict[str, Any]
) -> tuple[tuple[str, ...], str]:
    if settings.class_names:
        return settings.class_names, "the class names given"
    if listing := find_entry(entries, *CLASS_LIST_FILES):
        lines = listing.read_text().splitlines()  # In an alphabet, one space is a class.
        return tuple(
            line.strip() or line for line in lines if line.strip() or line == " "
        ), listing.name
    if names := _list_indexed_names(config.get("id2label")):
        return names, "config.json"
    if isinstance(config.get("label_names"), list):  # timm
        return tuple(map(str, config["label_names"])), "config.json"
    if any(str(name).endswith("ForCTC") for name in config.get("architectures") or ()):
        vocabulary = read_optional_config(entries, "vocab.json")
        return _list_indexed_names(
            {str(index): name for name, index in vocabulary.items()}
        ), "vocab.json"
    if zipmap_labels := json.loads(model.metadata_props.get(CLASS_LABELS_KEY, "{}")):
        return tuple(map(str, next(iter(zipmap_labels.values())))), "the model's ZipMap"
    if characters := model.metadata_props.get("character"):  # PP-OCR adds a blank and a space.
        return (CTC_BLANK, *characters.splitlines(), " "), "the model's metadata"
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        names = _list_indexed_names(ast.literal_eval(model.metadata_props.get("names", "")))
    return names, "the model's metadata"  # As Ultralytics writes it.


def _list_indexed_names(names_by_index: object) -> tuple[str, ...]:
    if not isinstance(names_by_index, dict):
        return ()
    by_key = {str(index): str(name) for index, name in names_by_index.items()}
    names = tuple(by_key.get(str(index), str(index)) for index in range(len(by_key)))
    return () if all(name.startswith("LABEL_") for name in names) else names


def _read_pooling(config: dict[str, Any]) -> Pooling | None:
    """Read the pooling module of sentence-transformers, in its current or its earlier format."""
    modes = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, is_set in config.items()
        if is_set is True
        if key.startswith("pooling_mode_")
    ]
    mode = "+".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    if mode and mode not in _POOLING_MODES:
        raise FieldError(
            "pooling",
            f"{POOLING_FILE} has the pooling mode '{mode}'; expected mean, cls, lasttoken or max. "
            "Export the model with its pooling, or choose one.",
        )
    return _POOLING_MODES.get(mode)
