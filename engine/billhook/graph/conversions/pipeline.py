"""Run the conversions in order."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from billhook.graph.canonicalize import canonicalize_model
from billhook.graph.conversions.fused_operators import decompose_fused_operators
from billhook.graph.conversions.half_precision import convert_to_float32
from billhook.graph.conversions.merged_decoder import merge_if_branches

CONVERSIONS = (convert_to_float32, decompose_fused_operators, merge_if_branches)
"""Each rewrites a model in place and describes the change, or returns None if it made none."""


def convert_model(model: ir.Model) -> list[str]:
    """Rewrite the canonical `model` in place, and return one sentence for each conversion made."""
    descriptions = []
    for convert in CONVERSIONS:
        if description := convert(model):
            descriptions.append(description)
            RemoveUnusedNodesPass()(model)
            canonicalize_model(model)
    return descriptions
