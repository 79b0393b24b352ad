"""Measure a task's drop, in points, without Billhook: in stock ONNX Runtime, with other libraries.

Each function takes the original and the optimized ONNX file, with the tokenizer or the processor
configuration beside the optimized one, and a directory that `task_samples` wrote.
"""

import contextlib
import csv
import io
import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rapidfuzz.distance import Levenshtein
from scipy.special import log_softmax, softmax
from scipy.stats import rankdata, spearmanr
from seqeval.metrics import f1_score
from sklearn.metrics import ndcg_score
from sklearn.neighbors import NearestNeighbors
from tokenizers import Tokenizer

from benchmarks.task_samples import DOCUMENTS_PER_QUERY

Models = tuple[Path, Path]
Report = dict[str, Any]
"""The reported quality, for its measure and its sample count."""

DETR_SIDE = 320


def confirm_embedding(models: Models, samples: Path, reported: Report) -> float:
    """Recall of 10 neighbours, in corpora as large as the reported one."""
    encodings = _tokenize(models, [row["text"] for row in _read_rows(samples)])
    vectors = [np.vstack(list(_run_on_text(model, encodings))) for model in models]
    size, recalls = reported["samples"], []
    for start in range(0, len(encodings) - size + 1, size):
        search = NearestNeighbors(n_neighbors=10, metric="cosine")
        before, after = (search.fit(x[start : start + size]).kneighbors()[1] for x in vectors)
        recalls += [len(set(x) & set(y)) / 10 for x, y in zip(before, after, strict=True)]
    return 100 * (1 - float(np.mean(recalls)))


def confirm_reranking(models: Models, samples: Path, reported: Report) -> float:
    """Spearman's correlation, or nDCG@10 with the original's ranks as gains."""
    encodings = _tokenize(models, [(row["query"], row["document"]) for row in _read_rows(samples)])
    before, after = (np.ravel(list(_run_on_text(model, encodings))) for model in models)
    if reported["measure"] == "rank_correlation":
        return 100 * (1 - spearmanr(before, after).statistic)
    before, after = (scores.reshape(-1, DOCUMENTS_PER_QUERY) for scores in (before, after))
    return 100 * (1 - ndcg_score(rankdata(before, axis=1) - 1, after, k=10))


def confirm_entities(models: Models, samples: Path, reported: Report) -> float:
    """Entity F1 against the original's tags of first subwords."""
    names = json.loads((models[1].parent / "config.json").read_text())["id2label"]
    encodings = _tokenize(models, [row["text"] for row in _read_rows(samples)])

    def list_tags(logits: np.ndarray, words: Sequence[int | None]) -> list[str]:
        starts = [words.index(word) for word in dict.fromkeys(words) if word is not None]
        return [names[str(index)] for index in logits[starts].argmax(axis=1)]

    words = [encoding.word_ids for encoding in encodings]
    tags = (list(map(list_tags, _run_on_text(x, encodings), words, strict=True)) for x in models)
    return 100 * (1 - f1_score(*tags))


def confirm_language_model(models: Models, samples: Path, reported: Report) -> float:
    """The original's perplexity over the optimized model's."""
    encodings = _tokenize(models, [row["text"] for row in _read_rows(samples)])
    before, after = (
        np.concatenate(
            [
                log_softmax(logits[:-1], axis=1)[np.arange(len(x) - 1), x.ids[1:]]
                for logits, x in zip(_run_on_text(model, encodings), encodings, strict=True)
            ]
        ).mean()
        for model in models
    )
    return 100 * (1 - math.exp(after - before))


def confirm_detection(models: Models, samples: Path, reported: Report) -> float:
    """COCO's mAP against the original's boxes, both at a score of at least 0.25."""
    from transformers import DetrImageProcessorPil

    size = {"shortest_edge": DETR_SIDE, "longest_edge": 1333}
    processor = DetrImageProcessorPil.from_pretrained(models[1].parent, size=size)
    paths = sorted(samples.iterdir())

    def detect_objects(model: Path) -> Iterator[dict[str, Any]]:
        session = onnxruntime.InferenceSession(model)
        for image_id, path in enumerate(paths):
            pixels = processor(Image.open(path), return_tensors="np")["pixel_values"]
            [logits], [boxes] = session.run(["logits", "pred_boxes"], {"pixel_values": pixels})
            for scores, (x, y, w, h) in zip(
                softmax(logits, 1)[:, :-1], boxes * DETR_SIDE, strict=True
            ):
                if scores.max() >= 0.25:
                    box = {"bbox": [x - w / 2, y - h / 2, w, h], "area": w * h, "iscrowd": 0}
                    yield box | {
                        "image_id": image_id,
                        "category_id": int(scores.argmax()),
                        "score": scores.max(),
                    }

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(paths))],
        "categories": [{"id": index} for index in range(91)],
        "annotations": [x | {"id": i} for i, x in enumerate(detect_objects(models[0]), 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(list(detect_objects(models[1]))), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * (1 - evaluation.stats[0])


def confirm_ocr(models: Models, samples: Path, reported: Report) -> float:
    """The rise in the character error rate on the rendered texts."""
    rows, error_counts = _read_rows(samples), []
    characters = (
        onnxruntime.InferenceSession(models[0]).get_modelmeta().custom_metadata_map["character"]
    )
    alphabet = ["", *characters.splitlines(), " "]
    for model in models:
        session, error_count = onnxruntime.InferenceSession(model), 0
        for row in rows:
            image = Image.open(samples / row["file"]).convert("RGB")
            width = math.ceil(48 * image.width / image.height)
            pixels = np.asarray(image.resize((width, 48), Image.Resampling.BILINEAR), np.float32)
            pixels = np.pad(pixels / 127.5 - 1, ((0, 0), (0, max(0, 320 - width)), (0, 0)))
            [[scores]] = session.run(None, {"x": pixels.transpose(2, 0, 1)[None, ::-1].copy()})
            text = "".join(alphabet[index] for index, _ in itertools.groupby(scores.argmax(1)))
            error_count += Levenshtein.distance(" ".join(text.split()), row["text"])
        error_counts.append(error_count)
    return 100 * (error_counts[1] - error_counts[0]) / sum(len(row["text"]) for row in rows)


def _read_rows(samples: Path) -> list[dict[str, str]]:
    with (samples / "samples.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _tokenize(models: Models, texts: Sequence[Any]) -> list[Any]:
    tokenizer = Tokenizer.from_file(str(models[1].parent / "tokenizer.json"))
    tokenizer.no_padding()
    return list(tokenizer.encode_batch(texts))


def _run_on_text(model: Path, encodings: Sequence[Any]) -> Iterator[np.ndarray]:
    """Yield the first output for each text, one at a time and with an empty cache."""
    session = onnxruntime.InferenceSession(model)
    for encoding in encodings:
        values = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
            "position_ids": range(len(encoding)),
        }
        feed = {
            x.name: np.array([values[x.name]])
            if x.name in values
            else np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
            for x in session.get_inputs()
        }
        yield session.run([session.get_outputs()[0].name], feed)[0][0]
