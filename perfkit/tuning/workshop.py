"""The real work behind a search: quantising, checking answers, and taking turns."""

import hashlib
import math
import time
from pathlib import Path
from typing import Any

from perfkit import quantize, storage
from perfkit.bench.answers import answers
from perfkit.bench.single import measure
from perfkit.bench.turns import Arena, Turn
from perfkit.config import Config
from perfkit.errors import ConfigError
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.results.predictions import Agreement
from perfkit.tasks.agreement import agreement


class Workshop:
    """`video` is `None` for a model that takes no pictures."""

    def __init__(
        self, model: Model, video: Any, goal: str, turn_s: float, arena: Arena, tell: Listener
    ) -> None:
        self._model, self._video, self._goal = model, video, goal
        self._turn_s, self._arena, self._tell = turn_s, arena, tell
        self._held_out = inputs.spread(model, video)[1] if video else None
        self._int8: Model | None = None
        self._expected: list[Any] = []
        self._frames = 0
        self._saved: set[Path] = set()
        self.quantising_s = self.checking_s = 0.0

    def model(self, config: Config) -> Model:
        if config.precision != "int8" or self._model.quantized:
            return self._model
        if not self._held_out:
            raise ConfigError("INT8 needs two frames or more: some to calibrate, others to check.")
        if self._int8 is None:
            start = time.perf_counter()
            try:
                self._int8 = quantize.int8(self._model, self._video, self._tell)
            finally:
                self.quantising_s += time.perf_counter() - start
        return self._int8

    def agreement(self, config: Config, as_delivered: bool = False) -> Agreement:
        """How closely the config's answers follow those of f32 on the CPU.

        `as_delivered` checks it as the user gets it: the saved model, on its second launch.
        """
        model = self.saved(config) if as_delivered else self.model(config)
        start = time.perf_counter()
        self._tell(Progress("Checking answers"))
        try:
            reference = Config(config.runtime, "CPU", "throughput", "f32", cache=False)
            self._expected = self._expected or self._answers(self._model, reference)
            if as_delivered:
                footage = model.task and self._video
                self._arena.call(measure, model, config, footage, first_only=True, verify=False)
                self.restart()
            return agreement(self._answers(model, config), self._expected, model.task)
        finally:
            self.checking_s += time.perf_counter() - start

    def _answers(self, model: Model, config: Config) -> list[Any]:
        return self._arena.call(answers, model, config, self._held_out)

    def turn(self, config: Config) -> Turn:
        model = self.model(config)
        if self._goal != "end-to-end":
            return self._arena.alone(model, config, model.task and self._video, self._turn_s)
        if not self._frames:
            # All take the same frames: enough that filling and draining the pipeline is a small
            # part, and a number that every batch divides.
            first = self._arena.alone(model, config, self._video, self._turn_s / 4).run
            wanted = max(2 * self._turn_s * (first.fps or 0), 4 * first.obtained.requests)
            self._frames = 8 * math.ceil(wanted / 8)
        return self._arena.end_to_end(model, config, self._video, self._frames)

    def restart(self) -> None:
        """Later turns get a new process and new compiles."""
        self._arena.worker.close()

    def saved(self, config: Config) -> Model:
        """The winner's model, in a file that carries its task."""
        model = self.model(config)
        if model is self._model:
            return model
        key = hashlib.sha256(repr((model.hash, model.task and vars(model.task))).encode())
        path = storage.home() / "models" / "tuned" / key.hexdigest()[:12] / f"{model.name}-int8.xml"
        if path not in self._saved:
            self._saved.add(model.save(path, fp16=False, overwrite=True))
        return model._stored_at(path)
