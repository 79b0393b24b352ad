"""Lowering of the operators that convert between floats and 8-bit integers."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from billhook.compiler import ops
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.ops import add, apply_elementwise, cast, clip, mul, reduce, sub

INT8_TYPES = ("uint8", "int8")


@dataclass(frozen=True)
class QuantizedTensor:
    """Integers with the `scale` and `zero_point` that broadcast against them."""

    integers: Tensor
    scale: Tensor
    zero_point: Tensor

    @property
    def is_per_tensor(self) -> bool:
        """Whether all elements share one scale and one zero point."""
        return self.scale.size == self.zero_point.size == 1

    def subtract_zero_point(self) -> Tensor:
        """Return `integers - zero_point` as float32."""
        return sub(cast(self.integers, "float32"), cast(self.zero_point, "float32"))

    def dequantize(self) -> Tensor:
        """Return the real values as float32."""
        return mul(self.subtract_zero_point(), self.scale)

    def to_unsigned(self) -> QuantizedTensor:
        """Return the same real values as uint8."""
        if self.integers.dtype == "uint8":
            return self
        integers, zero_point = (
            cast(add(cast(x, "int32"), 128), "uint8") for x in (self.integers, self.zero_point)
        )
        return QuantizedTensor(integers, self.scale, zero_point)


def make_quantized_operand(
    integers: Tensor, scale: Tensor | None, zero_point: Tensor | None, axis: int = 0
) -> QuantizedTensor:
    """Attach `scale` (default 1) and `zero_point` (default 0), scalars or vectors along `axis`."""
    scale = scale or ops.make_constant(1, "float32")
    zero_point = zero_point or ops.make_constant(0, integers.dtype)
    if scale.dtype != "float32" or any(x.rank > 1 and x.size > 1 for x in (scale, zero_point)):
        raise UnsupportedNodeError(
            f"Quantization with a {scale.dtype} scale of shape {scale.shape} and a zero point of "
            f"shape {zero_point.shape} is unsupported, expected float32, per tensor or per axis."
        )
    rank = integers.rank or 1
    return QuantizedTensor(
        integers, *(ops.reshape_for_broadcast(x, axis, rank) for x in (scale, zero_point))
    )


def quantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Return `saturate(round(x / scale) + zero_point)`.

    It divides, as the specification does: the reciprocal of `scale` would round ties differently.
    """
    return _round_and_saturate(apply_elementwise("div", x, scale), zero_point)


def requantize(
    accumulators: Tensor, input_scale: Tensor, output_scale: Tensor, zero_point: Tensor
) -> Tensor:
    """Quantize the integer `accumulators`, whose unit is `input_scale`, to `output_scale`.

    The scales are combined into one multiplier, as in ONNX Runtime, so that ties round alike.
    """
    multiplier = apply_elementwise("div", input_scale, ops.reshape(output_scale, ()))
    return _round_and_saturate(mul(cast(accumulators, "float32"), multiplier), zero_point)


def _round_and_saturate(x: Tensor, zero_point: Tensor) -> Tensor:
    if zero_point.dtype not in INT8_TYPES:
        raise UnsupportedNodeError(
            f"Quantization to {zero_point.dtype} is unsupported, expected one of {INT8_TYPES}."
        )
    limits = np.iinfo(zero_point.dtype)
    rounded = apply_elementwise("round", x)
    if zero_point.value is None or zero_point.value.any():
        rounded = add(rounded, cast(zero_point, "float32"))
    return cast(clip(rounded, limits.min, limits.max), zero_point.dtype)


def find_quantized_source(context: NodeContext, value: ir.Value) -> QuantizedTensor | None:
    """Return the 8-bit tensor that a DequantizeLinear node computes `value` from, if any."""
    node = value.producer()
    if node is None or node.op_type != "DequantizeLinear" or node.attributes.get_int("block_size"):
        return None
    if not all(source is None or context.lowerer.can_lower(source) for source in node.inputs):
        return None
    producer = NodeContext(node, context.lowerer)
    is_supported = producer[0].dtype in INT8_TYPES and producer[1].dtype == "float32"
    return _read_dequantize_inputs(producer) if is_supported else None


def _read_dequantize_inputs(context: NodeContext) -> QuantizedTensor:
    return make_quantized_operand(
        context[0], context[1], context.get_optional_input(2), context.get_attribute("axis", 1)
    )


