"""Derives the latency of dependency groups from a model that is sliced to several widths.

A group's latency is that of its consumer, its feeders and the steps between them.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from scipy.optimize import isotonic_regression

from billhook.compression.structured.dependency_groups import DependencyGroup
from billhook.planning.profiles import GroupSpeed
from billhook.profiling.layer_latency import LayerTimes

_Groups = Mapping[str, DependencyGroup]


def attribute_to_groups(
    groups: _Groups, times: Mapping[float, LayerTimes]
) -> dict[float, LayerTimes]:
    """Return `times`, keyed by fraction removed, with each group's total under its consumer."""
    group_counts, shrinking_ms = _count_memberships(groups), _estimate_shrinking_ms(times)
    attributed = {}
    for level, measured in times.items():
        ms = _sum_member_times(groups, measured)
        total = sum(float(np.median(values)) for values in ms.values()) or 1.0
        ms = {
            name: values * (1 + shrinking_ms * (1 - level) / total) for name, values in ms.items()
        }
        others = {name: values for name, values in measured.ms.items() if name not in group_counts}
        # The shrinking time moves from the steps without a layer to the groups.
        overhead_ms = measured.overhead_ms - shrinking_ms * (1 - level)
        attributed[level] = LayerTimes(ms | others, frozenset(ms), measured.other_ms, overhead_ms)
    return attributed


def summarize_group_speeds(groups: _Groups, times: Mapping[float, LayerTimes]) -> list[GroupSpeed]:
    """Return how the layers of each group speed up, from `times` keyed by fraction removed."""
    group_counts, shrinking_ms = _count_memberships(groups), _estimate_shrinking_ms(times)
    by_level = [_sum_member_times(groups, measured) for measured in times.values()]
    ms = {name: [float(np.median(level[name])) for level in by_level] for name in groups}
    total = sum(values[0] for values in ms.values()) or 1.0
    speeds = []
    for name, group in groups.items():
        curve = np.array(interpolate_widths(group, list(times), ms[name]))
        # A layer in two groups shrank on both sides, and the planner multiplies their scales.
        exponent = np.mean(
            [1 / group_counts[feeder.id] for feeder in (group.consumer, *group.feeders)]
        )
        scales = (curve / curve[0]) ** exponent if curve[0] else np.ones_like(curve)
        other_ms = shrinking_ms * ms[name][0] / total
        speeds.append(GroupSpeed(name, group.sparsities, tuple(scales.tolist()), other_ms))
    return speeds


def interpolate_widths(
    group: DependencyGroup, levels: list[float], ms: list[float]
) -> tuple[float, ...]:
    """Return a non-increasing value for each of `group.widths`, from `ms` at `levels`."""
    timed = [1 - group.find_nearest_width(level) / group.unit_count for level in levels]
    monotone = isotonic_regression(ms, increasing=False).x
    distinct, first_indexes = np.unique(timed, return_index=True)
    return tuple(np.interp(group.sparsities, distinct, monotone[first_indexes]).tolist())


def _count_memberships(groups: _Groups) -> Counter[str]:
    return Counter(
        feeder.id for group in groups.values() for feeder in (group.consumer, *group.feeders)
    )


def _sum_member_times(groups: _Groups, times: LayerTimes) -> dict[str, np.ndarray]:
    """A layer in two groups counts half in each."""
    group_counts = _count_memberships(groups)
    # Groups of equal shapes share their repetitions, so that the planner cannot exploit noise.
    by_signature: dict[object, list[np.ndarray]] = {}
    for group in groups.values():
        members = (
            feeder.id for feeder in (group.consumer, *group.feeders) if feeder.id in times.ms
        )
        total = sum((times.ms[name] / group_counts[name] for name in members), np.zeros(1))
        by_signature.setdefault(_get_signature(group), []).append(total)
    return {
        name: np.concatenate(by_signature[_get_signature(group)]) for name, group in groups.items()
    }


def _get_signature(group: DependencyGroup) -> tuple[tuple[int, ...], ...]:
    return group.input_shape, group.consumer.shape, *(feeder.shape for feeder in group.feeders)


def _estimate_shrinking_ms(times: Mapping[float, LayerTimes]) -> float:
    """Return the time outside layers, such as in attention, that is proportional to the width."""
    slope, intercept = np.polyfit(
        list(times), [sum(level_times.other_ms.values()) for level_times in times.values()], 1
    )
    return float(np.clip(-slope, 0, max(intercept, 0)))
