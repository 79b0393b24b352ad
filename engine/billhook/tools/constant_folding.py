"""Fold constants and batch normalizations with onnxscript.

Its other rewrites are not used: some of them write operators that are too new for an old opset.
"""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from billhook import limits
from billhook.errors import UserError
from billhook.graph.canonicalize import canonicalize_model
from billhook.graph.layers import find_layers
from billhook.graph.loading import get_root_cause

FOLDING_ROUNDS = 3
"""Inlining the branch of a constant If can expose more constants."""


def fold_constants(model: ir.Model) -> None:
    """Fold the constant nodes and batch normalizations of `model`, in place."""
    try:
        _fold_constants(model)
        _fold_batch_norms(model)
    except Exception as error:  # Its passes report a malformed node with any exception.
        raise UserError(
            f"Cannot fold the constants; disable folding to continue. {get_root_cause(error)}"
        ) from error


def _fold_constants(model: ir.Model) -> None:
    from onnxscript import optimizer  # Slow to import, and unused without folding.

    layers = find_layers(model)
    tied_ids = {layer.id for layer in layers if len(layer.uses) + len(layer.other_consumers) > 1}

    def should_fold(node: ir.Node) -> bool | None:
        if any(value is not None and value.name in tied_ids for value in node.inputs):
            return False  # A folded copy would untie the weight.
        return True if node.op_type == "ConstantOfShape" else None

    for _ in range(FOLDING_ROUNDS):
        folding = optimizer.fold_constants(
            model,
            onnx_shape_inference=True,
            input_size_limit=limits.MAX_TENSOR_BYTES,
            should_fold=should_fold,
        )
        passes.RemoveUnusedNodesPass()(model)
        canonicalize_model(model)
        if not folding.modified:
            break


def _fold_batch_norms(model: ir.Model) -> None:
    from onnxscript.rewriter import RewritePass
    from onnxscript.rewriter.rules import common as rules

    names = {layer.id: layer.uses[0].node for layer in find_layers(model)}
    RewritePass(
        [
            rules.fuse_batchnorm_into_conv_rule,
            rules.fuse_batchnorm_into_conv_transpose_rule,
            rules.fuse_batchnorm_into_gemm_rule,
        ]
    )(model)
    # A fused node keeps its name, from which a recipe restores the parameter's.
    nodes = {node.name: node for node in model.graph.all_nodes()}
    for layer in find_layers(model):
        if layer.id in names and names[layer.id] not in nodes:
            nodes[layer.uses[0].node].name = names[layer.id]
