"""`Lane`: one source's way through a predictor, on threads of its own.

One thread reads, chooses, prepares and submits. Another decodes the outputs, takes the steps and
writes. A camera has one more, since its reader must never wait, and so has a second model, whose
results are awaited while later frames' crops are submitted.
"""

import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from . import crops, steps, tracks
from .calls import THEN, Caller, RunningModel, with_frame
from .detectors import Detection
from .errors import warn
from .frame import Frame, without_pixels
from .predictor import BATCH_WAIT_S, Inference
from .reader import Shared, SourceReader
from .settings import VideoSettings
from .skipping import Interpolate, Predict, Stride
from .sources import SourceLike
from .steps import Job, Step
from .task import Task
from .threads import Stopped
from .tiles import Tiles, grid_of, joined
from .whole_image import SuperResolution

MAX_STRIDE_BYTES = 256 * 2**20  # A longer stride is predicted, and not interpolated.
MAX_SPARE_BYTES = 64 * 2**20  # A lane that holds more keeps only what the device needs.
CROPS_IN_FLIGHT = 4  # Of a lane, for each that the second model works on at once.


@dataclass
class Plan(RunningModel):
    """What every lane of a run does with its frames.

    `memory` is the most bytes of frames in flight, over all the predictor's lanes. `write` is given
    each finished job, on its lane's thread. Unless it `needs_pixels`, a frame may have none.
    """

    memory: int
    write: Callable[[Job], None] = lambda _: None
    needs_pixels: bool = True
    notes: list[str] = field(default_factory=list)
    then: RunningModel | None = None

    def note(self, text: str, warns: bool = False) -> None:
        if text not in self.notes:
            self.notes.append(warn(text) if warns else text)


