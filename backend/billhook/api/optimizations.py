"""Optimizations: from a model and samples to a measured result, for a goal or from a saved plan."""

from dataclasses import replace
from typing import Any

from marshmallow import Schema, fields

from billhook import documents
from billhook.api.context import find_row, get_read_session, get_server, open_write_transaction
from billhook.api.goals import GoalRequestSchema, find_default_goal, find_default_plan_goal
from billhook.api.items import ProjectItemResolver, get_item_resolver, reload_item
from billhook.api.models import ModelSchema
from billhook.api.schemas import (
    Blueprint,
    DocumentField,
    make_name_field,
    make_nullable_string_field,
)
from billhook.api.validation import count_worker_cores, validate_shapes
from billhook.errors import FieldError
from billhook.jobs.queue import ConflictError
from billhook.jobs.results import ModelOrigin
from billhook.jobs.tasks import ApplyTask, OptimizeTask, ProfileTask
from billhook.optimizing.requests import resolve_target, validate_request
from billhook.planning.goal import Goal
from billhook.planning.plan import Plan
from billhook.planning.target import OptimizationTarget
from billhook.recipes.export import uses_int8
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item, SavedPlan

blueprint = Blueprint("optimizations", "Build a faster model, and measure its speed and quality")

_TARGET_FIELDS = documents.get_schema_class(OptimizationTarget)().fields


class ResultRequestSchema(Schema):
    name = make_name_field()
    dataset_id = fields.String(load_default=None)
    eval_dataset_id = fields.String(
        load_default=None,
        metadata={"description": "Test samples. By default, a split of the dataset"},
    )
    worker = fields.String(load_default=None)


class OptimizationRequestSchema(GoalRequestSchema, ResultRequestSchema):
    model_id = fields.String(load_default=None)
    time_budget_minutes = fields.Float(load_default=None)

    class Meta:
        include = _TARGET_FIELDS


class ApplyRequestSchema(ResultRequestSchema):
    search = fields.Boolean(
        load_default=False,
        metadata={"description": "Adjust the plan by measurements until it meets its goal"},
    )


class DefaultGoalQuerySchema(Schema):
    dataset_id = fields.String(load_default=None)
    loss_profile_id = fields.String(load_default=None, metadata={"description": "For a plan"})


class DefaultGoalSchema(Schema):
    goal = DocumentField(Goal, nullable=True)
    reason = make_nullable_string_field()


@blueprint.post("/projects/<project_id>/optimizations")
@blueprint.arguments(OptimizationRequestSchema, required=False)
@blueprint.response(202, ModelSchema)
def create_optimization(values: dict[str, Any], project_id: str) -> Item:
    """Profile, plan, build and measure a faster model in one job"""
    with open_write_transaction() as session:
        project = get_item_resolver(session, project_id)
        task = _resolve_optimization(project, values)
        default_name = f"For {task.goal}" if task.goal else "For the default goal"
        model = _add_result(project, values.get("name", default_name), task)
    return reload_item(model)


@blueprint.post("/projects/<project_id>/optimizations/validate")
@blueprint.arguments(OptimizationRequestSchema, required=False)
@blueprint.response(200, documents.get_schema_class(OptimizeTask))
def validate_optimization(values: dict[str, Any], project_id: str) -> OptimizeTask:
    """Validate a request and resolve its defaults, without queueing it"""
    task = _resolve_optimization(get_item_resolver(get_read_session(), project_id), values)
    return replace(task, target=resolve_target(task.goal or Goal(), task.target))


def _resolve_optimization(project: ProjectItemResolver, values: dict[str, Any]) -> OptimizeTask:
    model = project.resolve_model(values["model_id"])
    dataset, eval_dataset_id = _resolve_datasets(
        project, values["dataset_id"], values["eval_dataset_id"]
    )
    task = OptimizeTask(
        model_id=model.id,
        dataset_id=dataset.id,
        eval_dataset_id=eval_dataset_id,
        # The default depends on the dataset's metrics. If those are not known yet, the job decides.
        goal=values["goal"] or (find_default_goal(dataset) if dataset.ready else None),
        target=OptimizationTarget(
            **{name: values[name] for name in _TARGET_FIELDS if name in values}
        ),
        worker=values["worker"],
        time_budget_minutes=values["time_budget_minutes"],
    )
    validate_shapes(model, task.target.shapes)
    _validate_task(task)
    return task


