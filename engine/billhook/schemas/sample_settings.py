"""User settings for reading samples and scoring outputs, and the image preprocessing presets."""

import math
from dataclasses import dataclass, field
from typing import Literal

from billhook.errors import UserError

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
ChannelOrder = Literal["rgb", "bgr"]
ResizeMode = Literal["standard", "letterbox", "fixed_height", "least_scaling"]
Pooling = Literal["mean", "cls", "last_token", "max"]
Metric = Literal[
    "logits",
    "probabilities",
    "binary_logits",
    "binary_probabilities",
    "classes",
    "cosine",
    "score",
    "detections",
    "relative_error",
    "ignore",
]
TaskName = Literal[
    "classification",
    "embedding",
    "reranking",
    "detection",
    "segmentation",
    "token_classification",
    "ctc",
    "language_model",
    "regression",
    "generic",
]

EVERY_OUTPUT = "*"
MAX_IMAGE_SIDE = 8192
MIN_TEXT_LENGTH, MAX_TEXT_LENGTH = 4, 131_072
MIN_SAMPLING_RATE, MAX_SAMPLING_RATE = 1000, 384_000

METRIC_HELP: dict[Metric, str] = {
    "logits": "Scores of mutually exclusive classes before softmax, compared by KL divergence.",
    "probabilities": "Class probabilities that sum to 1, compared by KL divergence.",
    "binary_logits": "Binary scores before a sigmoid (one logit, or multi-label), compared by KL.",
    "binary_probabilities": "Binary probabilities (one, or multi-label), compared by KL.",
    "classes": "Class indexes, compared by the fraction that changes.",
    "cosine": "Embeddings, compared by cosine similarity.",
    "score": "Scores or predicted values, compared by squared error over their variance.",
    "detections": "Boxes and their scores, compared by IoU and KL divergence.",
    "relative_error": "Any other values, compared by the relative error of each channel.",
    "ignore": "This output is not compared.",
}

TASK_HELP: dict[TaskName, str] = {
    "classification": "Classes of an image, a text or a table row: accuracy.",
    "embedding": "Embeddings: recall of the 10 nearest neighbours, or Spearman with scored pairs.",
    "reranking": "A reranker or any single score: rank correlation, and nDCG@10 by query.",
    "detection": "Object detection: mAP@0.5:0.95.",
    "segmentation": "Segmentation or text detection: mean IoU.",
    "token_classification": "Named entities or other tags of words: entity F1.",
    "ctc": "OCR or speech recognition with CTC: character error rate.",
    "language_model": "A causal language model: perplexity and top-1 agreement.",
    "regression": "Regression: R² of the worst column.",
    "generic": "Any other model: relative error of the worst channel.",
}


@dataclass(frozen=True)
class Preprocessing:
    """Image preprocessing: resize, crop the centre, then compute (pixel * scale - mean) / std.

    `resize` is the shorter side, or height and width, or empty for no resizing. With a height and
    a width, `resize_mode` selects how the aspect ratio is treated: "standard" stretches,
    "letterbox" fits the image inside and pads around it, "fixed_height" scales to the height and
    pads on the right, and "least_scaling" applies the one of the two factors that is nearer to 1.
    `max_side` caps the longer side, and both sides are rounded to a multiple of `size_multiple`.
    `crop` is height and width, or empty. `mean` and `std` follow `channel_order`.
    """

    resize: tuple[int, ...] = ()
    crop: tuple[int, ...] = ()
    interpolation: Interpolation = "bilinear"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channel_order: ChannelOrder = "rgb"
    resize_mode: ResizeMode = "standard"
    max_side: int | None = None
    size_multiple: int = 1
    floors_crop_offset: bool = False  # transformers rounds the offset down, torchvision to even.

    def __post_init__(self) -> None:
        limits = ("max_side", (self.max_side or 1,)), ("size_multiple", (self.size_multiple,))
        for name, sides in (("resize", self.resize), ("crop", self.crop), *limits):
            if len(sides) > 2 or not all(0 < side <= MAX_IMAGE_SIDE for side in sides):
                raise UserError(
                    f"{name} must be one or two integers in [1, {MAX_IMAGE_SIDE}], "
                    f"got {list(sides)}."
                )
        for name, values in (("mean", self.mean), ("std", self.std), ("scale", (self.scale,))):
            if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
                raise UserError(f"{name} must be one or three finite numbers, got {list(values)}.")
        if min(*self.std, self.scale) <= 0:
            raise UserError(
                f"std and scale must be positive, got std={list(self.std)} and scale={self.scale}."
            )
        if self.resize_mode != "standard" and not self.resize:
            raise UserError(f"resize_mode={self.resize_mode} needs a resize size, got none.")


IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

# Where a model fixes its image size, a preset's sizes are scaled to it.
PRESETS: dict[str, Preprocessing] = {
    "imagenet": Preprocessing((256,), (224, 224), mean=IMAGENET_MEAN, std=IMAGENET_STD),
    "inception": Preprocessing((256,), (224, 224), mean=(0.5,), std=(0.5,)),
    "vit": Preprocessing((224, 224), mean=(0.5,), std=(0.5,)),
    "clip": Preprocessing((224,), (224, 224), "bicubic", mean=CLIP_MEAN, std=CLIP_STD),
    "caffe": Preprocessing(
        (256,), (224, 224), scale=1.0, mean=(103.939, 116.779, 123.68), channel_order="bgr"
    ),
    "yolo": Preprocessing((640, 640), resize_mode="letterbox"),
    "ocr": Preprocessing(
        (48, 320), mean=(0.5,), std=(0.5,), channel_order="bgr", resize_mode="fixed_height"
    ),
    "text_detection": Preprocessing(
        mean=IMAGENET_MEAN, std=IMAGENET_STD, channel_order="bgr", max_side=960, size_multiple=32
    ),
    "unit": Preprocessing(),
    "raw": Preprocessing(scale=1.0),
}


@dataclass(frozen=True)
class SampleSettings:
    """How to read samples and score outputs.

    Every field is optional, and none names a path or code, so a remote client may set them all.
    """

    preset: str | None = None
    resize: tuple[int, ...] | None = None
    crop: tuple[int, ...] | None = None
    interpolation: Interpolation | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: ChannelOrder | None = None
    tokenizer: str | None = None
    text_columns: tuple[str, ...] = ()
    max_length: int | None = None
    use_labels: bool = True
    label_column: str | None = None
    class_names: tuple[str, ...] = ()
    metrics: dict[str, Metric] = field(default_factory=dict)
    task: TaskName | None = None
    pooling: Pooling | None = None
    resize_mode: ResizeMode | None = None
    size_multiple: int | None = None
    feature_columns: tuple[str, ...] = ()
    sampling_rate: int | None = None

    def __post_init__(self) -> None:
        if self.preset is not None and self.preset not in PRESETS:
            raise UserError(f"There is no preset '{self.preset}'. Expected: {', '.join(PRESETS)}.")
        if self.task is not None and self.task not in TASK_HELP:
            raise UserError(f"There is no task '{self.task}'. Expected: {', '.join(TASK_HELP)}.")
        if len(self.text_columns) > 2:
            raise UserError(
                f"text_columns must name one text or a pair, got {list(self.text_columns)}."
            )
        for name, value, minimum, maximum in (
            ("max_length", self.max_length, MIN_TEXT_LENGTH, MAX_TEXT_LENGTH),
            ("sampling_rate", self.sampling_rate, MIN_SAMPLING_RATE, MAX_SAMPLING_RATE),
        ):
            if value is not None and not minimum <= value <= maximum:
                raise UserError(f"{name} must be in [{minimum}, {maximum}], got {value}.")


DEFAULT_SETTINGS = SampleSettings()