class Lane:
    """Call `read` on a thread, and `start` once the model is ready."""

    def __init__(
        self, index: int, source: SourceLike, shared: Shared, settings: VideoSettings
    ) -> None:
        self.reader, self.settings = SourceReader(index, source, shared, self), settings
        self.finished = 0
        self.tracker: tracks.Track | tracks.OwnTrack | None = None
        self._threads, self._clock = shared.thread_group, shared.clock
        self._changed = threading.Condition(threading.Lock())
        self._newest: deque[Job] = deque()  # A camera's frame to infer, and skipped ones around it.
        self._held = 0  # The jobs that hold room.
        self._held_back = 0  # Those of them that wait for later frames, which need room too.
        self._released = 0
        self._scenes = (
            steps.Scenes() if settings.step > 1 or settings.track or settings.adaptive else None
        )
        self._started = self._live = self._ended = False
        # Jobs in the order to finish them. An error waits its turn, and `None` is the end.
        self._submitted: queue.SimpleQueue[Job | Exception | None] = queue.SimpleQueue()
        # Those whose crops have been submitted. A future is done when its turn comes.
        self._cropped: queue.SimpleQueue[Job | Future[None] | None] = queue.SimpleQueue()
        self._threads.on_stop.append(self._wake)

    def read(self) -> None:
        try:
            self.reader.read()
        except Stopped:  # It may be this lane's time that is over, and not the run's.
            pass
        except Exception as error:
            self._submitted.put(error)
        finally:
            self.end()

    def start(self, plan: Plan, like: Frame, deliver: Callable[[Job], None]) -> threading.Event:
        """Start its other threads. Gives an event that is set when they have finished.

        `like` is a frame such as this source's. Whoever takes a job from `deliver` releases it.
        """
        self._plan, self._deliver, settings = plan, deliver, self.settings
        # A task of the user's own, and super-resolution, may look at the frame in `decode`.
        built_in = type(plan.task).__module__.startswith(f"{__package__}.")
        looks = not built_in or isinstance(plan.task, SuperResolution) or plan.then
        self._drops_pixels = not (plan.needs_pixels or looks)
        self._tiles = Tiles(settings, plan.port) if settings.tiles else None
        self._grid = grid_of(settings, like, plan.port) if self._tiles else (1, 1)
        self._job_bytes = math.prod(self._grid) * math.prod(plan.port.dims[1:])
        self._job_bytes += 0 if self._drops_pixels else like._bytes
        self._frames_a_job = 1
        self._stride = self._make_stride(like) if settings.step > 1 else None
        task = self._make_steps()
        with self._changed:
            if not self._ended:
                self._first = self._caller(plan, task)
                self._started, self._live = True, self.reader.live
        if self._live:
            self._threads.start("prepare", self._submit_newest)
        if plan.then:
            self._threads.start("then", self._finish_crops)
        return self._threads.start("finish", self._finish)

    def _caller(self, model: RunningModel, task: Task, prefix: str = "") -> Caller:
        on_nan = partial(self._plan.note, warns=True)
        return Caller(model, task, self.reader.name, self._threads, self._clock, on_nan, prefix)

    def _make_steps(self) -> Task:
        """Gives the task to decode with, which may keep weak boxes for some of the steps."""
        plan, settings, task = self._plan, self.settings, self._plan.task
        early: list[Step] = [steps.Classes(settings.classes)] if settings.classes else []
        late: list[Step] = [self._stride] if self._stride else []
        if self._stride and isinstance(task, Detection):
            # A box that scores 0.55 and then 0.45 is one object, which fades on the way.
            late.append(steps.Threshold(task.threshold))
            task = task._lenient()
        if settings.track is True:
            threshold = task.threshold
            task, is_heeded = tracks.with_weak_boxes(task)
            early.append(steps.Threshold(threshold, is_heeded))
        if settings.track:
            self.tracker = tracks.track_step(settings, self.reader.live)
            late += [self.tracker, tracks.Trails()] if plan.needs_pixels else [self.tracker]
        # The second model sees inferred frames, whose results are then filled in with their boxes.
        # To use a track's result again, it has to come last.
        if settings.then_every or not plan.then:
            early, late = early + late, []
        if plan.then:
            self._second = self._caller(plan.then, plan.then.task, THEN)
            most = CROPS_IN_FLIGHT * plan.then.predictor.capacity
            threshold = plan.task.threshold if isinstance(task, Detection) else -math.inf
            ask = crops.asking(self._second, self._threads, most)
            early.append(crops.Crops(ask, threshold, settings.then_every))
            late.insert(0, crops.Answers(self._second.result))
        self._early_steps, self._late_steps = early, late
        return task

    def _make_stride(self, like: Frame) -> Stride:
        plan, settings = self._plan, self.settings
        arguments = settings, plan.task.threshold, self._grid
        if not settings.adaptive:
            plan.note(
                f"Whatever shows for under {settings.step} frames may be missed. With adaptive, "
                "it is looked for."
            )
        if self.reader.live:
            return Predict(*arguments, phase=self.reader.index)
        stride = Interpolate(*arguments)
        stride.drops_pixels = not (plan.needs_pixels or settings.adaptive or settings.then_every)
        if settings.step * like._bytes > MAX_STRIDE_BYTES:
            plan.note(
                "So long a stride cannot be held, so boxes were predicted and not interpolated."
            )
            return Predict(*arguments)
        stride.ask = lambda job: self._submit(job, first=True)
        self._frames_a_job = settings.step
        if not stride.drops_pixels:
            self._job_bytes += (settings.step - 1) * like._bytes
        return stride

    def feed(self, jobs: Iterable[Job]) -> None:
        """Take every frame of a file, each when there is room for it."""
        jobs = map(self._scenes.mark, jobs) if self._scenes else jobs
        for job in self._stride.choose(jobs) if self._stride else jobs:
            self._hold(job)
            self._submit(job)
            self._wait_for_room()

    def offer(self, job: Job) -> bool:
        """Take a live frame. Did it drop an older one that still waited to be inferred?"""
        if self._scenes:
            self._scenes.mark(job)
        if self._stride:
            (job,) = self._stride.choose([job])
        with self._changed:
            if self._ended:
                raise Stopped
            if not self._newest:  # Otherwise its thread waits for something else than a frame.
                self._changed.notify()
            replaces = job.inferred and any(older.inferred for older in self._newest)
            if replaces:
                self._newest.clear()
            self._newest.append(job)
        return replaces

    def end(self) -> None:
        """No more frames will come."""
        with self._changed:
            ends_now = not (self._ended or self._live)
            self._ended = True
            self._changed.notify()
        if ends_now:
            self._leave()

    def release(self, job: Job) -> None:
        self._released += 1
        if job.holds_room or self._live:
            with self._changed:
                if job.holds_room:
                    self._held -= 1
                self._changed.notify()

    def _hold(self, job: Job) -> None:
        job.holds_room = True
        with self._changed:
            self._held += 1

    def _wake(self) -> None:
        self._submitted.put(None)
        self._cropped.put(None)
        with self._changed:
            self._changed.notify_all()

    def _leave(self) -> None:
        self._submitted.put(None)
        if self._started:
            self._first.leave()

    def _wait_until(self, ready: Callable[[], object]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._threads.stopping or ready())
        if self._threads.stopping:
            raise Stopped

    def _wait_for_room(self) -> None:
        """The jobs in flight are this lane's share of the device, as far as memory allows."""
        plan, predictor = self._plan, self._plan.predictor
        lanes = max(1, predictor.lanes)
        sharers = lanes * math.prod(self._grid)  # Each job has so many tiles.
        needed = math.ceil(predictor.capacity / sharers)
        if self._live:  # If whoever takes the results is slow, frames are dropped and not queued.
            wanted = needed + (1 if lanes <= 2 else 2)  # Many lanes also wait for the GIL.
        else:  # Some are being finished, and some wait so that a request never has to.
            ahead = max(2, 4 // (sharers * self._frames_a_job)) + needed // 4
            least = math.ceil((predictor.capacity - predictor.spares) / sharers)
            if (needed + ahead) * self._job_bytes > MAX_SPARE_BYTES:
                needed, ahead = least, 1 + least // 4
            wanted = max(needed + ahead, math.ceil(predictor.group / math.prod(self._grid)))
            if plan.then:  # A frame may have only one crop.
                wanted += math.ceil(plan.then.predictor.capacity / lanes)
        affordable = max(1, plan.memory // (lanes * self._job_bytes))
        if affordable <= self._held and affordable < wanted:
            predictor.limit_wait(BATCH_WAIT_S)
            if affordable <= needed:
                self._note_memory()
        self._wait_until(lambda: self._held - self._held_back < min(wanted, affordable))

    def _note_memory(self) -> None:
        plan = self._plan
        needed = plan.predictor.capacity * self._job_bytes
        plan.note(
            f"Memory held the device back. Keeping it full takes over {needed / 2**20:,.0f} MiB "
            f"for frames, and the run had {plan.memory / 2**20:,.0f}. Free some, or use a smaller "
            "picture or a shorter stride.",
            warns=True,
        )

    def _submit_newest(self) -> None:
        turns = self._plan.predictor.turns

        def give_back(inference: "Future[Inference] | None", prepare_s: float) -> None:
            if inference is None:  # None of the frame's tiles had moved.
                turns.give_back(0, 0)
            elif not inference.exception():
                infer_s = inference.result().end - inference.result().start
                turns.give_back(prepare_s / math.prod(self._grid), infer_s)

        try:
            while True:
                self._wait_until(lambda: self._newest or self._ended)
                if not self._newest:
                    return
                if self._is_next_inferred():
                    self._wait_for_room()
                    # A result that waits to be taken only grows old.
                    self._wait_until(lambda: self.finished - self._released <= 1)
                    self._threads.result(turns.take())
                    job = self._take_newest()
                    self._hold(job)
                    began = self._clock()
                    last = self._submit(job)
                    if last:
                        last.add_done_callback(partial(give_back, prepare_s=self._clock() - began))
                    else:
                        give_back(None, 0)
        except Exception as error:
            self._submitted.put(error)
        finally:
            self._leave()

    def _is_next_inferred(self) -> bool:
        """Pass on the skipped frames, which need no request, up to one that does."""
        with self._changed:
            while self._newest and not self._newest[0].inferred:
                self._submitted.put(self._newest.popleft())
            return bool(self._newest)

    def _take_newest(self) -> Job:
        with self._changed:
            return self._newest.popleft()

    def _submit(self, job: Job, first: bool = False) -> "Future[Inference] | None":
        """Gives the future of its last picture."""
        last = None
        if job.inferred:
            submit, region = (
                partial(self._first.submit, job.frame, first=first),
                self.settings.region,
            )
            if self._tiles:
                self._tiles.submit(job, submit)
            else:
                job.calls = job.parts = [submit(region and job.frame._area(region))]
            last = job.calls[-1].inference if job.calls else None
            if self._drops_pixels:
                job.frame = without_pixels(job.frame)
                for call in job.calls:
                    with_frame(call, job.frame)
        self._submitted.put(job)
        return last

    def _finish(self) -> None:
        while not self._threads.stopping:
            job = self._submitted.get()
            if isinstance(job, Exception):
                raise job
            if job:
                self._decode(job)
                self._pass_on(steps.through(self._early_steps, [job]))
            elif self._has_asked_for_more():
                self._submitted.put(None)
            else:
                self._pass_on(steps.through(self._early_steps, [], at_the_end=True))
                self._end_crops()
                return

    def _has_asked_for_more(self) -> bool:
        """Whether a step wants more inferences, once all have seen the jobs so far."""
        self._wait_for_crops()
        return not self._submitted.empty()

    def _wait_for_crops(self) -> None:
        if self._plan.then:
            self._cropped.put(turn := Future[None]())
            self._threads.result(turn)

    def _end_crops(self) -> None:
        if self._plan.then:
            self._second.leave()
            self._wait_for_crops()
            self._cropped.put(None)
            self._write(steps.through(self._late_steps, [], at_the_end=True))

    def _decode(self, job: Job) -> None:
        if not job.inferred:
            return
        values, job.parts = [self._first.result(call) for call in job.parts], ()
        job.value = values[0]
        if self._tiles:
            parts = [steps.boxes_of(each, "tiles") for each in values]
            job.value = joined(parts, self._tiles.of(job.frame), self._plan.task.threshold)
            for last in job.calls[-1:]:
                last.spans["postprocess"] = last.spans["postprocess"][0], self._clock()

    def _pass_on(self, jobs: Iterable[Job]) -> None:
        if not self._plan.then:
            self._write(jobs)
            return
        for job in jobs:
            self._cropped.put(job)
        if self.settings.then_every:
            self._count_held_back()

    def _finish_crops(self) -> None:
        while not self._threads.stopping and (job := self._cropped.get()):
            if isinstance(job, Job):
                self._write(steps.through(self._late_steps, [job]))
            else:
                job.set_result(None)

    def _write(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._plan.write(job)
            self.finished += 1
            self._deliver(job)
        if not self.settings.then_every:
            self._count_held_back()

    def _count_held_back(self) -> None:
        """On the tracker's own thread."""
        count = sum(job.holds_room for job in self.tracker.held) if self.tracker else 0
        if count != self._held_back:
            with self._changed:
                self._held_back = count
                self._changed.notify()
