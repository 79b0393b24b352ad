"""The ranges of input sizes that a compiled model serves, and points drawn from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.deployment.description import TensorRange
from billhook.errors import UserError
from billhook.graph.inputs import (
    Feed,
    Shapes,
    TensorSpec,
    get_input_specs,
    resolve_shapes,
)

type ShapeRanges = Mapping[str, Sequence[int | tuple[int, int]]]
"""For some inputs, a size or an inclusive (minimum, maximum) for each axis."""

MAX_BATCH_SIZE = 256
IMAGE_SIDES = (32, 2048)
MAX_LENGTH = 8192
MAX_CHANNELS = 4
MAX_SIZE = 1 << 31
MAX_GRID_POINTS = 40_000
MAX_PROBE_GROWTH = 8
"""A probe's inputs are at most this many times as large as the typical ones."""


@dataclass(frozen=True)
class SizeRange:
    """The sizes of one axis, or of all axes that share a symbol."""

    low: int
    high: int
    typical: int
    is_requested: bool = False


@dataclass(frozen=True)
class InputSpace:
    """A point of the space has one size for each of `ranges`."""

    specs: tuple[TensorSpec, ...]
    ranges: tuple[SizeRange, ...]
    axes: dict[str, tuple[int, ...]]
    """For each input, the index in `ranges` of each axis."""
    leaders: tuple[int, ...]
    """For each range, the one that it usually equals: exporters name equal axes differently."""

    @property
    def cache_range(self) -> int | None:
        """The index in `ranges` of a decoder's cache length, which starts at 0."""
        return next((i for i, x in enumerate(self.ranges) if x.typical == 0 < x.high), None)

    @property
    def is_requested(self) -> bool:
        """Whether the user chose every range that has more than one size."""
        return all(x.is_requested for x in self.ranges if x.low < x.high)

    def get_shapes(self, point: Sequence[int] | Array) -> Shapes:
        """Return the input shapes at `point`."""
        return {name: tuple(int(point[i]) for i in axes) for name, axes in self.axes.items()}

    def describe_input(self, spec: TensorSpec) -> TensorRange:
        """Return the type and the ranges of one input."""
        ranges = [self.ranges[index] for index in self.axes[spec.name]]
        dtype = "unknown" if spec.dtype is None else spec.dtype.name
        return TensorRange(
            spec.name, dtype, tuple(x.low for x in ranges), tuple(x.high for x in ranges)
        )

    def draw_grid(self) -> tuple[Array, int]:
        """Return [points, ranges], and how many at the start have the usual relations of sizes.

        A small space gives all of its points, and a large one a sample that is dense at the ends of
        each range. Those nearest to the typical point come first.
        """
        points = self._draw_points()
        related = self._relate_sizes(points)
        if np.array_equal(related, points) or not len(related):
            return self._sort_points(points), len(points)
        return np.concatenate([self._sort_points(related), self._sort_points(points)]), len(related)

    def _relate_sizes(self, points: Array) -> Array:
        """Set each size to its leader's, and extend a mask over the cache. Drop what exceeds."""
        points = points[:, list(self.leaders)]
        if self.cache_range is not None:
            masks = {axes[-1] for name, axes in self.axes.items() if "mask" in name and axes[1:]}
            others = {i for name, axes in self.axes.items() if "mask" not in name for i in axes}
            for index in masks - others:
                points[:, index] += points[:, self.cache_range]
        lows, highs = ([getattr(x, end) for x in self.ranges] for end in ("low", "high"))
        return np.asarray(points[((lows <= points) & (points <= highs)).all(1)])

    def _draw_points(self) -> Array:
        counts = [x.high - x.low + 1 for x in self.ranges]
        if math.prod(counts) <= MAX_GRID_POINTS:
            offsets = np.indices(counts).reshape(len(counts), math.prod(counts)).T
            return np.asarray(offsets + np.array([x.low for x in self.ranges], np.int64))
        random = np.random.default_rng(0)
        columns = []
        for size_range, count in zip(self.ranges, counts, strict=True):
            uniform = random.integers(0, count, MAX_GRID_POINTS)
            small = np.exp(random.uniform(0, math.log(count + 1), MAX_GRID_POINTS)).astype(int) - 1
            typical = size_range.typical - size_range.low
            choices = np.broadcast_arrays(uniform, small, small, count - 1 - small, typical)
            offsets = np.choose(random.integers(0, len(choices), MAX_GRID_POINTS), choices)
            columns.append(size_range.low + np.append(offsets, typical))
        return np.stack(columns, axis=1)

    def draw_probes(self, count: int) -> Array:
        """Return up to `count` points that are cheap to run: the typical one, then diverse ones."""
        random, candidates = np.random.default_rng(0), []
        for x in self.ranges:
            sizes = (x.low, x.low + 1, x.low + 2, x.low + 5, x.typical, x.typical + 32, x.high)
            candidates.append(np.unique(np.clip(sizes, x.low, x.high)))
        typical = tuple(x.typical for x in self.ranges)
        points = [typical, tuple(x.low for x in self.ranges)]
        points += [tuple(random.choice(sizes) for sizes in candidates) for _ in range(20 * count)]
        related = self._relate_sizes(np.array(points, np.int64))
        points = list(map(tuple, related.tolist())) or points
        max_elements = max(MAX_PROBE_GROWTH * self._count_elements(typical), 1024)
        cheap = [x for x in dict.fromkeys(points) if self._count_elements(x) <= max_elements]
        return np.array(cheap[:count], np.int64)

    def narrow_ranges(self, is_valid: Callable[[Array], Array]) -> InputSpace:
        """Lower each default maximum far beyond the model's own limit, such as its position count.

        `is_valid` tells which rows of an array of points the model accepts.
        """
        if self.cache_range is not None:
            return self  # The limit is on a sum of sizes.
        grid, _ = self.draw_grid()
        valid_points, ranges = grid[is_valid(grid)], list(self.ranges)
        for index, size_range in enumerate(ranges):
            point = valid_points[valid_points[:, index].argmax()]
            if not size_range.is_requested and 2 * point[index] < size_range.high:
                line = np.tile(point, (point[index] + 1, 1))
                is_tied = (np.array(self.leaders) == self.leaders[index]) & (point == point[index])
                line[:, is_tied] += np.arange(len(line))[:, None]
                high = int(line[is_valid(line), index].max())
                ranges[index] = replace(
                    size_range, high=high, typical=min(size_range.typical, high)
                )
        return replace(self, ranges=tuple(ranges))

    def _count_elements(self, point: Sequence[int]) -> int:
        """Count an empty axis as 1, so that a decoder's typical size includes its cache."""
        shapes = self.get_shapes(point).values()
        return sum(math.prod(max(size, 1) for size in shape) for shape in shapes)

    def _sort_points(self, points: Array) -> Array:
        distances = np.abs(np.log1p(points) - np.log1p([x.typical for x in self.ranges])).sum(1)
        return points[np.argsort(distances, kind="stable")]


