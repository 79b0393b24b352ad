"""Turn each stored tensor into a read-only numpy array, memory-mapping external data files."""

import mmap
from pathlib import Path
from typing import NoReturn

import numpy as np
import onnx_ir as ir

from billhook import limits
from billhook.errors import UserError


class MissingDataError(UserError):
    """An external data file of the model does not exist."""


def has_data(value: ir.Value) -> bool:
    """Return False for an initializer whose external data file is missing."""
    return not isinstance(value.const_value, ir.LazyTensor)


class TensorReader:
    """Reads the tensors of the model at `path`. Each data file is mapped once.

    With `allow_missing_data`, a tensor without its file keeps its type and shape, and raises
    `MissingDataError` only when its values are read.
    """

    def __init__(self, path: Path, allow_missing_data: bool = False) -> None:
        self._path = path
        self._allow_missing_data = allow_missing_data
        self._mapped_files: dict[str, memoryview] = {}

    def read_all(self, model: ir.Model) -> None:
        """Replace every tensor of `model`, so that the protobuf's copy of the weights is freed."""
        for graph in model.graphs():
            for value in graph.initializers.values():
                assert value.const_value is not None
                tensor = value.const_value = self._read_tensor(value.const_value)
                value.type = ir.TensorType(tensor.dtype)
                value.shape = ir.Shape(tensor.shape.numpy())
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if attribute.type == ir.AttributeType.TENSOR:
                        tensor = self._read_tensor(attribute.value)
                        node.attributes[name] = ir.AttrTensor(name, tensor)
                    elif attribute.type == ir.AttributeType.TENSORS:
                        tensors = [self._read_tensor(tensor) for tensor in attribute.value]
                        node.attributes[name] = ir.AttrTensors(name, tensors)

    def _read_tensor(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        subject = f"The tensor {tensor.name}"
        if isinstance(tensor, ir.StringTensor):
            _read_embedded_array(tensor)
            return ir.StringTensor(list(tensor.string_data()), shape=tensor.shape, name=tensor.name)
        limits.require_within(tensor.nbytes, limits.MAX_TENSOR_BYTES, subject, "bytes")
        shape = tensor.shape.numpy()
        if min(shape, default=0) < 0:
            raise UserError(f"{subject} has a negative size: {list(shape)}.")
        if isinstance(tensor, ir.ExternalTensor):
            try:
                data = np.frombuffer(self._read_external_bytes(tensor), np.uint8)
            except MissingDataError as error:
                if not self._allow_missing_data:
                    raise
                return _make_missing_tensor(tensor, str(error))
            if tensor.dtype.bitwidth < 8:
                return ir.PackedTensor(data, tensor.dtype, shape=shape, name=tensor.name)
            array = data.view(tensor.dtype.numpy()).reshape(shape)
        else:
            array = _read_embedded_array(tensor)
        array.flags.writeable = False
        return ir.Tensor(array, tensor.dtype, name=tensor.name)

    def _read_external_bytes(self, tensor: ir.ExternalTensor) -> memoryview:
        location = str(tensor.location)
        if location not in self._mapped_files:
            self._mapped_files[location] = self._map_file(location)
        content, start = self._mapped_files[location], tensor.offset or 0
        data = content[start : start + tensor.nbytes]
        if len(data) < tensor.nbytes:
            raise UserError(
                f"The external data file {location} is truncated: it has {len(content):,} bytes, "
                f"and the tensor {tensor.name} ends at {start + tensor.nbytes:,}. Copy it again."
            )
        return data

    def _map_file(self, location: str) -> memoryview:
        file = (self._path.parent / location).resolve()
        if not self._is_allowed(Path(location), file):
            raise UserError(
                f"The external data {location} is outside the model's directory. "
                "Save the model again with its data beside it."
            )
        if not file.is_file():
            raise MissingDataError(
                f"The external data file {location} is missing. "
                f"It belongs beside {self._path.name}."
            )
        if not file.stat().st_size:
            return memoryview(b"")
        with file.open("rb") as stream:
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))

    def _is_allowed(self, location: Path, file: Path) -> bool:
        """Return whether the model may read `file`, to which its `location` resolves."""
        directory = self._path.parent.resolve()
        if location.is_absolute():
            return False
        if file.is_relative_to(directory):
            return True
        if ".." in location.parts:
            return False
        # In a content-addressed store, the model and its data are symbolic links to blobs.
        if file.parent == self._path.resolve().parent:
            return True
        return any(file.is_relative_to(blobs) for blobs in _find_hub_blob_directories(directory))


def _find_hub_blob_directories(directory: Path) -> list[Path]:
    """Return the blob stores of huggingface_hub's cache, if `directory` is in one of its snapshots.

    CACHE/models--OWNER--REPO/snapshots/COMMIT holds links into the repository's `blobs`, whose
    entries may be links into the shared CACHE/blobs/<2 hex digits>/<hash>.
    """
    for parent in directory.parents:
        repository = parent.parent
        if parent.name == "snapshots" and repository.name.startswith("models--"):
            return [(root / "blobs").resolve() for root in (repository, repository.parent)]
    return []


def _make_missing_tensor(tensor: ir.TensorProtocol, message: str) -> ir.LazyTensor:
    def raise_error() -> NoReturn:
        raise MissingDataError(message)

    return ir.LazyTensor(
        raise_error, tensor.dtype, ir.Shape(tensor.shape.numpy()), name=tensor.name
    )


def _read_embedded_array(tensor: ir.TensorProtocol) -> np.ndarray:
    # onnx-ir reads a tensor without data as zeros, which would hide the corruption.
    fields = ("float_data", "int32_data", "int64_data", "uint64_data", "double_data")
    if isinstance(tensor, ir.TensorProtoTensor) and tensor.size:
        proto = tensor.raw
        if not proto.HasField("raw_data") and not any(getattr(proto, name) for name in fields):
            raise UserError(f"The tensor {tensor.name} has no data.")
    try:
        return tensor.numpy()
    except (ValueError, AssertionError) as error:
        raise UserError(
            f"The data of the tensor {tensor.name} does not match its type {tensor.dtype} "
            f"and shape {tensor.shape}."
        ) from error
