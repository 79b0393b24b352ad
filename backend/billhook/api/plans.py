"""Plans: preview goals, and save named versions."""

from typing import Any

from marshmallow import Schema, fields
from sqlalchemy import select
from sqlalchemy.orm import Session

from billhook import documents
from billhook.api.context import (
    find_row,
    get_read_session,
    open_write_transaction,
    run_deletion,
)
from billhook.api.goals import GoalRequestSchema, find_default_plan_goal
from billhook.api.items import get_item_resolver
from billhook.api.parameter_names import load_parameter_names, update_corrections
from billhook.api.profile_selection import ProfilePair, select_profiles
from billhook.api.schemas import (
    Blueprint,
    DocumentField,
    make_name_field,
    make_notes_field,
    make_nullable_string_field,
    make_string_field,
)
from billhook.jobs.queue import ConflictError
from billhook.optimizing.requests import get_default_goal
from billhook.planning.goal import Goal
from billhook.planning.plan import Curve, Plan
from billhook.planning.planner import make_plan, trade_off_curve
from billhook.recipes.export import make_default_schedule
from billhook.recipes.schedule import Schedule
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item, Project, SavedPlan

blueprint = Blueprint("plans", "A sparsity, pattern and precision for each layer")


class SavedPlanSchema(Schema):
    id = make_string_field()
    project_id = make_string_field()
    model_id = make_string_field()
    name = make_string_field()
    notes = make_string_field()
    revision = fields.Integer(required=True)
    created_at = fields.DateTime(required=True)
    speed_profile_id = make_nullable_string_field()
    loss_profile_id = make_nullable_string_field()
    eval_dataset_id = make_nullable_string_field()
    goal = DocumentField(Goal)


class SavedPlanDetailSchema(SavedPlanSchema):
    plan = DocumentField(Plan)
    schedule = DocumentField(Schedule)
    parameter_names = fields.Dict(fields.String(), fields.String(), required=True)


class ProfileChoiceSchema(Schema):
    speed_profile_id = fields.String(load_default=None)
    loss_profile_id = fields.String(load_default=None)


class ProfilePairSchema(Schema):
    speed_profile_id = make_nullable_string_field("speed_id")
    loss_profile_id = make_string_field("loss_id")


class PlanRequestSchema(ProfileChoiceSchema, GoalRequestSchema):
    pass


class NewPlanSchema(PlanRequestSchema):
    name = make_name_field()
    notes = make_notes_field()
    eval_dataset_id = fields.String(
        load_default=None, metadata={"description": "The default test samples of its results"}
    )


class RecipeEditsSchema(Schema):
    schedule = fields.Nested(documents.get_schema_class(Schedule))
    parameter_names = fields.Dict(
        fields.String(), fields.String(), metadata={"description": "Corrections, by layer id"}
    )


class PlanChangeSchema(RecipeEditsSchema):
    revision = documents.IntegerField(
        required=True, metadata={"description": "The revision that you edited"}
    )
    name = make_name_field()
    notes = make_notes_field()
    goal = fields.Nested(documents.get_schema_class(Goal))
    eval_dataset_id = fields.String(allow_none=True)


def _select_profiles(values: dict[str, Any], project_id: str) -> ProfilePair:
    project = get_item_resolver(get_read_session(), project_id)
    return select_profiles(project, values["speed_profile_id"], values["loss_profile_id"])


def _resolve_goal(values: dict[str, Any], profiles: ProfilePair) -> Goal:
    goal: Goal | None = values["goal"]
    return goal or find_default_plan_goal(find_row(get_read_session(), Item, profiles.loss_id))


@blueprint.get("/projects/<project_id>/plans/profiles")
@blueprint.arguments(ProfileChoiceSchema, location="query")
@blueprint.response(200, ProfilePairSchema)
def get_plan_profiles(query: dict[str, Any], project_id: str) -> ProfilePair:
    """Get the profiles that a plan would use, given one of them or none"""
    return _select_profiles(query, project_id)


@blueprint.post("/projects/<project_id>/plans/preview")
@blueprint.arguments(PlanRequestSchema, required=False, example={"sparsity": 0.5})
@blueprint.response(200, documents.get_schema_class(Plan))
def preview_plan(values: dict[str, Any], project_id: str) -> Plan:
    """Plan for a goal, and store nothing"""
    profiles = _select_profiles(values, project_id)
    return make_plan(_resolve_goal(values, profiles), *profiles.load_profiles())


@blueprint.post("/projects/<project_id>/plans/curve")
@blueprint.arguments(PlanRequestSchema, required=False)
@blueprint.response(200, documents.get_schema_class(Curve))
def get_curve(values: dict[str, Any], project_id: str) -> Curve:
    """Get the trade-off curve under a goal's overrides and bounds"""
    speed, loss = _select_profiles(values, project_id).load_profiles()
    goal = values["goal"] or get_default_goal(has_samples=loss.basis == "samples")
    return trade_off_curve(goal, speed, loss)


