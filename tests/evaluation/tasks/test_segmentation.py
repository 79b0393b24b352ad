import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from billhook.errors import UserError
from billhook.evaluation.codec import open_codec
from billhook.schemas.sample_settings import SampleSettings
from tests.evaluation.scoring import ScoredModel, score_arrays


def build_copier(case, shape, name="logits"):
    """Its class scores are the input's channels."""
    case.name_output(case.add_node("Identity", case.declare_input("image", shape)), name, shape)


def draw_labels(case):
    return case.rng.choice(3, (16, 12, 20), p=[0.9, 0.09, 0.01])


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_small_class_that_vanishes_is_a_large_drop(case, has_labels):
    build_copier(case, ["batch", 3, 12, 20])
    labels = draw_labels(case)
    arrays = {"image": np.moveaxis(4 * np.eye(3)[labels], -1, 1)} | (
        {"labels": labels} if has_labels else {}
    )
    scored = score_arrays(case, case.directory, arrays)
    scored.assert_consistent()
    quality, changes = scored.compare_with_changes(
        lambda x: x * np.float32([1, 1, -1])[:, None, None]
    )
    assert (scored.task.name, quality.measure) == ("segmentation", "miou")
    assert quality.drop.value > 33  # 99% of the pixels are still right.
    assert (changes.classes[0].label, changes.classes[0].drop) == ("2", 100)
    assert [
        len(x.mask_classes) for x in (changes.samples[0].original, changes.samples[0].changed)
    ] == [3, 2]


def test_mean_iou_matches_scikit_learn_without_void_pixels(case):
    build_copier(case, ["batch", 3, 12, 20])
    labels = draw_labels(case)
    image = np.moveaxis(3 * np.eye(3)[labels], -1, 1) + case.draw_floats(3, 12, 20, count=16)
    labels[:, :2] = 255
    scored = score_arrays(case, case.directory, {"image": image, "labels": labels})
    expected = jaccard_score(labels[:, 2:].ravel(), image.argmax(1)[:, 2:].ravel(), average="macro")
    assert scored.baseline.score.value == pytest.approx(100 * expected)
    with pytest.raises(UserError, match=r"label 7.*from 0 to 2"):
        score_arrays(case, case.directory, {"image": image, "labels": np.minimum(labels, 7)})


@pytest.mark.parametrize("size", [(12, 20), (21, 21), (30, 8)])
@pytest.mark.parametrize("input_is_last", [True, False])
def test_the_class_axis_may_be_last(case, size, input_is_last):
    image = case.declare_input(
        "image", ["batch", *size, 3] if input_is_last else ["batch", 3, *size]
    )
    pixels = image if input_is_last else case.add_node("Transpose", image, perm=[0, 2, 3, 1])
    logits = case.add_node("MatMul", pixels, case.add_dense_weight(3, 21, fan_in=3))
    case.name_output(logits, "logits", ["batch", *size, 21])
    metric = score_arrays(case, case.directory, case.generate_feed(8)).metrics[0]
    is_ambiguous = size == (21, 21) and not input_is_last
    assert metric.axis == (1 if is_ambiguous else -1)


def test_a_text_detector_gets_rounded_sides_and_binary_masks(case):
    image = case.declare_input("x", ["batch", 3, "height", "width"])
    grey = case.add_node("ReduceMean", image, axes=[1])
    case.name_output(case.add_node("Sigmoid", grey), "maps", ["batch", 1, "height", "width"])
    mask = np.zeros((70, 100))
    mask[20:50, 10:60] = 255
    for index in range(8):
        case.write_image(f"set/{index}.png", np.dstack([mask] * 3))
        case.write_image(f"set/{index}_mask.png", mask)
    scored = ScoredModel(case, case.directory / "set", preset="text_detection")
    assert scored.dataset.input_shapes() == {"x": (1, 3, 64, 96)}
    assert scored.baseline.score.value > 97
    assert scored.compare(lambda maps: 0.4 * maps).drop.value > 50
    codec = open_codec(scored.model, SampleSettings(preset="text_detection"))
    [answer] = codec.predict(scored.run, [Image.fromarray(mask.astype(np.uint8))])
    assert (answer.mask == (mask > 0)).mean() > 0.98
