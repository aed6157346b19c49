"""The tuner's plan: its candidates, the order in which they are raced, and the final."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.errors import ModelError, PerfkitError
from perfkit.engine.tables import cell
from perfkit.experiments.interleave import interleave
from perfkit.experiments.tune.evaluator import Evaluator
from perfkit.experiments.tune.evidence import is_plain_f32
from perfkit.experiments.tune.racing import WORTH_IT, Race, Trial
from perfkit.progress import Listener, Progress
from perfkit.results.run import Obtained, Run
from perfkit.runtimes.device import Device, Devices

# How one device shares out the work. To search another setting of that kind, list it here, and
# give the values to try in `Space.layouts`.
LAYOUT = ("hint", "streams", "threads", "requests")
SEARCHED = ("device", "precision", *LAYOUT, "batch")
OF_SECOND = ("then_device", "then_precision", "then_batch")
BATCHES = (2, 4, 8)

FINAL_ROUNDS = 5  # With fewer, the interval is too wide to confirm even a large gain.
MAX_FINAL_ROUNDS = 20
TOO_LITTLE = "has too little to be judged by"


class Space:
    """The configs to search. `allowed` holds the values to which the user limited a setting."""

    def __init__(
        self,
        base: Config,
        allowed: Mapping[str, Sequence[Any]],
        devices: Devices,
        goal: str,
        cores: int,
    ) -> None:
        self.allowed, self._goal, self._cores = allowed, goal, cores
        self._devices = devices._supported
        self.is_pair = False
        self.has_time_for_int8: bool | None = None  # Whether that was set aside, or refused.
        fixed = {name: values[0] for name, values in allowed.items() if len(values) == 1}
        hint = "latency" if goal == "latency" else "throughput"
        self.default = base.replace(**{"hint": hint, **fixed})

    def _device(self, name: str | None) -> Device | None:
        return next((device for device in self._devices if device.answers_to(name)), None)

    def families(self, own_device: str, own_precision: str | None) -> Iterator[Config]:
        """Each device at each precision, except the pair that the default already is."""
        for name in self.allowed.get("device") or [device.name for device in self._devices]:
            device = self._device(name)
            for precision in self._precisions(name, "precision"):
                config = self.default.replace(device=name, precision=precision)
                same = device.answers_to(own_device) if device else name == self.default.device
                if not same or precision not in (None, own_precision):
                    yield config

    def _precisions(self, device_name: str | None, setting: str) -> Sequence[str | None]:
        device = self._device(device_name)
        offered = device.choices.get("precision", ()) if device else (None, "int8")
        if self.has_time_for_int8 is False:
            offered = tuple(each for each in offered if each != "int8")
        return self.allowed.get(setting) or offered or (None,)

    def second_families(self, leader: Config, own: Obtained) -> list[Config]:
        """As `families`, for the second model, beside the leader's first."""
        changes = []
        for name in self.allowed.get("then_device") or [each.name for each in self._devices]:
            device = self._device(name)
            same = device.answers_to(own.device) if device else name == leader.then_device
            for precision in self._precisions(name, "then_precision"):
                if not same or precision not in (None, own.precision):
                    changes.append({"then_device": name, "then_precision": precision})
        return _others(leader, changes)

    def layouts(self, family: Config, device_name: str) -> list[Config]:
        device = self._device(device_name)
        choices = device.choices if device else {}
        streams = choices.get("streams", ())
        changes: list[dict[str, Any]] = []
        if self._goal != "latency":
            changes.append({"hint": "latency"})
            # Doubling from a sixteenth of the most. Fewer streams than that are the latency hint.
            most = min(max(streams, default=0), self._cores)
            counts = sorted({most >> shift for shift in range(4)} - {0})
            changes += [{"streams": count, "requests": count} for count in counts]
            changes += [{"streams": count, "requests": 2 * count} for count in counts[-2:]]
            changes += [{"requests": count} for count in (1, 2, 4) if not streams]
        if "threads" in choices and self._goal != "throughput":
            # Fewer threads spare a small model their hand-overs, and leave cores to the codecs.
            counts = sorted({self._cores // 4, self._cores // 2, self._cores * 3 // 4} - {0})
            changes += [{"threads": count} for count in counts]
        changes = [change for change in changes if not change.keys() & self.allowed.keys()]
        for name in LAYOUT:
            changes += [{name: value} for value in self.allowed.get(name, ())]
        return _others(family, changes)

    def batches(self, leader: Config) -> list[Config]:
        usual = () if self._goal == "latency" else BATCHES
        names = ("batch", "then_batch") if self.is_pair else ("batch",)
        sizes = [{name: size} for name in names for size in self.allowed.get(name, usual)]
        return _others(leader, sizes)


def label_of(config: Config) -> str:
    words = {name: getattr(config, name) for name in SEARCHED if getattr(config, name)}
    parts = [v if isinstance(v, str) else f"{name} {v}" for name, v in words.items()]
    sizes = [dims for name, dims in config.shape or () if not name]
    parts += ["×".join(str(side) for side in dims if side > 3) for dims in sizes]
    if config.stride:
        parts.append(f"stride {config.stride}")
    if config.adaptive:
        parts.append("adaptive")
    second: list[Any] = [config.then_device, config.then_precision]
    second += [config.then_batch and f"batch {config.then_batch}"]
    second += [config.then_every and f"every {config.then_every:g} s"]
    if any(second):
        parts.append(f"then {' '.join(filter(None, second))}")
    return cell(parts)


def _others(start: Config, changes: list[dict[str, Any]]) -> list[Config]:
    configs = dict.fromkeys(start.replace(**change) for change in changes)
    return [config for config in configs if config != start]


class Search:
    """One setting after another, each in a race of its own, and then a fresh final."""

    def __init__(
        self,
        space: Space,
        evaluator: Evaluator,
        goal: str,
        limit_ms: float | None,
        budget: float,
        threshold: float,
        on_progress: Listener,
    ) -> None:
        self._space, self._evaluator, self._on_progress = space, evaluator, on_progress
        self.goal, self.limit_ms, self.budget, self.threshold = goal, limit_ms, budget, threshold
        self._phase = "Measuring the default"
        self.race = Race(self._measure, goal, limit_ms)
        self.default = self.winner = self.race.enter(space.default)
        self.trials = [self.default]
        self.final: stats.Ratio | None = None  # The leader over the default, measured afresh.
        self.leader: Trial | None = None  # The best of the search, before the final.
        self.notes: list[str] = []
        self.interrupted = self.by_accuracy = False
        self.has_final = True  # A later search that goes on from the leader has its own.
        self.is_overdue: Callable[[], bool] = lambda: False  # No race begins after that.

    def _measure(self, config: Config) -> Run:
        self._on_progress(Progress(self._phase, self.race.spent_s, self.budget))
        return self._evaluator.measure(config)

    def run(self) -> None:
        self.default.measure_round()
        if self.default.error:
            raise self.default.error
        try:
            self.leader = leader = self._leader()
            if not self.has_final:
                counts = self.default.eligible and self.race.within_limit(self.default)
                self.winner = self.default if counts else leader or self.default
                return
            if leader and leader is not self.default:
                self._confirm(leader)
            self._check_winner()
        except KeyboardInterrupt:
            self.interrupted, self.winner = True, self.default

    def _check_winner(self) -> None:
        """Check it in a new process, with the model's file and the cache that the user will get."""
        for trial in dict.fromkeys([self.winner, self.default]):
            self.winner = trial
            if trial.eligible:
                self._check(trial, as_delivered=True)
            if trial.eligible:
                return

    @property
    def default_is_f32(self) -> bool:
        """Whether the default has the device and the precision of the reference."""
        run = self.default.run
        return bool(run and is_plain_f32(run) and run.obtained.batch == 1)

    def _until(self, share: float) -> Callable[[float], float]:
        """The end of a race: its share of the budget, or sooner if the final needs the time."""

        def until_s(round_s: float) -> float:
            # A first round, with its warm-up, costs about two.
            final_s = (FINAL_ROUNDS + 1) * (round_s + self.default.cost_s)
            return 0 if self.is_overdue() else min(share * self.budget, self.budget - final_s)

        return until_s

    def _leader(self) -> Trial | None:
        assert self.default.run
        got, race, budget = self.default.run.obtained, self.race, self.budget
        if not self.default_is_f32:
            self._check(self.default)
        families = self._enter(self._space.families(got.device or "", got.precision))
        for trial in families:
            # INT8 has been given time of its own.
            is_owed = trial.config.precision == "int8" and self._space.has_time_for_int8
            if is_owed or race.spent_s + 2 * self.default.cost_s < 0.3 * budget:
                self._check(trial)
        if not self.default.eligible and not any(t.eligible and t.agreement for t in families):
            # An answer that counts matters more than the budget.
            exact = next((t for t in families if t.eligible and t.config.precision == "f32"), None)
            if exact:
                self._check(exact)
                exact.measure_round()
        self._phase = "Devices and precisions"
        checked = [trial for trial in families if trial.agreement]
        entrants = [trial for trial in (self.default, *checked) if trial.eligible]
        # A family that is over the limit under this hint may well be under it with another.
        first_round_s = race.spent_s + 1.5 * len(entrants) * self.default.cost_s
        if not self._space.has_time_for_int8:
            first_round_s = min(0.3 * budget, first_round_s)

        def until_s(round_s: float) -> float:  # The largest gains lie here, so each gets a round.
            return max(first_round_s, self._until(0.3)(round_s))

        ahead = race.run(entrants, 8, until_s, limited=False) if entrants else []
        if not ahead:
            return None
        ahead = self._with_second_families(ahead)
        self._phase = "Streams, threads and requests"
        best_on = {t.run.obtained.device: t for t in reversed(ahead) if t.run}
        entrants = list(reversed(best_on.values())) if len(best_on) > 1 else ahead[:1]
        for device, family in best_on.items():
            entrants += self._enter(self._space.layouts(family.config, device or ""), family)
        close = race.run(entrants, 8, self._until(0.5))
        if not close:
            return None
        self._phase = "Batches"
        batched = self._enter(self._possible(self._space.batches(close[0].config)), close[0])
        finalists = race.run([close[0], *batched], 6, self._until(0.65))[:2]
        self._phase = "The closest"
        finalists = list(dict.fromkeys([ahead[0], *close[:2], *finalists]))
        if len(finalists) > 1:
            finalists = race.run(finalists, 16, self._until(0.82))
        return next((trial for trial in finalists if trial.eligible), None)

    def _with_second_families(self, ahead: list[Trial]) -> list[Trial]:
        """The best for the first model, raced with each device and precision for the second."""
        leader = ahead[0]
        if not leader.run or not leader.run.then:
            return ahead
        self._phase = "The second model"
        others = self._enter(self._space.second_families(leader.config, leader.run.then.obtained))
        for trial in others:
            self._check(trial)
        entrants = [leader, *(trial for trial in others if trial.eligible)]
        first_round_s = self.race.spent_s + 1.5 * len(entrants) * leader.cost_s

        def until_s(round_s: float) -> float:
            return max(first_round_s, self._until(0.4)(round_s))

        return self.race.run(entrants, 8, until_s, limited=False) if entrants[1:] else ahead

    def _possible(self, batched: list[Config]) -> list[Config]:
        """A model that takes no other batch is told so once, and not for each."""
        possible = []
        for _, group in itertools.groupby(batched, lambda config: config.then_batch is None):
            configs = list(group)
            try:
                self._evaluator.check_shape(configs[-1])
                possible += configs
            except ModelError as error:
                self.notes.append(f"No other batch was tried: {error}")
        return possible

    def _enter(self, configs: Iterable[Config], family: Trial | None = None) -> list[Trial]:
        """New trials. Within a family, settings change the speed and not the answers."""
        known = {trial.config for trial in self.trials}
        agreement = family.agreement if family else None
        new = [self.race.enter(each, agreement=agreement) for each in configs if each not in known]
        self.trials += new
        return new

    def _check(self, trial: Trial, as_delivered: bool = False) -> None:
        try:
            trial.agreement = found = self._evaluator.agreement(trial.config, as_delivered)
        except PerfkitError as error:
            return trial.fail(error)
        got = trial.run.obtained.precision if trial.run else trial.config.precision
        # Keeping the device's own precision recommends nothing new.
        own = trial is self.default and trial.config.precision is None
        is_new = got != "f32" and trial.config.precision != self.default.config.precision
        if trial.config.then_precision not in (None, "f32"):
            got, own = trial.config.then_precision, False
            is_new |= got != self.default.config.then_precision
        if found.value is None:
            if got != "f32" and not own:
                trial.rule_out(
                    "could not be checked: f32 finds nothing in the frames that were tried"
                )
        elif found.value < self.threshold:
            why = "loses too much accuracy" if self.by_accuracy else "does not agree closely enough"
            trial.rule_out(why + (" in a new process" if as_delivered else ""))
        elif found.interval and found.interval[0] < self.threshold and is_new:
            trial.rule_out(TOO_LITTLE)
        return None

    def _confirm(self, leader: Trial) -> None:
        """The search picked the luckiest of the best, so its figures flatter. Measure again."""
        self._phase = "The leader against the default"
        self._evaluator.restart()
        pair = [self.race.enter(t.config, cost_s=t.cost_s) for t in (leader, self.default)]

        def select(alive: list[Trial], done: int) -> list[Trial]:
            # A first round, with its warm-up, costs about two.
            round_s = sum(trial.cost_s for trial in pair) * (1 if done else 2)
            in_budget = self.race.spent_s + round_s <= self.budget
            return alive if len(alive) == 2 and done < MAX_FINAL_ROUNDS and in_budget else []

        interleave(pair, select, drop_failed=True).check()
        for trial, again in zip((leader, self.default), pair, strict=True):
            if again.error:
                trial.fail(again.error)
        if len(pair[0].scores) >= 2 and all(trial.eligible for trial in pair):
            for trial, again in zip((leader, self.default), pair, strict=True):
                trial.run, trial.latencies_ms = again.run, again.latencies_ms
            self.final = stats.paired_ratio(pair[0].scores, pair[1].scores)
        if not self.default.eligible:
            self.winner = leader
        elif not self.race.within_limit(self.default):
            self.winner = min(self.default, leader, key=lambda trial: trial.tail_ms)
        elif self.final and self.final.surely_gains(WORTH_IT) and self.race.within_limit(leader):
            self.winner = leader
