"""SparseML's learning rate modifiers, and the rate that each gives at an optimizer step."""

import math
from dataclasses import dataclass
from typing import Literal

from billhook.recipes.modifiers import (
    MAX_EPOCHS,
    OptimizerSetting,
    StepConverter,
    require,
    require_range,
)

_MIN_PERIOD_EPOCHS = 1e-6


def _interpolate_cosine(first: float, last: float, fraction: float) -> float:
    return last + (first - last) * (1 + math.cos(fraction * math.pi)) / 2


@dataclass(frozen=True, kw_only=True)
class SetLearningRate(OptimizerSetting):
    """Sets a constant learning rate at `start_epoch`."""

    learning_rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("learning_rate", self.learning_rate, 0, 1)

    @property
    def end(self) -> float:
        """The modifier acts once, so it ends where it starts."""
        return self.start

    def compute_rate(self, step: int, converter: StepConverter) -> float:
        """Return the learning rate at `step`."""
        return self.learning_rate


@dataclass(frozen=True, kw_only=True)
class LearningRateFunction(OptimizerSetting):
    """Interpolates the learning rate from `init_lr` to `final_lr`."""

    lr_func: Literal["linear", "cosine", "cyclic_linear"]
    init_lr: float
    final_lr: float
    cycle_epochs: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("init_lr", self.init_lr, 0, 1)
        require_range("final_lr", self.final_lr, 0, 1)
        require(
            self.end_epoch > self.start,
            f"Expected start_epoch < end_epoch, got {self.start:g} and {self.end_epoch:g}.",
        )
        require_range("cycle_epochs", self.cycle_epochs, _MIN_PERIOD_EPOCHS, math.inf)

    def compute_rate(self, step: int, converter: StepConverter) -> float:
        """Return the learning rate at `step`."""
        elapsed = min(converter.get_epoch(step), self.end) - self.start
        duration = self.end - self.start
        fraction = elapsed / duration
        if self.lr_func == "cosine":
            return _interpolate_cosine(self.init_lr, self.final_lr, fraction)
        if self.lr_func == "cyclic_linear":
            is_full_cycle = elapsed <= duration // self.cycle_epochs * self.cycle_epochs
            cycle_epochs = self.cycle_epochs if is_full_cycle else duration % self.cycle_epochs
            cycle_steps = max(cycle_epochs * converter.steps_per_epoch, 2)
            elapsed_steps = round(elapsed * converter.steps_per_epoch, 6)
            fraction = min(1, elapsed_steps % cycle_steps / (cycle_steps - 1))
        return self.init_lr + fraction * (self.final_lr - self.init_lr)


@dataclass(frozen=True)
class SchedulerArguments:
    """The `lr_kwargs` of a scheduler. Lengths are in epochs."""

    gamma: float | None = None
    step_size: float | None = None
    milestones: tuple[float, ...] | None = None
    lr_min: float | None = None
    cycle_epochs: float | None = None


@dataclass(frozen=True, kw_only=True)
class LearningRateScheduler(OptimizerSetting):
    """The schedule of the PyTorch scheduler class `lr_class`."""

    lr_class: Literal["StepLR", "MultiStepLR", "ExponentialLR", "CosineAnnealingWarmRestarts"]
    lr_kwargs: SchedulerArguments
    init_lr: float

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments = self.lr_kwargs
        required = {
            "StepLR": ("gamma", "step_size"),
            "MultiStepLR": ("gamma", "milestones"),
            "ExponentialLR": ("gamma",),
            "CosineAnnealingWarmRestarts": ("lr_min", "cycle_epochs"),
        }[self.lr_class]
        for name in required:
            require(
                getattr(arguments, name) is not None,
                f"{self.lr_class} requires {name} in lr_kwargs.",
            )
        require(0 < self.init_lr <= 1, f"init_lr must be in (0, 1], got {self.init_lr:g}.")
        require_range("lr_min", arguments.lr_min or 0, 0, 1)
        require_range("gamma", arguments.gamma or 0, 0, 1)
        for name in ("step_size", "cycle_epochs"):
            if (period := getattr(arguments, name)) is not None:
                require_range(name, period, _MIN_PERIOD_EPOCHS, MAX_EPOCHS)
        for milestone in arguments.milestones or ():
            require(
                self.start < milestone < min(self.end, MAX_EPOCHS),
                f"Each milestone must be in ({self.start:g}, {self.end:g}), got {milestone:g}.",
            )

    def compute_rate(self, step: int, converter: StepConverter) -> float:
        """Return the learning rate at `step`."""
        arguments, steps_per_epoch = self.lr_kwargs, converter.steps_per_epoch
        first_step = converter.get_first_step(self.start)
        if self.end_epoch >= 0:
            step = max(first_step, min(step, converter.get_first_step(self.end) - 1))
        if self.lr_class == "CosineAnnealingWarmRestarts":
            fraction = (converter.get_epoch(step) - self.start) / (arguments.cycle_epochs or 1) % 1
            return _interpolate_cosine(self.init_lr, arguments.lr_min or 0, fraction)
        if self.lr_class == "MultiStepLR":
            decay_count = sum(
                step - first_step >= round((milestone - self.start) * steps_per_epoch)
                for milestone in arguments.milestones or ()
            )
        else:
            period = (self.lr_class == "StepLR" and arguments.step_size) or 1
            decay_count = (step - first_step) // max(1, round(period * steps_per_epoch))
        return self.init_lr * (arguments.gamma or 0) ** decay_count


RateModifier = SetLearningRate | LearningRateFunction | LearningRateScheduler
