"""Writes fitted weights into a model, with bias correction."""

import onnx_ir as ir

from billhook.arrays import FloatArray
from billhook.compression.biases import shift_output
from billhook.compression.calibration.im2col import read_matrix, restore_stored_layout
from billhook.graph.editing import index_values
from billhook.graph.layers import Layer, read_weight
from billhook.graph.rewriter import GraphRewriter


class WeightEditor:
    """Edits `model` in place. `values` maps each tensor's name to its current value."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.rewriter = GraphRewriter(model)
        self.values = index_values(model)

    def replace_weight(
        self, layer: Layer, weight: FloatArray, means: dict[str, tuple[FloatArray, FloatArray]]
    ) -> None:
        """Store `weight`, and shift each use's bias so that its output has the target mean.

        `weight` is [groups, outputs, inputs], and `means` is `LayerStatistics.means`.
        """
        self._untie_weight(layer)
        stored = restore_stored_layout(layer, weight).astype(layer.dtype, copy=False)
        self.model.graph.initializers[layer.id].const_value = ir.Tensor(stored, name=layer.id)
        for index, use in enumerate(layer.uses):
            if use.node in means:
                mean, target_mean = means[use.node]
                matrix = read_matrix(self.model, layer, use) if index else weight
                shift = target_mean - (matrix @ mean[:, :, None])[..., 0]
                self.values[use.output] = shift_output(self.rewriter, use, shift)

    def _untie_weight(self, layer: Layer) -> None:
        """Give the lookup of a tied embedding its own copy of the original values."""
        if not layer.other_consumers:
            return
        stored = self.model.graph.initializers[layer.id]
        copy = self.rewriter.add_constant(f"{layer.id}.untied", read_weight(self.model, layer.id))
        for node, operand in stored.uses():
            if node.name in layer.other_consumers:
                node.replace_input_with(operand, copy)
