"""The tensor IR: the primitives that ONNX operators are lowered to. Sizes may be symbolic."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx_ir as ir

from billhook.arrays import Array
from billhook.compiler.packed_weights import PackedWeights
from billhook.compiler.strided_array import StridedArray
from billhook.compiler.symbolic import estimate
from billhook.kernels.depthwise import WindowKind
from billhook.kernels.expression import Term
from billhook.kernels.memory import copy_padded
from billhook.kernels.recurrence import Cell, Direction
from billhook.kernels.window import WindowAxis

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    """An input of the program."""

    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that is known at compile time."""

    array: Array

    @cached_property
    def padded_array(self) -> Array:
        """A copy that kernels may read past the ends of."""
        return copy_padded(self.array)


@dataclass(frozen=True, eq=False)
class Sizes:
    """A small int64 tensor that follows from the input shapes: an object array of sizes."""

    values: Array


@dataclass(frozen=True)
class Elementwise:
    """An elementwise operation of `kernels.expression`. Its inputs broadcast."""

    operation: str


@dataclass(frozen=True)
class Reduce:
    """The reduced axes stay, with size 1."""

    operation: str
    axes: Shape


@dataclass(frozen=True)
class Take:
    """Inputs: a table, and indexes shaped to broadcast against the result."""

    axis: int


@dataclass(frozen=True)
class Reshape:
    """The same elements in row-major order, in the tensor's shape."""


@dataclass(frozen=True)
class Transpose:
    """Axis `i` of the result is axis `order[i]` of the input."""

    order: Shape


@dataclass(frozen=True)
class Slice:
    """The indexes `part` of `axis`, with Python's semantics."""

    axis: int
    part: slice

    def apply[T: (Array, StridedArray)](self, array: T) -> T:
        """Return this slice of `array`."""
        return array[(slice(None),) * self.axis + (self.part,)]


@dataclass(frozen=True)
class Expand:
    """The input broadcast to the tensor's shape."""


@dataclass(frozen=True)
class Concat:
    """The inputs joined along `axis`."""

    axis: int


@dataclass(frozen=True)
class PackInt8x4:
    """Each four consecutive bytes along `axis`, packed into one int32."""

    axis: int


@dataclass(frozen=True)
class WeightGemm:
    """Constant weights times the channels on `axis`, with a window over the other axes."""

    weights: PackedWeights
    axis: int
    window: tuple[WindowAxis, ...]
    fill: int = 0
    """The bits of the lane that padding stands for."""
    prologue: tuple[str, ...] = ()
    """Binary operations on the input. A second input holds their operands, per channel."""


@dataclass(frozen=True)
class ChannelwiseWindow:
    """A window over each channel alone. A second input holds weights as [channels, taps]."""

    kind: WindowKind
    window: tuple[WindowAxis, ...]
    axis: int = 1


@dataclass(frozen=True)
class BatchMatMul:
    """Matrix multiplication of two computed tensors with the same leading axes."""


@dataclass(frozen=True)
class CumulativeSum:
    """Inclusive prefix sums along `axis`, which is the last."""

    axis: int


@dataclass(frozen=True)
class TopK:
    """The indexes of the largest or smallest elements along `axis`, which is the last."""

    axis: int
    selects_largest: bool


@dataclass(frozen=True)
class Recurrence:
    """The time loop of a recurrent layer. `RecurrenceArguments` describes its tensors.

    Inputs: the projections, the candidate bias, the initial states and the sequence lengths.
    """

    cell: Cell
    direction: Direction
    weights: PackedWeights


@dataclass(frozen=True)
class Attention:
    """`softmax(score_terms(query_scale * Q K^T)) V`, as `AttentionKernel` computes it.

    Inputs: Q, K and V as [..., tokens, head size], the operands of `score_terms`, and, with packed
    keys, the token spans. K and V may have fewer heads, each shared by a group of query heads.
    """

    query_scale: float
    score_terms: tuple[Term, ...]
    has_mask: bool
    """Whether a key can be skipped if `score_terms` maps a score of 0 to `MASKED_BIAS` or less."""
    zeroes_nan_rows: bool
    has_packed_queries: bool = False
    has_packed_keys: bool = False


