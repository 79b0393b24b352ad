"""This server: its CPU, engines, limits and workers."""

import importlib.metadata
from typing import Any

from marshmallow import Schema, fields

from billhook import limits as engine_limits
from billhook.api.context import get_server
from billhook.api.schemas import Blueprint, make_string_field
from billhook.api.validation import EXTRA_MODULES, is_extra_installed
from billhook.documents import get_schema_class
from billhook.hardware import CpuArchitecture
from billhook.schemas.benchmark import EngineInfo

blueprint = Blueprint("system", "This server")

VERSION = importlib.metadata.version("billhook")


class ExtrasSchema(Schema):
    """Which optional dependencies are installed."""

    compile = fields.Boolean(required=True)
    export = fields.Boolean(required=True)


class SystemSchema(Schema):
    version = make_string_field()
    cpu = fields.Nested(get_schema_class(CpuArchitecture), required=True)
    engines = fields.List(fields.Nested(get_schema_class(EngineInfo)), required=True)
    limits = fields.Dict(fields.String(), fields.Float(), required=True)
    cluster = fields.Boolean(required=True)
    extras = fields.Nested(ExtrasSchema, required=True)


class WorkerSchema(Schema):
    name = make_string_field()
    cpu = fields.Nested(get_schema_class(CpuArchitecture), required=True)
    busy = fields.Boolean(required=True)


@blueprint.get("/system")
@blueprint.response(200, SystemSchema)
def get_system() -> dict[str, Any]:
    """Get the version, the CPU, the engines and the limits"""
    machine = get_server().scheduler.local_worker.describe_machine()
    return {
        "version": VERSION,
        "cpu": machine.cpu,
        "engines": machine.engines,
        "limits": {
            **{name: value for name, value in vars(get_server().limits).items() if value},
            "model_nodes": engine_limits.MAX_NODES,
            "model_nesting": engine_limits.MAX_NESTING,
            "tensor_bytes": engine_limits.MAX_TENSOR_BYTES,
        },
        "cluster": get_server().scheduler.pool is not None,
        "extras": {name: is_extra_installed(name) for name in EXTRA_MODULES},
    }


@blueprint.get("/workers")
@blueprint.response(200, WorkerSchema(many=True))
def list_workers() -> list[dict[str, Any]]:
    """List the machines that run jobs"""
    scheduler = get_server().scheduler
    return [
        {"name": worker.name, "cpu": worker.cpu, "busy": scheduler.is_busy(worker)}
        for worker in scheduler.list_workers()
    ]
