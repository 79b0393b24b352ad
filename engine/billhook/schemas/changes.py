"""Decoded answers, and the document of the test samples whose answers changed most."""

from dataclasses import dataclass

from billhook.schemas.quality import Measure
from billhook.schemas.sample_settings import TaskName


@dataclass(frozen=True)
class ScoredLabel:
    """A class with its probability, or a neighbour or document with its score."""

    label: str
    score: float


@dataclass(frozen=True)
class Entity:
    """A tagged span. `start` and `end` count characters (code points), and `end` is exclusive."""

    label: str
    score: float
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Box:
    """A detected object, with its edges in pixels from the top left corner of the image."""

    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class MaskClass:
    """A class in a mask: its colour as #rrggbb, and the fraction of the pixels that it covers."""

    label: str
    colour: str
    fraction: float


@dataclass(frozen=True)
class DisplayedAnswer:
    """One model's answer for one sample. `summary` is always set; the task sets other fields."""

    summary: str
    labels: tuple[ScoredLabel, ...] = ()  # Classes or next tokens, best first.
    entities: tuple[Entity, ...] = ()  # Spans of the sample's `text`.
    boxes: tuple[Box, ...] = ()  # In a frame of the sample's `image_size`.
    mask: str | None = None  # A PNG data URL to stretch over the sample's `image`.
    mask_classes: tuple[MaskClass, ...] = ()
    ranking: tuple[ScoredLabel, ...] = ()  # Documents or nearest neighbours, best first.
    text: str | None = None  # A transcript.


@dataclass(frozen=True)
class ChangedSample:
    """A test sample with the answers of both models.

    `agreement` scores the changed answer against the original one, in points. `image` is a data
    URL of the model's input, possibly scaled down from `image_size`, which is height and width.
    """

    name: str
    agreement: float
    original: DisplayedAnswer
    changed: DisplayedAnswer
    label: str | None = None
    text: str | None = None
    image: str | None = None
    image_size: tuple[int, ...] = ()


@dataclass(frozen=True)
class ClassDrop:
    """The measure on one class, in points. `count` is its samples, entities, boxes or images."""

    label: str
    count: int
    original: float
    changed: float
    drop: float


@dataclass(frozen=True)
class Changes:
    """What changed between two models. It holds user data, so reports omit it by default.

    `changed_count` of `sample_count` samples got another answer. `samples` starts with the
    largest change, and `classes` with the largest drop in `measure`.
    """

    task: TaskName
    measure: Measure
    labelled: bool
    sample_count: int
    changed_count: int
    samples: tuple[ChangedSample, ...]
    classes: tuple[ClassDrop, ...]
