"""Records in a model which samples made it, so that no later score uses them."""

from collections.abc import Iterable

import onnx_ir as ir

from billhook.errors import UserError
from billhook.samples.dataset import Dataset

_METADATA_KEY = "billhook.sample_hashes"


def read_sample_hashes(model: ir.Model) -> set[str]:
    """Return the hashes of the samples that `model` was fitted or selected on."""
    return set(model.metadata_props.get(_METADATA_KEY, "").split())


def record_sample_hashes(model: ir.Model, hashes: Iterable[str]) -> ir.Model:
    """Return a copy of `model` whose metadata lists `hashes` beside those that it has."""
    copy = model.clone()
    copy.metadata_props[_METADATA_KEY] = " ".join(sorted({*read_sample_hashes(model), *hashes}))
    return copy


def exclude_seen_samples(dataset: Dataset, models: Iterable[ir.Model]) -> Dataset:
    """Return the samples of `dataset` that none of `models` was fitted or selected on."""
    hashes = set().union(*map(read_sample_hashes, models))
    unseen = dataset.exclude_hashes(hashes) if hashes else dataset
    if not len(unseen):
        raise UserError(
            f"All {len(dataset):,} samples were used to make the optimized model, so they cannot "
            "score it. Provide other samples."
        )
    return unseen
