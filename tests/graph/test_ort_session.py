import gc

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.graph.editing import with_weights
from billhook.graph.layers import read_weight
from billhook.graph.ort_session import RunError, make_unoptimized_options, open_session
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import build_edge_case_model


@pytest.mark.parametrize("in_place", [False, True])
def test_session_outlives_its_models_weights(in_place):
    net = ModelBuilder()
    net.add_output(
        net.add_node("MatMul", net.add_input("x", [1, 512]), net.add_weight("w", [512, 512]))
    )
    model = with_weights(net.load(), {"w": np.ones((512, 512), np.float32)})
    native = open_session(model, options=make_unoptimized_options() if in_place else None).native
    del model
    gc.collect()
    np.full((512, 512), np.nan, np.float32)  # Likely to reuse the memory, if it was freed.
    assert (native.run(None, {"x": np.ones((1, 512), np.float32)})[0] == 512).all()


def test_extra_outputs_do_not_modify_the_model():
    net = build_edge_case_model("plain_cnn")
    model = net.load()
    results = open_session(model, extra_outputs=["MaxPool_4_out"]).run(net.generate_feed())
    assert results["MaxPool_4_out"].shape == (1, 16, 8, 8)
    assert len(model.graph.outputs) == 1


def test_failures_name_the_node_without_onnx_runtimes_source_code():
    net = build_edge_case_model("hardcoded_batch")
    with pytest.raises(RunError, match="The Reshape node 'Reshape_4' failed") as caught:
        open_session(net.load(), options=make_unoptimized_options()).run(
            net.generate_feed(samples=2)
        )
    assert isinstance(caught.value, UserError)
    assert "onnxruntime::" not in str(caught.value)


@pytest.mark.parametrize("op_type", [None, "Identity", "Flatten"])
def test_output_never_shares_memory_with_a_weight(op_type):
    net = ModelBuilder()
    weight = net.add_weight("w", [64, 64])
    net.add_output(net.add_node(op_type, weight) if op_type else weight)
    model = net.load()
    [output] = open_session(model, options=make_unoptimized_options()).run({}).values()
    assert np.array_equal(output, read_weight(model, "w"))
    assert not np.shares_memory(output, read_weight(model, "w"))
