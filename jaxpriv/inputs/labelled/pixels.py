"""Encoded images into arrays, with pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxpriv.errors import InputError, blamed_on
from jaxpriv.inputs.bounds import check_memory

# Pillow goes by content, not by suffix, and hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
_GREY_MODES = {"1", "L", "LA"}


def decode_image(content: bytes, *, upright: bool) -> np.ndarray:
    """Returns uint8 [H, W, 1] for a greyscale image, else [H, W, 3]. `upright` applies the EXIF orientation."""
    with blamed_on("this image is damaged", "Replace or remove it."), _open(content) as image:
        image.load()
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        return np.atleast_3d(_eight_bits(image))


@contextmanager
def refusing_bombs() -> Iterator[None]:
    """Pillow only warns of an image up to twice its limit. Enter this outside any threads: filters are global."""
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        yield


def room_for(count: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty [count, *shape] array, if there is room for it and for the model's float32 copy."""
    what = f"{count} records of shape {list(shape)}"
    check_memory((count, *shape), dtype.itemsize + 4, what, "Use fewer or smaller ones.")
    return np.empty((count, *shape), dtype)


def _open(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError("this is no PNG, JPEG, BMP or WebP image, or it is damaged. Convert or remove it.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError("this image has so many pixels that it may be a decompression bomb. Remove it.") from None


def _eight_bits(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255. Of 16-bit colour it keeps the high byte.
        return (np.asarray(image) >> 8).astype(np.uint8)
    if image.mode == "P":  # Straight to RGB, a palette with transparency gives a warning.
        image = image.convert("RGBA")
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))
