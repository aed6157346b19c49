"""`Task`: how a frame is fitted to a model's input, and its outputs become a result."""

import copy
import dataclasses
import math
import numbers
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from types import MappingProxyType
from typing import Any, Self, Unpack

import numpy as np

from .canvas import Canvas
from .errors import ConfigError, ModelError, did_you_mean, require, warn
from .frame import Box, Frame
from .predictions import Prediction, as_dict
from .settings import TaskSettings
from .tensors import Array, PixelInput, Port, image_of

RESIZES = ("stretch", "letterbox", "letterbox-top-left", "crop")
PADDING = 114

COLORS = ("rgb", "bgr", "gray")
SETTINGS = ("color", "mean", "scale", "resize", "labels", "threshold")
NMS_SETTINGS = ("nms_iou", "agnostic_nms")  # Only a detector has these.

WHOLE_NUMBERS = "the input's"  # The same, for a scaling that was restated for such an input.
SCORE_SLACK = 0.1
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_SCALE = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class View:
    """How a frame was fitted to a model's input, as a `Task` is given it.

    Attributes:
        frame: The source's frame.
        crop: The part of it that the model saw.
        place: Where that part lay in the input.

    Example:
        >>> class Whole(pk.Task):
        ...     def decode(self, outputs, view):
        ...         return view.to_frame([[0, 0, 1, 1]], normalized=True).tolist()
        >>> next(pk.stream("video.mp4", "model.xml", task=Whole)).value
        [[0.0, 0.0, 128.0, 96.0]]
    """

    frame: Frame
    width: int
    height: int
    crop: Box
    place: Box
    _resample: int | None = None  # Pillow's filter, for a model whose own preprocessing has one.
    _padding: int = PADDING

    @classmethod
    def of(
        cls,
        frame: Frame,
        width: int,
        height: int,
        resize: str,
        crop_share: float = 1.0,
        resample: int | None = None,
        rounds_crop: bool = False,
        padding: int = PADDING,
    ) -> "View":
        crop, place = (0, 0, frame.width, frame.height), (0, 0, width, height)
        shown_width = frame.width * float(frame.pixel_aspect)
        ratios = (width / shown_width, height / frame.height)
        if resize.startswith("letterbox"):
            # Ultralytics rounds the size, and YOLOX, which pads the far sides only, rounds it down.
            bias = 0.5 if resize == "letterbox" else 1e-6
            w, h = (max(1, int(side * min(ratios) + bias)) for side in (shown_width, frame.height))
            x, y = ((width - w) // 2, (height - h) // 2) if resize == "letterbox" else (0, 0)
            place = (x, y, x + w, y + h)
        elif resize == "stretch" and crop_share < 1:
            across, down = (side * (1 - crop_share) / 2 for side in (frame.width, frame.height))
            crop = (across, down, frame.width - across, frame.height - down)  # type: ignore[assignment]
        elif resize == "crop":
            w = max(1, round(crop_share * frame.width * ratios[0] / max(ratios)))
            h = max(1, round(crop_share * frame.height * ratios[1] / max(ratios)))
            # Even offsets keep the half-size colour planes in step with the luma.
            x, y = (frame.width - w) // 4 * 2, (frame.height - h) // 4 * 2
            crop = (x, y, x + w, y + h)
            if resample is not None:  # As if it were resized to whole pixels first, and then cut.
                sides = np.array([frame.width, frame.height])
                resized = np.maximum(
                    (sides * max(ratios) / crop_share + 1e-6) // 1, (width, height)
                )
                margin = (resized - (width, height)) / 2
                start = margin.round() if rounds_crop else margin // 1
                crop = tuple(
                    (np.array([start, np.add(start, (width, height))]) * sides / resized)
                    .ravel()
                    .tolist()
                )
        return cls(frame, width, height, crop, place, resample, padding)

    def pixels(self, color: str) -> Array:
        """Fit the frame to the model's input.

        Args:
            color: `rgb`, `bgr` or `gray`.

        Returns:
            A u8 array of `(height, width, channels)`.
        """
        x0, y0, x1, y1 = self.place
        whole = self.crop == (0, 0, self.frame.width, self.frame.height)
        if self._resample is None:
            image = self.frame.resized(x1 - x0, y1 - y0, color, None if whole else self.crop)
        else:
            require("PIL", "A model that was trained with Pillow's filters", "pillow")
            from PIL import Image

            # Only the crop is converted, with as much around it as a filter may look at.
            crop, sides = np.reshape(self.crop, (2, 2)), (self.frame.width, self.frame.height)
            margin = 3 * np.maximum(1, (crop[1] - crop[0]) / (x1 - x0, y1 - y0))
            start = (crop[0] - margin).clip(0).astype(int) // 2 * 2
            end = np.minimum((crop[1] + margin).astype(int) // 2 * 2 + 2, sides)
            part = self.frame._part((*start, *end))
            full = part.resized(part.width, part.height, color)
            picture = Image.fromarray(full[..., 0] if color == "gray" else full)
            box = tuple((crop - start).ravel().tolist())
            image = np.atleast_3d(
                np.asarray(picture.resize((x1 - x0, y1 - y0), self._resample, box))
            )
        if image.shape[:2] == (self.height, self.width):
            return image
        padded = np.full((self.height, self.width, image.shape[2]), self._padding, np.uint8)
        padded[y0:y1, x0:x1] = image
        return padded

    def to_frame(self, xyxy: Array, normalized: bool = False) -> Array:
        """Move boxes from the model's input onto the frame.

        Args:
            xyxy: Boxes as `[x0, y0, x1, y1]`.
            normalized: Whether they run from 0 to 1, and are not in the input's pixels.

        Returns:
            The boxes in the frame's pixels, clipped to it.
        """
        corners = np.asarray(xyxy, float).reshape(-1, 2, 2)
        if normalized:
            corners = corners * (self.width, self.height)
        on_frame = self._points_to_frame(corners)
        return on_frame.clip(0, (self.frame.width, self.frame.height)).reshape(-1, 4)

    def _points_to_frame(self, points: Array) -> Array:
        """Points of `[x, y]` in the input's pixels, moved onto the frame and not clipped."""
        crop, place = self.crop, self.place
        zoom = [(crop[at + 2] - crop[at]) / (place[at + 2] - place[at]) for at in (0, 1)]
        return (points - place[:2]) * zoom + crop[:2]

    def _within(self, frame: Frame, area: Box) -> "View":
        """This view of a part of a frame, as a view of the whole frame."""
        x0, y0, x1, y1 = (edge + shift for edge, shift in zip(self.crop, area[:2] * 2, strict=True))
        return dataclasses.replace(self, frame=frame, crop=(x0, y0, x1, y1))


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
    _true_threshold = 0.0  # Of a lenient copy.
    _min_agreement = 0.95  # What `tune` requires by default.
    _origins: Mapping[str, str] = MappingProxyType({})  # Where the task and each setting came from.
    _notes: tuple[str, ...] = ()  # Every run of it repeats these.
    _doubts: tuple[str, ...] = ()  # Guesses without proof. Every result that rests on them warns.
    _crop_share = 1.0  # Of the largest crop that fits.
    _stretch_share = 1.0  # Of each side, for a model that cuts a margin off a stretched picture.
    _resample: int | None = None
    _padding = PADDING
    _rounds_crop = False  # torchvision rounds where a crop starts, and transformers rounds down.
    # perfkit puts its reader of label files here. A program without it gives a list of names.
    _read_labels: Callable[[Any], tuple[str, ...]] = tuple

    def __init__(self, **settings: Unpack[TaskSettings]) -> None:
        vars(self).update(checked(settings))

    @property
    def name(self) -> str:
        return type(self).__name__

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

    def further_inputs(self, view: View) -> Mapping[str, Any]:
        """Give the values of a model's inputs other than its picture.

        The usual ones are given the input's own size, so that boxes come in the input's pixels.

        Args:
            view: The frame, and how it fits the model's input.

        Returns:
            One frame's values, by the input's name. Names that the model lacks are passed over.
        """
        return {
            "orig_target_sizes": (view.width, view.height),  # RT-DETR, D-FINE and DEIM.
            "im_shape": (view.height, view.width),  # PaddleDetection.
            "scale_factor": 1,
            "pixel_mask": 1,  # Transformers' DETR.
        }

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
        return as_dict(result)

    def _view(self, frame: Frame, port: Port, area: Box | None = None) -> View:
        """How a frame, or an area within it, fits the model's input."""
        if area:
            return self._view(frame._part(area), port)._within(frame, area)
        size = port.size_of("W"), port.size_of("H")
        share = self._stretch_share if self.resize == "stretch" else self._crop_share
        return View.of(
            frame, *size, self.resize, share, self._resample, self._rounds_crop, self._padding
        )

    @property
    def _setting_names(self) -> tuple[str, ...]:
        return SETTINGS + tuple(name for name in NMS_SETTINGS if hasattr(type(self), name))

    def _lenient(self) -> Self:
        """The task to decode with for agreement. Scores of 0.51 and 0.49 are then the same box."""
        lenient = self.replace(threshold=with_slack(self.threshold))
        lenient._true_threshold = self._true_threshold or self.threshold
        return lenient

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
        levels = ", in the input's levels" if restated else ""
        return f"{self.name} ({self._shown('color', 'resize', 'mean', 'scale')}{levels})"


class BuiltIn(Task):
    """A task that perfkit can choose by itself. It reads quantised outputs as their real values."""

    expects = ""
    _strongly = False  # Whether real frames proved its guesses, beyond what more could change.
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

    def _real(self, outputs: list[Array]) -> list[Array]:
        return [
            output * np.float32(levels[0]) + np.float32(levels[1]) if levels else output
            for output, levels in zip_longest(outputs, self._output_levels)
        ]


def fit(task: Task, frame: Frame, port: Port, area: Box | None = None) -> tuple[View, Array]:
    """How a frame fits the model's input, and the pixels that the task makes of it."""
    view = task._view(frame, port, area)
    pixels = np.asarray(task.prepare(view))
    shape = tuple(port.size_of(axis) for axis in "HWC")
    if pixels.dtype != np.uint8 or np.atleast_3d(pixels).shape != shape:
        raise ConfigError(
            f"{task.name}.prepare gave {pixels.dtype} {pixels.shape}; expected uint8 "
            f"{shape}. Normalise with the task's mean and scale."
        )
    return view, np.atleast_3d(pixels)


def inputs_of(task: Task, view: View, pixels: Array, ports: Sequence[Port]) -> list[Array]:
    """One frame's value for each of a model's inputs, with no batch dimension."""
    if len(ports) == 1:
        return [pixels]
    given, image = task.further_inputs(view), image_of(ports)
    return [pixels if port is image else _further_input(task, given, port) for port in ports]


def _further_input(task: Task, given: Mapping[str, Any], port: Port) -> Array:
    if port.name not in given:
        raise ModelError(
            f"The model also takes {port}, which {task.name} gives no value. Write a task of your "
            f"own, whose further_inputs(self, view) returns {{{port.name!r}: ...}}."
        )
    shape = port.dims[1:] if len(port.dims) > 1 else port.dims
    try:
        values = np.asarray(given[port.name], port.numpy_type)
        return np.broadcast_to(values, (1, *shape))[0]
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"{task.name}.further_inputs gave {reprlib.repr(given[port.name])} for {port}; "
            f"expected numbers of the shape {list(shape)}."
        ) from error


def with_slack(threshold: float) -> float:
    return max(threshold - SCORE_SLACK, threshold / 2)


def letterbox_size(
    size: tuple[int, int], stride: int, frame_size: tuple[int, int]
) -> tuple[int, int]:
    """An input size without the padding that a letterbox would add to such frames."""
    ratio = min(size[0] / frame_size[0], size[1] / frame_size[1])
    across, down = (stride * math.ceil(round(side * ratio) / stride) for side in frame_size)
    return max(stride, across), max(stride, down)


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Task settings in their normal form, without those that are `None`."""
    clean: dict[str, Any] = {}
    for name, value in settings.items():
        if name not in (known := SETTINGS + NMS_SETTINGS):
            raise ConfigError(f"A task has no setting {name!r}.{did_you_mean(name, known)}")
        if value is None:
            continue
        if name in ("color", "resize"):
            choices = COLORS if name == "color" else RESIZES
            clean[name] = str(value).lower().replace("grey", "gray").replace("_", "-")
            if clean[name] not in choices:
                raise ConfigError(f"{name} is {value!r}; expected one of {', '.join(choices)}.")
        elif name == "labels":
            clean[name] = Task._read_labels(value)
        elif name in ("threshold", "nms_iou"):
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                kind = "a score" if name == "threshold" else "an overlap"
                raise ConfigError(f"{name} is {value!r}; expected {kind} from 0 to 1.")
            clean[name] = float(value)
        elif name == "agnostic_nms":
            if value not in (True, False):
                raise ConfigError(f"{name} is {value!r}; expected True or False.")
            clean[name] = bool(value)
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


def beyond_0_to_1(values: Array) -> bool:
    return bool(values.min() < -0.01 or values.max() > 1.01)


def sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2
