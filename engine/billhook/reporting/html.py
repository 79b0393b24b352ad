"""Renders a report as one HTML file, without scripts or links to other files."""

from importlib.metadata import version
from importlib.resources import files

import jinja2

from billhook.schemas.changes import Changes
from billhook.schemas.quality import MEASURE_HELP
from billhook.schemas.report import Report

_VERDICT_NAMES = {
    "met": "Goal met",
    "missed": "Goal missed",
    "undecided": "Undecided",
    "predicted": "Predicted only",
    "no_gain": "Nothing gained",
}
_RUNTIME_NAMES = {"billhook": "Billhook", "onnxruntime": "ONNX Runtime"}
_MODEL_NAMES = {"original": "Original", "optimized": "Optimized", "plain_int8": "Plain int8"}


def render_report(report: Report, title: str, changes: Changes | None = None) -> str:
    """Return the HTML of `report`. It contains test samples only if `changes` is given."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": _format_number,
        "percent": _format_percent,
        "position": _format_position,
    }
    return environment.get_template("report.html").render(
        report=report,
        title=title,
        changes=changes,
        version=version("billhook"),
        verdict_names=_VERDICT_NAMES,
        runtime_names=_RUNTIME_NAMES,
        model_names=_MODEL_NAMES,
        measure_descriptions=MEASURE_HELP,
    )


def _format_number(value: float) -> str:
    """Three significant digits, and no exponent for large values."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _format_percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def _format_position(value: float, end: float, start: float = 0.0) -> str:
    """A coordinate on a chart's axis. As a percentage, it needs no fixed width."""
    return f"{(value - start) / (end - start) if end > start else 0:.2%}"
