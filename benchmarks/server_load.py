"""The server under load, on loopback: python -m benchmarks.server_load [PART]...

jobs    The time from each request to its job's end, for a tiny model or for --model and --data.
reads   20 clients read without pause for a minute from 1,000 projects, while a job runs.
upload  The rise in the server's memory while it receives 3 GB.
layers  Planning and reading a model of 1,000 layers.
huge    A model over 2 GB with external data: upload, inspect, profile and run.
"""

import argparse
import http.client
import json
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil

from billhook import demo
from tests.api.small_model import (
    create_profiled_project,
    create_project,
    make_model_file,
    make_samples_file,
)
from tests.models.builder import ModelBuilder
from tests.server_fixture import run_server

PROJECT_COUNT, CLIENT_COUNT, READ_SECONDS = 1000, 20, 60
UPLOAD_BYTES = 3 * 10**9


def open_connection(server):
    """Return a bare connection: the overhead of `requests` would compete with the server."""
    return http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=600)


def time_request(server, connection, path, body=None):
    start = time.perf_counter()
    headers = {"Authorization": f"Bearer {server.token}"}
    connection.request(
        "POST" if body else "GET", f"/api/{path}", body and json.dumps(body), headers
    )
    response = connection.getresponse()
    response.read()
    return 1000 * (time.perf_counter() - start), response.status


def format_percentiles(times):
    median, p95, p99 = np.percentile(times, [50, 95, 99])
    return f"median {median:.1f} ms, p95 {p95:.1f} ms, p99 {p99:.1f} ms"


def measure_reads(server, _options):
    source = create_profiled_project(server)
    server.post(f"{source}/plans", {"sparsity": 0.7})
    archive = ("tiny.zip", server.request("GET", f"{source}/archive").content)
    projects = [server.upload("projects/import", archive) for _ in range(PROJECT_COUNT)]
    busy_project = create_project(server)
    server.wait(server.upload(f"{busy_project}/models", demo.MODEL_PATH))
    job = server.post(f"{busy_project}/benchmarks", {"seconds": 600, "engines": ["onnxruntime"]})[
        "job"
    ]
    while not server.get(f"jobs/{job['id']}", wait=0.5)["step"].startswith("Timing"):
        pass
    deadline = time.monotonic() + READ_SECONDS

    def run_client(seed):
        generator, connection, results = random.Random(seed), open_connection(server), []
        while time.monotonic() < deadline:
            project = generator.choice(projects)
            base = f"projects/{project['id']}"
            paths = [f"{base}/{kind}" for kind in ("models", "datasets", "profiles", "plans")]
            paths += [
                base,
                f"models/{project['model_id']}",
                f"jobs/{job['id']}",
                "jobs?active=true",
            ]
            paths += [f"projects?offset={generator.randrange(PROJECT_COUNT - 100)}"]
            results.append(time_request(server, connection, generator.choice(paths)))
        return results

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        results = [
            result for batch in pool.map(run_client, range(CLIENT_COUNT)) for result in batch
        ]
    times, statuses = np.array(results).T
    print(
        f"reads: {len(times):,} in {READ_SECONDS} s, {np.sum(statuses != 200)} errors, "
        f"{format_percentiles(times)}; {np.mean(times <= 100):.1%} within 100 ms; "
        f"the job was still {server.get('jobs/' + job['id'])['state']}"
    )
    children, start = psutil.Process(server.process.pid).children(), time.perf_counter()
    server.post(f"jobs/{job['id']}/cancel")
    psutil.wait_procs(children)
    print(f"reads: cancelling ended the job's process in {time.perf_counter() - start:.2f} s")


def send_files(server, path, files):
    """Stream an upload. `files` holds each name's blocks of bytes."""

    def generate_body():
        for name, blocks in files.items():
            part = f'Content-Disposition: form-data; name="files"; filename="{name}"'
            yield f"--b\r\n{part}\r\n\r\n".encode()
            yield from blocks
            yield b"\r\n"
        yield b"--b--\r\n"

    headers = {
        "Authorization": f"Bearer {server.token}",
        "Content-Type": "multipart/form-data; boundary=b",
        "Content-Length": str(sum(map(len, generate_body()))),
    }
    connection = open_connection(server)
    connection.request("POST", f"/api/{path}", generate_body(), headers)
    return json.load(connection.getresponse())


