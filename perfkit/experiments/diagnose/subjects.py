"""What can be diagnosed: a model, a callable or a record."""

import dataclasses
import timeit
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from perfkit import runtimes
from perfkit.bench.benchmark import benchmark, measure
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, PerfkitError
from perfkit.engine.tensors import Array
from perfkit.experiments.diagnose import microbench
from perfkit.experiments.diagnose.diagnosis import Finding
from perfkit.experiments.diagnose.microbench import Pause, Probe
from perfkit.experiments.interleave import SessionPool, for_seconds
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.results.trace import Trace

FIRST_FRAMES = 32


class Subject:
    """What is diagnosed. `why_unchecked` explains a cause that this kind cannot show."""

    run: Run | None = None
    notes: Sequence[str] = ()
    why_unchecked = ""


class TraceSubject(Subject):
    why_unchecked = "A trace cannot show it. Diagnose the model itself."
    _NO_MODEL = (
        "It is not known which stages run a model. Put infer in their names, as in 'infer faces', "
        "to learn how long the models are left waiting."
    )

    def __init__(self, trace: Trace) -> None:
        self.flow = flow = trace.flow
        self.readings, self.notes = trace._readings(flow.origin), flow.notes
        if not flow.models:
            self.notes = [*self.notes, self._NO_MODEL]

    def worst(self, check: Callable[[Array], Finding]) -> Finding:
        """A check of each model's spans, or of every stage's if the models are not known."""
        found = {name: check(self.flow.times[name]) for name in self.flow.models or self.flow.times}
        name = max(found, key=lambda name: (found[name].found, found[name].cost or 0))
        if len(found) == 1:
            return found[name]
        return dataclasses.replace(found[name], evidence=f"In {name}: {found[name].evidence}")


class LogSubject(Subject):
    """A run that was read from another tool's log."""

    run: Run
    why_unchecked = "The log cannot show it. Diagnose the model itself."

    def __init__(self, run: Run) -> None:
        self.run = run


class RunSubject(Subject):
    run: Run
    why_unchecked = "A run cannot show it. Diagnose the model itself."

    def __init__(self, run: Run) -> None:
        if not run.rounds or not len(run.rounds[0].lane):
            raise ConfigError(f"{run.name} holds no samples to diagnose. {run.error or ''}".strip())
        if run.load:
            raise ConfigError("A paced run's samples include waiting. Diagnose one without a rate.")
        self.run = run


class LiveSubject(Subject, ABC):
    """A subject that can be run again. Its main run lasts `seconds`, and is made at once."""

    run: Run

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        patience_s = min(microbench.PATIENCE_S, seconds)
        self._after_pauses = partial(microbench.after_pauses, patience_s=patience_s)
        self.run = self.watch(seconds)

    @abstractmethod
    def watch(self, seconds: float) -> Run:
        """A run from the first call on, with the sensors read."""

    @abstractmethod
    def probe(self, pauses: Sequence[Pause]) -> list[Probe]:
        """Time one call after each pause."""

    @cached_property
    def probes(self) -> list[Probe]:
        return self.probe(microbench.pauses_to_try(min(6, max(1, round(0.7 * self.seconds)))))


class CallableSubject(LiveSubject):
    why_unchecked = "It cannot be seen from outside a callable. Diagnose the model, or a Trace."

    def __init__(self, function: Callable[[], object], seconds: float) -> None:
        self._function = function
        super().__init__(seconds)

    def watch(self, seconds: float) -> Run:
        run = benchmark(self._function, seconds=seconds, monitor=True)
        if run.status == "interrupted":
            raise KeyboardInterrupt
        return run

    def probe(self, pauses: Sequence[Pause]) -> list[Probe]:
        return self._after_pauses([self._function], pauses)


class ModelSubject(LiveSubject):
    """A model, run in a worker. `shapes` holds it at each shape that it meets, if those vary."""

    def __init__(
        self, workload: Workload, shapes: Sequence[Model], seconds: float, pool: SessionPool
    ) -> None:
        self.workload, self.config, self.shapes, self.pool = workload, workload.config, shapes, pool
        self.import_s: float | None = None
        super().__init__(seconds)

    def launch(self, config: Config, **keywords: Any) -> Run:
        """Measure in a new process, which has loaded no library and no driver."""
        self.pool.restart()
        statement = f"import {runtimes.module_of(config.runtime)}"
        import_s = self.pool.call(timeit.timeit, statement, number=1)
        self.import_s = self.import_s or import_s  # That of the main run, which comes first.
        return self.pool.call(measure, self.workload.with_config(config), verify=False, **keywords)

    def race(self, *configs: Config, longer: int = 1) -> list[Run]:
        """A run of the config as it is, and of each of the others, interleaved."""
        workloads = [self.workload, *map(self.workload.with_config, configs)]
        seconds = longer * self.seconds / 4 * len(workloads)
        outcome = for_seconds([self.pool.model_only(each) for each in workloads], seconds)
        outcome.check()
        return outcome.paired()

    def watch(self, seconds: float) -> Run:
        return self.launch(self.config, seconds=seconds, monitor=True)

    def probe(self, pauses: Sequence[Pause]) -> list[Probe]:
        return self.with_steps(self._after_pauses, pauses)

    def with_steps(self, *arguments: Any) -> Any:
        return self.pool.call(microbench.with_steps, self.workload, *arguments)

    @cached_property
    def whole(self) -> Run:
        """The start of the footage end to end, with each model timed alone afterwards."""
        frames = FIRST_FRAMES
        for _ in range(2):
            run = self.pool.end_to_end(self.workload, frames, model_only=True)
            frames = max(frames, round((run.fps or 0) * self.seconds / 8))
        return run

    def config_on(self, device: str) -> Config:
        return self.config.replace(device=device, streams=None, threads=None, precision=None)

    @cached_property
    def on_other_devices(self) -> tuple[dict[str, Run], list[str]]:
        """A launch on each other device that can run the model, and why the rest cannot."""
        launches, failures = {}, []
        for device in runtimes.devices(self.config.runtime)._supported:
            if not any(device.answers_to(name) for name in self.run.execution_devices):
                try:
                    config = self.config_on(device.name)
                    launches[device.name] = self.launch(config, seconds=self.seconds / 8)
                except PerfkitError as error:
                    failures.append(str(error))
        return launches, failures


# By cause, a rule for each class of subject that can show it. A rule looks for the cause, and tries
# its remedy if the subject can be run again. It gives `None` if this subject lacks the data.
Checks = dict[str, dict[type[Subject], Callable[[Any], Finding | None]]]
