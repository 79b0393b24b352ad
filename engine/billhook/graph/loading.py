"""Read a model file into a validated, canonical graph."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.canonicalize import canonicalize_model
from billhook.graph.conversions.pipeline import convert_model
from billhook.graph.dynamic_quantization import MODEL_PATH_KEY
from billhook.graph.hub import locate_model
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.proto import expand_sparse_tensors, read_proto, remove_zipmaps
from billhook.graph.tensors import TensorReader, has_data

CONVERSIONS_KEY = "billhook.conversions"
"""In the `meta` of a loaded model, but not of its copies: a sentence for each conversion."""

# onnx-ir logs warnings for the same faults that are raised as errors here.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)


def load_model(
    source: str | Path, *, convert: bool = True, allow_missing_data: bool = False
) -> ir.Model:
    """Read an ONNX file or, given as a string, an hf:// URI, into canonical form.

    With `convert`, half precision, fused operators and merged decoders are rewritten as described
    in `conversions`. With `allow_missing_data`, a missing external data file is an error only
    when one of its tensors is read.
    """
    path = locate_model(source)
    model = deserialize_model(
        read_proto(path), path, convert=convert, allow_missing_data=allow_missing_data
    )
    model.graph.meta[MODEL_PATH_KEY] = path
    for layer in find_layers(model):
        if not has_data(model.graph.initializers[layer.id]):
            continue
        if fault := describe_non_finite_values(read_weight(model, layer.id)):
            raise UserError(
                f"The weight {layer.id} holds {fault}. Training may have diverged: "
                "export an earlier checkpoint."
            )
    return model


def load_stored_form(model: ir.Model) -> ir.Model:
    """Return the result of `load_model` as its file has it, without conversions.

    This is the model that its user runs today, and so the baseline for a speed-up.
    """
    path = model.graph.meta.get(MODEL_PATH_KEY)
    return load_model(path, convert=False) if path and get_conversions(model) else model


def get_conversions(model: ir.Model) -> tuple[str, ...]:
    """Return a sentence for each conversion that loading applied to `model`."""
    return tuple(model.meta.get(CONVERSIONS_KEY, ()))


def choose_model_file(files: Sequence[Path]) -> Path:
    """Return the model among `files`. The others are its external data or companion files."""
    models = [file for file in files if file.suffix.lower() == ".onnx"] or list(files)
    if len(models) == 1:
        return models[0]
    names = ", ".join(file.name for file in models[:10]) or "no files"
    raise UserError(f"Expected exactly one .onnx file, with its data files if any; got {names}.")


def deserialize_model(
    proto: onnx.ModelProto,
    path: Path = Path("model.onnx"),
    *,
    convert: bool = True,
    allow_missing_data: bool = False,
) -> ir.Model:
    """Canonicalize `proto`, which is modified. Its external data is relative to `path`."""
    try:
        expand_sparse_tensors(proto)
        conversions = [
            f"The output {name} is a tensor of probabilities: its ZipMap is removed."
            for name in remove_zipmaps(proto)
        ]
        model = ir.serde.deserialize_model(proto)
        canonicalize_model(model)
        TensorReader(path, allow_missing_data).read_all(model)
        if convert and all(map(has_data, model.graph.initializers.values())):
            conversions += convert_model(model)
    except UserError, MemoryError:
        raise
    except Exception as error:  # onnx and onnx-ir report a malformed graph with any exception.
        raise UserError(
            f"{path.name} is not a valid ONNX model: {get_root_cause(error)}"
        ) from error
    model.meta[CONVERSIONS_KEY] = conversions
    return model


def get_root_cause(error: BaseException) -> str:
    """Return the message of the innermost cause of `error`, truncated to 500 characters."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error)[:500] or type(error).__name__


def describe_non_finite_values(array: np.ndarray) -> str | None:
    """Return "NaN" or "infinite values" if `array` has any, or else None."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return None
    return "NaN" if np.isnan(array).any() else "infinite values"
