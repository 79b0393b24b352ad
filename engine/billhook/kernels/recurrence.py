"""The time loop of an RNN, GRU or LSTM layer.

The input projections of all time steps are computed beforehand by one GEMM. Hidden units lie along
the vector lanes, and the gates of a block of units are accumulated and activated in registers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from billhook.arrays import ceil_divide
from billhook.kernels.ir_builder import ArgumentReader, Function, Variable
from billhook.kernels.loop_nest import store_partial_vector
from billhook.kernels.recurrent_weights import StateMultiplier
from billhook.kernels.transcendental import sigmoid, tanh
from billhook.kernels.values import F32, I32, I64, Value, make_vector_type

type Cell = Literal["rnn", "gru", "gru_linear_before_reset", "lstm"]
type Direction = Literal["forward", "reverse", "bidirectional"]

GATE_COUNTS: dict[Cell, int] = {"rnn": 1, "gru": 3, "gru_linear_before_reset": 3, "lstm": 4}
MAX_HIDDEN_SIZE = 4096
MAX_SAMPLES_PER_UNIT = 18
SAMPLES_PER_GROUP = 3

_FLOAT_BYTES = 4


class RecurrenceArguments[T](NamedTuple):
    """The argument record. All tensors are row-major, without padding."""

    projections: T
    """[time, batch, directions, gates, hidden], with the biases added."""
    weights: T
    """See `recurrent_weights`."""
    block_stride: T
    candidate_bias: T
    """[directions, hidden]: the bias that a GRU with `linear_before_reset` scales by its gate."""
    initial_states: T
    """[2, directions, batch, hidden]: the hidden state and the cell state."""
    lengths: T
    """[batch], as int32."""
    result: T
    """[time + 2, directions, batch, hidden]: each step's hidden state, then the final states."""
    time_count: T
    batch_size: T
    samples_per_unit: T


@dataclass(frozen=True)
class RecurrenceKernel:
    """One work unit runs all time steps for one direction and a range of samples."""

    cell: Cell
    direction: Direction
    hidden_size: int
    is_sparse: bool

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        """Emit the body of `f(argument_record, unit_index, scratch)`."""
        _RecurrenceEmitter(self, f).emit()


class _SampleAddresses(NamedTuple):
    """The addresses of one sample's vectors at the current time step."""

    projections: Value
    output: Value
    hidden: Value
    next_hidden: Value
    cell: Value
    """A GRU keeps its update gate here."""
    reset_hidden: Value
    is_active: Value
    """Whether the time step is within the sample's length."""


type _Activation = Callable[[_SampleAddresses, Value, list[Value]], None]


