"""Checks: lint one model."""

from dataclasses import replace

from billhook.api.context import open_write_transaction
from billhook.api.items import ItemSchema, add_item_routes, get_item_resolver, reload_item
from billhook.api.schemas import Blueprint, make_document_field, make_string_field
from billhook.api.validation import validate_shapes
from billhook.documents import get_schema_class
from billhook.jobs.tasks import CheckTask
from billhook.schemas.check import CheckReport
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item

blueprint = Blueprint("checks", "What is wrong or slow in a model")


class CheckItemSchema(ItemSchema):
    model_id = make_string_field("options.model_id")


class CheckDetailSchema(CheckItemSchema):
    result = make_document_field(CheckReport, "check")


add_item_routes(blueprint, ItemKind.CHECK, CheckItemSchema, CheckDetailSchema)


@blueprint.post("/projects/<project_id>/checks")
@blueprint.arguments(get_schema_class(CheckTask), required=False)
@blueprint.response(202, CheckItemSchema)
def create_check(task: CheckTask, project_id: str) -> Item:
    """Check a model, on a few samples if the project has some that fit it"""
    with open_write_transaction() as session:
        project = get_item_resolver(session, project_id)
        model = project.resolve_model(task.model_id)
        validate_shapes(model, task.shapes)
        dataset_id = project.resolve_dataset_id(task.dataset_id)
        task = replace(task, model_id=model.id, dataset_id=dataset_id)
        check = project.add_item(ItemKind.CHECK, task.name or model.label, task)
    return reload_item(check)
