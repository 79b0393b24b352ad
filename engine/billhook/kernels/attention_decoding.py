"""Attention for one query, as when a decoder generates a token from its key-value cache."""

from collections.abc import Sequence

from billhook.kernels.attention_tile import KEYS_PER_BLOCK, TileEmitter
from billhook.kernels.ir_builder import Variable
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.values import F32, Value

_FLOAT_BYTES = 4
_MAX_ACCUMULATORS = 8
_PREFETCH_ROWS = 8


class SingleQueryEmitter(TileEmitter):
    """Puts features along the lanes of both products. All lanes of a score are then equal.

    Each key and value must be contiguous, and a whole number of vectors long.
    """

    @property
    def _feature_row(self) -> Value:
        """Scratch memory for the query, followed by a block's weighted sum of values."""
        return self.scores + 2 * KEYS_PER_BLOCK * self.pitch

    def _pack_queries(self) -> None:
        with self.f.loop(0, self.signature.key_size) as feature:
            value = self.f.load(F32, self.head.queries.locate(0, feature))
            self.f.store(
                value * self.signature.query_scale, self._feature_row + feature * _FLOAT_BYTES
            )

    def _multiply_keys(self, addresses: Sequence[Value]) -> list[list[Value]]:
        f, products = self.f, []
        for address in addresses:
            total = f.make_constant(self.vector_type, 0)
            for offset in range(0, self.signature.key_size * _FLOAT_BYTES, self.pitch):
                query = f.load(self.vector_type, self._feature_row + offset)
                total += query * self._load_and_prefetch(address, offset, self.head.keys.row_stride)
            products.append([total.reduce_lanes(Value.__add__).broadcast(self.lane_count)])
        return products

    def _accumulate_values(
        self, first_key: Value, key_count: Value, corrections: Sequence[Value]
    ) -> None:
        f, values, signature = self.f, self.head.values, self.signature
        sums_address = self._feature_row + signature.key_size * _FLOAT_BYTES
        all_offsets = range(0, signature.value_size * _FLOAT_BYTES, self.pitch)
        for start in range(0, len(all_offsets), _MAX_ACCUMULATORS):
            offsets = all_offsets[start : start + _MAX_ACCUMULATORS]
            totals = [Variable(f.make_constant(self.vector_type, 0)) for _ in offsets]
            with f.loop(0, key_count) as row:
                [weight] = self._load_row(self.scores + row * self.pitch)
                address = values.locate(first_key + row, 0)
                for total, offset in zip(totals, offsets, strict=True):
                    total.value += weight * self._load_and_prefetch(
                        address, offset, values.row_stride
                    )
            for total, offset in zip(totals, offsets, strict=True):
                f.store(total.value, sums_address + offset)
        with f.loop(0, signature.value_size) as feature:
            address = self.accumulators + feature * self.pitch
            term = f.load(F32, sums_address + feature * _FLOAT_BYTES).broadcast(self.lane_count)
            f.store(f.load(self.vector_type, address) * corrections[0] + term, address)

    def _load_and_prefetch(self, row: Value, offset: int, row_stride: Value) -> Value:
        if offset % CACHE_LINE_BYTES == 0:
            self.f.prefetch(row + row_stride * _PREFETCH_ROWS + offset)
        return self.f.load(self.vector_type, row + offset)
