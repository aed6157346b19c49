"""`Lane`: one source's way through a predictor, on threads of its own.

One thread reads, chooses, prepares and submits. Another decodes the outputs, takes the steps and
writes. A camera has a third, since its reader must never wait.
"""

import dataclasses
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from . import steps
from .detectors import Detection
from .errors import warn
from .frame import Frame, without_pixels
from .predictor import BATCH_WAIT_S, NAN_WARNING, Inference, Predictor, has_nan
from .reader import Shared, SourceReader
from .settings import VideoSettings
from .skipping import Interpolate, Predict, Stride
from .sources import SourceLike
from .steps import Job
from .task import Task, fit, inputs_of
from .tensors import Port, image_of
from .threads import Stopped
from .whole_image import SuperResolution

MAX_STRIDE_BYTES = 256 * 2**20  # A longer stride is predicted, and not interpolated.
MAX_SPARE_BYTES = 64 * 2**20  # A lane that holds more keeps only what the device needs.
NAN_CHECK_EVERY = 16  # Searching large outputs for NaN costs as much as reading them.


@dataclass
class Plan:
    """What every lane of a run does with its frames.

    `memory` is the most bytes of frames in flight, over all the predictor's lanes. `write` is given
    each finished job, on its lane's thread. Unless it `needs_pixels`, a frame may have none.
    """

    predictor: Predictor
    task: Task
    ports: Sequence[Port]
    settings: VideoSettings
    memory: int
    write: Callable[[Job], None] = lambda _: None
    needs_pixels: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def port(self) -> Port:
        return image_of(self.ports)

    def note(self, text: str, warns: bool = False) -> None:
        if text not in self.notes:
            self.notes.append(warn(text) if warns else text)


