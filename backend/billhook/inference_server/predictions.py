"""Requests with raw inputs: any pipeline's `predict` route, and OpenAI's embeddings API."""

import base64
import binascii
import dataclasses
from typing import Any

import numpy as np

from billhook.errors import UserError
from billhook.inference_server.model import HostedModel
from billhook.inference_server.protocol import get_field
from billhook.limits import require_within
from billhook.pipelines.outputs import DecodingOptions, build_output
from billhook.pipelines.pipeline import extract_inputs
from billhook.samples.image_decoding import decode_image
from billhook.samples.raw_inputs import RawInput

MAX_INPUT_COUNT = 2048
"""In one request, as in OpenAI's API."""


def run_prediction(model: HostedModel, body: Any) -> dict[str, Any]:
    """Return the pipeline's output for `body`, which holds the arguments of a pipeline call."""
    if not isinstance(body, dict):
        raise UserError(f"The request must be a JSON object, got {type(body).__name__}.")
    pipeline = model.get_pipeline()
    options = pipeline.parse_options(body)
    items = _validate_count(pipeline.split_inputs(extract_inputs(body)))
    inputs = [_decode_input(item, pipeline.input_kind, index) for index, item in enumerate(items)]
    if isinstance(options, DecodingOptions):
        return dataclasses.asdict(build_output(pipeline.task, model.predict(inputs), options))
    return dataclasses.asdict(pipeline.run(inputs, options))


def create_embeddings(model: HostedModel, body: dict[str, Any]) -> dict[str, Any]:
    """Return the response to a request of OpenAI's `/v1/embeddings`."""
    pipeline = model.get_pipeline()
    if (pipeline.task, pipeline.input_kind) != ("embedding", "text"):
        raise UserError(f"{model.name} is not a text embedder: its task is {pipeline.task}.")
    texts = (
        [body["input"]] if isinstance(body.get("input"), str) else get_field(body, "input", list)
    )
    if not all(isinstance(text, str) for text in _validate_count(texts)):
        raise UserError("input must be a text or a list of texts. Token ids are not supported.")
    encoding = get_field(body, "encoding_format", str, "float")
    if encoding not in ("float", "base64"):
        raise UserError(f"encoding_format must be float or base64, got {encoding!r}.")
    answers = model.predict(texts)
    vectors = np.array([answer.values for answer in answers], "<f4")
    width = get_field(body, "dimensions", int, vectors.shape[1])
    if not 0 < width <= vectors.shape[1]:
        raise UserError(f"dimensions must be in [1, {vectors.shape[1]}], got {width}.")
    if width < vectors.shape[1]:
        vectors = vectors[:, :width] / np.linalg.norm(vectors[:, :width], axis=1, keepdims=True)
    embeddings = vectors if encoding == "float" else [base64.b64encode(x).decode() for x in vectors]
    token_count = sum(answer.token_count for answer in answers)
    return {
        "object": "list",
        "model": model.name,
        "data": [
            {"object": "embedding", "index": index, "embedding": embedding}
            for index, embedding in enumerate(embeddings)
        ],
        "usage": {"prompt_tokens": token_count, "total_tokens": token_count},
    }


def _validate_count[T: list[Any]](items: T) -> T:
    if not items:
        raise UserError("The request has no inputs.")
    require_within(len(items), MAX_INPUT_COUNT, "The request", "inputs")
    return items


def _decode_input(item: Any, kind: str, index: int) -> RawInput:
    """Decode an image or a recording from base64. A path or a URL is never opened."""
    if kind not in ("images", "audio") or not isinstance(item, str):
        return item  # type: ignore[no-any-return]
    try:
        content = base64.b64decode(item.rpartition(";base64,")[2], validate=True)
    except (binascii.Error, ValueError) as error:
        raise UserError(f"Input {index} must be a file in base64, got {item[:40]!r}.") from error
    return decode_image(content, f"input {index}") if kind == "images" else content
