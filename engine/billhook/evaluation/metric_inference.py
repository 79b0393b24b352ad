"""Recognize a model's task, and choose the metric of each of its outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.errors import FieldError, UserError
from billhook.evaluation.divergences import CLASS_METRICS
from billhook.evaluation.evidence import ModelEvidence, OutputEvidence, infer_layout
from billhook.evaluation.output_kinds import infer_output_kind, validate_chosen_kind
from billhook.evaluation.tasks.registry import TASKS, build_tasks
from billhook.graph.ort_session import Run
from billhook.samples.dataset import Dataset
from billhook.samples.inputs import CACHE_NAME
from billhook.schemas.quality import OutputMetric, TaskChoice
from billhook.schemas.sample_settings import EVERY_OUTPUT, TaskName

_MAX_INSPECTED_SAMPLES = 32
_MAX_INSPECTED_ELEMENTS = 20_000_000
_BATCH_SIZE = 4


def choose_metrics(model: ir.Model, dataset: Dataset, run: Run) -> tuple[OutputMetric, ...]:
    """Return a metric for each output, in graph order. The dataset's settings take precedence."""
    names = [output.name or "" for output in model.graph.outputs]
    if unknown := dataset.settings.metrics.keys() - {EVERY_OUTPUT, *names}:
        raise FieldError(
            "metrics",
            f"The model has no output '{min(unknown)}'. It has {', '.join(map(repr, names[:10]))}.",
        )
    outputs = _collect_evidence(model, dataset, run)
    metrics = {output.name: output.metric for output in outputs if output.metric.metric == "ignore"}
    if requested := dataset.settings.task:
        metrics |= _recognize_requested(
            requested, [output for output in outputs if output.name not in metrics]
        )
    for task in TASKS.values():
        remaining = [output for output in outputs if output.name not in metrics]
        metrics |= {metric.output: metric for metric in task.recognize(remaining, False)}
    if any(metric.metric not in ("classes", "ignore") for metric in metrics.values()):
        # Integers follow from the scores beside them, which also show small changes.
        for output in outputs:
            if metrics[output.name].metric == "classes" and not output.is_chosen:
                reason = "it holds integers, and other outputs hold scores"
                metrics[output.name] = OutputMetric(output.name, "ignore", reason)
    tasks = build_tasks(list(metrics.values()), dataset)
    if not tasks:
        raise FieldError("metrics", "Every output is ignored, so quality cannot be measured.")
    if dataset.source.label_problem and tasks[0].metric.metric in CLASS_METRICS:
        raise FieldError("class_names", dataset.source.label_problem)
    return tuple(metrics[name] for name in names)


def describe_task(metrics: Sequence[OutputMetric], dataset: Dataset) -> TaskChoice:
    """Return the main task among `metrics`, and why it was chosen."""
    task = build_tasks(metrics, dataset)[0]
    if task.name == dataset.settings.task:
        return TaskChoice(task.name, "you chose it")
    reason = f"of the output '{task.metric.output}': {task.metric.reason}"
    if task.metric.reason == "of its name":
        reason = f"of the name of the output '{task.metric.output}'"
    return TaskChoice(task.name, reason, uncertain=task.name == "generic")


def _recognize_requested(
    name: TaskName, outputs: Sequence[OutputEvidence]
) -> dict[str, OutputMetric]:
    metrics = name != "generic" and TASKS[name].recognize(outputs, False)
    metrics = metrics or TASKS[name].recognize(outputs, True)
    if not metrics:
        shapes = ", ".join(
            f"'{output.name}' {list(output.values[0].shape)}" for output in outputs[:6]
        )
        raise FieldError("task", f"No output fits the task {name}. The outputs are {shapes}.")
    return {metric.output: metric for metric in metrics}


def _collect_evidence(model: ir.Model, dataset: Dataset, run: Run) -> list[OutputEvidence]:
    batches, results, element_count = [], [], 0
    for batch in dataset.subset(_MAX_INSPECTED_SAMPLES).batches(_BATCH_SIZE):
        batches.append(batch)
        results.append(run(batch.inputs))
        element_count += sum(array.size for array in results[-1] if isinstance(array, np.ndarray))
        if element_count > _MAX_INSPECTED_ELEMENTS:
            break
    evidence = ModelEvidence(dataset, batches, run)
    return [
        _inspect_output(evidence, index, value, [result[index] for result in results])
        for index, value in enumerate(model.graph.outputs)
    ]


def _inspect_output(
    model: ModelEvidence, index: int, value: ir.Value, values: Sequence[Array]
) -> OutputEvidence:
    name, overrides = value.name or "", model.dataset.settings.metrics
    is_cache = CACHE_NAME.match(name) and name not in overrides
    chosen = None if is_cache else overrides.get(name) or overrides.get(EVERY_OUTPUT)
    is_numeric = isinstance(values[0], np.ndarray) and values[0].dtype.kind in "biuf"
    if is_cache or chosen == "ignore" or not is_numeric:
        reason = "it is a cache for the next step" if is_cache else "you chose it"
        metric = OutputMetric(
            name, "ignore", reason if is_numeric else "it is not a numeric tensor"
        )
        return OutputEvidence(model, index, value, values, metric)
    layout = infer_layout(value, values, model)
    output = OutputEvidence(model, index, value, values, layout, is_chosen=bool(chosen))
    if np.isnan(output.rows).any():
        raise UserError(f"On these samples the original model's output '{name}' is NaN.")
    return replace(
        output, metric=validate_chosen_kind(output, chosen) if chosen else infer_output_kind(output)
    )
