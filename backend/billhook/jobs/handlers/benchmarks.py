"""Time models on engines."""

from dataclasses import replace

from billhook.evaluation.benchmark import run_benchmark
from billhook.jobs.context import JobContext, Results
from billhook.jobs.tasks import BenchmarkTask
from billhook.samples.splits import split_samples


def benchmark_models(context: JobContext) -> Results:
    """Time each model, and score it on test samples that helped to create none of the models."""
    task = context.load_task(BenchmarkTask)
    models = {
        context.get_input(model_id).label: context.load_model(model_id, convert=False)
        for model_id in task.model_ids
    }
    first_id, first_model = task.model_ids[0], next(iter(models.values()))
    settings = replace(task, shapes=context.merge_shapes(first_id, task.shapes))
    test_samples = None
    if task.dataset_id:
        # Only the test split, because results of release 0.1.0 do not record their samples.
        dataset = context.open_dataset(task.dataset_id, first_id, first_model)
        test_samples = split_samples(dataset).test
    return {"benchmark": run_benchmark(models, settings, context.progress, test_samples)}
