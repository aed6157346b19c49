"""What a model found in one frame: `Detections`, with any keypoints or outlines."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from .canvas import PALETTE, Canvas
from .errors import ConfigError, require
from .tables import Table, Tabular
from .tensors import Array

if TYPE_CHECKING:
    import pandas as pd

# Pascal VOC's and Darknet's names for COCO's classes.
_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}

MIN_IOU = 0.5
# The optional fields, each with its key in a detections file.
_EXTRAS = {
    "keypoints": "keypoints",
    "polygons": "polygon",
    "corners": "corners",
    "track_ids": "track_id",
}

VISIBLE = 0.5  # The lowest score of a keypoint that is drawn or compared.
# Chains of COCO's 17 keypoints: the face, the arms, the trunk and the legs.
LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 12, 6), (11, 13, 15), (12, 14, 16))


def name_classes(class_ids: Array, labels: Sequence[str]) -> tuple[str, ...]:
    """Each class's name, or its number if it has none."""
    return tuple((labels[i] if 0 <= i < len(labels) else "") or str(i) for i in class_ids.tolist())


def name_keys(name: str) -> list[str]:
    """The forms in which a class's name is matched: all of it, and then each of its synonyms."""
    keys = (re.sub(r"[\s_-]", "", part.casefold()) for part in (name, *name.split(",")))
    return [_SPELLINGS.get(key, key) for key in keys]


def ids_by_name(names: Sequence[str], labels: Sequence[str]) -> list[int]:
    """For each name, its class among `labels`, or -1. The very same spelling comes first."""
    exact, table = _tables_of(tuple(labels))
    return [
        exact.get(name, next((table[key] for key in name_keys(name) if key in table), -1))
        for name in names
    ]


@lru_cache(maxsize=8)
def _tables_of(labels: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int]]:
    exact = {name: index for index, name in reversed(list(enumerate(labels))) if name}
    ranked = ((r, i, key) for i, name in enumerate(labels) for r, key in enumerate(name_keys(name)))
    return exact, {key: index for _, index, key in sorted(ranked, reverse=True) if key}


