"""Read samples that are already arrays: all in one file, in shards, or one file for each."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.archives import FileEntry, get_natural_sort_key
from billhook.samples.inputs import SampleInputSpec, describe_inputs
from billhook.samples.labels import LABEL_NAMES, ParsedLabels, parse_labels
from billhook.samples.npy import StoredArray, open_stored_arrays
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import Sample, SampleSource
from billhook.samples.thumbnails import encode_array_thumbnail
from billhook.schemas.dataset_summary import Preview

# SparseZoo keeps these beside sample-inputs, with files such as lab-0000.npz and out-0000.npz.
_LABEL_FILE = re.compile(r"(^|/)(sample[-_]?)?labels?/|(^|/)lab(el)?[-_]?\d+\.np[yz]$", re.I)
_OUTPUT_FILE = re.compile(r"(^|/)(sample[-_]?)?(outputs|originals)/|(^|/)(out|orig)-\d+\.", re.I)
_POSITIONAL_NAME = re.compile(r"(arr|inp|input)[-_]?\d+")
_VALIDATION_WINDOW = 32


@dataclass(frozen=True)
class _Shard:
    """The arrays of one file, or of one file for each input, matched to the model's inputs."""

    origin: str
    inputs: dict[str, StoredArray]
    labels: StoredArray | None
    unused_names: tuple[str, ...]


def open_arrays(files: Sequence[FileEntry], context: ReaderContext) -> SampleSource:
    """Return the samples in the .npz and .npy `files`, after validating each of them."""
    shards, label_files = _group_files(files, context)
    if context.settings.label_column and shards[0].labels is None:
        raise UserError(
            f"{shards[0].origin} has no array of labels named '{context.settings.label_column}'."
        )
    label_arrays = [
        next(iter(open_stored_arrays(file, context.store).values())) for file in label_files
    ]
    reader = _ArrayReader(shards, label_arrays, context)
    for indexes in itertools.batched(range(reader.count), _VALIDATION_WINDOW, strict=False):
        reader.read(indexes)
    notes = [f"The array '{name}' is not used." for name in shards[0].unused_names]
    return SampleSource(
        "arrays",
        reader.count,
        reader.labels is not None,
        reader.read,
        reader.preview,
        (*notes, *reader.parsed_names.notes),
        reader.parsed_names.problem,
        assumed_class_names=reader.parsed_names.assumed_class_names,
    )


def _group_files(
    files: Sequence[FileEntry], context: ReaderContext
) -> tuple[list[_Shard], list[FileEntry]]:
    """Return the shards, and the files that hold only labels."""
    specs, store, label_name = context.specs, context.store, context.settings.label_column
    label_names = (label_name.lower(), *LABEL_NAMES) if label_name else LABEL_NAMES
    files = [file for file in files if not _OUTPUT_FILE.search(file.name)]
    label_files = [file for file in files if _LABEL_FILE.search(file.name)]
    files = [file for file in files if not _LABEL_FILE.search(file.name)]
    if not files:
        raise UserError("The files hold only labels or outputs. Give the samples' inputs too.")

    column_names = {*label_names, *(spec.name.lower() for spec in specs)}
    is_one_file_per_input = (
        len(files) <= len(specs) + 2
        and all(file.suffix == ".npy" for file in files)
        and any(file.path.stem.lower() in column_names for file in files)
    )
    if is_one_file_per_input:
        arrays = {
            name: array for file in files for name, array in open_stored_arrays(file, store).items()
        }
        origin = ", ".join(file.name for file in files)
        return [_match_arrays(origin, arrays, specs, label_names)], label_files
    all_labels = next((file for file in files if file.path.stem.lower() in label_names), None)
    if all_labels and len(files) > 1:
        files.remove(all_labels)
        label_files.append(all_labels)
    shards = [
        _match_arrays(file.name, open_stored_arrays(file, store), specs, label_names)
        for file in files
    ]
    return shards, label_files


def _match_arrays(
    origin: str,
    arrays: dict[str, StoredArray],
    specs: Sequence[SampleInputSpec],
    label_names: Sequence[str],
) -> _Shard:
    remaining = dict(arrays)

    def pop_array(*names: str) -> StoredArray | None:
        keys = [key for name in names for key in remaining if key.lower() == name.lower()]
        return remaining.pop(names[0] if names[0] in keys else keys[0]) if keys else None

    inputs = {spec.name: array for spec in specs if (array := pop_array(spec.name))}
    labels = pop_array(*label_names)
    missing = [spec.name for spec in specs if spec.name not in inputs and not spec.is_cache]
    is_positional = all(_POSITIONAL_NAME.fullmatch(name) for name in remaining)
    if not inputs and len(remaining) == len(missing) and (len(missing) == 1 or is_positional):
        names = sorted(remaining, key=get_natural_sort_key)
        inputs = dict(zip(missing, map(remaining.pop, names), strict=True))
    elif missing:
        raise UserError(
            f"{origin} has no array for the input '{missing[0]}'. It holds "
            f"{', '.join(map(repr, arrays))}, and the model takes {describe_inputs(specs)}."
        )
    return _Shard(origin, inputs, labels, tuple(remaining))


