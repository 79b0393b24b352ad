"""Searches for the plan whose measured result meets the goal, starting from the profiles.

First, stitched models correct the allocation and the predictions. Then the plan is fitted on the
samples. Further trials re-solve the layers from the statistics of that fit.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from billhook.optimizing.allocation import measure_block_weights, scale_losses
from billhook.optimizing.checkpoint import StageCheckpoint
from billhook.optimizing.measurement import LatencyComparison
from billhook.optimizing.workspace import Workspace
from billhook.planning.goal import Goal
from billhook.planning.plan import LayerPlan, Plan, Prediction
from billhook.planning.planner import Planner
from billhook.planning.profiles import LossProfile, SpeedProfile
from billhook.profiling.magnitude_proxy import MagnitudePruner
from billhook.progress import Progress
from billhook.schemas.quality import Quality
from billhook.schemas.report import IntermediateResult, Trial

# Latencies drift by a few percent from one minute to the next.
_SPEED_MARGIN = 0.04
_MAX_PROXY_TRIALS = 3
_MAX_LATENCY_CORRECTION = 1.33
_MAX_SPEED_EXCESS = 1.25
_MAX_QUALITY_TRIALS = 4
# Fractions of the allowed drop: the search aims at the first, and stops between the other two.
_TARGET_FRACTION, _MIN_FRACTION, MAX_DROP_FRACTION = 0.75, 0.6, 0.9
# The typical loss of a fitted model, relative to that of the same plan when stitched.
_FIT_LOSS_RATIO = 0.65
# Errors compound, so the measured loss grows with about this power of the predicted one.
_COMPOUNDING_EXPONENT = 1.2
_MAX_LOSS_CORRECTION = 10.0
# The relative standard deviation of the drop that a loss implies.
_DROP_CURVE_DEVIATION = 0.35
# Beyond this correction, the statistics and widths of the last fit no longer suit the plan.
_MAX_REFIT_CORRECTION = 3.0
_MAX_REFIT_SLOWDOWN = 1.12
_MAX_STITCHED_TRIALS = 3
_MAX_STITCHED_CORRECTION = 1.7
# Later trials can change the zeros without a new fit, but not the widths, so these get a margin.
_GROUP_LOSS_MARGIN = 1.5
_MIN_LATENCY_GAIN = 0.03

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A plan that was built. `drop` is the drop expected on new samples."""

    plan: Plan
    drop: float | None
    latency: LatencyComparison
    is_stitched: bool


@dataclass(frozen=True)
class SearchState:
    """What a checkpoint holds of the search."""

    loss_factors: dict[str, float] = field(default_factory=dict)  # By layer.
    latency_limit_ms: float | None = None  # For a goal of speed, in the profile's milliseconds.
    is_corrected: bool = False
    trials: tuple[Trial, ...] = ()
    best: Candidate | None = None
    best_version: int = 0  # Names the file of the best model.
    is_finished: bool = False


