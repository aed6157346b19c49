"""The `drift` rule: calls that get slower, steadily or in steps, and whose fault that is."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from perfkit import stats
from perfkit.engine.tables import number
from perfkit.engine.tensors import Array
from perfkit.experiments.diagnose.diagnosis import SLOWER, Finding, clear, found, passed, unchecked
from perfkit.experiments.diagnose.subjects import (
    CallableSubject,
    Checks,
    LogSubject,
    ModelSubject,
    RunSubject,
    TraceSubject,
)
from perfkit.machine.readings import SENSORS, Readings
from perfkit.results.page import Chart
from perfkit.results.run import Run
from perfkit.results.trace_stats import INFER, Flow

BLOCKS = 24
BUSIER = 10  # Percent of the cores that other programs take, beyond the quietest block's.
MACHINE, SUBJECT = "the machine", "its own work"
_NO_READINGS = Readings((), {})
_WATCHED = ("reference_ms", "cpu_mhz", "cpu_celsius", "gpu_mhz", "gpu_celsius", "memory_mib")
_ADVICE = {
    "clock": "The clock fell meanwhile. Improve the cooling, or raise the power limit.",
    "machine": "Look at heat, the power plan, and in a virtual machine the host's other guests.",
    "memory": "Memory grew meanwhile. Look for results or tensors that are kept for ever.",
    "work": "Look for work that grows with each frame. On a GPU, look at its temperature too.",
    "unknown": "Look for work that grows with each frame, and for heat. To tell which, diagnose "
    "the function or the model itself.",
}


@dataclass(frozen=True)
class Blocks:
    """A run in blocks of equal time. `ms` is the 20th-percentile latency of each.

    Interference only adds time, so a block in which other programs were busy can show that calls
    were quick, but not that they were slow. `quiet` marks the blocks that can show both.
    """

    ms: Array
    spans_s: Array
    quiet: Array

    @classmethod
    def of(cls, times: Array, readings: Readings | None) -> "Blocks":
        """`times` holds the start and end of each steady call, on the clock of `readings`."""
        edges = np.linspace(times[0, 0], times[-1, 0], min(BLOCKS, len(times) // 3) + 1)[1:-1]
        parts = [part for part in np.split(times, np.searchsorted(times[:, 0], edges)) if len(part)]
        spans = np.array([(part[0, 0], part[:, 1].max()) for part in parts])
        read = (readings or _NO_READINGS).during
        others = np.array(
            [
                sum(max(read(s, *span), default=0) for s in ("cpu_others", "cpu_stolen"))
                for span in spans
            ]
        )
        ms = np.array([1e3 * np.percentile(np.diff(part), 20) for part in parts])
        return cls(ms, spans, others <= others.min() + BUSIER)

    @property
    def early(self) -> Array:
        """The three quickest blocks of the first third."""
        return np.argsort(self.ms[: max(3, len(self.ms) // 3)])[:3]

    @property
    def late(self) -> Array:
        """The last three quiet blocks, if they lie in the second half."""
        last = np.flatnonzero(self.quiet)[-3:]
        return last[last >= len(self.ms) // 2]

    @property
    def first_ms(self) -> float:
        return float(np.median(self.ms[self.early]))

    @property
    def last_ms(self) -> float:
        """The quickest that it has been since the first of the late blocks."""
        return float(self.ms[self.late[0] :].min())

    @property
    def wander(self) -> float:
        """The factor by which it was slow and then recovered. A smaller rise may pass too."""
        floor = np.minimum.accumulate(self.ms[::-1])[::-1]
        return float(np.percentile((self.ms / floor)[self.quiet], 90))

    def changes(self, readings: Readings) -> dict[str, tuple[float, float]]:
        """Each sensor's median in the early and in the late blocks."""
        medians = {}
        for sensor in _WATCHED:
            first, last = (
                [value for span in self.spans_s[chosen] for value in readings.during(sensor, *span)]
                for chosen in (self.early, self.late)
            )
            if first and last:
                medians[sensor] = float(np.median(first)), float(np.median(last))
        return medians


def steady_times(run: Run) -> Array:
    """The start and end of each steady call of the first round, in seconds."""
    samples = run.rounds[0]
    return np.column_stack([samples.start_ns, samples.end_ns])[samples.warmup :] / 1e9


def of_run(run: Run) -> Finding:
    if not run.readings and run.contention and run.contention.busy:
        return unchecked("drift", "Other programs were busy. Measure with monitor=True.")
    return drift(steady_times(run), run.readings, run if run.readings else None)


