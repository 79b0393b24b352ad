"""Recognize how a detector lays out its outputs, and read them as one list of candidates.

| Role | Shape without the batch axis | Exported by |
|---|---|---|
| head | [4 + classes, anchors] | YOLOv8 and later |
| head_with_objectness | [anchors, 5 + classes] | YOLOv5 and YOLOv7 |
| rows | [count, 6]: edges, score, class | YOLO with NMS or TopK in the graph |
| indexed_rows | [count, 7]: image, edges, class, score | YOLOv7 with NMS |
| boxes, scores, labels, count | Separate outputs | DETR, SSD, torchvision, TensorFlow |
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from billhook.arrays import Array
from billhook.evaluation.evidence import OutputEvidence, is_within_unit_interval
from billhook.schemas.quality import BoxFormat, DetectionRole, OutputMetric
from billhook.schemas.sample_settings import Metric

MAX_CANDIDATES = 1000
_MAX_NORMALIZED_COORDINATE = 2
_BOX_NAME = re.compile(r"box|^dets$", re.I)
_LABEL_NAME = re.compile(r"label|class", re.I)
_COUNT_NAME = re.compile(r"^num_", re.I)


def recognize_layout(outputs: Sequence[OutputEvidence], is_forced: bool) -> list[OutputMetric]:
    """Return the metrics of the outputs that hold detections, or none."""
    for output in outputs:
        if not output.is_float or output.rank not in (2, 3):
            continue
        if single := _recognize_rows(output) or _recognize_head(output, is_forced):
            return [single]
    for output in outputs:
        if output.is_float and (separate := _recognize_separate(output, outputs, is_forced)):
            return separate
    return []


def is_dense(metrics: Sequence[OutputMetric]) -> bool:
    """Return whether the outputs still need non-maximum suppression. DETR's logits do not."""
    roles = {metric.role: metric for metric in metrics}
    has_dense_scores = "scores" in roles and roles["scores"].metric == "binary_probabilities"
    return has_dense_scores or bool(roles.keys() & {"head", "head_with_objectness"})


def read_candidates(
    metrics: Sequence[OutputMetric], sample: Mapping[str, Array], input_size: tuple[int, int]
) -> Array:
    """Return one sample's outputs as [count, 6] detections in input pixels, by falling score."""
    arrays: dict[str | None, Array] = {
        metric.role: np.asarray(sample[metric.output], np.float32) for metric in metrics
    }
    metric = metrics[0]
    table = np.moveaxis(arrays[metric.role], 0, -1) if metric.axis == 1 else arrays[metric.role]
    table = table.reshape(-1, table.shape[-1])
    boxes = table[:, :4]
    classes: Array = np.zeros(len(table))
    if metric.role == "rows":
        scores, classes = table[:, 4], table[:, 5]
    elif metric.role == "indexed_rows":
        boxes, scores, classes = table[:, 1:5], table[:, 6], table[:, 5]
    elif metric.role == "head":
        scores = table[:, 4:]
    elif metric.role == "head_with_objectness":
        scores = table[:, 4:5] * table[:, 5:]
    elif "scores" in arrays:
        scores = _read_scores(
            next(metric for metric in metrics if metric.role == "scores"), arrays["scores"]
        )
    else:  # Without scores, the order is the only ranking.
        scores = (
            table[:, 4] if table.shape[1] > 4 else 1 - np.arange(len(table)) / (2 * MAX_CANDIDATES)
        )
    if scores.ndim == 2:
        scores, classes = scores.max(axis=1), scores.argmax(axis=1)
    if "labels" in arrays:
        classes = arrays["labels"].ravel()
    count = int(arrays["count"].ravel()[0]) if "count" in arrays else len(table)
    order = np.argsort(-np.nan_to_num(scores[:count], nan=np.inf), kind="stable")[:MAX_CANDIDATES]
    order = order[~(scores[order] <= 0)]  # Fixed-size lists are padded with zeros. NaN stays.
    edges = _convert_to_edges(boxes[order], metric.box_format)
    edges = edges * (input_size[::-1] * 2 if metric.normalized_boxes else 1)
    return np.column_stack([edges, scores[order], classes[order]]).astype(np.float64)


def _read_scores(metric: OutputMetric, scores: Array) -> Array:
    if metric.metric == "detections":
        return scores.ravel()
    scores = scores.T if metric.axis == 1 else scores
    if metric.metric.endswith("logits"):
        scores = softmax(scores, axis=1) if metric.metric == "logits" else expit(scores)
    if metric.background_class is None:
        return scores
    return np.where(np.arange(scores.shape[1]) == metric.background_class, 0, scores)


def _convert_to_edges(boxes: Array, box_format: BoxFormat | None) -> Array:
    if box_format == "cxcywh":
        return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return boxes[:, [1, 0, 3, 2]] if box_format == "yxyx" else boxes


def _recognize_rows(output: OutputEvidence) -> OutputMetric | None:
    rows = output.collect_rows(-1)
    if rows.shape[1] not in (6, 7) or (
        output.rank == 2 and output.has_static_axis(0) and len(rows) <= len(output.model.contexts)
    ):
        return None
    role: DetectionRole = "rows" if rows.shape[1] == 6 else "indexed_rows"
    boxes, scores = (rows[:, :4], rows[:, 4]) if role == "rows" else (rows[:, 1:5], rows[:, 6])
    if not is_within_unit_interval(scores) or np.any(rows[:, 5] % 1) or not _has_edges(boxes):
        return None
    return _describe_boxes(
        output, role, -1, boxes, "xyxy", "each row is a box, a score and a class"
    )


