import json

import pytest
from click.testing import CliRunner

from billhook import demo
from billhook.cli.main import main

PLAN = {"layers": [{"id": "block4.conv.weight", "sparsity": 0.9}]}


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.json").write_text(json.dumps(PLAN))
    return tmp_path


def run_recipe_command(action, arguments=""):
    return CliRunner().invoke(main, ["recipe", action, str(demo.MODEL_PATH), *arguments.split()])


def test_names_are_shown():
    assert "block4.conv.weight" in run_recipe_command("names").stdout
    assert len(json.loads(run_recipe_command("names", "--json").stdout)["parameters"]) == 6


def test_a_plan_round_trips_through_a_recipe(directory):
    options = "--epochs 4 --initial-lr 0.1 --lr-schedule step --weight-decay 0 --freeze re:stem"
    assert run_recipe_command("export", f"plan.json {options} --out recipe.yaml").exit_code == 0
    assert (
        run_recipe_command("export", "recipe.yaml").stdout
        == (directory / "recipe.yaml").read_text()
    )
    layers = json.loads(run_recipe_command("import", "recipe.yaml").stdout)["layers"]
    assert [layer["sparsity"] for layer in layers] == [0, 0, 0, 0, 0.9, 0]


def test_an_edited_schedule_and_a_corrected_name_are_used(directory):
    schedule = json.loads(run_recipe_command("export", "plan.json --format schedule").stdout)
    (directory / "edited.json").write_text(json.dumps(schedule | {"pruning_end": 7.25}))
    text = run_recipe_command(
        "export", "plan.json --schedule edited.json --name block4.conv.weight=last.w"
    ).stdout
    assert "end_epoch: 7.25" in text
    assert "- last.w" in text


def test_a_transfer_recipe_needs_no_plan():
    assert "!ConstantPruningModifier" in run_recipe_command("export", "--transfer").stdout
    assert run_recipe_command("export").exit_code == 2


def test_a_failure_leaves_the_output_file_unchanged(directory):
    (directory / "recipe.yaml").write_text("mine")
    result = run_recipe_command("export", "plan.json --epochs 0.1 --out recipe.yaml")
    assert result.exit_code == 1
    assert "epochs" in result.stderr
    assert (directory / "recipe.yaml").read_text() == "mine"
