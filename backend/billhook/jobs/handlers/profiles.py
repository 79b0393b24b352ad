"""Measure a speed profile, a loss profile or both."""

from dataclasses import replace

from billhook.errors import UserError
from billhook.jobs.context import JobContext, Results
from billhook.jobs.results import UsedSamples
from billhook.jobs.tasks import ProfileTask
from billhook.profiling.loss import profile_loss
from billhook.profiling.speed import profile_speed
from billhook.samples.splits import select_benchmark_shapes, split_samples
from billhook.schemas.dataset_summary import DatasetSummary

SPEED_PROGRESS_FRACTION = {"speed": 1.0, "both": 0.3, "loss": 0.0}


def profile_model(context: JobContext) -> Results:
    """Profile a model. The loss is measured on the dataset's calibration split."""
    task = context.load_task(ProfileTask)
    model = context.load_model(task.model_id)
    shapes, dataset = context.merge_shapes(task.model_id, task.shapes), None
    if task.dataset_id:
        summary = context.load_document(task.dataset_id, "samples", DatasetSummary)
        if task.kind != "speed" and summary and summary.problem:
            raise UserError(summary.problem)
        dataset = context.open_dataset(task.dataset_id, task.model_id, model)
        shapes = select_benchmark_shapes(model, dataset, shapes)
    target, fraction = replace(task, shapes=shapes), SPEED_PROGRESS_FRACTION[task.kind]
    results: Results = {}
    if task.kind != "loss":
        progress = context.progress.subrange(0, fraction)
        results["speed"] = profile_speed(model, target, progress=progress)
    if task.kind != "speed":
        samples = split_samples(dataset).calibration if dataset else None
        progress = context.progress.subrange(fraction, 1)
        results["loss"] = profile_loss(model, samples, target, context.memory_budget, progress)
        if samples:
            results["used_samples"] = UsedSamples(samples.compute_hashes())
    return results
