"""A selection of samples, streamed in batches that the model accepts."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from billhook.arrays import Array
from billhook.samples.batching import Batch, Batching
from billhook.samples.model_metadata import OutputConfig
from billhook.samples.source import Sample, SampleSource
from billhook.schemas.sample_settings import SampleSettings

_SORT_WINDOW = 512
_HASH_WINDOW = 32
_MIN_GROUPS_TO_SPLIT = 8

MetricFunction = Callable[[dict[str, Array], dict[str, Array], Array | None], float]
"""Scores one sample from 0 to 1, given a model's outputs, the original's outputs and the label."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The samples of `source` at the sorted indexes `positions`."""

    source: SampleSource
    positions: Array
    batching: Batching
    settings: SampleSettings
    metadata: OutputConfig
    metric_function: MetricFunction | None = None

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def labelled(self) -> bool:
        return self.source.labelled

    @property
    def notes(self) -> tuple[str, ...]:
        """How the files were read, for the user to check."""
        return self.source.notes

    def select(self, positions: Sequence[int] | Array) -> Dataset:
        """Return the samples at these indexes of the source."""
        return replace(self, positions=np.sort(np.asarray(positions, np.int64)))

    def subset(self, count: int, seed: int = 0) -> Dataset:
        """Return a random draw of at most `count` samples, group by group."""
        return self.select(self._shuffle_positions(seed)[:count])

    def split(self, *fractions: float, seed: int = 0) -> tuple[Dataset, ...]:
        """Return disjoint random parts with sizes in the ratio of `fractions`.

        The documents of one query, and the two texts of a scored pair, stay in one part.
        """
        shuffled = self._shuffle_positions(seed)
        ends = np.round(np.cumsum(fractions) / sum(fractions) * len(self)).astype(int)[:-1]
        if (groups := self._get_groups(shuffled)) is not None:
            boundaries = np.flatnonzero(np.diff(groups, prepend=-1, append=-1))
            ends = boundaries[np.abs(boundaries - ends[:, None]).argmin(axis=1)]
        return tuple(map(self.select, np.split(shuffled, ends)))

    def compute_hashes(self) -> tuple[str, ...]:
        """Return a content hash of each sample, as 16 hexadecimal digits.

        It does not depend on the sample's name, label, padding or preprocessing.
        """
        if self.source.read_content:
            contents: Iterable[bytes] = map(self.source.read_content, self.positions.tolist())
        else:
            samples = itertools.chain.from_iterable(self._read_windows(_HASH_WINDOW))
            contents = map(self.batching.serialize_sample, samples)
        return tuple(hashlib.sha256(content).hexdigest()[:16] for content in contents)

    def exclude_hashes(self, hashes: Iterable[str]) -> Dataset:
        """Return the samples whose content hash is not in `hashes`."""
        excluded = set(hashes)
        keep = np.array([digest not in excluded for digest in self.compute_hashes()], bool)
        return self.select(self.positions[keep])

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the smallest batch that holds one of the longer samples."""
        drawn = self.subset(32 if self.batching.mask_input else 1)
        longest = max(self.source.read(drawn.positions.tolist()), key=self.batching.count_tokens)
        [batch] = self.batching.collate([longest], 1)
        return {name: array.shape for name, array in batch.inputs.items()}

    def batches(self, size: int) -> Iterator[Batch]:
        """Yield batches of at most `size` samples, or of the model's fixed size, repeatably."""
        size = self.batching.fixed_size or size
        is_text = self.batching.mask_input or self.source.kind == "text"
        for samples in self._read_windows(size * max(1, _SORT_WINDOW // size) if is_text else size):
            yield from self.batching.collate(samples, size)

    def _read_windows(self, size: int) -> Iterator[list[Sample]]:
        groups = self.source.groups
        for indexes in itertools.batched(self.positions.tolist(), size, strict=False):
            yield [
                replace(
                    sample,
                    context=replace(
                        sample.context,
                        index=index,
                        group=None if groups is None else int(groups[index]),
                    ),
                )
                for index, sample in zip(indexes, self.source.read(indexes), strict=True)
            ]

    def _shuffle_positions(self, seed: int) -> Array:
        generator = np.random.default_rng(seed)
        shuffled = generator.permutation(self.positions)
        if (groups := self._get_groups(shuffled)) is None:
            return shuffled
        group_ranks = generator.permutation(groups.max() + 1)[groups]
        return shuffled[np.argsort(group_ranks, kind="stable")]

    def _get_groups(self, positions: Array) -> Array | None:
        """Return the group at each position, or None if there are too few to split by group."""
        if self.source.groups is None:
            return None
        groups: Array = self.source.groups[positions]
        return groups if len(np.unique(groups)) >= _MIN_GROUPS_TO_SPLIT else None
