"""Relative weights for the error at each output and position of a layer.

They are the diagonal Fisher information, which `profiling.fisher` measures.
"""

from dataclasses import dataclass, field

import numpy as np

from billhook.arrays import FloatArray
from billhook.graph.layers import Layer, WeightUse

# The estimate comes from few samples, so a weight of zero is not trusted.
_OUTPUT_FLOOR = 0.05
_POSITION_FLOOR = 0.1


@dataclass(frozen=True)
class Importance:
    """Weights by node name, with a mean of about 1. A missing node has uniform weights."""

    outputs: dict[str, FloatArray] = field(default_factory=dict)
    positions: dict[str, list[FloatArray]] = field(default_factory=dict)
    """For the leading batches of the samples' `CalibrationSet`."""

    def get_output_weights(self, layer: Layer) -> FloatArray:
        """Return the weights of the outputs of `layer` as [groups, outputs, 1]."""
        use, row_count = layer.uses[0], layer.uses[0].matrix_shape[0]
        measured = self.outputs.get(use.node)
        if measured is None or len(measured) % row_count or len(layer.uses) > 1:
            return np.ones((use.groups, row_count // use.groups, 1), np.float32)
        # A transposed convolution has one entry for each output and each phase of its stride.
        weights = measured.reshape(use.groups, row_count // use.groups, -1).mean(-1, keepdims=True)
        return np.asarray(weights + _OUTPUT_FLOOR, np.float32)

    def get_position_weights(self, use: WeightUse, batch: int, position_count: int) -> FloatArray:
        """Return the weights of all `position_count` positions of `use` in this batch."""
        batches = self.positions.get(use.node, [])
        if batch >= len(batches) or len(batches[batch]) != position_count:
            return np.ones(position_count, np.float32)
        return (batches[batch] + _POSITION_FLOOR) / np.float32(1 + _POSITION_FLOOR)


UNIFORM = Importance()
