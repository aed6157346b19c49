"""What a candidate is judged by: f32's results on frames from all over the video.

A survey finds where the objects are. The frames to check with are then drawn at random, more of
them there, and weighted so that they still stand for the whole video. Only those are inferred in
f32, while a candidate that skips frames runs on the unbroken clips around them, or on all frames.
"""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.predictions import Detections, Prediction
from perfkit.engine.tensors import Array
from perfkit.experiments.interleave import SessionPool
from perfkit.experiments.output_check import not_compared
from perfkit.experiments.tune import clips
from perfkit.experiments.tune.budget import Costs
from perfkit.experiments.tune.clips import Clip, Record, Seen
from perfkit.experiments.tune.metric import Metric, Value, in_words
from perfkit.footage import Recording
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.tasks.agreement import Agreement, Sampling, agreement, comparable, estimated

CLIP_FRAMES = 48  # Every stride divides it, so a clip infers the frames that a whole run would.
MIN_CLIPS = 10
ENOUGH_CLIPS = 24  # Of a long video. With fewer, no candidate could reach the usual limit.
WORTH_DECODING_S = 6  # For each check, if that is what it takes to have enough clips.
# A smaller budget buys the evidence of one of so many seconds or compiles, which it takes anyway.
MIN_BUDGET_S, LAUNCHES = 8, 25
MIN_SURVEYED, MAX_SURVEYED, MIN_CHECKED, MAX_CHECKED = 8, 240, 24, 3000
REPLAYED = 7  # The frames to try every stride on, for each second of the budget.
HANDLING_S = 4e-4  # What it takes to pass a frame through a pipeline, and to compare its result.
TRIALS_FOR_A_SHARE = 5  # Over the disagreement allowed, the frames that can prove it.
# How much more likely a clip is to be drawn, if the survey saw an object near it, or in it.
NEAR, WITHIN = 4, 16


@dataclass(frozen=True)
class Check:
    """A candidate on the evidence. `missed` names the `objects` that it never found."""

    agreement: Agreement
    record: Record
    inferred: float
    missed: tuple[str, ...]
    objects: int
    metric: Value | None = None


