"""Classify files by name as model, samples or companion. Imports only the standard library."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

FileRole = Literal["model", "samples", "companion"]

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARRAY_SUFFIXES = (".npz", ".npy")
AUDIO_SUFFIXES = (".wav", ".flac")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
# These hold samples too, but also licences, logs and configuration.
GENERIC_SUFFIXES = (".json", ".txt")

CLASS_LIST_FILES = ("classes.txt", "class_names.txt")
POOLING_FILE = "1_Pooling/config.json"
COMPANION_FILES = (
    *CLASS_LIST_FILES,
    POOLING_FILE,
    "added_tokens.json",
    "config.json",
    "config_sentence_transformers.json",
    "generation_config.json",
    "merges.txt",
    "modules.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_bert_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
)
"""Files that describe a model's inputs and outputs, by their paths in a model repository."""

_SAMPLE_SUFFIXES = (
    *ARCHIVE_SUFFIXES,
    *ARRAY_SUFFIXES,
    *AUDIO_SUFFIXES,
    *IMAGE_SUFFIXES,
    *TABLE_SUFFIXES,
    *GENERIC_SUFFIXES,
)
_WEIGHT_SUFFIXES = (".onnx", ".safetensors")


def classify_files(files: Mapping[str, Path]) -> dict[str, FileRole]:
    """Return the role of each file in `files`, which maps a relative name to a local path.

    A zip is a model if it contains one. A file of unknown type belongs to the model, because
    external data files have arbitrary names.
    """
    return {name: _classify_file(name, path) for name, path in files.items()}


def is_companion(name: str) -> bool:
    """Return whether the file `name` is a tokenizer, a configuration or a list of classes."""
    return name.rpartition("/")[2].lower() in COMPANION_FILES


def _classify_file(name: str, path: Path) -> FileRole:
    name = name.lower()
    if is_companion(name):
        return "companion"
    if name.endswith(".safetensors.index.json") or (name.endswith(".zip") and _has_model(path)):
        return "model"
    return "samples" if name.endswith(_SAMPLE_SUFFIXES) else "model"


def _has_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.lower().endswith(_WEIGHT_SUFFIXES) for name in archive.namelist())
    except zipfile.BadZipFile:
        return False  # The sample reader reports the corrupt archive.
