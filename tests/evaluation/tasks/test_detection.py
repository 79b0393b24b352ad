import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import logit

from billhook.evaluation.boxes import score_average_precision
from billhook.evaluation.codec import open_codec
from billhook.schemas.sample_settings import SampleSettings
from tests.evaluation.scoring import ScoredModel

# Two objects in a 64 x 64 input, then a duplicate of the first and five background candidates.
EDGES = np.float32([[8, 20, 24, 36], [32, 24, 56, 44], [8, 20, 24, 35], *[[40, 40, 50, 50]] * 5])
SCORES = np.float32([[0.9, 0.01], [0.01, 0.8], [0.6, 0.01], *[[0.01, 0.02]] * 5])
CENTRED = np.hstack([(EDGES[:, :2] + EDGES[:, 2:]) / 2, EDGES[:, 2:] - EDGES[:, :2]])
ROWS = np.column_stack([EDGES[:2], [0.9, 0.8], [0, 1]])
WITHOUT_DUPLICATE = [0, 1, 3, 4, 5, 6, 7]
DETR_PROBABILITIES = np.column_stack([SCORES, 1 - SCORES.sum(axis=1)])[WITHOUT_DUPLICATE]
LAYOUTS = {
    "yolov8": {"output0": np.hstack([CENTRED, SCORES]).T[None]},
    "yolov5": {
        "output": np.hstack(
            [CENTRED, SCORES.max(1, keepdims=True), SCORES / SCORES.max(1, keepdims=True)]
        )[None]
    },
    "yolov10": {"output0": np.vstack([ROWS, np.zeros((3, 6))])[None]},
    "yolov7_nms": {"output": np.column_stack([[0, 0], ROWS[:, [0, 1, 2, 3, 5, 4]]])},
    "detr": {
        "logits": np.log(DETR_PROBABILITIES)[None],
        "pred_boxes": CENTRED[None, WITHOUT_DUPLICATE] / 64,
    },
    "rt_detr": {
        "logits": logit(SCORES[None, WITHOUT_DUPLICATE]),
        "pred_boxes": CENTRED[None, WITHOUT_DUPLICATE] / 64,
    },
    "ssd": {"scores": SCORES[None], "boxes": EDGES[None] / 64},
    "torchvision": {"boxes": ROWS[:, :4], "labels": np.array([0, 1]), "scores": ROWS[:, 4]},
    "tensorflow": {
        "detection_boxes": EDGES[None, :3, [1, 0, 3, 2]] / 64,
        "detection_classes": np.float32([[0, 1, 0]]),
        "detection_scores": np.float32([[0.9, 0.8, 0.6]]),
        "num_detections": np.float32([2]),
    },
}


def build_constant_detector(case, layout):
    case.declare_input("images", [1, 3, 64, 64])
    for name, values in LAYOUTS[layout].items():
        dtype = np.int64 if values.dtype.kind == "i" else np.float32
        case.add_node("Identity", case.add_constant(values, dtype), out=name)
        case.add_output(name, values.shape, dtype)


def write_images(case, label_format=None):
    """Letterboxing halves these 128 x 64 images, and puts 16 rows of padding above them."""
    boxes = [(0, 16, 8, 32, 32), (1, 64, 16, 48, 40)]
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 3, "name": "cat"}, {"id": 7, "name": "dog"}],
    }
    (case.directory / "set" / "labels").mkdir(parents=True)
    for index in range(8):
        case.write_image(f"set/images/{index}.png", np.full((64, 128, 3), index))
        coco["images"].append({"id": index, "file_name": f"{index}.png"})
        coco["annotations"] += [
            {"image_id": index, "category_id": 3 + 4 * x[0], "bbox": x[1:]} for x in boxes
        ]
        lines = (
            f"{c} {(x + w / 2) / 128} {(y + h / 2) / 64} {w / 128} {h / 64}\n"
            for c, x, y, w, h in boxes
        )
        if label_format == "yolo":
            (case.directory / "set" / "labels" / f"{index}.txt").write_text("".join(lines))
    if label_format == "coco":
        (case.directory / "set" / "instances.json").write_text(json.dumps(coco))
    return case.directory / "set"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_decodes_to_the_same_boxes(case, layout):
    build_constant_detector(case, layout)
    scored = ScoredModel(case, write_images(case, "yolo"), preset="yolo")
    assert (scored.task.name, scored.baseline.measure) == ("detection", "map")
    assert scored.baseline.score.value == pytest.approx(100)
    codec = open_codec(scored.model, SampleSettings(preset="yolo", class_names=("cat", "dog")))
    [answer] = codec.predict(scored.run, [Image.new("RGB", (128, 64))])
    boxes = [x for x in answer.boxes if x.score > 0.25]
    assert [x.label for x in boxes] == ["cat", "dog"]
    np.testing.assert_allclose(
        [(x.score, x.left, x.top, x.right, x.bottom) for x in boxes],
        [(0.9, 16, 8, 48, 40), (0.8, 64, 16, 112, 56)],
        atol=1e-4,
    )


