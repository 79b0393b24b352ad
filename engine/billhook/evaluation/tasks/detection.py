"""Object detection. The metric is mAP@0.5:0.95, with boxes matched by IoU and not by position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np
from scipy.special import expit, logit

from billhook.arrays import Array
from billhook.evaluation import detection_layouts
from billhook.evaluation.boxes import (
    CLASS,
    MAX_DETECTIONS,
    SCORE,
    score_average_precision,
    suppress_overlaps,
)
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.scores import MetricScore
from billhook.evaluation.tasks.base import Answer, Outputs, Predictions, Task
from billhook.samples.batching import Batch
from billhook.samples.source import SampleContext
from billhook.schemas.changes import Box
from billhook.schemas.quality import OutputMetric

SCORE_THRESHOLD = 0.25
"""Without labels, both models' detections are cut at this score, as in YOLO's inference."""

_MIN_SCORE = 0.001
_NMS_IOU = 0.7
_MATCHED_COUNT, _MATCH_POOL_SIZE = 100, 300
_BOX_ERROR_WEIGHT = 4  # Edge errors of a quarter of the box's size then cost as much as a miss.
_MIN_SCORE_ENERGY = SCORE_THRESHOLD**2


@dataclass(frozen=True)
class DetectedObjects:
    """`detections` and `targets` in input pixels, in the formats of `evaluation.boxes`."""

    detections: Array
    targets: Array | None


class Detection(Task[DetectedObjects]):
    """A sample's values are its [count, 6] candidates, before non-maximum suppression."""

    name = "detection"
    has_fixed_shape = False

    @classmethod
    @override
    def recognize(cls, outputs: Sequence[OutputEvidence], is_forced: bool) -> list[OutputMetric]:
        candidates = [
            output
            for output in outputs
            if not output.is_chosen or output.metric.metric == "detections"
        ]
        if not candidates or not candidates[0].model.takes_images:
            return []
        return detection_layouts.recognize_layout(
            candidates, is_forced or any(output.is_chosen for output in candidates)
        )

    @override
    def extract(self, outputs: Outputs, batch: Batch) -> list[Array]:
        first, samples = outputs[self.metric.output], []
        for row, context in enumerate(batch.contexts):
            if first.ndim == 3:
                sample = {metric.output: outputs[metric.output][row] for metric in self.metrics}
            elif self.metric.role == "indexed_rows":
                sample = {self.metric.output: first[first[:, 0] == row]}
            else:
                sample = dict(outputs)
            size = context.transform.input_size if context.transform else (1, 1)
            samples.append(detection_layouts.read_candidates(self.metrics, sample, size))
        return samples

    @override
    def compress(self, values: Array) -> Array:
        return values[:_MATCH_POOL_SIZE]

    @override
    def compute_losses(self, reference: Array, changed: Array) -> Array:
        """Return a symmetric Chamfer distance, relative to the original's squared scores."""
        changed = self.compress(changed)
        cost = _sum_match_costs(reference, changed) + _sum_match_costs(changed, reference)
        energy = np.square(reference[:_MATCHED_COUNT, SCORE]).sum()
        return np.array([cost / (2 * max(energy, _MIN_SCORE_ENERGY))])

    @override
    def predict(self, values: Array, context: SampleContext) -> DetectedObjects:
        detections = values[np.isfinite(values).all(axis=1) & (values[:, SCORE] >= _MIN_SCORE)]
        if detection_layouts.is_dense(self.metrics):
            detections = suppress_overlaps(detections, _NMS_IOU)
        label = context.label
        has_boxes = label is not None and label.ndim == 2 and label.shape[1] == 6
        return DetectedObjects(detections[:MAX_DETECTIONS], label if has_boxes else None)

    @override
    def score_agreement(
        self, original: Sequence[DetectedObjects], changed: Predictions[DetectedObjects]
    ) -> list[MetricScore]:
        """Both sides are thresholded: AP alone would not notice that all scores have shrunk."""
        scores = np.sort(np.concatenate([record.detections[:, SCORE] for record in original]))[::-1]
        # If the original detects little on these images, its best candidates stand in.
        threshold = min([SCORE_THRESHOLD, *scores[: 1 + len(original) // 4][-1:]])
        before, after = (
            [record.detections[record.detections[:, SCORE] >= threshold] for record in records]
            for records in (original, changed.records)
        )
        targets = [
            np.column_stack([boxes[:, :4], boxes[:, CLASS], np.zeros(len(boxes))])
            for boxes in before
        ]
        return [score_average_precision(after, targets, self.metadata.class_names)]

    @override
    def score_labels(
        self, original: Sequence[DetectedObjects], changed: Sequence[DetectedObjects]
    ) -> MetricScore | None:
        targets = [record.targets for record in changed if record.targets is not None]
        if len(targets) < len(changed) or not any(map(len, targets)):
            return None
        detections = [record.detections for record in changed]
        return replace(
            score_average_precision(detections, targets, self.metadata.class_names), chance=0.0
        )

    @override
    def decode(self, record: DetectedObjects, context: SampleContext) -> Answer:
        """Return up to 100 boxes with any score: the caller applies its own threshold."""
        rows = record.detections
        edges = (
            context.transform.map_boxes_to_image(rows[:, :4]) if context.transform else rows[:, :4]
        )
        boxes = (
            Box(self.metadata.get_class_name(int(row[CLASS])), float(row[SCORE]), *box)
            for row, box in zip(rows, edges.tolist(), strict=True)
        )
        return Answer(boxes=tuple(boxes))

    @override
    def scale_noise(self, outputs: Outputs, noise: Outputs, mask: Array | None) -> dict[str, Array]:
        scaled, name = super().scale_noise(outputs, noise, mask), self.metric.output
        if self.metric.role in ("head", "head_with_objectness"):
            head, head_noise = (
                np.moveaxis(arrays[name], self.metric.axis, -1) for arrays in (outputs, scaled)
            )
            has_objectness = self.metric.role == "head_with_objectness"
            scores = head[..., 4:5] if has_objectness else head[..., 4:].max(axis=-1, keepdims=True)
            sizes = head[..., 2:4] - (0 if self.metric.box_format == "cxcywh" else head[..., :2])
            head_noise[..., :4] *= 2 * scores / np.maximum(np.tile(np.abs(sizes), 2), 1e-3)
        return scaled

    @override
    def estimate_sensitivity(self, values: Array) -> float:
        return 1.0

    @override
    def add_noise(
        self, samples: Sequence[Array], strength: float, generator: np.random.Generator
    ) -> list[Array]:
        noisy = [values[:_MATCH_POOL_SIZE].copy() for values in samples]
        for values in noisy:
            noise = strength * generator.standard_normal((len(values), 5))
            values[:, :4] += 0.1 * noise[:, :4] * np.tile(values[:, 2:4] - values[:, :2], 2)
            values[:, SCORE] = expit(
                logit(np.clip(values[:, SCORE], 1e-6, 1 - 1e-6)) + 2 * noise[:, 4]
            )
        return [values[np.argsort(-values[:, SCORE], kind="stable")] for values in noisy]


def _sum_match_costs(sources: Array, candidates: Array) -> float:
    """Sum each source's cost to its best candidate of the same class, at most its squared score."""
    sources = sources[:_MATCHED_COUNT, None]
    miss_costs = np.square(sources[:, :, SCORE])
    sizes = np.maximum(np.tile(sources[:, :, 2:4] - sources[:, :, :2], 2), 1e-6)
    box_errors = np.square((sources[:, :, :4] - candidates[:, :4]) / sizes).sum(axis=2)
    costs = np.square(sources[:, :, SCORE] - candidates[:, SCORE])
    costs += _BOX_ERROR_WEIGHT * miss_costs * box_errors
    costs = np.where(sources[:, :, CLASS] == candidates[:, CLASS], costs, np.inf)
    return float(np.minimum(costs.min(axis=1, initial=np.inf), miss_costs[:, 0]).sum())
