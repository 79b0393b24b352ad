"""Validate samples against a model's inputs, and convert them to the inputs' ranks and types."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.errors import FieldError, UserError
from billhook.graph.inputs import (
    TensorSpec,
    find_vocabulary_size,
    get_tensor_spec,
)

CACHE_NAME = re.compile(r"^(present|past)([._]|$)", re.I)
CACHE_SWITCH = "use_cache_branch"


@dataclass(frozen=True)
class SampleInputSpec:
    """A declared input, with what the graph implies about its samples."""

    declared: TensorSpec
    batch_axis: int
    vocabulary: int | None  # The row count of the embedding table that its values index.
    takes_raw_pixels: bool  # It is a float input for values in [0, 255].

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(self.declared.dtype)

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        return get_static_shape(self.declared)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def fixed_batch_size(self) -> int | None:
        return self.shape[self.batch_axis] if self.shape else None

    @property
    def is_cache(self) -> bool:
        """Whether this input belongs to a decoder's key-value cache."""
        is_tensor = bool(CACHE_NAME.match(self.name)) and (self.rank or 0) > 3
        return is_tensor or self.name == CACHE_SWITCH

    def describe(self) -> str:
        """Return the type and the shape, for error messages."""
        return f"{self.dtype} {self.declared.describe_shape()}"

    def accepts(self, shape: Sequence[int]) -> bool:
        """Return whether the input takes `shape`, disregarding the batch size."""
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            axis == self.batch_axis or expected in (None, size)
            for axis, (expected, size) in enumerate(zip(self.shape, shape, strict=True))
        )

    def find_batched_shape(self, shape: Sequence[int]) -> tuple[int, ...] | None:
        """Return a sample's `shape` with its batch axis, which a file may omit, if it fits."""
        axis = self.batch_axis
        candidates = (*shape[:axis], 1, *shape[axis:]), tuple(shape)
        return next(filter(self.accepts, candidates), None)

    def create_empty_cache(self) -> Array:
        """Return the value of this cache input before the first token."""
        is_switch = self.name == CACHE_SWITCH
        shape = [
            size or int(is_switch or axis == self.batch_axis)
            for axis, size in enumerate(self.shape or ())
        ]
        return np.zeros(shape, self.dtype)

    def convert_sample(self, sample: Array, origin: str) -> Array:
        """Return `sample` in the input's rank and type, or raise an error that names `origin`."""
        location = f"{origin}, input '{self.name}'"
        shape = self.find_batched_shape(sample.shape)
        if shape is None or (0 in shape and not self.is_cache):
            raise UserError(
                f"{location}: a sample has the shape {list(sample.shape)}, but the model takes "
                f"{self.describe()}. {self._suggest_layout(sample.shape)}"
            )
        return self._convert_type(sample, location).reshape(shape)

    def _suggest_layout(self, shape: tuple[int, ...]) -> str:
        if len(shape) == 3 and self.accepts((1, shape[2], *shape[:2])):
            return "The samples have their channels last; move them first."
        if len(shape) == 3 and self.accepts((1, *shape[1:], shape[0])):
            return "The samples have their channels first; move them last."
        return "Samples go on axis 0."

    def _convert_type(self, sample: Array, location: str) -> Array:
        is_float = self.dtype.kind not in "iub"
        if is_float and sample.dtype == np.uint8 and not self.takes_raw_pixels:
            raise FieldError(
                "preset",
                f"{location}: the samples are uint8, like raw pixels, but the model takes "
                f"{self.dtype}. Normalize them as in training and save them as floats or, if the "
                "model takes values from 0 to 255, choose the preset 'raw'.",
            )
        with np.errstate(invalid="ignore", over="ignore"):
            converted = sample.astype(self.dtype, copy=False)
        if is_float and not np.isfinite(converted).all():
            raise UserError(f"{location}: a value is NaN, infinite or too large for {self.dtype}.")
        if not is_float and not np.array_equal(converted, sample):
            raise UserError(
                f"{location}: the samples are {sample.dtype}, with values that the model's "
                f"{self.dtype} cannot hold."
            )
        size = self.vocabulary
        if size and not -size <= sample.min() <= sample.max() < size:
            raise UserError(
                f"{location}: ids run from {sample.min()} to {sample.max()}, but the model's "
                f"vocabulary has {size}. They may come from another model's tokenizer."
            )
        return converted


def get_sample_input_specs(
    model: ir.Model, *, raw_pixels: bool = False
) -> tuple[SampleInputSpec, ...]:
    """Return a spec for each input. `raw_pixels` declares that float inputs take uint8 values."""
    if not model.graph.inputs:
        raise UserError("The model has no inputs, so it takes no samples.")
    return tuple(_build_spec(value, raw_pixels) for value in model.graph.inputs)


def get_static_shape(spec: TensorSpec) -> tuple[int | None, ...] | None:
    """Return the sizes of `spec` with None for each dynamic axis, or None for an unknown rank."""
    if spec.dims is None:
        return None
    return tuple(size if isinstance(size, int) and size else None for size in spec.dims)


def describe_inputs(specs: Sequence[SampleInputSpec]) -> str:
    """Return the names, types and shapes of the first few `specs`, for error messages."""
    described = ", ".join(f"'{spec.name}' ({spec.describe()})" for spec in specs[:6])
    return described + (f" and {len(specs) - 6} more" if len(specs) > 6 else "")


def _build_spec(value: ir.Value, raw_pixels: bool) -> SampleInputSpec:
    declared = get_tensor_spec(value)
    if declared.dtype is None or declared.dtype.hasobject:
        raise UserError(f"The input '{value.name}' is {value.type}; samples are numeric tensors.")
    return SampleInputSpec(
        declared,
        declared.batch_axis or 0,
        find_vocabulary_size(value),
        raw_pixels or _is_rescaled_in_graph(value),
    )


def _is_rescaled_in_graph(value: ir.Value) -> bool:
    """Return whether the graph divides `value` by 255 or 127.5, as Keras' Rescaling layer does."""
    for node in value.consumers():
        factor = node.inputs[-1].const_value if node.inputs[-1] is not None else None
        if node.op_type in ("Div", "Mul") and factor is not None and factor.size == 1:
            exponent = 1 if node.op_type == "Div" else -1
            if np.isclose(factor.numpy().item(), np.power([255, 127.5], exponent), 0.01).any():
                return True
    return False
