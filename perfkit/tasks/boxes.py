"""`Detections`: drawing boxes, and matching one set with another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from perfkit.errors import ConfigError
from perfkit.tables import Table
from perfkit.tasks.predictions import Agreement, Prediction, name_classes
from perfkit.tensors import Array
from perfkit.video.canvas import PALETTE, Canvas

MIN_IOU = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Prediction):
    """The boxes found in one frame.

    Args:
        xyxy: Each box as `[x0, y0, x1, y1]`, in the pixels of the upright source frame.
        scores: The score of each, from 0 to 1.
        class_ids: The class of each.
        labels: The name of each one's class. By default its number.

    Example:
        >>> pk.Detections([[10, 20, 50, 80]], [0.9], [1], ["person"]).to_dict()["boxes"]
        [{'xyxy': [10.0, 20.0, 50.0, 80.0], 'score': 0.9, 'class_id': 1, 'label': 'person'}]
    """

    xyxy: Array
    scores: Array
    class_ids: Array
    labels: tuple[str, ...] = ()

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

    def __len__(self) -> int:
        return len(self.scores)

    def _draw(self, canvas: Canvas) -> None:
        rows = zip(self.xyxy, self.labels, self.scores, self.class_ids, strict=True)
        for xyxy, label, score, class_id in reversed(list(rows)):  # The surest on top.
            canvas.box(xyxy.tolist(), f"{label} {score:.2f}", PALETTE[class_id % len(PALETTE)])

    @property
    def _found(self) -> Sequence[str]:
        return self.labels

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        """The share of either side's boxes that the other side has too."""
        matched = strict = total = 0
        for one, other in [*pairs, *(pair[::-1] for pair in pairs)]:
            sure = one.scores >= threshold
            alike = one.class_ids[sure, None] == other.class_ids
            matched += match_boxes(one.xyxy[sure], other.xyxy, alike)
            strict += match_boxes(one.xyxy[sure], other.xyxy, alike & (other.scores >= threshold))
            total += int(sure.sum())
        if not total:
            return Agreement(None, "matched boxes", len(pairs), text="no boxes to compare")
        text = f"{strict / total:.1%} of boxes ({matched / total:.1%} with slack at the threshold)"
        return Agreement(matched / total, "matched boxes", len(pairs), strict / total, text)

    def to_dict(self) -> dict[str, Any]:
        """The boxes as plain data, as a detections file holds them."""
        columns = self.xyxy.round(2).tolist(), self.scores.round(4).tolist()
        rows = zip(*columns, self.class_ids.tolist(), self.labels, strict=True)
        keys = ("xyxy", "score", "class_id", "label")
        return {"boxes": [dict(zip(keys, row, strict=True)) for row in rows]}

    def _tables(self) -> list[Table]:
        rows = [
            (box["label"], f"{box['score']:.2f}", *map(round, box["xyxy"]))
            for box in self.to_dict()["boxes"]
        ]
        return [Table(f"Boxes: {len(self)}", rows, ("Label", "Score", "x0", "y0", "x1", "y1"))]


def match_boxes(a: Array, b: Array, allowed: Array | bool = True) -> int:
    """How many boxes of `a` overlap a partner of their own in `b`, the closest paired first."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (a, b)]
    iou = allowed * shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)
    rows, columns = np.nonzero(iou >= MIN_IOU)
    order = np.argsort(-iou[rows, columns], kind="stable")
    paired_a, paired_b = set(), set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in paired_a and column not in paired_b:
            paired_a.add(row)
            paired_b.add(column)
    return len(paired_a)
