"""The timing loops: their pace, when warm-up ends, and when a figure has settled."""

import math
import random
import time
from collections.abc import Callable
from typing import Any, Protocol

from perfkit import stats
from perfkit.config import check_number
from perfkit.engine.errors import ConfigError
from perfkit.progress import Listener, Progress
from perfkit.results.run import Load
from perfkit.results.samples import Recorder, Samples
from perfkit.runtimes.base import Session

Clock = Callable[[], float]

STEP_S = 0.25
MAX_WARMUP_S = 1.5
MIN_STEADY_S = 2.0
MAX_STEADY_S = 5.0


class Loop(Protocol):
    """Keeps `width` calls in flight and records each. `begin` gives the time of a call's start."""

    width: int
    begin: Clock
    recorder: Recorder

    def run(self, until: float, most: float = math.inf) -> None:
        """Start calls, at least one, until the time `until` or the recorder's `most`th call."""

    def drain(self) -> None:
        """Wait for the calls in flight."""


class BlockingLoop:
    width = 1

    def __init__(self, call: Callable[[], object], clock: Clock) -> None:
        self._call, self._clock, self.begin = call, clock, clock
        self.recorder = Recorder(clock())

    def run(self, until: float, most: float = math.inf) -> None:
        call, begin, clock, recorder = self._call, self.begin, self._clock, self.recorder
        while True:
            start = begin()
            call()
            end = clock()
            recorder.add(start, end)
            if end >= until or recorder.count >= most:
                return

    def drain(self) -> None:
        pass


class AsyncLoop:
    def __init__(self, session: Session, clock: Clock) -> None:
        self._session, self._clock, self.begin = session, clock, clock
        self.width = session.requests
        self.recorder = Recorder(clock())
        self._started: dict[int, float] = {}
        ended: dict[int, float] = {}
        self._ended = ended
        session.on_done(lambda request: ended.__setitem__(request, clock()))

    def run(self, until: float, most: float = math.inf) -> None:
        while True:
            # Whole groups: a device that batches requests would sit waiting for a part of one.
            for _ in range(self.width):
                request = self._session.acquire()
                self._record(request)
                self._started[request] = self.begin()
                self._session.submit(request)
                if self.recorder.count + len(self._started) >= most:
                    return
            if self._clock() >= until:
                return

    def drain(self) -> None:
        self._session.wait()
        for request in list(self._started):
            self._record(request)

    def _record(self, request: int) -> None:
        if request in self._ended:
            self.recorder.add(self._started.pop(request), self._ended.pop(request), request)


def loop_for(session: Session, clock: Clock) -> Loop:
    # With one request, a blocking call saves the hand-over between threads.
    blocking = session.requests == 1
    return BlockingLoop(session.infer, clock) if blocking else AsyncLoop(session, clock)


def first_call(loop: Loop) -> None:
    loop.run(-math.inf, most=1)
    loop.drain()


def warm_up(loop: Loop, clock: Clock, seconds: float | None = None) -> None:
    """Run in short steps until one is no more than 5% faster than the best before it.

    The steps are shorter still before a measurement of under a quarter of a second.
    """
    began, best, step_s = clock(), 0.0, min(STEP_S, seconds or STEP_S) / 2
    while True:
        start, count = clock(), loop.recorder.count
        loop.run(start + step_s)
        loop.drain()
        rate = (loop.recorder.count - count) / (clock() - start)
        if rate <= 1.05 * best or clock() - began >= MAX_WARMUP_S:
            return
        best = max(best, rate)


def steady(
    loop: Loop, clock: Clock, seconds: float | None, calls: int | None, on_progress: Listener
) -> None:
    """Measure for `seconds` or `calls`, whichever comes first; with neither, until settled."""
    recorder = loop.recorder
    recorder.warmup = before = recorder.count
    began = clock()
    limit = seconds or (math.inf if calls else MAX_STEADY_S)
    most = before + (calls or math.inf)
    while True:
        loop.run(min(clock() + STEP_S, began + limit), most)
        elapsed, count = clock() - began, recorder.count - before
        on_progress(
            Progress("Measuring", elapsed, limit if limit < math.inf else None, count / elapsed)
        )
        if seconds or calls:
            if elapsed < limit and recorder.count + loop.width < most:
                continue
            loop.drain()
            if elapsed >= limit or recorder.count >= most:
                return None
        elif elapsed >= limit and count >= 2 * loop.width:
            return loop.drain()
        # A hundred samples is the least that supports a p99.
        elif elapsed >= MIN_STEADY_S and count >= 100 and _settled(loop):
            loop.drain()
            if _settled(loop):
                return None


def _settled(loop: Loop) -> bool:
    samples = loop.recorder.samples()
    rate = samples.rate or 0
    return stats.settled(rate, stats.interval(rate, stats.block_rates(*samples.curve, loop.width)))


def load_of(rate: Any, arrivals: Any) -> Load | None:
    kind: Any = str(arrivals or "paced").lower()
    if kind not in ("paced", "poisson"):
        raise ConfigError(f"arrivals is {arrivals!r}; expected paced or poisson.")
    if (fps := check_number("rate", rate, "of frames a second ")) is None and arrivals:
        raise ConfigError("arrivals needs a rate, in frames a second.")
    return Load(fps, kind) if fps else None


def usual_seconds(load: Load) -> float:
    """Long enough for a p99, within reason."""
    return min(20.0, max(5.0, 200 / load.rate))


def schedule(
    load: Load,
    batch: int,
    clock: Callable[[], float],
    sleep: Callable[[float], None] = time.sleep,
) -> Callable[[], float]:
    """A function that waits until a call's last frame is due, and gives when its first was.

    The times are fixed in advance. A slow call that put off the next would hide its wait.
    """
    due, rng = clock(), random.Random()

    def begin() -> float:
        nonlocal due
        first = due
        for _ in range(batch):
            last = due
            due += rng.expovariate(load.rate) if load.arrivals == "poisson" else 1 / load.rate
        if (wait := last - clock()) > 0:
            sleep(wait)
        return min(first, clock())

    return begin


def for_a_moment(session: Session, clock: Clock, seconds: float, turns: int = 1) -> Samples:
    """Time a session on what its requests hold, until each has had so many turns at least."""
    loop = loop_for(session, clock)
    loop.recorder.warmup = 0
    deadline = clock() + seconds
    while clock() < deadline or loop.recorder.count < turns * loop.width:
        loop.run(deadline)
    loop.drain()
    return loop.recorder.samples()
