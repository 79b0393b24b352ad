"""Inject faults into ResNet-50, and test that `billhook compare` and `billhook reduce` find them.

python -m benchmarks.fault_injection [MODEL.onnx]    (default: ResNet-50, exported on first use)
"""

import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import run_command
from benchmarks.models import get_model_path
from billhook.graph.editing import with_weights
from billhook.graph.layers import find_layers, read_weight
from billhook.graph.loading import load_model
from billhook.graph.rewriter import GraphRewriter
from billhook.graph.saving import save_model

# The user's command: it runs the model on the saved inputs, and rejects the injected operator.
USER_SCRIPT = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
sys.exit(b"Softsign" in open(sys.argv[1], "rb").read())
"""


def scale_slightly(weight: np.ndarray) -> None:
    weight *= 1.01


def zero_largest_channel(weight: np.ndarray) -> None:
    weight[abs(weight).reshape(len(weight), -1).sum(axis=1).argmax()] = 0


def negate_largest_weight(weight: np.ndarray) -> None:
    weight.flat[abs(weight).argmax()] *= -1


def locate_weight_faults(original_path: Path, directory: Path) -> None:
    model = load_model(original_path)
    layers = find_layers(model)
    faults = (scale_slightly, zero_largest_channel, negate_largest_weight)
    indexes = np.random.default_rng(0).choice(len(layers), len(faults), replace=False)
    for inject_fault, index in zip(faults, indexes, strict=True):
        name = layers[index].id
        weight = read_weight(model, name).copy()
        inject_fault(weight)
        [faulty_path] = save_model(with_weights(model, {name: weight}), directory / "faulty.onnx")
        run = run_command("compare", original_path, faulty_path, "--json")
        result = run.json
        diverging_layer = (result["first_divergence"] or {}).get("layer")
        error = max(row["relative_error"] for row in result["layers"] if row["layer"] == name)
        print(
            f"{inject_fault.__name__} in {name} (layer {index + 1}, relative error {error:.1g}):\n"
            f"  first divergence {diverging_layer}, changed weights {result['changed_weights']}, "
            f"status {run.status}, {run.seconds:.1f} s"
        )


def reduce_to_injected_node(original_path: Path, directory: Path) -> None:
    model = load_model(original_path)
    consumer = model.graph[len(model.graph) * 3 // 5]
    rewriter = GraphRewriter(model)
    injected = rewriter.insert_node("Softsign", [consumer.inputs[0]], "injected", consumer)
    rewriter.replace_input(consumer, 0, injected)
    [faulty_path] = save_model(model, directory / "injected.onnx")
    command = shlex.join([sys.executable, "-c", USER_SCRIPT, "{model}", "{inputs}"])
    output_path = directory / "minimal.onnx"
    run = run_command("reduce", faulty_path, "--out", output_path, "--command", command, "--json")
    result = run.json
    print(
        f"reduce: {result['nodes_before']} nodes to {result['nodes']} {result['node_names']}, "
        f"{result['tests']} tests, {run.seconds:.1f} s"
    )


def main() -> None:
    original_path = Path(sys.argv[1]) if sys.argv[1:] else get_model_path("resnet50")
    with tempfile.TemporaryDirectory() as directory:
        locate_weight_faults(original_path, Path(directory))
        reduce_to_injected_node(original_path, Path(directory))


if __name__ == "__main__":
    main()
