"""Detectors: what all share, and the layouts of SSD and DETR."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from .predictions import Detections, name_classes
from .task import IMAGENET_MEAN, IMAGENET_SCALE, BuiltIn, View, sigmoid, softmax
from .tensors import Array

# The corners, scores and class ids of the candidates that pass the threshold. Whatever else a
# layout has for a box, such as keypoints, follows its four corners.
Candidates = tuple[Array, Array, Array]

MAX_CANDIDATES = 30_000  # That go into NMS, as in Ultralytics' `val`.
USUAL_NMS_IOU = 0.7
_NOTHING = Detections(np.empty(0), np.empty(0), np.empty(0))


class Detection(BuiltIn):
    """Shared by all layouts: suppress overlaps, move boxes onto the frame, and name them."""

    name = "detection"
    normalized = False  # Whether boxes come as 0–1 and not as the input's pixels.
    nms_iou: float | None = None  # `None` for a model that needs no NMS, or has done it.
    agnostic_nms = False
    _scored_by_every_class = False  # Whether its makers' mAP counts each class of a box.
    _every_class = False  # Whether a box is a candidate for each class, and not only its best.
    _lowest_score = 0.0  # Below which the model itself gives no box, if its file says so.
    _proven = False  # Whether real frames have shown this reading to be right.

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        raise NotImplementedError

    def decode(self, outputs: list[Array], view: View) -> Detections:
        outputs = self._real(outputs)
        boxes, scores, ids = self.candidates(outputs, view)
        if not len(scores):
            return self._nothing()
        real = np.isfinite(boxes).all(axis=1) & np.isfinite(scores) & np.isfinite(ids)
        boxes, scores, ids = boxes[real], scores[real], ids[real].astype(np.int32)
        order = self._survivors(boxes, scores, ids).astype(int)
        xyxy = view.to_frame(boxes[order, :4], self.normalized)
        visible = (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
        kept = order[visible]
        labels, extras = (
            name_classes(ids[kept], self.labels),
            self._extras(boxes[kept], outputs, view),
        )
        return Detections(xyxy[visible], scores[kept], ids[kept], labels, **extras)

    def _nothing(self) -> Detections:
        return _NOTHING

    def _survivors(self, boxes: Array, scores: Array, ids: Array) -> Array:
        """The candidates that no better one overlaps, the surest first."""
        if self._nms_limit is None or len(scores) < 2:
            return np.argsort(-scores, kind="stable")
        xywh = np.hstack([boxes[:, :2], boxes[:, 2:4] - boxes[:, :2]]).astype(float)
        groups = self._nms_groups(ids)
        return np.ravel(cv2.dnn.NMSBoxesBatched(xywh, scores, groups, 0.0, self._nms_limit))  # type: ignore[arg-type,call-overload]

    @property
    def _nms_limit(self) -> float | None:
        return USUAL_NMS_IOU if self.nms_iou is None and self.agnostic_nms else self.nms_iou

    def _nms_groups(self, ids: Array) -> Array:
        """Only the boxes of one group suppress each other."""
        return np.zeros_like(ids) if self.agnostic_nms else ids

    def _extras(self, boxes: Array, outputs: list[Array], view: View) -> dict[str, Any]:
        """The optional fields of `Detections` for these candidates."""
        return {}

    def _best(self, boxes: Array, scores: Array) -> Candidates:
        """Each box's best class, or with `_every_class` each class, that passes the threshold."""
        if self._every_class:
            rows, ids = np.nonzero(scores >= self.threshold)
            kept = np.argsort(-scores[rows, ids], kind="stable")[:MAX_CANDIDATES]
            return boxes[rows[kept]], scores[rows[kept], ids[kept]], ids[kept]
        best = scores.max(axis=1)
        keep = best >= self.threshold
        return boxes[keep], best[keep], scores[keep].argmax(axis=1)

    def _settle(self, samples: Sequence[tuple[list[Array], View]]) -> None:
        for outputs, view in samples:
            self.replace(threshold=1e-6).candidates(self._real(outputs), view)

    def _unit(self, boxes: Array, view: View) -> tuple[int, int]:
        """What turns the model's coordinates into pixels. Exports to TFLite give 0–1."""
        if "from_0_to_1" not in self._traits and boxes.any():
            self._traits["from_0_to_1"] = bool(np.median(boxes[boxes.any(axis=1)].max(axis=1)) <= 2)
        return (view.width, view.height) if self._traits.get("from_0_to_1") else (1, 1)

    def _in_pixels(self, boxes: Array, view: View) -> Array:
        return boxes * (self._unit(boxes, view) * 2)

    def impossible_values(self, outputs: list[Array], view: View) -> str:
        """Why a frame's outputs cannot mean what this layout takes them to, if they cannot."""
        _, scores, ids = self.replace(threshold=1e-4).candidates(self._real(outputs), view)
        if (scores > 1.05).any():
            return "its scores are above 1"
        if (ids % 1).any() or (ids < 0).any():
            return "its class ids are not whole numbers"
        return ""

    def _sane(self, boxes: Array, view: View) -> Array:
        """Whether each has a size, and lies in the picture."""
        size = np.array([view.width, view.height])
        corners = boxes[:, :4].reshape(-1, 2, 2) / (1 if self.normalized else size)
        sides, centres = corners[:, 1] - corners[:, 0], corners.mean(axis=1)
        return ((sides > 0.002) & (sides < 2) & (centres > -0.1) & (centres < 1.1)).all(axis=1)


