"""Convert every exception to one JSON error shape."""

from http import HTTPStatus
from typing import Any

from flask import Flask, Response, jsonify, request
from marshmallow import Schema, fields
from sqlalchemy.exc import OperationalError
from werkzeug.exceptions import HTTPException

from billhook.documents import format_validation_errors
from billhook.errors import FieldError, LimitError, UserError
from billhook.jobs.queue import ConflictError, QueueFullError
from billhook.planning.goal import UnreachableGoalError
from billhook.recipes.builder import UnknownNamesError
from billhook.store.files import DISK_FULL_ERRNOS, DiskFullError

STATUS_CODES: dict[type[UserError], int] = {
    UserError: 422,
    LimitError: 413,
    ConflictError: 409,
    UnknownNamesError: 409,
    QueueFullError: 429,
    DiskFullError: 507,
}


class ErrorSchema(Schema):
    code = fields.Integer(required=True)
    status = fields.String(required=True)
    message = fields.String(required=True, metadata={"description": "The cause, for people"})
    errors = fields.Dict(metadata={"description": "Messages by location and field"})
    best = fields.Float(metadata={"description": "For an unreachable goal, the best value"})


def install_error_handlers(app: Flask) -> None:
    """Register the handlers that produce `ErrorSchema` responses."""
    app.register_error_handler(HTTPException, _handle_http_error)
    app.register_error_handler(UserError, _handle_user_error)
    app.register_error_handler(OSError, _handle_storage_error)
    app.register_error_handler(OperationalError, _handle_storage_error)


def _make_response(code: int, message: str, **details: Any) -> Response:
    response = jsonify(code=code, status=HTTPStatus(code).phrase, message=message, **details)
    response.status_code = code
    return response


def _handle_http_error(error: HTTPException) -> Response:
    assert error.code
    if errors := getattr(error, "data", {}).get("messages"):
        sentences = format_validation_errors(list(errors.values()))  # Without the location.
        message = " ".join(text if ": " in text else f"The body: {text}" for text in sentences)
        response = _make_response(error.code, message, errors=errors)
    else:
        response = _make_response(error.code, error.description or error.name)
    response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
    return response


def _handle_user_error(error: UserError) -> Response:
    code = next(STATUS_CODES[cls] for cls in type(error).__mro__ if cls in STATUS_CODES)
    details: dict[str, Any] = {}
    if isinstance(error, FieldError):
        errors: Any = [str(error)]
        location = "query" if request.method == "GET" else "json"
        for key in reversed([location, *error.field.split(".")]):
            errors = {key: errors}
        details["errors"] = errors
    if isinstance(error, UnreachableGoalError):
        details["best"] = error.best.value
    return _make_response(code, str(error), **details)


def _handle_storage_error(error: OSError | OperationalError) -> Response:
    if isinstance(error, OperationalError):
        return _make_response(
            507, f"Nothing was changed, because the database failed: {error.orig}."
        )
    if error.errno in DISK_FULL_ERRNOS:
        return _make_response(507, "The server's disk is full, and nothing was stored.")
    raise error
