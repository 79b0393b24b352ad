import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import ndcg_score

from billhook.evaluation.scores import score_rank_correlation
from billhook.evaluation.tasks.reranking import compute_ndcg
from tests.evaluation.scoring import ScoredModel


def score_queries(case, **settings):
    """The score is the sum of the word indexes, so the query shifts all its documents alike."""
    ids = case.declare_input("input_ids", ["batch", "sequence"], np.int64)
    values = case.add_node("Gather", case.add_constant(np.arange(50)[:, None]), ids)
    case.name_output(
        case.add_node("ReduceSum", values, case.add_ints(1), keepdims=0), "logits", ["batch", 1]
    )
    case.write_tokenizer()
    rows = (
        f"{f'w{query} ' * 20},w{rank},{int(rank > 2)}\n" for query in range(12) for rank in range(5)
    )
    (case.directory / "pairs.csv").write_text("query,document,relevance\n" + "".join(rows))
    return ScoredModel(case, case.directory / "pairs.csv", **settings)


def reverse_each_query(scores):
    return scores - 2 * (scores % 20)


def test_reversed_scores_of_the_same_sign_lose_everything(case):
    case.build_scorer(bias=-7)
    case.write_samples(input_ids=case.draw_token_ids())
    scored = ScoredModel(case, case.directory / "samples.npz")
    scored.assert_consistent()
    quality = scored.compare(lambda scores: -14 - scores)
    assert (scored.task.name, quality.measure) == ("reranking", "rank_correlation")
    assert quality.drop.value == pytest.approx(200)


@pytest.mark.parametrize("use_labels", [True, False])
def test_reversed_rankings_are_noticed_although_queries_keep_their_order(case, use_labels):
    scored = score_queries(case, use_labels=use_labels)
    quality, changes = scored.compare_with_changes(reverse_each_query)
    assert (quality.measure, quality.labelled, quality.original.value) == ("ndcg", use_labels, 100)
    assert quality.secondary[0].changed > 98  # The correlation over all pairs.
    assert quality.drop.value > 35
    assert len(changes.samples) == 12
    assert [x.label for x in changes.samples[0].changed.ranking] == ["w0", "w1", "w2", "w3", "w4"]


def test_metrics_match_the_libraries():
    rng = np.random.default_rng(0)
    for count in (2, 7, 40):
        scores, gains = rng.integers(0, 6, count) * 1.0, np.r_[1, 0, rng.integers(0, 4, count - 2)]
        assert compute_ndcg(scores, gains) == pytest.approx(ndcg_score([gains], [scores], k=10))
        assert score_rank_correlation(scores, gains).compute_value() == pytest.approx(
            spearmanr(scores, gains).statistic
        )
