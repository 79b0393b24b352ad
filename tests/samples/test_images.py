import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from billhook.errors import UserError
from billhook.evaluation.dataset_validation import validate_samples
from billhook.samples.loading import open_dataset
from billhook.schemas.sample_settings import Preprocessing, SampleSettings
from tests.samples.models import build_colour_model, read_labels, stack_input, write_colours

UNIT = SampleSettings(preset="unit")
FREE_SIZE = ("batch", 3, "height", "width")


@pytest.fixture
def directory(tmp_path):
    return write_colours(tmp_path / "colours")


def test_directories_give_labels_also_in_a_zip_from_a_mac(directory, tmp_path):
    (directory / "__MACOSX").mkdir()
    (directory / "__MACOSX" / "._red0.png").write_bytes(b"resource fork")
    archive = tmp_path / shutil.make_archive(tmp_path / "all", "zip", tmp_path, "colours")
    dataset = open_dataset(archive, build_colour_model().load(), UNIT)
    assert read_labels(dataset) == [0, 0, 1, 1, 2, 2]
    assert stack_input(dataset, "image")[:, :, 0, 0].argmax(axis=1).tolist() == [2, 2, 1, 1, 0, 0]
    assert "alphabetical order: blue, green, red" in " ".join(dataset.notes)


def test_the_models_config_numbers_the_classes(directory):
    names = {"0": "Red, scarlet", "1": "Blue", "2": "Green"}
    (directory / "config.json").write_text(json.dumps({"id2label": names}))
    assert read_labels(open_dataset(directory, build_colour_model().load(), UNIT)) == [
        1,
        1,
        2,
        2,
        0,
        0,
    ]


@pytest.mark.parametrize(
    "table",
    [
        "file,label\nblue0.png,0\nred1.png,2\n",
        "blue0.png,0\nred1.png,2\n",
        "\ufeffMine;;\r\n\r\nClass; X ;File Name\r\n0;;Blue\\BLUE0.PNG\r\n;;\r\n2.0;x;red1\r\n",
        "photo\tlabel\n/home/me/colours/red/red1.png\t2\n./blue/blue0.png\t0",
    ],
)
def test_a_table_gives_labels(table, directory):
    (directory / "labels.csv").write_bytes(table.encode())
    dataset = open_dataset(directory, build_colour_model().load(), UNIT)
    assert read_labels(dataset) == [0, 2]
    assert "4 files have no label" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.csv", "file,label\ngone.png,0", "line 2: the file 'gone.png' is missing"),
        ("labels.csv", "file,label\nred0.png,0\nred0.png,1", "line 3.*different label"),
        ("labels.csv", "file,label\nred0.png,", "line 2 has nothing in the column 'label'"),
        ("red/text.jpg", "not an image", "red/text.jpg is not an image"),
        ("classes.txt", "red\ngreen\nblu", "'blue' is not in classes.txt. Is it 'blu'"),
    ],
)
def test_errors_name_their_cause(name, content, message, directory):
    (directory / name).write_text(content)
    with pytest.raises(UserError, match=message):
        open_dataset(directory, build_colour_model().load(), UNIT)


def test_names_that_cannot_be_numbered_stop_only_a_classifier(directory):
    shutil.rmtree(directory / "green")
    model = build_colour_model().load()

    def summarize_samples(**settings):
        return validate_samples(
            model, open_dataset(directory, model, SampleSettings("unit", **settings))
        )

    with pytest.raises(UserError, match="the model has 3, so their indexes are unknown"):
        summarize_samples()
    assert not summarize_samples(metrics={"*": "cosine"}).labelled
    assert not summarize_samples(use_labels=False).labelled
    assert summarize_samples(class_names=("blue", "green", "red")).score.value == 100


def test_preprocessing_is_never_guessed(directory):
    with pytest.raises(UserError, match="Choose a preset"):
        open_dataset(directory, build_colour_model().load())


