"""Rules about the start: `warmup` and `cold-compile`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from perfkit import stats
from perfkit.diagnosis.findings import LEAST_COST, Finding, unchecked
from perfkit.results.charts import Chart
from perfkit.results.readings import Readings
from perfkit.results.run import Run
from perfkit.tables import number
from perfkit.tensors import Array

JOB_FRAMES = 100  # What is paid once is counted as a share of a job this long.
LEAST_S = 0.05
_A_LAUNCH = f"a launch with a job of {JOB_FRAMES} frames"


def warmup(
    durations_s: Array,
    steps: Mapping[str, float] | None = None,
    wall_s: float | None = None,
    readings: Readings | None = None,
) -> Finding:
    """`durations_s` holds every call from the very first. `steps` came before that one."""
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
    evidence = (
        f"{listed[0].upper()}{listed[1:]}; then {number(1e3 * steady, 'ms')} a call. The first "
        f"result costs as much as {number(start / steady)} later ones."
    )
    bars = {name: 1e3 * value for name, value in (steps | {"a steady call": steady}).items()}
    title = f"The first result costs as much as {number(start / steady)} later ones"
    chart = Chart.bars(title, "milliseconds", bars, max(steps, key=steps.__getitem__))
    total = wall_s or excess + JOB_FRAMES * steady
    if excess < LEAST_S or (first < 3 * steady and excess < LEAST_COST * total) or slow < 1:
        return Finding("warmup", "clear", evidence, picture=chart)
    advice = (
        f"Make {slow} call(s) on dummy data when the program starts, and never time a first call. "
        "Keep the process alive between jobs."
    )
    cost = min(0.999, excess / total)
    whole = "the traced time" if wall_s else f"a job of {JOB_FRAMES} frames"
    return Finding(
        "warmup", "found", evidence, advice, cost=cost, cost_of=whole, gain=1 / (1 - cost),
        picture=chart,
    )  # fmt: skip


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
    """`launches` are starts as the user has them, and `cached` as many from a cache that works."""
    launch = min(launches, key=lambda run: run.compile_s or 0)
    if launch.compile_s is None or launch.from_cache is None:
        return unchecked("cold-compile", "No compile was recorded, or this runtime has no cache.")
    took = f"Compiling took {number(launch.compile_s, 's')}"
    if launch.from_cache:
        return Finding("cold-compile", "clear", f"{took}, from the cache.")
    miss = launch.obtained.cache_miss or "it gave no reason"
    evidence = f"{took}, not from the cache: {miss}."
    whole = launch_s(launch) + JOB_FRAMES * steady_s
    advice = "Turn the cache on, in a folder that can be written and that outlives the process."
    if not cached:
        # A first compile has to miss. Only a cache that cannot work misses on every launch.
        lasting = not launch.config.cache or "folder cannot" in miss
        if not lasting or launch.compile_s < 4 * LEAST_S:
            return Finding("cold-compile", "clear", evidence)
        most = launch_s(launch) / max(launch_s(launch) - launch.compile_s, 1e-3)
        bars = steps_of(launch) | {"first call": (launch.first_inference_ms or 0) / 1e3}
        chart = Chart.bars(took, "seconds", bars, "compile")
        cost = launch.compile_s / whole
        return Finding(
            "cold-compile",
            "found",
            evidence,
            advice,
            cost=cost,
            cost_of=_A_LAUNCH,
            gain=most,
            picture=chart,
        )
    cached_s = min(run.compile_s or 0.0 for run in cached)
    saved = launch.compile_s - cached_s
    bars = {"as it is": launch.compile_s, "from a cache": cached_s}
    chart = Chart.bars(
        f"A cache saves {number(max(0, saved), 's')} a launch", "seconds to compile", bars
    )
    if not all(run.from_cache for run in cached):
        why = f" An empty cache does not help: {cached[-1].obtained.cache_miss}."
        return Finding("cold-compile", "clear", evidence + why, picture=chart)
    finding = Finding("cold-compile", "clear", evidence, picture=chart)
    if saved >= max(LEAST_S, LEAST_COST * launch.compile_s):
        finding = Finding(
            "cold-compile", "found", evidence, advice, cost=saved / whole, cost_of=_A_LAUNCH,
            picture=chart,
        )  # fmt: skip
    times = ([launch_s(run) for run in side] for side in (launches, cached))
    return finding.tried("a launch from a working cache", *stats.paired_ratio(*times))
