"""Detectors: one small class for each layout of outputs."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np

from perfkit.errors import ModelError
from perfkit.tasks.base import IMAGENET_MEAN, IMAGENET_SCALE, Task, softmax
from perfkit.tasks.boxes import Detections
from perfkit.tasks.predictions import name_classes
from perfkit.tasks.preprocess import View
from perfkit.tensors import Array, Port

# Corners, scores and class ids of the candidates that pass the threshold.
Candidates = tuple[Array, Array, Array]

_NOTHING = Detections(np.empty(0), np.empty(0), np.empty(0))


class Detection(Task):
    """Shared by all layouts: suppress overlaps, move boxes onto the frame, and name them."""

    name = "detection"
    expects = ""
    normalized = False  # Whether boxes come as 0–1 and not as the input's pixels.
    nms_iou: float | None = None

    def __init__(self, outputs: Sequence[Port] = (), **settings: Any) -> None:
        super().__init__(**settings)
        self.output_names = [port.name.lower() for port in outputs]

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        """Whether outputs of these shapes can be read this way."""
        raise NotImplementedError

    @classmethod
    def class_count(cls, shapes: list[tuple[int, ...]]) -> int:
        return 0

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        raise NotImplementedError

    def decode(self, outputs: list[Array], view: View) -> Detections:
        xyxy, scores, ids = self.candidates(outputs, view)
        if not len(scores):
            return _NOTHING
        real = np.isfinite(xyxy).all(axis=1) & np.isfinite(scores) & np.isfinite(ids)
        xyxy, scores, ids = xyxy[real], scores[real], ids[real].astype(np.int32)
        order: Array
        if self.nms_iou is not None and len(scores) > 1:
            xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).astype(float)
            order = np.ravel(cv2.dnn.NMSBoxesBatched(xywh, scores, ids, 0.0, self.nms_iou))  # type: ignore[arg-type,call-overload]
        else:
            order = np.argsort(-scores, kind="stable")
        order = order.astype(int)
        xyxy = view.to_frame(xyxy[order], self.normalized)
        visible = (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
        kept = order[visible]
        labels = name_classes(ids[kept], self.labels)
        return Detections(xyxy[visible], scores[kept], ids[kept], labels)

    def _best(self, boxes: Array, scores: Array) -> Candidates:
        """Each box's best class, where that passes the threshold."""
        best = scores.max(axis=1)
        keep = best >= self.threshold
        return boxes[keep], best[keep], scores[keep].argmax(axis=1)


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

    @classmethod
    def class_count(cls, shapes: list[tuple[int, ...]]) -> int:
        return shapes[0][2] + shapes[1][2] - 5

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        logits, boxes = (output[0] for output in outputs)
        if boxes.shape[1] != 4 or (logits.shape[1] == 4 and _boxes_first(self.output_names)):
            logits, boxes = boxes, logits
        boxes, scores, ids = self._best(boxes, self.probabilities(logits))
        return _corners(boxes), scores, ids

    def probabilities(self, logits: Array) -> Array:
        return softmax(logits)[:, :-1]  # The last class is "no object".


class SigmoidDETR(DETR):
    """Later members of the family, such as RT-DETR, score each class on its own."""

    name = "detr-sigmoid"
    expects = "logits [1,N,classes] and boxes [1,N,4]"

    @classmethod
    def class_count(cls, shapes: list[tuple[int, ...]]) -> int:
        return super().class_count(shapes) + 1

    def probabilities(self, logits: Array) -> Array:
        return (1 + np.tanh(logits / 2)) / 2


class YOLOv5(Detection):
    name = "yolov5"
    expects = "[1,N,5+classes]"
    scale = 255.0
    resize = "letterbox"
    nms_iou = 0.45

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) >= 1 and len(shapes[0]) == 3 and shapes[0][2] > 5

    @classmethod
    def class_count(cls, shapes: list[tuple[int, ...]]) -> int:
        return shapes[0][2] - 5

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = outputs[0][0]
        likely = np.flatnonzero(rows[:, 4] >= self.threshold)
        scores = rows[likely, 5:] * rows[likely, 4:5]
        return self._best(_corners(self.centres(rows, likely, view)), scores)

    def centres(self, rows: Array, chosen: Array, view: View) -> Array:
        return _in_pixels(rows[chosen, :4], view)


