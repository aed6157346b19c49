"""The tasks that give a value for each pixel: its class, or its depth."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np

from .boxes import carried
from .canvas import Canvas
from .frame import Box
from .predictions import Prediction, name_classes
from .tables import Table
from .task import IMAGENET_MEAN, IMAGENET_SCALE, BuiltIn, View, beyond_0_to_1, sigmoid, softmax
from .tensors import Array

MIN_SHARE = 0.001  # Of the pixels, for a class to count as found.
FOREGROUND = 0.5  # The chance from which a pixel has a class that has no rivals.
IN_LEGEND = 6
# Hues that lie far apart for neighbouring classes, as BGR.
_HUES = np.array([[(69 * step + 100) % 180, 200, 255] for step in range(256)], np.uint8)
_COLORS = cv2.cvtColor(_HUES[None], cv2.COLOR_HSV2BGR)[0]


@dataclass(frozen=True, eq=False, repr=False)
class PixelMap(Prediction):
    """`_cells` are as the model gave them. They cover `_area` of a frame of `_size`."""

    _cells: Array
    _area: Box
    _size: tuple[int, int]

    def _carried(self, old: Array, new: Array) -> "PixelMap":
        corners = carried(np.reshape(self._area, (2, 2)), old, new).round().astype(int)
        x0, y0 = corners[0].clip(0, np.subtract(self._size, 1)).tolist()
        x1, y1 = corners[1].clip((x0 + 1, y0 + 1), self._size).tolist()
        return dataclasses.replace(self, _area=(x0, y0, x1, y1))

    def _on_frame(self, interpolation: int, elsewhere: float) -> Array:
        x0, y0, x1, y1 = self._area
        whole = np.full(self._size[::-1], elsewhere, self._cells.dtype)
        whole[y0:y1, x0:x1] = cv2.resize(self._cells, (x1 - x0, y1 - y0), None, 0, 0, interpolation)
        return whole


@dataclass(frozen=True, eq=False, repr=False)
class Mask(PixelMap):
    """A class for each pixel of one frame.

    Attributes:
        class_ids: An array of the frame's height and width. It is -1 where there is no class.
        shares: For each class that is there, its share of the pixels, the largest first.

    Example:
        >>> mask = next(pk.stream("video.mp4", "segmenter.xml")).value
        >>> mask.class_ids.shape
        (96, 128)
    """

    _names: Sequence[str] = ()
    _background: int = 0  # The class that is not drawn.

    @cached_property
    def class_ids(self) -> Array:
        return self._on_frame(cv2.INTER_NEAREST_EXACT, -1)

    @cached_property
    def _classes(self) -> list[tuple[int, str, float]]:
        shares = np.bincount(self._cells[self._cells >= 0]) / self._cells.size
        ids = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        names = name_classes(ids, self._names)
        return list(zip(ids.tolist(), names, shares[ids].tolist(), strict=True))

    @property
    def shares(self) -> dict[str, float]:
        return {name: share for _, name, share in self._classes}

    def to_dict(self) -> dict[str, Any]:
        """The mask as plain data, as a detections file holds it."""
        flat = self._cells.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=-2))
        classes = [{"class_id": i, "label": n, "share": round(s, 5)} for i, n, s in self._classes]
        return {
            "mask": {
                "classes": classes,
                "xyxy": list(self._area),
                "shape": list(self._cells.shape),
                "values": flat[starts].tolist(),
                "lengths": np.diff(starts, append=len(flat)).tolist(),
            }
        }

    def _draw(self, canvas: Canvas) -> None:
        canvas._paint(
            _COLORS[self._cells % 256], self._area, 0.5 * (self._cells > self._background)
        )
        if self._area == (0, 0, *self._size):
            shown = [
                each
                for each in self._classes
                if each[0] > self._background and each[2] >= MIN_SHARE
            ]
            lines = [(name, tuple(_COLORS[i % 256, ::-1].tolist())) for i, name, _ in shown]
            canvas._legend(lines[:IN_LEGEND])

    @property
    def _found(self) -> Sequence[str]:
        return [name for _, name, share in sorted(self._classes) if share >= MIN_SHARE]

    def _tables(self) -> list[Table]:
        rows = [(name, f"{share:.1%}") for name, share in self.shares.items()]
        return [Table("A class for each pixel", rows, ("Label", "Share of the pixels"))]


@dataclass(frozen=True, eq=False, repr=False)
class Depth(PixelMap):
    """A depth for each pixel of one frame, in the model's own unit. Many give its inverse.

    Attributes:
        values: An array of the frame's height and width. It is NaN where the model did not look.

    Example:
        >>> depth = next(pk.stream("video.mp4", "depth.xml")).value
        >>> depth.values.shape
        (96, 128)
    """

    @cached_property
    def values(self) -> Array:
        return self._on_frame(cv2.INTER_LINEAR, np.nan)

    def to_dict(self) -> dict[str, Any]:
        """Its range as plain data, as a detections file holds it."""
        cells = self._cells
        figures = {"min": cells.min(), "mean": cells.mean(), "max": cells.max()}
        return {"depth": {name: float(f"{value:.5g}") for name, value in figures.items()}}

    def _draw(self, canvas: Canvas) -> None:
        levels = cv2.normalize(self._cells, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)  # type: ignore[call-overload]
        colors = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)
        canvas._paint(colors, self._area, np.full(levels.shape, 0.85))

    def _tables(self) -> list[Table]:
        return [Table("A depth for each pixel", list(self.to_dict()["depth"].items()))]


class Dense(BuiltIn):
    """Of several maps, it reads the first. Training adds the others."""

    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE
    _channels_last = False  # The registry sets it, from the proportions of the input.

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes[0]) in (3, 4) and sum(side > 3 for side in shapes[0][1:]) >= 2

    def planes(self, outputs: list[Array], view: View) -> Array:
        """The map as `(channels, height, width)`, without a letterbox's padding."""
        planes = self._real(outputs)[0][0]
        if planes.ndim == 2 or self._channels_last:
            planes = np.moveaxis(np.atleast_3d(planes), 2, 0)
        zoom = planes.shape[2] / view.width, planes.shape[1] / view.height
        x0, y0, x1, y1 = np.multiply(view.place, zoom * 2).round().astype(int)
        return planes[:, y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)]

    def _place(self, view: View) -> tuple[Box, tuple[int, int]]:
        x0, y0, x1, y1 = map(round, view.crop)
        return (x0, y0, x1, y1), (view.frame.width, view.frame.height)


