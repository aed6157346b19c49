"""What `tune` returns."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit import runtimes, stats
from perfkit.bench.opening import pixel_inputs
from perfkit.config import Config
from perfkit.errors import PerfkitError
from perfkit.models.model import Model
from perfkit.results.predictions import Agreement
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.tables import Table, Tabular, cell, interval_note, number
from perfkit.tuning.space import SEARCHED

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from perfkit.tuning.search import Search


@dataclass(frozen=True, repr=False)
class Tuning(Tabular):
    """`best` is the config to use and `model` the model to use it with.

    `speedup` and its 95% `interval` come from a fresh measurement against the plain hint; they
    are 1 and `None` if the answer is to keep the default. `agreement` is `None` for f32 itself.

    `status` is `failed` if no candidate agreed with f32 and kept to the latency limit. `best` and
    `model` then still give f32's answers, and are no recommendation.
    """

    goal: str
    verdict: str
    best: Config
    model: Model
    speedup: float
    interval: stats.Interval | None
    agreement: Agreement | None
    runs: Runs
    outcomes: tuple[tuple[Agreement | None, str], ...]  # One for each of `runs`.
    untried: tuple[tuple[Config, str], ...]
    seconds: Mapping[str, float]
    status: str
    notes: tuple[str, ...]
    tails_ms: tuple[float, ...] = ()  # One for each of `runs`: what `max_latency_ms` limits.

    @classmethod
    def of(cls, search: "Search", model: Model, seconds: Mapping[str, float]) -> "Tuning":
        winner, default = search.winner, search.default
        _, ratio, bounds = (
            search.final if search.final and winner is not default else (0, 1.0, None)
        )
        if default.eligible:
            default.outcome = "the default"
        counts = winner.eligible and search.track.within_limit(winner)
        if counts:
            winner.outcome = "the default, kept" if winner is default else "the winner"
        status = "interrupted" if search.interrupted else "ok" if counts else "failed"
        reference = Config(winner.config.runtime, "CPU", precision="f32", shape=winner.config.shape)
        measured = [trial for trial in search.trials if trial.run]
        why = "stopped first" if search.interrupted else "no time left in the budget"
        notes = [*search.notes, *model.notes]
        if checked := next((t.agreement for t in search.trials if t.agreement), None):
            least = f"{search.threshold:.0%}" if search.threshold <= 1 else f"{search.threshold} dB"
            notes.append(
                f"Agreement is by {checked.measure}, against f32, on {checked.frames} inputs that "
                f"were not used to calibrate; {least} was required"
                f"{' of the figure in brackets' * (checked.strict is not None)}. "
                "It is not accuracy."
            )
        return cls(
            goal=search.goal,
            verdict=_verdict(search),
            best=winner.config if winner.eligible else reference,
            model=model,
            speedup=ratio,
            interval=bounds,
            agreement=winner.agreement if winner.eligible else None,
            runs=Runs(dataclasses.replace(t.run, config=t.config) for t in measured if t.run),
            outcomes=tuple((trial.agreement, trial.outcome) for trial in measured),
            untried=tuple(
                (
                    t.config,
                    (t.outcome or why) + (f": {t.agreement}" if t.outcome and t.agreement else ""),
                )
                for t in search.trials
                if not t.run
            ),
            seconds=seconds,
            status=status,
            tails_ms=tuple(trial.tail_ms for trial in measured),
            notes=tuple(notes),
        )

    @property
    def winner(self) -> Run | None:
        """The run of `best`, or `None` if no candidate counts."""
        runs = (run for run in self.runs if run.config == self.best and self.status != "failed")
        return next(runs, None)

    def code(self) -> str:
        """A program that runs the winner with OpenVINO alone."""
        if not (run := self.winner):
            raise PerfkitError(f"There is no winner to write code for. {self.verdict}")
        model = self.model.fixed(self.best)
        return runtimes.adapter(self.best.runtime).code(model, pixel_inputs(model), run)

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        rows = zip(self.runs, self.outcomes, strict=True)
        return {
            "goal": self.goal,
            "status": self.status,
            "verdict": self.verdict,
            "best": self.best.to_dict() if self.winner else None,
            "model": str(self.model.path) if self.winner else None,
            "speedup": self.speedup,
            "interval": self.interval,
            "agreement": self.agreement.value if self.agreement else self.winner and 1.0,
            "agreement_detail": self.agreement and dataclasses.asdict(self.agreement),
            "trials": [
                {"config": run.config.to_dict(), **run.summary(), "outcome": outcome}
                | {"agreement": agreement and agreement.value}
                for run, (agreement, outcome) in rows
            ],
            "untried": [{"config": c.to_dict(), "reason": reason} for c, reason in self.untried],
            "seconds": dict(self.seconds),
            "notes": self.notes,
        }

    def _tables(self) -> list[Table]:
        spent = ", ".join(f"{name} {value:.0f} s" for name, value in self.seconds.items())
        answer: list[tuple[str, Any]] = [("Answer", self.verdict)]
        if self.winner:
            answer += [("Best", self.best), ("Model", self.model.path.name)]
            answer.append(("Agreement with f32", self.agreement or "it is f32"))
        answer.append(("Time", spent))
        rows = [
            (_label(run.config), run.fps, run.latency_ms.p50, tail, *outcome)
            for run, tail, outcome in zip(self.runs, self.tails_ms, self.outcomes, strict=True)
        ]
        header = ("Candidate", "FPS", "p50 ms", "Tail ms", "Agreement", "Outcome")
        tail = "The tail is the p99 latency, or the slowest call where there were under 100."
        drift = "Rows were measured at different times. Only the outcomes compare like with like."
        tables = [
            Table(f"Tuning {self.model.name} for {self.goal}", answer, notes=self.notes),
            Table("Measured", rows, header, [drift, tail]),
        ]
        left = [(_label(config), reason) for config, reason in self.untried]
        return tables + [Table("Not measured", left, ("Candidate", "Why"))] * bool(left)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each candidate that was measured."""
        agreements: list[Any] = [found and found.value for found, _ in self.outcomes]
        outcomes = [outcome for _, outcome in self.outcomes]
        return self.runs.to_frame().assign(agreement=agreements, outcome=outcomes)

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the candidates: `tradeoff` (the default), `fps` or `distribution`."""
        timed = any(run.latency_ms.p50 for run in self.runs)
        ax = self.runs.plot(kind or ("tradeoff" if timed else "fps"), ax)
        if self.winner and timed and kind in (None, "tradeoff"):
            place = 1 + [run.config for run in self.runs].index(self.best)
            title = f"Number {place} was chosen. Points differ by the machine's drift too"
            ax.set_title(title, loc="left", fontsize=11, fontweight="bold")
        return ax


def _label(config: Config) -> str:
    words = {name: getattr(config, name) for name in SEARCHED if getattr(config, name)}
    return cell([v if isinstance(v, str) else f"{name} {v}" for name, v in words.items()])


def _verdict(search: "Search") -> str:
    winner, default, limit = search.winner, search.default, search.limit_ms
    if not winner.eligible:
        return f"No candidate counts, not even the default: it {default.outcome.rstrip('.')}."
    if limit and not search.track.within_limit(winner):
        return (
            f"Nothing stayed under {limit:g} ms. “{_label(winner.config)}” came to "
            f"{number(winner.tail_ms, 'ms')}; try a smaller model or shape."
        )
    if winner is default:
        return _why_the_default(search)
    measured = _final(search) or f"“{_label(winner.config)}” led, but its speed was not confirmed"
    if winner.agreement and winner.agreement.value is not None:
        measured += f". Agreement with f32: {winner.agreement}"
    if not default.eligible:
        return f"The default {default.outcome.rstrip('.')}. {measured}."
    if limit and not search.track.within_limit(default):
        return f"The default is over {limit:g} ms. Under that limit, {measured}."
    return f"{measured}."


def _final(search: "Search") -> str:
    if not search.final:
        return ""
    leader, ratio, bounds = search.final
    gain = "as quick as" if search.goal == "latency" else "the FPS of"
    span = interval_note(bounds)
    return f"“{_label(leader.config)}” gave {ratio:.2f}× {gain} the plain hint{span}"


def _why_the_default(search: "Search") -> str:
    leader, default = search.leader, search.default
    if search.interrupted:
        return "Keep the default for now: the search was stopped before anything was confirmed."
    if leader and leader is not default:
        name = f"“{_label(leader.config)}”"
        if not leader.eligible:
            return f"Keep the default: {name} led, but it {leader.outcome.rstrip('.')}."
        if not search.track.within_limit(leader):
            return f"Keep the default: {name} led, but came to {number(leader.tail_ms, 'ms')}."
        if not search.final:
            ratio = search.track.score(leader) / search.track.score(default)
            return (
                f"Keep the default for now: {name} led, at about {ratio:.2f}×, but the budget "
                "ended before that could be confirmed. Raise the budget."
            )
        if search.final[1] >= 1.1:
            return (
                f"Keep the default for now: the final was inconclusive. {_final(search)}. Raise "
                "the budget, or close other programs."
            )
    if left := sum(not trial.run and not trial.outcome for trial in search.trials):
        return (
            f"Keep the default for now: the budget ended with {left} of {len(search.trials)} "
            "candidates not measured. Raise the budget."
        )
    return f"Keep the default: nothing was surely better. {_final(search)}".rstrip(". ") + "."
