"""Time `inspect`, `compare` and `extract` on a model larger than protobuf's 2 GB limit.

python -m benchmarks.large_model    (needs 5 GB of disk and 8 GB of memory)
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.commands import run_command
from billhook.graph.editing import with_weights
from billhook.graph.saving import save_model
from tests.models.builder import ModelBuilder

LAYER_COUNT, WIDTH = 34, 4096


def write_model(path: Path) -> int:
    net = ModelBuilder("large")
    x = net.add_input("x", [8, WIDTH])
    for layer in range(LAYER_COUNT):
        x = net.add_node(
            "Tanh", net.add_node("MatMul", x, net.add_constant([[0.0]], name=f"w{layer}"))
        )
    net.add_output(x, [8, WIDTH])
    values = np.random.default_rng(0).standard_normal(WIDTH * (WIDTH + LAYER_COUNT), np.float32)
    values *= (abs(values) > 1.3) * np.float32(1.3 / WIDTH**0.5)
    weights = {
        f"w{index}": values.reshape(-1, WIDTH)[index : index + WIDTH]
        for index in range(LAYER_COUNT)
    }
    files = save_model(with_weights(net.load(), weights), path)
    return sum(file.stat().st_size for file in files)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.onnx")
        # A child's peak memory starts at its parent's, so the parent stays small.
        with ProcessPoolExecutor(1) as pool:
            print(f"Wrote {pool.submit(write_model, path).result() / 1e9:.2f} GB")
        commands = {
            "inspect": (["--json"], lambda result: f"{result['totals']['macs']:,} MACs"),
            "compare": (
                ["--no-layers", "--runs", 1, "--json"],
                lambda result: f"the engine matches ONNX Runtime: {result['matches']}",
            ),
            "extract": (
                ["--input", "Tanh_2_out", "-o", Path(directory, "subgraph.onnx"), "--json"],
                lambda result: (
                    f"{result['size_bytes'] / 1e9:.2f} GB in {len(result['files'])} files"
                ),
            ),
        }
        for name, (options, summarize) in commands.items():
            run = run_command(name, path, *options)
            summary = summarize(run.json) if run.output else f"FAILED with status {run.status}"
            print(f"{name:8} {run.seconds:5.1f} s {run.peak_megabytes:6.0f} MB  {summary}")


if __name__ == "__main__":
    main()
