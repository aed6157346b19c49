"""The stages of one tuning, and the share of the budget that each gets."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfkit.bench import quantize
from perfkit.bench.workload import Workload
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import PerfkitError, installed, warn
from perfkit.engine.storage import PathLike
from perfkit.engine.whole_image import Classification
from perfkit.experiments.evaluate.dataset import Dataset
from perfkit.experiments.interleave import SessionPool, time_spent
from perfkit.experiments.tune import clips, input_sizes, verdicts
from perfkit.experiments.tune.approximate import MIN_CHECKS, MIN_ROUNDS, Approximator
from perfkit.experiments.tune.budget import Budget, Costs
from perfkit.experiments.tune.evaluator import Evaluator, every_frame
from perfkit.experiments.tune.evidence import (
    CLIP_FRAMES,
    ENOUGH_CLIPS,
    Allowance,
    Evidence,
    decoding_seconds,
    exact,
)
from perfkit.experiments.tune.metric import Metric
from perfkit.experiments.tune.racing import Trial
from perfkit.experiments.tune.search import Search, Space
from perfkit.experiments.tune.tuning import Tuning
from perfkit.footage import Recording
from perfkit.models.inputs import SPREAD_FRAMES
from perfkit.models.model import Model

ROUNDS_IN_A_BUDGET = 300
# The least share of the budget for timing candidates on every frame: alone, and before a search
# for strides, which gains far more.
MEASURING, BEFORE_STRIDES = 0.5, 0.06
USUAL_CANDIDATES = 10  # That are compiled, in a search on every frame.
TIMED_FRAMES = 8
ZOOMING = 0.08  # Of the budget, for trying a larger input.


@dataclass(frozen=True)
class Order:
    """What `tune` was asked for. `least` is the agreement or the accuracy that has to be kept."""

    model: Model
    footage: PathLike | None
    space: Space
    goal: str
    limit_ms: float | None
    least: float
    calibration: Any
    dataset: Dataset | None
    metric: Metric | None
    approximate: bool
    size_is_held: bool
    own_video: bool
    notes: Sequence[str]


class Stages:
    """It times the parts of the work, says how long the whole will take, and then does it."""

    def __init__(self, order: Order, budget: Budget, pool: SessionPool) -> None:
        self._order, self._budget, self._pool = order, budget, pool
        self._default, self._notes = order.space.default, list(order.notes)
        self._evidence: Evidence | None = None
        self._to_quantise: list[str] = []  # The settings that may be int8.

    def run(self) -> Tuning:
        order, budget = self._order, self._budget
        measuring_s = self._plan()
        too_small = self._survey()
        round_s = min(1.0, max(0.02, budget.asked / ROUNDS_IN_A_BUDGET))
        evaluator = Evaluator(
            order.model,
            order.footage,
            order.goal,
            round_s,
            self._pool,
            lambda update: budget.report(update.phase),
            order.calibration,
            order.dataset,
            self._evidence,
        )
        evaluator.checks_strides = order.approximate or order.metric is not None
        if self._int8_s:
            for name in self._to_quantise:
                with contextlib.suppress(PerfkitError):  # The search tells of it.
                    evaluator.model(self._default.replace(**{name: "int8"}))  # type: ignore[arg-type]
            budget.total += evaluator.quantising_s - self._int8_s  # The search keeps its own time.
        if order.approximate:
            tuned = self._approximate(evaluator, measuring_s)
        else:
            tuned = self._on_every_frame(evaluator, measuring_s)[0]
        seconds = dict(tuned.seconds)
        seconds["compiling"] = max(0.0, budget.spent - sum(seconds.values()))
        verdict = f"{tuned.verdict} {too_small}" if too_small else tuned.verdict
        return dataclasses.replace(
            tuned, verdict=verdict, seconds=seconds, _too_small=too_small or ""
        )

    def _plan(self) -> float:
        """Settle what is affordable, and announce the total. Gives the seconds for measuring."""
        order, budget, model = self._order, self._budget, self._order.model
        budget.report("Timing the model")
        is_judged_on_video = isinstance(model.task, Detection | Classification) and not (
            order.dataset or model._stateful
        )
        wanted = order.footage and (
            is_judged_on_video or order.approximate or order.metric or model.then
        )
        video = Recording.of(order.footage) if order.footage and wanted else None
        self._costs = costs = self._timed(video)
        frames, reading_s = SPREAD_FRAMES // 2, 0.0
        if order.dataset:
            frames = len(order.dataset.samples)
        self._int8_s = self._seconds_for_int8()
        on_top = {"making INT8, which is done only once": self._int8_s} if self._int8_s else {}
        if video:
            allowance = Allowance.of(video, costs, budget.asked, order.approximate)
            self._evidence = Evidence(
                model, video, self._default, allowance, self._pool, order.metric
            )
            frames, reading_s = allowance.checked, allowance.covered * costs.decoding
            if self._evidence.whole:
                passes = 1.5 if order.approximate else 3
                on_top["inferring every frame"] = (
                    passes * video.length * (costs.inference + costs.decoding)
                )
        if order.approximate:
            assert self._evidence
            allowance = self._evidence.allowance
            frames += 3 * allowance.surveyed + max(CLIP_FRAMES, allowance.searched) + MIN_ROUNDS * 8
            # Where bold candidates fail, a modest one has to be checked too.
            frames += min(allowance.covered, ENOUGH_CLIPS * CLIP_FRAMES) * 2 // 3
            least_s = 2 * costs.process + (12 + MIN_CHECKS) * costs.compile + 6 * reading_s
            budget.announce(least_s + frames * costs.inference + 0.2 * budget.asked, on_top)
            return BEFORE_STRIDES * budget.asked
        passes = 2 + len(list(order.space.families("CPU", None))) // 2
        # A short budget ends before it has come to every candidate.
        compiles = 4 + min(USUAL_CANDIDATES, budget.asked / (20 * costs.inference + 0.5))
        others_s = 2 * costs.process + compiles * costs.compile
        others_s += passes * (frames * costs.inference + reading_s)
        measuring_s = max(MEASURING * budget.asked, budget.left - others_s)
        budget.announce(others_s + measuring_s, on_top)
        return measuring_s

    def _timed(self, video: Recording | None) -> Costs:
        """The reference, for a moment."""
        clock, default = time.perf_counter, self._default
        began = clock()
        self._pool.call(every_frame, default)  # Any call will do, to start it and import the tuner.
        started = clock()
        model, config = self._order.model, exact(default).replace(track=False)
        run = self._pool.model_only(Workload.of(model._alone(), config))(0.2)
        compile_s = max(0.0, clock() - started - time_spent(run))
        fps = (run.fps or 1) / math.prod(config.tiles or (1,))
        if model.then and video:  # What a frame costs depends on its boxes.
            some = np.unique(np.linspace(0, video.length - 1, TIMED_FRAMES).astype(int)).tolist()
            fps = self._pool.call(clips.record, model, config, video, [some], timed=True).fps
            compile_s *= 2
        decoding_s = decoding_seconds(video) if video else 0.0
        return Costs(started - began, compile_s, 1 / fps, decoding_s)

    def _seconds_for_int8(self) -> float:
        """The time for making INT8, which is left out if that takes longer than the budget."""
        order, costs, space = self._order, self._costs, self._order.space
        configs = [self._default, *space.families("", None)]
        second = order.model.then
        if not order.model.quantized and any(config.precision == "int8" for config in configs):
            self._to_quantise.append("precision")
        if (
            second
            and not second.quantized
            and "int8" in space.allowed.get("then_precision", ["int8"])
        ):
            self._to_quantise.append("then_precision")
        if not self._to_quantise or not order.footage or not installed("nncf"):
            return 0
        # With a repair, as timed for some detectors and classifiers.
        inference_s = costs.inference / math.prod(self._default.tiles or (1,))
        seconds = (
            2 * costs.process * len(self._to_quantise) + 36 * costs.compile + 600 * inference_s
        )
        is_stored = not second and quantize.is_stored(order.model, order.calibration)
        most_s = self._budget.asked / (4 if order.approximate else 1)  # Strides gain far more.
        fits = (
            is_stored
            or seconds <= most_s
            or any(name in space.allowed for name in self._to_quantise)
        )
        space.has_time_for_int8 = fits
        if fits:
            return 0 if is_stored else seconds
        self._notes.append(
            f"INT8 was not tried, since making it takes about {seconds:.0f} s. Give a larger "
            "budget, or name it among the precisions."
        )
        return 0

    def _survey(self) -> str | None:
        """Gives a warning if the reference itself sees little of what is there."""
        if not self._evidence:
            return None
        self._budget.report("Looking for objects in f32")
        began = self._budget.spent
        self._evidence.survey()
        inferences = ZOOMING * self._budget.asked / self._costs.inference
        own_video = self._order.own_video
        found = (
            input_sizes.larger_finds_more(self._evidence, self._pool, inferences)
            if own_video
            else None
        )
        self._surveying_s = self._budget.spent - began
        return found and warn(found)

    def _on_every_frame(self, evaluator: Evaluator, measuring_s: float) -> tuple[Tuning, Search]:
        order, budget = self._order, self._budget
        search = Search(
            order.space,
            evaluator,
            order.goal,
            order.limit_ms,
            measuring_s,
            order.least,
            lambda update: budget.report(update.phase),
        )
        search.notes, search.by_accuracy = self._notes, order.dataset is not None
        search.has_final = not evaluator.only_glances
        share = 1 if search.has_final else 0.35
        search.is_overdue = lambda: budget.left < (1 - share) * budget.search_s
        search.run()
        winner = evaluator.saved(search.winner.config) if search.winner.eligible else order.model
        checking_s = evaluator.checking_s + (self._surveying_s if self._evidence else 0)
        seconds = {
            "measuring": search.race.spent_s,
            "quantising": evaluator.quantising_s,
            "checking": checking_s,
        }
        tuned = verdicts.result_of(search, winner, seconds)
        if self._evidence and search.has_final:
            tuned = verdicts.with_doubts(tuned, search, self._evidence, budget.asked)
        return tuned, search

    def _approximate(self, evaluator: Evaluator, measuring_s: float) -> Tuning:
        order, budget, evidence = self._order, self._budget, self._evidence
        assert evidence
        budget.report("Inferring some clips in f32")
        began = budget.spent
        searched = evidence.clips_to_search()
        while (evidence.best_case().at_least or 0) < order.least and evidence.frames_to_double:
            if evidence.frames_to_double * self._costs.inference > budget.left / 3:
                break
            evidence.double()
        too_little = verdicts.not_searched(
            evidence.best_case(), evidence, order.least, budget.asked
        )
        self._surveying_s += budget.spent - began
        if too_little:
            tuned = self._on_every_frame(evaluator, max(measuring_s, budget.left / 3))[0]
            is_exact = tuned.agreement and tuned.agreement.at_least in (None, 1)
            is_kept = tuned.status == "ok" and tuned.best == self._default and is_exact
            rest = "Keep the default." if is_kept else tuned.verdict
            return dataclasses.replace(tuned, verdict=f"{too_little} {rest}")
        order.space.default, evaluator.only_glances = every_frame(self._default), True
        tuned, search = self._on_every_frame(evaluator, measuring_s)
        if tuned.status != "ok":
            return tuned
        began, model = budget.spent, order.model
        f32_allowed = "f32" in order.space.allowed.get("precision", ["f32"]) and not model.quantized
        approximator = Approximator(
            evaluator,
            evidence,
            searched,
            self._default,
            order.least,
            budget,
            self._costs,
            self._pool,
        )
        if order.limit_ms:
            f32_allowed &= any(t.config.precision == "f32" for t in _candidates(search) if t.run)
        leader = (search.leader or search.winner).config
        # One round on every frame is too little to rule INT8 out by.
        families = {(leader.precision, leader.then_precision): leader}
        for trial in _candidates(search):
            precisions = trial.config.precision, trial.config.then_precision
            if trial is search.default or "int8" in precisions:
                families.setdefault(precisions, trial.config)
        found = approximator.run(list(families.values()), order.size_is_held, f32_allowed)
        winner = evaluator.saved(found.best.config) if found.best else model
        tuned = verdicts.approximated(tuned, found, winner, evidence, order.least, budget.asked)
        seconds = {**tuned.seconds, "trying strides and sizes": budget.spent - began}
        return dataclasses.replace(tuned, seconds=seconds)


def _candidates(search: Search) -> list[Trial]:
    """Those that agree, and that were not seen to be over the limit."""
    agreeing = (t for t in search.trials if t.eligible and (t.agreement or t.run))
    return [trial for trial in agreeing if not trial.run or search.race.within_limit(trial)]
