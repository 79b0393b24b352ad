"""Summarize a model's inputs, layers, nodes and MACs at given input shapes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from billhook.arrays import ceil_divide
from billhook.errors import LimitError, UserError
from billhook.graph.conversions.half_precision import STORED_DTYPE_KEY
from billhook.graph.dynamic_quantization import describe_dynamic_quantization
from billhook.graph.editing import get_node_inputs
from billhook.graph.inputs import (
    Shapes,
    describe_default_shapes,
    generate_random_inputs,
    get_tensor_spec,
    resolve_shapes,
)
from billhook.graph.layers import Layer, find_layers
from billhook.graph.loading import get_conversions
from billhook.graph.macs import count_node_macs
from billhook.graph.operators import get_operator_name
from billhook.graph.ort_session import RunError
from billhook.graph.shape_trace import ShapeTrace, infer_trace, trace_model
from billhook.graph.skipped_weights import find_skipped_weights
from billhook.graph.sparsity import compute_zero_mask
from billhook.graph.subgraphs import get_subgraphs
from billhook.graph.tensors import MissingDataError, has_data
from billhook.schemas.model_summary import (
    LayerSummary,
    ModelSummary,
    NodeSummary,
    OperatorSummary,
    PortSummary,
    SkippedWeight,
    TensorSummary,
    Totals,
)

MAX_ATTRIBUTE_LENGTH = 200


def inspect_model(
    model: ir.Model, shapes: Mapping[str, Sequence[int]] | None = None
) -> ModelSummary:
    """Describe `model` at the input `shapes`, or at default sizes for the dynamic axes."""
    trace, problem = _trace_shapes(
        model, resolve_shapes(model, shapes), has_user_shapes=bool(shapes)
    )
    macs = {str(node.name): count_node_macs(node, trace) for node in model.graph.all_nodes()}
    layers = find_layers(model)
    skipped_weights = find_skipped_weights(model, layers)
    weight_macs = _attribute_macs(layers, skipped_weights, macs)
    layer_summaries = tuple(
        _summarize_layer(model, layer, weight_macs[layer.id]) for layer in layers
    )
    skipped_weights = tuple(
        replace(weight, macs=weight_macs[weight.id]) for weight in skipped_weights
    )
    nodes = _summarize_nodes(model, layer_summaries, trace, macs)
    return ModelSummary(
        totals=_compute_totals(model, layer_summaries, skipped_weights, nodes),
        producer=f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        ir_version=model.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        inputs=tuple(_summarize_port(value, trace) for value in model.graph.inputs),
        outputs=tuple(_summarize_port(value, trace) for value in model.graph.outputs),
        notes=tuple(describe_default_shapes(model, shapes)),
        problem=problem,
        operators=_summarize_operators(nodes),
        layers=layer_summaries,
        nodes=nodes,
        skipped_weights=skipped_weights,
        conversions=get_conversions(model),
        dynamic_quantization=describe_dynamic_quantization(model),
    )


def _trace_shapes(
    model: ir.Model, shapes: Shapes, has_user_shapes: bool
) -> tuple[ShapeTrace, str | None]:
    """Fall back on shape inference if the model fails, unless the user's shapes are the cause."""
    try:
        for value in model.graph.initializers.values():
            if value.const_value is not None and not has_data(value):
                value.const_value.numpy()  # Raises the error that names the missing file.
        return trace_model(model, generate_random_inputs(model, shapes)), None
    except UserError as error:
        if isinstance(error, LimitError) or (has_user_shapes and isinstance(error, RunError)):
            raise
        return infer_trace(model, shapes), str(error)


def _attribute_macs(
    layers: Sequence[Layer], skipped_weights: Sequence[SkippedWeight], macs: Mapping[str, int]
) -> Counter[str]:
    """Divide each node's MACs among its weights by size, as for the W and R of an LSTM."""
    sizes: dict[str, dict[str, int]] = {}
    for layer in layers:
        for use in layer.uses:
            sizes.setdefault(use.node, {})[layer.id] = layer.elements
    layer_nodes = set(sizes)
    for weight in skipped_weights:
        # An Attention node reads a constant mask, and does not multiply by it.
        is_multiplied = weight.op_type != "Attention" or len(weight.shape) == 2
        for name in set(weight.nodes) - layer_nodes if is_multiplied else ():
            sizes.setdefault(name, {})[weight.id] = weight.elements
    weight_macs = Counter[str]()
    for name, weights in sizes.items():
        for weight_id, size in weights.items():
            weight_macs[weight_id] += macs[name] * size // max(1, sum(weights.values()))
    return weight_macs


def _get_stored_dtype(tensor: ir.TensorProtocol) -> ir.DataType:
    dtype: ir.DataType = tensor.meta.get(STORED_DTYPE_KEY, tensor.dtype)
    return dtype


def _summarize_layer(model: ir.Model, layer: Layer, macs: int) -> LayerSummary:
    value = model.graph.initializers[layer.id]
    assert value.const_value is not None
    zero_count = int(np.count_nonzero(compute_zero_mask(model, layer))) if has_data(value) else 0
    return LayerSummary(
        id=layer.id,
        op_type=layer.uses[0].op_type,
        nodes=tuple(dict.fromkeys(use.node for use in layer.uses)),
        shape=layer.shape,
        dtype=_get_stored_dtype(value.const_value).numpy().name,
        elements=layer.elements,
        zeros=zero_count,
        sparsity=zero_count / layer.elements,
        macs=macs,
        tied=bool(layer.other_consumers),
        has_data=has_data(value),
    )


