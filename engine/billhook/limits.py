"""Size limits of a model. Each is well above what exporters produce."""

from billhook.errors import LimitError

GIB = 1 << 30

MAX_NODES = 200_000
"""Nodes in a model, counting those in subgraphs and in each call of a function."""

MAX_NESTING = 16
"""The nesting depth of subgraphs and function calls."""

MAX_TENSOR_BYTES = 16 * GIB
"""One weight, one input, or one activation whose size can be inferred."""

MAX_EXPANDED_BYTES = 8 * GIB
"""All of a model's sparse tensors together, once dense: a tiny file can declare huge ones."""

MAX_PROTOBUF_BYTES = 2 * GIB - 1
"""Protobuf's limit on a .onnx file. Larger models keep their weights in data files."""

MAX_TRIAL_SECONDS = 300
"""The timeout of the run that traces a model's shapes. It stops an infinite Loop."""


def require_within(amount: int, limit: int, subject: str, unit: str) -> None:
    """Raise a LimitError if `subject` has more than `limit` of `unit`."""
    if amount > limit:
        raise LimitError(f"{subject} has {amount:,} {unit}; the limit is {limit:,}.")
