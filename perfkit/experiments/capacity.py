"""`capacity`: how many cameras a machine keeps up with, found by trying."""

import contextlib
import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from perfkit.bench.workload import settled_on
from perfkit.config import Config, check_count, check_number, check_seconds
from perfkit.engine import storage
from perfkit.engine.decoder import Decoder
from perfkit.engine.errors import ConfigError, PerfkitError
from perfkit.engine.frame import Frame
from perfkit.engine.pipeline import MAX_SOURCES
from perfkit.engine.sources import STILLS_RATE, Source
from perfkit.engine.tables import Table, number, plural
from perfkit.experiments.interleave import TIMEOUT_S
from perfkit.footage import SAMPLE_VIDEO, frames_from
from perfkit.ipython import stoppable
from perfkit.models.catalog import DETECTOR
from perfkit.models.load import ModelLike, load_with_config
from perfkit.models.trial import OWN_FRAMES
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results import metrics
from perfkit.results.contention import BUSY, contention_margin
from perfkit.results.in_words import Facts
from perfkit.results.page import Plot, Saveable, UntilCtrlC
from perfkit.results.run import Run
from perfkit.results.run_tables import machine_table
from perfkit.results.runs import Runs
from perfkit.settings import Settings, lists_settings
from perfkit.video.run_video import run_video
from perfkit.worker import Worker, status_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from perfkit.experiments.tune.tuning import Tuning


@dataclass(frozen=True)
class Trial:
    """One trial of some cameras. `age_ms` is the p99 age, or the oldest of under 100 results."""

    cameras: int
    age_ms: float | None
    drop_rate: float | None
    passed: bool
    run: Run

    @classmethod
    def of(cls, run: Run, max_age_ms: float, max_drop_rate: float) -> "Trial":
        assert run.video and run.age_ms
        age_ms = run.age_ms.p99 or float(run.video.age.durations_ms.max())
        dropped = run.dropped / (run.inferred + run.dropped)  # Skipped frames must not dilute it.
        whole = not any(source.error for source in run.video.sources)
        passed = whole and age_ms <= max_age_ms and dropped <= max_drop_rate
        return cls(len(run.video.sources), age_ms, dropped, passed, run)


