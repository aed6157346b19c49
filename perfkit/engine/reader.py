"""One source on a thread of its own: read ahead, replayed at its own rate, or kept connected."""

import contextlib
import dataclasses
import itertools
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sized
from concurrent.futures import Future
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, Protocol

from . import decoder
from .decoder import STALL_S
from .errors import PerfkitError, VideoError, short_message, warn, without_passwords
from .frame import Frame
from .sources import Source, SourceLike
from .steps import Job
from .threads import Clock, Stopped, ThreadGroup

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 8.0
FREEZE_S = 1.0  # A silence this much longer than three frame times is a gap.
CATCH_UP_S = 0.25  # The longest that inference stands back for a decoder.
_RECORDED = (os.PathLike, Sized)  # A path, as text or not, or pictures that are all there.


class Outage(NamedTuple):
    """A time without frames from a camera, in seconds since the start of the run."""

    start_s: float
    end_s: float
    reason: str


class Receiver(Protocol):
    """What a reader gives its frames to."""

    def feed(self, jobs: Iterable[Job]) -> None:
        """Take every frame of a file, each when there is room for it."""

    def offer(self, job: Job) -> bool:
        """Take a live frame. Did it drop an older one that still waited to be inferred?"""


class Arrivals:
    """A frame is due when its data arrives, which may be long before it is read.

    A backlog in the socket shows as reads that return at once, so then the camera's timestamps
    set the pace. A read that has to wait shows that there is no backlog, which also makes up for
    timestamps that drift. If they are not `timed` by the camera, any wait at all counts as one.
    """

    def __init__(self, clock: Clock, timed: bool = False) -> None:
        self._clock, self._timed = clock, timed
        self._waited = 0.0
        self._last: tuple[float, float] | None = None
        self.read_at: float | None = None

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        start = self._clock()
        yield
        self.read_at = self._clock()
        self._waited += self.read_at - start

    def due(self, timestamp: float) -> float:
        """For the frame that was just decoded."""
        due = self._clock() if self.read_at is None else self.read_at
        if self._last and self.read_at is not None:
            step = timestamp - self._last[1]
            if self._waited < (step if self._timed else 0.002):
                # A short wait may only be a wait for a core.
                due = min(due, self._last[0] + step + max(0.0, self._waited - step / 4))
        self._last, self._waited = (due, timestamp), 0.0
        return due


@dataclass
class Shared:
    """What the readers of one run have in common. `began` is set before `go`."""

    thread_group: ThreadGroup
    clock: Clock
    live: bool | None
    max_frames: int | None
    seconds: float | None
    threads: int
    alone: bool
    hwaccel: bool | str = False
    skips: bool = False  # Then decoding is most of the work, and gets all its threads at any size.
    go: "Future[None]" = field(default_factory=Future)
    began: float = 0.0


