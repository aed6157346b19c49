"""One measurement: its raw samples, and every figure derived from them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.calls import THEN
from perfkit.engine.tables import Table, number
from perfkit.machine.readings import Readings
from perfkit.results import metrics, run_tables
from perfkit.results.contention import Contention
from perfkit.results.page import Block, Fold, Plot, Saveable, Video
from perfkit.results.profile import Profile
from perfkit.results.samples import Percentiles, Samples
from perfkit.results.trace import Trace, of_spans
from perfkit.results.trace_stats import Span
from perfkit.results.video_record import ModelFigures, SourceFigures, VideoRecord

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_PLAYERS = 4  # In a report.
Status = Literal["ok", "interrupted", "error", "crashed", "timeout"]
CheckOutcome = Literal["passed", "failed", "inconclusive"]


@dataclass(frozen=True)
class DevicePart:
    """One of several devices that shared a run. `share` counts warm-up and checks too."""

    name: str
    precision: str | None = None
    streams: int | None = None
    share: float | None = None


@dataclass(frozen=True)
class Obtained:
    """The settings that the runtime gave, which may not be those asked for.

    It has most fields of `Config`. One that the runtime does not tell is `None`.

    Attributes:
        execution_devices: The devices that did the work.
        from_cache: Whether the compiled model came from the cache.
        cache_miss: Why it did not.
        auto_batch: How many requests the device itself joined into one inference, if several.
        by_device: With several devices, each one's `name`, `precision`, `streams` and `share`.
        fell_back: Whether another device stood in for the one asked for.
        session_check: For a video: whether the session gave the results of one plain f32 request.
            It is `passed`, `inconclusive`, or `failed` for a lower precision that was asked for.

    Example:
        >>> pk.benchmark("model.xml", device="CPU", max_frames=10).obtained.execution_devices
        ('CPU',)
    """

    device: str | None = None
    execution_devices: tuple[str, ...] = ()
    hint: str | None = None
    precision: str | None = None
    streams: int | None = None
    threads: int | None = None
    requests: int = 1
    batch: int = 1
    from_cache: bool | None = None
    cache_miss: str | None = None
    fell_back: bool = False
    emulated: bool = False  # The device has no instructions for this precision.
    inputs: tuple[str, ...] = ()
    cache_unusable: bool = False  # Its folder cannot be used, so every launch will miss.
    cache_check: CheckOutcome | None = None  # Whether its entry gives a fresh compile's outputs.
    auto_batch: int | None = None
    by_device: tuple[DevicePart, ...] = ()
    session_check: CheckOutcome | None = None

    def __post_init__(self) -> None:
        if min(self.requests, self.batch) < 1:
            raise ValueError(f"requests is {self.requests} and batch is {self.batch}")


@dataclass(frozen=True)
class Load:
    """Frames came at `rate` a second, evenly (`paced`) or at random (`poisson`)."""

    rate: float
    arrivals: Literal["paced", "poisson"] = "paced"

    def __str__(self) -> str:
        return f"{self.rate:g} FPS {'paced' if self.arrivals == 'paced' else 'Poisson'}"


@dataclass(frozen=True)
class Quality:
    """How good a run's results are: its `mAP`, its `top-1`, or its `agreement` with another."""

    measure: str
    value: float
    interval: stats.Interval | None = None
    scope: str | None = None  # A hash of the data and classes. Only figures of one scope compare.

    def __str__(self) -> str:
        return f"{self.measure} {self.value:.3f}"


