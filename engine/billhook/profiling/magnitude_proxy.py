"""Builds proxies for timing: models with a plan's shapes, zeros and types, but no accuracy."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.im2col import read_matrix
from billhook.compression.capabilities import LayerCapabilities
from billhook.compression.quantization.output_qdq import insert_output_qdq
from billhook.compression.quantization.qdq import QdqWriter
from billhook.compression.quantization.ranges import PLACEHOLDER_RANGE
from billhook.compression.quantization.rounding import RoundedWeight, round_weight
from billhook.compression.structured.slice_weights import remove_units, select_leading_units
from billhook.graph.editing import with_weights
from billhook.graph.layers import Layer, find_layers
from billhook.graph.masks import BLOCK_SIZE, compute_keep_mask, prune_weight
from billhook.graph.rewriter import GraphRewriter
from billhook.planning.plan import LayerPlan
from billhook.planning.profiles import Runtime


class MagnitudePruner:
    """Prunes by magnitude, which spreads the zeros over the rows about as the solver does."""

    def __init__(self, capabilities: LayerCapabilities, runtime: Runtime = "billhook") -> None:
        self._capabilities, self._runtime = capabilities, runtime
        self._rounded: dict[str, tuple[RoundedWeight, np.ndarray]] = {}

    def prune(self, plans: Sequence[LayerPlan]) -> ir.Model:
        """Return the proxy for `plans`. Methods that a layer does not support are skipped."""
        capabilities, model = self._capabilities, self._capabilities.model
        kept = [
            select_leading_units(capabilities.groups[plan.id], plan.unit_sparsity)
            for plan in plans
            if plan.unit_sparsity and plan.id in capabilities.groups
        ]
        model = remove_units(model, kept) if kept else model
        layers = {
            layer.id: layer for layer in (find_layers(model) if kept else capabilities.layers)
        }
        sparsities = {
            plan.id: plan.weight_sparsity * (plan.id not in capabilities.unprunable)
            for plan in plans
        }
        int8_ids = {
            plan.id for plan in plans if plan.precision == "int8"
        } - capabilities.float_only.keys()
        weights = {
            plan.id: prune_weight(model, layers[plan.id], plan.sparsity, plan.pattern, exact=False)
            for plan in plans
            if sparsities[plan.id] and plan.id not in int8_ids
        }
        proxy = with_weights(model, weights)
        writer = QdqWriter(GraphRewriter(proxy))
        for plan in plans:
            if plan.id in int8_ids:
                rounded = self._prune_int8(model, layers[plan.id], plan, sparsities[plan.id])
                writer.write(layers[plan.id], rounded, PLACEHOLDER_RANGE)
        if int8_ids and self._runtime == "onnxruntime":
            return insert_output_qdq(proxy, lambda _, values: [PLACEHOLDER_RANGE] * len(values))
        return proxy

    def _prune_int8(
        self, model: ir.Model, layer: Layer, plan: LayerPlan, sparsity: float
    ) -> RoundedWeight:
        is_original = model is self._capabilities.model
        if is_original and layer.id in self._rounded:
            rounded, scores = self._rounded[layer.id]
        else:
            weight = read_matrix(model, layer)
            rounded, scores = round_weight(weight), np.square(weight)
            if is_original:
                self._rounded[layer.id] = rounded, scores
        if not sparsity or (plan.pattern != "unstructured" and scores.shape[-1] % BLOCK_SIZE):
            return rounded
        keep = compute_keep_mask(scores, sparsity, plan.pattern, exact=False)
        return RoundedWeight(rounded.values * keep, rounded.scales)
