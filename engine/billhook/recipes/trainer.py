"""The recipe hook as a callback for Hugging Face's Trainer."""

import os
from typing import Any

from transformers import TrainerCallback

from billhook.arrays import ceil_divide
from billhook.errors import UserError
from billhook.recipes.hook import RecipeHook, attach_recipe
from billhook.recipes.modifiers import Quantization, StepConverter


class RecipeCallback(TrainerCallback):  # type: ignore[misc]
    """Executes `recipe`. `steps_per_epoch` is required only for a dataset without a length."""

    def __init__(
        self,
        recipe: str | os.PathLike[str],
        *,
        steps_per_epoch: int | None = None,
        teacher: Any = None,
        skip_unsupported: bool = False,
    ) -> None:
        self._recipe = recipe
        self._steps_per_epoch = steps_per_epoch
        self._teacher = teacher
        self._skip_unsupported = skip_unsupported
        self._compressed_step = 0
        self.hook: RecipeHook | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Attach the recipe, and reject a training that stops before pruning ends."""
        try:
            steps_per_epoch = self._steps_per_epoch or ceil_divide(
                len(kwargs["train_dataloader"]), args.gradient_accumulation_steps
            )
        except TypeError as error:
            raise UserError("The dataset has no length, so pass steps_per_epoch.") from error
        converter = StepConverter(steps_per_epoch)
        self.hook = attach_recipe(
            self._recipe,
            kwargs["model"],
            kwargs["optimizer"],
            steps_per_epoch,
            epoch=converter.get_epoch(state.global_step),
            teacher=self._teacher,
            skip_unsupported=self._skip_unsupported,
        )
        executor = self.hook.executor
        executor.require_step_count(state.max_steps, "Set num_train_epochs to")
        starts = [modifier.start for modifier in executor.recipe.get_modifiers(Quantization)]
        self._compressed_step = converter.get_first_step(max([executor.pruning_end, *starts]))

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Keep `load_best_model_at_end` from restoring a checkpoint that is not fully pruned."""
        assert self.hook
        if state.best_global_step is not None and state.best_global_step <= self._compressed_step:
            state.best_metric = state.best_model_checkpoint = state.best_global_step = None
        if state.global_step >= state.max_steps:
            # The last checkpoint is saved before `on_train_end`. The Trainer also counts the steps
            # that a gradient scaler skips, so its count reaches the recipe's end.
            self.hook.executor.update_masks(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Detach the recipe."""
        if self.hook:
            self.hook.detach()
