"""Resolves a recipe's parameter names in a model of any framework, and reports each mismatch."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.recipes.masks import get_unsupported_mask_reason
from billhook.recipes.modifiers import ConstantPruning, Pruning, Quantization, TrainableParams
from billhook.recipes.name_patterns import PatternMatcher, align_name_prefixes
from billhook.recipes.recipe import Recipe

MAX_LISTED_MISMATCHES = 20

ParameterModifier = Pruning | ConstantPruning | TrainableParams


@dataclass(eq=False)
class ModelParameter(ABC):
    """A trainable tensor of a model. Tied names share one instance."""

    name: str
    shape: tuple[int, ...]
    """As stored."""
    axes: tuple[int, ...]
    """The permutation from the stored layout to [outputs, inputs, *kernel]."""
    is_prunable: bool

    @property
    def canonical_shape(self) -> tuple[int, ...]:
        """The shape as [outputs, inputs, *kernel]."""
        return tuple(self.shape[axis] for axis in self.axes)

    def read_canonical(self) -> Array:
        """Return the values as [outputs, inputs, *kernel]."""
        return self.read().transpose(self.axes)

    def restore_layout(self, array: Array) -> Array:
        """Transpose `array` from [outputs, inputs, *kernel] to the stored layout."""
        return array.transpose(np.argsort(self.axes))

    @abstractmethod
    def read(self) -> Array:
        """Return the values in the stored layout, as float32."""

    @abstractmethod
    def convert_mask(self, keep: Array) -> object:
        """Convert a boolean mask in the stored layout to the form that `apply_mask` takes."""

    @abstractmethod
    def apply_mask(self, mask: object) -> None:
        """Set the values that `mask` does not keep to zero."""


def rename_parameters[P](recipe: Recipe, parameters: Mapping[str, P]) -> dict[str, P]:
    """Key `parameters` by the names that `recipe` uses, which may differ by a wrapper's prefix."""
    patterns = [
        pattern
        for modifier in recipe.modifiers
        if isinstance(modifier, ParameterModifier)
        for pattern in modifier.params
    ] + [
        f"{path}.weight"
        for modifier in recipe.get_modifiers(Quantization)
        for path in modifier.ignore
    ]
    renamed = align_name_prefixes(parameters, patterns)
    return {renamed[name]: parameter for name, parameter in parameters.items()}


def bind_parameters[P: ModelParameter](
    recipe: Recipe, parameters: Mapping[str, P]
) -> list[tuple[ParameterModifier, list[P]]]:
    """Return each modifier that names parameters, with the parameters that it matches."""
    parameters = rename_parameters(recipe, parameters)
    matcher = PatternMatcher(
        parameters, [name for name, parameter in parameters.items() if parameter.is_prunable]
    )
    mismatches = [
        f"{name} has the shape {list(parameter.shape)}, not {list(shape)}"
        for name, shape in recipe.parameter_shapes.items()
        if (parameter := parameters.get(name))
        and shape not in (parameter.shape, parameter.canonical_shape)
    ]
    bindings: list[tuple[ParameterModifier, list[P]]] = []
    unmatched = []
    assigned_by_range: dict[tuple[float, float], set[P]] = {}
    for modifier in recipe.modifiers:
        if not isinstance(modifier, ParameterModifier):
            continue
        matches: list[P] = []
        for pattern in modifier.params:
            names = matcher.find(pattern)
            matches += [parameters[name] for name in names]
            if not names and (not isinstance(modifier, TrainableParams) or modifier.params_strict):
                unmatched.append(pattern)
        matches = list(dict.fromkeys(matches))
        if isinstance(modifier, Pruning):
            # As in SparseML, a parameter takes the sparsity of the first modifier that names it.
            assigned = assigned_by_range.setdefault((modifier.start, modifier.end), set())
            matches = [match for match in matches if match not in assigned]
            assigned.update(matches)
            for match in matches:
                if reason := get_unsupported_mask_reason(match.canonical_shape, modifier.mask_type):
                    mismatches.append(f"{match.name} cannot be pruned: {reason}")
        if matches:
            bindings.append((modifier, matches))
    for index, pattern in enumerate(unmatched):
        is_listed = index < MAX_LISTED_MISMATCHES
        similar = difflib.get_close_matches(pattern, parameters, 1) if is_listed else []
        hint = f" (the closest is {similar[0]})" if similar else ""
        mismatches.append(f"no parameter matches {pattern}{hint}")
    if mismatches:
        lines = "".join(f"\n  {line}" for line in mismatches[:MAX_LISTED_MISMATCHES])
        omitted_count = len(mismatches) - MAX_LISTED_MISMATCHES
        suffix = f"\n  and {omitted_count} more" if omitted_count > 0 else ""
        raise UserError(f"The recipe does not match this model:{lines}{suffix}")
    return bindings
