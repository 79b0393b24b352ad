import numpy as np

from billhook.compression.apply import apply_plan
from billhook.graph.layers import find_layers, read_weight
from billhook.planning.plan import LayerPlan, Plan
from billhook.profiling.fisher import measure_importance
from billhook.schemas.quality import OutputMetric
from tests.compression.calibration_data import compute_output_error, make_dataset
from tests.models.builder import ModelBuilder

METRICS = [OutputMetric("logits", "logits", "")]
TOKENS, UNSEEN = np.random.default_rng(0).standard_normal((2, 400, 6, 32), np.float32)


def build_unbalanced_model(activation="Tanh"):
    """The head reads only the first token, and barely the second half of the hidden units."""
    net = ModelBuilder()
    x = net.add_input("x", [1, 6, 32], ["batch", 6, 32])
    hidden = net.add_node(
        activation, net.add_node("MatMul", x, net.add_weight("hidden", [32, 16], sparsity=0))
    )
    head = net.draw_weight("head", [16, 4], 1, 0) * np.float32([1] * 8 + [0.01] * 8)[:, None]
    first = net.add_node("Gather", hidden, net.add_constant(0, np.int64), axis=1)
    net.add_output(
        net.add_node("MatMul", first, net.add_constant(head, name="head"), out="logits"),
        ["batch", 4],
    )
    return net.load()


def test_it_finds_the_units_and_tokens_that_the_outputs_depend_on(tmp_path):
    model = build_unbalanced_model()
    importance = measure_importance(model, make_dataset(model, tmp_path, {"x": TOKENS}), METRICS)
    hidden = find_layers(model)[0]
    units = importance.get_output_weights(hidden).ravel()
    assert units[:8].min() > 4 * units[8:].max()
    tokens = importance.positions[hidden.uses[0].node][0].reshape(-1, 6)
    assert tokens[:, 0].all() and not tokens[:, 1:].any()


def test_important_units_keep_their_weights_and_the_model_loses_less(tmp_path):
    model, plan = build_unbalanced_model(), Plan((LayerPlan("hidden", 0.6),))
    samples = make_dataset(model, tmp_path, {"x": TOKENS})
    weighed = apply_plan(
        model, plan, samples, importance=measure_importance(model, samples, METRICS)
    )
    kept = np.count_nonzero(read_weight(weighed, "hidden"), axis=0)
    assert kept[:8].sum() > 5 * kept[8:].sum()
    even = apply_plan(model, plan, samples)
    assert (
        compute_output_error(model, weighed, {"x": UNSEEN})
        < compute_output_error(model, even, {"x": UNSEEN}) / 2
    )


def test_all_counts_the_same_in_a_model_that_falls_back(tmp_path):
    model = build_unbalanced_model("Atan")
    importance = measure_importance(model, make_dataset(model, tmp_path, {"x": TOKENS}), METRICS)
    assert (importance.get_output_weights(find_layers(model)[0]) == 1).all()
