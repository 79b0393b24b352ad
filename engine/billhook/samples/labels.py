"""Convert labels as people write them to class indexes, numbers or transcripts."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.reader_context import ReaderContext

LABEL_NAMES = (
    *("labels", "label", "label_id", "class", "class_id", "class_name", "target", "targets"),
    *("category", "sentiment", "gold_label", "y"),
)

_INTEGER = re.compile(r"([-+]?\d{1,9})([.,]0*)?")
_DECIMAL = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d{1,2})?")


@dataclass(frozen=True)
class ParsedLabels:
    """One value for each label, or None if the labels are unusable."""

    values: Array | None
    notes: tuple[str, ...] = ()
    problem: str | None = None  # An error only if the model turns out to be a classifier.
    assumed_class_names: tuple[str, ...] = ()  # Set if classes were numbered alphabetically.

    def get_label(self, index: int) -> Array | None:
        """Return the label of sample `index`."""
        return None if self.values is None else np.asarray(self.values[index])


def parse_labels(
    labels: Sequence[str], context: ReaderContext, *, are_directories: bool = False
) -> ParsedLabels:
    """Return class indexes for names and integers, and floats for other numbers."""
    if not labels or not context.settings.use_labels:
        return ParsedLabels(None)
    key_by_label = {label: _normalize_label(label) for label in dict.fromkeys(labels)}
    keys = [key_by_label[label] for label in labels]
    label_by_key = {key: label for label, key in key_by_label.items()}
    known, origin = index_class_names(context.metadata.class_names), context.metadata.class_origin
    integers = {key: int(match[1]) for key in label_by_key if (match := _INTEGER.fullmatch(key))}
    if known and label_by_key.keys() <= known.keys():
        return ParsedLabels(_look_up(keys, known), (f"Classes are numbered as in {origin}.",))
    if len(integers) == len(label_by_key):
        if len(integers) == 1 and max(integers.values()) < 0:  # As in GLUE's test sets.
            return ParsedLabels(None, ("All labels are negative, so they are not used.",))
        return ParsedLabels(_look_up(keys, integers))
    numeric = [key for key in label_by_key if key in integers or _DECIMAL.fullmatch(key)]
    if len(numeric) == len(label_by_key):
        return ParsedLabels(np.array([float(key.replace(",", ".")) for key in keys]))

    unknown = label_by_key.keys() - known.keys() - set(numeric) or label_by_key.keys()
    rarest = min(sorted(unknown), key=Counter(keys).__getitem__)
    if known:
        similar = difflib.get_close_matches(rarest, known, n=1)
        suggestion = f" Is it '{similar[0]}'?" if similar else ""
        raise UserError(f"The label '{label_by_key[rarest]}' is not in {origin}.{suggestion}")
    if len(numeric) > len(label_by_key) / 2:
        raise UserError(f"Most labels are numbers, but one is '{label_by_key[rarest]}'.")
    class_counts = {max(count, 2) for count in context.class_counts}
    if class_counts and len(label_by_key) not in class_counts:
        return ParsedLabels(
            None,
            problem=f"The labels name {len(label_by_key)} classes (the rarest is "
            f"{label_by_key[rarest]!r}), but the model has {min(class_counts)}, so their indexes "
            "are unknown. Label by class index, give the class names in the model's order, or add "
            "its config.json.",
        )
    # torchvision and Keras number training directories in sorted order, with capitals first.
    ordered = sorted(label_by_key, key=lambda key: label_by_key[key] if are_directories else key)
    names = tuple(label_by_key[key].strip() for key in ordered)
    listing = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
    return ParsedLabels(
        _look_up(keys, {key: index for index, key in enumerate(ordered)}),
        (f"Classes are numbered in alphabetical order: {listing}.",),
        assumed_class_names=names,
    )


def index_class_names(names: Sequence[str]) -> dict[str, int]:
    """Map each normalized name to its index, and so each unique synonym ("tench, Tinca tinca")."""
    synonyms: dict[str, set[int]] = {}
    for index, name in enumerate(names):
        for synonym in name.split(","):
            synonyms.setdefault(_normalize_label(synonym), set()).add(index)
    unique = {key: min(indexes) for key, indexes in synonyms.items() if len(indexes) == 1}
    return unique | {_normalize_label(name): index for index, name in enumerate(names)}


def fold_case(text: str) -> str:
    """Return `text` case-folded, with composed accents: macOS decomposes them in file names."""
    return unicodedata.normalize("NFKC", text).casefold()


def _look_up(keys: Sequence[str], indexes: dict[str, int]) -> Array:
    return np.array([indexes[key] for key in keys], np.int64)


def _normalize_label(label: str) -> str:
    return " ".join(fold_case(label).replace("_", " ").split())
