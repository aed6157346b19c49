"""Face detectors, which give a box and five points for each cell of a few grids."""

from collections import Counter

import numpy as np

from .detectors import Candidates, WithKeypoints, corners
from .errors import ModelError
from .task import View
from .tensors import Array
from .yolo import grid


class Faces(WithKeypoints):
    """Each grid has its own outputs: of 1 value for scores, 4 for boxes and 10 for points."""

    labels = ("face",)
    resize = "letterbox-top-left"
    _padding = 0
    _point_count = 5
    _widths: tuple[dict[int, int], ...] = ()  # How many outputs of each width it may have.

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        widths = Counter(shape[-1] for shape in shapes if len(shape) in (2, 3))
        return widths.total() == len(shapes) and dict(widths) in cls._widths

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return 1

    def _grids(self, outputs: list[Array], width: int) -> list[Array]:
        """The outputs of this width, from the finest grid on."""
        tables = (output.reshape(-1, width) for output in outputs if output.shape[-1] == width)
        return sorted(tables, key=len, reverse=True)

    def _likely(
        self, outputs: list[Array], view: View, scores: Array, anchors: int
    ) -> tuple[Array, Array, Array, Array]:
        """For the rows that pass the threshold: their cells, boxes, points and scores."""
        cells = grid(view.width, view.height, len(scores) // anchors)
        if cells is None:
            raise ModelError(f"The model gives {len(scores)} rows; {self.name} has other grids.")
        rows = np.flatnonzero(scores >= self.threshold)
        boxes, points = (self._grids(outputs, width) for width in (4, 10))
        offsets = np.vstack(points)[rows] if points else np.empty((len(rows), 0))
        offsets = offsets.reshape(len(rows), offsets.shape[1] // 2, 2)
        return cells[rows // anchors], np.vstack(boxes)[rows], offsets, scores[rows]

    def _joined(self, cells: Array, boxes: Array, offsets: Array, scores: Array) -> Candidates:
        """`boxes` are in cells, and `offsets` lead from each cell to its points."""
        points = np.ones((*offsets.shape[:2], 3))
        points[..., :2] = (offsets + cells[:, None, :2]) * cells[:, None, 2:]
        flat = points.reshape(len(cells), 3 * points.shape[1])
        return np.hstack([boxes * cells[:, 2:], flat]), scores, np.zeros(len(cells))


class YuNet(Faces):
    name = "yunet"
    expects = "cls, obj, bbox and kps, for each of the strides 8, 16 and 32"
    color = "bgr"
    nms_iou = 0.3
    _widths = ({1: 6, 4: 3, 10: 3},)

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        halves = [table.clip(0, 1) for table in self._grids(outputs, 1)]
        scores = np.sqrt(np.vstack(halves[::2]) * np.vstack(halves[1::2])).ravel()
        cells, raw, offsets, scores = self._likely(outputs, view, scores, anchors=1)
        boxes = corners(np.hstack([raw[:, :2] + cells[:, :2], np.exp(raw[:, 2:])]))
        return self._joined(cells, boxes, offsets, scores)


class SCRFD(Faces):
    name = "scrfd"
    expects = "scores, distances and perhaps points, for each of the strides 8, 16 and 32"
    mean, scale = 127.5, 128.0
    nms_iou = 0.4
    _widths = ({1: 3, 4: 3, 10: 3}, {1: 3, 4: 3})

    @property
    def _point_count(self) -> int:  # type: ignore[override]
        return 5 if len(self.output_names) == 9 else 0

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        scores = np.vstack(self._grids(outputs, 1)).ravel()
        cells, away, offsets, scores = self._likely(outputs, view, scores, anchors=2)
        boxes = np.hstack([cells[:, :2] - away[:, :2], cells[:, :2] + away[:, 2:]])
        return self._joined(cells, boxes, offsets, scores)
