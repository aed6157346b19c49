"""Scoring predictions against the truth, an image at a time, so that none is kept."""

import contextlib
import io
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from perfkit import artifacts
from perfkit.config import Config
from perfkit.engine.boxes import iou, pair_up
from perfkit.engine.errors import ConfigError, warn
from perfkit.engine.frame import Box, Frame
from perfkit.engine.predictions import Detections, ids_by_name
from perfkit.engine.tables import some_of
from perfkit.engine.task import Task
from perfkit.engine.tensors import Array
from perfkit.engine.whole_image import Classes
from perfkit.experiments.evaluate.dataset import (
    Dataset,
    Sample,
    left_out_notes,
    matching,
    other_order,
)
from perfkit.experiments.evaluate.evaluation import Evaluation, Gallery
from perfkit.stats import Interval
from perfkit.tasks.base import guessed

GROUPS = 20  # Of images. The interval comes from leaving out each in turn.
T_95, Z_95 = 2.093, 1.96  # Student's t for those groups, and the normal's.
MAX_BOXES = 100  # For each class in an image, as COCO has it, unless there are more objects.
_KEPT = ("dtScores", "dtMatches", "dtIgnore", "gtIgnore")

LOWEST_SCORE = 0.001
MAX_DETECTIONS = 300  # In an image, as in Ultralytics' `val`.
CUT_OFF = 0.04  # If no box of a whole data set scores less, the model has dropped those that do.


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
        margin = Z_95 * math.sqrt(first * (1 - first / count) + Z_95**2 / 4) / (count + Z_95**2)
        tallies = ((key, each.tolist()) for key, each in self._tallies.items())
        by_class = {key: (a / n, b / n, n) for key, (a, b, n) in tallies}
        bounds = max(0.0, centre - margin), min(1.0, centre + margin)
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
            place = int(entry["category_id"]), group
            old = self._matches.get(place)
            self._matches[place] = (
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
            margin = T_95 * math.sqrt((GROUPS - 1) * np.var(without))
            bounds = max(0.0, main - margin), min(1.0, main + margin)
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


class Scorer:
    """Takes each image's result, in the model's class ids."""

    def __init__(self, task: Task, dataset: Dataset, config: Config) -> None:
        self._task, self._dataset, self._region = task, dataset, config.region
        self._matching = matching(task, dataset)
        # A model may have one name twice, as for a class that is id 0 or 1.
        self._first_named = ids_by_name(task.labels, task.labels) if dataset.has_boxes else []
        wanted = config.classes or ()
        named = ids_by_name([each for each in wanted if isinstance(each, str)], task.labels)
        asked = {self._first_of(each) for each in (*named, *wanted) if not isinstance(each, str)}
        self._table = {
            key: self._first_of(own)
            for key, own in self._matching.table.items()
            if (not wanted or self._first_of(own) in asked)
            and (dataset.scored is None or key in dataset.scored)
        }
        self._mean_ap, self._top_k, self._gallery = MeanAP(), TopK(), Gallery()
        self._seen: set[int] = set()
        self._answers: Counter[tuple[int, int]] = Counter()
        self._warnings: dict[str, None] = {}
        self._passed_over: list[str] = []
        self._lowest_score = 1.0
        self._scored: list[tuple[str, int]] = []  # Each image's name, and its number of objects.

    @property
    def images(self) -> int:
        return len(self._scored)

    def _first_of(self, own: int) -> int:
        known = self._first_named
        return known[own] if 0 <= own < len(known) and known[own] >= 0 else own

    def add(self, sample: Sample, frame: Frame, found: object) -> None:
        if not isinstance(found, Detections if self._dataset.has_boxes else Classes):
            raise ConfigError(
                f"The task {self._task.name} gives no result that {self._dataset.name} can score."
            )
        keys = sample.class_ids.tolist()
        self._seen.update(keys)
        if isinstance(found, Detections):
            self._add_boxes(sample, frame, found)
        elif keys[0] in self._table:
            self._top_k.add(self._table[keys[0]], found.class_ids.tolist())
            self._answers.update((keys[0], own) for own in found.class_ids[:1].tolist())
            if len(found.class_ids) and found.class_ids[0] != self._table[keys[0]]:
                self._gallery.add_classes(frame, self._dataset.names[keys[0]], found)
        else:
            self._passed_over.append(sample.path.name)
            return
        self._scored.append((sample.path.name, len(keys)))

    def _add_boxes(self, sample: Sample, frame: Frame, found: Detections) -> None:
        assert sample.xyxy is not None and sample.crowds is not None
        zoom = self._zoom(sample, frame)
        if found._extras:
            self._warn("The figures are of the boxes. Keypoints, masks and angles are not scored.")
        xyxy, crowds = sample.xyxy * np.tile(zoom, 2), sample.crowds
        counts = np.isin(sample.class_ids, list(self._table))
        if self._region:
            xyxy, inside = _within(xyxy, frame._area(self._region))
            counts, crowds = counts & (inside > 0), crowds | (inside < 0.5)
        keys, crowds = sample.class_ids[counts].tolist(), crowds[counts]
        names = tuple(self._dataset.names[key] for key in keys)
        ids = np.array([self._table[key] for key in keys])
        truth = Detections(xyxy[counts], np.ones(len(keys)), ids, names)
        if max(Counter(ids[~crowds].tolist()).values(), default=0) > MAX_BOXES:
            self._warn(
                f"Some images hold over {MAX_BOXES} objects of one class, and more boxes count "
                f"there. pycocotools stops at {MAX_BOXES} a class, and Ultralytics at "
                f"{MAX_DETECTIONS} an image, so their figures may be lower."
            )
        self._lowest_score = found.scores.min(initial=self._lowest_score)
        ranked = np.argsort(-found.scores, kind="stable")
        found = found[ranked[: max(MAX_DETECTIONS, 2 * len(keys))]]
        own = np.array([self._first_of(each) for each in found.class_ids.tolist()])
        found = Detections(found.xyxy, found.scores, own, found.labels)
        sure = found.filter(min_score=self._task.threshold)
        for row, column in pair_up(iou(truth.xyxy, sure.xyxy)).items():
            self._answers[keys[row], int(sure.class_ids[column])] += 1
        scored = list(self._table.values())
        self._mean_ap.add(truth, crowds, found.filter(scored))
        self._gallery.add_boxes(frame, truth[~crowds], truth[crowds], sure.filter(scored))

    def _zoom(self, sample: Sample, frame: Frame) -> Array:
        """From the pixels of a sample's boxes to those of its image."""
        zoom = np.divide((frame.width, frame.height), sample.size or (frame.width, frame.height))
        if sample.size == (1, 1) or np.allclose(zoom, 1, atol=0.01):
            return zoom
        other = "Some images have another size than their labels say"
        if self._dataset.has_stale_sizes:
            self._warn(
                f"{other}, and boxes reach past the size that is said. So the boxes were taken to "
                "be in the images' own pixels."
            )
            return np.ones(2)
        self._warn(
            f"{other}, so their boxes were scaled to fit. That is wrong if the images were turned, "
            "or if only the size is out of date. Look at the worst mistakes."
        )
        return zoom

    def _warn(self, text: str) -> None:
        self._warnings[text] = None

    def result(
        self, name: str, status: str, notes: Sequence[str], unread: Sequence[str]
    ) -> Evaluation:
        """`notes` have been warned of already. `unread` are the images that could not be read."""
        dataset, scores = self._dataset, self._scores()
        left_out: Mapping[str, Sequence[str]] = {
            **dataset.left_out,
            "a file that cannot be read": unread,
            "a class that is not scored": self._passed_over,
        }
        known = self._matching.table.keys()
        unmatched = tuple(dataset.names[key] for key in sorted(self._seen - known))
        warnings = [*dataset.notes, *left_out_notes(left_out), *self._warnings]
        if unmatched:
            warnings.append(
                f"The model has no class named {some_of(unmatched)}, so they are left out."
            )
        warnings += self._doubts(scores)
        name_of = {own: dataset.names[key] for key, own in reversed(self._table.items())}
        classes = {name_of[key]: figures for key, figures in scores.by_class.items()}
        figures = {"top1": scores.main, "top5": scores.loose}
        method = []
        if dataset.has_boxes:
            figures = {"map": scores.main, "map50": scores.loose}
            method.append(
                f"mAP is pycocotools', over boxes from a score of {LOWEST_SCORE}. Ultralytics' val "
                "draws its curve otherwise: it can read about 0.01 lower, and its older releases "
                f"read higher. The mistakes are at the threshold of {self._task.threshold:g}."
            )
        return Evaluation(
            model=name,
            data=dataset.name,
            images=self.images,
            interval=scores.interval,
            classes=classes,
            unmatched=unmatched,
            mistakes=self._gallery.mistakes,
            notes=(*notes, *map(warn, warnings), *method),
            status=status,
            folder=str(dataset.folder),
            left_out=sum(map(len, left_out.values())),
            matched=self._matching.how,
            guessed=guessed(self._task),
            _scope=artifacts.digest((self._scored, sorted(classes), self._region)),
            **figures,  # type: ignore[arg-type]
        )

    def _scores(self) -> Scores:
        dataset = self._dataset
        if not self._seen & self._table.keys():
            which = "the model knows" if self._table == self._matching.table else "is to be scored"
            raise ConfigError(f"{dataset.name} has no object of any class that {which}.")
        if dataset.has_boxes and not self._mean_ap.objects:
            raise ConfigError(
                f"Every box of {dataset.name} that the model could find is a crowd, is marked as "
                "difficult, or lies outside the region. None counts, so there is no mAP."
            )
        return (self._mean_ap if dataset.has_boxes else self._top_k).scores()

    def _doubts(self, scores: Scores) -> list[str]:
        """Why the figure may not be the one that the reader takes it for."""
        doubts, dataset = [], self._dataset
        if self._matching.guessed:
            doubts.append(f"Classes were matched {self._matching.how}, which is a guess.")
        if dataset.scored is not None:
            doubts.append(f"Only the {len(scores.by_class)} classes that every model has count.")
        least = getattr(self._task, "_lowest_score", 0)
        if least > LOWEST_SCORE or (CUT_OFF < self._lowest_score < 0.7 and self.images >= 10):
            doubts.append(
                f"The model itself drops boxes that score under {least or self._lowest_score:.2g}, "
                "as an export with NMS inside does. So its mAP is lower than that of the same "
                "weights without it. For their figure, export them without NMS, or with conf=0.001."
            )
        if order := other_order(self._answers, self._matching, dataset.names):
            doubts.append(order)
        elif (scores.loose if dataset.has_boxes else scores.main) < 0.01:
            why = (
                "its answers are of other classes"
                if self._answers
                else "no sure box is on an object"
            )
            doubts.append(
                f"The model gets next to nothing right: {why}. Look at the worst mistakes. Check "
                f"that the labels belong to the images in {dataset.folder.name}, and that the "
                "model's names and settings are its own."
            )
        return doubts


def _within(xyxy: Array, area: Box) -> tuple[Array, Array]:
    """The boxes cut to an area, and the share of each that lies in it."""
    cut = xyxy.clip(area[:2] * 2, area[2:] * 2)
    before, after = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (xyxy, cut))
    return cut, after / before
