"""A model's inputs: their declared types, their batch axes, default shapes and random values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from billhook import limits
from billhook.errors import UserError
from billhook.graph.axis_analysis import find_max_sequence_length
from billhook.graph.batch_axes import Dims, analyze_input_axes, get_dims, infer_batch_axis

Shapes = dict[str, tuple[int, ...]]
Feed = dict[str, np.ndarray]

IMAGE_SIDE = 224
IMAGE_CHANNELS = 3
VOLUME_SIDE = 32
SEQUENCE_LENGTH = 128
AUDIO_SAMPLES = 16_000

MAX_CONTROL_VALUES = 4
"""A float input this small holds controls, such as a speed or a temperature, that must be > 0."""

INDEX_PRESERVING_OPERATORS = (
    "Cast",
    "Reshape",
    "Identity",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Transpose",
)


@dataclass(frozen=True)
class TensorSpec:
    """An input or output as the model declares it."""

    name: str
    dtype: np.dtype | None
    """None for a sequence, a map or an undeclared type."""
    dims: Dims | None
    """For each axis its size, its symbol or None. None if the rank is undeclared."""
    batch_axis: int | None = None
    """The dynamic axis that indexes samples."""

    def accepts(self, shape: Sequence[int]) -> bool:
        """Return whether `shape` has the declared rank and static sizes."""
        return self.dims is None or (
            len(shape) == len(self.dims)
            and all(
                dim == size or not isinstance(dim, int)
                for dim, size in zip(self.dims, shape, strict=True)
            )
        )

    def describe_shape(self) -> str:
        """Return the declared shape as text, such as `[batch, 3, ?, ?]`."""
        if self.dims is None:
            return "any shape"
        return f"[{', '.join('?' if size is None else str(size) for size in self.dims)}]"


def get_tensor_spec(value: ir.Value) -> TensorSpec:
    """Return the declared type and shape of a graph input or output, with its batch axis."""
    is_tensor = isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.UNDEFINED
    dtype = value.dtype.numpy() if is_tensor and value.dtype is not None else None
    spec = TensorSpec(str(value.name), dtype, get_dims(value))
    if value.graph is None or all(isinstance(dim, int) for dim in spec.dims or ()):
        return spec
    return replace(spec, batch_axis=infer_batch_axis(value.graph, value))


def get_input_specs(model: ir.Model) -> tuple[TensorSpec, ...]:
    """Return the specification of each graph input."""
    return tuple(get_tensor_spec(value) for value in model.graph.inputs)


def get_output_specs(model: ir.Model) -> tuple[TensorSpec, ...]:
    """Return the specification of each graph output."""
    return tuple(get_tensor_spec(value) for value in model.graph.outputs)


def find_sample_axes(model: ir.Model) -> dict[str, int]:
    """Return the batch axis of each input that has one, even if its size is static."""
    specs = get_input_specs(model)
    if axes := {spec.name: spec.batch_axis for spec in specs if spec.batch_axis is not None}:
        return axes
    leading = {spec.name: spec.dims[0] for spec in specs if spec.dims and len(spec.dims) > 1}
    return {name: 0 for name, size in leading.items() if size == next(iter(leading.values()))}


def get_batch_size(model: ir.Model, shapes: Shapes) -> int:
    """Return the number of samples in inputs of `shapes`."""
    return next((shapes[name][axis] for name, axis in find_sample_axes(model).items()), 1)


def resolve_shapes(
    model: ir.Model,
    requested: Mapping[str, Sequence[int]] | None = None,
    batch_size: int | None = None,
) -> Shapes:
    """Return each input's shape: from `requested`, or else as declared, with default dynamic sizes.

    Axes with the same symbol get the same size. `batch_size` overrides each dynamic batch axis.
    """
    specs = get_input_specs(model)
    requested = requested or {}
    symbol_sizes = _bind_symbols(specs, requested)
    shapes = {}
    for spec in specs:
        if spec.name in requested:
            shape = list(requested[spec.name])
        elif spec.dims is None:
            raise UserError(f"The input {spec.name} declares no shape. Specify its shape.")
        else:
            shape = []
            for axis, dim in enumerate(spec.dims):
                if isinstance(dim, str):
                    if dim not in symbol_sizes:
                        symbol_sizes[dim] = _choose_default_size(model, spec, axis)
                    dim = symbol_sizes[dim]
                shape.append(_choose_default_size(model, spec, axis) if dim is None else dim)
        if batch_size is not None and spec.batch_axis is not None:
            shape[spec.batch_axis] = batch_size
        size_bytes = math.prod(shape) * (spec.dtype.itemsize if spec.dtype else 1)
        limits.require_within(
            size_bytes, limits.MAX_TENSOR_BYTES, f"The input {spec.name}", "bytes"
        )
        shapes[spec.name] = tuple(shape)
    return shapes


def get_determined_shapes(model: ir.Model, requested: Mapping[str, Sequence[int]]) -> Shapes:
    """Return the shapes that need no default: requested, static, or bound through a symbol."""
    specs = get_input_specs(model)
    symbol_sizes = _bind_symbols(specs, requested)
    shapes = {name: tuple(shape) for name, shape in requested.items()}
    for spec in specs:
        sizes = [symbol_sizes.get(dim) if isinstance(dim, str) else dim for dim in spec.dims or ()]
        if spec.dims is not None and None not in sizes:
            shapes.setdefault(spec.name, tuple(size or 0 for size in sizes))
    return shapes


def describe_default_shapes(
    model: ir.Model, requested: Mapping[str, Sequence[int]] | None = None
) -> list[str]:
    """Return one sentence for each input to which `resolve_shapes` gives a default size."""
    determined_shapes = get_determined_shapes(model, requested or {})
    shapes = resolve_shapes(model, requested)
    return [
        f"The input {spec.name} is declared as {spec.describe_shape()}; "
        f"we chose {list(shapes[spec.name])}."
        for spec in get_input_specs(model)
        if spec.name not in determined_shapes
    ]


def _bind_symbols(
    specs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    """Validate `shapes`, and return the size that they give each symbol."""
    specs_by_name = {spec.name: spec for spec in specs}
    symbol_sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in specs_by_name:
            names = ", ".join(specs_by_name)
            raise UserError(f"The model has no input {name}. Its inputs: {names}.")
        spec = specs_by_name[name]
        if not spec.accepts(shape) or min(shape, default=0) < 0:
            raise UserError(
                f"The input {name} is declared as {spec.describe_shape()}, "
                f"so it cannot be {list(shape)}."
            )
        pairs = zip(spec.dims or (), shape, strict=False)
        symbol_sizes |= {symbol: size for symbol, size in pairs if isinstance(symbol, str)}
    return symbol_sizes


def _choose_default_size(model: ir.Model, spec: TensorSpec, axis: int) -> int:
    dims = spec.dims or ()
    evidence = analyze_input_axes(model.graph).evidence[spec.name][axis]
    symbol = str(dims[axis]).lower()
    if evidence.required_size:
        return evidence.required_size
    if axis == spec.batch_axis:
        return 1
    if evidence.is_cache or ("past" in symbol and "+" not in symbol):
        return 0  # A decoder's cache is empty before the first token.
    is_channel = "channel" in symbol or (len(dims) == 4 and axis == 1 and dims[3] not in (1, 3))
    if is_channel and not evidence.is_mixed:
        return IMAGE_CHANNELS
    if len(dims) == 4 and "seq" not in symbol:
        return IMAGE_SIDE
    if len(dims) > 4:
        return VOLUME_SIDE
    if evidence.is_waveform or any(word in spec.name.lower() for word in ("input_values", "wav")):
        return AUDIO_SAMPLES
    return min(SEQUENCE_LENGTH, find_max_sequence_length(model.graph) or SEQUENCE_LENGTH)


def generate_random_inputs(
    model: ir.Model, shapes: Mapping[str, Sequence[int]], seed: int = 0
) -> Feed:
    """Return valid inputs of `shapes`, for timing and comparison but never for quality."""
    generator = np.random.default_rng(seed)
    feed = {}
    for value, spec in zip(model.graph.inputs, get_input_specs(model), strict=True):
        shape = tuple(shapes[spec.name])
        array: np.ndarray
        if spec.dtype is None:
            raise UserError(f"Cannot generate the input {spec.name}: its type is not a tensor.")
        is_float = spec.dtype.kind not in "iu"
        if spec.dtype.kind == "O":
            array = np.full(shape, "text")
        elif spec.dtype.kind == "b" or "mask" in spec.name.lower():
            array = np.ones(shape)
        elif is_float and len(shape) < 2 and math.prod(shape) <= MAX_CONTROL_VALUES:
            array = np.asarray(generator.uniform(0.9, 1.1, shape))
        elif is_float:
            array = generator.standard_normal(shape, np.float32)
        elif vocabulary_size := find_vocabulary_size(value):
            array = generator.integers(0, vocabulary_size, shape)
        elif spec.dtype.itemsize == 1:
            array = generator.integers(0, 128, shape)
        elif "len" in spec.name.lower() and len(shape) < 2:
            array = np.full(shape, _get_padded_length(model, shapes))
        else:
            array = np.ones(shape)  # 1 is valid both as a count and as an index.
        feed[spec.name] = np.asarray(array, spec.dtype)
    return feed


def _get_padded_length(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> int:
    """Return the size of the first dynamic axis that is not the batch."""
    sizes = (
        shapes[spec.name][axis]
        for spec in get_input_specs(model)
        for axis, dim in enumerate(spec.dims or ())
        if not isinstance(dim, int) and axis != spec.batch_axis
    )
    return next(sizes, 1)


def find_vocabulary_size(ids: ir.Value) -> int | None:
    """Return the row count of the smallest initializer that `ids` index through a Gather."""
    sizes: list[int] = []
    pending = [ids]
    while pending:
        for node, operand in pending.pop().uses():
            table = node.inputs[0]
            if operand == 0 and node.op_type in INDEX_PRESERVING_OPERATORS:
                pending += node.outputs
            elif node.op_type == "Gather" and table is not None and table.const_value is not None:
                axis = node.attributes.get("axis")
                if axis is None or axis.value == 0:
                    sizes += table.const_value.shape.numpy()[:1]
    return min(sizes, default=None)