# Plain unions, since isinstance takes no `type` alias.
GemmOp = WeightGemm | ChannelwiseWindow | BatchMatMul
ViewOp = Reshape | Transpose | Slice | Expand
StandaloneOp = CumulativeSum | TopK | Recurrence | Attention
type Primitive = (
    Input
    | Constant
    | Sizes
    | Elementwise
    | Reduce
    | Take
    | Concat
    | PackInt8x4
    | ViewOp
    | GemmOp
    | StandaloneOp
)


@dataclass(frozen=True)
class TokenLimit:
    """Only the first tokens of a packed tensor are read. `spans[0, 0]` is their count."""

    spans: Tensor
    axis: int
    """The token axis. Together with the batch axis it has `column_count` elements."""
    column_count: int


@dataclass(eq=False)
class Tensor:
    """A node of the IR: the result of `op` on `inputs`."""

    op: Primitive
    inputs: tuple[Tensor, ...]
    shape: Shape
    dtype: str
    node: ir.Node | None = None
    """The node that it was lowered from."""
    serial: int = field(default_factory=itertools.count().__next__)
    """Gives a topological order."""
    token_limit: TokenLimit | None = None

    def __post_init__(self) -> None:
        elementwise = self.inputs if isinstance(self.op, Elementwise) else ()
        self.follows_gemm: bool = isinstance(self.op, GemmOp) or (
            any(x.follows_gemm and x.shape == self.shape for x in elementwise)
            and not any(x.reduction for x in elementwise)
        )
        """Whether a GEMM's epilogue could compute it."""
        reductions = (x.reduction for x in elementwise if x.shape == self.shape)
        self.reduction: Tensor | None = (
            self if isinstance(self.op, Reduce) else next(filter(None, reductions), None)
        )
        """The reduction that it is computed from, element by element."""
        self.packed_int8: dict[tuple[int, int], Tensor] = {}
        """By axis and group count, so that GEMMs with the same input share the packing."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value(self) -> Array | None:
        """The elements, if the tensor is a constant."""
        return self.op.array if isinstance(self.op, Constant) else None

    def __repr__(self) -> str:
        return f"{type(self.op).__name__}({self.dtype}{list(map(estimate, self.shape))})"


def sort_topologically(outputs: Iterable[Tensor]) -> list[Tensor]:
    """Return all tensors that `outputs` depend on, each after its inputs."""
    needed: set[Tensor] = set()
    pending = list(outputs)
    while pending:
        if (tensor := pending.pop()) not in needed:
            needed.add(tensor)
            pending += tensor.inputs
    return sorted(needed, key=lambda tensor: tensor.serial)


def is_columnwise(gemm: WeightGemm | ChannelwiseWindow, axis: int) -> bool:
    """Return whether each index of the result along `axis` reads only that index of the input."""
    return axis != gemm.axis and gemm.window[axis - (axis > gemm.axis)].is_identity


def resize_axis(
    gemm: WeightGemm | ChannelwiseWindow, axis: int, size: int
) -> WeightGemm | ChannelwiseWindow:
    """Return `gemm` for an input with `size` elements along the columnwise `axis`."""
    window = list(gemm.window)
    window[axis - (axis > gemm.axis)] = WindowAxis(size, size)
    return replace(gemm, window=tuple(window))


def format_tensors(outputs: Mapping[str, Tensor]) -> str:
    """Return the graph that ends in `outputs` as text, one line for each tensor."""
    names = {tensor: f"%{i}" for i, tensor in enumerate(sort_topologically(outputs.values()))}
    lines = []
    for tensor, name in names.items():
        primitive = getattr(tensor.op, "operation", type(tensor.op).__name__)
        arguments = ", ".join(names[source] for source in tensor.inputs)
        shape = list(map(estimate, tensor.shape))
        lines.append(f"{name} = {primitive}({arguments}): {tensor.dtype}{shape}")
    return "\n".join([*lines, *(f"{name} = {names[tensor]}" for name, tensor in outputs.items())])
