"""Write a model atomically, with dense or sparse initializers."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from billhook import limits
from billhook.errors import UserError

# The rest of protobuf's limit is left for the graph.
MAX_EMBEDDED_WEIGHT_BYTES = limits.MAX_PROTOBUF_BYTES - (128 << 20)
MIN_SPARSE_ELEMENTS = 64
MIN_SPARSE_IR_VERSION = 6
INDEX_BYTES = 8
"""ONNX allows only int64 indices, so float32 weights shrink from two thirds of zeros upward."""


def save_model(model: ir.Model, path: Path, *, sparse: bool = False) -> list[Path]:
    """Return the files written: `path` and, for a model over 2 GB, `path`.data beside it.

    With `sparse`, each tensor that is smaller as a sparse initializer is stored as one.
    """
    model = model.clone()
    sparse_tensors = _extract_sparse_tensors(model) if sparse else []
    tensors = [value.const_value for value in model.graph.initializers.values()]
    size = sum(tensor.nbytes for tensor in tensors if tensor is not None)
    size += sum(tensor.ByteSize() for tensor in sparse_tensors)
    files = [path]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A model in memory may be mapped from the data file that this one replaces.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as directory:
            if size > MAX_EMBEDDED_WEIGHT_BYTES:
                files.append(path.with_name(f"{path.name}.data"))
                ir.external_data.unload_from_model(
                    model, directory, files[1].name, size_threshold_bytes=1024
                )
            proto = ir.serde.serialize_model(model)
            _add_sparse_tensors(proto, sparse_tensors)
            Path(directory, path.name).write_bytes(proto.SerializeToString())
            for file in reversed(files):
                Path(directory, file.name).replace(file)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    return files


def _extract_sparse_tensors(model: ir.Model) -> list[onnx.SparseTensorProto]:
    """Remove the initializers that are smaller in sparse form, and return them in that form."""
    sparse_tensors = []
    available_bytes = MAX_EMBEDDED_WEIGHT_BYTES  # Sparse tensors cannot be external.
    for name, value in list(model.graph.initializers.items()):
        assert value.const_value is not None
        array = value.const_value.numpy()
        if array.dtype.kind not in "fiu" or array.size < MIN_SPARSE_ELEMENTS:
            continue
        size = np.count_nonzero(array) * (array.itemsize + INDEX_BYTES)
        if size >= min(array.nbytes, available_bytes) or value.is_graph_output():
            continue
        available_bytes -= int(size)
        indices = np.flatnonzero(array).astype(np.int64)
        values = onnx.numpy_helper.from_array(array.reshape(-1)[indices], name)
        sparse_tensors.append(
            onnx.helper.make_sparse_tensor(
                values, onnx.numpy_helper.from_array(indices), array.shape
            )
        )
        del model.graph.initializers[name]
    return sparse_tensors


def _add_sparse_tensors(proto: onnx.ModelProto, tensors: list[onnx.SparseTensorProto]) -> None:
    if tensors:
        proto.ir_version = max(proto.ir_version, MIN_SPARSE_IR_VERSION)
        proto.graph.sparse_initializer.extend(tensors)
