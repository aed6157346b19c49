"""Rules about single calls: `idle`, `transfer` and `reshape`."""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from perfkit import stats
from perfkit.engine.tables import number
from perfkit.engine.tensors import Array
from perfkit.experiments.diagnose import microbench
from perfkit.experiments.diagnose.diagnosis import (
    MIN_COST,
    SLOWER,
    Finding,
    clear,
    found,
    unchecked,
)
from perfkit.experiments.diagnose.microbench import GAPS_S, Pause, Probe
from perfkit.experiments.diagnose.subjects import (
    Checks,
    LiveSubject,
    LogSubject,
    ModelSubject,
    TraceSubject,
)
from perfkit.results.page import Chart

MIN_EXTRA_S = 0.0003  # Any call finds the processor's caches cold after a pause.


def _at(probes: Sequence[Probe], gap: float) -> list[Probe]:
    """The probes after this gap, without those that other programs disturbed if any are left."""
    same = [probe for probe in probes if probe.pause == Pause(gap)]
    return [probe for probe in same if not probe.busy] or same


def _slowdown(probes: Sequence[Probe]) -> float:
    return statistics.median(probe.ratio for probe in probes)


def suspect(probes: Sequence[Probe]) -> Pause | None:
    """The shortest gap that shows most of a penalty, with how often to call to stay clear of it."""
    ratios = [_slowdown(_at(probes, gap)) for gap in GAPS_S]
    for index in range(1, len(GAPS_S)):
        longer = [probe for gap in GAPS_S[index:] for probe in _at(probes, gap)]
        if min(ratios[index], _slowdown(longer)) >= max(SLOWER, 1 + (max(ratios[1:]) - 1) / 2):
            clean = [g for g, r in zip(GAPS_S[:index], ratios, strict=False) if r < 1.08]
            return Pause(GAPS_S[index], max(clean, default=0.0))
    return None


def idle(probes: Sequence[Probe], again: Sequence[Probe] = ()) -> Finding:
    """Check for slow calls after a pause. `again` repeats the suspect gap, idle and kept warm."""
    tight = statistics.median(sum(probe.tight) for probe in probes)
    cold = [probe for probe in again if probe.pause.warm_s is None and not probe.busy]
    warm = [probe for probe in again if probe.pause.warm_s is not None and not probe.busy]
    pairs = min(len(cold), len(warm))
    shown = cold or _at(probes, GAPS_S[-1])
    gap, ratio = shown[0].pause.gap_s, _slowdown(shown)
    # Where a pause was measured again, the plot has those calls, since the verdict is from them.
    by_gap = {each: shown if each == gap else _at(probes, each) for each in GAPS_S}
    drawn = [probe for own in by_gap.values() for probe in own]
    series = {
        "one call": ([f"{p.pause.gap_s:g}" for p in drawn], [p.ratio for p in drawn]),
        "median": ([f"{each:g}" for each in GAPS_S], [_slowdown(own) for own in by_gap.values()]),
    }
    evidence = (
        f"A call takes {number(1e3 * tight, 'ms')} in a tight loop, and "
        f"{number(1e3 * tight * ratio, 'ms')} after a pause of {gap:g} s."
    )
    title = f"After a pause of {gap:g} s, a call takes {ratio:.2f}× as long"
    chart = Chart("points", title, "pause before the call (s)", "times a tight loop's call", series)
    if again and pairs < 3:
        why = "Other programs were busy, which also slows a call after a pause."
        return Finding("idle", "not checked", why, picture=chart)
    slower = sum(probe.ratio > 1.08 for probe in cold) >= 0.8 * len(cold)
    if not cold or ratio < SLOWER or not slower or tight * (ratio - 1) < MIN_EXTRA_S:
        noise = " That did not hold up as a pattern." if ratio >= SLOWER else ""
        return clear("idle", evidence + noise, chart)
    every = warm[0].pause.warm_s or 0.0
    remedy = (
        f"a dummy call {f'every {every:g} s' if every else 'without a break'}, which keeps the "
        f"device busy {tight / (tight + every):.0%} of the time,"
    )
    finding = _slow_after_a_pause(evidence, chart, ratio)
    ratios = ([probe.ratio for probe in side[:pairs]] for side in (cold, warm))
    return finding.tried(remedy, stats.paired_ratio(*ratios))