class _ArrayReader:
    """Indexes the samples across all shards, each of which holds one sample or many."""

    def __init__(
        self, shards: Sequence[_Shard], label_arrays: Sequence[StoredArray], context: ReaderContext
    ) -> None:
        self._shards, self._context = shards, context
        self._counts = [self._count_samples(shard) for shard in shards]
        self._starts = np.cumsum([0, *self._counts])
        self.count = sum(self._counts)
        self.parsed_names = ParsedLabels(None)
        self.labels = self._read_labels(label_arrays)

    def read(self, indexes: Sequence[int]) -> list[Sample]:
        rows_by_shard: dict[int, list[int]] = {}
        for index in indexes:
            shard_index = int(np.searchsorted(self._starts, index, "right")) - 1
            rows_by_shard.setdefault(shard_index, []).append(index - int(self._starts[shard_index]))
        samples, specs = {}, self._context.specs
        for shard_index, rows in rows_by_shard.items():
            shard, start = self._shards[shard_index], int(self._starts[shard_index])
            columns = [self._read_input(spec, shard, rows) for spec in specs]
            for row, *arrays in zip(rows, *columns, strict=True):
                inputs = {spec.name: array for spec, array in zip(specs, arrays, strict=True)}
                label = None if self.labels is None else self.labels[start + row]
                samples[start + row] = Sample(inputs, label)
        return [samples[index] for index in indexes]

    def preview(self, index: int) -> Preview:
        [sample] = self.read([index])
        ranges = (
            f"{name} {list(array.shape)} from {float(array.min()):.4g} to {float(array.max()):.4g}"
            for name, array in sample.inputs.items()
            if array.size
        )
        label = None if sample.label is None or sample.label.size > 1 else sample.label.item()
        if isinstance(label, int | float) and label % 1 == 0:
            label = self._context.metadata.get_class_name(int(label))
        return Preview(
            f"sample {index}",
            None if label is None else str(label),
            image=encode_array_thumbnail(next(iter(sample.inputs.values()))),
            text="; ".join(ranges),
        )

    def _read_input(self, spec: SampleInputSpec, shard: _Shard, rows: Sequence[int]) -> list[Array]:
        array = shard.inputs.get(spec.name)
        if array is None:
            return [spec.create_empty_cache()] * len(rows)
        row_count = _count_rows(spec, array)
        if row_count in (None, 1):
            sample = np.asarray(array.read()[0]) if row_count else array.read()
            return [spec.convert_sample(sample, shard.origin)] * len(rows)
        return [
            spec.convert_sample(np.asarray(sample), f"{shard.origin}, sample {row}")
            for row, sample in zip(rows, array.read(rows), strict=True)
        ]

    def _count_samples(self, shard: _Shard) -> int:
        specs = [spec for spec in self._context.specs if spec.name in shard.inputs]
        counts = {spec.name: _count_rows(spec, shard.inputs[spec.name]) or 1 for spec in specs}
        # An input that the whole batch shares, such as a scalar, may be given once.
        shared = {spec.name for spec in specs if spec.shape in ((), (1,))}
        distinct = {count for name, count in counts.items() if name not in shared or count > 1}
        if len(distinct) > 1:
            listing = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
            raise UserError(f"{shard.origin}: the inputs differ in number of samples: {listing}.")
        return max(distinct, default=1)

    def _read_labels(self, separate_arrays: Sequence[StoredArray]) -> list[Array] | None:
        arrays = list(separate_arrays) or [shard.labels for shard in self._shards if shard.labels]
        if not arrays or not self._context.settings.use_labels:
            return None
        counts = self._counts if len(arrays) > 1 else [self.count]
        if len(arrays) != len(counts):
            raise UserError(
                f"There are {len(counts)} files of samples, but {len(arrays)} have labels."
            )
        labels: list[Array] = []
        for array, count in zip(arrays, counts, strict=True):
            values = array.read(allow_text=True)
            if count > 1 and values.shape[:1] != (count,):
                raise UserError(
                    f"{array.origin} has the shape {list(values.shape)}, not a label for each of "
                    f"the {count} samples."
                )
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise UserError(f"{array.origin} holds NaN or an infinite value.")
            labels += [
                np.asarray(np.squeeze(label)) for label in (values if count > 1 else [values])
            ]
        if labels[0].dtype.kind not in "US":
            return labels
        if self._context.expects_transcripts:
            return [label.astype(str) for label in labels]
        self.parsed_names = parse_labels(
            [str(label.astype(str)) for label in labels], self._context
        )
        indexes = self.parsed_names.values
        return None if indexes is None else list(map(np.asarray, indexes))


def _count_rows(spec: SampleInputSpec, array: StoredArray) -> int | None:
    """Return the number of samples on axis 0, or None if the array is a single sample."""
    if not array.shape:
        return None
    is_stack = spec.find_batched_shape(array.shape[1:]) is not None
    is_single = not is_stack and spec.find_batched_shape(array.shape) is not None
    return None if is_single else array.shape[0]
