"""Samples, models and plans for the compression tests."""

import itertools

import numpy as np

from billhook.graph.layers import find_layers
from billhook.graph.ort_session import open_session
from billhook.planning.plan import LayerPlan, Plan
from billhook.samples.loading import open_dataset
from tests.models.builder import ModelBuilder


def make_dataset(model, directory, arrays):
    np.savez(directory / "samples.npz", **arrays)
    return open_dataset(directory / "samples.npz", model)


def make_random_dataset(builder, model, directory, count=24):
    """Write one file for each sample, which suits every layout of inputs."""
    (directory / "samples").mkdir()
    for seed in range(count):
        np.savez(directory / "samples" / f"{seed}.npz", **builder.generate_feed(seed=seed))
    return open_dataset(directory / "samples", model)


def generate_correlated_features(count, width, seed=0):
    """Return [count, width] features of rank width / 4 plus noise, as redundant as real ones."""
    mixing = np.random.default_rng(99).standard_normal((width // 4, width))
    rng = np.random.default_rng(seed)
    sources = rng.standard_normal((count, width // 4))
    return (sources @ mixing + 0.1 * rng.standard_normal((count, width)) + 1).astype(np.float32)


def build_mlp(*widths):
    builder = ModelBuilder("mlp")
    x = builder.add_input("x", [1, widths[0]], ["batch", widths[0]])
    for index, shape in enumerate(itertools.pairwise(widths)):
        x = builder.add_node(
            "MatMul",
            builder.add_node("Tanh", x) if index else x,
            builder.add_weight(f"fc{index}", shape, 1, 0),
        )
    builder.add_output(builder.add_node("Identity", x, out="logits"), ["batch", widths[-1]])
    return builder


def make_uniform_plan(model, sparsity, pattern="unstructured"):
    return Plan(tuple(LayerPlan(layer.id, sparsity, pattern) for layer in find_layers(model)))


def compute_output_error(model, changed, feed):
    """Return the first output's squared error, relative to its variance."""
    before, after = (next(iter(open_session(m, 1).run(feed).values())) for m in (model, changed))
    return float(np.mean((after - before) ** 2) / (before.var() + 1e-12))
