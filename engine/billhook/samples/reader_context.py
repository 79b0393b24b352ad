"""The arguments that all readers of sample files share."""

from collections.abc import Sequence
from dataclasses import dataclass

from billhook.samples.archives import EntryStore, FileEntry
from billhook.samples.inputs import SampleInputSpec
from billhook.samples.model_metadata import EMBEDDING_NAME, OutputConfig
from billhook.schemas.sample_settings import SampleSettings


@dataclass(frozen=True)
class ReaderContext:
    """`entries` are all files, companions included. `output_shapes` are the declared ones."""

    entries: Sequence[FileEntry]
    specs: Sequence[SampleInputSpec]
    output_shapes: dict[str, tuple[int | None, ...] | None]
    settings: SampleSettings
    metadata: OutputConfig
    store: EntryStore

    @property
    def class_counts(self) -> tuple[int, ...]:
        """The width of each output that may hold a score for every class."""
        shapes = self.output_shapes.values()
        return tuple(shape[1] for shape in shapes if shape and len(shape) == 2 and shape[1])

    @property
    def has_spatial_output(self) -> bool:
        """Whether an output may hold boxes or a class map, rather than one class for a sample."""
        shapes = self.output_shapes.values()
        return len(shapes) > 1 or any(
            not shape or len(shape) > 2 or shape[1:] in ((6,), (7,)) for shape in shapes
        )

    @property
    def expects_transcripts(self) -> bool:
        """Whether a label of an image or a recording is its text: outputs are [N, time, C]."""
        if self.settings.task:
            return self.settings.task == "ctc"
        return all(
            _has_time_axis(shape) and not EMBEDDING_NAME.search(name)
            for name, shape in self.output_shapes.items()
        )

    @property
    def embeds_texts(self) -> bool:
        """Whether the two texts of a pair are separate samples, rather than one input."""
        if self.settings.task:
            return self.settings.task == "embedding"
        return all(map(EMBEDDING_NAME.search, self.output_shapes))


def _has_time_axis(shape: tuple[int | None, ...] | None) -> bool:
    """Return whether `shape` has rank 3, and is not a classifier's with an extra axis of size 1."""
    if shape is None or len(shape) != 3:
        return False
    return shape[2] != 1 and not (shape[1] == 1 and shape[0] in (None, 1))
