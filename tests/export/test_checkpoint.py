"""What is rejected before PyTorch is imported."""

import json

import pytest

from billhook.errors import UserError
from billhook.export import exporter
from billhook.export.checkpoint import open_checkpoint
from billhook.export.model_source import resolve_model
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.graph.test_hub import repository  # noqa: F401
from tests.models.edge_cases import build_edge_case_model

TRANSFORMER = {"type": "sentence_transformers.models.Transformer", "path": ""}
DENSE = {"type": "sentence_transformers.models.Dense", "path": "2_Dense"}
WEIGHTS = {"model.safetensors": "", "config.json": {"model_type": "bert"}}


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"pytorch_model.bin": "", "config.json": {}}, "no model.safetensors. Pickles"),
        ({"model.safetensors": ""}, "no config.json"),
        (WEIGHTS | {"config.json": "{"}, "config.json is not valid JSON"),
        (WEIGHTS | {"config.json": {"quantization_config": {"bits": 4}}}, "float original"),
        (WEIGHTS | {"model.safetensors.index.json": {"weight_map": {"w": "w.bin"}}}, "file w.bin"),
        (WEIGHTS | {"modules.json": [{"type": "custom.Layer", "path": ""}]}, "Remote code"),
        (WEIGHTS | {"modules.json": [DENSE | {"path": "../x"}]}, "outside the checkpoint"),
        (
            WEIGHTS | {"modules.json": [TRANSFORMER, DENSE], "2_Dense/pytorch_model.bin": ""},
            "only the pickle",
        ),
        (
            WEIGHTS
            | {"modules.json": [TRANSFORMER, DENSE]}
            | {"2_Dense/config.json": {"activation_function": "custom.Activation"}},
            "Remote code",
        ),
    ],
)
def test_unsafe_or_incomplete_checkpoint_is_rejected(contents, cause, tmp_path):
    write_files(tmp_path, contents)
    with pytest.raises(UserError, match=cause):
        open_checkpoint(tmp_path)


def test_download_takes_module_weights_but_no_pickles_or_code(repository):  # noqa: F811
    expected = WEIGHTS | {"modules.json": [TRANSFORMER, DENSE], "2_Dense/model.safetensors": "1"}
    write_files(repository, expected | {"pytorch_model.bin": "2", "modeling.py": "3"})
    checkpoint = open_checkpoint("hf://acme/nets")
    files = filter(lambda path: path.is_file(), checkpoint.directory.rglob("*"))
    assert {file.relative_to(checkpoint.directory).as_posix() for file in files} == set(expected)
    assert checkpoint.library == "sentence-transformers"


def test_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "REQUIRED_MODULES", ("module_that_is_not_installed",))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    write_files(tmp_path / "checkpoint", WEIGHTS)
    for command in (["export", "--out", tmp_path / "out"], ["inspect"]):
        result = run_cli(*command, tmp_path / "checkpoint", status=1)
        assert 'pip install "billhook[export]"' in result.stderr
    assert not (tmp_path / "out").exists()


def test_directory_resolves_to_its_onnx_file(tmp_path):
    path = build_edge_case_model("plain_cnn").save(tmp_path)
    assert len(run_cli_json("inspect", tmp_path)["layers"]) == 3
    build_edge_case_model("conv_1d").save(tmp_path)
    with pytest.raises(UserError, match=r"several ONNX files.*conv_1d\.onnx, plain_cnn\.onnx"):
        resolve_model(tmp_path)
    assert path.rename(tmp_path / "model.onnx") == resolve_model(tmp_path)


def test_model_file_with_another_suffix_is_downloaded(repository):  # noqa: F811
    build_edge_case_model("plain_cnn").save(repository).rename(repository / "model.pb")
    assert resolve_model("hf://acme/nets/model.pb").name == "model.pb"


def test_repository_without_safetensors_lists_its_onnx_files(repository):  # noqa: F811
    with pytest.raises(UserError, match=r"ONNX files in acme/nets: onnx/external_data\.onnx"):
        resolve_model("hf://acme/nets")
