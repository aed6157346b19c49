"""The real work behind a search: quantising, checking predictions, and measuring."""

import dataclasses
import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from perfkit import __version__, artifacts
from perfkit.bench import quantize, second_model, session_check
from perfkit.bench.benchmark import measure
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, FileError, PerfkitError, warn
from perfkit.engine.predictions import Prediction
from perfkit.engine.predictor import split
from perfkit.engine.tensors import Array
from perfkit.experiments.evaluate.accuracy import accuracy
from perfkit.experiments.evaluate.dataset import Dataset
from perfkit.experiments.evaluate.evaluation import Evaluation
from perfkit.experiments.interleave import SessionPool
from perfkit.experiments.output_check import predict
from perfkit.experiments.tune.evidence import Evidence
from perfkit.experiments.tune.racing import RuledOut
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.paths import home
from perfkit.progress import Listener, Progress
from perfkit.results.run import Quality, Run
from perfkit.tasks.agreement import Agreement, agreement

# Below `models`. Only this folder is trimmed: what lies beside it is named in somebody's files.
RECENT = "tuned/recent"
TRIMMED = (
    "The model lies in perfkit's cache, where newer ones may displace it. To keep it, use --out "
    "(model.save). Plain code, a report and a saved tuning name a copy that stays."
)


class Evaluator:
    """Checks and measures configs in a worker. `video` is `None` for a model of no pictures."""

    def __init__(
        self,
        model: Model,
        video: Any,
        goal: str,
        round_s: float,
        pool: SessionPool,
        on_progress: Listener,
        calibration: Any,
        dataset: Dataset | None = None,
        evidence: Evidence | None = None,
    ) -> None:
        self._dataset, self._calibration, self._evidence = dataset, calibration, evidence
        self._f32: Quality | None = None
        self._model, self._video, self._goal = model, video, goal
        self._round_s, self._pool, self._on_progress = round_s, pool, on_progress
        self._int8: dict[str, Model | PerfkitError] = {}
        self._expected: list[Prediction] = []
        self._frames = 0
        self._model_only: dict[Config, Callable[[float], Run]] = {}
        self.checks_strides = False
        self.only_glances = False  # Where a later search checks its own winner.
        self.quantising_s = self.checking_s = 0.0

    def model(self, config: Config) -> Model:
        first = self._first(config)
        return first._followed_by(self._second(config)) if self._rounds_second(config) else first

    def _rounds_second(self, config: Config) -> bool:
        second = self._model.then
        return bool(second and config.then_precision == "int8" and not second.quantized)

    def _second(self, config: Config) -> Model:
        """In INT8."""
        given = self._model, config, self._calibration, self._on_progress
        return self._quantised("second", lambda: stored(second_model.int8(*given)))

    def _first(self, config: Config) -> Model:
        if config.precision != "int8" or self._model.quantized:
            return self._model
        if not self._held_out:
            raise ConfigError("INT8 needs two frames or more: some to calibrate, others to check.")
        given = self._model, self._calibration, self._on_progress
        return self._quantised("first", lambda: quantize.int8(*given))

    def _quantised(self, which: str, make: Callable[[], Model]) -> Model:
        """Each model is tried once. A failure is kept too, and raised again."""
        if which not in self._int8:
            start = time.perf_counter()
            try:
                self._int8[which] = make()
            except PerfkitError as error:
                self._int8[which] = error
            finally:
                self.quantising_s += time.perf_counter() - start
        if isinstance(made := self._int8[which], PerfkitError):
            raise made
        return made

    @cached_property
    def _held_out(self) -> list[Array] | None:
        return inputs.spread(self._model, self._video)[1] if self._video else None

    def check_shape(self, config: Config) -> None:
        """Refuse a batch that the model cannot take, or does not answer frame by frame."""
        static = [port for port in self._model.fixed(config).outputs if not port.dynamic]
        if self._model.then:
            self._model.then.fixed(config._of_second())
        if self._model.task:
            split([np.broadcast_to(0, port.dims) for port in static], config.batch or 1)

    def agreement(self, config: Config, as_delivered: bool = False) -> Agreement:
        """How closely the config's answers follow those of f32 on the CPU.

        `as_delivered` checks it as the user gets it: the saved model, on its second launch.
        """
        model = self.saved(config)
        start = time.perf_counter()
        self._on_progress(Progress("Checking answers"))
        try:
            if as_delivered:
                footage = self._video if model.task else None
                launch = Workload.of(model, config, footage)
                self._pool.call(measure, launch, first_only=True, verify=False)
                self.restart()
            return self._agreement(model, config)
        finally:
            self.checking_s += time.perf_counter() - start

    def _agreement(self, model: Model, config: Config) -> Agreement:
        evidence, on_video = self._evidence, None
        if evidence and self.only_glances:
            on_video = evidence.glance(model, config)[0]
        elif evidence:
            as_run = config if self.checks_strides else every_frame(config)
            check = evidence.check(model, as_run)
            if differs := evidence.metric_differs(check.metric):
                raise RuledOut(differs)
            on_video = check.agreement
            if as_run != config:  # Nothing can be promised of a stride that was left out.
                on_video = dataclasses.replace(on_video, strict_interval=None)
        reference = Config(config.runtime, "CPU", "latency", "f32", requests=1, cache=False)
        if self._dataset:
            self._f32 = self._f32 or self._accuracy(self._model, reference)._quality
            # Or else the accuracy would be that of the settings that it fell back to.
            frames = self._dataset.frames(session_check.OWN_FRAMES)
            self._pool.call(session_check.require, model.fixed(config), config, frames)
            return _as_agreement(self._accuracy(model, config), self._f32)
        if on_video and on_video.frames:
            return on_video
        self._expected = self._expected or self._pool.call(
            predict, self._model, reference, self._held_out, plain=True
        )
        found = self._pool.call(predict, model, config, self._held_out)
        return agreement(found, self._expected, model.task.threshold if model.task else 0)

    def _accuracy(self, model: Model, config: Config) -> Evaluation:
        return self._pool.call(accuracy, model.fixed(config), config, self._dataset)

    def measure(self, config: Config) -> Run:
        """One round of a config, by the goal."""
        if self._goal != "end-to-end":
            return self._alone(config, self._round_s)
        if not self._frames:
            # All take the same frames: enough that filling and draining the pipeline is a small
            # part, and a number that every batch divides.
            first = self._alone(config, self._round_s / 4)
            wanted = max(2 * self._round_s * (first.fps or 0), 4 * first.obtained.requests)
            self._frames = 8 * math.ceil(wanted / 8)
        return self._pool.end_to_end(self._workload(config), self._frames)

    def _workload(self, config: Config) -> Workload:
        model = self.model(config)
        return Workload.of(model, config, self._video if model.task else None)

    def _alone(self, config: Config, seconds: float) -> Run:
        if config not in self._model_only:
            self._model_only[config] = self._pool.model_only(self._workload(config))
        return self._model_only[config](seconds)

    def restart(self) -> None:
        """Later rounds get a new process and new compiles."""
        self._pool.restart()

    def saved(self, config: Config) -> Model:
        """The winner's model, in a file that carries its task."""
        model = self.model(config)
        if model.path == self._model.path:
            return model
        return self._stored._followed_by(model.then)

    @cached_property
    def _stored(self) -> Model:
        made = self._int8["first"]
        assert isinstance(made, Model)
        return stored(made)


