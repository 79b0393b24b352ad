"""Validation of an engine's inputs. Nothing reaches native code without passing here."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.graph.editing import replace_batch_size, replace_input_shapes
from billhook.graph.inputs import Feed, TensorSpec, find_sample_axes, get_input_specs

type Inputs = Sequence[Array] | Mapping[str, Array]
type InputShapes = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]


def declare_input_sizes(
    model: ir.Model, batch_size: int | None, input_shapes: InputShapes | None
) -> ir.Model:
    """Return a copy of `model` that declares these sizes in place of its own."""
    specs = get_input_specs(model)
    shapes = {} if input_shapes is None else _key_by_name(specs, input_shapes, "shapes")
    for spec in specs:
        if (
            spec.name in shapes
            and spec.dims is not None
            and len(shapes[spec.name]) != len(spec.dims)
        ):
            raise UserError(
                f"The input {spec.name} is declared as {spec.describe_shape()}, "
                f"so it cannot have the shape {list(shapes[spec.name])}."
            )
    if batch_size is not None and find_sample_axes(model):
        declared = {spec.name: spec.dims for spec in specs if spec.dims is not None}
        return replace_batch_size(model, {**declared, **shapes}, batch_size)
    return replace_input_shapes(model, shapes) if shapes else model.clone()


def validate_feed(specs: Sequence[TensorSpec], inputs: Inputs) -> Feed:
    """Return `inputs` by name, or raise `UserError` if a name, type or shape is wrong."""
    feed = _key_by_name(specs, inputs, "arrays")
    for spec in specs:
        if spec.name not in feed:
            raise UserError(f"The input {spec.name} is missing. {_describe_inputs(specs)}")
        array = feed[spec.name]
        if spec.dtype is None:  # A sequence or a map, which only ONNX Runtime sees.
            continue
        if not isinstance(array, np.ndarray | np.generic):
            raise UserError(
                f"The input {spec.name} must be a numpy array, not {type(array).__name__}."
            )
        if array.dtype != spec.dtype and not (spec.dtype.kind == "O" and array.dtype.kind == "U"):
            raise UserError(f"The input {spec.name} must be {spec.dtype}, not {array.dtype}.")
        if not spec.accepts(array.shape):
            raise UserError(
                f"The input {spec.name} must have the shape {spec.describe_shape()}, "
                f"not {list(array.shape)}."
            )
        feed[spec.name] = np.asarray(array)
    return feed


def _key_by_name[T](
    specs: Sequence[TensorSpec], items: Sequence[T] | Mapping[str, T], noun: str
) -> dict[str, T]:
    names = [spec.name for spec in specs]
    if isinstance(items, Mapping):
        for name in items:
            if name not in names:
                raise UserError(f"The model has no input named {name}. {_describe_inputs(specs)}")
        return dict(items)
    if not isinstance(items, list | tuple):
        received = type(items).__name__
        raise UserError(
            f"Give a list or a dict of {noun}, not {received}. {_describe_inputs(specs)}"
        )
    if len(items) != len(names):
        raise UserError(f"Got {len(items)} {noun}. {_describe_inputs(specs)}")
    return dict(zip(names, items, strict=True))


def _describe_inputs(specs: Sequence[TensorSpec]) -> str:
    descriptions = (f"{spec.name} ({spec.dtype}, {spec.describe_shape()})" for spec in specs)
    return f"The model expects {', '.join(descriptions) or 'no inputs'}."
