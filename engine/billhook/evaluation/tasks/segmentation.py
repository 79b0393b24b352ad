"""Semantic segmentation and text detection. The metric is the mean intersection over union."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np
from PIL import Image

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation import divergences
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.output_kinds import assume_class_scores
from billhook.evaluation.scores import ClassScore, MetricScore, divide_or_default
from billhook.evaluation.tasks.base import Answer, Outputs, Predictions, Task
from billhook.evaluation.tasks.classification import predict_classes, read_class_labels
from billhook.evaluation.unbatching import split_output
from billhook.samples.batching import Batch
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric

VOID_LABEL = 255
NO_CLASS = -1

_MASK_NAME = re.compile(r"seg|mask|logit", re.I)
_MAX_LOSS_ELEMENTS = 200_000
# Without labels, a class that the original gives to a few stray pixels must not weigh like others.
_MIN_CLASS_FRACTION = 2e-4


@dataclass(frozen=True)
class SegmentedImage:
    """A zlib-compressed class map of `shape`.

    `label_counts` is [3, classes]: the pixels that are correct, predicted and labelled.
    """

    compressed: bytes
    shape: tuple[int, ...]
    label_counts: Array | None

    def decompress(self) -> Array:
        """Return the class map."""
        return np.frombuffer(zlib.decompress(self.compressed), np.int16).reshape(self.shape)


class Segmentation(Task[SegmentedImage]):
    """A sample's values are [height, width, classes]. One channel is a binary mask."""

    name = "segmentation"

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        model, kind = output.model, output.metric.metric
        is_flat = output.rank == 3 and (not output.is_float or is_forced)
        if not model.takes_images or not (output.rank == 4 or is_flat):
            return None
        if output.rank == 4 and np.prod(output.values[0].shape[1:]) == output.width:
            return None  # A classifier's [batch, classes, 1, 1].
        is_binary = kind.startswith("binary")
        has_masks = bool(model.labels) and model.labels[0].ndim == 2 and model.has_class_labels
        if output.is_chosen and kind not in divergences.CLASS_METRICS:
            return None
        if output.is_float and is_binary and output.width > 1 and not is_forced:
            return None  # Independent channels, such as heat maps or an RGB image.
        if has_masks:
            reason = "the samples have masks"
        elif kind in divergences.CLASS_METRICS or _MASK_NAME.search(output.name) or is_forced:
            reason = "it is a map of classes"
        else:
            return None
        metric = assume_class_scores(output)
        if output.is_float and (is_flat or output.width == 1):
            is_unit = metric.metric.endswith("probabilities")
            metric = replace(metric, metric="binary_probabilities" if is_unit else "binary_logits")
        elif metric.metric.startswith("binary"):
            metric = replace(metric, metric="logits")
        return replace(metric, reason=reason)

    @override
    def extract(self, outputs: Outputs, batch: Batch) -> list[Array]:
        maps = split_output(outputs[self.metric.output], batch, per_token=False)
        if maps[0].ndim == 3 and self.metric.axis == 1:
            maps = [np.moveaxis(values, 0, -1) for values in maps]
        return [np.atleast_3d(values).astype(np.float32, copy=False) for values in maps]

    @override
    def compress(self, values: Array) -> Array:
        stride = int(np.ceil(np.sqrt(values.size / _MAX_LOSS_ELEMENTS)))
        return values[::stride, ::stride].reshape(-1, values.shape[2]).copy()

    @override
    def compute_losses(self, reference: Array, changed: Array) -> Array:
        return super().compute_losses(reference.astype(float), self.compress(changed).astype(float))

    @override
    def predict(self, values: Array, context: SampleContext) -> SegmentedImage:
        classes, labels = self._classify_pixels(values), read_class_labels(context)
        label_counts = None
        if labels is not None and labels.ndim == 2:
            upsampled = self._classify_pixels(self._resize_scores(values, labels.shape))
            label_counts = _count_pixels(upsampled, self._mark_void(labels, values.shape[2]))
        compressed = zlib.compress(classes.astype(np.int16).tobytes(), 1)
        return SegmentedImage(compressed, classes.shape, label_counts)

    @override
    def score_agreement(
        self, original: Sequence[SegmentedImage], changed: Predictions[SegmentedImage]
    ) -> list[MetricScore]:
        pairs = zip(changed.records, original, strict=True)
        counts = [_count_pixels(after.decompress(), before.decompress()) for after, before in pairs]
        return [self._score_counts(counts, _MIN_CLASS_FRACTION)]

    @override
    def score_labels(
        self, original: Sequence[SegmentedImage], changed: Sequence[SegmentedImage]
    ) -> MetricScore | None:
        counts = [record.label_counts for record in changed if record.label_counts is not None]
        return self._score_counts(counts, 0) if any(pixels[2].any() for pixels in counts) else None

    @override
    def decode(self, record: SegmentedImage, context: SampleContext) -> Answer:
        return self._map_to_image(record.decompress(), context)

    @override
    def decode_values(self, values: Array, context: SampleContext) -> Answer:
        size = context.transform.input_size if context.transform else values.shape[:2]
        return self._map_to_image(self._classify_pixels(self._resize_scores(values, size)), context)

    def _map_to_image(self, classes: Array, context: SampleContext) -> Answer:
        if context.transform is None:
            return Answer(mask=classes)
        classes = _resize_channel(classes, context.transform.input_size, Image.Resampling.NEAREST)
        return Answer(mask=context.transform.map_mask_to_image(classes, NO_CLASS))

    def _classify_pixels(self, values: Array) -> Array:
        rows = values.reshape(-1, values.shape[2])
        return predict_classes(self.metric.metric, rows).reshape(values.shape[:2])

    def _resize_scores(self, values: Array, size: Sequence[int]) -> Array:
        """Upsample logits bilinearly, as training code does before the argmax."""
        if values.shape[:2] == tuple(size):
            return values
        is_index = self.metric.metric == "classes"
        resampling = Image.Resampling.NEAREST if is_index else Image.Resampling.BILINEAR
        channels = np.moveaxis(values, 2, 0)
        return np.stack(
            [_resize_channel(channel, size, resampling) for channel in channels], axis=2
        )

    def _mark_void(self, labels: Array, channel_count: int) -> Array:
        class_count = max(channel_count, 2)
        if class_count <= VOID_LABEL:
            labels = np.where(labels == VOID_LABEL, NO_CLASS, labels)
        if self.metric.metric != "classes" and labels.max() >= class_count:
            raise UserError(
                f"A mask has the label {labels.max()}, but the classes of the output "
                f"'{self.metric.output}' are numbered from 0 to {class_count - 1}. "
                f"Void pixels are {VOID_LABEL} or negative."
            )
        return labels

    def _score_counts(self, sample_counts: Sequence[Array], min_fraction: float) -> MetricScore:
        """Average the IoU over the classes in the targets, with pixels summed over all images."""
        width = max(pixels.shape[1] for pixels in sample_counts)
        counts = np.stack(
            [np.pad(pixels, ((0, 0), (0, width - pixels.shape[1]))) for pixels in sample_counts]
        )
        totals = counts.sum(axis=0) / counts[:, 2].sum()
        # The foreground of a binary mask counts however small it is.
        is_scored = totals[2] > (min_fraction if width > 2 else 0)
        counts, (_, predicted, labelled) = counts[:, :, is_scored], totals[:, is_scored]
        class_ious = _compute_ious(counts.sum(axis=0))
        image_counts = (counts[:, 2] > 0).sum(axis=0)
        names = map(self.metadata.get_class_name, np.flatnonzero(is_scored).tolist())
        chance = predicted * labelled / (predicted + labelled - predicted * labelled)
        return MetricScore(
            "miou",
            _average_ious(counts),
            lambda weights: _average_ious(np.tensordot(weights, counts, 1)),
            chance=float(chance.mean()) if len(chance) > 1 else 0.0,
            classes={
                name: ClassScore(int(count), float(iou))
                for name, count, iou in zip(names, image_counts, class_ious, strict=True)
            },
        )


def _count_pixels(predicted: Array, targets: Array) -> Array:
    predicted, targets = predicted[targets >= 0], targets[targets >= 0]
    width = max(int(predicted.max(initial=0)), int(targets.max(initial=0))) + 1
    parts = targets[predicted == targets], predicted[predicted >= 0], targets
    return np.stack([np.bincount(part, minlength=width) for part in parts]).astype(float)


def _compute_ious(counts: Array) -> Array:
    correct, predicted, labelled = np.moveaxis(counts, -2, 0)
    return divide_or_default(correct, predicted + labelled - correct, 0)


def _average_ious(counts: Array) -> Array:
    present_counts = (counts[:, 1:].sum(axis=1) > 0).sum(axis=1)
    return divide_or_default(_compute_ious(counts).sum(axis=1), present_counts, 1)


def _resize_channel(channel: Array, size: Sequence[int], resampling: Image.Resampling) -> Array:
    image = Image.fromarray(np.ascontiguousarray(channel, np.float32))
    return np.asarray(image.resize((size[1], size[0]), resampling))
