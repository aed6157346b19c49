"""Diagnosing what can be run again. A method named for a cause checks it, and tries its remedy."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from perfkit.bench import probes
from perfkit.bench.probes import Pause, Probe
from perfkit.bench.single import benchmark
from perfkit.diagnosis import calls, drift, machine, startup
from perfkit.diagnosis.findings import Finding
from perfkit.results.run import Run


class Experiments(ABC):
    """The checks that apply to anything that can be called. `seconds` sets the length of all."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    @abstractmethod
    def watch(self, seconds: float) -> Run:
        """A run from the first call on, with the sensors read."""

    @abstractmethod
    def probe(self, pauses: Sequence[Pause]) -> list[Probe]: ...

    @cached_property
    def run(self) -> Run:
        return self.watch(self.seconds)

    @cached_property
    def probes(self) -> list[Probe]:
        return self.probe(calls.plan(min(6, max(1, round(0.7 * self.seconds)))))

    def before_first_call(self) -> dict[str, float]:
        return {}

    def warmup(self) -> Finding:
        durations = self.run.rounds[0].durations_ms / 1e3
        return startup.warmup(durations, self.before_first_call(), readings=self.run.readings)

    def idle(self) -> Finding:
        if not (pause := calls.suspect(self.probes)):
            return calls.idle(self.probes)
        repeats = round(min(10, max(3, self.seconds / 2 / (pause.gap_s + 0.1))))
        return calls.idle(self.probes, self.probe([Pause(pause.gap_s), pause] * repeats))

    @abstractmethod
    def drift(self) -> Finding:
        """A machine's speed wanders, and at times that looks like a trend. So look again."""

    def contention(self) -> Finding:
        return machine.contention(self.run)


def passed(finding: Finding) -> Finding:
    evidence = f"{finding.evidence} It had passed when it was measured again."
    return dataclasses.replace(
        finding, status="clear", evidence=evidence, advice="", cost=None, gain=None
    )


class OfCallable(Experiments):
    def __init__(self, function: Callable[[], object], seconds: float) -> None:
        super().__init__(seconds)
        self._function = function

    def watch(self, seconds: float) -> Run:
        run = benchmark(self._function, seconds=seconds, monitor=True)
        if run.status == "interrupted":
            raise KeyboardInterrupt
        return run

    def probe(self, pauses: Sequence[Pause]) -> list[Probe]:
        return probes.after_pauses([self._function], pauses)

    def drift(self) -> Finding:
        first, times, readings = (
            drift.of_run(self.run),
            drift.steady_times(self.run),
            self.run.readings,
        )
        if first.status == "clear" and not (self.run.contention and self.run.contention.busy):
            return first
        for _ in range(2):  # The function keeps its state, so each look goes on from the last.
            again = self.watch(self.seconds)
            assert readings and again.readings
            offset_s = max([times.max(initial=0), *readings.time_s[-1:]])
            times = np.concatenate([times, drift.steady_times(again) + offset_s])
            readings = readings.followed_by(again.readings, offset_s)
            if (finding := drift.drift(times, readings)).status != "not checked":
                break
        return passed(first) if first.found and finding.status == "clear" else finding
