"""The results of pipelines, with DeepSparse's field names. Each list has an item per input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation.tasks.base import Answer
from billhook.schemas.sample_settings import TaskName


@dataclass(frozen=True)
class DecodingOptions:
    """`top_k` is the number of classes to return, and `conf_thres` the minimum score of a box."""

    top_k: int = 1
    conf_thres: float = 0.25

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise UserError(f"top_k must be a positive integer, got {self.top_k}.")
        if not 0 <= self.conf_thres <= 1:
            raise UserError(f"conf_thres must be in [0, 1], got {self.conf_thres}.")


@dataclass(frozen=True)
class ClassificationOutput:
    """Each input's best class and its probability or, with `top_k` above 1, lists of them."""

    labels: list[Any]
    scores: list[Any]


@dataclass(frozen=True)
class EntityPrediction:
    """The span `word`, from character `start` to `end`, with its type `entity`."""

    entity: str
    score: float
    word: str
    start: int
    end: int


@dataclass(frozen=True)
class TokenClassificationOutput:
    """Each input's entities."""

    predictions: list[list[EntityPrediction]]


@dataclass(frozen=True)
class DetectionOutput:
    """Each image's boxes as [left, top, right, bottom] in its own pixels."""

    boxes: list[list[list[float]]]
    scores: list[list[float]]
    labels: list[list[str]]


@dataclass(frozen=True)
class EmbeddingOutput:
    """Each input's pooled embedding."""

    embeddings: list[Any]


@dataclass(frozen=True)
class SegmentationOutput:
    """Each image's class indexes, as [height, width]."""

    masks: list[Array | None]


@dataclass(frozen=True)
class TranscriptionOutput:
    """Each input's transcript."""

    texts: list[str | None]


@dataclass(frozen=True)
class ScoreOutput:
    """Each input's score."""

    scores: list[float]


@dataclass(frozen=True)
class ValueOutput:
    """Each input's predicted values."""

    values: list[Array | None]


def build_output(task: TaskName, answers: Sequence[Answer], options: DecodingOptions) -> Any:
    """Collect the `answers` of `task` into its output class."""
    match task:
        case "classification" if all(answer.labels for answer in answers):
            if options.top_k == 1:
                best = [answer.labels[0] for answer in answers]
                return ClassificationOutput([x.label for x in best], [x.score for x in best])
            rankings = [answer.labels[: options.top_k] for answer in answers]
            return ClassificationOutput(
                [[x.label for x in ranking] for ranking in rankings],
                [[x.score for x in ranking] for ranking in rankings],
            )
        case "token_classification":
            return TokenClassificationOutput(
                [
                    [EntityPrediction(x.label, x.score, x.text, x.start, x.end) for x in entities]
                    for entities in (answer.entities for answer in answers)
                ]
            )
        case "detection":
            kept = [[x for x in item.boxes if x.score >= options.conf_thres] for item in answers]
            return DetectionOutput(
                [[[x.left, x.top, x.right, x.bottom] for x in boxes] for boxes in kept],
                [[x.score for x in boxes] for boxes in kept],
                [[x.label for x in boxes] for boxes in kept],
            )
        case "embedding":
            return EmbeddingOutput([answer.values for answer in answers])
        case "segmentation":
            return SegmentationOutput([answer.mask for answer in answers])
        case "ctc":
            return TranscriptionOutput([answer.text for answer in answers])
        case "reranking":
            return ScoreOutput([float(x.values[0]) for x in answers if x.values is not None])
    return ValueOutput([answer.values for answer in answers])
