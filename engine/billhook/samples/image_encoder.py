"""Convert images to model inputs."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from billhook.arrays import Array
from billhook.errors import UserError
from billhook.samples.batching import has_channels_last
from billhook.samples.image_decoding import convert_for_display, translate_image_errors
from billhook.samples.image_geometry import ImageTransform, plan_transform, transform_image
from billhook.samples.inputs import SampleInputSpec, describe_inputs
from billhook.samples.preprocessing import choose_preprocessing
from billhook.samples.reader_context import ReaderContext
from billhook.samples.source import Sample, SampleContext

_PIXEL_MASK = "pixel_mask"  # DETR's mask of the pixels that are not padding.


def accepts_images(specs: Sequence[SampleInputSpec]) -> bool:
    """Return whether `specs` are one input of rank 4, and optionally a pixel mask."""
    return [spec.rank for spec in specs if spec.name != _PIXEL_MASK] == [4]


class ImageEncoder:
    """The preprocessing `steps` from `origin`, with the channel count and layout of the model."""

    def __init__(self, context: ReaderContext) -> None:
        if not accepts_images(context.specs):
            raise UserError(
                f"Images need a model with one input of rank 4, but this one takes "
                f"{describe_inputs(context.specs)}. Give such samples as arrays in a .npz file."
            )
        self._spec, *self._mask_specs = sorted(context.specs, key=lambda x: x.name == _PIXEL_MASK)
        shape = self._spec.shape or ()
        self._channels_last = has_channels_last(shape)
        channel_count, height, width = (shape[3], *shape[1:3]) if self._channels_last else shape[1:]
        if channel_count not in (None, 1, 3):
            raise UserError(
                f"Images have 1 or 3 channels, but the model takes {self._spec.describe()}."
            )
        self._mode, self._has_fixed_width = "L" if channel_count == 1 else "RGB", bool(width)
        self.steps, self.origin = choose_preprocessing(
            context.settings, context.entries, (height, width) if height and width else None
        )
        if channel_count == 1 and max(len(self.steps.mean), len(self.steps.std)) > 1:
            raise UserError(f"The model takes greyscale images, but {self.origin} is for RGB.")

    def resize(self, image: Image.Image, origin: str) -> tuple[Image.Image, ImageTransform]:
        """Return `image` as the model sees it before normalization, and the geometry applied."""
        with translate_image_errors(origin):
            image = convert_for_display(image, self._mode)
            size = image.height, image.width
            transform = plan_transform(size, self.steps, fixed_width=self._has_fixed_width)
            return transform_image(image, transform, self.steps), transform

    def encode(self, image: Image.Image, origin: str) -> Sample:
        """Return the inputs for `image`. `origin` names it in error messages."""
        resized, transform = self.resize(image, origin)
        steps = self.steps
        pixels: Array = np.atleast_3d(np.asarray(resized, np.float32))
        if steps.channel_order == "bgr":
            pixels = pixels[:, :, ::-1]
        mean, std = np.array(steps.mean, np.float32), np.array(steps.std, np.float32)
        pixels = (pixels * np.float32(steps.scale) - mean) / std
        if not self._channels_last:
            pixels = np.ascontiguousarray(pixels.transpose(2, 0, 1))
        inputs = {
            self._spec.name: self._spec.convert_sample(pixels, f"{origin} after preprocessing")
        }
        for spec in self._mask_specs:
            sides = zip((spec.shape or (1, None, None))[1:], transform.input_size, strict=False)
            inputs[spec.name] = np.ones([1, *(fixed or side for fixed, side in sides)], spec.dtype)
        return Sample(inputs, None, SampleContext(transform=transform))
