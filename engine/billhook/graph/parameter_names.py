"""Restore the name that each layer's weight has in PyTorch.

Exporters rename the weights that they transpose or fold. The remaining evidence, most reliable
first: the initializer's name, the dynamo exporter's `folded_from` metadata, the name of the
layer's bias, and the module path in the node's name or metadata.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.checkpoints import ParameterCheckpoint, read_checkpoint
from billhook.graph.layers import Layer, find_layers, read_weight

Certainty = Literal["confirmed", "certain", "likely", "unknown"]
"""confirmed: by a checkpoint or the user. certain: stated in the file. likely: derived."""

WRAPPER_ATTRIBUTES = ("model", "module", "_orig_mod", "wrapped", "wrapped_model", "inner", "net")
"""The attributes under which export wrappers, DataParallel and torch.compile hold a model."""

FOLDED_FROM_KEY = "pkg.onnxscript.optimizer.folded_from"
EXACT_NAMES_KEY = "billhook.exact_parameter_names"
"""Model metadata: no name has a wrapper's prefix."""


@dataclass(frozen=True)
class ParameterName:
    """The PyTorch name of one layer's weight, and the evidence for it."""

    layer: str
    name: str | None
    shape: tuple[int, ...]  # In PyTorch, where a Linear's weight is [outputs, inputs].
    certainty: Certainty
    evidence: str


@dataclass(frozen=True)
class ParameterNames:
    """The names of all layers of a model, in graph order."""

    parameters: tuple[ParameterName, ...]


def is_parameter_name(name: str) -> bool:
    """Return whether `name` is a dotted path that cannot be parsed as recipe syntax."""
    return re.fullmatch(r"(?!__ALL|.*OBJECT\.)[\w\-]+(\.[\w\-]+)*", name) is not None


def restore_names(model: ir.Model, checkpoint: Path | None = None) -> ParameterNames:
    """Name each layer. `checkpoint` is a safetensors file, or a list of names and shapes."""
    layers = find_layers(model)
    names = _reject_duplicates(_read_names(model, layers))
    if checkpoint:
        names = _match_checkpoint(model, layers, names, read_checkpoint(checkpoint))
    elif EXACT_NAMES_KEY not in model.metadata_props:
        names = _strip_wrapper_prefix(model, names)
    return ParameterNames(tuple(_reject_duplicates(names)))


def correct_names(names: ParameterNames, corrections: Mapping[str, str]) -> ParameterNames:
    """Apply the user's `corrections`, a map from layer id to parameter name."""
    corrected = {parameter.layer: parameter for parameter in names.parameters}
    for layer, name in corrections.items():
        if layer not in corrected:
            raise UserError(f"The model has no layer {layer!r}.")
        if not is_parameter_name(name.strip()):
            raise UserError(f"{name!r} is not a parameter's name, such as encoder.0.weight.")
        corrected[layer] = replace(
            corrected[layer], name=name.strip(), certainty="confirmed", evidence="You gave it."
        )
    for duplicate, count in Counter(parameter.name for parameter in corrected.values()).items():
        if duplicate and count > 1:
            raise UserError(f"{count} layers would be named {duplicate}.")
    return ParameterNames(tuple(corrected.values()))


def adopt_parameter_names(model: ir.Model, get_final_name: Callable[[str], str]) -> None:
    """Rename the initializers of a fresh export after their PyTorch parameters, in place.

    `get_final_name` maps a name inside the export's wrapper to the name in the checkpoint.
    """
    new_names = {name: name for name in model.graph.initializers}
    for parameter in _reject_duplicates(_read_names(model, find_layers(model))):
        if parameter.name and parameter.certainty == "certain":
            new_names[parameter.layer] = parameter.name
    for value in list(model.graph.initializers.values()):
        name = get_final_name(new_names[str(value.name)])
        if name not in model.graph.initializers:
            value.name = name
        if FOLDED_FROM_KEY in value.metadata_props:
            sources = _parse_quoted_strings(value.metadata_props[FOLDED_FROM_KEY])
            value.metadata_props[FOLDED_FROM_KEY] = repr([name] if len(sources) == 1 else [])
    model.metadata_props[EXACT_NAMES_KEY] = "true"