def idle_in(times: Array) -> Finding:
    """Check the pauses of a recorded loop. `times` has each call's start and end."""
    gaps = (times[1:, 0] - np.maximum.accumulate(times[:-1, 1]))[:-1]
    lengths = np.diff(times)[1:, 0]
    long = gaps > max(0.015, 5 * np.percentile(gaps, 20)) if len(gaps) else gaps.astype(bool)
    # Each call after a pause is held against the very next one, if that came without one.
    pairs = np.flatnonzero(long[:-1] & ~long[1:] & (lengths[1:-1] > 0) & (lengths[:-2] > 0))
    if len(pairs) < 5:
        return unchecked("idle", "The record has too few calls both with and without a pause.")
    after, tight = lengths[pairs], lengths[pairs + 1]
    ratio, bounds = stats.paired_ratio(after.tolist(), tight.tolist())
    evidence = (
        f"After {len(pairs)} pauses, a call took about {number(1e3 * np.median(after), 'ms')}, "
        f"and the next one {number(1e3 * np.median(tight), 'ms')}."
    )
    step = math.ceil(len(gaps) / 2000)
    series = {"": (gaps.clip(0)[::step].tolist(), (1e3 * lengths[:-1:step]).tolist())}
    title = f"After a pause, a call takes {ratio:.2f}× as long"
    chart = Chart("points", title, "pause before the call (s)", "latency (ms)", series)
    if ratio < SLOWER or not bounds or bounds[0] < 1.05 or np.median(after - tight) < MIN_EXTRA_S:
        return clear("idle", evidence, chart)
    return _slow_after_a_pause(evidence, chart, ratio)


def _slow_after_a_pause(evidence: str, chart: Chart, ratio: float) -> Finding:
    advice = (
        "If a late answer matters more than power, run a dummy inference while you wait. Otherwise "
        "try the system's performance power plan, and report latency at your real pace."
    )
    check = clear("idle", evidence, chart)
    return found(check, advice, 1 - 1 / ratio, cost_of="a call after a pause")


def transfer(probes: Sequence[Probe]) -> Finding:
    """Check the cost of copies. Each probe has three steps: copy in, compute and copy out."""
    tight = np.median([probe.tight for probe in probes], axis=0) * 1e3
    after = [np.median([probe.after for probe in _at(probes, gap)], axis=0) for gap in GAPS_S]
    by_gap = np.array(after) * 1e3
    copy_in, compute, copy_out = tight
    cost = float((copy_in + copy_out) / tight.sum())
    evidence = (
        f"In a loop: copy in {number(copy_in, 'ms')}, compute {number(compute, 'ms')}, copy out "
        f"{number(copy_out, 'ms')}. After a pause of {GAPS_S[-1]:g} s: "
        f"{', '.join(number(value) for value in by_gap[-1])} ms."
    )
    names, gaps = ("copy in", "compute", "copy out"), [f"{gap:g}" for gap in GAPS_S]
    series = {name: (gaps, by_gap[:, index].tolist()) for index, name in enumerate(names)}
    title = f"Copies take {cost:.0%} of a call in a tight loop"
    chart = Chart("lines", title, "pause before the call (s)", "milliseconds", series)
    finding = Finding("transfer", "clear", evidence, cost_of="a blocking call", picture=chart)
    if cost < MIN_COST or copy_in + copy_out < 1e3 * MIN_EXTRA_S:
        return finding
    stage, advice = "copy in", "Write into the request's own input tensor, and send u8, not floats."
    if copy_out > copy_in:
        stage = "copy out"
        advice = (
            "Read the request's output tensor in place (share_outputs=True), or make the output "
            "smaller inside the model, as with an argmax."
        )
    return found(finding, advice, cost, stage=stage)


