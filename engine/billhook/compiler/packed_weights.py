"""A layer's weights, packed on first use and shared by the programs for all shapes."""

from functools import cached_property

import numpy as np

from billhook.arrays import Array
from billhook.kernels.gemm_cost import SparseEstimate, estimate_sparse_kernel
from billhook.kernels.packing import DenseWeights, SparseWeights, pack_dense, pack_sparse
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import (
    choose_dense_tiling,
    choose_winograd_tiling,
)
from billhook.kernels.weight_format import get_weight_format
from billhook.kernels.winograd_transforms import transform_weights

_SAMPLED_ROW_COUNT = 64


class PackedWeights:
    """`matrix`, from `WeightFormat.pack_filters`, and its packed forms for `target`."""

    def __init__(self, matrix: Array, target: CpuTarget) -> None:
        self.matrix, self._target = matrix, target
        self.format = get_weight_format(matrix)
        self.input_offset = self.format.get_input_offset(target)
        self._sparse: dict[int, SparseWeights] = {}
        self._winograd: dict[int, DenseWeights] = {}
        self._transposed: PackedWeights | None = None

    @cached_property
    def sparse_estimate(self) -> SparseEstimate:
        """The fastest sparse tiling and its cost, from a sample of the rows."""
        row_step = max(1, self.matrix.shape[1] // _SAMPLED_ROW_COUNT) | 1
        return estimate_sparse_kernel(self.matrix[:, ::row_step], self._target)

    @cached_property
    def is_fixed_point(self) -> bool:
        """Whether all weights are multiples of 2**-8, so that sums over integers can be exact."""
        return all(not np.fmod(row, 2.0**-8).any() for group in self.matrix for row in group)

    @cached_property
    def max_sum(self) -> int:
        """The largest magnitude of a row of int8 weights times any uint8 inputs."""
        magnitudes = np.abs(self.matrix.view(np.int8), dtype=np.int16).sum(-1).ravel()
        return 255 * int(np.max(magnitudes + np.abs(self.row_sums))) // 2

    @cached_property
    def row_sums(self) -> Array:
        """The sum of each row's int8 weights, for the zero-point correction."""
        return np.ravel(self.matrix.view(np.int8).sum(-1, dtype=np.int32))

    @cached_property
    def dense(self) -> DenseWeights:
        """The weights of the dense kernel."""
        return pack_dense(self.matrix, choose_dense_tiling(self._target))

    def get_sparse(self, chunk_rows: int) -> SparseWeights:
        """Return the weights of the sparse kernel, in chunks of `chunk_rows` rows."""
        if chunk_rows not in self._sparse:
            tiling = self.sparse_estimate.tiling
            self._sparse[chunk_rows] = pack_sparse(self.matrix, chunk_rows, tiling)
        return self._sparse[chunk_rows]

    def get_winograd(self, patch_size: int) -> DenseWeights:
        """Return the weights of Winograd's F(`patch_size`, 3), one group for each plane."""
        if patch_size not in self._winograd:
            planes = transform_weights(self.matrix, patch_size)
            self._winograd[patch_size] = pack_dense(planes, choose_winograd_tiling(self._target))
        return self._winograd[patch_size]

    def get_transposed(self, tap_count: int) -> PackedWeights:
        """Return the weights of the backward pass: rows and channels swapped, taps reversed."""
        if self._transposed is None:
            group_count, row_count, _ = self.matrix.shape
            filters = self.matrix.reshape(group_count, row_count, -1, tap_count)
            matrix = (
                filters[..., ::-1].swapaxes(1, 2).reshape(group_count, -1, row_count * tap_count)
            )
            self._transposed = PackedWeights(matrix, self._target)
        return self._transposed
