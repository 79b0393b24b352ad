"""Check a model, or compare two."""

from dataclasses import replace

from billhook.jobs.context import JobContext, Results
from billhook.jobs.tasks import CheckTask, CompareTask
from billhook.tools.check import check_model
from billhook.tools.compare import compare_models
from billhook.tools.feeds import choose_feeds


def run_check(context: JobContext) -> Results:
    """Lint a model, on samples if they fit its inputs."""
    task = context.load_task(CheckTask)
    shapes, feeds = context.merge_shapes(task.model_id, task.shapes), []
    notes: tuple[str, ...] = ()
    if task.dataset_id:
        model = context.load_model(task.model_id)
        dataset, notes = context.open_compatible_dataset(task.dataset_id, task.model_id, model)
        if dataset:
            feeds = choose_feeds(model, shapes, dataset)
        del model, dataset  # The check reads the file again, without canonicalization.
    report = check_model(context.find_model_path(task.model_id), shapes, feeds, context.progress)
    return {"check": replace(report, notes=(*notes, *report.notes))}


def run_comparison(context: JobContext) -> Results:
    """Compare two models, on samples if they fit the inputs of model A."""
    task = context.load_task(CompareTask)
    model_a = context.load_model(task.model_a_id, convert=False)
    is_same_model = task.model_b_id == task.model_a_id
    model_b = model_a if is_same_model else context.load_model(task.model_b_id, convert=False)
    dataset, notes = context.open_compatible_dataset(task.dataset_id, task.model_a_id, model_a)
    feeds = choose_feeds(model_a, context.merge_shapes(task.model_a_id, task.shapes), dataset)
    comparison = compare_models(model_a, model_b, feeds, task, context.progress)
    return {"comparison": replace(comparison, notes=(*notes, *comparison.notes))}
