"""A frame on its way through a lane, and the steps between its result and the writers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .calls import Call
from .detectors import Detection
from .errors import ConfigError, did_you_mean, warn
from .frame import Frame
from .predictions import Detections, concatenated, ids_by_name
from .settings import VideoSettings
from .tables import some_of
from .task import BuiltIn, Task
from .tensors import Array
from .whole_image import SuperResolution

GAP_S = 1.0  # A frame that comes this much later than three frame times begins a new scene.


@dataclass(slots=True)
class Job:
    """One frame. `spans` holds the start and end of each stage, other than those of its `calls`."""

    source: int
    frame: Frame
    due: float
    spans: dict[str, tuple[float, float]]
    inferred: bool = True  # Whether the model is to see it. If not, a step fills its value in.
    skipped: Sequence["Job"] = ()  # The frames before it, which go with it.
    holds_room: bool = False  # Whether it counts against its lane's frames in flight.
    scene: int = 0  # It counts the gaps and the changes of size before this frame.
    calls: Sequence[Call] = ()  # The pictures that were submitted for it, to either model.
    parts: Sequence[Call] = ()  # Those that make up its result. A still tile's is an older one.
    value: Any = None
    weak: Detections | None = None  # Boxes under the threshold, which may continue a track.
    keys: Array | None = None  # For each box, what tells its track, confirmed or not, or else -1.
    # For each box: the second model's call, and the box that it was made for.
    crops: Sequence[tuple[Call, Array] | None] | None = None
    thumbnail: Any = None
    trails: Mapping[int, Sequence[tuple[float, float]]] | None = None


class Scenes:
    """Numbers the stretches of a source that have one size, and no gap in time."""

    def __init__(self) -> None:
        self._last: tuple[float, float, int, int] | None = None
        self._count = 0

    def mark(self, job: Job) -> Job:
        last, self._last = self._last, job.frame._moment
        if last:
            time, duration = self._last[:2]
            is_late = time - last[0] > GAP_S + 3 * min(duration, last[1])
            self._count += is_late or self._last[2:] != last[2:]
        job.scene += self._count  # A camera's reader has counted the times that it was lost.
        return job


class Step:
    """It is given one source's jobs, and passes them on in frame order, at once or later."""

    def process(self, job: Job) -> Iterable[Job]:
        raise NotImplementedError

    def flush(self) -> Iterable[Job]:
        """The jobs that it still holds, once the source has ended."""
        return ()


def through(steps: Sequence[Step], jobs: Iterable[Job], at_the_end: bool = False) -> Iterable[Job]:
    """The jobs that the last of these steps passes on."""
    for step in steps:
        jobs = [passed for job in jobs for passed in step.process(job)]
        if at_the_end:
            jobs += step.flush()
    return jobs


class Classes(Step):
    """Keeps some classes."""

    def __init__(self, classes: Sequence[str | int]) -> None:
        self._classes = classes

    def process(self, job: Job) -> Iterable[Job]:
        if job.inferred:
            job.value = boxes_of(job.value, "classes").filter(self._classes)
        return (job,)


class Threshold(Step):
    """Sets the weak boxes aside, wherever it `applies`."""

    def __init__(self, threshold: float, applies: Callable[[], bool] = lambda: True) -> None:
        self._threshold, self._applies = threshold, applies

    def process(self, job: Job) -> Iterable[Job]:
        found = job.value
        is_due = isinstance(found, Detections) and self._applies()
        if is_due and min(found.scores.tolist(), default=1) < self._threshold:
            sure = found.scores >= self._threshold
            job.value, weak = found[sure], found[~sure]
            job.weak = concatenated([job.weak, weak]) if job.weak else weak
        return (job,)


def boxes_of(result: object, setting: str) -> Detections:
    if not isinstance(result, Detections):
        raise ConfigError(f"{setting} needs a model that finds boxes. Leave it out for this one.")
    return result


def check_settings(
    settings: VideoSettings, task: Task, stateful: bool = False, has_second: bool = False
) -> None:
    """Refuse the settings that a task cannot obey."""
    if isinstance(settings.classes, str):
        raise ConfigError(f"classes is {settings.classes!r}; expected a list of names or ids.")
    asked = {"track": settings.track, "classes": settings.classes, "tiles": settings.tiles}
    for name, value in (asked | {"then": has_second}).items():
        if value and isinstance(task, BuiltIn) and not isinstance(task, Detection):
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
    if stateful and settings.tiles:
        raise ConfigError("This model keeps a state, so it must see whole frames. Leave tiles out.")
    if settings.then_every and not (has_second and settings.track):
        raise ConfigError(
            "then_every uses a second model's result again for the same track, so it needs then "
            "and track. Give those too, or leave it out."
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
