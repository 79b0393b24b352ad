"""Lint a model. The static rules are in `graph_rules`, and those that run it in `run_rules`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from billhook.errors import UserError
from billhook.graph.dynamic_quantization import MODEL_PATH_KEY
from billhook.graph.inputs import Feed, describe_default_shapes, resolve_shapes
from billhook.graph.loading import deserialize_model
from billhook.graph.proto import read_proto
from billhook.progress import SILENT, Progress
from billhook.schemas.check import SEVERITIES, CheckReport, Finding
from billhook.tools.graph_rules import check_file_layout, check_graph
from billhook.tools.run_rules import check_runs


def check_model(
    path: Path,
    shapes: Mapping[str, Sequence[int]] | None = None,
    feeds: Sequence[Feed] = (),
    progress: Progress = SILENT,
) -> CheckReport:
    """Apply all rules to the file at `path`. It runs on `feeds` or else on random inputs."""
    progress("Checking the graph")
    try:
        proto = read_proto(path)
        findings = list(check_file_layout(proto))
        model = deserialize_model(proto, path, convert=False)
    except UserError as error:
        remedy = "Nothing else can be checked until the file loads."
        return _build_report([Finding("unreadable", "error", str(error), remedy)])
    del proto
    model.graph.meta[MODEL_PATH_KEY] = path
    findings += check_graph(model)
    if feeds and not shapes:
        shapes = {name: array.shape for name, array in feeds[0].items()}
    findings += check_runs(model, resolve_shapes(model, shapes), feeds, progress.subrange(0.2, 1))
    return _build_report(findings, describe_default_shapes(model, shapes))


def _build_report(findings: Iterable[Finding], notes: Sequence[str] = ()) -> CheckReport:
    ordered = tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
    severities = [finding.severity for finding in ordered]
    return CheckReport(
        severities.count("error"), severities.count("warning"), ordered, tuple(notes)
    )
