"""Raises an old model's opset to the first that has per-channel quantization."""

import onnx
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.inputs import generate_random_inputs
from billhook.graph.loading import deserialize_model, get_root_cause
from billhook.graph.ort_session import MAX_INLINE_BYTES
from billhook.graph.shape_trace import trace_model

PER_CHANNEL_OPSET = 13
_PER_CHANNEL_IR_VERSION = 7


def upgrade_opset_for_int8(model: ir.Model, shapes: dict[str, tuple[int, ...]]) -> ir.Model:
    """Return `model`, or an equivalent one in opset 13. It must run at `shapes`."""
    opset = model.opset_imports[""]
    if opset >= PER_CHANNEL_OPSET:
        return model
    skeleton = model.clone()
    skeleton.ir_version = max(skeleton.ir_version, _PER_CHANNEL_IR_VERSION)
    trace = trace_model(model, generate_random_inputs(model, shapes))
    for node in skeleton.graph:
        # Without the rank, the converter would wrap each Softmax in Reshapes.
        if node.op_type == "Softmax" and (scores := node.inputs[0]) and scores.name in trace.shapes:
            scores.shape = ir.Shape([None] * len(trace.shapes[scores.name]))
            scores.type = ir.TensorType(ir.DataType.from_numpy(trace.dtypes[scores.name]))
    # The converter needs the model as one protobuf, so large weights become inputs meanwhile.
    weights = {
        name: value.const_value
        for name, value in skeleton.graph.initializers.items()
        if value.const_value is not None and value.const_value.nbytes > MAX_INLINE_BYTES
    }
    for name in weights:
        value = skeleton.graph.initializers.pop(name)
        value.const_value = None
        skeleton.graph.inputs.append(value)
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(skeleton), PER_CHANNEL_OPSET)
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise UserError(
            f"Int8 needs opset {PER_CHANNEL_OPSET}, and this model's opset {opset} cannot be "
            f"converted. Export it with a newer opset. ({get_root_cause(error)})"
        ) from error
    converted = deserialize_model(proto)
    for value in [value for value in converted.graph.inputs if value.name in weights]:
        converted.graph.inputs.remove(value)
        value.const_value = weights[str(value.name)]
        converted.graph.register_initializer(value)
    for output, original_output in zip(converted.graph.outputs, model.graph.outputs, strict=True):
        output.shape = original_output.shape
    return converted
