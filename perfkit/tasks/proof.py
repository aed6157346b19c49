"""Proving a reading of a detector's outputs, or of a map, on real frames.

A right reading has marks that a wrong one lacks. Its values are possible, its boxes do not pile up
on one object, and they move with the picture when that is mirrored, shrunk and shifted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from perfkit.engine.boxes import iou
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ModelError
from perfkit.engine.frame import Frame
from perfkit.engine.maps import Dense
from perfkit.engine.task import PADDING, BuiltIn, View
from perfkit.engine.tensors import Array

SURE, WEAK = 0.25, 0.1  # A sure box may fade to a weak one when the picture moves.
MAX_BOXES = 20  # Of a frame.
ZOOM, SHIFT = 0.8, (0.18, 0.04)
FOLLOWS_IOU, PILE_IOU = 0.6, 0.75
ENOUGH_TO_REFUTE = 4  # Boxes. Fewer may all be the model's own mistakes.
STRONG = 2.0  # A weight that a false box or two, under a wrong scaling, does not reach.
MIN_LOGIT_RANGE = 2.0  # Heat maps of keypoints run from 0 to 1.
PATTERN_SIDE = 48

# What the model gives for a frame that was prepared as this task says.
Infer = Callable[[BuiltIn, Frame], tuple[list[Array], View]]


@dataclass
class Evidence:
    """What some frames showed of one reading. The counts are of sure boxes."""

    impossible: str = ""  # Values that no scaling of the pixels would explain.
    misplaced: bool = False
    boxes: int = 0
    piled: int = 0
    followed: int = 0
    weight: float = 0.0  # The sum of the scores of those that followed.
    on_own_frames: bool = False

    @property
    def fault(self) -> str:
        """Why the reading is wrong, if it surely is."""
        if self.impossible:
            return self.impossible
        if self.misplaced:
            return "its boxes have no size, or lie outside the picture"
        if self.boxes < ENOUGH_TO_REFUTE:
            return ""
        if self.piled >= 0.4 * self.boxes:
            return "its boxes pile up on one object, as they do before NMS"
        if self.followed < 0.2 * self.boxes:
            return "its boxes do not move with the picture"
        return ""

    @property
    def proven(self) -> bool:
        return not self.fault and self.followed >= max(1, 0.5 * self.boxes)

    @property
    def strong(self) -> bool:
        """Whether further frames are not needed to tell one scaling from another."""
        return self.proven and self.weight >= STRONG


def gather(
    groups: Sequence[Sequence[BuiltIn]], frames: Sequence[Frame], infer: Infer
) -> list[list[Evidence]]:
    """The evidence for each reading. It stops with the first group in which one is proven."""
    found = [[Evidence() for _ in group] for group in groups]
    pairs = [(frame, _moved(frame)) for frame in frames]
    for group, evidence in zip(groups, found, strict=True):
        for frame, moved in pairs:
            for task, own in zip(group, evidence, strict=True):
                try:
                    if isinstance(task, Dense):
                        _add_map(own, task, frame, moved, infer, 1 / len(frames))
                    elif isinstance(task, Detection) and not own.impossible:
                        _add(own, task, frame, moved, infer)
                except (ModelError, ValueError, IndexError):
                    own.impossible = "the outputs do not have its form"
            if any(own.strong for own in evidence):
                break
        if any(own.proven for own in evidence):
            break
    return found


def _add(evidence: Evidence, task: Detection, frame: Frame, moved: Frame, infer: Infer) -> None:
    outputs, view = infer(task, frame)
    evidence.impossible = task.impossible_values(outputs, view)
    if evidence.impossible:
        return
    boxes, scores, _ = task.replace(threshold=1e-4).candidates(task._real(outputs), view)
    best = np.argsort(-scores)[: int((scores >= SURE).sum()) or 5]
    if len(best) and task._sane(boxes[best], view).mean() < 0.5:
        evidence.misplaced = True
        return
    sure = task.replace(threshold=SURE).decode(outputs, view)[:MAX_BOXES]
    if not len(sure):
        return
    rivals = iou(sure.xyxy, sure.xyxy) * (sure.class_ids[:, None] == sure.class_ids)
    evidence.boxes += len(sure)
    evidence.piled += int((np.triu(rivals, 1) > PILE_IOU).any(axis=0).sum())
    # Classes are left out of it: a mirror turns a left hand into a right one.
    after = task.replace(threshold=WEAK).decode(*infer(task, moved))[: 3 * MAX_BOXES].xyxy
    there, here = iou(_moved_boxes(sure.xyxy, frame), after), iou(sure.xyxy, after)
    followed = ((there >= FOLLOWS_IOU) & (there > here + 0.1)).any(axis=1)
    evidence.followed += int(followed.sum())
    evidence.weight += float(sure.scores[followed].sum())


def _add_map(
    evidence: Evidence, task: Dense, frame: Frame, moved: Frame, infer: Infer, share: float
) -> None:
    """Its weight is the correlation of the map with that of the moved picture, moved back."""
    before, after = (task.planes(*infer(task, each)).astype(np.float32) for each in (frame, moved))
    view = infer(task, frame)[1]
    are_chances = abs(before.sum(axis=0).mean() - 1) < 0.1
    is_coarse = 2 * before.shape[2] < view.place[2] - view.place[0]
    if len(before) > 1 and is_coarse and np.ptp(before) < MIN_LOGIT_RANGE and not are_chances:
        evidence.impossible = "its values are neither logits nor the chances of classes"
    left, top, width, height = _placement(frame)
    down, across = after.shape[1] / frame.height, after.shape[2] / frame.width
    rows = slice(round(top * down), round((top + height) * down))
    columns = slice(round(left * across), round((left + width) * across))
    ours, theirs = (_patterns(planes) for planes in (before, after[:, rows, columns][..., ::-1]))
    spread = np.linalg.norm(ours) * np.linalg.norm(theirs)
    if spread > 0:
        evidence.weight += share * float(ours @ theirs / spread)


def _patterns(planes: Array) -> Array:
    """Small copies, without what each channel has everywhere."""
    size = (PATTERN_SIDE, PATTERN_SIDE)
    small = np.array([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])
    return (small - small.mean(axis=(1, 2), keepdims=True)).ravel().astype(float)


def _placement(frame: Frame) -> tuple[int, int, int, int]:
    """The left, top, width and height of the picture within the moved frame."""
    left, top = int(SHIFT[0] * frame.width), int(SHIFT[1] * frame.height)
    return left, top, max(1, int(ZOOM * frame.width)), max(1, int(ZOOM * frame.height))


def _moved(frame: Frame) -> Frame:
    left, top, width, height = _placement(frame)
    picture = np.full((frame.height, frame.width, 3), PADDING, np.uint8)
    picture[top : top + height, left : left + width] = frame.resized(width, height, "bgr")[:, ::-1]
    return Frame((picture,), pixel_aspect=frame.pixel_aspect)


def _moved_boxes(xyxy: Array, frame: Frame) -> Array:
    left, top, width, height = _placement(frame)
    x0, y0, x1, y1 = (xyxy / ((frame.width, frame.height) * 2)).T
    mirrored = np.stack([1 - x1, y0, 1 - x0, y1], axis=1)
    return mirrored * ((width, height) * 2) + (left, top) * 2
