"""Builds the ONNX model in which each native segment is one custom operator."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from billhook.deployment.custom_operators import get_operator_type
from billhook.deployment.segments import CompiledSegments
from billhook.graph.editing import index_values

# A model without standard nodes declares versions that every supported ONNX Runtime accepts.
_OLDEST_IR_VERSION, _OLDEST_OPSET = 8, 17


def get_operator_domain(build_digest: str) -> str:
    """Return a domain that only the library of the same build registers.

    ONNX Runtime quotes it when that library is missing, so it is worded as the remedy.
    """
    return f"billhook.register_the_library_of_build_{build_digest[:12]}"


def build_onnx_model(model: ir.Model, compiled: CompiledSegments, domain: str) -> ir.Model:
    """Return `model` with the segments of `compiled` replaced, and their weights removed."""
    model = model.clone()
    graph, values = model.graph, index_values(model)
    for index, segment in enumerate(compiled.segments.values()):
        outputs = []
        for tensor in segment.outputs:
            dtype, old = ir.DataType.from_numpy(np.dtype(tensor.dtype)), values[tensor.name]
            shape = old.shape if old.is_graph_output() else None
            outputs.append(ir.Value(name=tensor.name, type=ir.TensorType(dtype), shape=shape))
            ir.convenience.replace_all_uses_with(old, outputs[-1], replace_graph_outputs=True)
            values[tensor.name] = outputs[-1]
        inputs = [values[tensor.name] for tensor in segment.inputs]
        op_type = get_operator_type(index)
        graph.append(ir.Node(domain, op_type, inputs, outputs=outputs, name=f"Billhook{op_type}"))
    graph.sort()
    RemoveUnusedNodesPass()(model)
    if compiled.is_fully_native:
        model.ir_version = _OLDEST_IR_VERSION
        model.functions.clear()
        model.opset_imports.clear()
        model.opset_imports[""] = _OLDEST_OPSET
    model.opset_imports[domain] = 1
    return model
