"""The rules of `check` that do not run the model."""

from collections import Counter
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from billhook.graph.dynamic_quantization import describe_dynamic_quantization
from billhook.graph.editing import get_node_inputs
from billhook.graph.layers import Layer, find_layers, read_weight
from billhook.graph.loading import describe_non_finite_values
from billhook.graph.sparsity import compute_zero_mask, detect_sparsity_pattern
from billhook.graph.subgraphs import get_subgraphs
from billhook.schemas.check import Finding

SANITIZE_REMEDY = "Run `billhook sanitize`."
PATTERN_ADVICE = {
    "2:4": "Choose the 2:4 pattern for further pruning, to keep it for GPUs that accelerate it.",
    "block4": "Quantize it to int8: blocks of four zeros also speed up int8 layers.",
}


def check_file_layout(proto: onnx.ModelProto) -> Iterator[Finding]:
    """Find the faults that loading repairs, but that other tools reject."""
    nodes = proto.graph.node
    for name, count in Counter(node.name for node in nodes if node.name).items():
        if count > 1:
            message = f"{count} nodes have this name, so ONNX Runtime rejects the file."
            yield Finding("duplicate-name", "error", message, SANITIZE_REMEDY, name)
    producer_indexes = {
        output: index for index, node in enumerate(nodes) for output in node.output if output
    }
    for index, node in enumerate(nodes):
        if any(producer_indexes.get(name, -1) > index for name in node.input):
            message = "It comes before a node that it depends on, so the ONNX checker rejects it."
            yield Finding(
                "unsorted", "warning", message, SANITIZE_REMEDY, node.name or node.op_type
            )
            break


def check_graph(model: ir.Model) -> Iterator[Finding]:
    """Apply the static rules to the canonical `model`."""
    layers = find_layers(model)
    yield from _find_invalid_nodes(model)
    yield from _find_unused_items(model)
    yield from _find_non_finite_weights(model, {layer.id for layer in layers})
    yield from _find_patterns(model, layers)
    if description := describe_dynamic_quantization(model):
        message, _, remedy = description.rpartition(" Start from")
        yield Finding("dynamic-quantization", "info", message, f"Start from{remedy}")


def _find_invalid_nodes(model: ir.Model) -> Iterator[Finding]:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = min(model.ir_version, onnx.IR_VERSION)
    context.opset_imports = dict(model.opset_imports)
    for node in model.graph.all_nodes():
        # The checker would validate a subgraph without the names that it captures.
        if get_subgraphs(node):
            continue
        try:
            onnx.checker.check_node(ir.serde.serialize_node(node), context)
        except (onnx.checker.ValidationError, ir.serde.SerdeError, ValueError) as error:
            message = str(error).partition("==> Context")[0].strip()
            remedy = "Export the model again, with an opset that has this form of the operator."
            # ONNX Runtime adds operators to ONNX's domain. If it lacks this one, running fails.
            is_unregistered = message.startswith("No Op registered")
            yield Finding(
                "invalid-node",
                "warning" if is_unregistered else "error",
                message,
                remedy,
                node.name,
            )


def _find_unused_items(model: ir.Model) -> Iterator[Finding]:
    live_values = {value for graph in model.graphs() for value in graph.outputs}
    for graph in model.graphs():
        unused = []
        for node in reversed(graph):
            if live_values.isdisjoint(node.outputs):
                unused.append(node)
            else:
                live_values.update(get_node_inputs(node))
        for node in reversed(unused):
            message = "No output depends on this node."
            yield Finding("unused-node", "warning", message, SANITIZE_REMEDY, node.name)
    for name, value in model.graph.initializers.items():
        if value not in live_values:
            message = "No output depends on this weight."
            yield Finding("unused-weight", "warning", message, SANITIZE_REMEDY, tensor=name)
    for value in model.graph.inputs:
        if value not in live_values:
            message = "No output depends on this input, yet callers must supply it."
            remedy = "Leave it out of the export."
            yield Finding("unused-input", "warning", message, remedy, tensor=value.name)


def _find_non_finite_weights(model: ir.Model, layer_ids: set[str]) -> Iterator[Finding]:
    for name, value in model.graph.initializers.items():
        array = read_weight(model, name)
        fault = describe_non_finite_values(array)
        # Attention masks and Clip's bounds are infinite by design, and a scalar NaN is a sentinel.
        is_intended = array.size == 1 or (fault != "NaN" and array.ndim > 1)
        if fault and (name in layer_ids or not is_intended):
            consumer = next((node.name for node in value.consumers()), None)
            remedy = "Training may have diverged: export an earlier checkpoint."
            message = f"The weight holds {fault}."
            yield Finding("non-finite-weight", "error", message, remedy, consumer, name)


def _find_patterns(model: ir.Model, layers: tuple[Layer, ...]) -> Iterator[Finding]:
    for layer in layers:
        zeros = compute_zero_mask(model, layer)
        node = layer.uses[0].node
        if zeros.all():
            message = "Every weight is zero, so the layer ignores its input."
            remedy = "If pruning did this, set a maximum sparsity."
            yield Finding("zero-layer", "warning", message, remedy, node, layer.id)
        elif (pattern := detect_sparsity_pattern(layer, zeros)) in PATTERN_ADVICE:
            message = f"The weight is {zeros.mean():.0%} sparse, in the {pattern} pattern."
            yield Finding("pattern", "info", message, PATTERN_ADVICE[pattern], node, layer.id)
