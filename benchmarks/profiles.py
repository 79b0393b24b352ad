"""Measures the time that the profiles and the planner take, and their accuracy on ResNet-50.

    python -m benchmarks.profiles [planning] [speed] [loss] [ranking] [uniform]

`ranking` and `uniform` evaluate the result of `python -m benchmarks.end_to_end resnet50-speedup`.
"""

import sys
import timeit
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir
from scipy.stats import spearmanr

from benchmarks import end_to_end
from billhook import documents
from billhook.compression.calibration.resources import open_compute_resources
from billhook.compression.capabilities import find_capabilities
from billhook.compression.editor import WeightEditor
from billhook.graph.loading import load_model
from billhook.optimizing.measurement import ModelEvaluator
from billhook.optimizing.optimize import optimize
from billhook.planning.goal import Goal
from billhook.planning.plan import LayerPlan, Plan
from billhook.planning.planner import make_plan
from billhook.planning.profiles import LossProfile
from billhook.planning.target import OptimizationTarget
from billhook.profiling.loss import create_compressor, profile_loss
from billhook.profiling.magnitude_proxy import MagnitudePruner
from billhook.profiling.probe_selection import select_probe_samples
from billhook.profiling.probes import Prober
from billhook.profiling.speed import profile_speed
from billhook.samples.loading import open_dataset
from billhook.samples.spill_cache import DEFAULT_MEMORY_BYTES
from billhook.samples.splits import DatasetSplits, split_samples
from billhook.schemas.report import Report
from tests.planning.profiles import make_synthetic_profiles

CASE = "resnet50-speedup"
RANKED_SPARSITY = 0.7
BRUTE_FORCE_SAMPLES = 128


def load_resnet() -> tuple[ir.Model, DatasetSplits]:
    """Return ResNet-50 and its sample splits."""
    path, sample_paths = end_to_end.get_files("resnet50")
    model = load_model(path)
    return model, split_samples(*(open_dataset(x, model) for x in sample_paths))


def read_result[T](document_class: type[T], name: str) -> T:
    """Return a document that `CASE` wrote, and run that case if it has not run."""
    path = end_to_end.get_result_directory(CASE) / name
    if not path.exists():
        end_to_end.run_case(CASE, compares=False)
    return documents.read(document_class, path)


def time_planning() -> None:
    """Time the planner on synthetic profiles."""
    profiles = make_synthetic_profiles(1000)
    for goal in (Goal("sparsity", 0.8), Goal("speedup", 2), Goal()):
        seconds = timeit.repeat(partial(make_plan, goal, *profiles), repeat=9, number=1)
        print(f"Planning 1,000 layers for {goal}: {1000 * np.median(seconds):.0f} ms")


def time_speed_profile() -> None:
    """Time the default speed profile."""
    profile = partial(profile_speed, load_resnet()[0], OptimizationTarget())
    print(f"Speed profile: {timeit.timeit(profile, number=1):.1f} s")


def time_loss_profile() -> None:
    """Time the default loss profile."""
    model, splits = load_resnet()
    profile = partial(profile_loss, model, splits.calibration, OptimizationTarget())
    print(f"Loss profile: {timeit.timeit(profile, number=1):.1f} s")


def check_ranking() -> None:
    """Compare the loss profile with brute force: prune each layer alone, and run test images."""
    model, splits = load_resnet()
    capabilities = find_capabilities(model, "unstructured", False, {})
    selection, measured = select_probe_samples(model, splits.calibration), []
    test = replace(selection, probe=splits.test.subset(BRUTE_FORCE_SAMPLES), probe_weight=1.0)
    with open_compute_resources(DEFAULT_MEMORY_BYTES) as resources:
        compressor = create_compressor(
            capabilities, splits.calibration, selection, resources, "billhook"
        )
        compressor.collect_statistics(layer.id for layer in capabilities.layers)
        prober = Prober(model, test, resources)
        for layer in capabilities.layers:
            pruned = compressor.stitch(Plan((LayerPlan(layer.id, RANKED_SPARSITY),)))
            measured.append(prober.measure_loss([layer], WeightEditor(pruned)))
    layers = read_result(LossProfile, "loss.json").layers
    predicted = [layer.losses[layer.sparsities.index(RANKED_SPARSITY)] for layer in layers]
    print(f"Spearman with brute force: {spearmanr(predicted, measured).statistic:.3f}")
    print(f"Profile over brute force: {np.median(np.divide(predicted, measured)):.2f} (median)")


def compare_with_uniform() -> None:
    """Compare the plan with one sparsity in all layers but the first and last, at equal speed."""
    model, splits = load_resnet()
    planned = read_result(Report, "report.json").measured
    evaluator = ModelEvaluator(model, planned.runtime, planned.shapes, planned.cores)
    capabilities = find_capabilities(model, "unstructured", False, planned.shapes)
    first, *middle, last = (LayerPlan(layer.id, 0.0) for layer in capabilities.layers)
    low, high = 0.2, 0.98
    for _ in range(6):
        level = (low + high) / 2
        plan = Plan((first, *(replace(layer, sparsity=level) for layer in middle), last))
        proxy = MagnitudePruner(capabilities).prune(plan.layers)
        latency = evaluator.compare_latency(evaluator.load(proxy))
        is_too_slow = latency.original_ms / latency.ms < planned.speedup
        low, high = (level, high) if is_too_slow else (low, level)
    result = optimize(model, Goal("sparsity", 0), splits, OptimizationTarget(), plan=plan)
    for name, measured in [
        ("Planned", planned),
        (f"Uniform at {level:.0%}", result.report.measured),
    ]:
        print(f"{name}: speed-up {measured.speedup:.2f}, KL {measured.quality.loss:.3f}")


PARTS = {
    "planning": time_planning,
    "speed": time_speed_profile,
    "loss": time_loss_profile,
    "ranking": check_ranking,
    "uniform": compare_with_uniform,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