class WithKeypoints(Detection):
    """Each candidate's corners are followed by its points, as `x, y, score`."""

    _point_count = 17

    def _extras(self, boxes: Array, outputs: list[Array], view: View) -> dict[str, Any]:
        points = boxes[:, 4:].reshape(len(boxes), (boxes.shape[1] - 4) // 3, 3).copy()
        limits = view.frame.width, view.frame.height
        points[..., :2] = view._points_to_frame(points[..., :2]).clip(0, limits)
        return {"keypoints": points} if points.shape[1] else {}

    def _nothing(self) -> Detections:
        points = np.empty((0, self._point_count, 3)) if self._point_count else None
        return Detections(np.empty(0), np.empty(0), np.empty(0), keypoints=points)

    def _sane(self, boxes: Array, view: View) -> Array:
        if boxes.shape[1] == 4:
            return super()._sane(boxes, view)
        points = boxes[:, 4:].reshape(len(boxes), -1, 3)
        away = np.abs(points[..., :2].mean(axis=1) - (boxes[:, :2] + boxes[:, 2:4]) / 2)
        near = (away < 0.75 * (boxes[:, 2:4] - boxes[:, :2])).all(axis=1)
        return super()._sane(boxes, view) & near


class SSD(Detection):
    name = "ssd"
    expects = "[1,1,N,7]"
    color = "bgr"
    normalized = True

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and shapes[0][:-2] in ((), (1,), (1, 1)) and shapes[0][-1:] == (7,)

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = ssd_rows(outputs[0])
        rows = rows[rows[:, 2] >= self.threshold]
        return rows[:, 3:], rows[:, 2], rows[:, 1]


class DETR(Detection):
    name = "detr"
    expects = "logits [1,N,classes+1] and boxes [1,N,4]"
    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE
    normalized = True

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        paired = [len(shape) for shape in shapes] == [3, 3] and shapes[0][1] == shapes[1][1]
        return paired and 4 in (shapes[0][2], shapes[1][2])

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return shapes[0][2] + shapes[1][2] - 5

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        first, second = (output[0] for output in outputs)
        if "boxes_first" not in self._traits:
            self._traits["boxes_first"] = self._boxes_come_first(first, second)
        boxes, logits = (first, second) if self._traits["boxes_first"] else (second, first)
        boxes, scores, ids = self._best(boxes, self.probabilities(logits))
        return corners(boxes), scores, ids

    def _boxes_come_first(self, first: Array, second: Array) -> bool:
        """With four logits the two have one shape. But boxes run from 0 to 1, and logits do not."""
        if first.shape != second.shape:
            return first.shape[1] == 4
        beyond = [np.mean(np.abs(values - 0.5) > 1) for values in (first, second)]
        if beyond[0] != beyond[1]:
            return bool(beyond[0] < beyond[1])
        return "box" in "".join(self.output_names[:1])

    def probabilities(self, logits: Array) -> Array:
        return softmax(logits)[:, :-1]  # The last class is "no object".


class SigmoidDETR(DETR):
    """Later members of the family, such as RT-DETR, score each class on its own."""

    name = "detr-sigmoid"
    expects = "logits [1,N,classes] and boxes [1,N,4]"
    _scored_by_every_class = True

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return super().class_count(shapes) + 1

    def probabilities(self, logits: Array) -> Array:
        return sigmoid(logits)


class RTDETR(Detection):
    """Ultralytics' export. Newer ones have picked each box's class already."""

    name = "rtdetr"
    expects = "[1,N,4+classes] or [1,N,6], with centres and sizes from 0 to 1"
    scale = 255.0
    normalized = True

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][2] > 4

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return 0 if shapes[0][2] == 6 else shapes[0][2] - 4

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = outputs[0][0]
        if "picked" not in self._traits:
            self._traits["picked"] = rows.shape[1] == 6 and not (rows[:, 5] % 1).any()
        if not self._traits["picked"]:
            return self._best(corners(rows[:, :4]), rows[:, 4:])
        rows = rows[rows[:, 4] >= self.threshold]
        return corners(rows[:, :4]), rows[:, 4], rows[:, 5]


def ssd_rows(output: Array) -> Array:
    """The rows before the one whose image id is -1. What follows it is stale memory."""
    rows = output.reshape(-1, 7)
    end = np.flatnonzero(rows[:, 0] < 0)
    return rows[: end[0]] if len(end) else rows


def corners(centres: Array) -> Array:
    """Boxes of `[x, y, width, height]` as `[x0, y0, x1, y1]`."""
    half = centres[:, 2:] / 2
    return np.hstack([centres[:, :2] - half, centres[:, :2] + half])