def drift(times: Array, readings: Readings | None = None, picture: Run | None = None) -> Finding:
    if len(times) < 2 * BLOCKS or not np.diff(times).min() > 0:
        return unchecked("drift", f"It takes {2 * BLOCKS} steady calls to see a trend.")
    blocks = Blocks.of(times, readings)
    if len(blocks.late) < 2:
        return unchecked("drift", "Other programs were busy for the second half of the run.")
    rise = blocks.last_ms / blocks.first_ms
    evidence = (
        f"A quick call took {number(blocks.first_ms, 'ms')} at first, and "
        f"{number(blocks.last_ms, 'ms')} at last."
    )
    moves = blocks.changes(readings or _NO_READINGS)
    for sensor, (a, b) in moves.items():
        evidence += f" {SENSORS[sensor][0]}: {number(a)} to {number(b, SENSORS[sensor][1])}."
    series = {"": (blocks.spans_s[:, 0].tolist(), blocks.ms.tolist())}
    title = f"The latency went to {rise:.2f}× its start"
    shown = picture or Chart("lines", title, "seconds", "20th-percentile latency (ms)", series)
    if rise < max(SLOWER, blocks.wander):
        passing = " It rose and fell as much in between." if rise >= SLOWER else ""
        return clear("drift", evidence + passing, shown)
    stage, advice = _blame(rise, moves)
    check = clear("drift", evidence, shown)
    return found(check, advice, 1 - 1 / rise, cost_of="a call at the end", stage=stage)


def _blame(rise: float, moves: dict[str, tuple[float, float]]) -> tuple[str | None, str]:
    """The machine is to blame if a clock fell, or a fixed workload slowed along with the calls."""
    if any(sensor.endswith("mhz") and b < 0.92 * a for sensor, (a, b) in moves.items()):
        return MACHINE, _ADVICE["clock"]
    reference = moves.get("reference_ms")
    if reference and reference[1] >= reference[0] * math.sqrt(rise):
        return MACHINE, _ADVICE["machine"]
    first, last = moves.get("memory_mib", (0, 0))
    if last - first > max(20, 0.05 * first):
        return SUBJECT, _ADVICE["memory"]
    return (SUBJECT, _ADVICE["work"]) if reference else (None, _ADVICE["unknown"])


def on_the_machine(finding: Finding) -> Finding:
    """The finding, once a new process has been just as slow."""
    evidence = f"{finding.evidence} A new process was slow from its start."
    advice = finding.advice if finding.stage == MACHINE else _ADVICE["machine"]
    return dataclasses.replace(finding, evidence=evidence, stage=MACHINE, advice=advice)


def _drift_of_model(subject: ModelSubject) -> Finding:
    """A machine's speed wanders, and at times that looks like a trend. So it looks again."""
    run = subject.run
    finding = of_run(run)
    if finding.status == "not checked" and run.frames > 2 * BLOCKS:
        run = subject.watch(subject.seconds)
        finding = of_run(run)
    if not finding.found:
        return finding
    again = subject.watch(subject.seconds)
    before, after = (Blocks.of(steady_times(r), r.readings) for r in (run, again))
    slow, fresh = before.ms[before.late], after.ms[after.early]
    gain = stats.paired_ratio(slow[: len(fresh)].tolist(), fresh[: len(slow)].tolist())
    if of_run(again).found:
        return finding.tried("a new process", gain)
    if after.ms.min() >= SLOWER * before.first_ms and after.quiet.sum() > 2:
        return on_the_machine(finding).tried("a new process", gain)
    return passed(finding)


def _drift_of_callable(subject: CallableSubject) -> Finding:
    run = subject.run
    first, times, readings = of_run(run), steady_times(run), run.readings
    if first.status == "clear" and not (run.contention and run.contention.busy):
        return first
    for _ in range(2):  # The function keeps its state, so each look goes on from the last.
        again = subject.watch(subject.seconds)
        assert readings and again.readings
        offset_s = max([times.max(initial=0), *readings.time_s[-1:]])
        times = np.concatenate([times, steady_times(again) + offset_s])
        readings = readings.followed_by(again.readings, offset_s)
        finding = drift(times, readings)
        if finding.status != "not checked":
            break
    return passed(first) if first.found and finding.status == "clear" else finding


def _drift_of_trace(subject: TraceSubject) -> Finding:
    drifts = [_drift_of_stage(subject.flow, name, subject.readings) for name in subject.flow.times]
    return max(drifts, key=lambda f: (f.found, f.cost or 0, f.stage == INFER))


def _drift_of_stage(flow: Flow, name: str, readings: Readings | None) -> Finding:
    """One stage's drift, at its cost to a whole frame."""
    times = flow.times[name][1:]
    finding = drift(times, readings)
    if not finding.found or not finding.cost:
        return finding if name != INFER else dataclasses.replace(finding, stage=INFER)
    late = Blocks.of(times, readings).last_ms * len(times) / flow.frames
    cost = finding.cost * min(1.0, late * (flow.fps or 0) / 1e3)
    stage = MACHINE if finding.stage == MACHINE else name
    finding = found(finding, finding.advice, cost, cost_of="a frame at the end", stage=stage)
    return finding if cost >= 0.1 else dataclasses.replace(finding, status="clear")


CHECKS: Checks = {
    "drift": {
        ModelSubject: _drift_of_model,
        CallableSubject: _drift_of_callable,
        RunSubject: lambda subject: of_run(subject.run),
        LogSubject: lambda subject: of_run(subject.run) if subject.run.rounds else None,
        TraceSubject: _drift_of_trace,
    },
}
