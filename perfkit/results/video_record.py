"""What a run on video adds to a run of the model alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from perfkit.engine.calls import STAGES, THEN
from perfkit.engine.tables import Table, number
from perfkit.results.samples import Percentiles, Samples

MAX_GAPS_SHOWN = 5


@dataclass(frozen=True)
class Gap:
    """A time without frames from a camera.

    Attributes:
        start_s: When it began, in seconds since the start of the run.
        end_s: When it ended.
        reason: What went wrong.

    Example:
        >>> source = pk.run_video("video.mp4", "model.xml", max_frames=5).sources[0]
        >>> sum(gap.end_s - gap.start_s for gap in source.gaps)
        0
    """

    start_s: float
    end_s: float
    reason: str


@dataclass(frozen=True)
class SourceRecord:
    """One source, as it is saved. `age` is kept only if there are other sources."""

    name: str
    width: int
    height: int
    frames: int
    received: int
    live: bool = False
    age: Samples | None = None
    gaps: tuple[Gap, ...] = ()
    error: str | None = None
    out: str | None = None
    decoder: str | None = None  # Such as "in software".
    declared: int | None = None  # The frames that a file says it has, if only its start was used.
    first_found: int | None = None  # The first of its processed frames that has an object.

    def __post_init__(self) -> None:
        if not 0 <= self.frames <= self.received:
            raise ValueError(f"{self.frames} frames were processed of {self.received} received")

    @property
    def dropped(self) -> int:
        return self.received - self.frames


@dataclass(frozen=True)
class SourceFigures:
    """One source's share of a video run.

    Attributes:
        name: What tables call it.
        live: Whether it was read as a camera.
        received: The frames that came.
        frames: Those that were processed.
        dropped: Those that were not.
        fps: Processed frames over wall time.
        age_ms: The `Percentiles` of the age of its results.
        gaps: The times without frames.
        error: Why it ended early.
        video: The annotated copy.

    Example:
        >>> run = pk.run_video(["video.mp4", "video.mp4"], "model.xml", max_frames=5)
        >>> [source.frames for source in run.sources]
        [5, 5]
    """

    name: str
    live: bool
    received: int
    frames: int
    dropped: int
    fps: float
    age_ms: Percentiles
    gaps: tuple[Gap, ...]
    error: str | None
    video: str | None


@dataclass(frozen=True)
class ModelFigures:
    """One model's part in a video run.

    Attributes:
        name: What tables call it.
        device: Where it ran.
        precision: What it computed in.
        inferences: The frames, tiles or crops that it was given.
        share: The share of the run's time that those take, at the rate that it has alone.

    Example:
        >>> run = pk.run_video("video.mp4", "model.xml", then="classifier.xml")
        >>> [model.inferences for model in run.models]
        [20, 20]
    """

    name: str
    device: str
    precision: str | None
    inferences: int
    share: float | None


@dataclass(frozen=True)
class VideoRecord:
    """The video part of a run. `stages` and `age` hold one span for each frame that had it."""

    sources: tuple[SourceRecord, ...]
    task: str
    wall_s: float
    stages: Mapping[str, Samples]
    age: Samples
    warm_up: Samples | None = None
    model_only: Samples | None = None
    found: Mapping[str, int] = field(default_factory=dict)
    detections: str | None = None
    found_nothing: bool = False  # Its task looks for objects, and no frame had any.
    guessed: tuple[str, ...] = ()  # What perfkit had to guess: the task, or some of its settings.
    # With a stride or tiles: how many frames were inferred, and that of each span of `infer`.
    inferred: int | None = None
    inferred_at: tuple[int, ...] = ()
    tracks: int | None = None
    shrunk: float | None = None  # How many times smaller the model saw the first frame.
    inferred_from: tuple[int, ...] = ()  # With several sources: that of each span of `infer`.
    # With a second model: its task, the frame of each crop, its counts, and its time alone.
    then_task: str | None = None
    then_at: tuple[int, ...] = ()
    then_found: Mapping[str, int] = field(default_factory=dict)
    then_only: Samples | None = None

    def __post_init__(self) -> None:
        if not self.sources or "infer" not in self.stages or self.wall_s < 1e-9:
            raise ValueError("a video needs a source, a length and the stage infer")

    @property
    def name(self) -> str:
        return self.sources[0].name if len(self.sources) == 1 else f"{len(self.sources)} sources"

    @property
    def live(self) -> bool:
        return any(source.live for source in self.sources)

    @property
    def frames(self) -> int:
        return sum(source.frames for source in self.sources)

    @property
    def dropped(self) -> int:
        return sum(source.dropped for source in self.sources)

    @property
    def start_only(self) -> bool:
        return any(source.declared for source in self.sources)

    @property
    def outs(self) -> list[str]:
        return [source.out for source in self.sources if source.out]

    def frames_of(self, stage: str) -> Sequence[int]:
        """The frame that each of a stage's spans is of."""
        count = len(self.stages[stage].lane)
        places = self.inferred_at if stage in STAGES else self.then_at if THEN in stage else ()
        return places if len(places) == count else range(count)

    def stages_by_frame(self) -> dict[str, Samples]:
        """The stages with their spans in one order of the frames, so that the rows pair up.

        Sources go side by side, so their spans do not start in one order. Within one source they
        do. The order is that of `infer`, or for a stage of skipped frames too, that of finishing.
        """
        ages = {index: source.age for index, source in enumerate(self.sources) if source.age}
        stages = dict(self.stages)
        if len(ages) < 2:
            return stages
        ends = np.concatenate([age.end_ns for age in ages.values()])
        owners = np.concatenate([np.full(len(age.lane), index) for index, age in ages.items()])
        finished = owners[np.argsort(ends, kind="stable")]
        for name in [name for name in stages if name != "infer" and not name.startswith(THEN)]:
            spans = stages[name]
            wanted = finished[: len(spans.lane)]
            if len(self.inferred_from) == len(spans.lane):
                wanted = np.array(self.inferred_from)
            elif name in ("preprocess", "postprocess") and self.inferred is not None:
                continue
            if np.array_equal(np.sort(spans.lane), np.sort(wanted)):  # Its lanes are sources.
                order = np.empty_like(wanted)
                order[np.argsort(wanted, kind="stable")] = np.argsort(spans.lane, kind="stable")
                stages[name] = Samples(spans.start_ns[order], spans.end_ns[order], wanted)
        return stages

    def by_source(self) -> list[SourceFigures]:
        figures = []
        for source in self.sources:
            age = self.age if len(self.sources) == 1 else source.age
            figures.append(
                SourceFigures(
                    name=source.name,
                    live=source.live,
                    received=source.received,
                    frames=source.frames,
                    dropped=source.dropped,
                    fps=source.frames / self.wall_s,
                    age_ms=Percentiles.of([age] if age else []),
                    gaps=source.gaps,
                    error=source.error,
                    video=source.out,
                )
            )
        return figures

    def sources_table(self) -> Table:
        rows = [
            (f"{n}: {s.name}", s.received, s.frames, s.dropped, s.fps, s.age_ms.p50, s.age_ms.p99)
            for n, s in enumerate(self.by_source())
        ]
        notes = []
        for index, source in enumerate(self.sources):
            gaps = () if source.error else source.gaps
            if source.error:
                notes.append(f"{index}: {source.error}")
            notes += [
                f"{index}: no frames for {number(gap.end_s - gap.start_s, 's')} from "
                f"{gap.start_s:.1f} s on ({gap.reason.rstrip('.')})."
                for gap in gaps[:MAX_GAPS_SHOWN]
            ]
            if len(gaps) > MAX_GAPS_SHOWN:
                notes.append(f"{index}: {len(gaps)} gaps in all.")
        header = ("Source", "Received", "Frames", "Dropped", "FPS", "Age p50 ms", "Age p99 ms")
        return Table("By source", rows, header, notes)
