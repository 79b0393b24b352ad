"""Turns fused tensors into steps: assigns layouts, and inserts copies where two disagree."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from billhook.compiler import ir as op
from billhook.compiler.errors import UnsupportedShapeError
from billhook.compiler.ir import Shape, Tensor
from billhook.compiler.passes.fusion import Fusion, FusionGroup
from billhook.compiler.schedule.concat import ConcatPlacement
from billhook.compiler.schedule.elementwise import ElementwiseScheduler
from billhook.compiler.schedule.expressions import build_expression, build_step_metadata
from billhook.compiler.schedule.gemm import NARROW_COLUMNS, GemmScheduler
from billhook.compiler.schedule.gemm_plan import GemmPlan
from billhook.compiler.schedule.layout import (
    Layout,
    View,
    allocate_view,
    copy_constant_view,
    make_constant_view,
    make_feature_major_layout,
    make_row_major_layout,
    make_sizes_view,
)
from billhook.compiler.schedule.standalone import StandaloneScheduler
from billhook.compiler.schedule.steps import (
    Address,
    FusedExpression,
    KernelOperand,
    Step,
    StepSchedule,
)
from billhook.compiler.symbolic import estimate, is_static
from billhook.kernels.expression import STORED_TYPES, Term
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import choose_dense_tiling
from billhook.kernels.weight_format import LANE_BYTES

# A GEMM reads columns this many lanes apart in place, as in a channels-last RGB image.
MAX_COLUMN_STRIDE = 4
# Indirection tables hold 32-bit offsets in lanes.
MAX_INPUT_BYTES = LANE_BYTES << 31


def schedule_steps(
    fusion: Fusion, outputs: Mapping[str, Tensor], target: CpuTarget, thread_count: int
) -> StepSchedule:
    """Return a step for each group of `fusion`, and the copies between their layouts."""
    scheduler = _StepScheduler(fusion, target, thread_count)
    for tensor in fusion.tensors:
        scheduler.add_tensor(tensor)
    for name, tensor in outputs.items():
        scheduler.add_output(name, tensor)
    steps = map(scheduler.placement.relocate_step, scheduler.schedule.steps)
    return replace(scheduler.schedule, steps=list(steps))


class _StepScheduler:
    def __init__(self, fusion: Fusion, target: CpuTarget, thread_count: int) -> None:
        self.schedule = StepSchedule([], {}, {})
        self.placement = ConcatPlacement()
        self._elementwise = ElementwiseScheduler(choose_dense_tiling(target), thread_count)
        self._gemm = GemmScheduler(target, thread_count)
        self._fusion = fusion
        self._views: dict[Tensor, View] = {}
        self._copies: dict[tuple[Tensor, Shape, Layout], View] = {}
        self._standalone = StandaloneScheduler(
            target, thread_count, self._views.__getitem__, self._copy_to_layout
        )

    def add_tensor(self, tensor: Tensor) -> None:
        if not tensor.size:
            raise UnsupportedShapeError(f"The engine does not compile the empty tensor {tensor}.")
        group = self._fusion.groups.get(tensor)
        if isinstance(tensor.op, op.StandaloneOp):
            step, self._views[tensor] = self._standalone.build_step(tensor)
            self.schedule.steps.append(step)
        elif group is None:
            self._views[tensor] = self._schedule_movement(tensor)
        elif group.root is tensor:
            schedule_group = self._schedule_gemm if group.gemm else self._schedule_elementwise
            self._views[tensor] = schedule_group(group)
            self.placement.add_movable(self._views[tensor])
            if tensor.token_limit:
                self._limit_last_step(tensor.token_limit, self._views[tensor])

    def _limit_last_step(self, limit: op.TokenLimit, result: View) -> None:
        step, spans = self.schedule.steps[-1], self._views[limit.spans]
        assert isinstance(step, Step)
        address, stride = Address(spans.buffer, spans.offset), result.strides[limit.axis]
        self.schedule.steps[-1] = step.limit_axis(limit.column_count, stride, address)

    def add_output(self, name: str, tensor: Tensor) -> None:
        if tensor.dtype not in STORED_TYPES:
            raise UnsupportedShapeError(f"The engine has no kernels for {tensor.dtype}.")
        output = allocate_view(tensor.shape, tensor.dtype, make_row_major_layout(tensor.rank))
        self._add_copy(self._views[tensor], output, None)
        self.schedule.outputs[name] = output

    def _schedule_movement(self, tensor: Tensor) -> View:
        """Return the view of a primitive that computes nothing."""
        views = [self._views[source] for source in tensor.inputs]
        match tensor.op:
            case op.Input(name):
                view = allocate_view(tensor.shape, tensor.dtype, make_row_major_layout(tensor.rank))
                if view.buffer.byte_count >= MAX_INPUT_BYTES:
                    raise UnsupportedShapeError(
                        f"The input {name} exceeds {MAX_INPUT_BYTES} bytes."
                    )
                return self.schedule.inputs.setdefault(name, view)
            case op.Constant():
                return make_constant_view(tensor.op.padded_array)
            case op.Sizes(values):
                return make_sizes_view(values)
            case op.Transpose(order):
                return views[0].transform(lambda array: array.transpose(order))
            case op.Slice():
                return views[0].transform(tensor.op.apply)
            case op.Expand():
                return views[0].broadcast(tensor.shape)
            case op.Concat(axis):
                return self._schedule_concat(tensor, views, axis)
        if reshaped := views[0].try_reshape(tensor.shape):
            return reshaped
        source = tensor.inputs[0]
        copy = self._copy_to_layout(source, make_row_major_layout(source.rank))
        reshaped = copy.try_reshape(tensor.shape)
        assert reshaped is not None
        return reshaped

    def _schedule_concat(self, tensor: Tensor, parts: list[View], axis: int) -> View:
        largest = max(
            parts,
            key=lambda part: (not part.buffer.constant, estimate(part.distinct_element_count)),
        )
        result, start = allocate_view(tensor.shape, tensor.dtype, largest.infer_layout()), 0
        self.placement.add_movable(result)
        for part in self.placement.merge_adjacent_parts(parts, axis):
            offset = start * result.array.strides[axis]
            array = replace(result.array, shape=part.array.shape, offset=offset)
            if not self.placement.try_move(part, destination := View(result.buffer, array)):
                self._add_copy(part, destination, tensor)
            start += part.array.shape[axis]
        return result

    def _add_copy(self, source: View, destination: View, tensor: Tensor | None) -> None:
        shape, order = destination.array.shape, destination.infer_layout().order
        load = Term("load", destination.array.dtype.name, operand=0)
        expression = FusedExpression((load,), (KernelOperand(source.broadcast(shape)),))
        members = [tensor] if tensor and isinstance(tensor.op, op.Concat) else []
        metadata = build_step_metadata(members, "copy")
        step = self._elementwise.build_step(expression, destination, shape, order, metadata)
        self.schedule.steps.append(step)

    def _copy_to_layout(self, tensor: Tensor, layout: Layout, shape: Shape | None = None) -> View:
        """Return a copy in `layout`, broadcast to `shape`. All consumers that need it share it."""
        shape = tensor.shape if shape is None else shape
        if (tensor, shape, layout) not in self._copies:
            if tensor.value is not None and is_static(*shape):
                copy = copy_constant_view(tensor.value, shape, layout)
            else:
                copy = allocate_view(shape, tensor.dtype, layout)
                self._add_copy(self._views[tensor], copy, tensor)
            self._copies[tensor, shape, layout] = copy
        return self._copies[tensor, shape, layout]

    def _schedule_elementwise(self, group: FusionGroup) -> View:
        root, shape = group.root, group.shape
        expression = build_expression(group, self._views, lambda x: self._views[x].broadcast(shape))
        if isinstance(root.op, op.PackInt8x4):
            layout, shape = make_feature_major_layout(root.rank, root.op.axis), root.shape
            operands = tuple(x.group_int8x4(root.op.axis) for x in expression.operands)
            expression = replace(expression, operands=operands)
        else:
            layout = self._choose_layout([operand.view for operand in expression.operands])
        result = allocate_view(root.shape, root.dtype, layout)
        kernel_name = "reduction" if group.reduced_axes else "elementwise"
        metadata = build_step_metadata(group.members, kernel_name)
        self.schedule.steps.append(
            self._elementwise.build_step(
                expression, result, shape, layout.order, metadata, group.reduced_axes
            )
        )
        return result

    def _choose_layout(self, operands: list[View]) -> Layout:
        """Follow the largest operand. Among equals, prefer one that an earlier step computed."""
        inputs = [view.buffer for view in self.schedule.inputs.values()]
        largest = max(
            operands,
            key=lambda view: (
                estimate(view.distinct_element_count),
                not view.buffer.constant,
                view.buffer not in inputs,
            ),
        )
        if largest.distinct_element_count == largest.array.size:
            return largest.infer_layout()
        return make_row_major_layout(largest.array.ndim)

    def _schedule_gemm(self, group: FusionGroup) -> View:
        assert group.gemm is not None
        gemm, root = group.gemm, group.root
        if isinstance(gemm.op, op.BatchMatMul):
            plan, order, layout = self._plan_batch_matmul(gemm, root)
            column_axes = order[-1:]
        else:
            assert isinstance(gemm.op, op.WeightGemm | op.ChannelwiseWindow)
            x = self._get_gemm_input(gemm.inputs[0], gemm.op.axis)
            if isinstance(gemm.op, op.WeightGemm):
                plan = self._gemm.plan_weight_gemm(gemm.op, x)
                if gemm.op.prologue:
                    plan = replace(plan, parameters=self._get_row_major_matrix(gemm.inputs[1]))
            else:
                weights = self._views[gemm.inputs[1]] if gemm.inputs[1:] else None
                plan = self._gemm.plan_channelwise(gemm.op, x, weights)
            layout = make_feature_major_layout(gemm.rank, gemm.op.axis)
            order, column_axes = layout.order, layout.order[1:]

        def convert_to_matrix(view: View, shape: Shape = plan.shape) -> View | None:
            return view.transform(lambda array: array.transpose(order)).try_reshape(shape)

        result = allocate_view(root.shape, root.dtype, layout)
        matrix = convert_to_matrix(result, (*plan.shape[:-2], -1, plan.shape[-1]))
        assert matrix is not None
        epilogue = build_expression(
            group,
            self._views,
            lambda x: self._get_epilogue_operand(x, gemm, layout, column_axes, convert_to_matrix),
        )
        metadata = build_step_metadata(group.members, plan.kernel_name, gemm)
        self.schedule.steps.append(self._gemm.build_step(plan, epilogue, matrix, metadata))
        return result

    def _get_row_major_matrix(self, tensor: Tensor) -> View:
        view = self._views[tensor]
        if (
            view.strides
            == allocate_view(tensor.shape, tensor.dtype, make_row_major_layout(2)).strides
        ):
            return view
        return self._copy_to_layout(tensor, make_row_major_layout(2))

    def _get_epilogue_operand(
        self,
        tensor: Tensor,
        gemm: Tensor,
        layout: Layout,
        column_axes: Shape,
        convert_to_matrix: Callable[[View], View | None],
    ) -> View:
        """Return `tensor` with the axes of the GEMM, and contiguous or broadcast columns."""
        # The accumulators have no buffer, so a constant stands in for them.
        view = (
            make_constant_view(np.zeros((), gemm.dtype)) if tensor is gemm else self._views[tensor]
        )
        matrix = convert_to_matrix(view.broadcast(gemm.shape))
        if matrix is None or not (
            estimate(matrix.array.shape[-1]) <= NARROW_COLUMNS
            or matrix.strides[-1] in (0, matrix.array.itemsize)
        ):
            sizes = (1,) * (gemm.rank - tensor.rank) + tensor.shape
            shape = tuple(gemm.shape[a] if a in column_axes else n for a, n in enumerate(sizes))
            copy = self._copy_to_layout(tensor, layout, shape)
            matrix = convert_to_matrix(copy.broadcast(gemm.shape))
        assert matrix is not None
        return matrix

    def _get_gemm_input(self, tensor: Tensor, channel_axis: int) -> View:
        """Return `tensor` in place if its columns are few or close, else a feature-major copy."""
        view = self._views[tensor]
        strides = [estimate(s) for axis, s in enumerate(view.strides) if axis != channel_axis and s]
        is_narrow = estimate(tensor.size) <= NARROW_COLUMNS * estimate(tensor.shape[channel_axis])
        if is_narrow or (strides and 0 < strides[-1] <= MAX_COLUMN_STRIDE * LANE_BYTES):
            return view
        return self._copy_to_layout(tensor, make_feature_major_layout(tensor.rank, channel_axis))

    def _plan_batch_matmul(self, gemm: Tensor, root: Tensor) -> tuple[GemmPlan, Shape, Layout]:
        """Return the plan, the order of the result's axes within it, and the result's layout."""
        left, right = (self._views[tensor] for tensor in gemm.inputs)
        *leading_axes, row_axis, column_axis = range(gemm.rank)
        row_count, column_count = map(estimate, gemm.shape[-2:])
        has_contiguous_rows = left.strides[-2] == LANE_BYTES and row_count > NARROW_COLUMNS
        has_contiguous_columns = right.strides[-1] == LANE_BYTES
        is_transposed = has_contiguous_rows or (
            not has_contiguous_columns and row_count >= column_count
        )
        if is_transposed:
            row_axis, column_axis = column_axis, row_axis
        order = (*leading_axes, row_axis, column_axis)
        layout = Layout(order, gemm.rank - 1)
        if is_transposed:
            if not has_contiguous_rows and row_count > NARROW_COLUMNS:
                left = self._copy_to_layout(gemm.inputs[0], layout)
            left, right = (view.transform(lambda array: array.mT) for view in (right, left))
        elif not has_contiguous_columns and column_count > NARROW_COLUMNS:
            right = self._copy_to_layout(gemm.inputs[1], layout)
        if leading_axes and any(isinstance(x.op, op.ViewOp) for x in self._fusion.consumers[root]):
            # Heads are about to be merged into features, which is free if the batch is inside.
            batch_axis, *head_axes = leading_axes
            layout = Layout((*head_axes, row_axis, batch_axis, column_axis), gemm.rank - 2)
        return self._gemm.plan_batch_matmul(left, right), order, layout
