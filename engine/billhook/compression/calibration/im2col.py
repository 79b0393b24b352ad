"""Expresses every kind of layer as a GEMM, by im2col: outputs = inputs @ weight.T for each group.

A weight is [groups, outputs, inputs]. A convolution's inputs are ordered (kernel offset, channel),
so that adjacent columns are adjacent channels. A position is one application of the weight: a
token, an output pixel, or a time step. The groups of a recurrent weight are its directions.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from billhook.arrays import FloatArray
from billhook.compiler.lowering.window_geometry import read_transposed_window_axes, read_window_axes
from billhook.graph.layers import Layer, WeightUse, read_weight
from billhook.graph.masks import Mask

Positions = NDArray[np.intp]


def count_kernel_elements(use: WeightUse) -> int:
    """Return the spatial size of a convolution's kernel, or 1 for any other layer."""
    return math.prod(use.shape[2:]) if "Conv" in use.op_type else 1


def read_matrix(model: ir.Model, layer: Layer, use: WeightUse | None = None) -> FloatArray:
    """Return the weight as float32 [groups, outputs, inputs], for `use` or else the first use."""
    matrix = convert_to_matrix(use or layer.uses[0], read_weight(model, layer.id))
    return np.ascontiguousarray(matrix, np.float32)


def convert_to_matrix(use: WeightUse, stored: np.ndarray) -> np.ndarray:
    """Rearrange an array in the weight's stored layout as [groups, outputs, inputs]."""
    matrix = use.to_matrix(stored)
    by_offset = matrix.reshape(len(matrix), -1, count_kernel_elements(use)).swapaxes(1, 2)
    return by_offset.reshape(use.groups, -1, matrix.shape[1])


def restore_stored_layout(layer: Layer, weight: np.ndarray) -> np.ndarray:
    """Invert `convert_to_matrix` for the first use of `layer`."""
    use = layer.uses[0]
    by_channel = weight.reshape(use.matrix_shape[0], count_kernel_elements(use), -1).swapaxes(1, 2)
    return use.from_matrix(by_channel.reshape(use.matrix_shape))


