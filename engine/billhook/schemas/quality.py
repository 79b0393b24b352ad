"""Task choices and quality measurements, as reports and dataset summaries store them."""

import math
from dataclasses import dataclass
from typing import Literal

from billhook.schemas.sample_settings import Metric, Pooling, TaskName

Measure = Literal[
    "accuracy",
    "agreement",
    "cosine",
    "closeness",
    "neighbour_recall",
    "rank_correlation",
    "ndcg",
    "map",
    "miou",
    "entity_f1",
    "character_accuracy",
    "perplexity",
    "r_squared",
    "custom",
]
"""A score in points: 100 is perfect, and higher is better."""

MEASURE_NAMES: dict[Measure, str] = {
    "accuracy": "accuracy",
    "agreement": "agreement",
    "cosine": "cosine similarity",
    "closeness": "closeness",
    "neighbour_recall": "recall of the 10 nearest neighbours",
    "rank_correlation": "rank correlation",
    "ndcg": "nDCG@10",
    "map": "mAP@0.5:0.95",
    "miou": "mean IoU",
    "entity_f1": "entity F1",
    "character_accuracy": "character accuracy (100 - CER)",
    "perplexity": "inverse perplexity (original = 100)",
    "r_squared": "R²",
    "custom": "the custom metric",
}

MEASURE_HELP: dict[Measure, str] = {
    "accuracy": "The percentage of answers that match the labels.",
    "agreement": "The percentage of answers that match the original's.",
    "cosine": "The cosine similarity to the original's vectors, times 100.",
    "closeness": "100 minus the relative error of the worst channel, in percent.",
    "neighbour_recall": "The percentage of each sample's 10 nearest neighbours that stay the same.",
    "rank_correlation": "Spearman's correlation of the scores, times 100.",
    "ndcg": "The discounted gain of each query's top 10, in percent of the ideal ranking's.",
    "map": "COCO's mean average precision, with boxes matched at IoU 0.5 to 0.95.",
    "miou": "The intersection over union of each class's pixels, averaged over the classes.",
    "entity_f1": "The F1 score of entities, which count if their type and their span are right.",
    "character_accuracy": "100 minus the character error rate of the transcripts, in percent.",
    "perplexity": "The original's perplexity on the text, in percent of this model's.",
    "r_squared": "The percentage of the variance that the predictions explain.",
    "custom": "The mean of the metric function that was given, times 100.",
}

BoxFormat = Literal["xyxy", "yxyx", "cxcywh"]
DetectionRole = Literal[
    "head", "head_with_objectness", "rows", "indexed_rows", "boxes", "scores", "labels", "count"
]


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% confidence interval, in points."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f} (95%: {self.low:.1f} to {self.high:.1f})"


@dataclass(frozen=True)
class OutputMetric:
    """How one output is interpreted and compared, and the `reason` for that choice.

    `axis` holds the classes or features. `per_token` says that axis 1 follows the padding mask.
    Without a `task`, the output gets the default task of its `metric`. The other fields are
    parameters of single tasks.
    """

    output: str
    metric: Metric
    reason: str
    ambiguous: bool = False
    axis: int = -1
    per_token: bool = False
    task: TaskName | None = None
    scales: tuple[float, ...] = ()  # The standard deviation of each channel, in the original.
    pooling: Pooling | None = None
    background_class: int | None = None  # The CTC blank, the tag O, or DETR's "no object".
    role: DetectionRole | None = None
    box_format: BoxFormat | None = None
    normalized_boxes: bool = False  # Coordinates are fractions of the image size.


@dataclass(frozen=True)
class TaskChoice:
    """The model's task. `reason` completes "... because". If `uncertain`, ask the user."""

    name: TaskName
    reason: str
    uncertain: bool = False


@dataclass(frozen=True)
class SecondaryScore:
    """A value that is reported beside the deciding measure, in its own unit."""

    name: str
    original: float
    changed: float


@dataclass(frozen=True)
class Quality:
    """The scores of the output with the largest drop, in points.

    `drop` is `original` minus `changed`, as counted on the samples. `estimated_drop` estimates the
    same quantity with lower variance, where the task has such an estimator. `agreement` scores
    the changed model against the original's answers. `loss` is the worst output's mean loss.
    """

    measure: Measure
    output: str
    samples: int
    original: Interval
    changed: Interval
    drop: Interval
    agreement: float | None
    loss: float
    task: TaskName | None = None
    labelled: bool | None = None  # False if the original's answers are the reference.
    estimated_drop: Interval | None = None
    secondary: tuple[SecondaryScore, ...] = ()

    @property
    def deciding_drop(self) -> Interval:
        """The drop that searches and verdicts use."""
        return self.estimated_drop or self.drop

    @property
    def measure_name(self) -> str:
        """The measure as it is written in a sentence."""
        return MEASURE_NAMES[self.measure]

    def count_additional_samples(self, max_drop: float) -> int | None:
        """Return how many more test samples would move the interval to one side of `max_drop`.

        This assumes that the estimate stays and that the interval narrows with the square root of
        the sample count. It is 0 if the interval excludes `max_drop`, and None if the estimate is
        so near `max_drop` that 100 times as many samples would not suffice.
        """
        drop = self.deciding_drop
        if not drop.low <= max_drop < drop.high:
            return 0
        half_width = drop.high - drop.value if drop.value <= max_drop else drop.value - drop.low
        distance = abs(max_drop - drop.value)
        if 10 * distance <= half_width:
            return None
        return max(1, math.ceil(self.samples * ((half_width / distance) ** 2 - 1)))
