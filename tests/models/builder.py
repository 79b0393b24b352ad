"""A builder for test graphs. It records the counts that `inspect` must report:

* A prunable weight is an initializer that reaches a multiplied operand of Conv, ConvTranspose,
  Gemm, MatMul, their integer forms or a recurrent operator, directly or through Identity,
  Transpose, Reshape, Cast or (De)QuantizeLinear. Biases and lookup-only tables are not prunable.
  A tensor used by several nodes counts once.
* A zero weight equals 0.0 or -0.0 or, in a quantized tensor, its zero point.
* MACs are dense multiply-accumulates for the whole batch at `input_shapes`, without
  bias: elements times the number of positions at which the tensor is applied. Padded
  positions count. ConvTranspose is applied once per input position.
"""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from billhook.graph.loading import deserialize_model

Array = NDArray[Any]
Dims = Sequence[int | str | None]


def make_value_info(
    name: str, dims: Dims | None, dtype: DTypeLike = np.float32
) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, dims)


class ModelBuilder:
    """A graph under construction and the expected counts of its prunable weights."""

    def __init__(self, name: str = "model") -> None:
        self.name = name
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.ir_version = 8
        self.opsets = {"": 13}
        self.external_file: str | None = None
        self.graph = helper.make_graph([], name, [], [])
        self.functions: list[onnx.FunctionProto] = []
        self.input_shapes: dict[str, list[int]] = {}
        self.input_ranges: dict[str, list[int]] = {}
        self.weights: dict[str, dict[str, int]] = {}
        self._name_count = 0

    def _make_name(self, stem: str) -> str:
        self._name_count += 1
        return f"{stem}_{self._name_count}"

    def add_input(
        self,
        name: str,
        shape: Sequence[int],
        declared: Dims | None = None,
        dtype: DTypeLike = np.float32,
        bounds: tuple[int, int] | None = None,
    ) -> str:
        """Add an input that is fed at `shape` and `declared` differently if dynamic."""
        self.graph.input.append(
            make_value_info(name, shape if declared is None else declared, dtype)
        )
        self.input_shapes[name] = list(shape)
        if bounds is not None:
            self.input_ranges[name] = list(bounds)
        return name

    def add_output(
        self, name: str, dims: Dims | None = None, dtype: DTypeLike = np.float32
    ) -> None:
        self.graph.output.append(make_value_info(name, dims, dtype))

    def add_constant(
        self, values: Any, dtype: DTypeLike = np.float32, name: str | None = None
    ) -> str:
        name = name or self._make_name("const")
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add_ints(self, *values: int) -> str:
        return self.add_constant(values, np.int64)

    def add_parameter(self, *shape: int, dtype: DTypeLike = np.float32) -> str:
        """Add a positive tensor that is not a prunable weight."""
        return self.add_constant(self.rng.uniform(0.05, 0.5, shape), dtype)

    def _draw_keep_mask(
        self, name: str, shape: Sequence[int], positions: int, sparsity: float
    ) -> Array:
        size = math.prod(shape)
        zeros = int(size * sparsity)
        self.weights[name] = {"elements": size, "zeros": zeros, "macs": size * positions}
        return (self.rng.permutation(size) >= zeros).reshape(shape)

    def draw_weight(
        self, name: str, shape: Sequence[int], positions: int, sparsity: float = 0.5
    ) -> Array:
        """Record and return a weight. Masking by multiplication leaves both 0.0 and -0.0."""
        signed = self.rng.uniform(0.05, 0.3, shape) * self.rng.choice([-1, 1], shape)
        masked: Array = signed * self._draw_keep_mask(name, shape, positions, sparsity)
        return masked.astype(np.float32)

    def add_weight(
        self,
        name: str,
        shape: Sequence[int],
        positions: int = 1,
        sparsity: float = 0.5,
        dtype: DTypeLike = np.float32,
    ) -> str:
        return self.add_constant(self.draw_weight(name, shape, positions, sparsity), dtype, name)

    def add_quantized_weight(
        self, name: str, shape: Sequence[int], positions: int, zero_point: Any, dtype: DTypeLike
    ) -> str:
        """Add an integer weight of which 60% equals the (broadcast) zero point."""
        steps = self.rng.integers(1, 31, shape) * self.rng.choice([-1, 1], shape)
        return self.add_constant(
            zero_point + steps * self._draw_keep_mask(name, shape, positions, 0.6), dtype, name
        )

    def add_node(
        self, op_type: str, *inputs: str, out: str | None = None, **attributes: Any
    ) -> str:
        name = self._make_name(op_type)
        out = out or f"{name}_out"
        attributes.setdefault("name", name)
        self.graph.node.append(helper.make_node(op_type, inputs, [out], **attributes))
        return out

    def build_proto(self) -> onnx.ModelProto:
        return helper.make_model(
            self.graph,
            ir_version=self.ir_version,
            opset_imports=[helper.make_opsetid(*opset) for opset in self.opsets.items()],
            functions=self.functions,
        )

    def load(self, convert: bool = True) -> ir.Model:
        """Return the model as `load_model` would."""
        return deserialize_model(self.build_proto(), convert=convert)

    def save(self, directory: Path) -> Path:
        model = self.build_proto()
        if self.external_file:
            (directory / self.external_file).write_bytes(
                move_weights_out(model, self.external_file)
            )
        path = directory / f"{self.name}.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    def generate_feed(self, samples: int | None = None, seed: int = 0) -> dict[str, Array]:
        """Return valid random inputs at `input_shapes`, or with that many samples on axis 0."""
        rng = np.random.default_rng(seed)
        types = {entry.name: entry.type.tensor_type.elem_type for entry in self.graph.input}
        feed = {}
        for name, shape in self.input_shapes.items():
            size = shape if samples is None else [samples, *shape[1:]]
            if name in self.input_ranges:
                values = rng.integers(*self.input_ranges[name], size, endpoint=True)
            else:
                values = rng.standard_normal(size)
            feed[name] = np.asarray(values, helper.tensor_dtype_to_np_dtype(types[name]))
        return feed

    def get_totals(self) -> dict[str, int]:
        return {
            "prunable_tensors": len(self.weights),
            "prunable_elements": sum(w["elements"] for w in self.weights.values()),
            "zero_weights": sum(w["zeros"] for w in self.weights.values()),
            "macs": sum(w["macs"] for w in self.weights.values()),
        }


def move_weights_out(model: onnx.ModelProto, location: str) -> bytes:
    """Point the larger initializers at `location` and return that file's contents."""
    blob = bytearray()
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) < 256:
            continue
        entries = {"location": location, "offset": len(blob), "length": len(tensor.raw_data)}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        blob += tensor.raw_data
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
    return bytes(blob)
