"""`Prediction`: what a model found in one frame, and how far two sets of them agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from perfkit.tables import Tabular
from perfkit.tensors import Array
from perfkit.video.canvas import Canvas


def name_classes(class_ids: Array, labels: Sequence[str]) -> tuple[str, ...]:
    """Each class's name, or its number if it has none."""
    return tuple((labels[i] if 0 <= i < len(labels) else "") or str(i) for i in class_ids.tolist())


@dataclass(frozen=True)
class Agreement:
    """How closely predictions follow a reference. With no ground truth, it is not accuracy.

    `value` is a share from 0 to 1, or decibels for pictures. It is `None` if there was nothing to
    compare. `strict` forgives nothing: it is top-1 for classes, and for boxes has no slack at the
    score threshold. `text` is how to show it, if not as one percentage.
    """

    value: float | None
    measure: str
    frames: int
    strict: float | None = None
    text: str = ""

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

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        """Over some frames, each as the prediction and its reference."""
        raise NotImplementedError


def agreement(
    found: Sequence[Prediction], expected: Sequence[Prediction], threshold: float
) -> Agreement:
    """Compare predictions frame by frame. `threshold` is the task's lowest score to keep."""
    return expected[0]._agreement(list(zip(found, expected, strict=True)), threshold)
