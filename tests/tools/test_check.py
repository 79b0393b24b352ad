import numpy as np
import pytest

from tests.cli.cli_runner import run_cli, run_cli_json
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model

EXPECTED_FINDINGS = {
    "duplicate_node_names": {("duplicate-name", "error", "layer")},
    "unsorted_nodes": {("unsorted", "warning", "MatMul_3")},
    "hardcoded_batch": {("fixed-batch", "error", "Reshape_4")},
    "several_outputs": {("zero-layer", "warning", "Gemm_5")},
}


@pytest.fixture
def check(tmp_path):
    def run_check(net, *options, include_info=False):
        report = run_cli_json("check", net.save(tmp_path), *options, status=(0, 1))
        assert all(finding["remedy"] for finding in report["findings"])
        return {
            (finding["rule"], finding["severity"], finding["node"] or finding["tensor"])
            for finding in report["findings"]
            if include_info or finding["severity"] != "info"
        }

    return run_check


def build_chain(*op_types):
    net = ModelBuilder()
    x = net.add_input("x", [4, 8], ["batch", 8])
    for op_type in op_types:
        x = net.add_node(op_type, x, name=op_type)
    net.add_output(x)
    return net


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_only_real_faults_are_reported(name, check):
    net = build_edge_case_model(name)
    small = ["--shape", "image=1,3,8,8"] if name == "dynamic_image" else []
    assert check(net, *small) == EXPECTED_FINDINGS.get(name, set())


def test_unused_nodes_weights_and_inputs_are_reported(check):
    net = build_chain("Relu")
    net.add_input("unused", [1])
    net.add_node(
        "Neg",
        net.add_node("Add", "x", net.add_constant(1.0, name="one"), name="first"),
        name="second",
    )
    assert check(net) == {
        ("unused-node", "warning", "first"),
        ("unused-node", "warning", "second"),
        ("unused-weight", "warning", "one"),
        ("unused-input", "warning", "unused"),
    }


def test_invalid_node_is_reported(check):
    net = ModelBuilder()
    net.add_output(net.add_node("Relu", net.add_input("x", [2]), name="invalid", slope=2))
    assert check(net) == {
        ("invalid-node", "error", "invalid"),
        ("does-not-run", "error", "invalid"),
    }


def test_nan_bias_is_reported_without_its_consumers(check):
    net = ModelBuilder()
    x = net.add_node(
        "Add", net.add_input("x", [1, 2]), net.add_constant([1, np.nan], name="bias"), name="add"
    )
    net.add_output(net.add_node("Tanh", x))
    assert check(net) == {("non-finite-weight", "error", "add")}


def test_infinite_attention_mask_is_not_reported(check):
    net = ModelBuilder()
    mask = net.add_constant(np.triu(np.full((4, 4), -np.inf), 1))
    net.add_output(net.add_node("Softmax", net.add_node("Add", net.add_input("x", [4, 4]), mask)))
    assert check(net) == set()


def test_first_node_that_produces_nan_is_named(check):
    assert check(build_chain("Exp", "Neg", "Log", "Tanh")) == {
        ("non-finite-activation", "error", "Log")
    }


def test_nan_on_random_inputs_is_a_warning_and_on_samples_an_error(check, tmp_path):
    net = build_chain("Sqrt")
    assert check(net) == {("non-finite-activation", "warning", "Sqrt")}
    np.savez(tmp_path / "good.npz", x=np.ones((4, 8), np.float32))
    np.savez(tmp_path / "bad.npz", x=-np.ones((4, 8), np.float32))
    assert check(net, "--data", tmp_path / "good.npz") == set()
    assert check(net, "--data", tmp_path / "bad.npz") == {
        ("non-finite-activation", "error", "Sqrt")
    }


def test_reshape_that_merges_samples_is_reported(check):
    net = ModelBuilder()
    x = net.add_input("x", [1, 8], ["batch", 8])
    net.add_output(net.add_node("Reshape", x, net.add_ints(1, -1), name="flatten"))
    assert check(net) == {("fixed-batch", "warning", "flatten")}


def test_patterns_and_fallbacks_are_information(check):
    net = ModelBuilder()
    weight = net.add_constant(np.tile([[1], [0], [0], [1]], (2, 8)))
    net.add_output(
        net.add_node(
            "Det", net.add_node("MatMul", net.add_input("x", [8, 8]), weight, name="fc"), name="det"
        )
    )
    assert check(net, include_info=True) >= {("pattern", "info", "fc"), ("fallback", "info", "det")}


def test_exit_status_follows_the_severity(tmp_path):
    warned = build_edge_case_model("unsorted_nodes").save(tmp_path)
    assert "billhook sanitize" in run_cli("check", warned).stdout
    run_cli("check", warned, "--strict", status=1)
    run_cli("check", build_edge_case_model("hardcoded_batch").save(tmp_path), status=1)
