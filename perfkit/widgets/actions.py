"""What the explorer's buttons ask of the worker process, and the thread that waits for it."""

import dataclasses
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import perfkit as pk
from perfkit.bench.workload import Workload
from perfkit.config import FIELDS, Config
from perfkit.engine.errors import ModelError
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.results.page import Answer
from perfkit.results.run import Run
from perfkit.worker import Worker

SHOW_EVERY_S = 0.45


Chosen = Mapping[str, str]  # The form's model, video and the like, as text that can be kept.


@dataclass(frozen=True)
class Subject:
    """What is measured. `task` overrides how the model is read."""

    model: Any
    shape: str
    task: Mapping[str, Any]
    then: Any
    video: str

    def load(self) -> Model:
        shape = self.shape.split(";") if self.shape else None
        first = pk.load_model(self.model, shape=shape, **self.task)._alone()
        return pk.load_model(first, then=self.then)


@dataclass(frozen=True)
class Order:
    """The state of the form when a button was pressed."""

    subject: Subject
    chosen: Chosen
    config: Config
    seconds: float
    frames: int
    budget: float
    approximate: bool = False
    out: Path | None = None
    out_height: int | None = None
    min_agreement: float | None = None

    @property
    def mode(self) -> str:
        return self.chosen["mode"]


@dataclass(frozen=True)
class Entry:
    """A row of the table. A run that was made elsewhere has nothing `chosen`."""

    run: Run
    code: str
    chosen: Chosen | None = None


def entry(model: Model, run: Run, video: str | None, chosen: Chosen | None = None) -> Entry:
    workload = Workload.of(model, run.config, video if model.task else None)
    return Entry(run, workload.code(run), chosen)


def _loaded(order: Order, progress: Listener) -> tuple[Model, str | None]:
    progress(Progress("Loading the model (a catalog model is downloaded once)"))
    model = order.subject.load()
    return model, order.subject.video if order.mode != "model" or model.task else None


def measure(order: Order, progress: Listener) -> Entry:
    model, video = _loaded(order, progress)
    if order.mode == "model":
        run = pk.benchmark(
            model, config=order.config, inputs=video, seconds=order.seconds, progress=progress
        )
    else:
        run = pk.run_video(
            order.subject.video,
            model,
            config=order.config,
            out=order.out,
            out_height=order.out_height if order.out else None,
            max_frames=order.frames,
            progress=progress,
            show=True,
        )
    return entry(model, run, video, order.chosen)


@dataclass(frozen=True)
class Reply:
    """What Tune or Why? found. `config` holds the settings that it recommends, if any."""

    answer: Answer
    config: Config | None
    chosen: Chosen | None  # What it is an answer about.


def tune(order: Order, progress: Listener) -> tuple[Entry, Reply]:
    model, video = _loaded(order, progress)
    asked, goal = order.config, "end-to-end"
    if order.mode == "model":
        goal = "latency" if asked.hint == "latency" else "throughput"
    held = Config(asked.runtime, asked.device, cache=asked.cache, track=asked.track)
    held = held.replace(classes=asked.classes, region=asked.region, tiles=asked.tiles)
    held = held.replace(then_device=asked.then_device)
    held = held.replace(properties=asked.properties, hwaccel=asked.hwaccel)
    if not order.approximate:
        held = held.replace(shape=asked.shape, stride=asked.stride, adaptive=asked.adaptive)
        held = held.replace(then_every=asked.then_every)
    result = pk.tune(
        model,
        video,
        goal,
        budget=order.budget,
        min_agreement=order.min_agreement,
        precision=["f32", "int8"] if asked.precision == "int8" else None,
        annotate=order.mode == "save",
        approximate=order.approximate,
        config=held,
        progress=progress,
    )
    if not result.winner:
        raise pk.PerfkitError(result.verdict)
    row = Entry(result.winner, result.code(), order.chosen)
    return row, Reply(Answer.of(result), result.best, order.chosen)


def diagnose(order: Order, progress: Listener) -> tuple[Entry, Reply]:
    model, _ = _loaded(order, progress)
    video = None if order.mode == "model" else order.subject.video
    result = pk.diagnose(
        model,
        video,
        config=order.config,
        seconds=2 * order.seconds,
        annotate=order.mode == "save",
        progress=progress,
    )
    assert result.run
    remedies = [
        each.config for each in result.findings if each.config and each.verdict == "confirmed"
    ]
    row = measure(order, progress) if video else entry(model, result.run, None, order.chosen)
    return row, Reply(Answer.of(result), together(order.config, remedies), order.chosen)


def together(config: Config, remedies: Sequence[Config]) -> Config | None:
    """The config with every remedy's changes. Where two differ, the first has its way."""
    changes = {
        name: getattr(remedy, name)
        for remedy in reversed(remedies)
        for name in FIELDS
        if getattr(remedy, name) != getattr(config, name)
    }
    return config.replace(**changes) if changes else None


def export(row: Entry, subjects: Sequence[Subject], out: Path, progress: Listener) -> Path:
    """A program for a run, from the first of these whose files are the ones that it measured."""
    progress(Progress("Writing the program"))
    run = row.run
    for subject in subjects:
        try:
            model = subject.load()
        except ModelError:  # It has been moved.
            continue
        if is_of(run, model) and (not run.then or (model.then and is_of(run.then, model.then))):
            if not row.chosen and run.video:
                _check_reading(run, model, run.video.task)
            return pk.export(model, out, video=subject.video, config=run.config) / "app.py"
    raise pk.PerfkitError(
        f"That run measured a {run.model_source} that has since been changed or moved. Choose the "
        "very same file in the form and export again, or make a new run."
    )


def _check_reading(run: Run, model: Model, task: str) -> None:
    """A run from elsewhere has only the form to say how its model was read."""
    sized = model.fixed(run.config.replace(batch=None), (640, 480))
    if repr(sized.task) != task:
        raise pk.PerfkitError(
            f"That run read its model as {task}, and the form reads it as {sized.task!r}. Correct "
            "that under More, or make the run again here."
        )


def is_of(run: Run, model: Model) -> bool:
    return (run._content or run.model_hash) == model._content


def report(items: Sequence[Any], out: Path, progress: Listener) -> Path:
    return pk.report(items, out, progress=progress)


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

    def start(self, job: Callable[..., Any], done: Callable[[Any], None]) -> None:
        """`done` gets the job's result, or its error, or `None` if it was stopped."""

        def run() -> None:
            try:
                result = self._worker.call(job, progress=self._heard)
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