@dataclass(frozen=True, repr=False)
class Capacity(Saveable):
    """How many cameras fit, as `capacity` returns it.

    Attributes:
        cameras: The answer.
        verdict: The answer in words.
        fits: With `cameras=`, whether that many fit.
        fps: Each camera's frame rate.
        trials: Every trial in order, with its `cameras`, `age_ms`, `drop_rate` and `passed`.
        runs: The run of each trial.
        status: `ok` or `interrupted`.

    Example:
        >>> pk.capacity("model.xml", "video.mp4", fps=5, max_cameras=1, seconds=0.2).fps
        5.0
    """

    model: str
    video: str
    fps: float
    max_age_ms: float
    max_drop_rate: float
    max_cameras: int
    trials: tuple[Trial, ...]
    status: str = "ok"
    asked: int | None = None

    _heading = "How many cameras"
    _if_stopped = "Stopped early, so the answer was not tried a second time."

    @property
    def fits(self) -> bool | None:
        """Whether the cameras that were asked about fit. It is `None` if that was not settled."""
        settled = self.asked and self.status == "ok" and not self.busy
        return self.cameras == self.asked if settled else None

    @property
    def cameras(self) -> int:
        """The most that passed, below the fewest that ever failed."""
        failed = min((t.cameras for t in self.trials if not t.passed), default=self.max_cameras + 1)
        return max((t.cameras for t in self.trials if t.cameras < failed), default=0)

    @property
    def runs(self) -> Runs:
        return Runs(trial.run for trial in self.trials)

    @property
    def busy(self) -> str:
        """The evidence that other programs, and not the cameras, may have set the limit."""
        failed = [t.run for t in self.trials if t.cameras == self.cameras + 1 and not t.passed]
        if not failed or not all(run.contention for run in failed):
            return ""
        taken = min(run.contention.others or 0 for run in failed if run.contention)
        if taken >= BUSY:
            return f"other programs took {taken:.0%} of the cores"
        # The reference is a glimpse of a millisecond, so one that also came with a pass is noise.
        margins = (contention_margin(failed, [t.run]) for t in self.trials if t.passed)
        factor, evidence = min(margins, default=(1.0, ""))
        return evidence if factor > 1.3 else ""

    @property
    def verdict(self) -> str:
        count, each = self.cameras, f"at {self.fps:.4g} FPS"
        if self.busy:
            least = f"at least {plural(count, 'camera')}" if count else "no camera kept up"
            return f"Inconclusive, since the machine was busy: {least} {each}"
        if self.fits is not None:
            asked = f"{plural(self.asked or 0, 'camera')} {each}"
            if self.fits:
                return f"Yes, it keeps up with {asked}"
            return f"No, it keeps up with {count} of {asked}"
        if not count:
            return f"Not even one camera {each}" if self.trials else "Nothing was tried"
        open_ended = self.status != "ok" or count == self.max_cameras
        return f"{'At least ' if open_ended else ''}{plural(count, 'camera')} {each}"

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        trials = [
            {name: value for name, value in vars(trial).items() if name != "run"}
            | {"fps": trial.run.fps}
            for trial in self.trials
        ]
        return {
            "cameras": self.cameras,
            "fits": self.fits,
            "verdict": self.verdict,
            "inconclusive": bool(self.busy),
            **vars(self),
            "trials": trials,
        }

    def _tables(self) -> list[Table]:
        rows = []
        for trial in self.trials:
            speed = metrics.values(trial.run, metrics.SPEED)
            rows.append(
                (trial.cameras, *speed, trial.age_ms, _share(trial.drop_rate), trial.passed)
            )
        header = ("Cameras", *metrics.headings(metrics.SPEED), "Age p99 ms", "Dropped", "Passed")
        notes = [
            f"A trial passes with a p99 age within {self.max_age_ms:g} ms (the oldest, if it had "
            f"under 100 results), and {100 * self.max_drop_rate:g}% or less dropped. Decoding is "
            "included; the network, drawing and recording are not. FPS is of all cameras together, "
            "and p50 is of an inference."
        ]
        notes += dict.fromkeys(note for trial in self.trials for note in trial.run.notes)
        notes += dict.fromkeys(s.error for t in self.trials for s in t.run.sources if s.error)
        notes += [f"With {t.cameras}: {t.run.error}" for t in self.trials if t.run.error]
        if self.busy:
            notes.append(
                f"While {self.cameras + 1} failed, {self.busy}. Try again on a quiet machine."
            )
        notes += self._stop_notes
        if self.status == "ok" and not self.cameras:
            latency = number(self.trials[0].run.latency_ms.p50, "ms")
            notes.append(
                f"An inference takes {latency}. Try a lower fps, the LATENCY hint, or tune."
            )
        title = f"{self.verdict}: {self.model} on {self.video}"
        machine = [machine_table(t.run, folded=True, settings=False) for t in self.trials[:1]]
        return [Table(title, rows, header, notes), *machine]

    def _subjects(self) -> list[Run]:
        return [trial.run for trial in self.trials[:1]]

    def _facts(self) -> Facts:
        limits = (
            f"answers within {self.max_age_ms:g} ms, and {self.max_drop_rate:.1%} dropped at most"
        )
        return super()._facts() | {"Video": self.video, "Limits": limits}

    def _plots(self) -> list[Plot]:
        return [Plot(self.plot)] if self.trials else []

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the age of results, and the drops, against the number of cameras.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from matplotlib.ticker import MaxNLocator

        from perfkit.plots import style

        measured = (trial for trial in self.trials if trial.age_ms is not None)
        trials = sorted(measured, key=lambda trial: trial.cameras)
        if not trials:
            raise ConfigError("No trial had finished, so there is nothing to plot.")
        ax = style.axes(ax, self.verdict, "", "p99 age (ms)", height=4.6)
        (below,) = style.panels_under(ax, ["dropped (%)"], "cameras", share=1.4)
        counts = np.array([trial.cameras for trial in trials])
        passed = np.array([trial.passed for trial in trials])
        panels = (
            (ax, np.array([trial.age_ms for trial in trials]), self.max_age_ms),
            (
                below,
                100 * np.array([trial.drop_rate for trial in trials]),
                100 * self.max_drop_rate,
            ),
        )
        for panel, values, limit in panels:
            panel.plot(counts, values, color=style.MUTED, linewidth=1)
            points: dict[str, Any] = {"zorder": 3, "clip_on": False}
            handles: list[Any] = [
                panel.scatter(counts[passed], values[passed], 36, style.BLUE, **points),
                panel.scatter(
                    counts[~passed], values[~passed], 50, style.RED, marker="X", **points
                ),
                panel.axhline(limit, color=style.INK, linewidth=1, linestyle="--"),
            ]
            for trial, y in zip(trials, values, strict=True):
                text = (
                    f"{plural(trial.cameras, 'camera')}: {'passed' if trial.passed else 'failed'}\n"
                    f"Age p99: {number(trial.age_ms, 'ms')}\nDropped: {_share(trial.drop_rate)}"
                )
                style.hover(panel, text, (trial.cameras, trial.cameras), (y, y))
            panel.set_ylim(0, 1.15 * max(values.max(), limit) or 1)
        below.set_xlim(0, counts.max() * 1.04 + 0.1)
        below.xaxis.set_major_locator(MaxNLocator(integer=True))
        style.legend(below, handles, ["passed", "failed", "the limit"])
        return ax


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"


