"""Download a model, its report, and the code that runs it."""

import re
from typing import Any

from flask import Response
from marshmallow import Schema, fields

from billhook.api.context import (
    find_item,
    get_document,
    get_read_session,
    get_server,
    load_document,
)
from billhook.api.downloads import (
    describe_download,
    make_download,
    make_file_stem,
    stream_file,
    stream_zip_of_bundles,
)
from billhook.api.schemas import Blueprint, make_string_field
from billhook.deployment.snippets import get_usage_snippets
from billhook.jobs.queue import ConflictError
from billhook.reporting.html import render_report
from billhook.schemas.changes import Changes
from billhook.schemas.report import Report
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item, Project

blueprint = Blueprint("model downloads", "A model's file, report and usage code")


class DownloadQuerySchema(Schema):
    companions = fields.Boolean(
        load_default=False,
        metadata={"description": "Add the tokenizer and configuration files, if it has any"},
    )


class ReportQuerySchema(Schema):
    samples = fields.Boolean(
        load_default=False,
        metadata={"description": "Include the test samples that changed most, which are your data"},
    )


class CodeSchema(Schema):
    python = make_string_field()
    snippets = fields.Dict(
        fields.String(),
        fields.String(),
        required=True,
        metadata={"description": "The code that opens it in stock ONNX Runtime, by language"},
    )
    file_name = fields.String(required=True, metadata={"description": "The file that it loads"})


@blueprint.get("/models/<item_id>/download")
@blueprint.arguments(DownloadQuerySchema, location="query")
@blueprint.doc(responses=describe_download("application/octet-stream", "application/zip"))
def download_model(query: dict[str, bool], item_id: str) -> Response:
    """Download the ONNX file or, if there are several files, a zip file"""
    model = find_item(get_read_session(), ItemKind.MODEL, item_id)
    if model.bundle is None:
        raise ConflictError(f"{model.label} has no files: its job is {model.job.state}.")
    digests = [model.bundle]
    if query["companions"] and model.companion_bundle:
        digests.append(model.companion_bundle)
    stem = make_item_file_stem(model)
    if model.file_count > 1 or len(digests) > 1:
        return make_download(stream_zip_of_bundles(digests), f"{stem}.zip", "application/zip")
    path = get_server().store.files.get_directory(model.bundle) / model.files[0]["name"]
    response = make_download(stream_file(path), f"{stem}.onnx", "application/octet-stream")
    response.content_length = model.size
    return response


@blueprint.get("/models/<item_id>/report")
@blueprint.arguments(ReportQuerySchema, location="query")
@blueprint.doc(responses=describe_download("text/html"))
def download_report(query: dict[str, bool], item_id: str) -> Response:
    """Download an optimized model's report as one HTML file"""
    model = find_item(get_read_session(), ItemKind.MODEL, item_id)
    title = f"{get_read_session().get_one(Project, model.project_id).name}: {model.label}"
    changes = load_document(model, "changes", Changes) if query["samples"] else None
    html = render_report(load_document(model, "report", Report), title, changes)
    return make_download(html, f"{make_item_file_stem(model)}-report.html", "text/html")


@blueprint.get("/models/<item_id>/code")
@blueprint.response(200, CodeSchema)
def get_code(item_id: str) -> dict[str, Any]:
    """Get the code that runs the downloaded model"""
    model = find_item(get_read_session(), ItemKind.MODEL, item_id)
    feed = "".join(
        f"    {port['name']!r}: np.zeros({tuple(port['shape'] or ())}, {str(port['dtype'])!r}),\n"
        for port in get_document(model, "summary")["inputs"]
    )
    # `files` lists the ONNX file first.
    path = model.files[0]["name"] if model.file_count > 1 else f"{make_item_file_stem(model)}.onnx"
    if model.outcome and model.outcome["runtime"] == "onnxruntime":
        lines = ("import onnxruntime", f"onnxruntime.InferenceSession({path!r})", "None, inputs")
    else:
        lines = ("from billhook.runtime import compile_model", f"compile_model({path!r})", "inputs")
    return {
        "python": f"import numpy as np\n{lines[0]}\n\nengine = {lines[1]}\n"
        f"inputs = {{\n{feed}}}\noutputs = engine.run({lines[2]})\n",
        "snippets": get_usage_snippets(None, path),
        "file_name": path,
    }


def make_item_file_stem(item: Item) -> str:
    """Return a download name, without a suffix, that differs among projects and their items."""
    project = get_read_session().get_one(Project, item.project_id)
    name = re.sub(r"(?i)\.onnx\b", "", item.name)
    return make_file_stem(project.name, name, item.name_index)
