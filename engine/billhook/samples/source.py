"""The types that every reader of sample files produces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from billhook.arrays import Array
from billhook.samples.image_geometry import ImageTransform
from billhook.schemas.dataset_summary import Preview, SampleKind
from billhook.schemas.sample_settings import Preprocessing

IGNORED_LABEL = -100
"""Marks a token or a pixel that is not scored. Any negative label does."""


@dataclass(frozen=True)
class SampleContext:
    """What a task needs to know about a sample, other than the model's outputs.

    A `label` is a class index, a one-hot or multi-hot row, a number, a transcript (a string
    array), a class for each token or pixel, or boxes as [count, 6]: left, top, right and bottom
    in input pixels, the class, and 1 for a crowd region.
    """

    index: int = 0  # In the source.
    label: Array | None = None
    group: int | None = None  # The query, or the pair of texts, that the sample belongs to.
    token_mask: Array | None = None  # True for the real tokens, before padding is trimmed.
    token_ids: Array | None = None  # This and the next two have one item for each real token.
    offsets: tuple[tuple[int, int], ...] = ()  # Character spans in `texts[0]`.
    word_indexes: tuple[int | None, ...] = ()  # None for special tokens.
    texts: tuple[str, ...] = ()
    transform: ImageTransform | None = None


NO_CONTEXT = SampleContext()


@dataclass(frozen=True)
class Sample:
    """Each input has the model's rank and type, with a size of 1 on its batch axis."""

    inputs: dict[str, Array]
    label: Array | None
    context: SampleContext = NO_CONTEXT


@dataclass(frozen=True)
class SampleSource:
    """Samples that are read on demand, by index."""

    kind: SampleKind
    count: int
    labelled: bool
    read: Callable[[Sequence[int]], list[Sample]]
    preview: Callable[[int], Preview]
    notes: tuple[str, ...] = ()
    label_problem: str | None = None  # Why the labels in the files cannot be used as classes.
    preprocessing: Preprocessing | None = None
    read_content: Callable[[int], bytes] | None = None  # A sample before preprocessing.
    groups: Array | None = None  # The `SampleContext.group` of each sample.
    assumed_class_names: tuple[str, ...] = ()  # Set if classes were numbered alphabetically.
    generated_mask: str | None = None  # The input that the reader fills with 1 for real tokens.
    decode_token: Callable[[int], str] | None = None
