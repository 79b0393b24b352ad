"""Finds and edits what is added to a layer's output: its bias, and a residual."""

import numpy as np
import onnx_ir as ir

from billhook.arrays import FloatArray
from billhook.compression.calibration.im2col import LayerMatrixView
from billhook.graph.layers import WeightUse
from billhook.graph.rewriter import GraphRewriter


def find_residual(node: ir.Node) -> ir.Value | None:
    """Return the computed tensor that is added to the output of `node`, before or after a bias."""
    value = node.outputs[0]
    while (addend := _find_addend(value)) is not None:
        if not addend.is_initializer():
            return addend
        value = value.consumers()[0].outputs[0]
    return None


def shift_output(rewriter: GraphRewriter, use: WeightUse, shift: FloatArray) -> ir.Value:
    """Add `shift`, of shape [groups, outputs], to the output of `use` through an unshared bias.

    Returns the value that now has the name of that output.
    """
    view = LayerMatrixView(use, rewriter.get_node(use.node))
    node, output = view.node, view.node.outputs[0]
    if use.is_recurrent:
        _shift_recurrent_bias(rewriter, view, shift)
        return next(value for value in node.outputs if value.name == use.output)
    if view.is_convolution:
        shift = shift.reshape(-1)
    elif len(use.shape) > 1:
        shift = shift.reshape(*use.shape[:-2], *((1, -1) if use.operand else (-1, 1)))
        shift = shift[0] if shift.ndim == 2 and use.operand else shift
    else:
        shift = shift.reshape(())
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    if node.op_type != "MatMul" and (bias is None or bias.is_initializer()):
        beta = node.attributes.get_float("beta", 1.0)
        node.attributes.pop("beta", None)
        node.resize_inputs(3)
        _add_to_input(rewriter, view, node, 2, shift, beta)
        return output
    if view.is_convolution:
        shift = shift.reshape(-1, *[1] * (len(use.shape) - 2))
    addend = _find_addend(output)
    if addend is not None and addend.is_initializer():
        add = output.consumers()[0]
        _add_to_input(rewriter, view, add, add.inputs.index(addend), shift)
        return output
    # The new Add takes the output's name, by which the rest of the graph refers to it.
    consumers = output.uses()
    total = rewriter.insert_node("Add", [output, None], f"{node.name}/bias")
    for consumer, operand in consumers:
        consumer.replace_input_with(operand, total)
    outputs = rewriter.model.graph.outputs
    if output.is_graph_output():
        outputs[outputs.index(output)] = total
    total.type, total.shape = output.type, output.shape
    output.name, total.name = total.name, output.name
    _add_to_input(rewriter, view, rewriter.get_node(str(output.name)), 1, shift)
    return total


def _shift_recurrent_bias(
    rewriter: GraphRewriter, view: LayerMatrixView, shift: FloatArray
) -> None:
    """The input B holds, for each direction, the biases of W and then those of R."""
    node, halves = view.node, [shift, np.zeros_like(shift)]
    shift = np.hstack(halves if view.use.operand == 1 else halves[::-1])
    node.resize_inputs(max(len(node.inputs), 4))
    bias = node.inputs[3]
    if bias is None or bias.is_initializer():
        _add_to_input(rewriter, view, node, 3, shift)
    else:
        addends = [bias, rewriter.add_constant(f"{node.name}.bias", shift.astype(view.dtype))]
        node.replace_input_with(
            3, rewriter.insert_node("Add", addends, f"{node.name}/bias", before=node)
        )


def _find_addend(value: ir.Value) -> ir.Value | None:
    """Return the other operand if the only consumer of `value` is an Add."""
    consumers = value.consumers()
    if len(value.uses()) != 1 or value.is_graph_output() or consumers[0].graph is not value.graph:
        return None
    if (consumers[0].domain, consumers[0].op_type) != ("", "Add"):
        return None
    return next(other for other in consumers[0].inputs if other is not value)


def _add_to_input(
    rewriter: GraphRewriter,
    view: LayerMatrixView,
    node: ir.Node,
    operand: int,
    shift: FloatArray,
    scale: float = 1,
) -> None:
    """Replace the constant input `operand` of `node` by `scale` times itself plus `shift`."""
    old, name = node.inputs[operand], f"{view.node.name}.bias"
    if old is not None and old.const_value is not None:
        shift, name = shift + scale * old.const_value.numpy().astype(np.float32), str(old.name)
        # If the old bias has no other consumer, this frees its name for the new one.
        rewriter.replace_input(node, operand, None)
    rewriter.replace_input(
        node, operand, rewriter.add_constant(name, np.asarray(shift, view.dtype))
    )
