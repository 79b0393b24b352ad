"""Find a model's external data files without parsing it, which only a job's subprocess does."""

import mmap
import os
import re
from pathlib import Path

# A serialized StringStringEntryProto with the key "location", up to its value's varint length.
_LOCATION_ENTRY = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def find_external_data(model_path: Path) -> set[Path]:
    """Return the paths that the ONNX file names as external data, whether or not they exist."""
    if not model_path.stat().st_size:
        return set()
    locations = set()
    with (
        model_path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        for entry in _LOCATION_ENTRY.finditer(content):
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(entry[1]))
            locations.add(content[entry.end() : entry.end() + length].decode(errors="replace"))
    return {Path(os.path.normpath(model_path.parent / location)) for location in locations}
