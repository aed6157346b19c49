"""`Tuning`: what `tune` returns, with its verdict in words."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, PerfkitError, warn
from perfkit.engine.storage import PathLike
from perfkit.engine.tables import Table, cell, plural
from perfkit.experiments.tune import evaluator
from perfkit.experiments.tune.metric import Value, in_words
from perfkit.experiments.tune.search import LAYOUT, label_of
from perfkit.models.model import Model
from perfkit.program.export import export
from perfkit.program.user_code import copied
from perfkit.results import metrics
from perfkit.results.in_words import settings
from perfkit.results.page import Block, Code, Fold, Plot, Saveable
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.stats import Interval, Ratio
from perfkit.tasks.agreement import Agreement

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Point:
    """A candidate's estimated FPS, its strict agreement, and the share of frames that it infers.

    The last two are the search's guesses, unless it was `checked`.
    """

    config: Config
    fps: float
    agreement: float
    inferred: float
    checked: bool = False


@dataclass(frozen=True)
class Approximation:
    """What `approximate=True` found, beside the winner."""

    curve: tuple[Point, ...]
    levers: tuple[tuple[str, float], ...]  # Each step's FPS over that of the step before.
    missed: tuple[str, ...]
    objects: int
    inferred: float
    as_a_camera: float | None

    def with_fixed_stride(self, best: Config) -> Config:
        """The same with the longest fixed stride that is within a point of its agreement."""
        fixed = best.replace(stride=None, adaptive=False)
        least = next((p.agreement for p in self.curve if p.config == best), 1.0) - 0.01
        own = (p for p in self.curve if p.config.replace(stride=None) == fixed)
        strides = [p.config.stride or 1 for p in own if p.agreement >= least]
        return fixed.replace(stride=max(strides, default=None))

    def summary(self) -> dict[str, Any]:
        curve = [{**vars(point), "config": point.config.to_dict()} for point in self.curve]
        return {**vars(self), "curve": curve, "levers": dict(self.levers)}


@dataclass(frozen=True, repr=False)
class Tuning(Saveable):
    """The fastest configuration, as `tune` returns it.

    Attributes:
        verdict: The answer in words.
        best: The config to use.
        model: The model to use it with.
        speedup: Against the plain hint, measured afresh. It is 1 if the default is to be kept.
        interval: The speed-up's 95% interval.
        agreement: With f32's predictions. Its `at_least` is what is promised for the whole video.
        metric: What your metric gives with the winner, and what with f32 on every frame.
        runs: The candidates that were measured.
        approximation: With `approximate=True`: the `curve` of FPS against agreement, what the
            `levers` gave, the objects `missed`, the share `inferred`, and agreement `as_a_camera`.
        untried: The others, each with the reason.
        seconds: The time spent on measuring, compiling, quantising and checking.
        status: `ok`, `interrupted`, or `failed` if no candidate agreed with f32 and kept to the
            latency limit. `best` and `model` then give f32's answers, and are no recommendation.

    Example:
        >>> tuned = pk.tune("model.xml", "video.mp4", precision="f32", budget=0.2, progress=False)
        >>> "compile_model" in tuned.code()
        True
    """

    goal: str
    verdict: str
    best: Config
    model: Model
    speedup: float
    interval: Interval | None
    agreement: Agreement | None
    runs: Runs
    outcomes: tuple[tuple[Agreement | None, str], ...]  # One for each of `runs`.
    untried: tuple[tuple[Config, str], ...]
    seconds: Mapping[str, float]
    status: str
    notes: tuple[str, ...]
    tails_ms: tuple[float | None, ...] = ()  # For each of `runs`: what `max_latency_ms` limits.
    approximation: Approximation | None = None
    metric: tuple[Value, Value] | None = None
    _function: Callable[..., Any] | None = field(default=None, compare=False)  # Of the metric.
    _by_accuracy: bool = False  # Then `agreement` is a figure on labelled data.
    _too_small: str = ""  # That a larger input finds far more.

    _heading = "The fastest configuration"

    @property
    def winner(self) -> Run | None:
        """The run of `best`, or `None` if no candidate counts."""
        runs = (run for run in self.runs if run.config == self.best and self.status != "failed")
        return next(runs, None)

    @property
    def _verdict(self) -> str:
        if self.status != "ok" or not self.winner:
            return self.verdict
        what = "as quick as the default" if self.goal == "latency" else "the default's FPS"
        said = [f"These settings gave {Ratio(self.speedup, self.interval).times(what)}."]
        if self.speedup == 1:
            why = "No others were surely faster."
            if "too little to judge" in self.verdict:
                why = "The video shows too little to judge cheaper ones by."
            elif "for now" in self.verdict:
                why = "The budget was too short to confirm faster ones."
            said = [f"Keep these settings. {why}"]
        if self._skips_unchecked:
            said.append("What skipping frames costs was not checked.")
        elif self.agreement and self._by_accuracy:
            said.append(f"Accuracy: {self.agreement}.")
        elif self.agreement and self.agreement.at_least != 1:
            said.append(f"Agreement with full precision on every frame: {self.agreement.in_brief}.")
        if self.approximation and self.approximation.missed:
            found = self.approximation
            said.append(f"Of {plural(found.objects, 'object')}, {len(found.missed)} went unseen.")
        if self.metric:
            ours, theirs = map(in_words, self.metric)
            said.append(f"Your metric gives {ours}, and on every frame in f32, {theirs}.")
        return " ".join(filter(None, [*said, self._proves_nothing, self._too_small]))

    @property
    def _skips_unchecked(self) -> bool:
        return self.best._reuses_results and not (self.approximation or self.metric)

    @property
    def _proves_nothing(self) -> str:
        exact = self.metric[1] if self.metric else 1
        if any(exact.values()) if isinstance(exact, dict) else exact:
            return ""
        return "A metric of 0 protects little, since finding nothing gives that too."

    def code(self) -> str:
        """A program that runs the winner's first model with OpenVINO. Its file is never trimmed."""
        if not self.winner:
            raise PerfkitError(f"There is no winner to write code for. {self.verdict}")
        return Workload.of(evaluator.kept(self.model), self.best).code(self.winner)

    def export(self, out: PathLike, overwrite: bool = False) -> Path:
        """Write the winner as a program that needs no perfkit, as `export` does.

        If it was tuned on a metric, the program prints that.

        Args:
            out: The folder to write.
            overwrite: Replace the program's files if they exist.

        Returns:
            The folder.
        """
        if not self.winner:
            raise PerfkitError(f"There is no winner to export. {self.verdict}")
        metric = self._function
        try:
            if metric:
                copied(metric)
        except ConfigError as error:
            metric = None
            warn(f"The program is written without your metric. {error}")
        return export(self.model, out, overwrite=overwrite, config=self.best, metric=metric)

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        rows = zip(self.runs, self.outcomes, strict=True)
        return {
            "goal": self.goal,
            "status": self.status,
            "verdict": self.verdict,
            "best": self.best.to_dict() if self.winner else None,
            "model": str(self.model.path) if self.winner else None,
            "then": str(self.model.then.path) if self.winner and self.model.then else None,
            "speedup": self.speedup,
            "interval": self.interval,
            "agreement": self.agreement and self.agreement.value,
            "agreement_detail": self.agreement and dataclasses.asdict(self.agreement),
            "agreement_at_least": self.agreement and self.agreement.at_least,
            "metric": self.metric,
            "trials": [
                {"config": run.config.to_dict(), **run.summary(), "outcome": outcome}
                | {"agreement": agreement and agreement.value}
                for run, (agreement, outcome) in rows
            ],
            "untried": [{"config": c.to_dict(), "reason": reason} for c, reason in self.untried],
            "seconds": dict(self.seconds),
            "notes": self.notes,
            **(self.approximation.summary() if self.approximation else {}),
        }

    def _tables(self) -> list[Table]:
        spent = ", ".join(f"{name} {value:.0f} s" for name, value in self.seconds.items())
        facts: list[tuple[str, Any]] = [("Answer", self.verdict)]
        if self.winner:
            unchecked = "not checked" if self.status == "interrupted" else "it is f32"
            facts += [("Best", settings(self.best)), ("Model", self.model.path.name)]
            facts += [("Then", self.model.then.path.name)] if self.model.then else []
            agreed = self.agreement.in_brief if self.agreement else unchecked
            agreed += ", if no frame is skipped" if self._skips_unchecked else ""
            facts.append(("Agreement with f32", agreed))
        if self.metric:
            ours, theirs = map(in_words, self.metric)
            facts.append(("Your metric", f"{ours}; with f32 on every frame, {theirs}"))
        if (found := self.approximation) and self.winner:
            facts.append(("Inferred", f"{found.inferred:.0%} of the frames"))
            gains = [f"{name} {gain:.2f}×" for name, gain in found.levers]
            facts.append(("Each step gave", cell(gains) or None))
            none = f"nothing of what f32 finds, which is {plural(found.objects, 'object')}"
            if found.objects:
                facts.append(("Missed altogether", "; ".join(found.missed[:8]) or none))
        facts.append(("Time", spent))
        rows = [
            (n + 1, label_of(run.config), *_speed(run), tail, *outcome)
            for n, (run, tail, outcome) in enumerate(
                zip(self.runs, self.tails_ms, self.outcomes, strict=True)
            )
        ]
        speed = metrics.headings(metrics.SPEED)
        header = ("#", "Candidate", *speed, "Tail ms", "Agreement", "Outcome")
        tail = "The tail is the p99 latency, or the slowest call where there were under 100."
        drift = "Rows were measured at different times. Only the outcomes compare like with like."
        notes = [*self.notes, *self._stop_notes]
        if evaluator.may_be_trimmed(self.model):
            notes.append(evaluator.TRIMMED)
        tables = [
            Table(f"Tuning {self.model._full_name} for {self.goal}", facts, notes=notes),
            Table("Measured", rows, header, [drift, tail]),
        ]
        left = [(label_of(config), reason) for config, reason in self.untried]
        return tables + ([Table("Not measured", left, ("Candidate", "Why"))] if left else [])

    def _measured_by(self) -> list[Run]:
        return [self.winner or self.runs[0]]

    def _layout(self, tables: list[Table], plots: list[Plot]) -> list[Block]:
        has_code = self.winner and not self.model.then  # For a pair, it takes `export`.
        code = [Fold("Plain code", [Code(self.code())])] if has_code else []
        return [tables[0], *plots, Fold("The candidates", tables[1:]), *code]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each candidate that was measured."""
        agreements: list[Any] = [found and found.value for found, _ in self.outcomes]
        outcomes = [outcome for _, outcome in self.outcomes]
        return self.runs.to_frame().assign(agreement=agreements, outcome=outcomes)

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the candidates.

        Args:
            kind: `tradeoff` (the default), `fps` or `distribution`. With `approximate=True`, the
                default is `agreement` against FPS.
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        if self.approximation and kind in (None, "agreement"):
            return _plot_curve(self.approximation, self.best, ax)
        timed = any(run.latency_ms.p50 for run in self.runs)
        if not (self.winner and timed and kind in (None, "tradeoff")):
            return self.runs.plot(kind or ("tradeoff" if timed else "fps"), ax)
        from perfkit.plots.runs import tradeoff

        chosen = [run.config for run in self.runs].index(self.best)
        title = "The ring was chosen. Points differ by the machine's drift too"
        return tradeoff(self.runs, ax, [chosen], title)


def _speed(run: Run) -> list[Any]:
    """A candidate that was only checked has none."""
    return [value if run.rounds else None for value in metrics.values(run, metrics.SPEED)]


def _plot_curve(found: Approximation, best: Config, ax: "Axes | None") -> "Axes":
    """One line for each precision and size, along which the stride grows."""
    from perfkit.plots import style

    title = "Numbers are strides. Crosses were checked; the ring was chosen"
    ax = style.axes(ax, title, "frames a second (estimated)", "agreement (%, estimated)", 4.6)
    lines: dict[Config, list[Point]] = {}
    for point in found.curve:
        lines.setdefault(point.config.replace(stride=None), []).append(point)
    variants = list(dict.fromkeys(config.replace(adaptive=False) for config in lines))
    handles: list[Any] = []
    for config, points in lines.items():
        color = style.COLORS[variants.index(config.replace(adaptive=False)) % len(style.COLORS)]
        x, y = [p.fps for p in points], [100 * p.agreement for p in points]
        handles += ax.plot(x, y, "o-" if config.adaptive else "s:", color=color, ms=4)
        for point, at, up in zip(points, x, y, strict=True):
            text = f"{label_of(point.config)}\n{point.inferred:.0%} inferred, {up:.1f}% agreement"
            style.hover(ax, text, (at, at), (up, up))
            if point.checked:
                ax.scatter(at, up, 60, color, marker="x", zorder=3)
            if point.config == best:
                ax.scatter(at, up, 220, "none", edgecolors=style.INK, linewidths=1.5, zorder=4)
    ax.set(xlim=(0, None), ylim=(max(ax.get_ylim()[0], 70), 100.8))
    # A number on every point would hide the lines. Hovering gives the rest.
    own_line = lines.get(best.replace(stride=None), [])
    named = [p for p in found.curve if (p.checked or p in own_line) and p.agreement >= 0.7]
    style.label_points(ax, [(str(p.config.stride or 1), p.fps, 100 * p.agreement) for p in named])
    names = [label_of(config.replace(**dict.fromkeys(LAYOUT))) or "as it is" for config in lines]
    style.legend(ax, handles, names, 3)
    return ax
