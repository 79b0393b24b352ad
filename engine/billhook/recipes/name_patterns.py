"""Matches a recipe's parameter names and `re:` patterns against those of a model."""

import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import regex

from billhook.errors import LimitError, UserError
from billhook.recipes.modifiers import ALL_PARAMETERS, ALL_PRUNABLE

MAX_PATTERN_LENGTH = 1000
MAX_PATTERN_REPEATS = 1000
MATCH_TIMEOUT_SECONDS = 2.0
MAX_PREFIX_DEPTH = 4


def validate_pattern(pattern: str) -> None:
    """Reject text that SparseML's YAML preprocessing would parse as a tag or an expression."""
    if pattern.startswith("re:"):
        _compile_pattern(pattern)
    is_plain = pattern.startswith("re:") or regex.fullmatch(r"[\w.\-]+", pattern)
    if not is_plain or not pattern.isprintable() or regex.search(r"![a-zA-Z_]|OBJECT\.", pattern):
        raise UserError(
            f"{pattern!r} is not valid in a recipe. Give a parameter's name, such as "
            "encoder.0.weight, or a pattern, such as re:encoder.*"
        )


def _compile_pattern(pattern: str) -> regex.Pattern[str]:
    # Compiling unrolls counted repeats, and nested ones multiply.
    if (
        len(pattern) > MAX_PATTERN_LENGTH
        or math.prod(max(1, int(count)) for count in regex.findall(r"\{\s*(\d+)", pattern))
        > MAX_PATTERN_REPEATS
    ):
        raise LimitError(
            f"The pattern {pattern[:60]!r} exceeds the limit of {MAX_PATTERN_LENGTH:,} characters "
            f"or {MAX_PATTERN_REPEATS:,} counted repeats."
        )
    try:
        return regex.compile(pattern.removeprefix("re:"))
    except (regex.error, ValueError, KeyError, RecursionError) as error:
        raise UserError(f"{pattern!r} is not a valid pattern: {error}") from error


def align_name_prefixes(names: Collection[str], patterns: Iterable[str]) -> dict[str, str]:
    """Map a model's names to the form that a recipe gives them.

    The model may have been exported inside a wrapper, or be trained inside one. Then no name in
    `patterns` matches until a prefix is added or removed. If two prefixes match equally many, as
    with a teacher and a student, the names are unchanged.
    """
    literal_names = dict.fromkeys(
        pattern for pattern in patterns if not pattern.startswith(("re:", "__ALL"))
    )
    unchanged = {name: name for name in names}
    if not literal_names.keys().isdisjoint(names):
        return unchanged
    changes: Counter[tuple[str, str]] = Counter()
    for name in names:
        changes.update(
            (prefix, "") for prefix, suffix in _split_prefixes(name) if suffix in literal_names
        )
    for name in literal_names:
        changes.update(
            ("", prefix) for prefix, suffix in _split_prefixes(name) if suffix in unchanged
        )
    best = changes.most_common(2)
    if not best or (len(best) == 2 and best[0][1] == best[1][1]):
        return unchanged
    removed, added = best[0][0]
    renamed = {name: added + name.removeprefix(removed) for name in names}
    return renamed if len(set(renamed.values())) == len(renamed) else unchanged


def _split_prefixes(name: str) -> Iterator[tuple[str, str]]:
    parts = name.split(".", MAX_PREFIX_DEPTH)
    for depth in range(1, len(parts)):
        yield ".".join(parts[:depth]) + ".", ".".join(parts[depth:])


class PatternMatcher:
    """Matches one model's names. Patterns can backtrack exponentially, so they share a timeout."""

    def __init__(self, names: Collection[str], prunable: Collection[str]) -> None:
        self._names = dict.fromkeys(names)
        self._prunable = prunable
        self._deadline = time.thread_time() + MATCH_TIMEOUT_SECONDS

    def find(self, pattern: str) -> list[str]:
        """Return the names that `pattern` matches, in the model's order."""
        if not pattern.startswith("re:") and pattern not in (ALL_PARAMETERS, ALL_PRUNABLE):
            return [pattern] if pattern in self._names else []
        try:
            self._get_remaining_seconds()
            if not pattern.startswith("re:"):
                return list(self._prunable if pattern == ALL_PRUNABLE else self._names)
            compiled = _compile_pattern(pattern)
            return [
                name
                for name in self._names
                if compiled.match(name, timeout=self._get_remaining_seconds(), concurrent=True)
            ]
        except TimeoutError as error:
            raise LimitError(
                f"Matching the recipe's patterns took over {MATCH_TIMEOUT_SECONDS:g} s, "
                f"and stopped at {pattern[:60]!r}. Use a simpler pattern, or names."
            ) from error

    def _get_remaining_seconds(self) -> float:
        seconds = self._deadline - time.thread_time()
        if seconds <= 0:
            raise TimeoutError
        return seconds