@blueprint.post("/plans/<plan_id>/apply")
@blueprint.arguments(ApplyRequestSchema, required=False)
@blueprint.response(202, ModelSchema)
def apply_plan(values: dict[str, Any], plan_id: str) -> Item:
    """Build exactly the saved plan, and measure its speed and quality"""
    with open_write_transaction() as session:
        saved = find_row(session, SavedPlan, plan_id)
        project = get_item_resolver(session, saved.project_id)
        speed = session.get(Item, saved.speed_profile_id or "")
        loss = session.get(Item, saved.loss_profile_id or "")
        # By default the loss profile's dataset, whose test split the profile has never seen.
        profiled = session.get(Item, loss.options["dataset_id"] or "") if loss else None
        dataset, eval_dataset_id = _resolve_datasets(
            project,
            values["dataset_id"] or (profiled.id if profiled else None),
            values["eval_dataset_id"] or saved.eval_dataset_id,
            profiled,
        )
        plan = documents.load(Plan, saved.plan)
        task = ApplyTask(
            model_id=saved.model_id,
            dataset_id=dataset.id,
            eval_dataset_id=eval_dataset_id,
            goal=documents.load(Goal, saved.goal),
            target=_derive_target(plan, speed or loss),
            worker=values["worker"] or _find_profile_worker(speed),
            speed_profile_id=saved.speed_profile_id,
            loss_profile_id=saved.loss_profile_id,
            plan=None if values["search"] else plan,
        )
        _validate_task(task)
        model = _add_result(project, values.get("name", saved.name), task, saved.id)
    return reload_item(model)


def _resolve_datasets(
    project: ProjectItemResolver,
    dataset_id: str | None,
    eval_dataset_id: str | None,
    profiled: Item | None = None,
) -> tuple[Item, str | None]:
    """Return the calibration dataset, and the id of the test dataset if there is a separate one."""
    if dataset_id:
        candidates = [project.find_item(ItemKind.DATASET, dataset_id)]
    else:
        candidates = project.list_usable_items(ItemKind.DATASET)
    dataset = min(candidates, key=lambda item: item.id == eval_dataset_id, default=None)
    if dataset is None:
        raise ConflictError(
            "Building a model needs samples, to calibrate its weights and to measure its quality. "
            "Upload some, or download a plan's recipe instead."
        )
    if not eval_dataset_id:
        return dataset, None
    evaluation = project.find_item(ItemKind.DATASET, eval_dataset_id)
    if any(item and item.bundle == evaluation.bundle for item in (dataset, profiled)):
        raise FieldError(
            "eval_dataset_id", "The test samples must not be those used to profile or calibrate."
        )
    return dataset, evaluation.id


def _validate_task(task: OptimizeTask) -> None:
    validate_request(
        task.goal or Goal(),
        task.target,
        has_samples=True,
        time_budget_minutes=task.time_budget_minutes,
        available_cores=count_worker_cores(task.worker),
    )


def _add_result(
    project: ProjectItemResolver, name: str, task: OptimizeTask, plan_id: str | None = None
) -> Item:
    origin = ModelOrigin("plan", task.model_id, plan_id, task.dataset_id, task.eval_dataset_id)
    return project.add_item(ItemKind.MODEL, name, task, origin)


def _derive_target(plan: Plan, profile: Item | None) -> OptimizationTarget:
    """Return the target of the plan's profile or, for an imported plan, one that allows it."""
    if profile:
        task = documents.load(ProfileTask, profile.options)
        choices = (task.chosen_runtime, task.chosen_pattern, task.allows_int8)
        return OptimizationTarget(task.shapes, task.cores, *choices)
    patterns = {layer.pattern for layer in plan.layers if layer.sparsity}
    pattern = "auto" if len(patterns) > 1 else next(iter(patterns), None)
    return OptimizationTarget(pattern=pattern, int8=uses_int8(plan))


def _find_profile_worker(speed_profile: Item | None) -> str | None:
    """A plan is measured on the worker that timed its profile, if that is still connected."""
    connected = [worker.name for worker in get_server().scheduler.list_workers()]
    worker = speed_profile.job.worker if speed_profile else None
    return worker if worker in connected else None


@blueprint.get("/projects/<project_id>/default-goal")
@blueprint.arguments(DefaultGoalQuerySchema, location="query")
@blueprint.response(200, DefaultGoalSchema)
def get_default_goal(query: dict[str, str | None], project_id: str) -> dict[str, Any]:
    """Get the goal of a request that states none, or the reason why the dataset has no default"""
    project = get_item_resolver(get_read_session(), project_id)
    dataset = project.session.get(Item, project.resolve_dataset_id(query["dataset_id"]) or "")
    try:
        if profile_id := query["loss_profile_id"]:
            goal = find_default_plan_goal(project.find_item(ItemKind.PROFILE, profile_id))
        else:
            goal = find_default_goal(dataset)
    except FieldError as error:
        return {"reason": str(error)}
    return {"goal": documents.dump(goal)}
