"""Solves single layers for their planned sparsity and precision, and caches the solutions."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from billhook.arrays import FloatArray
from billhook.compression.admm import AdmmSolver, Multiply
from billhook.compression.calibration.moments import LayerStatistics
from billhook.compression.editor import WeightEditor
from billhook.compression.quantization.qdq import QdqWriter
from billhook.compression.quantization.quantizer import (
    choose_input_range,
    expand_channel_scales,
    quantize_weight,
)
from billhook.compression.quantization.ranges import InputRange
from billhook.compression.quantization.rounding import RoundedWeight
from billhook.graph.layers import Layer
from billhook.planning.profiles import Pattern, Precision
from billhook.samples.spill_cache import CachedArray, SpillCache


@dataclass(frozen=True)
class LayerProblem:
    """Everything that a layer's solution depends on, apart from its statistics."""

    layer: Layer  # After unit removal.
    sparsity: float | None  # None if the layer gets no new zeros.
    pattern: Pattern
    precision: Precision
    input_key: Hashable  # Equal for the layers that can share one quantized input.
    slice_key: tuple[bytes, ...]  # Identifies the outputs and inputs that unit removal keeps.


@dataclass(frozen=True)
class LayerSolution:
    """A float weight or, with `scales` and `input_range`, an int8 one."""

    values: CachedArray  # [groups, outputs, inputs]
    means: dict[str, tuple[FloatArray, FloatArray]]
    scales: FloatArray | None = None
    input_range: InputRange | None = None


class SolutionCache:
    """The solutions for one set of statistics.

    With `is_stitched`, the statistics are those of the original model, and ADMM stops early.
    """

    def __init__(self, spill_cache: SpillCache, is_stitched: bool) -> None:
        self._spill_cache, self._is_stitched = spill_cache, is_stitched
        self._solutions: dict[LayerProblem, LayerSolution] = {}
        self._ranges: dict[Hashable, InputRange] = {}

    def prepare_range(
        self, problem: LayerProblem, load_statistics: Callable[[], LayerStatistics]
    ) -> InputRange:
        """Return the range of the layer's input. The first layer to ask for it decides."""
        if problem.input_key not in self._ranges:
            self._ranges[problem.input_key] = choose_input_range(problem.layer, load_statistics())
        return self._ranges[problem.input_key]

    def solve(
        self,
        problem: LayerProblem,
        load_statistics: Callable[[], LayerStatistics],
        multiply: Multiply = np.matmul,
    ) -> LayerSolution:
        """Return the cached solution of `problem`, or compute it. Layers may run in parallel."""
        if problem in self._solutions:
            return self._solutions[problem]
        statistics = load_statistics()
        if problem.sparsity is not None:
            arguments = problem.sparsity, problem.pattern, self._is_stitched
            weight = AdmmSolver(statistics, multiply).prune(*arguments)
        elif self._is_stitched and not any(problem.slice_key):
            weight = statistics.weight
        else:
            weight = AdmmSolver(statistics, multiply).refit()
        if problem.precision == "int8":
            input_range = self.prepare_range(problem, lambda: statistics)
            covariance = statistics.moments.covariance
            rounded = quantize_weight(problem.layer, weight, covariance, input_range)
            values = self._spill_cache.store(rounded.values)
            solution = LayerSolution(values, statistics.means, rounded.scales, input_range)
        else:
            solution = LayerSolution(self._spill_cache.store(weight), statistics.means)
        self._solutions[problem] = solution
        return solution


class SolutionWriter(WeightEditor):
    """Writes solutions into `model` in place, in the order of the layers."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self._qdq_writer = QdqWriter(self.rewriter)

    def write(self, layer: Layer, solution: LayerSolution) -> None:
        """Replace the weight of `layer`, correct its bias and, for int8, quantize its input."""
        if solution.scales is None or solution.input_range is None:
            self.replace_weight(layer, solution.values.load(), solution.means)
            return
        rounded = RoundedWeight(solution.values.load(), solution.scales)
        scales = expand_channel_scales(layer, solution.input_range.channel_scales)
        # The bias is corrected for the rounded weight, so it cancels the mean rounding error.
        self.replace_weight(layer, rounded.dequantize() * scales, solution.means)
        self._qdq_writer.write(layer, rounded, solution.input_range)
