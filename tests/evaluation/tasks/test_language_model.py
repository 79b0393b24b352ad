import numpy as np
import pytest
from scipy.special import log_softmax

from billhook.evaluation.codec import open_codec
from tests.evaluation.scoring import ScoredModel, score_arrays

VOCABULARY_SIZE = 100


def build_bigram_model(case, *, is_causal=True):
    """Return its log probabilities, and 40 sequences drawn from them."""
    table = log_softmax(case.rng.normal(0, 2.5, (VOCABULARY_SIZE, VOCABULARY_SIZE)), axis=1)
    ids = case.declare_input("input_ids", ["batch", "sequence"], np.int64)
    logits = case.add_node("Gather", case.add_constant(table), ids)
    if not is_causal:
        logits = case.add_node("Add", logits, case.add_node("ReduceMean", logits, axes=[1]))
    case.name_output(logits, "logits", ["batch", "sequence", VOCABULARY_SIZE])
    tokens = [np.arange(40)]
    for _ in range(11):
        tokens.append((table[tokens[-1]] + case.rng.gumbel(size=(40, VOCABULARY_SIZE))).argmax(1))
    return table, np.stack(tokens, axis=1)


def test_overconfidence_keeps_the_top_token_but_ruins_perplexity(case):
    table, tokens = build_bigram_model(case)
    scored = score_arrays(case, case.directory, {"input_ids": tokens})
    scored.assert_consistent()
    quality = scored.compare(lambda logits: 4 * logits)
    expected = [
        np.exp(-x[tokens[:, :-1], tokens[:, 1:]].mean()) for x in (table, log_softmax(4 * table, 1))
    ]
    [perplexity] = quality.secondary
    assert (scored.task.name, quality.measure, quality.agreement) == (
        "language_model",
        "perplexity",
        100,
    )
    assert [perplexity.original, perplexity.changed] == pytest.approx(expected, rel=1e-4)
    assert quality.drop.value == pytest.approx(100 * (1 - expected[0] / expected[1]), rel=1e-4)
    assert quality.drop.value > 80


def test_without_labels_the_measure_is_top_1_agreement(case):
    _, tokens = build_bigram_model(case)
    scored = score_arrays(case, case.directory, {"input_ids": tokens}, use_labels=False)
    quality = scored.compare(lambda logits: -logits)
    assert (quality.measure, quality.changed.value) == ("agreement", 0)


def test_a_masked_language_model_is_not_causal(case):
    _, tokens = build_bigram_model(case, is_causal=False)
    assert score_arrays(case, case.directory, {"input_ids": tokens}).task.name == "classification"


def test_the_next_token_is_decoded_with_an_empty_cache(case):
    case.build_decoder(past_length=0)
    case.write_table("text.csv", "text\n", "%s %s %s")
    scored = ScoredModel(case, case.directory / "text.csv")
    [answer] = open_codec(scored.model, directories=[case.directory]).predict(scored.run, ["w3 w4"])
    feed = {
        "input_ids": np.array([[3, 4]]),
        "past_key_values.0.key": np.zeros((1, 4, 0, 8), np.float32),
    }
    assert answer.labels[0].label == f"w{scored.run(feed)[0][0, -1].argmax()}"
