import shutil
import tracemalloc

import numpy as np
import pytest

from billhook.errors import UserError
from billhook.samples.loading import open_dataset
from billhook.schemas.sample_settings import SampleSettings
from tests.models.builder import ModelBuilder
from tests.samples.models import (
    build_colour_model,
    build_sentiment_model,
    build_vector_model,
    generate_vectors,
    read_labels,
    stack_input,
)

DATA = generate_vectors(12)
X, LABELS = DATA["x"], DATA["labels"]


def write_one_file(directory):
    np.savez(directory / "a.npz", **DATA)
    return directory / "a.npz"


def write_compressed_with_other_names(directory):
    np.savez_compressed(
        directory / "a.npz", images=np.asfortranarray(X, ">f8"), Label=LABELS[:, None]
    )
    return directory / "a.npz"


def write_file_per_array(directory):
    np.save(directory / "x.npy", X)
    np.save(directory / "labels.npy", LABELS)
    return directory


def write_shards(directory):
    for number, rows in enumerate([slice(0, 7), slice(7, 8), slice(8, 12)]):
        np.savez(directory / f"part{number}.npz", x=X[rows], labels=LABELS[rows])
    return directory


def write_file_per_sample(directory):
    for number, x in enumerate(X):
        np.save(directory / f"{number}.npy", x)
    np.save(directory / "labels.npy", LABELS)
    return directory


def write_sparsezoo(directory):
    for kind, stem, arrays in [
        ("inputs", "inp", X),
        ("labels", "lab", LABELS),
        ("outputs", "out", -X),
    ]:
        (directory / f"sample-{kind}").mkdir()
        for number, array in enumerate(arrays):
            np.savez(directory / f"sample-{kind}" / f"{stem}-{number:04}.npz", array)
    return directory


def write_sparsezoo_tarballs(directory):
    for part in list(write_sparsezoo(directory).iterdir()):
        shutil.make_archive(part, "gztar", directory, part.name)
        shutil.rmtree(part)
    return directory


def write_zipped_shards(directory):
    (directory / "inner").mkdir()
    return directory / shutil.make_archive(
        directory / "all", "zip", write_shards(directory / "inner")
    )


LAYOUTS = [
    write_one_file,
    write_compressed_with_other_names,
    write_file_per_array,
    write_shards,
    write_file_per_sample,
    write_sparsezoo,
    write_sparsezoo_tarballs,
    write_zipped_shards,
]


@pytest.mark.parametrize("write", LAYOUTS)
def test_every_layout_gives_the_same_samples(write, tmp_path):
    dataset = open_dataset(write(tmp_path), build_vector_model().load())
    np.testing.assert_array_equal(stack_input(dataset, "x"), X, strict=True)
    assert read_labels(dataset) == LABELS.tolist()


def test_a_bare_array_has_no_labels(tmp_path):
    np.save(tmp_path / "anything.npy", X)
    dataset = open_dataset(tmp_path / "anything.npy", build_vector_model().load())
    assert (len(dataset), dataset.labelled) == (12, False)


def test_labels_may_be_names_under_any_key(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, animal=np.array(["ox", "cat", "ant", "dog"])[LABELS])
    settings = SampleSettings(label_column="animal", class_names=("ox", "cat", "ant", "dog"))
    assert (
        read_labels(open_dataset(tmp_path, build_vector_model().load(), settings))
        == LABELS.tolist()
    )


IDS = np.ones((3, 4), np.int64)


@pytest.mark.parametrize(
    ("builder", "arrays", "message"),
    [
        (
            build_vector_model,
            {"x": X[:, :3]},
            r"a.npz, sample 0, input 'x'.*\[3\].*float32 \[batch, 4\]",
        ),
        (
            build_vector_model,
            {"x": np.where(np.arange(12)[:, None] == 7, np.nan, X)},
            "sample 7.*NaN",
        ),
        (build_vector_model, {"x": np.array([[1], [1, 2]], object)}, "pickled"),
        (build_vector_model, {"x": X.astype(str)}, "not numbers"),
        (build_vector_model, {"x": X[:0]}, "is empty"),
        (build_vector_model, {"x": X, "labels": LABELS[:5]}, "each of the 12 samples"),
        (build_vector_model, {"a": X, "b": X}, "no array for the input 'x'. It holds 'a', 'b'"),
        (build_colour_model, {"image": np.ones((2, 8, 8, 3))}, "channels last"),
        (build_colour_model, {"image": np.ones((2, 3, 8, 8), np.uint8)}, "raw pixels"),
        (build_sentiment_model, {"input_ids": IDS, "attention_mask": IDS[:2]}, "'input_ids' has 3"),
        (
            build_sentiment_model,
            {"input_ids": IDS * 99, "attention_mask": IDS},
            "vocabulary has 10",
        ),
        (build_sentiment_model, {"input_ids": IDS / 2, "attention_mask": IDS}, "int64 cannot hold"),
        (
            build_sentiment_model,
            {"input_ids": IDS, "attention_mask": IDS[:, :3]},
            "does not run on",
        ),
    ],
)
def test_what_does_not_fit_the_model_is_named(builder, arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / "a.npz", builder().load())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_samples_are_streamed(save, tmp_path):
    builder = ModelBuilder()
    builder.add_output(
        builder.add_node("Relu", builder.add_input("x", [1, 10_000], ["batch", 10_000]))
    )
    save(tmp_path / "a.npz", x=np.zeros((1000, 10_000), np.float32))
    tracemalloc.start()
    dataset = open_dataset(tmp_path / "a.npz", builder.load())
    assert sum(batch.count for batch in dataset.batches(8)) == 1000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


def test_an_array_with_the_shape_of_an_image_is_previewed_as_one(tmp_path):
    np.savez(tmp_path / "a.npz", image=np.ones((2, 3, 8, 8)), labels=[2, 0])
    settings = SampleSettings(class_names=("blue", "green", "red"))
    preview = open_dataset(tmp_path, build_colour_model().load(), settings).source.preview(0)
    assert (preview.label, preview.image[:15]) == ("red", "data:image/jpeg")
