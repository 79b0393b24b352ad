"""The tile kernel of 2-D channelwise windows, with its accumulators in registers.

A work unit is a strip of output rows of some channels. Each channel's input rows are copied into a
padded buffer, split into one phase for each step of the horizontal stride, so that every tap is a
contiguous load. A loaded vector then serves all the output rows whose windows contain it.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from billhook.kernels.depthwise import WindowKind
from billhook.kernels.ir_builder import ArgumentReader, Function, Variable
from billhook.kernels.loop_nest import TileArguments
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.tiling import ACCUMULATOR_BYTES, PANEL_BYTES
from billhook.kernels.values import F32, Value, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES


class ImageWindowArguments[T](NamedTuple):
    """Strides are in bytes, everything else in elements."""

    image_stride: T
    image_row_stride: T
    height: T
    width: T
    output_height: T
    output_width: T
    pad_top: T
    pad_left: T
    kernel_width: T
    horizontal_dilation: T
    margin: T
    """The padding before each phase of a buffer row. It also pads the end of the previous one."""
    phase_stride: T
    accumulator_stride: T


@dataclass(frozen=True)
class ImageWindowTile:
    """Computes the accumulators of one work unit. Weights, if any, are [channels, taps]."""

    kind: WindowKind
    kernel_height: int
    vertical_stride: int
    vertical_dilation: int
    horizontal_stride: int
    row_count: int
    """The output rows whose accumulators are in registers together."""
    lane_count: int

    argument_count: ClassVar[int] = len(TileArguments._fields)

    def count_input_rows[T: (int, Value)](self, output_row_count: T) -> T:
        """Return the number of padded input rows that `output_row_count` rows read."""
        halo = (self.kernel_height - 1) * self.vertical_dilation + 1 - self.vertical_stride
        return output_row_count * self.vertical_stride + halo

    def emit(self, f: Function) -> None:
        """Emit the loop over the images that the strip covers."""
        emitter = _ImageWindowEmitter(self, f)
        tile, sizes = emitter.tile, emitter.sizes
        first_row = tile.first_column // sizes.output_width
        stop = first_row + tile.column_count // sizes.output_width
        row = Variable(first_row)
        with f.while_loop(lambda: row.value < stop):
            image, top = row.value // sizes.output_height, row.value % sizes.output_height
            row_count = (stop - row.value).minimum(sizes.output_height - top)
            offset = (row.value - first_row) * sizes.output_width * LANE_BYTES
            inputs = tile.inputs + image * sizes.image_stride
            emitter.emit_strip(inputs, top, row_count, tile.scratch + PANEL_BYTES + offset)
            row.value += row_count


class _ImageWindowEmitter:
    def __init__(self, kernel: ImageWindowTile, f: Function) -> None:
        self.kernel, self.f, self.tile = kernel, f, TileArguments(*f.arguments)
        reader = ArgumentReader(f, self.tile.arguments)
        self.sizes: ImageWindowArguments[Value] = reader.read_fields(ImageWindowArguments)
        self.vector_type = make_vector_type(F32, kernel.lane_count)
        self.vector_bytes = kernel.lane_count * LANE_BYTES
        self.identity = f.make_constant(self.vector_type, -math.inf if kernel.kind == "max" else 0)
        self.row_stride = self.sizes.phase_stride * kernel.horizontal_stride

    def emit_strip(self, inputs: Value, top: Value, row_count: Value, accumulators: Value) -> None:
        """Compute `row_count` output rows from row `top` on, of the image at `inputs`.

        Two buffers alternate, so that no load waits for the stores that it straddles.
        """
        f, kernel, sizes, tile = self.f, self.kernel, self.sizes, self.tile
        rounded_count = (row_count + kernel.row_count - 1) // kernel.row_count * kernel.row_count
        buffer_bytes = kernel.count_input_rows(rounded_count) * self.row_stride
        buffers = tile.scratch + PANEL_BYTES + ACCUMULATOR_BYTES
        end = buffers + buffer_bytes * 2 + sizes.phase_stride
        with f.loop(buffers, end, self.vector_bytes) as address:
            f.store(self.identity, address)
        padded_top = top * kernel.vertical_stride - sizes.pad_top
        start = padded_top.maximum(0)
        stop = (padded_top + kernel.count_input_rows(row_count)).minimum(sizes.height)
        first_row = inputs + start * sizes.image_row_stride
        offset = (start - padded_top) * self.row_stride + sizes.margin * LANE_BYTES
        with f.loop(0, tile.row_count + 1) as channel:
            source = first_row + channel * tile.channel_stride
            with f.if_then(channel < tile.row_count):
                self._copy_rows(
                    source, buffers + (channel & 1) * buffer_bytes + offset, stop - start
                )
            with f.if_then(channel > 0):
                self._compute_rows(
                    buffers + (~channel & 1) * buffer_bytes,
                    tile.weights
                    + (channel - 1) * sizes.kernel_width * (kernel.kernel_height * LANE_BYTES),
                    accumulators + (channel - 1) * sizes.accumulator_stride,
                    row_count,
                    source + tile.channel_stride,
                )

    def _copy_rows(self, source: Value, target: Value, row_count: Value) -> None:
        f, sizes, stride = self.f, self.sizes, self.kernel.horizontal_stride
        lane_count = self.kernel.lane_count
        span = lane_count * stride
        with f.loop(0, sizes.width, span) as x:
            masks = [
                f.make_prefix_mask((sizes.width - x - phase + stride - 1) // stride, lane_count)
                for phase in range(stride)
            ]
            address, first = Variable(source + x * LANE_BYTES), target + x // stride * LANE_BYTES
            with f.loop(first, first + row_count * self.row_stride, self.row_stride) as row:
                pixels = f.load(make_vector_type(F32, span), address.value)
                for phase, mask in enumerate(masks):
                    vector = mask.select(pixels.shuffle(range(phase, span, stride)), self.identity)
                    f.store(vector, row + sizes.phase_stride * phase)
                address.value += sizes.image_row_stride

    def _compute_rows(
        self,
        buffer: Value,
        weights: Value,
        accumulators: Value,
        row_count: Value,
        next_inputs: Value,
    ) -> None:
        """Vectors go from right to left, so that a store past a row's end is overwritten."""
        f, kernel, sizes = self.f, self.kernel, self.sizes
        stride, output_stride = kernel.horizontal_stride, sizes.output_width * LANE_BYTES
        last_offset = (sizes.output_width - 1) // kernel.lane_count * self.vector_bytes
        prefetch_address = Variable(next_inputs)
        with (
            f.loop(0, row_count, kernel.row_count) as y,
            f.loop(0, output_stride, self.vector_bytes) as distance,
        ):
            offset = last_offset - distance
            block = buffer + y * kernel.vertical_stride * self.row_stride + offset
            totals = [Variable(self.identity) for _ in range(kernel.row_count)]
            with f.loop(0, sizes.kernel_width, hot=True) as tap:
                x = tap * sizes.horizontal_dilation + (sizes.margin * stride - sizes.pad_left)
                column = block + x % stride * sizes.phase_stride + x // stride * LANE_BYTES
                self._accumulate_column(totals, column, weights + tap * LANE_BYTES)
                self._prefetch_inputs(prefetch_address)
            address = accumulators + y * output_stride + offset
            for total in totals:
                f.store(total.value, address)
                address = f.make_opaque(address + output_stride)

    def _accumulate_column(self, totals: list[Variable], column: Value, weights: Value) -> None:
        """Add one column of the kernel, whose first weight is at `weights`, to `totals`."""
        f, kernel = self.f, self.kernel
        factors, consumers = [], defaultdict(list)
        for tap in range(kernel.kernel_height):
            if kernel.kind == "weighted":
                address = weights + self.sizes.kernel_width * (tap * LANE_BYTES)
                factors.append(f.load(F32, address).broadcast(kernel.lane_count))
            for row, total in enumerate(totals):
                consumers[row * kernel.vertical_stride + tap * kernel.vertical_dilation].append(
                    (tap, total)
                )
        for previous, row in itertools.pairwise([0, *sorted(consumers)]):
            column = f.make_opaque(column + self.row_stride * (row - previous))
            x = f.load(self.vector_type, column)
            for tap, total in consumers[row]:
                if kernel.kind == "max":
                    total.value = total.value.maximum(x)
                else:
                    total.value += x * factors[tap] if factors else x

    def _prefetch_inputs(self, address: Variable) -> None:
        """Advance through the next channel at the rate at which a square kernel consumes one."""
        kernel = self.kernel
        block_bytes = (
            kernel.count_input_rows(kernel.row_count) * kernel.horizontal_stride * self.vector_bytes
        )
        byte_count = block_bytes // kernel.kernel_height
        for offset in range(0, byte_count, CACHE_LINE_BYTES):
            self.f.prefetch(address.value + offset)
        address.value += byte_count
