"""Frames in, results out, in order: the part that `stream` and `run_video` share."""

import contextlib
import queue
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from perfkit import runtimes
from perfkit.bench.compiled import Compiled, open_session
from perfkit.bench.loops import Clock
from perfkit.bench.session_check import open_checked
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, DeviceError, warn
from perfkit.engine.frame import Box, Frame
from perfkit.engine.lane import Job
from perfkit.engine.pipeline import ReaderGroup
from perfkit.engine.predictor import NAN_WARNING, has_nan, split
from perfkit.engine.task import Task
from perfkit.engine.tensors import Array
from perfkit.engine.threads import POLL_S
from perfkit.footage import frames_from
from perfkit.models import trial
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, ignore_progress
from perfkit.tasks import registry
from perfkit.video import levers

LIVE_BATCH_WAIT_MS = 20
MAX_SPARES = 4
MAX_IN_FLIGHT, MAX_BYTES_IN_FLIGHT = 128, 96 * 2**20  # Each request holds its whole frames.


@dataclass
class _Batch:
    jobs: list[Job]
    request: int | None  # `None` if none of its frames is to be inferred.
    start: float
    end: float = 0.0
    outputs: "queue.SimpleQueue[list[Array]]" = field(default_factory=queue.SimpleQueue)


def _sides(box: Box) -> tuple[int, int]:
    return box[2] - box[0], box[3] - box[1]


