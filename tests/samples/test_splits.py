import numpy as np
import pytest

from billhook.errors import UserError
from billhook.samples.loading import open_dataset
from billhook.samples.splits import select_benchmark_shapes, split_samples
from billhook.schemas.sample_settings import SampleSettings
from tests.compression.calibration_data import build_mlp, generate_correlated_features, make_dataset
from tests.models.builder import ModelBuilder
from tests.samples.models import (
    build_colour_model,
    build_sentiment_model,
    read_labels,
    write_colours,
)


def test_no_sample_is_in_two_splits_and_the_split_is_always_the_same(tmp_path):
    dataset = make_dataset(
        build_mlp(8, 4).load(), tmp_path, {"x": generate_correlated_features(100, 8)}
    )
    parts, again = split_samples(dataset), split_samples(dataset)
    used = [*parts.calibration.positions, *parts.validation.positions, *parts.test.positions]
    assert sorted(used) == list(range(100))
    assert sorted(parts.merge_validation().calibration.positions) == sorted(used[:70])
    assert parts.test.positions.tolist() == again.test.positions.tolist()


def test_too_few_samples_are_rejected(tmp_path):
    with pytest.raises(UserError, match="too few"):
        split_samples(
            make_dataset(
                build_mlp(8, 4).load(), tmp_path, {"x": generate_correlated_features(3, 8)}
            )
        )


def test_one_given_shape_determines_the_inputs_that_share_its_axes(tmp_path):
    builder = ModelBuilder()
    builder.add_output(
        builder.add_node(
            "Add", *(builder.add_input(name, [1, 8], ["batch", "length"]) for name in "ab")
        )
    )
    model = builder.load()
    dataset = make_dataset(model, tmp_path, builder.generate_feed(samples=10))
    assert select_benchmark_shapes(model, dataset, {}) == {"a": (1, 8), "b": (1, 8)}
    assert select_benchmark_shapes(model, dataset, {"a": (1, 128)}) == {"a": (1, 128)}


def test_duplicates_of_calibration_samples_are_never_scored(tmp_path):
    model, rows = build_mlp(8, 4).load(), generate_correlated_features(80, 8)
    dataset = make_dataset(model, tmp_path, {"x": np.vstack([rows, rows[:40]])})
    splits = split_samples(dataset)
    hashes = [set(x.compute_hashes()) for x in (splits.calibration, splits.validation, splits.test)]
    assert sum(map(len, hashes)) == len(set().union(*hashes)) == 80
    with pytest.raises(UserError, match="Every test sample is a duplicate"):
        split_samples(dataset, dataset.subset(10))


def test_a_hash_ignores_the_name_the_padding_and_the_preprocessing(tmp_path):
    model, hashes = build_sentiment_model().load(), []
    for length in (3, 9):
        mask = (np.arange(length) < [[2], [3]]).astype(np.int64)
        np.savez(tmp_path / f"{length}.npz", input_ids=4 * mask, attention_mask=mask)
        hashes.append(open_dataset(tmp_path / f"{length}.npz", model).compute_hashes())
    assert hashes[0] == hashes[1] and len(set(hashes[0])) == 2
    images, model = write_colours(tmp_path / "images"), build_colour_model().load()
    red = open_dataset(images / "red", model, SampleSettings("unit")).compute_hashes()
    others = open_dataset(images, model, SampleSettings("caffe")).exclude_hashes(red)
    assert read_labels(others) == [0, 0, 1, 1]
