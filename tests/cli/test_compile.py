import numpy as np

from tests.cli.cli_runner import run_cli, run_cli_json
from tests.deployment.compiled_models import HOST_TARGETS, assert_outputs_match, open_compiled
from tests.runtime.small_models import build_two_layers, draw_features


def test_compile_writes_a_model_for_the_given_ranges(tmp_path):
    net, output_directory = build_two_layers(), tmp_path / "compiled"
    arguments = ["compile", net.save(tmp_path), "--out", output_directory]
    arguments += ["--target", *HOST_TARGETS, "--shape", "x=2,4:20,40"]
    output = run_cli(*arguments).output
    assert "[2, 4:20, 40]" in output
    assert 'register_custom_ops_library("./model.so")' in output
    feed = {"x": draw_features(2, 17)}
    assert_outputs_match(open_compiled(output_directory).run(None, feed), net, feed)
    np.savez(tmp_path / "samples.npz", x=draw_features(6, 9))
    summary = run_cli_json(*arguments, "--data", tmp_path / "samples.npz")
    assert summary["file_names"] == ["model.onnx", "model.so", "model.h"]


def test_compile_never_overwrites_its_input(tmp_path):
    path = build_two_layers().save(tmp_path)
    content = path.read_bytes()
    run_cli("compile", path, "--out", tmp_path, status=1)
    assert path.read_bytes() == content


def test_a_malformed_range_shows_the_form(tmp_path):
    arguments = ["compile", build_two_layers().save(tmp_path), "--out", tmp_path / "out"]
    assert "NAME=1:32" in run_cli(*arguments, "--shape", "x=1:,9", status=2).output