def test_a_preset_fits_the_model_and_settings_override_it(directory):
    model = build_colour_model(("batch", 14, 14, 3)).load()
    dataset = open_dataset(directory / "red", model, SampleSettings(preset="caffe", std=(2.0,)))
    steps = dataset.source.preprocessing
    assert (steps.resize, steps.crop, dataset.labelled) == ((16,), (14, 14), False)
    expected = (np.array([0, 0, 255]) - steps.mean) / 2
    np.testing.assert_allclose(stack_input(dataset, "image")[0, 3, 3], expected, rtol=1e-6)
    with pytest.raises(UserError, match=r"after preprocessing.*\[9, 9, 3\]"):
        open_dataset(directory, model, SampleSettings(preset="caffe", crop=(9,)))


NORMALIZED = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}


@pytest.mark.parametrize(
    ("config", "resize", "crop"),
    [
        ({"size": 224, "crop_pct": 0.875}, (256,), (224, 224)),
        ({"size": {"shortest_edge": 384}, "crop_pct": 0.875}, (384, 384), ()),
        ({"size": 32}, (32, 32), ()),
        ({"size": {"height": 8, "width": 6}, "do_center_crop": False, "crop_size": 4}, (8, 6), ()),
        ({"size": {"shortest_edge": 9}, "crop_size": {"height": 8, "width": 6}}, (9,), (8, 6)),
    ],
)
def test_a_preprocessor_config_is_followed(config, resize, crop, directory):
    (directory / "preprocessor_config.json").write_text(
        json.dumps(config | NORMALIZED | {"resample": 3})
    )
    steps = open_dataset(directory, build_colour_model(FREE_SIZE).load()).source.preprocessing
    assert steps == Preprocessing(
        resize, crop, "bicubic", mean=(0.5,) * 3, std=(0.25,) * 3, floors_crop_offset=bool(crop)
    )


def test_rotated_and_16_bit_images_are_read_as_they_look(tmp_path):
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.new("CMYK", (6, 4)).save(tmp_path / "a.JPG", exif=orientation)
    Image.fromarray(np.full((6, 4), 0x3300, np.uint16)).save(tmp_path / "b.png")
    pixels = stack_input(
        open_dataset(tmp_path, build_colour_model(FREE_SIZE).load(), UNIT), "image"
    )
    assert pixels.shape == (2, 3, 6, 4)
    np.testing.assert_allclose(pixels.mean(axis=(1, 2, 3)), [1, 0.2], atol=0.01)


def test_the_preview_shows_the_crop(directory):
    preview = open_dataset(directory, build_colour_model().load(), UNIT).source.preview(0)
    image = Image.open(io.BytesIO(base64.b64decode(preview.image.partition(",")[2])))
    assert (preview.name, preview.label, image.size) == ("blue/blue0.png", "blue", (8, 8))


def read_pixels(directory):
    return stack_input(
        open_dataset(directory, build_colour_model(FREE_SIZE).load(), UNIT), "image"
    )[0, 0]


@pytest.mark.parametrize(("ink", "expected"), [(0, [[1, 0]]), (255, [[0, 1]])])
def test_a_drawing_on_a_transparent_background_stays_visible(ink, expected, tmp_path):
    Image.fromarray(np.uint8([[[ink] * 3 + [0], [ink] * 3 + [255]]])).save(tmp_path / "a.png")
    assert read_pixels(tmp_path).tolist() == expected


@pytest.mark.parametrize(
    ("name", "pixels"),
    [("a.pgm", np.uint16([[0x3333, 0xCCCC]])), ("a.tif", np.float32([[0.2, 0.8]]))],
)
def test_deep_pixels_are_scaled(name, pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / name)
    np.testing.assert_allclose(read_pixels(tmp_path), [[0.2, 0.8]], atol=0.005)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_without_a_white_level_are_rejected(dtype, tmp_path):
    Image.fromarray(np.array([[300, 70_000]], dtype)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a\.tif.*from 300 to 70000"):
        read_pixels(tmp_path)
