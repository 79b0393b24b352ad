"""An input that is only concatenated is read in the caller's memory."""

import numpy as np
import pytest

from billhook.compiler import pipeline
from billhook.compiler.passes import batch_split
from billhook.compiler.schedule.input_elision import find_direct_inputs
from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("has_other_consumer", [False, True])
def test_a_concatenated_input_is_not_copied_to_the_arena(has_other_consumer, is_split, monkeypatch):
    net, schedules = ModelBuilder(), []
    past = net.add_input("past", [4, 3, 67, 17])
    new = net.add_node("MatMul", net.add_input("x", [4, 3, 1, 5]), net.add_weight("w", [5, 17]))
    net.add_output(net.add_node("Concat", past, new, axis=2))
    if has_other_consumer:
        net.add_output(net.add_node("Neg", past))
    if is_split:
        monkeypatch.setattr(batch_split, "MIN_MACS_PER_SLICE", 1)
        monkeypatch.setattr(batch_split, "MIN_WEIGHT_REUSE", 1)
    passes = (*pipeline.STEP_PASSES, lambda schedule: schedules.append(schedule) or schedule)
    monkeypatch.setattr(pipeline, "STEP_PASSES", passes)
    engine = assert_matches_reference(net.load(), net.generate_feed())
    assert list(find_direct_inputs(schedules[0]).values()) == (
        [] if has_other_consumer else ["past"]
    )
    feed = net.generate_feed(seed=1)
    np.testing.assert_array_equal(engine.run(feed)[0][:, :, :-1], feed["past"])
