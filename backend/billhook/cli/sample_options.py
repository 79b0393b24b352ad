"""The options that locate the samples, and say how to read them and how to score outputs."""

import functools
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, cast, get_args

import click
import onnx_ir as ir

from billhook.cli.output import print_note
from billhook.errors import FieldError, UserError
from billhook.graph.ort_session import make_reference_runner
from billhook.samples.dataset import Dataset, MetricFunction
from billhook.schemas.sample_settings import (
    EVERY_OUTPUT,
    METRIC_HELP,
    PRESETS,
    TASK_HELP,
    ChannelOrder,
    Interpolation,
    Metric,
    Pooling,
    ResizeMode,
    SampleSettings,
    TaskName,
)

_PROMPT_CHOICES: tuple[Metric, ...] = (
    "logits",
    "binary_logits",
    "cosine",
    "score",
    "relative_error",
    "ignore",
)
_IRREGULAR_FLAGS = {
    "preset": "--preprocess",
    "text_columns": "--text-column",
    "feature_columns": "--feature-column",
    "metrics": "--metric",
}


@dataclass(frozen=True)
class SampleOptions:
    """The parsed options. `companions` maps a name such as tokenizer.json to the file given."""

    data: Path | None
    settings: SampleSettings
    companions: dict[str, Path]
    metric_function: MetricFunction | None = None

    def open(self, model: ir.Model, model_path: Path, path: Path | None = None) -> Dataset:
        """Return the samples at `path`, or those of --data, and print how they were read."""
        from billhook.samples.loading import open_dataset  # Slow, and unused without --data.

        path = path or self.data
        if path is None:
            raise UserError("This needs samples. Give them with --data.")
        # An export keeps its companion files beside the model, or beside its onnx directory.
        directory = model_path.parent
        nearby = [path.parent, directory, *[directory.parent] * (directory.name == "onnx")]
        with _name_flag_in_errors():
            dataset = open_dataset(
                path, model, self.settings, self.companions, nearby, self.metric_function
            )
        print_note(" ".join([f"{len(dataset):,} samples in {path.name}.", *dataset.notes]))
        return dataset

    def resolve_metrics(self, model: ir.Model, dataset: Dataset) -> Dataset:
        """Print the task and each output's metric. At a terminal, ask about ambiguous outputs."""
        from billhook.evaluation.metric_inference import choose_metrics, describe_task

        run, answers = make_reference_runner(model), dict(dataset.settings.metrics)
        with _name_flag_in_errors():
            metrics = choose_metrics(model, dataset, run)
            if ambiguous := [
                metric.output for metric in metrics if metric.ambiguous and _is_interactive()
            ]:
                answers |= {output: _prompt_for_metric(output) for output in ambiguous}
                dataset = replace(dataset, settings=replace(dataset.settings, metrics=answers))
                metrics = choose_metrics(model, dataset, run)
        task = describe_task(metrics, dataset)
        print_note(f"The task is {task.name}, because {task.reason}. Change it with --task.")
        ignored = [metric for metric in metrics if metric.metric == "ignore"]
        for metric in metrics:
            if metric not in ignored[1:]:
                others = f" and {len(ignored) - 1} more" * (metric in ignored and len(ignored) > 1)
                print_note(
                    f"Metric for the output '{metric.output}'{others}: {metric.metric}, because "
                    f"{metric.reason}. Change it with --metric."
                )
        return dataset


@contextmanager
def _name_flag_in_errors() -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        flag = _IRREGULAR_FLAGS.get(error.field, f"--{error.field.replace('_', '-')}")
        raise UserError(f"{error} See {flag}.") from error


def _is_interactive() -> bool:
    return sys.stdin.isatty()


def _prompt_for_metric(output: str) -> Metric:
    for metric in _PROMPT_CHOICES:
        print_note(f"  {metric:15} {METRIC_HELP[metric]}")
    question = f"What does the output '{output}' hold?"
    return click.prompt(question, type=click.Choice(_PROMPT_CHOICES), err=True)


class _NumberList(click.ParamType[tuple[float, ...]]):
    name = "numbers"

    def __init__(self, number_type: type[int] | type[float]) -> None:
        self.number_type = number_type

    def convert(self, value: str, param: Any, ctx: Any) -> tuple[float, ...]:
        parts = [] if value.lower() == "none" else re.split(r"[,;xX\s]+", value.strip("[]() "))
        try:
            return tuple(map(self.number_type, parts))
        except ValueError:
            self.fail(f"{value} is not a list of numbers, separated by commas.", param, ctx)


def _parse_metrics(ctx: Any, param: Any, entries: tuple[str, ...]) -> dict[str, Metric]:
    metrics = {}
    for entry in entries:
        output, _, name = entry.rpartition("=")
        metric = cast(Metric, name.strip().lower().replace("-", "_"))
        if metric not in METRIC_HELP:
            raise click.BadParameter(f"{name} is not one of {', '.join(METRIC_HELP)}.")
        metrics[output or EVERY_OUTPUT] = metric
    return metrics


def _parse_task(ctx: Any, param: Any, name: str | None) -> TaskName | None:
    task = name and name.strip().lower().replace("-", "_")
    if task and task not in TASK_HELP:
        raise click.BadParameter(f"{name} is not one of {', '.join(TASK_HELP)}.")
    return task or None


