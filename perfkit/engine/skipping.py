"""Inferring only some frames: choosing them, and filling in the results of the others.

`choose` runs on the source's thread, and `process` on the one that reads the results.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import interpolation
from .frame import Frame, without_pixels
from .motion import MAX_STILL_STRIDES, cut_in, has_moved, outside, passing_in, thumbnail
from .predictions import Detections, Prediction
from .settings import VideoSettings
from .steps import Job, Step
from .tensors import Array
from .tracking import LOST_AFTER_S, Tracker

# Motion that turned out to be no object is looked at again only after this many frames.
PROBE_EVERY = 4
_NO_FRAME = Frame(())


class Stride(Step):
    """What both ways of filling in share. `grid` is the columns and rows of the tiles."""

    def __init__(self, settings: VideoSettings, threshold: float, grid: tuple[int, int]) -> None:
        self.stride, self._adaptive = settings.step, settings.adaptive
        self._region, self._threshold, self._grid = settings.region, threshold, grid

    def choose(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Mark the frames to infer, and yield the jobs that go into the queue."""
        raise NotImplementedError

    def _look_at(self, job: Job) -> None:
        if self._adaptive and job.thumbnail is None:
            job.thumbnail = thumbnail(job.frame, self._region, self._grid)

    def _outside(self, boxes: Array, job: Job) -> Array:
        return outside(boxes, job.frame._area(self._region), job.thumbnail)

    def _is_steady(self, a: Any, b: Any) -> bool:
        if isinstance(a, Detections) and isinstance(b, Detections):
            return interpolation.is_steady(a, b, self._threshold)
        return not isinstance(a, Prediction) or a._found == b._found


@dataclass
class _Interval:
    """The jobs from one chosen frame to the next, and how many more results it waits for."""

    jobs: list[Job]
    waiting: int = 0


class Interpolate(Stride):
    """For a file: a skipped frame lies between the two inferred frames around it.

    A chosen frame carries the skipped ones before it, so those cross no thread by themselves. If it
    is adaptive, an interval that is in doubt is split by `ask`ing for one more inference, until
    none is.
    """

    ask: Callable[[Job], object]
    drops_pixels = False  # Those of skipped frames, where nothing will look at them.

    def __init__(self, settings: VideoSettings, threshold: float, grid: tuple[int, int]) -> None:
        super().__init__(settings, threshold, grid)
        self._last: Job | None = None
        self._intervals: deque[_Interval] = deque()
        self._asked: dict[int, tuple[_Interval, int, int, int]] = {}

    def choose(self, jobs: Iterable[Job]) -> Iterator[Job]:
        seen, still = None, 0  # The last inferred thumbnail, and the strides since then.
        scene = 0
        for *skipped, job in self._groups(jobs):
            job.inferred = True
            job.skipped, still = skipped, still + 1
            is_new, scene = job.scene != scene, job.scene
            if seen is not None and not is_new and still < MAX_STILL_STRIDES:
                job.inferred = any(has_moved(seen, j.thumbnail) for j in (job, *skipped))
            if job.inferred:
                seen, still = job.thumbnail, 0
            yield job

    def _groups(self, jobs: Iterable[Job]) -> Iterator[list[Job]]:
        group: list[Job] = []
        count = scene = 0
        for job in jobs:
            if job.scene != scene:  # No box is drawn across a gap: both its ends are inferred.
                yield from filter(None, [group])
                group, count, scene = [], 0, job.scene
            self._look_at(job)
            job.inferred = False
            if group and self.drops_pixels:  # Only now is it known not to be the last frame.
                group[-1].frame = without_pixels(group[-1].frame)
            group.append(job)
            if count % self.stride == 0:
                yield group
                group = []
            count += 1
        if group:  # The last frame is inferred too, so that none has to be guessed at.
            yield group

    def process(self, job: Job) -> Iterator[Job]:
        if asked := self._asked.pop(id(job), None):
            interval, start, middle, end = asked
            interval.waiting -= 1
            self._examine(interval, start, middle)
            self._examine(interval, middle, end)
        else:
            if self._last and not job.inferred:
                job.value = self._last.value
            interval = _Interval([self._last or job, *job.skipped, job])
            job.skipped = ()
            # Later steps change the job itself, and its frame's pixels need not be held.
            self._last = Job(job.source, _NO_FRAME, 0, {}, value=job.value, thumbnail=job.thumbnail)
            self._intervals.append(interval)
            self._examine(interval, 0, len(interval.jobs) - 1)
        while self._intervals and not self._intervals[0].waiting:
            yield from self._intervals.popleft().jobs[1:]

    def _examine(self, interval: _Interval, start: int, end: int) -> None:
        first, *inner, last = jobs = interval.jobs[start : end + 1]
        if not inner:
            return
        whole = len(jobs) == len(interval.jobs)
        if self._adaptive and last.inferred and (place := self._doubt(jobs, whole)):
            jobs[place].inferred, interval.waiting = True, interval.waiting + 1
            self._asked[id(jobs[place])] = interval, start, start + place, end
            self.ask(jobs[place])
            return
        shares = [place / (len(jobs) - 1) for place in range(1, len(jobs) - 1)]
        if isinstance(first.value, Detections) and isinstance(last.value, Detections):
            values = interpolation.between(first.value, last.value, shares)
        else:
            values = [first.value if share <= 0.5 else last.value for share in shares]
        for job, value in zip(inner, values, strict=True):
            job.value = value

    def _doubt(self, jobs: list[Job], whole: bool) -> int | None:
        """The place of the frame to infer next, if the two ends do not explain those between."""
        a, b, thumbnails = jobs[0].value, jobs[-1].value, [job.thumbnail for job in jobs]
        if cut := cut_in(thumbnails):
            return min(cut, len(jobs) - 2)
        if not self._is_steady(a, b):
            return len(jobs) // 2
        if not whole and len(jobs) <= PROBE_EVERY + 2:
            return None
        boxes = interpolation.swept(a, b) if isinstance(a, Detections) else np.empty((0, 4))
        return passing_in(thumbnails, self._outside(boxes, jobs[-1]))


