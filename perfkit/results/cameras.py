"""What `capacity` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit.results.contention import BUSY, handicap
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.views import machine_table
from perfkit.tables import Table, Tabular, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Trial:
    """`age_ms` is the p99 age, or the oldest seen if there are too few results for one."""

    cameras: int
    age_ms: float | None
    drop_rate: float | None
    passed: bool
    run: Run

    @classmethod
    def of(cls, run: Run, max_age_ms: float, max_drop_rate: float) -> "Trial":
        assert run.video and run.age_ms
        age_ms = run.age_ms.p99 or float(run.video.age.durations_ms.max())
        dropped = run.dropped / (run.frames + run.dropped)
        whole = not any(source.error for source in run.video.sources)
        passed = whole and age_ms <= max_age_ms and dropped <= max_drop_rate
        return cls(len(run.video.sources), age_ms, dropped, passed, run)


@dataclass(frozen=True, repr=False)
class Capacity(Tabular):
    """`cameras` is the answer. `trials` holds every try, in order."""

    model: str
    video: str
    fps: float
    max_age_ms: float
    max_drop_rate: float
    max_cameras: int
    trials: tuple[Trial, ...]
    status: str = "ok"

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
        if (taken := min(run.contention.others or 0 for run in failed if run.contention)) >= BUSY:
            return f"other programs took {taken:.0%} of the cores"
        factor, evidence = handicap(failed, [t.run for t in self.trials if t.passed])
        return evidence if factor > 1.3 else ""

    @property
    def verdict(self) -> str:
        count, each = self.cameras, f"at {self.fps:.4g} FPS"
        if self.busy:
            least = f"at least {count} camera{'s' * (count > 1)}" if count else "no camera kept up"
            return f"Inconclusive, since the machine was busy: {least} {each}"
        if not count:
            return f"Not even one camera {each}" if self.trials else "Nothing was tried"
        open_ended = self.status != "ok" or count == self.max_cameras
        return f"{'At least ' * open_ended}{count} camera{'s' * (count > 1)} {each}"

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        trials = [
            {name: value for name, value in vars(trial).items() if name != "run"}
            | {"fps": trial.run.fps}
            for trial in self.trials
        ]
        return {
            "cameras": self.cameras,
            "verdict": self.verdict,
            "inconclusive": bool(self.busy),
            **vars(self),
            "trials": trials,
        }

    def _tables(self) -> list[Table]:
        rows = [
            (t.cameras, t.run.fps, t.run.latency_ms.p50, t.age_ms, _share(t.drop_rate), t.passed)
            for t in self.trials
        ]
        header = ("Cameras", "FPS in all", "Inference p50 ms", "Age p99 ms", "Dropped", "Passed")
        notes = [
            f"A trial passes with a p99 age within {self.max_age_ms:g} ms (the oldest, if it had "
            f"under 100 results), and {100 * self.max_drop_rate:g}% or less dropped. Decoding is "
            "included; the network, drawing and recording are not."
        ]
        notes += dict.fromkeys(note for trial in self.trials for note in trial.run.notes)
        notes += dict.fromkeys(s.error for t in self.trials for s in t.run.sources if s.error)
        notes += [f"With {t.cameras}: {t.run.error}" for t in self.trials if t.run.error]
        if self.busy:
            notes.append(
                f"While {self.cameras + 1} failed, {self.busy}. Try again on a quiet machine."
            )
        if self.status != "ok":
            notes.append("Stopped early, so the answer was not tried a second time.")
        elif not self.cameras:
            latency = number(self.trials[0].run.latency_ms.p50, "ms")
            notes.append(
                f"An inference takes {latency}. Try a lower fps, the LATENCY hint, or tune."
            )
        title = f"{self.verdict}: {self.model} on {self.video}"
        machine = [machine_table(t.run, folded=True, settings=False) for t in self.trials[:1]]
        return [Table(title, rows, header, notes), *machine]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw age, and under it the drops, against the number of cameras."""
        from perfkit import plots

        return plots.cameras(self, ax)


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"
