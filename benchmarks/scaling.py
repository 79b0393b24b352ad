"""Measures how the time and memory of `optimize` grow with ten times the layers or samples.

python -m benchmarks.scaling
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from billhook.optimizing.optimize import optimize
from billhook.planning.goal import Goal
from billhook.planning.target import OptimizationTarget
from billhook.samples.loading import open_dataset
from billhook.samples.splits import split_samples
from tests.models.builder import ModelBuilder

WIDTH, TOKENS = 64, 64
MEMORY_BYTES = 32 * 2**20


def build_residual_stack(layer_count: int) -> ModelBuilder:
    """Build `layer_count` square layers, with a residual connection around each pair."""
    builder = ModelBuilder("stack")
    x = builder.add_input("x", [1, TOKENS, WIDTH], ["batch", TOKENS, WIDTH])
    for index in range(layer_count // 2):
        up, down = (
            builder.add_constant(
                builder.rng.normal(0, 0.5 / WIDTH**0.5, (WIDTH, WIDTH)), name=f"{name}{index}"
            )
            for name in ("up", "down")
        )
        x = builder.add_node(
            "Add",
            x,
            builder.add_node(
                "MatMul", builder.add_node("Tanh", builder.add_node("MatMul", x, up)), down
            ),
        )
    builder.add_output(
        builder.add_node("ReduceMean", x, axes=[1], keepdims=0, out="embedding"), ["batch", WIDTH]
    )
    return builder


def measure_optimize(layer_count: int, samples: Path) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of one optimization."""
    model = build_residual_stack(layer_count).load()
    start = time.perf_counter()
    splits = split_samples(open_dataset(samples, model))
    optimize(model, Goal("sparsity", 0.6), splits, OptimizationTarget(), memory_bytes=MEMORY_BYTES)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def write_samples(path: Path, count: int) -> None:
    """Write `count` random samples to `path`."""
    np.savez(path, x=np.random.default_rng(0).standard_normal((count, TOKENS, WIDTH), np.float32))


def main() -> None:
    """Print each case, and the ratio within each pair."""
    pairs = {"layers": [(100, 64), (1000, 64)], "samples": [(20, 2000), (20, 20_000)]}
    # Each case has its own process, and thus its own peak memory.
    pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as directory, pool:
        path = Path(directory, "samples.npz")
        for quantity, cases in pairs.items():
            times = []
            for layer_count, count in cases:
                pool.apply(write_samples, (path, count))
                seconds, megabytes = pool.apply(measure_optimize, (layer_count, path))
                times.append(seconds)
                print(f"{layer_count} layers, {count} samples: {seconds:.1f} s, {megabytes:.0f} MB")
            print(f"Ten times the {quantity}: {times[1] / times[0]:.1f} times the time", flush=True)


if __name__ == "__main__":
    main()
