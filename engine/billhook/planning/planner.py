"""Computes the optimal plan for a goal from a speed profile and a loss profile."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from billhook.errors import FieldError, UserError
from billhook.planning.candidates import FLOAT, INT8_BLOCK4, Options, is_profiled, list_options
from billhook.planning.goal import Goal, UnreachableGoalError
from billhook.planning.knapsack import Knapsack, OptionIndexes, OptionTable, sum_selected
from billhook.planning.plan import Curve, LayerPlan, Plan, Prediction
from billhook.planning.profiles import LossProfile, SpeedProfile
from billhook.planning.widths import Widths, WidthSelector

SPARSITY_TOLERANCE = 0.005
_CURVE_POINTS = 64
_INDEX_BYTES = 8  # ONNX stores the indices of a sparse tensor as int64.
# Lagrange multipliers, in loss per latency of the dense model.
_MULTIPLIERS = np.geomspace(1e-7, 1e3, 192)

_Selection = tuple[Options, OptionIndexes]


def make_plan(goal: Goal, speed: SpeedProfile | None, loss: LossProfile) -> Plan:
    """Return the plan that meets `goal` with minimum loss or, for `max_drop`, minimum latency."""
    return Planner(goal, speed, loss).plan_for_goal()


def trade_off_curve(goal: Goal, speed: SpeedProfile | None, loss: LossProfile) -> Curve:
    """Return the Pareto frontier under the overrides and bounds of `goal`, whatever its value."""
    return Planner(goal, speed, loss).compute_curve()


class Planner:
    """Solves the knapsack over the layers' options. `removed` fixes the groups' widths."""

    def __init__(
        self,
        goal: Goal,
        speed: SpeedProfile | None,
        loss: LossProfile,
        removed: Mapping[str, float] | None = None,
    ) -> None:
        self._goal, self._speed, self._loss = goal, speed, loss
        self._options = list_options(goal, speed, loss)
        self._rows = np.arange(len(loss.layers))
        self._weights = np.array([layer.weights for layer in loss.layers], float)
        rows = {layer.id: row for row, layer in enumerate(loss.layers)}
        pairs = [
            (rows[layer.id], rows[feeder]) for layer in loss.layers for feeder in layer.feeders
        ]
        self._consumers, self._feeders = np.array(pairs, np.intp).reshape(-1, 2).T
        self._minimizes_latency = speed is not None and goal.kind != "sparsity"
        self._selector: WidthSelector | None = None
        if speed is not None and self._minimizes_latency and speed.groups and loss.groups:
            selector = WidthSelector(self._options, speed, loss)
            if removed is None:
                self._selector = selector
            else:
                self._options = selector.build_options(selector.find_nearest(removed))

    def plan_for_goal(self) -> Plan:
        """Return the plan for the goal, or raise `UnreachableGoalError`."""
        if self._goal.kind == "sparsity":
            return self._build_plan(self._options, self._solve_sparsity_goal())
        return self._plan_for_drop() if self._goal.kind == "max_drop" else self._plan_for_speed()

    def plan_within_loss(self, loss: float) -> Plan:
        """Return the fastest plan with at most this predicted `loss`, or else the most accurate."""
        selections = [
            (options, Knapsack(self._get_costs(options), options.loss, options.allowed).solve(loss))
            for options in self._list_structures(lambda selection: _sum_loss(selection) > loss)
        ]
        best = min(
            selections,
            key=lambda selection: (max(_sum_loss(selection), loss), _sum_latency(selection)),
        )
        return self._build_plan(*best)

    def plan_within_latency(self, latency_ms: float) -> Plan:
        """Return the most accurate plan within this predicted latency, or else the fastest."""
        selections = [
            (
                options,
                Knapsack(options.loss, options.ms, options.allowed).solve(
                    latency_ms - options.fixed_ms
                ),
            )
            for options in self._list_structures(
                lambda selection: _sum_latency(selection) <= latency_ms
            )
        ]
        limit = latency_ms * (1 + 1e-9)
        best = min(
            selections,
            key=lambda selection: (max(_sum_latency(selection), limit), _sum_loss(selection)),
        )
        return self._build_plan(*best)

    def compute_curve(self) -> Curve:
        """Return up to 64 points of the Pareto frontier."""
        if self._selector is None:
            options = self._options
            knapsack = Knapsack(options.loss, self._get_costs(options), options.allowed)
            return Curve(
                tuple(
                    self._predict(options, selection)
                    for selection in knapsack.compute_frontier(_CURVE_POINTS)
                )
            )
        selections = [
            self._relax(multiplier)[1]
            for multiplier in _MULTIPLIERS[:: len(_MULTIPLIERS) // _CURVE_POINTS]
        ]
        frontier: list[_Selection] = []
        for selection in sorted(selections, key=_sum_loss):
            if not frontier or _sum_latency(selection) < _sum_latency(frontier[-1]):
                frontier.append(selection)
        return Curve(tuple(self._predict(*selection) for selection in frontier))

    def _list_structures(self, is_past_limit: Callable[[_Selection], bool]) -> list[Options]:
        """Return the options at the widths on either side of a limit, and with no units removed."""
        if self._selector is None:
            return [self._options]
        low, high = 0, len(_MULTIPLIERS) - 1
        while high - low > 1:
            middle = (low + high) // 2
            if is_past_limit(self._relax(_MULTIPLIERS[middle])[1]):
                high = middle
            else:
                low = middle
        structures = dict(self._relax(_MULTIPLIERS[index]) for index in (low, high))
        return [self._options, *(options for options, _ in structures.values())]

    def _relax(self, multiplier: float) -> tuple[Widths, _Selection]:
        """Solve the Lagrangian relaxation over widths and options."""
        assert self._selector is not None and self._speed is not None
        multiplier /= self._speed.dense_ms
        widths = self._selector.select(multiplier)
        options = self._selector.build_options(widths)
        objective = np.where(options.allowed, options.loss + multiplier * options.ms, np.inf)
        return widths, (options, objective.argmin(axis=1))

    def _plan_for_speed(self) -> Plan:
        goal, speed = self._goal, self._speed
        if speed is None:
            raise FieldError("goal.kind", f"A {goal.kind} goal needs a speed profile.")
        limit_ms = goal.value if goal.kind == "latency" else speed.baseline_ms / goal.value
        plan = self.plan_within_latency(limit_ms)
        assert plan.predicted is not None and plan.predicted.latency_ms is not None
        if (latency_ms := plan.predicted.latency_ms) > limit_ms * (1 + 1e-9):
            if goal.kind == "latency":
                best = _round_significant(latency_ms, math.ceil)
            else:
                best = _round_significant(speed.baseline_ms / latency_ms, math.floor)
            raise UnreachableGoalError(goal, replace(goal, value=best))
        return plan

    def _plan_for_drop(self) -> Plan:
        goal = self._goal
        if not self._loss.drops:
            raise UserError(
                "A quality drop cannot be predicted without samples. "
                "Provide samples, or choose a speed-up, latency or sparsity as the goal."
            )
        plan = self.plan_within_loss(self._loss.find_loss(goal.value))
        assert plan.predicted is not None
        if (drop := plan.predicted.drop) is None:
            raise FieldError(
                "goal.overrides",
                f"The pinned sparsities lie beyond the profiled range, so {goal} cannot be "
                "planned. Lower them, or choose another goal.",
            )
        if drop > goal.value * (1 + 1e-9):
            raise UnreachableGoalError(
                goal, replace(goal, value=_round_significant(drop, math.ceil))
            )
        return plan

    def _solve_sparsity_goal(self) -> OptionIndexes:
        goal, options = self._goal, self._options
        # Int8 does not raise sparsity, so it would never be chosen. If profiled, it is required.
        in_int8 = options.allowed & (options.formats != FLOAT)
        allowed = np.where(in_int8.any(axis=1, keepdims=True), in_int8, options.allowed)
        costs = self._get_costs(options)
        knapsack = Knapsack(options.loss, costs, allowed)
        maximum = self._compute_sparsity(options, knapsack.min_cost)
        if maximum < goal.value - SPARSITY_TOLERANCE:
            raise UnreachableGoalError(goal, replace(goal, value=math.floor(maximum * 1000) / 1000))
        budget = 1 - goal.value
        indexes = knapsack.solve(budget)
        # The knapsack counts twice the weights of a layer that loses both rows and columns.
        for _ in range(8 if len(self._consumers) else 0):
            if (shortfall := goal.value - self._compute_sparsity(options, indexes)) <= 0:
                break
            budget = min(budget, sum_selected(costs, indexes)) - shortfall
            indexes = knapsack.solve(budget)
        return indexes

    def _get_costs(self, options: Options) -> OptionTable:
        """Return the latencies, or else the kept weights as fractions of all weights."""
        if self._minimizes_latency:
            return options.ms
        affected = self._weights.copy()
        np.add.at(affected, self._consumers, self._weights[self._feeders])
        kept = self._weights[:, None] - affected[:, None] * options.sparsity
        return np.asarray(kept / self._weights.sum())

    def _count_kept_weights(self, options: Options, indexes: OptionIndexes) -> NDArray[np.float64]:
        density = 1 - options.sparsity[self._rows, indexes]
        kept: NDArray[np.float64] = self._weights * options.kept * density
        np.multiply.at(kept, self._feeders, density[self._consumers])
        return kept

    def _compute_sparsity(self, options: Options, indexes: OptionIndexes) -> float:
        return float(1 - self._count_kept_weights(options, indexes).sum() / self._weights.sum())

    def _predict(self, options: Options, indexes: OptionIndexes) -> Prediction:
        kept = self._count_kept_weights(options, indexes)
        weight_bytes = np.where(options.formats[indexes] == FLOAT, 4, 1)
        stored = kept if self._loss.pattern == "structured" else self._weights * options.kept
        size = np.minimum(stored * weight_bytes, kept * (weight_bytes + _INDEX_BYTES))
        loss = drop = latency_ms = speedup = None
        # Only a pin can put a layer beyond its profiled range.
        if not options.overrides or all(
            map(is_profiled, self._loss.layers, options.sparsity[self._rows, indexes], strict=True)
        ):
            loss = sum_selected(options.loss, indexes)
            if self._loss.drops and loss <= self._loss.drops[-1].loss * (1 + 1e-9):
                drop = self._loss.predict_drop(loss)
        if self._speed:
            latency_ms = _sum_latency((options, indexes))
            speedup = self._speed.baseline_ms / latency_ms
        sparsity = self._compute_sparsity(options, indexes)
        return Prediction(sparsity, int(size.sum()), loss, drop, latency_ms, speedup)

    def _build_plan(self, options: Options, indexes: OptionIndexes) -> Plan:
        dense_ms = {layer.id: layer.ms[0] for layer in self._speed.layers} if self._speed else {}
        tables = (options.sparsity, options.ms, options.loss)
        sparsities, latencies, losses = (table[self._rows, indexes].tolist() for table in tables)
        formats = options.formats[indexes]
        # A layer that only feeds a group has no options of its own, and takes its consumer's.
        inherits = ~np.isin(self._feeders, self._consumers)
        formats[self._feeders[inherits]] = formats[self._consumers[inherits]]
        pattern = "unstructured" if self._loss.pattern == "auto" else self._loss.pattern
        layers = []
        for row, (layer, weight_format, removed) in enumerate(
            zip(self._loss.layers, formats.tolist(), options.removed.tolist(), strict=True)
        ):
            override = options.overrides.get(layer.id)
            layers.append(
                LayerPlan(
                    id=layer.id,
                    sparsity=sparsities[row],
                    pattern="block4" if weight_format == INT8_BLOCK4 else pattern,
                    precision="float" if weight_format == FLOAT else "int8",
                    excluded=override is not None and override.exclude,
                    pinned=override is not None and not override.exclude,
                    weights=layer.weights,
                    dense_ms=dense_ms.get(layer.id),
                    ms=latencies[row] if self._speed else None,
                    loss=losses[row] if is_profiled(layer, sparsities[row]) else None,
                    removed=removed,
                )
            )
        return Plan(tuple(layers), self._goal, self._predict(options, indexes))


def _sum_loss(selection: _Selection) -> float:
    options, indexes = selection
    return sum_selected(options.loss, indexes)


def _sum_latency(selection: _Selection) -> float:
    options, indexes = selection
    return options.fixed_ms + sum_selected(options.ms, indexes)


def _round_significant(value: float, rounding: Callable[[float], int]) -> float:
    """Round to three significant digits with `math.ceil` or `math.floor`."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return rounding(value / unit) * unit
