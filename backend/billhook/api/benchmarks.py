"""Benchmarks: the project's models, timed side by side."""

from dataclasses import replace

from billhook.api.context import get_read_session, open_write_transaction
from billhook.api.items import (
    ItemSchema,
    ProjectItemResolver,
    add_item_routes,
    get_item_resolver,
    reload_item,
)
from billhook.api.schemas import Blueprint, DocumentField, make_document_field
from billhook.api.validation import (
    count_worker_cores,
    validate_cores,
    validate_engine,
    validate_shapes,
)
from billhook.documents import get_schema_class
from billhook.errors import FieldError
from billhook.jobs.tasks import BenchmarkTask
from billhook.schemas.benchmark import Benchmark
from billhook.store.kinds import ItemKind
from billhook.store.tables import Item

blueprint = Blueprint("benchmarks", "Measured speed of models, side by side")


class BenchmarkItemSchema(ItemSchema):
    options = DocumentField(BenchmarkTask)


class BenchmarkDetailSchema(BenchmarkItemSchema):
    result = make_document_field(Benchmark, "benchmark")


add_item_routes(blueprint, ItemKind.BENCHMARK, BenchmarkItemSchema, BenchmarkDetailSchema)


@blueprint.post("/projects/<project_id>/benchmarks")
@blueprint.arguments(get_schema_class(BenchmarkTask), required=False)
@blueprint.response(202, BenchmarkItemSchema)
def create_benchmark(task: BenchmarkTask, project_id: str) -> Item:
    """Time models on engines, across batch sizes and core counts. By default, all models

    With a `dataset_id`, quality is measured too, against the first model. It uses the dataset's
    test split, without any sample that one of the models was calibrated on.
    """
    with open_write_transaction() as session:
        project = get_item_resolver(session, project_id)
        task = _resolve_task(project, task)
        first_label = project.resolve_model(task.model_ids[0]).label
        subject = first_label if len(task.model_ids) == 1 else f"{len(task.model_ids)} models"
        name = task.name or f"{subject} on {', '.join(task.engines)}"
        benchmark = project.add_item(ItemKind.BENCHMARK, name, task)
    return reload_item(benchmark)


@blueprint.post("/projects/<project_id>/benchmarks/validate")
@blueprint.arguments(get_schema_class(BenchmarkTask), required=False)
@blueprint.response(200, get_schema_class(BenchmarkTask))
def validate_benchmark(task: BenchmarkTask, project_id: str) -> BenchmarkTask:
    """Validate a request and resolve its defaults, without queueing it"""
    return _resolve_task(get_item_resolver(get_read_session(), project_id), task)


def _resolve_task(project: ProjectItemResolver, task: BenchmarkTask) -> BenchmarkTask:
    models = [project.resolve_model(model_id) for model_id in dict.fromkeys(task.model_ids)]
    models = models or project.list_usable_items(ItemKind.MODEL)[::-1] or [project.resolve_model()]
    validate_shapes(models[0], task.shapes)
    validate_cores(task.cores, task.worker)
    core_count = min(task.cores, default=count_worker_cores(task.worker))
    if task.streams and core_count and task.streams > core_count:
        raise FieldError("streams", f"streams={task.streams} exceeds the core count, {core_count}.")
    for engine in task.engines:
        validate_engine("engines", engine)
    if task.dataset_id:
        dataset = project.find_item(ItemKind.DATASET, task.dataset_id)
        for model in models:
            _reject_calibration_dataset(project, model, dataset)
    return replace(task, model_ids=tuple(model.id for model in models))


def _reject_calibration_dataset(project: ProjectItemResolver, model: Item, dataset: Item) -> None:
    """With a separate test dataset, a result is calibrated on the whole of its other dataset."""
    if model.options["origin"] == "export":
        model = project.session.get(Item, model.options["parent_id"] or "") or model
    calibration = project.session.get(Item, model.options.get("dataset_id") or "")
    if (
        model.options.get("eval_dataset_id")
        and calibration
        and calibration.bundle == dataset.bundle
    ):
        raise FieldError(
            "dataset_id",
            f"{model.label} was calibrated on all of {dataset.label}, so a score on it would be "
            "too good. Choose another dataset.",
        )