class Predict(Stride):
    """For a camera: a skipped frame's boxes go on as they were moving. No later frame is awaited.

    `phase` keeps several cameras from all needing the model at the same moment.
    """

    def __init__(
        self, settings: VideoSettings, threshold: float, grid: tuple[int, int], phase: int = 0
    ) -> None:
        super().__init__(settings, threshold, grid)
        self._phase = phase % self.stride
        self._chosen: tuple[int, Any] | None = None  # The last chosen frame's number and thumbnail.
        self._had_motion = False
        self._chosen_scene = self._scene = 0
        self._tracker = Tracker()
        self._latest: Any = None
        self._latest_time, self._speeds = 0.0, np.empty((0, 4))
        # These two are what `choose` knows of the results, which it may read a little late.
        self._unsteady = False
        self._boxless: Array | bool = True

    def choose(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            self._look_at(job)
            job.inferred = job.scene != self._chosen_scene or self._is_due(job)
            self._chosen_scene = job.scene
            if job.inferred:
                self._chosen, self._phase = (job.frame.index - self._phase, job.thumbnail), 0
            yield job

    def _is_due(self, job: Job) -> bool:
        if self._chosen is None:
            return True
        since, seen = job.frame.index - self._chosen[0], self._chosen[1]
        if not self._adaptive:
            return since >= self.stride
        if not has_moved(seen, job.thumbnail):
            self._had_motion &= since < 2
            return since >= MAX_STILL_STRIDES * self.stride
        is_new = has_moved(seen, job.thumbnail, self._boxless)
        begins, self._had_motion = (
            is_new and not self._had_motion,
            is_new or (self._had_motion and since < PROBE_EVERY),
        )
        wait = (
            max(1, self.stride // 4) if self._unsteady else PROBE_EVERY if is_new else self.stride
        )
        return begins or since >= min(wait, self.stride)

    def process(self, job: Job) -> Iterable[Job]:
        if job.scene != self._scene:
            self._scene, self._latest = job.scene, None
            self._tracker.forget()
        latest, (time, duration, *size) = self._latest, job.frame._moment
        if isinstance(latest, Detections) and len(latest):
            ahead = self._speeds * min(time - self._latest_time, LOST_AFTER_S)
            xyxy = (latest.xyxy + ahead).clip(0, size * 2)
            latest = latest._moved(xyxy, latest.scores)
            if not (inside := (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)).all():
                latest = latest[inside]
        if not job.inferred:
            job.value = latest
            return (job,)
        self._unsteady = (
            self._adaptive and latest is not None and not self._is_steady(latest, job.value)
        )
        self._latest, self._latest_time = job.value, time
        if isinstance(job.value, Detections):
            self._tracker.update(job.value, time)
            self._speeds = np.tile(self._tracker.speeds, 2)
            if self._adaptive:
                later = job.value.xyxy + self._speeds * self.stride * duration
                self._boxless = self._outside(np.vstack([job.value.xyxy, later]), job)
        return (job,)
