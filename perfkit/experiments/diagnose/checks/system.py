"""Rules about what the machine did: `contention` and `fallback`."""

import dataclasses
import math

from perfkit.bench.benchmark import time_layers
from perfkit.engine.tables import cell
from perfkit.experiments.diagnose.diagnosis import MIN_COST, Finding, clear, found, unchecked
from perfkit.experiments.diagnose.subjects import CallableSubject, Checks, ModelSubject, RunSubject
from perfkit.machine.readings import Readings
from perfkit.results.profile import Profile
from perfkit.results.run import Run


def contention(run: Run) -> Finding:
    cores, quota = run.environment.get("cores"), run.environment.get("cpu_quota")
    readings = run.readings or Readings((), {})
    own, others, stolen, throttled, ready = (
        readings.mean(name)
        for name in ("cpu_own", "cpu_others", "cpu_stolen", "cpu_throttled", "threads_ready")
    )
    wanted = run.obtained.threads or ready
    picture = run if run.readings and run.rounds else None
    if quota and wanted and quota < (1 - MIN_COST) * min(wanted, cores or wanted):
        seen = f" It was throttled in {throttled:.0f}% of the periods." if throttled else ""
        evidence = f"A CPU quota allows {quota:g} cores, for {wanted:.0f} threads.{seen}"
        advice = f"Raise the quota, or use threads={math.ceil(quota)}."
        cost = 1 - quota / min(wanted, cores or wanted)
        return found(clear("contention", evidence, picture), advice, cost)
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
    check = clear("contention", evidence, picture)
    if own + taken > 85 and taken >= 100 * MIN_COST and short >= MIN_COST:
        advice = "Stop the other work, or give each job cores of its own (taskset, or a cpuset)."
        finding = found(check, advice, min(short, taken / (own + taken)))
        each = readings.known("cpu_others")
        busy = sum(value + (stolen or 0) >= 100 * MIN_COST for value in each) / max(len(each), 1)
        if each and busy < 0.85:
            evidence += f" They came and went, and were there for {busy:.0%} of the time."
            return dataclasses.replace(finding, evidence=evidence, intermittent=True)
        return finding
    if ready and ready >= 2.5 * cores:
        advice = f"Use {cores} threads in all, counting the pools of OpenCV, BLAS and the runtime."
        evidence = f"{ready:.0f} threads wanted the {cores} core(s) at once."
        return found(check, advice, evidence=evidence)
    return check


def free_threads(run: Run) -> int:
    """The threads that fit in what the quota and other processes leave."""
    cores = run.environment["cores"]
    others = (run.readings and run.readings.mean("cpu_others")) or 0
    free = min(run.environment["cpu_quota"] or cores, cores * (1 - others / 100))
    return max(1, math.floor(free))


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

    def fault(problem: str, advice: str, cost: float | None = None) -> Finding:
        return found(clear("fallback", f"{problem} {evidence}", chart), advice, cost)

    if got.fell_back:
        advice = "Run `perfkit devices` for why, and name the device alone so that it fails aloud."
        return fault(" ".join(run.notes[:1]) or f"Asked for {asked.device}.", advice)
    if asked.precision and got.precision and asked.precision != got.precision:
        return fault(f"Asked for {asked.precision}.", "Ask for a precision that the device lists.")
    if got.emulated:
        return fault(f"The CPU has to emulate {got.precision}.", "Use f32 or int8 on this CPU.")
    heavy = [x for x in profile.layers if _is_heavy(x.kind)] if profile and total else []
    plain = sum(x.ms for x in heavy if "ref" in (x.kernel or "").lower().split("_"))
    if plain > MIN_COST * total > 0:
        advice = "Export these layers in a more usual form, or try another precision or version."
        return fault(
            "Convolutions or matrix products ran on reference kernels.", advice, plain / total
        )
    floats = sum(x.ms for x in heavy if x.precision and "8" not in x.precision)
    if got.precision == "int8" and floats > 0.5 * total > 0:
        advice = "Quantise the model again, or use a device with INT8 instructions."
        return fault("The model is INT8, but most of it ran in floats.", advice, floats / total / 2)
    return clear("fallback", evidence, chart)


def _is_heavy(kind: str) -> bool:
    kind, heavy = kind.lower(), ("conv", "matmul", "fullyconnected", "gemm")
    return "convert" not in kind and any(word in kind for word in heavy)


def _fallback_of_model(subject: ModelSubject) -> Finding:
    layers = subject.pool.call(time_layers, subject.workload)
    subject.run = dataclasses.replace(subject.run, profile=layers)
    finding, got = fallback(subject.run, layers), subject.run.obtained
    if not finding.found or got.fell_back or got.precision in ("f32", "int8"):
        return finding
    exact = subject.config.replace(precision="f32")
    finding = dataclasses.replace(finding, config=exact)
    finding = finding.raced("precision f32", *subject.race(exact))
    if finding.verdict == "confirmed" and finding.gain:
        return dataclasses.replace(finding, cost=1 - 1 / finding.gain)
    return finding


def _contention_of_model(subject: ModelSubject) -> Finding:
    finding, threads = contention(subject.run), free_threads(subject.run)
    if not finding.found or threads >= (subject.run.obtained.threads or 0):
        return finding
    fewer = subject.config.replace(threads=threads, streams=None)
    finding = dataclasses.replace(finding, config=fewer)
    return finding.raced(f"{threads} thread(s)", *subject.race(fewer))


CHECKS: Checks = {
    "fallback": {
        ModelSubject: _fallback_of_model,
        RunSubject: lambda subject: fallback(subject.run, subject.run.profile),
    },
    "contention": {
        ModelSubject: _contention_of_model,
        CallableSubject: lambda subject: contention(subject.run),
        RunSubject: lambda subject: contention(subject.run),
    },
}
