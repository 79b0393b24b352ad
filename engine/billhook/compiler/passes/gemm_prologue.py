"""Fuses per-channel arithmetic into the panel packing of the 1x1 convolution that consumes it.

This covers the scale of a squeeze-and-excitation block, and the BatchNorm and ReLU before the
convolutions of DenseNet and of pre-activation ResNets. It declines if the arithmetic can be the
epilogue of an earlier GEMM, if its result has another consumer, or if a factor varies by sample.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from billhook.compiler import ir as op
from billhook.compiler import ops
from billhook.compiler.ir import Tensor, sort_topologically
from billhook.compiler.passes.rewriting import Rewritten, rewrite_tensors

# For each operation, the input positions at which the activations may stand.
_ACTIVATION_POSITIONS = {"add": (0, 1), "mul": (0, 1), "sub": (0,), "max": (0,), "min": (0,)}
MAX_PROLOGUE_LENGTH = 4


def fuse_gemm_prologues(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the graph with a `prologue`, and its parameters as input 1, on each such GEMM."""
    tensors = sort_topologically(outputs.values())
    use_counts = Counter(source for tensor in tensors for source in tensor.inputs)
    use_counts.update(outputs.values())
    matches = {
        tensor: match for tensor in tensors if (match := _match_prologue(tensor, use_counts))
    }

    def attach_prologue(tensor: Tensor, rewritten: Rewritten) -> Tensor | None:
        if tensor not in matches:
            return None
        assert isinstance(tensor.op, op.WeightGemm)
        x, operations = matches[tensor]
        rows = [
            ops.expand(ops.reshape(rewritten[parameter], (1, -1)), (1, x.shape[1]))
            for _, parameter in operations
        ]
        inputs = (rewritten[x], ops.concat(rows, 0))
        gemm = replace(tensor.op, prologue=tuple(name for name, _ in operations))
        return Tensor(gemm, inputs, tensor.shape, tensor.dtype, tensor.node)

    return rewrite_tensors(outputs, attach_prologue) if matches else dict(outputs)


def _match_prologue(
    gemm: Tensor, use_counts: Counter[Tensor]
) -> tuple[Tensor, list[tuple[str, Tensor]]] | None:
    """Return the input of the prologue, and each of its operations with its parameter."""
    if not (
        isinstance(gemm.op, op.WeightGemm)
        and (gemm.rank, gemm.op.axis, gemm.dtype, len(gemm.op.weights.matrix))
        == (4, 1, "float32", 1)
        and all(axis.kernel_size == 1 for axis in gemm.op.window)
    ):
        return None
    x, operations = gemm.inputs[0], list[tuple[str, Tensor]]()
    while use_counts[x] == 1 and isinstance(x.op, op.Elementwise):
        positions = _ACTIVATION_POSITIONS.get(x.op.operation, ())
        position = next(
            (i for i in positions if _is_per_channel(x.inputs[1 - i], x.inputs[i])), None
        )
        if position is None or len(operations) == MAX_PROLOGUE_LENGTH:
            return None
        operations.insert(0, (x.op.operation, x.inputs[1 - position]))
        x = x.inputs[position]
    is_stored = use_counts[x] > 1 or isinstance(x.op, op.Concat)
    return (x, operations) if operations and is_stored else None


def _is_per_channel(parameter: Tensor, x: Tensor) -> bool:
    shape = (1,) * (4 - parameter.rank) + parameter.shape
    return x.rank == 4 and shape in ((1, 1, 1, 1), (1, x.shape[1], 1, 1))
