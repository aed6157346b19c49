"""Workloads that stay compiled in one worker, so that a round costs no compile."""

import dataclasses
import secrets
import tempfile
import time
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, Self

from perfkit.bench import loops
from perfkit.bench.benchmark import callable_run
from perfkit.bench.compiled import Compiled
from perfkit.bench.workload import Workload
from perfkit.machine.cpu import CpuTimes
from perfkit.pipeline.run import run_video
from perfkit.results.contention import Contention
from perfkit.results.run import Run
from perfkit.results.samples import Samples
from perfkit.worker import Worker

MAX_OPEN = 8
TIMEOUT_S = 600
_open: dict[Hashable, tuple[Compiled, float]] = {}  # In the worker: each with its last rate.


class SessionPool:
    """A worker process, and the sessions that are open in it."""

    def __init__(self, timeout: float = TIMEOUT_S, annotate: bool = True) -> None:
        self._worker, self._timeout, self._annotate = Worker(), timeout, annotate

    def call(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        return self._worker.call(function, *args, timeout=self._timeout, **keywords)

    def model_only(self, workload: Workload) -> Callable[[float], Run]:
        """A function that runs the model for some seconds, in a session of its own."""
        return partial(self.call, _model_only, secrets.token_hex(8), workload)

    def end_to_end(self, workload: Workload, frames: int, **keywords: Any) -> Run:
        """Take the start of the footage through the pipeline. Its annotated copy is not kept."""
        with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
            run = self.call(
                run_video, workload.footage, workload.model, config=workload.config,
                out=Path(folder, "out.mp4") if self._annotate else None, max_frames=frames,
                model_only=False, live=False, **keywords,
            )  # fmt: skip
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
