"""Read image samples, labelled by directories, a table, masks or boxes."""

from collections.abc import Sequence
from dataclasses import replace

from billhook.samples.annotations import find_annotations
from billhook.samples.archives import FileEntry
from billhook.samples.file_labels import LabelledFiles, label_files
from billhook.samples.image_decoding import convert_for_display, open_image
from billhook.samples.image_encoder import ImageEncoder
from billhook.samples.labels import ParsedLabels
from billhook.samples.preprocessing import describe_preprocessing
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import Sample, SampleSource
from billhook.samples.thumbnails import encode_thumbnail
from billhook.schemas.dataset_summary import Preview


def open_images(
    files: Sequence[FileEntry], table: FileEntry | None, context: ReaderContext
) -> SampleSource:
    """Return the images `files`, which are preprocessed as they are read."""
    encoder, annotations = ImageEncoder(context), find_annotations(files, context)
    if annotations:
        labelled = LabelledFiles(annotations.files, (), ParsedLabels(None), (annotations.note,))
    else:
        labelled = label_files(files, table, context)
    files = labelled.files
    for file in files:
        with open_image(file) as image:
            if image.mode in ("I", "F"):  # Their range is known only after decoding.
                convert_for_display(image, "L")

    def read_image(index: int) -> Sample:
        with open_image(files[index]) as image:
            sample = encoder.encode(image, files[index].name)
        if annotations and sample.context.transform:
            return replace(sample, label=annotations.read_label(index, sample.context.transform))
        return replace(sample, label=labelled.labels.get_label(index))

    def preview_image(index: int) -> Preview:
        with open_image(files[index]) as image:
            resized, _ = encoder.resize(image, files[index].name)
        return Preview(files[index].name, labelled.get_text(index), encode_thumbnail(resized))

    steps = describe_preprocessing(encoder.steps)
    return SampleSource(
        "images",
        len(files),
        bool(annotations) or labelled.labels.values is not None,
        lambda indexes: list(map(read_image, indexes)),
        preview_image,
        (f"Preprocessing from {encoder.origin}: {steps}.", *labelled.notes),
        labelled.labels.problem,
        encoder.steps,
        read_content=lambda index: files[index].read(),
        assumed_class_names=labelled.labels.assumed_class_names,
    )