def _summarize_nodes(
    model: ir.Model, layers: Sequence[LayerSummary], trace: ShapeTrace, macs: Mapping[str, int]
) -> tuple[NodeSummary, ...]:
    layers_by_node: dict[str, list[LayerSummary]] = {}
    for layer in layers:
        for name in layer.nodes:
            layers_by_node.setdefault(name, []).append(layer)
    parents = {
        nested_node: node.name
        for node in model.graph.all_nodes()
        for graph in get_subgraphs(node)
        for nested_node in graph
    }

    def summarize_tensors(values: Sequence[ir.Value | None]) -> tuple[TensorSummary, ...]:
        return tuple(
            TensorSummary(value.name, trace.shapes.get(value.name), value.is_initializer())
            for value in values
            if value is not None and value.name
        )

    def summarize_node(node: ir.Node) -> NodeSummary:
        node_layers = layers_by_node.get(str(node.name), [])
        sizes = {
            value.name: value.const_value.size
            for value in node.inputs
            if value is not None and value.const_value is not None
        }
        sizes |= {layer.id: layer.elements for layer in node_layers}
        producers = filter(None, (value.producer() for value in get_node_inputs(node)))
        has_sparsity = node_layers and all(layer.has_data for layer in node_layers)
        return NodeSummary(
            name=str(node.name),
            op_type=get_operator_name(node),
            parent=parents.get(node),
            predecessors=tuple(dict.fromkeys(str(producer.name) for producer in producers)),
            inputs=summarize_tensors(node.inputs),
            outputs=summarize_tensors(node.outputs),
            attributes={name: _format_attribute(value) for name, value in node.attributes.items()},
            layers=tuple(layer.id for layer in node_layers),
            parameters=sum(sizes.values()),
            macs=macs[str(node.name)],
            sparsity=_compute_sparsity(node_layers) if has_sparsity else None,
        )

    return tuple(summarize_node(node) for node in model.graph.all_nodes())


def _format_attribute(attribute: ir.Attr) -> str:
    value = attribute.value
    if attribute.type == ir.AttributeType.GRAPH:
        return f"a graph of {len(value)} nodes"
    if attribute.type == ir.AttributeType.TENSOR:
        try:
            value = value.numpy().reshape(-1)[:MAX_ATTRIBUTE_LENGTH].tolist()
        except MissingDataError:
            value = "a tensor in a missing file"
    elif attribute.type == ir.AttributeType.FLOAT:
        value = f"{value:.7g}"
    elif isinstance(value, tuple):
        value = list(value[:MAX_ATTRIBUTE_LENGTH])
    text = str(value)
    return text if len(text) <= MAX_ATTRIBUTE_LENGTH else f"{text[:MAX_ATTRIBUTE_LENGTH]}..."


def _summarize_port(value: ir.Value, trace: ShapeTrace) -> PortSummary:
    spec = get_tensor_spec(value)
    dims = spec.dims or ()
    declared = tuple("?" if size is None else str(size) for size in dims)
    return PortSummary(
        name=spec.name,
        dtype=None if spec.dtype is None else spec.dtype.name,
        declared=None if spec.dims is None else declared,
        dynamic_axes=tuple(axis for axis, size in enumerate(dims) if not isinstance(size, int)),
        shape=trace.shapes.get(spec.name),
    )


def _summarize_operators(nodes: Sequence[NodeSummary]) -> tuple[OperatorSummary, ...]:
    counts = Counter(node.op_type for node in nodes)
    macs: Counter[str] = Counter()
    for node in nodes:
        macs[node.op_type] += node.macs
    order = sorted(counts, key=lambda op_type: (-macs[op_type], -counts[op_type]))
    return tuple(OperatorSummary(op_type, counts[op_type], macs[op_type]) for op_type in order)


def _compute_sparsity(layers: Sequence[LayerSummary]) -> float:
    element_count = sum(layer.elements for layer in layers if layer.has_data)
    return sum(layer.zeros for layer in layers) / max(1, element_count)


def _compute_totals(
    model: ir.Model,
    layers: Sequence[LayerSummary],
    skipped_weights: Sequence[SkippedWeight],
    nodes: Sequence[NodeSummary],
) -> Totals:
    values = model.graph.initializers.values()
    tensors = [value.const_value for value in values if value.const_value is not None]
    skipped_macs = sum(weight.macs for weight in skipped_weights)
    weight_macs = sum(layer.macs for layer in layers) + skipped_macs
    return Totals(
        prunable_tensors=len(layers),
        prunable_elements=sum(layer.elements for layer in layers),
        zero_weights=sum(layer.zeros for layer in layers),
        sparsity=_compute_sparsity(layers),
        macs=weight_macs,
        nonzero_macs=sum(round(layer.macs * (1 - layer.sparsity)) for layer in layers)
        + skipped_macs,
        activation_macs=sum(node.macs for node in nodes) - weight_macs,
        parameters=sum(tensor.size for tensor in tensors),
        weight_bytes=sum(
            ceil_divide(tensor.size * _get_stored_dtype(tensor).bitwidth, 8)
            for tensor in tensors
            if tensor.dtype != ir.DataType.STRING
        ),
        nodes=len(nodes),
        skipped_elements=sum(weight.elements for weight in skipped_weights),
        skipped_macs=skipped_macs,
    )