class _RecurrenceEmitter:
    def __init__(self, kernel: RecurrenceKernel, f: Function) -> None:
        self.kernel, self.f, self.lane_count = kernel, f, f.target.lane_count
        record, unit_index, self.scratch = f.arguments
        self.arguments: RecurrenceArguments[Value] = ArgumentReader(f, record).read_fields(
            RecurrenceArguments
        )
        self.vector_type = make_vector_type(F32, self.lane_count)
        self.vector_bytes = self.lane_count * _FLOAT_BYTES
        self.state_bytes = kernel.hidden_size * _FLOAT_BYTES
        self.padded_bytes = ceil_divide(self.state_bytes, self.vector_bytes) * self.vector_bytes
        self.gate_count = GATE_COUNTS[kernel.cell]
        self.direction_count = 2 if kernel.direction == "bidirectional" else 1
        self.direction_index = unit_index % self.direction_count
        samples_per_unit = self.arguments.samples_per_unit
        self.first_sample = unit_index // self.direction_count * samples_per_unit
        self.sample_stop = (self.first_sample + samples_per_unit).minimum(self.arguments.batch_size)

    def emit(self) -> None:
        f, time_count = self.f, self.arguments.time_count
        self._transfer_states(f.make_integer(0), is_final=False)
        with f.loop(0, time_count) as step:
            match self.kernel.cell:
                case "rnn":
                    self._emit_pass(step, range(1), self._activate_rnn)
                case "lstm":
                    self._emit_pass(step, range(4), self._activate_lstm)
                case "gru_linear_before_reset":
                    self._emit_pass(step, range(3), self._activate_gru)
                case "gru":
                    self._emit_pass(step, range(2), self._activate_gru_gates)
                    self._emit_pass(step, range(2, 3), self._activate_gru_candidate)
        self._transfer_states(time_count, is_final=True)

    def _locate_state(self, tensor: Value, index: Value | int, sample: Value) -> Value:
        plane = self.direction_index + index * self.direction_count
        return tensor + (plane * self.arguments.batch_size + sample) * self.state_bytes

    def _locate_sample(self, step: Value, sample: Value) -> _SampleAddresses:
        arguments = self.arguments
        is_reversed = self.direction_index.equals(int(self.kernel.direction != "reverse"))
        time = is_reversed.select(arguments.time_count - 1 - step, step)
        row = (time * arguments.batch_size + sample) * self.direction_count + self.direction_index
        states = self.scratch + (sample - self.first_sample) * (4 * self.padded_bytes)
        return _SampleAddresses(
            arguments.projections + row * (self.gate_count * self.state_bytes),
            self._locate_state(arguments.result, time, sample),
            states + step % 2 * self.padded_bytes,
            states + (step + 1) % 2 * self.padded_bytes,
            states + 2 * self.padded_bytes,
            states + 3 * self.padded_bytes,
            time < self.f.load(I32, arguments.lengths + sample * 4).convert(I64),
        )

    def _load(self, address: Value) -> Value:
        return self.f.load(self.vector_type, address)

    def _load_units(self, address: Value, offset: Value) -> Value:
        """Load from an unpadded state vector, with zeros past its end."""
        unit_count = (offset.make_constant(self.state_bytes) - offset) // _FLOAT_BYTES
        vector = self._load(address + offset)
        if self.state_bytes == self.padded_bytes:
            return vector
        return self.f.make_prefix_mask(unit_count, self.lane_count).select(vector, 0)

    def _store_units(self, vector: Value, address: Value, offset: Value) -> None:
        unit_count = (offset.make_constant(self.state_bytes) - offset) // _FLOAT_BYTES
        with self.f.if_else(unit_count >= self.lane_count) as (full, partial):
            with full:
                self.f.store(vector, address + offset)
            with partial:
                store_partial_vector(self.f, vector, address + offset, unit_count)

    def _transfer_states(self, step: Value, is_final: bool) -> None:
        """Copy the initial states into scratch memory, or the final states out of it."""
        f, arguments = self.f, self.arguments
        with (
            f.loop(self.first_sample, self.sample_stop) as index,
            f.loop(0, self.state_bytes, self.vector_bytes) as offset,
        ):
            sample = self._locate_sample(step, index)
            for plane, state in enumerate((sample.hidden, sample.cell)):
                if is_final:
                    address = self._locate_state(arguments.result, step + plane, index)
                    self._store_units(self._load(state + offset), address, offset)
                else:
                    address = self._locate_state(arguments.initial_states, plane, index)
                    f.store(self._load_units(address, offset), state + offset)

    def _emit_pass(self, step: Value, gates: range, activate: _Activation) -> None:
        """Multiply each sample's state by the weights of `gates`, and activate the results."""
        f, kernel = self.f, self.kernel
        multiplier = StateMultiplier(f, kernel.hidden_size, self.gate_count, gates)
        multiply = multiplier.multiply_sparse if kernel.is_sparse else multiplier.multiply_dense
        block_count = self.padded_bytes // self.vector_bytes
        with f.loop(0, block_count) as count:
            # Alternating the order starts each step with the weights that are still cached.
            block = (step % 2).equals(0).select(count, count.make_constant(block_count - 1) - count)
            weights = self.direction_index * block_count + block
            weights = self.arguments.weights + weights * self.arguments.block_stride
            first = Variable(self.first_sample)
            for group_size in range(SAMPLES_PER_GROUP, 0, -1):
                with f.loop(first.value, self.sample_stop - group_size + 1, group_size) as index:
                    samples = [self._locate_sample(step, index + i) for i in range(group_size)]
                    states = [s.reset_hidden if gates.start else s.hidden for s in samples]
                    products = multiply(weights, states)
                    for sample, totals in zip(samples, products, strict=True):
                        activate(sample, block * self.vector_bytes, totals)
                    first.value = index + group_size

    def _load_projection(self, sample: _SampleAddresses, gate: int, offset: Value) -> Value:
        return self._load_units(sample.projections + gate * self.state_bytes, offset)

    def _add_projections(
        self, sample: _SampleAddresses, offset: Value, totals: list[Value]
    ) -> list[Value]:
        return [x + self._load_projection(sample, gate, offset) for gate, x in enumerate(totals)]

    def _update_hidden(self, sample: _SampleAddresses, offset: Value, hidden: Value) -> None:
        """Past the sample's length, the state is kept and the output is zero."""
        previous = self._load(sample.hidden + offset)
        self.f.store(sample.is_active.select(hidden, previous), sample.next_hidden + offset)
        self._store_units(sample.is_active.select(hidden, 0), sample.output, offset)

    def _activate_rnn(self, sample: _SampleAddresses, offset: Value, totals: list[Value]) -> None:
        self._update_hidden(sample, offset, tanh(self._add_projections(sample, offset, totals)[0]))

    def _activate_lstm(self, sample: _SampleAddresses, offset: Value, totals: list[Value]) -> None:
        *gates, candidate = self._add_projections(sample, offset, totals)
        input_gate, output_gate, forget_gate = map(sigmoid, gates)
        previous = self._load(sample.cell + offset)
        cell = forget_gate * previous + input_gate * tanh(candidate)
        self.f.store(sample.is_active.select(cell, previous), sample.cell + offset)
        self._update_hidden(sample, offset, output_gate * tanh(cell))

    def _activate_gru(self, sample: _SampleAddresses, offset: Value, totals: list[Value]) -> None:
        update_gate, reset_gate = map(sigmoid, self._add_projections(sample, offset, totals[:2]))
        bias = self.arguments.candidate_bias + self.direction_index * self.state_bytes
        recurrent = reset_gate * (totals[2] + self._load_units(bias, offset))
        self._interpolate_hidden(sample, offset, update_gate, recurrent)

    def _activate_gru_gates(
        self, sample: _SampleAddresses, offset: Value, totals: list[Value]
    ) -> None:
        update_gate, reset_gate = map(sigmoid, self._add_projections(sample, offset, totals))
        self.f.store(update_gate, sample.cell + offset)
        self.f.store(reset_gate * self._load(sample.hidden + offset), sample.reset_hidden + offset)

    def _activate_gru_candidate(
        self, sample: _SampleAddresses, offset: Value, totals: list[Value]
    ) -> None:
        self._interpolate_hidden(sample, offset, self._load(sample.cell + offset), totals[0])

    def _interpolate_hidden(
        self, sample: _SampleAddresses, offset: Value, update_gate: Value, recurrent: Value
    ) -> None:
        candidate = tanh(self._load_projection(sample, 2, offset) + recurrent)
        previous = self._load(sample.hidden + offset)
        self._update_hidden(sample, offset, candidate + update_gate * (previous - candidate))
