"""Frames in, results out, in order: the part that `stream` and `run_video` share."""

import contextlib
import itertools
import queue
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perfkit import processor, quantize
from perfkit.bench.loops import Clock
from perfkit.bench.opening import Opened, check_batch, open_session
from perfkit.config import Config
from perfkit.errors import ConfigError, warn
from perfkit.models.model import Model
from perfkit.pipeline.threads import Crew
from perfkit.progress import Listener, Progress
from perfkit.tasks import outputs
from perfkit.tasks.fitting import View
from perfkit.tasks.task import Task
from perfkit.tensors import Array
from perfkit.video.frames import Frame
from perfkit.video.sources import Source, SourceLike

DECODE_AHEAD = 4


@dataclass(frozen=True)
class Result:
    """One frame, and what the task made of it: `Detections`, `Classes`, an image, or your own."""

    frame: Frame
    value: Any

    @property
    def index(self) -> int:
        return self.frame.index

    @property
    def time(self) -> float:
        return self.frame.time


@dataclass
class Job:
    """A frame on its way, with the start and end of each stage that it has passed."""

    view: View
    pixels: Array | None
    spans: dict[str, tuple[float, float]]
    request: int = 0
    value: Any = None


@dataclass
class _Batch:
    jobs: list[Job]
    request: int
    start: float
    end: float = 0.0
    outputs: "queue.SimpleQueue[list[Array]]" = field(default_factory=queue.SimpleQueue)


def open_source(source: SourceLike) -> Source:
    return Source(source, threads=processor.codec_threads())


class Engine:
    """A compiled model beside an open source. `jobs` may be called once."""

    def __init__(
        self,
        source: Source,
        frames: Iterator[Frame],
        model: Model,
        config: Config,
        clock: Clock,
        tell: Listener = lambda _: None,
    ) -> None:
        self._clock = clock
        # The first frame is read before compiling: it can set the model's size, or be unreadable.
        start = clock()
        self.first = next(frames)
        self._first_s = clock() - start
        self._frames = frames
        size = (self.first.width, self.first.height)
        model.fixed(config, size).require_task()
        model = quantize.as_asked(model, config, source.again, size, tell)
        tell(Progress("Compiling"))
        self.task: Task = model.require_task()
        self.notes: list[str] = []
        self.opened: Opened = open_session(
            model, config.replace(hint=config.hint or "throughput"), True, clock
        )
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(self.opened.session)
            check_batch(self.opened, True)
            if self.opened.config.hint != "latency" and not config.requests:
                self.opened.session.add_spares()
            on_error.pop_all()
        self.began = 0.0

    def jobs(self, crew: Crew) -> Iterator[Job]:
        """Start the stages. The time that the first frame took to read is counted in."""
        self.began = self._clock() - self._first_s
        # A reader can block on a network or in the user's generator, so it is not waited for long.
        prepared = crew.ahead("decode", self._prepared(), DECODE_AHEAD, patience=1.0)
        depth = self.opened.session.requests + 2
        return self._decoded(crew, crew.ahead("infer", self._submitted(prepared), depth))

    def _prepared(self) -> Iterator[Job]:
        clock, task, port = self._clock, self.task, self.opened.model.inputs[0]
        shape = (port.size_of("H"), port.size_of("W"), port.size_of("C"))
        start = self.began
        for frame in itertools.chain([self.first], self._frames):
            decoded = clock()
            view = View.of(frame, shape[1], shape[0], task.resize)
            pixels = np.asarray(task.prepare(view))
            if pixels.dtype != np.uint8 or np.atleast_3d(pixels).shape != shape:
                raise ConfigError(
                    f"{task.name}.prepare gave {pixels.dtype} {pixels.shape}; expected uint8 "
                    f"{shape}. Normalise with the task's mean and scale."
                )
            spans = {"decode": (start, decoded), "preprocess": (decoded, clock())}
            yield Job(view, np.atleast_3d(pixels), spans)
            start = clock()

    def _submitted(self, jobs: Iterator[Job]) -> Iterator[_Batch]:
        clock, session = self._clock, self.opened.session

        def finished(batch: _Batch) -> None:
            batch.end = clock()
            batch.outputs.put(session.outputs(batch.request))  # Before the next overwrites them.

        session.on_done(finished)
        while group := list(itertools.islice(jobs, self.opened.batch)):
            request = session.acquire()
            (buffer,) = session.inputs(request)
            for place, job in enumerate(group):
                buffer[place], job.pixels = job.pixels, None
            buffer[len(group) :] = 0  # The last batch may be short.
            batch = _Batch(group, request, clock())
            session.submit(batch)
            yield batch
        session.wait()

    def _decoded(self, crew: Crew, batches: Iterable[_Batch]) -> Iterator[Job]:
        clock = self._clock
        for count, batch in enumerate(batches):
            raw = crew.take(batch.outputs)
            start = clock()
            # Searching large outputs for NaN costs as much as reading them.
            if count % 16 == 0 and not self.notes and outputs.has_nan(raw):
                self.notes.append(warn(outputs.NAN_WARNING))
            parts = outputs.split(raw, self.opened.batch)
            for job, own in zip(batch.jobs, parts, strict=False):
                job.value = self.task.decode(own, job.view)
                job.request = batch.request
                job.spans |= {"infer": (batch.start, batch.end), "postprocess": (start, clock())}
                yield job
                start = clock()
            batch.jobs = []  # The runtime keeps its last token until the request is used again.
