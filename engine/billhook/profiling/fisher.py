"""Estimate the diagonal Fisher information of each layer's output channels and positions.

For each sample, a random vector with the covariance of the loss's Hessian is backpropagated from
the outputs. The squared gradient is then an unbiased sample of the loss's curvature.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from billhook.arrays import FloatArray
from billhook.compression.calibration.dataset import CalibrationSet, estimate_sample_elements
from billhook.compression.calibration.importance import Importance
from billhook.evaluation.tasks.base import Task
from billhook.evaluation.tasks.registry import build_tasks
from billhook.graph.inputs import Feed
from billhook.graph.masks import Mask
from billhook.graph.ort_session import Run, make_session_runner, open_session
from billhook.progress import SILENT, Progress
from billhook.runtime.backward import BackwardPass
from billhook.samples.dataset import Dataset
from billhook.samples.spill_cache import DEFAULT_MEMORY_BYTES, SpillCache
from billhook.schemas.quality import OutputMetric

_MAX_INPUT_ELEMENTS = 14_000_000  # About 100 images, or 70,000 tokens.
_TINY = np.float32(1e-30)


def measure_importance(
    model: ir.Model,
    samples: Dataset,
    metrics: Sequence[OutputMetric],
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    progress: Progress = SILENT,
    run: Run | None = None,
) -> Importance:
    """Return the importance by node. It is uniform unless the engine runs all of `model`.

    `run` computes the model's outputs, in ONNX Runtime by default.
    """
    run, backward = run or make_session_runner(open_session(model)), BackwardPass(model)
    output_names = [str(value.name) for value in model.graph.outputs]
    tasks = [task for task in build_tasks(metrics) if task.metric.metric != "classes"]
    channel_parts: dict[str, list[FloatArray]] = defaultdict(list)
    position_parts: dict[str, list[FloatArray]] = defaultdict(list)
    calibration = CalibrationSet(samples, SpillCache(memory_bytes))
    batch_elements = estimate_sample_elements(samples) * calibration.get_sample_count(0)
    batch_count = min(len(calibration), max(1, _MAX_INPUT_ELEMENTS // batch_elements))
    for index in progress.track("Estimating Fisher information", range(batch_count * bool(tasks))):
        feed, generator = calibration.load_inputs(index), np.random.default_rng(index)
        outputs = dict(zip(output_names, run(feed), strict=True))
        seeds: Feed = {}
        for task in tasks:
            seeds |= _draw_output_gradients(task, outputs, calibration.get_mask(index), generator)
        if not (gradients := backward.run(feed, seeds)):
            break
        for node, gradient in gradients.items():
            by_channel, by_position = _sum_squares(gradient, calibration.get_sample_count(index))
            channel_parts[node].append(by_channel)
            position_parts[node].append(by_position)
    return Importance(
        {
            node: _normalize_mean([np.sum(parts, axis=0)])[0]
            for node, parts in channel_parts.items()
        },
        {node: _normalize_mean(parts) for node, parts in position_parts.items()},
    )


def _draw_output_gradients(
    task: Task[Any], outputs: Feed, mask: Mask | None, generator: np.random.Generator
) -> Feed:
    """Return a gradient for each float output of `task`, with length 1 for each sample."""
    noise = {
        metric.output: generator.standard_normal(outputs[metric.output].shape, np.float32)
        for metric in task.metrics
        if outputs[metric.output].dtype.kind == "f"
    }
    gradients = task.scale_noise(outputs, noise, mask)
    for name, gradient in gradients.items():
        if task.metric.per_token and mask is not None:
            gradient[~mask] = 0
        lengths = np.sqrt(np.square(gradient).sum(tuple(range(1, gradient.ndim)), keepdims=True))
        gradients[name] = np.ascontiguousarray(gradient / (lengths + _TINY), outputs[name].dtype)
    return gradients


def _sum_squares(gradient: FloatArray, sample_count: int) -> tuple[FloatArray, FloatArray]:
    """Sum by channel and by position. Square roots keep a few outliers from dominating."""
    rows = gradient.reshape(-1, gradient.shape[-1])
    np.nan_to_num(rows, copy=False, posinf=0, neginf=0)
    by_sample = rows.reshape(1 if len(rows) % sample_count else sample_count, -1, rows.shape[1])
    by_position = np.einsum("spc,spc->sp", by_sample, by_sample)
    sample_weights = 1 / (np.sqrt(by_position.sum(axis=1)) + _TINY)
    by_channel = sample_weights @ np.einsum("spc,spc->sc", by_sample, by_sample)
    return by_channel, np.sqrt(by_position * sample_weights[:, None]).reshape(-1)


def _normalize_mean(parts: list[FloatArray]) -> list[FloatArray]:
    """Scale `parts` to a mean of 1. Zeros, such as those of padding, do not count."""
    values = np.concatenate(parts)
    mean = values.sum() / max(int(np.count_nonzero(values)), 1)
    return [part / np.float32(mean) if 0 < mean < np.inf else np.ones_like(part) for part in parts]
