"""Inferring only some frames: choosing them, and filling in the results of the others.

`choose` runs on the source's thread, and `process` on the one that reads the results.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from . import tracking
from .frame import Box, Frame, without_pixels
from .predictions import Detections, Prediction
from .settings import VideoSettings
from .steps import Job, Step
from .tensors import Array

MAX_STILL_STRIDES = 4  # A picture that does not move is still inferred this often.
# Motion that turned out to be no object is looked at again only after this many frames.
PROBE_EVERY = 4

SIZE = (128, 72)
LEVELS = 20  # A smaller change of brightness is noise.
MIN_PIXELS = 4  # Of a thumbnail. Fewer that change are noise too.
CUT_SHARE = 0.4  # Of a thumbnail's pixels, from one frame to the next.
MARGIN = 0.25  # Of a box's size. Shadows and limbs extend this far beyond it.
_NO_FRAME = Frame(())


class Stride(Step):
    """What both ways of filling in share. `area` is the part of the frame that the model sees."""

    def __init__(self, settings: VideoSettings, threshold: float, area: Box) -> None:
        self.stride, self._adaptive = settings.step, settings.adaptive
        self._region, self._threshold, self._area = settings.region, threshold, area

    def choose(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Mark the frames to infer, and yield the jobs that go into the queue."""
        raise NotImplementedError

    def _look_at(self, job: Job) -> None:
        if self._adaptive and job.thumbnail is None:
            job.thumbnail = thumbnail(job.frame, self._region)

    def _is_steady(self, a: Any, b: Any) -> bool:
        if isinstance(a, Detections) and isinstance(b, Detections):
            return tracking.is_steady(a, b, self._threshold)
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

    def __init__(self, settings: VideoSettings, threshold: float, area: Box) -> None:
        super().__init__(settings, threshold, area)
        self._last: Job | None = None
        self._intervals: deque[_Interval] = deque()
        self._asked: dict[int, tuple[_Interval, int, int, int]] = {}

    def choose(self, jobs: Iterable[Job]) -> Iterator[Job]:
        seen, still = None, 0  # The last inferred thumbnail, and the strides since then.
        for *skipped, job in self._groups(jobs):
            job.inferred = True
            job.skipped, still = skipped, still + 1
            if seen is not None and still < MAX_STILL_STRIDES:
                job.inferred = any(has_moved(seen, j.thumbnail) for j in (job, *skipped))
            if job.inferred:
                seen, still = job.thumbnail, 0
            yield job

    def _groups(self, jobs: Iterable[Job]) -> Iterator[list[Job]]:
        group: list[Job] = []
        for count, job in enumerate(jobs):
            self._look_at(job)
            job.inferred = False
            if group and self.drops_pixels:  # Only now is it known not to be the last frame.
                group[-1].frame = without_pixels(group[-1].frame)
            group.append(job)
            if count % self.stride == 0:
                yield group
                group = []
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
            values = tracking.between(first.value, last.value, shares)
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
        boxes = tracking.swept(a, b) if isinstance(a, Detections) else np.empty((0, 4))
        return passing_in(thumbnails, outside(boxes, self._area))


class Predict(Stride):
    """For a camera: a skipped frame's boxes go on as they were moving. No later frame is awaited.

    `phase` keeps several cameras from all needing the model at the same moment.
    """

    def __init__(
        self, settings: VideoSettings, threshold: float, area: Box, phase: int = 0
    ) -> None:
        super().__init__(settings, threshold, area)
        self._phase = phase % self.stride
        self._chosen: tuple[int, Any] | None = None  # The last chosen frame's number and thumbnail.
        self._had_motion = False
        self._tracker = tracking.Tracker()
        self._latest: Any = None
        # These two are what `choose` knows of the results, which it may read a little late.
        self._unsteady, self._boxless = False, outside(np.empty((0, 4)), area)

    def choose(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            self._look_at(job)
            job.inferred = self._is_due(job)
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
        latest, time = self._latest, job.frame.time
        if isinstance(latest, Detections) and len(latest):
            limits = (job.frame.width, job.frame.height) * 2
            xyxy = self._tracker.expected(time)[: len(latest)].clip(0, limits)
            latest = tracking.moved(latest, xyxy, latest.scores)
            if not (inside := (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)).all():
                latest = latest[inside]
        if not job.inferred:
            job.value = latest
            return (job,)
        self._unsteady = (
            self._adaptive and latest is not None and not self._is_steady(latest, job.value)
        )
        self._latest = job.value
        if isinstance(job.value, Detections):
            self._tracker.update(job.value, time)
            if self._adaptive:
                ahead = self._tracker.expected(time + self.stride * float(job.frame.duration))
                self._boxless = outside(np.vstack([job.value.xyxy, ahead]), self._area)
        return (job,)


def thumbnail(frame: Frame, region: Box | None) -> Array:
    plane = frame._cut(frame.planes[0], frame._area(region)) if region else frame.planes[0]
    small = cv2.resize(plane, SIZE)
    return small if small.ndim == 2 else cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)


def changed(a: Array, b: Array) -> Array:
    return cv2.absdiff(a, b) > LEVELS


def has_moved(a: Array, b: Array, where: Array | bool = True) -> bool:
    return int(np.count_nonzero(changed(a, b) & where)) >= MIN_PIXELS


def cut_in(thumbnails: Sequence[Array]) -> int | None:
    """The place of the first frame after a cut, if there is one."""
    if changed(thumbnails[0], thumbnails[-1]).mean() < CUT_SHARE:
        return None
    steps = [changed(a, b).mean() for a, b in itertools.pairwise(thumbnails)]
    return 1 + int(np.argmax(steps)) if max(steps) >= CUT_SHARE else None


def passing_in(thumbnails: Sequence[Array], where: Array) -> int | None:
    """The place of the frame that shows most of something that neither end shows, if any does."""
    first, *inner, last = thumbnails
    counts = [
        np.count_nonzero(changed(each, first) & changed(each, last) & where) for each in inner
    ]
    return 1 + int(np.argmax(counts)) if max(counts) >= MIN_PIXELS else None


def outside(boxes: Array, area: Box) -> Array:
    """Which pixels of the thumbnail of this area lie in none of these boxes."""
    free = np.ones(SIZE[::-1], bool)
    margins = MARGIN * (boxes[:, 2:] - boxes[:, :2])
    corners = np.stack([boxes[:, :2] - margins, boxes[:, 2:] + margins], axis=1)
    corners = (corners - area[:2]) / np.subtract(area[2:], area[:2]) * SIZE
    for (x0, y0), (x1, y1) in corners.clip(0).astype(int).tolist():
        free[y0 : y1 + 1, x0 : x1 + 1] = False
    return free
