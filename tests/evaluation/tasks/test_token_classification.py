import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities
from tokenizers import BertWordPieceTokenizer

from billhook.errors import UserError
from billhook.evaluation.codec import open_codec
from billhook.evaluation.tasks.token_classification import find_entity_spans
from tests.evaluation.scoring import ScoredModel

TAGS = ("O", "B-PER", "I-PER", "B-LOC")
# The tags of later subwords and of special tokens are wrong, and must not count.
TAGS_BY_TOKEN = {
    "[PAD]": 1,
    "[UNK]": 0,
    "[CLS]": 3,
    "[SEP]": 3,
    "an": 1,
    "##na": 3,
    "weber": 2,
    "rome": 3,
    "the": 0,
}
WORDS = ["the"] * 15 + ["Anna", "Weber", "the", "Rome"]
WORD_TAGS = [0] * 15 + [1, 2, 0, 3]


def score_tagger(case, tags=WORD_TAGS, **settings):
    ids = case.declare_input("input_ids", ["batch", "sequence"], np.int64)
    case.declare_input("attention_mask", ["batch", "sequence"], np.int64)
    table = case.add_constant(5 * np.eye(4)[list(TAGS_BY_TOKEN.values())])
    case.name_output(case.add_node("Gather", table, ids), "logits", ["batch", "sequence", 4])
    vocabulary = {token: index for index, token in enumerate(TAGS_BY_TOKEN)}
    BertWordPieceTokenizer(vocabulary).save(str(case.directory / "tokenizer.json"))
    (case.directory / "config.json").write_text(json.dumps({"id2label": dict(enumerate(TAGS))}))
    rows = (json.dumps({"tokens": WORDS[start:], "ner_tags": tags[start:]}) for start in range(10))
    (case.directory / "words.jsonl").write_text("\n".join(rows))
    return ScoredModel(case, case.directory / "words.jsonl", **settings)


@pytest.mark.parametrize(
    ("tags", "use_labels"),
    [(WORD_TAGS, True), ([TAGS[x] for x in WORD_TAGS], True), (WORD_TAGS, False)],
)
def test_one_wrong_tag_in_many_loses_its_entity(case, tags, use_labels):
    scored = score_tagger(case, tags, use_labels=use_labels)
    scored.assert_consistent()
    quality, changes = scored.compare_with_changes(
        lambda logits: logits * np.float32([1, 1, -1, 1])
    )
    assert (quality.measure, quality.labelled, quality.original.value) == (
        "entity_f1",
        use_labels,
        100,
    )
    assert quality.drop.value == pytest.approx(50)
    assert [(x.label, x.drop) for x in changes.classes] == [("PER", 100), ("LOC", 0)]
    assert changes.samples[0].changed.summary == "Anna (PER), Rome (LOC)"


def test_entities_have_character_spans(case):
    scored = score_tagger(case)
    codec = open_codec(scored.model, directories=[case.directory])
    long, short = codec.predict(scored.run, ["the  Anna Weber the Rome", "Anna"])
    assert [(x.label, x.start, x.end, x.text) for x in long.entities] == [
        ("PER", 5, 15, "Anna Weber"),
        ("LOC", 20, 24, "Rome"),
    ]
    assert [x.text for x in short.entities] == ["Anna"]


def test_each_word_needs_one_tag(case):
    with pytest.raises(UserError, match="line 1 has 19 words but 18 tags"):
        score_tagger(case, WORD_TAGS[:-1])


@given(st.lists(st.sampled_from(["O", "B-A", "I-A", "E-A", "S-A", "B-B", "I-B"]), max_size=12))
def test_spans_match_seqeval(tags):
    assert find_entity_spans(tags) == [
        (label, start, last + 1) for label, start, last in get_entities(tags)
    ]
