"""`Finisher`: the second half of a lane. It decodes the outputs, takes the steps and writes.

With a second model it has two threads, so that later frames' crops are submitted while it waits.
"""

import math
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Protocol

from . import crops, steps, tracks
from .calls import THEN, Caller, RunningModel
from .detectors import Detection
from .plan import Plan
from .reader import Shared, SourceReader
from .settings import VideoSettings
from .skipping import Stride
from .steps import Job, Step
from .task import Task
from .tiles import Tiles, joined

CROPS_IN_FLIGHT = 4  # Of a lane, for each that the second model works on at once.


class Owner(Protocol):
    """The lane."""

    reader: SourceReader
    settings: VideoSettings

    def hold_back(self, count: int) -> None:
        """So many jobs that hold room wait for later frames."""


class Finisher:
    """Jobs are `put` in the order to finish them. An error waits its turn. `None` is the end."""

    def __init__(self, lane: Owner, shared: Shared) -> None:
        self.finished = 0
        self.tracker: tracks.Track | tracks.OwnTrack | None = None
        self._lane, self._threads, self._clock = lane, shared.thread_group, shared.clock
        self._submitted: queue.SimpleQueue[Job | Exception | None] = queue.SimpleQueue()
        # Those whose crops have been submitted. A future is done when its turn comes.
        self._cropped: queue.SimpleQueue[Job | Future[None] | None] = queue.SimpleQueue()
        self.put = self._submitted.put
        self._threads.on_stop += [partial(self.put, None), partial(self._cropped.put, None)]

    def start(
        self, plan: Plan, stride: Stride | None, tiles: Tiles | None, deliver: Callable[[Job], None]
    ) -> threading.Event:
        """Gives an event that is set when it has finished. `first` is then there to submit to."""
        self._plan, self._tiles, self._deliver = plan, tiles, deliver
        task, early, late = self._steps(stride)
        self.first = self._caller(plan, task)
        # The second model sees inferred frames, whose results are then filled in with their boxes.
        # To use a track's result again, it has to come last.
        every = self._lane.settings.then_every
        if every or not plan.then:
            early, late = early + late, []
        self._early, self._late, self._tracks_late = early, late, bool(late)
        if plan.then:
            self._second = self._caller(plan.then, plan.then.task, THEN)
            most = CROPS_IN_FLIGHT * plan.then.predictor.capacity
            threshold = plan.task.threshold if isinstance(task, Detection) else -math.inf
            ask = crops.asking(self._second, self._threads, most)
            early.append(crops.Crops(ask, threshold, every))
            late.insert(0, crops.Answers(self._second.result))
            self._threads.start("then", self._finish_crops)
        return self._threads.start("finish", self._finish)

    def _caller(self, model: RunningModel, task: Task, prefix: str = "") -> Caller:
        on_nan = partial(self._plan.note, warns=True)
        return Caller(
            model, task, self._lane.reader.name, self._threads, self._clock, on_nan, prefix
        )

    def _steps(self, stride: Stride | None) -> tuple[Task, list[Step], list[Step]]:
        """The task to decode with, the steps for inferred frames, and those for all frames."""
        settings, task = self._lane.settings, self._plan.task
        early: list[Step] = [steps.Classes(settings.classes)] if settings.classes else []
        late: list[Step] = [stride] if stride else []
        if stride and isinstance(task, Detection):
            # A box that scores 0.55 and then 0.45 is one object, which fades on the way.
            late.append(steps.Threshold(task.threshold))
            task = task._lenient()
        if settings.track is True:
            threshold = task.threshold
            task, is_heeded = tracks.with_weak_boxes(task)
            early.append(steps.Threshold(threshold, is_heeded))
        if settings.track:
            self.tracker = tracks.track_step(settings, self._lane.reader.live)
            late += [self.tracker, tracks.Trails()] if self._plan.needs_pixels else [self.tracker]
        return task, early, late

    def _finish(self) -> None:
        error = None
        while True:
            job = self._submitted.get()
            if self._threads.stopping:
                return
            if isinstance(job, Job):
                self._decode(job)
                self._pass_on(steps.through(self._early, [job]))
                continue
            error = error or job
            self._wait_for_crops()
            if self._submitted.empty():
                break
            if job is None:  # A step has asked for more inferences since.
                self.put(None)
        self._pass_on(steps.through(self._early, [], at_the_end=True))
        if self._plan.then:
            self._second.leave()
            self._wait_for_crops()
            self._cropped.put(None)
            self._write(steps.through(self._late, [], at_the_end=True))
        if error:
            raise error

    def _decode(self, job: Job) -> None:
        if not job.inferred:
            return
        values, job.parts = [self.first.result(call) for call in job.parts], ()
        job.value = values[0]
        if self._tiles:
            start, parts = self._clock(), [steps.boxes_of(each, "tiles") for each in values]
            job.value = joined(parts, self._tiles.of(job.frame), self._plan.task)
            for last in job.calls[-1:]:  # Joining counts as a part of decoding.
                began, ended = last.spans["postprocess"]
                last.spans["postprocess"] = began, ended + self._clock() - start

    def _pass_on(self, jobs: Iterable[Job]) -> None:
        if self._plan.then:
            for job in jobs:
                self._cropped.put(job)
        else:
            self._write(jobs)
        if not self._tracks_late:
            self._count_held_back()

    def _wait_for_crops(self) -> None:
        if self._plan.then:
            self._cropped.put(turn := Future[None]())
            self._threads.result(turn)

    def _finish_crops(self) -> None:
        while (job := self._cropped.get()) and not self._threads.stopping:
            if not isinstance(job, Job):
                job.set_result(None)
                continue
            self._write(steps.through(self._late, [job]))
            if self._tracks_late:
                self._count_held_back()

    def _write(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._plan.write(job)
            self.finished += 1
            self._deliver(job)

    def _count_held_back(self) -> None:
        """On the tracker's own thread."""
        if self.tracker:
            self._lane.hold_back(sum(job.holds_room for job in self.tracker.held))
