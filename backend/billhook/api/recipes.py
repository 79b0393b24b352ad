"""Recipes: export a plan with a training schedule, or import one."""

from typing import Any

from flask import Response
from marshmallow import Schema, fields, validate
from sqlalchemy import func, select

from billhook import documents
from billhook.api.context import find_item, find_row, get_read_session, load_document
from billhook.api.downloads import describe_download, make_download, make_file_stem
from billhook.api.items import MAX_NAME_LENGTH, get_item_resolver
from billhook.api.model_downloads import make_item_file_stem
from billhook.api.parameter_names import load_parameter_names
from billhook.api.plans import RecipeEditsSchema, SavedPlanDetailSchema, save_plan
from billhook.api.profile_selection import select_profiles
from billhook.api.schemas import Blueprint
from billhook.api.uploads import describe_upload_body, receive_upload
from billhook.errors import FieldError, UserError
from billhook.graph.parameter_names import ParameterNames
from billhook.jobs.queue import ConflictError
from billhook.planning.plan import Plan
from billhook.planning.planner import make_plan
from billhook.recipes import export
from billhook.recipes.importer import import_recipe
from billhook.recipes.parser import MAX_RECIPE_BYTES, read_recipe_bytes
from billhook.recipes.schedule import Schedule, Training, propose_schedule
from billhook.schemas.report import Report
from billhook.store.kinds import ItemKind
from billhook.store.tables import Project, SavedPlan

blueprint = Blueprint("recipes", "A plan with a training schedule")

# A recipe is not sent as YAML: a client that parsed it as such would fail on SparseML's tags.
MIMETYPES = {"yaml": "text/plain", "json": "application/json", "csv": "text/csv"}
_RECIPE_RESPONSES = describe_download(*MIMETYPES.values())


class FormatSchema(Schema):
    format = fields.String(load_default="yaml", validate=validate.OneOf(list(MIMETYPES)))


class RecipePreviewSchema(documents.get_schema_class(export.RecipePreview)):  # type: ignore[misc]
    names = fields.Nested(documents.get_schema_class(ParameterNames), required=True)


class ImportedPlanSchema(Schema):
    plan = fields.Nested(SavedPlanDetailSchema, required=True)
    not_honoured = fields.List(fields.String(), required=True)


@blueprint.get("/plans/<plan_id>/recipe")
@blueprint.arguments(FormatSchema, location="query")
@blueprint.doc(responses=_RECIPE_RESPONSES)
def download_recipe(query: dict[str, str], plan_id: str) -> Response:
    """Download the recipe as YAML, the plan as JSON, or the layer table as CSV

    For YAML the status is 409 while a pruned layer has no parameter name.
    """
    session = get_read_session()
    saved = find_row(session, SavedPlan, plan_id)
    same_name_query = select(func.count()).select_from(SavedPlan)
    same_name_query = same_name_query.filter_by(project_id=saved.project_id, name=saved.name)
    index = session.scalar(same_name_query.where(SavedPlan.created_at <= saved.created_at)) or 1
    return _make_recipe_download(
        query["format"],
        make_file_stem(session.get_one(Project, saved.project_id).name, saved.name, index),
        documents.load(Plan, saved.plan),
        load_parameter_names(session, saved.model_id, saved.parameter_names),
        documents.load(Schedule, saved.schedule),
    )


@blueprint.get("/models/<item_id>/recipe")
@blueprint.arguments(FormatSchema, location="query")
@blueprint.doc(responses=_RECIPE_RESPONSES)
def download_result_recipe(query: dict[str, str], item_id: str) -> Response:
    """Download the plan that an optimized model was built from, with the default schedule"""
    session = get_read_session()
    model = find_item(session, ItemKind.MODEL, item_id)
    plan = load_document(model, "report", Report).plan
    original = find_item(session, ItemKind.MODEL, model.options["parent_id"] or "")
    names = load_parameter_names(session, original.id)
    return _make_recipe_download(query["format"], make_item_file_stem(model), plan, names, None)


def _make_recipe_download(
    file_format: str, stem: str, plan: Plan, names: ParameterNames, schedule: Schedule | None
) -> Response:
    if file_format == "json":
        suffix, content = "plan.json", export.render_plan_json(plan)
    elif file_format == "csv":
        suffix, content = "layers.csv", export.render_layer_csv(plan, names)
    else:
        suffix, content = "recipe.yaml", export.render_recipe_yaml(plan, names, schedule)
    return make_download(content, f"{stem}-{suffix}", MIMETYPES[file_format])


@blueprint.post("/plans/<plan_id>/recipe/preview")
@blueprint.arguments(RecipeEditsSchema, required=False)
@blueprint.response(200, RecipePreviewSchema)
def preview_recipe(edits: dict[str, Any], plan_id: str) -> dict[str, Any]:
    """Get the YAML, its curves and its code samples, with edits that are not stored"""
    saved = find_row(get_read_session(), SavedPlan, plan_id)
    overrides = edits.get("parameter_names", saved.parameter_names)
    try:
        names = load_parameter_names(get_read_session(), saved.model_id, overrides)
    except UserError as error:
        raise FieldError("parameter_names", str(error)) from error
    schedule = edits.get("schedule") or documents.load(Schedule, saved.schedule)
    preview = export.preview_recipe(documents.load(Plan, saved.plan), names, schedule)
    return {**vars(preview), "names": names}


@blueprint.post("/schedules/propose")
@blueprint.arguments(documents.get_schema_class(Training), required=False, example={"epochs": 90})
@blueprint.response(200, documents.get_schema_class(Schedule))
def get_proposed_schedule(training: Training) -> Schedule:
    """Propose a schedule from the original training's epochs and learning rates"""
    return propose_schedule(training)


@blueprint.post("/projects/<project_id>/plans/import")
@blueprint.response(201, ImportedPlanSchema)
@blueprint.doc(requestBody=describe_upload_body())
def import_plan(project_id: str) -> dict[str, Any]:
    """Create a plan from a SparseML recipe, or from a plan's JSON"""
    model_id = get_item_resolver(get_read_session(), project_id).resolve_model().id
    names = load_parameter_names(get_read_session(), model_id)
    with receive_upload(max_bytes=2 * MAX_RECIPE_BYTES) as upload:
        path = upload.get_single_file()
        imported = import_recipe(read_recipe_bytes(path), names)
    plan, goal, notes = imported.plan, imported.plan.goal, list(imported.not_honoured)
    assert goal
    saved = SavedPlan(
        project_id=project_id,
        model_id=model_id,
        name=path.name[:MAX_NAME_LENGTH],
        goal=documents.dump(goal),
        schedule=documents.dump(imported.schedule or export.make_default_schedule(plan)),
    )
    # Profiles add predictions, but only those of the recipe's own pattern leave it unchanged.
    patterns = {layer.pattern for layer in plan.layers if layer.sparsity} or {"unstructured"}
    try:
        if len(patterns) == 1 and not any(layer.removed for layer in plan.layers):
            project = get_item_resolver(get_read_session(), project_id)
            profiles = select_profiles(project, None, None, *patterns)
            plan = make_plan(goal, *profiles.load_profiles())
            saved.speed_profile_id, saved.loss_profile_id = profiles.speed_id, profiles.loss_id
    except ConflictError:
        pass  # There is no such profile yet.
    except UserError as error:
        notes.append(f"The plan has no predictions. {error}")
    saved.plan = documents.dump(plan)
    return {"plan": save_plan(saved), "not_honoured": notes}
