"""Implicit im2col through an indirection table (Dukhan 2019), with entries for vectors.

The columns of a tile are output pixels in row-major order, so one vector can span the end of an
image row, its padding, or several images. Its inputs are then a few segments: sets of lanes that
read evenly spaced elements. The table lists them for each tap, which serves every rank, stride,
dilation and padding without a padded copy of the image. A matrix multiplication has one tap.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from billhook.kernels.expression import OPERATIONS
from billhook.kernels.ir_builder import ArgumentReader, Function, Variable
from billhook.kernels.loop_nest import TileArguments
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.tiling import Tiling
from billhook.kernels.values import BIT, I32, I64, Type, Value, make_integer_type, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES

SEGMENT_BYTES = 8
MAX_INPUT_STRIDE = 32
"""The largest distance, in lanes, between the inputs of a segment."""
# The hardware prefetcher follows channels that are closer than this.
MIN_PREFETCH_STRIDE_BYTES = 1024


class _TableAxis(NamedTuple):
    """The fields of a `WindowAxis`, and the input's stride along it in lanes."""

    input_size: Value
    output_size: Value
    kernel_size: Value
    stride: Value
    dilation: Value
    pad_begin: Value
    element_stride: Value


@dataclass(frozen=True)
class IndirectionTableBuilder:
    """(arguments, table): fill an int32 table of shape [vectors, taps, segments, 2].

    An entry is the input offset of lane 0, in lanes, and a lane mask. The arguments are the column,
    tap and segment counts, then a `_TableAxis` for each axis.
    """

    axis_count: int
    input_stride: int
    """The distance between the inputs of adjacent lanes, in lanes."""

    argument_count: ClassVar[int] = 2

    def emit(self, f: Function) -> None:
        """Emit the kernel's body."""
        record, entry = ArgumentReader(f, f.arguments[0]), Variable(f.arguments[1])
        column_count, tap_count, segment_count = record.read_words(3)
        axes = [record.read_fields(_TableAxis) for _ in range(self.axis_count)][::-1]
        lane_count = f.target.lane_count
        lanes = f.make_lane_indexes(lane_count)

        def broadcast_word(word: Value) -> Value:
            return word.convert(I32).broadcast(lane_count)

        with f.loop(0, column_count, lane_count) as first_column:
            columns, starts = broadcast_word(first_column) + lanes, []
            for axis in axes:
                size = broadcast_word(axis.output_size)
                starts.append(columns % size * broadcast_word(axis.stride))
                columns //= size
            with f.loop(0, tap_count) as tap:
                is_inside = f.make_prefix_mask(column_count - first_column, lane_count)
                bases = lanes * -self.input_stride
                for axis, start in zip(axes, starts, strict=True):
                    shift = tap % axis.kernel_size * axis.dilation - axis.pad_begin
                    indexes, tap = start + broadcast_word(shift), tap // axis.kernel_size
                    is_inside &= (indexes >= 0) & (indexes < broadcast_word(axis.input_size))
                    bases += indexes * broadcast_word(axis.element_stride)
                pending = Variable(is_inside)
                with f.loop(0, segment_count):
                    base = pending.value.select(bases, 2**31 - 1).reduce_lanes(Value.minimum)
                    is_member = pending.value & bases.equals(base.broadcast(lane_count))
                    mask = is_member.reinterpret(make_integer_type(lane_count)).convert(I32, False)
                    f.store((mask > 0).select(base, 0), entry.value)
                    f.store(mask, entry.value + 4)
                    pending.value &= ~is_member
                    entry.value += SEGMENT_BYTES


class WindowArguments[T](NamedTuple):
    """The kernel arguments that describe an indirection table."""

    table: T
    tap_count: T
    segment_count: T
    padding: T
    """The address of the lane value that padding stands for."""


def locate_segments(window: WindowArguments[Value], vector_index: Value) -> tuple[Value, Value]:
    """Return the address of a vector's segments, and the bytes to those of the next vector."""
    vector_stride = window.tap_count * window.segment_count * SEGMENT_BYTES
    return window.table + vector_index * vector_stride, vector_stride


