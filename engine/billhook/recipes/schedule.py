"""The phases of a fine-tuning run (stabilization, pruning, recovery) and its learning rate."""

from dataclasses import dataclass
from typing import Literal

from billhook.recipes.learning_rates import (
    LearningRateFunction,
    LearningRateScheduler,
    SchedulerArguments,
    SetLearningRate,
)
from billhook.recipes.modifiers import (
    MAX_EPOCHS,
    Distillation,
    EpochRange,
    Interpolation,
    Modifier,
    SetWeightDecay,
    TrainableParams,
    require,
    require_range,
)
from billhook.recipes.name_patterns import validate_pattern

RateKind = Literal["constant", "step", "multi_step", "exponential", "cosine", "linear"]

MASK_UPDATE_COUNT = 40
MAX_FROZEN_PATTERNS = 2000


@dataclass(frozen=True)
class LearningRate:
    """Constant at `initial` until `decay_start`, then decaying until the training ends."""

    kind: RateKind
    initial: float
    decay_start: float = 0.0
    final: float = 0.0  # Of cosine and linear.
    factor: float = 0.1  # At each step or milestone; for exponential, at each epoch.
    step_epochs: float = 1.0
    milestones: tuple[float, ...] = ()

    def build_modifiers(self, epochs: float) -> list[Modifier]:
        """Return the modifiers for a training of this many `epochs`."""
        constant = SetLearningRate(start_epoch=0.0, learning_rate=self.initial)
        if self.kind == "constant":
            return [constant]
        require(
            0 <= self.decay_start < epochs,
            f"decay_start must be in [0, {epochs:g}), got {self.decay_start:g}.",
        )
        decay = self._build_decay(epochs)
        return [constant, decay] if self.decay_start else [decay]

    def _build_decay(self, epochs: float) -> Modifier:
        if self.kind == "cosine" or self.kind == "linear":
            return LearningRateFunction(
                start_epoch=self.decay_start,
                end_epoch=epochs,
                lr_func=self.kind,
                init_lr=self.initial,
                final_lr=self.final,
            )
        is_step, is_multi_step = self.kind == "step", self.kind == "multi_step"
        return LearningRateScheduler(
            start_epoch=self.decay_start,
            end_epoch=epochs,
            lr_class="StepLR" if is_step else "MultiStepLR" if is_multi_step else "ExponentialLR",
            lr_kwargs=SchedulerArguments(
                gamma=self.factor,
                step_size=self.step_epochs if is_step else None,
                milestones=tuple(sorted(self.milestones)) if is_multi_step else None,
            ),
            init_lr=self.initial,
        )


@dataclass(frozen=True)
class Schedule:
    """Stabilizes until `pruning_start`, prunes until `pruning_end`, fine-tunes until `epochs`."""

    epochs: float
    pruning_start: float
    pruning_end: float
    update_frequency: float  # Epochs between two mask updates.
    initial_sparsity: float = 0.05
    interpolation: Interpolation = "cubic"
    learning_rate: LearningRate | None = None  # None leaves it to the training code.
    weight_decay: float | None = None
    frozen: tuple[str, ...] = ()  # Parameter names, or patterns that start with `re:`.
    transfer: bool = False  # Prune nothing, and keep the existing zeros.
    quantization_start: float | None = None
    distillation_hardness: float | None = None  # The weight of the distillation loss, if any.
    distillation_temperature: float = Distillation.temperature

    def __post_init__(self) -> None:
        require(
            0 < self.epochs <= MAX_EPOCHS,
            f"epochs must be in (0, {MAX_EPOCHS}], got {self.epochs:g}.",
        )
        require(
            0 <= self.pruning_start < self.pruning_end <= self.epochs,
            "Expected 0 <= pruning_start < pruning_end <= epochs, "
            f"got {self.pruning_start:g}, {self.pruning_end:g} and {self.epochs:g}.",
        )
        require(
            self.update_frequency > 0,
            f"update_frequency must be above 0, got {self.update_frequency:g}.",
        )
        require(
            0 <= self.initial_sparsity < 1,
            f"initial_sparsity must be in [0, 1), got {self.initial_sparsity:g}.",
        )
        if self.quantization_start is not None:
            earliest = 0 if self.transfer else self.pruning_end
            require(
                earliest <= self.quantization_start < self.epochs,
                f"quantization_start must be in [{earliest:g}, {self.epochs:g}), "
                f"got {self.quantization_start:g}.",
            )
        require(
            len(self.frozen) <= MAX_FROZEN_PATTERNS,
            f"frozen has {len(self.frozen):,} entries; the limit is {MAX_FROZEN_PATTERNS:,}.",
        )
        for pattern in self.frozen:
            validate_pattern(pattern)
        self.build_training_modifiers()

    def build_training_modifiers(self) -> list[Modifier]:
        """Return the modifiers that do not depend on the plan. Each validates its own fields."""
        modifiers: list[Modifier] = [EpochRange(start_epoch=0.0, end_epoch=self.epochs)]
        if self.learning_rate:
            modifiers += self.learning_rate.build_modifiers(self.epochs)
        if self.weight_decay is not None:
            modifiers.append(SetWeightDecay(start_epoch=0.0, weight_decay=self.weight_decay))
        if self.frozen:
            modifiers.append(TrainableParams(params=self.frozen, trainable=False))
        if self.distillation_hardness is not None:
            hardness, temperature = self.distillation_hardness, self.distillation_temperature
            modifiers.append(
                Distillation(start_epoch=0.0, hardness=hardness, temperature=temperature)
            )
        return modifiers


