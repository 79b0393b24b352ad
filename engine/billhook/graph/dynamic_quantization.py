"""Recognize dynamically quantized models, and locate the float model that one was made from."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.layers import find_layers
from billhook.graph.skipped_weights import find_skipped_weights

DYNAMIC_OPERATORS = (
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MatMulBnb4",
    "QAttention",
)
"""Their weights are integers, and their activations are quantized at run time or not at all."""

QUANTIZED_SUFFIX = re.compile(r"[_.-](quant\w*|q?u?int[48]\w*|q[48](f16)?|bnb4)$", re.IGNORECASE)

MODEL_PATH_KEY = "billhook.path"
"""In `graph.meta`: the file that the model was loaded from."""


def select_float_original(path: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate named like `path` without its quantization suffix, if there is one.

    One in the same directory is preferred: `onnx/model.onnx` for `onnx/model_quantized.onnx`.
    """
    quantized = PurePosixPath(path)
    original = quantized.with_stem(QUANTIZED_SUFFIX.sub("", quantized.stem) or quantized.stem)
    matches = [name for name in candidates if PurePosixPath(name).name == original.name]
    if original == quantized or not matches:
        return None
    return str(original) if str(original) in matches else matches[0]


def get_original_uri_path(model_path: Path) -> Path:
    """Return the file beside a downloaded model that holds the URI of its float original."""
    return model_path.with_name(f"{model_path.name}.float-original.txt")


def describe_dynamic_quantization(model: ir.Model) -> str | None:
    """Return why `model` cannot be optimized and where its float original is, or None."""
    nodes = (node for node in model.graph.all_nodes() if node.op_type in DYNAMIC_OPERATORS)
    if (node := next(nodes, None)) is None:
        return None
    location = _locate_float_original(model.graph.meta.get(MODEL_PATH_KEY))
    return (
        f"The model is dynamically quantized ({node.op_type} in node {node.name}), so its weights "
        "cannot be pruned or quantized again. Start from the float original"
        + (f": {location}" if location else ".")
    )


def require_float_original(model: ir.Model) -> None:
    """Raise a UserError if most multiplied weights of `model` are dynamically quantized."""
    if (description := describe_dynamic_quantization(model)) is None:
        return
    layers = find_layers(model)
    skipped_weights = find_skipped_weights(model, layers)
    float_count = sum(layer.elements for layer in layers if not layer.quantized)
    quantized_count = sum(layer.elements for layer in layers if layer.quantized) + sum(
        weight.elements for weight in skipped_weights if weight.op_type in DYNAMIC_OPERATORS
    )
    if quantized_count >= float_count:
        raise UserError(description)


def _locate_float_original(path: Path | None) -> str | None:
    if path is None:
        return None
    if (uri_path := get_original_uri_path(path)).is_file():
        return uri_path.read_text(encoding="utf-8", errors="replace")[:300]
    name = select_float_original(path.name, (file.name for file in path.parent.glob("*.onnx")))
    return name and str(path.with_name(name))
