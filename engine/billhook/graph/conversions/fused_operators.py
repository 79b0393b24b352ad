"""Decompose the fused operators that ONNX Runtime's optimizers write into standard ones.

A node stays fused if its inputs are not float32, if an optional feature or output that the
decomposition lacks is in use, or if a rank that it needs cannot be inferred. The last node of a
decomposition takes over the output's name.
"""

import math
from collections import Counter
from collections.abc import Callable

import onnx_ir as ir

from billhook.graph.conversions.decomposition import Decomposer, Outputs, UnsupportedFusionError
from billhook.graph.conversions.fused_attention import (
    decompose_attention,
    decompose_multi_head_attention,
    decompose_rotary_embedding,
)
from billhook.graph.rewriter import GraphRewriter

MIN_OPSET = 11
FIRST_LAYER_NORMALIZATION_OPSET = 17
FIRST_AXES_INPUT_OPSET = 18
FIRST_GELU_OPSET = 20

ACTIVATION_PARAMETERS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "Softplus": (),
    "Softsign": (),
    "HardSwish": (),
    "Elu": ("alpha",),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def decompose_fused_operators(model: ir.Model) -> str | None:
    """Decompose the fused nodes of `model` in place."""
    opset = model.opset_imports.get("", 0)
    nodes = [node for node in model.graph.all_nodes() if _is_fused(node, opset)]
    if not nodes or opset < MIN_OPSET:
        return None
    rewriter, counts = GraphRewriter(model), Counter[str]()
    for node in nodes:
        decomposer = Decomposer(rewriter, node)
        try:
            decomposer.require_float32()
            outputs = DECOMPOSITIONS[node.op_type](decomposer)
            decomposer.require_outputs(outputs)
        except UnsupportedFusionError:
            decomposer.discard()
            continue
        rewriter.replace_node(node, outputs)
        counts[node.op_type] += 1
    if not any(node.domain == "com.microsoft" for node in model.graph.all_nodes()):
        model.opset_imports.pop("com.microsoft", None)
    names = ", ".join(f"{count} {op_type}" for op_type, count in counts.items())
    return f"ONNX Runtime's fused nodes are decomposed: {names}." if counts else None


def _is_fused(node: ir.Node, opset: int) -> bool:
    # ONNX Runtime registers its two normalizations in ONNX's own domain.
    if node.op_type == "LayerNormalization":
        return not node.domain and opset < FIRST_LAYER_NORMALIZATION_OPSET
    if node.op_type == "SimplifiedLayerNormalization":
        return not node.domain
    return node.domain == "com.microsoft" and node.op_type in DECOMPOSITIONS


def _emit_mean(decomposer: Decomposer, x: ir.Value) -> ir.Value:
    if decomposer.opset < FIRST_AXES_INPUT_OPSET:
        return decomposer.emit("ReduceMean", x, axes=[-1])
    return decomposer.emit("ReduceMean", x, [-1])


def _emit_rms_normalization(
    decomposer: Decomposer, x: ir.Value, scale: ir.Value, epsilon: float
) -> ir.Value:
    emit = decomposer.emit
    mean_square = _emit_mean(decomposer, emit("Pow", x, 2.0))
    return emit("Mul", emit("Div", x, emit("Sqrt", emit("Add", mean_square, epsilon))), scale)


def _emit_layer_normalization(
    decomposer: Decomposer, x: ir.Value, scale: ir.Value, bias: ir.Value | None, epsilon: float
) -> ir.Value:
    if decomposer.opset >= FIRST_LAYER_NORMALIZATION_OPSET:
        return decomposer.emit("LayerNormalization", x, scale, bias, epsilon=epsilon)
    centered = decomposer.emit("Sub", x, _emit_mean(decomposer, x))
    return decomposer.emit_sum(_emit_rms_normalization(decomposer, centered, scale, epsilon), bias)


def _decompose_normalization(decomposer: Decomposer) -> Outputs:
    x, scale = decomposer.get_required_inputs(2)
    axis = decomposer.node.attributes.get_int("axis", -1)
    if axis != -1 and axis != decomposer.infer_rank(x) - 1:
        raise UnsupportedFusionError
    epsilon = decomposer.node.attributes.get_float("epsilon", 1e-5)
    if "Simplified" in decomposer.node.op_type:
        return [_emit_rms_normalization(decomposer, x, scale, epsilon)]
    return [_emit_layer_normalization(decomposer, x, scale, decomposer.get_input(2), epsilon)]


def _decompose_skip_normalization(decomposer: Decomposer) -> Outputs:
    x, skip, scale = decomposer.get_required_inputs(3)
    epsilon = decomposer.node.attributes.get_float("epsilon", 1e-12)
    is_simplified = "Simplified" in decomposer.node.op_type
    total = decomposer.emit_sum(x, decomposer.get_input(3 if is_simplified else 4), skip)
    if is_simplified:
        output = _emit_rms_normalization(decomposer, total, scale, epsilon)
    else:
        beta = decomposer.get_input(3)
        output = _emit_layer_normalization(decomposer, total, scale, beta, epsilon)
    return [output, None, None, total]


