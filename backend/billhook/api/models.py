"""Models: upload, import from Hugging Face, inspect and convert."""

import contextlib
from pathlib import Path

from flask import Response, jsonify
from marshmallow import Schema, fields, validate

from billhook.api.context import (
    find_item,
    get_document,
    get_read_session,
    get_server,
    open_write_transaction,
    require_ready,
)
from billhook.api.items import (
    FilesSchema,
    ProjectItemResolver,
    add_item_routes,
    get_item_resolver,
    reload_item,
)
from billhook.api.schemas import (
    Blueprint,
    DocumentField,
    make_document_field,
    make_nullable_string_field,
    make_string_field,
)
from billhook.api.uploads import describe_upload_body, receive_upload
from billhook.api.validation import require_extra, validate_shapes
from billhook.documents import get_schema_class
from billhook.graph.hub import HubFile, list_onnx_files
from billhook.jobs.queue import enqueue_job, list_failed_jobs
from billhook.jobs.results import LAYER_PREFIX, ORIGINS, ModelOrigin, ResultSummary
from billhook.jobs.tasks import (
    CheckpointTask,
    DatasetTask,
    ExportTask,
    HubTask,
    InspectTask,
    Task,
    validate_repository,
)
from billhook.schemas.changes import Changes
from billhook.schemas.model_summary import LayerDetail, ModelSummary
from billhook.schemas.report import Report
from billhook.store.files import Bundle, hash_and_sync_directory, list_files
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item, Job
from billhook.store.upload_sorting import find_checkpoint_directory
from billhook.store.zip_extraction import extract_zip

blueprint = Blueprint("models", "An ONNX file with its data files")

MODEL = ItemKind.MODEL


class ModelSchema(FilesSchema):
    origin = fields.String(
        required=True, attribute="options.origin", validate=validate.OneOf(ORIGINS)
    )
    parent_id = make_nullable_string_field("options.parent_id")
    plan_id = make_nullable_string_field("options.plan_id")
    dataset_id = make_nullable_string_field("options.dataset_id")
    eval_dataset_id = make_nullable_string_field("options.eval_dataset_id")
    outcome = DocumentField(ResultSummary, nullable=True)


class ModelDetailSchema(ModelSchema):
    summary = make_document_field(ModelSummary, "summary")
    report = make_document_field(Report, "report")
    has_changes = fields.Function(
        lambda model: "changes" in model.documents, required=True, metadata={"type": "boolean"}
    )


class RepositorySchema(Schema):
    repository = fields.String(required=True, metadata={"description": "OWNER/NAME[@REVISION]"})


class LayerQuerySchema(Schema):
    id = make_string_field()


class ExportRequestSchema(Schema):
    initializers = fields.String(required=True, validate=validate.OneOf(["sparse", "dense"]))


add_item_routes(blueprint, MODEL, ModelSchema, ModelDetailSchema)


@blueprint.post("/projects/<project_id>/models")
@blueprint.response(202, ModelSchema)
@blueprint.doc(requestBody=describe_upload_body())
def upload_model(project_id: str) -> Item:
    """Upload an ONNX file with its data files, a safetensors checkpoint, or a zip file of either

    A project's first valid model is its original.
    """
    get_item_resolver(get_read_session(), project_id)
    files, limits = get_server().store.files, get_server().limits
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(receive_upload()).directory
        names = [file.name for file in list_files(directory)]
        if len(names) == 1 and names[0].lower().endswith(".zip"):
            directory = stack.enter_context(extract_zip(directory / names[0], files, limits))
        name = next((name for name in names if name.lower().endswith(".onnx")), names[0])
        directory = find_checkpoint_directory(directory) or directory
        bundle = hash_and_sync_directory(directory)
        with open_write_transaction() as session:
            model = add_uploaded_model(
                get_item_resolver(session, project_id), name, directory, bundle
            )
    return reload_item(model)


