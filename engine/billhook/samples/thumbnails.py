"""Encode small images of samples as data URLs."""

import base64
import io

import numpy as np
from PIL import Image

from billhook.arrays import Array

MAX_THUMBNAIL_SIDE = 224
_MIN_SIDE = 8


def encode_data_url(image: Image.Image, image_format: str) -> str:
    """Return `image` as a data URL in `image_format`, which is "jpeg" or "png"."""
    encoded = io.BytesIO()
    image.save(encoded, image_format, quality=90)
    return f"data:image/{image_format};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def encode_thumbnail(image: Image.Image) -> str:
    """Scale `image` down in place, and return it as a JPEG data URL."""
    image.thumbnail((MAX_THUMBNAIL_SIDE, MAX_THUMBNAIL_SIDE))
    return encode_data_url(image, "jpeg")


def encode_array_thumbnail(batch: Array) -> str | None:
    """Return the first sample of `batch`, min-max normalized, if it has the shape of an image."""
    if batch.ndim != 4:
        return None
    pixels = (np.moveaxis(batch[0], 0, -1) if batch.shape[1] in (1, 3) else batch[0]).astype(float)
    if pixels.shape[2] not in (1, 3) or min(pixels.shape[:2]) < _MIN_SIDE:
        return None
    normalized = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    return encode_thumbnail(Image.fromarray(normalized.astype(np.uint8).squeeze()))
