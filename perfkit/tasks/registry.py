"""Settling a model's task: the user's word, then what is recorded, and only then a guess."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from perfkit.engine import box_lists, detectors, faces, maps, yolo
from perfkit.engine.errors import ConfigError, ModelError, did_you_mean
from perfkit.engine.task import NMS_SETTINGS, SETTINGS, WHOLE_NUMBERS, BuiltIn, Task
from perfkit.engine.tensors import Port
from perfkit.engine.whole_image import (
    AttributeRecognition,
    Classification,
    Embedding,
    Landmarks,
    SuperResolution,
)
from perfkit.tasks import guess, labels
from perfkit.tasks.base import GUESS, Fact, guessed
from perfkit.tasks.proof import Evidence

KINDS: dict[str, type[BuiltIn]] = {
    str(kind.name): kind
    for kind in (
        *(detectors.SSD, box_lists.BoxesAndLabels, box_lists.TensorFlowDetection),
        *(detectors.DETR, detectors.SigmoidDETR, detectors.RTDETR, box_lists.LabelsBoxesScores),
        *(yolo.YOLOX, yolo.YOLOv4, yolo.YOLOv5, yolo.YOLOv6, box_lists.YOLOv7, yolo.YOLOv8),
        *(box_lists.EndToEndYOLO, box_lists.DeepStream, yolo.TransposedYOLOv8, box_lists.PINTO),
        *(yolo.CornersAndScores, yolo.SSDCorners, box_lists.YOLONAS, box_lists.FlatYOLONAS),
        *(yolo.YOLOPose, yolo.YOLOSegment, yolo.YOLOOriented, faces.YuNet, faces.SCRFD),
        *(Classification, AttributeRecognition, Embedding, Landmarks, SuperResolution),
        *(maps.SemanticSegmentation, maps.DepthEstimation),
    )
}
NAMES = ("detection", *KINDS)
YOU = "you"
MAX_CLIPPED = 0.1  # Of the pixels' range, that a quantised input may have no levels for.
# Facts that a task keeps under a private name, since no setting overrides them.
DETAILS = (
    *("crop_share", "stretch_share", "resample", "keypoints", "scores", "multi_label"),
    *("output_levels", "after_nms", "lowest_score", "rounds_crop"),
)


def check_name(task: object) -> str:
    name = str(task).strip().lower().replace("_", "-")
    if name not in NAMES:
        raise ConfigError(
            f"task is {task!r}.{did_you_mean(name, NAMES)} Expected one of {', '.join(NAMES)}, "
            "or a perfkit.Task."
        )
    return name


def built_in(task: Task | None) -> BuiltIn | None:
    """The task if it is one of perfkit's own, which runs no code of the user's."""
    return task if isinstance(task, BuiltIn) and type(task) is KINDS.get(task.name) else None


def settle(
    image: Port,
    outputs: Sequence[Port],
    recorded: Mapping[str, Fact],
    asked: Task | str | None,
    settings: Mapping[str, Any],
    trial: guess.Trial,
    thorough: bool,
) -> Task:
    """The task that was asked for, or that the evidence points to, with each setting's origin.

    A detector is tried on real frames if its layout is in question. If `thorough`, it is also
    tried if only its scaling is.
    """
    if isinstance(asked, Task):
        own = asked.replace()
        vars(own).update(settings, _origins=dict.fromkeys(("task", *own._setting_names), YOU))
        _refuse_unused_nms(own, settings)
        if isinstance(own, BuiltIn):
            own._traits = {}  # They may be another model's.
        return own
    # A batch does not change the layout.
    shapes = [(1, *port.dims[1:]) if len(port.dims) != 2 else port.dims for port in outputs]
    shapes = [(1, s[1]) if len(s) == 2 and s[0] == image.dims[0] else s for s in shapes]
    facts = {**recorded, **{name: Fact(value, YOU) for name, value in settings.items()}}
    fitting = {
        name: _configured(kind(outputs), image, shapes, facts)
        for name, kind in KINDS.items()
        if kind.fits(shapes) and (asked != "detection" or issubclass(kind, detectors.Detection))
    }
    likely = guess.by_shapes(image, shapes, list(fitting), outputs[0].name)
    record = recorded.get("task", Fact((), ""))
    named = [name for name in record.value if name in fitting]
    # A record such as "detect" leaves a few layouts, which the shapes may tell apart.
    named = [name for name in named if name in likely][:1] or named
    if isinstance(asked, str) and asked in KINDS:
        if asked not in fitting:
            raise ModelError(
                f"The task {asked} expects {KINDS[asked].expects}, but the model gives "
                f"{', '.join(map(str, outputs))}. Choose another task, or pass a perfkit.Task of "
                "your own."
            )
        task = _known(fitting[asked], YOU, trial, thorough)
    elif len(named) == 1:
        task = _known(fitting[named[0]], record.origin, trial, thorough)
    elif likely == ["ssd"] and len(outputs[0].dims) == 4 and not thorough:
        task = _known(fitting["ssd"], guess.FROM_SHAPES, trial, thorough)
    elif not named and likely and not isinstance(fitting[likely[0]], detectors.Detection):
        task = guess.other_task(likely, fitting, outputs, recorded)
    else:
        layouts = {n: t for n, t in fitting.items() if isinstance(t, detectors.Detection)}
        first = [layouts.pop(name) for name in named or likely]
        task = guess.detector(first, [] if named else list(layouts.values()), outputs, trial)
    _refuse_unused_nms(task, settings)
    if isinstance(task, maps.Dense):
        task = guess.scaled(task, trial, outputs)
    if not isinstance(task, detectors.Detection):
        task._doubts = guess.unrecorded(task)
    for port, levels in zip_longest(outputs, task._output_levels):
        # Class scores and a picture can be read from their bytes alone.
        if port.dtype in ("i8", "u8") and not levels and isinstance(task, detectors.Detection):
            task._notes += (
                f"The output {port} is quantised, and the file does not record what its levels "
                "stand for, so the results may be wrong. Export the model with float outputs.",
            )
    if record.value and not named and asked is None:
        task._doubts += (
            f"By {record.origin}, the model's task is {' or '.join(record.value)}, but its outputs "
            f"do not have that form. It is read as {task.name}, which may be wrong.",
        )
    return task


def _refuse_unused_nms(task: Task, settings: Mapping[str, Any]) -> None:
    for name in settings.keys() - task._setting_names:
        raise ConfigError(f"{name} needs a task that does NMS, which {task.name} does not.")


def _known(task: BuiltIn, origin: str, trial: guess.Trial, thorough: bool) -> BuiltIn:
    """A task whose layout needs no trial. That never refuses it, but may correct its scaling."""
    task._origins = {"task": origin, **task._origins}
    if not thorough or not isinstance(task, detectors.Detection) or not needs_proof(task):
        return task
    found = guess.findings([[task]], trial)
    return guess.in_doubt(
        found[0][0] if found else guess.Finding(task, Evidence(), ""), bool(found)
    )


def needs_proof(task: Task) -> bool:
    """Whether it rests on a guess which more frames could prove."""
    if not isinstance(task, detectors.Detection | maps.Dense) or task._strongly:
        return False
    return "task" in guessed(task) or {"mean", "scale"} <= set(guessed(task))


def _configured(
    task: BuiltIn, image: Port, shapes: list[tuple[int, ...]], facts: Mapping[str, Fact]
) -> BuiltIn:
    """The task with what is known in place of its usual settings."""
    task._origins = origins = dict.fromkeys(SETTINGS, f"{GUESS}: usual for {task.name}")
    origins |= dict.fromkeys(("threshold", *NMS_SETTINGS), "the default")
    if image.size_of("C") == 1:
        task.color, origins["color"] = "gray", "the input's one channel"
        if isinstance(task.mean, tuple):
            task.mean, task.scale = 0.0, 255.0
    for name, (value, origin) in facts.items():
        for_colour = name == "color" or (name in ("mean", "scale") and np.size(value) == 3)
        suits = origin == YOU or not for_colour or image.size_of("C") == 3
        if name in task._setting_names and suits:
            vars(task)[name], origins[name] = value, origin
        elif name in DETAILS:
            vars(task)[f"_{name}"] = value
    if isinstance(task, yolo.YOLOHead) and "after_nms" not in facts:
        table, size = min(shapes, key=len), (image.size_of("W"), image.size_of("H"))
        task._after_nms = yolo.grid(*size, table[2]) is None and not 0 < table[1] < table[2] / 8
    if isinstance(task, yolo.YOLOHead) and task._after_nms and "nms_iou" not in facts:
        task.nms_iou = None
    if isinstance(task, maps.Dense):
        task._channels_last = guess.has_channels_last(image, shapes[0])
        if image.layout == "NHWC" and not facts.keys() & {"mean", "scale"}:
            vars(task).update(mean=0.0, scale=255.0)  # ImageNet's scaling is PyTorch's habit.
    if isinstance(task, yolo.YOLOSegment):
        masks = max(shapes, key=len)
        task._channels_last = masks[3] == 32 and (masks[1] != 32 or image.layout == "NHWC")
    if image.dtype in ("u8", "i8"):
        _for_whole_numbers(task, image, facts, origins)
    count = task._class_count = task.class_count(shapes)
    if "labels" in facts:
        no_object = type(task) is detectors.DETR
        task.labels, notes = labels.fitted(
            task.labels, count, isinstance(task, Classification), no_object
        )
        task._notes += notes
    elif task.labels:
        origins["labels"] = "the task"
    elif (nearby := facts.get("nearby_labels")) and len(nearby.value) == count:
        task.labels, origins["labels"] = nearby.value, f"{GUESS} ({nearby.origin})"
    else:
        task.labels = labels.for_class_count(count)
        origins["labels"] = f"{GUESS} from the number of classes" if task.labels else "none known"
    return task


def _for_whole_numbers(
    task: BuiltIn, image: Port, facts: Mapping[str, Fact], origins: dict[str, str]
) -> None:
    """Restate the scaling in the levels that a quantised input takes."""
    mean, scale = np.atleast_1d(task.mean, task.scale)
    known = "mean" in facts or "scale" in facts
    if known and scale.min() < 8 and (image.dtype == "u8" or mean.any()):
        return  # It is in levels already.
    lowest = 0 if image.dtype == "u8" else -128
    task.mean, task.scale = float(-lowest), 1.0  # Nearly always, the levels span the pixels.
    origins["mean"] = origins["scale"] = f"{WHOLE_NUMBERS} type, {image.dtype}"
    if "input_levels" in facts:
        step, offset = facts["input_levels"].value
        mean, scale = mean + offset * scale, scale * step
        ends = (np.array([[0], [255]]) - mean) / scale - lowest
        spans_them = abs(ends.min()) < 8 and abs(ends.max() - 255) < 8
        if (known or spans_them) and np.abs(ends - [[0], [255]]).max() > 3:
            task.mean, task.scale = tuple(mean.tolist()), tuple(scale.tolist())
        origins["mean"] = origins["scale"] = f"{WHOLE_NUMBERS} quantisation"
        lost = 1 - np.min(np.diff(ends.clip(0, 255), axis=0) / np.diff(ends, axis=0))
        if known and lost > MAX_CLIPPED:
            low, high = (round(level * step + offset, 2) for level in (lowest, lowest + 255))
            task._notes += (
                f"The model's quantised input holds only {low:g} to {high:g}, so this mean and "
                f"scale cut off {lost:.0%} of the pixels' range. They are probably not its own.",
            )