@dataclass(frozen=True, repr=False)
class Run(Saveable):
    """One measurement of a model, a callable or a video. It is immutable.

    Attributes:
        fps: Finished frames over wall time.
        latency_ms: The `Percentiles` of an inference.
        read_s: The time to read the model.
        compile_s: The time to compile it.
        first_inference_ms: The time of the very first inference.
        config: The settings that were asked for.
        obtained: The settings that the runtime gave.
        rounds: The raw samples of each round. A run that was not interleaved has one.
        status: `ok`, `interrupted`, `error`, `crashed` or `timeout`.
        error: Why it failed.
        notes: What a reader of its figures should know.
        environment: The machine and the versions.
        quality: Its accuracy or agreement, if that was measured: a `measure` and a `value`.
        then: The second model's own run, whose frames are the crops.

    Example:
        >>> run = pk.benchmark("model.xml", max_frames=100)
        >>> run.latency_ms.p50 <= run.latency_ms.p99
        True
        >>> run.to_frame().query("not warmup").shape[0]
        100
    """

    name: str
    config: Config
    obtained: Obtained = Obtained()
    rounds: tuple[Samples, ...] = ()
    model_source: str | None = None
    model_hash: str | None = None
    read_s: float | None = None
    compile_s: float | None = None
    video: VideoRecord | None = None
    environment: Mapping[str, Any] = field(default_factory=dict)
    status: Status = "ok"
    error: str | None = None
    notes: tuple[str, ...] = ()
    readings: Readings | None = None
    profile: Profile | None = None
    # The root mean square of each output, on generated inputs. It shows that an answer changed.
    output_rms: tuple[float, ...] = ()
    series: str | None = None  # Runs that share one were interleaved, round for round.
    load: Load | None = None
    machine: str | None = None  # Its name in a Dask cluster.
    origin: str = "perfkit"  # Or the tool whose log this was read from.
    reported: Mapping[str, float] = field(default_factory=dict)  # That tool's own figures.
    contention: Contention | None = None  # What else the machine did meanwhile.
    quality: Quality | None = None
    then: "Run | None" = None
    original_hash: str | None = None  # Of the user's files, where `model_hash` may be of a copy.

    @property
    def _content(self) -> str | None:
        """What its model is known by. Older runs in INT8 have only their copy's hash."""
        return self.original_hash or (None if self.config.precision == "int8" else self.model_hash)

    @property
    def frames(self) -> int:
        """The frames behind `fps`."""
        if self.video:
            return self.video.frames
        calls = sum(samples.count for samples in self.rounds) or int(self.reported.get("calls", 0))
        return calls * self.obtained.batch

    @property
    def seconds(self) -> float:
        """The wall time behind `fps`."""
        if self.video:
            return self.video.wall_s
        if self.load:  # The last frame's share of the timetable counts, however soon it finished.
            slot_s = self.obtained.batch / self.load.rate
            total = 0.0
            for each in self.rounds:
                due_ns = each.start_ns[each.warmup :]
                if len(due_ns):
                    total += max(each.wall_s, float(due_ns[-1] - due_ns[0]) / 1e9 + slot_s)
            return total
        return sum(each.wall_s for each in self.rounds) or self.reported.get("seconds", 0.0)

    @property
    def fps(self) -> float | None:
        """Finished frames over wall time: end to end for a video, else steady and model-only."""
        if not self.rounds:
            return self.reported.get("fps")
        return self.frames / self.seconds if self.frames and self.seconds else None

    @property
    def model_fps(self) -> float | None:
        """FPS of the model alone. A video run measures it briefly once its output is closed.

        With tiles or a second model, it is of all the inferences that a frame needs.
        """
        if not self.video:
            return self.fps
        if self.then or self.config.tiles:
            busiest = max(self._seconds_by_device.values(), default=0)
            return self.inferred / busiest if busiest else None
        rate = self.video.model_only.rate if self.video.model_only else None
        return rate * self.obtained.batch if rate else None

    @property
    def _work(self) -> list[tuple["Run", int, float | None]]:
        """For each model of a video: its run, its inferences, and the seconds they take alone."""
        if not self.video:
            return []
        work = []
        for run, alone in ((self, self.video.model_only), (self.then, self.video.then_only)):
            if run:
                count = sum(samples.count + samples.warmup for samples in run.rounds)
                rate = alone and alone.rate and alone.rate * run.obtained.batch
                work.append((run, count, count / rate if rate else None))
        return work

    @property
    def _seconds_by_device(self) -> dict[tuple[str, ...], float]:
        """Empty, unless each model was timed alone."""
        totals: dict[tuple[str, ...], float] = {}
        for run, _, seconds in self._work:
            if seconds is None:
                return {}
            totals[run.execution_devices] = totals.get(run.execution_devices, 0) + seconds
        return totals

    @property
    def models(self) -> list[ModelFigures]:
        """For a video: each model's device, precision, inferences and share of the time."""
        figures = []
        for run, count, seconds in self._work:
            # They are timed apart, and noise must not make a device's shares more than the whole.
            whole = max(self.seconds, self._seconds_by_device.get(run.execution_devices, 0))
            share = None if seconds is None else seconds / whole
            device = "+".join(run.execution_devices)
            figures.append(ModelFigures(run.name, device, run.obtained.precision, count, share))
        return figures

    @property
    def round_rates(self) -> list[float]:
        """The FPS of each round."""
        if self.video or not self.rounds:
            return [self.fps or 0.0]
        return [samples.rate * self.obtained.batch for samples in self.rounds if samples.rate]

    @cached_property
    def fps_interval(self) -> stats.Interval | None:
        """95% interval: across rounds if there are several, else across blocks of this run."""
        if self.fps is None or not self.rounds or self.load:
            return None
        rates = [samples.rate for samples in self.rounds if samples.rate]
        if len(rates) < 2:
            group = self.obtained.requests * (self.obtained.batch if self.video else 1)
            skipping = self.video if self.inferred < self.frames or self.config.tiles else None
            counts, times = (skipping.age if skipping else self.rounds[0]).curve
            if self.video and len(counts) > group:  # Its first spans began behind the warm-up's.
                counts, times = counts[group:] - group, times[group:]
            rates = stats.block_rates(counts, times, group)
        return stats.interval(self.fps, rates)

    @property
    def stable(self) -> bool:
        """Whether the interval lies within 5% of `fps`."""
        return self.fps is not None and stats.settled(self.fps, self.fps_interval)

    @cached_property
    def latency_ms(self) -> Percentiles:
        """From handing a request its input to having its output, in steady state."""
        if not self.rounds:
            return Percentiles(*map(self.reported.get, ("p50", "p90", "p99")))
        return Percentiles.of(self.rounds)

    @property
    def age_ms(self) -> Percentiles | None:
        """For a video: from when a frame was due, or began to be decoded, to being done with it."""
        return Percentiles.of([self.video.age]) if self.video else None

    @property
    def first_inference_ms(self) -> float | None:
        if self.origin != "perfkit":
            return self.reported.get("first_inference_ms")
        first = (self.video and self.video.warm_up) or next(iter(self.rounds), None)
        return float(first.durations_ms[0]) if first and len(first.lane) else None

    @property
    def dropped(self) -> int:
        """The frames of live sources that were received and never finished."""
        return self.video.dropped if self.video else 0

    @property
    def inferred(self) -> int:
        """The frames that the model saw. With a stride, that is fewer than `frames`."""
        return self.frames if not self.video or self.video.inferred is None else self.video.inferred

    @property
    def tracks(self) -> int | None:
        """With `track`, the number of tracks. An object that was hidden for long has several."""
        return self.video.tracks if self.video else None

    @property
    def sources(self) -> list[SourceFigures]:
        """For a video: each source's frames, drops, FPS, age, gaps and error."""
        return self.video.by_source() if self.video else []

    @property
    def warmup_s(self) -> float | None:
        """The time between the first inference and steady state."""
        if not self.rounds or self.rounds[0].warmup < 2 or self.video:
            return None
        first = self.rounds[0]
        return float(first.end_ns[: first.warmup].max() - first.end_ns[0]) / 1e9

    @property
    def from_cache(self) -> bool | None:
        return self.obtained.from_cache

    @property
    def execution_devices(self) -> tuple[str, ...]:
        return self.obtained.execution_devices

    @property
    def stages(self) -> Mapping[str, Mapping[str, float | None]]:
        """For a video: each stage's `mean_ms` a frame, `p50_ms`, `p99_ms` and `total_s`."""
        figures = {}
        for name, samples in self.video.stages.items() if self.video else ():
            spread = Percentiles.of([samples])
            total = samples.busy_s
            model = {"infer": self, THEN + "infer": self.then}.get(name)
            if model and model.obtained.batch > 1 and len(samples.lane):
                # The frames of a batch share one span, and a batch may have started unfilled.
                total *= len(set(samples.start_ns.tolist())) / len(samples.lane)
            figures[name] = {
                "mean_ms": 1e3 * total / max(self.frames, 1),
                "p50_ms": spread.p50,
                "p99_ms": spread.p99,
                "total_s": total,
            }
        return MappingProxyType(figures)

    @property
    def trace(self) -> Trace:
        """Each frame's stages. Other than for a video, there is only the stage `infer`."""
        spans: list[Span] = []
        for name, samples in run_tables.stage_samples(self).items():
            frames = self.video.frames_of(name) if self.video else range(len(samples.lane))
            times = zip(frames, samples.start_ns.tolist(), samples.end_ns.tolist(), strict=True)
            spans += [(frame, name, start / 1e9, end / 1e9) for frame, start, end in times]
        return of_spans(spans)

    def _joined(self, later: "Run") -> "Run":
        """This run with a later one's rounds added. Of two video runs, the later is kept."""
        if self.video:
            return later
        notes = tuple(dict.fromkeys(self.notes + later.notes))
        contention = Contention.mean([self.contention, later.contention])
        rounds = self.rounds + later.rounds
        return dataclasses.replace(self, rounds=rounds, notes=notes, contention=contention)

    def summary(self) -> dict[str, Any]:
        """The figures as plain data, as `--json` prints them."""
        return metrics.summary(self)

    def _tables(self) -> list[Table]:
        return run_tables.run_tables(self)

    @property
    def _heading(self) -> str:
        return f"{self.name} on {self.video.name}" if self.video else self.name

    @property
    def _verdict(self) -> str:
        if not self.fps:
            return self.error or self.status
        words = f"{number(self.fps)} FPS{' end to end' if self.video else ''}"
        if self.video and self.config._skips_frames:
            words += f", with {self.inferred / self.frames:.0%} of the frames inferred"
        return words

    def _subjects(self) -> list["Run"]:
        return [self]

    @property
    def _players(self) -> list[Video]:
        sources = self.video.sources if self.video else ()
        return [Video(s.out, s.first_found or 0, self._heading) for s in sources if s.out]

    def _plots(self) -> list[Plot]:
        latency = "monitor" if self.readings else "latency"
        kinds = ("stages", "timeline", latency) if self.video else (latency, "distribution")
        steady = any(samples.count for samples in self.rounds)
        plots = [Plot(partial(self.plot, kind)) for kind in kinds if steady]
        return [*plots, Plot(self.profile.plot)] if self.profile and not self.fps else plots

    def _layout(self, tables: list[Table], plots: list[Plot]) -> list[Block]:
        players = self._players[:MAX_PLAYERS]
        return [*players, tables[0], *plots[:1], Fold("Details", [*tables[1:], *plots[1:]])]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each raw sample, warm-up included and marked."""
        return run_tables.samples_frame(self)

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the run.

        Args:
            kind: `latency`, `distribution`, `timeline`, `monitor` or, for a video, `stages`.
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from perfkit import plots

        return plots.draw_run(self, kind, ax)
