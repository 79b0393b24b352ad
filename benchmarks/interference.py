"""Checks the speed-ups that `billhook optimize` reports while a busy process starts and stops.

    python -m benchmarks.interference [--runs 10]

Each run on the demo must report no speed-up, or one within 15% of what the same result has on the
quiet machine afterwards. The table also compares it with a whole run on the quiet machine, which
may have chosen another plan.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

from benchmarks.commands import run_command
from billhook import demo, documents
from billhook.graph.loading import load_model
from billhook.optimizing.measurement import ModelEvaluator
from billhook.schemas.report import Measurement, Report

TOLERANCE = 0.15
PERIOD_SECONDS = (0.2, 3.0)


def toggle_load(seed: int) -> None:
    """Keep one core busy and idle in turn, for random periods, until terminated."""
    generator = random.Random(seed)
    while True:
        deadline = time.monotonic() + generator.uniform(*PERIOD_SECONDS)
        while time.monotonic() < deadline:
            pass
        time.sleep(generator.uniform(*PERIOD_SECONDS))


def optimize_demo(directory: Path) -> Measurement:
    """Optimize the demo for the default goal."""
    run_command("optimize", demo.MODEL_PATH, "--data", demo.SAMPLES_PATH, "--out", directory)
    return documents.read(Report, directory / "report.json").measured


def measure_quiet_speedup(directory: Path, measured: Measurement) -> float:
    """Return the median of five more timings of the result in `directory`."""
    original = load_model(demo.MODEL_PATH)
    evaluator = ModelEvaluator(original, measured.runtime, measured.shapes, measured.cores)
    loaded = evaluator.load(load_model(directory / "model.onnx"))
    latencies = [evaluator.compare_latency(loaded) for _ in range(5)]
    return sorted(latency.original_ms / latency.ms for latency in latencies)[2]


def main() -> None:
    """Print one row for each run, and fail if a reported speed-up is wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    run_count, wrong_count = parser.parse_args().runs, 0
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        quiet_speedup = optimize_demo(directory).speedup
        if quiet_speedup is None:
            raise SystemExit("The machine is busy: the quiet run reported no speed-up.")
        print(f"Quiet run: {quiet_speedup:.2f}")
        print("Run  Reported  Same model, quiet  Error  From the quiet run")
        for seed in range(run_count):
            load = multiprocessing.get_context("spawn").Process(target=toggle_load, args=(seed,))
            load.start()
            try:
                measured = optimize_demo(directory)
            finally:
                load.terminate()
                load.join()
            if measured.speedup is None:
                print(f"{seed:3}      none  ({measured.timing_problem})", flush=True)
                continue
            expected = measure_quiet_speedup(directory, measured)
            error = measured.speedup / expected - 1
            wrong_count += abs(error) > TOLERANCE
            print(
                f"{seed:3}  {measured.speedup:8.2f}  {expected:17.2f}  {error:+5.0%}  "
                f"{measured.speedup / quiet_speedup - 1:+18.0%}",
                flush=True,
            )
    if wrong_count:
        raise SystemExit(f"{wrong_count} of {run_count} runs reported a wrong speed-up.")


if __name__ == "__main__":
    main()
