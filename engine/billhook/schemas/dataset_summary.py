"""The description of a dataset that users confirm before they optimize."""

from dataclasses import dataclass
from typing import Literal

from billhook.schemas.quality import Interval, Measure, OutputMetric, TaskChoice
from billhook.schemas.sample_settings import Preprocessing

SampleKind = Literal["arrays", "images", "text", "audio", "table"]


@dataclass(frozen=True)
class Preview:
    """A sample after preprocessing: an image as a data URL, tokens, or a range of values."""

    name: str
    label: str | None = None
    image: str | None = None
    text: str | None = None
    tokens: tuple[str, ...] = ()


@dataclass(frozen=True)
class SampleInput:
    """One model input, at the shape of a typical sample."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class DatasetSummary:
    """How the samples were read, and the task that they were recognized as.

    `score` is the original's `measure` on the labels of `scored_samples` samples; without a
    `measure` it is accuracy. A `problem` says why the dataset must not be used as it is.
    """

    kind: SampleKind
    samples: int
    labelled: bool
    inputs: tuple[SampleInput, ...]
    preprocessing: Preprocessing | None
    metrics: tuple[OutputMetric, ...]
    score: Interval | None
    scored_samples: int
    chance: float | None
    problem: str | None
    notes: tuple[str, ...]
    previews: tuple[Preview, ...]
    task: TaskChoice | None = None
    measure: Measure | None = None
