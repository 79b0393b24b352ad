"""The engine behind the interface of `onnxruntime.InferenceSession`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.graph.inputs import get_input_specs, get_tensor_spec
from billhook.graph.loading import deserialize_model, load_model
from billhook.runtime.engine import Engine


@dataclass(frozen=True)
class NodeArg:
    """An input or output. `type` is spelled as in ONNX, such as `tensor(float)`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The descriptive fields of a model."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs a model, given as a path or as bytes, on the CPU.

    Of `sess_options`, only `intra_op_num_threads` applies. The other arguments are ignored.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(path_or_bytes, bytes):
            try:
                model = deserialize_model(onnx.load_model_from_string(path_or_bytes))
            except DecodeError as error:
                raise UserError(f"path_or_bytes is not an ONNX model: {error}") from error
        else:
            model = load_model(os.fspath(path_or_bytes))
        core_count = getattr(sess_options, "intra_op_num_threads", 0) or None
        self._engine = Engine(model, num_cores=core_count)
        self._dtypes = {spec.name: spec.dtype for spec in get_input_specs(model)}
        self._inputs = list(map(_describe_value, model.graph.inputs))
        self._outputs = list(map(_describe_value, model.graph.outputs))
        self._metadata = ModelMetadata(
            model.producer_name or "",
            model.graph.name or "",
            model.domain or "",
            model.doc_string or "",
            model.model_version or 0,
            dict(model.metadata_props),
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """Return the outputs `output_names`, or all of them. A nested list serves as an array."""
        known_names = self._engine.output_names
        if unknown := [name for name in output_names or () if name not in known_names]:
            raise UserError(f"The model has no output {unknown[0]}. Its outputs are {known_names}.")
        feed = dict(input_feed)
        for name, value in feed.items():
            if isinstance(value, list) and (dtype := self._dtypes.get(name)) is not None:
                feed[name] = np.array(value, dtype)
        outputs = self._engine.mapped_run(feed)
        return [outputs[name] for name in output_names or known_names]

    def get_inputs(self) -> list[NodeArg]:
        """Return the inputs, in graph order."""
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """Return the outputs, in graph order."""
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        """Return the name under which callers expect a CPU session."""
        return ["CPUExecutionProvider"]

    def get_modelmeta(self) -> ModelMetadata:
        """Return the model's metadata."""
        return self._metadata


def _describe_value(value: ir.Value) -> NodeArg:
    spec = get_tensor_spec(value)
    type_name = f"tensor({(value.dtype or ir.DataType.UNDEFINED).name.lower()})"
    if isinstance(value.type, ir.SequenceType):
        type_name = f"seq({type_name})"
    return NodeArg(spec.name, type_name, list(spec.dims or ()))
