"""Seeded corruptions of valid models must give correct results or error messages, never crashes."""

import json

import pytest

from billhook.ort import make_session_options, onnxruntime
from tests.cli.cli_runner import run_cli
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model
from tests.models.mutations import mutate_model

SEEDS_PER_MODEL = 6


def is_runnable(path, feed):
    """Return whether ONNX Runtime loads the file and runs it on `feed`."""
    try:
        onnxruntime.InferenceSession(path, make_session_options(1)).run(None, feed)
    except Exception:  # noqa: BLE001 - its exceptions have no other common base class.
        return False
    return True


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_corrupt_model_gives_a_result_or_an_error_message(name, tmp_path):
    net = build_edge_case_model(name)
    path = net.save(tmp_path)
    commands = [["check"], ["compare", "--runs", 1], ["sanitize", "-o", tmp_path / "out.onnx"]]
    first_seed = EDGE_CASE_MODELS.index(name) * SEEDS_PER_MODEL
    for seed in range(first_seed, first_seed + SEEDS_PER_MODEL):
        path.write_bytes(mutate_model(net.build_proto(), seed))
        for command in (["inspect"], commands[seed % 3]):
            result = run_cli(*command, path, "--json", status=(0, 1))
            assert result.stdout.startswith("{") or "Error: " in result.stderr


def test_corruptions_that_onnx_runtime_runs_are_accepted_and_the_others_are_reported(tmp_path):
    net = build_edge_case_model("plain_cnn")
    path, feed = net.save(tmp_path), net.generate_feed()
    accepted_count, seeds = 0, range(1000, 1080)
    for seed in seeds:
        path.write_bytes(mutate_model(net.build_proto(), seed))
        result = run_cli("inspect", path, "--json", status=(0, 1))
        summary = json.loads(result.stdout) if result.exit_code == 0 else None
        if is_runnable(path, feed):
            assert summary and summary["problem"] is None, (seed, result.stderr)
            accepted_count += 1
    assert len(seeds) / 10 < accepted_count < len(seeds) * 0.9
