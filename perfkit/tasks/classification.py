"""Image classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from perfkit.errors import warn
from perfkit.tables import Table
from perfkit.tasks.base import IMAGENET_MEAN, IMAGENET_SCALE, BuiltIn, sigmoid, softmax
from perfkit.tasks.predictions import Agreement, Prediction, ids_by_name, name_classes
from perfkit.tasks.preprocess import View
from perfkit.tensors import Array
from perfkit.video.canvas import Canvas

SURE_MARGIN = 2.0  # A classifier is sure if its top class scores this many times the next.


@dataclass(frozen=True, eq=False, repr=False)
class Classes(Prediction):
    """A classifier's likeliest classes for one frame, the best first.

    Attributes:
        scores: The probability of each.
        class_ids: The number of each.
        labels: The name of each.

    Example:
        >>> classes = next(pk.stream("video.mp4", "classifier.xml")).value
        >>> len(classes.labels)
        5
    """

    scores: Array
    class_ids: Array
    labels: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The classes as plain data, as a detections file holds them."""
        rows = zip(self.scores.round(4).tolist(), self.class_ids.tolist(), self.labels, strict=True)
        return {"classes": [{"score": s, "class_id": i, "label": name} for s, i, name in rows]}

    def _draw(self, canvas: Canvas) -> None:
        pairs = zip(self.labels, self.scores, strict=True)
        canvas.text("\n".join(f"{label} {score:.2f}" for label, score in pairs))

    @property
    def _found(self) -> Sequence[str]:
        return self.labels[:1]

    def _numbered_as(self, labels: Sequence[str]) -> Self:
        return type(self)(self.scores, np.array(ids_by_name(self.labels, labels)), self.labels)

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        """Where the reference is sure, the top class must match. Elsewhere, a close rival will do.

        The lower of the two shares counts, so many unclear frames cannot hide a few wrong ones.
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
        text = f"top-1 {np.mean(same):.1%} ({value:.1%} apart from near-ties)"
        return Agreement(float(value), "the top class", len(pairs), float(np.mean(same)), text)

    def _tables(self) -> list[Table]:
        rows = list(zip(self.labels, self.scores.tolist(), strict=True))
        return [Table("Likeliest classes", rows, ("Label", "Score"))]


class Classification(BuiltIn):
    name = "classification"
    expects = "[1,classes]"
    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE
    resize = "crop"
    threshold = 0.0
    _scores: str | None = None  # `probabilities` or `logits`, if the last layer tells.
    _multi_label = False

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) >= 2 and sum(n != 1 for n in shapes[0]) <= 1

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return count if (count := max(shapes[0])) > 1 else 0

    def decode(self, outputs: list[Array], view: View) -> Classes:
        self._settle([(outputs, view)])
        scores = self._probabilities(self._real(outputs)[0].reshape(-1))
        if len(scores) == 1 and len(self.labels) != 1:  # One output is the chance of class 1.
            scores = np.array([1 - scores[0], scores[0]])
        ids = np.argsort(-scores, kind="stable")[:5]
        ids = ids[scores[ids] >= self.threshold]
        return Classes(scores[ids], ids, name_classes(ids, self.labels))

    def _settle(self, samples: Sequence[tuple[list[Array], View]]) -> None:
        if "logits" not in self._traits:
            beyond = any(_beyond_0_to_1(self._real(outputs)[0]) for outputs, _ in samples)
            self._traits["logits"] = self._scores == "logits" if self._scores else beyond

    def _probabilities(self, values: Array) -> Array:
        scores = values.astype(float)
        if values.dtype == np.uint8:  # Quantised, with no record of the scale.
            return scores / max(scores.sum(), 1)
        if not self._traits["logits"]:
            if not self._scores and _beyond_0_to_1(scores):
                warn(
                    "The model's outputs lay between 0 and 1 on the first frames, so they were "
                    "taken for probabilities. Now they do not, so its scores cannot be trusted. "
                    "Export it with its softmax or sigmoid, or write a task of your own."
                )
            return scores.clip(0, 1)
        apart = len(scores) == 1 or self._multi_label
        return sigmoid(scores) if apart else softmax(scores)

    def _lenient(self) -> Self:
        return self.replace(threshold=0)


def _beyond_0_to_1(values: Array) -> bool:
    return bool(values.min() < -0.01 or values.max() > 1.01)
