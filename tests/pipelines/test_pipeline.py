import numpy as np
import pytest
from PIL import Image

from billhook.errors import UserError
from billhook.runtime import Pipeline
from tests.pipelines.models import (
    build_counting_decoder,
    build_embedder,
    embed_text,
    save_text_model,
)
from tests.samples.models import COLOURS, WORDS, build_colour_model, build_sentiment_model


@pytest.fixture
def sentiment_path(tmp_path):
    return save_text_model(build_sentiment_model(), tmp_path, id2label={0: "sad", 1: "glad"})


def test_text_classification_keeps_the_order_of_inputs(sentiment_path):
    pipeline = Pipeline.create("sentiment-analysis", sentiment_path)
    output = pipeline(sequences=["good good bad good", "bad"])
    assert output.labels == ["glad", "sad"]
    assert output.scores == pytest.approx(1 / (1 + np.exp([-2, -1])), abs=1e-5)
    assert pipeline("good", top_k=2).labels == [["glad", "sad"]]


def test_images_may_be_paths_bytes_arrays_or_pil_images(tmp_path):
    pipeline = Pipeline.create(
        "image_classification",
        build_colour_model().save(tmp_path),
        preset="unit",
        class_names=tuple(COLOURS),
    )
    red = Image.new("RGB", (8, 8), "red")
    red.save(path := tmp_path / "red.png")
    assert pipeline(images=[path, path.read_bytes(), np.asarray(red), red]).labels == ["red"] * 4
    with pytest.raises(UserError, match="must be uint8"):
        pipeline(np.zeros((3, 8, 8), np.float32))


def test_the_task_is_detected(tmp_path):
    pipeline = Pipeline.create(None, save_text_model(build_embedder(), tmp_path))
    texts = ["good bad good", "bad"]
    np.testing.assert_allclose(pipeline(texts).embeddings, list(map(embed_text, texts)), atol=1e-5)


def test_generation_feeds_the_cache_back_until_the_stop_token_or_the_limit(tmp_path):
    path = save_text_model(build_counting_decoder(), tmp_path, eos_token_id=6)
    pipeline = Pipeline.create("text_generation", path)
    [complete] = pipeline(prompt="good bad").generations
    assert (complete.text.split(), complete.finished_reason) == (list(WORDS[4:6]), "stop")
    [truncated] = pipeline("good bad", max_new_tokens=1, do_sample=True, top_k=1).generations
    assert (truncated.text.split(), truncated.finished_reason) == ([WORDS[4]], "length")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "exactly one of"),
        ({"inputs": [1.5]}, "expected a text"),
        ({"inputs": "good", "top_k": 0}, "top_k must be"),
        ({"inputs": "good", "topk": 1}, "topk"),
    ],
)
def test_invalid_arguments_are_rejected(sentiment_path, arguments, cause):
    with pytest.raises(UserError, match=cause):
        Pipeline.create("text_classification", sentiment_path)(**arguments)
