"""Serializes a Recipe as YAML that SparseML 1.8 reads."""

import dataclasses
from typing import Any

import yaml

from billhook.recipes.modifiers import ALL_PRUNABLE, Modifier
from billhook.recipes.recipe import TAGS, Recipe

SPARSEML_RECIPE_VERSION = "1.1.0"

# SparseML requires some fields even at their defaults, and rejects others on some modifiers.
_ALWAYS_WRITTEN = ("update_frequency", "inter_func", "mask_type")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_modifier(dumper: _Dumper, modifier: Modifier) -> yaml.Node:
    fields = {}
    for field in dataclasses.fields(modifier):
        value = getattr(modifier, field.name)
        if value != field.default or field.name in _ALWAYS_WRITTEN:
            if dataclasses.is_dataclass(value):
                value = {key: item for key, item in vars(value).items() if item is not None}
            fields[field.name] = ALL_PRUNABLE if value == (ALL_PRUNABLE,) else value
    # SparseML rejects flow style after a tag.
    return dumper.represent_mapping(f"!{TAGS[type(modifier)]}", fields, flow_style=False)


def _represent_tuple(dumper: _Dumper, items: tuple[Any, ...]) -> yaml.Node:
    numbers = not any(isinstance(item, str) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=numbers)


_Dumper.add_multi_representer(Modifier, _represent_modifier)
_Dumper.add_representer(tuple, _represent_tuple)


def write_recipe(recipe: Recipe) -> str:
    """Return the YAML text of `recipe`."""
    sections: list[dict[str, Any]] = [
        {"version": SPARSEML_RECIPE_VERSION},
        {"modifiers": list(recipe.modifiers)},
    ]
    if recipe.parameter_shapes:
        sections.append({"parameter_shapes": recipe.parameter_shapes})
    return "\n".join(yaml.dump(section, Dumper=_Dumper, sort_keys=False) for section in sections)
