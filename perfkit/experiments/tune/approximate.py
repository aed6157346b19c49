"""The search for how little to infer: input size, stride and adaptivity, at each precision."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, PerfkitError
from perfkit.experiments.interleave import Candidate, SessionPool, interleave
from perfkit.experiments.output_check import strictly
from perfkit.experiments.tune import clips, input_sizes
from perfkit.experiments.tune.budget import Budget, Costs
from perfkit.experiments.tune.clips import Seen
from perfkit.experiments.tune.evaluator import Evaluator, every_frame
from perfkit.experiments.tune.evidence import Check, Evidence
from perfkit.experiments.tune.search import TOO_LITTLE, label_of
from perfkit.results.page import UntilCtrlC
from perfkit.results.run import Run

STRIDES = (2, 3, 4, 6, 8, 12, 16, 24)
THEN_EVERY_S = (0.5, 2.0)  # Each is tried with the strides that are powers of two.
# The first candidate to be checked is expected to use this much of the allowed disagreement.
FIRST_BAR = 0.5
HOPEFUL = 0.65  # One that was seen to use no more than this is worth more evidence.
NEXT_TO_NOTHING = 0.25  # After a size that uses no more than this, one is passed over.
# The search sees little, so each halving of the frames or of the pixels is expected to cost this.
DOUBT = 0.002
POLICY = ("stride", "adaptive", "then_every")
MIN_CHECKS, MAX_CHECKS = 3, 8
WORTH_A_CHECK = 1.07
MIN_ROUNDS, MAX_ROUNDS, MAX_TIMED_FRAMES = 3, 5, 1500


class Variant(NamedTuple):
    """A precision and a size, on every frame."""

    config: Config
    agreement: float
    inference_s: float
    crops_s: float  # The second model's part of that.


@dataclass(eq=False)
class Option:
    """A candidate. Its figures are the search's guesses, until it has a `check`."""

    config: Config
    inference_s: float
    agreement: float
    inferred: float
    size_risk: float  # The disagreement to expect of its precision and size.
    stride_risk: float
    check: Check | None = None
    outcome: str = ""
    passed: bool = False

    @property
    def risk(self) -> float:
        return self.size_risk + self.stride_risk


@dataclass
class Findings:
    """How far the search came. `steps` are the rounds of each step from the default to `best`."""

    options: list[Option] = field(default_factory=list)
    checked: list[Option] = field(default_factory=list)  # In the order of their checks.
    best: Option | None = None
    frame_s: float = 0.0  # What a frame costs that is not inferred.
    steps: dict[str, list[Run]] = field(default_factory=dict)
    as_a_camera: float | None = None
    out_of_time: bool = False
    status: str = "ok"

    def fps(self, option: Option) -> float:
        return 1 / (self.frame_s + option.inferred * option.inference_s)


