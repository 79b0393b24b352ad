"""The real models that the benchmarks use, exported on first use into the work directory.

That is benchmarks/work, or BILLHOOK_BENCHMARK_WORK if it is set. Exporting needs PyTorch,
transformers and timm. The labelled samples are not part of this repository: set
BILLHOOK_BENCHMARK_DATA to a directory that holds

    photos/{calibration,evaluation}/    224 x 224 ImageNet images, and labels.csv (file, label)
    sst2/{calibration,evaluation}.tsv   SST-2 sentences (sentence, label), under a header line
"""

import csv
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

WORK_DIRECTORY = Path(os.environ.get("BILLHOOK_BENCHMARK_WORK") or Path(__file__).parent / "work")
SST2_REPOSITORY = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
IMAGENET_MEAN, IMAGENET_STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def get_cached_file(name: str, write_file: Callable[[Path], object]) -> Path:
    """Return the file `name` in the work directory, which `write_file` creates if it is missing."""
    path = WORK_DIRECTORY / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_stem(f"{path.stem}.partial")
        write_file(partial_path)
        partial_path.replace(path)
    return path


def get_model_path(name: str) -> Path:
    """Return the ONNX file of a key of `benchmarks.exports.EXPORTERS`."""

    def export_model(path: Path) -> None:
        from benchmarks.exports import EXPORTERS

        EXPORTERS[name](path)

    return get_cached_file(f"{name}.onnx", export_model)


def get_samples_path(name: str, split: str) -> Path:
    """Return the calibration or evaluation `split` of resnet50 or distilbert, as an .npz file."""

    def write_samples(path: Path) -> None:
        if "BILLHOOK_BENCHMARK_DATA" not in os.environ:
            raise SystemExit(__doc__)
        data_directory = Path(os.environ["BILLHOOK_BENCHMARK_DATA"])
        if name == "resnet50":
            np.savez(path, **read_images(data_directory / "photos" / split))
        else:
            np.savez(path, **read_sentences(data_directory / "sst2" / f"{split}.tsv"))

    return get_cached_file(f"{name}_{split}.npz", write_samples)


def read_images(directory: Path) -> dict[str, np.ndarray]:
    """Return the normalized images that labels.csv lists, and their labels."""
    from PIL import Image

    rows = list(csv.DictReader((directory / "labels.csv").read_text().splitlines()))
    pixels = np.stack([np.asarray(Image.open(directory / row["file"])) for row in rows])
    images = (pixels.astype(np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return {
        "input": np.ascontiguousarray(images.transpose(0, 3, 1, 2)),
        "labels": np.array([int(row["label"]) for row in rows]),
    }


def read_sentences(path: Path) -> dict[str, np.ndarray]:
    """Return the tokenized and padded sentences of a TSV file, and their labels."""
    from transformers import AutoTokenizer

    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()[1:]]
    tokens = AutoTokenizer.from_pretrained(SST2_REPOSITORY)(
        [text for text, _ in rows], padding=True
    )
    arrays = {name: np.array(tokens[name]) for name in ("input_ids", "attention_mask")}
    return arrays | {"labels": np.array([int(label) for _, label in rows])}
