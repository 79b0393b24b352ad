from dataclasses import replace
from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from billhook import documents
from billhook.errors import UserError
from billhook.recipes.export import preview_recipe
from billhook.recipes.schedule import LearningRate, RateKind, Schedule, Training, propose_schedule
from tests.recipes.plans import NAMES, PLAN, make_schedule


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 12) | st.floats(1, 1e5), st.sampled_from(get_args(RateKind)), st.booleans())
def test_a_proposal_is_valid_at_any_length(epochs, kind, quantize):
    schedule = propose_schedule(Training(epochs, 0.1, 0.001, kind, quantize=quantize))
    assert 0 < schedule.pruning_start < schedule.pruning_end < schedule.epochs <= epochs
    assert documents.load(Schedule, documents.dump(schedule)) == schedule
    curve = preview_recipe(PLAN, NAMES, schedule).curve
    assert curve[0].sparsity == 0
    assert curve[-1].sparsity == pytest.approx((864 + 0.9 * 2048 + 64) / 3544)
    for earlier, later in pairwise(curve):
        assert earlier.sparsity <= later.sparsity + 1e-12
        assert earlier.learning_rate * 1.000001 >= later.learning_rate > 0
    assert curve[-1].learning_rate < 0.01 or kind == "constant"


def test_without_a_known_rate_the_training_code_keeps_its_own():
    preview = preview_recipe(PLAN, NAMES, propose_schedule())
    assert "LearningRate" not in preview.yaml
    assert {point.learning_rate for point in preview.curve} == {None}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"epochs": float("nan")}, "epochs must be in"),
        ({"pruning_end": 9}, "pruning_end <= epochs"),
        ({"update_frequency": 0}, "update_frequency must be"),
        ({"weight_decay": -1}, "weight_decay must be"),
        ({"quantization_start": 1}, "quantization_start must be"),
        ({"frozen": ("re:(",)}, "not a valid pattern"),
        ({"frozen": ("eval(2**99)",)}, "not valid in a recipe"),
        ({"frozen": ("re:a\n- !Evil",)}, "not valid in a recipe"),
        ({"learning_rate": LearningRate("cosine", 3)}, "must be in .0, 1., got 3"),
        ({"learning_rate": LearningRate("cosine", 0.1, 5)}, "decay_start must be"),
        ({"learning_rate": LearningRate("multi_step", 0.1, milestones=(7,))}, "milestone"),
    ],
)
def test_an_invalid_edit_is_rejected_with_the_cause(changes, cause):
    with pytest.raises(UserError, match=cause):
        replace(make_schedule(), **changes)
