"""Executes a recipe in Keras 3's `Model.fit`, on any of its backends."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import keras
import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.recipes.binding import ModelParameter
from billhook.recipes.executor import RecipeExecutor, report_unsupported
from billhook.recipes.modifiers import Distillation, Quantization
from billhook.recipes.parser import read_recipe
from billhook.recipes.recipe import TAGS


@dataclass(eq=False)
class KerasParameter(ModelParameter):
    """A ModelParameter backed by `variable`."""

    variable: keras.Variable

    def read(self) -> Array:
        """Return the values in the stored layout, as float32."""
        return cast(
            Array, keras.ops.convert_to_numpy(keras.ops.cast(self.variable.value, "float32"))
        )

    def convert_mask(self, keep: Array) -> object:
        """Return `keep` as a tensor of the backend."""
        return keras.ops.convert_to_tensor(np.ascontiguousarray(keep))

    def apply_mask(self, mask: object) -> None:
        """Set the values that `mask` does not keep to zero."""
        self.variable.assign(keras.ops.where(mask, self.variable.value, 0))


def list_parameters(layer: keras.Layer, prefix: str = "") -> dict[str, KerasParameter]:
    """Return the variables as LAYER.VARIABLE. A kernel is also LAYER.weight, as in PyTorch."""
    parameters: dict[str, KerasParameter] = {}
    for child in getattr(layer, "layers", ()):
        parameters |= list_parameters(child, f"{prefix}{child.name}.")
    listed = {id(parameter.variable) for parameter in parameters.values()}
    for variable in layer.weights:
        if id(variable) in listed:
            continue
        name = prefix + variable.path.rpartition(f"{layer.name}/")[2].replace("/", ".")
        is_kernel = variable.name.endswith("kernel") and len(variable.shape) > 1
        axes = list(range(len(variable.shape)))
        if is_kernel:
            # Keras stores [*kernel, inputs, outputs], and transposed convolutions swap those two.
            is_transposed = "Transpose" in type(layer).__name__
            axes = (axes[-2:] if is_transposed else axes[:-3:-1]) + axes[:-2]
        parameter = KerasParameter(name, tuple(variable.shape), tuple(axes), is_kernel, variable)
        parameters[name] = parameter
        if variable.name == "kernel":
            parameters[name.removesuffix("kernel") + "weight"] = parameter
    return parameters


class KerasRecipeCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Executes `recipe`. `steps_per_epoch` is required only for a dataset without a length."""

    def __init__(
        self,
        recipe: str | os.PathLike[str],
        *,
        steps_per_epoch: int | None = None,
        skip_unsupported: bool = False,
    ) -> None:
        super().__init__()
        self._recipe = read_recipe(Path(recipe))
        unsupported = [
            f"!{TAGS[type(modifier)]} is supported in PyTorch, but not in Keras."
            for modifier in self._recipe.modifiers
            if isinstance(modifier, Quantization | Distillation)
        ]
        report_unsupported([*self._recipe.unsupported, *unsupported], skip_unsupported)
        self.epochs = self._recipe.epochs
        self._steps_per_epoch = steps_per_epoch
        self._step = 0
        self._frozen_values: list[tuple[keras.Variable, Any]] = []

    def sparsities(self) -> dict[str, float]:
        """Return the measured fraction of zeros in each variable that the recipe masks."""
        return self._executor.measure_sparsities()

    def on_train_begin(self, logs: Any = None) -> None:
        """Bind the recipe, and reject a training that stops before pruning ends."""
        steps_per_epoch = self._steps_per_epoch or self.params["steps"]
        if not steps_per_epoch:
            raise UserError("The dataset has no length, so pass steps_per_epoch.")
        if self.model.steps_per_execution != 1:
            raise UserError(f"steps_per_execution must be 1, got {self.model.steps_per_execution}.")
        parameters = list_parameters(self.model)
        self._executor = RecipeExecutor(self._recipe, parameters, steps_per_epoch)
        self._executor.require_step_count(self.params["epochs"] * steps_per_epoch, "Set epochs to")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Take the step from `epoch`, so that `initial_epoch` resumes the recipe."""
        self._step = epoch * self._executor.converter.steps_per_epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Set the optimizer's hyperparameters, and update the masks."""
        # On JAX, reading `self.model` copies the training state into the variables.
        optimizer, converter = self.model.optimizer, self._executor.converter
        if (rate := self._recipe.compute_learning_rate(self._step, converter)) is not None:
            optimizer.learning_rate = rate
        weight_decay = self._recipe.get_weight_decay(converter.get_epoch(self._step))
        if weight_decay not in (None, optimizer.weight_decay):
            optimizer.weight_decay = weight_decay
            # It is a constant of the compiled step.
            self.model.make_train_function(force=True)
        self._executor.update_masks(self._step)
        self._frozen_values = [
            (parameter.variable, parameter.read().copy())
            for parameter in self._executor.list_frozen_parameters(self._step)
        ]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Restore the frozen variables and the zeros."""
        if self.model is not None:  # On JAX, this copies the training state into the variables.
            for variable, value in self._frozen_values:
                variable.assign(value)
            self._executor.apply_masks()
        self._step += 1

    def on_train_end(self, logs: Any = None) -> None:
        """Recompute the masks, as another callback may have restored an earlier checkpoint."""
        self._executor.reset_masks()
        self._executor.finish(self._step)
