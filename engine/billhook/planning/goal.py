"""The goal of a plan, with its per-layer constraints."""

import math
from dataclasses import dataclass
from typing import Literal

from billhook.errors import FieldError, UserError
from billhook.planning.profiles import Precision

GoalKind = Literal["speedup", "latency", "sparsity", "max_drop"]

MAX_SPARSITY = 0.995


@dataclass(frozen=True)
class Override:
    """Pins a layer's `sparsity` or `precision`. With `exclude`, its weights do not change."""

    layer: str
    sparsity: float | None = None
    precision: Precision | None = None
    exclude: bool = False

    def __post_init__(self) -> None:
        if self.sparsity is not None and not 0 <= self.sparsity <= 1:
            raise FieldError(
                "goal.overrides",
                f"The sparsity of {self.layer} must be in [0, 1], got {self.sparsity:g}.",
            )


@dataclass(frozen=True)
class Goal:
    """`value` is a factor, milliseconds, a fraction of the prunable weights, or quality points."""

    kind: GoalKind = "max_drop"
    value: float = 1.0
    overrides: tuple[Override, ...] = ()
    min_sparsity: float = 0.0  # Applies only to layers that are pruned.
    max_sparsity: float = MAX_SPARSITY

    def __post_init__(self) -> None:
        if self.kind == "sparsity":
            if not 0 <= self.value < 1:
                raise FieldError(
                    "goal.value",
                    f"sparsity must be in [0, 1), such as 0.8 for 80%, got {self.value:g}.",
                )
        elif not (math.isfinite(self.value) and self.value > 0):
            raise FieldError(
                "goal.value", f"{self.kind} must be a finite number above 0, got {self.value:g}."
            )
        if not 0 <= self.min_sparsity <= self.max_sparsity <= 1:
            raise FieldError(
                "goal.min_sparsity",
                "Expected 0 <= min_sparsity <= max_sparsity <= 1, "
                f"got {self.min_sparsity:g} and {self.max_sparsity:g}.",
            )

    def __str__(self) -> str:
        if self.kind == "sparsity" and not self.value and self.overrides:
            return "the sparsities given for the layers"
        return {
            "speedup": f"a speed-up of {self.value:.3g} times",
            "latency": f"a latency of {self.value:.3g} ms",
            "sparsity": f"{self.value:.1%} sparsity",
            "max_drop": f"a quality drop of at most {self.value:.3g} point"
            + ("" if self.value == 1 else "s"),
        }[self.kind]


class UnreachableGoalError(UserError):
    """No plan meets the goal. `best` is the nearest goal that a plan meets."""

    def __init__(self, goal: Goal, best: Goal) -> None:
        super().__init__(f"No plan reaches {goal}. The best reachable goal is {best}.")
        self.best = best
