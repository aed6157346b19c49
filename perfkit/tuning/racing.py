"""Heats: candidates take turns in shuffled rounds, and those that fall behind leave early."""

import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from perfkit import stats
from perfkit.bench.turns import Turn
from perfkit.config import Config
from perfkit.errors import PerfkitError
from perfkit.results.predictions import Agreement
from perfkit.results.run import Run
from perfkit.tables import number

WORTH_IT = 1.02  # A gain smaller than this does not pay for a special configuration.
# After one and after two rounds, a candidate this far behind the leader is not worth a third.
HOPELESS = (0.5, 0.7)


@dataclass(eq=False)
class Trial:
    """A candidate, with all that is known of it."""

    config: Config
    agreement: Agreement | None = None
    run: Run | None = None
    outcome: str = ""
    eligible: bool = True
    cost_s: float = 0.0
    scores: list[float] = field(default_factory=list)  # Of the current heat; higher is better.
    latencies_ms: list[float] = field(default_factory=list)  # Of every turn.

    def rule_out(self, reason: str) -> None:
        self.eligible, self.outcome = False, reason

    @property
    def tail_ms(self) -> float:
        """The p99 latency, or the slowest seen while there are too few samples for one."""
        return stats.percentile(np.array(self.latencies_ms), 99) or max(self.latencies_ms)


class Track:
    """Gives out turns, and keeps count of the measuring time against the budget."""

    def __init__(
        self, take_turn: Callable[[Config], Turn], goal: str, limit_ms: float | None
    ) -> None:
        self._take_turn, self._goal, self._limit_ms = take_turn, goal, limit_ms
        self.spent_s = 0.0

    def turn(self, trial: Trial) -> None:
        try:
            turn = self._take_turn(trial.config)
        except PerfkitError as error:
            trial.rule_out(f"failed: {error}")
            return
        self.spent_s += turn.spent_s
        trial.cost_s, run = turn.spent_s, turn.run
        every = run.rounds[0].durations_ms
        # A short video may be all warm-up. Its calls are then the only evidence there is.
        steady = every[run.rounds[0].warmup :] if run.rounds[0].count else every
        trial.latencies_ms += steady.tolist()
        trial.scores.append(1 / np.median(steady) if self._goal == "latency" else run.fps or 0.0)
        trial.run = trial.run._joined(run) if trial.run else run

    def score(self, trial: Trial) -> float:
        """How good it was over all its turns. Higher is better."""
        assert trial.run
        if self._goal == "latency":
            return 1 / float(np.median(trial.latencies_ms))
        return trial.run.fps or 0.0

    def within_limit(self, trial: Trial) -> bool:
        return self._limit_ms is None or trial.tail_ms <= self._limit_ms

    def heat(
        self,
        trials: Sequence[Trial],
        rounds: int,
        until_s: Callable[[float], float],
        limited: bool = True,
    ) -> list[Trial]:
        """Those still in the race at the end, the best first. The first trial wins near-ties.

        No turn starts that is expected to take the time spent past `until_s`. That is given the
        cost of the longest turn, since the final may have to repeat it.
        """
        alive = list(trials)
        for trial in alive:
            trial.scores = []
        for done in range(rounds):
            costs = [trial.cost_s for trial in alive]
            if done and (len(alive) < 2 or self.spent_s + sum(costs) > until_s(max(costs))):
                break
            # In the first round, the likeliest go first, in case the time runs out.
            for trial in random.sample(alive, len(alive)) if done else alive:
                guess = trial.cost_s or trials[0].cost_s * math.sqrt(trial.config.batch or 1)
                if done or self.spent_s + guess <= until_s(guess):
                    self.turn(trial)
            alive = _without_twins([t for t in alive if t.eligible and t.scores])
            if not alive:
                break
            alive = self._thinned(alive, limited)
        return self._ranked(alive, limited) or [t for t in trials[:1] if t.eligible and t.run]

    def _ranked(self, alive: list[Trial], limited: bool) -> list[Trial]:
        def merit(trial: Trial) -> tuple[bool, float]:
            if limited and not self.within_limit(trial):
                return False, -trial.tail_ms
            return True, stats.geometric_mean(trial.scores) * WORTH_IT ** (trial is alive[0])

        return sorted(alive, key=merit, reverse=True)

    def _thinned(self, alive: list[Trial], limited: bool) -> list[Trial]:
        leader, *others = self._ranked(alive, limited)
        kept = [leader]
        for trial in others:
            ratio, bounds = stats.paired_ratio(trial.scores, leader.scores)
            count = len(trial.scores)
            # The simplest stays unless it is surely worse; the rest must have hope of a gain.
            bar = 1 / WORTH_IT if trial is alive[0] else WORTH_IT
            if limited and not self.within_limit(trial):
                trial.outcome = f"over the limit, at {number(trial.tail_ms, 'ms')}"
                # One slow sample among few may be the machine's fault.
                assert self._limit_ms
                if count >= 3 or np.median(trial.latencies_ms) > self._limit_ms:
                    continue
            elif ratio < HOPELESS[count - 1] if count < 3 else bounds and bounds[1] < bar:
                trial.outcome = f"{ratio:.2f}× the leader in {count} round{'s' * (count > 1)}"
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
        if got in seen and len(trial.run.rounds) == 1:
            trial.rule_out("compiles to the same as another")
            trial.run = trial.agreement = None
        seen.add(got)
    return [trial for trial in trials if trial.eligible]
