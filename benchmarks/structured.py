"""Measures the drop of structured pruning in float at each speed-up in stock ONNX Runtime.

    python -m benchmarks.structured [distilbert|resnet50 [SPEEDUP]...]

The profiles are measured once for each model.
"""

import sys

from benchmarks.end_to_end import TOKEN_COUNT, describe_quality, get_files
from billhook.graph.loading import load_model
from billhook.optimizing.optimize import optimize
from billhook.planning.goal import Goal
from billhook.planning.target import OptimizationTarget
from billhook.samples.loading import open_dataset
from billhook.samples.splits import split_samples

SHAPES = {"distilbert": {"input_ids": (1, TOKEN_COUNT)}, "resnet50": {}}
SPEEDUPS = {"distilbert": [1.5], "resnet50": [1.2, 1.5, 2.0]}


def run_model(name: str, speedups: list[float]) -> None:
    """Optimize the model `name` for each of `speedups`, and print the measurements."""
    path, sample_paths = get_files(name)
    model = load_model(path)
    splits = split_samples(*(open_dataset(x, model) for x in sample_paths))
    target = OptimizationTarget(SHAPES[name], pattern="structured", int8=False)
    speed = loss = None
    for speedup in speedups:
        result = optimize(model, Goal("speedup", speedup), splits, target, speed, loss)
        speed, loss, measured = result.speed, result.loss, result.report.measured
        actual = "unreliable" if measured.speedup is None else f"{measured.speedup:.2f}"
        print(
            f"{name}, goal {speedup}: speed-up {actual}; {measured.sparsity:.1%} of the weights "
            f"removed; {result.report.seconds:.0f} s; {describe_quality(measured.quality)}",
            flush=True,
        )


if __name__ == "__main__":
    for model_name in sys.argv[1:2] or SPEEDUPS:
        run_model(model_name, [float(value) for value in sys.argv[2:]] or SPEEDUPS[model_name])
