"""The tasks that give one result for a whole picture: classes, points, a vector or a picture."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from .boxes import carried
from .canvas import PALETTE, Canvas
from .errors import warn
from .frame import Frame
from .predictions import Prediction, name_classes
from .tables import Table
from .task import IMAGENET_MEAN, IMAGENET_SCALE, BuiltIn, View, beyond_0_to_1, sigmoid, softmax
from .tensors import Array

MAX_ATTRIBUTE_VALUES = 32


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

    @property
    def _caption(self) -> str:
        return f"{self.labels[0].partition(',')[0]} {self.scores[0]:.2f}" if self.labels else ""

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
            beyond = any(beyond_0_to_1(self._real(outputs)[0]) for outputs, _ in samples)
            self._traits["logits"] = self._scores == "logits" if self._scores else beyond

    def _probabilities(self, values: Array) -> Array:
        scores = values.astype(float)
        if values.dtype == np.uint8:  # Quantised, with no record of the scale.
            return scores / max(scores.sum(), 1)
        if not self._traits["logits"]:
            if not self._scores and beyond_0_to_1(scores):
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


@dataclass(frozen=True, eq=False, repr=False)
class Attributes(Prediction):
    """What a model with several small outputs says, such as a car's colour and its type.

    Attributes:
        outputs: By each output's name: its `Classes`, or unless they add up to 1, its values.
        labels: The top class of each output that has classes.

    Example:
        >>> next(pk.stream("video.mp4", "attributes.xml")).value.labels
        ('color 1',)
    """

    outputs: Mapping[str, Classes | Array]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(each.labels[0] for each in self.outputs.values() if isinstance(each, Classes))

    def to_dict(self) -> dict[str, Any]:
        """Each output as plain data, as a detections file holds it."""
        return {
            "attributes": {
                name: each.to_dict() if isinstance(each, Classes) else {"values": each.tolist()}
                for name, each in self.outputs.items()
            }
        }

    def _texts(self) -> list[str]:
        return [
            each._caption if isinstance(each, Classes) else f"{name} {each[0]:.3g}"
            for name, each in self.outputs.items()
            if isinstance(each, Classes) or len(each) == 1
        ]

    def _draw(self, canvas: Canvas) -> None:
        canvas.text("\n".join(self._texts()))

    @property
    def _caption(self) -> str:
        return ", ".join(self._texts())

    @property
    def _found(self) -> Sequence[str]:
        return self.labels

    def _tables(self) -> list[Table]:
        return [Table("Attributes", [(text,) for text in self._texts()])]


class AttributeRecognition(BuiltIn):
    """`labels` names the values of all its outputs, one output after another."""

    name = "attributes"
    expects = f"several outputs, each of up to {MAX_ATTRIBUTE_VALUES} values"
    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        small = (0 < math.prod(s) == max(s, default=0) <= MAX_ATTRIBUTE_VALUES for s in shapes)
        return len(shapes) > 1 and all(small)

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        return sum(map(math.prod, shapes))

    def decode(self, outputs: list[Array], view: View) -> Attributes:
        found: dict[str, Classes | Array] = {}
        start = 0
        for name, output in zip(self.output_names, self._real(outputs), strict=True):
            found[name] = values = output.ravel().astype(float)
            are_chances = len(values) > 1 and values.min() >= 0 and abs(values.sum() - 1) < 0.02
            if self._traits.setdefault(name, bool(are_chances)):
                ids = np.argsort(-values, kind="stable")[:5]
                own = self.labels[start : start + len(values)]
                names = own or [f"{name} {number}" for number in range(len(values))]
                found[name] = Classes(values[ids], ids, name_classes(ids, names))
            start += len(values)
        return Attributes(found)


@dataclass(frozen=True, eq=False, repr=False)
class Points(Prediction):
    """The landmarks of one face or object.

    Attributes:
        xy: Each point as `[x, y]`, in the pixels of the upright source frame.

    Example:
        >>> next(pk.stream("video.mp4", "landmarks.xml")).value.xy.shape
        (5, 2)
    """

    xy: Array

    def to_dict(self) -> dict[str, Any]:
        """The points as plain data, as a detections file holds them."""
        return {"points": self.xy.round(2).tolist()}

    def _draw(self, canvas: Canvas) -> None:
        for point in np.nan_to_num(self.xy):
            canvas.line(point, PALETTE[6])

    def _carried(self, old: Array, new: Array) -> "Points":
        return Points(carried(self.xy, old, new))

    def _tables(self) -> list[Table]:
        return [Table(f"Points: {len(self.xy)}", self.xy.round(1).tolist(), ("x", "y"))]


class Landmarks(BuiltIn):
    """Pairs of `x, y`: from 0 to 1, from -1 to 1, or in the input's pixels."""

    name = "landmarks"
    expects = "[1,2×points] or [1,points,2]"
    scale = 255.0

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return sum(map(_holds_points, shapes)) == 1

    def _values(self, outputs: list[Array]) -> Array:
        """Its other outputs are features, which training used."""
        return next(each for each in self._real(outputs) if _holds_points(each.shape))

    def decode(self, outputs: list[Array], view: View) -> Points:
        self._settle([(outputs, view)])
        points = self._values(outputs).reshape(-1, 2).astype(float)
        if not self._traits["pixels"]:
            points = (points + 1) / 2 if self._traits["centred"] else points
            points = points * (view.width, view.height)
        return Points(view._points_to_frame(points))

    def _settle(self, samples: Sequence[tuple[list[Array], View]]) -> None:
        if "pixels" not in self._traits:
            values = np.ravel([self._values(outputs) for outputs, _ in samples])
            self._traits["pixels"] = bool(np.median(values) > 2)
            self._traits["centred"] = bool((values < 0).mean() > 0.2)


