"""Steps for the primitives that have a kernel of their own instead of a fused loop nest."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from billhook.arrays import Array, ceil_divide
from billhook.compiler import ir as op
from billhook.compiler.ir import Tensor
from billhook.compiler.packed_weights import PackedWeights
from billhook.compiler.schedule.layout import Layout, View, allocate_view, make_row_major_layout
from billhook.compiler.schedule.steps import Address, KernelStep, Word
from billhook.compiler.step_metadata import StepMetadata
from billhook.compiler.symbolic import estimate, maximum
from billhook.kernels.attention import VECTORS_PER_UNIT, AttentionKernel, AttentionSizes
from billhook.kernels.attention_tile import HeadSignature
from billhook.kernels.expression import Operand
from billhook.kernels.jit import Kernel
from billhook.kernels.recurrence import (
    MAX_SAMPLES_PER_UNIT,
    SAMPLES_PER_GROUP,
    RecurrenceArguments,
    RecurrenceKernel,
)
from billhook.kernels.recurrent_weights import (
    pack_dense_weights,
    pack_sparse_weights,
    supports_sparse_weights,
)
from billhook.kernels.scan import CumulativeSumKernel, RowArguments, TopKKernel
from billhook.kernels.target import CpuTarget

SCAN_ELEMENTS_PER_UNIT = 8192
# For 1, 2 and more samples in a work unit, the density under which sparse weights are faster.
RECURRENT_BREAK_EVEN_DENSITIES = (0.32, 0.22, 0.13)

_recurrent_weights: WeakKeyDictionary[PackedWeights, dict[bool, Array]] = WeakKeyDictionary()


@dataclass(frozen=True)
class StandaloneScheduler:
    """`get_view` returns a tensor's view, and `copy_to_layout` a shared copy in another layout."""

    target: CpuTarget
    thread_count: int
    get_view: Callable[[Tensor], View]
    copy_to_layout: Callable[[Tensor, Layout], View]

    def build_step(self, tensor: Tensor) -> tuple[KernelStep, View]:
        """Return the step that computes `tensor`, and the view of its result."""
        match tensor.op:
            case op.Attention():
                return self._build_attention_step(tensor, tensor.op)
            case op.Recurrence():
                return self._build_recurrence_step(tensor, tensor.op)
            case op.TopK(selects_largest=selects_largest):
                kernel = TopKKernel(tensor.inputs[0].dtype, selects_largest)
                return self._build_scan_step(tensor, kernel, "top-k")
        return self._build_scan_step(tensor, CumulativeSumKernel(tensor.dtype), "cumulative sum")

    def _get_row_major_address(self, tensor: Tensor) -> Address:
        view, layout = self.get_view(tensor), make_row_major_layout(tensor.rank)
        if view.strides != allocate_view(tensor.shape, tensor.dtype, layout).strides:
            view = self.copy_to_layout(tensor, layout)
        return Address(view.buffer, view.offset)

    def _build_scan_step(
        self, tensor: Tensor, kernel: Kernel, name: str
    ) -> tuple[KernelStep, View]:
        [source] = tensor.inputs
        result = allocate_view(tensor.shape, tensor.dtype, make_row_major_layout(tensor.rank))
        row_count = math.prod(tensor.shape[:-1])
        rows_per_unit = maximum(1, SCAN_ELEMENTS_PER_UNIT // source.shape[-1])
        arguments: RowArguments[Word] = RowArguments(
            self._get_row_major_address(source),
            Address(result.buffer),
            row_count,
            rows_per_unit,
            source.shape[-1],
            tensor.shape[-1],
        )
        unit_count = ceil_divide(row_count, rows_per_unit)
        return KernelStep(kernel, arguments, unit_count, _describe_step(tensor, name)), result

    def _build_recurrence_step(
        self, tensor: Tensor, primitive: op.Recurrence
    ) -> tuple[KernelStep, View]:
        time_count, batch_size = tensor.inputs[0].shape[:2]
        direction_count, hidden_size = tensor.shape[1], tensor.shape[-1]
        result = allocate_view(tensor.shape, tensor.dtype, make_row_major_layout(tensor.rank))
        units_per_direction = ceil_divide(self.thread_count, direction_count)
        round_count = ceil_divide(batch_size, units_per_direction * MAX_SAMPLES_PER_UNIT)
        unit_size = ceil_divide(batch_size, units_per_direction * round_count)
        weights, is_sparse = self._select_recurrent_weights(primitive.weights, estimate(unit_size))
        projections, bias, states, lengths = map(self._get_row_major_address, tensor.inputs)
        arguments: RecurrenceArguments[Word] = RecurrenceArguments(
            projections,
            weights,
            weights.strides[1],
            bias,
            states,
            lengths,
            Address(result.buffer),
            time_count,
            batch_size,
            unit_size,
        )
        kernel = RecurrenceKernel(primitive.cell, primitive.direction, hidden_size, is_sparse)
        unit_count = direction_count * ceil_divide(batch_size, unit_size)
        metadata = _describe_step(tensor, "sparse recurrent" if is_sparse else "recurrent")
        return KernelStep(kernel, arguments, unit_count, metadata), result

    def _select_recurrent_weights(
        self, weights: PackedWeights, sample_count: int
    ) -> tuple[Array, bool]:
        """Return the faster format for `sample_count` samples, and whether it is sparse."""
        max_density = RECURRENT_BREAK_EVEN_DENSITIES[min(sample_count, SAMPLES_PER_GROUP) - 1]
        density = float(np.mean(weights.matrix != 0))
        is_sparse = supports_sparse_weights(self.target) and density < max_density
        formats = _recurrent_weights.setdefault(weights, {})
        if is_sparse not in formats:
            pack = pack_sparse_weights if is_sparse else pack_dense_weights
            formats[is_sparse] = pack(weights.matrix, self.target.lane_count)
        return formats[is_sparse], is_sparse

    def _build_attention_step(
        self, tensor: Tensor, primitive: op.Attention
    ) -> tuple[KernelStep, View]:
        queries, keys, values, *operands = tensor.inputs
        spans = self._get_row_major_address(operands.pop()) if primitive.has_packed_keys else 0
        *batch_shape, query_count, value_size = tensor.shape
        key_count, key_size = keys.shape[-2:]
        result = allocate_view(tensor.shape, tensor.dtype, _make_head_layout(tensor.rank))
        matrices = [
            self._get_head_view(queries, primitive.has_packed_queries),
            self._get_head_view(keys, primitive.has_packed_keys),
            self._get_head_view(values, primitive.has_packed_keys),
            result,
        ]
        score_views = [self._get_score_view(operand) for operand in operands]
        signature = HeadSignature(
            key_size,
            value_size,
            primitive.query_scale,
            primitive.score_terms,
            tuple(
                Operand(view.array.dtype.name, "contiguous" if view.strides[-2] else "broadcast")
                for view in score_views
            ),
            query_count == 1 or matrices[0].strides[-2] == result.array.itemsize,
            primitive.has_mask,
            primitive.zeroes_nan_rows,
        )
        has_vector_rows = all(
            view.strides[-1] == view.array.itemsize
            and view.array.shape[-1] % self.target.lane_count == 0
            for view in matrices[1:3]
        )
        is_single_query = query_count == 1 and has_vector_rows and not primitive.has_packed_queries
        kernel = AttentionKernel(
            len(batch_shape),
            signature,
            primitive.has_packed_queries,
            primitive.has_packed_keys,
            is_single_query,
        )
        units_per_head = ceil_divide(query_count, VECTORS_PER_UNIT * self.target.lane_count)
        group_size = batch_shape[-1] // keys.shape[-3] if batch_shape else 1
        sizes: AttentionSizes[Word] = AttentionSizes(
            query_count, key_count, units_per_head, group_size, spans
        )
        arguments = [*sizes, *batch_shape]
        for index, view in enumerate([*matrices, *score_views]):
            is_exact = 0 < index < len(matrices)
            arguments += [Address(view.buffer, view.offset, is_exact), *view.strides]
        unit_count = math.prod(batch_shape) * units_per_head
        metadata = _describe_step(tensor, "attention")
        return KernelStep(kernel, arguments, unit_count, metadata), result

    def _get_head_view(self, tensor: Tensor, is_packed: bool) -> View:
        """A packed tensor's batch and token axes must be addressable as one."""
        view = self.get_view(tensor)
        if not is_packed or tensor.shape[0] == 1:
            return view
        if view.strides[0] == view.strides[-2] * tensor.shape[-2]:
            return view
        return self.copy_to_layout(tensor, _make_head_layout(tensor.rank))

    def _get_score_view(self, tensor: Tensor) -> View:
        """Return a score operand that is contiguous or constant along the queries."""
        view = self.get_view(tensor)
        if view.strides[-2] in (0, view.array.itemsize):
            return view
        *batch_axes, query_axis, key_axis = range(tensor.rank)
        return self.copy_to_layout(tensor, Layout((*batch_axes, key_axis, query_axis), key_axis))


def _make_head_layout(rank: int) -> Layout:
    """Order [batch, heads, tokens, size] so that merging the heads gives a feature-major view."""
    *batch_axes, token_axis, feature_axis = range(rank)
    order = (*batch_axes[1:], feature_axis, *batch_axes[:1], token_axis)
    return Layout(order, len(batch_axes[1:]) + 1)


def _describe_step(tensor: Tensor, kernel_name: str) -> StepMetadata:
    return StepMetadata((tensor.node,) if tensor.node else (), kernel_name)
