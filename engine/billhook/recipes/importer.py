"""Converts a SparseML recipe, a plan.json or a report.json into a plan for a given model."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from billhook import documents
from billhook.errors import UserError
from billhook.graph.parameter_names import ParameterName, ParameterNames
from billhook.planning.goal import Goal, Override
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.profiles import Pattern
from billhook.recipes.builder import abbreviate_names
from billhook.recipes.modifiers import ALL_PRUNABLE, Pruning, Quantization
from billhook.recipes.name_patterns import PatternMatcher, align_name_prefixes
from billhook.recipes.parser import decode_recipe, parse_recipe
from billhook.recipes.recipe import Recipe
from billhook.recipes.schedule import Schedule
from billhook.recipes.schedule_inference import infer_schedule

PATTERNS = ("unstructured", "block4", "2:4")


@dataclass(frozen=True)
class ImportedRecipe:
    """An import's result. `not_honoured` lists what the plan and schedule cannot express."""

    plan: Plan  # Its goal pins every layer, so planning it again adds only the predictions.
    schedule: Schedule | None
    not_honoured: tuple[str, ...]


def import_recipe(content: bytes, names: ParameterNames) -> ImportedRecipe:
    """Parse the file's `content`, and match it against the model's parameter `names`."""
    text = decode_recipe(content)
    sizes = {entry.layer: math.prod(entry.shape) for entry in names.parameters}
    layers = {id: LayerPlan(id, 0.0) for id in sizes}
    schedule = None
    if text.lstrip().startswith("{"):
        notes = list(_import_plan_json(text, layers))
    else:
        recipe = parse_recipe(text)
        schedule, schedule_notes = infer_schedule(recipe)
        notes = [*recipe.unsupported, *_import_modifiers(recipe, names, layers), *schedule_notes]
    pinned = tuple(replace(entry, pinned=True, weights=sizes[id]) for id, entry in layers.items())
    overrides = tuple(
        Override(entry.id, exclude=True)
        if entry.excluded
        else Override(entry.id, entry.sparsity, entry.precision)
        for entry in pinned
    )
    plan = Plan(pinned, Goal("sparsity", 0.0, overrides))
    return ImportedRecipe(plan, schedule, tuple(dict.fromkeys(notes)))


def _import_plan_json(text: str, layers: dict[str, LayerPlan]) -> Iterator[str]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The plan is not valid JSON: {error}.") from error
    # A report contains its plan.
    saved = documents.load(Plan, data.get("plan", data)).layers
    unknown_layers = [entry.id for entry in saved if entry.id not in layers]
    if len(unknown_layers) == len(saved):
        raise UserError(
            f"None of the plan's layers is in this model: {abbreviate_names(unknown_layers)}."
        )
    if unknown_layers:
        yield f"This model has no layer named {abbreviate_names(unknown_layers)}."
    layers |= {entry.id: entry for entry in saved if entry.id in layers}


def _import_modifiers(
    recipe: Recipe, names: ParameterNames, layers: dict[str, LayerPlan]
) -> Iterator[str]:
    # Where a layer is pruned in stages, the last stage decides; within one, its first mention.
    prunings = sorted(recipe.get_modifiers(Pruning), key=lambda entry: -entry.end)
    named = {entry.name: entry for entry in names.parameters if entry.name}
    renamed = align_name_prefixes(
        named, [pattern for entry in prunings for pattern in entry.params]
    )
    by_name = {renamed[name]: entry for name, entry in named.items()}
    matcher = PatternMatcher(by_name, by_name)
    unmatched: list[str] = []
    matched: dict[str, LayerPlan] = {}
    for modifier in prunings:
        yield from _describe_unsupported_fields(modifier)
        mask_pattern = (
            cast(Pattern, modifier.mask_type) if modifier.mask_type in PATTERNS else "unstructured"
        )
        for pattern in modifier.params:
            layer_ids = [by_name[name].layer for name in matcher.find(pattern)]
            if pattern == ALL_PRUNABLE:
                layer_ids = list(layers)
            elif not layer_ids and pattern in layers:
                layer_ids = [pattern]  # Sparsify's recipes name the ONNX tensors.
            unmatched += [] if layer_ids else [pattern]
            for layer in layer_ids:
                matched.setdefault(layer, LayerPlan(layer, modifier.final_sparsity, mask_pattern))
    layers |= matched
    if unmatched and not matched:
        example = f" Its parameters are named like {next(iter(by_name))}." if by_name else ""
        raise UserError(f"No layer of this model matches {abbreviate_names(unmatched)}.{example}")
    if unmatched:
        yield f"No layer of this model matches {abbreviate_names(unmatched, 50)}."
    if prunings and (unnamed := [entry.layer for entry in names.parameters if not entry.name]):
        yield f"No pattern can match {abbreviate_names(unnamed)}, whose names are unknown."
    for name, shape in recipe.parameter_shapes.items():
        if name in by_name and by_name[name].shape != shape:
            yield f"The recipe was made for a model whose {name} has the shape {list(shape)}."
    for quantization in recipe.get_modifiers(Quantization)[:1]:
        yield from _import_quantization(quantization, by_name, layers)


def _describe_unsupported_fields(modifier: Pruning) -> Iterator[str]:
    if modifier.mask_type not in PATTERNS:
        yield f"Plans have no mask_type {modifier.mask_type}: its layers become unstructured."
    if modifier.global_sparsity:
        yield "Global pruning is not supported in a plan: each of its layers gets its sparsity."
    if not modifier.leave_enabled:
        yield "leave_enabled: False is ignored: pruned weights stay at zero to the end."


def _import_quantization(
    modifier: Quantization, by_name: dict[str, ParameterName], layers: dict[str, LayerPlan]
) -> Iterator[str]:
    ignored, used = set(modifier.ignore), set()
    for name, entry in by_name.items():
        path = name.split(".")
        modules = {".".join(path[:depth]) for depth in range(1, len(path))} & ignored
        used |= modules
        if not modules:
            layers[entry.layer] = replace(layers[entry.layer], precision="int8")
    if unused := sorted(ignored - used):
        yield f"!QuantizationModifier ignores unknown modules: {abbreviate_names(unused)}."
