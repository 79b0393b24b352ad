"""Frozen dataclasses as JSON. One schema serves files, the database and the REST API.

A JSON file carries `format_version`. A file without it is version 1.
"""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, cast

from marshmallow import Schema, ValidationError, fields, pre_load
from marshmallow_dataclass import class_schema

from billhook.errors import UserError

FORMAT_VERSION = 1
"""Increment it in any release whose files the previous release cannot read."""


class IntegerField(fields.Integer):
    """Rejects 1.5, which marshmallow would truncate to 1."""

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> int:
        if isinstance(value, float) and not value.is_integer():
            raise self.make_error("invalid")
        return super()._deserialize(value, *args, **kwargs)


class _DocumentSchema(Schema):
    TYPE_MAPPING: ClassVar = {int: IntegerField}  # type: ignore[misc]

    @pre_load
    def check_format_version(self, data: Any, **_: Any) -> Any:
        if not isinstance(data, dict) or "format_version" not in data:
            return data
        data = dict(data)
        version = data.pop("format_version")
        if type(version) is not int or version < 1:
            raise UserError(f"format_version must be a positive integer, got {version!r}.")
        if version > FORMAT_VERSION:
            raise UserError(
                f"The document has format_version {version}, from a newer release of Billhook; "
                f"this release reads up to {FORMAT_VERSION}. Upgrade Billhook."
            )
        return data


@functools.cache
def get_schema_class(cls: type) -> type[Schema]:
    """Return the marshmallow schema of the dataclass `cls`."""
    return class_schema(cls, _DocumentSchema)


@functools.cache
def _get_schema(cls: type) -> Schema:
    return get_schema_class(cls)()


def dump(document: object) -> dict[str, Any]:
    """Convert a dataclass to JSON-compatible data, without `format_version`."""
    cls: type = type(document)
    return cast(dict[str, Any], _get_schema(cls).dump(document))


def load[T](cls: type[T], data: Any) -> T:
    """Validate JSON-compatible `data` and convert it to a `cls`, or raise `UserError`."""
    try:
        return cast(T, _get_schema(cast(type, cls)).load(data))
    except ValidationError as error:
        details = " ".join(format_validation_errors(error.messages))
        raise UserError(f"This is not a valid {cls.__name__}. {details}") from error


def format_validation_errors(errors: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Flatten marshmallow's nested `errors` into sentences of the form `a.b: message`."""
    if isinstance(errors, dict):
        for key, nested in errors.items():
            yield from format_validation_errors(nested, (*path, str(key)))
    elif isinstance(errors, list):
        for nested in errors:
            yield from format_validation_errors(nested, path)
    else:
        location = ".".join(part for part in path if part != "_schema")
        yield f"{location}: {errors}" if location else str(errors)


def serialize(document: object) -> str:
    """Return the text of a JSON file that holds `document` and `format_version`."""
    data = {"format_version": FORMAT_VERSION, **dump(document)}
    return json.dumps(data, indent=1, allow_nan=False)


def write(document: object, path: Path) -> None:
    """Write `document` to the JSON file at `path`."""
    path.write_text(serialize(document), encoding="utf-8")


def read[T](kind: type[T], path: Path) -> T:
    """Read the JSON file at `path` as the dataclass `kind`, or raise `UserError`."""
    try:
        return load(kind, json.loads(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path.name}: {error}") from error
