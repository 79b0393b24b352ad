"""The HTTP routes: the Open Inference Protocol (KServe v2), pipelines, embeddings and metrics.

Inference evicts the interpreter's code from the caches on each request. Flask's contexts and hooks
would then dominate the overhead, so this is plain werkzeug.
"""

import importlib.metadata
import json
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from wsgiref.types import StartResponse, WSGIEnvironment

import numpy as np
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from werkzeug import Request
from werkzeug.exceptions import (
    HTTPException,
    NotFound,
    RequestEntityTooLarge,
    UnsupportedMediaType,
)
from werkzeug.http import HTTP_STATUS_CODES
from werkzeug.routing import Map, Rule

from billhook.errors import LimitError, UserError
from billhook.inference_server.metrics import ServerMetrics
from billhook.inference_server.model import VERSION, HostedModel
from billhook.inference_server.predictions import create_embeddings, run_prediction
from billhook.inference_server.protocol import (
    decode_request,
    encode_response,
    get_field,
    parse_json,
)
from billhook.limits import GIB
from billhook.store.limits import ServerLimits
from billhook.web.security import SECURITY_HEADERS, RequestValidator

HEADER_LENGTH = "Inference-Header-Content-Length"

MAX_REQUEST_BYTES = GIB
"""Below the workbench's limit on uploads, because a request is held in memory."""

CHUNK_BYTES = 1 << 20
"""cheroot copies all unsent bytes at each send, which is quadratic in a large response."""

MODEL_PATHS = ("/v2/models/<name>", "/v2/models/<name>/versions/<version>")
ROUTES = Map(
    [
        Rule("/metrics", endpoint="metrics", methods=["GET"]),
        Rule("/v1/embeddings", endpoint="embeddings", methods=["POST"]),
        Rule("/v1/models", endpoint="models", methods=["GET"]),
        Rule("/v2", endpoint="server", methods=["GET"]),
        Rule("/v2/health/<any(live, ready):state>", endpoint="health", methods=["GET"]),
        *(Rule(path, endpoint="model", methods=["GET"]) for path in MODEL_PATHS),
        *(Rule(f"{path}/ready", endpoint="ready", methods=["GET"]) for path in MODEL_PATHS),
        *(Rule(f"{path}/infer", endpoint="infer", methods=["POST"]) for path in MODEL_PATHS),
        *(Rule(f"{path}/predict", endpoint="predict", methods=["POST"]) for path in MODEL_PATHS),
    ],
    merge_slashes=False,
).bind("")


