"""Pretrained models, from their names to a result under the default goal, each drop confirmed.

python -m benchmarks.tasks SENTENCES.tsv IMAGE_DIRECTORY WORK_DIRECTORY [CASE...]

The table has a column `sentence`. This needs billhook[export], and for the OCR case the rapidocr
wheel (`pip install --no-deps rapidocr`). The confirmation uses samples that Billhook never saw.
"""

import argparse
import csv
import importlib.metadata
import json
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import task_confirmation as confirmation
from benchmarks import task_samples
from benchmarks.commands import BILLHOOK
from billhook.export.model_source import resolve_model


@dataclass(frozen=True)
class Case:
    """`model` is a Hugging Face name, or None for the recognizer in the rapidocr wheel."""

    model: str | None
    sample_count: int
    write_samples: Callable[[Sequence[str], Path], None]
    confirm: Callable[[confirmation.Models, Path, confirmation.Report], float]
    options: tuple[str, ...] = ()


CASES = {
    "reranker": Case(
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        480,
        task_samples.write_queries,
        confirmation.confirm_reranking,
    ),
    "embedder": Case(
        "sentence-transformers/all-MiniLM-L6-v2",
        480,
        task_samples.write_sentences,
        confirmation.confirm_embedding,
    ),
    "ocr": Case(
        None, 160, task_samples.write_text_lines, confirmation.confirm_ocr, ("--preprocess", "ocr")
    ),
    "language_model": Case(
        "distilbert/distilgpt2",
        320,
        task_samples.write_sentences,
        confirmation.confirm_language_model,
    ),
    "ner": Case(
        "dslim/bert-base-NER",
        320,
        task_samples.write_entity_sentences,
        confirmation.confirm_entities,
    ),
    "detector": Case(
        "facebook/detr-resnet-50",
        100,
        task_samples.copy_images,
        confirmation.confirm_detection,
        ("--resize", str(confirmation.DETR_SIDE)),
    ),
}


def locate_recognizer() -> Path:
    """Return the PP-OCR recognizer that the rapidocr wheel ships."""
    files = importlib.metadata.files("rapidocr") or []
    return Path(next(x for x in files if x.suffix == ".onnx" and "_rec" in x.name).locate())


def run_case(name: str, items: Sequence[str], arguments: argparse.Namespace) -> str:
    """Optimize the model of case `name` on some `items`, and return its row of the table."""
    case, directory = CASES[name], arguments.work_directory / name
    count = arguments.samples or case.sample_count
    for part, selected in (("samples", items[:count]), ("unseen", items[count : 2 * count])):
        (directory / part).mkdir(parents=True)
        case.write_samples(selected, directory / part)
    source = f"hf://{case.model}" if case.model else locate_recognizer()
    if arguments.exports and case.model:
        source = arguments.exports / case.model.partition("/")[2] / "model.onnx"
    original, start = resolve_model(str(source)), time.perf_counter()
    options = [
        *case.options,
        *(["--time-budget", arguments.time_budget] if arguments.time_budget else []),
    ]
    command = [
        BILLHOOK,
        "optimize",
        source,
        "--data",
        directory / "samples",
        "--out",
        directory / "result",
    ]
    with (directory / "log.txt").open("w") as log:
        status = subprocess.run(
            [*command, *options], stdout=log, stderr=log, check=False
        ).returncode
    seconds, report_path = time.perf_counter() - start, directory / "result" / "report.json"
    if not report_path.exists():
        return f"| {name} | exit status {status}: see {directory / 'log.txt'} |"
    report = json.loads(report_path.read_text())
    measured = report["measured"]
    quality = measured["onnxruntime_quality"] or measured["quality"]
    drop = quality["drop"]
    confirmed = case.confirm(
        (original, directory / "result" / "model.onnx"), directory / "unseen", quality
    )
    speedup = f"{measured['speedup']:.2f}" if measured["speedup"] else "unreliable"
    is_within = drop["low"] - 1e-6 <= confirmed <= drop["high"] + 1e-6
    return (
        f"| {name} | {quality['task']} | {quality['measure']} | {report['verdict']} "
        f"| {report['delivered']} "
        f"| {speedup} | {measured['quality']['drop']['value']:.2f} "
        f"| {drop['value']:.2f} ({drop['low']:.2f} to {drop['high']:.2f}) | {confirmed:.2f} "
        f"| {'yes' if is_within else 'no'} | {seconds:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--samples", type=int, help="the sample count of every case")
    parser.add_argument("--time-budget", metavar="MINUTES")
    parser.add_argument("--exports", type=Path, help="reuse the exports in EXPORTS/REPOSITORY_NAME")
    arguments = parser.parse_args()
    with arguments.sentences.open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        sentences = list(dict.fromkeys(row["sentence"].strip() for row in rows))
    images = sorted(map(str, arguments.images.glob("*.jpg")))
    print(
        "| Case | Task | Measure | Goal | Delivered | Speed-up | Drop | Drop in ONNX Runtime (95%) "
        f"| Confirmed | Within | Seconds |\n{'|---' * 11}|"
    )
    for name in arguments.cases or CASES:
        print(run_case(name, images if name == "detector" else sentences, arguments), flush=True)


if __name__ == "__main__":
    main()
