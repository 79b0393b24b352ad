"""Advances the calibration batches through a model layer by layer, and collects statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.activation_cache import ActivationCache
from billhook.compression.calibration.collector import LayerSite, MomentCollector
from billhook.compression.calibration.dataset import CalibrationSet
from billhook.compression.calibration.im2col import LayerMatrixView, read_matrix
from billhook.compression.calibration.importance import Importance
from billhook.compression.calibration.moments import (
    LayerStatistics,
    MatrixSlice,
    make_identity_moments,
    pool_moments,
)
from billhook.compression.calibration.resources import ComputeResources
from billhook.graph.layers import Layer

# Calibration rows for each input feature: to rank and predict, and to fit the delivered weights.
_PROFILE_ROWS_PER_INPUT = 6
_FIT_ROWS_PER_INPUT = 24


@dataclass(frozen=True)
class StudentModel:
    """A copy of the model that the caller compresses in place, one layer after each observation."""

    model: ir.Model
    values: Mapping[str, ir.Value]  # By name; the caller keeps it current.
    layers: Mapping[str, Layer]
    slices: Mapping[str, MatrixSlice]  # Of the layers that unit removal has made smaller.
    residuals: Mapping[str, str]  # By layer: the tensor that is added to its output.


class SequentialCalibrator:
    """Observes layers in the order of their first use.

    With a `student`, each layer gets its inputs from the student and its targets from `model`.
    """

    def __init__(
        self,
        model: ir.Model,
        calibration: CalibrationSet,
        resources: ComputeResources,
        importance: Importance,
        student: StudentModel | None = None,
    ) -> None:
        self._model, self._student = model, student
        self._calibration, self._resources, self._importance = calibration, resources, importance
        self._nodes = {node.name: node for node in model.graph}
        sources = calibration.load_inputs, resources.spill_cache
        self._activations = ActivationCache(model, *sources)
        if student is not None:
            self._student_nodes = {node.name: node for node in student.model.graph}
            self._student_activations = ActivationCache(student.model, *sources, student.values)

    def observe(self, layer: Layer) -> LayerStatistics:
        """Return the statistics of `layer` of the original, in the shape of the student's."""
        student = self._student
        kept = student.slices.get(layer.id) if student else None
        self._activations.advance_to(layer)
        residual = None
        if student is not None:
            self._student_activations.advance_to(student.layers[layer.id])
            if student.residuals.get(layer.id) in self._activations.live_tensors:
                residual = student.residuals[layer.id]
        weight = read_matrix(self._model, layer)
        by_node = {}
        for index, use in enumerate(layer.uses):
            # The tensors inside a branch or a loop cannot be read.
            if use.node not in self._nodes:
                continue
            view = LayerMatrixView(use, self._nodes[use.node])
            if view.input_name is None:
                continue
            matrix = read_matrix(self._model, layer, use) if index else weight
            collector = MomentCollector(
                self._calibration,
                self._resources,
                self._importance,
                LayerSite(view, self._activations),
                kept.select_outputs(matrix) if kept else matrix,
                self._find_student_site(layer, index),
                kept,
                residual,
            )
            if moments := collector.collect(
                _FIT_ROWS_PER_INPUT if student else _PROFILE_ROWS_PER_INPUT
            ):
                by_node[use.node] = moments
        importance = self._importance.get_output_weights(layer)
        if kept:
            weight, importance = kept.select_matrix(weight), kept.select_outputs(importance)
        # Uses that read the tensor in different layouts have no common least-squares problem.
        can_pool = by_node and _has_one_layout(layer)
        return LayerStatistics(
            weight,
            pool_moments(list(by_node.values())) if can_pool else make_identity_moments(weight),
            {node: (moments.mean, moments.target_mean) for node, moments in by_node.items()},
            importance,
        )

    def _find_student_site(self, layer: Layer, use_index: int) -> LayerSite | None:
        if self._student is None:
            return None
        use = self._student.layers[layer.id].uses[use_index]
        view = LayerMatrixView(use, self._student_nodes[use.node])
        return LayerSite(view, self._student_activations)


def estimate_work_fractions(layers: Sequence[Layer]) -> list[float]:
    """Estimate the fraction of the fitting time that precedes each layer, followed by 1."""
    costs = [1e9 + layer.elements * (500 + layer.uses[0].matrix_shape[1] / 4) for layer in layers]
    return [float(fraction) for fraction in np.cumsum([0, *costs]) / max(sum(costs), 1)]


def _has_one_layout(layer: Layer) -> bool:
    first, *others = layer.uses
    indexes = np.arange(layer.elements).reshape(layer.shape) if others else np.empty(0)
    return all(
        use.groups == first.groups
        and np.array_equal(use.to_matrix(indexes), first.to_matrix(indexes))
        for use in others
    )
