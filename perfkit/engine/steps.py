"""`Stage`: a step with state for one source, between the model's results and the sink."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Sequence

from perfkit.tasks.registry import boxes_of

from .lane import Job
from .tracking import Tracker

TRAIL_POINTS = 30


class Stage:
    """It is given one source's jobs, and passes them on in frame order, at once or later."""

    def process(self, job: Job) -> Iterable[Job]:
        raise NotImplementedError


def through(stages: Sequence[Stage], job: Job) -> Iterable[Job]:
    """The jobs that come out of the last stage when this one goes into the first."""
    if not stages:
        return (job,)
    return (done for passed in stages[0].process(job) for done in through(stages[1:], passed))


class Classes(Stage):
    """Keeps some classes."""

    def __init__(self, classes: Sequence[str | int]) -> None:
        self._classes = classes

    def process(self, job: Job) -> Iterable[Job]:
        if job.inferred:
            job.value = boxes_of(job.value, "classes").filter(self._classes)
        return (job,)


class Threshold(Stage):
    """Drops the weak boxes that were kept only to fill in frames."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold

    def process(self, job: Job) -> Iterable[Job]:
        if len(job.value) and job.value.scores.min() < self._threshold:
            job.value = job.value[job.value.scores >= self._threshold]
        return (job,)


class Track(Stage):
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
        for track, (x0, y0, x1, y1) in zip(alive, found.xyxy.tolist(), strict=False):
            self._trails[track].append(((x0 + x1) / 2, (y0 + y1) / 2))
            job.trails[track] = tuple(self._trails[track])
        return (job,)
