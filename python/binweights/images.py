"""Image files as arrays, the way a viewer shows them. Needs Pillow."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from .errors import BinweightsError, SourceError, damaged
from .files import unreadable
from .tensor import Array

# Not all that Pillow knows: it opens some formats by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


class NotAnImageError(SourceError):
    """The file is in none of the image formats."""


def load_image(path: str, size: tuple[int, int] | None = None, channels: int = 3) -> Array:
    """uint8 of shape (height, width, channels): upright, on white, and stretched to `size`.

    `size` is (height, width). `channels` is 1 for grey or 3 for RGB.
    """
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise BinweightsError(
            "reading images needs Pillow. Install it with `pip install pillow`."
        ) from None
    warnings.filterwarnings("ignore", module=r"PIL\.")  # About odd metadata, which is not used.
    try:
        with Image.open(path, formats=_FORMATS) as opened:
            opened.load()
            ImageOps.exif_transpose(opened, in_place=True)
            image = _to_8_bits(path, opened)
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("L" if channels == 1 else "RGB")
    except UnidentifiedImageError:
        known = ", ".join(_FORMATS)
        raise NotAnImageError(f"{path}: this is not an image in one of {known}.") from None
    except Image.DecompressionBombError:
        raise SourceError(f"{path}: the image has too many pixels. Scale it down.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        if isinstance(error, OSError) and error.errno:
            raise unreadable(path, error) from None
        raise damaged(path, f"the image cannot be decoded ({error})") from None
    if size is not None:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(image.height, image.width, channels)


def _to_8_bits(path: str, image: Any) -> Any:
    """Pillow's own conversion would clip 16-bit grey to white."""
    from PIL import Image

    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode == "F" or not 0 <= values.min() <= values.max() <= 0xFFFF:
        raise SourceError(f"{path}: 32-bit pixels have no fixed range. Save it with 8 or 16 bits.")
    return Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