@stoppable
@lists_settings
def capacity(
    model: "ModelLike | Tuning" = DETECTOR,
    video: storage.PathLike = SAMPLE_VIDEO,
    *,
    cameras: int | None = None,
    fps: float | None = None,
    max_age_ms: float = 200,
    max_drop_rate: float = 0.01,
    max_cameras: int = 128,
    seconds: float = 5,
    batch_wait_ms: float | None = None,
    config: Config | None = None,
    progress: bool | Listener = False,
    **settings: Unpack[Settings],
) -> Capacity:
    """Find how many cameras this machine keeps up with.

    Each trial replays some copies of the video as cameras, through one compiled model. Ctrl-C
    returns what had finished.

    Args:
        model: Anything that `load_model` takes, or a `Tuning`, which brings its settings.
        video: A recording from such a camera.
        cameras: Ask whether this many fit. The answer is in `fits`.
        fps: Each camera's frame rate. By default the video's own.
        max_age_ms: A trial fails if the p99 age of its results is higher.
        max_drop_rate: A trial fails if it drops a larger share of its frames.
        max_cameras: The most to try.
        seconds: The length of each trial.
        batch_wait_ms: How long a batch waits to be filled.
        config: Settings as one `Config`. Keywords override it.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `Capacity`, with the answer in `cameras`.

    Example:
        >>> fits = pk.capacity("model.xml", "video.mp4", max_cameras=2, seconds=0.3)
        >>> fits.trials[0].cameras
        1
    """
    check_number("fps", fps, "of frames a second ")
    check_number("batch_wait_ms", batch_wait_ms, zero=True)
    limit_ms = check_number("max_age_ms", max_age_ms) or 200
    length = check_seconds("seconds", seconds) or 5
    wanted = check_count("cameras", cameras, MAX_SOURCES)
    most = wanted or check_count("max_cameras", max_cameras, MAX_SOURCES) or 128
    if hasattr(model, "best"):
        tuned: Any = model
        model, config = tuned.model, config or tuned.best
    share = check_number("max_drop_rate", max_drop_rate, zero=True) or 0.0
    if share >= 1:
        raise ConfigError(
            f"max_drop_rate is {max_drop_rate}; expected a share, such as 0.01 for 1%."
        )
    with Source(video) as source:
        if source.endless or not source.files:
            raise ConfigError(
                "capacity replays its video many times. Pass the path of a recording."
            )
        first = next(source.frames())
        rate = float(fps or (source.decoder.rate if source.decoder else STILLS_RATE))
    loaded, asked = load_with_config(model, config, settings)
    size = first._size(asked.region)
    options: dict[str, Any] = {"config": asked, "batch_wait_ms": batch_wait_ms}
    options |= {"live": True, "model_only": False, "timeout": TIMEOUT_S + length}
    trials: list[Trial] = []
    with Worker() as worker, progress_listener(progress) as on_progress:

        def own_frames() -> list[Frame]:
            return [frame._in_region(asked.region) for frame in frames_from(video, OWN_FRAMES)]

        loaded = settled_on(loaded, asked, size, own_frames, video, on_progress)

        def passes(count: int) -> bool:
            on_progress(Progress(f"Trying {plural(count, 'camera')}", len(trials)))
            rng, frames = random.Random(count), max(2, math.ceil(length * rate))
            # How much is inferred then depends on the scene, so each camera shows another part.
            starts = [(place + 0.5) / count if asked.adaptive else 0.0 for place in range(count)]
            replays = [Replay(source.name, video, rate, frames, rng.random(), at) for at in starts]
            try:
                run = worker.call(run_video, replays, loaded, **options)
            except PerfkitError as error:  # Such as running out of memory.
                if not trials:
                    raise
                failed = Run(loaded.name, asked, status=status_of(error), error=str(error))
                trials.append(Trial(count, None, None, False, failed))
            else:
                trials.append(Trial.of(run, limit_ms, share))
            return trials[-1].passed

        with UntilCtrlC() as work:
            search(passes, most, wanted or 1)
    return Capacity(
        loaded._full_name,
        source.name,
        rate,
        limit_ms,
        share,
        most,
        tuple(trials),
        work.status,
        wanted,
    )


def search(passes: Callable[[int], bool], most: int, first: int = 1) -> None:
    """Double, then halve the difference. The answer must pass twice, since one pass may be luck."""
    good, bad = 0, most + 1
    while bad - good > 1:
        count = min(most, max(first, 2 * good)) if bad > most else (good + bad) // 2
        good, bad = (count, bad) if passes(count) else (good, count)
    while good and not passes(good):
        good -= 1
        while good and not passes(good):  # The outer test is then this count's second trial.
            good -= 1


@dataclass(frozen=True)
class Replay:
    """A video, over and over, that decodes for itself. Cameras are out of step by their `phase`."""

    name: str
    video: storage.PathLike
    fps: float
    frames: int
    phase: float
    start: float = 0.0  # As a share of the video.

    def __len__(self) -> int:
        return self.frames

    def __iter__(self) -> Iterator[Frame]:
        step = 1 / Fraction(self.fps)
        for index, frame in enumerate(itertools.islice(self._looped(), self.frames)):
            start = (index + Fraction(self.phase)) * step
            yield dataclasses.replace(frame, start=start, duration=step)

    def _looped(self) -> Iterator[Frame]:
        for start in itertools.chain([self.start], itertools.repeat(0.0)):
            with contextlib.closing(Source(self.video, live=True)) as source:
                if start and isinstance(source.decoder, Decoder):
                    source.decoder.seek(start)
                yield from source.frames()
