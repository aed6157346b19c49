"""The YOLO family: boxes, poses, masks and oriented boxes, before or after NMS."""

from functools import cache
from typing import Any

import cv2
import numpy as np

from . import predictions
from .detectors import Candidates, Detection, WithKeypoints, corners
from .errors import ModelError
from .predictions import Detections
from .task import View
from .tensors import Array

MAX_ORIENTED = 1500  # Each candidate is compared with every other.


class YOLO(Detection):
    scale = 255.0
    resize = "letterbox"
    _scored_by_every_class = True


class YOLOv4(Detection):
    name = "yolov4"
    expects = "boxes [1,N,1,4] and confidences [1,N,classes]"
    scale = 255.0
    normalized = True
    nms_iou = 0.45

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        ranked = sorted(shapes, key=len)
        return [len(s) for s in ranked] == [3, 4] and ranked[1][1:] == (ranked[0][1], 1, 4)

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return min(shapes, key=len)[2]

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        scores, boxes = sorted(outputs, key=np.ndim)
        return self._best(boxes.reshape(-1, 4), scores[0])


class YOLOv5(YOLO):
    name = "yolov5"
    expects = "[1,N,5+classes]"
    nms_iou = 0.45
    _has_objectness = True

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) >= 1 and len(shapes[0]) == 3 and shapes[0][2] > 5

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return shapes[0][2] - 5

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = outputs[0][0]
        likely = np.flatnonzero(rows[:, 4] >= self.threshold)
        scores = rows[likely, 5:] * rows[likely, 4:5]
        return self._best(corners(self.centres(rows, likely, view)), scores)

    def impossible_values(self, outputs: list[Array], view: View) -> str:
        rows = self._real(outputs)[0][0]
        if (len(rows) > 1 and (rows[:, 4] == 1).all()) == self._has_objectness:
            return f"its fifth value is {'' if self._has_objectness else 'not '}1 everywhere"
        objects = rows[rows[:, 4] >= 0.5]
        if 0 < len(objects) < len(rows) and np.median(objects[:, 5:].max(axis=1)) < 0.1:
            return "its objects have no class, so the fifth value is no objectness"
        return super().impossible_values(outputs, view)

    def centres(self, rows: Array, chosen: Array, view: View) -> Array:
        return self._in_pixels(rows[chosen, :4], view)


class YOLOv6(YOLOv5):
    name = "yolov6"
    expects = "[1,N,5+classes], whose fifth value is always 1"
    _has_objectness = False


class YOLOX(YOLOv5):
    name = "yolox"
    expects = "[1,N,5+classes], undecoded, with one row for each cell at strides 8, 16 and 32"
    color = "bgr"
    scale = 1.0
    resize = "letterbox-top-left"
    _scored_by_every_class = False

    def centres(self, rows: Array, chosen: Array, view: View) -> Array:
        cells = grid(view.width, view.height, len(rows))
        if cells is None:
            raise ModelError(f"The model gives {len(rows)} rows; yolox expects {self.expects}.")
        raw, cell = rows[chosen], cells[chosen]
        if "decoded" not in self._traits and len(raw):  # No offset or logarithm is this large.
            self._traits["decoded"] = bool(np.median(raw[:, :4].max(axis=1)) > 10)
        if self._traits.get("decoded"):
            return raw[:, :4]
        return np.hstack([raw[:, :2] + cell[:, :2], np.exp(raw[:, 2:4])]) * cell[:, 2:]


class YOLOv8(YOLO):
    name = "yolov8"
    expects = "[1,4+classes,N]"
    nms_iou = 0.7

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][1] > 4

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return shapes[0][1] - 4

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = outputs[0][0].T
        boxes, scores, ids = self._best(rows[:, :4], rows[:, 4:])
        return corners(self._in_pixels(boxes, view)), scores, ids


class TransposedYOLOv8(YOLOv8):
    name = "yolov8-transposed"
    expects = "[1,N,4+classes]"

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][1] > shapes[0][2] > 4

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return shapes[0][2] - 4

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        return super().candidates([outputs[0].transpose(0, 2, 1)], view)


