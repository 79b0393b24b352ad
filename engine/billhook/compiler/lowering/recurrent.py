"""Lowering of RNN, GRU and LSTM: one GEMM for all input projections, then the time loop."""

from typing import cast

from billhook.compiler import ops
from billhook.compiler.ir import Recurrence, Tensor, WeightGemm
from billhook.compiler.lowering.gather import validate_lengths
from billhook.compiler.lowering.matmul import make_pointwise_window
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.kernels.recurrence import GATE_COUNTS, MAX_HIDDEN_SIZE, Cell

_DEFAULT_ACTIVATIONS = {
    "RNN": ["tanh"],
    "GRU": ["sigmoid", "tanh"],
    "LSTM": ["sigmoid", "tanh", "tanh"],
}
_X, _W, _R, _BIAS, _LENGTHS, _INITIAL_HIDDEN, _INITIAL_CELL, _PEEPHOLES = range(8)


@register_lowering("RNN", "GRU", "LSTM", max_version=22, constant_inputs=[_W, _R])
def lower_recurrent(context: NodeContext) -> list[Tensor]:
    """Return the outputs Y, Y_h and Y_c."""
    direction = context.require_attribute("direction", "forward", "reverse", "bidirectional")
    direction_count = 2 if direction == "bidirectional" else 1
    cell = _select_cell(context, direction_count)
    is_batch_first = context.get_attribute("layout", 0) == 1
    x = _swap_leading_axes(context[_X]) if is_batch_first else context[_X]
    input_weights, recurrent_weights = context.get_constant(_W), context.get_constant(_R)
    (time_count, batch_size, input_size), hidden_size = x.shape, recurrent_weights.shape[-1]
    gate_shape = (direction_count, GATE_COUNTS[cell] * hidden_size)
    expected_shapes = [(*gate_shape, input_size), (*gate_shape, hidden_size)]
    if (shapes := [input_weights.shape, recurrent_weights.shape]) != expected_shapes:
        raise ValueError(f"{context.node.op_type}: W and R are {shapes}, not {expected_shapes}.")
    if hidden_size > MAX_HIDDEN_SIZE or x.dtype != "float32":
        raise context.make_error(
            f"{x.dtype} with hidden_size={hidden_size} is unsupported, "
            f"expected float32 and at most {MAX_HIDDEN_SIZE}"
        )
    packed_input, packed_recurrent = (
        context.lowerer.get_packed_weights(context.get_value(index), key, make_matrix)
        for index, key, make_matrix in (
            (_W, "recurrent input", lambda: input_weights.reshape(1, -1, input_size)),
            (_R, "recurrent", lambda: recurrent_weights),
        )
    )
    gemm = WeightGemm(packed_input, 2, make_pointwise_window(x.shape, 2))
    shape = (time_count, batch_size, direction_count * gate_shape[1])
    bias, candidate_bias = _split_bias(context, cell, direction_count, hidden_size)
    projections = ops.add(ops.make_tensor(gemm, [x], shape, x.dtype), bias)
    state_shape = (1, direction_count, batch_size, hidden_size)
    states = [
        _get_initial_state(context, index, state_shape, is_batch_first)
        for index in (_INITIAL_HIDDEN, _INITIAL_CELL)
    ]
    lengths = _get_lengths(context, time_count, batch_size)
    result = ops.make_tensor(
        Recurrence(cell, direction, packed_recurrent),
        [projections, candidate_bias, ops.concat(states, 0), lengths],
        (time_count + 2, *state_shape[1:]),
        x.dtype,
    )
    sequence = ops.slice_axis(result, 0, slice(0, time_count))
    final_states = [
        ops.reshape(ops.slice_axis(result, 0, slice(index, index + 1)), state_shape[1:])
        for index in (time_count, time_count + 1)
    ]
    if context.has_input(_LENGTHS):  # As in ONNX Runtime, an empty sequence has zero states.
        is_empty = ops.reshape(ops.is_equal(lengths, 0), (batch_size, 1))
        final_states = [ops.select(is_empty, 0, state) for state in final_states]
    if is_batch_first:
        return [ops.transpose(sequence, (2, 0, 1, 3)), *map(_swap_leading_axes, final_states)]
    return [sequence, *final_states]


def _select_cell(context: NodeContext, direction_count: int) -> Cell:
    op_type = context.node.op_type
    context.require_attribute("clip", None)
    context.require_attribute("input_forget", 0)
    expected = _DEFAULT_ACTIVATIONS[op_type] * direction_count
    activations = [name.lower() for name in context.get_attribute("activations", expected)]
    if activations[: len(expected)] != expected:
        raise context.make_error(f"activations={activations} are unsupported, expected {expected}")
    if context.has_input(_PEEPHOLES):
        raise context.make_error("the peephole weights P are unsupported")
    if context.get_attribute("linear_before_reset"):
        return "gru_linear_before_reset"
    return cast(Cell, op_type.lower())


def _split_bias(
    context: NodeContext, cell: Cell, direction_count: int, hidden_size: int
) -> tuple[Tensor, Tensor]:
    """Return the bias of the projections, and the one that a GRU's reset gate scales."""
    gate_size = GATE_COUNTS[cell] * hidden_size
    zeros = ops.expand(ops.make_constant(0, "float32"), (direction_count, 2 * gate_size))
    bias = ops.reshape(context.get_optional_input(_BIAS) or zeros, zeros.shape)
    input_bias = ops.slice_axis(bias, 1, slice(0, gate_size))
    recurrent_bias = ops.slice_axis(bias, 1, slice(gate_size, None))
    candidate_bias = ops.slice_axis(bias, 1, slice(-hidden_size, None))
    if cell == "gru_linear_before_reset":
        gate_bias = ops.slice_axis(recurrent_bias, 1, slice(0, -hidden_size))
        recurrent_bias = ops.pad(gate_bias, 1, 0, hidden_size, ops.make_constant(0, "float32"))
    return ops.reshape(ops.add(input_bias, recurrent_bias), (-1,)), candidate_bias


def _get_initial_state(
    context: NodeContext, index: int, shape: tuple[int, ...], is_batch_first: bool
) -> Tensor:
    if not context.has_input(index):
        return ops.expand(ops.make_constant(0, "float32"), shape)
    state = _swap_leading_axes(context[index]) if is_batch_first else context[index]
    return ops.reshape(state, shape)


def _get_lengths(context: NodeContext, time_count: int, batch_size: int) -> Tensor:
    if not context.has_input(_LENGTHS):
        return ops.expand(ops.make_size_scalar(time_count, "int32"), (batch_size,))
    lengths = ops.reshape(context[_LENGTHS], (batch_size,))
    return ops.cast(validate_lengths(lengths, time_count), "int32")


def _swap_leading_axes(x: Tensor) -> Tensor:
    return ops.transpose(x, (1, 0, 2))
