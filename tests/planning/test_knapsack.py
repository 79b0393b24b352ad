import itertools

import numpy as np
import pytest

from billhook.planning.knapsack import Knapsack, sum_selected


@pytest.mark.parametrize("seed", range(20))
def test_solution_is_close_to_brute_force(seed):
    rng = np.random.default_rng(seed)
    steps = np.linspace(0, 0.95, 20)
    cost = rng.uniform(0.5, 3, (3, 1)) * (1 - steps)
    penalty = rng.uniform(0.1, 3, (3, 1)) * steps**2 / (1 - steps)
    budget = cost[:, 0].sum() * rng.uniform(0.2, 0.8)
    selections = np.array(list(itertools.product(range(20), repeat=3)))
    feasible = cost[range(3), selections].sum(axis=1) <= budget
    optimum = penalty[range(3), selections[feasible]].sum(axis=1).min()

    indexes = Knapsack(penalty, cost, np.ones(cost.shape, bool)).solve(budget)

    assert sum_selected(cost, indexes) <= budget
    assert sum_selected(penalty, indexes) <= optimum * 1.05


def test_only_as_many_identical_rows_switch_as_the_budget_needs():
    penalty, cost = np.tile([0.0, 1.0], (100, 1)), np.tile([2.0, 1.0], (100, 1))
    assert Knapsack(penalty, cost, np.ones(cost.shape, bool)).solve(170).sum() == 30
