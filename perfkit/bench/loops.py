"""The timing loops, and the rules for when warm-up ends and when a figure has settled."""

import math
from collections.abc import Callable
from typing import Protocol

from perfkit import stats
from perfkit.progress import Listener, Progress
from perfkit.results.samples import Recorder
from perfkit.runtimes.session import Session

Clock = Callable[[], float]

STEP_S = 0.25
WARMUP_MOST_S = 1.5
STEADY_LEAST_S = 2.0
STEADY_MOST_S = 5.0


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


def warm_up(loop: Loop, clock: Clock) -> None:
    """Run in short steps until one is no more than 5% faster than the best before it."""
    began, best = clock(), 0.0
    while True:
        start, count = clock(), loop.recorder.count
        loop.run(start + STEP_S / 2)
        loop.drain()
        rate = (loop.recorder.count - count) / (clock() - start)
        if rate <= 1.05 * best or clock() - began >= WARMUP_MOST_S:
            return
        best = max(best, rate)


def steady(
    loop: Loop, clock: Clock, seconds: float | None, calls: int | None, tell: Listener
) -> None:
    """Measure for `seconds` or `calls`, whichever comes first; with neither, until settled."""
    recorder = loop.recorder
    recorder.warmup = before = recorder.count
    began = clock()
    limit = seconds or (math.inf if calls else STEADY_MOST_S)
    most = before + (calls or math.inf)
    while True:
        loop.run(min(clock() + STEP_S, began + limit), most)
        elapsed, count = clock() - began, recorder.count - before
        tell(Progress("Measuring", elapsed, limit if limit < math.inf else None, count / elapsed))
        if seconds or calls:
            if elapsed < limit and recorder.count + loop.width < most:
                continue
            loop.drain()
            if elapsed >= limit or recorder.count >= most:
                return None
        elif elapsed >= limit and count >= 2 * loop.width:
            return loop.drain()
        # A hundred samples is the least that supports a p99.
        elif elapsed >= STEADY_LEAST_S and count >= 100 and _settled(loop):
            loop.drain()
            if _settled(loop):
                return None


def _settled(loop: Loop) -> bool:
    samples = loop.recorder.samples()
    rate = samples.rate or 0
    return stats.settled(rate, stats.interval(rate, stats.block_rates(*samples.curve, loop.width)))
