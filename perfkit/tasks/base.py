"""The base of every task, users' own included."""

import copy
import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from types import MappingProxyType
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from perfkit.errors import ConfigError, ModelError, did_you_mean, warn
from perfkit.settings import TaskSettings, lists_settings
from perfkit.tasks.labels import read_labels
from perfkit.tasks.predictions import Prediction
from perfkit.tasks.preprocess import RESIZES, View
from perfkit.tensors import Array, PixelInput, Port
from perfkit.video.canvas import Canvas
from perfkit.video.frame import Box, Frame

COLORS = ("rgb", "bgr", "gray")
SETTINGS = ("color", "mean", "scale", "resize", "labels", "threshold")

GUESS = "a guess"  # How the origin of every guessed setting begins.
WHOLE_NUMBERS = "the input's"  # The same, for a scaling that was restated for such an input.
SCORE_SLACK = 0.1
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_SCALE = (58.395, 57.12, 57.375)
# The four ways in which nearly every model takes its pixels, each with its usual channel order.
SCALINGS: tuple[dict[str, Any], ...] = (
    {"color": "rgb", "mean": 0.0, "scale": 255.0},
    {"color": "bgr", "mean": 0.0, "scale": 1.0},
    {"color": "rgb", "mean": 127.5, "scale": 127.5},
    {"color": "rgb", "mean": IMAGENET_MEAN, "scale": IMAGENET_SCALE},
)


class Task:
    """How frames go into a model and results come out. Subclass it, and write `decode`.

    Set the class attributes that differ. The model receives `(pixel - mean) / scale`, with pixels
    from 0 to 255 in the order `color`.

    Args:
        **settings: Overrides of `color`, `mean`, `scale`, `resize`, `labels` and `threshold`.

    Example:
        >>> class FirstScore(pk.Task):
        ...     def decode(self, outputs, view):
        ...         return float(outputs[0][0, 0, 0, 2])
        >>> next(pk.stream("video.mp4", "model.xml", task=FirstScore)).value
        1.0
    """

    color: str = "rgb"
    mean: float | Sequence[float] = 0.0
    scale: float | Sequence[float] = 1.0
    resize: str = "stretch"
    labels: Sequence[str] = ()
    threshold: float = 0.5
    _min_agreement = 0.95  # What `tune` requires by default.
    _origins: Mapping[str, str] = MappingProxyType({})  # Where the task and each setting came from.
    _notes: tuple[str, ...] = ()  # Every run of it repeats these.
    _doubts: tuple[str, ...] = ()  # Guesses without proof. Every result that rests on them warns.
    _crop_share = 1.0  # Of the largest crop that fits.
    _stretch_share = 1.0  # Of each side, for a model that cuts a margin off a stretched picture.
    _resample: int | None = None
    _rounds_crop = False  # torchvision rounds where a crop starts, and transformers rounds down.

    def __init__(self, **settings: Unpack[TaskSettings]) -> None:
        vars(self).update(checked(settings))

    @property
    def name(self) -> str:
        return type(self).__name__

    @lists_settings
    def replace(self, **settings: Unpack[TaskSettings]) -> Self:
        """Change some settings.

        Args:
            **settings: The new values.

        Returns:
            A copy of the task.
        """
        other = copy.copy(self)
        vars(other).update(checked(settings))
        return other

    def prepare(self, view: View) -> Array:
        """Make the model's picture of a frame.

        Args:
            view: The frame, and how it fits the model's input.

        Returns:
            A u8 array of `(height, width, channels)`.
        """
        return view.pixels(self.color)

    def decode(self, outputs: list[Array], view: View) -> Any:
        """Turn one frame's outputs into a result.

        Args:
            outputs: The model's outputs in its own order, each with a batch of 1.
            view: What the model saw. `view.to_frame` moves boxes onto the frame.

        Returns:
            Anything, such as `Detections`.
        """
        raise ConfigError(f"The task {self.name} has no decode(self, outputs, view). Write one.")

    def picture(self, frame: Frame, result: Any) -> Frame:
        """Choose the picture to draw on.

        Args:
            frame: The source's frame.
            result: What `decode` returned.

        Returns:
            That frame, unless the model makes a picture of its own.
        """
        return frame

    def draw(self, canvas: Canvas, result: Any) -> None:
        """Draw a result on its frame.

        Args:
            canvas: It has `box` and `text`.
            result: What `decode` returned.
        """
        if isinstance(result, Prediction):
            result._draw(canvas)
        elif isinstance(result, str | numbers.Number | dict):
            canvas.text(str(result))

    def to_dict(self, result: Any) -> dict[str, Any]:
        """Turn a result into plain data.

        Args:
            result: What `decode` returned.

        Returns:
            What the detections file holds for this frame, beside `frame` and `time`.
        """
        if isinstance(result, Prediction):
            return result.to_dict()
        return result if isinstance(result, dict) else {"result": result}

    def _view(self, frame: Frame, port: Port, region: Box | None = None) -> View:
        """How a frame, or a region of it, fits the model's input."""
        size, area = (port.size_of("W"), port.size_of("H")), frame._area(region)
        part = frame._part(area) if region else frame
        share = self._stretch_share if self.resize == "stretch" else self._crop_share
        view = View.of(part, *size, self.resize, share, self._resample, self._rounds_crop)
        if not region:
            return view
        x0, y0, x1, y1 = (edge + shift for edge, shift in zip(view.crop, area[:2] * 2, strict=True))
        return dataclasses.replace(view, frame=frame, crop=(x0, y0, x1, y1))

    @property
    def _guessed(self) -> tuple[str, ...]:
        """The names of what perfkit had to guess: the task, or some of its settings."""
        return tuple(name for name, origin in self._origins.items() if origin.startswith(GUESS))

    def _lenient(self) -> Self:
        """The task to decode with for agreement. Scores of 0.51 and 0.49 are then the same box."""
        return self.replace(threshold=max(self.threshold - SCORE_SLACK, self.threshold / 2))

    def _prediction(self, result: Any) -> Prediction | None:
        """The result in a form that has a measure of agreement, if there is one."""
        return result if isinstance(result, Prediction) else None

    def _pixel_input(self, port: Port) -> PixelInput:
        """Check the settings against the model's input, and say how to compile them in."""
        values = checked({name: getattr(self, name) for name in ("color", "mean", "resize")})
        channels = port.size_of("C")
        if (values["color"] == "gray") != (channels == 1):
            raise ModelError(
                f"color is {self.color!r}, but the input {port} has {channels} channel(s). "
                f"Use color={'gray' if channels == 1 else 'rgb or bgr'}."
            )
        mean, scale = values["mean"], _numbers("scale", self.scale)
        if max(len(mean), len(scale)) > channels:
            raise ModelError(f"The input {port} is grey, so mean and scale take one number each.")
        return PixelInput(port, mean, scale)

    def _shown(self, *names: str) -> str:
        """Some settings, each with its value."""

        def text(value: Any) -> str:
            return value if isinstance(value, str) else ",".join(f"{v:g}" for v in np.ravel(value))

        return ", ".join(f"{name} {text(getattr(self, name))}" for name in names)

    def __repr__(self) -> str:
        restated = self._origins.get("scale", "").startswith(WHOLE_NUMBERS)
        levels = ", in the input's levels" * restated
        return f"{self.name} ({self._shown('color', 'resize', 'mean', 'scale')}{levels})"


