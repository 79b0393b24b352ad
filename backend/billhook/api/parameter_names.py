"""The PyTorch parameter names of a model's layers, and the user's corrections to them."""

from collections.abc import Mapping

from marshmallow import Schema, fields
from sqlalchemy import select
from sqlalchemy.orm import Session

from billhook import documents
from billhook.api.context import (
    find_item,
    get_read_session,
    get_server,
    open_write_transaction,
    require_ready,
)
from billhook.api.items import reload_item
from billhook.api.models import ModelSchema
from billhook.api.schemas import Blueprint
from billhook.api.uploads import describe_upload_body, receive_upload
from billhook.errors import FieldError, UserError
from billhook.graph.parameter_names import ParameterNames, correct_names
from billhook.jobs.queue import enqueue_job
from billhook.jobs.results import NameCorrections
from billhook.jobs.tasks import NamesTask
from billhook.store.files import hash_and_sync_directory
from billhook.store.kinds import ItemKind
from billhook.store.tables import Document, Item, SavedPlan

blueprint = Blueprint("parameter names", "The PyTorch name of each layer's weight")


class NameChangesSchema(Schema):
    corrections = fields.Dict(
        fields.String(),
        fields.String(allow_none=True),
        required=True,
        metadata={"description": "Names by layer id. Null removes a correction"},
    )


def load_parameter_names(
    session: Session, model_id: str, overrides: Mapping[str, str] | None = None
) -> ParameterNames:
    """Return the restored names, with the model's corrections and then a plan's `overrides`."""
    model = session.get_one(Item, model_id)
    require_ready(model)
    if "names" not in model.documents:
        raise UserError(f"{model.label} has no parameter names.")
    corrections = _merge_corrections(_get_corrections(session, model), overrides or {})
    return correct_names(documents.load(ParameterNames, model.documents["names"].body), corrections)


def update_corrections(session: Session, model_id: str, changes: Mapping[str, str | None]) -> None:
    """Set or, for None, remove corrections of a model. The caller validates the result."""
    model = session.get_one(Item, model_id)
    corrections = {**_get_corrections(session, model), **changes}
    names = {layer: name for layer, name in corrections.items() if name is not None}
    body = documents.dump(NameCorrections(names))
    session.merge(Document(item_id=model.id, name="name_corrections", body=body))
    session.flush()
    session.expire(model, ["documents"])


def _get_corrections(session: Session, model: Item) -> dict[str, str]:
    if document := model.documents.get("name_corrections"):
        return documents.load(NameCorrections, document.body).names
    # Until its first correction, a model has those that were stored with its plans.
    corrections: dict[str, str] = {}
    query = select(SavedPlan.parameter_names).where(SavedPlan.model_id == model.id)
    for overrides in session.scalars(query.order_by(SavedPlan.created_at)):
        corrections = _merge_corrections(corrections, overrides)
    return corrections


def _merge_corrections(base: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    taken_names = set(overrides.values())
    return {**{layer: name for layer, name in base.items() if name not in taken_names}, **overrides}


@blueprint.get("/models/<item_id>/names")
@blueprint.response(200, documents.get_schema_class(ParameterNames))
def get_names(item_id: str) -> ParameterNames:
    """Get the PyTorch parameter name of each layer"""
    session = get_read_session()
    return load_parameter_names(session, find_item(session, ItemKind.MODEL, item_id).id)


@blueprint.patch("/models/<item_id>/names")
@blueprint.arguments(NameChangesSchema, example={"corrections": {}})
@blueprint.response(200, documents.get_schema_class(ParameterNames))
def correct_model_names(values: dict[str, dict[str, str | None]], item_id: str) -> ParameterNames:
    """Correct names, for every plan of this model and every recipe imported for it"""
    changes = values["corrections"]
    with open_write_transaction() as session:
        model = find_item(session, ItemKind.MODEL, item_id)
        require_ready(model)
        update_corrections(session, model.id, changes)
        for plan in session.scalars(select(SavedPlan).where(SavedPlan.model_id == model.id)):
            overrides = plan.parameter_names.items()
            plan.parameter_names = {
                layer: name for layer, name in overrides if layer not in changes
            }
        try:
            return load_parameter_names(session, model.id)
        except UserError as error:
            raise FieldError("corrections", str(error)) from error


@blueprint.post("/models/<item_id>/names")
@blueprint.response(202, ModelSchema)
@blueprint.doc(requestBody=describe_upload_body())
def match_names(item_id: str) -> Item:
    """Match the names against a safetensors checkpoint, or a list of names and shapes"""
    require_ready(find_item(get_read_session(), ItemKind.MODEL, item_id))
    with receive_upload() as upload:
        upload.get_single_file()
        bundle = hash_and_sync_directory(upload.directory)
        with open_write_transaction() as session:
            model = find_item(session, ItemKind.MODEL, item_id)
            job = enqueue_job(session, model, NamesTask(), get_server().limits)
            job.attachment = get_server().store.publish_bundle(session, upload.directory, bundle)
    return reload_item(model)
