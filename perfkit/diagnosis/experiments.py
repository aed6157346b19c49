"""Diagnosing what can be run again. A method named for a cause checks it, and tries its remedy."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from perfkit.bench import probes
from perfkit.bench.probes import Pause, Probe
from perfkit.bench.single import benchmark
from perfkit.diagnosis import calls, machine, startup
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
        finding = startup.warmup(durations, self.before_first_call())
        if not finding.found or not finding.gain:
            return finding
        # The run went on past its slow calls, so the job after a warm-up was measured too.
        job, warm = startup.JOB_FRAMES, self.run.rounds[0].warmup
        steady = float(np.median(durations[warm:] if len(durations) > warm else durations[-1:]))
        cold = durations[:job].sum() + steady * max(0, job - len(durations))
        later = durations[warm:][:job]
        warmed = later.sum() + steady * (job - len(later))
        return finding.tried(f"warming up before a job of {job} frames", float(cold / warmed), None)

    def idle(self) -> Finding:
        if not (pause := calls.suspect(self.probes)):
            return calls.idle(self.probes)
        repeats = round(min(10, max(3, self.seconds / 2 / (pause.gap_s + 0.1))))
        return calls.idle(self.probes, self.probe([Pause(pause.gap_s), pause] * repeats))

    def drift(self) -> Finding:
        before = _steady_ms(self.run)
        finding = machine.drift(before, self.run)
        if not finding.found:
            return finding
        # A machine's speed wanders, and at times that looks like a trend. A real one goes on.
        again = self.watch(self.seconds)
        return self.drift_again(finding, machine.levels(before), _steady_ms(again), again)

    def drift_again(
        self, finding: Finding, levels: np.ndarray, later: np.ndarray, run: Run
    ) -> Finding:
        stays = np.percentile(later, 10) >= machine.LEAST_RISE * levels.min()
        return finding if stays else passed(finding)

    def contention(self) -> Finding:
        return machine.contention(self.run)


def passed(finding: Finding) -> Finding:
    evidence = f"{finding.evidence} It had passed when it was measured again."
    return dataclasses.replace(
        finding, status="clear", evidence=evidence, advice="", cost=None, gain=None
    )


def _steady_ms(run: Run) -> np.ndarray:
    return run.rounds[0].durations_ms[run.rounds[0].warmup :]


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