@register_lowering("DequantizeLinear", "com.microsoft.DequantizeLinear", max_version=28)
def lower_dequantize_linear(context: NodeContext) -> Tensor:
    """Lower to elementwise arithmetic. A GEMM that consumes it reads the integers instead."""
    context.require_attribute("block_size", 0)
    context.require_attribute("output_dtype", 0, ir.DataType.FLOAT)
    if context[0].dtype not in (supported := (*INT8_TYPES, "int32")):
        raise context.make_error(
            f"input type {context[0].dtype} is unsupported, expected one of {supported}"
        )
    source = _read_dequantize_inputs(context)
    return _fuse_with_quantization(context, source) or source.dequantize()


def _fuse_with_quantization(context: NodeContext, source: QuantizedTensor) -> Tensor | None:
    """Round and clip in floats, if the integers of a QuantizeLinear have no other consumer."""
    node, values = context.get_value(0).producer(), (context.get_value(0), *context.node.outputs)
    if (
        node is None
        or node.op_type != "QuantizeLinear"
        or any(len(value.uses()) + value.is_graph_output() > 1 for value in values)
        or not all(value is None or context.lowerer.can_lower(value) for value in node.inputs)
    ):
        return None
    producer = NodeContext(node, context.lowerer)
    parameters = _read_quantize_inputs(producer)
    zero_points = parameters.zero_point.value, source.zero_point.value
    if (
        zero_points[0] is None
        or zero_points[1] is None
        or not np.array_equal(zero_points[0], zero_points[1])
    ):
        return None
    limits, zero_point = np.iinfo(source.integers.dtype), cast(source.zero_point, "float32")
    steps = apply_elementwise("div", producer[0], parameters.scale)
    clipped = clip(steps, sub(limits.min, zero_point), sub(limits.max, zero_point))
    return mul(apply_elementwise("round", clipped), source.scale)


@register_lowering("QuantizeLinear", "com.microsoft.QuantizeLinear", max_version=28)
def lower_quantize_linear(context: NodeContext) -> Tensor:
    """Lower to elementwise arithmetic."""
    operand = _read_quantize_inputs(context)
    return quantize(context[0], operand.scale, operand.zero_point)


def _read_quantize_inputs(context: NodeContext) -> QuantizedTensor:
    """Return the scale and the zero point, shaped for the float input."""
    context.require_attribute("block_size", 0)
    context.require_attribute("precision", 0, ir.DataType.FLOAT)
    dtype = ir.DataType(context.get_attribute("output_dtype") or ir.DataType.UINT8).numpy().name
    zero_point = context.get_optional_input(2) or ops.make_constant(0, dtype)
    axis = context.get_attribute("axis", 1)
    return make_quantized_operand(context[0], context[1], zero_point, axis)


@register_lowering("DynamicQuantizeLinear", max_version=11)
def lower_dynamic_quantize_linear(context: NodeContext) -> list[Tensor]:
    """Lower to two reductions for the range, and a quantization."""
    x, axes = context[0], range(context[0].rank)
    minimum = ops.reshape(apply_elementwise("min", reduce("min", x, axes), 0), ())
    maximum = ops.reshape(apply_elementwise("max", reduce("max", x, axes), 0), ())
    step = apply_elementwise("div", sub(maximum, minimum), 255)
    scale = apply_elementwise("where", apply_elementwise("equal", minimum, maximum), 1, step)
    offset = apply_elementwise("div", apply_elementwise("neg", minimum), scale)
    zero_point = cast(apply_elementwise("round", clip(offset, 0, 255)), "uint8")
    return [quantize(x, scale, zero_point), scale, zero_point]


@register_lowering("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", max_version=1)
def lower_qlinear_binary(context: NodeContext) -> Tensor:
    """Lower to a dequantization of both inputs, the float operation and a quantization."""
    a, b = (
        make_quantized_operand(
            context[index], context[index + 1], context.get_optional_input(index + 2)
        ).dequantize()
        for index in (0, 3)
    )
    result = apply_elementwise(context.node.op_type.removeprefix("QLinear").lower(), a, b)
    zero_point = context.get_optional_input(7) or ops.make_constant(0, context[0].dtype)
    return quantize(result, context[6], zero_point)


@register_lowering("com.microsoft.QLinearGlobalAveragePool", max_version=1)
def lower_qlinear_global_average_pool(context: NodeContext) -> Tensor:
    """Lower to a sum of the integers and a requantization."""
    context.require_attribute("channels_last", 0)
    x = make_quantized_operand(context[0], context[1], context[2])
    total = reduce("sum", x.subtract_zero_point(), range(2, x.integers.rank))
    return requantize(total, x.scale, mul(context[3], x.integers.size / total.size), context[4])