@blueprint.get("/projects/<project_id>/plans")
@blueprint.response(200, SavedPlanSchema(many=True))
def list_plans(project_id: str) -> list[SavedPlan]:
    """List plans, newest first"""
    find_row(get_read_session(), Project, project_id)
    query = select(SavedPlan).where(SavedPlan.project_id == project_id)
    return list(get_read_session().scalars(query.order_by(SavedPlan.created_at.desc())))


@blueprint.post("/projects/<project_id>/plans")
@blueprint.arguments(NewPlanSchema, required=False, example={"sparsity": 0.5})
@blueprint.response(201, SavedPlanDetailSchema)
def create_plan(values: dict[str, Any], project_id: str) -> SavedPlan:
    """Plan for a goal, and save the plan"""
    profiles = _select_profiles(values, project_id)
    goal = _resolve_goal(values, profiles)
    plan = make_plan(goal, *profiles.load_profiles())
    return save_plan(
        SavedPlan(
            project_id=project_id,
            model_id=profiles.model_id,
            name=values.get("name", f"For {goal}"),
            notes=values.get("notes", ""),
            speed_profile_id=profiles.speed_id,
            loss_profile_id=profiles.loss_id,
            eval_dataset_id=values["eval_dataset_id"],
            goal=documents.dump(goal),
            plan=documents.dump(plan),
            schedule=documents.dump(make_default_schedule(plan)),
        )
    )


def save_plan(plan: SavedPlan) -> SavedPlan:
    """Store a new plan, and return it as a response shows it."""
    with open_write_transaction() as session:
        _check_references(session, plan)
        session.add(plan)
    return find_row(get_read_session(), SavedPlan, plan.id)


def _check_references(session: Session, plan: SavedPlan) -> None:
    """Planning runs outside the transaction, so the items may have been deleted since."""
    project = get_item_resolver(session, plan.project_id)
    for kind, item_id in (
        (ItemKind.MODEL, plan.model_id),
        (ItemKind.PROFILE, plan.speed_profile_id),
        (ItemKind.PROFILE, plan.loss_profile_id),
        (ItemKind.DATASET, plan.eval_dataset_id),
    ):
        if item_id:
            project.find_item(kind, item_id)


@blueprint.get("/plans/<plan_id>")
@blueprint.response(200, SavedPlanDetailSchema)
def get_plan(plan_id: str) -> SavedPlan:
    """Get a plan"""
    return find_row(get_read_session(), SavedPlan, plan_id)


@blueprint.patch("/plans/<plan_id>")
@blueprint.arguments(PlanChangeSchema, example={"revision": 1, "notes": "Reviewed"})
@blueprint.response(200, SavedPlanDetailSchema)
def change_plan(values: dict[str, Any], plan_id: str) -> SavedPlan:
    """Change a plan. The status is 409 if someone else has changed it since `revision`

    Changes to `parameter_names` also apply to the plan's model.
    """
    saved = find_row(get_read_session(), SavedPlan, plan_id)
    if "schedule" in values:
        values["schedule"] = documents.dump(values["schedule"])
    if goal := values.get("goal"):
        project = get_item_resolver(get_read_session(), saved.project_id)
        profiles = select_profiles(project, saved.speed_profile_id, saved.loss_profile_id)
        values.update(
            goal=documents.dump(goal),
            plan=documents.dump(make_plan(goal, *profiles.load_profiles())),
            speed_profile_id=profiles.speed_id,
            loss_profile_id=profiles.loss_id,
        )
    with open_write_transaction() as session:
        saved = find_row(session, SavedPlan, plan_id)
        if saved.revision != values["revision"]:
            raise ConflictError(
                f"The plan was changed elsewhere, and is now at revision {saved.revision}. "
                "Load it again and repeat your change."
            )
        if "parameter_names" in values:
            changes = dict.fromkeys(saved.parameter_names) | values["parameter_names"]
            update_corrections(session, saved.model_id, changes)
            load_parameter_names(session, saved.model_id)  # Raises if they are invalid.
        for name, value in values.items():
            setattr(saved, name, value)
        saved.revision += 1
        _check_references(session, saved)
    return find_row(get_read_session(), SavedPlan, plan_id)


@blueprint.delete("/plans/<plan_id>")
@blueprint.response(204)
def delete_plan(plan_id: str) -> None:
    """Delete a plan. The models built from it are kept"""
    run_deletion(lambda session: session.delete(find_row(session, SavedPlan, plan_id)))
