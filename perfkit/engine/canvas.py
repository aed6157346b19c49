"""Boxes and text, drawn straight on the YUV planes that the encoder takes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import av
import cv2
import numpy as np

from .frame import Encoding, Frame, check_size, from_bgr, planes_of, yuv_of
from .tables import readable
from .tensors import Array

RGB = tuple[int, int, int]

# Okabe and Ito's colours, which colour-blind readers can tell apart; all carry black text.
PALETTE: tuple[RGB, ...] = (
    (86, 180, 233),
    (240, 228, 66),
    (0, 190, 138),
    (230, 159, 0),
    (204, 121, 167),
    (255, 255, 255),
    (240, 120, 40),
)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class Canvas:
    """The picture that a `Task` draws on. Coordinates are in the pixels of the source frame.

    Example:
        >>> class Greeting(pk.Task):
        ...     def decode(self, outputs, view):
        ...         return "hello"
        ...
        ...     def draw(self, canvas, result):
        ...         canvas.box([10, 30, 60, 80], result)
        >>> run = pk.run_video("video.mp4", "model.xml", task=Greeting, out="a.mp4", max_frames=3)
    """

    def __init__(self, frame: Frame, height: int | None = None) -> None:
        height = height or frame.height
        # H.264 in 4:2:0, the kind that browsers play, needs even sides.
        self.width = _even(round(frame.width * height / frame.height))
        self.height = _even(height)
        check_size(self.width, self.height, "The annotated picture")
        self.encoding = Encoding(frame.encoding.matrix)
        self.picture = av.VideoFrame(self.width, self.height, "yuv420p")
        self._planes = planes_of(self.picture)
        self._scale = (1.0, 1.0)
        self._line = 2 * max(1, round(min(self.width, self.height) / 540))
        self._text_height = _even(max(16, round(min(self.width, self.height) / 32)))

    @classmethod
    def blank(cls, height: int) -> "Canvas":
        dark = Frame((np.full((9, 16, 3), 40, np.uint8),))
        canvas = cls(dark, height)
        canvas.show(dark)
        return canvas

    def show(self, frame: Frame) -> None:
        """Start again from this frame."""
        self._scale = (self.width / frame.width, self.height / frame.height)
        planes: Sequence[Array] = frame.planes
        same = len(planes) == 3 and frame.encoding.matrix == self.encoding.matrix
        if not same:
            bgr = planes[0] if len(planes) == 1 else frame.to_bgr()
            planes = cv2.split(cv2.transform(bgr, from_bgr(self.encoding)))
        for index, (plane, target) in enumerate(zip(planes, self._planes, strict=True)):
            if plane.shape == target.shape:
                np.copyto(target, plane)
            else:
                shrinking = plane.shape[0] > 1.5 * target.shape[0]
                method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
                cv2.resize(plane, target.shape[::-1], target, interpolation=method)
            if same and frame.encoding.full_range:
                cv2.convertScaleAbs(target, target, (224 if index else 219) / 255, 16)

    def box(self, xyxy: Sequence[float], label: str = "", color: RGB = PALETTE[0]) -> None:
        """Outline a box.

        Args:
            xyxy: Its corners, as `[x0, y0, x1, y1]`.
            label: Text to write above it.
            color: Red, green and blue, from 0 to 255.
        """
        x0, y0, x1, y1 = (round(v * self._scale[i % 2] / 2) for i, v in enumerate(xyxy))
        yuv = yuv_of(color, self.encoding)
        for plane, value, zoom in zip(self._planes, yuv, (2, 1, 1), strict=True):
            for inset in range(self._line * zoom // 2):
                corner = (x0 * zoom + inset, y0 * zoom + inset)
                cv2.rectangle(plane, corner, (x1 * zoom - 1 - inset, y1 * zoom - 1 - inset), value)
        if label:
            self._stamp(label, 2 * x0, 2 * y0 - self._text_height, color)

    def line(self, points: Any, color: RGB = PALETTE[0]) -> None:
        """Draw a line through some points. A single point becomes a dot.

        Args:
            points: Each as `[x, y]`.
            color: Red, green and blue, from 0 to 255.
        """
        path = np.reshape(points, (-1, 2)) * self._scale
        width = self._line if len(path) > 1 else 3 * self._line
        path = path if len(path) > 1 else path.repeat(2, axis=0)
        yuv = yuv_of(color, self.encoding)
        for plane, value, step in zip(self._planes, yuv, (1, 2, 2), strict=True):
            cv2.polylines(
                plane, [(path / step).round().astype(np.int32)], False, value, width // step
            )

    def tint(self, polygon: Any, color: RGB = PALETTE[0]) -> None:
        """Colour an area, which keeps its light and shade.

        Args:
            polygon: Its outline, as points of `[x, y]`.
            color: Red, green and blue, from 0 to 255.
        """
        outline = (np.reshape(polygon, (-1, 2)) * self._scale / 2).round().astype(np.int32)
        _, *chroma = yuv_of(color, self.encoding)
        for plane, value in zip(self._planes[1:], chroma, strict=True) if len(outline) else ():
            cv2.fillPoly(plane, [outline], value)

    def text(self, text: str, x: float = 0, y: float = 0, color: RGB = PALETTE[0]) -> None:
        """Write text on a coloured patch.

        Args:
            text: One line or several.
            x: The patch's left edge.
            y: Its top edge.
            color: Its red, green and blue, from 0 to 255.
        """
        left, top = (2 * round(v * s / 2) for v, s in zip((x, y), self._scale, strict=True))
        for row, line in enumerate(text.splitlines()):
            self._stamp(line, left, top + row * self._text_height, color)

    def _paint(self, bgr: Array, xyxy: Sequence[float], opacity: Array) -> None:
        """Stretch a picture over a box. `opacity` is from 0 to 1, for each of its pixels."""
        layers = cv2.split(cv2.transform(bgr, from_bgr(self.encoding)))
        for plane, layer, step in zip(self._planes, layers, (1, 2, 2), strict=True):
            x0, y0, x1, y1 = (round(v * self._scale[i % 2] / step) for i, v in enumerate(xyxy))
            under = plane[y0:y1, x0:x1]
            if under.size:
                over = cv2.resize(layer, under.shape[::-1])
                weights = cv2.resize(opacity.astype(np.float32), under.shape[::-1])
                under[...] = cv2.blendLinear(over, under, weights, 1 - weights)

    def _legend(self, lines: Sequence[tuple[str, RGB]]) -> None:
        for row, (text, color) in enumerate(lines):
            self._stamp(text, 0, row * self._text_height, color)

    def caption(self, text: str) -> None:
        """Write one line in the bottom left corner."""
        self._stamp(text, 0, self.height, (20, 20, 20))

    def to_frame(self) -> Frame:
        return Frame(tuple(plane.copy() for plane in self._planes), self.encoding)

    def _stamp(self, text: str, x: int, y: int, color: RGB) -> None:
        luma, *chroma = yuv_of(color, self.encoding)
        sprite = _sprite(text[:200], self._text_height, luma)[: self.height, : self.width]
        height, width = sprite.shape
        x, y = max(0, min(x, self.width - width)), max(0, min(y, self.height - height))
        self._planes[0][y : y + height, x : x + width] = sprite
        for plane, value in zip(self._planes[1:], chroma, strict=True):
            plane[y // 2 : (y + height) // 2, x // 2 : (x + width) // 2] = value


@lru_cache(maxsize=512)
def _sprite(text: str, height: int, background: int) -> Array:
    text = readable(text)
    scale, weight = height / 40, max(1, height // 24)
    (width, _), _ = cv2.getTextSize(text, _FONT, scale, weight)
    sprite = np.full((height, _even(width + height // 2)), background, np.uint8)
    origin, ink = (height // 4, round(height * 0.75)), 16 if background > 110 else 235
    cv2.putText(sprite, text, origin, _FONT, scale, ink, weight, cv2.LINE_AA)
    return sprite


def _even(size: int) -> int:
    return max(2, size + size % 2)