def measure_upload(server, _options):
    blocks = [random.Random(0).randbytes(10**6)] * (UPLOAD_BYTES // 10**6)
    project, process = create_project(server), psutil.Process(server.process.pid)
    memory, done = [process.memory_info().rss], threading.Event()

    def sample_memory():
        while not done.wait(0.02):
            memory.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    start = time.perf_counter()
    stored = send_files(server, f"{project}/models", {"big.onnx": blocks})["size"]
    done.set()
    print(
        f"upload: {stored / 1e9:.1f} GB stored in {time.perf_counter() - start:.1f} s; the "
        f"server's memory rose by {(max(memory) - memory[0]) / 1e6:.0f} MB"
    )


def measure_huge_model(server, _options):
    width, builder = 2048, ModelBuilder("huge")
    block = (builder.rng.standard_normal((width, width), np.float32) / width**0.5).tobytes()
    blocks = []

    def add_external_tensor(name, count):
        tensor = builder.graph.initializer.add(name=name, dims=[count * width, width], data_type=1)
        tensor.data_location = tensor.EXTERNAL
        extent = {"offset": len(blocks) * len(block), "length": count * len(block)}
        for key, entry in {"location": "huge.data", **extent}.items():
            tensor.external_data.add(key=key, value=str(entry))
        blocks.extend([block] * count)
        return name

    ids = builder.add_input("ids", [1, 16], ["batch", 16], np.int64)
    value = builder.add_node("Gather", add_external_tensor("table", 116), ids)
    for index in range(24):
        value = builder.add_node(
            "Tanh",
            builder.add_node("MatMul", value, add_external_tensor(f"blocks.{index}.weight", 1)),
        )
    builder.add_output(value, ["batch", 16, width])
    project = create_project(server)
    files = {"huge.onnx": [builder.build_proto().SerializeToString()], "huge.data": blocks}
    for step, request in (
        ("upload and inspect", lambda: send_files(server, f"{project}/models", files)),
        ("profile", lambda: server.post(f"{project}/profiles")),
        ("run on two engines", lambda: server.post(f"{project}/benchmarks", {"seconds": 1})),
    ):
        start = time.perf_counter()
        server.wait(item := request())
        print(f"huge: {step}: {time.perf_counter() - start:.0f} s", flush=True)
    (model,) = server.get(f"{project}/models")
    for case in server.get(f"benchmarks/{item['id']}")["result"]["timings"]:
        outcome = case["problem"] or f"{case['latency']['median_ms']:.0f} ms"
        print(f"huge: {model['size'] / 1e9:.2f} GB on {case['engine']}: {outcome}")


def measure_many_layers(server, _options):
    builder = ModelBuilder("deep")
    value = builder.add_input("x", [1, 64], ["batch", 64])
    for index in range(1000):
        weight = builder.add_weight(f"blocks.{index}.weight", [64, 64], sparsity=0)
        value = builder.add_node("Tanh", builder.add_node("Gemm", value, weight, transB=1))
    builder.add_output(value, ["batch", 64])
    project, start = create_project(server), time.perf_counter()
    model = server.upload(
        f"{project}/models", ("deep.onnx", builder.build_proto().SerializeToString())
    )
    server.wait(model)
    print(f"layers: the import took {time.perf_counter() - start:.1f} s")
    server.wait(profile := server.post(f"{project}/profiles"))
    plan = server.post(f"{project}/plans", {"sparsity": 0.5})
    connection = open_connection(server)
    for name, path, body in (
        ("a plan's preview", f"{project}/plans/preview", {"sparsity": 0.7}),
        ("the curve", f"{project}/plans/curve", {"sparsity": 0.7}),
        ("the model", f"models/{model['id']}", None),
        ("one layer", f"models/{model['id']}/layer?id=blocks.7.weight", None),
        ("the profile", f"profiles/{profile['id']}", None),
        ("the layers' curves", f"profiles/{profile['id']}/curves", None),
        ("the plan", f"plans/{plan['id']}", None),
        ("the recipe's preview", f"plans/{plan['id']}/recipe/preview", {"parameter_names": {}}),
    ):
        times, statuses = zip(
            *(time_request(server, connection, path, body) for _ in range(20)), strict=True
        )
        assert set(statuses) == {200}, (path, statuses)
        print(f"layers: {name}: {format_percentiles(times)}")


def measure_jobs(server, options):
    """Each request follows a pause, as a user's would, in which the server can go idle."""
    model_file = options.model or make_model_file()
    sample_file = options.data or make_samples_file()
    project = create_project(server)
    one_engine = {"seconds": 0.05, "engines": ["onnxruntime"]}
    print(f"{'Job':24} {'Request':>9} {'To its end':>11}")
    for name, send_request in (
        ("first upload", lambda: server.upload(f"{project}/models", model_file)),
        ("second upload", lambda: server.upload(f"{project}/models", model_file)),
        ("samples", lambda: server.upload(f"{project}/datasets", sample_file)),
        ("benchmark", lambda: server.post(f"{project}/benchmarks", one_engine)),
        ("check", lambda: server.post(f"{project}/checks")),
    ):
        start = time.perf_counter()
        item = send_request()
        request_seconds = time.perf_counter() - start
        server.wait(item)
        print(
            f"{name:24} {request_seconds:7.2f} s {time.perf_counter() - start:9.2f} s", flush=True
        )
        time.sleep(options.pause)


PARTS = {
    "jobs": measure_jobs,
    "reads": measure_reads,
    "upload": measure_upload,
    "layers": measure_many_layers,
    "huge": measure_huge_model,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--pause", type=float, default=2.5, help="Seconds between jobs.")
    options = parser.parse_args()
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as directory, run_server(Path(directory)) as server:
            PARTS[part](server, options)


if __name__ == "__main__":
    main()
