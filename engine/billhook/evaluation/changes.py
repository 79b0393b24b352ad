"""Describe what changed: the samples whose answers moved most, and the drop by class."""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from billhook.arrays import Array
from billhook.evaluation.comparison import TaskComparison
from billhook.evaluation.scores import ClassScore
from billhook.evaluation.tasks.base import Answer, Task
from billhook.evaluation.tasks.detection import SCORE_THRESHOLD
from billhook.samples.dataset import Dataset
from billhook.samples.image_geometry import ImageTransform
from billhook.samples.thumbnails import MAX_THUMBNAIL_SIDE, encode_data_url
from billhook.schemas.changes import (
    ChangedSample,
    Changes,
    ClassDrop,
    DisplayedAnswer,
    MaskClass,
    ScoredLabel,
)

MAX_SAMPLES = 24
MAX_CLASSES = 200
_MAX_LABELS = 5
_MAX_VALUES = 8
_MAX_TITLE_LENGTH = 200
_MAX_TEXT_LENGTH = 4000
_CHANGE_THRESHOLD = 0.99  # A sample's answer has changed if its agreement is lower.
_GOLDEN_RATIO = 0.618034  # Steps of it in hue keep the colours of neighbouring classes apart.


def describe_changes(
    comparison: TaskComparison[Any], dataset: Dataset, source_indexes: Sequence[int]
) -> Changes:
    """Return the document for `comparison`, whose records are the samples at `source_indexes`."""
    agreements = comparison.sample_agreements
    losses = np.array([sample_losses.mean() for sample_losses in comparison.changed.losses])
    order = np.lexsort((-losses, agreements))
    groups, seen_groups = dataset.source.groups, set()
    samples: list[ChangedSample] = []
    for index in order[(losses[order] > 0) | (agreements[order] < 1)].tolist():
        group = -1 - index if groups is None else int(groups[source_indexes[index]])
        if group not in seen_groups and len(samples) < MAX_SAMPLES:  # One sample of each query.
            seen_groups.add(group)
            samples.append(_describe_sample(comparison, dataset, source_indexes, index))
    return Changes(
        comparison.task.name,
        comparison.changed_score.measure,
        comparison.original_score is not None,
        len(agreements),
        int((agreements < _CHANGE_THRESHOLD).sum()),
        tuple(samples),
        _list_class_drops(comparison),
    )


def _list_class_drops(comparison: TaskComparison[Any]) -> tuple[ClassDrop, ...]:
    original = comparison.original_score.classes if comparison.original_score else {}
    drops = []
    for name, after in comparison.changed_score.classes.items():
        before = 100 * original.get(name, ClassScore(after.count, 1.0)).value
        drops.append(
            ClassDrop(name, after.count, before, 100 * after.value, before - 100 * after.value)
        )
    return tuple(sorted(drops, key=lambda x: (-x.drop, -x.count, x.label))[:MAX_CLASSES])


def _describe_sample(
    comparison: TaskComparison[Any], dataset: Dataset, source_indexes: Sequence[int], index: int
) -> ChangedSample:
    task, source = comparison.task, dataset.source
    [batch] = dataset.select([source_indexes[index]]).batches(1)
    context, preview = batch.contexts[0], source.preview(source_indexes[index])
    size = context.transform.input_size if context.transform else None
    if size:  # The preview shows the model's input, so answers stay in its coordinates.
        context = replace(context, transform=ImageTransform(size, size, size))

    def display_records(records: Sequence[Any]) -> DisplayedAnswer:
        answer = _display_answer(task.decode(records[index], context), task)
        related = task.rank_related(index, records)
        if len(related) < 2:
            return answer
        ranking = tuple(
            ScoredLabel(_get_title(dataset, source_indexes[other]), score)
            for other, score in related
        )
        return replace(answer, summary=ranking[0].label, ranking=ranking)

    original, changed = map(display_records, (comparison.original, comparison.changed.records))
    is_query = len(context.texts) == 2 and bool(original.ranking)
    text = " | ".join(context.texts[: 1 if is_query else 2]) or (
        None if preview.image else preview.text
    )
    label = preview.label
    if label and label.isdecimal() and task.name == "classification":
        label = (
            task.metadata.get_class_name(int(label))
            if label not in task.metadata.class_names
            else label
        )
    return ChangedSample(
        preview.name,
        100 * float(comparison.sample_agreements[index]),
        original,
        changed,
        None if is_query else label,
        text and text[:_MAX_TEXT_LENGTH],
        preview.image,
        size or (),
    )


def _get_title(dataset: Dataset, source_index: int) -> str:
    """Return a text sample's last text, which in a pair is the document, or else its name."""
    if dataset.source.kind != "text":
        return dataset.source.preview(source_index).name
    return dataset.source.read([source_index])[0].context.texts[-1][:_MAX_TITLE_LENGTH]


def _display_answer(answer: Answer, task: Task[Any]) -> DisplayedAnswer:
    if answer.mask is not None:
        return _display_mask(answer.mask, task)
    if task.name == "detection":
        boxes = tuple(box for box in answer.boxes if box.score >= SCORE_THRESHOLD)
        return DisplayedAnswer(_list_names([box.label for box in boxes], "no objects"), boxes=boxes)
    if answer.labels or answer.text is not None:
        summary = answer.labels[0].label if answer.labels else str(answer.text)
        text = answer.text and answer.text[:_MAX_TEXT_LENGTH]
        return DisplayedAnswer(summary[:_MAX_TITLE_LENGTH], answer.labels[:_MAX_LABELS], text=text)
    if answer.values is None:
        names = [f"{entity.text} ({entity.label})" for entity in answer.entities]
        return DisplayedAnswer(_list_names(names, "no entities"), entities=answer.entities)
    return DisplayedAnswer(
        _list_names([f"{value:.4g}" for value in answer.values[: _MAX_VALUES + 1]], "empty")
    )


def _display_mask(mask: Array, task: Task[Any]) -> DisplayedAnswer:
    stride = 1 + (max(mask.shape) - 1) // (2 * MAX_THUMBNAIL_SIDE)
    mask = mask[::stride, ::stride]
    pixels, classes = np.zeros((*mask.shape, 4), np.uint8), []
    for index in np.unique(mask[mask >= 0]).tolist():
        colour = [
            round(255 * value)
            for value in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.75, 0.95)
        ]
        pixels[mask == index] = (*colour, 255)
        name = task.metadata.get_class_name(index)
        classes.append(MaskClass(name, f"#{bytes(colour).hex()}", float((mask == index).mean())))
    classes.sort(key=lambda item: -item.fraction)
    summary = _list_names([f"{item.label} {item.fraction:.0%}" for item in classes], "empty")
    url = encode_data_url(Image.fromarray(pixels), "png")
    return DisplayedAnswer(summary, mask=url, mask_classes=tuple(classes))


def _list_names(names: Sequence[str], if_empty: str) -> str:
    return (", ".join(names[:_MAX_VALUES]) + ", ..." * (len(names) > _MAX_VALUES)) or if_empty
