import numpy as np
import pytest

from billhook.graph.editing import with_weights
from billhook.graph.layers import find_layers
from billhook.graph.masks import compute_keep_mask, prune_weight
from billhook.graph.sparsity import detect_sparsity_pattern
from tests.models.edge_cases import build_edge_case_model

SCORES = np.random.default_rng(0).random((2, 300, 200), np.float32)


def test_lowest_scores_are_pruned():
    keep = compute_keep_mask(SCORES, 0.7, "unstructured")
    assert keep.sum() == 36_000
    assert SCORES[keep].min() > SCORES[~keep].max()


def test_count_is_exact_with_ties():
    assert compute_keep_mask(np.ones((1, 10, 10), np.float32), 0.37, "unstructured").sum() == 63


def test_sampled_threshold_is_close():
    keep = compute_keep_mask(SCORES, 0.7, "unstructured", exact=False)
    assert keep.mean() == pytest.approx(0.3, abs=0.01)


def test_block4_prunes_whole_blocks():
    blocks = compute_keep_mask(SCORES, 0.6, "block4").reshape(-1, 4)
    assert (blocks == blocks[:, :1]).all()
    assert blocks.mean() == pytest.approx(0.4)


@pytest.mark.parametrize("scores", [SCORES, np.round(SCORES)])
def test_two_of_four_keeps_the_highest_scores(scores):
    blocks = scores.reshape(-1, 4)
    keep = compute_keep_mask(scores, 0.5, "2:4").reshape(-1, 4)
    np.testing.assert_array_equal(np.sort(blocks[keep].reshape(-1, 2)), np.sort(blocks)[:, 2:])


@pytest.mark.parametrize("pattern", ["unstructured", "block4", "2:4"])
@pytest.mark.parametrize("layer_id", ["conv2.weight", "fc.weight"])
def test_magnitude_pruning_follows_the_pattern(layer_id, pattern):
    model = build_edge_case_model("plain_cnn").load()
    [layer] = [layer for layer in find_layers(model) if layer.id == layer_id]
    weight = np.random.default_rng(0).standard_normal(layer.shape)
    pruned = prune_weight(with_weights(model, {layer_id: weight}), layer, 0.5, pattern)
    assert np.mean(pruned == 0) == 0.5
    assert detect_sparsity_pattern(layer, pruned == 0) == pattern
    assert np.abs(weight[pruned != 0]).mean() > np.abs(weight[pruned == 0]).mean()
