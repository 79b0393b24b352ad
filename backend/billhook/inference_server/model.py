"""A model that `billhook host` serves, with its engine and its request queues."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.evaluation.tasks.base import Answer
from billhook.graph.editing import fix_input_shapes
from billhook.graph.inputs import (
    Feed,
    Shapes,
    TensorSpec,
    generate_random_inputs,
    get_input_specs,
    get_output_specs,
    resolve_shapes,
)
from billhook.inference_server.batching import BatchingPolicy, DynamicBatcher
from billhook.inference_server.protocol import get_datatype
from billhook.pipelines.pipeline import Pipeline
from billhook.runtime import Context, MultiModelEngine
from billhook.samples.raw_inputs import RawInput
from billhook.schemas.sample_settings import DEFAULT_SETTINGS, SampleSettings

VERSION = "1"
_PROBE_REQUEST_COUNT = 3


class HostedModel:
    """Inputs named in `shapes` are fixed at that shape; the others stay as declared."""

    def __init__(
        self,
        name: str,
        model: ir.Model,
        shapes: Shapes,
        context: Context,
        policy: BatchingPolicy,
        on_batch: Callable[[int], None],
        settings: SampleSettings = DEFAULT_SETTINGS,
        config_directories: Sequence[Path] = (),
    ) -> None:
        if "/" in name:
            raise UserError(f"The name {name} must not contain a slash. Give another with --name.")
        self.name = name
        fixed = fix_input_shapes(model, shapes)
        self.engine = MultiModelEngine(fixed, None, context)
        self.metadata = {
            "name": name,
            "versions": [VERSION],
            "platform": "onnx_onnxv1",
            "inputs": [_describe_tensor(spec) for spec in get_input_specs(fixed)],
            "outputs": [_describe_tensor(spec) for spec in get_output_specs(model)],
        }
        self._can_merge = self._probe_batching(fixed) and policy.max_batch_size > 1
        self._feed_batcher = DynamicBatcher(self._run_feeds, policy, context.num_streams, on_batch)
        self._input_batcher = DynamicBatcher(
            self._run_inputs, policy, context.num_streams, on_batch
        )
        self.pipeline: Pipeline | UserError
        try:
            self.pipeline = Pipeline(self.engine, fixed, settings, config_directories)
        except UserError as error:
            if settings != DEFAULT_SETTINGS:
                raise
            self.pipeline = error

    def get_pipeline(self) -> Pipeline:
        """Return the pipeline, or raise a UserError with the reason why the model has none."""
        if isinstance(self.pipeline, UserError):
            raise UserError(f"{self.name} is hosted for tensors only. {self.pipeline}")
        return self.pipeline

    def predict(self, inputs: Sequence[RawInput]) -> list[Answer]:
        """Return the pipeline's answers for `inputs`, batched with those of concurrent calls."""
        return self._input_batcher.submit(inputs, len(inputs))

    def _run_inputs(self, requests: Sequence[Sequence[RawInput]]) -> list[list[Answer]]:
        answers = iter(self.get_pipeline().predict(list(itertools.chain(*requests))))
        return [list(itertools.islice(answers, len(inputs))) for inputs in requests]

    def run_tensors(self, feed: Feed) -> list[Array]:
        """Run `feed`, merged with concurrent feeds whose shapes differ only on axis 0."""
        row_counts = {len(array) if array.ndim else 0 for array in feed.values()}
        if not self._can_merge or len(row_counts) != 1 or 0 in row_counts:
            return self.engine.run(feed)
        key = frozenset((name, array.dtype, array.shape[1:]) for name, array in feed.items())
        return self._feed_batcher.submit(feed, row_counts.pop(), key)

    def _run_feeds(self, feeds: Sequence[Feed]) -> list[list[Array]]:
        if len(feeds) == 1:
            return [self.engine.run(feeds[0])]
        merged = {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}
        *offsets, row_count = np.cumsum([len(next(iter(feed.values()))) for feed in feeds])
        outputs = self.engine.run(merged)
        if any(output.shape[:1] != (row_count,) for output in outputs):
            raise UserError(f"Expected {row_count} rows in each output of a merged batch.")
        parts = (np.split(output, offsets) for output in outputs)
        return [list(request_outputs) for request_outputs in zip(*parts, strict=True)]

    def _probe_batching(self, model: ir.Model) -> bool:
        """Return whether merging leaves each request's outputs unchanged. Also warms up."""
        try:
            shapes = resolve_shapes(model)
            feeds = [
                generate_random_inputs(model, shapes, seed) for seed in range(_PROBE_REQUEST_COUNT)
            ]
            separate = [self.engine.run(feed) for feed in feeds]
            merged = self._run_feeds(feeds)
        except ValueError:  # The default shapes may not suit the model, or an input is a scalar.
            return False
        return all(
            _are_close(actual, expected)
            for outputs in zip(merged, separate, strict=True)
            for actual, expected in zip(*outputs, strict=True)
        )


def _are_close(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(initial=0))


def _describe_tensor(spec: TensorSpec) -> dict[str, Any]:
    if spec.dtype is None:
        raise UserError(f"{spec.name} is not a tensor, and the protocol carries only tensors.")
    dims = (None,) if spec.dims is None else spec.dims
    shape = [size if isinstance(size, int) else -1 for size in dims]
    return {"name": spec.name, "datatype": get_datatype(spec.dtype), "shape": shape}
