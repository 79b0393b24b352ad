"""The calibration samples, as batches that can be read repeatedly and in any order."""

import math
from dataclasses import dataclass

import numpy as np

from billhook.graph.inputs import Feed
from billhook.graph.masks import Mask
from billhook.samples.dataset import Dataset
from billhook.samples.spill_cache import CachedArray, SpillCache

MAX_SAMPLES = 4096
_BATCH_ELEMENTS = 1_000_000
_MAX_BATCH_SIZE = 32
_ELEMENTS_PER_TOKEN = 192
_MIN_IMAGE_SIDE = 16
_MAX_SHIFT_FRACTION = 0.12
_MAX_IMAGE_COPIES = 8


@dataclass(frozen=True)
class _CachedBatch:
    inputs: dict[str, CachedArray]
    mask: Mask | None
    sample_count: int


def estimate_sample_elements(dataset: Dataset) -> int:
    """Estimate the element count of one sample's activations at the start of the model."""
    token_inputs = {spec.name for spec in dataset.batching.stacked if spec.vocabulary}
    return sum(
        math.prod(shape) * (_ELEMENTS_PER_TOKEN if name in token_inputs else 1)
        for name, shape in dataset.input_shapes().items()
    )


def choose_batch_size(dataset: Dataset) -> int:
    """Return a batch size of about a million activation elements, from 1 to 32."""
    size = _BATCH_ELEMENTS // max(estimate_sample_elements(dataset), 1)
    return min(max(size, 1), _MAX_BATCH_SIZE)


class CalibrationSet:
    """The batches of `dataset`, then those of `held_out`, then augmented copies of both.

    Images are mirrored and shifted until there are `min_image_count` of them. A late layer of a
    CNN has thousands of inputs but few pixels per image, so it would overfit a few hundred images.
    The copies need no labels, as the original model supplies the targets.
    """

    def __init__(
        self,
        dataset: Dataset,
        spill_cache: SpillCache,
        min_image_count: int = 0,
        held_out: Dataset | None = None,
    ) -> None:
        batches = _cache_batches(dataset.subset(min(len(dataset), MAX_SAMPLES)), spill_cache)
        # Texts arrive sorted by length, but every prefix of the batches must be a random draw.
        order = np.random.default_rng(0).permutation(len(batches))
        self._batches: list[_CachedBatch] = [batches[index] for index in order]
        self.primary_batch_count = len(batches)
        """The count of batches that come from `dataset` itself."""
        if held_out is not None:
            self._batches += _cache_batches(held_out, spill_cache)
        arrays = [array.load() for array in batches[0].inputs.values()]
        self._image_axes = _find_image_axes(arrays[0]) if len(arrays) == 1 else None
        sample_count = sum(batch.sample_count for batch in self._batches)
        copies = min(min_image_count / sample_count, _MAX_IMAGE_COPIES) if self._image_axes else 1
        self._batch_count = math.ceil(len(self._batches) * max(copies, 1))

    def __len__(self) -> int:
        return self._batch_count

    def get_sample_count(self, index: int) -> int:
        """Return the count of samples in the batch `index`."""
        return self._batches[index % len(self._batches)].sample_count

    def get_mask(self, index: int) -> Mask | None:
        """Return the padding mask of the batch `index`, which is true for real tokens."""
        return self._batches[index % len(self._batches)].mask

    def load_inputs(self, index: int) -> Feed:
        """Return the model inputs of the batch `index`. They are the same on each call."""
        copy, original = divmod(index, len(self._batches))
        feed = {name: array.load() for name, array in self._batches[original].inputs.items()}
        if copy == 0 or self._image_axes is None:
            return feed
        generator = np.random.default_rng(index)
        return {
            name: _augment_images(images, self._image_axes, copy % 2 == 1, generator)
            for name, images in feed.items()
        }


def _cache_batches(dataset: Dataset, spill_cache: SpillCache) -> list[_CachedBatch]:
    return [
        _CachedBatch(
            {k: spill_cache.store(v) for k, v in batch.inputs.items()}, batch.mask, batch.count
        )
        for batch in dataset.batches(choose_batch_size(dataset))
    ]


def _find_image_axes(array: np.ndarray) -> tuple[int, int] | None:
    """Return the height and width axes if `array` is a batch of images, NCHW or NHWC."""
    if array.ndim != 4:
        return None
    for channel_axis, axes in [(1, (2, 3)), (3, (1, 2))]:
        side = min(array.shape[axis] for axis in axes)
        if array.shape[channel_axis] in (1, 3) and side >= _MIN_IMAGE_SIDE:
            return axes
    return None


def _augment_images(
    images: np.ndarray, axes: tuple[int, int], mirror: bool, generator: np.random.Generator
) -> np.ndarray:
    for axis in axes:
        last = images.shape[axis] - 1
        max_shift = round(last * _MAX_SHIFT_FRACTION)
        shifted = np.arange(last + 1) + generator.integers(-max_shift, max_shift + 1)
        reflected = last - np.abs(last - np.abs(shifted))
        images = images.take(reflected[::-1] if mirror and axis == axes[1] else reflected, axis)
    return images
