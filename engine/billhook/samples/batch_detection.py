"""Determine how a model's samples can be batched, by running the model."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.graph.ort_session import Run
from billhook.samples.batching import Batching
from billhook.samples.inputs import CACHE_NAME, SampleInputSpec
from billhook.samples.mask_polarity import detect_padding_value, infer_padding_value
from billhook.samples.source import Sample, SampleSource

MASK_NAME = re.compile("mask|pad", re.I)
_PROBE_BATCH_SIZE = 3
_PROBED_TEXT_COUNT = 16


def detect_batching(
    source: SampleSource, specs: Sequence[SampleInputSpec], output_names: Sequence[str], run: Run
) -> Batching:
    """Return the batching that `run` accepts for `source`, whatever the model declares."""
    samples = source.read([0])
    batching = _get_declared_batching(specs, samples[0], source.generated_mask)
    count = _PROBED_TEXT_COUNT if batching.mask_input else _PROBE_BATCH_SIZE
    samples = source.read(np.random.default_rng(0).permutation(source.count)[:count].tolist())
    try:
        run(next(batching.collate(samples, 1)).inputs)
    except UserError as error:
        raise UserError(f"The model does not run on these samples. {error}") from error
    if batching.fixed_size is None and not _accepts_batches(batching, samples, run):
        batching = replace(batching, fixed_size=1)
    if batching.mask_input is None:
        return batching
    batching = _detect_polarity(batching, samples, source.generated_mask is not None, run)
    if _ignores_padding(batching, samples, output_names, run):
        return replace(batching, trims_padding=True)
    # The reader's own padding must not influence a sample's result.
    is_dynamic = all(
        spec.shape is None or spec.shape[1:2] == (None,) for spec in batching.stacked[:1]
    )
    if source.generated_mask and is_dynamic:
        return replace(batching, trims_padding=True, avoids_padding=True)
    return batching


def _get_declared_batching(
    specs: Sequence[SampleInputSpec], sample: Sample, generated_mask: str | None
) -> Batching:
    tensors = [spec for spec in specs if spec.shape != () and sample.inputs[spec.name].ndim]
    if not tensors or any(sample.inputs[spec.name].shape[spec.batch_axis] != 1 for spec in tensors):
        return Batching((), 1)  # Each sample is a whole batch already.
    is_dynamic = any(spec.fixed_batch_size is None for spec in tensors)
    size = None if is_dynamic else max(spec.fixed_batch_size or 1 for spec in tensors)
    stacked = tuple(spec for spec in tensors if spec.fixed_batch_size == size)
    masks = (
        spec.name
        for spec in stacked
        if (spec.name == generated_mask or MASK_NAME.search(spec.name))
        and spec.batch_axis == 0
        and sample.inputs[spec.name].ndim == 2
        and np.isin(sample.inputs[spec.name], (0, 1)).all()
    )
    return Batching(stacked, size, next(masks, None))


def _accepts_batches(batching: Batching, samples: Sequence[Sample], run: Run) -> bool:
    """Exporters often declare a dynamic batch axis, and then write a constant 1 into a Reshape."""
    filled = replace(batching, fixed_size=_PROBE_BATCH_SIZE)
    try:
        outputs = run(next(filled.collate(samples, _PROBE_BATCH_SIZE)).inputs)
    except UserError:
        return False
    return all(np.shape(output)[:1] == (_PROBE_BATCH_SIZE,) for output in outputs)


def _detect_polarity(
    batching: Batching, samples: Sequence[Sample], is_generated: bool, run: Run
) -> Batching:
    name = str(batching.mask_input)
    longest = max(samples, key=lambda sample: sample.inputs[name].shape[1])
    value = detect_padding_value(next(batching.collate([longest], 1)).inputs, name, run)
    if not is_generated:
        if value is None:
            value = infer_padding_value([sample.inputs[name] for sample in samples])
        return replace(batching, padding_value=value)
    if value is None and "pad" in name.lower():
        raise UserError(
            f"The input '{name}' could take 1 for tokens or 1 for padding, and the model ignores "
            "tokens under neither. Give tokenized samples as arrays in a .npz file."
        )
    return replace(batching, inverts_mask=value == 1)


def _ignores_padding(
    batching: Batching, samples: Sequence[Sample], output_names: Sequence[str], run: Run
) -> bool:
    """Return whether the shortest of `samples` has the same outputs without its padding."""
    shortest = min(samples, key=batching.count_tokens)
    [padded] = batching.collate([shortest], 1)
    [trimmed] = replace(batching, trims_padding=True).collate([shortest], 1)
    if padded.mask is None or trimmed.mask is None or padded.mask.shape == trimmed.mask.shape:
        return False
    try:
        outputs = zip(output_names, run(padded.inputs), run(trimmed.inputs), strict=True)
    except UserError:
        return False
    return all(
        _agree_on_tokens(np.asarray(first), padded.mask, np.asarray(second), trimmed.mask)
        for name, first, second in outputs
        if not CACHE_NAME.match(name)
    )


def _agree_on_tokens(padded: Array, padded_mask: Array, trimmed: Array, mask: Array) -> bool:
    if padded.shape[:2] == padded_mask.shape and trimmed.shape[:2] == mask.shape:
        padded, trimmed = padded[padded_mask], trimmed[mask]
    if padded.shape != trimmed.shape or padded.dtype.kind not in "biuf":
        return False
    tolerance = 1e-3 * float(np.abs(padded.astype(np.float32)).max(initial=0))
    return np.allclose(padded, trimmed, rtol=0, atol=tolerance)