class SourceReader:
    """Only its own thread reads or closes the source. `opened` is set after the first try."""

    def __init__(self, index: int, asked: SourceLike, shared: Shared, lane: Receiver) -> None:
        self.index, self.name = index, decoder.name_of(asked)
        self.asked, self._shared, self._lane = asked, shared, lane
        camera = decoder.is_camera_address(asked) or decoder.webcam_of(asked) is not None
        camera = camera or bool(shared.live and decoder.is_address(asked))
        self.endless = camera and shared.live is not False  # Until opening it tells.
        self.live = self.endless or bool(shared.live)
        self.opened = threading.Event()
        self.source: Source | None = None
        self.first: Frame | None = None
        self.first_s = 0.0
        self.received = 0
        self.error: Exception | None = None
        self._gaps: list[Outage] = []
        self._lost: str | None = None  # Why the camera is away, while it is.
        self._last_due: float | None = None
        self._last_arrival: float | None = None
        self._thawed: float | None = None  # When frames came again, until the backlog is over.
        self._backlog = 0
        self._pause_s = FIRST_PAUSE_S
        self._overloaded_at = -math.inf
        self._bursty = False  # Then frames are read well before their turn, and only seem stale.
        self.fell_behind = False

    def read(self) -> None:
        try:
            while self._connection():
                self._shared.thread_group.sleep(self._pause_s)
                self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
        finally:
            self.opened.set()

    @property
    def sets_its_own_pace(self) -> bool:
        """A camera, or the caller's own live iterator. Its time is the clock's."""
        return self.endless or (self.live and not isinstance(self.asked, _RECORDED))

    @property
    def limited(self) -> bool:
        return bool(self._shared.max_frames or self._shared.seconds)

    def gaps(self, now: float) -> tuple[Outage, ...]:
        reason, last = self._lost, self._last_due or self._shared.began
        silent = now - last > FREEZE_S + 3 * self._usual_step()
        if self.endless and self.received != self._shared.max_frames and silent:
            reason = reason or "it was silent when the run ended"
        if reason:
            return (*self._gaps, self._gap_until(now, reason))
        return tuple(self._gaps)

    def _gap_until(self, end: float, reason: str) -> Outage:
        began = self._shared.began
        start = began if self._last_due is None else self._last_due
        return Outage(max(0.0, start - began), max(0.0, end - began), reason)

    def _connection(self) -> bool:
        """Open the source, and read it to its end. Should it then be opened again?"""
        shared, again = self._shared, self.first is not None
        with contextlib.ExitStack() as stack:
            try:
                live = self.endless or shared.live
                source = Source(self.asked, shared.threads, live, shared.hwaccel, shared.skips)
                stack.callback(source.close)
                self.endless = source.endless and shared.live is not False
                frames = self._started(source)
            except Exception as error:
                self.error = error if self.first is None else None
                self.opened.set()
                retry = self.endless and isinstance(error, VideoError)
                return retry and self._lose(str(error), shared.go.done())
            if not self.endless:
                self._lost = None
                if again:
                    return False  # The broadcast is over, and its address holds the recording.
            self._pass_on(source, frames)
        if not self.endless or self.received == shared.max_frames:
            return False
        reason = (source.decoder and source.decoder.failure) or "the stream ended"
        return self._lose(reason, announce=True)

    def _started(self, source: Source) -> Iterator[Frame]:
        """The first frame is read before compiling: it can set the model's size."""
        shared = self._shared
        limits = () if self.sets_its_own_pace else (shared.max_frames, shared.seconds)
        frames = source.frames(*limits)
        start = shared.clock()
        first = next(frames)
        if self.first is None:
            self.first, self.first_s, self.error = first, shared.clock() - start, None
            self.source, self.live = source, self.endless or bool(shared.live)
            self.opened.set()
        return itertools.chain([first], self._guarded(frames))

    def _guarded(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        try:
            yield from frames
        except Exception as error:
            if self._shared.alone:
                raise
            self.error, self.endless = error, False
            warn(f"{self.name} failed, and the other sources go on: {self.failure}")

    @property
    def away(self) -> bool:
        return bool(self._lost or self.error)

    @property
    def failure(self) -> str | None:
        if self.error is None or isinstance(self.error, PerfkitError):
            return str(self.error) if self.error else None
        return without_passwords(f"{type(self.error).__name__}: {short_message(self.error)}.")

    def _lose(self, reason: str, announce: bool) -> bool:
        if not self._lost:
            self._lost = reason
            if announce:
                warn(f"{self.name} was lost ({reason.rstrip('.')}). Trying to connect again.")
        return True

    def _pass_on(self, source: Source, frames: Iterator[Frame]) -> None:
        if not self.endless:
            self._shared.thread_group.result(self._shared.go)
        if not self.live:
            self._lane.feed(self._as_jobs(frames))
        elif source.decoder and self.endless:
            arrivals = Arrivals(self._shared.clock, source.decoder.timed)
            source.decoder.reading = arrivals.reading
            self._bursty = source.decoder.bursty
            self._receive(self._paced(frames) if self._bursty else frames, arrivals)
        elif self.sets_its_own_pace:
            self._receive(frames, Arrivals(self._shared.clock))
        else:
            self._replay(frames)

    def _as_jobs(self, frames: Iterator[Frame]) -> Iterator[Job]:
        clock, start = self._shared.clock, self._shared.began
        for frame in frames:
            yield Job(self.index, frame, start, {"decode": (start, clock())})
            start = clock()

    def _replay(self, frames: Iterator[Frame]) -> None:
        shared = self._shared
        start, withheld = shared.began, None
        for frame in frames:
            due, decoded = shared.began + frame.time, shared.clock()
            shared.thread_group.sleep(due - decoded)
            job = Job(self.index, frame, due, {"decode": (start, decoded)})
            withheld = None if self._offer(job) else job
            self.received += 1
            # As with a camera, the next frame cannot be decoded before it is due.
            shared.thread_group.sleep(due + float(frame.duration) - shared.clock())
            start = shared.clock()
        if withheld:  # No newer one is coming.
            self._lane.offer(withheld)

    def _offer(self, job: Job) -> bool:
        """Offer a frame, unless the source is overloaded and its next frame is already due.

        The decoder shares the cores with inference. If it loses that race, its backlog grows
        without end, so stale frames are dropped here until it has caught up.
        """
        shared = self._shared
        now = shared.clock()
        late = 0.0 if self._bursty else now - job.due
        self.fell_behind |= late > 1 + job.frame.duration
        stale = 0 < job.frame.duration < late and self.received + 1 != shared.max_frames
        if stale and now - self._overloaded_at < CATCH_UP_S:
            return False
        if self._lane.offer(job):
            self._overloaded_at = now
        return True

    def _paced(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        began = self._shared.clock()
        for frame in frames:
            self._shared.thread_group.sleep(began + frame.time - self._shared.clock())
            yield frame

    def _is_backlog(self, due: float) -> bool:
        """Whether the frame is one that a freeze held back, which is part of the gap.

        Those come in a burst when the camera thaws, much faster than its usual pace.
        """
        before, self._last_arrival = self._last_arrival, due
        usual = max(self._usual_step(), 1e-3)
        if before and due - before > (STALL_S if self._bursty else FREEZE_S) + 3 * usual:
            self._thawed, self._backlog = due, 0
        elif self._thawed and self._backlog < 2:  # A read that times out gives one stray frame.
            self._thawed = due
        if not self._thawed or self._lost:
            return False
        self._backlog += 1
        held_back = (self._thawed - (self._last_due or self._thawed)) / usual
        return self._backlog <= held_back and due - self._thawed < 0.1 + self._backlog * usual / 2

    def _usual_step(self) -> float:
        """The mean time between frames, outside gaps."""
        away = sum(gap.end_s - gap.start_s for gap in self._gaps)
        began = self._shared.began
        return ((self._last_due or began) - began - away) / max(self.received, 1)

    def _receive(self, frames: Iterator[Frame], arrivals: Arrivals) -> None:
        shared = self._shared
        for frame in frames:
            due, now = arrivals.due(frame.time), shared.clock()
            if shared.thread_group.stopping:
                raise Stopped
            if not shared.go.done():  # While the model compiles, no backlog may build up.
                self._lost = None
                continue
            if self.endless and self._is_backlog(due):
                continue
            if self._lost or self._thawed:
                self._gaps.append(self._gap_until(due, self._lost or "it froze"))
                self._lost = self._thawed = None
            if frame.index >= 30:  # A camera that keeps dropping at once is not pestered.
                self._pause_s = FIRST_PAUSE_S
            start = Fraction(max(0, round(1e6 * (due - shared.began))), 10**6)
            frame = dataclasses.replace(frame, index=self.received, start=start)
            decode = (now if arrivals.read_at is None else arrivals.read_at, now)
            self._offer(Job(self.index, frame, due, {"decode": decode}, scene=len(self._gaps)))
            self.received, self._last_due = self.received + 1, due
            if self.received == shared.max_frames:
                return
