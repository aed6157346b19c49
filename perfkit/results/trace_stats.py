"""What a trace's spans say: each stage's rate, the queues between them, and who holds up whom."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import Table, number
from perfkit.engine.tensors import Array

Span = tuple[int, str, float, float]  # Frame, stage, start and end.

INFER = "infer"
UNTRACED = "between stages"
MAX_STAGES = 200


@dataclass(frozen=True)
class Stage:
    """One stage's figures. `rate` is its FPS alone, and `queue` the mean of frames before it."""

    name: str
    mean_ms: float
    busy: float
    rate: float | None
    queue: float


class Flow:
    """The figures of a trace, as `Trace.flow` gives them.

    Attributes:
        stages: In the order in which a frame meets them. Each has a `name`, the share of the time
            that it was `busy`, the `rate` that it could keep up alone, and the mean `queue` before
            it.

    Example:
        >>> pk.run_video("video.mp4", "model.xml", max_frames=5).trace.flow.stages[0].name
        'decode'
    """

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = sorted(spans, key=lambda span: (span[2], -span[3]))
        if not self.spans:
            raise ConfigError("The trace is empty. Wrap each step in `with trace.stage(name):`.")
        self.origin = self.spans[0][2]
        self.wall_s = max(span[3] for span in self.spans) - self.origin
        rows: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._by_frame: dict[int, list[Span]] = defaultdict(list)
        for span in self.spans:
            rows[str(span[1])].append((span[2] - self.origin, span[3] - self.origin))
            self._by_frame[span[0]].append(span)
        if len(rows) > MAX_STAGES:
            raise ConfigError(
                f"The trace has {len(rows):,} different stages; expected at most {MAX_STAGES}. "
                "Keep the frame's number out of a stage's name."
            )
        self.times = {name: np.array(pairs) for name, pairs in rows.items()}
        # A loop ends with a read that finds no frame, which is not one more frame done.
        *_, last = self._by_frame.values()
        unfinished = len(self._by_frame) > 1 and len(last) == 1 and len(rows) > 1
        self.frames = len(self._by_frame) - 1 if unfinished else len(self._by_frame)

    @property
    def fps(self) -> float | None:
        return self.frames / self.wall_s if self.wall_s else None

    @cached_property
    def models(self) -> list[str]:
        """The stages that run a model, which are those with `infer` in their name."""
        return [name for name in self.times if INFER in name.lower()]

    @cached_property
    def _inferring(self) -> Array:
        running = [self.active(name) for name in self.models]
        return np.any([np.zeros(len(self._edges) - 1, bool), *running], axis=0)

    @property
    def inference(self) -> Stage:
        """The figures of all the models' stages together."""
        mean_ms = sum(stage.mean_ms for stage in self.stages if stage.name in self.models)
        return self._stage(INFER, mean_ms, self._inferring, 0.0)

    def _stage(self, name: str, mean_ms: float, active: Array, waited_s: float) -> Stage:
        active_s, wall_s = float(np.diff(self._edges)[active].sum()), self.wall_s or 1.0
        rate = self.frames / active_s if active_s else None
        return Stage(name, mean_ms, active_s / wall_s, rate, waited_s / wall_s)

    @property
    def notes(self) -> list[str]:
        """A warning if frames seem to pass through every stage more than once."""
        counts = [Counter(span[1] for span in spans) for spans in self._by_frame.values()]
        repeated = sum(
            len(stages) == len(self.times) and min(stages.values()) > 1 for stages in counts
        )
        if repeated < max(2, len(counts) / 20):
            return []
        return [
            f"{repeated:,} frame numbers pass through every stage more than once. If they come "
            "from different cameras, the FPS is too low: number them apart, or give the CSV a "
            "column named source."
        ]

    def without_start(self) -> "Flow":
        """From the end of the first inference, or the whole if too little would be left."""
        if not self.models:
            return self
        first = self.models[0]
        after = self.origin + self.times[first][0, 1]
        begun = {span[0] for span in self.spans if span[1] == first and span[2] < after}
        rest = [
            (frame, name, max(start, after), end)
            for frame, name, start, end in self.spans
            if frame not in begun and end > after
        ]
        return Flow(rest) if sum(span[1] == first for span in rest) >= 3 else self

    @cached_property
    def _edges(self) -> Array:
        return np.unique(np.concatenate([times.ravel() for times in self.times.values()]))

    def _running(self, times: Array) -> Array:
        """How many of the spans are running, between each two edges."""
        starts, ends = (np.searchsorted(np.sort(t), self._edges[:-1], "right") for t in times.T)
        return starts - ends

    @cached_property
    def _inside(self) -> dict[str, list[tuple[float, float]]]:
        """For each stage, the spans of other stages that were nested right inside it."""
        inside = defaultdict(list)
        for spans in self._by_frame.values():
            open_: list[Span] = []
            for span in spans:
                while open_ and open_[-1][3] < span[3]:
                    open_.pop()
                # The model's own time stays whole, whatever was traced within it.
                if open_ and open_[-1][1] not in self.models:
                    inside[str(open_[-1][1])].append((span[2] - self.origin, span[3] - self.origin))
                open_.append(span)
        return inside

    def active(self, name: str) -> Array:
        """Whether the stage itself, and not one nested in it, works between each two edges."""
        nested = np.array(self._inside.get(name, ())).reshape(-1, 2)
        return self._running(self.times[name]) > self._running(nested)

    @cached_property
    def stages(self) -> list[Stage]:
        """In the order in which a frame meets them."""
        waited: dict[str, float] = defaultdict(float)
        for spans in self._by_frame.values():
            reached = spans[0][2]
            for _, name, start, end in spans:
                waited[str(name)] += max(0.0, start - reached)
                reached = max(reached, end)
        stages = []
        for name, times in self.times.items():
            own = np.diff(times).sum() - sum(b - a for a, b in self._inside.get(name, ()))
            mean_ms = 1e3 * float(own) / self.frames
            stages.append(self._stage(name, mean_ms, self.active(name), waited[name]))
        return stages

    def idle_blame(self) -> dict[str, float]:
        """The seconds with no inference in flight, by the busiest stage at work meanwhile."""
        lengths, idle = np.diff(self._edges), ~self._inferring
        blame = {}
        for stage in sorted(self.stages, key=lambda stage: -stage.busy):
            if stage.name not in self.models:
                working = self.active(stage.name)
                blame[stage.name] = float(lengths[idle & working].sum())
                idle &= ~working
        blame[UNTRACED] = float(lengths[idle].sum())
        return dict(sorted(blame.items(), key=lambda pair: -pair[1]))

    def lanes(self) -> list[int]:
        """For each span, a row within its stage on which no two overlap."""
        free: dict[str, list[tuple[float, int]]] = defaultdict(list)
        lanes = []
        for _, name, start, end in self.spans:
            rows = free[name]
            lanes.append(heapq.heappop(rows)[1] if rows and rows[0][0] <= start else len(rows))
            heapq.heappush(rows, (end, lanes[-1]))
        return lanes

    def table(self, notes: Sequence[str] = ()) -> Table:
        rows = [(s.name, s.mean_ms, f"{s.busy:.0%}", s.rate, f"{s.queue:.1f}") for s in self.stages]
        header = ("Stage", "ms a frame", "Busy", "FPS it could do alone", "Frames waiting for it")
        title = f"{self.frames:,} frames in {number(self.wall_s, 's')}: {number(self.fps)} FPS"
        return Table(title, rows, header, [*self.notes, *notes])