@dataclass(frozen=True)
class Training:
    """The original training's hyperparameters, as far as known, and the options of the new run."""

    epochs: float = 10.0
    # No rate suits both SGD and Adam, so without one the training code keeps its own.
    initial_learning_rate: float | None = None
    final_learning_rate: float | None = None
    learning_rate_kind: RateKind = "cosine"
    recipe_epochs: float | None = None  # Overrides the proposed length of the new run.
    transfer: bool = False
    quantize: bool = False
    distill: bool = False

    def __post_init__(self) -> None:
        require_range("epochs", self.epochs, 1, MAX_EPOCHS)
        if self.recipe_epochs is not None:
            require_range("recipe_epochs", self.recipe_epochs, 1, MAX_EPOCHS)
        initial, final = self.initial_learning_rate, self.final_learning_rate
        require(
            initial is None or 0 < initial <= 1,
            f"initial_learning_rate must be in (0, 1], got {initial}.",
        )
        require(
            final is None or (initial is not None and 0 <= final <= initial),
            "Expected 0 <= final_learning_rate <= initial_learning_rate, "
            f"got {final} and {initial}.",
        )


def propose_schedule(training: Training | None = None) -> Schedule:
    """Prune at a constant rate for the first 60% of the run, and recover while the rate decays."""
    training = training or Training()
    # A long training is repeated in part, and a short one in full.
    proposed_epochs = max(min(training.epochs, 10), round(0.6 * training.epochs))
    epochs = float(training.recipe_epochs or proposed_epochs)
    start, end = round_to_precision(min(1.0, 0.05 * epochs)), round_to_precision(0.6 * epochs)
    return Schedule(
        epochs=epochs,
        pruning_start=start,
        pruning_end=end,
        update_frequency=round_to_precision((end - start) / MASK_UPDATE_COUNT),
        learning_rate=_propose_learning_rate(training, 0.0 if training.transfer else end, epochs),
        transfer=training.transfer,
        quantization_start=round_to_precision(0.9 * epochs) if training.quantize else None,
        distillation_hardness=Distillation.hardness if training.distill else None,
    )


def _propose_learning_rate(training: Training, start: float, end: float) -> LearningRate | None:
    if training.initial_learning_rate is None:
        return None
    final = training.final_learning_rate or training.initial_learning_rate / 100
    initial = (training.initial_learning_rate + final) / 2
    kind, duration = training.learning_rate_kind, end - start
    if kind == "exponential" and duration < 2:
        # SparseML's ExponentialLR decays only after each full epoch.
        kind = "step"
    decay_count = max(1, duration - 1) if kind == "exponential" else 2
    return LearningRate(
        kind=kind,
        initial=round_to_precision(initial),
        decay_start=start,
        final=round_to_precision(final),
        factor=round_to_precision((final / initial) ** (1 / decay_count)),
        step_epochs=round_to_precision(0.35 * duration),
        milestones=tuple(round_to_precision(start + part * duration) for part in (0.4, 0.8)),
    )


def round_to_precision(value: float, digit_count: int = 4) -> float:
    """Round `value` to `digit_count` significant digits."""
    return float(f"{value:.{digit_count}g}")
