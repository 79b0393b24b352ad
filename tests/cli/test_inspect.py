import pytest

from tests.cli.cli_runner import run_cli, run_cli_json
from tests.models.edge_cases import build_edge_case_model


@pytest.mark.parametrize("shape", ["2,3,15,22", "2x3x15x22", "[2, 3, 15, 22]"])
def test_json_has_the_totals_at_the_given_shape(shape, tmp_path):
    net = build_edge_case_model("dynamic_image")
    summary = run_cli_json("inspect", net.save(tmp_path), "--shape", f"image={shape}")
    assert summary["totals"].items() >= net.get_totals().items()
    assert [layer["id"] for layer in summary["layers"]] == ["down", "head"]


def test_scalar_has_an_empty_shape(tmp_path):
    summary = run_cli_json(
        "inspect", build_edge_case_model("mixed_inputs").save(tmp_path), "--shape", "gain="
    )
    assert summary["inputs"][2]["shape"] == []


@pytest.mark.parametrize("shape", ["1,3,8,8", "image=1,3,a,8", "image=-1,3,8,8"])
def test_malformed_shape_is_a_usage_error(shape, tmp_path):
    path = build_edge_case_model("dynamic_image").save(tmp_path)
    assert "NAME=1,3,224,224" in run_cli("inspect", path, "--shape", shape, status=2).output


@pytest.mark.parametrize("flags", [[], ["--nodes"]])
def test_names_are_printed_verbatim(flags, tmp_path):
    net = build_edge_case_model("awkward_names")
    output = run_cli("inspect", net.save(tmp_path), *flags).stdout
    assert all(name in output for name in net.weights)


def test_default_shape_is_reported(tmp_path):
    result = run_cli("inspect", build_edge_case_model("dynamic_attention").save(tmp_path))
    assert "we chose [1, 128, 32]" in result.stderr


def test_model_without_its_external_data_is_described(tmp_path):
    net = build_edge_case_model("external_data")
    path = net.save(tmp_path)
    (tmp_path / net.external_file).unlink()
    summary = run_cli_json("inspect", path)
    assert "external_data.onnx.data is missing" in summary["problem"]
    assert summary["totals"].items() >= (net.get_totals() | {"zero_weights": 0}).items()
    assert [layer["has_data"] for layer in summary["layers"]] == [False, False]
    result = run_cli("inspect", path)
    assert "sparsity unknown" in result.stdout
    assert "%" not in result.stdout
    assert "is missing" in result.stderr
