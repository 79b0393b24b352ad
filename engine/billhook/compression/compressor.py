"""Builds compressed models from plans, reusing statistics and solved layers among them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from billhook.compression.admm import estimate_solver_bytes
from billhook.compression.biases import find_residual
from billhook.compression.calibration.dataset import CalibrationSet
from billhook.compression.calibration.importance import Importance
from billhook.compression.calibration.moments import LayerStatistics, MatrixSlice
from billhook.compression.calibration.resources import ComputeResources
from billhook.compression.calibration.sequential import (
    SequentialCalibrator,
    StudentModel,
    estimate_work_fractions,
)
from billhook.compression.capabilities import LayerCapabilities
from billhook.compression.plan_validation import adds_zeros, validate_plan
from billhook.compression.quantization.output_qdq import insert_output_qdq, make_range_calibrator
from billhook.compression.solutions import (
    LayerProblem,
    LayerSolution,
    SolutionCache,
    SolutionWriter,
)
from billhook.compression.structured.selection import UnitSelection, select_units
from billhook.compression.structured.slice_weights import find_matrix_slices, remove_units
from billhook.graph.layers import Layer, find_layers
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.profiles import Runtime
from billhook.progress import SILENT, Progress
from billhook.samples.dataset import Dataset

_MIN_IMAGE_COUNT = 450

_Loader = Callable[[], LayerStatistics]


@dataclass(frozen=True)
class _SlicedModel:
    """The original with a plan's units removed, before any refitting."""

    widths: dict[str, int]
    model: ir.Model
    layers: dict[str, Layer]
    slices: dict[str, MatrixSlice]


@dataclass(frozen=True)
class _SequentialFit:
    widths: dict[str, int]
    statistics: dict[str, _Loader]
    solutions: SolutionCache


