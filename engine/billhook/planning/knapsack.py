"""Multiple-choice knapsack: one option per row, with minimum penalty within a cost budget.

Options are one percent of sparsity apart, so Lagrangian relaxation lands within one small step of
the optimum, and a few greedy moves use the remaining slack. Unlike dynamic programming, it does
not round costs to buckets, whose errors would accumulate over a thousand layers.
"""

import numpy as np
from numpy.typing import NDArray

OptionTable = NDArray[np.float64]
"""[rows, options]"""
OptionIndexes = NDArray[np.intp]
"""[rows]: the selected option of each row."""

_MAX_BISECTIONS = 24
_MAX_GREEDY_MOVES = 6


def sum_selected(table: OptionTable, indexes: OptionIndexes) -> float:
    """Sum the entry `indexes[row]` of each row of `table`."""
    return float(table[np.arange(len(indexes)), indexes].sum())


class Knapsack:
    """`min_penalty` and `min_cost` are the selections at the two ends of the Pareto frontier."""

    def __init__(self, penalty: OptionTable, cost: OptionTable, allowed: NDArray[np.bool_]) -> None:
        self._penalty = np.where(allowed, penalty, np.inf)
        self._cost = np.where(allowed, cost, 0.0)
        self.min_penalty = _find_row_minima(self._penalty, self._cost)
        self.min_cost = _find_row_minima(np.where(allowed, cost, np.inf), self._penalty)

    def solve(self, budget: float) -> OptionIndexes:
        """Return the best selection whose cost is within `budget`, or else the cheapest."""
        if self._sum_cost(self.min_penalty) <= budget:
            return self.min_penalty
        if self._sum_cost(self.min_cost) > budget:
            return self.min_cost
        infeasible, feasible = self.min_penalty, self.min_cost
        for _ in range(_MAX_BISECTIONS):
            indexes = self._bisect(infeasible, feasible)
            if indexes is None:
                break
            if self._sum_cost(indexes) <= budget:
                feasible = indexes
            else:
                infeasible = indexes
        infeasible, feasible = self._split_ties(infeasible, feasible, budget)
        candidates = [feasible]
        if repair := self._find_best_move(infeasible, budget):
            candidates.append(repair[0])
        return min(
            (self._use_slack(selection, budget) for selection in candidates), key=self._sum_penalty
        )

    def compute_frontier(self, count: int) -> list[OptionIndexes]:
        """Return up to `count` optimal selections, about evenly spaced by decreasing cost."""
        frontier = [self.min_penalty, self.min_cost]
        costs = [self._sum_cost(indexes) for indexes in frontier]
        gaps = [costs[0] - costs[1]]
        while len(frontier) < count and max(gaps) > 0:
            left = int(np.argmax(gaps))
            indexes = self._bisect(frontier[left], frontier[left + 1])
            if indexes is None:
                gaps[left] = 0
                continue
            cost = self._sum_cost(indexes)
            gaps[left : left + 1] = [costs[left] - cost, cost - costs[left + 1]]
            frontier.insert(left + 1, indexes)
            costs.insert(left + 1, cost)
        return frontier if costs[0] > costs[-1] else frontier[:1]

    def _sum_cost(self, indexes: OptionIndexes) -> float:
        return sum_selected(self._cost, indexes)

    def _sum_penalty(self, indexes: OptionIndexes) -> float:
        return sum_selected(self._penalty, indexes)

    def _bisect(self, costlier: OptionIndexes, cheaper: OptionIndexes) -> OptionIndexes | None:
        """Return the optimum at the multiplier at which both tie, if its cost lies between."""
        high, low = self._sum_cost(costlier), self._sum_cost(cheaper)
        multiplier = (self._sum_penalty(cheaper) - self._sum_penalty(costlier)) / (high - low)
        indexes = np.argmin(self._penalty + multiplier * self._cost, axis=1)
        return indexes if low < self._sum_cost(indexes) < high else None

    def _split_ties(
        self, infeasible: OptionIndexes, feasible: OptionIndexes, budget: float
    ) -> tuple[OptionIndexes, OptionIndexes]:
        """Identical rows all switch at one multiplier. Switch only as many as `budget` needs."""
        rows = np.flatnonzero(infeasible != feasible)
        savings = np.cumsum(self._cost[rows, infeasible[rows]] - self._cost[rows, feasible[rows]])
        row_count = int(np.count_nonzero(savings < self._sum_cost(infeasible) - budget))
        above, below = infeasible.copy(), infeasible.copy()
        above[rows[:row_count]] = feasible[rows[:row_count]]
        below[rows[: row_count + 1]] = feasible[rows[: row_count + 1]]
        return above, below

    def _use_slack(self, indexes: OptionIndexes, budget: float) -> OptionIndexes:
        for _ in range(_MAX_GREEDY_MOVES):
            move = self._find_best_move(indexes, budget)
            if move is None or move[1] >= 0:
                break
            indexes = move[0]
        return indexes

    def _find_best_move(
        self, indexes: OptionIndexes, budget: float
    ) -> tuple[OptionIndexes, float] | None:
        """Return the best change of one row that ends within `budget`, and its added penalty."""
        rows = np.arange(len(indexes))
        max_cost = budget - self._sum_cost(indexes) + self._cost[rows, indexes]
        added = self._penalty - self._penalty[rows, indexes][:, None]
        added[self._cost > max_cost[:, None]] = np.inf
        row, option = np.unravel_index(np.argmin(added), added.shape)
        if np.isinf(added[row, option]):
            return None
        moved = indexes.copy()
        moved[row] = option
        return moved, float(added[row, option])


def _find_row_minima(primary: OptionTable, tie_breaker: OptionTable) -> OptionIndexes:
    ties = primary == primary.min(axis=1, keepdims=True)
    return np.asarray(np.where(ties, tie_breaker, np.inf).argmin(axis=1))
