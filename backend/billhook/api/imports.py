"""One upload for any mix of a model, samples and companion files, or for a project archive."""

import contextlib
from pathlib import Path, PurePosixPath
from typing import Any

from marshmallow import Schema, fields

from billhook.api.archives import import_archive
from billhook.api.context import find_row, get_read_session, get_server, open_write_transaction
from billhook.api.datasets import SETTINGS_HELP, DatasetSchema, add_dataset, parse_settings
from billhook.api.items import MAX_NAME_LENGTH, get_item_resolver, reload_item
from billhook.api.models import ModelSchema, add_uploaded_model
from billhook.api.project_archive import find_archive_root, is_project_archive
from billhook.api.projects import ProjectSchema
from billhook.api.schemas import Blueprint
from billhook.api.uploads import Upload, describe_upload_body, receive_upload
from billhook.errors import UserError
from billhook.samples.file_roles import classify_files
from billhook.store.files import hash_and_sync_directory, list_files, move_file
from billhook.store.tables import Project
from billhook.store.upload_sorting import SortedUpload, sort_upload
from billhook.store.zip_extraction import extract_zip

blueprint = Blueprint("imports", "Any files, sorted by the server")

MAX_IGNORED_NAMES = 100


class ImportResultSchema(Schema):
    project = fields.Nested(ProjectSchema, required=True)
    model = fields.Nested(ModelSchema, required=True, allow_none=True, dump_default=None)
    dataset = fields.Nested(DatasetSchema, required=True, allow_none=True, dump_default=None)
    ignored = fields.List(
        fields.String(),
        required=True,
        metadata={"description": f"The first {MAX_IGNORED_NAMES} files that were not stored"},
    )


@blueprint.post("/imports")
@blueprint.response(202, ImportResultSchema)
@blueprint.doc(
    requestBody=describe_upload_body(
        project_id="The project to add to. By default, a new one",
        name="The name of the new project",
        settings=SETTINGS_HELP,
    )
)
def import_files() -> dict[str, Any]:
    """Upload a model, samples or both, or a project archive. The server sorts the files"""
    with contextlib.ExitStack() as stack:
        upload = stack.enter_context(receive_upload())
        _extract_zips(upload.directory)
        if archive_root := find_archive_root(upload.directory):
            if upload.fields.get("project_id"):
                raise UserError("This is a project archive. Import it as a new project.")
            return {"project": import_archive(archive_root), "ignored": []}
        target = stack.enter_context(get_server().store.files.create_temporary_directory())
        return _add_items(upload, sort_upload(upload.directory, target))


def _extract_zips(directory: Path) -> None:
    """Replace a project archive, and each zip file that holds a model, with its members."""
    paths = {file.name: directory / file.name for file in list_files(directory)}
    for name, role in classify_files(paths).items():
        is_archive = len(paths) == 1 and is_project_archive(paths[name])
        if is_archive or (role == "model" and name.lower().endswith(".zip")):
            files, limits = get_server().store.files, get_server().limits
            with extract_zip(paths[name], files, limits) as extracted:
                paths[name].unlink()
                for file in list_files(extracted):
                    new_name = str(PurePosixPath(name).parent / file.name)
                    move_file(extracted / file.name, directory, new_name)


def _add_items(upload: Upload, files: SortedUpload) -> dict[str, Any]:
    settings, project_id = parse_settings(upload), upload.fields.get("project_id")
    directories = (files.model_directory, files.companion_directory, files.sample_directory)
    model_bundle, companion_bundle, sample_bundle = map(hash_and_sync_directory, directories)
    if not (files.model_name or (project_id and sample_bundle.files)):
        names = [*(file.name for file in sample_bundle.files), *files.ignored]
        raise UserError(
            f"Found no model{' or samples' if project_id else ''} among {', '.join(names[:5])}"
            f"{', ...' if len(names) > 5 else ''}. A model is an .onnx file, or a directory with "
            "config.json and .safetensors files."
        )
    items = {}
    with open_write_transaction() as session:
        if not project_id:
            name = upload.fields.get("name", "").strip() or files.title
            session.add(row := Project(name=name[:MAX_NAME_LENGTH]))
            session.flush()
            project_id = row.id
        project = get_item_resolver(session, project_id)
        if files.model_name:
            model = add_uploaded_model(
                project, files.model_name, files.model_directory, model_bundle
            )
            if companion_bundle.files:
                model.companion_bundle = get_server().store.publish_bundle(
                    session, files.companion_directory, companion_bundle
                )
            items["model"] = model
        if sample_bundle.files:
            items["dataset"] = add_dataset(project, files.sample_directory, sample_bundle, settings)
    return {
        "project": find_row(get_read_session(), Project, project_id),
        **{kind: reload_item(item) for kind, item in items.items()},
        "ignored": files.ignored[:MAX_IGNORED_NAMES],
    }
