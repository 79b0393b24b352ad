"""Open a dataset: choose the reader for the model's inputs, and validate the samples."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.inputs import get_output_specs
from billhook.graph.ort_session import make_reference_runner
from billhook.samples import file_roles
from billhook.samples.archives import (
    EntryStore,
    FileEntry,
    collect_entries,
    find_entry,
    make_file_entry,
)
from billhook.samples.arrays import open_arrays
from billhook.samples.audio import accepts_audio, open_audio
from billhook.samples.batch_detection import detect_batching
from billhook.samples.dataset import Dataset, MetricFunction
from billhook.samples.features import accepts_features, open_features
from billhook.samples.image_encoder import accepts_images
from billhook.samples.images import open_images
from billhook.samples.inputs import get_sample_input_specs, get_static_shape
from billhook.samples.model_metadata import read_output_config
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import SampleSource
from billhook.samples.text import open_text
from billhook.samples.text_encoder import accepts_text
from billhook.schemas.sample_settings import DEFAULT_SETTINGS, SampleSettings

_DOCUMENTATION_NAME = re.compile(r"readme|licen[cs]e|notice|dataset_info|requirements", re.I)


def open_dataset(
    paths: Path | Sequence[Path],
    model: ir.Model,
    settings: SampleSettings = DEFAULT_SETTINGS,
    companions: Mapping[str, Path] | None = None,
    nearby: Sequence[Path] = (),
    metric_function: MetricFunction | None = None,
) -> Dataset:
    """Return the samples in the files, directories and archives at `paths`.

    A companion file, such as tokenizer.json or config.json, is taken from `companions` by that
    name, or else from among the samples, or else from the first `nearby` directory that has it.
    `metric_function` replaces the task's metric.
    """
    context = create_reader_context(paths, model, settings, companions, nearby)
    source = _open_source(context)
    if not settings.use_labels:
        source = _remove_labels(source)
    return build_dataset(source, model, context, metric_function)


def create_reader_context(
    paths: Path | Sequence[Path],
    model: ir.Model,
    settings: SampleSettings,
    companions: Mapping[str, Path] | None = None,
    nearby: Sequence[Path] = (),
) -> ReaderContext:
    """List the files at `paths` with their companions. See `open_dataset` for the parameters."""
    specs, store = get_sample_input_specs(model, raw_pixels=settings.preset == "raw"), EntryStore()
    entries = collect_entries([paths] if isinstance(paths, Path) else paths, store)
    for name, path in (companions or {}).items():
        entries = [entry for entry in entries if entry.path.name.lower() != name]
        entries.append(make_file_entry(name, path))
    companion_entries = [entry for entry in entries if file_roles.is_companion(entry.name)]
    for name in [
        name for name in file_roles.COMPANION_FILES if not find_entry(companion_entries, name)
    ]:
        files = [directory / name for directory in nearby if (directory / name).is_file()]
        entries += [make_file_entry(name, file) for file in files[:1]]
    metadata = read_output_config(model, entries, settings)
    output_shapes = {spec.name: get_static_shape(spec) for spec in get_output_specs(model)}
    return ReaderContext(entries, specs, output_shapes, settings, metadata, store)


def build_dataset(
    source: SampleSource,
    model: ir.Model,
    context: ReaderContext,
    metric_function: MetricFunction | None = None,
) -> Dataset:
    """Return all samples of `source`, with the batching that `model` accepts."""
    run = make_reference_runner(model)
    batching = detect_batching(source, context.specs, list(context.output_shapes), run)
    positions = np.arange(source.count)
    return Dataset(source, positions, batching, context.settings, context.metadata, metric_function)


def _open_source(context: ReaderContext) -> SampleSource:
    files = [entry for entry in context.entries if not file_roles.is_companion(entry.name)]
    arrays, images, recordings, tables, generic_files = (
        [file for file in files if file.suffix in suffixes]
        for suffixes in (
            file_roles.ARRAY_SUFFIXES,
            file_roles.IMAGE_SUFFIXES,
            file_roles.AUDIO_SUFFIXES,
            file_roles.TABLE_SUFFIXES,
            file_roles.GENERIC_SUFFIXES,
        )
    )
    specs = context.specs
    if len(images) > len(arrays) and accepts_images(specs):
        return open_images(images, _get_only_table(tables), context)
    if len(recordings) > len(arrays) and accepts_audio(specs):
        return open_audio(recordings, _get_only_table(tables), context)
    if arrays:
        return open_arrays(arrays, context)
    tables = tables or [
        file for file in generic_files if not _DOCUMENTATION_NAME.match(file.path.name)
    ]
    has_token_ids = any(spec.vocabulary for spec in specs) and accepts_text(specs)
    if accepts_features(specs) and not has_token_ids and (table := _get_only_table(tables)):
        return open_features(table, context)
    if accepts_text(specs) and (table := _get_only_table(tables)):
        return open_text(table, context)
    # No kind of file fits the model. Each reader says why its kind does not.
    if images:
        return open_images(images, None, context)
    if recordings:
        return open_audio(recordings, None, context)
    if tables:
        return open_text(tables[0], context)
    listing = ", ".join(entry.name for entry in context.entries[:5]) or "an empty directory"
    raise UserError(
        f"Found no samples, only {listing}. Samples are .npz or .npy arrays, images, WAV or FLAC "
        "recordings, or a table (.csv, .tsv, .jsonl, .json, .parquet, .xlsx or .txt); alone, or in "
        "a directory, zip or tarball."
    )


def _remove_labels(source: SampleSource) -> SampleSource:
    return replace(
        source,
        labelled=False,
        label_problem=None,
        read=lambda indexes: [replace(sample, label=None) for sample in source.read(indexes)],
        notes=(*source.notes, "Labels are turned off."),
    )


def _get_only_table(tables: Sequence[FileEntry]) -> FileEntry | None:
    if len(tables) > 1:
        raise UserError(f"Found both {tables[0].name} and {tables[1].name}. Give one table.")
    return tables[0] if tables else None