def add_uploaded_model(
    project: ProjectItemResolver, name: str, directory: Path, bundle: Bundle
) -> Item:
    """Add the hashed scratch `directory` as a model. Its job exports a checkpoint to ONNX."""
    store, session = get_server().store, project.session
    if find_checkpoint_directory(directory):
        require_extra("export")
        model = _add_imported_model(project, name, CheckpointTask(), ModelOrigin("upload"))
        job = session.get_one(Job, model.job_id)
        job.attachment = store.publish_bundle(session, directory, bundle)
    else:
        model = _add_imported_model(project, name, InspectTask(), ModelOrigin("upload"))
        store.attach_bundle(session, model, directory, bundle)
    return model


def _add_imported_model(
    project: ProjectItemResolver, name: str, task: Task, origin: ModelOrigin
) -> Item:
    model = project.add_item(MODEL, name, task, origin)
    if project.project.model_id == model.id:
        # Samples that arrived with an invalid model are validated against its replacement.
        for job in list_failed_jobs(project.session, project.project.id):
            if job.kind == DatasetTask.job_kind and job.failed_input_id:
                dataset = project.find_item(ItemKind.DATASET, job.item_id)
                enqueue_job(project.session, dataset, DatasetTask(model.id), get_server().limits)
    return model


@blueprint.get("/hub/files")
@blueprint.arguments(RepositorySchema, location="query")
@blueprint.response(200, get_schema_class(HubFile)(many=True))
def list_hub_files(query: dict[str, str]) -> list[HubFile]:
    """List the ONNX files in a Hugging Face repository"""
    return list(list_onnx_files(validate_repository(query["repository"])))


@blueprint.post("/projects/<project_id>/models/hub")
@blueprint.arguments(
    get_schema_class(HubTask),
    example={"repository": "sentence-transformers/all-MiniLM-L6-v2", "path": "onnx/model.onnx"},
)
@blueprint.response(202, ModelSchema)
def import_hub_model(task: HubTask, project_id: str) -> Item:
    """Import a model from Hugging Face. Without `path`, its safetensors are exported to ONNX"""
    if task.path is None:
        require_extra("export")
    name = f"{task.repository}/{task.path}" if task.path else task.repository
    with open_write_transaction() as session:
        project = get_item_resolver(session, project_id)
        model = _add_imported_model(project, name, task, ModelOrigin("hub"))
    return reload_item(model)


@blueprint.post("/models/<item_id>/inspect")
@blueprint.arguments(get_schema_class(InspectTask), example={"shapes": {}})
@blueprint.response(202, ModelSchema)
def inspect_model(task: InspectTask, item_id: str) -> Item:
    """Set the input shapes, and summarize the model again

    Later profiles, benchmarks, checks and comparisons use these shapes by default.
    """
    with open_write_transaction() as session:
        model = find_item(session, MODEL, item_id)
        if model.bundle is None:
            require_ready(model)
        validate_shapes(model, task.shapes)
        enqueue_job(session, model, task, get_server().limits)
    return reload_item(model)


@blueprint.get("/models/<item_id>/layer")
@blueprint.arguments(LayerQuerySchema, location="query")
@blueprint.response(200, get_schema_class(LayerDetail))
def get_layer(query: dict[str, str], item_id: str) -> Response:
    """Get a layer's weight histogram and zero pattern"""
    model = find_item(get_read_session(), MODEL, item_id)
    return jsonify(get_document(model, LAYER_PREFIX + query["id"]))


@blueprint.get("/models/<item_id>/changes")
@blueprint.response(200, get_schema_class(Changes))
def get_changes(item_id: str) -> Response:
    """Get the test samples whose answers an optimized model changed most, and the drop by class"""
    return jsonify(get_document(find_item(get_read_session(), MODEL, item_id), "changes"))


@blueprint.post("/models/<item_id>/exports")
@blueprint.arguments(ExportRequestSchema, example={"initializers": "sparse"})
@blueprint.response(202, ModelSchema)
def export_model(values: dict[str, str], item_id: str) -> Item:
    """Save a copy with sparse initializers wherever they are smaller, or with dense ones"""
    storage = values["initializers"]
    with open_write_transaction() as session:
        parent = find_item(session, MODEL, item_id)
        model = get_item_resolver(session, parent.project_id).add_item(
            MODEL,
            f"{parent.label} ({storage} file)",
            ExportTask(parent.id, sparse=storage == "sparse"),
            ModelOrigin("export", parent.id),
        )
    return reload_item(model)
