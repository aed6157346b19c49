"""Detectors that have picked each box's class: as the rows of one table, or as several lists."""

import re

import numpy as np

from .detectors import Candidates, Detection
from .task import View
from .tensors import Array
from .yolo import YOLO

CORNERS = ("x1", "y1", "x2", "y2")


class Rows(Detection):
    """One row for each box. `columns` names its values, in the words that PINTO's exports use."""

    columns = ""

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        width = len(cls.columns.split())
        rank = 2 if "batchno" in cls.columns else 3
        return len(shapes) == 1 and len(shapes[0]) == rank and shapes[0][-1] == width

    def _columns(self) -> list[str]:
        return self.columns.split()

    def _table(self, outputs: list[Array]) -> Array:
        """Its rows, as corners, score and class."""
        columns = self._columns()
        rows = max(outputs, key=np.ndim).reshape(-1, len(columns))
        return rows[:, [columns.index(name) for name in (*CORNERS, "score", "classid")]]

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = self._table(outputs)
        rows = rows[rows[:, 4] >= self.threshold]
        return self._in_pixels(rows[:, :4], view), rows[:, 4], rows[:, 5]

    def impossible_values(self, outputs: list[Array], view: View) -> str:
        if (self._table(self._real(outputs))[:, 5] % 1).any():  # Even where the score is 0.
            return "its class ids are not whole numbers"
        return super().impossible_values(outputs, view)


class EndToEndYOLO(YOLO, Rows):
    name = "yolo-end-to-end"
    expects = "[1,N,6]: corners, score and class"
    columns = "x1 y1 x2 y2 score classid"


class DeepStream(EndToEndYOLO):
    """DeepStream-Yolo's exports, which have a row for every cell."""

    name = "deepstream"
    expects = "[1,N,6]: corners, score and class, before NMS"
    nms_iou = 0.45


class YOLOv7(YOLO, Rows):
    name = "yolov7"
    expects = "[N,7]: the frame's number, corners, class and score"
    columns = "batchno x1 y1 x2 y2 classid score"


class FlatYOLONAS(YOLO, Rows):
    name = "yolo-nas-flat"
    expects = "[N,7]: the frame's number, corners, score and class"
    columns = "batchno x1 y1 x2 y2 score classid"


class PINTO(Rows):
    """PINTO's model zoo. The output's name lists its columns, whose order varies."""

    name = "pinto"
    expects = "[N,7]: the frame's number, class, score and corners"
    columns = "batchno classid score x1 y1 x2 y2"
    color = "bgr"
    resize = "letterbox-top-left"

    @classmethod
    def columns_in(cls, name: str) -> list[str] | None:
        named = re.findall("|".join(cls.columns.split()), name.lower())
        return named if sorted(named) == sorted(cls.columns.split()) else None

    def _columns(self) -> list[str]:
        return self.columns_in("".join(self.output_names)) or super()._columns()


class BoxesAndLabels(Detection):
    """The Open Model Zoo's newer detectors, and MMDetection's exports."""

    name = "boxes-and-labels"
    expects = "boxes [N,5], which are corners and a score, and labels [N]"
    color = "bgr"

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        ranked = sorted(shapes, key=len)
        return [len(shape) for shape in ranked] in ([1, 2], [2, 3]) and ranked[1][-1] == 5

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        ids, rows = sorted(outputs, key=np.ndim)
        ids, rows = ids.ravel(), rows.reshape(-1, 5)
        keep = (rows[:, 4] >= self.threshold) & (ids >= 0)
        return self._in_pixels(rows[keep, :4], view), rows[keep, 4], ids[keep]


class Lists(Detection):
    """Corners, scores and classes, each in an output of its own, and perhaps their count."""

    _has_count = False

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        boxes = [shape for shape in shapes if len(shape) == 3 and shape[2] == 4]
        if len(boxes) != 1 or len(shapes) != 3 + cls._has_count:
            return False
        return sum(shape[1:] in (boxes[0][1:2], (boxes[0][1], 1)) for shape in shapes) >= 2

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        order = sorted(range(len(outputs)), key=lambda place: outputs[place].size)
        ids, scores, boxes = (outputs[place].ravel() for place in order[-3:])
        # TFLite exports have no telling names, but class ids are whole and scores are not.
        if "scores_first" not in self._traits and (ids % 1).any() != (scores % 1).any():
            self._traits["scores_first"] = bool((ids % 1).any())
        name = "".join(self.output_names[order[-3] :][:1])
        if self._traits.get("scores_first", "score" in name):
            ids, scores = scores, ids
        keep = scores >= self.threshold
        if self._has_count:
            keep &= np.arange(len(scores)) < outputs[order[0]].item()
        return self._corners(boxes.reshape(-1, 4)[keep], view), scores[keep], ids[keep]

    def _corners(self, boxes: Array, view: View) -> Array:
        return self._in_pixels(boxes, view)


class LabelsBoxesScores(Lists):
    """The makers' own exports of RT-DETR, D-FINE and DEIM, which take `orig_target_sizes`."""

    name = "labels-boxes-scores"
    expects = "labels [1,N], corners [1,N,4] and scores [1,N]"
    scale = 255.0


class YOLONAS(YOLO, Lists):
    name = "yolo-nas"
    expects = "a count [1,1], corners [1,N,4], scores [1,N] and classes [1,N]"
    _has_count = True


class TensorFlowDetection(Lists):
    name = "tensorflow"
    expects = "boxes [1,N,4], classes [1,N], scores [1,N] and a count [1]"
    mean = scale = 127.5
    normalized = True
    _has_count = True

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        ranked = sorted(shapes, key=len)
        return [len(shape) for shape in ranked] == [1, 2, 2, 3] and ranked[3][2] == 4

    def _corners(self, boxes: Array, view: View) -> Array:
        return boxes[:, [1, 0, 3, 2]]
