"""Record the shape of every tensor during a real run.

ONNX's shape inference stops at vendor operators and computed Reshapes, and cannot know a loop's
trip count. ONNX Runtime's profiler records all of these, also in subgraphs, and retains no tensor.
"""

import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from billhook import limits
from billhook.errors import UserError
from billhook.graph.editing import replace_input_shapes
from billhook.graph.inputs import Shapes
from billhook.graph.ort_session import Session, make_unoptimized_options, open_session
from billhook.graph.tensors import has_data


@dataclass(frozen=True)
class ShapeTrace:
    """The shapes and types of a model's tensors at one set of input shapes."""

    shapes: Shapes
    """By tensor name. Sequences, and tensors in a branch that was not taken, may be missing."""
    dtypes: dict[str, np.dtype]
    calls: dict[str, int]
    """How often each node ran."""


def trace_model(model: ir.Model, feed: Mapping[str, np.ndarray]) -> ShapeTrace:
    """Run `model` once on `feed`, and return the shapes, types and call counts."""
    nodes = list(model.graph.all_nodes())
    shapes = {name: array.shape for name, array in feed.items()}
    inferred = infer_trace(model, shapes)
    for name, shape in inferred.shapes.items():
        size_bytes = math.prod(shape) * inferred.dtypes[name].itemsize
        limits.require_within(size_bytes, limits.MAX_TENSOR_BYTES, f"The tensor {name}", "bytes")

    dtypes = {}
    call_counts: Counter[ir.Node] = Counter()
    for index, record in _profile_calls(model, feed):
        node = nodes[index]
        call_counts[node] += 1
        for values, key in [(node.inputs, "input_type_shape"), (node.outputs, "output_type_shape")]:
            for name, dtype, shape in _parse_tensor_records(values, record.get(key, [])):
                shapes[name], dtypes[name] = shape, dtype

    # ONNX Runtime expands some operators into others, so the profile omits their calls.
    if len(call_counts) < len(nodes):
        inferred = infer_trace(model, shapes)
    calls: dict[str, int] = {}
    for graph in model.graphs():
        trip_count = max((call_counts[node] for node in graph), default=0)
        calls |= {str(node.name): 1 if graph is model.graph else trip_count for node in graph}
    # It also computes float16 nodes in float32, so the inferred types take precedence.
    return ShapeTrace(inferred.shapes | shapes, dtypes | inferred.dtypes, calls)


def infer_trace(model: ir.Model, known_shapes: Mapping[str, Sequence[int]]) -> ShapeTrace:
    """Return what shape inference derives from `known_shapes`, with one call for each node."""
    bound = replace_input_shapes(model, known_shapes)
    for value in bound.graph.initializers.values():
        if not has_data(value):
            value.const_value = None
    for node in bound.graph:
        for value in node.outputs:
            if value.name in known_shapes and isinstance(value.type, ir.TensorType | None):
                value.shape = ir.Shape(known_shapes[str(value.name)])
    ShapeInferencePass(check_type=False, strict_mode=False)(bound)
    shapes, dtypes = {}, {}
    for name, value in ir.convenience.create_value_mapping(bound.graph).items():
        if isinstance(value.type, ir.TensorType) and value.type.dtype != ir.DataType.UNDEFINED:
            dtypes[name] = value.type.dtype.numpy()
            if value.shape is not None and value.shape.is_static():
                shapes[name] = value.shape.numpy()
    return ShapeTrace(shapes, dtypes, {str(node.name): 1 for node in model.graph.all_nodes()})


def _profile_calls(
    model: ir.Model, feed: Mapping[str, np.ndarray]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the node's index and the profiler's record for each call of a node."""
    # The profiler does not escape names in its JSON, so they are sanitized and given an index.
    indexed = model.clone()
    for index, node in enumerate(indexed.graph.all_nodes()):
        node.name = re.sub(r"[^A-Za-z0-9_./:-]", "_", str(node.name)) + f" #{index}"
    with tempfile.TemporaryDirectory() as directory:
        options = make_unoptimized_options()
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(directory, "trace"))
        try:
            path = _write_profile(open_session(indexed, options=options, fixed_noise=False), feed)
        except UserError as error:
            raise type(error)(re.sub(r" #\d+", "", str(error))) from error
        events = json.loads(path.read_text(encoding="utf-8", errors="replace"))
    for event in events:
        if match := re.search(r" #(\d+)_kernel_time$", event["name"]):
            yield int(match[1]), event["args"]


def _write_profile(session: Session, feed: Mapping[str, np.ndarray]) -> Path:
    try:
        session.run_with_timeout(feed)
    finally:
        file = session.native.end_profiling()
    return Path(file)


def _parse_tensor_records(
    values: Sequence[ir.Value | None], records: list[dict[str, list[int]]]
) -> Iterator[tuple[str, np.dtype, tuple[int, ...]]]:
    names = [value.name for value in values if value is not None and value.name]
    # The records omit values that are not tensors, and then cannot be matched to the names.
    if len(names) == len(records):
        for name, record in zip(names, records, strict=True):
            for type_name, shape in record.items():
                if element_type := ir.DataType.__members__.get(type_name.upper()):
                    yield name, element_type.numpy(), tuple(shape)
