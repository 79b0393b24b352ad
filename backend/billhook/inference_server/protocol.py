"""Inference requests and responses of the Open Inference Protocol, with binary tensors.

A body is a JSON header, optionally followed by raw little-endian tensors in the order in which
the header lists them. Each string in a BYTES tensor has its length in front, in four bytes.
"""

import json
import math
import reprlib
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from billhook.errors import UserError
from billhook.graph.inputs import Feed

DTYPES: dict[str, np.dtype] = {
    "BOOL": np.dtype(np.bool_),
    "BYTES": np.dtype(object),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}
STRING_LENGTH = struct.Struct("<I")
JSON_TYPE_NAMES: dict[type, str] = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


@dataclass(frozen=True)
class InferenceRequest:
    """A decoded request."""

    id: str
    feed: Feed
    outputs: dict[str, bool]
    """For each requested output, whether it is returned in binary."""


def get_datatype(dtype: np.dtype) -> str:
    """Return the protocol's name for `dtype`."""
    if dtype not in DATATYPES:
        raise UserError(f"The protocol cannot carry tensors of type {dtype.name}.")
    return DATATYPES[dtype]


def parse_json(content: bytes) -> Any:
    """Parse a request's JSON `content`."""
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The request is not valid JSON: {error}") from error


def decode_request(header: bytes, tensors: memoryview, output_names: list[str]) -> InferenceRequest:
    """Decode the JSON `header` and the binary `tensors` that follow it."""
    request = parse_json(header)
    feed, offset = {}, 0
    for entry in get_field(request, "inputs", list):
        name = get_field(entry, "name", str)
        if name in feed:
            raise UserError(f"The input {name} appears twice.")
        size = _get_parameter(entry, "binary_data_size", -1)
        feed[name] = _decode_tensor(entry, None if size < 0 else tensors[offset : offset + size])
        offset += max(size, 0)
    if offset != len(tensors):
        raise UserError(f"The inputs declare {offset} bytes of binary data, not {len(tensors)}.")

    binary = _get_parameter(request, "binary_data_output", False)
    requested = {}
    for entry in get_field(request, "outputs", list, []):
        name = get_field(entry, "name", str)
        if name not in output_names:
            raise UserError(f"There is no output {name}. The outputs: {', '.join(output_names)}.")
        if _get_parameter(entry, "classification", 0):
            raise UserError("The classification extension is not supported.")
        requested[name] = _get_parameter(entry, "binary_data", binary)
    request_id = get_field(request, "id", str, "")
    return InferenceRequest(request_id, feed, requested or dict.fromkeys(output_names, binary))


def get_field[T](entry: object, key: str, cls: type[T], default: T | None = None) -> T:
    """Return `entry[key]` as a `cls`. A schema library would add 20% to a request's overhead."""
    if not isinstance(entry, dict):
        raise UserError(f"Expected an object with '{key}', got {reprlib.repr(entry)}.")
    value = default if entry.get(key) is None else entry[key]
    if type(value) is not cls:
        raise UserError(
            f"In the request, '{key}' must be {JSON_TYPE_NAMES[cls]}, got {reprlib.repr(value)}."
        )
    return value


def _get_parameter[T](entry: object, key: str, default: T) -> T:
    return get_field(get_field(entry, "parameters", dict, {}), key, type(default), default)


def encode_response(
    request: InferenceRequest, results: Mapping[str, np.ndarray], metadata: Mapping[str, object]
) -> tuple[bytes, list[bytes]]:
    """Return the JSON header, which starts with `metadata`, and the binary tensors."""
    entries, chunks = [], []
    for name, binary in request.outputs.items():
        array = results[name]
        entry: dict[str, Any] = {
            "name": name,
            "datatype": get_datatype(array.dtype),
            "shape": array.shape,
        }
        if binary:
            chunks.append(_encode_strings(array) if array.dtype.kind == "O" else array.tobytes())
            entry["parameters"] = {"binary_data_size": len(chunks[-1])}
        elif array.dtype.kind == "f" and not np.isfinite(array).all():
            raise UserError(
                f"The output {name} contains NaN or infinity, which JSON cannot represent. Request "
                'it in binary, with "parameters": {"binary_data_output": true}.'
            )
        else:
            entry["data"] = array.reshape(-1).tolist()
        entries.append(entry)
    id_field = {"id": request.id} if request.id else {}
    return json.dumps({**metadata, **id_field, "outputs": entries}).encode(), chunks


def _decode_tensor(entry: Mapping[str, Any], raw: memoryview | None) -> np.ndarray:
    name = entry["name"]
    datatype, shape = get_field(entry, "datatype", str), get_field(entry, "shape", list)
    if datatype not in DTYPES:
        raise UserError(
            f"The datatype of {name} must be one of {', '.join(DTYPES)}, got {datatype}."
        )
    if not all(type(size) is int and size >= 0 for size in shape):
        raise UserError(
            f"The shape of {name} must be non-negative integers, got {reprlib.repr(shape)}."
        )
    dtype = DTYPES[datatype]
    if raw is None and "data" not in entry:
        raise UserError(f"The input {name} has neither data nor a binary_data_size.")
    try:
        if raw is None:
            array = _decode_json(entry["data"], dtype)
        elif dtype.kind == "O":
            array = _decode_strings(raw)
        else:
            # The copy aligns it. As bytes, a bool could be other than 0 and 1.
            array = np.frombuffer(raw, np.uint8 if dtype == np.bool_ else dtype).astype(dtype)
        if array.size != math.prod(shape):
            raise ValueError(f"it has {array.size} values")
        return array.reshape(shape)
    except (ValueError, OverflowError, struct.error) as error:
        raise UserError(f"The input {name} is not {datatype} of shape {shape}: {error}.") from error


def _decode_json(data: object, dtype: np.dtype) -> np.ndarray:
    """numpy would turn "1" into 1.0 and 1.5 into 1, which hides a client's mistake."""
    if dtype.kind == "O":
        strings = np.array(data, object)
        if not all(isinstance(text, str) for text in strings.flat):
            raise ValueError("it has values that are not strings")
        return strings
    parsed = np.array(data)
    if parsed.dtype.kind not in "biuf":
        raise ValueError("it has values that are not numbers")
    with np.errstate(invalid="ignore", over="ignore"):
        array = parsed.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(array, parsed):
        raise ValueError("it has values that the type cannot represent")
    return array


def _decode_strings(raw: memoryview) -> np.ndarray:
    strings, end = [], 0
    while end < len(raw):
        start = end + STRING_LENGTH.size
        end = start + STRING_LENGTH.unpack_from(raw, end)[0]
        if end > len(raw):
            raise ValueError("its last string is truncated")
        strings.append(str(raw[start:end], "utf-8"))
    return np.array(strings, object)


def _encode_strings(array: np.ndarray) -> bytes:
    encoded = (text.encode() for text in array.flat)
    return b"".join(STRING_LENGTH.pack(len(text)) + text for text in encoded)
