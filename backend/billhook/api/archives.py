"""Export and import a project as one zip file."""

import json
from pathlib import Path

from flask import Response

from billhook import documents
from billhook.api import project_archive
from billhook.api.context import find_row, get_read_session, get_server, open_write_transaction
from billhook.api.downloads import (
    ZipMembers,
    describe_download,
    list_bundle_members,
    make_download,
    stream_zip,
)
from billhook.api.projects import ProjectSchema
from billhook.api.schemas import Blueprint
from billhook.api.uploads import describe_upload_body, receive_upload
from billhook.store.store import Store
from billhook.store.tables import Project
from billhook.store.zip_extraction import extract_zip

blueprint = Blueprint("archives", "A whole project as one zip file")


@blueprint.get("/projects/<project_id>/archive")
@blueprint.doc(responses=describe_download("application/zip"))
def export_project(project_id: str) -> Response:
    """Download a project with its models, datasets, results and plans"""
    session = get_read_session()
    manifest = project_archive.describe_project(session, find_row(session, Project, project_id))
    chunks = stream_zip(_list_members(manifest, get_server().store))
    return make_download(chunks, f"{manifest.name}.billhook.zip", "application/zip")


def _list_members(manifest: project_archive.Manifest, store: Store) -> ZipMembers:
    digests = manifest.list_bundles()
    with store.pin_files(digests):
        yield project_archive.MANIFEST, [json.dumps(documents.dump(manifest)).encode()]
        for digest in digests:
            yield from list_bundle_members(store, digest, f"files/{digest}/")


@blueprint.post("/projects/import")
@blueprint.response(201, ProjectSchema)
@blueprint.doc(requestBody=describe_upload_body())
def import_project() -> Project:
    """Add a project from its archive, atomically"""
    files, limits = get_server().store.files, get_server().limits
    with receive_upload() as upload, extract_zip(upload.get_single_file(), files, limits) as root:
        return import_archive(project_archive.find_archive_root(root) or root)


def import_archive(directory: Path) -> Project:
    """Validate the extracted archive in the scratch `directory`, and add its project."""
    archive = project_archive.read_archive(directory)
    with open_write_transaction() as session:
        project = project_archive.add_project(get_server().store, session, archive)
    return find_row(get_read_session(), Project, project.id)