class Approximator:
    """Goes on from the best config for every frame. It guesses from a few clips, then checks."""

    def __init__(
        self,
        evaluator: Evaluator,
        evidence: Evidence,
        searched: list[list[Seen]],
        default: Config,
        least: float,
        budget: Budget,
        costs: Costs,
        pool: SessionPool,
    ) -> None:
        self._evaluator, self._evidence, self._pool = evaluator, evidence, pool
        self._default, self._least, self._budget, self._costs = default, least, budget, costs
        self._threshold, self._found = evidence.task.threshold, Findings()
        self._nearly_all = 1 - NEXT_TO_NOTHING * (1 - least)
        self._clips, self._hopeful = searched, 1 - HOPEFUL * (1 - least)
        self._keeps_the_metric = functools.cache(self._replay_keeps_the_metric)
        self._checking_s = 0.2 * budget.search_s
        self._timing_s = max(0.2 * budget.asked, 2 + 6 * costs.compile)

    def run(self, families: Sequence[Config], size_is_held: bool, f32_allowed: bool) -> Findings:
        """`families` are the precisions, the best first. Ctrl-C keeps what has been found."""
        found = self._found
        with UntilCtrlC() as work:
            self._guess(families, size_is_held)
            self._pool.restart()  # The checks get the saved model and the cache, as a user would.
            self._check_options()
            if not found.best:
                self._fall_back(families[0], f32_allowed)
            assert found.best
            if found.best.config._reuses_results:
                kept = self._replayed(found.best.config, live=True)[0]
                found.as_a_camera = min(found.best.agreement, kept - found.best.size_risk)
            self._time(found.best)
        found.status = work.status
        return found

    def _guess(self, families: Sequence[Config], size_is_held: bool) -> None:
        """A size is tried on single frames, and a stride on f32's clips. Their losses add up."""
        self._budget.report("Scoring strides")
        policies = {policy: self._replayed(policy) for policy in self._policies()}
        for variant, kept, inference_s, crops_s in self._variants(families, size_is_held):
            self._found.frame_s = self._found.frame_s or self._frame_seconds(variant, inference_s)
            port = self._evidence.model.fixed(variant)._image
            halvings = math.log2(math.prod(self._evidence.model._image.dims) / math.prod(port.dims))
            size_risk = 1 - kept + DOUBT * max(0, halvings)
            for policy, (share, inferred, cropped) in policies.items():
                config = self._policy_of(policy, variant)
                doubt = DOUBT * math.log2(policy.stride or 1) * (1 if policy.adaptive else 2)
                doubt += DOUBT * 4 * math.sqrt(policy.then_every or 0)
                guess = max(0.0, kept + share - 1), inferred, size_risk, 1 - share + doubt
                each_s = inference_s - crops_s * (1 - min(1, cropped / max(inferred, 1e-9)))
                self._found.options.append(Option(config, each_s, *guess))

    def _policies(self) -> list[Config]:
        held, longest = self._default, max(2, len(self._clips[0]) // 2)
        strides = [held.stride] if held.stride else [None, *(n for n in STRIDES if n <= longest)]
        ways = [held.adaptive] if held.adaptive or self._evidence.model._stateful else [False, True]
        pairs = ((n, way) for n in strides for way in ways if n or not way)
        policies = [held.replace(stride=n, adaptive=way) for n, way in pairs]
        if not (self._evidence.model.then and held.track) or held.then_every:
            return policies
        some = [each for each in policies if held.stride or each.stride in (None, 2, 4, 8)]
        return policies + [each.replace(then_every=s) for each in some for s in THEN_EVERY_S]

    def _replayed(self, policy: Config, live: bool = False) -> tuple[float, float, float]:
        """A stride's agreement on the search's clips, and its shares of the frames and crops."""
        parts = [clips.replayed(clip, policy, self._threshold, live) for clip in self._clips]
        kept = strictly(self._evidence.compared(list(itertools.chain(*parts))))
        # A clip's first frame is always inferred.
        inferred = clips.inferred_share(each for part in parts for each in part[1:] or part)
        ours, every = (sum(s.crops for part in side for s in part) for side in (parts, self._clips))
        return 1.0 if kept is None else kept, inferred, ours / every if every else inferred

    def _variants(self, families: Sequence[Config], size_is_held: bool) -> Iterator[Variant]:
        """Each precision at full size, and the quickest at each size, until it strays too far."""
        first = next(iter(self._evidence.surveyed.values())).frame(0)
        smaller = input_sizes.smaller(self._evidence.model, first._size(self._default.region))
        tried = [variant for family in families if (variant := self._variant(family))]
        yield from tried
        close = [variant for variant in tried if variant.agreement >= self._least]
        last = min(close, key=lambda variant: variant.inference_s, default=None)
        shapes = [] if size_is_held else list(smaller)
        step = 0  # The first size may only leave padding out, so it is always tried.
        while last and shapes:
            variant = self._variant(last.config.replace(shape=shapes[step]), last.inference_s)
            if variant:
                yield variant
            if variant and variant.agreement >= self._least:
                last, shapes = variant, shapes[step + 1 :]
                step = int(variant.agreement >= self._nearly_all and len(shapes) > 1)
            else:  # Back to the size that was passed over.
                shapes, step = shapes[:step], 0
            if self._budget.left < self._timing_s + self._checking_s:
                return

    def _variant(self, config: Config, larger_s: float = math.inf) -> Variant | None:
        self._budget.report(f"Trying {label_of(config)}")
        try:
            found, timed = self._evidence.glance(self._evaluator.saved(config), config)
        except PerfkitError:  # It cannot be run at that size.
            return None
        # On so few frames, a box that has slipped under the threshold counts as half.
        kept = 1.0 if found.value is None else (found.value + (strictly(found) or 0)) / 2
        # Noise must not make a smaller input look slower.
        inference_s = min(1 / timed.fps, 0.9 * larger_s + 0.1 * timed.crops_s)
        return Variant(config, kept, inference_s, min(timed.crops_s, 0.99 * inference_s))

    def _frame_seconds(self, config: Config, inference_s: float) -> float:
        config = config.replace(stride=STRIDES[-1])
        workload = Workload.of(self._evaluator.saved(config), config, self._evidence.video.path)
        frames = round(min(200, max(25, 0.1 / self._costs.decoding)))
        run = self._pool.end_to_end(workload, frames)
        return max(run.seconds - run.inferred * inference_s, run.seconds / 10) / run.frames

    def _check_options(self) -> None:
        """After a pass a bolder one is checked, and after a failure a more modest one."""
        found, bar, failed_at = self._found, FIRST_BAR * (1 - self._least), math.inf
        while len(found.checked) < MAX_CHECKS and (option := self._next(bar)):
            spare_s = self._budget.left - self._timing_s
            is_owed = len(found.checked) < (MIN_CHECKS if spare_s > 0 else MIN_CHECKS - 1)
            if is_owed and not found.best:
                spare_s = max(spare_s, 0.2 * self._budget.search_s)
            elif spare_s < 0.7 * self._seconds_to_check(option):
                found.out_of_time = True
                return
            share = spare_s / self._seconds_to_check(option)
            self._check(option, 1 if share > 0.7 else share)
            if option.passed:
                found.best = max(filter(None, (found.best, option)), key=found.fps)
                bar = min(max(2 * option.risk, bar), (option.risk + failed_at) / 2)
            elif not self._only_the_metric_differs(option):
                failed_at = min(failed_at, option.risk)
                bar = (failed_at + (found.best.risk if found.best else 0)) / 2
                if self._budget.left < self._timing_s:  # The next check is the last.
                    bar /= 2

    def _next(self, bar: float) -> Option | None:
        """The fastest that is no riskier than the bar, or else the safest that is left."""
        found = self._found
        failed = [option for option in found.checked if not option.passed]
        plain = (o for o in found.options if o.config.shape == self._default.shape)
        slowest = min(map(found.fps, plain), default=0)
        wanted = WORTH_A_CHECK * (found.fps(found.best) if found.best else slowest)

        def is_open(option: Option) -> bool:
            is_hopeless = option.agreement < self._least - 0.01
            if option.outcome or (
                is_hopeless and any(o.config._reuses_results for o in found.checked)
            ):
                return False
            saves = option.config._reuses_results and (
                option.inferred < 0.8 or option.config.then_every
            )
            is_first = not found.best and (saves or self._default._reuses_results)
            if found.fps(option) < wanted and not is_first:
                return False
            return not any(self._rules_out(f, option) for f in failed)

        def rank(option: Option) -> tuple[float, float]:
            # On a near-tie, the one that looks for what it may have missed.
            fps = found.fps(option) * (1.1 if option.config.adaptive else 1)
            return max(bar, option.risk), -fps

        for option in sorted(filter(is_open, found.options), key=rank):
            if self._keeps_the_metric(self._policy_of(option.config)):
                return option
        return None

    def _only_the_metric_differs(self, option: Option) -> bool:
        return bool(option.check and self._agrees(option.check) and not option.passed)

    def _rules_out(self, failed: Option, other: Option) -> bool:
        if not self._only_the_metric_differs(failed):
            return other.size_risk >= failed.size_risk and other.stride_risk >= failed.stride_risk
        # Its stride kept the metric in f32 at full size, so its precision or size is to blame.
        return every_frame(failed.config) == every_frame(other.config) and failed.size_risk > 0

    def _policy_of(self, config: Config, base: Config | None = None) -> Config:
        """The default, or this `base`, with the config's way of using results again."""
        return (base or self._default).replace(**{name: getattr(config, name) for name in POLICY})

    def _replay_keeps_the_metric(self, policy: Config) -> bool:
        evidence = self._evidence
        if not evidence.metric:
            return True
        whole = list(evidence.reference(range(evidence.video.length)).values())
        value = evidence.metric.of(clips.replayed(whole, policy, self._threshold), policy)
        return not evidence.metric_differs(value)

    def _seconds_to_check(self, option: Option) -> float:
        allowance, evidence = self._evidence.allowance, self._evidence
        frames = evidence.video.length if evidence.whole else allowance.covered
        inferred = option.inferred * frames
        if not option.config._reuses_results and not evidence.whole:
            inferred = allowance.checked
        return self._costs.compile + frames * self._costs.decoding + inferred * option.inference_s

    def _agrees(self, check: Check) -> bool:
        found = check.agreement
        if found.value is None:  # Then only a metric can vouch for it.
            return self._evidence.metric is not None
        return (strictly(found) or 0 if found.at_least is None else found.at_least) >= self._least

    def _check(self, option: Option, share: float = 1) -> None:
        self._budget.report(f"Checking {label_of(option.config)}")
        try:
            check = self._evidence.check(self._evaluator.saved(option.config), option.config, share)
            while self._may_be_settled(check) and option.config._reuses_results:
                self._evidence.double()
                check = self._evidence.judge(option.config, check.record)
        except ConfigError:  # The metric's own fault.
            raise
        except PerfkitError as error:
            option.outcome = f"failed: {error}"
            self._found.checked.append(option)
            return
        option.check, option.inferred = check, check.inferred
        option.agreement = strictly(check.agreement) or 0.0
        differs = self._evidence.metric_differs(check.metric)
        option.passed = self._agrees(check) and not differs
        option.outcome = "passed" if option.passed else differs or "is too far from f32"
        if not (option.passed or differs) and option.agreement >= self._least:
            option.outcome = TOO_LITTLE
        self._found.checked.append(option)

    def _may_be_settled(self, check: Check) -> bool:
        """Whether more frames in f32 are likely to prove it, and there is time for them."""
        frames = self._evidence.frames_to_double
        if not frames or self._agrees(check) or (check.agreement.strict or 0) < self._hopeful:
            return False
        return frames * self._costs.inference < self._budget.left - self._timing_s

    def _fall_back(self, leader: Config, f32_allowed: bool) -> None:
        """Nothing was proved, so nothing new is recommended, unless the default is seen to fail."""
        found, held = self._found, self._default
        base = self._policy_of(held, leader)
        base = base.replace(precision=held.precision, then_precision=held.then_precision)
        for config in dict.fromkeys([base, base.replace(precision="f32") if f32_allowed else base]):
            known = (option for option in found.options if option.config == config)
            option = next(known, None) or Option(config, self._costs.inference, 1.0, 1.0, 0.0, 0.0)
            if not option.outcome:
                self._check(option)
            option.passed = option.passed or option.outcome == TOO_LITTLE
            if option.passed:
                break
        found.best = option

    def _steps(self, best: Config) -> dict[str, Config]:
        """From the default to the winner, a setting at a time."""
        every = every_frame(best)
        steps = {
            "the default": every_frame(self._default),
            "precision and streams": every.replace(shape=self._default.shape),
            "input size": every,
            "stride": best.replace(adaptive=False, then_every=None),
            "adaptive": best.replace(then_every=None),
            "then_every": best,
        }
        first_names = {config: name for name, config in reversed(steps.items())}
        steps = {name: config for name, config in steps.items() if first_names[config] == name}
        default, *others = steps
        if len(others) > 1 and self._budget.left < len(steps) * MAX_ROUNDS * self._costs.compile:
            return {default: steps[default], " and ".join(others): best}
        return steps

    def _time(self, best: Option) -> None:
        self._budget.report("Timing each step")
        found, steps = self._found, self._steps(best.config)
        rates = {option.config: found.fps(option) for option in (*found.options, best)}
        turn_s = max(0.1 * self._budget.asked, min(self._timing_s, self._budget.left) / 2)
        turn_s /= MIN_ROUNDS * len(steps)

        def turn(config: Config) -> Run:
            fps = rates.get(config, 1 / self._costs.inference)
            # What adaptive infers depends on the scene, so it gets more than the start.
            seconds = turn_s * (4 if config.adaptive else 1)
            least = max(32, 6 * config.stride) if config.stride else 8
            frames = max(least, min(MAX_TIMED_FRAMES, round(seconds * fps)))
            if config.adaptive and best.check:
                frames = _typical_start(best.check, frames)
            workload = Workload.of(self._evaluator.saved(config), config, self._evidence.video.path)
            return dataclasses.replace(self._pool.end_to_end(workload, frames), config=config)

        began, candidates = (
            self._budget.spent,
            [Candidate(partial(turn, c)) for c in steps.values()],
        )

        def select(alive: list[Candidate], done: int) -> list[Candidate]:
            fits = done and (self._budget.spent - began) / done < self._budget.left
            return alive if done < MIN_ROUNDS or (fits and done < MAX_ROUNDS) else []

        outcome = interleave(candidates, select)
        if outcome.rounds:
            rounds = (each.rounds[: outcome.rounds] for each in candidates)
            found.steps = dict(zip(steps, rounds, strict=True))
        outcome.check()


def _typical_start(check: Check, least: int) -> int:
    """A number of frames from the start, of which it infers about as many as of the whole video."""
    seen = check.record.seen
    numbers = itertools.takewhile(seen.__contains__, range(3 * least))
    counts = np.cumsum([seen[number].inferred for number in numbers])
    gaps = abs(counts / np.arange(1, len(counts) + 1) / check.inferred - 1)[least - 1 :]
    return least + int(gaps.clip(min=0.1).argmin()) if len(gaps) else least
