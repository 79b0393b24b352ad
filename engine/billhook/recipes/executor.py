"""The framework-independent state of a recipe in training: masks and frozen parameters by step.

Masks are a function of the weights and the step, so they are equal on all data-parallel ranks and
after a resume.
"""

import bisect
import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from billhook.errors import UserError
from billhook.recipes.binding import ModelParameter, bind_parameters
from billhook.recipes.masks import compute_masks
from billhook.recipes.modifiers import ConstantPruning, Pruning, StepConverter, TrainableParams
from billhook.recipes.recipe import Recipe


def report_unsupported(messages: Sequence[str], skip_unsupported: bool) -> None:
    """Raise a UserError for the unsupported parts of a recipe, or warn if they are skipped."""
    if messages and not skip_unsupported:
        raise UserError(" ".join([*messages, "Pass skip_unsupported=True to train regardless."]))
    for message in messages:
        warnings.warn(message, stacklevel=3)


class _MaskSchedule:
    """The masks of one modifier, recomputed at each of its update steps."""

    def __init__(
        self,
        modifier: Pruning | ConstantPruning,
        parameters: Sequence[ModelParameter],
        converter: StepConverter,
    ) -> None:
        self.modifier, self.parameters, self._converter = modifier, parameters, converter
        self._update_steps = [converter.get_first_step(modifier.start)]
        has_end = modifier.end_epoch >= 0
        if isinstance(modifier, Pruning):
            self._update_steps = list(modifier.list_update_steps(converter))
            has_end = not modifier.leave_enabled
        self._last_step = converter.get_first_step(modifier.end) if has_end else math.inf
        self._update_count: int | None = None
        self._masks: list[tuple[ModelParameter, object]] = []

    def reset(self) -> None:
        self._update_count, self._masks = None, []

    def update(self, step: int) -> None:
        update_count = bisect.bisect_right(self._update_steps, step)
        if not update_count or step > self._last_step:
            self.reset()
        elif update_count != self._update_count:
            self.reset()
            self._compute_masks(self._converter.get_epoch(self._update_steps[update_count - 1]))
            self._update_count = update_count
            self.apply()

    def _compute_masks(self, epoch: float) -> None:
        modifier = self.modifier
        weights = (parameter.read_canonical() for parameter in self.parameters)
        if isinstance(modifier, Pruning):
            sparsity = modifier.compute_sparsity(epoch)
            masks = compute_masks(weights, sparsity, modifier.mask_type, modifier.global_sparsity)
        else:
            # An all-zero weight belongs to a zero-initialized layer, not to a pruned one.
            masks = [(weight != 0) | ~weight.any() for weight in weights]
        self._masks = [
            (parameter, parameter.convert_mask(parameter.restore_layout(keep)))
            for parameter, keep in zip(self.parameters, masks, strict=True)
            if not keep.all()
        ]

    def apply(self) -> None:
        for parameter, mask in self._masks:
            parameter.apply_mask(mask)


class RecipeExecutor[P: ModelParameter]:
    """Binds `recipe` to a model's `parameters`, and maintains their masks."""

    def __init__(self, recipe: Recipe, parameters: Mapping[str, P], steps_per_epoch: int) -> None:
        if steps_per_epoch < 1 or steps_per_epoch % 1:
            raise UserError(f"steps_per_epoch must be a positive integer, got {steps_per_epoch}.")
        self.recipe, self.converter = recipe, StepConverter(int(steps_per_epoch))
        bindings = bind_parameters(recipe, parameters)
        self._schedules = [
            _MaskSchedule(modifier, matches, self.converter)
            for modifier, matches in bindings
            if not isinstance(modifier, TrainableParams)
        ]
        self.trainable_bindings = sorted(
            (
                (modifier, matches)
                for modifier, matches in bindings
                if isinstance(modifier, TrainableParams)
            ),
            key=lambda binding: binding[0].start,
        )
        self.pruning_end = max((item.end for item in recipe.get_modifiers(Pruning)), default=0.0)

    def require_step_count(self, step_count: int, remedy: str) -> None:
        """Raise a UserError if a training of `step_count` steps stops before pruning ends."""
        if step_count < self.converter.get_first_step(self.pruning_end):
            raise UserError(
                f"The training stops at epoch {self.converter.get_epoch(step_count):.4g}, but the "
                f"recipe prunes until epoch {self.pruning_end:g}. {remedy} {self.recipe.epochs:g}, "
                "or export a shorter recipe."
            )

    def update_masks(self, step: int) -> None:
        """Recompute and apply the masks that have an update at or before `step`."""
        for schedule in self._schedules:
            schedule.update(step)

    def apply_masks(self) -> None:
        """Set the pruned weights to zero again after an optimizer step."""
        for schedule in self._schedules:
            schedule.apply()

    def reset_masks(self) -> None:
        """Free the masks. The next update recomputes them from the weights."""
        for schedule in self._schedules:
            schedule.reset()

    def finish(self, step: int) -> None:
        """Apply an update that is due after the last step, or warn if pruning is incomplete."""
        if (epoch := self.converter.get_epoch(step)) < self.pruning_end:
            warnings.warn(
                f"Training stopped at epoch {epoch:.4g}, but pruning ends at {self.pruning_end:g}, "
                "so the model is less sparse than planned. Check steps_per_epoch "
                f"({self.converter.steps_per_epoch}).",
                stacklevel=3,
            )
        else:
            self.update_masks(step)
        self.reset_masks()

    def list_frozen_parameters(self, step: int) -> list[P]:
        """Return the parameters that must not change in `step`."""
        epoch = self.converter.get_epoch(step)
        is_trainable = {
            parameter: modifier.trainable
            for modifier, parameters in self.trainable_bindings
            if modifier.is_active(epoch)
            for parameter in parameters
        }
        return [parameter for parameter, trainable in is_trainable.items() if not trainable]

    def measure_sparsities(self) -> dict[str, float]:
        """Return the fraction of zeros in each masked parameter, by name."""
        return {name: zeros / size for name, (zeros, size) in self._count_zeros().items()}

    def measure_sparsity(self) -> float:
        """Return the fraction of zeros in all masked parameters together."""
        counts = self._count_zeros().values()
        return sum(zeros for zeros, _ in counts) / max(1, sum(size for _, size in counts))

    def _count_zeros(self) -> dict[str, tuple[int, int]]:
        return {
            parameter.name: (
                int(np.count_nonzero(parameter.read() == 0)),
                math.prod(parameter.shape),
            )
            for schedule in self._schedules
            for parameter in schedule.parameters
        }
