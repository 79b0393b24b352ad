"""The tile kernel of 3x3 stride-1 convolutions by Winograd's F(m, 3) (Lavin and Gray 2016).

A patch of 4x4 outputs takes 36 multiplications for each pair of channels, where direct convolution
takes 144. Inputs are transformed into 36 planes, each plane has its own GEMM, and the results are
transformed back. A lane holds one patch. A work unit is a number of strips, or rows of patches.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from billhook.arrays import ceil_divide
from billhook.kernels.gemm_dense import DenseMicrokernel, DenseStrides
from billhook.kernels.ir_builder import ArgumentReader, Function, Variable
from billhook.kernels.loop_nest import TileArguments
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.tiling import ACCUMULATOR_BYTES, PANEL_BYTES, WINOGRAD_PLANE_ROWS, Tiling
from billhook.kernels.values import F32, I16, I32, Value, make_vector_type
from billhook.kernels.weight_format import FLOAT32, LANE_BYTES, WeightFormat
from billhook.kernels.winograd_transforms import (
    KERNEL_SIZE,
    QUAD_LANES,
    load_quads,
    merge_phases,
    remove_integer_scale,
    split_phases,
    store_quads,
    transform_inputs,
    transform_outputs,
)

PREFETCH_CHANNEL_DISTANCE = 2
# The channels whose rows of the planes stay in L1 while all their patches are transformed.
CHANNEL_BLOCK = 4
_BUFFER_ROW_BYTES = 21 * CACHE_LINE_BYTES  # 80 patches of 4 pixels, and their halo.


class WinogradArguments[T](NamedTuple):
    """The `DenseStrides` follow. Strides are in bytes."""

    channel_count: T
    """In lanes of the planes."""
    block_depth: T
    weight_plane_stride: T
    image_stride: T
    image_row_stride: T
    height: T
    width: T
    pad_top: T
    pad_left: T
    output_height: T
    output_width: T
    patches_per_pass: T
    """The patches of each strip that share one GEMM."""
    accumulator_stride: T
    padding: T
    """The bits of the lane that padding stands for."""


@dataclass(frozen=True)
class WinogradTile:
    """Computes the accumulators of one work unit into scratch memory."""

    tiling: Tiling
    """Its width is that of this tile."""
    patch_size: int
    lane_count: int
    """The patches that are transformed together, fewer than a vector for a narrow image."""
    weight_format: WeightFormat = FLOAT32
    """That of the planes. `INT16X2` takes int8x4 inputs."""

    argument_count: ClassVar[int] = len(TileArguments._fields)

    def emit(self, f: Function) -> None:
        """Emit the input transform, the GEMM of each plane and the output transform."""
        _WinogradEmitter(self, f).emit_tile()


class _PatchVector(NamedTuple):
    strip: Value
    """The index of its strip within the work unit."""
    left: Value
    """The x coordinate of its first output."""
    plane_offset: Value
    """Its byte offset in a row of a plane."""


def _compute_plane_stride(tiling: Tiling, row_count: int) -> int:
    """Return an odd number of cache lines, in bytes, which spreads the planes over the sets."""
    line_count = ceil_divide(row_count * tiling.row_stride, CACHE_LINE_BYTES) + 1
    return (line_count | 1) * CACHE_LINE_BYTES


class _WinogradEmitter:
    def __init__(self, kernel: WinogradTile, f: Function) -> None:
        self.kernel, self.f, self.tile = kernel, f, TileArguments(*f.arguments)
        reader = ArgumentReader(f, self.tile.arguments)
        self.sizes: WinogradArguments[Value] = reader.read_fields(WinogradArguments)
        self.strides: DenseStrides[Value] = reader.read_fields(DenseStrides)
        self.patch_size, self.span = kernel.patch_size, kernel.patch_size + KERNEL_SIZE - 1
        self.vector_type = make_vector_type(F32, kernel.lane_count)
        self.input_plane_stride = _compute_plane_stride(kernel.tiling, kernel.tiling.depth)
        self.output_plane_stride = _compute_plane_stride(kernel.tiling, WINOGRAD_PLANE_ROWS)
        self.padding = f.make_constant(self.vector_type, 0)
        if kernel.weight_format.is_integer:
            self.padding = (
                self.sizes.padding.convert(I32).reinterpret(F32).broadcast(kernel.lane_count)
            )
        self.padding_row, self.accumulators = self.tile.scratch, self.tile.scratch + PANEL_BYTES
        self.input_planes = self.accumulators + ACCUMULATOR_BYTES
        self.output_planes = self.input_planes + self.span**2 * self.input_plane_stride

    def emit_tile(self) -> None:
        f, sizes, tile = self.f, self.sizes, self.tile
        with f.loop(0, _BUFFER_ROW_BYTES, self.kernel.lane_count * LANE_BYTES) as offset:
            f.store(self.padding, self.padding_row + offset)
        strip_count = (tile.column_count - 1) // (sizes.output_width * self.patch_size) + 1
        pass_width = sizes.patches_per_pass * self.patch_size
        with self._loop_backward(sizes.output_width, pass_width) as left:
            weights = Variable(tile.weights)
            with f.loop(0, sizes.channel_count, sizes.block_depth) as start:
                depth = (sizes.channel_count - start).minimum(sizes.block_depth)
                with f.loop(0, depth, CHANNEL_BLOCK) as first, f.loop(0, strip_count) as strip:
                    stop = (first + CHANNEL_BLOCK).minimum(depth)
                    self._transform_strip(start, (first, stop), strip, left)
                self._multiply_planes(weights.value, depth, start > 0)
                weights.value += self.strides.block
            with (
                f.loop(0, tile.row_count) as row,
                f.loop(0, strip_count) as strip,
                self._loop_over_patches(strip, left) as patches,
            ):
                self._transform_outputs(row, patches)

    def _multiply_planes(self, weights: Value, depth: Value, resume: Value) -> None:
        f, kernel, weight_stride = self.f, self.kernel, self.sizes.weight_plane_stride
        microkernel = DenseMicrokernel(
            f, kernel.tiling, kernel.weight_format, self.strides, weight_stride
        )
        with f.loop(0, self.span**2) as plane:
            panel = self.input_planes + plane * self.input_plane_stride
            for group in microkernel.loop_over_row_groups(
                weights + plane * weight_stride,
                self.output_planes + plane * self.output_plane_stride,
                self.tile.row_count,
                kernel.tiling.row_count,
            ):
                microkernel.multiply_panel(group, panel, depth, kernel.tiling.vector_count, resume)

    @contextmanager
    def _loop_backward(self, extent: Value, step: Value) -> Iterator[Value]:
        """A store may overrun an image row, so the start of the next row is written after it."""
        with self.f.loop(0, extent, step) as distance:
            yield (extent - 1) // step * step - distance

    @contextmanager
    def _loop_over_patches(self, strip: Value, left: Value) -> Iterator[_PatchVector]:
        count, step = self._count_patches(left), self.f.make_integer(self.kernel.lane_count)
        with self._loop_backward(count, step) as index:
            # The last vector overlaps its neighbour, so that it does not overrun the strip.
            first = index.minimum((count - step).maximum(0))
            plane_offset = (strip * self.sizes.patches_per_pass + first) * LANE_BYTES
            yield _PatchVector(strip, left + first * self.patch_size, plane_offset)

    def _count_patches(self, left: Value) -> Value:
        remaining_count = (self.sizes.output_width - left - 1) // self.patch_size + 1
        return remaining_count.minimum(self.sizes.patches_per_pass)

    def _transform_strip(
        self, block_start: Value, channel_range: tuple[Value, Value], strip: Value, left: Value
    ) -> None:
        """Transform the inputs vertically into a buffer, and from there horizontally."""
        f, sizes, size, lane_count = self.f, self.sizes, self.patch_size, self.kernel.lane_count
        output_row = self.tile.first_column // sizes.output_width + strip * size
        image = self.tile.inputs + output_row // sizes.output_height * sizes.image_stride
        top = output_row % sizes.output_height - sizes.pad_top
        buffer = self.padding_row + _BUFFER_ROW_BYTES
        with f.loop(*channel_range) as channel:
            self._transform_columns(image, block_start + channel, (top, left), buffer)
            plane_row = self.input_planes + channel * self.kernel.tiling.row_stride
            with self._loop_over_patches(strip, left) as patches, f.loop(0, self.span) as y:
                source = buffer + y * _BUFFER_ROW_BYTES + (patches.left - left) * LANE_BYTES
                quads = [
                    load_quads(
                        f, source + index * QUAD_LANES * LANE_BYTES, QUAD_LANES * size, lane_count
                    )
                    for index in range(size + 1)
                ]
                target = (
                    plane_row + patches.plane_offset + y * (self.span * self.input_plane_stride)
                )
                for x, value in enumerate(self._transform_lanes(split_phases(f, quads))):
                    f.store(value, target + x * self.input_plane_stride)

    def _transform_columns(
        self, image: Value, channel: Value, corner: tuple[Value, Value], buffer: Value
    ) -> None:
        (top, left), is_integer = corner, self.kernel.weight_format.is_integer
        image += (channel // 2 if is_integer else channel) * self.tile.channel_stride
        f, sizes, lane_count = self.f, self.sizes, self.kernel.lane_count
        first_x = left - sizes.pad_left
        origin = image + first_x * LANE_BYTES
        rows = [
            ((y >= 0) & (y < sizes.height)).select(
                origin + y * sizes.image_row_stride, self.padding_row
            )
            for y in (top + index for index in range(self.span))
        ]
        x_coordinates = Variable(
            f.make_lane_indexes(lane_count) + first_x.convert(I32).broadcast(lane_count)
        )
        width = sizes.width.convert(I32).broadcast(lane_count)
        byte_count = (self._count_patches(left) * self.patch_size + KERNEL_SIZE - 1) * LANE_BYTES
        with f.loop(0, byte_count, lane_count * LANE_BYTES) as offset:
            is_inside = (x_coordinates.value >= 0) & (x_coordinates.value < width)
            addresses = [row + offset for row in rows]
            pixels = [
                is_inside.select(f.load(self.vector_type, address), self.padding)
                for address in addresses
            ]
            if is_integer:
                shift = ((channel & 1) * 8).convert(I32).broadcast(lane_count)
                pixels = [x.reinterpret(shift.type) >> shift & 0x00FF00FF for x in pixels]
            for index, value in enumerate(self._transform_lanes(pixels)):
                f.store(value, buffer + index * _BUFFER_ROW_BYTES + offset)
            for address in addresses:
                f.prefetch(address + self.tile.channel_stride * PREFETCH_CHANNEL_DISTANCE)
            x_coordinates.value += lane_count

    def _transform_lanes(self, values: list[Value]) -> list[Value]:
        if self.kernel.weight_format.is_integer:
            values = [x.reinterpret(make_vector_type(I16, 2 * x.lane_count)) for x in values]
        return transform_inputs(values)

    def _transform_outputs(self, row: Value, patches: _PatchVector) -> None:
        f, sizes = self.f, self.sizes
        source = self.output_planes + row * self.kernel.tiling.row_stride + patches.plane_offset
        vector_type = make_vector_type(self.kernel.weight_format.element, self.kernel.lane_count)

        def load_column(x: int) -> list[Value]:
            planes = range(x, self.span**2, self.span)
            return [
                f.load(vector_type, source + index * self.output_plane_stride) for index in planes
            ]

        columns = [transform_outputs(load_column(x)) for x in range(self.span)]
        for y, values in enumerate(zip(*columns, strict=True)):
            pixel = (patches.strip * self.patch_size + y) * sizes.output_width + patches.left
            target = self.accumulators + row * sizes.accumulator_stride + pixel * LANE_BYTES
            phases = transform_outputs(values)
            if self.kernel.weight_format.is_integer:
                phases = [remove_integer_scale(phase, self.patch_size) for phase in phases]
            for index, vector in enumerate(merge_phases(f, phases)):
                store_quads(
                    f,
                    vector,
                    target + index * QUAD_LANES * LANE_BYTES,
                    QUAD_LANES * self.patch_size,
                )