@dataclass(frozen=True)
class Allowance:
    """How many frames a budget pays for: in f32, and as the unbroken clips of a check."""

    surveyed: int
    searched: int
    checked: int
    covered: int
    least_budget: float  # Any smaller one gets as many frames to check.

    @classmethod
    def of(cls, video: Recording, costs: Costs, budget: float, skipping: bool) -> "Allowance":
        """The shares of the budget leave about half of it for the candidates."""
        budget = max(budget, MIN_BUDGET_S, LAUNCHES * costs.compile if skipping else 0)
        inferences = budget / (costs.inference + HANDLING_S)

        def readable(count: float, length: int, seconds: float) -> int:
            """As many clips of that length, or those that can be decoded in this time."""
            count = max(1, int(count))
            while count > MIN_CLIPS:
                starts = np.linspace(0, video.length, count, endpoint=False).astype(int)
                work = video.decoded_for(starts.tolist()) + count * (length - 1)
                if min(work, video.length) * costs.decoding <= seconds:
                    break
                count = int(0.8 * count)
            return count

        surveyed = np.clip((0.04 if skipping else 0.02) * inferences, MIN_SURVEYED, MAX_SURVEYED)
        share = 0.16 if skipping else 0.07
        checked = np.clip(share * inferences, MIN_CHECKED, MAX_CHECKED)
        most = min(2 * inferences, video.length) if skipping else video.length
        count = max(
            readable(math.ceil(most / CLIP_FRAMES), CLIP_FRAMES, 0.14 * budget),
            readable(4 * ENOUGH_CLIPS // 3, CLIP_FRAMES, max(0.3 * budget, WORTH_DECODING_S)),
        )
        return cls(
            surveyed=min(video.length, readable(surveyed, 1, 0.12 * budget)),
            searched=max(1, int(min(0.08 * inferences, REPLAYED * budget))) if skipping else 0,
            checked=min(video.length, int(checked)),
            covered=min(video.length, count * CLIP_FRAMES),
            least_budget=MIN_CHECKED * costs.inference / share,
        )


def exact(config: Config) -> Config:
    """The reference for a config: it looks at the same things, in f32 on every frame."""
    kept = {name: getattr(config, name) for name in ("classes", "region", "tiles", "track")}
    return Config(config.runtime, "CPU", "throughput", "f32", config.shape, cache=False, **kept)


def is_plain_f32(run: Run) -> bool:
    """Whether each of its models has the reference's device and precision."""
    got = run.obtained
    is_plain = (got.execution_devices, got.precision) == (("CPU",), "f32")
    return is_plain and (not run.then or is_plain_f32(run.then))


def _is_empty(seen: Seen, min_score: float = -math.inf) -> bool:
    return isinstance(seen.value, Detections) and not len(seen.value.filter(min_score=min_score))


def decoding_seconds(video: Recording) -> float:
    """Those of one frame."""
    stamps = []
    with contextlib.closing(video.read(range(min(video.length, 4 * CLIP_FRAMES)))) as frames:
        began = time.perf_counter()
        for _ in frames:
            stamps.append(time.perf_counter())
            if stamps[-1] - stamps[0] > 0.3:
                break
    # Opening the file is no part of it.
    each_s = (stamps[-1] - stamps[0]) / (len(stamps) - 1) if stamps[1:] else stamps[0] - began
    return each_s + HANDLING_S


class Evidence:
    """With `whole`, f32 infers every frame, in order, and so every candidate runs on them all."""

    def __init__(
        self,
        model: Model,
        video: Recording,
        default: Config,
        allowance: Allowance,
        pool: SessionPool,
        metric: Metric | None,
    ) -> None:
        self.model, self.video, self.allowance, self.metric = model, video, allowance, metric
        self.task, self._pool = model.require_task(), pool
        self.whole = bool(metric) or model._stateful
        self.exact = exact(default)
        self._rng = np.random.default_rng(0)  # So that tuning again gives the same answer.
        self._known: dict[int, Seen] = {}
        self._glanced: dict[Config, tuple[Agreement, Record]] = {}
        self._asked: set[int] = set()  # A damaged frame is never known.
        self._length = min(CLIP_FRAMES, max(1, video.length // MIN_CLIPS))  # Of a clip.
        self.metrics: dict[Config, Value] = {}  # What each config that was checked gives.
        self.wanted: Value | None = None  # What the metric gives on every frame in f32.

    def survey(self) -> None:
        """Find where the objects are, and draw the frames to check with."""
        length, allowance = self.video.length, self.allowance
        if self.whole:
            every_frame = self.reference(range(length))
            self.wanted = self.metric.of(every_frame.values(), self.exact) if self.metric else None
        places = stats.stratified(np.ones(length), allowance.surveyed, self._rng)[0]
        self.surveyed = self.reference(places.tolist())
        self._interest = self._interest_of_clips()
        count = math.inf if self.whole or allowance.covered == length else allowance.covered
        self._covered, self._stands_for = stats.stratified(
            self._interest, int(min(length, count / self._length)), self._rng
        )
        self._drawn = length if self.whole else allowance.checked
        self._weights = self._draw(self._drawn)

    def _draw(self, count: int) -> dict[int, float]:
        """Some frames of the covered clips, each with the number of frames that it stands for."""
        frames = np.concatenate([self._frames_of(clip) for clip in self._covered])
        clip_of = self._covered.searchsorted(frames // self._length)
        sizes = (self._interest[self._covered].clip(max=NEAR) * self._stands_for)[clip_of]
        drawn, weights = stats.stratified(sizes, count, self._rng)
        weights *= self._stands_for[clip_of[drawn]]
        return dict(zip(frames[drawn].tolist(), weights.tolist(), strict=True))

    @property
    def frames_to_double(self) -> int:
        """How many more frames `double` would infer. It is 0 where they could tell little more."""
        return self._drawn if 2 * self._drawn <= len(self._covered) * self._length else 0

    def double(self) -> None:
        """Draw as many frames again."""
        old, new = self._weights, self._draw(self._drawn)
        self._weights = {n: (old.get(n, 0) + new.get(n, 0)) / 2 for n in sorted(old | new)}
        self._drawn *= 2

    def reference(self, numbers: Iterable[int]) -> dict[int, Seen]:
        """The results of f32, on those of these frames that can be read."""
        wanted = sorted(set(numbers))
        if new := [number for number in wanted if number not in self._asked]:
            options = {"is_reference": True, "thumbnails": bool(self.allowance.searched)}
            found = self._record(self.model, self.exact, [new], **options)
            self._known |= found.seen
            self._asked.update(new)
        return {number: self._known[number] for number in wanted if number in self._known}

    def clips_to_search(self) -> list[list[Seen]]:
        """Every frame of some clips in f32, mostly where the objects are."""
        length, allowed = self.video.length, self.allowance.searched
        if length <= max(allowed, CLIP_FRAMES + 1):
            return [list(self.reference(range(length)).values())]
        places = stats.stratified(self._interest**2, max(1, allowed // CLIP_FRAMES), self._rng)[0]
        starts = (places * self._length).clip(max=length - CLIP_FRAMES - 1).tolist()
        parts = [range(start, start + CLIP_FRAMES + 1) for start in starts]
        self.reference([*itertools.chain(*parts), *self._weights])  # In one reading.
        found = ([self._known[n] for n in part if n in self._known] for part in parts)
        return [part for part in found if part]

    def glance(self, model: Model, config: Config) -> tuple[Agreement, Record]:
        """A config's agreement on the survey's frames alone, and its timed record."""
        if config not in self._glanced:
            found = self._record(model, config, [list(self.surveyed)], timed=True)
            self._glanced[config] = self.compared(list(found.seen.values())), found
        return self._glanced[config]

    def compared(self, found: Sequence[Seen]) -> Agreement:
        """With f32, on just these frames."""
        sides = self._sides({each.number: each for each in found})
        return agreement(*sides, self.task.threshold) if sides else not_compared("no measure")

    def check(self, model: Model, config: Config, share: float = 1) -> Check:
        """Run a config, and estimate its agreement. A `share` under 1 takes fewer of the clips."""
        if same := self._as_the_reference(model, config):
            return same
        step = min(math.ceil(1 / share), len(self._covered) // ENOUGH_CLIPS)
        chosen = self._covered[:: 1 if self.whole else max(1, step)]
        kept = set(chosen.tolist())
        parts: list[Clip] = [
            list(self.reference(n for n in self._weights if n // self._length in kept))
        ]
        if config._reuses_results or self.whole:
            runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1)
            parts = [range(run[0] * self._length, self._frames_of(run[-1]).stop) for run in runs]
        return self.judge(config, self._record(model, config, parts))

    def judge(self, config: Config, record: Record) -> Check:
        """A config's results, on those of the frames that were drawn that it has."""
        found = record.seen
        expected = self.reference(number for number in self._weights if number in found)
        step = len(found) / len(expected)
        missed, objects = clips.objects_missed(found, expected, self.task.threshold, step)
        estimate = self._estimate({number: found[number] for number in expected})
        if self.metric:
            self.metrics[config] = self.metric.of(found.values(), config)
        share = clips.inferred_share(found.values())
        return Check(estimate, record, share, tuple(missed), objects, self.metrics.get(config))

    def _as_the_reference(self, model: Model, config: Config) -> Check | None:
        """The check of a config that computes just as the reference does. A few frames show it."""
        differs = config._reuses_results or config.shape != self.exact.shape or model._stateful
        precisions = {config.precision, config.then_precision}
        if differs or model.quantized or not precisions <= {None, "f32"}:
            return None
        if not (numbers := self._telling_frames()):
            return None
        record = self._record(model, config, [numbers])
        found = self.compared(list(record.seen.values()))
        if not is_plain_f32(record.run) or found.strict != 1:
            return None
        if self.wanted is not None:
            self.metrics[config] = self.wanted
        certain = dataclasses.replace(found, interval=(1, 1), strict_interval=(1, 1))
        return Check(certain, record, 1.0, (), 0, self.wanted)

    def _telling_frames(self) -> list[int]:
        """The survey's frames, or if none has a box, as many of the drawn ones that do."""
        threshold = self.task.threshold
        if not all(_is_empty(each, threshold) for each in self.surveyed.values()):
            return list(self.surveyed)
        drawn = self.reference(self._weights)
        return [n for n in drawn if not _is_empty(drawn[n], threshold)][: len(self.surveyed)]

    def metric_differs(self, value: Value | None) -> str | None:
        """Says so, if this value of the metric is not the one of f32 on every frame."""
        if not self.metric or value is None or self.wanted is None:
            return None
        if self.metric.accepts(value, self.wanted):
            return None
        return f"gives {in_words(value)} for the metric, and not {in_words(self.wanted)}"

    def best_case(self) -> Agreement:
        """What these frames could show, of a candidate that agrees on all of them."""
        return self._estimate(self.reference(self._weights))

    def what_would_settle(self, value: float, lowest: float, least: float, budget: float) -> str:
        """For an agreement whose interval reaches below `least`."""
        drawn = self.reference(self._weights)
        shown = sum(self._weights[n] for n, each in drawn.items() if not _is_empty(each))
        is_hopeless = (
            shown * (1 - least) < TRIALS_FOR_A_SHARE and 8 * len(drawn) > self.video.length
        )
        if is_hopeless or len(drawn) > 0.9 * self.video.length:
            return "Only more footage would settle it, best with more to find in it."
        more = ((value - lowest) / (value - least)) ** 1.5 if value > least else math.inf
        seconds = max(budget, MIN_BUDGET_S, self.allowance.least_budget) * np.clip(more, 2, 10)
        return f"A budget of about {10 * math.ceil(seconds / 10)} s may settle it."

    def _record(self, model: Model, config: Config, parts: Sequence[Clip], **more: bool) -> Record:
        # A metric's tracks are made afterwards, but perfkit's tracker needs the weak boxes too.
        if not config.then_every and not (self.metric and config.track is True):
            config = config.replace(track=False)
        return self._pool.call(clips.record, model, config, self.video, parts, **more)

    def _frames_of(self, clip: int) -> range:
        return range(clip * self._length, min(self.video.length, (clip + 1) * self._length))

    def _interest_of_clips(self) -> Array:
        count = math.ceil(self.video.length / self._length)
        shows = np.array([not _is_empty(each) for each in self.surveyed.values()])
        numbers = np.array(list(self.surveyed))
        near = np.interp((np.arange(count) + 0.5) * self._length, numbers, shows) > 0.25
        interest = np.where(near, NEAR, 1.0)
        if 4 * shows.sum() < len(shows):  # So rare that the next clip may well be empty again.
            interest[numbers[shows] // self._length] = WITHIN
        return np.maximum(
            interest, np.isin(np.arange(count), numbers[shows] // self._length) * NEAR
        )

    def _sides(self, found: Mapping[int, Seen]) -> tuple[list[Prediction], list[Prediction]] | None:
        """The results to compare, unless they have no measure of agreement."""
        ours, theirs = (
            [comparable(self.task, side[number].value) for number in found]
            for side in (found, self._known)
        )
        return None if any(each is None for each in ours) else (ours, theirs)  # type: ignore[return-value]

    def _estimate(self, found: Mapping[int, Seen]) -> Agreement:
        if not (sides := self._sides(found)):
            return not_compared("its results have no measure of agreement")
        places = np.array(list(found)) // self._length
        unseen = 1 - self._interest[np.unique(places)].sum() / self._interest.sum()
        sampling = Sampling(places, np.array([self._weights[n] for n in found]), float(unseen))
        return estimated(*sides, self.task.threshold, sampling)
