"""Timing single calls: after a pause, step by step, and on a shape that is new."""

import dataclasses
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfkit.bench.compiled import open_session
from perfkit.bench.loops import Clock
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.experiments.interleave import for_seconds, rounds_of_callable
from perfkit.machine.cpu import CpuTimes
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.results.run import Run

Steps = Sequence[Callable[[], object]]

GAPS_S = (0.0, 0.02, 0.1, 0.5, 2.0)
PATIENCE_S = 8.0


@dataclass(frozen=True)
class Pause:
    """A pause of `gap_s`, during which a call is made every `warm_s`, if that is given."""

    gap_s: float
    warm_s: float | None = None


@dataclass(frozen=True)
class Probe:
    """The seconds of each step of a call: in a tight loop just before a pause, and just after."""

    pause: Pause
    tight: tuple[float, ...]
    after: tuple[float, ...]
    busy: bool = False  # Other programs were running, which slows a call after a pause the most.

    @property
    def ratio(self) -> float:
        return sum(self.after) / max(sum(self.tight), 1e-9)


def others_are_busy() -> bool:
    """Whether other programs take a share of the cores over the next moment."""
    before = CpuTimes.now()
    time.sleep(0.06)
    return CpuTimes.now().shares_since(before).get("cpu_others", 0) >= 25


def after_pauses(
    steps: Steps,
    pauses: Sequence[Pause],
    clock: Clock = time.perf_counter,
    sleep: Callable[[float], None] = time.sleep,
    busy: Callable[[], bool] = others_are_busy,
    patience_s: float = PATIENCE_S,
) -> list[Probe]:
    """One probe for each pause, in shuffled order. Each has its own baseline, so drift cancels.

    It waits out other programs, and repeats a probe that they disturbed, for `patience_s` in all.
    """

    def call() -> tuple[float, ...]:
        marks = [clock()]
        for step in steps:
            step()
            marks.append(clock())
        return tuple(np.diff(marks).tolist())

    probes, crowded = [], busy()
    left_to_do = random.sample(list(pauses), len(pauses))
    while left_to_do:
        if crowded and patience_s > 0:
            sleep(0.2)
            patience_s, crowded = patience_s - 0.25, busy()
            continue
        pause = left_to_do.pop()
        call()  # This one may still feel the last pause.
        began, tight = clock(), [call()]
        while clock() - began < 0.1 and len(tight) < 50:
            tight.append(call())
        until = clock() + pause.gap_s
        while pause.warm_s is not None and clock() + pause.warm_s < until:
            sleep(pause.warm_s)
            call()
        left = until - clock()
        if left > 0:
            sleep(left)
        usual = tuple(statistics.median(times) for times in zip(*tight, strict=True))
        after = call()
        was_crowded, crowded = crowded, busy()
        if crowded and patience_s > 0:
            patience_s -= pause.gap_s
            left_to_do.append(pause)
        else:
            probes.append(Probe(pause, usual, after, crowded or was_crowded))
    return probes


def _blocking(config: Config) -> Config:
    return config.replace(hint="latency", streams=None, requests=1)


def with_steps(workload: Workload, use: Callable[..., Any], *args: Any) -> Any:
    """Call `use` with a blocking inference as three steps: copy in, compute, and copy out."""
    with workload.with_config(_blocking(workload.config)).compile().session as session:
        return use(session.steps(), *args)


def with_and_without_copies(steps: Steps, seconds: float) -> list[Run]:
    """Interleaved runs of a call that copies its tensors, and of one that uses them in place."""
    calls = (lambda: [step() for step in steps], steps[1])
    return for_seconds([rounds_of_callable(call) for call in calls], seconds).paired()


def on_new_shapes(
    models: Sequence[Model], config: Config, clock: Clock = time.perf_counter
) -> list[tuple[float, float, float]]:
    """For one model at several shapes: the seconds of the first call on each but the first shape,
    of a later call on it, and of a call on a static model that is large enough for all."""

    def merged(pick: Callable[[tuple[int, ...]], int]) -> Model:
        ports = []
        for same in zip(*(model.inputs for model in models), strict=True):
            sizes = zip(*(port.dims for port in same), strict=True)
            ports.append(dataclasses.replace(same[0], shape=tuple(map(pick, sizes))))
        return dataclasses.replace(models[0], inputs=tuple(ports))

    def timed(session: Any, values: Any) -> float:
        start = clock()
        session.infer_on(values)
        return clock() - start

    def generated(model: Model) -> Any:
        return inputs.generate([np.empty(p.dims, p.numpy_type) for p in model.inputs], seed=0)

    config = _blocking(config).replace(shape=None, batch=None)
    largest, loose = merged(max), merged(lambda sizes: sizes[0] if len(set(sizes)) == 1 else -1)
    with (
        open_session(loose, config, False, clock).session as dynamic,
        open_session(largest, config, False, clock).session as static,
    ):
        padded, rows = generated(largest), []
        for values in map(generated, models):
            new, *later = (timed(dynamic, values) for _ in range(3))
            rows.append((new, min(later), min(timed(static, padded) for _ in range(2))))
    return rows[1:]


def pauses_to_try(repeats: int) -> list[Pause]:
    """Each gap `repeats` times, and the longest half as often."""
    *short, longest = map(Pause, GAPS_S)
    return short * repeats + [longest] * math.ceil(repeats / 2)
