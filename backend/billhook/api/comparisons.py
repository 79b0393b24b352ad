"""Comparisons: two models, or one on two engines, layer by layer."""

from dataclasses import replace

from billhook.api.context import open_write_transaction
from billhook.api.items import ItemSchema, add_item_routes, get_item_resolver, reload_item
from billhook.api.schemas import Blueprint, DocumentField, make_document_field
from billhook.api.validation import validate_engine, validate_shapes
from billhook.documents import get_schema_class
from billhook.jobs.tasks import CompareTask
from billhook.schemas.comparison import Comparison
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item

blueprint = Blueprint("comparisons", "Two models, or one on two engines, on the same inputs")


class ComparisonItemSchema(ItemSchema):
    options = DocumentField(CompareTask)


class ComparisonDetailSchema(ComparisonItemSchema):
    result = make_document_field(Comparison, "comparison")


add_item_routes(blueprint, ItemKind.COMPARISON, ComparisonItemSchema, ComparisonDetailSchema)


@blueprint.post("/projects/<project_id>/comparisons")
@blueprint.arguments(get_schema_class(CompareTask), required=False)
@blueprint.response(202, ComparisonItemSchema)
def create_comparison(task: CompareTask, project_id: str) -> Item:
    """Compare two models: by default the original and the newest

    If both sides would be the same model in ONNX Runtime, side B runs in Billhook's engine.
    """
    with open_write_transaction() as session:
        project = get_item_resolver(session, project_id)
        newest_id = next((model.id for model in project.list_usable_items(ItemKind.MODEL)), None)
        model_a = project.resolve_model(task.model_a_id)
        model_b = project.resolve_model(task.model_b_id or newest_id)
        validate_shapes(model_a, task.shapes)
        validate_engine("engine_a", task.engine_a)
        validate_engine("engine_b", task.engine_b)
        if model_a is model_b and task.engine_a == task.engine_b == "onnxruntime":
            task = replace(task, engine_b="billhook")
        dataset_id = project.resolve_dataset_id(task.dataset_id)
        task = replace(task, model_a_id=model_a.id, model_b_id=model_b.id, dataset_id=dataset_id)
        name = model_a.label if model_a is model_b else f"{model_a.label} and {model_b.label}"
        if task.engine_a != task.engine_b:
            name += f" on {task.engine_a} and {task.engine_b}"
        comparison = project.add_item(ItemKind.COMPARISON, task.name or name, task)
    return reload_item(comparison)
