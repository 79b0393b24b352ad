"""Columns that are derived from a project's items."""

import itertools
import operator

from sqlalchemy import select
from sqlalchemy.orm import Session

from billhook.store.kinds import ACTIVE_STATES, ItemKind
from billhook.store.tables import Item, Job, Project, format_label


def refresh_project(session: Session, project_id: str) -> None:
    """Recompute the project's original model and its best result."""
    project = session.get_one(Project, project_id)
    models = session.scalars(
        select(Item)
        .join(Job, Job.id == Item.job_id)
        .where(Item.project_id == project_id, Item.kind == ItemKind.MODEL)
        .where(Item.ready | Job.state.in_(ACTIVE_STATES))
        .order_by(Item.created_at)
    ).all()
    imported_ids = [model.id for model in models if model.options["parent_id"] is None]
    if project.model_id not in imported_ids:
        project.model_id = imported_ids[0] if imported_ids else None
    outcomes = [
        {**model.outcome, "model_id": model.id, "model_name": model.label}
        for model in models
        if model.outcome
    ]
    # Speed-ups are comparable only under the same conditions, so use those of the newest result.
    get_conditions = operator.itemgetter("cpu", "cores", "shapes")
    project.best = max(
        (
            outcome
            for outcome in outcomes
            if get_conditions(outcome) == get_conditions(outcomes[-1])
        ),
        key=lambda outcome: (outcome["verdict"] != "missed", outcome["speedup"] or 0),
        default=None,
    )


def set_item_name(session: Session, item: Item, name: str) -> None:
    """Set the name of `item`, with a `name_index` that makes its label unique in its kind."""
    if name == item.name:
        return
    siblings = select(Item.name, Item.name_index).where(
        Item.project_id == item.project_id, Item.kind == item.kind, Item.id != item.id
    )
    labels = {format_label(*row) for row in session.execute(siblings)}
    index = next(index for index in itertools.count(1) if format_label(name, index) not in labels)
    item.name, item.name_index = name, index