def every_frame(config: Config) -> Config:
    return config.replace(stride=None, adaptive=False, then_every=None)


def stored(model: Model) -> Model:
    """A quantised model in the store of recent ones. Any that it displaces is named."""
    name, root = f"{model.name}-int8.xml", home() / "models" / RECENT
    key = __version__, name, model.hash, model._recorded, model.task and vars(model.task)
    before = sorted(root.glob("*/*.xml"))
    folder = artifacts.cached(RECENT, key, lambda new: model._alone().save(new / name, fp16=False))
    for file in before:
        if not file.exists():
            warn(f"To make room, the tuned model {file} was removed. If it is in use, tune again.")
    return model._stored_at(folder / name)


def may_be_trimmed(model: Model) -> bool:
    both = filter(None, (model, model.then))
    return any(each.path.is_relative_to(home() / "models" / RECENT) for each in both)


def kept(model: Model) -> Model:
    """The model at a path that may be written into a file, since it is never trimmed."""
    model = model._followed_by(kept(model.then)) if model.then else model
    if not may_be_trimmed(model):
        return model
    path = home() / "models" / "tuned" / model.path.parent.name / model.path.name
    if not path.exists():
        if not model.path.exists():
            raise FileError(
                f"The tuned model {model.path} has made room for newer ones. Tune again."
            )
        model._alone().save(path, fp16=False, overwrite=True)
    return model._stored_at(path)


def _as_agreement(found: Evaluation, f32: Quality) -> Agreement:
    """Accuracy as an agreement: one minus what was lost against f32."""
    if not f32.value:
        return Agreement(None, f32.measure, found.images, text=f"f32 has {f32}")
    left = min(1.0, 1 - (f32.value - found._quality.value))
    return Agreement(
        left, f32.measure, found.images, text=f"{found._quality} (f32: {f32.value:.3f})"
    )
