"""Rules about what the machine did: `drift`, `contention` and `fallback`."""

import dataclasses
import math

import numpy as np

from perfkit.diagnosis.findings import LEAST_COST, Finding, unchecked
from perfkit.results.charts import Chart
from perfkit.results.layers import Profile
from perfkit.results.readings import SENSORS, Readings
from perfkit.results.run import Run
from perfkit.tables import cell, number
from perfkit.tensors import Array

BLOCKS = 24
LEAST_RISE = 1 / (1 - LEAST_COST)
LEAST_ORDER = 0.5  # Kendall's tau. Noise wanders; drift keeps going one way.
JUMP = 0.05


def levels(durations: Array) -> Array:
    """The quick end of each stretch of the run. Interference only ever adds time."""
    blocks = np.array_split(durations, min(BLOCKS, len(durations) // 3))
    return np.array([np.percentile(block, 20) for block in blocks])


def trend(level: Array) -> tuple[float, float]:
    """The factor by which the levels grow from first to last, and how steadily: Kendall's tau.

    Jumps are other jobs starting and stopping, so only levels between the same two are compared.
    """
    logs = np.log(level)
    steps = np.diff(logs) - np.median(np.diff(logs))
    jumps = np.abs(steps) > max(JUMP, 4 * np.median(np.abs(steps)))
    stretch = np.concatenate([[0], jumps.cumsum()])
    later, earlier = np.nonzero(np.tril(stretch[:, None] == stretch, -1))
    if len(later) < 2 * len(level):
        return 1.0, 0.0
    slopes = (logs[later] - logs[earlier]) / (later - earlier)
    return math.exp(np.median(slopes) * len(level)), float(np.sign(slopes).mean())


def rise(level: Array) -> float:
    return float(level[-2:].mean() / level[:2].mean())


def drift(durations_ms: Array, run: Run | None = None) -> Finding:
    """`durations_ms` holds the steady calls in order."""
    if len(durations_ms) < 2 * BLOCKS or not durations_ms.min() > 0:
        return unchecked("drift", f"It takes {2 * BLOCKS} steady calls to see a trend.")
    level = levels(durations_ms)
    steady_rise, order = trend(level)
    moves = _moves(run.readings) if run and run.readings else {}
    evidence = (
        f"A quick call took {number(level[:2].mean(), 'ms')} at first, and "
        f"{number(level[-2:].mean(), 'ms')} at last. Without jumps, that is {steady_rise:.2f}×."
    )
    for sensor, (a, b) in moves.items():
        evidence += f" {SENSORS[sensor][0]}: {number(a)} to {number(b, SENSORS[sensor][1])}."
    series = {"": (range(1, len(level) + 1), level.tolist())}
    title = f"Without its jumps, the latency went to {steady_rise:.2f}× its start"
    chart = Chart("lines", title, "stretch of the run", "quick calls' latency (ms)", series)
    finding = Finding("drift", "clear", evidence, picture=run if run and run.readings else chart)
    # A jump counts too if a clock fell with it.
    slowed = any(s.endswith("mhz") and b < 0.92 * a for s, (a, b) in moves.items())
    grown = max(steady_rise if order >= LEAST_ORDER else 1, rise(level) if slowed else 1)
    if grown < LEAST_RISE:
        return finding
    memory = moves.get("memory_mib", (0, 0))
    if slowed:
        advice = "The clock fell meanwhile. Improve the cooling, or raise the power limit."
    elif memory[1] - memory[0] > max(20, 0.05 * memory[0]):
        advice = "Memory grew meanwhile. Look for results or tensors that are kept for ever."
    else:
        advice = "Look for work that grows with each frame, and for heat. No sensor showed which."
    cost = 1 - 1 / grown
    return dataclasses.replace(
        finding, status="found", advice=advice, cost=cost, gain=1 / (1 - cost)
    )


def _moves(readings: Readings) -> dict[str, tuple[float, float]]:
    """The first and last quarter's median of each sensor that could explain a drift."""
    moves = {}
    for sensor in ("cpu_mhz", "cpu_celsius", "gpu_mhz", "gpu_celsius", "memory_mib"):
        if len(known := readings.known(sensor)) >= 4:
            quarter = len(known) // 4
            moves[sensor] = float(np.median(known[:quarter])), float(np.median(known[-quarter:]))
    return moves


def contention(run: Run) -> Finding:
    cores, quota = run.environment.get("cores"), run.environment.get("cpu_quota")
    readings = run.readings or Readings((), {})
    own, others, stolen, throttled, ready = (
        readings.mean(name)
        for name in ("cpu_own", "cpu_others", "cpu_stolen", "cpu_throttled", "threads_ready")
    )
    wanted = run.obtained.threads or ready
    picture = run if run.readings and run.rounds else None

    def found(evidence: str, advice: str, cost: float | None) -> Finding:
        gain = 1 / (1 - min(cost, 0.99)) if cost else None
        return Finding(
            "contention", "found", evidence, advice, None, cost, gain=gain, picture=picture
        )

    if quota and wanted and quota < (1 - LEAST_COST) * min(wanted, cores or wanted):
        seen = f" It was throttled in {throttled:.0f}% of the periods." if throttled else ""
        evidence = f"A CPU quota allows {quota:g} cores, for {wanted:.0f} threads.{seen}"
        advice = f"Raise the quota, or use threads={math.ceil(quota)}."
        return found(evidence, advice, 1 - quota / min(wanted, cores or wanted))
    if own is None or not cores:
        return unchecked("contention", "No sensors were read. Measure with monitor=True.")
    taken = (others or 0) + (stolen or 0)
    evidence = f"This process used {own:.0f}% of {cores} core(s)"
    evidence += (
        ". Other processes cannot be seen." if others is None else f", and others {taken:.0f}%."
    )
    # Others cost nothing while there are cores to spare.
    needed = min(100.0, 100 * wanted / cores) if wanted else 100.0
    short = 1 - own / needed
    if own + taken > 85 and taken >= 100 * LEAST_COST and short >= LEAST_COST:
        advice = "Stop the other work, or give each job cores of its own (taskset, or a cpuset)."
        return found(evidence, advice, min(short, taken / (own + taken)))
    if ready and ready >= 2.5 * cores:
        advice = f"Use {cores} threads in all, counting the pools of OpenCV, BLAS and the runtime."
        return found(f"{ready:.0f} threads wanted the {cores} core(s) at once.", advice, None)
    return Finding("contention", "clear", evidence, picture=picture)


def free_threads(run: Run) -> int:
    """The threads that fit in what the quota and other processes leave."""
    cores = run.environment["cores"]
    others = (run.readings and run.readings.mean("cpu_others")) or 0
    return max(
        1, math.floor(min(run.environment["cpu_quota"] or cores, cores * (1 - others / 100)))
    )


def fallback(run: Run, profile: Profile | None) -> Finding:
    got, asked = run.obtained, run.config
    if not got.device:
        return unchecked("fallback", "What this runs on cannot be seen from outside.")
    evidence = (
        f"It ran on {cell(got.execution_devices)} in {got.precision or 'an unknown precision'}."
    )
    chart, total = None, (profile and profile.total_ms) or 0
    if profile and total:
        for field in ("device", "precision"):
            shares = (f"{name} {ms / total:.0%}" for name, ms in profile.by(field).items())
            evidence += f" Time by {field}: {', '.join(shares)}."
        chart = profile.chart("kernel")

    def found(problem: str, advice: str, cost: float | None = None) -> Finding:
        gain = 1 / (1 - min(cost, 0.99)) if cost else None
        words = f"{problem} {evidence}"
        return Finding("fallback", "found", words, advice, cost=cost, gain=gain, picture=chart)

    if got.fell_back:
        advice = "Run `perfkit devices` for why, and name the device alone so that it fails aloud."
        return found(" ".join(run.notes[:1]) or f"Asked for {asked.device}.", advice)
    if asked.precision and got.precision and asked.precision != got.precision:
        return found(f"Asked for {asked.precision}.", "Ask for a precision that the device lists.")
    if got.emulated:
        return found(f"The CPU has to emulate {got.precision}.", "Use f32 or int8 on this CPU.")
    heavy = [x for x in profile.layers if _is_heavy(x.kind)] if profile and total else []
    plain = sum(x.ms for x in heavy if "ref" in (x.kernel or "").lower().split("_"))
    if plain > LEAST_COST * total > 0:
        advice = "Export these layers in a more usual form, or try another precision or version."
        return found(
            "Convolutions or matrix products ran on reference kernels.", advice, plain / total
        )
    floats = sum(x.ms for x in heavy if x.precision and "8" not in x.precision)
    if got.precision == "int8" and floats > 0.5 * total > 0:
        advice = "Quantise the model again, or use a device with INT8 instructions."
        return found("The model is INT8, but most of it ran in floats.", advice, floats / total / 2)
    return Finding("fallback", "clear", evidence, picture=chart)


def _is_heavy(kind: str) -> bool:
    return any(word in kind.lower() for word in ("conv", "matmul", "fullyconnected", "gemm")) and (
        "convert" not in kind.lower()
    )
