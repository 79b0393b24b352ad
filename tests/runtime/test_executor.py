"""Partitioning into native and fallback segments."""

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.runtime import compile_model
from tests.models.builder import ModelBuilder
from tests.runtime.reference import assert_matches_reference
from tests.runtime.small_models import build_two_layers, draw_features, get_programs


def test_incompatible_shapes_get_onnx_runtimes_error_and_later_runs_stay_native():
    net = ModelBuilder()
    a, b = net.add_input("a", [3], ["n"]), net.add_input("b", [3], ["m"])
    net.add_output(net.add_node("Add", a, b))
    engine = compile_model(net.load())
    with pytest.raises(UserError, match="broadcast"):
        engine.run([np.ones(3, np.float32), np.ones(2, np.float32)])
    assert engine.native_share(net.generate_feed()) == 1


def test_an_empty_batch_runs():
    assert compile_model(build_two_layers().load()).run([draw_features(0)])[0].shape == (0, 9, 6)


def test_a_fallback_is_reported_with_its_reason():
    net = build_two_layers(activation="Atan")
    engine = assert_matches_reference(net.load(), net.generate_feed(), native=False)
    assert list(engine.fallback_reasons) == ["between"]
    assert "Atan" in engine.fallback_reasons["between"]
    steps = [step for step in engine.profile(net.generate_feed()) if step.kernel != "copy"]
    layers = [(step.layers, step.native) for step in steps]
    assert layers == [(("first",), True), ((), False), (("second",), True)]
    assert 0 < engine.native_share(net.generate_feed()) < 1


def test_sizes_pass_from_segment_to_segment():
    net = ModelBuilder()
    x = net.add_input("x", [2, 9, 40], ["batch", "tokens", 40])
    sizes, flat = net.add_node("Shape", x), net.add_node("Reshape", x, net.add_ints(-1, 40))
    flat = net.add_node("Atan", net.add_node("MatMul", flat, net.add_weight("a", [40, 40])))
    flat = net.add_node("MatMul", flat, net.add_weight("b", [40, 40]))
    net.add_output(net.add_node("Reshape", flat, sizes))
    engine = assert_matches_reference(net.load(), net.generate_feed(), native=False)
    for shape in (
        (9, 2),
        (3, 5),
        (4, 31),
        (7, 7),
        *zip(range(2, 22), range(50, 10, -2), strict=True),
    ):
        assert engine.run([draw_features(*shape)])[0].shape == (*shape, 40)
    assert len(engine.fallback_reasons) == 1
    assert len(get_programs(engine)) <= 8
