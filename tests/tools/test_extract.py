import numpy as np
import onnx
import pytest

from billhook.graph.ort_session import open_session
from billhook.ort import onnxruntime
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.models.edge_cases import build_edge_case_model


@pytest.mark.parametrize(
    ("name", "boundary"),
    [
        ("plain_cnn", "MaxPool_4_out"),
        ("dynamic_image", "Relu_2_out"),
        ("contrib_operators", "BiasGelu_3_out"),
        ("if_branches", "MatMul_1_out"),
        ("loop_body", "MatMul_1_out"),
        ("lstm", "last"),
    ],
)
def test_two_subgraphs_compose_to_the_model(name, boundary, tmp_path):
    net = build_edge_case_model(name)
    path, tensors = net.save(tmp_path), net.generate_feed()
    for option in ("--output", "--input"):
        subgraph = tmp_path / f"{option[2:]}.onnx"
        ports = run_cli_json("extract", path, "-o", subgraph, option, boundary)
        onnx.checker.check_model(subgraph)
        results = onnxruntime.InferenceSession(subgraph).run(
            None, {n: tensors[n] for n in ports["inputs"]}
        )
        tensors |= dict(zip(ports["outputs"], results, strict=True))
    for output, expected in open_session(net.load()).run(net.generate_feed()).items():
        np.testing.assert_allclose(tensors[output], expected, atol=1e-5)


def test_only_required_weights_are_copied(tmp_path):
    path, subgraph = build_edge_case_model("plain_cnn").save(tmp_path), tmp_path / "subgraph.onnx"
    boundary = ["--input", "MaxPool_4_out", "--output", "Conv_6_out"]
    result = run_cli_json("extract", path, "-o", subgraph, *boundary)
    assert (result["nodes"], result["inputs"]) == (1, {"MaxPool_4_out": "[1, 16, 8, 8]"})
    assert {tensor.name for tensor in onnx.load(subgraph).graph.initializer} == {
        "conv2.weight",
        "const_5",
    }


@pytest.mark.parametrize(
    ("boundary", "cause"),
    [
        (["--output", "Conv_6"], "Conv_6 is a node; its output is Conv_6_out"),
        (["--output", "conv_6_out"], "Did you mean Conv_6_out"),
        (["--input", "Conv_6_out", "--output", "MaxPool_4_out"], "do not depend on Conv_6_out"),
    ],
)
def test_invalid_boundary_is_explained(boundary, cause, tmp_path):
    path = build_edge_case_model("plain_cnn").save(tmp_path)
    assert (
        cause
        in run_cli("extract", path, "-o", tmp_path / "subgraph.onnx", *boundary, status=1).output
    )
