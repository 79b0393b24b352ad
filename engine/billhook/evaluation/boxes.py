"""Operations on detections: IoU, non-maximum suppression and COCO's average precision.

Detections are [count, 6]: left, top, right, bottom, score and class, by falling score. Targets
are [count, 6]: the four edges, the class, and 1 for a crowd region.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.scores import ClassScore, MetricScore, divide_or_default

SCORE, CLASS = 4, 5
TARGET_CLASS, TARGET_IS_CROWD = 4, 5
MAX_DETECTIONS = 100

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_GRID = np.linspace(0, 1, 101)


def compute_ious(first: Array, second: Array, is_crowd: Array | bool = False) -> Array:
    """Return the IoU of each pair of boxes. For a crowd in `second`, the union is `first` alone."""
    corners = (
        np.maximum(first[:, None, :2], second[:, :2]),
        np.minimum(first[:, None, 2:4], second[:, 2:4]),
    )
    intersections = np.maximum(corners[1] - corners[0], 0).prod(axis=2)
    areas, other_areas = (
        np.maximum(boxes[:, 2:4] - boxes[:, :2], 0).prod(axis=1) for boxes in (first, second)
    )
    unions = np.where(is_crowd, areas[:, None], areas[:, None] + other_areas - intersections)
    is_same = (first[:, None, :4] == second[:, :4]).all(axis=2)  # Also if they have no area.
    return np.where(is_same, 1.0, divide_or_default(intersections, unions, 0))


def suppress_overlaps(detections: Array, max_iou: float) -> Array:
    """Apply greedy non-maximum suppression within each class."""
    kept: list[Array] = []
    while len(detections) and len(kept) < MAX_DETECTIONS:
        best, rest = detections[0], detections[1:]
        kept.append(best)
        detections = rest[
            (rest[:, CLASS] != best[CLASS]) | (compute_ious(best[None], rest)[0] <= max_iou)
        ]
    return np.reshape(kept, (-1, 6))


@dataclass(frozen=True)
class _ClassMatches:
    """The detections of one class by falling score, and its number of targets in each image."""

    images: Array
    is_true: Array  # [thresholds, detections]
    is_false: Array  # Neither is set for a detection inside a crowd region.
    target_counts: Array

    def compute_average_precision(self, weights: Array) -> Array:
        """Return the 101-point AP, averaged over the IoU thresholds, for each row of `weights`."""
        multiplicities = weights[:, None, self.images]
        true_counts = np.cumsum(multiplicities * self.is_true, axis=2)
        totals = true_counts + np.cumsum(multiplicities * self.is_false, axis=2)
        precisions = true_counts / np.maximum(totals, 1)
        envelope = np.maximum.accumulate(precisions[:, :, ::-1], axis=2)[:, :, ::-1]
        recalls = true_counts / np.maximum(weights @ self.target_counts, 1)[:, None, None]
        point_counts = np.diff(np.searchsorted(_RECALL_GRID, recalls, "right"), axis=2, prepend=0)
        return np.asarray((envelope * point_counts).sum(axis=2).mean(axis=1) / len(_RECALL_GRID))


def score_average_precision(
    detections: Sequence[Array], targets: Sequence[Array], class_names: Sequence[str] = ()
) -> MetricScore:
    """Return mAP@0.5:0.95 over the images, as COCO's evaluation computes it."""
    matches = [_match_image(*pair) for pair in zip(detections, targets, strict=True)]
    is_true, is_false = (np.hstack(arrays) for arrays in zip(*matches, strict=True))
    rows, objects = (
        np.vstack(detections),
        [boxes[boxes[:, TARGET_IS_CROWD] == 0] for boxes in targets],
    )
    images = np.repeat(np.arange(len(detections)), [len(boxes) for boxes in detections])
    order = np.argsort(-rows[:, SCORE], kind="stable")
    classes = {}
    for index in np.unique(np.vstack(objects)[:, TARGET_CLASS]).astype(int).tolist():
        selected = order[rows[order, CLASS] == index]
        # False detections after the last true one cannot change the interpolated precision.
        selected = selected[: np.flatnonzero(is_true[:, selected].any(axis=0)).max(initial=-1) + 1]
        counts = np.array([(boxes[:, TARGET_CLASS] == index).sum() for boxes in objects])
        name = class_names[index] if 0 <= index < len(class_names) else str(index)
        name += f" ({index})" * (name in classes)
        classes[name] = _ClassMatches(
            images[selected], is_true[:, selected], is_false[:, selected], counts
        )

    def evaluate(weights: Array) -> Array:
        if not classes:
            return np.asarray(weights @ [len(boxes) for boxes in detections] == 0, float)
        present_counts = sum(weights @ matched.target_counts > 0 for matched in classes.values())
        total = sum(matched.compute_average_precision(weights) for matched in classes.values())
        return divide_or_default(np.asarray(total), np.asarray(present_counts), 1)

    sizes = np.array(
        [
            len(predicted) + len(labelled)
            for predicted, labelled in zip(detections, objects, strict=True)
        ]
    )
    image_f1 = divide_or_default(
        np.array([2 * flags.mean(axis=0).sum() for flags, _ in matches]), sizes, 1
    )
    ones = np.ones((1, len(detections)))
    return MetricScore(
        "map",
        image_f1,
        evaluate,
        resolution=0.5 / max(sum(map(len, objects)), 1),
        classes={
            name: ClassScore(
                int(matched.target_counts.sum()), float(matched.compute_average_precision(ones)[0])
            )
            for name, matched in classes.items()
        },
    )


def _match_image(detections: Array, targets: Array) -> tuple[Array, Array]:
    """Match greedily at each IoU threshold. Return which detections are true, and which false."""
    is_crowd = targets[:, TARGET_IS_CROWD] != 0
    is_same_class = detections[:, CLASS, None] == targets[:, TARGET_CLASS]
    ious = compute_ious(detections, targets, is_crowd) * is_same_class
    is_true = np.zeros((len(_IOU_THRESHOLDS), len(detections)), bool)
    is_taken = np.tile(is_crowd, (len(_IOU_THRESHOLDS), 1))
    for index in np.flatnonzero((ious >= _IOU_THRESHOLDS[0]).any(axis=1)):
        available = np.where(is_taken, 0, ious[index])
        is_true[:, index] = available.max(axis=1) >= _IOU_THRESHOLDS
        is_taken[is_true[:, index], available.argmax(axis=1)[is_true[:, index]]] = True
    is_in_crowd = ious[:, is_crowd].max(axis=1, initial=0) >= _IOU_THRESHOLDS[:, None]
    return is_true, ~is_true & ~is_in_crowd
