"""Count multiply-accumulates (MACs): dense, without the bias, and with padded positions."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from billhook.graph.layers import GEMM_OPERANDS, RECURRENT_WEIGHT_OPERANDS
from billhook.graph.operators import RECURRENT_OPERATORS
from billhook.graph.shape_trace import ShapeTrace

Shape = tuple[int, ...]

VENDOR_MATMUL_WEIGHTS = {
    "Attention": 1,
    "QAttention": 1,
    "DynamicQuantizeMatMul": 1,
    "MatMulIntegerToFloat": 1,
    "FusedGemm": 1,
    "QGemm": 3,
}
"""The com.microsoft operators that multiply input 0 by a matrix, and that matrix's input index."""


def count_node_macs(node: ir.Node, trace: ShapeTrace) -> int:
    """Return the MACs of all calls of `node`: 0 for other operators, or if a shape is unknown."""
    try:
        return _count_call_macs(node, trace) * trace.calls[str(node.name)]
    except LookupError, ValueError, TypeError:
        return 0


def _count_call_macs(node: ir.Node, trace: ShapeTrace) -> int:
    def get_shape(operand: int) -> Shape:
        return trace.shapes[getattr(node.inputs[operand], "name", "")]

    def count_elements(operand: int) -> int:
        return math.prod(get_shape(operand))

    op_type = node.op_type
    if op_type in RECURRENT_OPERATORS or op_type == "DynamicQuantizeLSTM":
        return math.prod(get_shape(0)[:2]) * sum(map(count_elements, RECURRENT_WEIGHT_OPERANDS))
    if op_type in ("MatMulNBits", "MatMulBnb4"):
        return count_elements(0) * node.attributes.get_int("N", 0)
    if node.domain:
        return math.prod(get_shape(0)[:-1]) * count_elements(VENDOR_MATMUL_WEIGHTS[op_type])
    if op_type == "Einsum":
        shapes = [get_shape(operand) for operand in range(len(node.inputs))]
        return _count_einsum_macs(node.attributes.get_string("equation", ""), shapes)
    if op_type not in GEMM_OPERANDS and op_type != "Attention":
        return 0
    output_count = math.prod(trace.shapes[str(node.outputs[0].name)])
    if op_type == "Attention":
        has_cache = len(node.inputs) > 4 and node.inputs[4] is not None
        key_count = get_shape(1)[-2] + (get_shape(4)[-2] if has_cache else 0)
        return (count_elements(0) + output_count) * key_count
    left, right = map(get_shape, GEMM_OPERANDS[op_type])
    if op_type == "ConvTranspose":
        return math.prod(left) * math.prod(right[1:])
    if "Conv" in op_type:
        return output_count * math.prod(right[1:])
    return output_count * math.prod(left[:1] if node.attributes.get_int("transA") else left[-1:])


def _count_einsum_macs(equation: str, shapes: Sequence[Shape]) -> int:
    """Return the product of all index sizes, for an Einsum of two operands."""
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    if len(terms) != 2:
        return 0
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        leading, _, trailing = term.partition("...")
        end = len(shape) - len(trailing)
        labels = [*leading, "...", *trailing]
        dims = [*shape[: len(leading)], math.prod(shape[len(leading) : end]), *shape[end:]]
        for label, size in zip(labels, dims, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return math.prod(sizes.values())
