"""Racing: candidates are measured in shuffled rounds, and those that fall behind leave early."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.errors import MissingPackage, PerfkitError
from perfkit.engine.tables import number, plural
from perfkit.experiments.interleave import Candidate, interleave, time_spent
from perfkit.results.run import Run
from perfkit.tasks.agreement import Agreement

WORTH_IT = 1.02  # A gain smaller than this does not pay for a special configuration.
# After one and after two rounds, a candidate this far behind the leader is not worth a third.
HOPELESS = (0.5, 0.7)


class RuledOut(PerfkitError):
    """A candidate that works, but does not count. The message goes on from "It"."""


@dataclass(eq=False)
class Trial(Candidate):
    """A config as a candidate, with all that the search knows of it."""

    config: Config
    by_latency: bool
    agreement: Agreement | None = None
    outcome: str = ""
    eligible: bool = True
    cost_s: float = 0.0  # Of its latest round.
    scores: list[float] = field(default_factory=list)  # Of the current race; higher is better.
    latencies_ms: list[float] = field(default_factory=list)  # Of every round.

    def record(self, run: Run) -> None:
        super().record(run)
        self.cost_s, every = time_spent(run), run.rounds[0].durations_ms
        # A short video may be all warm-up. Its calls are then the only evidence there is.
        steady = every[run.rounds[0].warmup :] if run.rounds[0].count else every
        self.latencies_ms += steady.tolist()
        self.scores.append(1 / np.median(steady) if self.by_latency else run.fps or 0.0)

    def fail(self, error: PerfkitError) -> None:
        super().fail(error)
        is_reason = isinstance(error, MissingPackage | RuledOut)
        self.rule_out(str(error) if is_reason else f"failed: {error}")

    def rule_out(self, reason: str) -> None:
        self.eligible, self.outcome = False, reason

    @property
    def score(self) -> float:
        """How good it was over all its rounds. Higher is better."""
        assert self.run
        return 1 / float(np.median(self.latencies_ms)) if self.by_latency else self.run.fps or 0.0

    @property
    def tail_ms(self) -> float:
        """The p99 latency, or the slowest seen while there are too few samples for one."""
        return stats.percentile(np.array(self.latencies_ms), 99) or max(self.latencies_ms)


class Race:
    """Makes the trials, races them, and counts the measuring time against the budget."""

    def __init__(self, measure: Callable[[Config], Run], goal: str, limit_ms: float | None) -> None:
        self._measure, self._goal, self._limit_ms = measure, goal, limit_ms
        self.spent_s = 0.0

    def enter(self, config: Config, **known: Any) -> Trial:
        def measure() -> Run:
            run = self._measure(config)
            self.spent_s += time_spent(run)
            return run

        return Trial(measure, config, self._goal == "latency", **known)

    def within_limit(self, trial: Trial) -> bool:
        return self._limit_ms is None or trial.tail_ms <= self._limit_ms

    def run(
        self,
        trials: Sequence[Trial],
        rounds: int,
        until_s: Callable[[float], float],
        limited: bool = True,
    ) -> list[Trial]:
        """Those still in the race at the end, the best first. The first trial wins near-ties.

        No measurement starts that is expected to take the time spent past `until_s`. That is
        given the cost of the longest one, since the final may have to repeat it.
        """
        for trial in trials:  # The likeliest go first, in case the time runs out.
            trial.scores = []
            guess = trial.cost_s or trials[0].cost_s * math.sqrt(trial.config.batch or 1)
            if self.spent_s + guess <= until_s(guess):
                trial.measure_round()
        alive: list[Trial] = []

        def select(entrants: list[Trial], done: int) -> list[Trial]:
            alive[:] = _without_twins([t for t in entrants if t.eligible and t.scores])
            alive[:] = alive and self._thinned(alive, limited)
            costs = [trial.cost_s for trial in alive]
            over = done + 1 >= rounds or len(alive) < 2
            return [] if over or self.spent_s + sum(costs) > until_s(max(costs)) else alive

        interleave(trials, select, drop_failed=True).check()
        return self._ranked(alive, limited) or [t for t in trials[:1] if t.eligible and t.run]

    def _ranked(self, alive: list[Trial], limited: bool) -> list[Trial]:
        def merit(trial: Trial) -> tuple[bool, float]:
            if limited and not self.within_limit(trial):
                return False, -trial.tail_ms
            head_start = WORTH_IT if trial is alive[0] else 1
            return True, stats.geometric_mean(trial.scores) * head_start

        return sorted(alive, key=merit, reverse=True)

    def _thinned(self, alive: list[Trial], limited: bool) -> list[Trial]:
        leader, *others = self._ranked(alive, limited)
        kept = [leader]
        for trial in others:
            ratio = stats.paired_ratio(trial.scores, leader.scores)
            count = len(trial.scores)
            # The simplest stays unless it is surely worse; the rest must have hope of a gain.
            bar = 1 / WORTH_IT if trial is alive[0] else WORTH_IT
            if count <= len(HOPELESS):
                hopeless = ratio.value < HOPELESS[count - 1]
            else:
                hopeless = ratio.outcome(bar) == "refuted"
            if limited and not self.within_limit(trial):
                trial.outcome = f"over the limit, at {number(trial.tail_ms, 'ms')}"
                # One slow sample among few may be the machine's fault.
                assert self._limit_ms
                if count >= 3 or np.median(trial.latencies_ms) > self._limit_ms:
                    continue
            elif hopeless:
                trial.outcome = f"{ratio.value:.2f}× the leader in {plural(count, 'round')}"
                continue
            else:
                trial.outcome = "close behind"
            kept.append(trial)
        leader.outcome = "led for a while"
        return [trial for trial in alive if trial in kept]


def _without_twins(trials: list[Trial]) -> list[Trial]:
    """Two ways to ask for the same thing differ only by noise, which must not pick a winner."""
    seen = set()
    for trial in trials:
        assert trial.run
        got = trial.run.obtained
        # Where the runtime tells nothing of its streams, the hint may be all that differs.
        hint = None if got.streams else got.hint
        got = dataclasses.replace(got, from_cache=None, cache_miss=None, hint=hint)
        unreported = [value for name, value in vars(trial.config).items() if not hasattr(got, name)]
        identity = got, *unreported
        if identity in seen and len(trial.run.rounds) == 1:
            trial.rule_out("compiles to the same as another")
            trial.run = trial.agreement = None
        seen.add(identity)
    return [trial for trial in trials if trial.eligible]
