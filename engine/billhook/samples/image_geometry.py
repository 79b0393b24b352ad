"""Resize, crop and pad images, and map coordinates between an image and the model's input."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from billhook.arrays import Array, round_up
from billhook.schemas.sample_settings import Interpolation, Preprocessing

FILTERS: dict[Interpolation, Image.Resampling] = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
_LETTERBOX_GREY = 114  # As in YOLO's training.
_LINE_PADDING_GREY = 128  # About 0 after normalization, as in PP-OCR's training.
_LINE_WIDTH_STEP = 32  # Long text lines then share a few input shapes.

Size = tuple[int, int]
"""Height and width, in pixels."""


@dataclass(frozen=True)
class ImageTransform:
    """An image of `original_size` is scaled to `resized_size` and pasted into the model's input.

    `offset` is the top and left of the pasted image: negative for a crop, positive for padding.
    """

    original_size: Size
    resized_size: Size
    input_size: Size
    offset: tuple[int, int] = (0, 0)

    def apply(self, image: Image.Image, resampling: Image.Resampling, fill: int) -> Image.Image:
        """Return `image` at `input_size`, with the value `fill` where it is padded."""
        image = image.resize(self.resized_size[::-1], resampling)
        if self.resized_size == self.input_size:
            return image
        canvas = Image.new(image.mode, self.input_size[::-1], (fill,) * len(image.getbands()))
        canvas.paste(image, self.offset[::-1])
        return canvas

    def map_boxes_to_input(self, boxes: Array) -> Array:
        """Convert [count, 4] edges (left, top, right, bottom) from image to input pixels."""
        scale, offset = self._get_box_coefficients()
        return np.asarray(np.clip(boxes * scale + offset, 0, self.input_size[::-1] * 2))

    def map_boxes_to_image(self, boxes: Array) -> Array:
        """Convert [count, 4] edges from input to image pixels, clipped to the image."""
        scale, offset = self._get_box_coefficients()
        return np.asarray(np.clip((boxes - offset) / scale, 0, self.original_size[::-1] * 2))

    def map_mask_to_image(self, mask: Array, fill: int) -> Array:
        """Convert a class map at `input_size` to the image's size. Cropped parts get `fill`."""
        canvas = Image.new("I", self.resized_size[::-1], fill)
        canvas.paste(Image.fromarray(mask.astype(np.int32)), (-self.offset[1], -self.offset[0]))
        return np.asarray(canvas.resize(self.original_size[::-1], Image.Resampling.NEAREST))

    def _get_box_coefficients(self) -> tuple[Array, Array]:
        scale = np.divide(self.resized_size, self.original_size)
        return np.tile(scale[::-1], 2), np.tile(self.offset[::-1], 2)


def plan_transform(size: Size, steps: Preprocessing, *, fixed_width: bool) -> ImageTransform:
    """Return the geometry of `steps` for an image of `size`.

    With `fixed_width`, a long text line is squeezed instead of widening the input.
    """
    if steps.resize_mode == "letterbox":
        height, width = steps.resize[0], steps.resize[-1]
        resized = _scale_size(size, min(height / size[0], width / size[1]))
        offset = (height - resized[0]) // 2, (width - resized[1]) // 2
        return ImageTransform(size, resized, (height, width), offset)
    if steps.resize_mode == "fixed_height":
        height, min_width = (*steps.resize, 1)[:2]
        width = math.ceil(height * size[1] / size[0])
        if fixed_width or width <= min_width:
            return ImageTransform(size, (height, min(width, min_width)), (height, min_width))
        return ImageTransform(size, (height, width), (height, round_up(width, _LINE_WIDTH_STEP)))
    multiple = steps.size_multiple
    height, width = (
        max(1, round(side / multiple)) * multiple for side in _compute_resized_size(size, steps)
    )
    if not steps.crop:
        return ImageTransform(size, (height, width), (height, width))
    round_offset = math.floor if steps.floors_crop_offset else round
    crop = steps.crop[0], steps.crop[-1]
    offset = -round_offset((height - crop[0]) / 2), -round_offset((width - crop[1]) / 2)
    return ImageTransform(size, (height, width), crop, offset)


def transform_image(
    image: Image.Image, transform: ImageTransform, steps: Preprocessing
) -> Image.Image:
    """Return `image` as the model sees it, before normalization."""
    if math.prod(transform.resized_size) > (Image.MAX_IMAGE_PIXELS or math.inf):
        raise ValueError(f"at {image.width} x {image.height} it is too narrow to resize")
    fill = {"letterbox": _LETTERBOX_GREY, "fixed_height": _LINE_PADDING_GREY}
    return transform.apply(image, FILTERS[steps.interpolation], fill.get(steps.resize_mode, 0))


def _compute_resized_size(size: Size, steps: Preprocessing) -> tuple[float, float]:
    """Round as torchvision and transformers do, because models were trained on their results."""
    if steps.resize_mode == "least_scaling":
        factors = steps.resize[0] / size[0], steps.resize[-1] / size[1]
        factor = min(factors, key=lambda factor: abs(1 - factor))
        return size[0] * factor, size[1] * factor
    if len(steps.resize) == 2:
        return steps.resize[0], steps.resize[1]
    shorter: float = steps.resize[0] if steps.resize else min(size)
    if steps.max_side and shorter * max(size) / min(size) > steps.max_side:
        shorter = steps.max_side * min(size) / max(size)
    if round(shorter) == min(size):
        return size
    longer = int(shorter * max(size) / min(size))
    return (longer, round(shorter)) if size[1] < size[0] else (round(shorter), longer)


def _scale_size(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
