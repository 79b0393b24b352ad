"""The steps of a program: each is a kernel, its arguments, and a count of work units."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from billhook.arrays import Array, ceil_divide
from billhook.compiler.errors import UnsupportedShapeError
from billhook.compiler.schedule.layout import Buffer, View
from billhook.compiler.step_metadata import StepMetadata
from billhook.compiler.symbolic import estimate, get_example, get_upper_bound, is_static, minimum
from billhook.kernels.expression import Access, Operand, Term
from billhook.kernels.jit import Kernel
from billhook.kernels.loop_nest import INT8_PER_WORD, LoopAxis, LoopNest, OperandDescriptor

type Word = int | Address | Array | Kernel | KernelChoice | GeneratedTable | list[Word]
"""A 64-bit argument: a number, or something that stands for its address. A list is a record."""

# A gather's offsets have 32 bits, and it has up to 64 lanes.
MAX_LANE_STRIDE = 1 << 25
_LONG_LATENCY_OPERATIONS = ("exp", "erf", "tanh", "sigmoid", "log", "log1p", "sin", "cos")


@dataclass(frozen=True)
class Address:
    """A position in a buffer, in bytes."""

    buffer: Buffer
    offset: int = 0
    is_exact: bool = False
    """Whether a `KernelStep` accesses only the tensor's elements, and no padding."""


@dataclass(frozen=True)
class KernelChoice:
    """The kernel `kernels[index]`, where `index` depends on the input sizes."""

    index: int
    kernels: tuple[Kernel, ...]


@dataclass(frozen=True)
class GeneratedTable:
    """Memory that `kernel(arguments, address)` fills whenever the input sizes change."""

    kernel: Kernel
    arguments: tuple[int, ...]
    byte_count: int


def choose_kernel(index: int, make_kernel: Callable[[int], Kernel]) -> Kernel | KernelChoice:
    """Return `make_kernel(index)`, or all its candidates if `index`, from 0 up, is symbolic."""
    if is_static(index):
        return make_kernel(index)
    return KernelChoice(index, tuple(map(make_kernel, range(get_upper_bound(index) + 1))))


@dataclass(frozen=True)
class AccessPattern:
    """How a step traverses a buffer: an `OperandDescriptor`, and a stride for each loop axis."""

    start: Address
    strides: tuple[int, ...]
    int8x4_stride: int = 0
    take_stride: int = 0
    take_size: int = 0
    partition_stride: int = 0


@dataclass(frozen=True)
class Step:
    """A loop nest. `accesses` are its operands, its result, and a GEMM's inputs and weights."""

    kernel: LoopNest
    axes: tuple[LoopAxis[int], ...]
    accesses: tuple[AccessPattern, ...]
    metadata: StepMetadata
    gemm_arguments: tuple[Word, ...] = ()
    min_vector_extent: int = 0
    """If the vector axis is shorter than this, the kernel runs with `narrow_width` lanes."""
    narrow_width: int = 0
    limit: Address | None = None
    """Of the int32 at which the kernel's `limited_axis` ends."""

    @property
    def unit_count(self) -> int:
        return math.prod(axis.partition_count for axis in self.axes)

    @property
    def buffers(self) -> list[Buffer]:
        """All that the step reads or writes."""
        addresses = [*(access.start for access in self.accesses), self.limit]
        return [address.buffer for address in addresses if address]

    def select_kernel(self) -> Kernel | KernelChoice:
        """Return the variant of `kernel` for the extent of the vector axis."""
        if not self.min_vector_extent:
            return self.kernel
        variants = (self.kernel, replace(self.kernel, width=self.narrow_width))
        extent = self.axes[self.kernel.vector_axis].extent
        return choose_kernel(extent < self.min_vector_extent, variants.__getitem__)

    def build_arguments(self, fault: Address) -> list[Word]:
        """Return the kernel's argument record. `fault` is the byte that a bad index sets."""
        words: list[Word] = [fault, *(word for axis in self.axes for word in axis)]
        words += [self.limit] if self.limit else []
        for access in self.accesses:
            descriptor: OperandDescriptor[Word] = OperandDescriptor(
                access.start,
                access.int8x4_stride,
                access.take_stride,
                access.take_size,
                access.partition_stride,
            )
            words += [*descriptor, *access.strides]
        return [*words, *self.gemm_arguments]

    def limit_axis(self, extent: int, result_stride: int, limit: Address) -> Step:
        """Return the step with its loop of `extent` and `result_stride` ending at `limit`."""
        strides = self.accesses[len(self.kernel.operands)].strides
        for index, (axis, stride) in enumerate(zip(self.axes, strides, strict=True)):
            if axis.extent == extent and stride == result_stride:
                return replace(self, kernel=replace(self.kernel, limited_axis=index), limit=limit)
        return self


@dataclass(frozen=True)
class KernelStep:
    """A kernel with an argument record of its own. The layouts of its buffers are fixed."""

    kernel: Kernel
    arguments: Sequence[Word]
    unit_count: int
    metadata: StepMetadata

    @property
    def buffers(self) -> list[Buffer]:
        """All that the step reads or writes."""
        return [word.buffer for word in self.arguments if isinstance(word, Address)]

    def select_kernel(self) -> Kernel:
        """Return the kernel, which serves all sizes."""
        return self.kernel

    def build_arguments(self, fault: Address) -> list[Word]:
        """Return the argument record. These kernels have no index that could set `fault`."""
        return list(self.arguments)

    def replace_buffers(self, aliases: Mapping[Buffer, Buffer]) -> KernelStep:
        """Return the step with each buffer in `aliases` replaced."""
        arguments = [
            replace(x, buffer=aliases.get(x.buffer, x.buffer)) if isinstance(x, Address) else x
            for x in self.arguments
        ]
        return replace(self, arguments=arguments)


