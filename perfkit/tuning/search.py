"""`tune`, and the plan that it follows."""

import numbers
import random
import time
from collections.abc import Callable, Iterable
from typing import Any

from perfkit import hardware, processor, stats
from perfkit.bench.turns import Arena
from perfkit.config import Config, amount, duration
from perfkit.errors import ConfigError, MissingPackage, PerfkitError
from perfkit.grids import choices
from perfkit.models import inputs
from perfkit.models.loading import ModelLike, load_with
from perfkit.progress import Listener, Progress, listening
from perfkit.storage import PathLike
from perfkit.tasks.agreement import default_threshold
from perfkit.tuning.outcome import Tuning
from perfkit.tuning.racing import WORTH_IT, Track, Trial
from perfkit.tuning.space import SEARCHED, Space
from perfkit.tuning.workshop import Workshop
from perfkit.video.sources import SAMPLE_VIDEO

GOALS = ("latency", "throughput", "end-to-end")
TURNS_IN_A_BUDGET = 300
FINAL_ROUNDS = 5  # With fewer, the interval is too wide to confirm even a large gain.


def tune(
    model: ModelLike,
    video: PathLike | None = None,
    goal: str = "throughput",
    max_latency_ms: float | None = None,
    budget: float = 60,
    *,
    min_agreement: float | None = None,
    config: Config | None = None,
    progress: bool | Listener = True,
    **settings: Any,
) -> Tuning:
    """Search for the fastest configuration whose answers agree with f32's.

    `goal` is `latency`, `throughput` (the model alone) or `end-to-end` (`video` to an annotated
    copy). `max_latency_ms` limits a request's p99. `budget` is the seconds of measuring;
    compiling, quantising and checking come on top. `min_agreement` is a share (0.95), or decibels
    for a model that gives images (35). A setting given one value is held, and a list limits the
    search to its values. Ctrl-C returns what had been measured.
    """
    goal = str(goal).lower().replace("_", "-")
    if goal not in GOALS:
        raise ConfigError(f"goal is {goal!r}; expected one of {', '.join(GOALS)}.")
    amount("max_latency_ms", max_latency_ms)
    if video is not None and not inputs.is_footage(video):
        raise ConfigError("tune reads its video many times. Pass the path of a video or a folder.")
    budget, began = duration("budget", budget) or 60, time.perf_counter()
    given = {name: settings.pop(name, None) for name in SEARCHED}
    loaded, base = load_with(model, config, settings)
    allowed = {
        name: [getattr(base.replace(**{name: value}), name) for value in choices(name, values)]
        for name in SEARCHED
        if (values := getattr(base, name) if given[name] is None else given[name]) is not None
    }
    pictures = len(loaded.inputs) == 1 and len(loaded.inputs[0].dims) == 4
    footage = video or (SAMPLE_VIDEO if pictures else None)
    size = inputs.frame_size(footage) if video or (goal == "end-to-end" and footage) else None
    settled = loaded.fixed(base.replace(batch=None), size)
    if settled.inputs != loaded.inputs and not base.shape:  # `best` must work on the same file.
        base = base.replace(shape={port.name: port.dims for port in settled.inputs})
    loaded = settled
    if goal == "end-to-end":
        loaded.require_task()
    footage = footage if len(loaded.inputs) == 1 and loaded.inputs[0].layout else None
    threshold = _threshold(min_agreement, default_threshold(loaded.task))
    space = Space(base, allowed, hardware.devices(base.runtime), goal, processor.usable_cores())
    turn_s = min(1.0, max(0.02, budget / TURNS_IN_A_BUDGET))
    with Arena() as arena, listening(progress) as tell:
        workshop = Workshop(loaded, footage, goal, turn_s, arena, tell)
        search = Search(space, workshop, goal, max_latency_ms, budget, threshold, tell)
        if footage and not video:
            search.notes.append("No video was given, so the sample clip stood in for yours.")
        search.run()
        winner = workshop.saved(search.winner.config) if search.winner.eligible else loaded
    apart = {"quantising": workshop.quantising_s, "checking": workshop.checking_s}
    times = {"measuring": search.track.spent_s, **apart}
    times["compiling"] = max(0.0, time.perf_counter() - began - sum(times.values()))
    return Tuning.of(search, winner, times)


def _threshold(given: Any, usual: float) -> float:
    most, kind = (1, "a share from 0 to 1") if usual <= 1 else (99, "a PSNR in decibels")
    if given is not None and not (isinstance(given, numbers.Real) and 0 <= float(given) <= most):
        raise ConfigError(f"min_agreement is {given!r}; expected {kind}, such as {usual:g}.")
    return usual if given is None else float(given)