class Search:
    """After `run` returns or is interrupted, `state.best` and `best_model` are the result."""

    def __init__(
        self,
        workspace: Workspace,
        goal: Goal,
        speed: SpeedProfile,
        loss: LossProfile,
        checkpoint: StageCheckpoint,
        on_result: Callable[[IntermediateResult, ir.Model | None], None],
    ) -> None:
        self._workspace, self._evaluator = workspace, workspace.evaluator
        self._goal, self._speed = goal, speed
        groups = (
            replace(group, losses=tuple(_GROUP_LOSS_MARGIN * value for value in group.losses))
            for group in loss.groups
        )
        self._loss = replace(loss, groups=tuple(groups))
        self._checkpoint, self._on_result = checkpoint, on_result
        self.state = checkpoint.read_document("search", SearchState) or SearchState()
        self.best_model = checkpoint.read_model(f"best{self.state.best_version}")

    def run(self, progress: Progress) -> None:
        """Search until the goal is met with little to spare, or the trials are used up."""
        if self.state.is_finished:
            return
        if not self.state.is_corrected:
            plan = self._create_planner().plan_for_goal()  # Rejects an unreachable goal.
            self._report_prediction(self._make_plan())
            if self._goal.kind in ("speedup", "latency"):
                self._correct_latency(plan, progress.subrange(0, 0.05))
            self._correct_losses(progress.subrange(0.05, 0.35))
            self._save(is_corrected=True)
        self._report_prediction(self._make_plan())
        if self._goal.kind == "max_drop":
            self._search_by_quality(progress.subrange(0.35, 1))
        else:
            self._search_by_speed(progress.subrange(0.35, 1))
        self._save(is_finished=True)

    def _create_planner(self, fixed_widths: Plan | None = None) -> Planner:
        removed = (
            {layer.id: layer.removed for layer in fixed_widths.layers} if fixed_widths else None
        )
        loss = scale_losses(self._loss, self.state.loss_factors)
        return Planner(self._goal, self._speed, loss, removed)

    def _make_plan(self, fixed_widths: Plan | None = None) -> Plan:
        planner = self._create_planner(fixed_widths)
        if self._goal.kind == "max_drop":
            return planner.plan_within_loss(self._find_target_loss())
        if self.state.latency_limit_ms is not None:
            return planner.plan_within_latency(self.state.latency_limit_ms)
        return planner.plan_for_goal()

    def _find_target_loss(self) -> float:
        # The last trial has no other after it, so without a result it aims lower.
        is_last = len(self.state.trials) >= _MAX_QUALITY_TRIALS - 1
        has_result = self.state.best is not None and self._meets_goal(self.state.best)
        fraction = _MIN_FRACTION if is_last and not has_result else _TARGET_FRACTION
        return self._loss.find_loss(fraction * self._goal.value)

    def _correct_latency(self, plan: Plan, progress: Progress) -> None:
        """Latency depends on where the zeros are and not on the values, so proxies suffice."""
        pruner = MagnitudePruner(self._workspace.capabilities, self._speed.runtime)
        min_limit_ms, limits = _get_latency(plan) / _MAX_LATENCY_CORRECTION, []
        for _ in progress.track("Timing the plan", range(_MAX_PROXY_TRIALS)):
            latency = self._evaluator.compare_latency(
                self._evaluator.load(pruner.prune(plan.layers))
            )
            if not latency.is_reliable:
                continue
            headroom = self._compute_headroom(latency)
            limits.append(_get_latency(plan) * headroom / (1 + _SPEED_MARGIN))
            # One outlier must not be able to ruin the model.
            limit_ms = max(float(np.median(limits)), min_limit_ms)
            self.state = replace(self.state, latency_limit_ms=limit_ms)
            plan = self._make_plan()
            if abs(headroom - 1 - _SPEED_MARGIN) < _SPEED_MARGIN:
                break

    def _correct_losses(self, progress: Progress) -> None:
        plan = self._make_plan()
        if self._goal.kind == "max_drop" and not _is_compressed(plan):
            # The profile may be too pessimistic, which only a compressed model can show.
            limit = _MAX_LOSS_CORRECTION * self._find_target_loss()
            plan = self._create_planner().plan_within_loss(limit)
        if not _is_compressed(plan) or not self._loss.drops or not _get_prediction(plan).loss:
            return
        self._workspace.get_compressor(progress.subrange(0, 0.1))
        quality = self._try_stitched(plan, progress.subrange(0.1, 0.35))
        # A stitched model costs a fraction of a fit, so it brings the plan near the goal first.
        for _ in range(_MAX_STITCHED_TRIALS - 1 if self._goal.kind == "max_drop" else 0):
            factors = self.state.loss_factors
            correction = self._apply_correction(plan, quality, _FIT_LOSS_RATIO)
            corrected_plan = self._make_plan()
            is_near = 1 / _MAX_STITCHED_CORRECTION < correction < _MAX_STITCHED_CORRECTION
            if is_near or not _is_compressed(corrected_plan):
                self.state = replace(self.state, loss_factors=factors)
                break
            plan = corrected_plan
            quality = self._try_stitched(plan, progress.subrange(0.35, 0.5))
        if self._goal.kind != "sparsity" and _is_compressed(plan):
            plan, quality = self._reallocate(plan, quality, progress.subrange(0.5, 1))
        self._apply_correction(plan, quality, _FIT_LOSS_RATIO)

    def _reallocate(self, plan: Plan, quality: Quality, progress: Progress) -> tuple[Plan, Quality]:
        """Plan again at the same latency with measured block weights, and keep the better plan."""
        compressor, factors = self._workspace.get_compressor(), self.state.loss_factors
        weights = measure_block_weights(
            plan,
            lambda partial_plan: self._workspace.measure_probe_loss(
                compressor.stitch(partial_plan)
            ),
            progress.subrange(0, 0.6),
        )
        _logger.debug(
            "Block weights: %s", sorted(set(weights.values()), key=[*weights.values()].index)
        )
        if not weights:
            return plan, quality
        weighted = {name: weight * factors.get(name, 1.0) for name, weight in weights.items()}
        planner = Planner(self._goal, self._speed, scale_losses(self._loss, weighted))
        other_plan = planner.plan_within_latency(_get_latency(plan))
        other_quality = self._try_stitched(other_plan, progress.subrange(0.6, 1))
        if not other_quality.loss < quality.loss:
            return plan, quality
        self.state = replace(self.state, loss_factors=weighted)
        return other_plan, other_quality

    def _try_stitched(self, plan: Plan, progress: Progress) -> Quality:
        model = self._workspace.get_compressor().stitch(plan, progress.subrange(0, 0.7))
        return self._validate_candidate(plan, model, True, progress.subrange(0.7, 1))[1]

    def _search_by_quality(self, progress: Progress) -> None:
        fitted: Plan | None = None
        tried: list[Plan] = []
        correction_since_fit = 1.0
        while len(self.state.trials) < _MAX_QUALITY_TRIALS:
            plan, reuses_fit = self._make_plan(), False
            if fitted and 1 / _MAX_REFIT_CORRECTION < correction_since_fit < _MAX_REFIT_CORRECTION:
                same_widths = self._make_plan(fixed_widths=fitted)
                if reuses_fit := _is_substitute(same_widths, plan, self._find_target_loss()):
                    plan = same_widths
            best = self.state.best
            if any(_list_settings(plan) == _list_settings(other) for other in tried) or (
                tried and best and self._meets_goal(best) and not _is_faster(plan, best.plan)
            ):
                break
            tried.append(plan)
            part = progress.subrange(1 - 0.4 ** (len(tried) - 1), 1 - 0.4 ** len(tried))
            compressor = self._workspace.get_compressor(part.subrange(0, 0.1))
            if reuses_fit:
                model = compressor.refit(plan, part.subrange(0.1, 0.9))
            else:
                model = compressor.fit(plan, part.subrange(0.1, 0.9))
                fitted, correction_since_fit = plan, 1.0
            candidate, quality = self._validate_candidate(plan, model, False, part.subrange(0.9, 1))
            correction_since_fit *= self._apply_correction(plan, quality)
            sparsity, drop = _get_prediction(plan).sparsity, quality.deciding_drop.value
            trial = Trial(sparsity, candidate.latency.speedup, quality.loss, drop)
            self._save(trials=(*self.state.trials, trial))
            if self._meets_goal(candidate) and estimate_drop(quality, self._loss) >= (
                _MIN_FRACTION * self._goal.value
            ):
                break

    def _search_by_speed(self, progress: Progress) -> None:
        compressor, plan = (
            self._workspace.get_compressor(progress.subrange(0, 0.1)),
            self._make_plan(),
        )
        first = self._time_candidate(plan, compressor.fit(plan, progress.subrange(0.1, 0.85)))
        if self._goal.kind == "sparsity" or not first.latency.is_reliable:
            return
        headroom = self._compute_headroom(first.latency)
        if 1 <= headroom <= _MAX_SPEED_EXCESS:
            return
        correction = max(headroom / (1 + 2 * _SPEED_MARGIN), 1 / _MAX_LATENCY_CORRECTION)
        self.state = replace(self.state, latency_limit_ms=_get_latency(plan) * correction)
        second = self._make_plan(fixed_widths=plan if headroom < 1 else None)
        if second.layers != plan.layers:
            self._time_candidate(second, compressor.refit(second, progress.subrange(0.85, 1)))

    def _time_candidate(self, plan: Plan, model: ir.Model) -> Candidate:
        latency = self._evaluator.compare_latency(self._evaluator.load(model))
        candidate = Candidate(plan, _get_prediction(plan).drop, latency, is_stitched=False)
        self._offer_candidate(candidate, model)
        return candidate

    def _validate_candidate(
        self, plan: Plan, model: ir.Model, is_stitched: bool, progress: Progress
    ) -> tuple[Candidate, Quality]:
        loaded = self._evaluator.load(model)
        quality = self._workspace.validation.compare(loaded.run, progress)
        latency = self._evaluator.compare_latency(loaded)
        candidate = Candidate(plan, estimate_drop(quality, self._loss), latency, is_stitched)
        _logger.debug(
            "%s: predicted %s; measured loss %.3g, drop %s, expected drop %.2f, %s",
            *("Stitched" if is_stitched else "Fitted", plan.predicted, quality.loss),
            *(quality.deciding_drop, candidate.drop, latency),
        )
        self._offer_candidate(candidate, model)
        return candidate, quality

    def _apply_correction(self, plan: Plan, quality: Quality, ratio: float = 1.0) -> float:
        """Scale all losses to match `ratio` times the measured loss of `plan`, near the goal."""
        measured = ratio * self._loss.find_loss(estimate_drop(quality, self._loss))
        correction = measured / max(_get_prediction(plan).loss or 0.0, 1e-12)
        if self._goal.kind == "max_drop":
            step = self._find_target_loss() / max(measured, 1e-12)
            correction *= step ** (1 - 1 / _COMPOUNDING_EXPONENT)
        correction = float(np.clip(correction, 1 / _MAX_LOSS_CORRECTION, _MAX_LOSS_CORRECTION))
        previous = self.state.loss_factors
        factors = {
            layer.id: correction * previous.get(layer.id, 1.0) for layer in self._loss.layers
        }
        self.state = replace(self.state, loss_factors=factors)
        return correction

    def _compute_headroom(self, latency: LatencyComparison) -> float:
        """Return the latency that the goal allows, divided by the measured one."""
        if self._goal.kind == "latency":
            return self._goal.value / latency.ms
        return latency.original_ms / latency.ms / self._goal.value

    def _meets_goal(self, candidate: Candidate) -> bool:
        if self._goal.kind == "max_drop":
            return (candidate.drop or 0.0) <= MAX_DROP_FRACTION * self._goal.value
        if self._goal.kind == "sparsity" or not candidate.latency.is_reliable:
            return True
        return self._compute_headroom(candidate.latency) >= 1

    def _rank_candidate(self, candidate: Candidate) -> tuple[float, ...]:
        """Latencies are ranked by the profile, in which the order of similar plans has no noise."""
        meets_goal, latency_ms = self._meets_goal(candidate), _get_latency(candidate.plan)
        if self._goal.kind == "max_drop":
            return meets_goal, -latency_ms if meets_goal else -(candidate.drop or 0.0)
        # A stitched model only stands in until the fitted one exists.
        return not candidate.is_stitched, meets_goal, latency_ms if meets_goal else -latency_ms

    def _offer_candidate(self, candidate: Candidate, model: ir.Model) -> None:
        best, version = self.state.best, self.state.best_version
        if best is not None and self._rank_candidate(candidate) < self._rank_candidate(best):
            return
        self._checkpoint.write_model(f"best{version + 1}", model)
        # One statement, so that an interrupt cannot separate the candidate from its model.
        self.best_model, self.state = model, replace(self.state, best=candidate)
        self._save(best_version=version + 1)
        self._checkpoint.delete_model(f"best{version}")
        latency = candidate.latency
        result = IntermediateResult(
            basis="measured",
            model="optimized",
            runtime=self._speed.runtime,
            sparsity=_get_prediction(candidate.plan).sparsity,
            latency_ms=latency.ms if latency.is_reliable else None,
            speedup=latency.speedup,
            drop=candidate.drop,
            seconds=self._evaluator.elapsed_seconds,
        )
        self._on_result(result, model)

    def _report_prediction(self, plan: Plan) -> None:
        predicted = _get_prediction(plan)
        values = predicted.sparsity, predicted.latency_ms, predicted.speedup, predicted.drop
        seconds = self._evaluator.elapsed_seconds
        self._on_result(
            IntermediateResult("predicted", "optimized", self._speed.runtime, *values, seconds),
            None,
        )

    def _save(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self._checkpoint.write_document("search", self.state)


def estimate_drop(quality: Quality, loss: LossProfile | None) -> float:
    """Return the drop to expect on new samples, from `quality` on the validation samples.

    The measured drop, and the one that the less noisy loss implies, are weighted by precision.
    """
    drop = quality.deciding_drop
    if loss is None or not loss.drops:
        return max(drop.value, 0.0)
    implied = loss.predict_drop(float(np.nan_to_num(quality.loss, nan=np.inf)))
    standard_error = (drop.high - drop.low) / 4
    curve_error = _DROP_CURVE_DEVIATION * max(implied, drop.value, 1e-9)
    weight = 1 / (1 + (standard_error / curve_error) ** 2)
    return max(0.0, weight * drop.value + (1 - weight) * implied)


def _is_compressed(plan: Plan) -> bool:
    return any(
        layer.sparsity or layer.removed or layer.precision == "int8" for layer in plan.layers
    )


def _is_substitute(plan: Plan, optimum: Plan, max_loss: float) -> bool:
    """Whether `plan` is within `max_loss`, and nearly as fast as `optimum`."""
    is_accurate = (_get_prediction(plan).loss or 0.0) <= max_loss * (1 + 1e-6)
    return is_accurate and _get_latency(plan) <= _MAX_REFIT_SLOWDOWN * _get_latency(optimum)


def _is_faster(plan: Plan, other: Plan) -> bool:
    return _get_latency(plan) < (1 - _MIN_LATENCY_GAIN) * _get_latency(other)


def _list_settings(plan: Plan) -> list[LayerPlan]:
    """Return the layers without their predictions."""
    return [replace(layer, loss=None) for layer in plan.layers]


def _get_prediction(plan: Plan) -> Prediction:
    assert plan.predicted is not None
    return plan.predicted


def _get_latency(plan: Plan) -> float:
    return _get_prediction(plan).latency_ms or 0.0
