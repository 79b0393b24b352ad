"""The dense and sparse formats of recurrent weights, and their products with hidden states.

In both, each vector lane is one hidden unit. A sparse entry holds one nonzero weight per lane, all
from a window of consecutive inputs that fits a register, so one permute replaces a gather.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array
from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.memory import copy_padded
from billhook.kernels.target import CpuTarget
from billhook.kernels.values import F32, I8, I32, Value, make_vector_type

_FLOAT_BYTES = 4
_PERMUTE_INTRINSICS = {8: "x86.avx2.permps", 16: "x86.avx512.permvar.sf.512"}


def supports_sparse_weights(target: CpuTarget) -> bool:
    """Return whether `target` permutes floats by a vector of indexes."""
    return target.is_x86 and target.lane_count in _PERMUTE_INTRINSICS


def _split_blocks(weights: Array, lane_count: int) -> Array:
    """Return [directions, blocks, gates, lanes, inputs] from ONNX's R."""
    direction_count, _, hidden_size = weights.shape
    gates = weights.reshape(direction_count, -1, hidden_size, hidden_size)
    padded = np.pad(gates, [(0, 0), (0, 0), (0, -hidden_size % lane_count), (0, 0)])
    return padded.reshape(*gates.shape[:2], -1, lane_count, hidden_size).swapaxes(1, 2)


def pack_dense_weights(weights: Array, lane_count: int) -> Array:
    """Return [directions, blocks, inputs, gates, lanes] from ONNX's R."""
    return copy_padded(np.moveaxis(_split_blocks(weights, lane_count), -1, 2))


def _make_entry_type(lane_count: int) -> np.dtype:
    fields = [("weights", "f4", lane_count), ("indexes", "u1", lane_count), ("window", "i4")]
    return np.dtype(fields)


def pack_sparse_weights(weights: Array, lane_count: int) -> Array:
    """Return the bytes of the entries [directions, blocks, entries, gates] from ONNX's R.

    Each window starts at the lowest input that some lane still needs. A negative window ends a
    block.
    """
    blocks = _split_blocks(weights, lane_count)
    hidden_size, entries = blocks.shape[-1], []
    values, columns = blocks[blocks != 0], np.append(np.flatnonzero(blocks) % hidden_size, 0)
    counts = np.count_nonzero(blocks, -1)
    stops = np.cumsum(counts).reshape(counts.shape)
    cursors = stops - counts
    while (is_pending := cursors < stops).any():
        inputs = np.where(is_pending, columns[cursors], hidden_size)
        starts = np.minimum(inputs.min(-1, keepdims=True), max(hidden_size - lane_count, 0))
        is_taken = is_pending & (inputs < starts + lane_count)
        entry = np.zeros(starts.shape[:-1], _make_entry_type(lane_count))
        entry["weights"][is_taken] = values[cursors[is_taken]]
        entry["indexes"] = np.where(is_taken, inputs - starts, 0)
        cursors += is_taken
        is_finished = ~is_taken.any((-2, -1))[..., None]
        entry["window"] = np.where(is_finished, -1, starts[..., 0] * _FLOAT_BYTES)
        entries.append(entry)
    terminator = np.zeros(blocks.shape[:3], _make_entry_type(lane_count))
    terminator["window"] = -1
    return copy_padded(np.stack([*entries, terminator], 2).view(np.uint8))


@dataclass(frozen=True)
class StateMultiplier:
    """Emits the product of one block of weights, for `gates` of `gate_count`, with states."""

    f: Function
    hidden_size: int
    gate_count: int
    gates: range

    def multiply_dense(self, weights: Value, states: Sequence[Value]) -> list[list[Value]]:
        """Return a vector for each state and gate. One state takes two partial sums."""
        f, lane_count = self.f, self.f.target.lane_count
        vector_type, vector_bytes = make_vector_type(F32, lane_count), lane_count * _FLOAT_BYTES
        unroll = 2 if len(states) == 1 and self.hidden_size % 2 == 0 else 1
        partial_sums = [self._make_accumulators(len(states)) for _ in range(unroll)]
        row = Variable(weights)
        with f.loop(0, self.hidden_size * _FLOAT_BYTES, unroll * _FLOAT_BYTES, True) as offset:
            for index, totals in enumerate(partial_sums):
                addresses = (state + offset + index * _FLOAT_BYTES for state in states)
                scalars = [f.load(F32, address).broadcast(lane_count) for address in addresses]
                for gate, gate_totals in zip(self.gates, totals, strict=True):
                    vector = f.load(vector_type, row.value + gate * vector_bytes)
                    for total, scalar in zip(gate_totals, scalars, strict=True):
                        total.value = vector * scalar + total.value
                row.value += self.gate_count * vector_bytes
        if unroll == 2:
            for [first], [second] in zip(*partial_sums, strict=True):
                first.value += second.value
        return _group_by_state(partial_sums[0])

    def multiply_sparse(self, weights: Value, states: Sequence[Value]) -> list[list[Value]]:
        """Return a vector for each state and gate."""
        f, lane_count = self.f, self.f.target.lane_count
        vector_type, entry_type = make_vector_type(F32, lane_count), _make_entry_type(lane_count)
        index_offset = lane_count * _FLOAT_BYTES
        window_offset = index_offset + lane_count
        totals, row = self._make_accumulators(len(states)), Variable(weights)
        with f.while_loop(lambda: f.load(I32, row.value + window_offset) >= 0, True):
            for gate, gate_totals in zip(self.gates, totals, strict=True):
                entry = row.value + gate * entry_type.itemsize
                vector = f.load(vector_type, entry)
                indexes = f.load(make_vector_type(I8, lane_count), entry + index_offset)
                indexes = indexes.convert(I32, signed=False)
                window = f.load_unsigned(I32, entry + window_offset)
                for total, state in zip(gate_totals, states, strict=True):
                    inputs = f.load(vector_type, state + window)
                    name = _PERMUTE_INTRINSICS[lane_count]
                    total.value += f.call_intrinsic(name, vector_type, inputs, indexes) * vector
            row.value += self.gate_count * entry_type.itemsize
        return _group_by_state(totals)

    def _make_accumulators(self, state_count: int) -> list[list[Variable]]:
        zero = self.f.make_constant(make_vector_type(F32, self.f.target.lane_count), 0)
        return [[Variable(zero) for _ in range(state_count)] for _ in self.gates]


def _group_by_state(totals: list[list[Variable]]) -> list[list[Value]]:
    return [[total.value for total in state] for state in zip(*totals, strict=True)]
