import re
import shlex
import sys

import numpy as np
import onnx
import pytest

from billhook.graph.ort_session import open_session
from billhook.ort import onnxruntime
from billhook.tools import engine_runner
from billhook.tools.reduce import Failure, reduce_model
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import build_edge_case_model


def build_residual_network(block_count=12, faulty_block=7, op_type="Softsign", **attributes):
    net = ModelBuilder()
    net.opsets["acme"] = 1
    x = net.add_input("x", [2, 8], ["batch", 8])
    for index in range(block_count):
        y = net.add_node("MatMul", x, net.add_weight(f"w{index}", [8, 8]), name=f"matmul{index}")
        if index == faulty_block:
            y = net.add_node(op_type, y, name="faulty", **attributes)
        x = net.add_node("Add", x, net.add_node("Tanh", y, name=f"tanh{index}"), name=f"add{index}")
    net.add_output(x)
    return net


def make_python_command(statement):
    return shlex.join([sys.executable, "-S", "-c", f"import sys, time; {statement}"])


FAIL_ON_FAULTY_NODE = make_python_command(
    "sys.exit(3 * (b'faulty' in open(sys.argv[1], 'rb').read()))"
)


def test_failing_command_is_reduced_to_its_node_with_the_original_inputs(tmp_path):
    net, out = build_residual_network(), tmp_path / "minimal.onnx"
    feed = net.generate_feed()
    np.savez(tmp_path / "feed.npz", **feed)
    options = ["--command", FAIL_ON_FAULTY_NODE, "--load-inputs", tmp_path / "feed.npz"]
    summary = run_cli_json("reduce", net.save(tmp_path), "--out", out, *options)
    assert (summary["node_names"], summary["failure"]) == (
        ["faulty"],
        "the command exits with status 3",
    )
    onnx.checker.check_model(out)
    inputs = dict(np.load(summary["inputs_file"]))
    expected = open_session(net.load(), extra_outputs=list(inputs)).run(feed)
    for name, array in inputs.items():
        np.testing.assert_allclose(array, expected[name], atol=1e-6)
    assert onnxruntime.InferenceSession(out).run(None, inputs)


def test_node_that_onnx_runtime_cannot_run_is_isolated(tmp_path):
    path = build_residual_network(op_type="Secret", domain="acme").save(tmp_path)
    summary = run_cli_json("reduce", path, "--out", tmp_path / "minimal.onnx")
    assert (summary["node_names"], summary["failure"]) == (
        ["faulty"],
        "onnxruntime raises an error",
    )


def test_disagreement_between_engines_is_reduced_and_reproducible(tmp_path, monkeypatch):
    open_runner = engine_runner.open_runner

    def open_faulty_runner(model, engine):
        for node in model.graph:
            if engine == "billhook" and node.op_type == "Softsign":
                node.op_type = "Sigmoid"
        return open_runner(model, "onnxruntime")

    monkeypatch.setattr(engine_runner, "open_runner", open_faulty_runner)
    out = tmp_path / "minimal.onnx"
    result = run_cli("reduce", build_residual_network().save(tmp_path), "--out", out)
    assert "Reduced 37 nodes to 1" in result.stdout
    assert "faulty (Softsign)" in result.stdout
    run_cli("compare", out, "--load-inputs", tmp_path / "minimal.inputs.npz", status=1)


def test_failure_that_needs_distant_nodes_keeps_only_those():
    net, required = build_residual_network(), {"matmul1", "add5", "tanh10"}

    def find_failure(model, feed):
        open_session(model).run(feed)
        return Failure("fails") if required <= {node.name for node in model.graph} else None

    reduction = reduce_model(net.load(), [net.generate_feed()], find_failure)
    assert {node.name for node in reduction.model.graph} == required


@pytest.mark.parametrize(("name", "op_type"), [("loop_body", "Loop"), ("lstm", "LSTM")])
def test_control_flow_and_recurrent_nodes_keep_their_weights(name, op_type):
    net = build_edge_case_model(name)

    def find_failure(model, feed):
        open_session(model).run(feed)
        return Failure("fails") if any(node.op_type == op_type for node in model.graph) else None

    reduction = reduce_model(net.load(), [net.generate_feed()], find_failure)
    assert [node.op_type for node in reduction.model.graph] == [op_type]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--command", make_python_command("pass")], "nothing to reduce"),
        (["--command", make_python_command("sys.exit('bad flag')")], "not in the model.*bad flag"),
        (["--command", make_python_command("time.sleep(60)"), "--timeout", 0.1], "more than 0.1 s"),
        (["--command", "./no-such-program"], "No such file"),
    ],
)
def test_command_that_does_not_depend_on_the_model_is_rejected(options, cause, tmp_path):
    path, out = build_residual_network(1).save(tmp_path), tmp_path / "minimal.onnx"
    assert re.search(cause, run_cli("reduce", path, "--out", out, *options, status=1).output)
    assert not out.exists()
