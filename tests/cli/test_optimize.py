"""`billhook optimize`, and the same in steps with `profile` and `plan`."""

import json

import numpy as np
import pytest

from billhook import demo, documents
from billhook.ort import onnxruntime
from billhook.schemas.report import Report
from tests.cli.cli_runner import run_cli
from tests.compression.calibration_data import build_mlp, generate_correlated_features
from tests.models.edge_cases import build_edge_case_model


@pytest.fixture
def small_model_arguments(tmp_path):
    """The arguments that optimize a small model on its samples."""
    np.savez(tmp_path / "samples.npz", x=generate_correlated_features(200, 32))
    model = build_mlp(32, 64, 8).save(tmp_path)
    return [model, "--data", tmp_path / "samples.npz", "--out", tmp_path / "out"]


def test_the_demo_is_pruned_and_keeps_its_accuracy(tmp_path):
    with np.load(demo.SAMPLES_PATH) as arrays:
        images, labels = arrays["image"], arrays["labels"]
    np.savez(tmp_path / "few.npz", image=images[:300], labels=labels[:300])
    data = ["--data", tmp_path / "few.npz"]

    result = run_cli("optimize", demo.MODEL_PATH, *data, "--out", tmp_path, "--sparsity", "75%")

    report = documents.read(Report, tmp_path / "report.json")
    assert (report.verdict, report.measured.quality.samples) == ("met", 90)
    assert report.measured.sparsity == pytest.approx(0.75, abs=0.005)
    assert "only in Billhook's engine" in result.output
    assert "GMPruningModifier" in (tmp_path / "recipe.yaml").read_text()
    before, after = (
        onnxruntime.InferenceSession(path).run(None, {"image": images[300:800]})[0].argmax(1)
        for path in (demo.MODEL_PATH, tmp_path / "model.onnx")
    )
    assert (before == after).mean() > 0.95


def test_without_samples_there_is_a_recipe_but_no_model(tmp_path):
    result = run_cli("optimize", demo.MODEL_PATH, "--out", tmp_path)
    assert "No model was made" in result.output
    assert (tmp_path / "recipe.yaml").exists()
    assert not (tmp_path / "model.onnx").exists()


def test_a_missed_goal_has_an_exit_status_of_its_own(small_model_arguments, tmp_path):
    np.savez(tmp_path / "other.npz", x=np.random.default_rng(0).standard_normal((200, 32), "f"))
    shifted_distribution = ["--eval-data", tmp_path / "other.npz", "--metric", "cosine"]
    result = run_cli(
        "optimize",
        *small_model_arguments,
        *shifted_distribution,
        "--pin",
        "fc0=0.6",
        "--max-drop",
        "25",
        status=3,
    )
    assert "is missed" in result.output


def test_saved_profiles_make_a_plan_that_can_be_applied(small_model_arguments, tmp_path):
    model, *data = small_model_arguments[:3]
    profiles = []
    for kind in ("speed", "loss"):
        (tmp_path / kind).write_text(run_cli("profile", kind, model, *data, "--json").stdout)
        profiles += [f"--{kind}-profile", tmp_path / kind]
    goal = ["--sparsity", "0.6", "--exclude", "*1"]

    result = run_cli("plan", model, "--out", tmp_path / "plan", *profiles, *goal)

    assert "Predicted: 60." in result.output
    planned = json.loads((tmp_path / "plan/plan.json").read_text())["layers"]
    assert [layer["sparsity"] for layer in planned] == [0.75, 0]
    run_cli("optimize", *small_model_arguments, "--plan", tmp_path / "plan/plan.json")
    report = documents.read(Report, tmp_path / "out/report.json")
    assert report.measured.sparsity == pytest.approx(0.6, abs=0.001)
    other = run_cli("plan", demo.MODEL_PATH, "--out", tmp_path / "plan", *profiles, status=1)
    assert "another model" in other.output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--speedup", "2", "--sparsity", "0.5"], "only one of"),
        (["--sparsity", "80"], "0.8 for 80%"),
        (["--speedup", "nan"], "above 0"),
        (["--exclude", "conv*"], "No layer matches"),
        (["--speedup", "100000"], "best reachable goal"),
        (
            ["--speedup", "2", "--runtime", "onnxruntime", "--pattern", "block4", "--no-int8"],
            "gains nothing from zeros",
        ),
        (["--time-budget", "0"], "minutes above 0"),
        (["--metric", "relative_error"], "tolerance"),
    ],
)
def test_errors_name_the_cause(small_model_arguments, options, cause):
    result = run_cli("optimize", *small_model_arguments, *options, status=(1, 2))
    assert cause in result.output


@pytest.mark.parametrize(
    ("name", "cause"), [("nothing_to_prune", "no weights"), ("quantized_qdq", "quantized already")]
)
def test_a_model_that_cannot_be_pruned_is_rejected_with_the_reason(name, cause, tmp_path):
    result = run_cli(
        "optimize", build_edge_case_model(name).save(tmp_path), "--out", tmp_path, status=1
    )
    assert cause in result.output


def test_the_original_is_never_overwritten(small_model_arguments, tmp_path):
    original = small_model_arguments[0].rename(tmp_path / "model.onnx")
    assert "would overwrite" in run_cli("optimize", original, "--out", tmp_path, status=1).output


def test_a_benchmark_never_scores_the_samples_that_made_the_result(small_model_arguments, tmp_path):
    model, *data = small_model_arguments[:3]
    np.savez(tmp_path / "test.npz", x=generate_correlated_features(20, 32, seed=7))
    options = ["--eval-data", tmp_path / "test.npz", "--sparsity", "0.9"]
    run_cli("optimize", *small_model_arguments, *options)
    arguments = ["benchmark", model, tmp_path / "out/model.onnx", "--seconds", "0.001"]
    assert "were used to make" in run_cli(*arguments, *data, status=1).output
    result = run_cli(*arguments, "--data", tmp_path / "test.npz")
    assert "Measured on 20 samples" in result.output


def test_plan_has_the_default_goals_of_optimize(small_model_arguments, tmp_path):
    model, *data = small_model_arguments[:3]
    options = ["--out", tmp_path / "plan", "--loss-profile", tmp_path / "loss"]
    (tmp_path / "loss").write_text(run_cli("profile", "loss", model, "--json").stdout)
    assert "Predicted: 80." in run_cli("plan", model, *options).output
    regression = run_cli("profile", "loss", model, *data, "--metric", "relative_error", "--json")
    (tmp_path / "loss").write_text(regression.stdout)
    assert "no default tolerance" in run_cli("plan", model, *options, status=1).output


def test_the_result_gets_the_companion_files_but_samples_only_on_request(
    small_model_arguments, tmp_path
):
    (tmp_path / "config.json").write_text("{}")
    run_cli("optimize", *small_model_arguments, "--sparsity", "0.5")
    assert (tmp_path / "out/config.json").read_text() == "{}"
    assert not (tmp_path / "out/changes.json").exists()
    assert "What changed" not in (tmp_path / "out/report.html").read_text()
    run_cli("optimize", *small_model_arguments, "--sparsity", "0.5", "--include-samples")
    assert (tmp_path / "out/changes.json").exists()
    assert "What changed" in (tmp_path / "out/report.html").read_text()
