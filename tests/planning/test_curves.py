import pytest

from billhook.planning.curves import tabulate_curves
from billhook.planning.goal import Goal, Override
from billhook.planning.planner import make_plan
from tests.planning.profiles import make_synthetic_profiles


def test_the_table_holds_what_the_planner_predicts():
    speed, loss = make_synthetic_profiles()
    table = tabulate_curves(speed, loss)
    planned = make_plan(Goal("sparsity", 0, (Override("layer0", 0.75),)), speed, loss).layers[0]
    index, layer = table.sparsities.index(0.75), table.layers[0]
    assert (layer.ms[index], layer.losses[index]) == pytest.approx((planned.ms, planned.loss))
    assert layer.int8_ms == tabulate_curves(speed, None).layers[0].losses == ()
