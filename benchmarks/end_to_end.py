"""Runs `billhook optimize` for each goal, and compares the result with the fastest int8 baseline.

    python -m benchmarks.end_to_end [CASE]... [--seed N]... [--no-baselines]

The baselines need the packages openvino and nncf. A case with `matches_baseline` states its goal
as the fastest baseline's drop on the validation samples plus 1 point.
"""

import argparse
import csv
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.commands import run_command
from benchmarks.int8_baselines import build_baselines
from benchmarks.interleaved import Contender, InterleavedTimer
from benchmarks.models import WORK_DIRECTORY, get_cached_file, get_model_path, get_samples_path
from billhook import demo, documents
from billhook.evaluation.metric_inference import choose_metrics
from billhook.evaluation.quality import Baseline
from billhook.evaluation.runners import open_runner
from billhook.export.model_source import resolve_model
from billhook.graph.inputs import generate_random_inputs, resolve_shapes
from billhook.graph.loading import load_model
from billhook.hardware import count_available_cores
from billhook.samples.loading import open_dataset
from billhook.samples.splits import split_samples
from billhook.schemas.quality import Quality
from billhook.schemas.report import Report

TOKEN_COUNT = 128
ROUND_COUNT = 10
DOCUMENTS_PER_QUERY = 16
REPOSITORIES = {
    "minilm": "hf://sentence-transformers/all-MiniLM-L6-v2",
    "reranker": "hf://cross-encoder/ms-marco-MiniLM-L6-v2",
}
TEXT_MODELS = ("distilbert", *REPOSITORIES)


@dataclass(frozen=True)
class Case:
    """A model, and the options of `billhook optimize` beside the samples and the shape."""

    model: str
    options: str = ""
    matches_baseline: bool = False


CASES = {
    "demo": Case("demo"),
    "distilbert": Case("distilbert"),
    "distilbert-onnxruntime": Case("distilbert", "--runtime onnxruntime"),
    "resnet50": Case("resnet50", "--max-drop 2"),
    "resnet50-speedup": Case("resnet50", "--speedup 2 --no-int8"),
    "minilm": Case("minilm", matches_baseline=True),
    "reranker": Case("reranker", matches_baseline=True),
    "mobilenetv3": Case("mobilenetv3", matches_baseline=True),
    "mobilenetv3-int8": Case("mobilenetv3", "--int8 --sparsity 0"),
    "mobilenetv3-int8-onnxruntime": Case(
        "mobilenetv3", "--int8 --sparsity 0 --runtime onnxruntime"
    ),
}


def get_result_directory(case_name: str, seed: int = 0) -> Path:
    """Return the output directory of a case."""
    return WORK_DIRECTORY / "end_to_end" / f"{case_name}-{seed}"


def get_files(name: str) -> tuple[Path, list[Path]]:
    """Return the model `name`, and its calibration samples followed by any test samples."""
    splits = ("calibration", "evaluation")
    if name == "demo":
        return demo.MODEL_PATH, [demo.SAMPLES_PATH]
    if name in REPOSITORIES:
        return resolve_model(REPOSITORIES[name]), [get_text_file(name, x) for x in splits]
    samples_name = "distilbert" if name == "distilbert" else "resnet50"
    return get_model_path(name), [get_samples_path(samples_name, split) for split in splits]


def get_text_file(name: str, split: str) -> Path:
    """Return the SST-2 sentences without labels. For the reranker, each query is the start of a
    sentence, and its documents are that sentence and the next ones.
    """

    def write_rows(path: Path) -> None:
        source = Path(os.environ["BILLHOOK_BENCHMARK_DATA"], "sst2", f"{split}.tsv")
        texts = [line.split("\t")[0] for line in source.read_text("utf-8").splitlines()[1:]]
        rows = [["text"], *([text] for text in texts)]
        if name == "reranker":
            queries = (texts[i - i % DOCUMENTS_PER_QUERY].split()[:6] for i in range(len(texts)))
            rows = [["query", "document"], *zip(map(" ".join, queries), texts, strict=True)]
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows(rows)

    return get_cached_file(f"end_to_end/{name}_{split}.csv", write_rows)


