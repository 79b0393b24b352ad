"""Coverage and width of the drop's 95% interval, in random draws from a labelled set.

python -m benchmarks.drop_coverage EVALUATION.npz ORIGINAL CHANGED...

A model is an ONNX classifier, or a .npy file of its logits on the samples, in their order.
"""

import argparse
from pathlib import Path

import numpy as np

from billhook.arrays import Array
from billhook.evaluation.confidence_intervals import compute_drop_interval
from billhook.evaluation.drop_estimation import estimate_accuracy_drop
from billhook.graph.loading import load_model
from billhook.graph.ort_session import make_session_runner, open_session
from billhook.samples.loading import open_dataset
from billhook.schemas.quality import Interval


def compute_logits(path: Path, samples_path: Path) -> Array:
    """Return the [samples, classes] logits of the model, or in the .npy file, at `path`."""
    if path.suffix == ".npy":
        return np.load(path).astype(float)
    model = load_model(path)
    run, rows = make_session_runner(open_session(model)), {}
    for batch in open_dataset(samples_path, model).batches(8):
        rows |= zip((x.index for x in batch.contexts), run(batch.inputs)[0], strict=False)
    return np.array([rows[index] for index in range(len(rows))], float)


def compute_intervals(original: Array, changed: Array, labels: Array) -> tuple[Interval, Interval]:
    """Return the counted drop, and the drop that decides a goal."""
    counted = compute_drop_interval(*(1.0 * (x.argmax(1) == labels) for x in (original, changed)))
    return counted, estimate_accuracy_drop(original, changed, labels) or counted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("original", type=Path)
    parser.add_argument("changed", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--size", type=int, default=300)
    arguments = parser.parse_args()
    labels = np.load(arguments.samples)["labels"]
    original = compute_logits(arguments.original, arguments.samples)
    print(
        "| Model | Agreement | Whole set: counted, estimated | Interval | Mean width "
        "| Covers counted | Covers estimated |\n|---|---|---|---|---|---|---|"
    )
    for path in arguments.changed:
        changed, generator = compute_logits(path, arguments.samples), np.random.default_rng(0)
        whole = [interval.value for interval in compute_intervals(original, changed, labels)]
        draws = [
            generator.permutation(len(labels))[: arguments.size] for _ in range(arguments.draws)
        ]
        results = [compute_intervals(original[x], changed[x], labels[x]) for x in draws]
        agreement = np.mean(original.argmax(1) == changed.argmax(1))
        for name, intervals in zip(
            ("counted", "estimated"), zip(*results, strict=True), strict=True
        ):
            width = np.mean([x.high - x.low for x in intervals])
            coverages = (np.mean([x.low <= value <= x.high for x in intervals]) for value in whole)
            print(
                f"| {path.stem} | {agreement:.1%} | {whole[0]:.2f}, {whole[1]:.2f} | {name} "
                f"| {width:.2f} | {' | '.join(f'{x:.1%}' for x in coverages)} |"
            )


if __name__ == "__main__":
    main()
