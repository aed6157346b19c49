"""The steps that give boxes the ids of their tracks: with perfkit's tracker, or the user's own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .boxes import centres, iou, pair_up
from .errors import ConfigError, short_message
from .predictions import NO_TRACK, Detections
from .settings import VideoSettings
from .steps import Job, Step, boxes_of
from .task import Task
from .tensors import Array
from .tracking import MAX_MISSES, MIN_SIGHTINGS, Tracker

TRAIL_POINTS = 30
WEAKEST = 0.1  # The lowest score that continues a track.


class Track(Step):
    """If it `waits`, a frame is held until its new tracks are confirmed or over.

    Their first boxes then have ids too. A camera's frames cannot wait.
    """

    def __init__(self, stride: int = 1, waits: bool = True) -> None:
        self._tracker, self._scene = Tracker(stride), 0
        self._patience = waits * (self._tracker.frames_to_confirm + MAX_MISSES * MIN_SIGHTINGS)
        self._held: deque[Job] = deque()

    @property
    def count(self) -> int:
        return self._tracker.count

    @property
    def held(self) -> Iterable[Job]:
        return self._held

    def process(self, job: Job) -> Iterator[Job]:
        if job.scene != self._scene:
            yield from self.flush()
            self._tracker.forget()
            self._scene = job.scene
        found, confirmed = boxes_of(job.value, "track"), self._tracker.count
        job.keys = self._tracker.update(found, job.frame._moment[0], job.weak, job.inferred)
        ids = self._tracker.ids_of(job.keys)
        job.value = found._with(track_ids=ids)
        for earlier in self._held if self._tracker.count > confirmed else ():
            known = earlier.value.track_ids
            np.maximum(known, self._tracker.ids_of(earlier.keys), out=known)
        self._held.append(job)
        while self._held and not self._must_wait(self._held[0]):
            yield self._held.popleft()

    def _must_wait(self, job: Job) -> bool:
        if len(self._held) > self._patience or NO_TRACK not in job.value.track_ids.tolist():
            return False
        return self._tracker.may_confirm(job.keys)

    def flush(self) -> Iterator[Job]:
        while self._held:
            yield self._held.popleft()


class OwnTrack(Step):
    """Runs a tracker that has `update(supervision.Detections)`. Each scene gets a new one."""

    held = ()

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._scene = make, -1
        self.count = self._highest = self._offset = 0
        self._given: set[int] = set()

    def process(self, job: Job) -> Iterable[Job]:
        if job.scene != self._scene:
            self._tracker, self._scene = self._made(), job.scene
            self._offset, self._given = self._highest + bool(self.count), set()
        found = boxes_of(job.value, "track")
        ids = self._ids(found, (job.frame.width, job.frame.height))
        ids = job.keys = np.where(ids >= 0, ids + self._offset, NO_TRACK)
        new = set(ids.tolist()) - self._given - {NO_TRACK}
        self._given |= new
        self.count += len(new)
        self._highest = max([self._highest, *new])
        job.value = found._with(track_ids=ids)
        return (job,)

    def _made(self) -> Any:
        tracker = self._make()
        if not hasattr(tracker, "update"):
            raise ConfigError(
                f"track made a {type(tracker).__name__}, which has no update(detections). Give a "
                "function that makes a tracker, such as trackers.ByteTrackTracker."
            )
        return tracker

    def _ids(self, found: Detections, size: tuple[int, int]) -> Array:
        """A tracker may reorder the boxes, leave some out, or smooth them."""
        tracked = self._tracker.update(found._with(xyxy=found.xyxy.copy()).to_supervision(size))
        ids = np.full(len(found), NO_TRACK)
        try:
            if len(tracked):
                pairs = pair_up(iou(found.xyxy, tracked.xyxy), 0.3)
                ids[list(pairs)] = np.asarray(tracked.tracker_id, int)[list(pairs.values())]
        except (AttributeError, TypeError) as error:
            raise ConfigError(
                f"The tracker's update gave a {type(tracked).__name__} ({short_message(error)}); "
                "expected supervision.Detections with a tracker_id."
            ) from error
        return ids


def track_step(settings: VideoSettings, live: bool) -> Track | OwnTrack:
    if callable(settings.track):
        return OwnTrack(settings.track)
    return Track(settings.step, waits=not live)


class Trails(Step):
    """Gives the job the latest places of each of its tracks."""

    def __init__(self) -> None:
        self._trails: dict[int, deque[tuple[float, float]]] = {}

    def process(self, job: Job) -> Iterable[Job]:
        found, trails = job.value, {}
        for track, (x, y) in zip(
            found.track_ids.tolist(), centres(found.xyxy).tolist(), strict=True
        ):
            if track != NO_TRACK:
                trails[track] = self._trails.get(track) or deque(maxlen=TRAIL_POINTS)
                trails[track].append((x, y))
        self._trails = trails
        job.trails = {track: tuple(trail) for track, trail in trails.items()}
        return (job,)


def with_weak_boxes(task: Task) -> tuple[Task, Callable[[], bool]]:
    """The task with a lower threshold, and a function that tells whether it has read that.

    A user's own task may keep a state, so the two share their attributes. It may also pay no heed
    to its threshold, and then none of its boxes is weak.
    """
    lowest, read = min(WEAKEST, task.threshold / 2), set()

    def threshold(_: Task) -> float:
        read.add(True)
        return lowest

    kind = type(task)
    lowered: Task = object.__new__(type(kind.__name__, (kind,), {"threshold": property(threshold)}))
    lowered.__dict__ = vars(task)
    return lowered, lambda: bool(read)