class Compressor:
    """Applies plans to one model with one set of samples, in three ways.

    `fit` runs the samples through the partly compressed model, so that each layer compensates for
    the error of those before it. `stitch` solves each layer from the statistics of the original,
    and `refit` from those of the last `fit`. Neither of these two runs a sample again.

    `held_out` samples serve only `fit`, so the other statistics can be evaluated on them.
    """

    def __init__(
        self,
        capabilities: LayerCapabilities,
        samples: Dataset,
        resources: ComputeResources,
        importance: Importance,
        runtime: Runtime = "billhook",
        held_out: Dataset | None = None,
    ) -> None:
        self.capabilities, self.resources = capabilities, resources
        self._importance, self._runtime = importance, runtime
        self._calibration = CalibrationSet(
            samples, resources.spill_cache, _MIN_IMAGE_COUNT, held_out
        )
        self._layers = {layer.id: layer for layer in capabilities.layers}
        self._statistics: dict[str, _Loader] = {}
        self._selections: dict[str, dict[int, UnitSelection]] = {}
        self._solutions = SolutionCache(resources.spill_cache, is_stitched=True)
        self._sliced = _SlicedModel({}, capabilities.model, self._layers, {})
        self._last_fit: _SequentialFit | None = None

    def collect_statistics(self, layer_ids: Iterable[str], progress: Progress = SILENT) -> None:
        """Run the samples through the original, if any of these layers has no statistics yet."""
        missing = set(layer_ids) - self._statistics.keys()
        layers = [layer for layer in self.capabilities.layers if layer.id in missing]
        if not layers:
            return
        calibrator = SequentialCalibrator(
            self.capabilities.model, self._calibration, self.resources, self._importance
        )
        for layer, fraction in zip(layers, estimate_work_fractions(layers), strict=False):
            progress("Collecting layer statistics", fraction)
            self._statistics[layer.id] = calibrator.observe(layer).store(self.resources.spill_cache)

    def load_statistics(self, layer_id: str) -> LayerStatistics:
        """Return what `collect_statistics` stored for this layer."""
        return self._statistics[layer_id]()

    def rank_units(self, consumer_id: str) -> dict[int, UnitSelection]:
        """Return the units that a group keeps at each width. Needs the consumer's statistics."""
        if consumer_id not in self._selections:
            group = self.capabilities.groups[consumer_id]
            self._selections[consumer_id] = select_units(group, self.load_statistics(consumer_id))
        return self._selections[consumer_id]

    def map_layers[T](
        self, function: Callable[[Layer], T], layers: Sequence[Layer], step: str, progress: Progress
    ) -> dict[str, T]:
        """Call `function`, which runs a solver, for each layer in parallel, the largest first."""
        sizes = {
            layer.id: estimate_solver_bytes((1, *layer.uses[0].matrix_shape)) for layer in layers
        }
        layers = sorted(layers, key=lambda layer: -sizes[layer.id])
        results = self.resources.map_within_memory(function, layers, max(sizes.values(), default=0))
        by_id = {}
        for layer, fraction in zip(layers, estimate_work_fractions(layers), strict=False):
            progress(step, fraction)
            by_id[layer.id] = next(results)
        return by_id

    def fit(self, plan: Plan, progress: Progress = SILENT) -> ir.Model:
        """Compress the layers in order. Dense layers after a compressed one are refitted too."""
        sliced = self._slice_model(plan, progress.subrange(0, 0.1))
        problems = self._list_problems(plan, sliced, refits_dense_layers=True)
        self._last_fit = None
        spill_cache = self.resources.spill_cache
        fit = _SequentialFit(sliced.widths, {}, SolutionCache(spill_cache, is_stitched=False))
        writer = SolutionWriter(sliced.model.clone())
        residuals = {
            layer.id: str(residual.name)
            for layer in sliced.layers.values()
            if len(layer.uses) == 1
            and not layer.uses[0].nested
            and (residual := find_residual(writer.rewriter.get_node(layer.uses[0].node)))
        }
        student = StudentModel(writer.model, writer.values, sliced.layers, sliced.slices, residuals)
        calibrator = SequentialCalibrator(
            self.capabilities.model, self._calibration, self.resources, self._importance, student
        )
        fractions = estimate_work_fractions([problem.layer for problem in problems])
        for problem, fraction in zip(problems, fractions, strict=False):
            progress("Fitting the layers", 0.1 + 0.9 * fraction)
            layer = problem.layer
            loader = calibrator.observe(self._layers[layer.id]).store(spill_cache)
            fit.statistics[layer.id] = loader
            writer.write(layer, fit.solutions.solve(problem, loader, self.resources.multiply))
        self._last_fit = fit
        return self._quantize_outputs(writer.model)

    def stitch(
        self, plan: Plan, progress: Progress = SILENT, quantize_outputs: bool = True
    ) -> ir.Model:
        """Assemble an approximate model from layers that are solved independently.

        Without `quantize_outputs`, a model for ONNX Runtime lacks the QDQ pairs after its layers.
        """
        sliced = self._slice_model(plan, progress.subrange(0, 0))
        problems = self._list_problems(plan, sliced, refits_dense_layers=False)
        self.collect_statistics(
            (problem.layer.id for problem in problems), progress.subrange(0, 0.1)
        )

        def load_sliced(layer_id: str) -> LayerStatistics:
            statistics, kept = self.load_statistics(layer_id), sliced.slices.get(layer_id)
            return statistics.select(kept) if kept else statistics

        loaders = {problem.layer.id: partial(load_sliced, problem.layer.id) for problem in problems}
        model = self._assemble(
            sliced, problems, loaders, self._solutions, progress.subrange(0.1, 1)
        )
        return self._quantize_outputs(model) if quantize_outputs else model

    def refit(self, plan: Plan, progress: Progress = SILENT) -> ir.Model:
        """Solve a plan near that of the last `fit` from its statistics. Otherwise, call `fit`."""
        sliced, fit = self._slice_model(plan, progress.subrange(0, 0)), self._last_fit
        problems = self._list_problems(plan, sliced, refits_dense_layers=True)
        needed = {problem.layer.id for problem in problems}
        if fit is None or fit.widths != sliced.widths or not needed <= fit.statistics.keys():
            return self.fit(plan, progress)
        model = self._assemble(sliced, problems, fit.statistics, fit.solutions, progress)
        return self._quantize_outputs(model)

    def _assemble(
        self,
        sliced: _SlicedModel,
        problems: Sequence[LayerProblem],
        loaders: Mapping[str, _Loader],
        cache: SolutionCache,
        progress: Progress,
    ) -> ir.Model:
        by_id = {problem.layer.id: problem for problem in problems}
        # In layer order, so that the choice of a shared range does not depend on the threads.
        for name, problem in by_id.items():
            if problem.precision == "int8":
                cache.prepare_range(problem, loaders[name])

        def solve_layer(layer: Layer) -> LayerSolution:
            return cache.solve(by_id[layer.id], loaders[layer.id])

        layers = [problem.layer for problem in problems]
        solutions = self.map_layers(solve_layer, layers, "Solving the layers", progress)
        writer = SolutionWriter(sliced.model.clone())
        for layer in layers:
            writer.write(layer, solutions[layer.id])
        return writer.model

    def _quantize_outputs(self, model: ir.Model) -> ir.Model:
        if self._runtime != "onnxruntime" or not self.capabilities.int8:
            return model
        return insert_output_qdq(model, make_range_calibrator(self._calibration))

    def _slice_model(self, plan: Plan, progress: Progress) -> _SlicedModel:
        validate_plan(self.capabilities, plan)
        groups = self.capabilities.groups
        widths = {
            layer.id: width
            for layer in plan.layers
            if layer.unit_sparsity and not layer.excluded
            for width in [groups[layer.id].find_nearest_width(layer.unit_sparsity)]
            if width < groups[layer.id].unit_count
        }
        if widths != self._sliced.widths:
            self.collect_statistics(widths, progress)
            unranked = [self._layers[name] for name in widths if name not in self._selections]
            step, end = "Selecting units", progress.subrange(1, 1)
            self.map_layers(lambda layer: self.rank_units(layer.id), unranked, step, end)
            kept = [
                (groups[name], self.rank_units(name)[width].keep) for name, width in widths.items()
            ]
            model = remove_units(self.capabilities.model, kept)
            layers = {layer.id: layer for layer in find_layers(model)}
            self._sliced = _SlicedModel(widths, model, layers, find_matrix_slices(kept))
        return self._sliced

    def _list_problems(
        self, plan: Plan, sliced: _SlicedModel, refits_dense_layers: bool
    ) -> list[LayerProblem]:
        """Return the layers to solve, in order."""
        planned = {layer.id: layer for layer in plan.layers}
        nodes = {node.name: node for node in sliced.model.graph.all_nodes()}
        problems: list[LayerProblem] = []
        for layer in sliced.layers.values():
            kept = sliced.slices.get(layer.id)
            loses_inputs = kept is not None and not kept.inputs.all()
            layer_plan = planned.get(layer.id, LayerPlan(layer.id, 0, excluded=True))
            if layer_plan.excluded and not loses_inputs:
                continue
            is_pruned = adds_zeros(sliced.model, layer, layer_plan)
            is_refitted = (
                refits_dense_layers
                and problems
                and layer.id not in self.capabilities.immutable
                and not layer.other_consumers
            )
            if not (is_pruned or loses_inputs or is_refitted or layer_plan.precision == "int8"):
                continue
            use, masks = layer.uses[0], (kept.groups, kept.inputs, kept.outputs) if kept else ()
            slice_key = tuple(b"" if mask.all() else mask.tobytes() for mask in masks)
            is_channels_first = use.op_type == "Conv" or nodes[use.node].attributes.get_int(
                "transA"
            )
            problems.append(
                LayerProblem(
                    layer,
                    layer_plan.weight_sparsity if is_pruned else None,
                    layer_plan.pattern,
                    layer_plan.precision,
                    (use.activation, bool(is_channels_first), b"".join(slice_key[:2])),
                    slice_key,
                )
            )
        return problems