@pytest.mark.parametrize("label_format", ["yolo", "coco", None])
def test_a_detector_that_loses_a_class_is_noticed(case, label_format):
    build_constant_detector(case, "yolov8")
    scored = ScoredModel(
        case, write_images(case, label_format), preset="yolo", class_names=("cat", "dog")
    )
    scored.assert_consistent()
    quality, changes = scored.compare_with_changes(
        lambda head: head * np.float32([1] * 5 + [0])[:, None]
    )
    assert (quality.labelled, quality.drop.value) == (bool(label_format), pytest.approx(50))
    assert [(x.label, x.count, round(x.drop)) for x in changes.classes] == [
        ("dog", 8, 100),
        ("cat", 8, 0),
    ]
    sample = changes.samples[0]
    assert (sample.original.summary, sample.changed.summary, sample.image_size) == (
        "cat, dog",
        "cat",
        (64, 64),
    )
    assert sample.original.boxes[0].top == 20


def test_scores_that_shrink_below_the_threshold_are_lost_detections(case):
    build_constant_detector(case, "yolov8")
    scored = ScoredModel(case, write_images(case), preset="yolo")
    quality = scored.compare(lambda head: head * np.float32([1] * 4 + [0.2] * 2)[:, None])
    assert quality.drop.value == 100
    reordered = scored.compare(lambda head: head[:, :, ::-1])
    assert (reordered.drop.value, reordered.loss) == (pytest.approx(0), 0)


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_matches_pycocotools(seed):
    rng, detections, targets = np.random.default_rng(seed), [], []
    for count in rng.integers(0, 8, 20):
        corners = rng.uniform(0, 60, (count, 2))
        edges = np.hstack([corners, corners + rng.uniform(10, 40, (count, 2))])
        targets.append(
            np.column_stack([edges, rng.integers(0, 3, count), rng.random(count) < 0.15])
        )
        noisy = np.repeat(targets[-1], rng.integers(0, 3, count), axis=0)
        classes = np.where(
            rng.random(len(noisy)) < 0.2, rng.integers(0, 4, len(noisy)), noisy[:, 4]
        )
        scores = np.sort(rng.random(len(noisy)))[::-1]
        detections.append(
            np.column_stack([noisy[:, :4] + rng.normal(0, 1.5, (len(noisy), 4)), scores, classes])
        )

    def describe_box(image, row, category):
        size = row[2:4] - row[:2]
        return {
            "image_id": image,
            "category_id": int(category),
            "bbox": [*row[:2], *size],
            "area": size.prod(),
        }

    annotations = [
        describe_box(i, x, x[4]) | {"iscrowd": int(x[5])}
        for i, rows in enumerate(targets)
        for x in rows
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(20)],
        "categories": [{"id": index} for index in range(4)],
        "annotations": [item | {"id": number} for number, item in enumerate(annotations, 1)],
    }
    truth.createIndex()
    results = [
        describe_box(i, x, x[5]) | {"score": x[4]}
        for i, rows in enumerate(detections)
        for x in rows
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert score_average_precision(detections, targets).compute_value() == pytest.approx(
        evaluation.stats[0]
    )
