import json

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from billhook.evaluation.codec import open_codec
from billhook.evaluation.tasks.embedding import compute_neighbour_recall
from tests.evaluation.scoring import ScoredModel


def build_encoder(case, offset=0):
    hidden = case.add_node("Add", case.add_embedding(), case.add_constant(offset))
    case.name_output(hidden, "last_hidden_state", ["batch", "sequence", 32])
    case.write_table("texts.csv", "text\n", "%s %s %s %s")


def test_a_high_cosine_does_not_hide_lost_neighbours(case):
    build_encoder(case, offset=10)
    scored = ScoredModel(case, case.directory / "texts.csv", pooling="mean")
    scored.assert_consistent()
    quality, changes = scored.compare_with_changes(lambda x: x + case.rng.normal(0, 2, x.shape))
    assert (scored.task.name, quality.measure) == ("embedding", "neighbour_recall")
    assert quality.secondary[0].changed > 0.99
    assert quality.drop.low > 50
    first = changes.samples[0]
    assert len(first.original.ranking) == 10 and first.original.ranking != first.changed.ranking


def test_recall_matches_scikit_learn():
    original, noise = np.random.default_rng(0).standard_normal((2, 60, 8))
    vectors = [
        x / np.linalg.norm(x, axis=1, keepdims=True) for x in (original, original + noise / 2)
    ]
    before, after = (NearestNeighbors(n_neighbors=10).fit(x).kneighbors()[1] for x in vectors)
    expected = [len(set(x) & set(y)) / 10 for x, y in zip(before, after, strict=True)]
    np.testing.assert_allclose(compute_neighbour_recall(*vectors), expected)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode_mean_tokens": True}, lambda x: x.mean(axis=0)),
        ({"pooling_mode": "max"}, lambda x: x.max(axis=0)),
    ],
)
def test_the_models_own_pooling_is_used(case, config, pool):
    build_encoder(case)
    (case.directory / "1_Pooling").mkdir()
    (case.directory / "1_Pooling" / "config.json").write_text(json.dumps(config))
    scored = ScoredModel(case, case.directory / "texts.csv")
    answers = open_codec(scored.model, directories=[case.directory]).predict(
        scored.run, ["w1 w2 w3", "w4"]
    )
    [tokens] = scored.run({"input_ids": np.array([[1, 2, 3]])})[0]
    np.testing.assert_allclose(answers[0].values, pool(tokens), rtol=1e-5)


def test_scored_pairs_give_spearman_and_stay_together(case):
    build_encoder(case)
    rows = []
    for words in case.rng.choice(case.write_tokenizer(), (60, 8)):
        shared = case.rng.integers(5)
        rows.append(f"{' '.join(words[:4])},{' '.join(words[4 - shared : 8 - shared])},{shared}.5")
    (case.directory / "pairs.csv").write_text("sentence1,sentence2,score\n" + "\n".join(rows))
    scored = ScoredModel(case, case.directory / "pairs.csv")
    quality = scored.compare(lambda x: case.rng.normal(size=x.shape))
    assert (len(scored.dataset), quality.measure, quality.labelled) == (
        120,
        "rank_correlation",
        True,
    )
    assert quality.original.value > 80 and quality.drop.value > 50
    for part in scored.dataset.split(0.5, 0.21, 0.29):
        assert (np.bincount(part.positions // 2) != 1).all()
