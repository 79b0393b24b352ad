"""Streamed file downloads."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flask import Response

from billhook.api.context import get_server
from billhook.store.files import list_files
from billhook.store.store import Store

CHUNK_BYTES = 1 << 20
MAX_NAME_PART_LENGTH = 60

ZipMembers = Iterable[tuple[str, Iterable[bytes]]]
"""Each member's name and its chunks."""


def describe_download(*content_types: str) -> dict[str, Any]:
    """Return the OpenAPI responses of a download."""
    binary = {"type": "string", "format": "binary"}
    content = {
        name: {"schema": {"type": "object"} if name == "application/json" else binary}
        for name in content_types
    }
    return {"200": {"description": "The file", "content": content}}


def make_file_stem(project_name: str, name: str, index: int = 1) -> str:
    """Join the names and any `index` above 1 with hyphens, which also replace punctuation."""
    parts = (re.sub(r"[^\w.]+", "-", text.lower()).strip("-.") for text in (project_name, name))
    unique_parts = dict.fromkeys(part[-MAX_NAME_PART_LENGTH:] for part in parts if part)
    return "-".join(unique_parts or ["model"]) + (f"-{index}" if index > 1 else "")


def make_download(content: str | Iterable[bytes], name: str, mimetype: str) -> Response:
    """Return a response that browsers save as the file `name`."""
    response = Response(content, mimetype=mimetype)
    name = re.sub(r"[/\\\x00-\x1f]", "_", name)
    ascii_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
    response.headers["Content-Disposition"] = (
        f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(name, safe='')}"
    )
    return response


def stream_file(path: Path) -> Iterator[bytes]:
    """Yield a file in chunks."""
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk


def list_bundle_members(store: Store, digest: str, prefix: str = "") -> ZipMembers:
    """Yield a bundle's files as zip members, named with `prefix`. The caller pins the bundle."""
    directory = store.files.get_directory(digest)
    for file in list_files(directory):
        yield prefix + file.name, stream_file(directory / file.name)


def stream_zip_of_bundles(digests: list[str]) -> Iterator[bytes]:
    """Return the chunks of a zip file with the files of all `digests`."""
    store = get_server().store  # The generator runs after the request context has ended.

    def list_members() -> ZipMembers:
        with store.pin_files(digests):
            for digest in digests:
                yield from list_bundle_members(store, digest)

    return stream_zip(list_members())


def stream_zip(members: ZipMembers) -> Iterator[bytes]:
    """Yield a zip file in chunks, without buffering it whole. It is not compressed, for speed."""
    buffer = _WriteBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, chunks in members:
            with archive.open(name, "w", force_zip64=True) as member:
                for chunk in chunks:
                    member.write(chunk)
                    yield buffer.drain()
    yield buffer.drain()


class _WriteBuffer(io.RawIOBase):
    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)
