"""Summarize a dataset on arrival: how it was read, its task, and the original's score on it."""

import onnx_ir as ir

from billhook.evaluation.metric_inference import choose_metrics, describe_task
from billhook.evaluation.quality import Baseline
from billhook.graph.ort_session import make_session_runner, open_session
from billhook.progress import SILENT, Progress
from billhook.samples.dataset import Dataset
from billhook.schemas.dataset_summary import DatasetSummary, SampleInput

MAX_SCORED_SAMPLES = 1000
_PREVIEW_COUNT = 8


def validate_samples(
    model: ir.Model,
    dataset: Dataset,
    progress: Progress = SILENT,
    max_scored_samples: int = MAX_SCORED_SAMPLES,
) -> DatasetSummary:
    """Run `model` on `dataset`, and score it on at most `max_scored_samples` labelled samples."""
    run = make_session_runner(open_session(model))
    metrics = choose_metrics(model, dataset, run)
    baseline = None
    if dataset.labelled:
        baseline = Baseline(run, dataset.subset(max_scored_samples), metrics, progress)
    notes = dataset.notes
    if baseline and baseline.score is None:
        notes += ("The labels do not fit the task, so the original's answers are the reference.",)
    elif baseline and baseline.ignores_labels:
        notes += ("The original does not predict the labels, so its answers are the reference.",)
    [first] = dataset.source.read([0])
    return DatasetSummary(
        kind=dataset.source.kind,
        samples=len(dataset),
        labelled=dataset.labelled,
        inputs=tuple(
            SampleInput(name, str(first.inputs[name].dtype), shape)
            for name, shape in dataset.input_shapes().items()
        ),
        preprocessing=dataset.source.preprocessing,
        metrics=metrics,
        score=baseline.score if baseline else None,
        scored_samples=len(baseline.dataset) if baseline else 0,
        chance=baseline.chance if baseline else None,
        problem=baseline.problem if baseline else None,
        notes=notes,
        previews=tuple(
            map(dataset.source.preview, dataset.subset(_PREVIEW_COUNT).positions.tolist())
        ),
        task=describe_task(metrics, dataset),
        measure=baseline.measure if baseline else None,
    )
