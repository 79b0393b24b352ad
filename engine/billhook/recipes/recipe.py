"""A recipe: a list of modifiers, and the optimizer settings that follow from it."""

from dataclasses import dataclass, field
from functools import cached_property

from billhook.recipes.learning_rates import (
    LearningRateFunction,
    LearningRateScheduler,
    RateModifier,
    SetLearningRate,
)
from billhook.recipes.modifiers import (
    ConstantPruning,
    Distillation,
    EpochRange,
    Modifier,
    Pruning,
    Quantization,
    SetWeightDecay,
    StepConverter,
    TrainableParams,
)

TAGS: dict[type[Modifier], str] = {
    EpochRange: "EpochRangeModifier",
    Pruning: "GMPruningModifier",
    ConstantPruning: "ConstantPruningModifier",
    TrainableParams: "TrainableParamsModifier",
    Quantization: "QuantizationModifier",
    Distillation: "DistillationModifier",
    SetWeightDecay: "SetWeightDecayModifier",
    SetLearningRate: "SetLearningRateModifier",
    LearningRateFunction: "LearningRateFunctionModifier",
    LearningRateScheduler: "LearningRateModifier",
}
"""The YAML tag of each modifier class."""


@dataclass(frozen=True)
class Recipe:
    """The content of a recipe file."""

    modifiers: tuple[Modifier, ...]
    # An extension to SparseML's format, by which training detects a different model.
    parameter_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # One message for each part of the file that `modifiers` does not express.
    unsupported: tuple[str, ...] = ()

    @property
    def epochs(self) -> float:
        """The last epoch that any modifier names."""
        return max((max(item.start, item.end_epoch) for item in self.modifiers), default=0.0)

    @cached_property
    def rate_modifiers(self) -> list[RateModifier]:
        """The modifiers that set the learning rate."""
        return [modifier for modifier in self.modifiers if isinstance(modifier, RateModifier)]

    def get_modifiers[T: Modifier](self, cls: type[T]) -> list[T]:
        """Return the modifiers of class `cls`, in file order."""
        return [modifier for modifier in self.modifiers if isinstance(modifier, cls)]

    def compute_learning_rate(
        self, step: int, converter: StepConverter, group_index: int = 0
    ) -> float | None:
        """Return the rate of the most recently active modifier, or None before the first."""
        epoch = converter.get_epoch(step)
        started = [
            modifier
            for modifier in self.rate_modifiers
            if modifier.start <= epoch and modifier.applies_to(group_index)
        ]
        if not started:
            return None
        latest = max(started, key=lambda modifier: (min(epoch, modifier.end), modifier.start))
        return latest.compute_rate(step, converter)

    def get_weight_decay(self, epoch: float, group_index: int = 0) -> float | None:
        """Return the weight decay that was set last before `epoch`, or None before the first."""
        started = [
            modifier
            for modifier in reversed(self.get_modifiers(SetWeightDecay))
            if modifier.start <= epoch and modifier.applies_to(group_index)
        ]
        return max(started, key=lambda modifier: modifier.start).weight_decay if started else None
