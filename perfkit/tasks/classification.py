"""Image classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from perfkit.tables import Table
from perfkit.tasks.base import IMAGENET_MEAN, IMAGENET_SCALE, Task, softmax
from perfkit.tasks.predictions import Agreement, Prediction, name_classes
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


class Classification(Task):
    name = "classification"
    expects = "[1,classes]"
    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE
    resize = "crop"
    threshold = 0.0

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) >= 2 and sum(n != 1 for n in shapes[0]) == 1

    def decode(self, outputs: list[Array], view: View) -> Classes:
        scores = outputs[0].reshape(-1).astype(float)
        if outputs[0].dtype == np.uint8:  # Quantised probabilities.
            scores = scores / max(scores.sum(), 1)
        elif scores.min() < 0 or abs(scores.sum() - 1) > 0.02:
            scores = softmax(scores)
        ids = np.argsort(-scores, kind="stable")[:5]
        ids = ids[scores[ids] >= self.threshold]
        return Classes(scores[ids], ids, name_classes(ids, self.labels))

    def _lenient(self) -> Self:
        return self.replace(threshold=0)