class SemanticSegmentation(Dense):
    name = "semantic-segmentation"
    expects = "[1,classes,H,W] or [1,H,W,classes], or one map of class ids or of foreground"
    threshold = 0.0
    _scores: str | None = None  # `probabilities` or `logits`, if the last layer tells.

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        count = shapes[0][3 if self._channels_last else 1] if len(shapes[0]) == 4 else 1
        return count if count > 1 else 0

    def decode(self, outputs: list[Array], view: View) -> Mask:
        self._settle([(outputs, view)])
        planes = self.planes(outputs, view)
        logits, apart = self._traits["logits"], self._traits["apart"]
        if len(planes) > 1:
            ids = planes.argmax(axis=0)
            if least := self.threshold or (FOREGROUND if apart else 0):
                chances = softmax(planes.T).T if logits else planes
                ids[chances.max(axis=0) < least] = -1
        elif self._traits["ids"]:
            ids = planes[0].clip(0)
        else:
            ids = (sigmoid(planes[0]) if logits else planes[0]) >= (self.threshold or FOREGROUND)
        return Mask(ids.astype(np.int16), *self._place(view), self.labels, -1 if apart else 0)

    def _settle(self, samples: Sequence[tuple[list[Array], View]]) -> None:
        if "ids" in self._traits:
            return
        maps = [self.planes(*sample) for sample in samples]
        values = np.hstack([planes.reshape(len(planes), -1) for planes in maps])
        beyond = beyond_0_to_1(values)
        logits = self._traits["logits"] = self._scores == "logits" if self._scores else beyond
        # With a sigmoid for each class, a pixel may have none, and no class is the background.
        sums_to_one = np.allclose(values.sum(axis=0), 1, atol=0.1)
        self._traits["apart"] = len(values) > 1 and not logits and not sums_to_one
        self._traits["ids"] = not self._scores and not (values % 1).any()

    def _lenient(self) -> Self:
        return self


class DepthEstimation(Dense):
    name = "depth"
    expects = "[1,H,W], [1,1,H,W] or [1,H,W,1]"

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return super().fits(shapes) and sum(side != 1 for side in shapes[0][1:]) == 2

    def decode(self, outputs: list[Array], view: View) -> Depth:
        return Depth(self.planes(outputs, view)[0].astype(np.float32), *self._place(view))
