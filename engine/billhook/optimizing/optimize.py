"""Turns a model and a goal into a faster model and a report: the whole of `billhook optimize`."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from billhook.compression.calibration.resources import open_compute_resources
from billhook.compression.plan_validation import adds_zeros
from billhook.errors import UserError
from billhook.evaluation.metric_inference import choose_metrics
from billhook.evaluation.provenance import exclude_seen_samples, record_sample_hashes
from billhook.evaluation.quality import Baseline
from billhook.graph.inputs import describe_default_shapes
from billhook.optimizing.checkpoint import StageCheckpoint
from billhook.optimizing.control import SearchControl, SearchStoppedError, add_stop_checks
from billhook.optimizing.delivery import Contender, deliver_best
from billhook.optimizing.measurement import ModelEvaluator
from billhook.optimizing.plain_int8 import quantize_plainly, select_plain_source
from billhook.optimizing.preparation import prepare_target
from billhook.optimizing.requests import validate_time_budget
from billhook.optimizing.search import Search, estimate_drop
from billhook.optimizing.verdict import collect_notes, collect_warnings, evaluate_goal
from billhook.optimizing.workspace import Workspace
from billhook.planning.goal import Goal
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.planner import make_plan
from billhook.planning.profiles import LossProfile, Precision, SpeedProfile
from billhook.planning.target import OptimizationTarget
from billhook.profiling.loss import estimate_loss_profile, measure_loss_profile
from billhook.profiling.speed import profile_speed
from billhook.progress import SILENT, Progress
from billhook.samples.spill_cache import DEFAULT_MEMORY_BYTES
from billhook.samples.splits import DatasetSplits
from billhook.schemas.changes import Changes
from billhook.schemas.report import Report, SampleCounts, StopReason

_STOP_NOTES: dict[StopReason, str] = {
    "time_budget": "The time budget ended the search. This is the best result until then.",
    "interrupt": "The search was interrupted. This is the best result until then.",
}


@dataclass(frozen=True)
class OptimizationResult:
    """The delivered model, its report, and the profiles that were given or measured."""

    model: ir.Model | None  # None without samples.
    report: Report
    speed: SpeedProfile | None
    loss: LossProfile | None
    changes: Changes | None = None  # Contains test samples, so it is not part of the report.


def optimize(
    model: ir.Model,
    goal: Goal,
    parts: DatasetSplits | None,
    target: OptimizationTarget,
    speed: SpeedProfile | None = None,
    loss: LossProfile | None = None,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    progress: Progress = SILENT,
    *,
    plan: Plan | None = None,
    control: SearchControl | None = None,
) -> OptimizationResult:
    """Profile `model`, search for a plan that meets `goal`, apply it and measure the result.

    Without the sample splits `parts`, the result is only a plan. A given `speed` or `loss` profile
    is not measured again, and overrides `target`. A given `plan` is built exactly, with no profiles
    and no search, and evaluated against `goal`. Activations and statistics beyond `memory_bytes`
    go to temporary files.
    """
    start, control = time.monotonic(), control or SearchControl()
    validate_time_budget(control.time_budget_minutes)
    notes = [] if speed else describe_default_shapes(model, target.shapes)
    progress("Analysing the model")
    target, capabilities = prepare_target(model, goal, target, speed, loss, plan, parts is not None)
    if parts is None:
        if plan is None:
            speed = speed or profile_speed(model, target, progress, capabilities)
            loss = loss or estimate_loss_profile(capabilities)
            plan = make_plan(goal, speed, loss)
        if loss is not None and loss.basis == "weights":
            notes.append("The loss is an estimate from the weights alone, made without samples.")
        summary = (
            "No model was made, as there are no samples to fit it or to evaluate it on. "
            "The plan's values are predicted."
        )
        notes += [*(speed.warnings if speed else ()), *collect_notes(plan, capabilities, None)]
        seconds = time.monotonic() - start
        report = Report("predicted", summary, plan, None, None, (), tuple(notes), seconds)
        return OptimizationResult(None, report, speed, loss)

    with open_compute_resources(memory_bytes) as resources:
        assert target.cores is not None
        evaluator = ModelEvaluator(model, target.chosen_runtime, target.shapes, target.cores)
        run = evaluator.original.run
        parts = replace(parts, test=exclude_seen_samples(parts.test, [model]))
        metrics = choose_metrics(model, parts.calibration, run)
        validation = Baseline(run, parts.validation, metrics, progress.subrange(0, 0.02))
        validation.require_better_than_chance()
        fits_on_validation = goal.kind != "max_drop" or plan is not None
        workspace = Workspace(
            capabilities, parts, validation, evaluator, resources, fits_on_validation
        )
        optimization = _Optimization(workspace, goal, target, control, speed, loss, notes)
        if plan is None:
            optimization.search_plans(
                add_stop_checks(progress.subrange(0.02, 0.88), control, start)
            )
        else:
            optimization.build_plan(plan, progress.subrange(0.02, 0.88))
        result = optimization.deliver(progress.subrange(0.88, 1))
    return replace(result, report=replace(result.report, seconds=time.monotonic() - start))


@dataclass
class _Optimization:
    """The stages of an optimization that has samples."""

    workspace: Workspace
    goal: Goal
    target: OptimizationTarget
    control: SearchControl
    speed: SpeedProfile | None
    loss: LossProfile | None
    notes: list[str]
    _search: Search | None = None
    _built: tuple[Plan, ir.Model] | None = None
    _stopped: StopReason | None = None

    @cached_property
    def _sample_hashes(self) -> tuple[str, ...]:
        splits = self.workspace.splits
        return (*splits.calibration.compute_hashes(), *splits.validation.compute_hashes())

    @cached_property
    def _checkpoint(self) -> StageCheckpoint:
        arguments = self.goal, self.target, self.speed, self.loss, self.workspace.validation.metrics
        original = self.workspace.evaluator.original.model
        return StageCheckpoint(
            self.control.checkpoint_directory, original, (*arguments, self._sample_hashes)
        )

    def build_plan(self, plan: Plan, progress: Progress) -> None:
        compressor = self.workspace.get_compressor(progress.subrange(0, 0.25))
        self._built = (
            replace(plan, goal=self.goal),
            compressor.fit(plan, progress.subrange(0.25, 1)),
        )

    def search_plans(self, progress: Progress) -> None:
        try:
            speed, loss = self._measure_profiles(progress.subrange(0, 0.45))
            self._search = Search(
                self.workspace, self.goal, speed, loss, self._checkpoint, self.control.on_result
            )
            self._search.run(progress.subrange(0.45, 1))
        except SearchStoppedError as error:
            self._stopped = error.reason
        except KeyboardInterrupt:
            if self._search is None or self._search.best_model is None:
                raise
            self._stopped = "interrupt"
        if self._search and self._search.state.best and self._search.best_model:
            self._built = self._search.state.best.plan, self._search.best_model

    def deliver(self, progress: Progress) -> OptimizationResult:
        workspace, evaluator, splits = (
            self.workspace,
            self.workspace.evaluator,
            self.workspace.splits,
        )
        workspace.release_compressor()
        progress("Quantizing the plain int8 baseline")
        contenders = self._list_contenders()
        metrics = workspace.validation.metrics
        test = Baseline(evaluator.original.run, splits.test, metrics, progress.subrange(0.1, 0.35))
        test.require_better_than_chance()
        delivery = deliver_best(contenders, self.goal, evaluator, test, progress.subrange(0.35, 1))
        role, model, measured = (
            delivery.chosen.role,
            delivery.chosen.loaded.model,
            delivery.measured,
        )
        if role == "optimized" and self._built:
            plan = self._built[0]
        else:
            plan = self._make_dense_plan("int8" if role == "plain_int8" else "float")
        trials = self._search.state.trials if self._search else ()
        warnings = collect_warnings(measured, role, delivery.alternatives)
        verdict, summary = evaluate_goal(self.goal, measured, role)
        notes = [*self.notes, *collect_notes(plan, workspace.capabilities, measured, trials)]
        notes += self.speed.warnings if self.speed else []
        counts = len(splits.calibration), len(splits.validation)
        report = Report(
            verdict=verdict,
            summary=" ".join((*warnings, summary)),
            plan=plan,
            measured=measured,
            samples=SampleCounts(
                *((sum(counts), 0) if workspace.fits_on_validation else counts), len(splits.test)
            ),
            trials=trials,
            notes=(_STOP_NOTES[self._stopped], *notes) if self._stopped else tuple(notes),
            seconds=0,
            warnings=tuple(warnings),
            delivered=role,
            alternatives=delivery.alternatives,
            stopped=self._stopped,
        )
        if self._stopped is None:
            self._checkpoint.delete()
        if role != "original":
            model = record_sample_hashes(model, self._sample_hashes)
        return OptimizationResult(model, report, self.speed, self.loss, delivery.changes)

    def _measure_profiles(self, progress: Progress) -> tuple[SpeedProfile, LossProfile]:
        workspace, capabilities = self.workspace, self.workspace.capabilities
        original, checkpoint = workspace.evaluator.original.model, self._checkpoint
        speed = self.speed = self.speed or checkpoint.run_stage(
            "speed",
            SpeedProfile,
            lambda: profile_speed(original, self.target, progress.subrange(0, 0.2), capabilities),
        )

        def measure_loss() -> LossProfile:
            if self.goal.kind != "max_drop":  # An unreachable goal fails before the long stages.
                make_plan(self.goal, speed, estimate_loss_profile(capabilities))
            compressor = workspace.get_compressor(progress.subrange(0.2, 0.4))
            sample_count = len(workspace.splits.calibration)
            return measure_loss_profile(
                compressor,
                workspace.selection,
                sample_count,
                speed.runtime,
                progress.subrange(0.4, 1),
            )

        if self.loss is None or (self.loss.basis == "weights" and self.goal.kind == "max_drop"):
            self.loss = checkpoint.run_stage("loss", LossProfile, measure_loss)
        return speed, self.loss

    def _list_contenders(self) -> list[Contender]:
        """Return the default first. A plan, a sparsity goal or an override rules out the others."""
        evaluator, goal = self.workspace.evaluator, self.goal
        is_searched = self._search is not None or self._stopped is not None
        may_substitute = is_searched and goal.kind != "sparsity" and not goal.overrides
        contenders = []
        if self._built and self._changes_model(self._built[0]):
            best = self._search and self._search.state.best
            drop = (best and best.drop) or 0.0
            runtimes = dict.fromkeys((evaluator.runtime, "billhook", "onnxruntime"))
            contenders += [
                Contender(
                    "optimized",
                    evaluator.load(self._built[1], runtime),
                    drop,
                    runtime == evaluator.runtime,
                )
                for runtime in runtimes
            ]
        originals = [evaluator.original_in_engine, evaluator.reference]
        originals.sort(key=lambda loaded: loaded.runtime != evaluator.runtime)
        for loaded in originals:
            is_available = loaded.runtime in (evaluator.runtime, "onnxruntime")
            contenders.append(Contender("original", loaded, 0.0, may_substitute and is_available))
        try:
            source = select_plain_source(evaluator.original.model, evaluator.reference.model)
            quantized = quantize_plainly(source, self.workspace.splits.calibration)
            plain = evaluator.load(quantized, "onnxruntime")
            drop = estimate_drop(self.workspace.validation.compare(plain.run), self.loss)
        except UserError as error:
            self.notes.append(f"Plain int8 was not measured. {error}")
        else:
            contenders.append(
                Contender("plain_int8", plain, drop, may_substitute and self.target.allows_int8)
            )
        return contenders

    def _changes_model(self, plan: Plan) -> bool:
        capabilities = self.workspace.capabilities
        layers = {layer.id: layer for layer in capabilities.layers}
        return any(
            layer.unit_sparsity
            or layer.precision == "int8"
            or adds_zeros(capabilities.model, layers[layer.id], layer)
            for layer in plan.layers
            if not layer.excluded
        )

    def _make_dense_plan(self, precision: Precision) -> Plan:
        capabilities = self.workspace.capabilities
        layers = (
            LayerPlan(
                layer.id,
                0.0,
                precision="float" if layer.id in capabilities.float_only else precision,
                weights=layer.elements,
            )
            for layer in capabilities.layers
        )
        return Plan(tuple(layers), self.goal)