class Engine:
    """One compiled model beside open sources. `jobs` may be called once."""

    def __init__(
        self,
        readers: ReaderGroup,
        model: Model,
        config: Config,
        batch_wait_ms: float | None,
        clock: Clock,
        on_progress: Listener = ignore_progress,
    ) -> None:
        self.readers, self._clock = readers, clock
        if batch_wait_ms is None and (readers.live or config._skips_frames):
            batch_wait_ms = LIVE_BATCH_WAIT_MS
        self._batch_wait_s = None if batch_wait_ms is None else batch_wait_ms / 1e3
        first, source = readers.lead.first, readers.lead.source
        assert first and source
        x0, y0, x1, y1 = first._area(config.region)
        size, self._region = (x1 - x0, y1 - y0), config.region
        if "size" in model._recorded and (
            readers.several or not (source.decoder or source.expected == 1)
        ):
            model = model.fixed(config)  # Later frames may have other proportions than the first.
        model = model.fixed(config.replace(batch=None), size)._tried_on(self._frames, config.region)
        registry.check(config, model.require_task(), model._stateful)
        model = Workload.for_video(model, config, source.again, size, on_progress).model
        on_progress(Progress("Compiling"))
        self.task: Task = model.require_task()
        self._port = model.inputs[0]
        self._shape = tuple(model.inputs[0].size_of(axis) for axis in "HWC")
        view = self.task._view(first, self._port, config.region)
        self.shrunk = max(map(float, np.divide(_sides(view.crop), _sides(view.place))))
        self.levers = levers.Levers(readers, self.task, config)
        self.notes = self.levers.notes
        self.notes += map(warn, self.task._doubts)
        config = config.replace(hint=config.hint or "throughput")
        if readers.live or config._skips_frames:
            config = runtimes.adapter(config.runtime).for_uneven_load(config)
        frame_bytes = sum(plane.nbytes for plane in first.planes) * model.inputs[0].dims[0]
        self._most_in_flight = min(max(4, MAX_BYTES_IN_FLIGHT // frame_bytes), MAX_IN_FLIGHT)
        open_with = partial(self._open, model)
        checked = open_checked(model, config, self._firsts, open_with, clock, self._frames)
        # The check has made the first inferences, which are slow, and would cost a camera frames.
        self.compiled, self.warm_up = checked.compiled, checked.first_call
        self.fell_back = checked.config != config
        if readers.live:  # A camera's run ends with Ctrl-C, which cannot wait for this.
            with contextlib.ExitStack() as on_error:
                on_error.enter_context(self.compiled.session).check_cache()
                on_error.pop_all()

    @property
    def _firsts(self) -> list[Frame]:
        return [reader.first for reader in self.readers.readers if reader.first]

    def _frames(self) -> list[Frame]:
        """Some frames from all over the sources, as far as they can be had ahead of the run."""
        source = self.readers.lead.source
        if self.readers.several or not source or source.again is None or source.remote:
            return self._firsts[: trial.OWN_FRAMES]
        return frames_from(source.again, trial.OWN_FRAMES) or self._firsts

    def _open(self, model: Model, config: Config) -> Compiled:
        """Compile it, with spare requests, and an automatic batch whose frames fit in memory."""
        compiled = open_session(model, config, True, self._clock)
        session = compiled.session
        if (group := session.auto_batch) > self._most_in_flight:
            (device,), fits = session.obtained().execution_devices, self._most_in_flight // 2
            session.close()
            self.notes.append(
                warn(f"A batch of {group} such frames is too large, so it is {fits}.")
            )
            smaller = config.replace(device=f"BATCH:{device}({fits})", requests=2 * fits)
            return open_session(model, smaller, True, self._clock)
        # A spare request would add to the age of a camera's results.
        if not (
            self.readers.live or config.hint == "latency" or config.requests or model._stateful
        ):
            session.add_spares(min(session.requests, MAX_SPARES))
        return compiled

    def jobs(self) -> Iterator[Job]:
        """Start the stages."""
        self.readers.start(self._prepare)
        requests = self.compiled.session.requests
        # If whoever takes the results is the slow one, live frames must be dropped, not queued.
        depth = max(1, requests - 1) if self.readers.live else requests + 2
        depth = min(depth, self._most_in_flight)
        ahead = self.readers.thread_group.ahead
        batches = ahead("infer", self._submitted(), depth, lambda batch: batch.request is not None)
        return self.levers.applied(self._decoded(batches))

    def _prepare(self, job: Job) -> None:
        start, task, shape = self._clock(), self.task, self._shape
        job.view = task._view(job.frame, self._port, self._region)
        pixels = np.asarray(task.prepare(job.view))
        if pixels.dtype != np.uint8 or np.atleast_3d(pixels).shape != shape:
            raise ConfigError(
                f"{task.name}.prepare gave {pixels.dtype} {pixels.shape}; expected uint8 "
                f"{shape}. Normalise with the task's mean and scale."
            )
        job.pixels, job.spans["preprocess"] = np.atleast_3d(pixels), (start, self._clock())

    def _submitted(self) -> Iterator[_Batch]:
        clock, session, stateful = self._clock, self.compiled.session, self.compiled.model._stateful

        def finished(batch: _Batch) -> None:
            batch.end = clock()
            assert batch.request is not None
            batch.outputs.put(session.outputs(batch.request))  # Before the next overwrites them.

        session.on_done(finished)
        while True:
            request = session.acquire()  # Only then is a frame taken, so that it is the newest.
            (buffer,) = session.inputs(request)
            while (group := self._filled(buffer)) and not group[0].inferred:
                yield _Batch(group, None, 0.0)
            if not group:
                return session.wait()
            if stateful:
                session.use_state(group[0].source)
            batch = _Batch(group, request, clock())
            session.submit(batch)
            yield batch

    def _filled(self, buffer: Array) -> list[Job]:
        """Take frames until the batch is full, or has waited long enough.

        A frame that is not to be inferred keeps its turn, and takes no place in the batch.
        """
        group: list[Job] = []
        filled, deadline, timeout = 0, None, None
        while filled < len(buffer) and (job := self.readers.frame_queue.take(timeout)):
            group.append(job)
            if not group[0].inferred:
                return group
            if self._batch_wait_s is not None and deadline is None:
                deadline = self._clock() + self._batch_wait_s
            if job.inferred:
                if job.pixels is None:  # A live frame is prepared only once it will not be dropped.
                    self._prepare(job)
                buffer[filled], job.pixels = job.pixels, None
                filled += 1
            timeout = None if deadline is None else max(0.0, deadline - self._clock())
        if group:
            buffer[filled:] = 0
        return group

    def _outputs_of(self, batch: _Batch) -> list[Array]:
        """Wait for a batch. A request that fails calls nothing, so a slow one has to be asked."""
        assert batch.request is not None
        while True:
            with contextlib.suppress(queue.Empty):
                return self.readers.thread_group.take(batch.outputs, POLL_S)
            try:
                self.compiled.session.raise_if_failed(batch.request)
            except DeviceError as error:
                if batch.outputs.empty():  # Or else the request has gone on to a later batch.
                    job = batch.jobs[0]
                    where = f"Frame {job.frame.index} of {self.readers.readers[job.source].name}"
                    raise DeviceError(f"{where} ended the run. {error}") from error

    def _decoded(self, batches: Iterable[_Batch]) -> Iterator[Job]:
        clock = self._clock
        for count, batch in enumerate(batches):
            if batch.request is None:
                yield from batch.jobs
                continue
            raw = self._outputs_of(batch)
            start = clock()
            # Searching large outputs for NaN costs as much as reading them.
            if count % 16 == 0 and NAN_WARNING not in self.notes and has_nan(raw):
                self.notes.append(warn(NAN_WARNING))
            parts = iter(split(raw, self.compiled.batch))
            for job in batch.jobs:
                if job.inferred:
                    assert job.view
                    job.value = self.levers.task.decode(next(parts), job.view)
                    job.request = batch.request
                    job.spans |= {
                        "infer": (batch.start, batch.end),
                        "postprocess": (start, clock()),
                    }
                yield job
                start = clock()
            batch.jobs = []  # The runtime keeps its last token until the request is used again.