def _holds_points(shape: tuple[int, ...]) -> bool:
    sides = [side for side in shape[1:] if side != 1]
    return sides[1:] == [2] or (len(sides) == 1 and sides[0] % 2 == 0)


class Embedding(BuiltIn):
    """The result is the pooled output as a 1-D array, or else a transformer's class token."""

    name = "embedding"
    expects = "[1,length] or [1,tokens,length]"
    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE
    resize = "crop"

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return any(len(shape) == 3 or sum(n != 1 for n in shape) == 1 for shape in shapes)

    def decode(self, outputs: list[Array], view: View) -> Array:
        outputs = self._real(outputs)
        pooled = [output.ravel() for output in outputs if output.squeeze().ndim == 1]
        tokens = [output[0, 0] for output in outputs if output.ndim == 3]
        return (pooled or tokens)[0].astype(np.float32)

    def draw(self, canvas: Canvas, result: Array) -> None:
        canvas.text(f"an embedding of {len(result)} values")

    def to_dict(self, result: Array) -> dict[str, Any]:
        return {"embedding": result.astype(float).round(5).tolist()}


class SuperResolution(BuiltIn):
    """The result is the enlarged picture, as a BGR array."""

    name = "super-resolution"
    expects = "an image"
    scale = 255.0
    _min_agreement = 35.0  # Decibels.

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return all(len(shape) == 4 and {1, 3} & {shape[1], shape[3]} for shape in shapes)

    def decode(self, outputs: list[Array], view: View) -> Array:
        image = max(self._real(outputs), key=np.size)[0]
        if image.shape[0] in (1, 3):
            image = image.transpose(1, 2, 0)
        scale, mean = (np.asarray(values, np.float32) for values in (self.scale, self.mean))
        image = np.fmin(np.fmax(image * scale + (mean + 0.5), 0), 255).astype(np.uint8)
        across, down = image.shape[1] / view.width, image.shape[0] / view.height
        x0, y0, x1, y1 = view.place
        image = image[round(y0 * down) : round(y1 * down), round(x0 * across) : round(x1 * across)]
        if self.color != "gray":
            return np.ascontiguousarray(image[..., ::-1] if self.color == "rgb" else image)
        # The model enlarges only the luma. Colour is interpolated, which the eye forgives.
        small = view.frame.resized(x1 - x0, y1 - y0, "bgr", view.crop)
        large = cv2.resize(
            cv2.cvtColor(small, cv2.COLOR_BGR2YCrCb),
            (image.shape[1], image.shape[0]),
            interpolation=cv2.INTER_CUBIC,
        )
        large[..., 0] = image[..., 0]
        return cv2.cvtColor(large, cv2.COLOR_YCrCb2BGR)

    def picture(self, frame: Frame, result: Array) -> Frame:
        if self.resize == "stretch":  # Undo the stretch that fitted the frame to the model.
            width = round(result.shape[0] * frame.width / frame.height)
            result = cv2.resize(result, (max(1, width), result.shape[0]))
        return dataclasses.replace(frame, planes=(result,))

    def to_dict(self, result: Array) -> dict[str, Any]:
        return {"width": result.shape[1], "height": result.shape[0]}