def _recognize_head(output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
    if output.rank != 3:
        return None
    shape, class_count = output.values[0].shape, len(output.model.dataset.metadata.class_names)
    for axis in (1, -1) if shape[1] < shape[2] else (-1, 1):
        rows = output.collect_rows(axis)
        if rows.shape[1] < 5 or not rows.size or not is_within_unit_interval(rows[:, 4:]):
            continue
        if rows[:, :4].max() <= _MAX_NORMALIZED_COORDINATE and not is_forced:
            continue
        has_objectness = rows.shape[1] > 5 and axis == -1
        if class_count in (rows.shape[1] - 4, rows.shape[1] - 5) and class_count:
            has_objectness = class_count == rows.shape[1] - 5
        role: DetectionRole = "head_with_objectness" if has_objectness else "head"
        box_format: BoxFormat = "xyxy" if _has_edges(rows[:, :4]) else "cxcywh"
        reason = "each anchor has four coordinates and class scores, as in a YOLO head"
        return _describe_boxes(output, role, axis, rows[:, :4], box_format, reason)
    return None


def _recognize_separate(
    boxes: OutputEvidence, outputs: Sequence[OutputEvidence], is_forced: bool
) -> list[OutputMetric]:
    shape = boxes.values[0].shape
    is_named = bool(_BOX_NAME.search(boxes.name))
    is_last = shape[-1:] == (4,) or (shape[-1:] == (5,) and is_named)
    if boxes.rank not in (2, 3) or not (is_last or (boxes.rank == 3 and shape[1] == 4)):
        return []
    axis = -1 if is_last else 1
    list_shape = shape[:-1] if is_last else (shape[0], shape[2])
    others = [
        _recognize_companion(output, list_shape, axis) for output in outputs if output is not boxes
    ]
    companions = list({metric.role: metric for metric in reversed(others) if metric}.values())
    pairs = zip(boxes.values, boxes.model.batches, strict=True)
    if (
        boxes.rank == 2
        and all(len(value) == batch.rows for value, batch in pairs)
        and not is_forced
    ):
        return []  # One box for each image is a regression.
    if not (is_named or is_forced or any(metric.role == "scores" for metric in companions)):
        return []
    rows = boxes.collect_rows(axis)[:, :4]
    is_tensorflow = boxes.name.startswith("detection_boxes")
    is_centred = boxes.name == "pred_boxes" or not _has_edges(rows)
    box_format: BoxFormat = "yxyx" if is_tensorflow else "cxcywh" if is_centred else "xyxy"
    return [
        _describe_boxes(boxes, "boxes", axis, rows, box_format, "it is a list of boxes"),
        *companions,
    ]


def _recognize_companion(
    output: OutputEvidence, list_shape: tuple[int, ...], axis: int
) -> OutputMetric | None:
    shape = output.values[0].shape
    metric = OutputMetric(output.name, "detections", "it belongs to the boxes", task="detection")
    if _COUNT_NAME.search(output.name):
        return replace(metric, role="count")
    if shape == list_shape:
        is_label = not output.is_float or _LABEL_NAME.search(output.name)
        return replace(metric, role="labels" if is_label else "scores")
    if (
        not output.is_float
        or output.rank != 3
        or (shape[0], shape[2 if axis == 1 else 1]) != list_shape
    ):
        return None
    rows = output.collect_rows(axis)
    frequencies = np.bincount(rows.argmax(axis=1), minlength=rows.shape[1]) / len(rows)
    kind: Metric = "binary_logits"
    background = None
    if is_within_unit_interval(rows):
        kind = "binary_probabilities"
        if rows.shape[1] > 1 and np.allclose(rows.sum(axis=1), 1, atol=5e-3):
            background = 0 if frequencies[0] >= frequencies[-1] else rows.shape[1] - 1
    elif rows.shape[1] > 1 and _has_no_object_class(rows):
        kind, background = "logits", rows.shape[1] - 1
    return replace(metric, metric=kind, role="scores", axis=axis, background_class=background)


def _has_no_object_class(logits: Array) -> bool:
    """Return whether the last class wins many queries decisively, as DETR's "no object" does."""
    return bool(np.mean(softmax(logits, axis=1)[:, -1] > 0.8) > 0.2)


def _describe_boxes(
    output: OutputEvidence,
    role: DetectionRole,
    axis: int,
    boxes: Array,
    box_format: BoxFormat,
    reason: str,
) -> OutputMetric:
    is_normalized = bool(boxes.any() and np.abs(boxes).max() <= _MAX_NORMALIZED_COORDINATE)
    return OutputMetric(
        output.name,
        "detections",
        reason,
        axis=axis,
        task="detection",
        role=role,
        box_format=box_format,
        normalized_boxes=is_normalized,
    )


def _has_edges(boxes: Array) -> bool:
    """Return whether `boxes` are corners, rather than centres with sizes."""
    return not len(boxes) or bool(np.mean((boxes[:, 2:4] >= boxes[:, :2]).all(axis=1)) > 0.98)
