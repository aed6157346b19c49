"""Measuring candidates against each other in rounds, while they stay compiled in one worker.

A machine's speed wanders within seconds. In short, shuffled rounds, that falls on all alike.
"""

import dataclasses
import functools
import random
import secrets
import tempfile
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from perfkit import stats
from perfkit.bench import loops
from perfkit.bench.benchmark import callable_run
from perfkit.bench.compiled import Compiled
from perfkit.bench.workload import Workload
from perfkit.engine.errors import PerfkitError
from perfkit.machine.cpu import CpuTimes
from perfkit.progress import Listener, Progress, ignore_progress
from perfkit.results.contention import Contention
from perfkit.results.run import Run
from perfkit.results.samples import Samples
from perfkit.video.run_video import run_video
from perfkit.worker import Worker, status_of

VIDEO_ROUNDS = 4
MIN_ROUNDS, ROUND_S = 4, 0.1
RNG = random.Random()  # Its own, so that a user's seed neither fixes the order nor is used up.

MAX_OPEN = 8
TIMEOUT_S = 600
_open: dict[Hashable, tuple[Compiled, float]] = {}  # In the worker: each with its last rate.


@dataclass(eq=False)
class Candidate:
    """Something to measure. `measure` gives one round, and `run` joins the rounds so far."""

    measure: Callable[[], Run]
    run: Run | None = field(default=None, init=False)
    rounds: list[Run] = field(default_factory=list, init=False)
    error: PerfkitError | None = field(default=None, init=False)

    def measure_round(self) -> None:
        """Measure once more. A failure is kept in `error`."""
        try:
            self.record(self.measure())
        except PerfkitError as error:
            self.fail(error)

    def record(self, run: Run) -> None:
        if self.run and _identity(self.run) != _identity(run):
            raise PerfkitError(
                "The device in use or the model's files changed between rounds. Measure again."
            )
        self.run = self.run._joined(run) if self.run else run
        self.rounds.append(run)

    def fail(self, error: PerfkitError) -> None:
        self.error = error

    @property
    def spent_s(self) -> float:
        return sum(map(time_spent, self.rounds))


C = TypeVar("C", bound=Candidate)


@dataclass(frozen=True)
class Outcome:
    """The candidates after `rounds` whole rounds. `interrupted` says that Ctrl-C ended them."""

    candidates: Sequence[Candidate]
    rounds: int
    interrupted: bool

    def check(self) -> None:
        """Pass on a Ctrl-C, for a caller that has no use for a partial result."""
        if self.interrupted:
            raise KeyboardInterrupt

    def paired(self) -> list[Run]:
        """Each candidate's run over the whole rounds only, so that they pair up round for round."""
        if not self.rounds:
            self.check()
        return _in_series(
            [functools.reduce(Run._joined, each.rounds[: self.rounds]) for each in self.candidates]
        )

    def rows(self, placeholders: Sequence[Run]) -> list[Run]:
        """Each candidate's run with its status. A placeholder stands in where it has none."""
        runs = []
        for candidate, placeholder in zip(self.candidates, placeholders, strict=True):
            run = candidate.run or placeholder
            if error := candidate.error:
                run = dataclasses.replace(run, status=status_of(error), error=str(error))
            elif self.interrupted:
                run = dataclasses.replace(run, status="interrupted")
            runs.append(run)
        return _in_series(runs)


def interleave(
    candidates: Sequence[C],
    select: Callable[[list[C], int], Sequence[C]],
    on_progress: Callable[[float], None] = lambda _: None,
    drop_failed: bool = False,
) -> Outcome:
    """Measure the candidates in shuffled rounds, until `select` picks none or Ctrl-C is pressed.

    Args:
        candidates: What to measure.
        select: Given those still in and the number of rounds done, it picks those that go on.
        on_progress: Told the rounds done, with a fraction, before each measurement.
        drop_failed: Go on without a candidate that fails. Otherwise its error is raised.
    """
    alive, done = list(candidates), 0
    try:
        while alive := list(select([each for each in alive if not each.error], done)):
            for place, candidate in enumerate(RNG.sample(alive, len(alive))):
                on_progress(done + place / len(alive))
                candidate.measure_round()
                if candidate.error and not drop_failed:
                    raise candidate.error
            done += 1
    except KeyboardInterrupt:
        return Outcome(candidates, done, interrupted=True)
    return Outcome(candidates, done, interrupted=False)


