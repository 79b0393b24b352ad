"""Times compiled models in the oldest supported ONNX Runtime against the engine.

python -m benchmarks.deployment [CASE...] [--prepare] [--rounds N]

`start` compares compiled MiniLM with the original in the current ONNX Runtime: the first answer,
the memory, and new lengths. The environment with the old one needs micromamba.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.interleaved import Contender, InterleavedTimer, get_python, load_reference_output
from benchmarks.models import get_model_path
from benchmarks.pruned import get_inputs_file, get_pruned_file
from billhook.deployment.compiler import compile_to_directory
from billhook.graph.loading import load_model

CORE_COUNT = 2
INT8_TOLERANCE = 0.1
CASES = {
    "resnet50": ("resnet50", 0.7, "float"),
    "distilbert": ("distilbert", 0.7, "float"),
    "distilbert_int8": ("distilbert", 0.7, "int8"),
    "minilm": ("minilm", 0.7, "float"),
    "detector": ("detector", 0.7, "float"),
}
START_SCRIPT = """
import json, os, resource, sys, time
start = time.perf_counter()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[1])
for library in sys.argv[3:]:
    options.register_custom_ops_library(library)
session = onnxruntime.InferenceSession(sys.argv[2], options)
def time_length(length):
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    before = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - before
time_length(32)
first_seconds = time.perf_counter() - start
lengths = np.random.default_rng(0).permutation(np.arange(33, 153, 2))
new, repeated = np.sum([(time_length(n), time_length(n)) for n in lengths], axis=0)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([first_seconds, int(peak.split()[1]) / 1024, new / repeated]))
"""


def compile_beside(path: Path, is_forced: bool) -> Path:
    """Return the directory of the compiled `path`, which is built if it is missing or forced."""
    directory = Path(f"{path}.compiled")
    if is_forced or not directory.exists():
        start = time.perf_counter()
        compile_to_directory(load_model(path), directory, core_count=CORE_COUNT)
        megabytes = sum(file.stat().st_size for file in directory.iterdir()) / 1e6
        print(f"Compiled {path.name} in {time.perf_counter() - start:.1f} s: {megabytes:.0f} MB")
    return directory


def compare_start(directory: Path, round_count: int) -> None:
    """Print the medians of fresh processes, with the files in the page cache."""
    arguments = {
        "original": [get_model_path("minilm")],
        "compiled": [directory / "model.onnx", directory / "model.so"],
    }
    results = {label: [] for label in arguments}
    for _ in range(round_count):
        for label, paths in arguments.items():
            command = [sys.executable, "-c", START_SCRIPT, str(CORE_COUNT), *paths]
            results[label].append(json.loads(subprocess.check_output(command)))
    print("| MiniLM | First answer, s | Peak MB | New lengths / repeats |\n|---|---|---|---|")
    for label, rows in results.items():
        seconds, megabytes, ratio = map(statistics.median, zip(*rows, strict=True))
        print(f"| {label} | {seconds:.2f} | {megabytes:.0f} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES, "start"])
    parser.add_argument(
        "--prepare", action="store_true", help="compile again, and time nothing else"
    )
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    names = options.cases or [*CASES, "start"]
    get_python("compiled")
    with InterleavedTimer(CORE_COUNT, options.rounds) as timer:
        for name in (name for name in names if name in CASES):
            path, inputs_path = get_pruned_file(*CASES[name]), get_inputs_file(CASES[name][0])
            compile_beside(path, options.prepare)
            load_reference_output(path, inputs_path)
            if not options.prepare:
                tolerance = INT8_TOLERANCE if "int8" in name else 1e-3
                contenders = {x: Contender(x, path, tolerance) for x in ("billhook", "compiled")}
                engine_ms, compiled_ms = timer.time_contenders(contenders, inputs_path).values()
                ratio = compiled_ms / engine_ms
                print(
                    f"{name}: engine {engine_ms:.2f} ms, compiled {compiled_ms:.2f} ms, {ratio:.2f}"
                )
    if "start" in names:
        directory = compile_beside(get_model_path("minilm"), options.prepare)
        if not options.prepare:
            compare_start(directory, min(options.rounds, 3))


if __name__ == "__main__":
    main()
