"""The `billhook check` command."""

from pathlib import Path

import click

from billhook.cli.options import json_option, model_argument, runs_option, shape_option
from billhook.cli.output import abbreviate_names, print_default_shapes, print_json
from billhook.cli.sample_options import SampleOptions, add_sample_options
from billhook.graph.inputs import Shapes
from billhook.graph.loading import load_model
from billhook.schemas.check import CheckReport, Finding
from billhook.tools.check import check_model
from billhook.tools.feeds import choose_feeds

SEVERITY_COLORS = {"error": "red", "warning": "yellow", "info": "blue"}


@click.command("check")
@model_argument
@shape_option
@click.option("--strict", is_flag=True, help="Exit with 1 for warnings too.")
@json_option
@runs_option
@add_sample_options
def command(
    model_path: Path, shapes: Shapes, strict: bool, as_json: bool, runs: int, samples: SampleOptions
) -> None:
    """Find what is wrong or slow in a model. Exits with 1 if there is an error."""
    feeds = []
    if samples.data:
        model = load_model(model_path, convert=False)
        feeds = choose_feeds(model, shapes, samples.open(model, model_path), runs)
        del model
    report = check_model(model_path, shapes, feeds)
    if as_json:
        print_json(report)
    else:
        _print_findings(report)
    print_default_shapes(report.notes)
    if report.errors or (strict and report.warnings):
        raise SystemExit(1)


def _print_findings(report: CheckReport) -> None:
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in report.findings:
        groups.setdefault((finding.severity, finding.message), []).append(finding)
    for first, *others in groups.values():
        locations = [
            location for finding in (first, *others) if (location := _format_location(finding))
        ]
        severity = click.style(first.severity, SEVERITY_COLORS[first.severity], bold=True)
        click.echo(f"{severity} [{first.rule}] {abbreviate_names(locations)}")
        click.echo(f"  {first.message}\n  {first.remedy}\n")
    click.echo(f"Errors: {report.errors}. Warnings: {report.warnings}.")


def _format_location(finding: Finding) -> str | None:
    if finding.node and finding.tensor:
        return f"{finding.node} ({finding.tensor})"
    return finding.node or finding.tensor