class Lane:
    """Call `read` on a thread, and `start` once the model is ready."""

    def __init__(self, index: int, source: SourceLike, shared: Shared) -> None:
        self.reader = SourceReader(index, source, shared, self)
        self.finished = 0
        self.tracker: steps.Track | None = None
        self._threads, self._clock = shared.thread_group, shared.clock
        self._changed = threading.Condition(threading.Lock())
        self._newest: deque[Job] = deque()  # A camera's frame to infer, and skipped ones around it.
        self._held = 0  # The jobs that hold room.
        self._released = 0
        self._started = self._live = self._ended = False
        # Jobs in the order to finish them. An error waits its turn, and `None` is the end.
        self._submitted: queue.SimpleQueue[Job | Exception | None] = queue.SimpleQueue()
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
        self._plan, self._deliver = plan, deliver
        # A task of the user's own, and super-resolution, may look at the frame in `decode`.
        built_in = type(plan.task).__module__.startswith(f"{__package__}.")
        looks = not built_in or isinstance(plan.task, SuperResolution)
        self._drops_pixels = not (plan.needs_pixels or looks)
        self._job_bytes = math.prod(plan.port.dims[1:]) + (0 if self._drops_pixels else like._bytes)
        self._make_steps(like)
        with self._changed:
            if not self._ended:
                self._number = plan.predictor.join()
                self._started, self._live = True, self.reader.live
        if self._live:
            self._threads.start("prepare", self._submit_newest)
        return self._threads.start("finish", self._finish)

    def _make_steps(self, like: Frame) -> None:
        plan, settings = self._plan, self._plan.settings
        self._task, self._stride = plan.task, None
        self._frames_a_job = 1
        self._steps: list[steps.Step] = []
        if settings.classes:
            self._steps.append(steps.Classes(settings.classes))
        if settings.step > 1:
            self._stride = self._make_stride(like)
            self._steps.append(self._stride)
            if isinstance(plan.task, Detection):
                # A box that scores 0.55 and then 0.45 is one object, which fades on the way.
                self._task = plan.task._lenient()
                self._steps.append(steps.Threshold(plan.task.threshold))
        if settings.track:
            self.tracker = steps.Track()
            self._steps.append(self.tracker)

    def _make_stride(self, like: Frame) -> Stride:
        plan, settings = self._plan, self._plan.settings
        arguments = settings, plan.task.threshold, like._area(settings.region)
        if not settings.adaptive:
            plan.note(
                f"Whatever shows for under {settings.step} frames may be missed. With adaptive, "
                "it is looked for."
            )
        if self.reader.live:
            return Predict(*arguments, phase=self.reader.index)
        if settings.step * like._bytes > MAX_STRIDE_BYTES:
            plan.note(
                "So long a stride cannot be held, so boxes were predicted and not interpolated."
            )
            return Predict(*arguments)
        stride = Interpolate(*arguments)
        stride.ask = lambda job: self._submit(job, first=True)
        stride.drops_pixels = not (plan.needs_pixels or settings.adaptive)
        self._frames_a_job = settings.step
        if not stride.drops_pixels:
            self._job_bytes += (settings.step - 1) * like._bytes
        return stride

    def feed(self, jobs: Iterable[Job]) -> None:
        """Take every frame of a file, each when there is room for it."""
        for job in self._stride.choose(jobs) if self._stride else jobs:
            self._hold(job)
            self._submit(job)
            self._wait_for_room()

    def offer(self, job: Job) -> bool:
        """Take a live frame. Did it drop an older one that still waited to be inferred?"""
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
        with self._changed:
            self._changed.notify_all()

    def _leave(self) -> None:
        self._submitted.put(None)
        if self._started:
            self._plan.predictor.leave()

    def _wait_until(self, ready: Callable[[], object]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._threads.stopping or ready())
        if self._threads.stopping:
            raise Stopped

    def _wait_for_room(self) -> None:
        """The jobs in flight are this lane's share of the device, as far as memory allows."""
        plan, predictor = self._plan, self._plan.predictor
        lanes = max(1, predictor.lanes)
        needed = math.ceil(predictor.capacity / lanes)
        if self._live:  # If whoever takes the results is slow, frames are dropped and not queued.
            wanted = needed + (1 if lanes <= 2 else 2)  # Many lanes also wait for the GIL.
        else:  # Some are being finished, and some wait so that a request never has to.
            ahead = max(2, 4 // (lanes * self._frames_a_job)) + needed // 4
            least = math.ceil((predictor.capacity - predictor.spares) / lanes)
            if (needed + ahead) * self._job_bytes > MAX_SPARE_BYTES:
                needed, ahead = least, 1 + least // 4
            wanted = max(needed + ahead, predictor.group)
        affordable = max(1, plan.memory // (lanes * self._job_bytes))
        if affordable <= self._held and affordable < wanted:
            predictor.limit_wait(BATCH_WAIT_S)
            if affordable <= needed:
                self._note_memory()
        self._wait_until(lambda: self._held < min(wanted, affordable))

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

        def give_back(inference: "Future[Inference]", prepare_s: float) -> None:
            if not inference.exception():
                turns.give_back(prepare_s, inference.result().end - inference.result().start)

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
                    inference = self._submit(job)
                    assert inference
                    inference.add_done_callback(partial(give_back, prepare_s=self._clock() - began))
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
        plan, inference = self._plan, None
        if job.inferred:
            start = self._clock()
            job.view, pixels = fit(plan.task, job.frame, plan.port, plan.settings.region)
            inputs = inputs_of(plan.task, job.view, pixels, plan.ports)
            if self._drops_pixels:
                job.frame = without_pixels(job.frame)
                job.view = dataclasses.replace(job.view, frame=job.frame)
            job.spans["preprocess"] = start, self._clock()
            name = f"Frame {job.frame.index} of {self.reader.name}"
            inference = plan.predictor.submit(*inputs, lane=self._number, name=name, first=first)
            job.inference = inference
        self._submitted.put(job)
        return inference

    def _finish(self) -> None:
        decoded = 0
        while True:
            job = self._submitted.get()
            if self._threads.stopping or (job is None and self._submitted.empty()):
                return
            if job is None:  # A step has asked for more inferences since.
                self._submitted.put(None)
                continue
            if isinstance(job, Exception):
                raise job
            if job.inferred:
                self._decode(job, looks_for_nan=decoded % NAN_CHECK_EVERY == 0)
                decoded += 1
            jobs = [job]
            for step in self._steps:
                jobs = [passed for each in jobs for passed in step.process(each)]
            for each in jobs:
                self._plan.write(each)
                self.finished += 1
                self._deliver(each)

    def _decode(self, job: Job, looks_for_nan: bool) -> None:
        assert job.inference and job.view
        inference = self._threads.result(job.inference)
        start = self._clock()
        if looks_for_nan and has_nan(inference.outputs):
            self._plan.note(NAN_WARNING, warns=True)
        job.value = self._task.decode(inference.outputs, job.view)
        job.inference, job.request = None, inference.request
        job.spans["infer"] = inference.start, inference.end
        job.spans["postprocess"] = start, self._clock()