@dataclass(frozen=True)
class _Response:
    body: bytes
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class InferenceApp:
    """The WSGI application that serves `models` to clients that present `token`."""

    def __init__(
        self,
        models: Sequence[HostedModel],
        metrics: ServerMetrics,
        token: str,
        host_names: Iterable[str] = (),
    ) -> None:
        self._models = {model.name: model for model in models}
        self._metrics = metrics
        self._validator = RequestValidator(token, host_names)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        request, start_time = Request(environ), time.perf_counter()
        labels = {"model": "", "route": ""}
        try:
            response = self._dispatch(request, labels)
        except UserError as error:
            response = _make_error(
                request, str(error), 413 if isinstance(error, LimitError) else 400
            )
        except HTTPException as error:
            response = _make_error(request, str(error.description), error.code or 500)
            response.headers.update(
                header for header in error.get_headers() if header[0] != "Content-Type"
            )
        except Exception:
            logging.getLogger(__name__).exception("A request failed.")
            response = _make_error(
                request, "The request failed. The server's log has the cause.", 500
            )
        self._metrics.requests.labels(*labels.values(), response.status).inc()
        self._metrics.request_seconds.labels(**labels).observe(time.perf_counter() - start_time)
        size = len(response.body)
        headers = {"Content-Type": "application/json", "Content-Length": str(size)}
        headers |= {**SECURITY_HEADERS, "Cache-Control": "no-store", **response.headers}
        status_line = f"{response.status} {HTTP_STATUS_CODES[response.status]}"
        start_response(status_line, list(headers.items()))
        offsets = () if request.method == "HEAD" else range(0, size, CHUNK_BYTES)
        return [response.body[offset : offset + CHUNK_BYTES] for offset in offsets]

    def _dispatch(self, request: Request, labels: dict[str, str]) -> _Response:
        """Handle `request`, and record its route and model in the metrics' `labels`."""
        # A load balancer's health checks carry no token, and reveal nothing about the models.
        self._validator.check(request, is_public=request.path.startswith("/v2/health/"))
        route, arguments = ROUTES.match(request.path, request.method)
        labels["route"] = route
        match route:
            case "health":
                return _make_json({arguments["state"]: True})
            case "server":
                version, extensions = importlib.metadata.version("billhook"), ["binary_tensor_data"]
                return _make_json(
                    {"name": "billhook", "version": version, "extensions": extensions}
                )
            case "metrics":
                content_type = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
                return _Response(generate_latest(self._metrics.registry), headers=content_type)
            case "models":
                entry = {"object": "model", "created": 0, "owned_by": "billhook"}
                entries = [entry | {"id": name} for name in self._models]
                return _make_json({"object": "list", "data": entries})
            case "embeddings":
                body = parse_json(_read_body(request)[0])
                labels["model"] = self._find_model(get_field(body, "model", str)).name
                return _make_json(create_embeddings(self._models[labels["model"]], body))
        model = self._find_model(arguments["name"], arguments.get("version", VERSION))
        labels["model"] = model.name
        match route:
            case "infer":
                return _run_inference(model, request)
            case "predict":
                return _make_json(run_prediction(model, parse_json(_read_body(request)[0])))
            case "ready":
                return _make_json({"name": model.name, "ready": True})
        return _make_json(model.metadata)

    def _find_model(self, name: str, version: str = VERSION) -> HostedModel:
        if name not in self._models or version != VERSION:
            raise NotFound(
                f"Version {version} of {name} is not hosted. "
                f"This server has version {VERSION} of {', '.join(self._models)}."
            )
        return self._models[name]


def _run_inference(model: HostedModel, request: Request) -> _Response:
    output_names = model.engine.output_names
    decoded = decode_request(*_read_body(request), output_names)
    start_time = time.perf_counter()
    results = dict(zip(output_names, model.run_tensors(decoded.feed), strict=True))
    metadata = {
        "model_name": model.name,
        "model_version": VERSION,
        "parameters": {"engine_ms": 1000 * (time.perf_counter() - start_time)},
    }
    header, tensors = encode_response(decoded, results, metadata)
    if not tensors:
        return _Response(header)
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(header))}
    return _Response(b"".join([header, *tensors]), headers=headers)


def _make_json(content: object, status: int = 200) -> _Response:
    try:
        text = json.dumps(content, allow_nan=False, default=np.ndarray.tolist)
    except ValueError as error:
        raise UserError("The output has NaN or infinity, which JSON cannot represent.") from error
    return _Response(text.encode(), status)


def _make_error(request: Request, message: str, status: int) -> _Response:
    if request.path.startswith("/v1/"):
        kind = "invalid_request_error" if status < 500 else "server_error"
        return _make_json({"error": {"message": message, "type": kind}}, status)
    return _make_json({"error": message}, status)


def _read_body(request: Request) -> tuple[bytes, memoryview]:
    """Return the request's JSON header, and the binary tensors after it."""
    if request.content_encoding not in (None, "identity"):
        raise UnsupportedMediaType(f"Content-Encoding {request.content_encoding} is unsupported.")
    request.max_content_length = MAX_REQUEST_BYTES
    try:
        body = request.get_data(cache=False)
    except RequestEntityTooLarge as error:
        raise LimitError(f"A request may have at most {MAX_REQUEST_BYTES:,} bytes.") from error
    length = request.headers.get(HEADER_LENGTH, len(body), type=int)
    if not 0 <= length <= len(body):
        raise UserError(f"{HEADER_LENGTH} is {length}, but the body has {len(body)} bytes.")
    if length > ServerLimits.json_bytes:
        raise LimitError(
            f"The request has {length:,} bytes of JSON; the limit is {ServerLimits.json_bytes:,}. "
            "Send the tensors in binary, or fewer samples."
        )
    return body[:length], memoryview(body)[length:]
