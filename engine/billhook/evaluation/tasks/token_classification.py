"""Named entities and other tags of words. The metric is entity F1, as in CoNLL's evaluation."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from billhook.arrays import Array
from billhook.evaluation import divergences
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.output_kinds import assume_class_scores
from billhook.evaluation.scores import ClassScore, MetricScore, divide_or_default
from billhook.evaluation.tasks.base import Answer, Predictions, Task
from billhook.evaluation.tasks.classification import (
    check_labels,
    predict_classes,
    read_class_labels,
    remove_padded_labels,
)
from billhook.evaluation.tasks.language_model import predicts_vocabulary
from billhook.samples.source import SampleContext
from billhook.schemas.changes import Entity
from billhook.schemas.quality import OutputMetric

_PREFIXED_TAG = re.compile(r"([BIESLU])[-_](.+)")

Span = tuple[str, int, int]
"""An entity's type, its first word, and the word after its last."""


@dataclass(frozen=True)
class TaggedText:
    """`classes`, `scores` and `labels` have an item for each token. `word_starts` index them."""

    classes: Array
    scores: Array
    word_starts: Array
    labels: Array | None


class TokenClassification(Task[TaggedText]):
    """A word's tag is that of its first subword."""

    name = "token_classification"

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        if not output.follows_tokens or not output.is_float or output.width < 2:
            return None
        metric = (
            assume_class_scores(output) if is_forced and not output.is_chosen else output.metric
        )
        if metric.metric not in divergences.EXCLUSIVE_METRICS:
            return None
        if predicts_vocabulary(output) and not is_forced:
            return None
        # Without class names, a class that most tokens have is taken as the tag O.
        names, frequencies = (
            output.model.dataset.metadata.class_names,
            np.bincount(output.rows.argmax(1)),
        )
        outside = int(frequencies.argmax()) if 2 * frequencies.max() > frequencies.sum() else None
        if names:
            outside = names.index("O") if "O" in names else None
        return replace(
            metric, reason="it holds class scores for each token", background_class=outside
        )

    @override
    def predict(self, values: Array, context: SampleContext) -> TaggedText:
        kind = self.metric.metric
        classes = predict_classes(kind, values)
        logits = divergences.convert_to_logits(kind, np.nan_to_num(values))
        labels = read_class_labels(context)
        if labels is not None and labels.ndim:
            labels = remove_padded_labels(labels, context)
            check_labels(self.metric, labels, classes.shape, values.shape[1])
        else:
            labels = None
        words = (
            context.word_indexes if len(context.word_indexes) == len(values) else range(len(values))
        )
        starts = [
            index
            for index, word in enumerate(words)
            if word is not None and (not index or word != words[index - 1])
        ]
        scores = divergences.compute_probabilities(kind, logits).max(axis=1)
        return TaggedText(classes, scores, np.array(starts, int), labels)

    @override
    def score_agreement(
        self, original: Sequence[TaggedText], changed: Predictions[TaggedText]
    ) -> list[MetricScore]:
        pairs = [
            (after.classes[before.word_starts], before.classes[before.word_starts])
            for before, after in zip(original, changed.records, strict=True)
        ]
        tag_agreements = [
            (after == before).mean() if len(before) else 1.0 for after, before in pairs
        ]
        return [self._score_tags(pairs), MetricScore("agreement", np.array(tag_agreements))]

    @override
    def score_labels(
        self, original: Sequence[TaggedText], changed: Sequence[TaggedText]
    ) -> MetricScore | None:
        pairs = [
            (record.classes[record.labels >= 0], record.labels[record.labels >= 0])
            for record in changed
            if record.labels is not None
        ]
        has_entities = any(self._find_spans(labels) for _, labels in pairs)
        return replace(self._score_tags(pairs), chance=0.0) if has_entities else None

    @override
    def decode(self, record: TaggedText, context: SampleContext) -> Answer:
        if len(context.offsets) != len(record.classes):
            return Answer(values=record.classes)
        entities, words = [], context.word_indexes
        for label, first_word, end_word in self._find_spans(record.classes[record.word_starts]):
            starts = record.word_starts[first_word:end_word]
            last_token = starts[-1]
            while last_token + 1 < len(words) and words[last_token + 1] == words[last_token]:
                last_token += 1
            start, end = context.offsets[starts[0]][0], context.offsets[last_token][1]
            text = context.texts[0][start:end].lstrip()  # Byte-level tokens include their space.
            score = float(record.scores[starts].mean())
            entities.append(Entity(label, score, end - len(text), end, text))
        return Answer(entities=tuple(entities))

    def _find_spans(self, classes: Array) -> list[Span]:
        outside, get_name = self.metric.background_class, self.metadata.get_class_name
        tags = [
            "O" if index == outside or index < 0 else get_name(index) for index in classes.tolist()
        ]
        return find_entity_spans(tags, merges_plain_tags=outside is not None)

    def _score_tags(self, pairs: Sequence[tuple[Array, Array]]) -> MetricScore:
        """Return the micro-averaged F1 of each sample's predicted tags against its targets."""
        counts, by_type = np.zeros((len(pairs), 3)), [Counter[str]() for _ in range(3)]
        for row, (predicted_tags, target_tags) in zip(counts, pairs, strict=True):
            predicted, targets = (
                set(self._find_spans(predicted_tags)),
                set(self._find_spans(target_tags)),
            )
            for column, spans in enumerate((predicted & targets, predicted, targets)):
                row[column] = len(spans)
                by_type[column].update(span[0] for span in spans)
        correct, predicted_counts, target_counts = by_type
        return MetricScore(
            "entity_f1",
            _compute_f1(counts),
            lambda weights: _compute_f1(weights @ counts),
            resolution=0.5 / max(target_counts.total(), 1),
            classes={
                name: ClassScore(count, 2 * correct[name] / (predicted_counts[name] + count))
                for name, count in target_counts.items()
            },
        )


def find_entity_spans(tags: Sequence[str], *, merges_plain_tags: bool = True) -> list[Span]:
    """Return the entities in IOB, IOBES or BILOU `tags`. An I- tag may start an entity.

    A run of one tag without a prefix is one entity if `merges_plain_tags`, else one for each word.
    """
    spans: list[Span] = []
    is_open = False
    for index, tag in enumerate(tags):
        match = _PREFIXED_TAG.fullmatch(tag)
        prefix, label = match.groups() if match else ("I" if merges_plain_tags else "S", tag)
        if tag == "O":
            is_open = False
            continue
        if is_open and prefix in "IEL" and spans[-1][0] == label:
            spans[-1] = (label, spans[-1][1], index + 1)
        else:
            spans.append((label, index, index + 1))
        is_open = prefix in "BI"
    return spans


def _compute_f1(counts: Array) -> Array:
    return divide_or_default(2 * counts[:, 0], counts[:, 1] + counts[:, 2], 1)
