"""How closely one configuration's results follow another's. With no truth, it is not accuracy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfkit.results.predictions import Agreement, Classes, Detections
from perfkit.tasks import outputs
from perfkit.tasks.images import Classification, SuperResolution
from perfkit.tasks.task import Task
from perfkit.tensors import Array

LEAST_IOU = 0.5
# Boxes are read down to this much below the threshold, so that a score of 0.51 against 0.49
# counts as the same box, which it is.
SCORE_SLACK = 0.1
SURE_MARGIN = 2.0  # A classifier is sure if its top class scores this many times the next.
TOLERANCE = 0.05
SHARE, PSNR_DB = 0.95, 35.0


def lenient(task: Task) -> Task:
    """The task to decode with before `agreement`."""
    if isinstance(task, Classification):
        return task.replace(threshold=0)
    return task.replace(threshold=max(task.threshold - SCORE_SLACK, task.threshold / 2))


def default_threshold(task: Task | None) -> float:
    return PSNR_DB if isinstance(task, SuperResolution) else SHARE


def agreement(found: Sequence[Any], expected: Sequence[Any], task: Task | None) -> Agreement:
    """Compare results frame by frame. A result is a list of raw outputs if nothing else fits."""
    pairs, frames = list(zip(found, expected, strict=True)), len(expected)
    if task and isinstance(expected[0], Detections):
        return _of_boxes(pairs, task.threshold)
    if isinstance(expected[0], Classes):
        return _of_classes(pairs)
    if isinstance(task, SuperResolution):
        error = np.mean([np.mean((a.astype(np.float32) - b) ** 2) for a, b in pairs])
        return Agreement(min(99.0, 10 * math.log10(255**2 / max(error, 1e-9))), "PSNR", frames)
    close = sum(outputs.difference(a, b) <= TOLERANCE for a, b in pairs)
    return Agreement(close / frames, f"outputs within {TOLERANCE:.0%}", frames)


def _of_classes(pairs: list[tuple[Classes, Classes]]) -> Agreement:
    """Where the reference is sure, the top class must match. Elsewhere, a close rival will do.

    The lower of the two shares counts, so that many unclear frames cannot hide a few wrong ones.
    """
    same, close, margins = [], [], []
    for found, expected in pairs:
        rivals = expected.class_ids[expected.scores * SURE_MARGIN > expected.scores[0]]
        same.append(found.class_ids[0] == expected.class_ids[0])
        close.append(same[-1] or found.class_ids[0] in rivals)
        margins.append(expected.scores[0] / max(expected.scores[1:].max(initial=0), 1e-9))
    # Footage without a clear class still has its surest frames.
    sure = np.array(margins) >= min(SURE_MARGIN, np.quantile(margins, 0.75))
    value = min(np.mean(close), np.array(same)[sure].mean())
    return Agreement(float(value), "the top class", len(pairs), float(np.mean(same)))


def _of_boxes(pairs: list[tuple[Detections, Detections]], threshold: float) -> Agreement:
    """The share of either side's boxes that the other side has too."""
    matched = strict = total = 0
    for one, other in [*pairs, *(pair[::-1] for pair in pairs)]:
        sure = one.scores >= threshold
        alike = one.class_ids[sure, None] == other.class_ids
        matched += match_boxes(one.xyxy[sure], other.xyxy, alike)
        strict += match_boxes(one.xyxy[sure], other.xyxy, alike & (other.scores >= threshold))
        total += int(sure.sum())
    if not total:
        return Agreement(None, "matched boxes", len(pairs))
    return Agreement(matched / total, "matched boxes", len(pairs), strict / total)


def match_boxes(a: Array, b: Array, allowed: Array | bool = True) -> int:
    """How many boxes of `a` overlap a partner of their own in `b`, the closest paired first."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (a, b)]
    iou = allowed * shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)
    rows, columns = np.nonzero(iou >= LEAST_IOU)
    order = np.argsort(-iou[rows, columns], kind="stable")
    paired_a, paired_b = set(), set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in paired_a and column not in paired_b:
            paired_a.add(row)
            paired_b.add(column)
    return len(paired_a)