def build_input_space(
    model: ir.Model, shape_ranges: ShapeRanges, samples: Sequence[Feed]
) -> InputSpace:
    """Combine the model's declared shapes with `shape_ranges`, `samples` and the defaults."""
    specs = get_input_specs(model)
    requested = {name: _validate_ranges(specs, name, sizes) for name, sizes in shape_ranges.items()}
    known_shapes = {name: [low for low, _ in sizes] for name, sizes in requested.items()}
    open_rank = {
        x.name: known_shapes[x.name] for x in specs if x.dims is None and x.name in requested
    }
    sample_shapes = [{name: np.shape(x) for name, x in sample.items()} for sample in samples]
    default_shapes = resolve_shapes(model, sample_shapes[0] if samples else open_rank)
    ranges: dict[object, SizeRange] = {}
    roles: dict[object, object] = {}
    keys: dict[str, list[object]] = {spec.name: [] for spec in specs}
    for spec in sorted(specs, key=lambda spec: spec.name not in requested):
        for axis, default_size in enumerate(default_shapes[spec.name]):
            declared = spec.dims[axis] if spec.dims else None
            observed = sorted(
                shapes[spec.name][axis] for shapes in sample_shapes if spec.name in shapes
            )
            size_range = _choose_default_range(spec, axis, default_size, observed)
            role = (axis if axis != spec.batch_axis else "batch", size_range)
            key: object = declared if isinstance(declared, str) else (spec.name, axis)
            if spec.name in requested:
                low, high = requested[spec.name][axis]
                size_range = SizeRange(low, high, max(low, min(size_range.typical, high)), True)
                if ranges.get(key, size_range) != size_range:
                    key = (spec.name, axis)
            ranges.setdefault(key, size_range)
            roles.setdefault(key, role)
            keys[spec.name].append(key)
    axes = {name: tuple(map(list(ranges).index, axis_keys)) for name, axis_keys in keys.items()}
    leaders = tuple(map(list(roles.values()).index, roles.values()))
    return InputSpace(specs, tuple(ranges.values()), axes, leaders)


def _choose_default_range(
    spec: TensorSpec, axis: int, default_size: int, observed: Sequence[int]
) -> SizeRange:
    """`observed` has the sizes of the axis in the samples, sorted."""
    typical = observed[len(observed) // 2] if observed else default_size
    if spec.dims and isinstance(spec.dims[axis], int):
        return SizeRange(default_size, default_size, default_size)
    if axis == spec.batch_axis:
        return SizeRange(1, max([MAX_BATCH_SIZE, *observed]), 1)
    is_float = spec.dtype is not None and spec.dtype.kind == "f"
    is_image = is_float and len(spec.dims or ()) >= 4 and typical > 0
    # Preprocessing resizes images, so one size in the samples means one size in production.
    if is_float and (0 < typical <= MAX_CHANNELS or (is_image and len(set(observed)) == 1)):
        return SizeRange(typical, typical, typical)
    low, high = IMAGE_SIDES if is_image else (1, max(MAX_LENGTH, 64 * typical))
    return SizeRange(min(low, typical, *observed), max(high, typical, *observed), typical)


def _validate_ranges(
    specs: Sequence[TensorSpec], name: str, sizes: Sequence[int | tuple[int, int]]
) -> list[tuple[int, int]]:
    spec = next((spec for spec in specs if spec.name == name), None)
    if spec is None:
        names = ", ".join(spec.name for spec in specs)
        raise UserError(f"The model has no input {name}. Its inputs are {names}.")
    ranges = [(size, size) if isinstance(size, int) else (size[0], size[1]) for size in sizes]
    lows, highs = (tuple(pair[end] for pair in ranges) for end in (0, 1))
    text = TensorRange(name, "", lows, highs).format_shape()
    if not all(0 <= low <= high < MAX_SIZE for low, high in ranges):
        raise UserError(f"The input {name} needs 0 <= minimum <= maximum < {MAX_SIZE}, got {text}.")
    if not (spec.accepts(lows) and spec.accepts(highs)):
        raise UserError(f"The input {name} is declared as {spec.describe_shape()}, got {text}.")
    return ranges
