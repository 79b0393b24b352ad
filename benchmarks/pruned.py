"""The model files that engines are timed on. They are pruned by magnitude: only speed counts."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from benchmarks.models import get_cached_file, get_model_path
from billhook.compression.capabilities import find_capabilities
from billhook.graph.editing import replace_input_shapes
from billhook.graph.inputs import generate_random_inputs, resolve_shapes
from billhook.graph.layers import find_layers
from billhook.graph.loading import load_model
from billhook.graph.saving import save_model
from billhook.planning.plan import LayerPlan
from billhook.profiling.magnitude_proxy import MagnitudePruner

TOKEN_COUNTS = {"distilbert": 128, "minilm": 128, "bert": 512}
"""The sequence length at which each model with a dynamic one is timed."""


def get_pruned_file(
    name: str, sparsity: float, precision: str = "float", pattern: str = "unstructured"
) -> Path:
    """Return model `name` with `sparsity` in every layer but a convolutional stem."""
    if not sparsity and precision == "float" and name not in TOKEN_COUNTS:
        return get_model_path(name)

    def write_pruned(path: Path) -> None:
        model = _fix_sequence_length(name, load_model(get_model_path(name)))
        if sparsity or precision == "int8":
            capabilities = find_capabilities(
                model, pattern, precision == "int8", resolve_shapes(model)
            )
            first_layer = next(iter(find_layers(model)))
            stem_id = first_layer.id if first_layer.uses[0].op_type == "Conv" else None
            plans = [
                LayerPlan(layer.id, 0 if layer.id == stem_id else sparsity, pattern, precision)
                for layer in capabilities.layers
            ]
            model = MagnitudePruner(capabilities).prune(plans)
        save_model(model, path)

    return get_cached_file(
        f"pruned/{name}_{precision}_{pattern}_{100 * sparsity:.0f}.onnx", write_pruned
    )


def get_inputs_file(name: str, batch_size: int = 1) -> Path:
    """Return an .npz file with one batch of random inputs for the files of model `name`."""

    def write_inputs(path: Path) -> None:
        model = _fix_sequence_length(name, load_model(get_model_path(name)))
        np.savez(
            path, **generate_random_inputs(model, resolve_shapes(model, batch_size=batch_size))
        )

    return get_cached_file(f"pruned/{name}_batch{batch_size}.npz", write_inputs)


def _fix_sequence_length(name: str, model: ir.Model) -> ir.Model:
    """Any dynamic axis but the batch sends DeepSparse to its slow fallback."""
    if name not in TOKEN_COUNTS:
        return model
    return replace_input_shapes(
        model, dict.fromkeys(resolve_shapes(model), ("batch", TOKEN_COUNTS[name]))
    )
