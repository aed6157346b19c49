"""What a model found in one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfkit.errors import ConfigError
from perfkit.tables import Table, Tabular
from perfkit.tensors import Array


def name_classes(class_ids: Array, labels: Sequence[str]) -> tuple[str, ...]:
    """Each class's name, or its number if it has none."""
    return tuple((labels[i] if 0 <= i < len(labels) else "") or str(i) for i in class_ids.tolist())


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Tabular):
    """Boxes as `[x0, y0, x1, y1]` in the pixels of the upright source frame."""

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

    def to_dict(self) -> dict[str, Any]:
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


@dataclass(frozen=True, eq=False, repr=False)
class Classes(Tabular):
    """The likeliest classes, best first."""

    scores: Array
    class_ids: Array
    labels: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self.scores.round(4).tolist(), self.class_ids.tolist(), self.labels, strict=True)
        return {"classes": [{"score": s, "class_id": i, "label": name} for s, i, name in rows]}

    def _tables(self) -> list[Table]:
        rows = list(zip(self.labels, self.scores.tolist(), strict=True))
        return [Table("Likeliest classes", rows, ("Label", "Score"))]


@dataclass(frozen=True)
class Agreement:
    """How closely results follow f32's: a share from 0 to 1, or decibels for `PSNR`.

    `value` is `None` if there was nothing to compare, as with frames that hold no boxes. `strict`
    forgives nothing: it is top-1 for classes, and for boxes has no slack at the score threshold.
    """

    value: float | None
    measure: str
    frames: int
    strict: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "no boxes to compare"
        if self.measure == "PSNR":
            return f"{self.value:.1f} dB"
        if self.strict is None:
            return f"{self.value:.1%}"
        if self.measure == "matched boxes":
            return f"{self.strict:.1%} of boxes ({self.value:.1%} with slack at the threshold)"
        return f"top-1 {self.strict:.1%} ({self.value:.1%} apart from near-ties)"
