"""Frames in, results out, in order: the part that `stream` and `run_video` share."""

import contextlib
import math
import queue
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from perfkit import quantize, runtimes
from perfkit.bench import loops
from perfkit.bench.loops import Clock
from perfkit.bench.opening import Opened, check_batch, open_session
from perfkit.config import Config
from perfkit.errors import ConfigError, DeviceError, warn
from perfkit.models.model import Model
from perfkit.pipeline.intake import Intake
from perfkit.pipeline.jobs import Job
from perfkit.pipeline.threads import POLL_S
from perfkit.progress import Listener, Progress
from perfkit.results.samples import Samples
from perfkit.tasks import outputs
from perfkit.tasks.fitting import View
from perfkit.tasks.task import Task
from perfkit.tensors import Array

LIVE_BATCH_WAIT_MS = 20
MOST_SPARES = 4


@dataclass
class _Batch:
    jobs: list[Job]
    request: int
    start: float
    end: float = 0.0
    outputs: "queue.SimpleQueue[list[Array]]" = field(default_factory=queue.SimpleQueue)


class Engine:
    """One compiled model beside open sources. `jobs` may be called once."""

    def __init__(
        self,
        intake: Intake,
        model: Model,
        config: Config,
        batch_wait_ms: float | None,
        clock: Clock,
        tell: Listener = lambda _: None,
    ) -> None:
        self.intake, self._clock = intake, clock
        if batch_wait_ms is None and intake.live:
            batch_wait_ms = LIVE_BATCH_WAIT_MS
        self._batch_wait_s = None if batch_wait_ms is None else batch_wait_ms / 1e3
        first, source = intake.lead.first, intake.lead.source
        assert first and source
        size = (first.width, first.height)
        model.fixed(config, size).require_task()
        model = quantize.as_asked(model, config, source.again, size, tell)
        tell(Progress("Compiling"))
        self.task: Task = model.require_task()
        self._shape = tuple(model.inputs[0].size_of(axis) for axis in "HWC")
        self.notes: list[str] = []
        config = config.replace(hint=config.hint or "throughput")
        if intake.live:
            config = runtimes.adapter(config.runtime).for_uneven_load(config)
        self.opened: Opened = open_session(model, config, True, clock)
        self.warm_up: Samples | None = None
        with contextlib.ExitStack() as on_error:
            session = on_error.enter_context(self.opened.session)
            check_batch(self.opened, True)
            if intake.live:  # A slow first inference would cost frames, and a spare request age.
                loop = loops.loop_for(session, clock)
                loops.first_call(loop)
                loop.run(-math.inf)
                loop.drain()
                self.warm_up = loop.recorder.samples()
                session.check_cache()  # A camera's run ends with Ctrl-C, which cannot wait for it.
            elif config.hint != "latency" and not config.requests and not model._stateful:
                session.add_spares(min(session.requests, MOST_SPARES))
            on_error.pop_all()

    def jobs(self) -> Iterator[Job]:
        """Start the stages."""
        self.intake.start(self._prepare)
        requests = self.opened.session.requests
        # If whoever takes the results is the slow one, live frames must be dropped, not queued.
        depth = max(1, requests - 1) if self.intake.live else requests + 2
        return self._decoded(self.intake.crew.ahead("infer", self._submitted(), depth))

    def _prepare(self, job: Job) -> None:
        start, task, shape = self._clock(), self.task, self._shape
        job.view = View.of(job.frame, shape[1], shape[0], task.resize)
        pixels = np.asarray(task.prepare(job.view))
        if pixels.dtype != np.uint8 or np.atleast_3d(pixels).shape != shape:
            raise ConfigError(
                f"{task.name}.prepare gave {pixels.dtype} {pixels.shape}; expected uint8 "
                f"{shape}. Normalise with the task's mean and scale."
            )
        job.pixels, job.spans["preprocess"] = np.atleast_3d(pixels), (start, self._clock())

    def _submitted(self) -> Iterator[_Batch]:
        clock, session, stateful = self._clock, self.opened.session, self.opened.model._stateful

        def finished(batch: _Batch) -> None:
            batch.end = clock()
            batch.outputs.put(session.outputs(batch.request))  # Before the next overwrites them.

        session.on_done(finished)
        while True:
            request = session.acquire()  # Only then is a frame taken, so that it is the newest.
            (buffer,) = session.inputs(request)
            if not (group := self._filled(buffer)):
                return session.wait()
            if stateful:
                session.use_state(group[0].source)
            batch = _Batch(group, request, clock())
            session.submit(batch)
            yield batch

    def _filled(self, buffer: Array) -> list[Job]:
        """Take frames until the batch is full, or has waited long enough."""
        group: list[Job] = []
        deadline = timeout = None
        while len(group) < len(buffer) and (job := self.intake.inbox.take(timeout)):
            if self._batch_wait_s is not None and deadline is None:
                deadline = self._clock() + self._batch_wait_s
            if job.pixels is None:  # A live frame is prepared only once it will not be dropped.
                self._prepare(job)
            buffer[len(group)], job.pixels = job.pixels, None
            group.append(job)
            timeout = None if deadline is None else max(0.0, deadline - self._clock())
        if group:
            buffer[len(group) :] = 0
        return group

    def _outputs_of(self, batch: _Batch) -> list[Array]:
        """Wait for a batch. A request that fails calls nothing, so a slow one has to be asked."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self.intake.crew.take(batch.outputs, POLL_S)
            try:
                self.opened.session.raise_if_failed(batch.request)
            except DeviceError as error:
                if batch.outputs.empty():  # Or else the request has gone on to a later batch.
                    job = batch.jobs[0]
                    where = f"Frame {job.frame.index} of {self.intake.feeds[job.source].name}"
                    raise DeviceError(f"{where} ended the run. {error}") from error

    def _decoded(self, batches: Iterable[_Batch]) -> Iterator[Job]:
        clock = self._clock
        for count, batch in enumerate(batches):
            raw = self._outputs_of(batch)
            start = clock()
            # Searching large outputs for NaN costs as much as reading them.
            if count % 16 == 0 and not self.notes and outputs.has_nan(raw):
                self.notes.append(warn(outputs.NAN_WARNING))
            parts = outputs.split(raw, self.opened.batch)
            for job, own in zip(batch.jobs, parts, strict=False):
                assert job.view
                job.value = self.task.decode(own, job.view)
                job.request = batch.request
                job.spans |= {"infer": (batch.start, batch.end), "postprocess": (start, clock())}
                yield job
                start = clock()
            batch.jobs = []  # The runtime keeps its last token until the request is used again.
