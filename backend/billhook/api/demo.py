"""The demo as a project, with its model, its samples and a queued profile."""

import shutil

from billhook import demo
from billhook.api.context import find_row, get_read_session, get_server, open_write_transaction
from billhook.api.items import ProjectItemResolver
from billhook.api.profiles import add_profile
from billhook.api.projects import ProjectSchema
from billhook.api.schemas import Blueprint
from billhook.jobs.results import ModelOrigin
from billhook.jobs.tasks import DatasetTask, InspectTask, ProfileTask
from billhook.schemas.sample_settings import SampleSettings
from billhook.store.files import hash_and_sync_directory
from billhook.store.kinds import ItemKind
from billhook.store.tables import Project

blueprint = Blueprint("demo", "A small trained network with labelled samples")


@blueprint.post("/projects/demo")
@blueprint.response(201, ProjectSchema)
def create_demo() -> Project:
    """Create the demo as a new project, and queue its jobs"""
    files = get_server().store.files
    with (
        files.create_temporary_directory() as model_directory,
        files.create_temporary_directory() as sample_directory,
    ):
        shutil.copy(demo.MODEL_PATH, model_directory)
        shutil.copy(demo.SAMPLES_PATH, sample_directory)
        with open_write_transaction() as session:
            session.add(row := Project(name=demo.TITLE, description=demo.DESCRIPTION))
            session.flush()
            project = ProjectItemResolver(session, row)
            model = project.add_item(
                ItemKind.MODEL, demo.MODEL_PATH.name, InspectTask(), ModelOrigin("upload")
            )
            settings = SampleSettings(class_names=demo.CLASS_NAMES)
            dataset = project.add_item(
                ItemKind.DATASET, demo.SAMPLES_PATH.name, DatasetTask(model.id), settings
            )
            add_profile(project, ProfileTask())
            for item, directory in ((model, model_directory), (dataset, sample_directory)):
                bundle = hash_and_sync_directory(directory)
                get_server().store.attach_bundle(session, item, directory, bundle)
    return find_row(get_read_session(), Project, row.id)
