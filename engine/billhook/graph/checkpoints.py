"""Read a PyTorch model's parameters from a safetensors file or a list of names and shapes."""

import json
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from billhook.errors import UserError
from billhook.limits import require_within

MAX_LIST_BYTES = 8 * 2**20
MAX_PARAMETERS = 100_000

# A leading submatrix of this size distinguishes trained weights.
SIGNATURE_ROWS, SIGNATURE_COLUMNS = 16, 256
MIN_COSINE_SIMILARITY = 0.98

Shape = tuple[int, ...]

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl")
LIST_FORMATS = 'one "fc.weight 10,512" a line, or JSON such as {"fc.weight": [10, 512]}'
LIST_LINE = re.compile(
    r"(?P<name>[\w.\-]+)[\s,;:]+(?:torch\.Size)?[(\[]*(?P<sizes>\d+(?:[\s,;x]+\d+)*|(?<=[(\[]))"
    r",?[)\]]*"
)
"""A name, then sizes as in `10,512`, `10x512`, `(10, 512)` or `torch.Size([10, 512])`."""


class ParameterCheckpoint:
    """The names and shapes of parameters and, from a safetensors file, their values."""

    def __init__(self, shapes: dict[str, Shape], values: Any = None) -> None:
        require_within(len(shapes), MAX_PARAMETERS, "The checkpoint", "parameters")
        self.shapes = shapes
        self.values = values  # An open safetensors file.
        self._signatures: dict[str, list[np.ndarray]] = {}
        self._names_by_shape: dict[Shape, list[str]] = {}
        for name, shape in shapes.items():
            self._names_by_shape.setdefault(_make_shape_key(shape), []).append(name)

    def find_by_shape(self, shape: Shape) -> list[str]:
        """Return the parameters that have `shape` or, if it is a matrix's, its transpose."""
        return self._names_by_shape.get(_make_shape_key(shape), [])

    def find_by_name(self, name: str, shape: Shape) -> str | None:
        """Return the one parameter of `shape` named `name`, ignoring wrappers and containers."""
        candidates = self.find_by_shape(shape)
        if name in candidates:
            return name
        for is_related in (_has_suffix, _has_subsequence):
            matches = [
                candidate
                for candidate in candidates
                if is_related(candidate, name) or is_related(name, candidate)
            ]
            if matches:
                return matches[0] if len(matches) == 1 else None
        return None

    def find_by_values(
        self, matrix: np.ndarray, shape: Shape, excluded_names: Container[str]
    ) -> str | None:
        """Return the one parameter whose rows are parallel to the rows of `matrix`.

        Cosine similarity ignores the scales of a folded batch normalization.
        """
        expected = _compute_signature(matrix)
        is_nonzero = expected.any(axis=1)
        matches = {
            name
            for name in self.find_by_shape(shape)
            if name not in excluded_names and is_nonzero.any()
            for signature in self._get_signatures(name)
            if signature.shape == expected.shape
            and np.abs(np.vecdot(signature, expected))[is_nonzero].mean() > MIN_COSINE_SIMILARITY
        }
        return matches.pop() if len(matches) == 1 else None

    def _get_signatures(self, name: str) -> list[np.ndarray]:
        if name not in self._signatures:
            try:
                array = self.values.get_tensor(name)
            except SafetensorError, TypeError, AttributeError:
                return []  # A type that numpy lacks, such as float8.
            # Some modules store [inputs, outputs].
            layouts = [array, array.swapaxes(0, 1)] if array.ndim > 1 else [array[None]]
            leading_rows = (layout[:SIGNATURE_ROWS] for layout in layouts)
            self._signatures[name] = [
                _compute_signature(rows.reshape(len(rows), -1)) for rows in leading_rows
            ]
        return self._signatures[name]


def read_checkpoint(path: Path) -> ParameterCheckpoint:
    """Read a .safetensors file, or a list in one of the `LIST_FORMATS`."""
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise UserError(
            f"{path.name} is a pickle, which can run code when it is read. Save the weights with "
            f"safetensors.torch.save_model, or list the parameters: {LIST_FORMATS}."
        )
    try:
        if path.suffix.lower() == ".safetensors":
            file: Any = safe_open(path, framework="numpy")
            names = file.keys()
            return ParameterCheckpoint(
                {name: tuple(file.get_slice(name).get_shape()) for name in names}, file
            )
        require_within(path.stat().st_size, MAX_LIST_BYTES, path.name, "bytes")
        text = path.read_text(encoding="utf-8-sig").strip()
        is_json = path.suffix.lower() == ".json" or text.startswith(("{", "["))
        shapes = _parse_json(text) if is_json else _parse_lines(text)
    except UserError:
        raise
    except (SafetensorError, OSError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"Cannot read parameter names from {path.name}: {error}.") from error
    if not shapes:
        raise UserError(f"{path.name} lists no parameter with its shape. Expected {LIST_FORMATS}.")
    return ParameterCheckpoint(shapes)


def _parse_json(text: str) -> dict[str, Shape]:
    document = json.loads(text)
    shapes = {}
    for entry in document.items() if isinstance(document, dict) else document:
        match entry:
            case [str(name), [*sizes] | {"shape": [*sizes]}] | {
                "name": str(name),
                "shape": [*sizes],
            } if all(isinstance(size, int) for size in sizes):
                shapes[name] = tuple(sizes)
            case _:
                raise ValueError(f"{str(entry)[:80]} is not a name with a list of integers")
    return shapes


def _parse_lines(text: str) -> dict[str, Shape]:
    """Parse one `LIST_LINE` on each line. Quotes, and a header without digits, are ignored."""
    shapes = {}
    for line_number, line in enumerate(text.replace('"', "").splitlines(), 1):
        if match := LIST_LINE.fullmatch(line.strip(" \t,;")):
            shapes[match["name"]] = tuple(map(int, re.findall(r"\d+", match["sizes"])))
        elif line.strip() and (shapes or re.search(r"\d", line)):
            raise ValueError(f"line {line_number} is {line[:80]!r}; expected {LIST_FORMATS}")
    return shapes


def _make_shape_key(shape: Shape) -> Shape:
    return tuple(sorted(shape)) if len(shape) == 2 else shape


def _has_suffix(name: str, suffix: str) -> bool:
    return name.endswith(f".{suffix}")


def _has_subsequence(name: str, subsequence: str) -> bool:
    """The TorchScript exporter omits containers such as a ModuleDict from a node's path."""
    parts = iter(name.split("."))
    return all(part in parts for part in subsequence.split("."))


def _compute_signature(matrix: np.ndarray) -> np.ndarray:
    """Return the leading submatrix, with rows of unit length."""
    rows = matrix[:SIGNATURE_ROWS, :SIGNATURE_COLUMNS].astype(np.float64)
    unit_rows: np.ndarray = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return unit_rows
