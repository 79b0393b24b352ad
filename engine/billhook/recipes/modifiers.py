"""SparseML's modifiers, under its field names, apart from those that set the learning rate.

An epoch of -1 means the start of training as `start_epoch`, and no end as `end_epoch`.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from billhook.errors import UserError

Interpolation = Literal["linear", "cubic", "inverse_cubic"]

ALL_PARAMETERS = "__ALL__"
ALL_PRUNABLE = "__ALL_PRUNABLE__"
MAX_EPOCHS = 100_000


def require(condition: bool, message: str) -> None:
    """Raise a UserError with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)


def require_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise a UserError unless the field `name` has a value in [minimum, maximum]."""
    require(
        minimum <= value <= maximum, f"{name} must be in [{minimum:g}, {maximum:g}], got {value:g}."
    )


@dataclass(frozen=True)
class StepConverter:
    """Converts between optimizer steps and epochs, rounding as SparseML does."""

    steps_per_epoch: int

    def get_epoch(self, step: int) -> float:
        """Return the fractional epoch at which `step` starts."""
        quotient, remainder = divmod(step, self.steps_per_epoch)
        return quotient + remainder / self.steps_per_epoch

    def get_first_step(self, epoch: float) -> int:
        """Return the first step at or after `epoch`."""
        step = max(0, math.floor(epoch * self.steps_per_epoch) - 1)
        while self.get_epoch(step) < epoch:
            step += 1
        return step


@dataclass(frozen=True, kw_only=True)
class Modifier:
    """A change to the training that applies from `start_epoch` to `end_epoch`."""

    start_epoch: float = -1.0
    end_epoch: float = -1.0

    def __post_init__(self) -> None:
        require_range("start_epoch", self.start_epoch, -1, MAX_EPOCHS)
        require_range("end_epoch", self.end_epoch, -1, MAX_EPOCHS)
        require(
            self.start <= self.end,
            f"Expected start_epoch <= end_epoch, got {self.start_epoch:g} and {self.end_epoch:g}.",
        )

    @property
    def start(self) -> float:
        """The first epoch, with -1 resolved to 0."""
        return max(self.start_epoch, 0.0)

    @property
    def end(self) -> float:
        """The last epoch, with -1 resolved to infinity."""
        return self.end_epoch if self.end_epoch >= 0 else math.inf

    def is_active(self, epoch: float) -> bool:
        """Return whether `epoch` is in [start, end)."""
        return self.start <= epoch < self.end


@dataclass(frozen=True, kw_only=True)
class EpochRange(Modifier):
    """The length of the training."""


@dataclass(frozen=True, kw_only=True)
class Pruning(Modifier):
    """Gradual magnitude pruning (Zhu and Gupta, 2017)."""

    params: tuple[str, ...]
    init_sparsity: float
    final_sparsity: float
    update_frequency: float = -1.0
    inter_func: Interpolation = "cubic"
    mask_type: str = "unstructured"  # Or "block4", N:M as in "2:4", or outputs by inputs, "4x1".
    leave_enabled: bool = True
    global_sparsity: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.end_epoch >= 0, "Gradual pruning requires an end_epoch of 0 or more.")
        require_range("init_sparsity", self.init_sparsity, 0, 1)
        require_range("final_sparsity", self.final_sparsity, 0, 1)
        match = re.fullmatch(r"unstructured|block4|[1-9]\d{0,3}[:x][1-9]\d{0,3}", self.mask_type)
        require(
            bool(match),
            "mask_type must be unstructured, block4, N:M or [outputs, inputs], "
            f"got {self.mask_type!r}.",
        )
        if ":" in self.mask_type:
            kept_count, group_size = map(int, self.mask_type.split(":"))
            expected = 1 - kept_count / group_size
            require(
                max(abs(self.init_sparsity - expected), abs(self.final_sparsity - expected))
                <= 0.01,
                f"mask_type {self.mask_type} requires init_sparsity and final_sparsity to be "
                f"{expected:g}, got {self.init_sparsity:g} and {self.final_sparsity:g}.",
            )

    def compute_sparsity(self, epoch: float) -> float:
        """Return the target sparsity at `epoch`, which is not before `start`."""
        if epoch >= self.end:
            return self.final_sparsity
        fraction = (epoch - self.start) / (self.end - self.start)
        exponent = {"linear": 1, "cubic": 3, "inverse_cubic": 1 / 3}[self.inter_func]
        remaining = math.pow(1 - fraction, exponent)
        return self.final_sparsity - remaining * (self.final_sparsity - self.init_sparsity)

    def list_update_steps(self, converter: StepConverter) -> Iterator[int]:
        """Yield the optimizer steps before which the masks are recomputed."""
        step, last_step = converter.get_first_step(self.start), converter.get_first_step(self.end)
        while step < last_step:
            yield step
            next_epoch = min(converter.get_epoch(step) + self.update_frequency, self.end)
            step = max(step + 1, converter.get_first_step(max(next_epoch, 0)))
        yield last_step


@dataclass(frozen=True, kw_only=True)
class ConstantPruning(Modifier):
    """Keeps the existing zeros of `params` at zero."""

    params: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TrainableParams(Modifier):
    """Freezes or unfreezes `params`."""

    params: tuple[str, ...]
    trainable: bool
    params_strict: bool = True


@dataclass(frozen=True, kw_only=True)
class Quantization(Modifier):
    """Quantization-aware training. `ignore` holds module paths or module class names."""

    ignore: tuple[str, ...] = ()
    disable_quantization_observer_epoch: float | None = None
    freeze_bn_stats_epoch: float | None = None


@dataclass(frozen=True, kw_only=True)
class Distillation(Modifier):
    """Knowledge distillation (Hinton et al., 2015). `hardness` is the weight of its loss."""

    hardness: float = 0.5
    temperature: float = 2.0
    distill_output_keys: tuple[str, ...] = ()
    teacher_input_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("hardness", self.hardness, 0, 1)
        require_range("temperature", self.temperature, 0.001, 1000)


@dataclass(frozen=True, kw_only=True)
class OptimizerSetting(Modifier):
    """A hyperparameter of the optimizer's `param_groups`, or of all groups if that is empty."""

    param_groups: tuple[int, ...] = ()

    def applies_to(self, group_index: int) -> bool:
        """Return whether the setting covers the parameter group with this index."""
        return not self.param_groups or group_index in self.param_groups


@dataclass(frozen=True, kw_only=True)
class SetWeightDecay(OptimizerSetting):
    """Sets the weight decay at `start_epoch`."""

    weight_decay: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.weight_decay >= 0, f"weight_decay must be 0 or more, got {self.weight_decay:g}."
        )
