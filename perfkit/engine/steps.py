"""A frame on its way through a lane, and the steps between its result and the writers."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from .detectors import Detection
from .errors import ConfigError, did_you_mean, warn
from .frame import Frame
from .predictions import Detections, ids_by_name
from .predictor import Inference
from .settings import VideoSettings
from .tables import some_of
from .task import BuiltIn, Task, View
from .tracking import Tracker
from .whole_image import SuperResolution

TRAIL_POINTS = 30


@dataclass(slots=True)
class Job:
    """One frame. `spans` holds the start and end of each stage that it has passed."""

    source: int
    frame: Frame
    due: float
    spans: dict[str, tuple[float, float]]
    inferred: bool = True  # Whether the model is to see it. If not, a step fills its value in.
    skipped: Sequence["Job"] = ()  # The frames before it, which go with it.
    holds_room: bool = False  # Whether it counts against its lane's frames in flight.
    view: View | None = None
    inference: "Future[Inference] | None" = None
    request: int = 0
    value: Any = None
    thumbnail: Any = None
    trails: Mapping[int, Sequence[tuple[float, float]]] | None = None


class Step:
    """It is given one source's jobs, and passes them on in frame order, at once or later."""

    def process(self, job: Job) -> Iterable[Job]:
        raise NotImplementedError


class Classes(Step):
    """Keeps some classes."""

    def __init__(self, classes: Sequence[str | int]) -> None:
        self._classes = classes

    def process(self, job: Job) -> Iterable[Job]:
        if job.inferred:
            job.value = boxes_of(job.value, "classes").filter(self._classes)
        return (job,)


class Threshold(Step):
    """Drops the weak boxes that were kept only to fill in frames."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold

    def process(self, job: Job) -> Iterable[Job]:
        if min(job.value.scores.tolist(), default=1) < self._threshold:
            job.value = job.value[job.value.scores >= self._threshold]
        return (job,)


class Track(Step):
    """Gives each box its object's id, and the job each object's trail."""

    def __init__(self) -> None:
        self.tracker = Tracker()
        self._trails: dict[int, deque[tuple[float, float]]] = {}

    def process(self, job: Job) -> Iterable[Job]:
        found = boxes_of(job.value, "track")
        ids = self.tracker.update(found, job.frame.time)
        job.value = dataclasses.replace(found, track_ids=ids)
        alive = self.tracker.ids.tolist()
        self._trails = {i: self._trails.get(i) or deque(maxlen=TRAIL_POINTS) for i in alive}
        trails = job.trails = {}
        for track, (x0, y0, x1, y1) in zip(alive, found.xyxy.tolist(), strict=False):
            self._trails[track].append(((x0 + x1) / 2, (y0 + y1) / 2))
            trails[track] = tuple(self._trails[track])
        return (job,)


def boxes_of(result: object, setting: str) -> Detections:
    if not isinstance(result, Detections):
        raise ConfigError(f"{setting} needs a model that finds boxes. Leave it out for this one.")
    return result


def check_settings(settings: VideoSettings, task: Task, stateful: bool = False) -> None:
    """Refuse the settings that a task cannot obey."""
    if isinstance(settings.classes, str):
        raise ConfigError(f"classes is {settings.classes!r}; expected a list of names or ids.")
    for name in ("track", "classes"):
        if (
            getattr(settings, name)
            and isinstance(task, BuiltIn)
            and not isinstance(task, Detection)
        ):
            raise ConfigError(
                f"{name} needs a model that finds boxes, and this one's task is {task.name}."
            )
    if isinstance(task, SuperResolution) and (settings.step > 1 or settings.region):
        raise ConfigError(
            "An enlarged video needs every frame, whole. Leave stride, adaptive and region out."
        )
    if stateful and settings.adaptive:
        raise ConfigError(
            "This model keeps a state, so it must see frames in order. Leave adaptive out."
        )
    if isinstance(task, Detection):  # A user's own task names its results itself.
        for wanted in settings.classes or ():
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
