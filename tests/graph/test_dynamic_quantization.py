import numpy as np
import pytest
from onnx import TensorProto, helper

from billhook.errors import UserError
from billhook.graph.dynamic_quantization import require_float_original
from billhook.graph.loading import load_model
from tests.graph.test_hub import repository  # noqa: F401
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import build_edge_case_model


def save_dynamically_quantized(directory):
    net = ModelBuilder("external_data_quantized")
    inputs, outputs = [net.add_input("x", [1, 8])], ["integers", "scale", "zero_point"]
    net.graph.node.append(helper.make_node("DynamicQuantizeLinear", inputs, outputs))
    weight = net.add_quantized_weight("w", [8, 4], 1, 0, np.int8)
    total = net.add_node("MatMulInteger", "integers", weight, "zero_point")
    net.add_output(net.add_node("Mul", net.add_node("Cast", total, to=TensorProto.FLOAT), "scale"))
    return net.save(directory)


def test_error_names_the_float_original_in_the_same_directory(tmp_path):
    path = save_dynamically_quantized(tmp_path)
    with pytest.raises(UserError, match=r"dynamically quantized .* float original\.$"):
        require_float_original(load_model(path))
    original = build_edge_case_model("external_data").save(tmp_path)
    require_float_original(load_model(original))
    with pytest.raises(UserError, match=f"float original: {original}$"):
        require_float_original(load_model(path))


def test_error_names_the_float_original_in_the_repository(repository):  # noqa: F811
    path = save_dynamically_quantized(repository / "onnx")
    with pytest.raises(UserError, match=r"original: hf://acme/nets/onnx/external_data\.onnx$"):
        require_float_original(load_model(f"hf://acme/nets/onnx/{path.name}"))