def _read_names(model: ir.Model, layers: Sequence[Layer]) -> list[ParameterName]:
    nodes = {str(node.name): node for node in model.graph.all_nodes()}
    return [_read_name(model, layer, nodes[layer.uses[0].node]) for layer in layers]


def _read_name(model: ir.Model, layer: Layer, node: ir.Node) -> ParameterName:
    metadata = model.graph.initializers[layer.id].metadata_props
    sources = _parse_quoted_strings(metadata.get(FOLDED_FROM_KEY, ""))
    folded_name = sources[0] if len(sources) == 1 and re.search(r"\.|weight", sources[0]) else None
    matrix_shape = layer.uses[0].matrix_shape if len(layer.shape) == 2 else layer.shape

    name = layer.id.removesuffix("_quantized")
    is_named_weight = "weight" in name.rpartition(".")[2] and ("." in name or name == "weight")
    is_pytorch_path = model.producer_name == "pytorch" and re.search(r"\.[^\W\d]\w*$", name)
    if (is_named_weight or is_pytorch_path) and is_parameter_name(name):
        shape = matrix_shape if folded_name == name else layer.shape
        return ParameterName(layer.id, name, shape, "certain", "The tensor has this name.")

    if layer.uses[0].is_recurrent:
        return _derive_recurrent_name(layer, node)
    bias_name, module_name = _derive_name_from_bias(node), _derive_name_from_module(node)
    agreed_name = bias_name if bias_name == module_name else None
    candidates: list[tuple[str | None, Certainty, str]] = [
        (folded_name, "certain", "The exporter's metadata states it."),
        (agreed_name, "certain", "Its bias and its module agree."),
        (bias_name, "likely", "It follows from the name of its bias."),
        (module_name, "likely", "It follows from the module path of its node."),
    ]
    for candidate, certainty, evidence in candidates:
        if candidate and is_parameter_name(candidate):
            return ParameterName(layer.id, candidate, matrix_shape, certainty, evidence)
    return ParameterName(layer.id, None, matrix_shape, "unknown", "The file does not record it.")


def _derive_recurrent_name(layer: Layer, node: ir.Node) -> ParameterName:
    use, path = layer.uses[0], _get_module_path(node)
    if use.groups > 1 or not path or not is_parameter_name(path):
        evidence = "It holds both directions." if use.groups > 1 else "The file does not record it."
        return ParameterName(layer.id, None, use.matrix_shape, "unknown", evidence)
    # The TorchScript exporter names the nodes of a stacked module LSTM, LSTM_1, LSTM_2...
    index = re.search(rf"/{node.op_type}_(\d+)$", str(node.name))
    name = f"{path}.weight_{'ih' if use.operand == 1 else 'hh'}_l{index[1] if index else 0}"
    evidence = "It follows from the module path of its node."
    return ParameterName(layer.id, name, use.matrix_shape, "likely", evidence)


def _parse_quoted_strings(python_list: str) -> list[str]:
    return re.findall(r"'([^']*)'", python_list)


def _derive_name_from_bias(node: ir.Node) -> str | None:
    operands = list(node.inputs[2:])
    if "MatMul" in node.op_type:
        adds = [consumer for consumer in node.outputs[0].consumers() if consumer.op_type == "Add"]
        operands += [value for add in adds for value in add.inputs]
    # Not only initializers: exporters store equal biases once, and alias the rest with Identity.
    for value in filter(None, operands):
        # in_proj_bias is the bias of torch.nn.MultiheadAttention.
        if match := re.fullmatch(r"(.+\.|in_proj_|.+\.in_proj_)bias", str(value.name)):
            return f"{match[1]}weight"
    return None


def _derive_name_from_module(node: ir.Node) -> str | None:
    path = _get_module_path(node)
    return f"{path}.weight" if path else None


