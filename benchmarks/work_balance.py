"""How evenly each step's work units divide among many threads. It counts, so any machine will do.

python -m benchmarks.work_balance [MODEL...] [--threads N] [--verbose]

A step's balance is its mean work per thread over the most that any thread gets, when each unit goes
to the least loaded thread. A unit's work is its number of results. A large step takes at least 0.5%
of the time on one thread.
"""

import argparse
import functools
import heapq
import statistics
from unittest import mock

import numpy as np

from benchmarks.pruned import get_inputs_file, get_pruned_file
from billhook.compiler import pipeline
from billhook.compiler.schedule.steps import KernelStep, Step, get_partition_bounds
from billhook.graph.loading import load_model
from billhook.runtime import Context, MultiModelEngine

LARGE_STEP_FRACTION = 0.005


def compute_balance(step: Step | KernelStep, thread_count: int) -> float:
    """Return 1 for a step that keeps `thread_count` threads equally busy."""
    sizes = np.ones(step.unit_count)
    if isinstance(step, Step):
        extents = [np.diff(get_partition_bounds(axis)) for axis in step.axes]
        sizes = functools.reduce(np.multiply.outer, extents).ravel()
    loads = [0.0] * thread_count
    for size in sizes:
        heapq.heapreplace(loads, loads[0] + size)
    return statistics.fmean(loads) / max(loads)


def print_balance(name: str, sparsity: float, thread_count: int, is_verbose: bool) -> None:
    """Compile for `thread_count` threads, and time the steps on one."""
    feed = dict(np.load(get_inputs_file(name)))
    context = Context(1, 1)
    with (
        mock.patch.object(context, "cores_per_stream", thread_count),
        mock.patch.object(pipeline, "build_image", wraps=pipeline.build_image) as build_image,
    ):
        model = load_model(get_pruned_file(name, sparsity))
        shapes = {input_name: array.shape for input_name, array in feed.items()}
        engine = MultiModelEngine(model, None, context, shapes)
    steps = build_image.call_args.args[0].steps
    seconds = np.array([min(step.seconds) for step in engine.profile(feed, 2)])
    balances = np.array([compute_balance(step, thread_count) for step in steps])
    is_large = seconds >= LARGE_STEP_FRACTION * seconds.sum()
    speedup = thread_count * seconds.sum() / (seconds / balances).sum()
    print(
        f"| {name} | {sparsity:.0%} | {is_large.sum()} | {balances[is_large].min():.2f} "
        f"| {np.median(balances[is_large]):.2f} | {speedup:.1f} |"
    )
    for index in np.flatnonzero(is_large & (balances < 0.9) & is_verbose):
        step = steps[index]
        axes = [(axis.extent, axis.partition_count) for axis in getattr(step, "axes", ())]
        print(f"  {step.metadata.kernel} {axes} {step.unit_count} units: {balances[index]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "distilbert", "bert"])
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--verbose", action="store_true", help="list the uneven large steps")
    options = parser.parse_args()
    print("| Model | Sparsity | Large steps | Worst balance | Median | Bound on the speed-up |")
    print("|---|---|---|---|---|---|")
    for name in options.models:
        for sparsity in (0, 0.7):
            print_balance(name, sparsity, options.threads, options.verbose)


if __name__ == "__main__":
    main()
