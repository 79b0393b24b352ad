import numpy as np
import pytest

from billhook import demo
from billhook.evaluation.runners import list_available_engines, open_runner
from billhook.graph.editing import with_weights
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.loading import load_model
from billhook.graph.ort_session import open_session
from billhook.graph.saving import save_model
from billhook.hardware import count_available_cores
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.models.edge_cases import build_edge_case_model

SHORT_DURATION = ("--seconds", 0.001)


@pytest.mark.parametrize("engine", [engine.name for engine in list_available_engines()])
def test_each_engine_gives_the_outputs_in_graph_order(engine):
    net = build_edge_case_model("several_outputs")
    model = net.load()
    run = open_runner(model, engine, {"x": (3, 16)}, cores=1)
    outputs = run(net.generate_feed())
    run(net.generate_feed(seed=1))
    for actual, expected in zip(
        outputs, open_session(model).run(net.generate_feed()).values(), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_each_combination_is_timed(tmp_path):
    paths = [
        build_edge_case_model(name).save(tmp_path) for name in ("plain_cnn", "dynamic_attention")
    ]
    options = ["--batch-size", "1,4", "--cores", 1, "--shape", "hidden=1,5,32", *SHORT_DURATION]
    timings = run_cli_json("benchmark", *paths, *options)["timings"]

    assert [(t["model"], t["batch_size"], t["engine"]) for t in timings] == [
        (str(path), batch, engine)
        for path in paths
        for batch in (1, 4)
        for engine in ("billhook", "onnxruntime")
    ]
    assert timings[3]["shapes"] == {"image": [4, 3, 16, 16]}
    assert timings[7]["shapes"] == {"hidden": [4, 5, 32]}
    for timing in timings:
        latency = timing["latency"]
        assert 0 < latency["min_ms"] <= latency["median_ms"] <= latency["p99_ms"]
        rate = timing["batch_size"] / latency["mean_ms"] * 1000
        assert timing["items_per_second"] == pytest.approx(rate)


def test_samples_put_quality_beside_speed(tmp_path):
    samples = np.load(demo.SAMPLES_PATH)
    np.savez(tmp_path / "few.npz", **{name: array[:32] for name, array in samples.items()})
    model = load_model(demo.MODEL_PATH)
    last = find_layers(model)[-1].id
    [broken] = save_model(
        with_weights(model, {last: -read_weight(model, last)}), tmp_path / "b.onnx"
    )
    options = ["--data", tmp_path / "few.npz", "--engine", "onnxruntime", *SHORT_DURATION]
    good, bad = run_cli_json("benchmark", demo.MODEL_PATH, broken, *options)["scores"]
    assert (good["quality"]["measure"], good["quality"]["drop"]["value"]) == ("accuracy", 0)
    assert bad["quality"]["drop"]["value"] > 50

    other = build_edge_case_model("plain_cnn").save(tmp_path)
    assert "other inputs" in run_cli("benchmark", demo.MODEL_PATH, other, *options, status=1).output


def test_a_case_that_fails_does_not_lose_the_others(tmp_path):
    path = build_edge_case_model("hardcoded_batch").save(tmp_path)
    options = ["--engine", "onnxruntime", "--batch-size", 1, "--batch-size", 2, *SHORT_DURATION]
    result = run_cli("benchmark", path, *options, status=1)
    assert "onnxruntime" in result.stdout
    assert "at batch 2" in result.stderr
    assert "Reshape" in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--engine", "tensorrt"], "Choose among: billhook, onnxruntime"),
        (["--engine", "onnxruntime:AzureExecutionProvider"], "no engine"),
        (["--cores", 10_000], "are available"),
        (["--batch-size", 0], "at least 1"),
        (["--seconds", "nan"], "above 0"),
        (["--streams", 2], "needs the scenario async"),
        (["--shape", "pixels=1"], "no input pixels"),
    ],
)
def test_wrong_settings_are_rejected(options, cause, tmp_path):
    path = build_edge_case_model("plain_cnn").save(tmp_path)
    assert cause in run_cli("benchmark", path, *options, status=1).output


@pytest.mark.skipif(count_available_cores() < 2, reason="Two streams need two cores.")
@pytest.mark.parametrize("engine", [engine.name for engine in list_available_engines()])
def test_the_async_scenario_sums_the_throughput_of_its_streams(engine, tmp_path):
    path = build_edge_case_model("plain_cnn").save(tmp_path)
    options = ["--scenario", "async", "--cores", 2, "--engine", engine, *SHORT_DURATION]
    [timing] = run_cli_json("benchmark", path, *options)["timings"]
    assert timing["streams"] == 2
    single_stream_rate = timing["batch_size"] / timing["latency"]["mean_ms"] * 1000
    assert timing["items_per_second"] > 1.001 * single_stream_rate
