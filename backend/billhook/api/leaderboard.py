"""The leaderboard of a project: its measured models, grouped by the conditions of measurement."""

from sqlalchemy import func, select

from billhook import documents
from billhook.api.context import get_read_session
from billhook.api.items import get_item_resolver
from billhook.api.ranking import Leaderboard, StoredResult, build_leaderboard
from billhook.api.schemas import Blueprint
from billhook.schemas.report import Report
from billhook.store.kinds import ItemKind
from billhook.store.tables import Document, Item

blueprint = Blueprint("leaderboard", "The original, the int8 baselines and every result")


@blueprint.get("/projects/<project_id>/leaderboard")
@blueprint.response(200, documents.get_schema_class(Leaderboard))
def get_leaderboard(project_id: str) -> Leaderboard:
    """Compare the results that were measured under the same conditions, and recommend one"""
    session = get_read_session()
    project = get_item_resolver(session, project_id)
    items = {
        item.id: item
        for kind in (ItemKind.MODEL, ItemKind.DATASET)
        for item in project.list_usable_items(kind)
    }
    # A plan has an entry for each layer, which would dominate the time to parse a report.
    body = func.json_set(Document.body, "$.plan.layers", func.json("[]"), type_=Document.body.type)
    query = select(Item, body).join(Document, Document.item_id == Item.id)
    query = query.where(Item.project_id == project_id, Document.name == "report")
    results = []
    for model, report in session.execute(query.order_by(Item.created_at.desc())):
        original = items.get(model.options["parent_id"])
        dataset_id = model.options.get("eval_dataset_id") or model.options.get("dataset_id")
        dataset = items.get(dataset_id or "")
        results.append(
            StoredResult(
                model_id=model.id,
                label=model.label,
                size=model.size,
                report=documents.load(Report, report),
                original_id=original.id if original else None,
                original_label=original.label if original else "Original",
                original_size=original.size if original else None,
                dataset_id=dataset_id,
                dataset_name=dataset.label if dataset else None,
            )
        )
    return build_leaderboard(results)