class BaselineComparison:
    """The fastest int8 baseline of one model, and the interleaved timing of results against it."""

    def __init__(self, name: str) -> None:
        path, sample_paths = get_files(name)
        model, directory = load_model(path), WORK_DIRECTORY / "end_to_end" / f"{name}-baselines"
        splits = split_samples(
            *(open_dataset(x, model, nearby=[path.parent]) for x in sample_paths)
        )
        shapes = resolve_shapes(
            model, {"input_ids": (1, TOKEN_COUNT)} if name in TEXT_MODELS else {}
        )
        self._baselines = build_baselines(model, splits.calibration, shapes, directory)
        self._inputs_path = directory / "inputs.npz"
        np.savez(self._inputs_path, **generate_random_inputs(model, shapes))
        ms = self.time_with_baselines({})
        self.fastest = min(ms, key=ms.__getitem__)
        run = open_runner(model, "onnxruntime")
        metrics = choose_metrics(model, splits.calibration, run)
        self.validation_quality, self.test_quality = (
            Baseline(run, samples, metrics).compare(self._baselines[self.fastest].run)
            for samples in (splits.validation, splits.test)
        )

    def time_with_baselines(self, others: dict[str, Contender]) -> dict[str, float]:
        """Return the median milliseconds of the baselines and of `others`, by label."""
        contenders = {label: baseline.contender for label, baseline in self._baselines.items()}
        with InterleavedTimer(count_available_cores(), ROUND_COUNT) as timer:
            return timer.time_contenders(contenders | others, self._inputs_path)


get_comparison = cache(BaselineComparison)


def run_case(case_name: str, seed: int = 0, compares: bool = True) -> None:
    """Optimize one case in a subprocess, and print its measurements."""
    case, directory = CASES[case_name], get_result_directory(case_name, seed)
    path, (data, *test_data) = get_files(case.model)
    options = [*case.options.split(), "--seed", seed, "--data", data]
    options += ["--eval-data", *test_data] if test_data else []
    options += ["--shape", f"input_ids=1,{TOKEN_COUNT}"] if case.model in TEXT_MODELS else []
    comparison = get_comparison(case.model) if compares or case.matches_baseline else None
    if comparison and case.matches_baseline:
        max_drop = round(max(comparison.validation_quality.deciding_drop.value, 0) + 1, 1)
        options += ["--max-drop", max_drop]
    finished = run_command("optimize", path, "--out", directory, *options)
    if finished.status not in (0, 3):
        raise SystemExit(f"{case_name}: billhook optimize exited with {finished.status}.")
    report = documents.read(Report, directory / "report.json")
    measured, predicted = report.measured, report.plan.predicted
    print(f"\n{case_name}, seed {seed}, {report.plan.goal}: {report.verdict}, {report.delivered}")
    print(f"  run        {finished.seconds:.0f} s, {finished.peak_megabytes / 1000:.1f} GB")
    print(f"  sparsity   {measured.sparsity:.1%}")
    speedup = "unreliable" if measured.speedup is None else f"{measured.speedup:.2f}"
    print(f"  latency    {measured.latency_ms:.3g} ms; speed-up over float ONNX Runtime {speedup}")
    print(f"  quality    {describe_quality(measured.quality)}")
    if predicted and predicted.drop is not None:
        print(f"  predicted  {predicted.latency_ms:.3g} ms, drop {predicted.drop:.2f}")
    for trial in report.trials:
        print(f"  {trial}")
    if comparison:
        result = Contender(measured.runtime, directory / "model.onnx", tolerance=None)
        ms = comparison.time_with_baselines({"result": result})
        result_ms = ms.pop("result")
        for label, baseline_ms in ms.items():
            print(f"  {label}: {baseline_ms:.3g} ms; the result is {baseline_ms / result_ms:.2f}x")
        print(f"  {comparison.fastest}: {describe_quality(comparison.test_quality)}")
    print(end="", flush=True)


def describe_quality(quality: Quality) -> str:
    """Return the counted drop, its low-variance estimate, the agreement and the loss."""
    return (
        f"{quality.measure_name} {quality.changed.value:.1f} from {quality.original.value:.1f}; "
        f"drop {quality.drop}; estimated {quality.deciding_drop}; "
        f"agreement {quality.agreement:.1f}; loss {quality.loss:.3g}"
    )


def main() -> None:
    """Run the cases that the command line names, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE")
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--no-baselines", action="store_true")
    arguments = parser.parse_args()
    for case_name in arguments.cases or CASES:
        for seed in arguments.seed or [0]:
            run_case(case_name, seed, not arguments.no_baselines and case_name != "demo")


if __name__ == "__main__":
    main()
