"""Rules about what the machine did: `contention` and `fallback`."""

import dataclasses
import math

from perfkit.bench.benchmark import time_layers
from perfkit.engine.tables import cell
from perfkit.experiments.diagnose.finding import MIN_COST, Finding, unchecked
from perfkit.experiments.diagnose.subjects import CallableSubject, Check, ModelSubject, RunSubject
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

    def found(evidence: str, advice: str, cost: float | None) -> Finding:
        gain = 1 / (1 - min(cost, 0.99)) if cost else None
        return Finding(
            "contention", "found", evidence, advice, None, cost, gain=gain, picture=picture
        )

    if quota and wanted and quota < (1 - MIN_COST) * min(wanted, cores or wanted):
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
    if own + taken > 85 and taken >= 100 * MIN_COST and short >= MIN_COST:
        advice = "Stop the other work, or give each job cores of its own (taskset, or a cpuset)."
        finding = found(evidence, advice, min(short, taken / (own + taken)))
        each = readings.known("cpu_others")
        busy = sum(value + (stolen or 0) >= 100 * MIN_COST for value in each) / max(len(each), 1)
        if each and busy < 0.85:
            evidence += f" They came and went, and were there for {busy:.0%} of the time."
            return dataclasses.replace(finding, evidence=evidence, intermittent=True)
        return finding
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
    if plain > MIN_COST * total > 0:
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


def _fallback_of_model(subject: ModelSubject) -> Finding:
    layers = subject.pool.call(time_layers, subject.workload)
    subject.run = dataclasses.replace(subject.run, profile=layers)
    finding, got = fallback(subject.run, layers), subject.run.obtained
    if not finding.found or got.fell_back or got.precision in ("f32", "int8"):
        return finding
    exact = subject.config.replace(precision="f32")
    finding = dataclasses.replace(finding, config=exact).raced(
        "precision f32", *subject.race(exact)
    )
    confirmed = finding.verdict == "confirmed" and finding.gain
    return dataclasses.replace(finding, cost=1 - 1 / confirmed) if confirmed else finding


def _contention_of_model(subject: ModelSubject) -> Finding:
    finding, threads = contention(subject.run), free_threads(subject.run)
    if not finding.found or threads >= (subject.run.obtained.threads or 0):
        return finding
    fewer = subject.config.replace(threads=threads, streams=None)
    finding = dataclasses.replace(finding, config=fewer)
    return finding.raced(f"{threads} thread(s)", *subject.race(fewer))


FALLBACK: Check = Check(
    "fallback",
    {
        ModelSubject: _fallback_of_model,
        RunSubject: lambda subject: fallback(subject.run, subject.run.profile),
    },
)
CONTENTION: Check = Check(
    "contention",
    {
        ModelSubject: _contention_of_model,
        CallableSubject: lambda subject: contention(subject.run),
        RunSubject: lambda subject: contention(subject.run),
    },
)
