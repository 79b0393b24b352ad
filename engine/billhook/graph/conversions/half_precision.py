"""Convert a float16 or bfloat16 model to float32, which is what CPUs compute in.

Inputs and outputs keep their types, behind Cast nodes. A model that only stores its weights in
half precision, and casts them to float32 before use, is left unchanged.
"""

import numpy as np
import onnx_ir as ir

from billhook.graph.rewriter import GraphRewriter

HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision")

STORED_DTYPE_KEY = "billhook.stored_dtype"
"""In the `meta` of a converted initializer's tensor: its ir.DataType in the file."""


def convert_to_float32(model: ir.Model) -> str | None:
    """Convert `model` in place if it computes with half-precision weights."""
    weights = [value for value in model.graph.initializers.values() if value.dtype in HALF_TYPES]
    if not any(map(_is_computed_in_half, weights)):
        return None
    stored_type = weights[0].dtype
    assert stored_type is not None
    inputs = [value for value in model.graph.inputs if _is_half_tensor(value)]
    output_types = [
        (value, value.dtype)
        for value in model.graph.outputs
        if _is_half_tensor(value) and not value.is_graph_input()
    ]
    for value in weights:
        assert value.const_value is not None
        tensor = value.const_value = _convert_tensor(value.const_value)
        tensor.meta[STORED_DTYPE_KEY] = value.dtype
    for graph in model.graphs():
        values = [*graph.initializers.values(), *(out for node in graph for out in node.outputs)]
        for value in values + ([] if graph is model.graph else list(graph.inputs)):
            if _is_half_tensor(value):
                value.type = ir.TensorType(ir.DataType.FLOAT)
        for node in graph:
            _convert_attributes(node)
    rewriter = GraphRewriter(model)
    for value in inputs:
        _cast_input(rewriter, value)
    for value, dtype in output_types:
        assert dtype is not None
        _cast_output(rewriter, value, dtype)
    return f"The model is stored in {stored_type.numpy().name}, and is computed in float32."


def _is_half_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype in HALF_TYPES


def _is_computed_in_half(weight: ir.Value) -> bool:
    is_matrix = weight.shape is not None and len(weight.shape) > 1
    return is_matrix and any(node.op_type != "Cast" for node in weight.consumers())


def _convert_tensor(tensor: ir.TensorProtocol) -> ir.Tensor[np.ndarray]:
    array = tensor.numpy().astype(np.float32)
    array.flags.writeable = False
    return ir.Tensor(array, name=tensor.name)


def _convert_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in HALF_TYPES:
            node.attributes[name] = ir.AttrTensor(name, _convert_tensor(attribute.value))
        elif name in TYPE_ATTRIBUTES and attribute.value in HALF_TYPES:
            node.attributes[name] = ir.AttrInt64(name, ir.DataType.FLOAT)


def _cast_input(rewriter: GraphRewriter, value: ir.Value) -> None:
    uses = list(value.uses())
    cast = rewriter.insert_node("Cast", [value], f"{value.name}.float32", to=ir.DataType.FLOAT)
    for node, operand in uses:
        node.replace_input_with(operand, cast)


def _cast_output(rewriter: GraphRewriter, value: ir.Value, dtype: ir.DataType) -> None:
    name, outputs = str(value.name), rewriter.model.graph.outputs
    cast = rewriter.insert_node("Cast", [value], f"{name}.float32", to=dtype)
    cast.type, cast.shape = ir.TensorType(dtype), value.shape
    outputs[outputs.index(value)] = cast
    value.name, cast.name = cast.name, name
