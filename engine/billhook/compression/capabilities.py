"""Analyses a model once: which compression methods each of its layers supports."""

from dataclasses import dataclass

import onnx_ir as ir

from billhook.compression.eligibility import (
    find_immutable_layers,
    find_oversized_layers,
    get_unsupported_pattern_reason,
)
from billhook.compression.quantization.opset import upgrade_opset_for_int8
from billhook.compression.quantization.qdq import get_unsupported_int8_reason
from billhook.compression.structured.dependency_groups import DependencyGroup
from billhook.compression.structured.validation import find_structure
from billhook.graph.inputs import Shapes
from billhook.graph.layers import Layer, find_layers
from billhook.planning.profiles import PatternChoice


@dataclass(frozen=True)
class LayerCapabilities:
    """The result of `find_capabilities`. Each dictionary of strings maps a layer id to a reason."""

    model: ir.Model  # With `int8`, in an opset that has per-channel quantization.
    layers: tuple[Layer, ...]
    pattern: PatternChoice
    int8: bool
    immutable: dict[str, str]
    unprunable: dict[str, str]  # With `pattern`.
    float_only: dict[str, str]
    groups: dict[str, DependencyGroup]  # By consumer. For the patterns "structured" and "auto".
    ungrouped: dict[str, str]  # The layers whose input units cannot be removed.

    @property
    def prunable(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.id not in self.unprunable]

    @property
    def quantizable(self) -> list[Layer]:
        return [layer for layer in self.layers if self.int8 and layer.id not in self.float_only]

    @property
    def precision_sources(self) -> dict[str, str]:
        """With "structured": for each layer that only feeds a group, the group's consumer."""
        return {
            feeder.id: name
            for name, group in self.groups.items()
            for feeder in group.feeders
            if self.pattern == "structured" and feeder.id not in self.groups
        }

    def supports_block4_option(self, layer: Layer) -> bool:
        """Whether the pattern "auto" offers `layer` int8 with block4 zeros."""
        return (
            self.pattern == "auto"
            and self.int8
            and layer.id not in self.float_only
            and get_unsupported_pattern_reason(layer, "block4") is None
        )


def find_capabilities(
    model: ir.Model, pattern: PatternChoice, int8: bool, shapes: Shapes
) -> LayerCapabilities:
    """Analyse `model`. Int8 and unit removal need `shapes`, which are any at which it runs."""
    model = upgrade_opset_for_int8(model, shapes) if int8 else model
    layers = find_layers(model)
    immutable = find_immutable_layers(model, layers)
    never_int8 = find_oversized_layers(layers) | immutable
    unprunable, float_only, groups, ungrouped = {}, {}, {}, {}
    for layer in layers:
        if reason := immutable.get(layer.id) or get_unsupported_pattern_reason(layer, pattern):
            unprunable[layer.id] = reason
        if int8 and (
            reason := never_int8.get(layer.id) or get_unsupported_int8_reason(model, layer)
        ):
            float_only[layer.id] = reason
    if pattern in ("structured", "auto"):
        structure = find_structure(model, shapes, layers)
        groups, ungrouped = structure.groups, structure.ungrouped
    if pattern == "structured":
        unprunable = ungrouped
        for name, group in groups.items():
            members = [name, *(feeder.id for feeder in group.feeders if feeder.id not in groups)]
            if reason := next(filter(None, map(float_only.get, members)), None):
                float_only |= dict.fromkeys(members, reason)
    return LayerCapabilities(
        model, layers, pattern, int8, immutable, unprunable, float_only, groups, ungrouped
    )
