from tests.api.small_model import build_network
from tests.compression.calibration_data import build_mlp


def test_a_check_names_an_unused_weight(server, project):
    builder = build_network()
    builder.add_constant([1.0, 2.0], name="unused_weight")
    model = server.upload(
        f"{project}/models", ("unused.onnx", builder.build_proto().SerializeToString())
    )
    item = server.post(f"{project}/checks", {"model_id": model["id"]})
    server.wait(item)
    findings = server.get(f"checks/{item['id']}")["result"]["findings"]
    assert "unused_weight" in [finding["tensor"] for finding in findings]


def test_a_model_that_the_samples_do_not_fit_is_checked_on_random_inputs(server, project):
    content = build_mlp(5, 3).build_proto().SerializeToString()
    model = server.upload(f"{project}/models", ("other.onnx", content))
    server.wait(item := server.post(f"{project}/checks", {"model_id": model["id"]}))
    assert "Random inputs were used" in server.get(f"checks/{item['id']}")["result"]["notes"][0]
