"""A real `billhook host` with NVIDIA's client, and the protocol's edge cases with werkzeug's."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from billhook.graph.ort_session import open_session
from billhook.inference_server import app as app_module
from billhook.inference_server.app import HEADER_LENGTH
from tests.inference_server.clients import TOKEN, create_client, host_model
from tests.models.builder import ModelBuilder
from tests.server_fixture import BILLHOOK, run_server

INFER = "/v2/models/echo/infer"


def build_language_model():
    builder = ModelBuilder("words")
    ids = builder.add_input("ids", [2, 6], ["batch", "tokens"], np.int64, bounds=(0, 19))
    mask = builder.add_input("mask", [2, 6], ["batch", "tokens"], np.bool_, bounds=(0, 1))
    x = builder.add_node("Gather", builder.add_parameter(20, 24), ids)
    x = builder.add_node(
        "Where",
        builder.add_node("Unsqueeze", mask, builder.add_ints(2)),
        x,
        builder.add_constant(0.0),
    )
    builder.add_output(
        builder.add_node("MatMul", x, builder.add_weight("proj", [24, 16]), out="logits"),
        ["batch", "tokens", 16],
    )
    builder.add_output(
        builder.add_node("ArgMax", "logits", axis=2, keepdims=0, out="best"),
        ["batch", "tokens"],
        np.int64,
    )
    return builder


MODEL = build_language_model()
REFERENCE = open_session(MODEL.load())


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("host")


@pytest.fixture(scope="module")
def server(directory):
    command = [
        BILLHOOK,
        "host",
        MODEL.save(directory),
        "--port=0",
        "--home",
        directory,
        "--streams=2",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            startup = json.loads(process.stdout.readline())
            assert startup["url"].startswith("http://127.0.0.1:")
            yield (
                startup["url"].removeprefix("http://"),
                {"Authorization": f"Bearer {startup['token']}"},
            )
        finally:
            process.terminate()
    assert process.returncode == 0


def infer(server, feed, binary=True, outputs=None):
    address, headers = server
    inputs = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in feed.items()
    ]
    requested = outputs and [triton.InferRequestedOutput(name, binary) for name in outputs]
    with triton.InferenceServerClient(address) as client:
        return client.infer(
            "words", inputs, outputs=requested, request_id="7", headers=dict(headers)
        )


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("outputs", [None, ["logits"], ["best", "logits"]])
def test_tritonclient_gets_onnx_runtimes_outputs(binary, outputs, server):
    response = infer(server, MODEL.generate_feed(), binary, outputs)
    expected = REFERENCE.run(MODEL.generate_feed(), outputs)
    assert response.get_response()["id"] == "7"
    assert [output["name"] for output in response.get_response()["outputs"]] == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(response.as_numpy(name), array, atol=1e-5, strict=True)


def test_a_large_response_is_complete(server):
    feed = {"ids": np.ones((80, 512), np.int64), "mask": np.ones((80, 512), bool)}
    response = infer(server, feed).as_numpy("logits")
    np.testing.assert_allclose(response, REFERENCE.run(feed)["logits"], atol=1e-5)


def test_concurrent_requests_each_get_their_own_outputs(server):
    feeds = [MODEL.generate_feed(samples=1 + seed % 3, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(lambda feed: infer(server, feed).as_numpy("logits"), feeds)
    for feed, response in zip(feeds, responses, strict=True):
        np.testing.assert_allclose(response, REFERENCE.run(feed)["logits"], atol=1e-5)


def test_the_inference_token_has_no_access_to_the_workbench(server, directory):
    _, headers = server
    with run_server(directory) as workbench:
        assert requests.get(f"{workbench.url}/api/projects", headers=headers).status_code == 401


def test_health_is_public_and_all_else_needs_the_token(server):
    address, headers = server
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("words", "1", headers)
        assert not client.is_model_ready("other", headers=headers)
        assert client.get_server_metadata(headers)["extensions"] == ["binary_tensor_data"]
        inputs = client.get_model_metadata("words", headers=headers)["inputs"]
        assert inputs[0] == {"name": "ids", "datatype": "INT64", "shape": [-1, -1]}
        with pytest.raises(InferenceServerException, match="token"):
            client.get_model_metadata("words")
    with pytest.raises(InferenceServerException, match="token"):
        infer((address, {"Authorization": "Bearer wrong"}), MODEL.generate_feed())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda ids: ids.astype(np.int32), "must be int64"),
        (lambda ids: ids[0], "shape"),
        (lambda ids: ids + 1000, "400"),
    ],
)
def test_wrong_inputs_are_explained(change, cause, server):
    feed = MODEL.generate_feed()
    with pytest.raises(InferenceServerException, match=cause):
        infer(server, feed | {"ids": change(feed["ids"])})


def create_echo_client(dtype):
    builder = ModelBuilder()
    builder.add_output(
        builder.add_node("Identity", builder.add_input("x", [2], [None], dtype), out="y"),
        [None],
        dtype,
    )
    return create_client(host_model("echo", builder.load()))


@pytest.mark.parametrize("binary", [True, False])
def test_strings_round_trip(binary):
    strings = np.array(["größe", ""], object)
    tensor = triton.InferInput("x", [2], "BYTES").set_data_from_numpy(strings, binary)
    body, length = triton.InferenceServerClient.generate_request_body([tensor])
    headers = TOKEN | ({HEADER_LENGTH: length} if length else {})
    response = create_echo_client(object).post(INFER, data=body, headers=headers)
    result = triton.InferResult.from_response_body(
        response.data, header_length=int(response.headers[HEADER_LENGTH])
    )
    assert [text.decode() for text in result.as_numpy("y")] == list(strings)


@pytest.mark.parametrize(
    ("entry", "tail", "cause"),
    [
        ({"data": [1]}, b"", "it has 1 values"),
        ({"data": [1, 2.5]}, b"", "cannot represent"),
        ({"data": [1, 300]}, b"", "cannot represent"),
        ({"data": [1, "2"]}, b"", "not numbers"),
        ({"data": [1, [2]]}, b"", "is not UINT8"),
        ({}, b"", "neither data nor"),
        ({"name": 5}, b"", "must be a string"),
        ({"parameters": {"binary_data_size": "2"}}, b"", "must be an integer"),
        ({"data": [1, 2], "datatype": "FP8"}, b"", "must be one of"),
        ({"data": [1, 2], "shape": [-2]}, b"", "shape"),
        ({"data": [], "shape": [0, 1 << 70]}, b"", "is not UINT8"),
        ({"data": [1, 2], "name": "z"}, b"", "no input named z"),
        ({"parameters": {"binary_data_size": 2}}, b"\1", "it has 1 values"),
        ({"parameters": {"binary_data_size": 2}}, b"\1\2\3", "declare 2 bytes"),
    ],
)
def test_malformed_tensors_are_rejected(entry, tail, cause):
    header = json.dumps({"inputs": [{"name": "x", "datatype": "UINT8", "shape": [2]} | entry]})
    headers = TOKEN | {HEADER_LENGTH: len(header)}
    response = create_echo_client(np.uint8).post(
        INFER, data=header.encode() + tail, headers=headers
    )
    assert response.status_code == 400
    assert cause in response.json["error"]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{", {}, 400),
        (b"[" * 5000, {}, 400),
        (b"[]", {}, 400),
        (b"{}", {HEADER_LENGTH: 99}, 400),
        (b"{}", {"Content-Encoding": "gzip"}, 415),
        (b"{}", {"Host": "rebound.example"}, 400),
        (b"{}", {"Origin": "http://other.example"}, 403),
        (bytes(10_001), {}, 413),
    ],
    ids=range(8),
)
def test_malformed_requests_get_the_protocols_error(body, headers, status, monkeypatch):
    monkeypatch.setattr(app_module, "MAX_REQUEST_BYTES", 10_000)
    response = create_echo_client(np.uint8).post(INFER, data=body, headers=TOKEN | headers)
    assert (response.status_code, list(response.json)) == (status, ["error"])


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", INFER, TOKEN, 405),
        ("GET", "/v2/models/echo/versions/2", TOKEN, 404),
        ("GET", "/elsewhere", TOKEN, 404),
        ("GET", "/v2/models/echo/ready", {}, 401),
        ("GET", "/v2/health/../models/echo", {}, 404),
        ("POST", INFER, {}, 401),
    ],
)
def test_other_routes_and_missing_tokens_are_rejected(method, path, headers, status):
    response = create_echo_client(np.uint8).open(path, method=method, headers=headers)
    assert (response.status_code, list(response.json)) == (status, ["error"])


def test_a_non_finite_output_is_an_error_in_json_and_a_value_in_binary():
    client = create_echo_client(np.float32)
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1e99]}
    response = client.post(INFER, json={"inputs": [tensor]}, headers=TOKEN)
    assert response.status_code == 400
    assert "binary_data_output" in response.json["error"]
    body = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
    response = client.post(INFER, json=body, headers=TOKEN)
    assert np.frombuffer(response.data[-4:], np.float32)[0] == np.inf


def test_each_model_has_its_own_routes_and_metrics():
    client = create_client(host_model("a", MODEL.load()), host_model("b", MODEL.load()))
    for name in ("a", "b", "b", "unknown"):
        client.get(f"/v2/models/{name}", headers=TOKEN)
    assert client.get("/metrics").status_code == 401
    metrics = client.get("/metrics", headers=TOKEN).text
    assert 'billhook_requests_total{model="a",route="model",status="200"} 1.0' in metrics
    assert 'billhook_requests_total{model="b",route="model",status="200"} 2.0' in metrics
    assert "unknown" not in metrics
