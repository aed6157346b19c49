"""Timed spans, kept raw up to a million and as windowed histograms after that."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perfkit import stats
from perfkit.engine.tensors import Array

MAX_RAW = 1_000_000
WINDOW = 100_000


@dataclass(frozen=True)
class Window:
    """The durations of consecutive spans, as `(bin, count)` pairs."""

    end_ns: int
    busy_ns: int
    histogram: tuple[tuple[int, int], ...]

    @property
    def count(self) -> int:
        return sum(count for _, count in self.histogram)


@dataclass(frozen=True, eq=False)
class Samples:
    """Spans in the order that they started, in nanoseconds since the measurement began.

    `lane` is the request that ran each one. The first `warmup` are not steady state.
    """

    start_ns: Array
    end_ns: Array
    lane: Array
    warmup: int = 0
    windows: tuple[Window, ...] = ()

    def __post_init__(self) -> None:
        for name in ("start_ns", "end_ns", "lane"):
            values = np.array(getattr(self, name), dtype=np.int64)
            values.flags.writeable = False
            object.__setattr__(self, name, values)
        if self.lane.ndim != 1 or not self.start_ns.shape == self.end_ns.shape == self.lane.shape:
            raise ValueError("start_ns, end_ns and lane differ in length")
        if (self.end_ns < self.start_ns).any():
            raise ValueError("a sample ends before it starts")
        if not isinstance(self.warmup, int) or not 0 <= self.warmup <= len(self.lane):
            raise ValueError(f"warmup is {self.warmup} of {len(self.lane)} samples")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Samples)
            and (self.warmup, self.windows) == (other.warmup, other.windows)
            and np.array_equal(self.start_ns, other.start_ns)
            and np.array_equal(self.end_ns, other.end_ns)
            and np.array_equal(self.lane, other.lane)
        )

    @property
    def durations_ms(self) -> Array:
        """Of every raw span, warm-up included."""
        return (self.end_ns - self.start_ns) / 1e6

    @property
    def count(self) -> int:
        """The number of steady spans."""
        return len(self.lane) - self.warmup + sum(window.count for window in self.windows)

    @property
    def busy_s(self) -> float:
        """The sum of all spans, warm-up included."""
        windowed = sum(window.busy_ns for window in self.windows)
        return (int((self.end_ns - self.start_ns).sum()) + windowed) / 1e9

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        """Steady spans finished, against seconds since the first of them started."""
        raw = np.sort(self.end_ns[self.warmup :])
        if not len(raw):
            return np.zeros(1), np.zeros(1)
        start = self.start_ns[self.warmup]
        steps = np.concatenate([[0], np.ones(len(raw)), [w.count for w in self.windows]])
        ends = np.concatenate([[start], raw, [w.end_ns for w in self.windows]])
        return np.cumsum(steps), (ends - start) / 1e9

    @property
    def wall_s(self) -> float:
        return float(self.curve[1][-1])

    @property
    def rate(self) -> float | None:
        """Steady spans finished a second."""
        return self.count / self.wall_s if self.wall_s else None


@dataclass(frozen=True)
class Percentiles:
    """Percentiles in milliseconds. One that too few samples support is `None`.

    Attributes:
        p50: The median.
        p90: Nine in ten took no longer.
        p99: 99 in a hundred took no longer.

    Example:
        >>> pk.benchmark("model.xml", max_frames=20).latency_ms.p99 is None
        True
    """

    p50: float | None
    p90: float | None
    p99: float | None

    @classmethod
    def of(cls, parts: Sequence[Samples]) -> "Percentiles":
        values = np.concatenate([[], *(part.durations_ms[part.warmup :] for part in parts)])
        weights = None
        if pairs := [pair for part in parts for w in part.windows for pair in w.histogram]:
            bins, counts = np.array(pairs).T
            weights = np.concatenate([np.ones(len(values)), counts])
            values = np.concatenate([values, stats.from_bins(bins) / 1e6])
        return cls(*(stats.percentile(values, q, weights) for q in (50, 90, 99)))


class Recorder:
    """Collects spans from one thread, in seconds on any clock."""

    def __init__(self, origin: float) -> None:
        self.origin = origin
        self.count = 0
        self.warmup: int | None = None  # None while still warming up
        self._raw = array("d")
        self._windows: list[Window] = []
        self._bins: Counter[int] = Counter()
        self._busy = self._last = 0.0

    def add(self, start: float, end: float, lane: int = 0) -> None:
        self.count += 1
        if self.count <= MAX_RAW:
            self._raw.extend((start, end, lane))
            return
        self._bins[stats.to_bin((end - start) * 1e9)] += 1
        self._busy += end - start
        self._last = max(self._last, end - self.origin)
        if (self.count - MAX_RAW) % WINDOW == 0:
            self._windows.append(self._window())
            self._bins, self._busy = Counter(), 0.0

    def _window(self) -> Window:
        histogram = tuple(sorted(self._bins.items()))
        return Window(round(self._last * 1e9), round(self._busy * 1e9), histogram)

    def samples(self) -> Samples:
        raw = np.array(self._raw).reshape(-1, 3)
        raw = raw[np.argsort(raw[:, 0], kind="stable")]
        start, end = ((raw[:, :2] - self.origin) * 1e9).round().T
        warmup = min(len(raw), self.count if self.warmup is None else self.warmup)
        windows = (*self._windows, self._window()) if self._bins else tuple(self._windows)
        return Samples(start, end, raw[:, 2], warmup, windows)
