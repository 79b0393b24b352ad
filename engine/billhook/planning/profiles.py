"""Speed and loss profiles: the latency and output loss of each layer at each sparsity."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from billhook.errors import UserError

Pattern = Literal["unstructured", "block4", "2:4", "structured"]
PatternChoice = Literal["auto", "unstructured", "block4", "2:4", "structured"]
"""With "auto", the planner combines unit removal with unstructured or block4 zeros by layer."""
Precision = Literal["float", "int8"]
Runtime = Literal["billhook", "onnxruntime"]


@dataclass(frozen=True)
class LayerSpeed:
    """The measured latency of one layer at each sparsity. The first sparsity is 0.

    With the structured pattern, a sparsity is the fraction of the layer's input units that is
    removed, and the latencies include those of its feeders, which have none of their own.
    """

    id: str
    sparsities: tuple[float, ...]
    ms: tuple[float, ...]
    spread_ms: tuple[float, ...]  # Half the interquartile range of the repetitions.
    int8_ms: tuple[float, ...] = ()  # Empty if the layer was not timed in int8.
    int8_block4_ms: tuple[float, ...] = ()  # Pattern "auto" only. `int8_ms` is then unstructured.
    int8_spread_ms: tuple[float, ...] = ()
    int8_block4_spread_ms: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        _validate_curves(self.id, self.sparsities, self.ms, self.int8_ms, self.int8_block4_ms)

    @property
    def curves(self) -> tuple[tuple[float, ...], ...]:
        """The latencies in float, in int8, and in int8 with block4 zeros."""
        return self.ms, self.int8_ms, self.int8_block4_ms


@dataclass(frozen=True)
class GroupSpeed:
    """How the latency of a dependency group falls as its units are removed."""

    id: str  # The consumer.
    removed: tuple[float, ...]  # Fractions of the units, from 0.
    scales: tuple[float, ...]  # The factor on the latency of each layer of the group.
    other_ms: float  # The part of `fixed_ms`, such as attention, that shrinks with the units.

    def __post_init__(self) -> None:
        _validate_curves(self.id, self.removed, self.scales)


@dataclass(frozen=True)
class SpeedProfile:
    """Layer latencies on one runtime, CPU, core count and set of input shapes."""

    runtime: Runtime
    pattern: PatternChoice
    cpu: str
    cores: int
    shapes: dict[str, tuple[int, ...]]
    baseline_ms: float  # The original in ONNX Runtime. Speed-ups are relative to this.
    dense_ms: float  # The original in `runtime`.
    fixed_ms: float  # The part of `dense_ms` that belongs to no layer.
    layers: tuple[LayerSpeed, ...]
    fixed_by_operator: dict[str, float] = field(default_factory=dict)  # A breakdown of `fixed_ms`.
    groups: tuple[GroupSpeed, ...] = ()  # Pattern "auto" only.
    timing_problem: str | None = None  # Why the latencies are not reliable.

    @property
    def warnings(self) -> list[str]:
        """The sentence to show beside a prediction from this profile, if any."""
        template = "The speed profile is not reliable, nor are its predictions: {}."
        return [template.format(self.timing_problem)] if self.timing_problem else []


@dataclass(frozen=True)
class LayerLoss:
    """The loss at the model's output when this layer alone is pruned to each sparsity."""

    id: str
    weights: int
    zeros: int  # In the original.
    sparsities: tuple[float, ...]
    losses: tuple[float, ...]
    int8_losses: tuple[float, ...] = ()
    feeders: tuple[str, ...] = ()  # Structured: the layers that produce this layer's input units.
    reason: str | None = None  # Why the layer cannot be pruned. Its only sparsity is then 0.
    float_reason: str | None = None  # Why it cannot be int8, if int8 was requested.
    int8_block4_losses: tuple[float, ...] = ()  # Pattern "auto" only.

    def __post_init__(self) -> None:
        _validate_curves(self.id, self.sparsities, *self.curves)

    @property
    def curves(self) -> tuple[tuple[float, ...], ...]:
        """The losses in float, in int8, and in int8 with block4 zeros."""
        return self.losses, self.int8_losses, self.int8_block4_losses


@dataclass(frozen=True)
class GroupLoss:
    """The loss at the model's output when units are removed from this dependency group alone."""

    id: str  # The consumer.
    feeders: tuple[str, ...]
    removed: tuple[float, ...]  # Fractions of the units, from 0.
    losses: tuple[float, ...]

    def __post_init__(self) -> None:
        _validate_curves(self.id, self.removed, self.losses)


@dataclass(frozen=True)
class DropPoint:
    """The expected quality drop, in points, of a model with this loss."""

    loss: float
    drop: float


@dataclass(frozen=True)
class LossProfile:
    """Layer losses, and the curve that converts a total loss to a quality drop."""

    pattern: PatternChoice
    basis: Literal["samples", "weights"]  # "weights": an estimate made without samples.
    metric: str  # A description of the loss.
    samples: int
    layers: tuple[LayerLoss, ...]
    drops: tuple[DropPoint, ...] = ()  # Increasing. Empty without samples.
    groups: tuple[GroupLoss, ...] = ()  # Pattern "auto" only.
    tolerance_outputs: tuple[str, ...] = ()  # Outputs for which `max_drop` has no default.

    def predict_drop(self, loss: float) -> float:
        """Interpolate the quality drop, in points, for a total `loss`."""
        return float(np.interp(loss, [p.loss for p in self.drops], [p.drop for p in self.drops]))

    def find_loss(self, drop: float) -> float:
        """Invert `predict_drop`."""
        return float(np.interp(drop, [p.drop for p in self.drops], [p.loss for p in self.drops]))


def _validate_curves(
    layer_id: str,
    sparsities: tuple[float, ...],
    required: tuple[float, ...],
    *optional: tuple[float, ...],
) -> None:
    if sparsities[:1] != (0,) or list(sparsities) != sorted(sparsities) or sparsities[-1] > 1:
        raise UserError(
            f"Layer {layer_id}: sparsities must increase from 0 to at most 1, got {sparsities}."
        )
    for curve in (required, *filter(None, optional)):
        if len(curve) != len(sparsities) or not all(0 <= value < math.inf for value in curve):
            raise UserError(
                f"Layer {layer_id}: expected a finite, non-negative value for each of "
                f"{len(sparsities)} sparsities, got {curve}."
            )
