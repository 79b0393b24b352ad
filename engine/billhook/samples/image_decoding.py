"""Decode image files to 8-bit pixels, as a viewer displays them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from billhook.errors import UserError
from billhook.samples.archives import FileEntry

# Pillow hands some formats to external programs. Only these are opened.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")


@contextmanager
def open_image(file: FileEntry) -> Iterator[Image.Image]:
    """Yield the image in `file`, not yet decoded. Errors inside the block name the file."""
    with translate_image_errors(file.name):
        yield Image.open(file.open(), formats=_FORMATS)


def decode_image(content: bytes, origin: str) -> Image.Image:
    """Return the image in the file `content`, with its pixels not yet decoded."""
    with translate_image_errors(origin):
        return Image.open(io.BytesIO(content), formats=_FORMATS)


@contextmanager
def translate_image_errors(origin: str) -> Iterator[None]:
    """Report Pillow's errors as a UserError that names `origin`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError:
        raise
    except UnidentifiedImageError as error:
        raise UserError(f"{origin} is not an image, or is corrupt.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {origin}: {error}") from error


def convert_for_display(image: Image.Image, mode: str) -> Image.Image:
    """Return `image` rotated by its EXIF data, opaque, and in `mode`, which is "RGB" or "L"."""
    is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    image = ImageOps.exif_transpose(image)
    if is_16_bit:  # Pillow's own conversion clips instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = _scale_wide_pixels(image)
    elif image.has_transparency_data:
        image = _flatten_alpha(image.convert("RGBA"))
    return image.convert(mode)


def _scale_wide_pixels(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    if image.mode == "F" and 0 <= pixels.min() <= pixels.max() <= 1:
        return Image.fromarray(np.round(255 * pixels).astype(np.uint8))
    raise ValueError(
        f"its {pixels.dtype} values, from {pixels.min():g} to {pixels.max():g}, have no defined "
        "white level. Save it with 8 or 16 bits or as floats from 0 to 1, or give arrays."
    )


def _flatten_alpha(image: Image.Image) -> Image.Image:
    """Composite over white or, if only the alpha channel draws a white image, over black."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(on_white).min() < 255 or image.getchannel("A").getbbox() is None:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