def transfer_in_log(compute_ms: float, told: Mapping[str, float]) -> Finding:
    """trtexec overlaps copies with compute, so they cost latency, and FPS only if longer."""
    copies = told.get("copy_in_ms", 0) + told.get("copy_out_ms", 0)
    copies = copies or max(0.0, told.get("mean_ms", 0) - compute_ms)
    cost = copies / (copies + compute_ms)
    evidence = (
        f"Copies take {number(copies, 'ms')} of a query's latency, and compute "
        f"{number(compute_ms, 'ms')}."
    )
    chart = Chart.bars(evidence, "ms a query", {"copies": copies, "compute": compute_ms}, "copies")
    check = clear("transfer", evidence, chart)
    if cost < MIN_COST:
        return check
    advice = "Send u8 and not floats, keep frames on the GPU, and overlap copies with compute."
    return found(check, advice, cost, cost_of="a query's latency")


def reshape(rows: Sequence[tuple[float, float, float]]) -> Finding:
    """For each shape: the seconds of its first call, of a later one, and of a static model's."""
    new, later, static = (list(column) for column in zip(*rows, strict=True))
    ratio = statistics.median(a / b for a, b in zip(new, later, strict=True))
    usual = [1e3 * statistics.median(column) for column in (new, later, static)]
    evidence = (
        f"Over {len(rows)} shapes, the first call on each took about {number(usual[0], 'ms')}, "
        f"and a later one {number(usual[1], 'ms')}. Static: {number(usual[2], 'ms')}."
    )
    columns = {"first call on a shape": new, "a later call": later, "static, padded": static}
    shapes = range(1, len(rows) + 1)
    series = {name: (shapes, [1e3 * s for s in column]) for name, column in columns.items()}
    title = f"A new shape costs {ratio:.2f}× a known one"
    check = clear("reshape", evidence, Chart("lines", title, "shape", "latency (ms)", series))
    if ratio < SLOWER or usual[0] - usual[1] < 1e3 * MIN_EXTRA_S:
        return check
    advice = "Resize or pad to one static shape, or to a few that are each warmed up at the start."
    finding = found(check, advice, 1 - 1 / ratio, cost_of="a call on a new shape")
    return finding.tried("one static shape, the largest,", stats.paired_ratio(new, static))


def _idle_of_live(subject: LiveSubject) -> Finding:
    pause = suspect(subject.probes)
    if not pause:
        return idle(subject.probes)
    repeats = round(min(10, max(3, subject.seconds / 2 / (pause.gap_s + 0.1))))
    return idle(subject.probes, subject.probe([Pause(pause.gap_s), pause] * repeats))


def _transfer_of_model(subject: ModelSubject) -> Finding:
    finding = transfer(subject.probes)
    if not finding.found:
        return finding
    runs = subject.with_steps(microbench.with_and_without_copies, subject.seconds / 3)
    return finding.raced("using the request's tensors in place", *runs)


def _transfer_of_log(subject: LogSubject) -> Finding | None:
    if subject.run.reported.get("copies") == 0:
        evidence = "The log was made without copies. Run trtexec with --includeDataTransfers."
        return unchecked("transfer", evidence)
    compute_ms = subject.run.reported.get("compute_ms")
    return transfer_in_log(compute_ms, subject.run.reported) if compute_ms else None


def _reshape_of_model(subject: ModelSubject) -> Finding:
    if len(subject.shapes) < 2:
        evidence = "The model runs at one static shape. If yours vary, pass them as shapes."
        return clear("reshape", evidence)
    return reshape(subject.pool.call(microbench.on_new_shapes, subject.shapes, subject.config))


CHECKS: Checks = {
    "idle": {LiveSubject: _idle_of_live, TraceSubject: lambda subject: subject.worst(idle_in)},
    "transfer": {ModelSubject: _transfer_of_model, LogSubject: _transfer_of_log},
    "reshape": {ModelSubject: _reshape_of_model},
}
