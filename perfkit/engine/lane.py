"""`Lane`: one source's way through a predictor, on threads of its own.

One thread reads, chooses, prepares and submits, and a `Finisher` does the rest. A camera has one
more, since its reader must never wait.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial

from . import steps
from .calls import with_frame
from .finisher import Finisher
from .frame import Frame, without_pixels
from .plan import Plan
from .predictor import BATCH_WAIT_S, Inference
from .reader import Shared, SourceReader
from .settings import VideoSettings
from .skipping import Interpolate, Predict, Stride
from .sources import SourceLike
from .steps import Job
from .threads import Stopped
from .tiles import Tiles, grid_of
from .whole_image import SuperResolution

MAX_STRIDE_BYTES = 256 * 2**20  # A longer stride is predicted, and not interpolated.
MAX_SPARE_BYTES = 64 * 2**20  # A lane that holds more keeps only what the device needs.


class Lane:
    """Call `read` on a thread, and `start` once the model is ready."""

    def __init__(
        self, index: int, source: SourceLike, shared: Shared, settings: VideoSettings
    ) -> None:
        self.reader, self.settings = SourceReader(index, source, shared, self), settings
        self.finisher = Finisher(self, shared)
        self._threads, self._clock = shared.thread_group, shared.clock
        self._changed = threading.Condition(threading.Lock())
        self._newest: deque[Job] = deque()  # A camera's frame to infer, and skipped ones around it.
        self._held = 0  # The jobs that hold room.
        self._held_back = 0  # Those of them that wait for later frames, which need room too.
        self._released = 0
        looks_back = settings.step > 1 or settings.track or settings.adaptive
        self._scenes = steps.Scenes() if looks_back else None
        self._started = self._live = self._ended = False
        self._threads.on_stop.append(self._wake)

    @property
    def finished(self) -> int:
        return self.finisher.finished

    def read(self) -> None:
        try:
            self.reader.read()
        except Stopped:  # It may be this lane's time that is over, and not the run's.
            pass
        except Exception as error:
            self.finisher.put(error)
        finally:
            self.end()

    def start(self, plan: Plan, like: Frame, deliver: Callable[[Job], None]) -> threading.Event:
        """Start its other threads. Gives an event that is set when they have finished.

        `like` is a frame such as this source's. Whoever takes a job from `deliver` releases it.
        """
        self._plan, settings = plan, self.settings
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
        finished = self.finisher.start(plan, self._stride, self._tiles, deliver)
        with self._changed:
            self._started, was_over = True, self._ended
            self._live = self.reader.live and not was_over
        if was_over:
            self.finisher.first.leave()
        if self._live:
            self._threads.start("prepare", self._submit_newest)
        return finished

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
        if settings.step * like._bytes > MAX_STRIDE_BYTES:
            plan.note(
                "So long a stride cannot be held, so boxes were predicted and not interpolated."
            )
            return Predict(*arguments)
        stride = Interpolate(*arguments)
        stride.drops_pixels = not (plan.needs_pixels or settings.adaptive or settings.then_every)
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
            ends_now, has_joined = not (self._ended or self._live), self._started
            self._ended = True
            self._changed.notify()
        if ends_now:
            self._leave(has_joined)

    def release(self, job: Job) -> None:
        self._released += 1
        if job.holds_room or self._live:
            with self._changed:
                if job.holds_room:
                    self._held -= 1
                self._changed.notify()

    def hold_back(self, count: int) -> None:
        if count != self._held_back:
            with self._changed:
                self._held_back = count
                self._changed.notify()

    def _hold(self, job: Job) -> None:
        job.holds_room = True
        with self._changed:
            self._held += 1

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _leave(self, has_joined: bool = True) -> None:
        self.finisher.put(None)
        if has_joined:
            self.finisher.first.leave()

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
            self.finisher.put(error)
        finally:
            self._leave()

    def _is_next_inferred(self) -> bool:
        """Pass on the skipped frames, which need no request, up to one that does."""
        with self._changed:
            while self._newest and not self._newest[0].inferred:
                self.finisher.put(self._newest.popleft())
            return bool(self._newest)

    def _take_newest(self) -> Job:
        with self._changed:
            return self._newest.popleft()

    def _submit(self, job: Job, first: bool = False) -> "Future[Inference] | None":
        """Gives the future of its last picture."""
        last = None
        if job.inferred:
            region = self.settings.region
            submit = partial(self.finisher.first.submit, job.frame, first=first)
            if self._tiles:
                self._tiles.submit(job, submit)
            else:
                job.calls = job.parts = [submit(region and job.frame._area(region))]
            last = job.calls[-1].inference if job.calls else None
            if self._drops_pixels:
                job.frame = without_pixels(job.frame)
                for call in job.calls:
                    with_frame(call, job.frame)
        self.finisher.put(job)
        return last