def _get_module_path(node: ir.Node) -> str:
    if scopes := _parse_quoted_strings(node.metadata_props.get("pkg.torch.onnx.name_scopes", "")):
        # A convolution with a folded batch normalization has the path of the latter.
        return scopes[-2] if len(scopes) > 1 and "batch_norm" not in scopes[-1] else ""
    if not str(node.name).startswith("/"):
        return ""
    # The TorchScript exporter repeats a Sequential's name in its child: /features/features.0/Conv.
    parts: list[str] = []
    for part in str(node.name).split("/")[1:-1]:
        if parts and part.startswith(f"{parts[-1]}."):
            parts.pop()
        parts.append(part)
    return ".".join(parts)


def _reject_duplicates(names: list[ParameterName]) -> list[ParameterName]:
    """Of several layers with one name, only the one whose initializer has that name keeps it."""
    counts = Counter(parameter.name for parameter in names)
    return [
        _mark_unknown(
            parameter, f"It is one of {counts[parameter.name]} layers that map to {parameter.name}."
        )
        if parameter.name and counts[parameter.name] > 1 and parameter.name != parameter.layer
        else parameter
        for parameter in names
    ]


def _mark_unknown(parameter: ParameterName, evidence: str) -> ParameterName:
    return replace(parameter, name=None, certainty="unknown", evidence=evidence)


def _strip_wrapper_prefix(model: ir.Model, names: list[ParameterName]) -> list[ParameterName]:
    """Remove a prefix such as `model.` if every parameter has it and a named module follows."""
    stored = [name for name in model.graph.initializers if name.endswith((".weight", ".bias"))]
    restored = [parameter.name for parameter in names if parameter.name]
    paths = [name.split(".") for name in stored + restored]
    depth = 0
    while paths and paths[0][depth] in WRAPPER_ATTRIBUTES:
        if any(
            len(path) < depth + 3 or path[depth] != paths[0][depth] or path[depth + 1].isdigit()
            for path in paths
        ):
            break
        depth += 1
    if not depth:
        return names
    prefix = ".".join(paths[0][:depth])
    return [
        replace(
            parameter,
            name=parameter.name.removeprefix(f"{prefix}."),
            certainty="likely",
            evidence=f"{parameter.evidence} The prefix {prefix} was removed as a wrapper's.",
        )
        if parameter.name
        else parameter
        for parameter in names
    ]


def _match_checkpoint(
    model: ir.Model,
    layers: Sequence[Layer],
    names: list[ParameterName],
    checkpoint: ParameterCheckpoint,
) -> list[ParameterName]:
    matches: dict[str, ParameterName] = {}
    used_names: set[str] = set()

    def record_match(layer_id: str, name: str | None, certainty: Certainty, evidence: str) -> None:
        if name and is_parameter_name(name):
            shape = checkpoint.shapes[name]
            matches[layer_id] = ParameterName(layer_id, name, shape, certainty, evidence)
            used_names.add(name)

    for parameter in names:
        name = parameter.name and checkpoint.find_by_name(parameter.name, parameter.shape)
        record_match(parameter.layer, name, "confirmed", "The checkpoint has this name and shape.")
    for layer, parameter in zip(layers, names, strict=True):
        if layer.id not in matches and checkpoint.values:
            matrix = layer.uses[0].to_matrix(read_weight(model, layer.id))
            name = checkpoint.find_by_values(matrix, parameter.shape, used_names)
            evidence = "The checkpoint has these weights under this name."
            record_match(layer.id, name, "confirmed", evidence)

    # Only their shapes and, in a list without values, their order identify the remaining layers.
    unmatched: dict[tuple[int, ...], list[str]] = {}
    for parameter in names:
        if parameter.layer not in matches:
            unmatched.setdefault(parameter.shape, []).append(parameter.layer)
    for shape, layer_ids in unmatched.items():
        unused = [
            name
            for name in checkpoint.find_by_shape(shape)
            if checkpoint.shapes[name] == shape and name not in used_names
        ]
        if len(unused) == len(layer_ids) and (len(unused) == 1 or not checkpoint.values):
            for layer_id, name in zip(layer_ids, unused, strict=True):
                record_match(
                    layer_id, name, "likely", "Its shape and index in the checkpoint match."
                )
    return [
        matches.get(parameter.layer)
        or _mark_unknown(
            parameter, f"The checkpoint has no single match for {parameter.name or 'it'}."
        )
        for parameter in names
    ]
