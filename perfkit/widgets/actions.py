"""What the explorer's buttons ask of the worker process, and the thread that waits for it."""

import dataclasses
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import perfkit as pk
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.results.page import Answer
from perfkit.results.run import Run
from perfkit.worker import Worker

SHOW_EVERY_S = 0.45


@dataclass(frozen=True)
class Order:
    """The state of the form when a button was pressed."""

    model: Any
    video: str
    mode: str
    config: Config
    seconds: float
    frames: int
    out: Path | None = None
    approximate: bool = False
    then: Any = None


@dataclass(frozen=True)
class Entry:
    """A row of the table."""

    run: Run
    code: str


def entry(model: Model, run: Run, video: str | None) -> Entry:
    return Entry(run, Workload.of(model, run.config, video if model.task else None).code(run))


def _loaded(order: Order, progress: Listener) -> tuple[Model, str | None]:
    progress(Progress("Loading the model (a catalog model is downloaded once)"))
    model = pk.load_model(pk.load_model(order.model)._alone(), then=order.then)
    return model, order.video if order.mode != "model" or model.task else None


def measure(order: Order, progress: Listener) -> Entry:
    model, video = _loaded(order, progress)
    if order.mode == "model":
        run = pk.benchmark(
            model, config=order.config, inputs=video, seconds=order.seconds, progress=progress
        )
    else:
        run = pk.run_video(
            order.video,
            model,
            config=order.config,
            out=order.out,
            max_frames=order.frames,
            progress=progress,
            show=True,
        )
    return entry(model, run, video)


@dataclass(frozen=True)
class Reply:
    """What Tune or Why? found. `config` holds the settings that it recommends, if any."""

    answer: Answer
    config: Config | None
    entry: Entry


def tune(order: Order, progress: Listener) -> Reply:
    model, video = _loaded(order, progress)
    asked, goal = order.config, "end-to-end"
    if order.mode == "model":
        goal = "latency" if asked.hint == "latency" else "throughput"
    held = Config(asked.runtime, asked.device, cache=asked.cache, track=asked.track)
    held = held.replace(classes=asked.classes, region=asked.region, tiles=asked.tiles)
    held = held.replace(then_device=asked.then_device)
    if not order.approximate:
        held = held.replace(shape=asked.shape, stride=asked.stride, adaptive=asked.adaptive)
        held = held.replace(then_every=asked.then_every)
    result = pk.tune(
        model,
        video,
        goal,
        budget=15 * order.seconds,
        annotate=order.mode == "save",
        approximate=order.approximate,
        config=held,
        progress=progress,
    )
    if not result.winner:
        raise pk.PerfkitError(result.verdict)
    return Reply(Answer.of(result), result.best, Entry(result.winner, result.code()))


def diagnose(order: Order, progress: Listener) -> Reply:
    model, _ = _loaded(order, progress)
    video = None if order.mode == "model" else order.video
    result = pk.diagnose(
        model,
        video,
        config=order.config,
        seconds=2 * order.seconds,
        annotate=order.mode == "save",
        progress=progress,
    )
    assert result.run
    confirmed = (each.config for each in result.findings if each.verdict == "confirmed")
    row = measure(order, progress) if video else entry(model, result.run, None)
    return Reply(Answer.of(result), next(filter(None, confirmed), None), row)


def export(order: Order, progress: Listener, source: str | None, then: str | None = None) -> Path:
    model, video = _loaded(order, progress)
    if (model.source, model.then and model.then.source) != (source, then):
        both = f"{source}, then {then}" if then else source
        raise pk.PerfkitError(f"That run is of {both}. Choose it in the form, and export again.")
    assert order.out
    return pk.export(model, order.out, video=video, config=order.config)


class Runner:
    """Runs one job at a time, off the kernel's thread."""

    _all: ClassVar["weakref.WeakSet[Runner]"] = weakref.WeakSet()

    def __init__(self, show: Listener) -> None:
        # The idle workers of other explorers hold memory, and restart on demand.
        for other in [runner for runner in self._all if not runner.busy]:
            other._worker.close()
        self._all.add(self)
        self._show = show
        self._worker: Worker = Worker()
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._shown: tuple[float, Progress] = (0.0, Progress(""))

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, job: Callable[..., Any], order: Order, done: Callable[[Any], None]) -> None:
        """`done` gets the job's result, or its error, or `None` if it was stopped."""

        def run() -> None:
            try:
                result = self._worker.call(job, order, progress=self._heard)
            except Exception as error:
                result = None if self._stopping else error
            done(result)

        self._stopping = False
        self._thread = threading.Thread(target=run, name="perfkit-explorer", daemon=True)
        self._thread.start()

    def _heard(self, update: Progress) -> None:
        if self._stopping:  # Stop came before there was a process to kill.
            self._worker.kill()
        elif update.phase != self._shown[1].phase or time.monotonic() > self._shown[0]:
            self._shown = time.monotonic() + SHOW_EVERY_S, dataclasses.replace(update, jpeg=None)
            self._show(update)

    def stop(self) -> None:
        if self.busy:
            self._stopping = True
            self._worker.kill()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def close(self) -> None:
        self.stop()
        self.wait()
        self._worker.close()
