from onnx import numpy_helper

from tests.api.small_model import build_network, make_samples_file


def test_a_benchmark_times_each_combination_and_scores_against_the_first_model(server, project):
    inverted = build_network().build_proto()
    weight = inverted.graph.initializer[1]
    weight.raw_data = (-numpy_helper.to_array(weight)).tobytes()
    server.upload(f"{project}/models", ("tiny.onnx", inverted.SerializeToString()))
    (dataset,) = server.get(f"{project}/datasets")
    body = {"batch_sizes": [1, 4], "seconds": 0.02, "dataset_id": dataset["id"]}

    server.wait(item := server.post(f"{project}/benchmarks", body))

    result, system = server.get(f"benchmarks/{item['id']}")["result"], server.get("system")
    assert system["cpu"]["name"] in result["cpu"]
    assert all(engine in system["engines"] for engine in result["engines"])
    labels = [model["label"] for model in server.get(f"{project}/models")]
    assert labels == ["tiny.onnx (2)", "tiny.onnx"]
    cases = [(case["model"], case["engine"], case["batch_size"]) for case in result["timings"]]
    assert sorted(cases) == sorted(
        (label, engine, batch_size)
        for label in labels
        for engine in ("billhook", "onnxruntime")
        for batch_size in (1, 4)
    )
    assert all(case["latency"]["median_ms"] > 0 for case in result["timings"])
    drops = {(score["model"], score["quality"]["drop"]["value"]) for score in result["scores"]}
    assert drops == {("tiny.onnx", 0), ("tiny.onnx (2)", 100)}


def test_no_score_uses_a_sample_that_calibrated_the_model(server, project):
    (calibration,) = server.get(f"{project}/datasets")
    test = server.upload(f"{project}/datasets", make_samples_file("test.npz", seed=1))
    plan = server.post(f"{project}/plans", {"sparsity": 0.8})
    result = server.post(f"plans/{plan['id']}/apply", {"eval_dataset_id": test["id"]})
    # Its first 300 samples are calibration samples, in a file with another digest.
    overlap = server.upload(f"{project}/datasets", make_samples_file("overlap.npz", 300))
    body = {"model_ids": [result["id"]], "seconds": 0.02, "engines": ["onnxruntime"]}

    path = f"{project}/benchmarks"
    error = server.request("POST", path, json=body | {"dataset_id": calibration["id"]}).json()
    failed = server.wait(server.post(path, body | {"dataset_id": overlap["id"]}), "failed")

    assert "calibrated on all of samples.npz" in error["errors"]["json"]["dataset_id"][0]
    assert "were used to make" in failed["error"]
