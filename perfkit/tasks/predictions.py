"""`Prediction`: what a model found in one frame, and how far two sets of them agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from perfkit.tables import Tabular
from perfkit.tensors import Array
from perfkit.video.canvas import Canvas

# Pascal VOC's and Darknet's names for COCO's classes.
_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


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


@dataclass(frozen=True)
class Agreement:
    """How closely predictions follow a reference. With no ground truth, it is not accuracy.

    `value` is a share from 0 to 1, or decibels for pictures. It is `None` if there was nothing to
    compare. `strict` forgives nothing: it is top-1 for classes, and for boxes has no slack at the
    score threshold. `text` is how to show it, if not as one percentage. `lost` is the share of the
    reference's boxes that are gone.
    """

    value: float | None
    measure: str
    frames: int
    strict: float | None = None
    text: str = ""
    lost: float | None = None

    def __str__(self) -> str:
        return self.text or ("nothing to compare" if self.value is None else f"{self.value:.1%}")


class Prediction(Tabular):
    """One frame's result. A new kind of result overrides these, and needs no change elsewhere."""

    def _draw(self, canvas: Canvas) -> None:
        """Draw it on its frame."""

    def to_dict(self) -> dict[str, Any]:
        """Its part of a line in the detections file."""
        raise NotImplementedError

    @property
    def _found(self) -> Sequence[str]:
        """The labels that it adds to a run's count of what was found."""
        return ()

    def _numbered_as(self, labels: Sequence[str]) -> Self:
        """With the class ids of another model, which has these names."""
        return self

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        """Over some frames, each as the prediction and its reference."""
        raise NotImplementedError


def agreement(
    found: Sequence[Prediction], expected: Sequence[Prediction], threshold: float
) -> Agreement:
    """Compare predictions frame by frame. `threshold` is the task's lowest score to keep."""
    return expected[0]._agreement(list(zip(found, expected, strict=True)), threshold)
