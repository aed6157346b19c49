"""Rules about the start: `warmup` and `cold-compile`."""

import dataclasses
import math
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from perfkit import stats
from perfkit.engine.tables import number
from perfkit.engine.tensors import Array
from perfkit.experiments.diagnose.diagnosis import (
    MIN_COST,
    Finding,
    clear,
    found,
    passed,
    unchecked,
)
from perfkit.experiments.diagnose.subjects import (
    CallableSubject,
    Checks,
    LiveSubject,
    LogSubject,
    ModelSubject,
    RunSubject,
    TraceSubject,
)
from perfkit.machine.readings import Readings
from perfkit.results.page import Chart
from perfkit.results.run import Run

JOB_FRAMES = 100  # What is paid once is counted as a share of a job this long.
LAUNCHES = 3
MIN_S = 0.05
_A_LAUNCH = f"a launch with a job of {JOB_FRAMES} frames"


def warmup(
    durations_s: Array,
    steps: Mapping[str, float] | None = None,
    wall_s: float | None = None,
    readings: Readings | None = None,
) -> Finding:
    """Check for slow first calls. `durations_s` holds every call, and `steps` came before them."""
    if len(durations_s) < 3:
        return unchecked("warmup", "It takes three calls to tell the first from the rest.")
    first, steady = float(durations_s[0]), float(np.median(durations_s[len(durations_s) // 2 :]))
    steady = max(steady, 1e-9)
    others = readings.known("cpu_others") if readings else []
    # Another program that was busy at the start makes the first calls slow too.
    least = 5 if others and others[0] > min(others) + 10 else 1.5
    slow = int(np.argmin(np.append(durations_s > least * steady, False)))
    excess = float((durations_s[:slow] - steady).sum())
    steps = {**(steps or {}), "first call": first}
    start = sum(steps.values())
    listed = ", ".join(f"{name} {number(1e3 * value, 'ms')}" for name, value in steps.items())
    title = f"The first result costs as much as {number(start / steady)} later ones"
    evidence = f"{listed.capitalize()}; then {number(1e3 * steady, 'ms')} a call. {title}."
    bars = {name: 1e3 * value for name, value in (steps | {"a steady call": steady}).items()}
    chart = Chart.bars(title, "milliseconds", bars, max(steps, key=steps.__getitem__))
    check = clear("warmup", evidence, chart)
    total = wall_s or excess + JOB_FRAMES * steady
    if excess < MIN_S or (first < 3 * steady and excess < MIN_COST * total) or slow < 1:
        return check
    advice = (
        f"Make {slow} call(s) on dummy data when the program starts, and never time a first call. "
        "Keep the process alive between jobs."
    )
    whole = "the traced time" if wall_s else f"a job of {JOB_FRAMES} frames"
    return found(check, advice, min(0.999, excess / total), cost_of=whole)


def job_times(run: Run) -> tuple[float, float]:
    """The seconds of inference in a launch's first job, and in one that follows its warm-up."""
    durations, warm = run.rounds[0].durations_ms / 1e3, run.rounds[0].warmup
    steady = float(np.median(durations[warm:]))
    cold, warmed = (part[:JOB_FRAMES] for part in (durations[:warm], durations[warm:]))
    return (
        float(cold.sum() + steady * (JOB_FRAMES - len(cold))),
        float(warmed.sum() + steady * (JOB_FRAMES - len(warmed))),
    )


def steps_of(run: Run, import_s: float | None = None) -> dict[str, float]:
    steps = {"import": import_s, "read": run.read_s, "compile": run.compile_s}
    return {name: value for name, value in steps.items() if value is not None}


def launch_s(run: Run) -> float:
    """From reading the model to its first result."""
    return sum(steps_of(run).values()) + (run.first_inference_ms or 0) / 1e3


def break_even(starts_s: Mapping[str, float], fps: Mapping[str, float]) -> str:
    """After how many frames the fastest device has made up for starting later than another."""
    fastest, quickest = max(fps, key=fps.__getitem__), min(fps, key=starts_s.__getitem__)
    if fps[fastest] <= fps[quickest] or starts_s[fastest] <= starts_s[quickest]:
        return f"{quickest} both starts soonest and runs fastest."
    lead = starts_s[fastest] - starts_s[quickest]
    frames = math.ceil(lead / (1 / fps[quickest] - 1 / fps[fastest]))
    late = number(lead, "s")
    return f"{fastest} starts {late} later than {quickest}, and wins after {frames:,} frames."


def cold_compile(launches: Sequence[Run], steady_s: float, cached: Sequence[Run] = ()) -> Finding:
    """Check for cold compiles. `launches` are as the user's, and `cached` from a good cache."""
    launch = min(launches, key=lambda run: run.compile_s or 0)
    if launch.compile_s is None or launch.from_cache is None:
        return unchecked("cold-compile", "No compile was recorded, or this runtime has no cache.")
    took = f"Compiling took {number(launch.compile_s, 's')}"
    if launch.from_cache:
        return clear("cold-compile", f"{took}, from the cache.")
    miss = launch.obtained.cache_miss or "it gave no reason"
    evidence = f"{took}, not from the cache: {miss}."
    whole = launch_s(launch) + JOB_FRAMES * steady_s
    advice = "Turn the cache on, in a folder that can be written and that outlives the process."
    if not cached:
        # A first compile has to miss. Only a cache that cannot work misses on every launch.
        lasting = not launch.config.cache or launch.obtained.cache_unusable
        if not lasting or launch.compile_s < 4 * MIN_S:
            return clear("cold-compile", evidence)
        most = launch_s(launch) / max(launch_s(launch) - launch.compile_s, 1e-3)
        bars = steps_of(launch) | {"first call": (launch.first_inference_ms or 0) / 1e3}
        check = clear("cold-compile", evidence, Chart.bars(took, "seconds", bars, "compile"))
        return found(check, advice, launch.compile_s / whole, cost_of=_A_LAUNCH, gain=most)
    cached_s = min(run.compile_s or 0.0 for run in cached)
    saved = launch.compile_s - cached_s
    bars = {"as it is": launch.compile_s, "from a cache": cached_s}
    chart = Chart.bars(
        f"A cache saves {number(max(0, saved), 's')} a launch", "seconds to compile", bars
    )
    if not all(run.from_cache for run in cached):
        why = f" An empty cache does not help: {cached[-1].obtained.cache_miss}."
        return clear("cold-compile", evidence + why, chart)
    finding = clear("cold-compile", evidence, chart)
    if saved >= max(MIN_S, MIN_COST * launch.compile_s):
        finding = found(finding, advice, saved / whole, cost_of=_A_LAUNCH)
    times = ([launch_s(run) for run in side] for side in (launches, cached))
    return finding.tried("a launch from a working cache", stats.paired_ratio(*times))


def _warmup_of_run(subject: RunSubject | LiveSubject, import_s: float | None = None) -> Finding:
    run = subject.run
    return warmup(run.rounds[0].durations_ms / 1e3, steps_of(run, import_s), readings=run.readings)


def _warmup_of_log(subject: LogSubject) -> Finding | None:
    run = subject.run
    if not run.first_inference_ms or not run.latency_ms.p50:
        return None
    # A first inference runs alone, and later ones may queue: this can miss, but not invent.
    durations_ms = np.array([run.first_inference_ms, run.latency_ms.p50, run.latency_ms.p50])
    return warmup(durations_ms / 1e3, steps_of(run))


def _warmup_of_trace(subject: TraceSubject) -> Finding:
    check = partial(warmup, wall_s=subject.flow.wall_s, readings=subject.readings)
    return subject.worst(lambda times: check(np.diff(times)[:, 0]))


def _warmup_of_model(subject: ModelSubject) -> Finding:
    finding = _warmup_of_run(subject, subject.import_s)
    if finding.found:
        launches = [
            subject.launch(subject.config, seconds=subject.seconds / 8) for _ in range(LAUNCHES)
        ]
        cold, warmed = zip(*map(job_times, launches), strict=True)
        remedy = f"warming up before a job of {JOB_FRAMES} frames"
        finding = finding.tried(remedy, stats.paired_ratio(cold, warmed))
        again = (warmup(run.rounds[0].durations_ms / 1e3) for run in launches)
        finding = finding if sum(each.found for each in again) > 1 else passed(finding)
    others, _ = subject.on_other_devices
    if not others:
        return finding
    runs = {"+".join(subject.run.execution_devices): subject.run, **others}
    starts = {name: launch_s(run) for name, run in runs.items()}
    race = break_even(starts, {name: run.fps or 1e-9 for name, run in runs.items()})
    return dataclasses.replace(finding, evidence=f"{finding.evidence} {race}")


def _cold_compile_of_model(subject: ModelSubject) -> Finding:
    steady_s, first = 1 / (subject.run.fps or math.inf), subject.run
    if first.from_cache is not False:
        return cold_compile([first], steady_s)
    launch = subject.launch(subject.config, first_only=True)
    if launch.from_cache:
        evidence = (
            f"The first launch compiled, since {first.obtained.cache_miss}. The next came from "
            "the cache."
        )
        return clear("cold-compile", evidence)
    with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
        working, launches = subject.config.replace(cache=folder), [launch]
        subject.launch(working, first_only=True)
        cached = [subject.launch(working, first_only=True)]
        while cached[-1].from_cache and len(cached) < LAUNCHES:
            launches.append(subject.launch(subject.config, first_only=True))
            cached.append(subject.launch(working, first_only=True))
        subject.pool.restart()
    remedy = subject.config.replace(cache=True)
    return dataclasses.replace(cold_compile(launches, steady_s, cached), config=remedy)


CHECKS: Checks = {
    "warmup": {
        ModelSubject: _warmup_of_model,
        CallableSubject: _warmup_of_run,
        RunSubject: _warmup_of_run,
        LogSubject: _warmup_of_log,
        TraceSubject: _warmup_of_trace,
    },
    "cold-compile": {
        ModelSubject: _cold_compile_of_model,
        RunSubject: lambda subject: cold_compile([subject.run], 1 / (subject.run.fps or math.inf)),
    },
}