class CornersAndScores(YOLO):
    """YOLO-NAS, PP-YOLOE and DAMO-YOLO, before NMS."""

    name = "corners-and-scores"
    expects = "corners [1,N,4], and scores [1,N,classes] or [1,classes,N]"
    nms_iou = 0.7
    _first_class = 0

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        if [len(shape) for shape in shapes] != [3, 3]:
            return False
        return any(a[2] == 4 and a[1] in b[1:] for a, b in (shapes, shapes[::-1]))

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return min(shapes[0][1:]) + min(shapes[1][1:]) - 4

    def _tables(self, outputs: list[Array]) -> tuple[Array, Array]:
        """The corners and the scores, with a row for each box."""
        first, second = (output[0] for output in outputs)
        if "boxes_first" not in self._traits:  # With four classes, only the values tell.
            by_values = first.shape == second.shape
            is_first = first.mean() > second.mean() if by_values else first.shape[1] == 4
            self._traits["boxes_first"] = bool(is_first)
        boxes, table = (first, second) if self._traits["boxes_first"] else (second, first)
        return boxes, table if len(table) == len(boxes) else table.T

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        boxes, table = self._tables(outputs)
        boxes, scores, ids = self._best(boxes, table[:, self._first_class :])
        return self._in_pixels(boxes, view), scores, ids + self._first_class

    def impossible_values(self, outputs: list[Array], view: View) -> str:
        sums = self._tables(self._real(outputs))[1].sum(axis=1)
        if np.allclose(sums, 1, atol=0.02) != bool(self._first_class):
            return f"its scores {'do not ' if self._first_class else ''}add up to 1"
        return super().impossible_values(outputs, view)


class SSDCorners(CornersAndScores):
    """pytorch-ssd, and the Ultra-Light face detectors that grew from it."""

    name = "ssd-corners"
    expects = "corners [1,N,4], and scores [1,N,classes] whose first is the background's"
    mean, scale = 127.0, 128.0
    resize = "stretch"
    nms_iou = 0.3
    _scored_by_every_class = False
    _first_class = 1


class YOLOHead(YOLO):
    """A head that gives more values for each box.

    Before NMS its output is `[1, 4+classes+more, cells]`, with centres and sizes. After NMS it is
    `[1, N, 6+more]`, with corners, a score and a class.
    """

    nms_iou: float | None = 0.7
    _after_nms = False  # The registry sets it, from the file's record or else the shapes.

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][2] > 5

    def _more(self, shapes: list[tuple[int, ...]]) -> int:
        """How many more values each box has."""
        raise NotImplementedError

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return 0 if self._after_nms else min(shapes, key=len)[1] - 4 - self._more(shapes)

    def _rows(self, outputs: list[Array]) -> Candidates:
        """The candidates, each with its box and its further values as the model gives them."""
        table, more = min(outputs, key=np.ndim)[0], self._more([out.shape for out in outputs])
        if self._after_nms:
            if table.shape[1] != 6 + more:
                raise ModelError(f"The task {self.name} expects {self.expects}.")
            rows = table[table[:, 4] >= self.threshold]
            return np.delete(rows, [4, 5], axis=1), rows[:, 4], rows[:, 5]
        rows, scores, ids = self._best(table.T, table[4:-more].T)
        return np.hstack([rows[:, :4], rows[:, -more:]]), scores, ids

    def _corners(self, boxes: Array) -> Array:
        return boxes if self._after_nms else corners(boxes)


