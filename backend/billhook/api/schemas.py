"""Schema fields that the resources share, and the parser of request bodies."""

import json
from collections.abc import Callable
from typing import Any, Protocol

import flask_smorest
from flask import Request
from marshmallow import fields, missing, validate
from webargs.flaskparser import FlaskParser
from werkzeug.exceptions import BadRequest

from billhook.documents import get_schema_class


class DocumentField(fields.Nested):
    """A document that is already JSON. It is passed through, which keeps large responses fast."""

    def __init__(self, cls: type, attribute: str | None = None, *, nullable: bool = False) -> None:
        super().__init__(
            get_schema_class(cls),
            attribute=attribute,
            required=True,
            allow_none=nullable,
            dump_default=None,
        )

    def _serialize(self, document: Any, /, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        return document


def make_document_field(cls: type, name: str) -> DocumentField:
    """Return the field for an item's document called `name`, null until a job has stored it."""
    return DocumentField(cls, f"documents.{name}.body", nullable=True)


def make_string_field(attribute: str | None = None) -> fields.String:
    """Return a required response field that reads `attribute`, or else its own name."""
    return fields.String(required=True, attribute=attribute)


def make_nullable_string_field(attribute: str | None = None) -> fields.String:
    """Return a response field that is null if `attribute` is None or missing."""
    return fields.String(required=True, allow_none=True, attribute=attribute, dump_default=None)


def make_name_field(*, required: bool = False) -> fields.String:
    """Return the request field for the name of a project, an item or a plan."""
    not_blank = validate.Regexp(r"\s*\S", error="Must not be blank.")
    return fields.String(required=required, validate=[validate.Length(1, 200), not_blank])


def make_notes_field() -> fields.String:
    """Return the request field for free text."""
    return fields.String(validate=validate.Length(max=20_000))


def parse_json(content: str | bytes, subject: str) -> Any:
    """Parse `content`, or raise `BadRequest` with a message that starts with `subject`."""
    try:
        value = json.loads(content)
        json.dumps(value, ensure_ascii=False).encode()  # An unpaired surrogate cannot be stored.
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{subject} is not valid JSON: {error}") from error
    return value


class _Parser(FlaskParser):
    def _raw_load_json(self, req: Request) -> Any:
        """Ignore Content-Type, or the body of `curl -d` would be silently dropped."""
        body = req.get_data()
        return parse_json(body, "The body") if body else missing


class _Decorator(Protocol):
    def __call__[View](self, view: View) -> View: ...


class Blueprint(flask_smorest.Blueprint):  # type: ignore[misc]
    """A group of routes below /api, with typed decorators."""

    ARGUMENTS_PARSER = _Parser()

    # flask-smorest has no type annotations.
    get: Callable[..., _Decorator]
    post: Callable[..., _Decorator]
    put: Callable[..., _Decorator]
    patch: Callable[..., _Decorator]
    delete: Callable[..., _Decorator]
    arguments: Callable[..., _Decorator]
    response: Callable[..., _Decorator]
    doc: Callable[..., _Decorator]

    def __init__(self, name: str, description: str) -> None:
        super().__init__(name, __name__, url_prefix="/api", description=description)