def for_seconds(
    measures: Sequence[Callable[[float], Run]],
    seconds: float,
    on_progress: Listener = ignore_progress,
) -> Outcome:
    """Interleave for about `seconds` in all. Each measure is given the length of a round."""
    round_s = min(ROUND_S, seconds / len(measures) / (2 * MIN_ROUNDS))
    candidates = [Candidate(partial(measure, round_s)) for measure in measures]

    def spent_s() -> float:
        return sum(each.spent_s for each in candidates)

    return interleave(
        candidates,
        lambda alive, done: alive if done < MIN_ROUNDS or spent_s() < seconds else [],
        lambda _: on_progress(Progress("Measuring in rounds", spent_s(), seconds)),
    )


def for_rounds(measures: Sequence[Callable[[], Run]], count: int) -> list[list[Run]]:
    """Interleave for `count` rounds, and give each measure's runs. Ctrl-C is passed on."""
    candidates = [Candidate(measure) for measure in measures]
    interleave(candidates, lambda alive, done: alive if done < count else []).check()
    return [each.rounds for each in candidates]


def fps_ratio(ours: Sequence[Run], theirs: Sequence[Run]) -> stats.Ratio:
    """Of two sides of `for_rounds`, paired round by round."""
    return stats.paired_ratio(*([run.fps or 0.0 for run in side] for side in (ours, theirs)))


def time_spent(run: Run) -> float:
    """The seconds of measuring that a round cost, warm-up included."""
    return run.contention.seconds if run.contention and not run.video else run.seconds


def _identity(run: Run) -> object:
    return run.execution_devices, run.model_hash


def _in_series(runs: Sequence[Run]) -> list[Run]:
    series = secrets.token_hex(8)
    return [dataclasses.replace(run, series=series) for run in runs]


class SessionPool:
    """A worker process, and the sessions that are open in it."""

    def __init__(self, timeout: float | None = TIMEOUT_S, annotate: bool = True) -> None:
        self._worker, self._timeout, self._annotate = Worker(), timeout, annotate

    def call(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        return self._worker.call(function, *args, timeout=self._timeout, **keywords)

    def model_only(self, workload: Workload) -> Callable[[float], Run]:
        """A function that runs the model for some seconds, in a session of its own."""
        return partial(self.call, _model_only, secrets.token_hex(8), workload)

    def end_to_end(self, workload: Workload, frames: int, **keywords: Any) -> Run:
        """Take the start of the footage through the pipeline. Its annotated copy is not kept."""
        with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
            out = Path(folder, "out.mp4") if self._annotate else None
            keywords |= {"config": workload.config, "out": out, "max_frames": frames}
            keywords = {"model_only": False, "live": False, **keywords}
            run = self.call(run_video, workload.footage, workload.model, **keywords)
        source = dataclasses.replace(run.video.sources[0], out=None)
        return dataclasses.replace(run, video=dataclasses.replace(run.video, sources=(source,)))

    def restart(self) -> None:
        """Later calls get a new process, and so new compiles."""
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.close()


def rounds_of_callable(function: Callable[[], object]) -> Callable[[float], Run]:
    """As `SessionPool.model_only`, for a callable, which stays in the caller's process."""
    rate = None

    def measure(seconds: float) -> Run:
        nonlocal rate
        loop = loops.BlockingLoop(function, time.perf_counter)
        samples, contention = _one_round(loop, seconds, rate)
        rate = samples.rate
        return callable_run(function, samples, contention)

    return measure


def _model_only(key: str, workload: Workload, seconds: float) -> Run:
    compiled, rate = _open.pop(key, (None, None))
    if compiled is None:
        if len(_open) >= MAX_OPEN:
            _open.pop(next(iter(_open)))[0].session.close()
        compiled = workload.compile(verify=True)
    loop = loops.loop_for(compiled.session, time.perf_counter)
    samples, contention = _one_round(loop, seconds, rate)
    _open[key] = compiled, samples.rate or 0.0
    return compiled.run(rounds=(samples,), contention=contention)


def _one_round(
    loop: loops.Loop, seconds: float, last_rate: float | None
) -> tuple[Samples, Contention]:
    clock, before = time.perf_counter, CpuTimes.now()
    began = clock()
    # The others have had the caches since. A slow model does not notice that, and cannot spare
    # the time.
    if last_rate is None or last_rate * seconds > 10 * loop.width:
        loop.run(began + seconds / (2 if last_rate is None else 10))
        loop.drain()
    loop.recorder.warmup = loop.recorder.count
    loop.run(clock() + seconds)
    loop.drain()
    contention = Contention.since(before)
    return loop.recorder.samples(), contention
