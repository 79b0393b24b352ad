"""Multipart uploads, streamed to disk under the client's own file names."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from flask import request
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge
from werkzeug.sansio import multipart

from billhook.api.context import close_read_session, get_read_session, get_server
from billhook.errors import LimitError, UserError
from billhook.jobs.queue import check_queue_capacity
from billhook.limits import require_within
from billhook.store.files import create_file, list_files

CHUNK_BYTES = 1 << 18
MAX_FIELD_BYTES = 1 << 20


@dataclass(frozen=True)
class Upload:
    """The files of a request in a scratch directory, and its text fields."""

    directory: Path
    fields: dict[str, str]

    def get_single_file(self) -> Path:
        """Return the path of the only file, or raise `UserError`."""
        files = list_files(self.directory)
        if len(files) != 1:
            raise UserError(f"Expected one file, got {len(files)}.")
        return self.directory / files[0].name


def describe_upload_body(**text_fields: str) -> dict[str, Any]:
    """Return the OpenAPI request body of an upload. `text_fields` has descriptions by name."""
    files = {"type": "array", "minItems": 1, "items": {"type": "string", "format": "binary"}}
    others = {
        name: {"type": "string", "description": description, "default": ""}
        for name, description in text_fields.items()
    }
    schema = {"type": "object", "required": ["files"], "properties": {"files": files, **others}}
    return {"required": True, "content": {"multipart/form-data": {"schema": schema}}}


@contextlib.contextmanager
def receive_upload(max_bytes: int | None = None) -> Iterator[Upload]:
    """Store the request's files. Limits are checked before the body is read, where possible."""
    store, limits = get_server().store, get_server().limits
    max_bytes = max_bytes or limits.upload_bytes
    boundary = request.mimetype_params.get("boundary")
    if request.mimetype != "multipart/form-data" or not boundary:
        raise UserError("Send the files as multipart/form-data, in a field named 'files'.")
    require_within(request.content_length or 0, max_bytes, "The upload", "bytes")
    store.files.check_free_space(request.content_length or 0)
    check_queue_capacity(get_read_session(), limits)
    close_read_session()
    get_server().scheduler.prepare_next_job()
    request.max_content_length = max_bytes
    with store.files.create_temporary_directory() as directory:
        try:
            fields = _store_parts(_read_events(boundary), directory, limits.upload_files)
        except RequestEntityTooLarge:
            raise LimitError(f"The upload exceeds the limit of {max_bytes:,} bytes.") from None
        if not any(directory.iterdir()):
            raise UserError("The upload has no file. Send files in a field named 'files'.")
        yield Upload(directory, fields)


def _read_events(boundary: str) -> Iterator[multipart.Event]:
    decoder = multipart.MultipartDecoder(boundary.encode(), max_form_memory_size=MAX_FIELD_BYTES)
    try:
        while not isinstance(event := decoder.next_event(), multipart.Epilogue):
            if isinstance(event, multipart.NeedData):
                decoder.receive_data(request.stream.read(CHUNK_BYTES) or None)
            else:
                yield event
    except (ValueError, OSError) as error:
        raise BadRequest(f"The upload is malformed or truncated: {error}") from error


def _store_parts(
    events: Iterator[multipart.Event], directory: Path, max_parts: int
) -> dict[str, str]:
    fields: dict[str, bytearray] = {}
    part_count = 0
    target: IO[bytes] | bytearray = bytearray()
    with contextlib.ExitStack() as open_file:
        for event in events:
            if isinstance(event, multipart.File | multipart.Field):
                open_file.close()
                if (part_count := part_count + 1) > max_parts:
                    raise LimitError(
                        f"The limit is {max_parts:,} files. Send them as one zip file."
                    )
                if isinstance(event, multipart.File):
                    target = open_file.enter_context(
                        create_file(directory, event.filename).open("wb")
                    )
                else:
                    target = fields[event.name] = bytearray()
            elif isinstance(event, multipart.Data):
                if isinstance(target, bytearray):
                    target += event.data
                    size = sum(len(name or "") + len(value) + 64 for name, value in fields.items())
                    require_within(size, MAX_FIELD_BYTES, "The upload's text", "bytes")
                else:
                    target.write(event.data)
    return {name: value.decode(errors="replace") for name, value in fields.items()}