def _decompose_embedding_normalization(decomposer: Decomposer) -> Outputs:
    emit = decomposer.emit
    ids, segment_ids, words, positions, segments, scale, bias, mask, position_ids = map(
        decomposer.get_input, range(9)
    )
    if ids is None or words is None or positions is None or scale is None:
        raise UnsupportedFusionError
    position_ids = position_ids or emit("Range", 0, decomposer.emit_size(ids, 1), 1)
    total = decomposer.emit_sum(
        emit("Gather", words, ids),
        emit("Gather", positions, position_ids),
        segment_ids and emit("Gather", segments, segment_ids),
    )
    epsilon = decomposer.node.attributes.get_float("epsilon", 1e-12)
    # The second output counts the unmasked tokens of each sample, or is 0 without a mask.
    mask = mask or emit("Sub", ids, ids)
    if decomposer.opset < 13:
        lengths = emit("ReduceSum", mask, axes=[1], keepdims=0)
    else:
        lengths = emit("ReduceSum", mask, [1], keepdims=0)
    return [_emit_layer_normalization(decomposer, total, scale, bias, epsilon), lengths, total]


def _decompose_gelu(decomposer: Decomposer) -> Outputs:
    emit = decomposer.emit
    x = decomposer.emit_sum(*decomposer.get_required_inputs(1), decomposer.get_input(1))
    is_approximate = decomposer.node.op_type == "FastGelu"
    if decomposer.opset >= FIRST_GELU_OPSET:
        return [emit("Gelu", x, approximate="tanh" if is_approximate else "none")]
    if is_approximate:
        polynomial = emit("Add", x, emit("Mul", emit("Pow", x, 3.0), 0.044715))
        gate = emit("Tanh", emit("Mul", polynomial, math.sqrt(2 / math.pi)))
    else:
        gate = emit("Erf", emit("Div", x, math.sqrt(2)))
    return [emit("Mul", emit("Mul", x, emit("Add", gate, 1.0)), 0.5)]


def _decompose_quick_gelu(decomposer: Decomposer) -> Outputs:
    emit, [x] = decomposer.emit, decomposer.get_required_inputs(1)
    alpha = decomposer.node.attributes.get_float("alpha", 1.702)
    return [emit("Mul", x, emit("Sigmoid", x if alpha == 1 else emit("Mul", x, alpha)))]


def _emit_activation(decomposer: Decomposer, x: ir.Value, parameters: dict[str, float]) -> ir.Value:
    op_type = decomposer.node.attributes.get_string("activation", "")
    if op_type == "Clip":
        return decomposer.emit("Clip", x, *parameters.values())
    if op_type == "HardSwish":  # It is not an operator before opset 14.
        return decomposer.emit("Mul", x, decomposer.emit("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    return decomposer.emit(op_type, x, **parameters) if op_type else x


def _get_activation_parameter_names(node: ir.Node) -> tuple[str, ...]:
    op_type = node.attributes.get_string("activation", "")
    if op_type and op_type not in ACTIVATION_PARAMETERS:
        raise UnsupportedFusionError
    return ACTIVATION_PARAMETERS.get(op_type, ())


def _emit_base_operator(decomposer: Decomposer, op_type: str) -> ir.Value:
    attributes = decomposer.node.attributes
    shared = {name: attributes[name] for name in attributes if not name.startswith("activation")}
    return decomposer.emit_main(op_type, *decomposer.node.inputs[:3], **shared)


def _decompose_fused_convolution(decomposer: Decomposer) -> Outputs:
    names = _get_activation_parameter_names(decomposer.node)
    values = decomposer.node.attributes.get_floats("activation_params", ())
    output = decomposer.emit_sum(_emit_base_operator(decomposer, "Conv"), decomposer.get_input(3))
    return [_emit_activation(decomposer, output, dict(zip(names, values, strict=False)))]


def _decompose_fused_gemm(decomposer: Decomposer) -> Outputs:
    attributes = decomposer.node.attributes
    parameters = {
        name: attributes[f"activation_{name}"].as_float()
        for name in _get_activation_parameter_names(decomposer.node)
        if f"activation_{name}" in attributes
    }
    return [_emit_activation(decomposer, _emit_base_operator(decomposer, "Gemm"), parameters)]


def _decompose_fused_matmul(decomposer: Decomposer) -> Outputs:
    attributes, operands = decomposer.node.attributes, []
    for letter, value in zip("AB", decomposer.get_required_inputs(2), strict=True):
        transposes_matrix = attributes.get_int(f"trans{letter}")
        transposes_batch = attributes.get_int(f"transBatch{letter}")
        if (transposes_matrix or transposes_batch) and (rank := decomposer.infer_rank(value)) > 1:
            order = [*range(1, rank - 1), 0, rank - 1] if transposes_batch else list(range(rank))
            if transposes_matrix:
                order[-2:] = order[-1], order[-2]
            value = decomposer.emit("Transpose", value, perm=order)
        operands.append(value)
    output = decomposer.emit_main("MatMul", *operands)
    alpha = attributes.get_float("alpha", 1.0)
    return [output if alpha == 1 else decomposer.emit("Mul", output, alpha)]


DECOMPOSITIONS: dict[str, Callable[[Decomposer], Outputs]] = {
    "Attention": decompose_attention,
    "BiasGelu": _decompose_gelu,
    "EmbedLayerNormalization": _decompose_embedding_normalization,
    "FastGelu": _decompose_gelu,
    "FusedConv": _decompose_fused_convolution,
    "FusedGemm": _decompose_fused_gemm,
    "FusedMatMul": _decompose_fused_matmul,
    "Gelu": _decompose_gelu,
    "LayerNormalization": _decompose_normalization,
    "MultiHeadAttention": decompose_multi_head_attention,
    "QuickGelu": _decompose_quick_gelu,
    "RotaryEmbedding": decompose_rotary_embedding,
    "SimplifiedLayerNormalization": _decompose_normalization,
    "SkipLayerNormalization": _decompose_skip_normalization,
    "SkipSimplifiedLayerNormalization": _decompose_skip_normalization,
    "TransposeMatMul": _decompose_fused_matmul,
}
