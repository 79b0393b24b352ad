"""Old opsets, recurrent layers and control flow, in each debugging command."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from billhook.graph.inputs import generate_random_inputs, resolve_shapes
from billhook.graph.loading import load_model
from billhook.graph.ort_session import open_session
from billhook.inference_server.protocol import get_datatype
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.inference_server.clients import TOKEN, create_client, host_model
from tests.models.builder import ModelBuilder, make_value_info
from tests.models.edge_cases import build_edge_case_model

ONNX_DATA = Path(onnx.__file__).parent / "backend/test/data"


def build_old_gru():
    net = ModelBuilder("old_gru")
    net.ir_version, net.opsets = 3, {"": 7}
    weights = net.add_parameter(2, 12, 3), net.add_parameter(2, 12, 4)
    x = net.add_node("GRU", "x", *weights, hidden_size=4, direction="bidirectional")
    net.add_output(
        net.add_node("MatMul", net.add_node("Clip", x, min=0.0), net.add_weight("w", [4, 2])),
        [5, 2, 1, 2],
    )
    net.graph.input.extend(make_value_info(t.name, list(t.dims)) for t in net.graph.initializer)
    net.add_input("x", [5, 1, 3])
    return net


def build_scan():
    net = ModelBuilder("scan")
    net.opsets = {"": 9}
    nodes = [
        helper.make_node("MatMul", ["state", net.add_weight("step", [4, 4], 6)], ["mixed"]),
        helper.make_node("Add", ["mixed", "frame"], ["next"]),
    ]
    ports = [make_value_info(name, [1, 4]) for name in ("state", "frame", "next")]
    body = helper.make_graph(nodes, "body", ports[:2], ports[2:])
    frames = net.add_node("Tanh", net.add_input("frames", [6, 1, 4]))
    net.add_output(
        net.add_node("Scan", net.add_parameter(1, 4), frames, body=body, num_scan_inputs=1), [1, 4]
    )
    return net


NETS = {
    net.name: net
    for net in (
        build_old_gru(),
        build_scan(),
        *map(build_edge_case_model, ["lstm", "if_branches", "loop_body"]),
    )
}
ONNX_TEST_MODELS = ["light/light_squeezenet.onnx", "simple/test_shrink/model.onnx"]


@pytest.fixture(params=[*NETS, *ONNX_TEST_MODELS])
def path(request, tmp_path):
    name = request.param
    return NETS[name].save(tmp_path) if name in NETS else ONNX_DATA / name


def test_each_command_works(path, tmp_path):
    summary = run_cli_json("inspect", path)
    assert summary["problem"] is None
    assert run_cli_json("check", path)["errors"] == 0
    assert run_cli_json("compare", path, "--runs", 1)["matches"]
    assert all(t["latency"] for t in run_cli_json("benchmark", path, "--seconds", 0.001)["timings"])
    run_cli("sanitize", path, "-o", tmp_path / "clean.onnx")
    run_cli("compare", path, tmp_path / "clean.onnx", "--runs", 1, "--no-layers")
    last = [node for node in summary["nodes"] if node["parent"] is None][-1]
    boundary = next(tensor["name"] for tensor in last["inputs"] if not tensor["stored"])
    assert (
        boundary
        in run_cli_json("extract", path, "-o", tmp_path / "end.onnx", "--input", boundary)["inputs"]
    )


def test_hosting_works(path):
    model = load_model(path)
    feed = generate_random_inputs(model, resolve_shapes(model))
    inputs = [
        {"name": name, "datatype": get_datatype(x.dtype), "shape": x.shape, "data": x.tolist()}
        for name, x in feed.items()
    ]
    client = create_client(host_model("old", model))
    response = client.post("/v2/models/old/infer", json={"inputs": inputs}, headers=TOKEN).json
    for output, expected in zip(
        response["outputs"], open_session(model).run(feed).values(), strict=True
    ):
        np.testing.assert_allclose(output["data"], expected.ravel(), rtol=1e-3, atol=1e-4)


def test_each_scan_iteration_is_counted(tmp_path):
    assert run_cli_json("inspect", NETS["scan"].save(tmp_path))["totals"]["macs"] == 6 * 16
