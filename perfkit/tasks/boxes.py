"""`Detections`: boxes, with any keypoints or outlines, and matching one set with another."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from perfkit.errors import ConfigError, require
from perfkit.tables import Table
from perfkit.tasks import outlines
from perfkit.tasks.predictions import Agreement, Prediction, ids_by_name, name_classes
from perfkit.tensors import Array
from perfkit.video.canvas import PALETTE, Canvas

if TYPE_CHECKING:
    import pandas as pd

MIN_IOU = 0.5
# The optional fields, each with its key in a detections file.
_EXTRAS = {
    "keypoints": "keypoints",
    "polygons": "polygon",
    "corners": "corners",
    "track_ids": "track_id",
}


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
        return {name: values for name in _EXTRAS if (values := getattr(self, name)) is not None}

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
            masks = np.array([outlines.mask_of(each, *frame_size) for each in self.polygons])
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
                outlines.draw_skeleton(canvas, self.keypoints[row])
            if self.corners is None:
                canvas.box(self.xyxy[row].tolist(), text, color)
            else:
                canvas.line(self.corners[row][[0, 1, 2, 3, 0]], color)
                x, y = self.corners[row][self.corners[row][:, 1].argmin()]
                canvas.text(text, x, y, color)

    @property
    def _found(self) -> Sequence[str]:
        return self.labels

    def _numbered_as(self, labels: Sequence[str]) -> Self:
        return dataclasses.replace(self, class_ids=np.array(ids_by_name(self.labels, labels)))

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        """The share of either side's boxes that the other side has too."""
        counts = np.zeros((2, 3), int)
        for found, expected in pairs:
            if len(found) or len(expected):
                overlap = found._overlap(expected)
                counts[0] += _matched(overlap, found.scores, expected.scores, threshold)
                counts[1] += _matched(overlap.T, expected.scores, found.scores, threshold)
        matched, strict, total = counts.sum(axis=0).tolist()
        if not total:
            return Agreement(None, "matched boxes", len(pairs), text="no boxes to compare")
        text = f"{strict / total:.1%} of boxes ({matched / total:.1%} with slack at the threshold)"
        lost = float(1 - counts[1, 1] / counts[1, 2]) if counts[1, 2] else None
        return Agreement(matched / total, "matched boxes", len(pairs), strict / total, text, lost)

    def _overlap(self, other: "Detections") -> Array:
        """The IoU of each box with each of another's, or 0 for another class, pose or outline."""
        overlap = iou(self.xyxy, other.xyxy) * (self.class_ids[:, None] == other.class_ids)
        for name in self._extras.keys() & other._extras.keys() - {"track_ids"}:
            ours, theirs = getattr(self, name), getattr(other, name)
            alike = outlines.same_pose if name == "keypoints" else outlines.same_outline
            for row, column in np.argwhere(overlap >= MIN_IOU):
                overlap[row, column] *= alike(ours[row], theirs[column], other.xyxy[column])
        return overlap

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


def match_boxes(a: Array, b: Array) -> int:
    """How many boxes of `a` overlap a partner of their own in `b`."""
    return len(pair_up(iou(a, b)))


def _matched(overlap: Array, ours: Array, theirs: Array, threshold: float) -> tuple[int, int, int]:
    """Of our boxes that pass the threshold: those with any partner, with a sure one, and all."""
    sure = overlap[ours >= threshold]
    return len(pair_up(sure)), len(pair_up(sure * (theirs >= threshold))), len(sure)
