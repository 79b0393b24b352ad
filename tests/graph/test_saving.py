import numpy as np
import onnx
import pytest

from billhook.errors import UserError
from billhook.graph import saving
from billhook.graph.layers import read_weight
from billhook.graph.loading import load_model
from billhook.graph.ort_session import open_session
from billhook.graph.saving import save_model
from billhook.ort import onnxruntime
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model


def assert_stock_runtime_agrees(path, net):
    expected = open_session(net.load()).run(net.generate_feed())
    actual = onnxruntime.InferenceSession(path).run(list(expected), net.generate_feed())
    for before, after in zip(expected.values(), actual, strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
def test_saved_model_runs_in_stock_onnx_runtime(name, sparse, tmp_path):
    net = build_edge_case_model(name)
    [path] = save_model(net.load(), tmp_path / "saved.onnx", sparse=sparse)
    assert_stock_runtime_agrees(path, net)


def test_only_tensors_that_shrink_are_stored_sparse_and_round_trip(tmp_path):
    model = build_edge_case_model("plain_cnn").load()
    [dense] = save_model(model, tmp_path / "dense.onnx")
    [sparse] = save_model(model, tmp_path / "sparse.onnx", sparse=True)
    assert [t.values.name for t in onnx.load(sparse).graph.sparse_initializer] == ["conv2.weight"]
    assert sparse.stat().st_size < dense.stat().st_size / 2

    [round_trip] = save_model(load_model(sparse), tmp_path / "round_trip.onnx")
    onnx.checker.check_model(round_trip)
    restored = read_weight(load_model(round_trip), "conv2.weight")
    assert np.array_equal(restored, read_weight(model, "conv2.weight"))


def test_large_model_can_replace_the_data_file_that_it_is_mapped_from(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_EMBEDDED_WEIGHT_BYTES", 0)
    net = build_edge_case_model("external_data")
    path = net.save(tmp_path)
    model = load_model(path)
    for _ in range(2):
        assert set(save_model(model, path)) == set(tmp_path.iterdir())
    assert (tmp_path / "external_data.onnx.data").stat().st_size == 4 * (32 * 48 + 48 * 10)
    assert_stock_runtime_agrees(path, net)


def test_unwritable_path_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write"):
        save_model(build_edge_case_model("plain_cnn").load(), tmp_path / "file" / "model.onnx")
