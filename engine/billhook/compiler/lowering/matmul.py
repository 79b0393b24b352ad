"""Lowerings of Gemm, MatMul and their integer forms."""

from billhook.compiler import ops
from billhook.compiler.ir import Shape, Tensor
from billhook.compiler.lowering.linear import LinearOperator
from billhook.compiler.lowering.quantization import (
    find_quantized_source,
    make_quantized_operand,
    requantize,
)
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.kernels.window import WindowAxis


def make_pointwise_window(shape: Shape, axis: int) -> tuple[WindowAxis, ...]:
    """Return the window of a GEMM that contracts `axis` of `shape` and keeps the other axes."""
    return tuple(WindowAxis(size, size) for other, size in enumerate(shape) if other != axis)


def _make_linear_operator(
    context: NodeContext, weight_index: int, input_shape: Shape, axis: int, transposed: bool
) -> LinearOperator:
    """Use input `weight_index` as a weight [outputs, inputs], or its transpose, along `axis`."""
    axis %= len(input_shape)
    return LinearOperator(
        context.get_value(weight_index),
        lambda weight: weight.T if transposed else weight,
        transposed,
        axis,
        make_pointwise_window(input_shape, axis),
    )


def _apply_weight(context: NodeContext, weight_index: int, axis: int, transposed: bool) -> Tensor:
    input_index = 1 - weight_index
    shape = context[input_index].shape
    operator = _make_linear_operator(context, weight_index, shape, axis, transposed)
    return operator.apply_to_input(context, input_index)


def _is_constant_matrix(context: NodeContext, index: int) -> bool:
    source = find_quantized_source(context, context.get_value(index))
    tensor = source.integers if source else context[index]
    return tensor.value is not None and tensor.rank == 2


@register_lowering("MatMul", max_version=13)
def lower_matmul(context: NodeContext) -> Tensor:
    """Lower to a GEMM with packed weights if an operand is a constant matrix."""
    if _is_constant_matrix(context, 1):
        return _apply_weight(context, 1, axis=-1, transposed=True)
    if _is_constant_matrix(context, 0):
        return _apply_weight(context, 0, axis=max(context[1].rank - 2, 0), transposed=False)
    return ops.multiply_matrices(context[0], context[1])


@register_lowering("Gemm", max_version=29)
def lower_gemm(context: NodeContext) -> Tensor:
    """Lower `alpha * A' * B' + beta * C`. From version 29, A may have any rank from 1."""
    a_is_constant, b_is_constant = (_is_constant_matrix(context, index) for index in (0, 1))
    a_rank = 2 if a_is_constant else context[0].rank
    b_rank = 2 if b_is_constant else context[1].rank
    if b_rank != 2 or a_rank < 1 or (a_rank != 2 and context.lowerer.opset < 29):
        raise ValueError(f"Gemm: A and B have ranks {a_rank} and {b_rank}, expected matrices.")
    transpose_a = bool(context.get_attribute("transA")) and a_rank > 1
    transpose_b = bool(context.get_attribute("transB"))
    if b_is_constant:
        result = _apply_weight(context, 1, -2 if transpose_a else -1, transposed=not transpose_b)
        result = _transpose_if(transpose_a, result)
    elif a_is_constant:
        result = _apply_weight(context, 0, int(transpose_b), transposed=transpose_a)
        result = _transpose_if(transpose_b, result)
    else:
        result = ops.multiply_matrices(
            _transpose_if(transpose_a, context[0]), _transpose_if(transpose_b, context[1])
        )
    result = _apply_scale(result, context.get_attribute("alpha", 1))
    beta = context.get_attribute("beta", 1)
    if not context.has_input(2) or not beta:
        return result
    return ops.add(result, _apply_scale(context[2], beta))


def _transpose_if(condition: bool, x: Tensor) -> Tensor:
    return ops.transpose_last_axes(x) if condition else x


def _apply_scale(x: Tensor, scale: float) -> Tensor:
    return x if scale == 1 else ops.mul(x, scale)


@register_lowering("MatMulInteger", max_version=10, constant_inputs=[1, 3])
def lower_matmul_integer(context: NodeContext) -> Tensor:
    """Lower to an int8 GEMM with exact int32 accumulators."""
    a = make_quantized_operand(context[0], None, context.get_optional_input(2), axis=-2)
    b = make_quantized_operand(context[1], None, context.get_optional_input(3), axis=-1)
    if context[1].rank != 2:
        raise context.make_error(f"B has shape {context[1].shape}, expected a matrix")
    operator = _make_linear_operator(context, 1, context[0].shape, -1, transposed=True)
    return operator.apply_integer(context.lowerer, a, b)


@register_lowering("QLinearMatMul", max_version=21)
def lower_qlinear_matmul(context: NodeContext) -> Tensor:
    """Lower to an int8 GEMM if B is a constant matrix, else to a float one."""
    a = make_quantized_operand(context[0], context[1], context[2], axis=-2)
    b = make_quantized_operand(context[3], context[4], context[5], axis=-1)
    if context[3].value is not None and context[3].rank == 2:
        operator = _make_linear_operator(context, 3, context[0].shape, -1, transposed=True)
        accumulators = operator.apply_integer(context.lowerer, a, b)
        scale = operator.compute_accumulator_scale(a, b)
    else:
        accumulators = ops.multiply_matrices(a.subtract_zero_point(), b.subtract_zero_point())
        scale = ops.mul(a.scale, b.scale)
    return requantize(accumulators, scale, context[6], context[7])
