"""Finds the layers that cannot be pruned, each with the reason."""

import onnx_ir as ir

from billhook.compression.calibration.im2col import count_kernel_elements
from billhook.compression.calibration.moments import MAX_INPUT_FEATURES
from billhook.graph.layers import Layer, is_quantizer
from billhook.graph.masks import BLOCK_SIZE
from billhook.planning.profiles import PatternChoice


def find_immutable_layers(model: ir.Model, layers: tuple[Layer, ...]) -> dict[str, str]:
    """Return the layers whose weights cannot be changed, by id, with the reason."""
    quantizers = {node.name for node in model.graph.all_nodes() if is_quantizer(node)}
    reasons = {}
    for layer in layers:
        stored = model.graph.initializers[layer.id]
        direct_consumers = {node.name for node in stored.consumers()}
        if layer.quantized or any(quantizers.intersection(use.path) for use in layer.uses):
            reasons[layer.id] = "it is quantized already; start from the float model"
        elif stored.is_graph_output() or not direct_consumers.issuperset(layer.other_consumers):
            reasons[layer.id] = "its tensor also has a consumer that does not use it as a weight"
    return reasons


def find_oversized_layers(layers: tuple[Layer, ...]) -> dict[str, str]:
    """Return the layers whose covariance, which int8 and unit removal need, is too large."""
    wide = (layer for layer in layers if layer.uses[0].matrix_shape[1] > MAX_INPUT_FEATURES)
    return {layer.id: f"it has more than {MAX_INPUT_FEATURES:,} inputs" for layer in wide}


def get_unsupported_pattern_reason(layer: Layer, pattern: PatternChoice) -> str | None:
    """Return why `layer` cannot have zeros in `pattern`, or None if it can."""
    use = layer.uses[0]
    channel_count = use.matrix_shape[1] // count_kernel_elements(use)
    if pattern in ("block4", "2:4") and channel_count % BLOCK_SIZE:
        return f"its count of input channels is not a multiple of {BLOCK_SIZE}"
    return None
