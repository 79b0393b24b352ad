import numpy as np
import pytest

from billhook.graph.ort_session import make_reference_runner
from billhook.samples.loading import open_dataset
from tests.models.edge_cases import EDGE_CASE_MODELS, build_edge_case_model
from tests.samples.models import (
    build_colour_model,
    build_sentiment_model,
    build_vector_model,
    generate_vectors,
)


def open_samples(directory, builder, **arrays):
    np.savez(directory / "a.npz", **arrays)
    return open_dataset(directory / "a.npz", builder.load())


def test_splits_are_seeded_and_do_not_overlap(tmp_path):
    dataset = open_samples(tmp_path, build_vector_model(), **generate_vectors(100))
    parts = dataset.split(2, 1, 1)
    assert [len(part) for part in parts] == [50, 25, 25]
    assert sorted(np.concatenate([part.positions for part in parts])) == list(range(100))
    assert parts[0].positions.tolist() == dataset.split(2, 1, 1)[0].positions.tolist()
    assert parts[0].positions.tolist() != dataset.split(2, 1, 1, seed=1)[0].positions.tolist()
    assert set(parts[1].subset(10).positions) < set(parts[1].positions)


def test_a_fixed_batch_is_filled_with_repeats(tmp_path):
    batches = list(
        open_samples(tmp_path, build_vector_model(batch=4), **generate_vectors(6)).batches(16)
    )
    assert [(batch.count, batch.rows, len(batch.contexts)) for batch in batches] == [
        (4, 4, 4),
        (2, 4, 2),
    ]
    assert batches[1].inputs["x"].shape == (4, 4)


def test_samples_of_different_sizes_keep_their_shapes(tmp_path):
    for number, side in enumerate([5, 5, 7]):
        np.save(tmp_path / f"{number}.npy", np.ones((3, side, side), np.float32))
    dataset = open_dataset(tmp_path, build_colour_model(("batch", 3, "height", "width")).load())
    assert [batch.inputs["image"].shape for batch in dataset.batches(8)] == [
        (2, 3, 5, 5),
        (1, 3, 7, 7),
    ]


@pytest.mark.parametrize(("masked", "widths"), [(True, [2, 6]), (False, [8, 8])])
def test_padding_is_trimmed_only_if_the_model_ignores_it(masked, widths, tmp_path):
    lengths = np.array([6, 1, 5, 2])
    mask = (np.arange(8) < lengths[:, None]).astype(np.int64)
    builder = build_sentiment_model(masked)
    dataset = open_samples(
        tmp_path, builder, input_ids=4 * mask, attention_mask=mask, labels=lengths
    )
    batches = list(dataset.batches(2))
    assert [batch.inputs["input_ids"].shape[1] for batch in batches] == widths
    for batch in batches:
        assert batch.mask.sum(axis=1).tolist() == [x.label for x in batch.contexts]


@pytest.mark.parametrize("name", EDGE_CASE_MODELS)
@pytest.mark.parametrize("whole_feeds", [False, True])
def test_every_edge_case_model_runs_on_its_batches(name, whole_feeds, tmp_path):
    builder = build_edge_case_model(name)
    arrays = builder.generate_feed(samples=5)
    if whole_feeds:
        arrays = {
            key: np.stack([builder.generate_feed(seed=seed)[key] for seed in range(5)])
            for key in arrays
        }
    run = make_reference_runner(builder.load())
    batches = list(open_samples(tmp_path, builder, **arrays).batches(3))
    assert sum(batch.count for batch in batches) == 5
    assert all(len(run(batch.inputs)) == len(builder.graph.output) for batch in batches)
