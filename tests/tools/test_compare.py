import numpy as np
import pytest

from billhook.graph.editing import with_weights
from billhook.graph.layers import read_weight
from billhook.graph.saving import save_model
from billhook.tools.error_statistics import ErrorAccumulator
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import build_edge_case_model


@pytest.fixture
def inject_fault(tmp_path):
    """Saves an edge-case model, and a copy with `amount` added to one weight of `layer`."""

    def save_pair(name, layer, amount=0.5):
        net = build_edge_case_model(name)
        model = net.load()
        weight = read_weight(model, layer).copy()
        weight.flat[5] += amount
        [faulty] = save_model(with_weights(model, {layer: weight}), tmp_path / "faulty.onnx")
        return net.save(tmp_path), faulty

    return save_pair


@pytest.mark.parametrize("engine", ["onnxruntime", "billhook"])
@pytest.mark.parametrize("layer", ["conv1.weight", "conv2.weight", "fc.weight"])
def test_injected_fault_is_traced_to_its_layer(layer, engine, inject_fault):
    engines = ["--engine", "onnxruntime", "--engine", engine]
    result = run_cli_json("compare", *inject_fault("plain_cnn", layer), *engines, status=1)
    assert result["first_divergence"]["layer"] == layer
    before = result["layers"][: result["layers"].index(result["first_divergence"])]
    assert all(entry["relative_error"] < 1e-5 for entry in before)


def test_fault_within_the_tolerance_still_shows_in_the_weights(inject_fault):
    result = run_cli_json("compare", *inject_fault("plain_cnn", "conv2.weight", amount=1e-6))
    assert (result["first_divergence"], result["changed_weights"]) == (None, ["conv2.weight"])


def test_text_names_the_layer(inject_fault):
    output = run_cli("compare", *inject_fault("plain_cnn", "conv2.weight"), status=1).stdout
    assert "first layer that diverges is Conv_6 (Conv, weight conv2.weight)" in output


def test_one_model_is_compared_across_engines(tmp_path):
    result = run_cli_json("compare", build_edge_case_model("plain_cnn").save(tmp_path))
    assert (result["engine_a"], result["engine_b"]) == ("onnxruntime", "billhook")
    assert (len(result["layers"]), result["first_divergence"], result["notes"]) == (8, None, [])


def test_each_output_can_have_its_own_tolerance(inject_fault):
    paths = inject_fault("several_outputs", "boxes")
    result = run_cli_json("compare", *paths, status=1)
    [boxes] = [output["tensor"] for output in result["outputs"] if not output["matches"]]
    run_cli("compare", *paths, "--atol", f"{boxes}=10")
    run_cli("compare", *paths, "--atol", "10", "--atol", f"{boxes}=1e-3", status=1)
    assert "the outputs are" in run_cli("compare", *paths, "--rtol", "box=1", status=1).output


def test_saved_runs_replace_a_model(inject_fault, tmp_path):
    original, faulty = inject_fault("mixed_inputs", "proj")
    inputs, outputs = tmp_path / "inputs.npz", tmp_path / "outputs.npz"
    run_cli("compare", original, "--runs", 3, "--save-inputs", inputs, "--save-outputs", outputs)
    saved = ["--load-inputs", inputs, "--load-outputs", outputs]
    assert run_cli_json("compare", original, *saved)["runs"] == 3
    assert not run_cli_json("compare", faulty, *saved, status=1)["matches"]


def test_samples_are_the_inputs(tmp_path):
    net = build_edge_case_model("keras_nhwc")
    samples = net.generate_feed(samples=1)
    np.savez(tmp_path / "samples.npz", **samples)
    options = ["--data", tmp_path / "samples.npz", "--save-inputs", tmp_path / "used.npz"]
    run_cli("compare", net.save(tmp_path), *options)
    assert np.array_equal(np.load(tmp_path / "used.npz")["input_1:0"], samples["input_1:0"])


def test_invalid_tensor_files_are_rejected(tmp_path):
    path = build_edge_case_model("plain_cnn").save(tmp_path)
    np.savez(tmp_path / "other.npz", pixels=np.zeros(3))
    np.savez(tmp_path / "pickled.npz", image=np.array([{}]))
    for file, cause in [("other.npz", "not pixels"), ("pickled.npz", "pickle"), (path, "npz")]:
        assert cause in run_cli("compare", path, "--load-inputs", tmp_path / file, status=1).output
    assert "overwrite" in run_cli("compare", path, "--save-inputs", path, status=1).output


def test_differently_named_ports_are_paired_in_order(tmp_path):
    def save(name):
        net = ModelBuilder(name)
        x = net.add_node("Relu", net.add_input(f"{name}_in", [4]), out=f"{name}_inner")
        net.add_output(net.add_node("Neg", x, out=f"{name}_out"))
        return net.save(tmp_path)

    assert "only outputs" in run_cli_json("compare", save("a"), save("b"))["notes"][0]
    other = build_edge_case_model("several_outputs").save(tmp_path)
    assert "different outputs" in run_cli("compare", save("a"), other, status=1).output


@pytest.mark.parametrize(
    ("a", "b", "matches"),
    [
        ([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], True),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([np.inf], [-np.inf], False),
        ([1000.0], [1000.5], True),
        ([10_000], [10_001], False),
        ([[1.0]], [1.0], False),
        (["a"], ["b"], False),
        ([1e308], [-1e308], False),
    ],
)
def test_accumulator_decides_equality(a, b, matches):
    errors = ErrorAccumulator(None, None, is_intermediate=False)
    errors.add(np.array(a), np.array(b))
    assert errors.matches == matches
    assert np.isfinite([errors.max_error, errors.relative_error]).all()
