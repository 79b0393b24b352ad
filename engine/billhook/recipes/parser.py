"""Parses SparseML's YAML into a Recipe, and lists the modifiers and fields that are unsupported."""

import dataclasses
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from billhook import documents
from billhook.errors import LimitError, UserError
from billhook.recipes.expressions import ExpressionEvaluator
from billhook.recipes.modifiers import ALL_PRUNABLE, Modifier, Pruning
from billhook.recipes.recipe import TAGS, Recipe
from billhook.recipes.safe_yaml import TaggedMapping, load_yaml

MAX_RECIPE_BYTES = 4 * 2**20
MAX_MODIFIERS = 5000

_CLASSES_BY_TAG = {tag: cls for cls, tag in TAGS.items()} | {
    "MagnitudePruningModifier": Pruning,
    "GlobalMagnitudePruningModifier": Pruning,
}
# These affect only SparseML's logging, or have no effect in a modifier that lacks the field.
_IGNORED_FIELDS = ("log_types", "constant_logging", "log_frequency", "update_frequency")
_SUPPORTED_DEFAULTS = {"phased": False, "score_type": "magnitude"}


@dataclasses.dataclass(frozen=True)
class RecordedShapes:
    """The schema of the recipe's top-level `parameter_shapes` key."""

    parameter_shapes: dict[str, tuple[int, ...]]


def read_recipe_bytes(path: Path) -> bytes:
    """Read at most one byte more than MAX_RECIPE_BYTES, which suffices to detect a larger file."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_RECIPE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read the recipe {path}: {error.strerror}.") from error


def decode_recipe(content: bytes) -> str:
    """Return the text of a recipe file, within the size limit."""
    if len(content) > MAX_RECIPE_BYTES:
        raise LimitError(f"The recipe exceeds the limit of {MAX_RECIPE_BYTES:,} bytes.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"A recipe must be UTF-8 text, but byte {error.start} is not.") from error


def read_recipe(path: Path) -> Recipe:
    """Read and parse the recipe file at `path`."""
    return parse_recipe(decode_recipe(read_recipe_bytes(path)))


def parse_recipe(text: str) -> Recipe:
    """Parse a recipe, with its variables and `eval(...)` expressions resolved."""
    document = load_yaml(text)
    entries = list(_list_entries(document, {})) if isinstance(document, dict) else []
    if not entries:
        raise UserError(
            "This is not a recipe: it has no list named `modifiers` with entries in it."
        )
    modifiers: list[Modifier] = []
    unsupported: list[str] = []
    evaluator = ExpressionEvaluator()
    for position, (entry, variables) in enumerate(entries, 1):
        if not isinstance(entry, TaggedMapping):
            raise UserError(f"Modifier {position} lacks a tag, such as !GMPruningModifier.")
        # The other pruning methods state their targets in the same fields.
        has_targets = "final_sparsity" in entry.fields and entry.tag.endswith("PruningModifier")
        cls = _CLASSES_BY_TAG.get(entry.tag)
        if cls is None and has_targets and "Structured" not in entry.tag:
            cls = Pruning
            unsupported.append(
                f"!{entry.tag}'s method is not supported: magnitude pruning replaces it."
            )
        if cls is None:
            unsupported.append(f"!{entry.tag} is not supported.")
            continue
        try:
            fields = evaluator.resolve(entry.fields, variables)
            field_names = {field.name for field in dataclasses.fields(cls)}
            unsupported += [
                f"The field {name} of !{entry.tag} is not supported."
                for name, value in fields.items()
                if name not in field_names
                and name not in _IGNORED_FIELDS
                and value not in (None, _SUPPORTED_DEFAULTS.get(name))
            ]
            provided = {name: fields[name] for name in field_names if fields.get(name) is not None}
            for normalized in _normalize_fields(entry.tag, provided):
                modifiers.append(documents.load(cls, normalized))
                if len(modifiers) > MAX_MODIFIERS:
                    raise LimitError(f"The limit is {MAX_MODIFIERS:,} modifiers in a recipe.")
        except UserError as error:
            raise type(error)(f"Modifier {position} (!{entry.tag}): {error}") from error
    shapes = {"parameter_shapes": document.get("parameter_shapes") or {}}
    return Recipe(
        modifiers=tuple(modifiers),
        parameter_shapes=documents.load(RecordedShapes, shapes).parameter_shapes,
        unsupported=tuple(dict.fromkeys(unsupported)),
    )


def _list_entries(
    stage: dict[Any, Any], outer: dict[Any, Any]
) -> Iterator[tuple[Any, Mapping[Any, Any]]]:
    """Yield each modifier of each list and stage, with the variables in its scope."""
    variables = ChainMap(stage, outer)
    for key, value in stage.items():
        if isinstance(value, TaggedMapping):
            yield value, variables
        elif isinstance(value, dict) and not outer and key != "parameter_shapes":
            if any("modifiers" in str(inner) for inner in value):
                yield from _list_entries(value, stage)
        elif isinstance(value, list) and (
            "modifiers" in str(key) or any(isinstance(item, TaggedMapping) for item in value)
        ):
            yield from ((item, variables) for item in value)


def _normalize_fields(tag: str, fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Convert the fields that SparseML accepts in several forms to one form."""

    def wrap_in_list(params: Any) -> Any:
        return [params] if isinstance(params, str) else params

    if "params" in fields:
        fields["params"] = wrap_in_list(fields["params"])
    if tag == "GlobalMagnitudePruningModifier":
        fields["global_sparsity"] = True
    if isinstance(keys := fields.get("distill_output_keys"), list):
        fields["distill_output_keys"] = [str(key) for key in keys]
    match fields.get("mask_type"):
        case [1, 4]:
            fields["mask_type"] = "block4"
        case [int(outputs), int(inputs)] if max(abs(outputs), abs(inputs)) < 10_000:
            fields["mask_type"] = f"{outputs}x{inputs}"
        case "tensorrt":
            fields["mask_type"] = "2:4"
    targets = fields.get("final_sparsity")
    if isinstance(targets, dict):
        if fields.get("params"):
            raise UserError(
                f"With a mapping for final_sparsity, params must be [], got {fields['params']}."
            )
        # SparseML sorts them, so that a parameter which is named twice gets the lower sparsity.
        for sparsity, params in sorted(targets.items(), key=lambda item: str(item[0])):
            yield fields | {"final_sparsity": sparsity, "params": wrap_in_list(params)}
    elif targets is not None and fields.get("params") == []:
        yield fields | {"params": [ALL_PRUNABLE]}
    else:
        yield fields
