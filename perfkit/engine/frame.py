"""A decoded frame, its colours, and the cheap way from it to a model's input."""

import dataclasses
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from typing import Any

import av
import cv2
import numpy as np

from .errors import ConfigError, VideoError
from .tensors import MAX_SIDE, Array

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

Box = tuple[int, int, int, int]
Ticks = int | Fraction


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


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """An upright picture, kept as the decoder made it: Y, U and V planes, or one BGR array.

    The planes may be the decoder's reference pictures, so nothing may write to them.

    Attributes:
        index: Its number in its source.
        time: The seconds since the first frame.
        width: In pixels.
        height: In pixels.
        file: The name of its file, if it is an image.

    Example:
        >>> next(pk.stream("video.mp4", "model.xml")).frame.to_bgr().shape
        (96, 128, 3)
    """

    planes: tuple[Array, ...]
    encoding: Encoding = Encoding()
    index: int = 0
    start: Fraction = Fraction(0)
    duration: Fraction = Fraction(1, 25)
    pixel_aspect: Fraction = Fraction(1)
    file: str | None = None

    @property
    def width(self) -> int:
        return self.planes[0].shape[1]

    @property
    def height(self) -> int:
        return self.planes[0].shape[0]

    @property
    def time(self) -> float:
        """Seconds since the first frame."""
        return float(self.start)

    @property
    def _bytes(self) -> int:
        return sum(plane.nbytes for plane in self.planes)

    @property
    def _moment(self) -> tuple[float, float, int, int]:
        """Its time, duration, width and height."""
        return self.time, float(self.duration), self.width, self.height

    def __repr__(self) -> str:
        return f"Frame({self.index}, {self.width}×{self.height}, at {self.time:.3f} s)"

    def to_rgb(self) -> Array:
        """A new u8 array of `(height, width, 3)`, in the order that matplotlib takes."""
        return self.resized(self.width, self.height, "rgb")

    def to_bgr(self) -> Array:
        """A new u8 array of `(height, width, 3)`, in the order that OpenCV takes."""
        return self.resized(self.width, self.height, "bgr")

    def resized(self, width: int, height: int, color: str, crop: Box | None = None) -> Array:
        """A new `(height, width, channels)` u8 array in `rgb`, `bgr` or `gray`.

        Planes are resized first and converted after, so the cost follows the size asked for
        and not the size of the frame.
        """
        planes = self.planes if crop is None else [self._cut(p, crop) for p in self.planes]
        small = [cv2.resize(plane, (width, height)) for plane in planes]
        if len(small) == 3:
            order = "rgb" if color == "rgb" else "bgr"
            image = cv2.transform(cv2.merge(small), from_yuv(self.encoding, order))
        else:
            image = cv2.cvtColor(small[0], cv2.COLOR_BGR2RGB) if color == "rgb" else small[0]
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[..., None] if color == "gray" else image

    def _within(self, side: int) -> "Frame":
        """A copy that is no more than `side` pixels wide and high."""
        zoom = min(1, side / max(self.width, self.height))
        width, height = max(1, round(zoom * self.width)), max(1, round(zoom * self.height))
        return Frame((self.resized(width, height, "bgr"),), pixel_aspect=self.pixel_aspect)

    def _area(self, region: Box | None) -> Box:
        """The part of a region that lies in the frame. Even offsets suit the colour planes."""
        if not region:
            return 0, 0, self.width, self.height
        if not isinstance(region[0], int | float):
            raise ConfigError("A list of regions is for a list of sources. Here, give one region.")
        if region[0] >= self.width - 1 or region[1] >= self.height - 1:
            raise ConfigError(
                f"region is {','.join(map(str, region))}, which lies outside a frame of "
                f"{self.width}×{self.height}. Give x0,y0,x1,y1 in its pixels."
            )
        return (
            region[0] // 2 * 2,
            region[1] // 2 * 2,
            min(region[2], self.width),
            min(region[3], self.height),
        )

    def _size(self, region: Box | None) -> tuple[int, int]:
        x0, y0, x1, y1 = self._area(region)
        return x1 - x0, y1 - y0

    def _in_region(self, region: Box | None) -> "Frame":
        return self._part(self._area(region)) if region else self

    def _part(self, box: Box) -> "Frame":
        return dataclasses.replace(self, planes=tuple(self._cut(p, box) for p in self.planes))

    def _cut(self, plane: Array, box: Box) -> Array:
        across, down = plane.shape[1] / self.width, plane.shape[0] / self.height
        x, y = int(box[0] * across), int(box[1] * down)
        return plane[y : max(y + 1, round(box[3] * down)), x : max(x + 1, round(box[2] * across))]


class DecodedFrame(Frame):
    """A frame whose planes and times are worked out only when they are asked for.

    That is most of what Python would spend on a frame that is neither inferred nor drawn.
    """

    _picture: av.VideoFrame
    _ticks: tuple[Ticks, Ticks, Fraction]  # Its start and its duration, and their time base.

    @cached_property
    def planes(self) -> tuple[Array, ...]:  # type: ignore[override]
        return planes_of(self._picture)

    @cached_property
    def start(self) -> Fraction:  # type: ignore[override]
        return self._ticks[0] * self._ticks[2]

    @cached_property
    def duration(self) -> Fraction:  # type: ignore[override]
        return self._ticks[1] * self._ticks[2]

    @property
    def _moment(self) -> tuple[float, float, int, int]:
        if "_ticks" not in vars(self):  # It is a changed copy.
            return super()._moment
        start, duration, base = self._ticks
        above, below, sized = base.numerator, base.denominator, vars(self).get("_picture") or self
        return (
            float(start * above / below),
            float(duration * above / below),
            sized.width,
            sized.height,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, tuple(getattr(self, field.name) for field in dataclasses.fields(self))


def without_pixels(frame: Frame) -> Frame:
    """A black frame of this size, number and time. The decoder can use the memory again."""
    picture = vars(frame).pop("_picture", None)
    if picture is None:
        return dataclasses.replace(frame, planes=_blank(frame.width, frame.height))
    vars(frame)["planes"] = _blank(picture.width, picture.height)
    return frame


@lru_cache(maxsize=64)
def _blank(width: int, height: int) -> tuple[Array]:
    return (np.broadcast_to(np.uint8(0), (height, width, 3)),)


def check_size(width: int, height: int, name: str) -> None:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise VideoError(
            f"{name} is {width}×{height}; expected 1 to {MAX_SIDE:,} pixels a side. Resize it."
        )


def planes_of(frame: av.VideoFrame) -> tuple[Array, ...]:
    """Views, not copies, of an 8-bit planar frame."""
    return tuple(
        np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]  # type: ignore[call-overload]
        for plane in frame.planes[:3]
    )
