"""Writes int8 layers into a graph in ONNX's QDQ form.

A layer reads its input through QuantizeLinear and DequantizeLinear, and its weight through
DequantizeLinear. Biases, outputs and residual streams stay in float.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.im2col import restore_stored_layout
from billhook.compression.quantization.ranges import InputRange
from billhook.compression.quantization.rounding import RoundedWeight
from billhook.graph.layers import Layer, WeightUse, trace_layout_changes
from billhook.graph.rewriter import GraphRewriter


def get_unsupported_int8_reason(model: ir.Model, layer: Layer) -> str | None:
    """Return why the float `layer` cannot be quantized, or None if it can."""
    for use in layer.uses:
        if use.nested:
            return "it runs inside a branch or a loop"
        node = model.graph.node(use.node)
        if use.op_type == "ConvTranspose":
            return "runtimes have no int8 kernel for ConvTranspose"
        if use.op_type != "Conv" and len(use.shape) != 2:
            return "its weight is not a plain matrix"
        if use.operand == 0:
            return "runtimes have no int8 kernel for a weight that is the left operand of a GEMM"
        if node.attributes.get_float("alpha", 1.0) != 1:
            return "its Gemm has an alpha other than 1"
        if _find_compute_type(node.inputs[use.operand]) != ir.DataType.FLOAT:
            return "it does not compute in float32"
        if use.layout_changes != layer.uses[0].layout_changes or use.shape != layer.uses[0].shape:
            return "its uses read it in different layouts"
    return None


class QdqWriter:
    """Edits a model in place. Layers with the same input and range share one QDQ pair."""

    def __init__(self, rewriter: GraphRewriter) -> None:
        self._rewriter = rewriter
        self._quantized_inputs: dict[tuple[ir.Value, InputRange], ir.Value] = {}

    def write(self, layer: Layer, weight: RoundedWeight, input_range: InputRange) -> None:
        """Replace the float weight of `layer` by `weight`, and quantize its input."""
        nodes = [self._rewriter.get_node(use.node) for use in layer.uses]
        dequantized = self._store_weight(layer, weight, nodes)
        for node in nodes:
            activation = node.inputs[0]
            assert activation is not None
            key = activation, input_range
            if key not in self._quantized_inputs:
                smoothed = self._scale_channels(activation, input_range, layer.uses[0], node)
                self._quantized_inputs[key] = insert_qdq_pair(self._rewriter, smoothed, input_range)
            node.replace_input_with(0, self._quantized_inputs[key])
            node.replace_input_with(1, dequantized)

    def _store_weight(
        self, layer: Layer, weight: RoundedWeight, nodes: Sequence[ir.Node]
    ) -> ir.Value:
        """Store the integers under the layer's id, in the layout that `nodes` consume."""
        rewriter, use, scales = self._rewriter, layer.uses[0], weight.scales.reshape(-1)
        values = restore_stored_layout(layer, weight.values)
        for change in trace_layout_changes(
            [rewriter.get_node(name) for name in use.path], layer.shape
        ):
            values = change.apply(values)
        for node in nodes:
            rewriter.replace_input(node, 1, None)
        rewriter.release_name(layer.id, f"{layer.id}.untied")
        stored = [
            rewriter.add_constant(layer.id, values),
            rewriter.add_constant(f"{layer.id}.scale", scales),
            rewriter.add_constant(f"{layer.id}.zero_point", np.zeros(len(scales), np.int8)),
        ]
        name, axis = f"{layer.id}.dequantized", _find_output_axis(use, nodes[0])
        return rewriter.insert_node("DequantizeLinear", stored, name, before=nodes[0], axis=axis)

    def _scale_channels(
        self, value: ir.Value, input_range: InputRange, use: WeightUse, node: ir.Node
    ) -> ir.Value:
        if input_range.channel_scales is None:
            return value
        transposed = node.attributes.get_int("transA", 0)
        trailing_axis_count = 1 if transposed else len(use.shape) - 2
        scales = input_range.channel_scales.reshape(-1, *[1] * trailing_axis_count)
        factor = self._rewriter.add_constant(f"{value.name}.channel_scales", scales)
        return self._rewriter.insert_node("Mul", [value, factor], f"{value.name}.smoothed")


def insert_qdq_pair(rewriter: GraphRewriter, value: ir.Value, value_range: InputRange) -> ir.Value:
    """Quantize and dequantize `value`, and return the result. Its consumers do not change."""
    name = value.name
    parameters = [
        rewriter.add_constant(f"{name}.scale", np.array(value_range.scale, np.float32)),
        rewriter.add_constant(f"{name}.zero_point", np.array(value_range.zero_point, np.uint8)),
    ]
    integers = rewriter.insert_node("QuantizeLinear", [value, *parameters], f"{name}.quantized")
    return rewriter.insert_node("DequantizeLinear", [integers, *parameters], f"{name}.dequantized")


def _find_output_axis(use: WeightUse, node: ir.Node) -> int:
    transposed = node.attributes.get_int("transB", 0)
    return 0 if use.op_type == "Conv" or transposed else 1


def _find_compute_type(value: ir.Value | None) -> ir.DataType | None:
    """Return the type of a weight after any Cast."""
    while value is not None and (producer := value.producer()):
        if producer.op_type == "Cast":
            return ir.DataType(producer.attributes["to"].as_int())
        value = producer.inputs[0]
    return None if value is None else value.dtype
