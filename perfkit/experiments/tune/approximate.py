"""The search for how little to infer: input size, stride and adaptivity, at each precision."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator
from functools import partial

from perfkit import stats
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.errors import ModelError, PerfkitError
from perfkit.engine.storage import PathLike
from perfkit.experiments.interleave import SessionPool, for_rounds
from perfkit.experiments.output_check import strictly
from perfkit.experiments.tune import clips
from perfkit.experiments.tune.clips import Clip, Record
from perfkit.experiments.tune.evaluator import Evaluator
from perfkit.experiments.tune.racing import WORTH_IT
from perfkit.experiments.tune.tuning import Approximation, Point, Tuning, label_of
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.tasks.agreement import Agreement

STRIDES = (2, 3, 4, 6, 8, 12, 16, 24)
SIZES = (0.85, 0.7, 0.55, 0.4)  # Of each side.
SIZE_STEP = 32
# A candidate may use only this much of the allowed disagreement, since other footage differs.
HEADROOM = 0.7
MAX_CHECKS = 4
ENOUGH_FRAMES = 480  # Fewer often miss the objects of a quiet scene.
ROUNDS, MAX_TIMED_FRAMES = 4, 1500


def _every_frame(config: Config, track: bool = False) -> Config:
    return config.replace(stride=None, adaptive=False, track=track)


class Approximator:
    """Goes on from a tuning of every frame. It searches on some clips, and checks on others."""

    def __init__(
        self,
        model: Model,
        video: PathLike,
        default: Config,
        least: float,
        budget: float,
        pool: SessionPool,
        on_progress: Listener,
    ) -> None:
        self._model, self._video, self._default, self._least = model, video, default, least
        self._budget, self._pool, self._on_progress = budget, pool, on_progress
        self._threshold = model.require_task().threshold
        baseline = Workload.of(model, _every_frame(default), video)
        self._default_fps = pool.model_only(baseline)(0.2).fps or 1
        affordable = budget * self._default_fps
        parts = clips.plan(video, round(max(affordable / 3, min(ENOUGH_FRAMES, affordable))))
        on_progress(Progress("Inferring every frame in f32"))
        exact = Config(default.runtime, "CPU", "throughput", "f32", default.shape, cache=False)
        exact = exact.replace(classes=default.classes, region=default.region)
        parts, reference = clips.with_objects(
            parts, partial(self._record, model, exact), self._threshold
        )
        halves = clips.halves(reference, self._threshold)
        self.searched, self.held_out = ([parts[place] for place in half] for half in halves)
        self._references = [[reference[place] for place in half] for half in halves]

    def run(
        self, tuned: Tuning, evaluator: Evaluator, size_is_held: bool, f32_allowed: bool
    ) -> Tuning:
        began, self._evaluator = time.perf_counter(), evaluator
        unseen = self._references[1]
        if unseen[0][0].value is None or self._agreement(unseen, unseen) is None:
            note = "No skipping was tried: f32 finds too little to compare in the clips tried."
            return dataclasses.replace(tuned, verdict=f"{tuned.verdict} {note}")
        curve, best, delivered = self._search(tuned.best, size_is_held, f32_allowed)
        agreement = clips.compared(delivered, unseen, self._threshold)
        lost, objects = clips.missed(delivered, unseen, self.held_out, self._threshold)
        steps = self._steps(best)
        rounds = self._timed(steps, curve)
        rates = [[run.fps or 0.0 for run in runs] for runs in rounds]
        ratio = stats.paired_ratio(rates[-1], rates[0])
        gains = [
            stats.paired_ratio(after, before).value for before, after in itertools.pairwise(rates)
        ]
        details = Approximation(
            curve=tuple(curve),
            levers=tuple(zip(list(steps)[1:], gains, strict=True)),
            missed=tuple(lost),
            objects=objects,
            inferred=clips.inferred_share(delivered),
            as_a_camera=self._as_a_camera(best, unseen),
        )
        passes = (strictly(agreement) or 0) >= self._least
        earlier = zip(tuned.runs, tuned.outcomes, tuned.tails_ms, strict=True)
        rows = [
            (run, (found, outcome.replace("the winner", "the best on every frame")), tail_ms)
            for run, (found, outcome), tail_ms in earlier
            if run.config not in steps.values()
        ]
        for (name, config), (*_, last) in zip(steps.items(), rounds, strict=True):
            outcome: tuple[Agreement | None, str] = None, f"a step: {name}"
            if name == list(steps)[-1]:
                outcome = agreement, "the winner" if passes else "too far from f32"
            slowest_ms = float(last.rounds[0].durations_ms.max())
            rows.append((dataclasses.replace(last, config=config), outcome, slowest_ms))
        runs, outcomes, tails_ms = zip(*rows, strict=True)
        model = evaluator.saved(best)
        return dataclasses.replace(
            tuned,
            verdict=self._verdict(best, ratio, agreement, details, passes),
            best=best,
            model=model,
            speedup=ratio.value,
            interval=ratio.interval,
            agreement=agreement,
            status="ok" if passes else "failed",
            runs=Runs(runs),
            outcomes=outcomes,
            tails_ms=tails_ms,
            seconds={**tuned.seconds, "trying strides and sizes": time.perf_counter() - began},
            notes=(*model.notes, self._method(agreement, details)),
            approximation=details,
        )

    def _search(
        self, winner: Config, size_is_held: bool, f32_allowed: bool
    ) -> tuple[list[Point], Config, Record]:
        """Every policy that was scored, the one chosen, and its results on the other clips."""
        expected, unseen = self._references
        base = winner.replace(stride=self._default.stride, adaptive=self._default.adaptive)
        tiers = [[base.precision, self._default.precision]]
        if f32_allowed and "f32" not in tiers[0]:  # The last resort.
            tiers.append(["f32"])
        curve: list[Point] = []
        for precisions in tiers:
            families = [base.replace(precision=precision) for precision in precisions]
            points = self._curve(dict(self._variants(families, expected, size_is_held)), expected)
            curve += points
            best, delivered = self._checked(points, families[0], unseen)
            if (self._agreement(delivered, unseen) or 0) >= self._least:
                break
        return curve, best, delivered

    def _agreement(self, found: Record, expected: Record) -> float | None:
        return strictly(clips.compared(found, expected, self._threshold))

    def _record(
        self, model: Model, config: Config, parts: list[Clip], lenient: bool = True
    ) -> Record:
        return self._pool.call(clips.record, model, config, parts, lenient)

    def _variants(
        self, families: list[Config], expected: Record, size_is_held: bool
    ) -> Iterator[tuple[Config, Record]]:
        """Each precision at each size, down to the first that is too far from f32."""
        for family in dict.fromkeys(families):
            family = _every_frame(family)
            with contextlib.suppress(PerfkitError):  # It cannot be run at that size.
                for config in [family, *([] if size_is_held else self._smaller(family))]:
                    self._on_progress(Progress(f"Inferring every frame: {label_of(config)}"))
                    found = self._record(self._evaluator.model(config), config, self.searched)
                    yield config, found
                    if (self._agreement(found, expected) or 0) < self._least:
                        break

    def _smaller(self, config: Config) -> Iterator[Config]:
        port, seen = self._model.inputs[0], {self._model.inputs[0].dims}
        for share in SIZES:
            sides = zip(port.layout or "", port.dims, strict=True)
            dims = tuple(
                SIZE_STEP * max(1, round(share * n / SIZE_STEP)) if axis in "HW" else n
                for axis, n in sides
            )
            if dims not in seen and max(dims) <= max(port.dims):
                seen.add(dims)
                try:
                    self._model.reshape(dims)
                except ModelError:
                    return
                yield config.replace(shape=dims)

    def _policies(self, config: Config) -> list[Config]:
        held, longest = self._default, max(2, self.searched[0].length // 3)
        strides = [held.stride] if held.stride else [None, *(n for n in STRIDES if n <= longest)]
        ways = [held.adaptive] if held.adaptive or self._model._stateful else [False, True]
        pairs = ((n, way) for n in strides for way in ways if n or not way)
        return [config.replace(stride=n, adaptive=way, track=held.track) for n, way in pairs]

    def _curve(self, found: dict[Config, Record], expected: Record) -> list[Point]:
        """Each policy's agreement, and its FPS from the cost of a frame and of an inference."""
        self._on_progress(Progress("Scoring strides"))
        workloads = [Workload.of(self._evaluator.model(c), c, self._video) for c in found]
        alone = for_rounds([partial(self._pool.model_only(w), 0.2) for w in workloads], 3)
        costs = [1 / stats.geometric_mean([run.fps or 0.0 for run in runs]) for runs in alone]
        sparse = self._pool.end_to_end(
            workloads[0].with_config(workloads[0].config.replace(stride=32)), 200
        )
        frame_s = (
            max(sparse.seconds - sparse.inferred * costs[0], sparse.seconds / 10) / sparse.frames
        )
        points = []
        for (variant, record), cost in zip(found.items(), costs, strict=True):
            for config in self._policies(variant):
                kept = clips.replayed(record, config, self._threshold)
                share = clips.inferred_share(kept)
                agreement = self._agreement(kept, expected) or 0.0
                points.append(Point(config, 1 / (frame_s + share * cost), agreement, share))
        return points

    def _checked(
        self, curve: list[Point], fallback: Config, unseen: Record
    ) -> tuple[Config, Record]:
        """The fastest candidate that holds on the other clips, as a new process runs it."""
        bar, checks = 1 - HEADROOM * (1 - self._least), 0
        # On a near-tie, the one that looks for what it may have missed.
        ranked = sorted(curve, key=lambda p: -p.fps * (1.1 if p.config.adaptive else 1))
        safest = max(curve, key=lambda p: (p.agreement, p.inferred), default=None)
        for point in ranked:
            saves = (
                not point.config._skips_frames
                or point.inferred < 0.8
                or self._default._skips_frames
            )
            if saves and point.agreement >= bar and checks < MAX_CHECKS:
                checks, found = checks + 1, self._delivered(point.config)
                value = self._agreement(found, unseen) or 0
                if value >= self._least:
                    return point.config, found
                bar = min(point.agreement + (self._least - value), (1 + point.agreement) / 2)
        last = safest.config if safest else fallback
        return last, self._delivered(last)

    def _delivered(self, config: Config) -> Record:
        self._on_progress(Progress(f"Checking {label_of(config)} on other clips"))
        self._pool.restart()
        return self._record(self._evaluator.saved(config), config, self.held_out, lenient=False)

    def _as_a_camera(self, best: Config, unseen: Record) -> float | None:
        """The agreement where boxes are predicted, and not interpolated."""
        if not best._skips_frames:
            return None
        every = _every_frame(best)
        record = self._record(self._evaluator.saved(best), every, self.held_out)
        kept = clips.replayed(record, best, self._threshold, live=True)
        return self._agreement(kept, unseen)

    def _steps(self, best: Config) -> dict[str, Config]:
        """From the default to the winner, a setting at a time."""
        every = _every_frame(best, best.track)
        steps = {
            "the default": _every_frame(self._default, best.track),
            "precision and streams": every.replace(shape=self._default.shape),
            "input size": every,
            "stride": best.replace(adaptive=False),
            "adaptive": best,
        }
        first_names = {config: name for name, config in reversed(steps.items())}
        return {name: config for name, config in steps.items() if first_names[config] == name}

    def _timed(self, steps: dict[str, Config], curve: list[Point]) -> list[list[Run]]:
        self._on_progress(Progress("Timing each step"))
        rates = {point.config: point.fps for point in curve}
        turn_s = self._budget / 3 / ROUNDS / len(steps)

        def turn(config: Config) -> Run:
            frames = max(
                8, 6 * (config.stride or 1), round(turn_s * rates.get(config, self._default_fps))
            )
            # What adaptive infers depends on the scene, so it gets more than the start.
            workload = Workload.of(self._evaluator.saved(config), config, self._video)
            return self._pool.end_to_end(workload, MAX_TIMED_FRAMES if config.adaptive else frames)

        return for_rounds([partial(turn, config) for config in steps.values()], ROUNDS)

    def _verdict(
        self,
        best: Config,
        ratio: stats.Ratio,
        agreement: Agreement,
        details: Approximation,
        passes: bool,
    ) -> str:
        agrees = f"Agreement with f32 on every frame: {strictly(agreement) or 0:.1%}"
        if not passes:
            return (
                f"Nothing kept {self._least:.0%} agreement, not even “{label_of(best)}”. {agrees}."
            )
        if details.objects:
            missed = f"{len(details.missed)} of {details.objects} objects"
            agrees += f", and {missed} were missed altogether"
        gain = f"“{label_of(best)}” gave {ratio.times('the FPS of the plain hint')}"
        if not best._skips_frames:
            gain = gain if ratio.value >= WORTH_IT else f"Keep “{label_of(best)}”"
            gain = f"This footage allows no skipping at {self._least:.0%} agreement. {gain}"
        return f"{gain}. {agrees}."

    def _method(self, agreement: Agreement, details: Approximation) -> str:
        note = (
            f"Agreement is strict, by {agreement.measure}, on {agreement.frames} frames in "
            "unbroken clips that the search did not use. It is not accuracy."
        )
        if details.as_a_camera is None:
            return note
        share = f"{details.as_a_camera:.1%}"
        return f"{note} From a camera, which cannot look ahead, it would be about {share}."
