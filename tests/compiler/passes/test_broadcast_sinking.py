"""A padding mask reaches attention without being expanded along the queries."""

import numpy as np
import pytest

from billhook.compiler import pipeline
from billhook.compiler.schedule.steps import KernelStep
from tests.models.attention import TransformerBuilder, generate_padded_feed
from tests.runtime.reference import assert_matches_reference


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(("min_query", "access"), [(0, "broadcast"), (1, "contiguous")])
def test_a_condition_that_always_holds_is_dropped(min_query, access, is_dynamic, monkeypatch):
    net, schedules = TransformerBuilder(2, 20, is_dynamic), []
    queries = net.add_node("Unsqueeze", net.add_positions(), net.add_ints(1))
    is_query = net.add_node("GreaterOrEqual", queries, net.add_constant(min_query, np.int64))
    is_visible = net.add_node("And", is_query, net.add_key_mask())
    bias = net.add_node("Where", is_visible, net.add_constant(0), net.add_constant(-1e30))
    scores = net.add_node("Add", net.add_scores(net.add_heads(net.x), net.add_heads(net.x)), bias)
    net.add_output(net.add_weighted_sum(scores, net.add_heads(net.x)))
    monkeypatch.setattr(pipeline, "STEP_PASSES", [lambda x: schedules.append(x) or x])
    assert_matches_reference(net.load(), generate_padded_feed(net, 20, [(0, 7), (3, 20)]))
    [kernel] = [step.kernel for step in schedules[0].steps if isinstance(step, KernelStep)]
    assert [operand.access for operand in kernel.signature.score_operands] == [access]