class YOLOPose(YOLOHead, WithKeypoints):
    name = "yolo-pose"
    expects = "[1,4+classes+keypoints,N] or [1,N,6+keypoints]"
    _keypoints: tuple[int, int] | None = None  # How many, and whether each has 2 or 3 values.

    def _more(self, shapes: list[tuple[int, ...]]) -> int:
        if self._keypoints:
            return self._keypoints[0] * self._keypoints[1]
        return shapes[0][2] - 6 if self._after_nms else shapes[0][1] - 5  # With one class.

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows, scores, ids = self._rows(outputs)
        unit, each = self._unit(rows[:, :4], view), self._keypoints[1] if self._keypoints else 3
        points = np.ones((len(rows), (rows.shape[1] - 4) // each, 3))
        if rows[:, 4:].size != points[..., :each].size:
            raise ModelError(f"The task {self.name} expects three values for each keypoint.")
        points[..., :each] = rows[:, 4:].reshape(points[..., :each].shape)
        flat = (points * (*unit, 1)).reshape(len(rows), 3 * points.shape[1])
        return np.hstack([self._corners(rows[:, :4] * (unit * 2)), flat]), scores, ids

    @property
    def _point_count(self) -> int:  # type: ignore[override]
        return self._keypoints[0] if self._keypoints else 17


class YOLOSegment(YOLOHead):
    """Each box has weights for a few prototype masks, whose weighted sum is its own mask."""

    name = "yolo-segment"
    expects = "[1,4+classes+32,N] or [1,N,38], and prototype masks [1,32,H,W]"
    _channels_last = False  # The registry sets it from the input's layout.

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        ranked = sorted(shapes, key=len)
        return [len(s) for s in ranked] == [3, 4] and min(ranked[1][1:]) > 1

    def _more(self, shapes: list[tuple[int, ...]]) -> int:
        return max(shapes, key=len)[3 if self._channels_last else 1]

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows, scores, ids = self._rows(outputs)
        return (
            np.hstack([self._corners(self._in_pixels(rows[:, :4], view)), rows[:, 4:]]),
            scores,
            ids,
        )

    def _extras(self, boxes: Array, outputs: list[Array], view: View) -> dict[str, Any]:
        prototypes = max(outputs, key=np.ndim)[0].astype(np.float32, copy=False)
        axis = 2 if self._channels_last else 0
        masks = np.tensordot(boxes[:, 4:].astype(np.float32), prototypes, (1, axis))
        inside = np.ceil(boxes[:, :4]).clip(view.place[:2] * 2, view.place[2:] * 2).astype(int)
        across, down = masks.shape[2] / view.width, masks.shape[1] / view.height
        polygons = []
        for mask, (x0, y0, x1, y1) in zip(masks, inside.tolist(), strict=True):
            # Only the part within the box is enlarged.
            source = [[across, 0, (x0 + 0.5) * across - 0.5], [0, down, (y0 + 0.5) * down - 0.5]]
            part = cv2.warpAffine(
                mask,
                np.array(source),
                (max(1, x1 - x0), max(1, y1 - y0)),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
            polygons.append(
                view._points_to_frame(predictions.polygon_of(part > 0) + np.array([x0, y0]))
            )
        return {"polygons": polygons}

    def _nothing(self) -> Detections:
        return Detections(np.empty(0), np.empty(0), np.empty(0), polygons=())


class YOLOOriented(YOLOHead):
    """Its boxes are centres and sizes, after NMS too, and the further value is an angle."""

    name = "yolo-obb"
    expects = "[1,5+classes,N] or [1,N,7]"

    def _more(self, shapes: list[tuple[int, ...]]) -> int:
        return 1

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows, scores, ids = self._rows(outputs)
        turned = np.hstack([self._in_pixels(rows[:, :4], view), rows[:, 4:5]])
        points = predictions.corners_of(turned)
        return np.hstack([points.min(axis=1), points.max(axis=1), turned]), scores, ids

    def _survivors(self, boxes: Array, scores: Array, ids: Array) -> Array:
        order = np.argsort(-scores, kind="stable")[:MAX_ORIENTED]
        if self._nms_limit is None:
            return order
        beaten, groups = np.zeros(len(order), bool), self._nms_groups(ids[order])
        for own in (groups == group for group in np.unique(groups)):
            alike = np.triu(predictions.prob_iou(boxes[order[own], 4:]), 1)
            beaten[own] = (alike > self._nms_limit).any(axis=0)
        return order[~beaten]

    def _extras(self, boxes: Array, outputs: list[Array], view: View) -> dict[str, Any]:
        return {"corners": view._points_to_frame(predictions.corners_of(boxes[:, 4:]))}

    def _nothing(self) -> Detections:
        return Detections(np.empty(0), np.empty(0), np.empty(0), corners=np.empty((0, 4, 2)))


@cache
def grid(width: int, height: int, count: int) -> Array | None:
    """`(x, y, stride)` of each cell, if the usual YOLO strides give exactly `count` cells."""
    for strides in ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32)):
        sizes = [(-(-width // stride), -(-height // stride), stride) for stride in strides]
        if sum(across * down for across, down, _ in sizes) == count:
            cells = [(x, y, s) for w, h, s in sizes for y in range(h) for x in range(w)]
            return np.array(cells, np.float32)
    return None
