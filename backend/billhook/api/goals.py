"""The goal in a request, and its default."""

from dataclasses import replace
from typing import Any, get_args

from marshmallow import Schema, ValidationError, fields, post_load

from billhook import documents
from billhook.api.context import get_read_session
from billhook.api.profile_selection import load_profile
from billhook.errors import FieldError
from billhook.optimizing.requests import find_tolerance_outputs, get_default_goal
from billhook.planning.goal import Goal, GoalKind
from billhook.planning.profiles import LossProfile
from billhook.schemas.dataset_summary import DatasetSummary
from billhook.store.tables import Item


class GoalRequestSchema(Schema):
    """Loads `goal` or its shorthand as one `Goal`, which is None if the request states none."""

    goal = fields.Nested(documents.get_schema_class(Goal))
    speedup = fields.Float(metadata={"description": "Shorthand for a goal of this kind"})
    latency = fields.Float(metadata={"description": "Shorthand for a goal of this kind, in ms"})
    sparsity = fields.Float(metadata={"description": "Shorthand for a goal of this kind"})
    max_drop = fields.Float(
        metadata={"description": "Shorthand for a goal of this kind, in points"}
    )

    @post_load
    def merge_goal(self, values: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Apply a shorthand to `goal`, which keeps its overrides and bounds."""
        goal = values.get("goal")
        kinds = [kind for kind in get_args(GoalKind) if kind in values]
        if len(kinds) > 1:
            raise ValidationError(f"Give one goal, not {' and '.join(kinds)}.")
        for kind in kinds:
            try:
                goal = replace(goal or Goal(), kind=kind, value=values[kind])
            except FieldError as error:
                raise FieldError(kind, str(error)) from error
        return {**values, "goal": goal}


def find_default_goal(dataset: Item | None) -> Goal:
    """Return the default goal for `dataset`, or raise `FieldError` if its metrics have none."""
    if dataset is None or "samples" not in dataset.documents:
        return get_default_goal(has_samples=dataset is not None)
    summary = documents.load(DatasetSummary, dataset.documents["samples"].body)
    return get_default_goal(True, find_tolerance_outputs(summary.metrics))


def find_default_plan_goal(loss_profile: Item) -> Goal:
    """Return the default goal for the samples, if any, that `loss_profile` was measured on."""
    if dataset := get_read_session().get(Item, loss_profile.options["dataset_id"] or ""):
        return find_default_goal(dataset)
    loss = load_profile(loss_profile.id, "loss", LossProfile)
    return get_default_goal(loss.basis == "samples", loss.tolerance_outputs)
