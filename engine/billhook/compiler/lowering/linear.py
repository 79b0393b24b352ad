"""The GEMM of constant weights and activations that Conv, Gemm and MatMul are lowered to."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.compiler import ops
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.ir import PackInt8x4, Tensor, WeightGemm
from billhook.compiler.lowering.quantization import QuantizedTensor, find_quantized_source
from billhook.compiler.lowering.registry import LoweringContext, NodeContext
from billhook.compiler.lowering.window_geometry import Window, compute_output_shape
from billhook.kernels.weight_format import FLOAT32, INT8X4

_INT8 = np.iinfo(np.int8)


@dataclass(frozen=True)
class LinearOperator:
    """How a node applies its constant `weight` to the channels on `axis` of its input."""

    weight: ir.Value
    to_filters: Callable[[Array], Array]
    """Maps an array of the weight's shape to [outputs, channels per group, *kernel]."""
    layout_key: Hashable
    """Identifies `to_filters` among the uses of the same weight."""
    axis: int
    window: Window
    group_count: int = 1

    def apply_to_input(self, context: NodeContext, index: int) -> Tensor:
        """Apply to input `index` of a float operator, in int8 if both factors are dequantized."""
        x = find_quantized_source(context, context.get_value(index))
        weight = find_quantized_source(context, self.weight)
        if x and weight and x.is_per_tensor and self._is_per_output(weight):
            return self.apply_quantized(context.lowerer, x, weight)
        return self.apply_float(context.lowerer, context[index])

    def apply_float(self, lowerer: LoweringContext, x: Tensor) -> Tensor:
        """Return the float32 GEMM of the weight and `x`."""
        weight = lowerer.get_tensor(self.weight)
        if (values := weight.value) is None or {weight.dtype, x.dtype} != {"float32"}:
            raise UnsupportedNodeError(
                f"A GEMM of {x.dtype} inputs and the {weight.dtype} weight {self.weight.name} is "
                "unsupported, expected float32 inputs and a constant float32 weight."
            )
        weights = lowerer.get_packed_weights(
            self.weight,
            self.layout_key,
            lambda: FLOAT32.pack_filters(self.to_filters(values), self.group_count),
        )
        return self._make_gemm(WeightGemm(weights, self.axis, self.window), x)

    def apply_quantized(
        self, lowerer: LoweringContext, x: QuantizedTensor, weight: QuantizedTensor
    ) -> Tensor:
        """Return the integer GEMM of `weight` and `x`, dequantized to float32."""
        accumulators = ops.cast(self.apply_integer(lowerer, x, weight), "float32")
        return ops.mul(accumulators, self.compute_accumulator_scale(x, weight))

    def compute_accumulator_scale(self, x: QuantizedTensor, weight: QuantizedTensor) -> Tensor:
        """Return the real value of one unit of `apply_integer`, for each output channel."""
        scales = self._make_output_constant(self._get_per_output(weight, weight.scale))
        return ops.mul(scales, ops.reshape(x.scale, ()))

    def apply_integer(
        self, lowerer: LoweringContext, x: QuantizedTensor, weight: QuantizedTensor
    ) -> Tensor:
        """Return the exact int32 GEMM of `x` and `weight`, each minus its zero point."""
        if not x.is_per_tensor or not self._is_per_output(weight):
            raise UnsupportedNodeError(
                f"An integer GEMM with input scales of shape {x.scale.shape} and weight scales of "
                f"shape {weight.scale.shape} is unsupported, expected one scale and zero point "
                "for the input, and constant ones per tensor or per output for the weight."
            )
        x, values = x.to_unsigned(), weight.integers.value
        assert values is not None
        zero_points = self._get_per_output(weight, weight.zero_point).astype(np.int16)
        filters = self.to_filters(values)
        # The kernels take int8 weights. Subtracting the zero point, where the result fits, keeps
        # pruned weights zero.
        shifts = zero_points
        if zero_points.any() or values.dtype != np.int8:
            axes = tuple(range(1, filters.ndim))
            low, high = filters.min(axes).astype(np.int16), filters.max(axes).astype(np.int16)
            shifts = np.clip(zero_points, high - _INT8.max, low - _INT8.min)

        def shift_filters() -> Array:
            return (filters.T - shifts).T.astype(np.int8) if shifts.any() else filters

        result = self._multiply_int8(lowerer, x, shifts.tobytes(), shift_filters)
        if (remainders := zero_points - shifts).any():
            if self.group_count > 1:
                raise UnsupportedNodeError(
                    f"With group={self.group_count}, the weight {self.weight.name} minus its zero "
                    f"point must lie in [{_INT8.min}, {_INT8.max}]."
                )
            ones = np.ones((1, *filters.shape[1:]), np.int8)
            input_sums = self._multiply_int8(lowerer, x, "ones", lambda: ones)
            factors = self._make_output_constant(remainders.astype(np.int32))
            result = ops.sub(result, ops.mul(input_sums, factors))
        return result

    def _multiply_int8(
        self,
        lowerer: LoweringContext,
        x: QuantizedTensor,
        filters_key: Hashable,
        make_filters: Callable[[], Array],
    ) -> Tensor:
        """Return the GEMM of int8 filters and the uint8 `x` minus its zero point."""
        weights = lowerer.get_packed_weights(
            self.weight,
            (INT8X4.name, self.layout_key, filters_key),
            lambda: INT8X4.pack_filters(make_filters(), self.group_count),
        )
        padding = 0
        if x.zero_point.value is not None:
            padding = int(x.zero_point.value.item()) * 0x01010101
        elif any(axis.reads_padding for axis in self.window):
            raise UnsupportedNodeError(
                "A padded integer convolution with a data-dependent input zero point is "
                "unsupported, expected a constant zero point."
            )
        gemm = WeightGemm(weights, self.axis, self.window, padding)
        result = self._make_gemm(gemm, self._pack_input(x.integers))
        zero_point = ops.sub(ops.cast(ops.reshape(x.zero_point, ()), "int32"), weights.input_offset)
        if zero_point.value == 0:
            return result
        return ops.sub(result, ops.mul(self._make_output_constant(weights.row_sums), zero_point))

    def _pack_input(self, x: Tensor) -> Tensor:
        """Return `x` as int8x4 lanes, with each group's channels padded to a multiple of 4."""
        axis, key = self.axis, (self.axis, self.group_count)
        if key not in x.packed_int8:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            padded = x
            if padding := -(x.shape[axis] // self.group_count) % INT8X4.block_size:
                padded = ops.reshape(x, (*before, self.group_count, -1, *after))
                padded = ops.pad(padded, axis + 1, 0, padding, ops.make_constant(0, x.dtype))
                padded = ops.reshape(padded, (*before, -1, *after))
            shape = (*before, padded.shape[axis] // INT8X4.block_size, *after)
            x.packed_int8[key] = ops.make_tensor(PackInt8x4(axis), [padded], shape, "int32")
        return x.packed_int8[key]

    def _make_gemm(self, gemm: WeightGemm, x: Tensor) -> Tensor:
        group_count, row_count, depth = gemm.weights.matrix.shape
        tap_count = math.prod(axis.kernel_size for axis in self.window)
        if x.shape[self.axis] * tap_count != group_count * depth:
            raise ValueError(
                f"The weight {self.weight.name} expects {group_count * depth // tap_count} input "
                f"channels, got {x.shape[self.axis]}."
            )
        shape = compute_output_shape(self.window, group_count * row_count, self.axis)
        return ops.make_tensor(gemm, [x], shape, x.dtype)

    def _is_per_output(self, weight: QuantizedTensor) -> bool:
        """Return whether `weight` is constant, with at most one scale and zero point per output."""
        parameters = (weight.scale, weight.zero_point)
        return all(x.value is not None for x in (weight.integers, *parameters)) and not any(
            any(np.multiply(filters.strides, np.array(filters.shape) > 1)[1:])
            for filters in (self._broadcast_to_filters(weight, x) for x in parameters)
        )

    def _broadcast_to_filters(self, weight: QuantizedTensor, parameter: Tensor) -> Array:
        assert parameter.value is not None
        return self.to_filters(np.broadcast_to(parameter.value, weight.integers.shape))

    def _get_per_output(self, weight: QuantizedTensor, parameter: Tensor) -> Array:
        filters = self._broadcast_to_filters(weight, parameter)
        return filters[(slice(None),) + (0,) * (filters.ndim - 1)]

    def _make_output_constant(self, values: Array) -> Tensor:
        """Return `values`, one per output channel, shaped to broadcast against the result."""
        return ops.reshape_for_broadcast(ops.make_constant(values), self.axis, len(self.window) + 1)
