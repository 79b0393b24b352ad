from onnx import numpy_helper

from tests.api.small_model import build_network


def test_a_single_model_is_compared_across_engines(server, project):
    item = server.post(f"{project}/comparisons")
    server.wait(item)
    result = server.get(f"comparisons/{item['id']}")["result"]
    assert (result["engine_b"], result["matches"]) == ("billhook", True)


def test_the_layer_at_which_the_newest_model_diverges_is_named(server, project):
    model = build_network().build_proto()
    weight = model.graph.initializer[1]
    weight.raw_data = (2 * numpy_helper.to_array(weight)).tobytes()
    server.upload(f"{project}/models", ("faulty.onnx", model.SerializeToString()))
    item = server.post(f"{project}/comparisons")
    server.wait(item)
    result = server.get(f"comparisons/{item['id']}")["result"]
    assert result["first_divergence"]["layer"] == "fc2.weight"
