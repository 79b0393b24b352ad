"""Collate samples into batches: bucket them by length, stack them and trim their padding."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from billhook.arrays import Array
from billhook.samples.image_geometry import ImageTransform
from billhook.samples.inputs import SampleInputSpec
from billhook.samples.source import Sample, SampleContext


@dataclass(frozen=True)
class Batch:
    """Model inputs for `count` samples.

    `rows` exceeds `count` where the model has a fixed batch size, and repeats fill the rest.
    `mask` is [rows, tokens], and true for real tokens. `contexts` has `count` items.
    """

    inputs: dict[str, Array]
    mask: Array | None
    count: int
    rows: int
    contexts: tuple[SampleContext, ...] = ()


@dataclass(frozen=True)
class Batching:
    """The batches that a model accepts. Inputs that are not `stacked` are shared by a batch."""

    stacked: tuple[SampleInputSpec, ...]
    fixed_size: int | None
    mask_input: str | None = None
    padding_value: int = 0  # The value of padding in the samples' `mask_input`.
    inverts_mask: bool = False  # The model expects the opposite polarity to the samples'.
    trims_padding: bool = False  # Columns that are padding in the whole batch are removed.
    avoids_padding: bool = False  # Only samples of equal length share a batch.

    def collate(self, samples: Sequence[Sample], size: int) -> Iterator[Batch]:
        """Yield `samples` in batches of at most `size`, or of the fixed size, shortest first."""
        ordered = sorted(samples, key=lambda x: (self._get_bucket_key(x), self.count_tokens(x)))
        for _, bucket in itertools.groupby(ordered, self._get_bucket_key):
            for part in itertools.batched(bucket, self.fixed_size or size, strict=False):
                yield self._stack_samples(part)

    def count_tokens(self, sample: Sample) -> int:
        """Return the number of real tokens in `sample`, or 0 if the model has no padding mask."""
        mask = self._get_mask(sample.inputs)
        return 0 if mask is None else int(mask.sum())

    def serialize_sample(self, sample: Sample) -> bytes:
        """Return the bytes of all inputs of `sample`, without padding."""
        mask = self._get_mask(sample.inputs)
        return b"".join(
            (array[mask] if self._follows_mask(name, array, mask) else array).tobytes()
            for name, array in sample.inputs.items()
        )

    def _get_bucket_key(self, sample: Sample) -> tuple[object, ...]:
        """Samples with equal keys can share a batch."""
        stacked_names = {spec.name for spec in self.stacked}
        inputs = (
            (array.shape, b"" if name in stacked_names else array.tobytes())
            for name, array in sample.inputs.items()
        )
        return (*inputs, self.count_tokens(sample) if self.avoids_padding else 0)

    def _get_mask(self, inputs: dict[str, Array]) -> Array | None:
        return (
            np.asarray(inputs[self.mask_input] != self.padding_value) if self.mask_input else None
        )

    def _follows_mask(self, name: str, array: Array, mask: Array | None) -> bool:
        is_stacked = any(spec.name == name and not spec.is_cache for spec in self.stacked)
        return mask is not None and is_stacked and array.shape[:2] == mask.shape

    def _stack_samples(self, samples: Sequence[Sample]) -> Batch:
        row_count = self.fixed_size or len(samples)
        rows = list(itertools.islice(itertools.cycle(samples), row_count))
        inputs = samples[0].inputs | {
            spec.name: np.concatenate([row.inputs[spec.name] for row in rows], spec.batch_axis)
            for spec in self.stacked
        }
        mask = self._get_mask(inputs)
        if self.mask_input and self.inverts_mask:
            inputs[self.mask_input] = (inputs[self.mask_input] == 0).astype(
                inputs[self.mask_input].dtype
            )
        if mask is not None and self.trims_padding and mask.any():
            used = np.flatnonzero(mask.any(axis=0))
            columns = slice(used[0], used[-1] + 1)
            for name, array in inputs.items():
                if self._follows_mask(name, array, mask):
                    inputs[name] = np.ascontiguousarray(array[:, columns])
            mask = mask[:, columns]
        contexts = tuple(map(self._complete_context, samples))
        return Batch(inputs, mask, len(samples), row_count, contexts)

    def _complete_context(self, sample: Sample) -> SampleContext:
        """Add what follows from the inputs, so that arrays serve tasks as text and images do."""
        context, mask = sample.context, self._get_mask(sample.inputs)
        token_ids, transform = context.token_ids, context.transform
        embedded = [spec for spec in self.stacked if spec.vocabulary and spec.rank == 2]
        if token_ids is None and embedded:
            ids = sample.inputs[max(embedded, key=lambda spec: spec.vocabulary or 0).name]
            token_ids = ids[mask] if mask is not None and mask.shape == ids.shape else ids.ravel()
        first = next(iter(sample.inputs.values()))
        if transform is None and first.ndim == 4:
            height, width = first.shape[1:3] if has_channels_last(first.shape) else first.shape[2:]
            transform = ImageTransform((height, width), (height, width), (height, width))
        return replace(
            context,
            label=sample.label,
            token_mask=None if mask is None else mask[0],
            token_ids=token_ids,
            transform=transform,
        )


def has_channels_last(shape: Sequence[int | None]) -> bool:
    """Return whether an image batch of `shape` is NHWC rather than NCHW."""
    return shape[1] not in (1, 3) and shape[3] in (1, 3)
