"""Assigns arena offsets, so that buffers with disjoint lifetimes share memory."""

import bisect
from collections.abc import Mapping
from typing import NamedTuple

from billhook.arrays import round_up
from billhook.compiler.schedule.layout import Buffer
from billhook.compiler.symbolic import estimate, maximum
from billhook.kernels.memory import ALIGNMENT


class _LiveInterval(NamedTuple):
    start: int
    stop: int
    last_step: int
    buffer: Buffer


def plan_buffer_offsets(
    lifetimes: Mapping[Buffer, tuple[int, int]],
) -> tuple[dict[Buffer, int], int]:
    """Return each buffer's offset and the arena's size, from each buffer's first and last step.

    First fit on the estimated sizes decides which buffer lies above which: the lowest gap is also
    the most likely to be cached. An offset is then the highest end among the live buffers below
    it, which is valid for every size.
    """
    byte_counts = {buffer: round_up(buffer.byte_count, ALIGNMENT) for buffer in lifetimes}
    live: list[_LiveInterval] = []
    starts: dict[Buffer, int] = {}
    below: dict[Buffer, list[Buffer]] = {}
    for buffer, (first_step, last_step) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        live = [allocation for allocation in live if allocation.last_step >= first_step]
        start, length = 0, max(estimate(byte_counts[buffer]), 1)
        for allocation in live:
            if start + length <= allocation.start:
                break
            start = allocation.stop
        position = bisect.bisect(live, start, key=lambda allocation: allocation.start)
        # The nearest neighbours suffice: those of the other live buffers are already ordered.
        below[buffer] = [allocation.buffer for allocation in live[max(position - 1, 0) : position]]
        for allocation in live[position : position + 1]:
            below[allocation.buffer].append(buffer)
        live.insert(position, _LiveInterval(start, start + length, last_step, buffer))
        starts[buffer] = start
    offsets: dict[Buffer, int] = {}
    ends: dict[Buffer, int] = {}
    for buffer in sorted(starts, key=starts.__getitem__):
        offsets[buffer] = maximum(0, *(ends[lower] for lower in below[buffer]))
        ends[buffer] = offsets[buffer] + byte_counts[buffer]
    return offsets, maximum(0, *ends.values())
