"""Projects: one original model, with its datasets, plans and results."""

from typing import Any

from marshmallow import Schema, fields, validate
from sqlalchemy import func, select

from billhook.api.context import find_row, get_read_session, open_write_transaction, run_deletion
from billhook.api.schemas import (
    Blueprint,
    DocumentField,
    make_name_field,
    make_notes_field,
    make_nullable_string_field,
    make_string_field,
)
from billhook.jobs.results import BestResultSummary
from billhook.store.store import fold_text
from billhook.store.tables import Project

blueprint = Blueprint("projects", "One original model, with its datasets, plans and results")


class ProjectSchema(Schema):
    id = make_string_field()
    name = make_string_field()
    description = make_string_field()
    created_at = fields.DateTime(required=True)
    model_id = make_nullable_string_field()
    best = DocumentField(BestResultSummary, nullable=True)


class NewProjectSchema(Schema):
    name = make_name_field(required=True)
    description = make_notes_field()


class ProjectChangeSchema(Schema):
    name = make_name_field()
    description = make_notes_field()


class ProjectFilterSchema(Schema):
    search = fields.String(validate=validate.Length(max=200))
    limit = fields.Integer(load_default=100, validate=validate.Range(1, 10_000))
    offset = fields.Integer(load_default=0, validate=validate.Range(0, 10**9))


@blueprint.get("/projects")
@blueprint.arguments(ProjectFilterSchema, location="query")
@blueprint.response(200, ProjectSchema(many=True))
def list_projects(filters: dict[str, Any]) -> list[Any]:
    """List projects, newest first"""
    query = select(Project.__table__).order_by(Project.created_at.desc())
    if search := filters.get("search"):
        query = query.where(
            (func.instr(func.fold_text(Project.name), fold_text(search)) > 0)
            | (func.instr(func.fold_text(Project.description), fold_text(search)) > 0)
        )
    rows = get_read_session().execute(query.limit(filters["limit"]).offset(filters["offset"]))
    return [row._asdict() for row in rows]


@blueprint.post("/projects")
@blueprint.arguments(NewProjectSchema, example={"name": "My model"})
@blueprint.response(201, ProjectSchema)
def create_project(values: dict[str, str]) -> Project:
    """Create a project"""
    with open_write_transaction() as session:
        session.add(project := Project(**values))
    return find_row(get_read_session(), Project, project.id)


@blueprint.get("/projects/<project_id>")
@blueprint.response(200, ProjectSchema)
def get_project(project_id: str) -> Project:
    """Get a project"""
    return find_row(get_read_session(), Project, project_id)


@blueprint.patch("/projects/<project_id>")
@blueprint.arguments(ProjectChangeSchema, example={"description": "For the search service"})
@blueprint.response(200, ProjectSchema)
def change_project(values: dict[str, str], project_id: str) -> Project:
    """Rename or describe a project"""
    with open_write_transaction() as session:
        project = find_row(session, Project, project_id)
        for name, value in values.items():
            setattr(project, name, value)
    return project


@blueprint.delete("/projects/<project_id>")
@blueprint.response(204)
def delete_project(project_id: str) -> None:
    """Delete a project with all its files, and cancel its jobs"""
    run_deletion(lambda session: session.delete(find_row(session, Project, project_id)))
