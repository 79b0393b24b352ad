"""Common subexpression elimination for masks and positions, which each layer often recomputes."""

from collections.abc import Hashable, Mapping

from billhook.compiler import ir as op
from billhook.compiler.ir import Tensor, sort_topologically
from billhook.compiler.passes.rewriting import (
    Rewritten,
    copy_tensor,
    find_prologue,
    rewrite_tensors,
)


def eliminate_common_subexpressions(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Merge equal tensors that precede all GEMMs. Later ones keep their own ONNX nodes."""
    prologue = find_prologue(sort_topologically(outputs.values()))
    canonical: dict[Hashable, Tensor] = {}

    def merge_tensor(tensor: Tensor, rewritten: Rewritten) -> Tensor | None:
        if tensor not in prologue:
            return None
        inputs = tuple(rewritten[source] for source in tensor.inputs)
        primitive: Hashable = tensor.op
        if tensor.value is not None and tensor.size == 1:
            primitive = tensor.value.tobytes()
        elif isinstance(tensor.op, op.Sizes):
            primitive = tuple(tensor.op.values.flat)
        key = (primitive, inputs, tensor.shape, tensor.dtype)
        if key not in canonical:
            canonical[key] = copy_tensor(tensor, inputs)
        return canonical[key]

    return rewrite_tensors(outputs, merge_tensor)
