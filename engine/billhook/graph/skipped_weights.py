"""List the weights that are not layers, so that no total omits them silently."""

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from billhook.graph.layers import GEMM_OPERANDS, Layer, find_consumers, find_layers
from billhook.schemas.model_summary import SkippedWeight

PACKED_OPERATORS = ("MatMulNBits", "MatMulBnb4")
"""Input 1 packs a [K, N] matrix into a few bits for each element."""

WEIGHT_ATTRIBUTES = ("coefficients", "support_vectors", "nodes_values")
"""The operators of ai.onnx.ml keep their weights in these attributes."""


def find_skipped_weights(
    model: ir.Model, layers: Sequence[Layer] | None = None
) -> tuple[SkippedWeight, ...]:
    """Return the matrices and higher-rank weights that cannot be pruned, each with the reason.

    Vectors (biases, scales, normalization parameters) and integer index tables are not weights.
    `layers` is the result of `find_layers(model)`. The `macs` of each result are 0.
    """
    layer_ids = {layer.id for layer in (find_layers(model) if layers is None else layers)}
    skipped = [
        weight
        for name, value in model.graph.initializers.items()
        if name not in layer_ids and (weight := _describe_initializer(value))
    ]
    return (*skipped, *_find_attribute_weights(model))


def _describe_initializer(value: ir.Value) -> SkippedWeight | None:
    tensor, consumers = value.const_value, find_consumers(value)
    if tensor is None or not consumers:
        return None
    (node, operand), shape = consumers[0], tuple(tensor.shape.numpy())
    if node.op_type in PACKED_OPERATORS and operand == 1:
        shape = node.attributes.get_int("K", 0), node.attributes.get_int("N", 0)
        reason = f"it is quantized and packed for {node.op_type}; start from the float model"
    elif node.op_type in PACKED_OPERATORS or not _is_weight_matrix(tensor, node, operand):
        return None
    elif node.op_type.startswith("Gather") and operand == 0:
        reason = "it is a lookup table, which is read but not multiplied"
    elif node.domain:
        reason = f"the operator {node.domain}.{node.op_type} is not a standard ONNX operator"
    elif node.op_type in GEMM_OPERANDS:
        reason = "its layout is computed at run time"
    elif node.op_type == "Einsum":
        reason = "the weights of Einsum are not pruned"
    else:
        reason = f"it is read by {node.op_type}, not by a matrix multiplication or a convolution"
    names = tuple(dict.fromkeys(str(consumer.name) for consumer, _ in consumers))
    return SkippedWeight(str(value.name), node.op_type, names, shape, math.prod(shape), 0, reason)


def _is_weight_matrix(tensor: ir.TensorProtocol, node: ir.Node, operand: int) -> bool:
    is_numeric = tensor.dtype.is_floating_point() or (
        tensor.dtype.is_integer() and tensor.dtype.bitwidth <= 8
    )
    # The scales and zero points of a blocked quantization, and a recurrent node's biases.
    is_parameter = operand > 0 and node.op_type in ("DequantizeLinear", "LSTM", "GRU", "RNN")
    is_matrix = sum(size > 1 for size in tensor.shape.numpy()) > 1
    return is_numeric and is_matrix and not is_parameter


def _find_attribute_weights(model: ir.Model) -> Iterator[SkippedWeight]:
    for node in model.graph.all_nodes():
        for name in WEIGHT_ATTRIBUTES if node.domain == "ai.onnx.ml" else ():
            attribute = node.attributes.get(name)
            if attribute is not None and attribute.type == ir.AttributeType.FLOATS:
                count = len(attribute.value)
                reason = f"it is an attribute of the operator ai.onnx.ml.{node.op_type}"
                yield SkippedWeight(
                    f"{node.name}.{name}",
                    node.op_type,
                    (str(node.name),),
                    (count,),
                    count,
                    0,
                    reason,
                )
