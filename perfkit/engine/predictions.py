"""What a model found in one frame: `Detections`, with any keypoints or outlines."""

import itertools
import numbers
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from .boxes import carried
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

# The optional fields, each with its key in a detections file.
_EXTRAS = {
    "keypoints": "keypoints",
    "polygons": "polygon",
    "corners": "corners",
    "track_ids": "track_id",
    "then": "then",
}
SHAPES = {"keypoints", "polygons", "corners"}  # Those of them that are points in the frame.
NO_TRACK = -1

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

    @property
    def _caption(self) -> str:
        """As a second model's result: the words for its box's label, in place of a drawing."""
        return ""

    def _carried(self, old: Array, new: Array) -> "Prediction":
        """As a second model's result: the same, for its box at another place."""
        return self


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
        track_ids: With `track`, the number of each one's track, or -1 if it has none.
        then: With `then`, the second model's result for each one.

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
    then: tuple[Any, ...] | None = None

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
            if name == "polygons":
                values = map(np.asarray, values)
            clean = tuple(values) if name in ("polygons", "then") else np.asarray(values)
            object.__setattr__(self, name, clean)

    @property
    def _extras(self) -> dict[str, Any]:
        own = vars(self)
        return {name: own[name] for name in _EXTRAS if own[name] is not None}

    def _with(self, **fields: Any) -> "Detections":
        """A copy with some fields replaced. It is quick, since they are not checked."""
        result = object.__new__(Detections)
        vars(result).update(vars(self), **fields)
        return result

    def _moved(self, xyxy: Array, scores: Array) -> "Detections":
        """The same objects in other boxes. Their points and their second results go with them."""
        fields: dict[str, Any] = {}
        for name in self._extras.keys() & SHAPES:
            copies = [each.astype(float) for each in getattr(self, name)]
            for points, old, new in zip(copies, self.xyxy, xyxy, strict=True):
                points[:, :2] = carried(points[:, :2], old, new)
            stacked = name != "polygons"
            fields[name] = np.reshape(copies, getattr(self, name).shape) if stacked else (*copies,)
        if self.then:
            fields["then"] = tuple(map(carried_result, self.then, self.xyxy, xyxy))
        return self._with(xyxy=xyxy, scores=scores, **fields)

    def _carried(self, old: Array, new: Array) -> "Detections":
        return self._moved(carried(self.xyxy.reshape(-1, 2), old, new).reshape(-1, 4), self.scores)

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
            if name == "then":
                columns[name] = [each if each is None else as_dict(each) for each in values]
            elif name == "track_ids":
                columns[_EXTRAS[name]] = [None if i == NO_TRACK else i for i in values.tolist()]
            else:
                columns[_EXTRAS[name]] = [each.round(2).tolist() for each in values]
        boxes = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
        return {"boxes": [{key: v for key, v in box if v is not None} for box in boxes]}

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each box."""
        import pandas as pd

        columns: dict[str, Any] = dict(zip(("x0", "y0", "x1", "y1"), self.xyxy.T, strict=True))
        columns |= {"score": self.scores, "class_id": self.class_ids, "label": list(self.labels)}
        columns |= {_EXTRAS[name]: list(values) for name, values in self._extras.items()}
        if self.then is not None:
            columns["then"] = self._then_labels
        return pd.DataFrame(columns)

    @property
    def _then_labels(self) -> list[Any]:
        """Each box's second result, or if that is a classifier's, its top label."""
        return [
            ", ".join(each._found) if isinstance(each, Prediction) and each._caption else each
            for each in self.then or ()
        ]

    def to_supervision(self, frame_size: tuple[int, int] | None = None) -> Any:
        """Hand the boxes to the library supervision, for its annotators, zones and trackers.

        Args:
            frame_size: The frame's width and height. With it, outlines become masks.

        Returns:
            A `supervision.Detections`. Names, keypoints, corners and `then` are in its `data`.
        """
        require("supervision", "to_supervision")
        import supervision

        data: dict[str, Any] = {"class_name": np.array(self.labels, str)}
        if self.then is not None:
            data["then"] = self._then_labels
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
            if self.track_ids is not None and self.track_ids[row] != NO_TRACK:
                color = PALETTE[self.track_ids[row] % len(PALETTE)]
                text += f" #{self.track_ids[row]}"
            text += f" {self.scores[row]:.2f}"
            second = self.then[row] if self.then else None
            if caption := _caption_of(second):
                text += f" | {caption}"
            elif isinstance(second, Prediction):
                second._draw(canvas)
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
        header = ["Label", "Score", "x0", "y0", "x1", "y1"]
        boxes = zip(self.labels, self.scores.tolist(), self.xyxy.tolist(), strict=True)
        rows = [[label, f"{score:.2f}", *map(round, xyxy)] for label, score, xyxy in boxes]
        if self.then is not None:
            header.append("Then")
            for row, second in zip(rows, self.then, strict=True):
                row.append(_caption_of(second) or type(second).__name__)
        return [Table(f"Boxes: {len(self)}", rows, header)]


def concatenated(parts: Sequence[Detections]) -> Detections:
    """All their boxes, with the optional fields that each of them has."""
    parts = [part for part in parts if len(part)] or parts[:1]
    fields: dict[str, Any] = {}
    for name, first in vars(parts[0]).items():
        values = [getattr(part, name) for part in parts]
        if any(each is None for each in values):
            fields[name] = None
        else:
            fields[name] = sum(values, ()) if isinstance(first, tuple) else np.concatenate(values)
    return parts[0]._with(**fields)


def as_dict(result: Any) -> dict[str, Any]:
    """Any task's result, as a detections file holds it."""
    if isinstance(result, Prediction):
        return result.to_dict()
    return result if isinstance(result, dict) else {"result": result}


def carried_result(result: Any, old: Array, new: Array) -> Any:
    """A second model's result for a box, once that box has moved."""
    return result._carried(old, new) if isinstance(result, Prediction) else result


def _caption_of(result: Any) -> str:
    if isinstance(result, Prediction):
        return result._caption
    return str(result) if isinstance(result, str | numbers.Number | dict) else ""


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
