"""The Pipeline class. Its task, argument and field names are DeepSparse's where those exist."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from PIL import Image

from billhook import documents
from billhook.errors import UserError
from billhook.evaluation.codec import DEFAULT_BATCH_SIZE, open_codec
from billhook.evaluation.tasks.base import Answer
from billhook.export.model_source import resolve_model
from billhook.graph.loading import load_model
from billhook.pipelines.generation import GenerationOptions, GenerationOutput, TextGenerator
from billhook.pipelines.outputs import DecodingOptions, build_output
from billhook.runtime.context import Context, Scheduler
from billhook.runtime.engine import Engine, MultiModelEngine
from billhook.samples.image_decoding import decode_image
from billhook.samples.loading import create_reader_context
from billhook.samples.raw_inputs import RawInput
from billhook.schemas.sample_settings import TASK_HELP, SampleSettings, TaskName

TASK_NAMES: dict[str, TaskName] = {
    **{name: name for name in TASK_HELP},
    "text_classification": "classification",
    "sentiment_analysis": "classification",
    "glue": "classification",
    "image_classification": "classification",
    "ner": "token_classification",
    "embedding_extraction": "embedding",
    "transformers_embedding_extraction": "embedding",
    "yolo": "detection",
    "yolov8": "detection",
    "text_generation": "language_model",
}
"""Billhook's task for each of its own names and DeepSparse's."""

INPUT_KEYWORDS = ("inputs", "sequences", "images", "audio", "prompt")


def resolve_task(name: str) -> TaskName:
    """Return the task with this `name`, which may use hyphens and upper case."""
    if (key := name.lower().replace("-", "_")) not in TASK_NAMES:
        raise UserError(f"task must be one of {', '.join(TASK_NAMES)}, got {name!r}.")
    return TASK_NAMES[key]


class Pipeline:
    """Preprocessing, `engine` and decoding for one model. Any thread may call it."""

    def __init__(
        self,
        engine: Engine,
        model: ir.Model,
        settings: SampleSettings,
        config_directories: Sequence[Path],
        batch_size: int = DEFAULT_BATCH_SIZE,
        default_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.engine, self.batch_size = engine, batch_size
        self._codec = open_codec(model, settings, config_directories)
        self.task: TaskName = self._codec.task.name
        self.input_kind = self._codec.encoder.kind
        self._generator = None
        if self.task == "language_model":
            context = create_reader_context([], model, settings, nearby=config_directories)
            self._generator = TextGenerator(self._codec, context)
        self._default_options = dict(default_options or {})
        self.parse_options({})

    @classmethod
    def create(
        cls,
        task: str | None,
        model_path: str | os.PathLike[str],
        *,
        batch_size: int = DEFAULT_BATCH_SIZE,
        num_cores: int | None = None,
        num_streams: int | None = None,
        scheduler: Scheduler | str | None = None,
        context: Context | None = None,
        config_directory: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Pipeline:
        """Compile the file, directory or hf:// URI `model_path` for `task`, or None to detect it.

        The tokenizer and the configurations are read from `config_directory`, or else from the
        model's directory. `options` are fields of SampleSettings, or defaults for each call.
        """
        if batch_size < 1:
            raise UserError(f"batch_size must be a positive integer, got {batch_size}.")
        fields = {field.name for field in dataclasses.fields(SampleSettings)}
        settings = {name: options.pop(name) for name in fields & options.keys()}
        settings["task"] = resolve_task(task) if task else None
        path = resolve_model(os.fspath(model_path))
        model = load_model(path)
        engine = MultiModelEngine(
            model, None, context or Context(num_cores, num_streams, scheduler)
        )
        directories = [Path(config_directory or path.parent)]
        parsed = documents.load(SampleSettings, settings)
        return cls(engine, model, parsed, directories, batch_size, options)

    def __call__(self, inputs: Any = None, **options: Any) -> Any:
        """Return the output for one input or a list. Images and audio may be paths or bytes."""
        inputs = extract_inputs(options | ({} if inputs is None else {"inputs": inputs}))
        parsed = self.parse_options(options)
        return self.run([self._load_input(item) for item in self.split_inputs(inputs)], parsed)

    def parse_options(self, arguments: Mapping[str, Any]) -> DecodingOptions | GenerationOptions:
        """Validate the `arguments` of one call, apart from its inputs."""
        options = self._default_options | {
            name: value for name, value in arguments.items() if name not in INPUT_KEYWORDS
        }
        if self._generator:
            return documents.load(GenerationOptions, options)
        return documents.load(DecodingOptions, options)

    def run(self, inputs: Sequence[RawInput], options: DecodingOptions | GenerationOptions) -> Any:
        """Return the output for in-memory `inputs`. No string is treated as a path."""
        if isinstance(options, DecodingOptions):
            return build_output(self.task, self.predict(inputs), options)
        assert self._generator
        if invalid := [item for item in inputs if not isinstance(item, str) or not item]:
            raise UserError(f"Each prompt must be a non-empty text, got {repr(invalid[0])[:60]}.")
        return GenerationOutput(
            [self._generator.generate(self.engine.run, str(prompt), options) for prompt in inputs]
        )

    def predict(self, inputs: Sequence[RawInput]) -> list[Answer]:
        """Return the task's answer for each of `inputs`, computed in batches."""
        return self._codec.predict(self.engine.run, inputs, self.batch_size) if inputs else []

    def split_inputs(self, inputs: Any) -> list[Any]:
        """Return `inputs` as a list. A tuple of two texts is one pair."""
        if self.input_kind == "text" and isinstance(inputs, tuple):
            return [inputs]
        if isinstance(inputs, np.ndarray):
            is_batch = inputs.ndim > (3 if self.input_kind == "images" else 1)
            return list(inputs) if is_batch else [inputs]
        if isinstance(inputs, list | tuple) and not (inputs and isinstance(inputs[0], int | float)):
            return list(inputs)
        return [inputs]

    def _load_input(self, item: Any) -> RawInput:
        if self.input_kind in ("images", "audio") and isinstance(item, str | os.PathLike):
            try:
                item = Path(item).read_bytes()
            except OSError as error:
                raise UserError(f"Cannot read {item}: {error.strerror}.") from error
        if self.input_kind == "images" and isinstance(item, bytes):
            return decode_image(item, "the input")
        if self.input_kind == "images" and isinstance(item, np.ndarray):
            if item.dtype != np.uint8 or item.shape[2:] not in ((), (3,), (4,)) or item.ndim < 2:
                raise UserError(
                    "An image array must be uint8 [height, width, channels], "
                    f"got {item.dtype} {list(item.shape)}."
                )
            return Image.fromarray(item)
        return item  # type: ignore[no-any-return]


def extract_inputs(arguments: Mapping[str, Any]) -> Any:
    """Return the value of the one input keyword among `arguments`."""
    names = [name for name in INPUT_KEYWORDS if name in arguments]
    if len(names) != 1:
        raise UserError(f"Expected exactly one of {', '.join(INPUT_KEYWORDS)}, got {names}.")
    return arguments[names[0]]
