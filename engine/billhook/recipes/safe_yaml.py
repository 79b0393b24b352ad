"""YAML as plain data, within limits. A tag only labels a mapping, and constructs no object."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import yaml

from billhook.errors import LimitError, UserError

MAX_DEPTH = 32
MAX_VALUES = 200_000


@dataclass(frozen=True)
class TaggedMapping:
    """A mapping under a custom tag such as `!GMPruningModifier`."""

    tag: str
    fields: dict[Any, Any]


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        # PyYAML keeps the last of two equal keys, which would silently drop modifiers.
        if isinstance(node, yaml.MappingNode):
            keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
            for key, count in keys.items():
                if count > 1:
                    raise ValueError(
                        f"the key {key!r} is given twice{_format_line(node.start_mark)}"
                    )
        return super().construct_mapping(node, deep)


def _construct_tagged(loader: _Loader, tag: str, node: yaml.Node) -> TaggedMapping:
    return TaggedMapping(tag, {} if node.value == "" else loader.construct_mapping(node, deep=True))


def _construct_integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    # YAML 1.1 reads an unquoted 2:4 in base 60.
    return str(node.value) if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_multi_constructor("!", _construct_tagged)
_Loader.add_constructor("tag:yaml.org,2002:int", _construct_integer)


def load_yaml(text: str) -> Any:
    """Read a YAML document, or the front matter of a Markdown one, as SparseZoo published them."""
    fences = list(re.finditer(r"^---[ \t]*\r?$", text, re.MULTILINE))
    if len(fences) > 1 and text.lstrip().startswith(("---", "<!--")):
        skipped_lines = "\n" * text.count("\n", 0, fences[0].end())
        text = skipped_lines + text[fences[0].end() : fences[1].start()]
    try:
        _check_limits(text)
        return yaml.load(text, _Loader)
    except LimitError:
        raise
    except yaml.MarkedYAMLError as error:
        problem = f"{error.problem}{_format_line(error.problem_mark)}"
        raise UserError(f"The recipe is not valid YAML: {problem}.") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML's scalar constructors raise these directly, as for `!!bool maybe`.
        raise UserError(f"The recipe is not valid YAML: {error}.") from error


def _format_line(mark: Any) -> str:
    return f" at line {mark.line + 1}" if mark else ""


def _check_limits(text: str) -> None:
    """Count values as if each alias were expanded, before anything recurses or expands."""
    value_count = 0
    anchor_sizes: dict[str | None, int] = {}
    stack: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, value_count))
            anchor_sizes[event.anchor] = MAX_VALUES  # A recursive alias expands without bound.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = stack.pop()
            anchor_sizes[anchor] = value_count - start_count
        value_count += (
            anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        )
        if len(stack) > MAX_DEPTH:
            raise LimitError(f"The recipe is nested more than {MAX_DEPTH} levels deep.")
        if value_count > MAX_VALUES:
            raise LimitError(f"With its aliases, the recipe has over {MAX_VALUES:,} values.")
