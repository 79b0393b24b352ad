import numpy as np
import pytest
from PIL import Image

from billhook import documents
from billhook.errors import UserError
from billhook.evaluation.codec import open_codec
from billhook.evaluation.dataset_validation import validate_samples
from billhook.samples.loading import open_dataset
from billhook.schemas.changes import Changes
from billhook.schemas.sample_settings import SampleSettings
from tests.evaluation.scoring import ScoredModel, score_arrays
from tests.samples.models import (
    build_colour_model,
    build_sentiment_model,
    build_vector_model,
    generate_vectors,
    write_colours,
    write_tokenizer,
)


def test_the_changes_show_the_images_and_the_class_that_was_lost(tmp_path):
    scored = ScoredModel(
        build_colour_model(),
        write_colours(tmp_path / "set", 3),
        preset="unit",
        class_names=("blue", "green", "red"),
    )
    scored.assert_consistent()
    _, changes = scored.compare_with_changes(lambda logits: logits * np.float32([1, 1, -1]))
    first = changes.samples[0]
    assert (changes.sample_count, changes.changed_count, changes.measure) == (9, 3, "accuracy")
    assert (first.name[:4], first.label, first.agreement) == ("red/", "red", 0)
    assert (first.original.summary, first.changed.summary) == ("red", "blue")
    assert first.image.startswith("data:image/jpeg")
    assert [(x.label, x.count, x.drop) for x in changes.classes[:2]] == [
        ("red", 3, 100),
        ("blue", 3, 0),
    ]
    assert documents.load(Changes, documents.dump(changes)) == changes


def test_a_partly_wrong_alphabetical_order_of_classes_is_named(tmp_path):
    write_colours(tmp_path, 4)
    (tmp_path / "green").rename(tmp_path / "yellowgreen")
    model = build_colour_model().load()
    summary = validate_samples(model, open_dataset(tmp_path, model, SampleSettings("unit")))
    assert "'red' as class 2, 'yellowgreen' as class 1" in summary.problem


def test_an_inaccurate_model_is_not_taken_for_a_wrong_order(tmp_path):
    arrays = generate_vectors(200)
    labels = np.where(np.arange(200) % 2, arrays["labels"], np.arange(200) // 2 % 4)
    arrays["labels"] = np.array(list("abcd"))[labels]
    assert score_arrays(build_vector_model(), tmp_path, arrays).baseline.problem is None


def test_raw_inputs_are_answered_in_their_order(tmp_path):
    scored = score_arrays(
        build_sentiment_model(), tmp_path, {"input_ids": [[4]] * 4, "attention_mask": [[1]] * 4}
    )
    codec = open_codec(
        scored.model, SampleSettings(class_names=("no", "yes")), [write_tokenizer(tmp_path)]
    )
    answers = codec.predict(scored.run, ["bad bad film film", "good", ("film", "good good")], 2)
    assert [answer.labels[0].label for answer in answers] == ["no", "yes", "yes"]
    assert answers[1].labels[0].score == pytest.approx(0.731, abs=1e-3)
    with pytest.raises(UserError, match=r"input 1 is .*; expected a text or a pair"):
        codec.predict(scored.run, ["good", Image.new("L", (1, 1))])


def test_directories_label_a_classifier_whose_output_has_an_extra_axis(tmp_path):
    builder = build_colour_model()
    del builder.graph.output[:]
    scores = builder.add_node("Unsqueeze", "logits", builder.add_ints(1), out="class_logits")
    builder.add_output(scores, ["batch", 1, 3])
    scored = ScoredModel(builder, write_colours(tmp_path / "set"), preset="unit")
    assert (scored.task.name, scored.baseline.score.value) == ("classification", 100)