class YOLOX(YOLOv5):
    name = "yolox"
    expects = "[1,N,5+classes], undecoded, with one row for each cell at strides 8, 16 and 32"
    color = "bgr"
    scale = 1.0
    resize = "letterbox-top-left"

    def centres(self, rows: Array, chosen: Array, view: View) -> Array:
        cells = grid(view.width, view.height, len(rows))
        if cells is None:
            raise ModelError(f"The model gives {len(rows)} rows; yolox expects {self.expects}.")
        raw, cell = rows[chosen], cells[chosen]
        if len(raw) and raw[:, 2:4].max() > 10:  # No logarithm is this large: already decoded.
            return raw[:, :4]
        return np.hstack([raw[:, :2] + cell[:, :2], np.exp(raw[:, 2:4])]) * cell[:, 2:]


class YOLOv8(Detection):
    name = "yolov8"
    expects = "[1,4+classes,N]"
    scale = 255.0
    resize = "letterbox"
    nms_iou = 0.7

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][1] > 4

    @classmethod
    def class_count(cls, shapes: list[tuple[int, ...]]) -> int:
        return shapes[0][1] - 4

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = outputs[0][0].T
        boxes, scores, ids = self._best(rows[:, :4], rows[:, 4:])
        return _corners(_in_pixels(boxes, view)), scores, ids


class EndToEndYOLO(Detection):
    name = "yolo-end-to-end"
    expects = "[1,N,6]: corners, score and class"
    scale = 255.0
    resize = "letterbox"

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][2] == 6

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        rows = outputs[0][0]
        rows = rows[rows[:, 4] >= self.threshold]
        return _in_pixels(rows[:, :4], view), rows[:, 4], rows[:, 5]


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

    @classmethod
    def class_count(cls, shapes: list[tuple[int, ...]]) -> int:
        return min(shapes, key=len)[2]

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        scores, boxes = sorted(outputs, key=np.ndim)
        return self._best(boxes.reshape(-1, 4), scores[0])


class TensorFlowDetection(Detection):
    name = "tensorflow"
    expects = "boxes [1,N,4], classes [1,N], scores [1,N] and a count [1]"
    mean = scale = 127.5
    normalized = True

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        ranked = sorted(shapes, key=len)
        return [len(shape) for shape in ranked] == [1, 2, 2, 3] and ranked[3][2] == 4

    def candidates(self, outputs: list[Array], view: View) -> Candidates:
        count, ids, scores, boxes = (output[0] for output in sorted(outputs, key=np.ndim))
        names = [n for n, out in zip(self.output_names, outputs, strict=False) if out.ndim == 2]
        # TFLite exports have no telling names, but class ids are whole and scores are not.
        if "score" in "".join(names[:1]) or (ids % 1).any():
            ids, scores = scores, ids
        keep = (scores >= self.threshold) & (np.arange(len(scores)) < count)
        return boxes[keep][:, [1, 0, 3, 2]], scores[keep], ids[keep]


LAYOUTS: dict[str, type[Detection]] = {
    layout.name: layout
    for layout in (
        *(SSD, DETR, SigmoidDETR, YOLOX, YOLOv4, YOLOv5, YOLOv8),
        *(EndToEndYOLO, TensorFlowDetection),
    )
}


def ssd_rows(output: Array) -> Array:
    """The rows before the one whose image id is -1. What follows it is stale memory."""
    rows = output.reshape(-1, 7)
    end = np.flatnonzero(rows[:, 0] < 0)
    return rows[: end[0]] if len(end) else rows


@cache
def grid(width: int, height: int, count: int) -> Array | None:
    """`(x, y, stride)` of each cell, if the usual YOLO strides give exactly `count` cells."""
    for strides in ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32)):
        sizes = [(-(-width // stride), -(-height // stride), stride) for stride in strides]
        if sum(across * down for across, down, _ in sizes) == count:
            cells = [(x, y, s) for w, h, s in sizes for y in range(h) for x in range(w)]
            return np.array(cells, np.float32)
    return None


def _corners(centres: Array) -> Array:
    half = centres[:, 2:] / 2
    return np.hstack([centres[:, :2] - half, centres[:, :2] + half])


def _in_pixels(boxes: Array, view: View) -> Array:
    """Ultralytics exports give pixels, except to TFLite, where they give 0–1."""
    return boxes * ([view.width, view.height] * 2) if len(boxes) and boxes.max() <= 2 else boxes


def _boxes_first(names: list[str]) -> bool:
    return bool(names) and "box" in names[0]
