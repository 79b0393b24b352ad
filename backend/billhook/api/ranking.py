"""Group results by their conditions of measurement, rank them, and recommend one in each group."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from billhook.optimizing.requests import DEFAULT_GOAL
from billhook.planning.profiles import Runtime
from billhook.schemas.quality import Interval, Measure
from billhook.schemas.report import Measurement, Report

MIN_SPEED_RATIO = 1.05
"""Latencies that differ by less are within the noise between runs, and count as equal."""


Role = Literal["original", "baseline", "result"]
Status = Literal["original", "baseline", "met", "missed", "undecided", "predicted", "no_gain"]
_RUNTIME_NAMES = {"billhook": "Billhook's engine", "onnxruntime": "ONNX Runtime"}


@dataclass(frozen=True)
class StoredResult:
    """An optimized model with its report, its original and its test dataset."""

    model_id: str
    label: str
    size: int
    report: Report
    original_id: str | None
    original_label: str
    original_size: int | None
    dataset_id: str | None
    dataset_name: str | None


@dataclass(frozen=True)
class LeaderboardEntry:
    """One model on one runtime. A baseline was measured but not stored, so it has no `model_id`.

    `speedup` is over the original in ONNX Runtime, timed in the same rounds, and None if the
    timings were not reliable. `size` is in bytes.
    """

    model_id: str | None
    label: str
    role: Role
    runtime: Runtime
    latency_ms: float
    speedup: float | None
    quality: Interval | None
    drop: Interval | None
    size: int | None
    status: Status
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class LeaderboardGroup:
    """Comparable entries, fastest first. `reason` explains the recommendation, or its absence.

    `max_drop` is the quality limit of the recommendation, in points: that of the group's newest
    quality goal, or else the default.
    """

    cpu: str
    cores: int
    shapes: dict[str, tuple[int, ...]]
    dataset_id: str | None
    dataset_name: str | None
    sample_count: int
    measure: Measure
    max_drop: float
    entries: tuple[LeaderboardEntry, ...]
    recommended_index: int | None
    reason: str


@dataclass(frozen=True)
class Leaderboard:
    """The groups, starting with that of the newest result."""

    groups: tuple[LeaderboardGroup, ...]


@dataclass(frozen=True)
class _Candidate:
    """An entry with a reliable speed-up and a drop."""

    entry: LeaderboardEntry
    speedup: float
    drop: Interval


def build_leaderboard(results: Sequence[StoredResult]) -> Leaderboard:
    """Rank `results`, which are ordered newest first."""
    groups: dict[Hashable, list[tuple[StoredResult, Measurement]]] = {}
    for result in results:
        if measured := result.report.measured:
            groups.setdefault(_get_conditions(result, measured), []).append((result, measured))
    return Leaderboard(tuple(map(_build_group, groups.values())))


def _get_conditions(result: StoredResult, measured: Measurement) -> Hashable:
    quality = measured.quality
    return (
        *(result.original_id, measured.cpu, measured.cores, frozenset(measured.shapes.items())),
        # The original's score changes with the dataset's files and settings.
        *(result.dataset_id, quality.measure, quality.samples, round(quality.original.value, 2)),
    )


def _build_group(members: list[tuple[StoredResult, Measurement]]) -> LeaderboardGroup:
    newest, measured = members[0]
    entries = [_make_result_entry(*member) for member in members]
    references: dict[tuple[Role, Runtime], LeaderboardEntry] = {}
    for member in sorted(members, key=lambda member: member[1].speedup is None):
        for entry in _list_reference_entries(*member):
            references.setdefault((entry.role, entry.runtime), entry)
    entries += references.values()
    entries.sort(key=lambda entry: (-(entry.speedup or 0), entry.latency_ms))
    goals = (result.report.plan.goal for result, _ in members)
    max_drop = next(
        (goal.value for goal in goals if goal and goal.kind == "max_drop"), DEFAULT_GOAL.value
    )
    recommended, reason = _recommend_entry(entries, max_drop)
    return LeaderboardGroup(
        cpu=measured.cpu,
        cores=measured.cores,
        shapes=measured.shapes,
        dataset_id=newest.dataset_id,
        dataset_name=newest.dataset_name,
        sample_count=measured.quality.samples,
        measure=measured.quality.measure,
        max_drop=max_drop,
        entries=tuple(entries),
        recommended_index=entries.index(recommended) if recommended else None,
        reason=reason,
    )


def _make_result_entry(result: StoredResult, measured: Measurement) -> LeaderboardEntry:
    return LeaderboardEntry(
        model_id=result.model_id,
        label=result.label,
        role="result",
        runtime=measured.runtime,
        latency_ms=measured.latency_ms,
        speedup=measured.speedup,
        quality=measured.quality.changed,
        drop=measured.quality.deciding_drop,
        size=result.size,
        status=result.report.verdict,
        warnings=result.report.warnings,
    )


def _list_reference_entries(
    result: StoredResult, measured: Measurement
) -> Iterator[LeaderboardEntry]:
    """Yield the original and the plain int8 model on each runtime that `result` timed them on."""
    original_ms = {
        latency.runtime: latency.ms for latency in measured.latencies if latency.model == "original"
    }
    reference_ms = original_ms.get("onnxruntime") if measured.speedup is not None else None
    for runtime, latency_ms in original_ms.items():
        yield LeaderboardEntry(
            model_id=result.original_id,
            label=result.original_label,
            role="original",
            runtime=runtime,
            latency_ms=latency_ms,
            speedup=reference_ms / latency_ms if reference_ms and latency_ms else None,
            quality=measured.quality.original,
            drop=Interval(0.0, 0.0, 0.0),
            size=result.original_size,
            status="original",
        )
    for alternative in result.report.alternatives:
        if alternative.model == "plain_int8":
            yield LeaderboardEntry(
                model_id=None,
                label="Plain int8",
                role="baseline",
                runtime=alternative.runtime,
                latency_ms=alternative.latency_ms,
                speedup=alternative.speedup,
                quality=alternative.quality.changed,
                drop=alternative.quality.deciding_drop,
                size=alternative.weight_bytes,
                status="baseline",
            )


def _recommend_entry(
    entries: Sequence[LeaderboardEntry], max_drop: float
) -> tuple[LeaderboardEntry | None, str]:
    """Choose the fastest stored model within `max_drop`, from `entries` ordered fastest first."""
    candidates = [
        _Candidate(entry, entry.speedup, entry.drop)
        for entry in entries
        if entry.speedup is not None and entry.drop is not None
    ]
    eligible = [
        candidate
        for candidate in candidates
        if candidate.entry.model_id and candidate.drop.value <= max_drop
    ]
    if not eligible:
        return None, "The machine was busy, so no speed-up is reliable. Optimize again."
    min_speedup = eligible[0].speedup / MIN_SPEED_RATIO
    best = min(
        (candidate for candidate in eligible if candidate.speedup >= min_speedup),
        key=lambda candidate: (candidate.entry.role != "original", candidate.drop.value),
    )
    return best.entry, " ".join(_explain_choice(best, candidates[0], max_drop))


def _explain_choice(best: _Candidate, fastest: _Candidate, max_drop: float) -> Iterator[str]:
    limit = f"{max_drop:g} point{'' if max_drop == 1 else 's'}"
    runtime = _RUNTIME_NAMES[best.entry.runtime]
    if best.entry.role == "original":
        yield f"No result within a drop of {limit} is faster than the original in {runtime}."
    else:
        yield (
            f'"{best.entry.label}" has {best.speedup:.2f} times the speed of the original in '
            f"{runtime}, with a drop of {best.drop}. "
            f"No result within a drop of {limit} is clearly faster."
        )
        yield from best.entry.warnings
        if best.drop.high > max_drop:
            yield "The drop's interval includes the limit; more test samples would narrow it."
    if fastest.speedup > best.speedup * MIN_SPEED_RATIO:
        comparison = f'"{fastest.entry.label}" is faster ({fastest.speedup:.2f} times)'
        if fastest.drop.value > max_drop:
            yield f"{comparison}, but its drop is {fastest.drop.value:.1f}."
        else:
            yield f"{comparison} in {_RUNTIME_NAMES[fastest.entry.runtime]}, and within the limit."
