"""Compilations: a model as a custom-operator library for stock ONNX Runtime.

The server only stores and sends these files. They are not models of the project, so no job ever
loads a library that came from an upload or an archive.
"""

from dataclasses import replace

from flask import Response

from billhook.api.context import (
    find_item,
    get_read_session,
    open_write_transaction,
    require_ready,
)
from billhook.api.downloads import describe_download, make_download, stream_zip_of_bundles
from billhook.api.items import FilesSchema, add_item_routes, get_item_resolver, reload_item
from billhook.api.model_downloads import make_item_file_stem
from billhook.api.schemas import Blueprint, DocumentField, make_document_field, make_string_field
from billhook.api.validation import require_extra, validate_shapes
from billhook.documents import get_schema_class
from billhook.jobs.results import CompilationSummary
from billhook.jobs.tasks import CompileSettings, CompileTask
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item

blueprint = Blueprint("compilations", "A model compiled for stock ONNX Runtime, in any language")

COMPILATION = ItemKind.COMPILATION


class CompilationSchema(FilesSchema):
    model_id = make_string_field("options.model_id")
    options = DocumentField(CompileTask)


class CompilationDetailSchema(CompilationSchema):
    result = make_document_field(CompilationSummary, "compilation")


add_item_routes(blueprint, COMPILATION, CompilationSchema, CompilationDetailSchema)


@blueprint.post("/models/<item_id>/compilations")
@blueprint.arguments(get_schema_class(CompileSettings), required=False)
@blueprint.response(202, CompilationSchema)
def create_compilation(settings: CompileSettings, item_id: str) -> Item:
    """Compile a model to model.onnx, its library and model.h

    `shapes` has a [minimum, maximum] for each axis of an input. By default the ranges come from
    the samples, or else from the model.
    """
    require_extra("compile")
    with open_write_transaction() as session:
        model = find_item(session, ItemKind.MODEL, item_id)
        project = get_item_resolver(session, model.project_id)
        for bound in (0, 1):
            shapes = settings.shapes.items()
            validate_shapes(
                model, {name: tuple(axis[bound] for axis in axes) for name, axes in shapes}
            )
        calibration = session.get(Item, model.options.get("dataset_id") or "")
        dataset_id = settings.dataset_id or (calibration.id if calibration else None)
        settings = replace(settings, dataset_id=project.resolve_dataset_id(dataset_id))
        task = CompileTask(**vars(settings), model_id=model.id)
        name = settings.name or f"{model.label} for {settings.operating_system.capitalize()}"
        compilation = project.add_item(COMPILATION, name, task)
    return reload_item(compilation)


@blueprint.get("/compilations/<item_id>/download")
@blueprint.doc(responses=describe_download("application/zip"))
def download_compilation(item_id: str) -> Response:
    """Download the compiled model, its library and its header as a zip file"""
    compilation = find_item(get_read_session(), COMPILATION, item_id)
    require_ready(compilation)
    chunks = stream_zip_of_bundles([compilation.bundle] if compilation.bundle else [])
    name = f"{make_item_file_stem(compilation)}-compiled.zip"
    return make_download(chunks, name, "application/zip")
