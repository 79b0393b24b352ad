"""Parse a file into a ModelProto within the limits, or explain why it is not a model."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from billhook import limits
from billhook.errors import LimitError, UserError

EXPORT_REMEDY = "not an ONNX model. Export the model to ONNX first"

FILE_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model itself. Run `git lfs pull`"),
    (
        0,
        b"PK\x03\x04",
        f"a zip archive, such as a PyTorch checkpoint or Keras file, {EXPORT_REMEDY}",
    ),
    (0, b"\x80", f"a pickle, such as a PyTorch checkpoint, {EXPORT_REMEDY}"),
    (0, b"\x89HDF", f"an HDF5 file, such as a Keras model, {EXPORT_REMEDY}"),
    (0, b"GGUF", f"a GGUF file, {EXPORT_REMEDY}"),
    (4, b"TFL3", f"a TensorFlow Lite model, {EXPORT_REMEDY}"),
    (4, b"ORTM", "in ONNX Runtime's own format. Use the .onnx file that it was made from"),
    (8, b'{"', "a safetensors file, not an ONNX model. Export its repository or directory"),
    (0, b"\x1f\x8b", "a gzip archive. Decompress it first"),
    (0, b"<", "a web page, not the model itself. Download the raw file"),
)
"""The formats that users mistake for ONNX: a signature's offset, its bytes, and a description."""

IR_VERSION_TAG = b"\x08"
"""The first byte of every ONNX file that protobuf wrote."""

CLASS_LABELS_KEY = "billhook.class_labels"
"""Model metadata: a JSON object with the labels of each output whose ZipMap was removed."""


def read_proto(path: Path) -> onnx.ModelProto:
    """Parse the file at `path`, without its external data."""
    try:
        size = path.stat().st_size
        limits.require_within(size, limits.MAX_PROTOBUF_BYTES, f"The file {path.name}", "bytes")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise UserError(f"{path.name} is {_diagnose_content(content)}.") from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise UserError(f"{path.name} is {_diagnose_content(content)}.")
    _validate_graph_size(proto)
    return proto


def _diagnose_content(content: bytes) -> str:
    if not content:
        return "empty. Export or download it again"
    for offset, signature, description in FILE_SIGNATURES:
        if content.startswith(signature, offset):
            return description
    if content.startswith(IR_VERSION_TAG):
        return "truncated or corrupt. Export or download it again"
    return EXPORT_REMEDY


def _get_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _collect_graphs_and_nodes(
    proto: onnx.ModelProto,
) -> tuple[list[onnx.GraphProto], list[onnx.NodeProto]]:
    """Return all graphs and all nodes of the model and its functions, at any depth."""
    graphs = [proto.graph]
    nodes = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    for node in nodes:  # The list grows during the iteration.
        for graph in _get_subgraphs(node):
            graphs.append(graph)
            nodes += graph.node
    return graphs, nodes


def _validate_graph_size(proto: onnx.ModelProto) -> None:
    """Count nodes as if functions were inlined: a few nested calls can expand to billions."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in proto.functions}
    node_count = 0

    def count_nodes(nodes: Iterable[onnx.NodeProto], depth: int) -> None:
        nonlocal node_count
        if depth > limits.MAX_NESTING:
            raise LimitError(
                f"The model nests subgraphs or functions more than {limits.MAX_NESTING} deep, "
                "which is the limit."
            )
        for node in nodes:
            node_count += 1
            if node_count > limits.MAX_NODES:
                raise LimitError(f"The model has more nodes than the limit, {limits.MAX_NODES:,}.")
            for graph in _get_subgraphs(node):
                count_nodes(graph.node, depth + 1)
            if body := bodies.get((node.domain, node.op_type, node.overload)):
                count_nodes(body, depth + 1)

    count_nodes(proto.graph.node, 0)


def expand_sparse_tensors(proto: onnx.ModelProto) -> None:
    """Replace sparse initializers and sparse Constant values by dense ones, in place."""
    expanded_bytes = 0

    def densify_tensor(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
        nonlocal expanded_bytes
        name = sparse.values.name
        if onnx.TensorProto.EXTERNAL in (sparse.values.data_location, sparse.indices.data_location):
            raise UserError(f"The sparse tensor {name} is in external data, which is unsupported.")
        values = onnx.numpy_helper.to_array(sparse.values)
        indices = onnx.numpy_helper.to_array(sparse.indices)
        expanded_bytes += math.prod(sparse.dims) * values.itemsize
        limits.require_within(
            expanded_bytes, limits.MAX_EXPANDED_BYTES, "The model", "bytes of sparse tensors"
        )
        array = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            array.reshape(-1)[indices] = values
        else:
            array[tuple(indices.T)] = values
        return onnx.numpy_helper.from_array(array, name)

    graphs, nodes = _collect_graphs_and_nodes(proto)
    for graph in graphs:
        for sparse in graph.sparse_initializer:
            graph.initializer.add().CopyFrom(densify_tensor(sparse))
        graph.ClearField("sparse_initializer")
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.name == "sparse_value":
            value = densify_tensor(attribute.sparse_tensor)
            attribute.CopyFrom(onnx.helper.make_attribute("value", value))


def remove_zipmaps(proto: onnx.ModelProto) -> list[str]:
    """Replace each ZipMap by Identity, in place, and return the names of their outputs.

    skl2onnx and onnxmltools end a classifier with ZipMap, which turns the probabilities
    [batch, classes] into a sequence of maps: a type that onnx-ir cannot represent.
    """
    labels: dict[str, list[object]] = {}
    for node in proto.graph.node:
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            labels[node.output[0]] = [
                label
                for attribute in node.attribute
                for label in (*attribute.ints, *map(bytes.decode, attribute.strings))
            ]
            node.domain, node.op_type = "", "Identity"
            node.ClearField("attribute")
    for value in (*proto.graph.output, *proto.graph.value_info):
        if value.name in labels:
            shape = [None, len(labels[value.name])]
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    if labels:
        proto.metadata_props.add(key=CLASS_LABELS_KEY, value=json.dumps(labels))
        if not any(opset.domain in ("", "ai.onnx") for opset in proto.opset_import):
            proto.opset_import.add(domain="", version=13)
    return list(labels)


def get_external_locations(proto: onnx.ModelProto) -> list[str]:
    """Return the data files that the model names, relative to its directory."""
    graphs, nodes = _collect_graphs_and_nodes(proto)
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        tensors += [attribute.t, *attribute.tensors]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})
