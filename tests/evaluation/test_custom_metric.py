import json

import numpy as np
import pytest

from billhook import documents
from billhook.errors import UserError
from billhook.schemas.sample_settings import SampleSettings
from tests.cli.cli_runner import run_cli
from tests.evaluation.scoring import score_arrays
from tests.samples.models import build_vector_model, generate_vectors


def score_top_2(outputs, original_outputs, label):
    return label in np.argsort(outputs["logits"])[-2:]


def test_the_function_replaces_the_tasks_measure(tmp_path):
    scored = score_arrays(
        build_vector_model(), tmp_path, generate_vectors(40), metric_function=score_top_2
    )
    quality = scored.compare(lambda x: np.where(x == np.sort(x)[:, -2:-1], 99, x))
    assert (quality.measure, quality.changed.value) == ("custom", 100)
    assert (quality.secondary[0].name, quality.secondary[0].changed) == ("accuracy", 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *_: 1 / 0, "failed on sample 0: ZeroDivision"),
        (lambda *_: "high", "returned 'high'"),
    ],
)
def test_errors_of_the_function_are_named(function, message, tmp_path):
    with pytest.raises(UserError, match=message):
        score_arrays(build_vector_model(), tmp_path, generate_vectors(8), metric_function=function)


def test_the_command_line_loads_it_from_a_file(tmp_path):
    np.savez(tmp_path / "samples.npz", **generate_vectors(40))
    (tmp_path / "metric.py").write_text("def score(outputs, original, label):\n    return 0.25\n")
    arguments = "benchmark", build_vector_model().save(tmp_path), "--data", tmp_path / "samples.npz"
    options = "--engine", "onnxruntime", "--seconds", "0.01", "--json", "--metric-function"
    [score] = json.loads(run_cli(*arguments, *options, f"{tmp_path / 'metric.py'}:score").stdout)[
        "scores"
    ]
    assert score["quality"]["changed"]["value"] == 25
    assert "Cannot load" in run_cli(*arguments, *options, "missing.py:score", status=2).output


def test_the_settings_that_a_client_sends_cannot_name_a_function():
    with pytest.raises(UserError, match="metric_function"):
        documents.load(SampleSettings, {"metric_function": "math:sqrt"})
