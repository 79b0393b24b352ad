"""Quantizes the outputs of int8 convolutions, as ONNX Runtime requires.

It runs a convolution in integers only if the output is quantized too, and a residual Add only if
both operands are. This adds rounding error, so it is done only for a model that will run there.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from billhook.arrays import FloatArray
from billhook.compression.calibration.dataset import CalibrationSet
from billhook.compression.quantization.qdq import insert_qdq_pair
from billhook.compression.quantization.ranges import InputRange, choose_range
from billhook.graph.ort_session import open_session
from billhook.graph.rewriter import GraphRewriter

_SAMPLE_COUNT = 64
_VALUES_PER_SAMPLE = 4000
_MIN_RANGE_RATIO = 3
_MAX_CHANNEL_SCALE = 64
# ONNX Runtime folds these into the range of a QuantizeLinear that follows.
_CLIPPING_OPERATORS = ("Relu", "Clip")

RangeCalibrator = Callable[[ir.Model, Sequence[ir.Value]], Sequence[InputRange]]


def insert_output_qdq(model: ir.Model, calibrate_ranges: RangeCalibrator) -> ir.Model:
    """Return a copy of `model` with a QDQ pair after each int8 convolution that lacks one."""
    rewriter = GraphRewriter(model.clone())
    convolutions = [node for node in rewriter.model.graph if _is_int8_convolution(node)]
    for node in convolutions:
        _share_input_with_residuals(node)
    pending = {
        value: node
        for node in convolutions
        if not (value := _skip_clipping(node.outputs[0])).is_graph_output()
        and not _is_quantized(value)
        and not _fold_input_scales(rewriter, node, value)
    }
    ranges = calibrate_ranges(model, list(pending))
    for (value, node), value_range in zip(pending.items(), ranges, strict=True):
        consumers = value.uses()
        result = insert_qdq_pair(rewriter, value, value_range)
        if (scales := value_range.channel_scales) is not None:
            _scale_output_channels(rewriter, node, scales.reshape(-1))
            factors = [result, rewriter.add_constant(f"{value.name}.inverse_scales", 1 / scales)]
            result = rewriter.insert_node("Mul", factors, f"{value.name}.restored")
        for consumer, operand in consumers:
            consumer.replace_input_with(operand, result)
    return rewriter.model


def make_range_calibrator(calibration: CalibrationSet) -> RangeCalibrator:
    """Return a function that measures the ranges of convolution outputs on `calibration`."""

    def calibrate_ranges(model: ir.Model, values: Sequence[ir.Value]) -> list[InputRange]:
        names = [str(value.name) for value in values]
        if not names:
            return []
        session, generator = open_session(model, extra_outputs=names), np.random.default_rng(0)
        draws: dict[str, list[np.ndarray]] = {name: [] for name in names}
        batch_size = calibration.get_sample_count(0)
        for batch in range(min(len(calibration), max(1, _SAMPLE_COUNT // batch_size))):
            for name, array in session.run(calibration.load_inputs(batch), names).items():
                channels = array.swapaxes(0, 1).reshape(array.shape[1], -1)
                draw_count = math.ceil(_VALUES_PER_SAMPLE * batch_size / len(channels))
                drawn = channels[:, generator.integers(channels.shape[1], size=draw_count)]
                columns = np.column_stack([drawn, channels.min(axis=1), channels.max(axis=1)])
                draws[name].append(np.expand_dims(columns, tuple(range(2, array.ndim - 1))))
        return [
            _choose_output_range(value, np.concatenate(draws[name], axis=1))
            for name, value in zip(names, values, strict=True)
        ]

    return calibrate_ranges


def _choose_output_range(value: ir.Value, draws: FloatArray) -> InputRange:
    """Equalize the channels if a float operator follows anyway and their ranges differ much.

    `draws` is [channels, draws], with trailing axes of size 1 up to the count of spatial axes + 1.
    """
    draws = draws.clip(*_find_saturation_bounds(value))
    magnitudes = np.abs(draws).max(axis=1, keepdims=True)
    convolution = _get_producer_input(value, "Relu") or value
    if (
        not _has_scalable_outputs(convolution.producer())
        or any(consumer.op_type == "Add" for consumer in value.consumers())
        or not np.median(magnitudes) < magnitudes.max() / _MIN_RANGE_RATIO
    ):
        return choose_range(draws.reshape(-1))
    # Narrow channels are widened to half the range, as their extremes are uncertain.
    floor = magnitudes.max() / _MAX_CHANNEL_SCALE
    scales = np.maximum(magnitudes.max() / 2 / np.maximum(magnitudes, floor), 1).astype(np.float32)
    return choose_range((draws * scales).reshape(-1), scales)


def _fold_input_scales(rewriter: GraphRewriter, convolution: ir.Node, value: ir.Value) -> bool:
    """Move the next layer's channel scales into `convolution`, if only that layer consumes `value`.

    This is cross-layer equalization (Nagel et al. 2019): positive scales commute with a Relu.
    """
    multiply, *others = value.consumers()
    is_homogeneous = value is convolution.outputs[0] or _get_producer_input(value, "Relu")
    if others or multiply.op_type != "Mul" or not is_homogeneous:
        return False
    factor, result = multiply.inputs[1], multiply.outputs[0]
    if factor is None or factor.const_value is None or not _has_scalable_outputs(convolution):
        return False
    scales = factor.const_value.numpy()
    channel_count, _, *kernel_shape = _get_weight_shape(convolution)
    is_by_channel = scales.shape == (channel_count, *[1] * len(kernel_shape))
    if (
        not is_by_channel
        or scales.min() <= 0
        or result.is_graph_output()
        or not _is_quantized(result)
    ):
        return False
    _scale_output_channels(rewriter, convolution, scales.reshape(-1))
    for consumer, operand in result.uses():
        rewriter.replace_input(consumer, operand, value)
    return True


def _has_scalable_outputs(node: ir.Node | None) -> bool:
    """Whether `node` is an int8 convolution with an unshared weight and a constant bias."""
    if node is None or not _is_int8_convolution(node) or len(node.inputs) < 3:
        return False
    _, weight, bias = node.inputs
    integers = _get_producer_input(weight, "DequantizeLinear")
    constants = (value is not None and value.is_initializer() for value in (integers, bias))
    return weight is not None and len(weight.uses()) == 1 and all(constants)


def _get_weight_shape(convolution: ir.Node) -> tuple[int, ...]:
    integers = _get_producer_input(convolution.inputs[1], "DequantizeLinear")
    assert integers is not None and integers.const_value is not None
    return tuple(integers.const_value.shape.numpy())


def _scale_output_channels(rewriter: GraphRewriter, node: ir.Node, scales: FloatArray) -> None:
    """Multiply the weight scales and the bias of a convolution. Its integers do not change."""
    weight = node.inputs[1]
    dequantize = weight.producer() if weight is not None else None
    assert dequantize is not None
    for owner, operand in ((dequantize, 1), (node, 2)):
        old = owner.inputs[operand]
        assert old is not None and old.const_value is not None
        scaled = old.const_value.numpy() * scales
        rewriter.replace_input(owner, operand, None)
        owner.replace_input_with(operand, rewriter.add_constant(str(old.name), scaled))


def _find_saturation_bounds(value: ir.Value) -> tuple[float, float]:
    """Return the bounds beyond which the activation function that consumes `value` is constant."""
    consumers = {node.op_type: node for node in value.consumers()}
    gate = consumers.get("HardSigmoid") or consumers.get("Sigmoid")
    if len(consumers) != len(value.consumers()):
        return -np.inf, np.inf
    if consumers.keys() == {"HardSwish"}:
        return -3.0, np.inf
    if gate is None:
        return -np.inf, np.inf
    low, high = -10.0, 10.0
    if gate.op_type == "HardSigmoid":
        alpha, beta = (
            gate.attributes.get_float("alpha", 0.2),
            gate.attributes.get_float("beta", 0.5),
        )
        low, high = (-beta / alpha, (1 - beta) / alpha) if alpha > 0 else (-np.inf, np.inf)
    if len(consumers) == 1:
        return low, high
    is_swish = len(consumers) == 2 and gate.outputs[0].consumers() == (consumers.get("Mul"),)
    return low if is_swish else -np.inf, np.inf


def _is_int8_convolution(node: ir.Node) -> bool:
    return node.op_type == "Conv" and all(
        _get_producer_input(value, "DequantizeLinear") for value in node.inputs[:2]
    )


def _share_input_with_residuals(convolution: ir.Node) -> None:
    """Give the quantized input of `convolution` to each Add that consumes the same tensor."""
    quantized = convolution.inputs[0]
    integers = _get_producer_input(quantized, "DequantizeLinear")
    original = _get_producer_input(integers, "QuantizeLinear")
    for consumer, operand in original.uses() if original else ():
        if consumer.op_type == "Add" and consumer.graph is convolution.graph:
            consumer.replace_input_with(operand, quantized)


def _get_producer_input(value: ir.Value | None, op_type: str) -> ir.Value | None:
    """Return the first input of the producer of `value`, if that node has `op_type`."""
    producer = value.producer() if value else None
    return producer.inputs[0] if producer and producer.op_type == op_type else None


def _skip_clipping(value: ir.Value) -> ir.Value:
    consumers = value.consumers()
    is_clipped = len(consumers) == 1 and consumers[0].op_type in _CLIPPING_OPERATORS
    return consumers[0].outputs[0] if is_clipped else value


def _is_quantized(value: ir.Value) -> bool:
    """Whether only QuantizeLinear consumes `value`, directly or after a MaxPool, which commutes."""
    return all(
        consumer.op_type == "QuantizeLinear"
        or (consumer.op_type == "MaxPool" and _is_quantized(consumer.outputs[0]))
        for consumer in value.consumers()
    )
