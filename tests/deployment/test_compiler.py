"""What `compile_to_directory` accepts, rejects and checks."""

import numpy as np
import pytest

from billhook.deployment import linker
from billhook.errors import UserError
from billhook.runtime import compile_model
from tests.deployment.compiled_models import compile_net, open_compiled
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model
from tests.runtime.small_models import POSITION_COUNT, build_encoder, build_two_layers

FIXED_SHAPE = {"x": [2, 9, 40]}


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_each_edge_case_compiles_to_the_engines_outputs(name, tmp_path):
    net = build_edge_case_model(name)
    # Compiling compares it with the original, on these samples and on random inputs.
    compiled = compile_net(
        net, tmp_path, shape_ranges=net.input_shapes, samples=[net.generate_feed()]
    )
    assert compiled.verified_shape_count
    feed = net.generate_feed(seed=1)
    expected_outputs = compile_model(net.load()).run(feed)
    for actual, expected in zip(
        open_compiled(tmp_path).run(None, feed), expected_outputs, strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4, strict=True)


def test_a_model_without_native_work_is_rejected_with_the_reason(tmp_path):
    net = ModelBuilder()
    net.add_output(net.add_node("Atan", net.add_input("x", [3])))
    with pytest.raises(UserError, match=r"No part of the model runs natively.*Atan"):
        compile_net(net, tmp_path)


def test_default_ranges_end_at_the_models_own_limit(tmp_path):
    compiled = compile_net(build_encoder(), tmp_path)
    assert [x.format_shape() for x in compiled.inputs] == [f"[1:256, 1:{POSITION_COUNT}]"] * 2


def test_a_library_with_wrong_outputs_is_not_written(tmp_path, monkeypatch):
    write_payload = linker._write_payload

    def corrupt_weights(library, path):
        weights = max(library.payload, key=lambda offset: count_weights(library.payload[offset]))
        library.payload[weights] = np.zeros_like(library.payload[weights])
        write_payload(library, path)

    monkeypatch.setattr(linker, "_write_payload", corrupt_weights)
    net = ModelBuilder()
    x = net.add_input("x", [9, 40])
    net.add_output(net.add_node("MatMul", x, net.add_weight("w", [40, 6], sparsity=0), out="y"))
    with pytest.raises(UserError, match="output y differs from the original's by 1 of its norm"):
        compile_net(net, tmp_path)
    assert not list(tmp_path.iterdir())


def count_weights(content):
    magnitudes = np.abs(content.view(np.float32))
    return np.count_nonzero((magnitudes > 0.04) & (magnitudes < 0.31))


def test_the_windows_library_exports_both_interfaces(tmp_path):
    options = {"operating_system": "windows", "shape_ranges": FIXED_SHAPE}
    compiled = compile_net(build_two_layers(), tmp_path, **options)
    assert compiled.file_names == ("model.onnx", "model.dll", "model.h")
    content = (tmp_path / "model.dll").read_bytes()
    assert content[:2] == b"MZ"
    assert all(name in content for name in (b"RegisterCustomOps", b"billhook_run", b"kernel32.dll"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["sse"]}, "one of avx512, avx2, neon, got 'sse'"),
        ({"targets": ["neon", "avx2"]}, "cannot be combined with avx2"),
        ({"targets": ["neon"], "operating_system": "windows"}, "cannot be combined with windows"),
        ({"shape_ranges": {"y": [1]}}, "no input y. Its inputs are ids, mask"),
        ({"shape_ranges": {"ids": [1]}}, r"declared as \[batch, tokens\], got \[1\]"),
        ({"shape_ranges": {"ids": [1, (9, 2)]}}, r"minimum <= maximum .* got \[1, 9:2\]"),
        ({"shape_ranges": {"ids": [1, (200, 300)]}}, r"shapes ids \[1, 200\].*200 and 96"),
        ({"core_count": 0}, "core_count must be a positive integer"),
    ],
)
def test_invalid_options_are_rejected(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        compile_net(build_encoder(), tmp_path, **options)


def test_a_missing_linker_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(linker, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r'pip install "\.\[compile\]"'):
        compile_net(build_encoder(), tmp_path)
