"""No command overwrites or deletes an input, or a file that it did not write."""

import click
import numpy as np
import onnx
import pytest

from billhook.cli.main import COMMANDS, main
from billhook.cli.output_paths import OutputPath
from billhook.output_files import OutputConflictError, stage_outputs
from tests.cli.cli_runner import run_cli
from tests.compression.calibration_data import build_mlp, generate_correlated_features


@pytest.fixture
def model_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("samples.npz", x=generate_correlated_features(100, 16))
    return build_mlp(16, 16, 4).save(tmp_path)


def test_an_edited_recipe_is_kept_and_its_schedule_is_passed_on(model_path, tmp_path):
    run_cli("optimize", model_path, "--out", "out")
    recipe_path = tmp_path / "out/recipe.yaml"
    names = ["--name", "fc0=fc0", "--name", "fc1=fc1"]
    export = ["recipe", "export", model_path, "out/plan.json", *names, "--epochs", "77"]
    recipe = run_cli(*export).stdout
    recipe_path.write_text(recipe)

    run_cli("optimize", model_path, "--plan", recipe_path, "--out", "out")
    run_cli("optimize", model_path, "--plan", recipe_path, "--out", "other")
    rejected = run_cli("optimize", model_path, "--out", "out", status=1)

    assert recipe_path.read_text() == recipe
    assert "end_epoch: 77" in (tmp_path / "other/recipe.yaml").read_text()
    assert "recipe.yaml is not a recorded output" in rejected.output


def test_the_external_data_of_the_input_is_not_overwritten(model_path, tmp_path):
    (tmp_path / "d").mkdir()
    external = {"save_as_external_data": True, "location": "model.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load(model_path), "d/original.onnx", **external)
    result = run_cli("optimize", "d/original.onnx", "--out", "d", status=1)
    assert "model.onnx.data would overwrite an input" in result.output


def test_a_second_run_leaves_no_file_of_the_first(model_path, tmp_path):
    run_cli("optimize", model_path, "--data", "samples.npz", "--sparsity", "0.5", "--out", "out")
    assert (tmp_path / "out/model.onnx").exists()
    mixed = run_cli("plan", model_path, "--loss-profile", "out/loss.json", "--sparsity", "0.3",
                    "--out", "out", status=1)  # fmt: skip
    assert "an output of `billhook optimize`" in mixed.output
    run_cli("optimize", model_path, "--out", "out")
    assert not (tmp_path / "out/model.onnx").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["sanitize", "MODEL", "--out"],
        ["extract", "MODEL", "--input", "x", "--out"],
        ["compare", "MODEL", "MODEL", "--save-inputs"],
        ["compare", "MODEL", "MODEL", "--save-outputs"],
        ["recipe", "export", "MODEL", "--transfer", "--format", "schedule", "--out"],
    ],
)
def test_a_command_replaces_only_its_own_unmodified_output(arguments, model_path, tmp_path):
    arguments = [model_path if argument == "MODEL" else argument for argument in arguments]
    (tmp_path / "mine").write_text("mine")
    run_cli(*arguments, "mine", status=1)
    assert "would overwrite an input" in run_cli(*arguments, model_path, status=1).output
    run_cli(*arguments, "result")
    run_cli(*arguments, "result")
    (tmp_path / "result").write_text("edited")
    run_cli(*arguments, "result", status=1)
    assert (tmp_path / "mine").read_text() == "mine"
    assert (tmp_path / "result").read_text() == "edited"


def test_a_failed_run_writes_nothing(tmp_path):
    staged_outputs = stage_outputs(tmp_path / "a/b", ["x"], command="test", list_inputs=list)
    with pytest.raises(ZeroDivisionError), staged_outputs as staging_directory:
        (staging_directory / "x").write_text(str(1 / 0))
    assert not list(tmp_path.iterdir())


def test_a_file_created_during_the_run_and_the_result_both_survive(tmp_path):
    def run_with_conflict():
        with stage_outputs(tmp_path, ["x"], command="test", list_inputs=list) as staging_directory:
            (staging_directory / "x").write_text("result")
            (tmp_path / "x").write_text("mine")

    with pytest.raises(OutputConflictError, match="The new files are in"):
        run_with_conflict()
    assert sorted(path.read_text() for path in tmp_path.rglob("x")) == ["mine", "result"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_output_option_is_guarded(name):
    command = main.get_command(click.Context(main), name)
    for leaf in getattr(command, "commands", {name: command}).values():
        for parameter in leaf.params:
            if parameter.opts[0].startswith(("--out", "--save")) and parameter.name != "outputs":
                assert isinstance(parameter.type, OutputPath), parameter.opts
