"""Refusing the settings of a run that a task cannot obey."""

from perfkit.config import Config
from perfkit.errors import ConfigError, did_you_mean, warn
from perfkit.tables import some_of
from perfkit.tasks.base import BuiltIn, Task
from perfkit.tasks.boxes import Detections
from perfkit.tasks.detection import Detection
from perfkit.tasks.predictions import ids_by_name
from perfkit.tasks.super_resolution import SuperResolution


def check(config: Config, task: Task, stateful: bool = False) -> None:
    for name in ("track", "classes"):
        if getattr(config, name) and isinstance(task, BuiltIn) and not isinstance(task, Detection):
            raise ConfigError(
                f"{name} needs a model that finds boxes, and this one's task is {task.name}."
            )
    if isinstance(task, SuperResolution) and (config._skips_frames or config.region):
        raise ConfigError(
            "An enlarged video needs every frame, whole. Leave stride, adaptive and region out."
        )
    if stateful and config.adaptive:
        raise ConfigError(
            "This model keeps a state, so it must see frames in order. Leave adaptive out."
        )
    if isinstance(task, Detection):  # A user's own task names its results itself.
        for wanted in config.classes or ():
            _check_class(wanted, task)


def _check_class(wanted: str | int, task: Detection) -> None:
    if isinstance(wanted, str):
        if ids_by_name([wanted], task.labels)[0] < 0:
            known = some_of(list(dict.fromkeys(task.labels))) or "only numbers; pass labels"
            raise ConfigError(
                f"The model has no class {wanted!r}.{did_you_mean(wanted, task.labels)} "
                f"It has {known}."
            )
    elif 0 < task._class_count <= wanted:
        raise ConfigError(
            f"The model has no class {wanted}. Its ids run from 0 to {task._class_count - 1}."
        )
    elif not task._class_count and not task.labels:
        warn(f"The model lists no classes, so it is not known whether it has a class {wanted}.")
    elif not task._class_count and len(task.labels) <= wanted:
        warn(
            f"The model's labels end at class {len(task.labels) - 1}, so class {wanted} will "
            "probably never be found."
        )


def boxes_of(result: object, setting: str) -> Detections:
    if not isinstance(result, Detections):
        raise ConfigError(f"{setting} needs a model that finds boxes. Leave it out for this one.")
    return result
