"""The matrices between YUV and RGB."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from perfkit.tensors import Array

# FFmpeg's AVColorSpace values, with the weights of red and blue in luma.
BT709, BT601 = 1, 6
_WEIGHTS = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}


@dataclass(frozen=True)
class Encoding:
    """How YUV values stand for colours."""

    matrix: int = BT601
    full_range: bool = False

    @classmethod
    def of(cls, tag: int, full_range: bool, width: int, height: int) -> "Encoding":
        if tag not in _WEIGHTS:  # Untagged: as players do, take HD for BT.709.
            tag = BT709 if width >= 1280 or height > 576 else BT601
        return cls(tag, full_range)


@cache
def _rgb_to_yuv(encoding: Encoding) -> Array:
    red, blue = _WEIGHTS[encoding.matrix]
    y = np.array([red, 1 - red - blue, blue])
    u = (np.array([0, 0, 1]) - y) / (2 - 2 * blue)
    v = (np.array([1, 0, 0]) - y) / (2 - 2 * red)
    luma, chroma, black = (1, 1, 0) if encoding.full_range else (219 / 255, 224 / 255, 16)
    return np.array([[*y * luma, black], [*u * chroma, 128], [*v * chroma, 128], [0, 0, 0, 1]])


@cache
def from_yuv(encoding: Encoding, color: str) -> Array:
    """The 3×4 matrix for `cv2.transform` from YUV to `rgb` or `bgr`."""
    rows = np.linalg.inv(_rgb_to_yuv(encoding))[:3]
    return np.ascontiguousarray(rows if color == "rgb" else rows[::-1], np.float32)


@cache
def from_bgr(encoding: Encoding) -> Array:
    """The 3×4 matrix for `cv2.transform` from BGR to YUV."""
    return np.ascontiguousarray(_rgb_to_yuv(encoding)[:3, [2, 1, 0, 3]], np.float32)


@cache
def yuv_of(rgb: tuple[int, int, int], encoding: Encoding) -> tuple[int, ...]:
    return tuple(round(value) for value in _rgb_to_yuv(encoding)[:3] @ [*rgb, 1])
