"""When the frames of a camera were due."""

import contextlib
from collections.abc import Iterator

from perfkit.bench.loops import Clock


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
