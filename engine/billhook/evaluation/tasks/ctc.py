"""OCR and speech recognition with connectionist temporal classification (CTC).

The metric is the character error rate of the greedy transcript.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from billhook.arrays import Array
from billhook.errors import FieldError
from billhook.evaluation import divergences
from billhook.evaluation.evidence import OutputEvidence
from billhook.evaluation.output_kinds import assume_class_scores
from billhook.evaluation.scores import MetricScore
from billhook.evaluation.tasks.base import Answer, Predictions, Task
from billhook.evaluation.tasks.classification import predict_classes
from billhook.samples.model_metadata import CTC_BLANK
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric

_BLANK_NAMES = (CTC_BLANK, "<pad>", "[PAD]", "<blk>", "blank")
_SPECIAL_TOKEN = re.compile(r"</?\w+>|\[[A-Z]+\]")
_MIN_ALPHABET_SIZE = 11  # The digits and the blank.
_MIN_BLANK_FRACTION = 0.25


@dataclass(frozen=True)
class Transcription:
    """`symbols` is the transcript or, without an alphabet, its class indexes."""

    symbols: str | tuple[int, ...]
    transcript: str | None


class Ctc(Task[Transcription]):
    """A sample's values are [frames, symbols], and `background_class` is the blank."""

    name = "ctc"

    @classmethod
    @override
    def recognize_output(cls, output: OutputEvidence, is_forced: bool) -> OutputMetric | None:
        model = output.model
        if output.rank != 3 or not output.is_float or model.takes_tokens or not output.rows.size:
            return None
        has_transcripts = bool(model.labels) and model.labels[0].dtype.kind == "U"
        is_known = (is_forced or has_transcripts) and not output.is_chosen
        metric = assume_class_scores(output) if is_known else output.metric
        if metric.metric not in divergences.EXCLUSIVE_METRICS:
            return None
        frequencies = np.bincount(output.rows.argmax(axis=1), minlength=output.width)
        blank = 0 if frequencies[0] >= frequencies[-1] else output.width - 1
        names = model.dataset.metadata.class_names
        named_blanks = [names.index(name) for name in _BLANK_NAMES if name in names]
        is_mostly_blank = frequencies[blank] >= _MIN_BLANK_FRACTION * frequencies.sum()
        if has_transcripts:
            reason = "the samples have transcripts"
        elif named_blanks or is_forced or (is_mostly_blank and output.width >= _MIN_ALPHABET_SIZE):
            reason = "it holds scores of symbols and a blank for each frame"
        else:
            return None
        return replace(metric, reason=reason, background_class=next(iter(named_blanks), blank))

    @override
    def predict(self, values: Array, context: SampleContext) -> Transcription:
        frames = predict_classes(self.metric.metric, values)
        is_kept = (np.diff(frames, prepend=-1) != 0) & (frames != self.metric.background_class)
        indexes = tuple(frames[is_kept & (frames >= 0)].tolist())
        has_transcript = context.label is not None and context.label.dtype.kind == "U"
        alphabet = self._get_alphabet(values.shape[1])
        if alphabet is None and has_transcript:
            raise FieldError(
                "class_names",
                f"The output '{self.metric.output}' has {values.shape[1]} symbols, but "
                f"{len(self.metadata.class_names)} class names are known, so transcripts cannot "
                "be scored. Give the model's alphabet as class names, or turn labels off.",
            )
        if alphabet is None:
            return Transcription(indexes, None)
        # wav2vec 2.0 writes a space as |, and SentencePiece as a low block.
        text = "".join(
            alphabet[index] for index in indexes if not _SPECIAL_TOKEN.fullmatch(alphabet[index])
        )
        text = text.replace("\u2581", " ") if " " in alphabet else re.sub("[|\u2581]", " ", text)
        transcript = " ".join(str(context.label).split()) if has_transcript else None
        return Transcription(" ".join(text.split()), transcript)

    @override
    def score_agreement(
        self, original: Sequence[Transcription], changed: Predictions[Transcription]
    ) -> list[MetricScore]:
        pairs = zip(changed.records, original, strict=True)
        return [
            score_character_accuracy([(after.symbols, before.symbols) for after, before in pairs])
        ]

    @override
    def score_labels(
        self, original: Sequence[Transcription], changed: Sequence[Transcription]
    ) -> MetricScore | None:
        letters = "".join(
            name for name in self.metadata.class_names if not _SPECIAL_TOKEN.fullmatch(name)
        )
        convert_case = str.upper if letters.isupper() else str.lower if letters.islower() else str
        pairs = [
            (record.symbols, convert_case(record.transcript))
            for record in changed
            if record.transcript is not None
        ]
        # Unrelated text of the same language matches about a fifth of the characters.
        return replace(score_character_accuracy(pairs), chance=0.2) if pairs else None

    @override
    def decode(self, record: Transcription, context: SampleContext) -> Answer:
        symbols = record.symbols
        return Answer(text=symbols if isinstance(symbols, str) else " ".join(map(str, symbols)))

    def _get_alphabet(self, width: int) -> Sequence[str] | None:
        """Return a symbol for each class. Dictionary files omit the blank, and often the space."""
        names = self.metadata.class_names
        if not names or not width - 2 <= len(names) <= width + 2:
            return None
        if len(names) >= width:
            return names
        if any(name in names for name in _BLANK_NAMES):  # Only added special tokens are missing.
            return (*names, *[CTC_BLANK] * (width - len(names)))
        names = (*names, " ")[: width - 1]
        return (*names, CTC_BLANK) if self.metric.background_class else (CTC_BLANK, *names)


def score_character_accuracy(
    pairs: Sequence[tuple[Sequence[object], Sequence[object]]],
) -> MetricScore:
    """Return 1 minus the character error rate of (hypothesis, reference) `pairs`, at least 0."""
    from rapidfuzz.distance import Levenshtein

    counts = np.array([(Levenshtein.distance(*pair), len(pair[1])) for pair in pairs], float)

    def compute_accuracy(totals: Array) -> Array:
        return np.asarray(np.maximum(1 - totals[:, 0] / np.maximum(totals[:, 1], 1), 0))

    return MetricScore(
        "character_accuracy",
        compute_accuracy(counts),
        lambda weights: compute_accuracy(weights @ counts),
        resolution=1 / max(counts[:, 1].sum(), 1),
    )
