"""Scoring predictions against the truth, an image at a time, so that none is kept."""

import contextlib
import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from perfkit.stats import Interval
from perfkit.tasks.boxes import Detections
from perfkit.tensors import Array

GROUPS = 20  # Of images. The interval comes from leaving out each in turn.
T_95, Z_95 = 2.093, 1.96  # Student's t for those groups, and the normal's.
MAX_BOXES = 100  # For each class in an image, as COCO has it, unless there are more objects.
_KEPT = ("dtScores", "dtMatches", "dtIgnore", "gtIgnore")


@dataclass(frozen=True)
class Scores:
    """`main` is mAP or top-1, and `loose` is mAP50 or top-5. A class has both, and a count."""

    main: float
    loose: float
    interval: Interval | None
    by_class: dict[int, tuple[float, float, int]]


class TopK:
    """Top-1 and top-5, with Wilson's interval."""

    def __init__(self) -> None:
        self._tallies: dict[int, Array] = defaultdict(lambda: np.zeros(3, int))

    def add(self, truth: int, ranked: Sequence[int]) -> None:
        self._tallies[truth] += (truth in ranked[:1], truth in ranked[:5], 1)

    def scores(self) -> Scores:
        first, five, count = np.sum(list(self._tallies.values()), axis=0).tolist()
        centre = (first + Z_95**2 / 2) / (count + Z_95**2)
        reach = Z_95 * math.sqrt(first * (1 - first / count) + Z_95**2 / 4) / (count + Z_95**2)
        tallies = ((key, each.tolist()) for key, each in self._tallies.items())
        by_class = {key: (a / n, b / n, n) for key, (a, b, n) in tallies}
        bounds = max(0.0, centre - reach), min(1.0, centre + reach)
        return Scores(first / count, five / count, bounds, by_class)


class MeanAP:
    """COCO's mAP, by pycocotools. Of each image, only which boxes matched is kept."""

    def __init__(self) -> None:
        self._matches: dict[tuple[int, int], list[Array]] = {}  # By class and group of images.
        self.objects: Counter[int] = Counter()
        self._images = 0

    def add(self, truth: Detections, crowds: Array, found: Detections) -> None:
        group, self._images = self._images % GROUPS, self._images + 1
        own = Counter(truth.class_ids[~crowds].tolist())
        self.objects += own
        most = max(own.values(), default=0)
        with contextlib.redirect_stdout(io.StringIO()):
            judge = _judge(_as_coco(truth, crowds), _as_coco(found, np.zeros(len(found), bool)))
            judge.params.catIds = sorted({*truth.class_ids.tolist(), *found.class_ids.tolist()})
            judge.params.maxDets = [MAX_BOXES if most <= MAX_BOXES else 2 * most]
            judge.evaluate()
        for entry in filter(None, judge.evalImgs):
            new = [
                np.asarray(entry[key], np.float32 if key == "dtScores" else bool) for key in _KEPT
            ]
            old = self._matches.get(key := (int(entry["category_id"]), group))
            self._matches[key] = (
                [np.hstack(pair) for pair in zip(old, new, strict=True)] if old else new
            )

    def scores(self) -> Scores:
        classes = sorted(self.objects)
        by_threshold = self._precisions(classes, None)
        main, bounds = float(by_threshold.mean()), None
        if self._images >= GROUPS:
            # A class that a group takes with it keeps its figure, so that only images vary.
            each = (self._precisions(classes, group) for group in range(GROUPS))
            without = [np.where(some < 0, by_threshold, some).mean() for some in each]
            reach = T_95 * math.sqrt((GROUPS - 1) * np.var(without))
            bounds = max(0.0, main - reach), min(1.0, main + reach)
        by_class = {
            key: (float(own.mean()), float(own[0]), self.objects[key])
            for key, own in zip(classes, by_threshold.T, strict=True)
        }
        return Scores(main, float(by_threshold[0].mean()), bounds, by_class)

    def _precisions(self, classes: Sequence[int], left_out: int | None) -> Array:
        """The AP at each IoU threshold for each class, or -1. Each group stands as one image."""
        judge = _judge(None, None)
        judge.params.catIds, judge.params.imgIds = list(classes), list(range(GROUPS))
        judge.params.maxDets, judge._paramsEval = [2**62], judge.params
        kept = (
            self._matches.get((c, g)) if g != left_out else None
            for c in classes
            for g in range(GROUPS)
        )
        judge.evalImgs = [dict(zip(_KEPT, each, strict=True)) if each else None for each in kept]
        with contextlib.redirect_stdout(io.StringIO()):
            judge.accumulate()
        return judge.eval["precision"][:, :, :, 0, 0].mean(axis=1)


def _judge(truth: Any, found: Any) -> Any:
    judge = COCOeval(truth, found, "bbox")
    judge.params.areaRng, judge.params.areaRngLbl = [[0, math.inf]], ["all"]
    return judge


def _as_coco(boxes: Detections, crowds: Array) -> Any:
    xywh = np.hstack([boxes.xyxy[:, :2], boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]]).tolist()
    rows = zip(xywh, boxes.class_ids.tolist(), boxes.scores.tolist(), crowds.tolist(), strict=True)
    annotations = [
        {"id": number, "image_id": 1, "category_id": class_id, "bbox": box, "score": score}
        | {"area": abs(box[2] * box[3]), "iscrowd": int(crowd)}
        for number, (box, class_id, score, crowd) in enumerate(rows, start=1)
    ]
    coco = COCO()
    coco.dataset = {"images": [{"id": 1}], "annotations": annotations, "categories": []}
    coco.createIndex()
    return coco
