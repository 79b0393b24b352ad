"""What `billhook host` adds to a DistilBERT request of 128 tokens, as tritonclient sees it.

python -m benchmarks.host_overhead

Each response says how long the engine took, so the rest of the round trip, the client's own work
included, is known for each request. The engine is then timed in this process, to show that it is no
slower behind the server.
"""

import json
import subprocess
import tempfile
import time

import numpy as np
from tritonclient import http as triton

from benchmarks.commands import BILLHOOK
from benchmarks.models import get_model_path
from billhook.graph.inputs import generate_random_inputs, resolve_shapes
from billhook.graph.loading import load_model
from billhook.graph.ort_session import open_session
from billhook.runtime import compile_model

REQUESTS = 100


def measure_overhead(startup: dict[str, str]) -> None:
    model = load_model(get_model_path("distilbert"))
    feed = generate_random_inputs(model, resolve_shapes(model))
    [(output, expected)] = open_session(model).run(feed).items()
    engine = compile_model(model)
    client = triton.InferenceServerClient(startup["url"].removeprefix("http://"))
    rows = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        inputs = [
            triton.InferInput(n, x.shape, "INT64").set_data_from_numpy(x) for n, x in feed.items()
        ]
        headers = {"Authorization": f"Bearer {startup['token']}"}
        response = client.infer(startup["name"], inputs, headers=headers)
        actual = response.as_numpy(output)
        round_trip = 1000 * (time.perf_counter() - start)
        hosted = response.get_response()["parameters"]["engine_ms"]
        rows.append((round_trip, hosted, round_trip - hosted))
    client.close()
    rows = [(*row, 1000 * engine.timed_run(feed)[1]) for row in rows]
    labels = ("Round trip", "Engine in the server", "Added by hosting", "Engine in this process")
    for label, times in zip(labels, np.transpose(rows[5:]), strict=True):
        low, median, high = np.percentile(times, [10, 50, 90])
        print(f"{label:24} median {median:7.2f} ms (p10 {low:.2f}, p90 {high:.2f})")
    print(f"Largest difference from ONNX Runtime: {abs(actual - expected).max():.2g}")


def main() -> None:
    with tempfile.TemporaryDirectory() as data_directory:
        command = [
            BILLHOOK,
            "host",
            get_model_path("distilbert"),
            "--port=0",
            "--home",
            data_directory,
            "--json",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                measure_overhead(json.loads(server.stdout.readline()))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
