"""Read the spatial labels of images: segmentation masks, YOLO text files and COCO JSON."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.archives import FileEntry
from billhook.samples.file_labels import FileIndex
from billhook.samples.file_roles import is_companion
from billhook.samples.image_decoding import open_image
from billhook.samples.image_geometry import ImageTransform
from billhook.samples.labels import parse_labels
from billhook.samples.model_metadata import read_optional_config
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import IGNORED_LABEL

_MASK_DIRECTORY = re.compile(r"masks?|annotations?|labels?|segmentation(s|class)?|gt|ann_dir", re.I)
_MASK_SUFFIX = re.compile(r"[-_.](mask|label|seg|gt)$", re.I)
_INSPECTED_MASK_COUNT = 64
_WHITE = 255


@dataclass(frozen=True)
class Annotations:
    """The images that are samples, and a function for the label of one, in input pixels."""

    files: Sequence[FileEntry]
    read_label: Callable[[int, ImageTransform], Array]
    note: str


def find_annotations(files: Sequence[FileEntry], context: ReaderContext) -> Annotations | None:
    """Return the masks or boxes of the images `files`, if the model can use any that exist."""
    if not context.has_spatial_output or context.settings.task in ("classification", "ctc"):
        return None
    return (
        _find_masks(files, context)
        or _find_coco_boxes(files, context)
        or _find_yolo_boxes(files, context)
    )


def _find_masks(files: Sequence[FileEntry], context: ReaderContext) -> Annotations | None:
    masks = [file for file in files if _is_mask(file)]
    images = [file for file in files if not _is_mask(file)]
    index = FileIndex(images)
    names = [str(mask.path.with_name(_MASK_SUFFIX.sub("", mask.path.stem))) for mask in masks]
    if not masks or not any(map(index.find_matches, names)):
        return None
    by_image = {
        index.require_file(name, mask.name): mask for name, mask in zip(names, masks, strict=True)
    }
    labelled = [image for image in images if image in by_image]
    is_binary = all(
        np.isin(_read_mask(mask), (0, _WHITE)).all() for mask in masks[:_INSPECTED_MASK_COUNT]
    )
    # ADE20K numbers its classes from 1, and transformers then makes class 0 void.
    config = read_optional_config(context.entries, "preprocessor_config.json")
    reduces_labels = bool(config.get("do_reduce_labels") or config.get("reduce_labels"))

    def read_label(sample_index: int, transform: ImageTransform) -> Array:
        mask = _read_mask(by_image[labelled[sample_index]])
        mask = (mask > _WHITE // 2) if is_binary else mask - (reduces_labels & (mask != _WHITE))
        image = Image.fromarray(mask.astype(np.int32))
        return np.asarray(transform.apply(image, Image.Resampling.NEAREST, IGNORED_LABEL))

    note = f"Labels from {len(labelled)} {'binary ' * is_binary}masks."
    return Annotations(labelled, read_label, note + _describe_omitted(images, labelled))


def _is_mask(file: FileEntry) -> bool:
    directories = file.path.parts[:-1]
    return any(map(_MASK_DIRECTORY.fullmatch, directories)) or bool(
        _MASK_SUFFIX.search(file.path.stem)
    )


def _read_mask(file: FileEntry) -> Array:
    with open_image(file) as image:
        mask = np.atleast_3d(np.asarray(image)).astype(np.int32)[:, :, :3]
    if mask.shape[2] == 3 and (mask != mask[:, :, :1]).any():
        raise UserError(
            f"The mask {file.name} is in colour. Save masks as greyscale or palette images whose "
            "pixel values are class indexes."
        )
    return mask[:, :, 0] * (_WHITE if image.mode == "1" else 1)


def _find_coco_boxes(files: Sequence[FileEntry], context: ReaderContext) -> Annotations | None:
    candidates = (
        entry
        for entry in context.entries
        if entry.suffix == ".json" and not is_companion(entry.name)
    )
    documents = {entry: entry.read_json_value() for entry in candidates}
    documents = {
        entry: document
        for entry, document in documents.items()
        if isinstance(document, dict) and {"images", "annotations"} <= document.keys()
    }
    if len(documents) > 1:
        first, second, *_ = documents
        raise UserError(f"Both {first.name} and {second.name} hold COCO annotations. Give one.")
    for entry, document in documents.items():
        try:
            boxes = _parse_coco(document, FileIndex(files), context)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{entry.name} is not valid COCO JSON: {error!s}") from error
        labelled = [file for file in files if file in boxes]
        if not labelled:
            raise UserError(f"{entry.name} names none of the images, such as {files[0].name}.")
        note = f"Boxes from {entry.name}.{_describe_omitted(files, labelled)}"
        return _make_box_annotations(labelled, boxes, note, is_normalized=False)
    return None


def _parse_coco(
    document: dict[str, Any], index: FileIndex, context: ReaderContext
) -> dict[FileEntry, Array]:
    """Return the boxes of the images that exist: COCO files usually list many more."""
    files_by_id = {
        image["id"]: matches[0]
        for image in document["images"]
        if len(matches := index.find_matches(image["file_name"])) == 1
    }
    annotations = [item for item in document["annotations"] if item["image_id"] in files_by_id]
    names = {category["id"]: str(category["name"]) for category in document["categories"]}
    used_ids = sorted({item["category_id"] for item in annotations})
    # A single-tensor YOLO head numbers the categories consecutively; DETR and torchvision by id.
    is_consecutive = len(context.output_shapes) == 1
    classes = {
        category_id: sorted(names).index(category_id) if is_consecutive else int(category_id)
        for category_id in used_ids
    }
    if context.metadata.class_names:
        indexes = parse_labels([names[category_id] for category_id in used_ids], context).values
        classes = classes if indexes is None else dict(zip(used_ids, indexes, strict=True))
    rows: dict[FileEntry, list[list[float]]] = {file: [] for file in files_by_id.values()}
    for item in annotations:
        left, top, width, height = item["bbox"]
        edges = [left, top, left + width, top + height]
        is_crowd = bool(item.get("iscrowd"))
        rows[files_by_id[item["image_id"]]].append([*edges, classes[item["category_id"]], is_crowd])
    return {file: np.array(boxes, float).reshape(-1, 6) for file, boxes in rows.items()}


def _find_yolo_boxes(files: Sequence[FileEntry], context: ReaderContext) -> Annotations | None:
    index = FileIndex(files)
    label_files = {
        matches[0]: entry
        for entry in context.entries
        if entry.suffix == ".txt"
        and len(matches := index.find_matches(str(entry.path.with_suffix("")))) == 1
    }
    first_lines = (entry.read_text().partition("\n")[0].split() for entry in label_files.values())
    first = next(filter(None, first_lines), [])
    if len(first) < 5 or not all(re.fullmatch(r"[-+.\de]+", word) for word in first):
        return None  # They may be transcripts or captions.
    boxes = dict.fromkeys(files, np.zeros((0, 6)))  # An image without a file has no objects.
    boxes |= {file: _parse_yolo(entry) for file, entry in label_files.items()}
    note = f"Boxes from {len(label_files)} YOLO label files."
    return _make_box_annotations(files, boxes, note, is_normalized=True)


def _parse_yolo(entry: FileEntry) -> Array:
    """Read lines of a class with a centre and a size, or with the points of a polygon."""
    rows = []
    for number, line in enumerate(entry.read_text().splitlines(), 1):
        if not line.strip():
            continue
        try:
            class_index, *coordinates = map(float, line.split())
            points = np.reshape(coordinates, (-1, 2))
            if len(points) < 2 or not np.all((points > -0.01) & (points < 1.01)):
                raise ValueError
        except ValueError:
            raise UserError(
                f"{entry.name}, line {number} is '{line[:60]}'; expected a class index, and the "
                "centre, width and height of a box as fractions of the image."
            ) from None
        if len(points) == 2:
            points = points[0] + points[1] * [[-0.5], [0.5]]
        rows.append([*points.min(axis=0), *points.max(axis=0), class_index, 0])
    return np.array(rows, float).reshape(-1, 6)


def _make_box_annotations(
    files: Sequence[FileEntry], boxes: dict[FileEntry, Array], note: str, *, is_normalized: bool
) -> Annotations:
    def read_label(index: int, transform: ImageTransform) -> Array:
        rows = boxes[files[index]]
        edges = rows[:, :4] * (transform.original_size[::-1] * 2 if is_normalized else 1)
        rows = np.hstack([transform.map_boxes_to_input(edges), rows[:, 4:]])
        return np.asarray(rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)])  # Not cropped away.

    return Annotations(files, read_label, note)


def _describe_omitted(files: Sequence[FileEntry], labelled: Sequence[FileEntry]) -> str:
    count = len(files) - len(labelled)
    return f" {count} images have no label, and are left out." if count else ""