class Prediction(Tabular):
    """One frame's result, which draws itself and turns into a line of the detections file."""

    def _draw(self, canvas: Canvas) -> None:
        """Draw it on its frame."""

    def to_dict(self) -> dict[str, Any]:
        """Its part of a line in the detections file."""
        raise NotImplementedError

    @property
    def _found(self) -> Sequence[str]:
        """The labels that it adds to a run's count of what was found."""
        return ()


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Prediction):
    """The boxes found in one frame. Index it as an array: by a number, a slice or a mask.

    Args:
        xyxy: Each box as `[x0, y0, x1, y1]`, in the pixels of the upright source frame.
        scores: The score of each, from 0 to 1.
        class_ids: The class of each.
        labels: The name of each one's class. By default its number.
        keypoints: For a pose model, each one's points as `[x, y, score]`.
        polygons: For a segmentation model, each one's outline as points of `[x, y]`.
        corners: For oriented boxes, each one's four corners. `xyxy` then encloses them.
        track_ids: With `track=True`, the number of the object that each one belongs to.

    Example:
        >>> found = pk.Detections([[10, 20, 50, 80], [0, 0, 9, 9]], [0.9, 0.6], [1, 2], ["a", "b"])
        >>> found[found.scores > 0.8].to_dict()["boxes"]
        [{'xyxy': [10.0, 20.0, 50.0, 80.0], 'score': 0.9, 'class_id': 1, 'label': 'a'}]
    """

    xyxy: Array
    scores: Array
    class_ids: Array
    labels: tuple[str, ...] = ()
    keypoints: Array | None = None
    polygons: tuple[Array, ...] | None = None
    corners: Array | None = None
    track_ids: Array | None = None

    def __post_init__(self) -> None:
        ids = np.asarray(self.class_ids, int).reshape(-1)
        object.__setattr__(self, "class_ids", ids)
        object.__setattr__(self, "xyxy", np.asarray(self.xyxy, float).reshape(-1, 4))
        object.__setattr__(self, "scores", np.asarray(self.scores, float).reshape(-1))
        object.__setattr__(self, "labels", tuple(self.labels) or name_classes(ids, ()))
        if not len(self.xyxy) == len(self.scores) == len(ids) == len(self.labels):
            raise ConfigError(
                f"Detections has {len(self.xyxy)} boxes, {len(self.scores)} scores, {len(ids)} "
                f"class ids and {len(self.labels)} labels; expected one of each for every box."
            )
        for name, values in self._extras.items():
            if len(values) != len(ids):
                raise ConfigError(f"Detections has {len(ids)} boxes, but {len(values)} {name}.")
            clean = tuple(map(np.asarray, values)) if name == "polygons" else np.asarray(values)
            object.__setattr__(self, name, clean)

    @property
    def _extras(self) -> dict[str, Any]:
        own = vars(self)
        return {name: own[name] for name in _EXTRAS if own[name] is not None}

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[which])
        fields = {
            name: tuple(values[row] for row in rows) if isinstance(values, tuple) else values[rows]
            for name, values in vars(self).items()
            if values is not None
        }
        return Detections(**fields)  # type: ignore[arg-type]

    def filter(
        self, classes: str | int | Iterable[str | int] | None = None, min_score: float = 0.0
    ) -> "Detections":
        """Keep some of the boxes.

        Args:
            classes: A class's name or id, or a list of them. By default every class.
            min_score: The lowest score to keep.

        Returns:
            New `Detections`.
        """
        keep = self.scores >= min_score
        if classes is not None:
            wanted = [classes] if isinstance(classes, str | int | np.integer) else list(classes)
            named = ids_by_name(self.labels, [name for name in wanted if isinstance(name, str)])
            ids = [each for each in wanted if not isinstance(each, str)]
            keep &= (np.array(named) >= 0) | np.isin(self.class_ids, ids)
        return self[keep]

    def to_dict(self) -> dict[str, Any]:
        """The boxes as plain data, as a detections file holds them."""
        columns = {
            "xyxy": self.xyxy.round(2).tolist(),
            "score": self.scores.round(4).tolist(),
            "class_id": self.class_ids.tolist(),
            "label": self.labels,
        }
        for name, values in self._extras.items():
            columns[_EXTRAS[name]] = [each.round(2).tolist() for each in values]
        rows = zip(*columns.values(), strict=True)
        return {"boxes": [dict(zip(columns, row, strict=True)) for row in rows]}

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each box."""
        import pandas as pd

        columns: dict[str, Any] = dict(zip(("x0", "y0", "x1", "y1"), self.xyxy.T, strict=True))
        columns |= {"score": self.scores, "class_id": self.class_ids, "label": list(self.labels)}
        return pd.DataFrame(columns | {_EXTRAS[k]: list(v) for k, v in self._extras.items()})

    def to_supervision(self, frame_size: tuple[int, int] | None = None) -> Any:
        """Hand the boxes to the library supervision, for its annotators, zones and trackers.

        Args:
            frame_size: The frame's width and height. With it, outlines become masks.

        Returns:
            A `supervision.Detections`. Names, keypoints and corners are in its `data`.
        """
        require("supervision", "to_supervision")
        import supervision

        data = {"class_name": np.array(self.labels, str)}
        extras = (("xyxyxyxy", self.corners), ("keypoints", self.keypoints))
        data |= {key: values for key, values in extras if values is not None}
        masks = None
        if frame_size and self.polygons:
            masks = np.array([mask_of(each, *frame_size) for each in self.polygons])
        return supervision.Detections(
            self.xyxy, masks, self.scores, self.class_ids, self.track_ids, data
        )

    def _draw(self, canvas: Canvas) -> None:
        for row in reversed(range(len(self))):  # The surest on top.
            color, text = PALETTE[self.class_ids[row] % len(PALETTE)], self.labels[row]
            if self.track_ids is not None:
                color = PALETTE[self.track_ids[row] % len(PALETTE)]
                text += f" #{self.track_ids[row]}"
            text += f" {self.scores[row]:.2f}"
            if self.polygons is not None:
                canvas.tint(self.polygons[row], color)
            if self.keypoints is not None:
                draw_skeleton(canvas, self.keypoints[row])
            if self.corners is None:
                canvas.box(self.xyxy[row].tolist(), text, color)
            else:
                canvas.line(self.corners[row][[0, 1, 2, 3, 0]], color)
                x, y = self.corners[row][self.corners[row][:, 1].argmin()]
                canvas.text(text, x, y, color)

    @property
    def _found(self) -> Sequence[str]:
        return self.labels

    def _tables(self) -> list[Table]:
        rows = [
            (box["label"], f"{box['score']:.2f}", *map(round, box["xyxy"]))
            for box in self.to_dict()["boxes"]
        ]
        return [Table(f"Boxes: {len(self)}", rows, ("Label", "Score", "x0", "y0", "x1", "y1"))]


def iou(a: Array, b: Array) -> Array:
    """The intersection over union of each box of `a` with each of `b`."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (a, b)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)