class Fact(NamedTuple):
    """Something that is recorded in or beside a model's file, and where."""

    value: Any
    origin: str


class BuiltIn(Task):
    """A task that perfkit can choose by itself. It reads quantised outputs as their real values."""

    expects = ""
    _class_count = 0  # The registry sets it, if the shapes tell.
    # For each output: `real = level * step + offset`, or `None` if it is not quantised.
    _output_levels: Sequence[tuple[float, float] | None] = ()

    def __init__(self, outputs: Sequence[Port] = (), **settings: Any) -> None:
        super().__init__(**settings)
        self.output_names = [port.name.lower() for port in outputs]
        # What the model's outputs have shown of its fixed properties. Copies of a task share it.
        self._traits: dict[str, bool] = {}

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        """Whether outputs of these shapes can be read this way."""
        raise NotImplementedError

    def class_count(self, shapes: list[tuple[int, ...]]) -> int:
        """How many classes it scores, or 0 if the shapes do not tell."""
        return 0

    def _settle(self, samples: Sequence[tuple[list[Array], View]]) -> None:
        """Learn the model's fixed properties from some frames' outputs. The first word stands."""

    def _other_scalings(self) -> list[Self]:
        """Copies with each of the other usual scalings, if its own is only a guess."""
        if not {"mean", "scale"} <= set(self._guessed):
            return []
        others = []
        for scaling in SCALINGS:
            other = self.replace(**{k: v for k, v in scaling.items() if k in self._guessed})
            if np.size(other.mean) == 3 and self.color == "gray":
                continue
            if not np.allclose(other.mean, self.mean) or not np.allclose(other.scale, self.scale):
                others.append(other)
        return others

    def _real(self, outputs: list[Array]) -> list[Array]:
        return [
            output * np.float32(levels[0]) + np.float32(levels[1]) if levels else output
            for output, levels in zip_longest(outputs, self._output_levels)
        ]


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Task settings in their normal form, without those that are `None`."""
    clean: dict[str, Any] = {}
    for name, value in settings.items():
        if name not in SETTINGS:
            raise ConfigError(f"A task has no setting {name!r}.{did_you_mean(name, SETTINGS)}")
        if value is None:
            continue
        if name in ("color", "resize"):
            choices = COLORS if name == "color" else RESIZES
            clean[name] = str(value).lower().replace("grey", "gray").replace("_", "-")
            if clean[name] not in choices:
                raise ConfigError(f"{name} is {value!r}; expected one of {', '.join(choices)}.")
        elif name == "labels":
            clean[name] = read_labels(value)
        elif name == "threshold":
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                raise ConfigError(f"threshold is {value!r}; expected a score from 0 to 1.")
            clean[name] = float(value)
        else:
            clean[name] = _numbers(name, value)
            if name == "scale" and max(clean[name]) < 1:
                warn(f"scale is {value}, and pixels are divided by it. For 0–1 inputs, use 255.")
    return clean


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    try:
        parts = value.strip("[]() ").split(",") if isinstance(value, str) else np.ravel(value)
        values = tuple(float(part) for part in parts)
    except (TypeError, ValueError):
        values = ()
    usable = all(math.isfinite(v) and (v > 0 or name == "mean") for v in values)
    if len(values) not in (1, 3) or not usable:
        raise ConfigError(
            f"{name} is {value!r}; expected one number, or one for each of three channels. "
            "The model receives (pixel - mean) / scale, with pixels from 0 to 255."
        )
    return values


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2
