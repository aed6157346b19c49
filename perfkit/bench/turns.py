"""Candidates that stay compiled in one worker, so that they can take short turns.

A machine's speed wanders within seconds. The shorter the turns, the more alike it is for all.
"""

import dataclasses
import random
import secrets
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from perfkit.bench import loops
from perfkit.bench.filling import open_filled
from perfkit.bench.opening import Opened
from perfkit.bench.single import callable_run, check_callable
from perfkit.config import Config
from perfkit.models.model import Model
from perfkit.pipeline.running import run_video
from perfkit.processor import CpuTimes
from perfkit.progress import Listener, Progress
from perfkit.results.contention import Contention
from perfkit.results.run import Run
from perfkit.results.samples import Samples
from perfkit.worker import Worker

MOST_OPEN = 8
LEAST_ROUNDS, TURN_S = 4, 0.1
TIMEOUT_S = 600

_open: dict[Hashable, tuple[Opened, float]] = {}  # In the worker: each with its last turn's rate.


@dataclass(frozen=True)
class Turn:
    """One round of a candidate, and the seconds spent measuring it, warm-up included."""

    run: Run
    spent_s: float


Taker = Callable[[float], Turn]  # Takes a turn of about that many seconds.


class Arena:
    def __init__(self, timeout: float = TIMEOUT_S) -> None:
        self.worker, self._timeout = Worker(), timeout

    def call(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        return self.worker.call(function, *args, timeout=self._timeout, **keywords)

    def alone(self, model: Model, config: Config, inputs: Any, seconds: float) -> Turn:
        """Run the model alone for about `seconds`."""
        return self.call(_alone, model, config, inputs, seconds)

    def taker(self, model: Model, config: Config, inputs: Any = None) -> Taker:
        """A candidate with a session of its own, even if another has the same model and config."""
        own = secrets.token_hex(8)
        return lambda seconds: self.call(_alone, model, config, inputs, seconds, own)

    def end_to_end(
        self, model: Model, config: Config, video: Any, frames: int, **keywords: Any
    ) -> Turn:
        """Take the start of a video through to an annotated copy, which is thrown away."""
        with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
            run = self.call(
                run_video, video, model, config=config, out=Path(folder, "out.mp4"),
                max_frames=frames, model_only=False, live=False, **keywords,
            )  # fmt: skip
        source = dataclasses.replace(run.video.sources[0], out=None)
        video = dataclasses.replace(run.video, sources=(source,))
        return Turn(dataclasses.replace(run, video=video), run.seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.worker.close()


def of_callable(function: Callable[[], object], settings: dict[str, Any]) -> Taker:
    """Turns for a callable, in the caller's process."""
    check_callable(function, settings)
    rate = None

    def take(seconds: float) -> Turn:
        nonlocal rate
        samples, contention = _turn(loops.BlockingLoop(function, time.perf_counter), seconds, rate)
        rate = samples.rate
        return Turn(callable_run(function, samples, contention), contention.seconds)

    return take


def alternate(takers: Sequence[Taker], seconds: float, tell: Listener) -> list[Run]:
    """Each candidate's run, after shuffled rounds that measure for about `seconds` in all."""
    runs: list[Run] = []
    for runs in rounds_of(takers, seconds, tell):  # noqa: B007
        pass
    return runs


def rounds_of(takers: Sequence[Taker], seconds: float, tell: Listener) -> Iterator[list[Run]]:
    """Each candidate's run so far, after each whole round."""
    turn_s = min(TURN_S, seconds / len(takers) / (2 * LEAST_ROUNDS))
    runs: dict[int, Run] = {}
    spent, done = 0.0, 0
    while done < LEAST_ROUNDS or spent < seconds:
        for index in random.sample(range(len(takers)), len(takers)):
            turn = takers[index](turn_s)
            runs[index] = runs[index]._joined(turn.run) if done else turn.run
            spent += turn.spent_s
            tell(Progress("Taking turns", spent, seconds))
        done += 1
        yield [runs[index] for index in range(len(takers))]


def _alone(model: Model, config: Config, inputs: Any, seconds: float, own: str = "") -> Turn:
    key = (model.files, model.inputs, config, own)
    opened, rate = _open.pop(key, (None, None))
    if opened is None:
        if len(_open) >= MOST_OPEN:
            _open.pop(next(iter(_open)))[0].session.close()
        opened = open_filled(model, config, inputs, True, lambda _: None, time.perf_counter)
    samples, contention = _turn(loops.loop_for(opened.session, time.perf_counter), seconds, rate)
    _open[key] = opened, samples.rate or 0.0
    return Turn(opened.run(rounds=(samples,), contention=contention), contention.seconds)


def _turn(loop: loops.Loop, seconds: float, last_rate: float | None) -> tuple[Samples, Contention]:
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
