"""A plan: the sparsity, pattern, precision and width of each layer."""

from dataclasses import dataclass

from billhook.planning.goal import Goal
from billhook.planning.profiles import Pattern, Precision


@dataclass(frozen=True)
class LayerPlan:
    """The compression of one layer.

    `removed` is the fraction of the layer's input units that is removed, together with the outputs
    of its feeders, and `sparsity` the fraction of zeros among the remaining weights. With the
    structured pattern there are no zeros, and `sparsity` is the fraction of units removed.
    """

    id: str
    sparsity: float
    pattern: Pattern = "unstructured"
    precision: Precision = "float"
    excluded: bool = False  # The weights do not change. Other dense layers are refitted.
    pinned: bool = False
    # These four are predicted from the profiles, and None in a plan made without them.
    weights: int | None = None
    dense_ms: float | None = None
    ms: float | None = None
    loss: float | None = None  # Also None beyond the profiled sparsities.
    removed: float = 0.0

    @property
    def unit_sparsity(self) -> float:
        """The fraction of input units removed, under any pattern."""
        return self.sparsity if self.pattern == "structured" else self.removed

    @property
    def weight_sparsity(self) -> float:
        """The fraction of zeros among the remaining weights, under any pattern."""
        return 0.0 if self.pattern == "structured" else self.sparsity


@dataclass(frozen=True)
class Prediction:
    """What the profiles predict for a whole plan. Also a point of the trade-off curve."""

    sparsity: float
    size_bytes: int  # Of the prunable weights, each tensor in the smaller of dense and sparse form.
    loss: float | None  # None if a layer is pinned beyond its profiled sparsities.
    drop: float | None  # In quality points. None without samples, or beyond the profiled range.
    latency_ms: float | None
    speedup: float | None


@dataclass(frozen=True)
class Plan:
    """The layers in execution order, with the goal and the prediction if the planner made it."""

    layers: tuple[LayerPlan, ...]
    goal: Goal | None = None
    predicted: Prediction | None = None


@dataclass(frozen=True)
class Curve:
    """The Pareto-optimal plans, from the lowest loss to the lowest cost."""

    points: tuple[Prediction, ...]
