import numpy as np
import pytest

from billhook.errors import LimitError, UserError
from billhook.graph.inputs import describe_default_shapes, generate_random_inputs, resolve_shapes
from tests.models.builder import ModelBuilder
from tests.models.edge_cases import build_edge_case_model


def build_identity_model(**declared):
    net = ModelBuilder()
    for name, dims in declared.items():
        net.add_output(net.add_node("Identity", net.add_input(name, [], dims)))
    return net.load()


def test_symbol_has_one_size_in_all_inputs():
    model = build_identity_model(ids=["batch", "tokens"], mask=["batch", "tokens"])
    assert resolve_shapes(model) == {"ids": (1, 128), "mask": (1, 128)}
    assert resolve_shapes(model, {"ids": [2, 9]}) == {"ids": (2, 9), "mask": (2, 9)}
    assert describe_default_shapes(model, {"ids": [2, 9]}) == []


@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        ([None] * 4, (1, 3, 224, 224)),
        ([-1, None, None, 3], (1, 224, 224, 3)),
        (["time", "batch", 8], (128, 1, 8)),
        (["batch", 12, "past_length", 64], (1, 12, 0, 64)),
    ],
)
def test_dynamic_axes_get_default_sizes(dims, expected):
    assert resolve_shapes(build_identity_model(x=dims)) == {"x": expected}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"y": [1, 3]}, "no input y. Its inputs: x"),
        ({"x": [1, 4]}, r"declared as \[batch, 3\]"),
        ({"x": [3]}, "cannot be"),
    ],
)
def test_invalid_shapes_are_rejected(given, cause):
    with pytest.raises(UserError, match=cause):
        resolve_shapes(build_identity_model(x=["batch", 3]), given)


def test_oversized_input_is_rejected():
    with pytest.raises(LimitError):
        resolve_shapes(build_identity_model(x=["batch", 3]), {"x": [1 << 40, 3]})


def test_token_ids_stay_inside_their_table():
    model = build_edge_case_model("mixed_inputs").load()
    feed = generate_random_inputs(model, resolve_shapes(model))
    assert 0 <= feed["ids"].min() < feed["ids"].max() < 20
    assert feed["mask"].all()
    assert (feed["gain"].shape, feed["gain"].dtype) == ((), np.float32)


def test_lengths_fill_the_sequence_and_controls_are_positive():
    net = ModelBuilder()
    net.add_output(net.add_node("Identity", net.add_input("frames", [], ["batch", "time", 8])))
    net.add_input("frame_lengths", [], ["batch"], np.int64)
    net.add_input("speed", [3])
    model = net.load()
    feed = generate_random_inputs(model, resolve_shapes(model, {"frames": [2, 9, 8]}))
    assert feed["frame_lengths"].tolist() == [9, 9]
    assert (feed["speed"] > 0).all()