class Search:
    """One setting after another, each in a heat of its own, and then a fresh final."""

    def __init__(
        self,
        space: Space,
        workshop: Workshop,
        goal: str,
        limit_ms: float | None,
        budget: float,
        threshold: float,
        tell: Listener,
    ) -> None:
        self._space, self._workshop, self._tell = space, workshop, tell
        self.goal, self.limit_ms, self.budget, self.threshold = goal, limit_ms, budget, threshold
        self._phase = "Measuring the default"
        self.track = Track(self._turn, goal, limit_ms)
        self.default = self.winner = Trial(space.default)
        self.trials = [self.default]
        self.final: tuple[Trial, float, stats.Interval | None] | None = None
        self.leader: Trial | None = None  # The best of the search, before the final.
        self.notes: list[str] = []
        self.interrupted = False

    def _turn(self, config: Config) -> Any:
        self._tell(Progress(self._phase, self.track.spent_s, self.budget))
        return self._workshop.turn(config)

    def run(self) -> None:
        self.track.turn(self.default)
        if not self.default.run:
            raise PerfkitError(self.default.outcome.removeprefix("failed: "))
        try:
            self.leader = leader = self._leader()
            if leader and leader is not self.default:
                self._confirm(leader)
            self._check_winner()
        except KeyboardInterrupt:
            self.interrupted, self.winner = True, self.default

    def _check_winner(self) -> None:
        """Check it in a new process, with the model's file and the cache that the user will get."""
        for trial in dict.fromkeys([self.winner, self.default]):
            self.winner = trial
            if trial.eligible and not (trial is self.default and self.default_is_f32):
                self._check(trial, as_delivered=True)
            if trial.eligible:
                return

    @property
    def default_is_f32(self) -> bool:
        """Whether the default is the reference that agreement is measured against."""
        got = self.default.run and self.default.run.obtained
        return bool(
            got and (got.execution_devices, got.precision, got.batch) == (("CPU",), "f32", 1)
        )

    def _until(self, share: float) -> Callable[[float], float]:
        """The end of a heat: its share of the budget, or sooner if the final needs the time."""

        def until_s(turn_s: float) -> float:
            # A first turn, with its warm-up, costs about two.
            final_s = (FINAL_ROUNDS + 1) * (turn_s + self.default.cost_s)
            return min(share * self.budget, self.budget - final_s)

        return until_s

    def _leader(self) -> Trial | None:
        assert self.default.run
        got, track, budget = self.default.run.obtained, self.track, self.budget
        if not self.default_is_f32:
            self._check(self.default)
        families = self._enter(self._space.families(got.device or "", got.precision))
        for trial in families:
            if track.spent_s + 2 * self.default.cost_s < 0.3 * budget:
                self._check(trial)
        self._phase = "Devices and precisions"
        checked = [trial for trial in families if trial.agreement]
        entrants = [trial for trial in (self.default, *checked) if trial.eligible]
        # A family that is over the limit under this hint may well be under it with another.
        first_round_s = min(0.3 * budget, track.spent_s + 1.5 * len(entrants) * self.default.cost_s)

        def until_s(turn_s: float) -> float:  # The largest gains lie here, so each gets a turn.
            return max(first_round_s, self._until(0.3)(turn_s))

        ahead = track.heat(entrants, 8, until_s, limited=False) if entrants else []
        if not ahead:
            return None
        self._phase = "Streams, threads and requests"
        best_on = {t.run.obtained.device: t for t in reversed(ahead) if t.run}
        entrants = list(reversed(best_on.values())) if len(best_on) > 1 else ahead[:1]
        for device, family in best_on.items():
            entrants += self._enter(self._space.layouts(family.config, device or ""), family)
        close = track.heat(entrants, 8, self._until(0.5))
        if not close:
            return None
        self._phase = "Batches"
        batched = self._enter(self._space.batches(close[0].config), close[0])
        finalists = track.heat([close[0], *batched], 6, self._until(0.65))[:2]
        self._phase = "The closest"
        finalists = list(dict.fromkeys([ahead[0], *close[:2], *finalists]))
        if len(finalists) > 1:
            finalists = track.heat(finalists, 16, self._until(0.82))
        return next((trial for trial in finalists if trial.eligible), None)

    def _enter(self, configs: Iterable[Config], family: Trial | None = None) -> list[Trial]:
        """New trials. Within a family, settings change the speed and not the answers."""
        known = {trial.config for trial in self.trials}
        new = [Trial(c, family.agreement if family else None) for c in configs if c not in known]
        self.trials += new
        return new

    def _check(self, trial: Trial, as_delivered: bool = False) -> None:
        try:
            trial.agreement = found = self._workshop.agreement(trial.config, as_delivered)
        except PerfkitError as error:
            return trial.rule_out(f"{'failed: ' * (not isinstance(error, MissingPackage))}{error}")
        if found.value is None:
            got = trial.run.obtained.precision if trial.run else trial.config.precision
            # Keeping the device's own precision recommends nothing new.
            own = trial is self.default and trial.config.precision is None
            if got != "f32" and not own:
                trial.rule_out("could not be checked: f32 finds nothing in this video")
        elif found.value < self.threshold:
            trial.rule_out("does not agree closely enough" + " in a new process" * as_delivered)
        return None

    def _confirm(self, leader: Trial) -> None:
        """The search picked the luckiest of the best, so its figures flatter. Measure again."""
        self._phase = "The leader against the default"
        self._workshop.restart()
        pair = [Trial(t.config, cost_s=t.cost_s) for t in (leader, self.default)]
        for done in range(20):
            # A first turn, with its warm-up, costs about two.
            round_s = sum(trial.cost_s for trial in pair) * (1 if done else 2)
            if self.track.spent_s + round_s > self.budget:
                break
            for trial in random.sample(pair, 2):
                self.track.turn(trial)
            for trial, again in zip((leader, self.default), pair, strict=True):
                if not again.eligible:
                    trial.rule_out(again.outcome)
            if not all(trial.eligible for trial in pair):
                break
        if len(pair[0].scores) >= 2 and all(trial.eligible for trial in pair):
            for trial, again in zip((leader, self.default), pair, strict=True):
                trial.run, trial.latencies_ms = again.run, again.latencies_ms
            self.final = leader, *stats.paired_ratio(pair[0].scores, pair[1].scores)
        _, ratio, bounds = self.final or (None, 1.0, None)
        surely = bounds is not None and bounds[0] > 1 and ratio >= WORTH_IT
        if not self.default.eligible:
            self.winner = leader
        elif not self.track.within_limit(self.default):
            self.winner = min(self.default, leader, key=lambda trial: trial.tail_ms)
        elif surely and self.track.within_limit(leader):
            self.winner = leader
