"""Executes a recipe inside the user's own PyTorch training loop.

    from billhook.recipes.hook import attach_recipe
    attach_recipe("recipe.yaml", model, optimizer, steps_per_epoch=len(loader))

Pruning hooks only the optimizer. Quantization and distillation add forward hooks. Neither adds a
parameter or a buffer to the model.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from billhook.errors import UserError
from billhook.recipes.executor import RecipeExecutor, report_unsupported
from billhook.recipes.modifiers import Distillation, Quantization
from billhook.recipes.parser import read_recipe
from billhook.recipes.torch.distillation import Distiller
from billhook.recipes.torch.parameters import TorchParameter, list_parameters, unwrap_model
from billhook.recipes.torch.quantization import FakeQuantizer

# A parameter group's extra keys are saved and loaded with the optimizer's state.
STEP_KEY = "billhook_step"
INPUT_RANGES_KEY = "billhook_input_ranges"


def attach_recipe(
    recipe: str | os.PathLike[str],
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    steps_per_epoch: int,
    *,
    epoch: float | None = None,
    teacher: torch.nn.Module | None = None,
    skip_unsupported: bool = False,
) -> RecipeHook:
    """Make each `optimizer.step()` follow the recipe, after checking that it matches the model.

    `steps_per_epoch` counts optimizer steps, not accumulated batches. To resume, load the
    optimizer's state, before or after this call, or give the `epoch` to continue from. `teacher` is
    the model that a `!DistillationModifier` distills from.
    """
    parsed = read_recipe(Path(recipe))
    unsupported = list(parsed.unsupported)
    if parsed.get_modifiers(Distillation) and teacher is None:
        unsupported.append(
            "!DistillationModifier requires a teacher: pass teacher=copy.deepcopy(dense_model)."
        )
    if len(parsed.get_modifiers(Quantization)) > 1:
        unsupported.append("Only the first !QuantizationModifier is supported.")
    report_unsupported(unsupported, skip_unsupported)
    # The wrappers of Accelerate and Lightning call `step` on the optimizer that they hold.
    while hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    executor = RecipeExecutor(parsed, list_parameters(model), steps_per_epoch)
    if epoch is not None:
        optimizer.param_groups[0][STEP_KEY] = executor.converter.get_first_step(epoch)
    return RecipeHook(executor, unwrap_model(model), optimizer, teacher)


class RecipeHook:
    """A recipe that is attached to an optimizer. `epochs` is the recipe's length."""

    def __init__(
        self,
        executor: RecipeExecutor[TorchParameter],
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        teacher: torch.nn.Module | None,
    ) -> None:
        recipe = executor.recipe
        self.executor, self.epochs, self._optimizer = executor, recipe.epochs, optimizer
        self._current_step = 0
        for modifier, parameters in executor.trainable_bindings:
            for parameter in parameters if modifier.trainable else ():
                if not parameter.tensor.requires_grad:
                    raise UserError(f"The recipe trains {parameter.name}: set its requires_grad.")
        quantizations = recipe.get_modifiers(Quantization)
        self._quantizer = FakeQuantizer(recipe, quantizations[0], model) if quantizations else None
        self._distiller = None
        if teacher is not None:
            if not (distillations := recipe.get_modifiers(Distillation)):
                raise UserError("teacher was given, but the recipe has no !DistillationModifier.")
            self._distiller = Distiller(distillations, model, teacher)
        self._handles = [
            optimizer.register_step_pre_hook(self._prepare_step),
            optimizer.register_step_post_hook(self._finish_step),
            optimizer.register_load_state_dict_post_hook(self._restore_state),
        ]
        if self._quantizer:
            self._quantizer.attach()
        if self._distiller:
            self._handles.append(self._distiller.attach())
        self._restore_state(optimizer)

    @property
    def step(self) -> int:
        """The number of completed optimizer steps."""
        return int(self._optimizer.param_groups[0].get(STEP_KEY, 0))

    @property
    def epoch(self) -> float:
        """The number of completed epochs, as a fraction."""
        return self.executor.converter.get_epoch(self.step)

    def sparsities(self) -> dict[str, float]:
        """Return the measured fraction of zeros in each parameter that the recipe masks."""
        return self.executor.measure_sparsities()

    def sparsity(self) -> float:
        """Return the measured fraction of zeros in all of those parameters together."""
        return self.executor.measure_sparsity()

    def distill(self, loss: torch.Tensor) -> torch.Tensor:
        """Return the batch's mean `loss`, combined with the distillation loss if one is active."""
        return self._distiller.mix_loss(loss) if self._distiller else loss

    def detach(self) -> None:
        """Remove the hooks and free the masks. Fake quantization stays, with fixed scales."""
        self.executor.finish(self.step)
        if self._quantizer:
            self._quantizer.finish()
        for handle in self._handles:
            handle.remove()

    def _restore_state(self, optimizer: torch.optim.Optimizer) -> None:
        self.executor.reset_masks()
        if self._quantizer:
            ranges = optimizer.param_groups[0].setdefault(INPUT_RANGES_KEY, {})
            self._quantizer.input_ranges = ranges
        self._propagate_epoch()

    def _propagate_epoch(self) -> None:
        for component in (self._quantizer, self._distiller):
            if component:
                component.set_epoch(self.epoch)

    def _prepare_step(
        self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        if self._distiller:
            self._distiller.require_mixed_loss()
        # The hooks run twice, nested, when an optimizer's `step` calls that of its base class.
        self._current_step = self.step
        recipe, converter = self.executor.recipe, self.executor.converter
        for index, group in enumerate(optimizer.param_groups):
            if (rate := recipe.compute_learning_rate(self.step, converter, index)) is not None:
                group["lr"] = rate
            if (weight_decay := recipe.get_weight_decay(self.epoch, index)) is not None:
                group["weight_decay"] = weight_decay
        self.executor.update_masks(self.step)
        self._clear_frozen_gradients()
        closure: Callable[[], Any] | None = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None or not (self.executor.trainable_bindings or self._distiller):
            return None

        def run_closure() -> Any:
            loss = closure()
            if self._distiller:
                self._distiller.require_mixed_loss()
            self._clear_frozen_gradients()
            return loss

        return args[:1], kwargs | {"closure": run_closure}

    def _clear_frozen_gradients(self) -> None:
        """Optimizers skip these. Changing requires_grad would break DistributedDataParallel."""
        for parameter in self.executor.list_frozen_parameters(self.step):
            parameter.tensor.grad = None

    def _finish_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        self.executor.apply_masks()
        optimizer.param_groups[0][STEP_KEY] = self._current_step + 1
        self._propagate_epoch()