def pair_up(likeness: Array, least: float = MIN_IOU) -> dict[int, int]:
    """For each row that has one, a column of its own. The most alike are paired first."""
    rows, columns = np.nonzero(likeness >= least)
    order = np.argsort(-likeness[rows, columns], kind="stable")
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return pairs


def draw_skeleton(canvas: Canvas, keypoints: Array) -> None:
    seen = keypoints[:, 2] >= VISIBLE
    for chain in LIMBS if len(keypoints) == 17 else ():
        for ends in map(list, itertools.pairwise(chain)):
            if seen[ends].all():
                canvas.line(keypoints[ends, :2], PALETTE[1])
    for point in keypoints[seen, :2]:
        canvas.line(point, PALETTE[6])


def mask_of(polygon: Array, width: int, height: int) -> Array:
    mask = np.zeros((height, width), np.uint8)
    if len(polygon):
        cv2.fillPoly(mask, [polygon.round().astype(np.int32)], 1)
    return mask.astype(bool)


def polygon_of(mask: Array) -> Array:
    """One outline around all parts of a mask. Parts are joined where they are closest."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    parts = sorted((contour[:, 0] for contour in contours), key=len, reverse=True)
    whole = parts[0] if parts else np.empty((0, 2), int)
    for part in parts[1:]:
        gaps = np.abs(whole[:, None] - part).sum(axis=2)
        at, start = (int(place) for place in np.unravel_index(gaps.argmin(), gaps.shape))
        whole = np.vstack([whole[: at + 1], part[start:], part[: start + 1], whole[at:]])
    return whole


def corners_of(boxes: Array) -> Array:
    """The four corners of each box of `[x, y, width, height, angle]`."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2) * boxes[:, 2:4, None] / 2
    return boxes[:, None, :2] + np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) @ axes


def prob_iou(boxes: Array) -> Array:
    """How alike each pair of oriented boxes is, from 0 to 1.

    Each is taken as a Gaussian with the spread of its area. This is one minus their Hellinger
    distance (Llerena and others, arXiv 2106.06072).
    """
    offsets = corners_of(boxes) - boxes[:, None, :2]
    spreads = offsets.transpose(0, 2, 1) @ offsets / 12 + 1e-6 * np.eye(2)
    mean, gap = (spreads[:, None] + spreads) / 2, boxes[:, None, :2] - boxes[:, :2]
    apart = np.einsum("abi,abij,abj->ab", gap, np.linalg.inv(mean), gap) / 8
    sizes = np.linalg.det(spreads)
    shared = np.exp(-apart) * np.sqrt(np.sqrt(np.outer(sizes, sizes)) / np.linalg.det(mean))
    return 1 - np.sqrt((1 - shared).clip(0))
