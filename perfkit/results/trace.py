"""When each stage of a loop worked on each frame."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfkit.config import check_count
from perfkit.engine.errors import ConfigError, warn
from perfkit.engine.storage import PathLike
from perfkit.engine.tables import Table
from perfkit.machine import cpu
from perfkit.machine.readings import Readings
from perfkit.results.formats import trace_files
from perfkit.results.page import Plot, Reportable
from perfkit.results.trace_stats import Flow, Span

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_SPANS = 200_000
MAX_READINGS, READ_EVERY_S = 10_000, 0.25


class _Current(threading.local):
    frame: int | None = None


class Trace(Reportable):
    """A timer for the stages of your own loop, from any number of threads.

    Args:
        wait: Called before the end of each stage is read. Pass `torch.cuda.synchronize` or its like
            for a device that works on after the call returns.
        max_spans: Only the latest this many stages are kept.
        clock: The function that gives the time in seconds.

    Example:
        >>> trace = pk.Trace()
        >>> for _ in range(3):
        ...     with trace.frame(), trace.stage("infer"):
        ...         total = sum(range(1000))
        >>> trace.to_frame()["frame"].tolist()
        [0, 1, 2]
    """

    def __init__(
        self,
        wait: Callable[[], object] | None = None,
        max_spans: int = MAX_SPANS,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        # Appending to a deque and advancing a count are atomic, so no lock is needed.
        self._spans: deque[Span] = deque(maxlen=check_count("max_spans", max_spans))
        self._wait, self._clock = wait, clock
        self._current, self._frames = _Current(), itertools.count()
        self._calls: dict[str, itertools.count[int]] = {}
        self._machine: deque[tuple[float, dict[str, float]]] = deque(maxlen=MAX_READINGS)
        self._cpu = cpu.CpuTimes.now() if clock is time.perf_counter else None

    def frame(self, number: int | None = None) -> "_Frame":
        """Mark the stages in a `with` block, on this thread, as those of one frame.

        Args:
            number: The frame's number. By default the next.

        Returns:
            A context manager that gives the number.
        """
        return _Frame(self, next(self._frames) if number is None else number)

    def stage(
        self, name: str, frame: int | None = None, wait: Callable[[], object] | None = None
    ) -> "_Stage":
        """Time a `with` block.

        Args:
            name: Call the model's stage `infer`. Other names are yours to choose.
            frame: The frame's number, outside a `frame` block.
            wait: As for the trace, for this stage only.

        Returns:
            A context manager.
        """
        return _Stage(self, name, frame, wait or self._wait)

    def add(self, name: str, start: float, end: float, frame: int | None = None) -> None:
        """Record a stage that you timed yourself, such as in a callback.

        Args:
            name: The stage's name.
            start: Its start, on the trace's clock.
            end: Its end.
            frame: The frame's number, outside a `frame` block.
        """
        if not end >= start:
            raise ConfigError(f"The stage {name} starts at {start} and ends at {end}, before that.")
        if frame is None:
            frame = self._current.frame
        if frame is None:
            frame = next(self._calls.get(name) or self._calls.setdefault(name, itertools.count()))
        self._spans.append((frame, name, start, end))

    def _read_the_machine(self) -> None:
        """Between frames, now and then: so that a diagnosis can tell the loop from the machine."""
        before = self._cpu
        if before and time.perf_counter() - before.wall > READ_EVERY_S:
            self._cpu = now = cpu.CpuTimes.now()
            values = now.shares_since(before) | {"reference_ms": cpu.reference_ms()}
            self._machine.append((now.wall, values))

    def _readings(self, origin: float) -> Readings | None:
        return Readings.of(list(self._machine), origin) if self._machine else None

    @property
    def flow(self) -> Flow:
        """The figures, worked out from the spans so far."""
        return Flow(self._spans.copy())

    @property
    def fps(self) -> float | None:
        return self.flow.fps if self._spans else None

    def _tables(self) -> list[Table]:
        if not self._spans:
            return [Table("An empty trace")]
        full = len(self._spans) == self._spans.maxlen
        notes = [f"Only the latest {len(self._spans):,} spans are kept."] if full else []
        return [self.flow.table(notes)]

    def _plots(self) -> list[Plot]:
        return [Plot(partial(self.plot, kind)) for kind in ("graph", "timeline")]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each span."""
        import pandas as pd

        return pd.DataFrame(list(self._spans.copy()), columns=list(trace_files.COLUMNS))

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the stages.

        Args:
            kind: `graph` (the default) or `timeline`.
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from perfkit import plots

        return plots.draw_flow(self.flow, kind, ax)

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write the spans to a file that `load_trace` reads.

        Args:
            path: A .csv, or a .json timeline for ui.perfetto.dev.
            overwrite: Replace an existing file.

        Returns:
            Its path.
        """
        return trace_files.write(self.flow, path, overwrite)


class _Frame:
    __slots__ = ("_before", "_number", "_trace")

    def __init__(self, trace: Trace, number: int) -> None:
        self._trace, self._number = trace, number

    def __enter__(self) -> int:
        current = self._trace._current
        self._before, current.frame = current.frame, self._number
        return self._number

    def __exit__(self, *_: object) -> None:
        self._trace._current.frame = self._before
        self._trace._read_the_machine()


class _Stage:
    __slots__ = ("_frame", "_name", "_start", "_trace", "_wait")

    def __init__(self, trace: Trace, name: str, frame: int | None, wait: Any) -> None:
        self._trace, self._name, self._frame, self._wait = trace, name, frame, wait

    def __enter__(self) -> None:
        self._start = self._trace._clock()

    def __exit__(self, kind: object, *_: object) -> None:
        if self._wait and kind is None:
            self._wait()
        self._trace.add(self._name, self._start, self._trace._clock(), self._frame)


def of_spans(spans: list[Span]) -> Trace:
    trace = Trace(max_spans=max(MAX_SPANS, len(spans) + 1))
    trace._spans.extend(spans)
    return trace


def load_trace(path: PathLike) -> Trace:
    """Read a saved trace.

    Args:
        path: What `Trace.save` wrote, or any program's CSV of `frame,stage,start_s,end_s`.

    Returns:
        A `Trace`.

    Example:
        >>> trace = pk.run_video("video.mp4", "model.xml", max_frames=5).trace
        >>> "infer" in set(pk.load_trace(trace.save("stages.csv")).to_frame()["stage"])
        True
    """
    trace = of_spans(trace_files.read(path))
    for note in trace.flow.notes:
        warn(note)
    return trace
