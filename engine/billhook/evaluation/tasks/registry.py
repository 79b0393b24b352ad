"""The list of tasks, and their instances for a model's outputs."""

from collections.abc import Sequence
from typing import Any

from billhook.evaluation.tasks.base import Task
from billhook.evaluation.tasks.classification import Classification
from billhook.evaluation.tasks.ctc import Ctc
from billhook.evaluation.tasks.detection import Detection
from billhook.evaluation.tasks.embedding import Embedding
from billhook.evaluation.tasks.generic import Generic
from billhook.evaluation.tasks.language_model import LanguageModel
from billhook.evaluation.tasks.regression import Regression
from billhook.evaluation.tasks.reranking import Reranking
from billhook.evaluation.tasks.segmentation import Segmentation
from billhook.evaluation.tasks.token_classification import TokenClassification
from billhook.samples.dataset import Dataset
from billhook.samples.model_metadata import OutputConfig
from billhook.schemas.quality import OutputMetric
from billhook.schemas.sample_settings import Metric, TaskName

TASKS: dict[TaskName, type[Task[Any]]] = {
    task.name: task
    for task in (
        Detection,
        LanguageModel,
        Ctc,
        Segmentation,
        TokenClassification,
        Regression,
        Reranking,
        Classification,
        Embedding,
        Generic,
    )
}
"""In the order of recognition: the most specific first."""

_DEFAULT_TASKS: dict[Metric, TaskName] = {
    "cosine": "embedding",
    "score": "regression",
    "relative_error": "generic",
}


def get_task_name(metric: OutputMetric) -> TaskName:
    """Return the task of `metric`. Documents from before there were tasks name none."""
    return metric.task or _DEFAULT_TASKS.get(metric.metric, "classification")


def build_tasks(metrics: Sequence[OutputMetric], dataset: Dataset | None = None) -> list[Task[Any]]:
    """Return a task for each compared output, or one for all outputs of a detector.

    The first is the model's main task, to which the labels belong. `dataset` supplies names.
    """
    used = [metric for metric in metrics if metric.metric != "ignore"]
    detector = [metric for metric in used if metric.task == "detection"]
    detector.sort(key=lambda metric: metric.box_format is None)
    groups = [(metric,) for metric in used if metric not in detector] + [tuple(detector)] * bool(
        detector
    )
    requested = dataset.settings.task if dataset is not None else None
    order = [requested, *TASKS]
    if any(
        get_task_name(metric) == "classification" and metric.metric != "classes" for metric in used
    ):
        # Class labels belong to the classifier, not to an auxiliary score beside it.
        order.insert(order.index("regression", 1), "classification")
    groups.sort(key=lambda group: order.index(get_task_name(group[0])))
    metadata = OutputConfig() if dataset is None else dataset.metadata
    decode_token = None if dataset is None else dataset.source.decode_token
    return [TASKS[get_task_name(group[0])](group, metadata, decode_token) for group in groups]
