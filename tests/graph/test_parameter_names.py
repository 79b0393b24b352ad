import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from billhook.errors import UserError
from billhook.graph.layers import read_weight
from billhook.graph.loading import load_model
from billhook.graph.parameter_names import correct_names, restore_names
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model


def build_matmul_chain(*layers):
    """Build MatMuls of (weight's name, node's name, bias's name, outputs), from 8 inputs."""
    net = ModelBuilder()
    value, width = net.add_input("x", [1, 8]), 8
    for weight, node, bias, outputs in layers:
        value = net.add_node("MatMul", value, net.add_weight(weight, [width, outputs]), name=node)
        if bias:
            value = net.add_node("Add", net.add_constant(np.zeros(outputs), name=bias), value)
        width = outputs
    net.add_output(value)
    return net.load()


def get_names_and_certainties(names):
    return [(parameter.name, parameter.certainty) for parameter in names.parameters]


def build_unnamed_model():
    return build_matmul_chain(("11", "a", None, 8), ("12", "b", None, 8), ("13", "c", None, 4))


def test_each_kind_of_evidence_gives_its_certainty():
    names = restore_names(
        build_matmul_chain(
            ("first.weight", "a", None, 8),
            ("onnx::MatMul_1", "/blocks/blocks.0/fc/MatMul", "blocks.0.fc.bias", 8),
            ("onnx::MatMul_2", "MatMul_7", "heads.x.bias", 8),
            ("onnx::MatMul_3", "/stages.1/layer/layer.2/MatMul", None, 4),
            ("onnx::MatMul_4", "MatMul_9", None, 4),
        )
    )
    assert get_names_and_certainties(names) == [
        ("first.weight", "certain"),
        ("blocks.0.fc.weight", "certain"),
        ("heads.x.weight", "likely"),
        ("stages.1.layer.2.weight", "likely"),
        (None, "unknown"),
    ]
    assert names.parameters[3].shape == (4, 8)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (("/model/module/a", "/model/module/b"), ["a.weight", "b.weight"]),
        (("/model/layers.0", "/lm_head"), ["model.layers.0.weight", "lm_head.weight"]),
        (("/model.0/conv", "/model.1/conv"), ["model.0.conv.weight", "model.1.conv.weight"]),
        (("/encoder/a", "/encoder/b"), ["encoder.a.weight", "encoder.b.weight"]),
        (("/attention", "/attention"), [None, None]),
    ],
)
def test_only_wrapper_prefix_is_removed_and_names_are_unique(paths, expected):
    model = build_matmul_chain(
        *((str(n), f"{path}/MatMul_{n}", None, 8) for n, path in enumerate(paths))
    )
    assert [parameter.name for parameter in restore_names(model).parameters] == expected


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_checkpoint_is_matched_by_its_values_despite_folded_scales(tmp_path, dtype):
    model = build_unnamed_model()
    scales = np.linspace(-2, 3, 8)
    tensors = {
        name: np.ascontiguousarray(
            (read_weight(model, layer).T * scales[:rows, None]).astype(dtype)
        )
        for name, layer, rows in [("z.weight", "11", 8), ("a.weight", "12", 8), ("m.w", "13", 4)]
    }
    save_file(tensors, tmp_path / "model.safetensors")
    names = restore_names(model, tmp_path / "model.safetensors")
    assert get_names_and_certainties(names) == [(name, "confirmed") for name in tensors]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"z.weight": [8, 8], "a.weight": [8, 8], "fc2.weight": [4, 8]}),
        'name,shape\nz.weight,"8,8"\na.weight,8,8\nfc2.weight,"[4, 8]"\nscale,"[]"',
        "z.weight 8,8\n\na.weight 8x8\nfc2.weight: (4, 8)\nfc2.bias (4,)",
        '\ufeffModel\r\nname;shape\r\nz.weight;8;8\r\n"a.weight";"8 x 8"\r\nfc2.weight;4;8',
        "z.weight torch.Size([8, 8])\na.weight torch.Size([8, 8])\nfc2.weight torch.Size([4, 8])",
    ],
)
def test_list_is_matched_by_shape_and_order(tmp_path, text):
    (tmp_path / "names.txt").write_text(text)
    names = restore_names(build_unnamed_model(), tmp_path / "names.txt")
    assert get_names_and_certainties(names) == [
        (name, "likely") for name in ("z.weight", "a.weight", "fc2.weight")
    ]


def test_checkpoint_determines_the_prefix_and_rejects_a_wrong_name(tmp_path):
    (tmp_path / "names.txt").write_text("model.heads.a.weight 8 8\nother.weight 8 8\nb.weight 5 8")
    model = build_matmul_chain(("1", "/model/a/MatMul", None, 8), ("2", "/model/b/MatMul", None, 4))
    names = restore_names(model, tmp_path / "names.txt")
    assert get_names_and_certainties(names) == [
        ("model.heads.a.weight", "confirmed"),
        (None, "unknown"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.pt", b"PK", "pickle"),
        ("model.safetensors", b"short", "Cannot read"),
        ("names.json", b"{", "Cannot read"),
        ("names.json", b'{"a.weight": [8, null]}', "a.weight"),
        ("names.txt", b"a.weight 8,8\nb.weight (4, 8) 32 float32", "line 2 is 'b.weight"),
        ("names.txt", b"a.weight\nb.weight", "no parameter with its shape"),
    ],
)
def test_invalid_checkpoint_error_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        restore_names(build_unnamed_model(), tmp_path / name)


def test_corrections_are_checked():
    names = restore_names(build_unnamed_model())
    assert get_names_and_certainties(correct_names(names, {"12": " fc.weight "}))[1] == (
        "fc.weight",
        "confirmed",
    )
    for corrections, cause in [
        ({"99": "a"}, "no layer"),
        ({"11": "re:.*"}, "not a parameter's name"),
        ({"11": "a", "12": "a"}, "2 layers"),
    ]:
        with pytest.raises(UserError, match=cause):
            correct_names(names, corrections)


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_every_layer_of_an_edge_case_model_is_listed(name):
    net = build_edge_case_model(name)
    assert len(restore_names(net.load()).parameters) == len(net.weights)


@pytest.mark.training
@pytest.mark.parametrize("dynamo", [False, True])
def test_names_are_restored_for_both_exporters_with_a_wrapper(tmp_path, dynamo):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(16, 24, bias=False), nn.Linear(24, 16)
            self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

        def forward(self, x):
            x = self.down(self.up(self.down(self.up(x).relu())))
            return self.attention(x, x, x, need_weights=False)[0]

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Sequential(nn.Conv1d(3, 16, 3), nn.BatchNorm1d(16)))
            self.blocks = nn.ModuleList([Block(), Block()])

        def forward(self, x):
            return self.blocks[1](self.blocks[0](self.stem(x).transpose(1, 2)))

    network, wrapper = Network(), nn.Sequential()
    wrapper.add_module("model", network)
    torch.onnx.export(wrapper.eval(), (torch.randn(2, 3, 8),), tmp_path / "m.onnx", dynamo=dynamo)
    names = restore_names(load_model(tmp_path / "m.onnx"))
    expected = {name: tuple(p.shape) for name, p in network.named_parameters() if p.ndim > 1}
    assert {parameter.name: parameter.shape for parameter in names.parameters} == expected
