"""Profiles: the latency and the output loss of each layer at each sparsity."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

from flask import Response, jsonify
from marshmallow import fields, post_dump, validate

from billhook import documents
from billhook.api.context import find_item, get_read_session, open_write_transaction, require_ready
from billhook.api.items import (
    ItemSchema,
    ProjectItemResolver,
    add_item_routes,
    get_item_resolver,
    reload_item,
)
from billhook.api.profile_selection import load_profile
from billhook.api.schemas import (
    Blueprint,
    DocumentField,
    make_document_field,
    make_nullable_string_field,
    make_string_field,
)
from billhook.api.validation import validate_cores, validate_shapes
from billhook.jobs.tasks import ProfileTask
from billhook.planning.curves import CurveTable, tabulate_curves
from billhook.planning.profiles import LossProfile, PatternChoice, Runtime, SpeedProfile
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item

blueprint = Blueprint("profiles", "What pruning each layer gains in time and costs in quality")

KIND_TITLES = {"speed": "Speed", "loss": "Loss", "both": "Speed and loss"}


class ProfileSchema(ItemSchema):
    kind = fields.String(
        required=True, attribute="options.kind", validate=validate.OneOf(list(KIND_TITLES))
    )
    model_id = make_string_field("options.model_id")
    dataset_id = make_nullable_string_field("options.dataset_id")
    options = DocumentField(ProfileTask)
    pattern = fields.String(required=True, validate=validate.OneOf(get_args(PatternChoice)))
    runtime = fields.String(required=True, validate=validate.OneOf(get_args(Runtime)))
    int8 = fields.Boolean(required=True)

    @post_dump
    def add_resolved_choices(self, profile: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Add the values that the defaults in `options` stand for."""
        task = documents.load(ProfileTask, profile["options"])
        profile.update(
            pattern=task.chosen_pattern, runtime=task.chosen_runtime, int8=task.allows_int8
        )
        return profile


class ProfileDetailSchema(ProfileSchema):
    speed = make_document_field(SpeedProfile, "speed")
    loss = make_document_field(LossProfile, "loss")


add_item_routes(blueprint, ItemKind.PROFILE, ProfileSchema, ProfileDetailSchema)


@blueprint.post("/projects/<project_id>/profiles")
@blueprint.arguments(documents.get_schema_class(ProfileTask), required=False)
@blueprint.response(202, ProfileSchema)
def create_profile(task: ProfileTask, project_id: str) -> Item:
    """Measure each layer's speed, its loss, or both

    Without a dataset in the project, the loss is estimated from the weights alone.
    """
    with open_write_transaction() as session:
        profile = add_profile(get_item_resolver(session, project_id), task)
    return reload_item(profile)


@blueprint.post("/projects/<project_id>/profiles/validate")
@blueprint.arguments(documents.get_schema_class(ProfileTask), required=False)
@blueprint.response(200, documents.get_schema_class(ProfileTask))
def validate_profile(task: ProfileTask, project_id: str) -> ProfileTask:
    """Validate a request and resolve its defaults, without queueing it"""
    task = _resolve_task(get_item_resolver(get_read_session(), project_id), task)
    return replace(
        task, pattern=task.chosen_pattern, runtime=task.chosen_runtime, int8=task.allows_int8
    )


@blueprint.get("/profiles/<item_id>/curves")
@blueprint.response(200, documents.get_schema_class(CurveTable))
def get_curves(item_id: str) -> Response:
    """Get each layer's latency and loss on a common grid, as the planner interpolates them"""
    profile = find_item(get_read_session(), ItemKind.PROFILE, item_id)
    require_ready(profile)
    speed, loss = (
        load_profile(profile.id, name, cls) if name in profile.documents else None
        for name, cls in (("speed", SpeedProfile), ("loss", LossProfile))
    )
    table = tabulate_curves(speed, loss)
    # Serialized directly and to 4 digits: 1,000 layers have over 100,000 values.
    layers = [
        {key: value if key == "id" else _round_values(value) for key, value in vars(layer).items()}
        for layer in table.layers
    ]
    return jsonify(sparsities=table.sparsities, layers=layers)


def _round_values(values: Iterable[float | None]) -> list[float | None]:
    return [value and float(f"{value:.4g}") for value in values]


def add_profile(project: ProjectItemResolver, task: ProfileTask) -> Item:
    """Validate `task`, and queue it as a new profile."""
    task = _resolve_task(project, task)
    return project.add_item(ItemKind.PROFILE, task.name or _make_name(task), task)


def _resolve_task(project: ProjectItemResolver, task: ProfileTask) -> ProfileTask:
    model = project.resolve_model(task.model_id)
    validate_shapes(model, task.shapes)
    validate_cores([task.cores], task.worker)
    return replace(task, model_id=model.id, dataset_id=project.resolve_dataset_id(task.dataset_id))


def _make_name(task: ProfileTask) -> str:
    """List the settings that distinguish the profile from the project's others."""
    shapes = dict.fromkeys("x".join(map(str, shape)) for shape in task.shapes.values())
    cores = task.cores and f"{task.cores} core{'s' * (task.cores > 1)}"
    parts = (KIND_TITLES[task.kind], task.chosen_pattern, task.int8 and "int8", *shapes, cores)
    return ", ".join(str(part) for part in (*parts, task.runtime, task.worker) if part)
