import socket

import pytest
from huggingface_hub import constants

from billhook.errors import UserError
from billhook.graph import hub, proto
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.loading import load_model
from tests.graph.fake_hub import run_fake_hub
from tests.models.edge_cases import build_edge_case_model
from tests.models.invalid_files import write_invalid_file

MODEL_URI = "hf://acme/nets/onnx/external_data.onnx"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The directory that is served as acme/nets. The branch v2 has another model."""
    directory, branch = tmp_path / "repository", tmp_path / "v2"
    (directory / "onnx").mkdir(parents=True)
    (directory / "README.md").write_text("Nets")
    build_edge_case_model("external_data").save(directory / "onnx")
    branch.mkdir()
    build_edge_case_model("plain_cnn").save(branch)
    with run_fake_hub(directory, {"v2": branch}) as url:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub_cache"))
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        monkeypatch.setattr(hub.platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
        yield directory


@pytest.mark.parametrize(
    ("uri", "layer_count"),
    [
        (MODEL_URI, 2),
        ("hf://models/acme/nets/onnx/external_data.onnx", 2),
        ("hf://acme/nets@v2/plain_cnn.onnx", 3),
    ],
)
def test_uri_is_downloaded_with_external_data(uri, layer_count, repository):
    assert len(find_layers(load_model(uri))) == layer_count


def test_push_during_download_does_not_mix_commits(repository, monkeypatch):
    data_path = repository / "onnx/external_data.onnx.data"
    get_locations = proto.get_external_locations

    def push_zero_weights(model):
        data_path.write_bytes(bytes(data_path.stat().st_size))
        return get_locations(model)

    monkeypatch.setattr(proto, "get_external_locations", push_zero_weights)
    assert read_weight(load_model(MODEL_URI), "fc1").any()
    assert not read_weight(load_model(MODEL_URI), "fc1").any()


def test_companion_files_are_written_beside_the_model(repository):
    (repository / "1_Pooling").mkdir()
    contents = {
        "config.json": "root",
        "tokenizer.json": "root",
        "onnx/tokenizer.json": "nearest",
        "preprocessor_config.json": "root",
        "1_Pooling/config.json": "pooling",
    }
    for name, content in contents.items():
        (repository / name).write_text(content)
    directory = hub.locate_model(MODEL_URI).parent
    assert {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in directory.rglob("*.json")
    } == {
        "config.json": "root",
        "tokenizer.json": "nearest",
        "preprocessor_config.json": "root",
        "1_Pooling/config.json": "pooling",
    }


def test_downloaded_model_loads_offline(repository, monkeypatch):
    path = hub.locate_model(MODEL_URI)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert hub.locate_model(MODEL_URI) == path


def test_repository_lists_its_onnx_files(repository):
    size = (repository / "onnx/external_data.onnx").stat().st_size
    assert hub.list_onnx_files("acme/nets") == (hub.HubFile("onnx/external_data.onnx", size),)


def test_listing_times_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:  # It never responds.
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setattr(hub, "LISTING_TIMEOUT_SECONDS", 0.05)
        with pytest.raises(UserError, match="timed out"):
            hub.list_onnx_files("acme/nets")


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("hf://acme/nets", "one of the ONNX files in acme/nets: onnx/external_data.onnx"),
        ("hf://acme/nets/missing.onnx", "does not exist"),
        ("hf://acme/nets@v3/plain_cnn.onnx", "acme/nets@v3 .* does not exist"),
        ("hf://acme", "not of the form"),
        ("hf://datasets/acme/nets/model.onnx", "names a dataset"),
        ("hf://acme/nets/../other/model.onnx", "outside the repository"),
    ],
)
def test_invalid_uri_is_rejected(uri, cause, repository):
    with pytest.raises(UserError, match=cause):
        load_model(uri)


def test_external_data_outside_the_repository_is_rejected(repository):
    write_invalid_file("external_outside", repository)
    with pytest.raises(UserError, match="outside the repository"):
        load_model("hf://acme/nets/bad/model.onnx")
