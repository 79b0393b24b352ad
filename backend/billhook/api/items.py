"""The schemas, lookups and routes that all kinds of item share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from marshmallow import Schema, fields
from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session, joinedload

from billhook import documents
from billhook.api.context import (
    find_item,
    find_row,
    get_read_session,
    get_server,
    open_write_transaction,
    run_deletion,
)
from billhook.api.jobs import JobSchema
from billhook.api.schemas import Blueprint, DocumentField, make_name_field, make_string_field
from billhook.jobs.queue import ConflictError, enqueue_job
from billhook.jobs.tasks import Task
from billhook.store.files import StoredFile
from billhook.store.kinds import ACTIVE_STATES, ItemKind
from billhook.store.projects import refresh_project, set_item_name
from billhook.store.tables import Item, Job, Project, SavedPlan, generate_id

MAX_NAME_LENGTH = 200


class ItemSchema(Schema):
    id = make_string_field()
    project_id = make_string_field()
    name = make_string_field()
    label = fields.String(required=True, metadata={"description": "The name, numbered if repeated"})
    created_at = fields.DateTime(required=True)
    ready = fields.Boolean(required=True, metadata={"description": "Whether it has results"})
    job = fields.Nested(JobSchema, required=True, metadata={"description": "Its newest job"})


class FilesSchema(ItemSchema):
    files = fields.List(
        DocumentField(StoredFile), required=True, metadata={"description": "The first 20 of them"}
    )
    file_count = fields.Integer(required=True)
    size = fields.Integer(required=True, metadata={"description": "Of all files, in bytes"})


class RenameSchema(Schema):
    name = make_name_field(required=True)


@dataclass(frozen=True)
class ProjectItemResolver:
    """Resolves a request's optional ids to items of one project, and adds items to it."""

    session: Session
    project: Project

    def find_item(self, kind: ItemKind, item_id: str) -> Item:
        """Return an item of this project, or raise `NotFound`."""
        return find_item(self.session, kind, item_id, self.project)

    def resolve_model(self, model_id: str | None = None) -> Item:
        """Return the model with `model_id`, or else the project's original."""
        model_id = model_id or self.project.model_id
        if model_id is None:
            raise ConflictError("This project has no model yet. Upload one first.")
        return self.find_item(ItemKind.MODEL, model_id)

    def resolve_dataset_id(self, dataset_id: str | None) -> str | None:
        """Return `dataset_id` if it is of this project, or else that of the newest dataset."""
        if dataset_id:
            return self.find_item(ItemKind.DATASET, dataset_id).id
        return next((dataset.id for dataset in self.list_usable_items(ItemKind.DATASET)), None)

    def list_usable_items(self, kind: ItemKind) -> list[Item]:
        """Return the items that are ready or have an unfinished job, newest first."""
        return list(
            self.session.scalars(
                select(Item)
                .join(Job, Job.id == Item.job_id)
                .where(Item.project_id == self.project.id, Item.kind == kind)
                .where(Item.ready | Job.state.in_(ACTIVE_STATES))
                .order_by(Item.created_at.desc())
            )
        )

    def add_item(self, kind: ItemKind, name: str, task: Task, options: object = None) -> Item:
        """Store an item and queue its job. `options` defaults to `task`."""
        item = Item(
            id=generate_id(),
            project_id=self.project.id,
            kind=kind,
            options=documents.dump(options or task),
        )
        set_item_name(self.session, item, name[:MAX_NAME_LENGTH])
        enqueue_job(self.session, item, task, get_server().limits)
        return item


def get_item_resolver(session: Session, project_id: str) -> ProjectItemResolver:
    """Return the resolver of a project, or raise `NotFound`."""
    return ProjectItemResolver(session, find_row(session, Project, project_id))


def reload_item(item: Item) -> Item:
    """Read `item` again for a response, after the transaction that changed it."""
    return find_row(get_read_session(), Item, item.id)


def add_item_routes(
    blueprint: Blueprint, kind: ItemKind, list_schema: type[Schema], detail_schema: type[Schema]
) -> None:
    """Add the routes that list, get, rename and delete items of `kind`."""

    def add_route(method: str, path: str, verb: str, summary: str) -> Callable[[Any], Any]:
        def register_view(view: Any) -> Any:
            view.__name__ = f"{verb}_{kind}" + ("s" if verb == "list" else "")
            view.__doc__ = summary
            return blueprint.route(path, methods=[method])(view)

        return register_view

    @add_route("GET", f"/projects/<project_id>/{kind}s", "list", f"List {kind}s, newest first")
    @blueprint.response(200, list_schema(many=True))
    def list_items(project_id: str) -> list[Item]:
        find_row(get_read_session(), Project, project_id)
        query = select(Item).where(Item.project_id == project_id, Item.kind == kind)
        query = query.options(joinedload(Item.job)).order_by(Item.created_at.desc())
        return list(get_read_session().scalars(query))

    @add_route("GET", f"/{kind}s/<item_id>", "get", f"Get a {kind} with its results")
    @blueprint.response(200, detail_schema)
    def get_item(item_id: str) -> Item:
        return find_item(get_read_session(), kind, item_id)

    @add_route("PATCH", f"/{kind}s/<item_id>", "rename", f"Rename a {kind}")
    @blueprint.arguments(RenameSchema, example={"name": "New name"})
    @blueprint.response(200, list_schema)
    def rename_item(values: dict[str, str], item_id: str) -> Item:
        with open_write_transaction() as session:
            item = find_item(session, kind, item_id)
            set_item_name(session, item, values["name"])
            refresh_project(session, item.project_id)
        return reload_item(item)

    @add_route("DELETE", f"/{kind}s/<item_id>", "delete", f"Delete a {kind}, and cancel its job")
    @blueprint.response(204)
    def delete_item(item_id: str) -> None:
        run_deletion(lambda session: _delete_item(session, find_item(session, kind, item_id)))


def _delete_item(session: Session, item: Item) -> None:
    columns = (SavedPlan.model_id, SavedPlan.speed_profile_id, SavedPlan.loss_profile_id)
    plan = session.scalar(select(SavedPlan).where(or_(*(column == item.id for column in columns))))
    if plan:
        raise ConflictError(f"The plan {plan.name} depends on {item.label}. Delete the plan first.")
    if item.ready and session.get_one(Project, item.project_id).model_id == item.id:
        others = select(Item.id).where(Item.project_id == item.project_id, Item.id != item.id)
        if session.scalar(others.where(Item.ready).limit(1)):
            raise ConflictError(
                f"The project's other items depend on {item.label}. Delete the project instead."
            )
    session.execute(
        update(SavedPlan).filter_by(eval_dataset_id=item.id).values(eval_dataset_id=None)
    )
    session.delete(item)
    refresh_project(session, item.project_id)
