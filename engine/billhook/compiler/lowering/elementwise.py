"""Lowerings of arithmetic, comparison, logical and cast operators."""

import functools
import math

import numpy as np
import onnx_ir as ir

from billhook.compiler import ops
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.ops import add, apply_elementwise, div, mul, select, sub

MAX_EXPONENT = 8


@register_lowering("And", "Or", "Xor", "Not", max_version=7)
@register_lowering("Neg", "Abs", "Sqrt", "Floor", "Ceil", "Less", max_version=13)
@register_lowering("Exp", "Log", "Erf", "Tanh", "Sigmoid", max_version=13)
@register_lowering("Add", "Sub", "Mul", "Div", max_version=14)
@register_lowering("Where", max_version=16)
@register_lowering("Equal", max_version=19)
@register_lowering("Round", "Sin", "Cos", max_version=22)
def lower_primitive(context: NodeContext) -> Tensor:
    """Lower an operator to the elementwise primitive of the same name."""
    return apply_elementwise(context.node.op_type.lower(), *context.get_inputs())


@register_lowering("Greater", "GreaterOrEqual", "LessOrEqual", max_version=16)
def lower_comparison(context: NodeContext) -> Tensor:
    """Lower a comparison to `less` or `less_equal`, swapping the operands of Greater."""
    op_type, operands = context.node.op_type, context.get_inputs()
    operation = "less_equal" if op_type.endswith("OrEqual") else "less"
    return apply_elementwise(operation, *(operands[::-1] if "Greater" in op_type else operands))


@register_lowering("Identity", max_version=25)
def lower_identity(context: NodeContext) -> Tensor:
    """Return the input."""
    return context[0]


@register_lowering("Reciprocal", max_version=13)
def lower_reciprocal(context: NodeContext) -> Tensor:
    """Lower to `1 / x`."""
    return div(1, context[0])


@register_lowering("IsNaN", max_version=20)
def lower_is_nan(context: NodeContext) -> Tensor:
    """Lower to `not x == x`."""
    return ops.is_nan(context[0])


@register_lowering("IsInf", max_version=20)
def lower_is_inf(context: NodeContext) -> Tensor:
    """Lower to `|x| == inf`, or to a comparison with one infinity."""
    if context.get_attribute("detect_negative", 1) and context.get_attribute("detect_positive", 1):
        return ops.is_equal(apply_elementwise("abs", context[0]), math.inf)
    if context.get_attribute("detect_negative", 1):
        return ops.is_equal(context[0], -math.inf)
    context.require_attribute("detect_positive", 1)
    return ops.is_equal(context[0], math.inf)


@register_lowering("Sign", max_version=13)
def lower_sign(context: NodeContext) -> Tensor:
    """Lower to -1 or 1 by comparison with zero. Zero and NaN are unchanged."""
    x = context[0]
    return select(ops.is_less(x, 0), -1, select(ops.is_less(0, x), 1, x))


@register_lowering("Mod", max_version=28)
def lower_mod(context: NodeContext) -> Tensor:
    """Lower an integer remainder: with the dividend's sign if `fmod`, else with the divisor's."""
    dividend, divisor = context.get_inputs()
    if "int" not in dividend.dtype:
        raise context.make_error(f"{dividend.dtype} is unsupported, expected an integer type")
    remainder = sub(dividend, mul(div(dividend, divisor), divisor))
    if context.get_attribute("fmod"):
        return remainder
    signs_differ = apply_elementwise("xor", ops.is_less(remainder, 0), ops.is_less(divisor, 0))
    adjusted = select(signs_differ, add(remainder, divisor), remainder)
    return select(ops.is_equal(remainder, 0), remainder, adjusted)


@register_lowering("Sum", "Mean", max_version=13)
def lower_sum_mean(context: NodeContext) -> Tensor:
    """Add the inputs from left to right. Mean then divides by their count."""
    total = functools.reduce(add, context.get_inputs())
    return div(total, len(context.node.inputs)) if context.node.op_type == "Mean" else total


@register_lowering("CastLike", max_version=25)
@register_lowering("Cast", max_version=28)
def lower_cast(context: NodeContext) -> Tensor:
    """Lower a conversion between numpy's built-in numeric types."""
    x = context[0]
    if context.has_input(1):
        dtype = context[1].dtype
    else:
        dtype = ir.DataType(context.get_attribute("to")).numpy().name
    for name in (x.dtype, dtype):
        if np.dtype(name).type.__module__ != "numpy" or np.dtype(name).kind not in "biuf":
            raise UnsupportedNodeError(ops.describe_unsupported_type(name))
    return ops.cast(x, dtype)


@register_lowering("Max", "Min", max_version=13)
def lower_min_max(context: NodeContext) -> Tensor:
    """Lower to a chain of binary operations that propagate NaN from either operand."""

    def combine(a: Tensor, b: Tensor) -> Tensor:
        # The primitive propagates NaN only from its first operand.
        result = apply_elementwise(context.node.op_type.lower(), a, b)
        may_be_nan = b.dtype == "float32" and (b.value is None or np.isnan(b.value).any())
        return select(ops.is_nan(b), b, result) if may_be_nan else result

    return functools.reduce(combine, context.get_inputs())


@register_lowering("Clip", max_version=13)
def lower_clip(context: NodeContext) -> Tensor:
    """Apply the bounds that are present, as inputs or as attributes."""
    x = context[0]
    for index, (name, operation) in enumerate([("min", "max"), ("max", "min")], 1):
        if (bound := context.get_optional_input(index) or context.get_attribute(name)) is not None:
            x = apply_elementwise(operation, x, bound)
    return x


@register_lowering("Pow", max_version=15, constant_inputs=[1])
def lower_pow(context: NodeContext) -> Tensor:
    """Lower a power with one constant exponent: ±0.5, or a nonzero integer up to ±8."""
    x, exponents = context[0], np.unique(context.get_constant(1))
    exponent = float(exponents[0])
    is_integer = abs(exponent) in range(1, MAX_EXPONENT + 1)
    if x.dtype != "float32" or len(exponents) > 1 or not (is_integer or abs(exponent) == 0.5):
        raise context.make_error(
            f"a {x.dtype} base with exponents {exponents[:4].tolist()} is unsupported, expected "
            f"float32 and one exponent, ±0.5 or a nonzero integer up to ±{MAX_EXPONENT}"
        )
    if is_integer:
        result = functools.reduce(mul, [x] * int(abs(exponent)))
    else:
        result = apply_elementwise("sqrt", x)
    return ops.expand(div(1, result) if exponent < 0 else result, context[1].shape)


@register_lowering("Dropout", max_version=22, constant_inputs=[2])
def lower_dropout(context: NodeContext) -> Tensor:
    """Return the input, as Dropout does in inference mode."""
    if context.has_input(2) and context.get_constant(2):
        raise context.make_error("training_mode=true is unsupported")
    return context[0]
