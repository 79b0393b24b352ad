"""Schedules steps without a GEMM: the order of their loops, and the division into work units."""

import math
from dataclasses import dataclass, replace

from billhook.arrays import ceil_divide
from billhook.compiler.ir import Shape
from billhook.compiler.schedule.layout import View
from billhook.compiler.schedule.steps import FusedExpression, KernelOperand, Step, partition_axes
from billhook.compiler.step_metadata import StepMetadata
from billhook.compiler.symbolic import estimate, is_static, maximum, minimum
from billhook.kernels.loop_nest import LoopNest
from billhook.kernels.tiling import Tiling

# Dispatching a work unit costs about as much as a few hundred elements.
ELEMENTS_PER_UNIT = 8192
UNITS_PER_THREAD = 4
MIN_VECTOR_EXTENT = 4
UNROLL_FACTOR = 4
MIN_ROWS_PER_STRIP = 32


@dataclass(frozen=True)
class _Loop:
    extent: int
    strides: Shape
    """For each operand, and for the result."""
    is_reduced: bool


@dataclass(frozen=True)
class ElementwiseScheduler:
    """Builds elementwise, reduction and copy steps for `thread_count` threads."""

    tiling: Tiling
    thread_count: int

    def build_step(
        self,
        expression: FusedExpression,
        result: View,
        shape: Shape,
        order: Shape,
        metadata: StepMetadata,
        reduced_axes: Shape = (),
    ) -> Step:
        """Return the step that stores `expression`, evaluated over `shape`, into `result`.

        `order` lists the axes from the largest stride to the smallest.
        """
        operands = (*expression.operands, KernelOperand(result.broadcast(shape)))
        loops = _merge_loops(operands, shape, order, reduced_axes)
        packs_int8x4, phase_count = any(operand.int8x4_stride for operand in operands), 1
        is_copy = len(expression.terms) == 1 and not packs_int8x4
        if is_copy and _interleaves_phases(loops, result.array.itemsize):
            phases = loops.pop()
            phase_count = phases.extent
            operands = (replace(operands[0], int8x4_stride=phases.strides[0]), operands[1])
        vector_loop = loops[-1]
        if estimate(vector_loop.extent) < MIN_VECTOR_EXTENT:
            vector_loop = max(loops, key=lambda loop: estimate(loop.extent))
        loops.sort(key=lambda loop: (loop.is_reduced, loop is vector_loop))
        vector_axis = next(axis for axis, loop in enumerate(loops) if loop is vector_loop)
        strides = zip(*(loop.strides for loop in loops), strict=True)
        accesses = list(zip(operands, strides, strict=True))
        descriptions = [operand.describe(steps, vector_axis) for operand, steps in accesses]
        if phase_count > 1:
            descriptions[-1] = replace(descriptions[-1], access="contiguous")
        is_strided = any(description.access == "strided" for description in descriptions)
        lane_count = self.tiling.lane_count
        unrolls = bool(reduced_axes or expression.is_latency_bound) and not is_strided
        min_vector_extent = (UNROLL_FACTOR - 1) * lane_count if unrolls else 0
        width = lane_count * UNROLL_FACTOR if unrolls else lane_count
        # Between two GEMMs, partitioning the columns as they do allows the tiled layout.
        follows_tiles = not is_strided and (
            packs_int8x4 or (bool(reduced_axes) and not vector_loop.is_reduced)
        )
        is_narrow = follows_tiles or estimate(vector_loop.extent) < min_vector_extent
        alignment = lane_count if is_narrow else width
        axes = partition_axes(
            [loop.extent for loop in loops],
            [alignment if loop is vector_loop else 1 for loop in loops],
            self._count_partitions(loops, vector_axis, alignment, is_strided, follows_tiles),
            vector_axis,
        )
        nest = LoopNest(
            expression.terms,
            tuple(descriptions[:-1]),
            descriptions[-1],
            len(loops),
            vector_axis,
            width,
            reduced_axis_count=sum(loop.is_reduced for loop in loops),
            has_reduced_result=any(result.array.shape[axis] == 1 for axis in reduced_axes),
            packs_int8x4=packs_int8x4,
            phase_count=phase_count,
        )
        patterns = tuple(operand.build_access_pattern(steps) for operand, steps in accesses)
        return Step(nest, axes, patterns, metadata, (), min_vector_extent, lane_count)

    def _count_partitions(
        self,
        loops: list[_Loop],
        vector_axis: int,
        alignment: int,
        is_strided: bool,
        follows_tiles: bool,
    ) -> list[int]:
        element_count = math.prod(loop.extent for loop in loops)
        max_unit_count = UNITS_PER_THREAD * self.thread_count
        unit_count = maximum(1, minimum(element_count // ELEMENTS_PER_UNIT, max_unit_count))
        max_counts = [1 if loop.is_reduced else loop.extent for loop in loops]
        max_counts[vector_axis] = ceil_divide(max_counts[vector_axis], alignment)
        counts = [1] * len(loops)
        counts[vector_axis] = minimum(max_counts[vector_axis], self.thread_count, unit_count)
        if follows_tiles:
            tile_count = self.tiling.count_tiles(loops[vector_axis].extent)
            counts[vector_axis] = max_counts[vector_axis] = tile_count
        elif is_strided:
            # In narrow strips, the cache lines that one row gathers from still serve the next.
            strip_count = element_count // (MIN_ROWS_PER_STRIP * alignment)
            counts[vector_axis] = maximum(1, minimum(max_counts[vector_axis], strip_count))
        for axis in sorted(range(len(loops)), key=lambda axis: axis == vector_axis):
            factor = ceil_divide(unit_count, math.prod(counts))
            counts[axis] = minimum(max_counts[axis], counts[axis] * factor)
        return counts


def _interleaves_phases(loops: list[_Loop], itemsize: int) -> bool:
    """Return whether a copy interleaves a few contiguous rows, as upsampling does."""
    if len(loops) < 2 or loops[-1].extent not in (2, 4) or not is_static(loops[-1].extent):
        return False
    rows, phases = loops[-2:]
    return (rows.strides, phases.strides[1]) == (
        (itemsize, phases.extent * itemsize),
        itemsize,
    ) and estimate(rows.extent) >= MIN_VECTOR_EXTENT


def _merge_loops(
    operands: tuple[KernelOperand, ...], shape: Shape, order: Shape, reduced_axes: Shape
) -> list[_Loop]:
    """Return a loop for each run of adjacent axes that is contiguous in every operand."""
    strides = list(zip(*(operand.view.strides for operand in operands), strict=True))
    loops: list[_Loop] = []
    for axis in (axis for axis in order if shape[axis] != 1):
        loop = _Loop(shape[axis], strides[axis], axis in reduced_axes)
        outer_strides = tuple(stride * loop.extent for stride in loop.strides)
        if loops and (loops[-1].strides, loops[-1].is_reduced) == (outer_strides, loop.is_reduced):
            loop = replace(loop, extent=loops.pop().extent * loop.extent)
        loops.append(loop)
    return loops or [_Loop(1, (0,) * len(operands), False)]
