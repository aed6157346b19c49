"""Working out a model's task from its shapes and metadata."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from perfkit.errors import ConfigError, ModelError, did_you_mean
from perfkit.tasks import labels
from perfkit.tasks.base import Task
from perfkit.tasks.classification import Classification
from perfkit.tasks.detection import LAYOUTS, Detection, grid
from perfkit.tasks.super_resolution import SuperResolution
from perfkit.tensors import Port

KINDS: dict[str, Any] = {
    **LAYOUTS,
    Classification.name: Classification,
    SuperResolution.name: SuperResolution,
}
NAMES = ("detection", *KINDS)

_UNDRAWN = {"pose": "pose", "segment": "segmentation", "obb": "oriented-box"}
_OWN = "or pass a perfkit.Task of your own"


def check_name(task: object) -> str:
    name = str(task).strip().lower().replace("_", "-")
    if name not in NAMES:
        raise ConfigError(
            f"task is {task!r}.{did_you_mean(name, NAMES)} Expected one of {', '.join(NAMES)}, "
            "or a perfkit.Task."
        )
    return name


def guess(
    image: Port, outputs: Sequence[Port], metadata: Mapping[str, str], name: str | None
) -> Task:
    """The task with this `name`, or the only one that fits, with its usual settings."""
    # A batch does not change the layout.
    shapes = [(1, *port.dims[1:]) if len(port.dims) != 2 else port.dims for port in outputs]
    shapes = [(1, s[1]) if len(s) == 2 and s[0] == image.dims[0] else s for s in shapes]
    found = ", ".join(map(str, outputs))
    if name in (None, "detection"):
        names = _recognise(image, shapes, outputs, metadata)
        names = [n for n in names if name is None or n in LAYOUTS]
        if len(names) != 1:
            problem = "can be read in several ways" if names else "match no layout that is known"
            raise ModelError(
                f"The outputs ({found}) {problem}. Choose with --task (task=) from "
                f"{', '.join(names or KINDS)}, {_OWN}."
            )
        name = names[0]
    kind = KINDS[name or ""]
    if not kind.fits(shapes):
        raise ModelError(
            f"The task {name} expects {kind.expects}, but the model gives {found}. "
            f"Choose another task, {_OWN}."
        )
    settings: dict[str, Any] = {"labels": _labels(kind, shapes, metadata)}
    if image.size_of("C") == 1:
        settings["color"] = "gray"
        if isinstance(kind.mean, tuple):
            settings |= {"mean": 0, "scale": 255}
    if image.dtype == "u8":
        settings |= {"mean": 0, "scale": 1}
    return kind(outputs, **settings) if issubclass(kind, Detection) else kind(**settings)


def _recognise(
    image: Port, shapes: list[tuple[int, ...]], outputs: Sequence[Port], metadata: Mapping[str, str]
) -> list[str]:
    width, height = image.size_of("W"), image.size_of("H")
    fitting = [name for name, kind in KINDS.items() if kind.fits(shapes)]
    ranks = sorted(map(len, shapes))
    masks = ranks == [3, 4] and max(shapes, key=len)[1] == 32 and "yolov4" not in fitting
    if undrawn := _UNDRAWN.get(metadata.get("task", "segment" if masks else "")):
        raise ModelError(
            f"This is a YOLO {undrawn} model. perfkit can benchmark it, but draws only boxes, "
            f"classes and enlarged images. Use a detection export, {_OWN}."
        )
    if "ssd" in fitting and ranks == [4]:
        return ["ssd"]
    for name in ("yolov4", "tensorflow", "classification"):
        if name in fitting:
            return [name]
    if "detr" in fitting:
        named = "logit" in "".join(port.name.lower() for port in outputs)
        # Every softmax DETR has at most 100 queries; the sigmoid ones have 300 or more.
        return ["detr"] if named and 0 < shapes[0][1] < 300 else ["detr", "detr-sigmoid"]
    if "super-resolution" in fitting:
        sizes = [s[2:] if s[1] in (1, 3) else s[1:3] for s in shapes]
        return (
            ["super-resolution"]
            if any(h > height and h * width == w * height for h, w in sizes)
            else []
        )
    if len(shapes[0]) != 3:
        return fitting
    _, rows, columns = shapes[0]
    if "yolov8" in fitting and grid(width, height, columns) is not None:
        if rows == 56 and metadata.get("task") != "detect":
            raise ModelError(
                "The output has 56 values a box, like a YOLO pose model, which perfkit can "
                "benchmark but not draw. If it detects 52 classes, pass --task yolov8."
            )
        return ["yolov8"]
    if "yolo-end-to-end" in fitting and rows in (300, -1):
        return ["yolo-end-to-end"]
    if "yolov5" in fitting and rows % 3 == 0 and grid(width, height, rows // 3) is not None:
        return ["yolov5"]
    if "yolox" in fitting and grid(width, height, rows) is not None:
        return ["yolox"]
    return ["yolo-end-to-end"] if "yolo-end-to-end" in fitting and rows <= 1000 else fitting


def _labels(kind: Any, shapes: list[tuple[int, ...]], metadata: Mapping[str, str]) -> Sequence[str]:
    for key in ("names", "id2label", "labels"):
        if names := labels.parse_names(metadata.get(key, "")):
            return names
    if "labels" in metadata:  # IR keeps a list as words, with underscores for spaces.
        return [word.replace("_", " ") for word in metadata["labels"].split()]
    # The Open Model Zoo names its one-class detectors for the class, which is id 0 or 1.
    zoo = re.fullmatch(r"(person|face|vehicle)-detection-(\w+-)?\d{4}", metadata.get("graph", ""))
    if zoo:
        return [zoo[1]] * 2
    if issubclass(kind, Detection):
        return labels.for_class_count(kind.class_count(shapes))
    return labels.for_class_count(max(shapes[0])) if kind is Classification else ()
