"""Preprocess in-memory inputs and decode the model's outputs, exactly as evaluation does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from billhook.arrays import Array
from billhook.evaluation.metric_inference import choose_metrics, describe_task
from billhook.evaluation.tasks.base import Answer, Task
from billhook.evaluation.tasks.registry import build_tasks
from billhook.graph.ort_session import Run, make_reference_runner
from billhook.samples.batching import Batch, Batching
from billhook.samples.loading import build_dataset, create_reader_context
from billhook.samples.raw_inputs import RawEncoder, RawInput, create_raw_encoder
from billhook.schemas.quality import TaskChoice
from billhook.schemas.sample_settings import DEFAULT_SETTINGS, SampleSettings

DEFAULT_BATCH_SIZE = 32


@dataclass(frozen=True)
class TaskCodec:
    """Converts between raw inputs, batches and answers for one model. It is thread-safe."""

    choice: TaskChoice
    task: Task[Any]
    output_names: tuple[str, ...]
    batching: Batching
    encoder: RawEncoder

    def encode(
        self, inputs: Sequence[RawInput], batch_size: int = DEFAULT_BATCH_SIZE
    ) -> Iterator[Batch]:
        """Yield batches of `inputs`, bucketed by length. `context.index` is each one's index."""
        samples = [
            replace(sample, context=replace(sample.context, index=index))
            for index, sample in enumerate(self.encoder.encode(inputs))
        ]
        return self.batching.collate(samples, batch_size)

    def decode(self, outputs: Sequence[Array], batch: Batch) -> list[Answer]:
        """Return the answer for each of `batch.contexts`, from `outputs` in graph order."""
        samples = self.task.extract(dict(zip(self.output_names, outputs, strict=True)), batch)
        return [
            replace(self.task.decode_values(values, context), token_count=len(context.offsets))
            for values, context in zip(samples, batch.contexts, strict=True)
        ]

    def predict(
        self, run: Run, inputs: Sequence[RawInput], batch_size: int = DEFAULT_BATCH_SIZE
    ) -> list[Answer]:
        """Return the answer of the model `run` for each of `inputs`, in their order."""
        answers: dict[int, Answer] = {}
        for batch in self.encode(inputs, batch_size):
            indexes = (context.index for context in batch.contexts)
            answers |= dict(zip(indexes, self.decode(run(batch.inputs), batch), strict=True))
        return [answers[index] for index in range(len(inputs))]


def open_codec(
    model: ir.Model,
    settings: SampleSettings = DEFAULT_SETTINGS,
    directories: Sequence[Path] = (),
    examples: Sequence[RawInput] = (),
) -> TaskCodec:
    """Return the codec of `model`, with its tokenizer and configurations from `directories`.

    The task, unless `settings` names it, and the layout of the outputs are recognized by running
    the model on `examples`, or on synthetic inputs.
    """
    context = create_reader_context([], model, settings, nearby=directories)
    encoder = create_raw_encoder(context)
    dataset = build_dataset(encoder.create_source(examples or encoder.examples), model, context)
    metrics = choose_metrics(model, dataset, make_reference_runner(model))
    names = tuple(metric.output for metric in metrics)
    task = build_tasks(metrics, dataset)[0]
    return TaskCodec(describe_task(metrics, dataset), task, names, dataset.batching, encoder)
