import numpy as np
import pytest
from onnx import helper

from billhook.graph.layers import find_layers
from billhook.graph.loading import get_conversions
from billhook.graph.ort_session import open_session
from billhook.runtime import compile_model
from tests.graph.conversions.equivalence import assert_conversion_is_exact
from tests.models.builder import ModelBuilder, make_value_info
from tests.models.edge_cases import build_edge_case_model


def build_branch(has_cache):
    """Build two attention blocks. Like Optimum's exports, the branches reuse tensor names."""
    net = ModelBuilder()
    x = net.add_node("Gather", "table", "ids")
    if has_cache:
        x = net.add_node("Add", x, net.add_node("ReduceMean", "past0", axes=[1]))
    for index in range(2):
        key = net.add_node("MatMul", net.add_node("Tanh", x), f"key{index}")
        if has_cache:
            key = net.add_node("Concat", f"past{index}", key, axis=1)
        net.add_output(net.add_node("Identity", key, out=f"cache{index}"))
        scores = net.add_node("MatMul", x, net.add_node("Transpose", key, perm=[0, 2, 1]))
        context = net.add_node("MatMul", net.add_node("Softmax", scores, axis=-1), key)
        context = net.add_node("Reshape", context, net.add_node("Shape", x))
        x = net.add_node("Add", x, net.add_node("MatMul", context, f"output{index}"))
    net.add_output(net.add_node("Mul", x, net.add_constant(0.5), out="result"))
    return net.graph


def build_merged_decoder(then_branch, else_branch):
    net = ModelBuilder()
    net.add_input("ids", [2, 3], ["batch", "tokens"], np.int64, (0, 9))
    net.add_constant(net.rng.standard_normal((10, 8)), name="table")
    for index in range(2):
        net.add_input(f"past{index}", [2, 4, 8], ["batch", "past", 8])
        net.add_weight(f"key{index}", [8, 8])
        net.add_weight(f"output{index}", [8, 8])
    flag = net.add_input("use_cache_branch", [1], dtype=np.bool_)
    outputs = ["present0", "present1", "logits"]
    branches = {"then_branch": then_branch, "else_branch": else_branch}
    net.graph.node.append(helper.make_node("If", [flag], outputs, "optimum::if", **branches))
    net.graph.output.extend(make_value_info(name, None) for name in outputs)
    return net


@pytest.mark.parametrize(("else_has_cache", "if_count"), [(False, 3), (True, 0)])
def test_shared_layers_leave_the_branches(else_has_cache, if_count):
    net = build_merged_decoder(build_branch(True), build_branch(else_has_cache))
    feeds = [net.generate_feed() | {"use_cache_branch": np.array([flag])} for flag in (False, True)]
    model = assert_conversion_is_exact(net, feeds)
    assert [[use.nested for use in layer.uses] for layer in find_layers(model)] == [[False]] * 4
    assert sum(node.op_type == "If" for node in model.graph) == if_count
    engine, session = compile_model(model, batch_size=2), open_session(model)
    for feed in feeds:
        logits = engine.run(list(feed.values()))[-1]
        np.testing.assert_allclose(logits, session.run(feed)["logits"], atol=1e-5)


def test_branches_without_a_shared_layer_are_unchanged():
    assert get_conversions(build_edge_case_model("if_branches").load()) == ()
