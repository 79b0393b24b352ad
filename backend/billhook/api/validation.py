"""Reject a request that cannot succeed on this server or for this model, before it is queued."""

import importlib.util
from collections.abc import Iterable

from billhook.api.context import get_server
from billhook.errors import FieldError, UserError
from billhook.jobs.tasks import Shapes
from billhook.optimizing.requests import InputDimensions, validate_target
from billhook.planning.target import OptimizationTarget
from billhook.store.tables import Item

ENGINES = ("billhook", "onnxruntime", "openvino")
EXTRA_MODULES = {
    "compile": ("ziglang",),
    "export": ("torch", "transformers", "sentence_transformers", "timm"),
}


def is_extra_installed(name: str) -> bool:
    """Return whether the server has the packages of the extra `name`, without importing them."""
    return all(map(importlib.util.find_spec, EXTRA_MODULES[name]))


def require_extra(name: str) -> None:
    """Raise `UserError` with the install command unless the server has the extra `name`."""
    if not is_extra_installed(name):
        raise UserError(
            f'The server cannot {name} models. Install the extra: pip install "billhook[{name}]"'
        )


def count_worker_cores(worker_name: str | None) -> int | None:
    """Return the cores of the named worker or else of the largest, or None without workers."""
    workers = get_server().scheduler.list_workers()
    candidates = [worker for worker in workers if not worker_name or worker.name == worker_name]
    if worker_name and not candidates:
        names = ", ".join(worker.name for worker in workers)
        raise FieldError("worker", f"There is no worker {worker_name}. There are: {names}.")
    return max((worker.core_count for worker in candidates), default=None)


def get_input_dimensions(model: Item) -> InputDimensions | None:
    """Return the declared dimensions of the model's inputs, or None until it has been read."""
    if "summary" not in model.documents:
        return None
    return {
        port["name"]: None
        if port["declared"] is None
        else [int(size) if size.isdecimal() else size for size in port["declared"]]
        for port in model.documents["summary"].body["inputs"]
    }


def validate_shapes(model: Item, shapes: Shapes) -> None:
    """Check the names, ranks and fixed sizes of `shapes` against the model's inputs."""
    if not shapes:
        return
    dimensions = get_input_dimensions(model)
    validate_target(OptimizationTarget(shapes), None, dimensions)
    for name, shape in shapes.items():
        if min(shape, default=0) < 0:
            raise FieldError("shapes", f"The sizes of {name} must not be negative: {list(shape)}.")
        declared = (dimensions or {}).get(name) or ()
        if any(
            isinstance(fixed, int) and fixed != size
            for fixed, size in zip(declared, shape, strict=False)
        ):
            sizes = ", ".join(map(str, declared))
            raise FieldError(
                "shapes",
                f"The input {name} is declared as [{sizes}], so it cannot be {list(shape)}.",
            )


def validate_cores(core_counts: Iterable[int | None], worker_name: str | None) -> None:
    """Check that the worker exists and has each of `core_counts`."""
    available_cores = count_worker_cores(worker_name)
    for core_count in core_counts:
        validate_target(OptimizationTarget(cores=core_count), available_cores)


def validate_engine(field: str, engine: str) -> None:
    """Check an engine's name and, without a cluster, that it is installed."""
    name = engine.partition(":")[0].lower()
    if name not in ENGINES:
        raise FieldError(field, f"There is no engine {engine}. There are: {', '.join(ENGINES)}.")
    is_local = get_server().scheduler.pool is None
    if is_local and name == "openvino" and not importlib.util.find_spec("openvino"):
        raise FieldError(field, "OpenVINO is not installed on the server. Choose another engine.")
