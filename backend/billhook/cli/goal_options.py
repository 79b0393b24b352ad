"""The options that state a goal, and those that describe the deployment target."""

import fnmatch
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import click

from billhook.cli.options import cores_option, shape_option
from billhook.errors import UserError
from billhook.planning.goal import MAX_SPARSITY, Goal, GoalKind, Override
from billhook.planning.profiles import PatternChoice, Runtime
from billhook.planning.target import OptimizationTarget

Command = Callable[..., None]


@dataclass(frozen=True)
class GoalOptions:
    """The parsed goal options. The layer names in `pins` and `exclusions` may be glob patterns."""

    stated: tuple[GoalKind, float] | None
    pins: tuple[tuple[str, float], ...]
    exclusions: tuple[str, ...]
    min_sparsity: float
    max_sparsity: float

    def build_goal(self, layer_ids: Sequence[str], get_default: Callable[[], Goal]) -> Goal:
        """Return the stated goal, or else the default one, with the overrides and bounds."""
        base = Goal(*self.stated) if self.stated else get_default()
        overrides = {override.layer: override for override in base.overrides}
        overrides |= self.resolve_overrides(layer_ids)
        bounds = self.min_sparsity, self.max_sparsity
        return Goal(base.kind, base.value, tuple(overrides.values()), *bounds)

    def resolve_overrides(self, layer_ids: Sequence[str]) -> dict[str, Override]:
        """Return the pins and exclusions by layer id. An exclusion wins over a pin."""
        overrides: dict[str, Override] = {}
        for pattern, sparsity in self.pins:
            overrides |= {
                layer_id: Override(layer_id, sparsity)
                for layer_id in _match_layers(pattern, layer_ids)
            }
        for pattern in self.exclusions:
            overrides |= {
                layer_id: Override(layer_id, exclude=True)
                for layer_id in _match_layers(pattern, layer_ids)
            }
        return overrides


def _match_layers(pattern: str, layer_ids: Sequence[str]) -> list[str]:
    if pattern in layer_ids:
        return [pattern]
    matches = [name for name in layer_ids if fnmatch.fnmatchcase(name, pattern)]
    if not matches:
        raise UserError(f"No layer matches {pattern}. `billhook inspect` lists the layers.")
    return matches


class _Fraction(click.ParamType[float]):
    """Accepts 0.8 or 80%."""

    name = "fraction"

    def convert(self, value: str | float, param: Any, ctx: Any) -> float:
        text = str(value).strip()
        try:
            parsed = float(text.removesuffix("%"))
        except ValueError:
            self.fail(f"Expected a fraction such as 0.8 or 80%, got {text}.", param, ctx)
        return parsed / 100 if text.endswith("%") else parsed


def _parse_pins(ctx: Any, param: Any, entries: tuple[str, ...]) -> tuple[tuple[str, float], ...]:
    pins = []
    for entry in entries:
        layer, _, sparsity = entry.rpartition("=")
        if not layer:
            raise click.BadParameter(
                f"Expected LAYER=SPARSITY, such as conv1.weight=0.5, got {entry}."
            )
        pins.append((layer, _Fraction().convert(sparsity, param, ctx)))
    return tuple(pins)


_GOAL_OPTIONS = (
    click.option("--speedup", type=float, help="Goal: this many times ONNX Runtime's speed."),
    click.option("--latency", type=float, metavar="MS", help="Goal: at most these milliseconds."),
    click.option(
        "--sparsity", type=_Fraction(), help="Goal: this fraction of the prunable weights."
    ),
    click.option(
        "--max-drop",
        type=float,
        metavar="POINTS",
        help="Goal: the lowest latency within this drop in quality.  [default: 1]",
    ),
    click.option(
        "--pin",
        "pins",
        multiple=True,
        metavar="LAYER=SPARSITY",
        callback=_parse_pins,
        help="Fix a layer's sparsity. * matches any text.",
    ),
    click.option("--exclude", multiple=True, metavar="LAYER", help="Leave a layer unchanged."),
    click.option(
        "--min-sparsity", type=_Fraction(), default=0.0, help="The minimum for a pruned layer."
    ),
    click.option(
        "--max-sparsity", type=_Fraction(), default=MAX_SPARSITY, help="The maximum for any layer."
    ),
)

_TARGET_OPTIONS = (
    shape_option,
    cores_option,
    click.option(
        "--runtime",
        type=click.Choice(get_args(Runtime), case_sensitive=False),
        help="Where the result will run.  [default: billhook; onnxruntime if structured]",
    ),
    click.option(
        "--pattern",
        type=click.Choice(get_args(PatternChoice), case_sensitive=False),
        help="Which weights are pruned together. auto chooses for each layer.  [default: auto for "
        "a goal of quality or speed; otherwise unstructured, or block4 with --int8]",
    ),
    click.option(
        "--int8/--no-int8",
        default=None,
        help="Allow layers in int8.  [default: for a goal of quality or speed, and with auto]",
    ),
)

memory_option = click.option(
    "--memory",
    "memory_bytes",
    type=click.IntRange(min=0),
    default=2048,
    show_default=True,
    metavar="MB",
    callback=lambda ctx, param, megabytes: megabytes * 2**20,
    help="Samples, activations and statistics beyond this go to temporary files.",
)


def add_goal_options(command: Command) -> Command:
    """Add the goal options, which reach `command` as the argument `goal_options`."""

    @functools.wraps(command)
    def call_with_goal(**arguments: Any) -> None:
        values = {kind: arguments.pop(kind) for kind in get_args(GoalKind)}
        stated = [(kind, value) for kind, value in values.items() if value is not None]
        if len(stated) > 1:
            raise click.UsageError(
                "Give only one of --speedup, --latency, --sparsity and --max-drop."
            )
        others = (
            arguments.pop(name) for name in ("pins", "exclude", "min_sparsity", "max_sparsity")
        )
        command(goal_options=GoalOptions(stated[0] if stated else None, *others), **arguments)

    return _apply_options(call_with_goal, _GOAL_OPTIONS)


def add_target_options(command: Command) -> Command:
    """Add the target options, which reach `command` as the argument `target`."""

    @functools.wraps(command)
    def call_with_target(**arguments: Any) -> None:
        values = (arguments.pop(name) for name in ("shapes", "cores", "runtime", "pattern", "int8"))
        command(target=OptimizationTarget(*values), **arguments)

    return _apply_options(call_with_target, _TARGET_OPTIONS)


def _apply_options(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    return functools.reduce(lambda inner, option: option(inner), reversed(options), command)
