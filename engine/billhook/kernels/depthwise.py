"""The tile kernel of channelwise windows: pooling and depthwise convolution."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from billhook.kernels.indirection import (
    SEGMENT_BYTES,
    SegmentLoader,
    WindowArguments,
    locate_segments,
)
from billhook.kernels.ir_builder import ArgumentReader, Function
from billhook.kernels.loop_nest import TileArguments
from billhook.kernels.tiling import PANEL_BYTES, Tiling
from billhook.kernels.values import F32, Value, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES

WindowKind = Literal["max", "sum", "weighted"]
CHANNELS_PER_BLOCK = 32


@dataclass(frozen=True)
class DepthwiseTile:
    """Reduces any window through its indirection table. Weights, if any, are [channels, taps]."""

    tiling: Tiling
    vector_count: int
    input_stride: int
    kind: WindowKind

    argument_count: ClassVar[int] = len(TileArguments._fields)

    def emit(self, f: Function) -> None:
        """Emit channels as the inner loop, so a segment's offsets and masks stay in registers."""
        tile, lane_count = TileArguments(*f.arguments), self.tiling.lane_count
        window = ArgumentReader(f, tile.arguments).read_fields(WindowArguments)
        table, vector_stride = locate_segments(window, tile.first_column // lane_count)
        vector_type = make_vector_type(F32, lane_count)
        identity = f.make_constant(vector_type, -math.inf if self.kind == "max" else 0)
        accumulators, row_stride = tile.scratch + PANEL_BYTES, self.tiling.row_stride
        with f.loop(0, tile.row_count, CHANNELS_PER_BLOCK) as start:
            stop = (start + CHANNELS_PER_BLOCK).minimum(tile.row_count)
            with f.loop(start * row_stride, stop * row_stride, lane_count * LANE_BYTES) as offset:
                f.store(identity, accumulators + offset)
            with f.loop(0, window.tap_count) as tap, f.loop(0, window.segment_count) as index:
                entry = table + (tap * window.segment_count + index) * SEGMENT_BYTES
                segment = SegmentLoader(
                    f, entry, vector_stride, self.vector_count, self.input_stride
                )
                with f.if_then(segment.has_lanes), f.loop(start, stop, hot=True) as channel:
                    inputs = segment.load_vectors(F32, tile.inputs + channel * tile.channel_stride)
                    weight = tile.weights + (channel * window.tap_count + tap) * LANE_BYTES
                    row = accumulators + channel * row_stride
                    self._accumulate_tap(f, row, segment, inputs, weight)

    def _accumulate_tap(
        self, f: Function, row: Value, segment: SegmentLoader, inputs: list[Value], weight: Value
    ) -> None:
        lane_count = self.tiling.lane_count
        if self.kind == "max":
            pairs = zip(segment.masks, inputs, strict=True)
            inputs = [mask.select(x, -math.inf) for mask, x in pairs]
        else:
            inputs = segment.apply_masks(inputs)
        if self.kind == "weighted":
            factor = f.load(F32, weight).broadcast(lane_count)
            inputs = [x * factor for x in inputs]
        for index, x in enumerate(inputs):
            address = row + index * lane_count * LANE_BYTES
            total = f.load(x.type, address)
            f.store(f.make_opaque(total.maximum(x)) if self.kind == "max" else total + x, address)