def _load_metric_function(ctx: Any, param: Any, reference: str | None) -> MetricFunction | None:
    if reference is None:
        return None
    source, _, name = reference.rpartition(":")
    try:
        is_file = source.endswith(".py")
        function = runpy.run_path(source)[name] if is_file else pkgutil.resolve_name(reference)
    except Exception as error:  # The user's module may raise anything.
        raise click.BadParameter(f"Cannot load {reference}: {error!r}") from error
    if not callable(function):
        raise click.BadParameter(f"{reference} is not a function; expected FILE.py:NAME.")
    return cast(MetricFunction, function)


def _make_choice(literal: object) -> click.Choice[str]:
    return click.Choice(get_args(literal), case_sensitive=False)


_OPTIONS = (
    click.option(
        "--data",
        type=click.Path(exists=True, path_type=Path),
        help="Samples: arrays, images, recordings or a table; a file, directory or archive.",
    ),
    click.option(
        "--task",
        metavar="TASK",
        callback=_parse_task,
        help=f"One of {', '.join(TASK_HELP)}.  [default: recognized]",
    ),
    click.option(
        "--preprocess",
        metavar="PRESET|FILE",
        help=f"For images: a preprocessor_config.json, or one of {', '.join(PRESETS)}.",
    ),
    click.option(
        "--resize", type=_NumberList(int), help="The shorter side, or HEIGHT,WIDTH, or none."
    ),
    click.option(
        "--resize-mode", type=_make_choice(ResizeMode), help="How the aspect ratio is treated."
    ),
    click.option("--size-multiple", type=int, help="Round the resized sides to a multiple of it."),
    click.option(
        "--crop", type=_NumberList(int), help="The centre crop: SIDE, HEIGHT,WIDTH or none."
    ),
    click.option("--interpolation", type=_make_choice(Interpolation), help="The resize filter."),
    click.option("--scale", type=float, help="Multiplies pixels, which run from 0 to 255."),
    click.option("--mean", type=_NumberList(float), help="Subtracted from the scaled pixels."),
    click.option("--std", type=_NumberList(float), help="Divides them after that."),
    click.option("--channel-order", type=_make_choice(ChannelOrder), help="The order of colours."),
    click.option(
        "--tokenizer",
        metavar="NAME|FILE",
        help="For text: a tokenizer.json, or a Hugging Face name.",
    ),
    click.option("--text-column", "text_columns", multiple=True, help="Twice for pairs of texts."),
    click.option("--max-length", type=int, help="Truncate texts at this many tokens."),
    click.option("--pooling", type=_make_choice(Pooling), help="Pools an embedder's tokens."),
    click.option(
        "--feature-column",
        "feature_columns",
        multiple=True,
        help="For a table of numbers: repeat it in the model's order.",
    ),
    click.option("--sampling-rate", type=int, help="For recordings: the model's rate in Hz."),
    click.option(
        "--labels/--no-labels",
        "use_labels",
        default=True,
        help="Without labels, the original's answers are the reference.",
    ),
    click.option("--label-column", help="The column, or the array, that holds the labels."),
    click.option(
        "--class-names",
        "classes",
        metavar="A,B,...|FILE",
        help="The model's classes in order; in a file, one a line, or its config.json.",
    ),
    click.option(
        "--metric",
        "metrics",
        multiple=True,
        metavar="[OUTPUT=]METRIC",
        callback=_parse_metrics,
        help=f"How outputs are compared: {', '.join(METRIC_HELP)}.",
    ),
    click.option(
        "--metric-function",
        metavar="FILE.py:NAME|MODULE:NAME",
        callback=_load_metric_function,
        help="Score each sample with NAME(outputs, original_outputs, label), from 0 to 1.",
    ),
)


def add_sample_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to `command`, which receives them as one `SampleOptions`, `samples`."""

    @functools.wraps(command)
    def call_with_samples(**arguments: Any) -> None:
        samples = _pop_sample_options(arguments)
        command(samples=samples, **arguments)

    decorated: Callable[..., None] = call_with_samples
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _pop_sample_options(arguments: dict[str, Any]) -> SampleOptions:
    companions: dict[str, Path] = {}

    def pop_name(option: str, file_name: str) -> str | None:
        """Return the option's value, unless it is a path: that becomes the companion file."""
        value = arguments.pop(option)
        if not value:
            return None
        path = Path(value) / file_name if Path(value).is_dir() else Path(value)
        if path.is_file():
            companions[file_name] = path
            return None
        if value.lower().endswith((".json", ".txt")):
            raise UserError(f"There is no file at {value}.")
        return str(value)

    is_config = (arguments["classes"] or "").lower().endswith(".json")
    preset = pop_name("preprocess", "preprocessor_config.json")
    classes = pop_name("classes", "config.json" if is_config else "classes.txt")
    arguments |= {
        "tokenizer": pop_name("tokenizer", "tokenizer.json"),
        "preset": preset and preset.lower(),
        "class_names": tuple(classes.split(",")) if classes else (),
    }
    settings = SampleSettings(
        **{field.name: arguments.pop(field.name) for field in fields(SampleSettings)}
    )
    return SampleOptions(
        arguments.pop("data"), settings, companions, arguments.pop("metric_function")
    )
