"""Validate samples against a model."""

from billhook.evaluation.dataset_validation import validate_samples
from billhook.jobs.context import JobContext, Results
from billhook.jobs.tasks import DatasetTask


def validate_dataset(context: JobContext) -> Results:
    """Read the samples, detect the task, build previews and score the model."""
    model_id = context.load_task(DatasetTask).model_id
    model = context.load_model(model_id)
    dataset = context.open_dataset(None, model_id, model)
    return {"samples": validate_samples(model, dataset, context.progress)}
