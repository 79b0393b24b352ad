"""What the original model does on a few samples, from which its task is recognized."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.evaluation.unbatching import split_into_rows
from billhook.samples.batching import Batch, has_channels_last
from billhook.samples.dataset import Dataset
from billhook.samples.source import SampleContext
from billhook.schemas.quality import OutputMetric

_LAYOUT_OPERATORS = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Cast"}
_MAX_ROW_ELEMENTS = 1 << 22
_MAX_SCALE_COUNT = 4096


@dataclass(frozen=True)
class ModelEvidence:
    """A few `batches` of `dataset`, and the original model as the function `run`."""

    dataset: Dataset
    batches: Sequence[Batch]
    run: Callable[[dict[str, Array]], Sequence[Array]]

    @cached_property
    def contexts(self) -> list[SampleContext]:
        return [context for batch in self.batches for context in batch.contexts]

    @cached_property
    def labels(self) -> list[Array]:
        return [context.label for context in self.contexts if context.label is not None]

    @cached_property
    def numeric_labels(self) -> Array | None:
        """The labels as [samples, ...] numbers, leaving out those of another shape."""
        if not self.labels or self.labels[0].dtype.kind not in "biuf":
            return None
        return np.stack([label for label in self.labels if label.shape == self.labels[0].shape])

    @property
    def has_class_labels(self) -> bool:
        return self.numeric_labels is not None and bool(np.all(self.numeric_labels % 1 == 0))

    @property
    def takes_images(self) -> bool:
        return self.contexts[0].transform is not None

    @property
    def takes_tokens(self) -> bool:
        return self.contexts[0].token_ids is not None


@dataclass(frozen=True)
class OutputEvidence:
    """The `values` of the output `index` on each of `model.batches`.

    `metric` holds its layout and, once inferred, the kind of its values. `is_chosen` says that
    the user set that kind.
    """

    model: ModelEvidence
    index: int
    value: ir.Value
    values: Sequence[Array]
    metric: OutputMetric
    is_chosen: bool = False

    @property
    def name(self) -> str:
        return self.metric.output

    @property
    def rank(self) -> int:
        return int(self.values[0].ndim)

    @property
    def is_float(self) -> bool:
        return bool(self.values[0].dtype.kind == "f")

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    @cached_property
    def rows(self) -> Array:
        """A bounded number of the values as [positions, channels], without padding."""
        return self.collect_rows(self.metric.axis)

    @property
    def follows_tokens(self) -> bool:
        """Whether the output is [batch, tokens, channels]."""
        pairs = zip(self.values, self.model.batches, strict=True)
        return self.rank == 3 and (
            self.metric.per_token
            or all(
                (ids := batch.contexts[0].token_ids) is not None and value.shape[1] == len(ids)
                for value, batch in pairs
            )
        )

    @property
    def producer(self) -> str:
        """The operator that computes the output, disregarding changes of layout."""
        node = self.value.producer()
        while node and node.op_type in _LAYOUT_OPERATORS and node.inputs[0]:
            node = node.inputs[0].producer()
        if node is None:
            return ""
        # An Add behind a Mul ends a layer normalization that the exporter decomposed.
        is_affine = node.op_type == "Add" and {
            source.op_type for source in node.predecessors()
        } == {"Mul"}
        return "LayerNormalization" if is_affine or "LayerNorm" in node.op_type else node.op_type

    def collect_rows(self, axis: int) -> Array:
        """Return the values as [positions, channels], with the channels from `axis`."""
        layout, pairs = (
            replace(self.metric, axis=axis),
            zip(self.values, self.model.batches, strict=True),
        )
        parts = [part for pair in pairs for part in split_into_rows(layout, *pair)]
        stride = 1 + sum(part.size for part in parts) // _MAX_ROW_ELEMENTS
        return np.concatenate(
            [part[::stride] for part in parts if part.shape[1] == parts[0].shape[1]]
        )

    def compute_scales(self, axis: int) -> tuple[float, ...]:
        """Return the standard deviation of each channel on `axis`, or one for a dynamic axis."""
        rows = np.nan_to_num(self.collect_rows(axis), posinf=0, neginf=0)
        if not rows.size:
            return ()
        if not self.has_static_axis(axis) or rows.shape[1] > _MAX_SCALE_COUNT or len(rows) < 2:
            rows = rows.reshape(-1, 1)
        deviations = np.maximum(rows.std(axis=0), 1e-4 * np.abs(rows).mean(axis=0))
        fallback = np.median(deviations[deviations > 0]) if deviations.any() else 1.0
        return tuple(
            float(f"{scale:.4g}") for scale in np.where(deviations > 0, deviations, fallback)
        )

    def has_static_axis(self, axis: int) -> bool:
        """Return whether `axis` has one size on all samples, and is not declared as dynamic."""
        if self.rank < 2:
            return True
        shape = self.value.shape
        is_dynamic = shape is not None and len(shape) == self.rank and shape.is_dynamic(axis)
        return not is_dynamic and len({value.shape[axis] for value in self.values}) == 1


def infer_layout(value: ir.Value, values: Sequence[Array], model: ModelEvidence) -> OutputMetric:
    """Return an `OutputMetric` that has only the output's name and layout."""
    return OutputMetric(
        value.name or "",
        "ignore",
        "",
        axis=_find_class_axis(values[0], model.batches[0]),
        per_token=_follows_mask(value, values, model.batches),
    )


def is_within_unit_interval(values: Array) -> bool:
    """Return whether all `values` could be probabilities."""
    return bool(np.all((values >= -1e-6) & (values <= 1 + 1e-6)))


def _find_class_axis(output: Array, batch: Batch) -> int:
    """Return 1 or -1: in a map, the axis that leaves spatial axes like those of the input."""
    if output.ndim < 4 or not output.size:
        return -1
    for axis in (1, -1):
        if output.shape[axis] > 1 and np.allclose(output.sum(axis), 1, atol=5e-3):
            return axis
    image = next((array for array in batch.inputs.values() if array.ndim == output.ndim), None)
    if image is None:
        return 1 if output.shape[1] <= output.shape[-1] else -1
    is_last = has_channels_last((*image.shape[:3], image.shape[-1]))
    spatial_sizes = image.shape[1:-1] if is_last else image.shape[2:]
    first, last = (
        np.ptp(np.log(np.divide(sizes, spatial_sizes)))  # 0 if all axes have one scale factor.
        for sizes in (output.shape[2:], output.shape[1:-1])
    )
    return (-1 if is_last else 1) if abs(first - last) < 0.05 else (1 if first < last else -1)


def _follows_mask(value: ir.Value, values: Sequence[Array], batches: Sequence[Batch]) -> bool:
    pairs = zip(values, batches, strict=True)
    if not all(
        batch.mask is not None and array.shape[:2] == batch.mask.shape for array, batch in pairs
    ):
        return False
    # At rank 2, it may be a score for each token, or there may be as many classes as tokens.
    is_dynamic = value.shape is not None and len(value.shape) == 2 and value.shape.is_dynamic(1)
    return values[0].ndim > 2 or is_dynamic or bool(re.search("start|end", value.name or ""))