@dataclass(frozen=True)
class KernelOperand:
    """An operand, as a view with the shape of the loop nest."""

    view: View
    take_stride: int = 0
    take_size: int = 0
    int8x4_stride: int = 0

    def group_int8x4(self, axis: int) -> KernelOperand:
        """Return the operand of a nest that handles four elements of `axis` per iteration."""
        every_fourth = (slice(None),) * axis + (slice(None, None, INT8_PER_WORD),)
        view = self.view.transform(lambda array: array[every_fourth])
        return replace(self, view=view, int8x4_stride=self.view.strides[axis])

    def describe(self, strides: Sequence[int], vector_axis: int) -> Operand:
        """Return the type and kind of access that the kernel is generated for."""
        stride, array = strides[vector_axis], self.view.array
        access: Access = "strided"
        if stride == array.itemsize:
            access = "contiguous"
        elif not stride:
            access = "broadcast" if any(strides) or self.int8x4_stride else "uniform"
        elif abs(stride) >= MAX_LANE_STRIDE:
            raise UnsupportedShapeError(
                f"A stride of {get_example(stride)} bytes exceeds the limit of {MAX_LANE_STRIDE}."
            )
        return Operand(array.dtype.name, access)

    def build_access_pattern(self, strides: Sequence[int]) -> AccessPattern:
        """Return the traversal of this operand with `strides` along the loop axes."""
        start = Address(self.view.buffer, self.view.offset)
        return AccessPattern(
            start, tuple(strides), self.int8x4_stride, self.take_stride, self.take_size
        )


@dataclass(frozen=True)
class FusedExpression:
    """What a loop nest computes for each element, and the operands that its terms load."""

    terms: tuple[Term, ...]
    operands: tuple[KernelOperand, ...]

    @property
    def is_latency_bound(self) -> bool:
        """Whether it has a long dependency chain, which more lanes per iteration would hide."""
        return any(term.operation in _LONG_LATENCY_OPERATIONS for term in self.terms)


def partition_axes(
    extents: Sequence[int],
    alignments: Sequence[int],
    partition_counts: Sequence[int],
    outer_axis: int,
) -> tuple[LoopAxis[int], ...]:
    """Number the work units so that consecutive ones share their partition of `outer_axis`.

    If that is always the columns, a thread keeps the same pixels or tokens from step to step.
    """
    inner_counts = [1 if axis == outer_axis else n for axis, n in enumerate(partition_counts)]
    periods = [
        math.prod(inner_counts[0 if axis == outer_axis else axis + 1 :])
        for axis in range(len(extents))
    ]
    fields = zip(extents, alignments, partition_counts, periods, strict=True)
    return tuple(itertools.starmap(LoopAxis, fields))


def get_partition_bounds(axis: LoopAxis[int]) -> list[int]:
    """Return the start of each partition of a static `axis`, and then its extent."""
    block_count, count = ceil_divide(axis.extent, axis.alignment), axis.partition_count
    return [*(index * block_count // count * axis.alignment for index in range(count)), axis.extent]


def compute_max_partition_size(axis: LoopAxis[int]) -> int:
    """Return a bound on the extent of any partition of `axis`."""
    block_count = ceil_divide(ceil_divide(axis.extent, axis.alignment), axis.partition_count)
    return minimum(block_count * axis.alignment, axis.extent)


def build_kernel_table(
    axis: LoopAxis[int], width_step: int, make_kernel: Callable[[int], Kernel | KernelChoice]
) -> list[Word]:
    """Return the table whose entry `(width - 1) // width_step` is `make_kernel(width)`.

    It covers the widths that the partitions of `axis` can have.
    """
    length = get_upper_bound(ceil_divide(compute_max_partition_size(axis), width_step))
    used_indexes: Sequence[int] | set[int] = range(length)
    if is_static(*axis[:3]):
        bounds = itertools.pairwise(get_partition_bounds(axis))
        used_indexes = {(stop - start - 1) // width_step for start, stop in bounds}
    return [make_kernel((i + 1) * width_step) if i in used_indexes else 0 for i in range(length)]


@dataclass(frozen=True)
class StepSchedule:
    """The steps of a program in execution order, and the views of its inputs and outputs."""

    steps: list[Step | KernelStep]
    inputs: dict[str, View]
    outputs: dict[str, View]

    @property
    def external_buffers(self) -> set[Buffer]:
        """The buffers whose layout the caller relies on."""
        return {view.buffer for view in (*self.inputs.values(), *self.outputs.values())}


def format_steps(schedule: StepSchedule) -> str:
    """Return one line for each step: its kernel, loop extents, work units and ONNX nodes."""
    return "\n".join(
        f"{index}: {step.metadata.kernel} "
        f"{[estimate(axis.extent) for axis in getattr(step, 'axes', ())]} "
        f"units={estimate(step.unit_count)} nodes={[node.name for node in step.metadata.nodes]}"
        for index, step in enumerate(schedule.steps)
    )
