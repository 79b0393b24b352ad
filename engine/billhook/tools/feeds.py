"""The inputs on which `check`, `compare` and `reduce` run a model."""

import onnx_ir as ir

from billhook.graph.inputs import Feed, Shapes, generate_random_inputs, resolve_shapes
from billhook.samples.dataset import Dataset


def choose_feeds(
    model: ir.Model, shapes: Shapes, dataset: Dataset | None, run_count: int = 4
) -> list[Feed]:
    """Return `run_count` samples of `dataset`, drawn by a fixed seed, or else random inputs."""
    if dataset is not None:
        return [batch.inputs for batch in dataset.subset(run_count).batches(1)]
    return [
        generate_random_inputs(model, resolve_shapes(model, shapes), seed)
        for seed in range(run_count)
    ]
