"""The gallery of an evaluation's worst mistakes."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from perfkit.tables import shortened
from perfkit.tasks.boxes import Detections, iou, pair_up
from perfkit.tasks.classification import Classes
from perfkit.video import preview
from perfkit.video.canvas import PALETTE, Canvas
from perfkit.video.frame import Frame

SHOWN, HEIGHT = 6, 300
RIGHT, MISSED, FALSE = PALETTE[2], PALETTE[1], PALETTE[6]


@dataclass(frozen=True, order=True)
class Mistake:
    """An image that the model got wrong. `badness` ranks it."""

    badness: float
    file: str
    text: str
    jpeg: bytes = field(compare=False, repr=False)


class Gallery:
    """Keeps the worst few, and draws only those."""

    def __init__(self) -> None:
        self._worst: list[Mistake] = []

    @property
    def mistakes(self) -> tuple[Mistake, ...]:
        return tuple(sorted(self._worst, reverse=True))

    def add_classes(self, frame: Frame, truth: str, found: Classes) -> None:
        """A wrong top class. The surer the model was, the worse."""
        names = shortened(truth, 22), shortened(found.labels[0], 22)
        text = "{}, taken for {} ({:.2f})".format(*names, found.scores[0])
        self._add(float(found.scores[0]), frame, text, lambda _: None)

    def add_boxes(
        self, frame: Frame, truth: Detections, crowds: Detections, found: Detections
    ) -> None:
        """Missed and false boxes. The more of the picture they cover, the worse."""
        pairs = pair_up(found._overlap(truth))
        right = np.isin(np.arange(len(found)), list(pairs))
        in_crowd = (
            iou(found.xyxy, crowds.xyxy) * (found.class_ids[:, None] == crowds.class_ids)
        ).any(axis=1)
        missed, false = (
            truth[~np.isin(np.arange(len(truth)), list(pairs.values()))],
            found[~right & ~in_crowd],
        )
        wrong = np.vstack([missed.xyxy, false.xyxy])
        sides = np.sqrt(
            np.abs((wrong[:, 2:] - wrong[:, :2]).prod(axis=1)) / (frame.width * frame.height)
        )
        text = f"{len(missed)} missed, {len(false)} false, {len(pairs)} right"
        self._add(float(sides.sum()), frame, text, partial(_draw, found[right], missed, false))

    def _add(self, badness: float, frame: Frame, text: str, draw: Callable[[Canvas], None]) -> None:
        if badness <= (self._worst[0].badness if len(self._worst) == SHOWN else 0):
            return
        canvas = Canvas(frame, HEIGHT)
        canvas.show(frame)
        draw(canvas)
        mistake = Mistake(badness, frame.file or "", text, preview.jpeg(canvas.to_frame().to_bgr()))
        (heapq.heappushpop if len(self._worst) == SHOWN else heapq.heappush)(self._worst, mistake)


def _draw(right: Detections, missed: Detections, false: Detections, canvas: Canvas) -> None:
    for boxes, color in ((right, RIGHT), (missed, MISSED), (false, FALSE)):
        for xyxy, label in zip(boxes.xyxy.tolist(), boxes.labels, strict=True):
            canvas.box(xyxy, "" if boxes is right else label, color)
