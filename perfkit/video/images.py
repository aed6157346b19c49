"""Image files and arrays as BGR pictures."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from perfkit.errors import VideoError, warn
from perfkit.tensors import Array
from perfkit.video.frame import check_size

# Image.open has a lower limit of its own. A WebP cannot be too large.
_HEADERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
)


HEIF_SUFFIXES = (".heic", ".heif", ".hif")


def read_image(path: Path, note: Callable[[str], object] = warn) -> Array:
    if path.suffix.lower() in HEIF_SUFFIXES:
        return _read_heif(path)
    for header in _HEADERS:  # Only its size is read, so that a huge one is never decoded.
        with contextlib.suppress(SyntaxError, OSError, ValueError), path.open("rb") as file:
            check_size(*header(file).size, path.name)
            break
    # imdecode honours EXIF orientation and, unlike imread on Windows, takes any file name.
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except (OSError, cv2.error):
        image = None
    if image is None:
        raise VideoError(f"{path.name} is not a readable image. Check that it opens.")
    check_size(image.shape[1], image.shape[0], path.name)
    return image if image.dtype == np.uint8 else _in_8_bits(image, note)


def _in_8_bits(image: Array, note: Callable[[str], object]) -> Array:
    """A camera of 10 to 14 bits often saves its values as they are, in a file of 16."""
    brightest = float(np.nanmax(image))
    if image.dtype.kind == "f" and brightest <= 1:
        return cv2.convertScaleAbs(image.clip(0), alpha=255)
    bits = next((bits for bits in (8, 10, 12, 14) if brightest < 2**bits), 16)
    if bits < 16 or image.dtype != np.uint16:
        note(
            f"An image of {image.dtype} was taken to hold {bits} bits, by its brightest pixel, and "
            "was brought to 8. If that is not its camera's range, convert it yourself."
        )
    return (image / 2 ** (bits - 8)).clip(0, 255).astype(np.uint8)


def _read_heif(path: Path) -> Array:
    """A phone's photo. FFmpeg would give one of its tiles; libheif joins them, and turns it."""
    import pillow_heif

    try:
        photo = pillow_heif.open_heif(path, convert_hdr_to_8bit=True, bgr_mode=True)
        check_size(photo.size[0], photo.size[1], path.name)
        return as_bgr(np.asarray(photo))
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError) as error:
        raise VideoError(f"{path.name} is not a readable image. Check that it opens.") from error


def as_bgr(item: Any) -> Array:
    image = np.asarray(item.convert("RGB"))[..., ::-1] if hasattr(item, "getpixel") else item
    image = np.asarray(image)
    if image.ndim == 2:
        image = image[..., None]
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise VideoError(
            f"A frame is {image.dtype} with shape {image.shape}; expected uint8 "
            "(height, width, 3) in BGR order, or grey, or BGRA."
        )
    check_size(image.shape[1], image.shape[0], "A frame")
    # Always a copy: the caller may refill its array while this frame is still in flight.
    return image.repeat(3, axis=2) if image.shape[2] == 1 else np.array(image[..., :3], order="C")
