import base64
import io
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from PIL import Image

from billhook.schemas.sample_settings import SampleSettings
from tests.inference_server.clients import TOKEN, create_client, host_model
from tests.pipelines.models import build_embedder, embed_text, save_text_model
from tests.samples.models import COLOURS, build_colour_model, build_sentiment_model
from tests.server_fixture import BILLHOOK


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("host")
    paths = [
        save_text_model(build(), directory) for build in (build_embedder, build_sentiment_model)
    ]
    command = [BILLHOOK, "host", *paths, "--port=0", "--home", directory, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            startup = json.loads(process.stdout.readline())
            yield openai.OpenAI(base_url=f"{startup['url']}/v1", api_key=startup["token"])
        finally:
            process.terminate()


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_the_openai_client_gets_each_text_its_own_embedding(client, options):
    requests = [["good " * count + "bad", "good"] for count in range(12)]
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(
            lambda texts: client.embeddings.create(model="embedder", input=texts, **options),
            requests,
        )
    for texts, response in zip(requests, responses, strict=True):
        actual = [item.embedding for item in response.data]
        np.testing.assert_allclose(actual, list(map(embed_text, texts)), atol=1e-4)
        assert response.usage.total_tokens == len(texts[0].split()) + 5


def test_dimensions_truncates_and_normalizes(client):
    [item] = client.embeddings.create(model="embedder", input="good", dimensions=4).data
    expected = embed_text("good")[:4]
    np.testing.assert_allclose(item.embedding, expected / np.linalg.norm(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "texts", "cause"),
    [
        ("sentiment", "good", "not a text embedder"),
        ("other", "good", "not hosted"),
        ("embedder", [[1, 2]], "Token ids"),
        ("embedder", [], "no inputs"),
        ("embedder", ["good"] * 2049, "limit is 2,048"),
    ],
)
def test_invalid_requests_get_openais_error_format(client, model, texts, cause):
    assert [item.id for item in client.models.list()] == ["embedder", "sentiment"]
    with pytest.raises(openai.APIStatusError) as error:
        client.embeddings.create(model=model, input=texts)
    assert cause in error.value.body["message"]


def test_images_arrive_in_base64_and_never_as_paths(tmp_path):
    settings = SampleSettings(preset="unit", class_names=tuple(COLOURS))
    client = create_client(host_model("colours", build_colour_model().load(), settings=settings))
    Image.new("RGB", (8, 8), "red").save(content := io.BytesIO(), "png")
    (tmp_path / "red.png").write_bytes(content.getvalue())

    def predict(image):
        return client.post("/v2/models/colours/predict", json={"images": [image]}, headers=TOKEN)

    assert predict(base64.b64encode(content.getvalue()).decode()).json["labels"] == ["red"]
    assert "base64" in predict(str(tmp_path / "red.png")).json["error"]
    assert "not an image" in predict("AAAA").json["error"]


def test_a_model_without_a_tokenizer_is_hosted_for_tensors_only():
    client = create_client(host_model("sentiment", build_sentiment_model().load()))
    response = client.post("/v2/models/sentiment/predict", json={"inputs": "a"}, headers=TOKEN)
    assert response.status_code == 400
    assert "tokenizer" in response.json["error"]
