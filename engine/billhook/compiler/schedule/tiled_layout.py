"""Stores a tensor tile by tile, if every step that accesses it partitions its columns alike.

A work unit then streams through its own memory. In plain rows, two threads' tiles are adjacent, and
each core's prefetcher keeps taking the other's cache lines: between two dies of one CPU, that has
cost as much as the second core gained.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

from billhook.arrays import ceil_divide, round_up
from billhook.compiler.schedule.layout import Buffer
from billhook.compiler.schedule.steps import (
    AccessPattern,
    Address,
    KernelStep,
    Step,
    StepSchedule,
    compute_max_partition_size,
)
from billhook.compiler.symbolic import gcd, is_always
from billhook.kernels.loop_nest import LoopAxis
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.tiling import MAX_TILE_BYTES


@dataclass(frozen=True)
class _TiledBuffer:
    buffer: Buffer
    old_row_stride: int
    row_stride: int
    partition_stride: int

    def convert_access(self, access: AccessPattern, vector_axis: int) -> AccessPattern:
        def rescale_stride(stride: int) -> int:
            return stride // self.old_row_stride * self.row_stride

        strides = (
            s if a == vector_axis else rescale_stride(s) for a, s in enumerate(access.strides)
        )
        return replace(
            access,
            start=Address(self.buffer, rescale_stride(access.start.offset)),
            strides=tuple(strides),
            int8x4_stride=rescale_stride(access.int8x4_stride),
            take_stride=rescale_stride(access.take_stride),
            partition_stride=self.partition_stride,
        )


def apply_tiled_layout(schedule: StepSchedule) -> StepSchedule:
    """Return `schedule` with each intermediate buffer that allows it in the tiled layout."""
    kernel_steps = [step for step in schedule.steps if isinstance(step, KernelStep)]
    fixed = schedule.external_buffers.union(*(step.buffers for step in kernel_steps))
    uses: dict[Buffer, list[tuple[Step, AccessPattern]]] = defaultdict(list)
    for step in (step for step in schedule.steps if isinstance(step, Step)):
        for access in step.accesses:
            if not access.start.buffer.constant and access.start.buffer not in fixed:
                uses[access.start.buffer].append((step, access))
    tiled_buffers = {buffer: _try_tile_buffer(buffer, uses[buffer]) for buffer in uses}

    def convert_step(step: Step | KernelStep) -> Step | KernelStep:
        if isinstance(step, KernelStep):
            return step
        accesses = (
            tiled.convert_access(access, step.kernel.vector_axis)
            if (tiled := tiled_buffers.get(access.start.buffer))
            else access
            for access in step.accesses
        )
        return replace(step, accesses=tuple(accesses))

    return replace(schedule, steps=list(map(convert_step, schedule.steps)))


def _try_tile_buffer(buffer: Buffer, uses: list[tuple[Step, AccessPattern]]) -> _TiledBuffer | None:
    row_distances, column_axes = [], set[LoopAxis[int]]()
    for step, access in uses:
        strides = list(access.strides)
        if strides.pop(step.kernel.vector_axis) != buffer.itemsize:
            return None
        column_axes.add(step.axes[step.kernel.vector_axis]._replace(period=0))
        row_distances += [access.start.offset, access.int8x4_stride, access.take_stride, *strides]
    columns = column_axes.pop()
    if column_axes or columns.partition_count == 1:
        return None
    old_row_stride = gcd(*row_distances)
    row_stride = round_up(compute_max_partition_size(columns) * buffer.itemsize, CACHE_LINE_BYTES)
    has_whole_rows = is_always(old_row_stride >= columns.extent * buffer.itemsize)
    if not has_whole_rows or not is_always(row_stride <= MAX_TILE_BYTES):
        return None
    partition_stride = ceil_divide(buffer.byte_count, old_row_stride) * row_stride
    tiled = Buffer(columns.partition_count * partition_stride)
    return _TiledBuffer(tiled, old_row_stride, row_stride, partition_stride)
