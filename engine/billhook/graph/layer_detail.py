"""The distribution of one layer's weights, and the positions of its zeros."""

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.layers import Layer, find_layers, read_weight
from billhook.graph.sparsity import compute_zero_mask, detect_sparsity_pattern
from billhook.schemas.model_summary import LayerDetail

HISTOGRAM_BINS = 64
THUMBNAIL_SIDE = 64


def describe_layer(model: ir.Model, layer_id: str) -> LayerDetail:
    """Return the statistics, histogram and zero pattern of the layer `layer_id`."""
    for layer in find_layers(model):
        if layer.id == layer_id:
            return _compute_detail(model, layer)
    raise UserError(f"The model has no layer {layer_id}.")


def describe_layers(model: ir.Model) -> tuple[LayerDetail, ...]:
    """Return `describe_layer` for every layer, in graph order."""
    return tuple(_compute_detail(model, layer) for layer in find_layers(model))


def _compute_detail(model: ir.Model, layer: Layer) -> LayerDetail:
    weight = read_weight(model, layer.id).astype(np.float32, copy=False)
    is_zero = compute_zero_mask(model, layer)
    minimum, maximum = float(weight.min()), float(weight.max())
    margin = 0.0 if maximum - minimum > 1e-4 * abs(maximum) else max(0.5, abs(maximum) / 2)
    edges = np.linspace(minimum - margin, maximum + margin, HISTOGRAM_BINS + 1)
    counts, _ = np.histogram(weight[~is_zero], edges)
    is_nonzero = ~layer.uses[0].to_matrix(is_zero)
    density = _downsample_rows(_downsample_rows(is_nonzero).T).T
    corner = is_nonzero[:THUMBNAIL_SIDE, :THUMBNAIL_SIDE]
    return LayerDetail(
        id=layer.id,
        matrix_shape=is_nonzero.shape,
        minimum=minimum,
        maximum=maximum,
        mean=float(weight.mean(dtype=np.float64)),
        deviation=float(weight.std(dtype=np.float64)),
        zeros=int(np.count_nonzero(is_zero)),
        histogram_edges=tuple(edges.tolist()),
        histogram_counts=tuple(counts.tolist()),
        pattern=detect_sparsity_pattern(layer, is_zero),
        density=tuple(tuple(row) for row in density.round(2).tolist()),
        corner=tuple("".join("01"[bit] for bit in row) for row in corner.tolist()),
    )


def _downsample_rows(matrix: np.ndarray) -> np.ndarray:
    """Average the rows in at most `THUMBNAIL_SIDE` consecutive groups."""
    groups = np.array_split(matrix, min(THUMBNAIL_SIDE, len(matrix)))
    return np.stack([group.mean(axis=0) for group in groups])