@dataclass(frozen=True)
class LayerMatrixView:
    """Converts the input `x` and the output `y` of one use of a weight to one row per position."""

    use: WeightUse
    node: ir.Node

    def find_positions(self, x: np.ndarray, padding_mask: Mask | None) -> Positions:
        """Return the flat indexes of all positions except padding tokens."""
        shape = self._get_position_shape(x)
        if padding_mask is not None:
            for mask in (padding_mask, padding_mask.T):
                if shape in (mask.shape, (mask.size,)):
                    return np.flatnonzero(mask)
        return np.arange(math.prod(shape))

    def count_positions(self, x: np.ndarray) -> int:
        """Count the positions, padding included."""
        return math.prod(self._get_position_shape(x))

    def gather_input_rows(self, x: np.ndarray, positions: Positions) -> FloatArray:
        """Return the inputs at `positions` as [groups, positions, inputs]."""
        if not self.is_convolution:
            rows = self._split_groups(self._move_features_last(x))[:, positions]
            alpha = self.node.attributes.get_float("alpha", 1.0)
            return np.asarray(rows if alpha == 1 else rows * alpha, np.float32)
        pixels = np.empty((x.size // x.shape[1] + 1, x.shape[1]), np.float32)
        pixels[:-1].reshape(len(x), *x.shape[2:], -1)[...] = np.moveaxis(x, 1, -1)
        pixels[-1] = 0  # Every kernel offset outside the image reads this row.
        patches = pixels.take(self._compute_patch_indexes(x, positions), axis=0)
        grouped = patches.reshape(
            len(positions), count_kernel_elements(self.use), self.use.groups, -1
        )
        return grouped.transpose(2, 0, 1, 3).reshape(self.use.groups, len(positions), -1)

    def gather_output_rows(self, y: np.ndarray, positions: Positions) -> FloatArray:
        """Return [groups, positions, outputs] of a tensor with the shape of the node's output."""
        if self.is_convolution:
            samples, pixels = np.divmod(positions, math.prod(y.shape[2:]))
            rows = y.reshape(len(y), y.shape[1], -1)[samples, :, pixels]
            rows = rows.reshape(len(positions), self.use.groups, -1).swapaxes(0, 1)
        else:
            rows = self._split_groups(y if self.use.operand else y.swapaxes(-1, -2))[:, positions]
        return np.asarray(rows, np.float32)

    def compute_output_shape(self, x: np.ndarray) -> tuple[int, ...]:
        """Return the shape of the node's output for the input `x`."""
        *leading, last = self._get_position_shape(x)
        outputs = self.use.matrix_shape[0]
        if self.is_convolution:
            return (len(x), outputs, *leading[1:], last)
        return (*leading, last, outputs) if self.use.operand else (*leading, outputs, last)

    @property
    def dtype(self) -> np.dtype:
        """The type that the node computes in."""
        operand = self.node.inputs[self.use.operand]
        while operand is not None and (producer := operand.producer()):
            if producer.op_type == "Cast":
                return ir.DataType(producer.attributes["to"].as_int()).numpy()
            operand = producer.inputs[0]
        assert operand is not None and operand.dtype is not None
        return operand.dtype.numpy()

    @property
    def input_name(self) -> str | None:
        """The tensor `x`. For a recurrent weight R, it is the node's output Y, if that has a name.

        R multiplies the previous step's hidden state, which has the same distribution as Y.
        """
        return (
            (self.node.outputs[0].name or None) if self._reads_hidden_state else self.use.activation
        )

    @property
    def _reads_hidden_state(self) -> bool:
        return self.use.is_recurrent and self.use.operand == 2

    @property
    def is_convolution(self) -> bool:
        return "Conv" in self.use.op_type

    def _get_position_shape(self, x: np.ndarray) -> tuple[int, ...]:
        if self.is_convolution:
            return (len(x), *(len(indexes) for indexes in self._compute_input_indexes(x)))
        x = self._move_features_last(x)
        if self.use.is_recurrent:
            return x.shape[-3:-1]
        return x.shape[:-1] if self.use.groups == 1 else (self._split_groups(x).shape[1],)

    def _move_features_last(self, x: np.ndarray) -> np.ndarray:
        if self._reads_hidden_state:  # To [directions, *positions, hidden].
            return np.moveaxis(x, 1 + self.node.attributes.get_int("layout", 0), 0)
        if x.ndim == 1:
            return x[None]
        transposed = self.node.attributes.get_int("transA" if self.use.operand else "transB", 0)
        return x.swapaxes(-1, -2) if bool(transposed) == bool(self.use.operand) else x

    def _split_groups(self, x: np.ndarray) -> np.ndarray:
        """A MatMul's weight with batch axes is one group for each of their entries."""
        if self.use.groups == 1:
            return x.reshape(1, -1, x.shape[-1])
        if self.use.is_recurrent:
            by_direction = np.broadcast_to(x, (self.use.groups, *x.shape[-3:]))
            return by_direction.reshape(self.use.groups, -1, x.shape[-1])
        batch = np.broadcast_shapes(x.shape[:-2], self.use.shape[:-2])
        sizes = (1,) * (len(batch) + 2 - len(self.use.shape)) + self.use.shape[:-2]
        axes = [axis for axis, size in enumerate(sizes) if size > 1]
        grouped = np.moveaxis(np.broadcast_to(x, batch + x.shape[-2:]), axes, range(len(axes)))
        return grouped.reshape(self.use.groups, -1, x.shape[-1])

    def _compute_patch_indexes(self, x: np.ndarray, positions: Positions) -> Positions:
        """Return [positions, kernel offsets] of flat pixel indexes, with -1 outside the image."""
        sample, *coordinates = np.unravel_index(positions, self._get_position_shape(x))
        pixel, inside = sample[:, None], np.ones((len(positions), 1), bool)
        for indexes, size, coordinate in zip(
            self._compute_input_indexes(x), x.shape[2:], coordinates, strict=True
        ):
            index = indexes[coordinate][:, None, :]
            pixel = (pixel[:, :, None] * size + index).reshape(len(positions), -1)
            valid = inside[:, :, None] & (index >= 0) & (index < size)
            inside = valid.reshape(len(positions), -1)
        return np.where(inside, pixel, -1)

    def _compute_input_indexes(self, x: np.ndarray) -> list[Positions]:
        """Return the input index for each [output index, kernel offset], for each spatial axis."""
        shapes = x.shape[2:], self.use.shape[2:]
        if self.use.op_type == "ConvTranspose":
            axes = read_transposed_window_axes(self.node, *shapes)
            return [axis.compute_output_indexes() for axis in axes]
        return [axis.compute_input_indexes() for axis in read_window_axes(self.node, *shapes)]