class SegmentLoader:
    """Emits the loads of one segment for each vector of a tile."""

    def __init__(
        self, f: Function, entry: Value, vector_stride: Value, vector_count: int, input_stride: int
    ) -> None:
        self._f, self._input_stride = f, input_stride
        entries = [entry + vector_stride * index for index in range(vector_count)]
        self._offsets = [f.load(I32, address).convert(I64) * LANE_BYTES for address in entries]
        bits = [f.load(I32, address + 4) for address in entries]
        self._masks = [self._load_mask(address + 4) for address in entries]
        self.has_lanes = ~sum(bits[1:], bits[0]).equals(0)

    def _load_mask(self, address: Value) -> Value:
        """Return a bit for each lane or, without mask registers, lanes of all ones or zeros."""
        f, lane_count = self._f, self._f.target.lane_count
        if f.target.has_masks:
            bits = f.load(make_integer_type(lane_count), address)
            return bits.reinterpret(make_vector_type(BIT, lane_count))
        bits = f.load(I32, address).broadcast(lane_count)
        # LLVM would otherwise expand the bits again at each use.
        return f.make_opaque(bits << -f.make_lane_indexes(lane_count) + 31 >> 31)

    @property
    def masks(self) -> list[Value]:
        """For each vector, the lanes that belong to the segment."""
        return [mask if mask.element == BIT else mask < 0 for mask in self._masks]

    def apply_masks(self, vectors: list[Value]) -> list[Value]:
        """Return `vectors` with zeros in the lanes outside the segment."""
        return [
            mask.select(x, 0)
            if mask.element == BIT
            else (x.reinterpret(mask.type) & mask).reinterpret(x.type)
            for mask, x in zip(self._masks, vectors, strict=True)
        ]

    def prefetch_next_tile(self, channel: Value) -> None:
        """Prefetch the inputs that follow this tile's in the channel at address `channel`."""
        span = len(self._offsets) * self._f.target.lane_count * self._input_stride * LANE_BYTES
        for offset in range(span, 2 * span, CACHE_LINE_BYTES):
            self._f.prefetch(channel + self._offsets[0] + offset, level=2)

    def load_vectors(self, element: Type, channel: Value) -> list[Value]:
        """Load from the channel at address `channel`. Lanes outside the masks are undefined."""
        span = self._f.target.lane_count * self._input_stride
        return [
            self._f.load(make_vector_type(element, span), channel + offset).shuffle(
                range(0, span, self._input_stride)
            )
            for offset in self._offsets
        ]


class _RowRange(NamedTuple):
    start: Value
    stop: Value
    first_channel: Value
    first_tap: Value


@dataclass(frozen=True)
class PanelPacker:
    """Emits the im2col copy of a tile's inputs into the panel."""

    f: Function
    tile: TileArguments[Value]
    window: WindowArguments[Value]
    tiling: Tiling
    vector_count: int
    input_stride: int
    prologue: tuple[str, ...]
    """Binary operations of the inputs and `tile.parameters`. They need a window of one tap."""
    channel_count: Value

    def pack_rows(self, element: Type, start: Value, stop: Value) -> None:
        """Pack the rows `start` to `stop` of the im2col matrix. Row `c * taps + t` is tap `t`."""
        f, window, lane_count = self.f, self.window, self.tiling.lane_count
        table, vector_stride = locate_segments(window, self.tile.first_column // lane_count)
        padding = f.load(element, window.padding).broadcast(lane_count)

        def load_segment(entry: Value) -> SegmentLoader:
            return SegmentLoader(f, entry, vector_stride, self.vector_count, self.input_stride)

        rows = _RowRange(start, stop, start // window.tap_count, start % window.tap_count)
        with f.loop(0, window.tap_count) as tap:
            entries = table + tap * window.segment_count * SEGMENT_BYTES
            self._copy_segment(load_segment(entries), element, tap, rows, padding)
            with f.loop(1, window.segment_count) as index:
                segment = load_segment(entries + index * SEGMENT_BYTES)
                with f.if_then(segment.has_lanes):
                    self._copy_segment(segment, element, tap, rows, None)

    def _copy_segment(
        self,
        segment: SegmentLoader,
        element: Type,
        tap: Value,
        rows: _RowRange,
        padding: Value | None,
    ) -> None:
        """Lanes outside `segment` get `padding` or, if that is None, keep their value."""
        f, tile, start, tap_count = self.f, self.tile, rows.start, self.window.tap_count
        row_stride = self.tiling.row_stride
        first_channel = rows.first_channel + (tap < rows.first_tap).convert(I64, signed=False)
        channel = Variable(tile.inputs + first_channel * tile.channel_stride)
        first_row = tile.scratch + (first_channel * tap_count + tap - start) * row_stride
        end = tile.scratch + (rows.stop - start) * row_stride
        prefetches = (tap + 1).equals(tap_count) & (tile.channel_stride > MIN_PREFETCH_STRIDE_BYTES)
        prefetches = f.make_opaque(prefetches.convert(I64))
        with f.loop(first_row, end, tap_count * row_stride) as row:
            vectors = segment.load_vectors(element, channel.value)
            for index, operation in enumerate(self.prologue):
                offset = self.channel_count * index + start + (row - tile.scratch) // row_stride
                operand = f.load(element, tile.parameters + offset * LANE_BYTES)
                operand = operand.broadcast(self.tiling.lane_count)
                vectors = [OPERATIONS[operation](x, operand) for x in vectors]
            for index, (mask, x) in enumerate(zip(segment.masks, vectors, strict=True)):
                address = row + index * self.tiling.lane_count * LANE_BYTES
                other = f.make_opaque(f.load(x.type, address)) if padding is None else padding
                f.store(mask.select(x, other), address)
            if padding is not None and self.input_stride <= 2:
                with f.if_then(prefetches < 0):
                    segment.prefetch_next_tile(channel.value)
            channel.value += tile.channel_stride
