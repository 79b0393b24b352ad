"""The request and the result of `compare`. These documents import no engine."""

import math
from dataclasses import dataclass, field

from billhook.errors import UserError

EVERY_OUTPUT = "*"


@dataclass(frozen=True)
class CompareSettings:
    """Two values match if |a - b| <= atol + rtol * |a|."""

    engine_a: str = "onnxruntime"
    engine_b: str = "onnxruntime"
    atol: dict[str, float] = field(default_factory=dict)
    """By output name; '*' applies to the other outputs and for the layers."""
    rtol: dict[str, float] = field(default_factory=dict)
    layers: bool = True
    """Whether to compare the intermediate tensors too."""

    def __post_init__(self) -> None:
        for name, tolerances in [("atol", self.atol), ("rtol", self.rtol)]:
            for value in tolerances.values():
                if not 0 <= value < math.inf:
                    raise UserError(f"The tolerance {name} must be finite and >= 0, got {value}.")


@dataclass(frozen=True)
class Difference:
    """The error statistics of one tensor, over all runs."""

    tensor: str
    node: str | None
    op_type: str | None
    layer: str | None
    """The weight that the node multiplies by, if it has one."""
    matches: bool
    max_absolute_error: float
    relative_error: float
    """The norm of the difference over the norm of A's values."""
    mismatched_share: float
    atol: float
    rtol: float
    problem: str | None
    """A non-numeric difference: in shape, or in the positions of NaN and infinity."""


@dataclass(frozen=True)
class Comparison:
    """The differences between side A and side B."""

    matches: bool
    """Whether all outputs match. Intermediate tensors do not affect it."""
    engine_a: str
    engine_b: str
    runs: int
    outputs: tuple[Difference, ...]
    layers: tuple[Difference, ...]
    """In graph order: each tensor that both models compute under one name."""
    first_divergence: Difference | None
    notes: tuple[str, ...]
    changed_weights: tuple[str, ...] = ()
    """Layers whose stored values differ. This shows a fault that these inputs do not trigger."""
