"""Operator fusion: groups the primitives that become one loop nest.

In reverse topological order, a tensor joins the group that holds all of its consumers, and is then
never stored. This follows the data flow, not operator patterns, so it serves every decomposition
of GELU, LayerNorm or softmax. A tensor stays out if:

- it is smaller than the group, and would be recomputed for each broadcast element;
- it is a reduction and the group has a GEMM, or reduces other axes;
- it is a GEMM and the group has a GEMM or a reduction;
- a reduction would recompute it in several passes, and a GEMM's epilogue can compute it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from billhook.compiler.ir import (
    ChannelwiseWindow,
    Elementwise,
    GemmOp,
    PackInt8x4,
    Reduce,
    Shape,
    Take,
    Tensor,
    WeightGemm,
    sort_topologically,
)
from billhook.kernels.loop_nest import INT8_PER_WORD

MAX_MEMBERS = 48


@dataclass(eq=False)
class FusionGroup:
    """The tensors that one step computes."""

    root: Tensor
    """The only member that is stored."""
    shape: Shape
    """The iteration space."""
    members: set[Tensor] = field(default_factory=set)
    reduced_axes: Shape = ()
    gemm: Tensor | None = None

    def add_member(self, tensor: Tensor) -> None:
        """Add `tensor`, which may widen the iteration space."""
        self.members.add(tensor)
        if isinstance(tensor.op, Reduce):
            self.shape, self.reduced_axes = tensor.inputs[0].shape, tensor.op.axes
        elif isinstance(tensor.op, PackInt8x4):
            self.shape = tensor.inputs[0].shape
        elif isinstance(tensor.op, GemmOp):
            self.gemm = tensor

    def can_fuse(self, tensor: Tensor, consumer_count: int) -> bool:
        """Return whether `tensor`, all of whose consumers are members, may join."""
        if len(self.members) >= MAX_MEMBERS:
            return False
        if isinstance(tensor.op, GemmOp):
            return tensor.shape == self.shape and self._can_fuse_gemm(tensor)
        if isinstance(tensor.op, Take):
            return tensor.shape == self.shape and self.gemm is None
        if isinstance(tensor.op, Elementwise) and tensor.shape == self.shape:
            return not (self.reduced_axes and tensor.follows_gemm and consumer_count > 1)
        return tensor.reduction is not None and self._can_fuse_reduction(tensor.reduction)

    def _can_fuse_reduction(self, tensor: Tensor) -> bool:
        assert isinstance(tensor.op, Reduce)
        if self.gemm is not None or isinstance(self.root.op, PackInt8x4):
            return False
        if self.reduced_axes:
            return (self.shape, self.reduced_axes) == (tensor.inputs[0].shape, tensor.op.axes)
        return self.shape in (tensor.inputs[0].shape, tensor.shape)

    def _can_fuse_gemm(self, tensor: Tensor) -> bool:
        if self.gemm or self.reduced_axes or any(isinstance(x.op, Take) for x in self.members):
            return False
        if not isinstance(self.root.op, PackInt8x4):
            return True
        if isinstance(tensor.op, WeightGemm) and tensor.op.weights.matrix.shape[1] % INT8_PER_WORD:
            return False
        return (
            isinstance(tensor.op, WeightGemm | ChannelwiseWindow)
            and tensor.op.axis == self.root.op.axis
        )


@dataclass(frozen=True)
class Fusion:
    """The result of `fuse_tensors`. Views, inputs and constants have no group."""

    tensors: list[Tensor]
    """All that the outputs need, in topological order."""
    consumers: dict[Tensor, list[Tensor]]
    groups: dict[Tensor, FusionGroup]


def fuse_tensors(outputs: Sequence[Tensor]) -> Fusion:
    """Assign each computed tensor that `outputs` need to a group."""
    tensors, stored = sort_topologically(outputs), set(outputs)
    consumers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        for source in dict.fromkeys(tensor.inputs):
            consumers[source].append(tensor)
        if not isinstance(tensor.op, Elementwise | Reduce | PackInt8x4):
            stored.update(tensor.inputs[:1] if isinstance(tensor.op, Take) else tensor.inputs)
    groups: dict[Tensor, FusionGroup] = {}
    for tensor in reversed(tensors):
        if not isinstance(tensor.op, Elementwise | Reduce | Take | PackInt8x4 | GemmOp):
            continue
        candidates = set() if tensor in stored else {groups[x] for x in consumers[tensor]}
        group = candidates.pop() if len(candidates) == 1 else None
        if group is None or not group.can_fuse(tensor, len(consumers[tensor])):
            group = FusionGroup(tensor, tensor.shape)
        group.add_member(tensor)
        groups[tensor] = group
    return Fusion(tensors, consumers, groups)
