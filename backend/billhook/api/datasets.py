"""Datasets: samples for a model's inputs, with or without labels."""

import shutil
from pathlib import Path, PurePosixPath
from typing import Any

from marshmallow import Schema, fields
from sqlalchemy import delete
from sqlalchemy.orm import Session

from billhook import documents
from billhook.api.context import (
    find_item,
    get_read_session,
    get_server,
    open_write_transaction,
)
from billhook.api.items import (
    FilesSchema,
    ProjectItemResolver,
    add_item_routes,
    get_item_resolver,
    reload_item,
)
from billhook.api.schemas import Blueprint, DocumentField, make_document_field, parse_json
from billhook.api.uploads import Upload, describe_upload_body, receive_upload
from billhook.jobs.queue import ConflictError, cancel_job, enqueue_job
from billhook.jobs.tasks import DatasetTask
from billhook.samples.file_roles import is_companion
from billhook.schemas.dataset_summary import DatasetSummary
from billhook.schemas.quality import MEASURE_NAMES
from billhook.schemas.sample_settings import (
    METRIC_HELP,
    PRESETS,
    TASK_HELP,
    Preprocessing,
    SampleSettings,
)
from billhook.store.files import Bundle, create_file, hash_and_sync_directory, list_files
from billhook.store.kinds import ItemKind
from billhook.store.tables import Document, Item

blueprint = Blueprint("datasets", "Samples for a model's inputs, with or without labels")

DATASET = ItemKind.DATASET
SETTINGS_HELP = "SampleSettings, as JSON"


class DatasetSchema(FilesSchema):
    settings = DocumentField(SampleSettings, "options")


class DatasetDetailSchema(DatasetSchema):
    summary = make_document_field(DatasetSummary, "samples")


class SampleChoicesSchema(Schema):
    presets = fields.Dict(
        fields.String(), fields.Nested(documents.get_schema_class(Preprocessing)), required=True
    )
    metrics = fields.Dict(fields.String(), fields.String(), required=True)
    tasks = fields.Dict(fields.String(), fields.String(), required=True)
    measures = fields.Dict(fields.String(), fields.String(), required=True)


add_item_routes(blueprint, DATASET, DatasetSchema, DatasetDetailSchema)


@blueprint.get("/sample-choices")
@blueprint.response(200, SampleChoicesSchema)
def get_sample_choices() -> dict[str, Any]:
    """List the image presets, and the metrics, tasks and measures with their descriptions"""
    return {
        "presets": PRESETS,
        "metrics": METRIC_HELP,
        "tasks": TASK_HELP,
        "measures": MEASURE_NAMES,
    }


@blueprint.post("/projects/<project_id>/datasets")
@blueprint.response(202, DatasetSchema)
@blueprint.doc(requestBody=describe_upload_body(settings=SETTINGS_HELP))
def upload_dataset(project_id: str) -> Item:
    """Upload samples. Their job validates them against the original model, and scores it"""
    get_item_resolver(get_read_session(), project_id).resolve_model()
    with receive_upload() as upload:
        settings = parse_settings(upload)
        bundle = hash_and_sync_directory(upload.directory)
        with open_write_transaction() as session:
            project = get_item_resolver(session, project_id)
            dataset = add_dataset(project, upload.directory, bundle, settings)
    return reload_item(dataset)


def parse_settings(upload: Upload) -> SampleSettings:
    """Return the settings in the upload's form field `settings`, or the defaults."""
    values = parse_json(upload.fields.get("settings") or "{}", "The field 'settings'")
    return documents.load(SampleSettings, values)


def add_dataset(
    project: ProjectItemResolver, directory: Path, bundle: Bundle, settings: SampleSettings
) -> Item:
    """Add the hashed scratch `directory` as a dataset, named after its top-level entries."""
    top_names = {file.name.partition("/")[0] for file in bundle.files}
    first, *others = sorted(top_names, key=lambda name: (is_companion(name), name))
    name = f"{first} and {len(others)} more" if others else first
    dataset = project.add_item(DATASET, name, DatasetTask(project.resolve_model().id), settings)
    get_server().store.attach_bundle(project.session, dataset, directory, bundle)
    return dataset


@blueprint.put("/datasets/<item_id>/settings")
@blueprint.arguments(documents.get_schema_class(SampleSettings), example={"use_labels": True})
@blueprint.response(202, DatasetSchema)
def change_settings(settings: SampleSettings, item_id: str) -> Item:
    """Replace the settings, then validate and score the same files again"""
    with open_write_transaction() as session:
        dataset = find_item(session, DATASET, item_id)
        dataset.options = documents.dump(settings)
        _revalidate_dataset(session, dataset)
    return reload_item(dataset)


@blueprint.post("/datasets/<item_id>/files")
@blueprint.response(202, DatasetSchema)
@blueprint.doc(requestBody=describe_upload_body())
def add_dataset_files(item_id: str) -> Item:
    """Add files, such as classes.txt or a tokenizer. Each replaces any file with its path"""
    store = get_server().store
    digest = find_item(get_read_session(), DATASET, item_id).bundle
    if digest is None:
        raise ConflictError("This dataset has no files. Upload a new one.")
    with store.pin_files([digest]), receive_upload() as upload:
        _copy_missing_files(store.files.get_directory(digest), upload.directory)
        bundle = hash_and_sync_directory(upload.directory)
        with open_write_transaction() as session:
            dataset = find_item(session, DATASET, item_id)
            if dataset.bundle != digest:
                raise ConflictError(f"{dataset.label} changed during the upload. Send it again.")
            store.attach_bundle(session, dataset, upload.directory, bundle)
            _revalidate_dataset(session, dataset)
    store.collect_garbage()
    return reload_item(dataset)


def _copy_missing_files(source: Path, target: Path) -> None:
    """A new companion file also replaces those with its name in other directories."""
    new_names = {file.name for file in list_files(target)}
    new_companions = {name.lower() for name in new_names if "/" not in name and is_companion(name)}
    files = [
        file
        for file in list_files(source)
        if file.name not in new_names and not _is_replaced(file.name, new_companions)
    ]
    get_server().store.files.check_free_space(sum(file.size for file in files))
    for file in files:
        shutil.copyfile(source / file.name, create_file(target, file.name))


def _is_replaced(name: str, new_companions: set[str]) -> bool:
    path = PurePosixPath(name.lower())
    return path.name in new_companions and path.parent.name != "1_pooling"


def _revalidate_dataset(session: Session, dataset: Item) -> None:
    model = get_item_resolver(session, dataset.project_id).resolve_model()
    cancel_job(session, dataset.job)  # Its result would describe the old files or settings.
    dataset.ready = False
    session.execute(delete(Document).where(Document.item_id == dataset.id))
    enqueue_job(session, dataset, DatasetTask(model.id), get_server().limits)
